"""Whether the model suits the data."""

from functools import partial

from tedvae import plots
from tedvae.report.findings import Findings
from tedvae.report.page import Figure, Section, Table
from tedvae.report.words import joined, label
from tedvae.results import number

SHOWN_ELSEWHERE = ("heterogeneity", "unmeasured confounding", "balance")
STATISTICS = {
    "sd": "standard deviation",
    "q05": "5th percentile",
    "q95": "95th percentile",
    "zeros": "share of zeros",
    "tails": "weight of the tails",
}


def section(findings: Findings) -> Section:
    part = Section("Does the model suit the data?")
    _diagnostics(findings, part)
    _replicates(findings, part)
    return part


def _diagnostics(findings: Findings, part: Section) -> None:
    part.tables["diagnostics"] = findings.diagnostics
    table = findings.diagnostics.reset_index()
    table = table[(table["verdict"] != "skipped") & ~table["check"].isin(SHOWN_ELSEWHERE)]
    lines, marked = [], []
    for arm, some in table.groupby("arm", sort=False) if "arm" in table else [(None, table)]:
        lines += [[findings.arm(arm)]] * ("arm" in table)
        for line in some.itertuples():
            marked += [len(lines)] * (line.verdict == "warning")
            lines.append([line.check.capitalize(), line.verdict, line.detail])
    warnings = table[table["verdict"] == "warning"]
    # The first bears on single rows alone. Poor overlap of arms has narrowed the answer already.
    answered = ["effect calibration", *["overlap"] * findings.schema.has_arms]
    part.doubts = [
        f"{line.check.capitalize()}: {line.detail}"
        for line in warnings.itertuples()
        if line.check not in answered
    ]
    warned = warnings["check"].unique()
    part.add(
        f"The checks below warn of {joined(warned)}." if len(warned) else "No check below warns.",
        Table(
            "Checks of the fit.", ["Check", "Verdict", "What was seen"], lines, (0, 1, 2), marked
        ),
    )


def _replicates(findings: Findings, part: Section) -> None:
    fit, binary = findings.fit, findings.schema.outcome.levels == 2
    part.tables["predictive_checks"] = table = fit.check(["mean"] if binary else None).table
    failed = table[table["verdict"] != "ok"]
    text = "Outcomes were also simulated from the model, and compared with the real ones. "
    if failed.empty:
        part.add(f"{text}They agree in each statistic that was tried.")
    else:
        means = any("mean" in name for name in failed.index.get_level_values(-1))
        part.doubts += [
            "Outcomes that are simulated from the model miss the real mean of some rows."
        ] * means
        part.add(
            f"{text}They differ in {len(failed)} of {len(table)} statistics. "
            + (
                "One is a mean, so the model is a poor fit."
                if means
                else "The means agree, so this bears more on the intervals of single rows than on "
                "the average effect."
            ),
            Table(
                "Where the model and the data differ.",
                ["Rows", "Statistic", "Observed", "95% of simulations"],
                [
                    [
                        findings.arm(arm) if findings.schema.has_arms else label(arm),
                        STATISTICS.get(name, name),
                        number(line["observed"]),
                        f"{number(line['lower'])} to {number(line['upper'])}",
                    ]
                    for (arm, name), line in failed.iterrows()
                ],
                (0, 1),
            ),
        )
    if not findings.schema.outcome.likelihood.censored:
        caption = (
            "Rows grouped by their predicted chance: what each group showed, and what the model "
            "expects."
            if binary
            else "The real outcomes in grey, under outcomes that were simulated from the model."
        )
        part.add(Figure(caption, partial(plots.predictive, fit)))
