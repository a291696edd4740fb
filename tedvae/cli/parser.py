"""The commands and their options. It imports nothing heavy, so that --help is instant."""

import argparse
import csv
from pathlib import Path
from typing import NoReturn

from tedvae import __version__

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
FILE = "a .csv, .tsv, .parquet, .xlsx or .dta file, or a folder of Parquet files"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def names(text: str) -> list[str]:
    """Names between commas. One with a comma in it goes in double quotes."""
    cells = next(csv.reader([text], skipinitialspace=True), [])
    return list(dict.fromkeys(cell.strip() for cell in cells if cell.strip()))


def _covariates(text: str) -> list[str] | str:
    return text if text == "all" else names(text)


def _roles(text: str) -> dict[str, str]:
    roles: dict[str, str] = {}
    for pair in names(text):
        name, _, role = (part.strip() for part in pair.rpartition("="))
        if not name or not role:
            raise argparse.ArgumentTypeError(f"write {pair!r} as NAME=ROLE, such as age=confounder")
        if roles.setdefault(name, role) != role:
            raise argparse.ArgumentTypeError(f"{name!r} has two roles")
    return roles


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
        type=_covariates,
        required=True,
        metavar="A,B",
        help="columns measured before the treatment, or 'all'",
    )
    fit.add_argument(
        "--out",
        required=True,
        type=Path,
        metavar="DIR",
        help="the folder for fit.tedvae, effects.csv and report.html",
    )
    fit.add_argument(
        "--exclude", type=names, default=[], metavar="A,B", help="columns to leave out of 'all'"
    )
    fit.add_argument(
        "--categorical",
        type=names,
        metavar="A,B",
        help="covariates to read as labels, such as site numbers",
    )
    fit.add_argument(
        "--roles",
        type=_roles,
        metavar="A=ROLE,B=ROLE",
        help="roles that you know, such as age=confounder,distance=instrument",
    )
    fit.add_argument(
        "--control", metavar="LABEL", help="the control arm, unless it is 0, False or no"
    )
    fit.add_argument("--treatment-kind", choices=["arms", "dose"], help="for a few numeric values")
    fit.add_argument(
        "--likelihood",
        choices=LIKELIHOODS,
        metavar="NAME",
        help=f"of the outcome: {', '.join(LIKELIHOODS)}",
    )
    fit.add_argument("--weights", metavar="W", help="a column of sampling weights")
    fit.add_argument("--cluster", metavar="C", help="a column that groups dependent rows")
    fit.add_argument(
        "--letter-case", choices=["ignore", "keep"], help="for labels that differ only in case"
    )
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
