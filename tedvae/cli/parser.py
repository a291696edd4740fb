"""The commands and their options. It imports nothing heavy, so that --help is instant."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tedvae import __version__
from tedvae.cli import values
from tedvae.cli.values import names

LIKELIHOODS = {
    "normal": "Normal",
    "student-t": "StudentT",
    "laplace": "Laplace",
    "bernoulli": "Bernoulli",
    "poisson": "Poisson",
    "negative-binomial": "NegativeBinomial",
    "zero-inflated": "ZeroInflated",
    "gamma": "Gamma",
    "log-normal": "LogNormal",
    "beta": "Beta",
    "hurdle": "Hurdle",
    "ordinal": "Ordinal",
}
COUNTS = ("poisson", "negative-binomial", "zero-inflated", "hurdle")
TARGETS = ("all", "treated", "control", "overlap")
MEASURES = ("difference", "ratio", "risk_ratio", "odds_ratio")
NEEDS = [
    ("event", "horizon"),
    ("horizon", "event"),
    ("at-time", "event"),
    ("reliability", "proxies"),
]
EXCLUDES = {
    "cluster": ["no-cluster"],
    "event": ["likelihood", "exposure", "trials", "lower-limit", "upper-limit"],
    "trials": ["likelihood", "exposure", "lower-limit", "upper-limit"],
}
FILE = "a .csv, .tsv, .parquet, .xlsx or .dta file, or a folder of Parquet files"
Group = argparse._ArgumentGroup


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build()
    options = parser.parse_args(arguments)
    if options.command == "fit":
        if conflict := _conflict(options):
            parser.exit(2, f"tedvae fit: error: {conflict} (see tedvae fit --help)\n")
        factors = dict(options.proxies or [])
        options.proxies = factors.get(None, factors) or None
        options.covariates = options.covariates or []
    return options


def _conflict(options: argparse.Namespace) -> str:
    """What is wrong with the options of `fit` taken together, if anything."""
    given = {name.replace("_", "-") for name, value in vars(options).items() if value is not None}
    if not given & {"covariates", "proxies"}:
        return "the following arguments are required: --covariates"
    for option, other in NEEDS:
        if option in given and other not in given:
            return f"--{option} needs --{other}"
    for option, others in EXCLUDES.items():
        for other in (other for other in others if {option, other} <= given):
            return f"--{option} cannot go with --{other}"
    if "exposure" in given and options.likelihood not in (None, *COUNTS):
        return f"--exposure needs a --likelihood for counts: {', '.join(COUNTS)}"
    if options.at_time is not None and not 0 < options.at_time <= options.horizon:
        return "--at-time must lie above 0, and not beyond --horizon"
    factors = [name for name, _ in options.proxies or []]
    if len(set(factors)) < len(factors) or (None in factors and len(factors) > 1):
        return "with several --proxies, give each factor a name of its own: FACTOR=A,B,C"
    return ""


def build() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tedvae", description="Estimate treatment effects from observational data."
    )
    parser.add_argument("--version", action="version", version=f"tedvae {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=text, description=f"{text.capitalize()}.", epilog=f"example: {example}"
        )

    demo = command("demo", "fit simulated data, and compare with the true effect", "tedvae demo")
    fit = command(
        "fit",
        "fit a table; write the fit, each row's effect and a report",
        "tedvae fit study.csv --treatment quit --outcome gain --covariates age,sex --out results",
    )
    fit.add_argument("file", type=Path, metavar="FILE", help=FILE)
    fit.add_argument("--treatment", required=True, metavar="T", help="the treatment's column")
    fit.add_argument("--outcome", required=True, metavar="Y", help="the outcome's column")
    fit.add_argument(
        "--covariates",
        type=values.covariates,
        metavar="A,B",
        help="columns measured before the treatment, or 'all'; required, unless there are "
        "--proxies",
    )
    fit.add_argument(
        "--out",
        required=True,
        type=Path,
        metavar="DIR",
        help="the folder for fit.tedvae, effects.csv, report.html and tables/",
    )
    _columns(fit.add_argument_group("the covariates and the treatment"))
    _outcome(fit.add_argument_group("the outcome"))
    _design(fit.add_argument_group("the design"))
    _report(fit.add_argument_group("the report"))
    fit.add_argument("--seed", type=int, default=0, help="default: 0")
    fit.add_argument("--device", default="cpu", help="a torch device; default: cpu")
    fit.add_argument(
        "--without-rows", action="store_true", help="leave the training rows out of fit.tedvae"
    )

    predict = command(
        "predict",
        "estimate the effects of new rows",
        "tedvae predict results/fit.tedvae new.csv --out effects.csv",
    )
    predict.add_argument("model", type=Path, metavar="MODEL", help="a fit.tedvae file")
    predict.add_argument("file", type=Path, metavar="FILE", help=FILE)
    predict.add_argument(
        "--out", required=True, type=Path, metavar="FILE", help="a .csv, .tsv or .parquet file"
    )
    predict.add_argument(
        "--treated",
        metavar="VALUE",
        help="one arm or dose; default: every arm, or the upper quartile",
    )
    predict.add_argument(
        "--control", metavar="VALUE", help="default: the control arm, or the lower quartile"
    )

    for each in (fit, predict):
        each.add_argument(
            "--keep",
            type=names,
            default=[],
            metavar="A,B",
            help="columns to copy beside the effects, such as an ID",
        )
        each.add_argument(
            "--level", type=float, default=0.95, help="of the intervals; default: 0.95"
        )
        each.add_argument("--overwrite", action="store_true", help="replace existing output")
        saved = each.add_argument_group("how the file was saved")
        saved.add_argument("--sep", help="the separator, such as ';'")
        saved.add_argument(
            "--decimal", metavar="MARK", help="default: '.', or ',' with --thousands '.'"
        )
        saved.add_argument("--thousands", metavar="MARK", help="the thousands separator")
        saved.add_argument("--encoding", default="utf-8", help="default: utf-8")
        saved.add_argument(
            "--skip-rows", type=int, default=0, metavar="N", help="lines above the header"
        )
        saved.add_argument("--sheet", metavar="NAME", help="the Excel sheet; default: the first")
        saved.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    for each in (demo, fit, predict):
        each.add_argument("--json", action="store_true", help="print the result as JSON")
        each.add_argument("--quiet", action="store_true", help="show no progress")
    return parser


def _columns(group: Group) -> None:
    add = group.add_argument
    add("--exclude", type=names, default=[], metavar="A,B", help="columns to leave out of 'all'")
    add(
        "--categorical",
        type=names,
        metavar="A,B",
        help="covariates to read as labels, such as site numbers",
    )
    add(
        "--roles",
        type=values.roles,
        metavar="A=ROLE,B=ROLE",
        help="roles that you know, such as age=confounder,distance=instrument",
    )
    add(
        "--proxies",
        type=values.factor,
        action="append",
        metavar="FACTOR=A,B,C",
        help="noisy measures of a hidden confounder; repeat it for each factor, or leave out "
        "FACTOR= to let the fit find them",
    )
    add(
        "--reliability",
        type=values.reliability,
        metavar="A=SHARE",
        help="of proxies, such as test=0.8; needed if a factor has fewer than three",
    )
    add("--control", metavar="LABEL", help="the control arm, unless it is 0, False or no")
    add("--treatment-kind", choices=["arms", "dose"], help="for a few numeric values")
    add("--letter-case", choices=["ignore", "keep"], help="for labels that differ only in case")


def _outcome(group: Group) -> None:
    add, either = group.add_argument, values.number_or_column
    add("--likelihood", choices=LIKELIHOODS, metavar="NAME", help=", ".join(LIKELIHOODS))
    add("--event", metavar="E", help="makes Y a time of follow-up; E is 1 if it ended in the event")
    add(
        "--horizon",
        type=float,
        metavar="TIME",
        help="with --event: effects are on the mean time up to this",
    )
    add(
        "--at-time",
        type=float,
        metavar="TIME",
        help="with --event: effects are on the chance of lasting beyond this instead",
    )
    add("--exposure", metavar="E", help="makes Y a count over so much time, or other exposure")
    add(
        "--trials",
        type=either,
        metavar="N",
        help="makes Y the successes out of N, a column or a number",
    )
    add(
        "--lower-limit",
        type=either,
        metavar="L",
        help="a column or a number below which Y is not measured",
    )
    add("--upper-limit", type=either, metavar="U", help="likewise, above")


def _design(group: Group) -> None:
    add = group.add_argument
    add(
        "--propensity",
        type=values.propensity,
        metavar="P",
        help="in a trial, the treated arm's chance, as a number or a column; or ARM=P,ARM=P",
    )
    add("--weights", metavar="W", help="a column of sampling weights")
    add("--cluster", metavar="C", help="a column that groups dependent rows")
    add(
        "--no-cluster",
        action="store_true",
        default=None,
        help="rows that are exactly equal are separate units, not copies",
    )


def _report(group: Group) -> None:
    add = group.add_argument
    add(
        "--by",
        type=names,
        default=[],
        metavar="A,B",
        help="covariates; each gets a table of its subgroups",
    )
    add(
        "--target",
        choices=TARGETS,
        help="whom to average over; default: all, or the widest that the data supports",
    )
    add(
        "--measure",
        type=lambda text: text.replace("-", "_"),
        choices=MEASURES,
        default="difference",
        help="of average effects; default: difference",
    )
