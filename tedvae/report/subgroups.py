"""The effect in subgroups: sentences, a forest plot and a table."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tedvae import plots
from tedvae.effects.headline import Answer
from tedvae.report.findings import Findings
from tedvae.report.page import Figure, Section, Table
from tedvae.report.words import label, p_value, quoted

SURPRISE = 0.05
MOST_DRAWN = 40


def add(
    findings: Findings, answer: Answer, names: list[Any], part: Section, tested: bool
) -> pd.DataFrame:
    """Subgroups that the data picked are not `tested`. Returns all of them, in one table."""
    question = findings.question(answer)
    found = {n: findings.fit.ate(by=n, measure=findings.measure, **question) for n in names}
    named = {name: table.set_axis(table.index.map(label)) for name, table in found.items()}
    for name, table in named.items() if tested else ():
        table["p_value_of_difference"] = p = found[name].attrs["p_value"]
        if not np.isnan(p):
            differ = "differs" if p < SURPRISE else "does not clearly differ"
            part.add(f"The effect {differ} between the subgroups of {quoted(name)} ({p_value(p)}).")
    whole = pd.concat(named, names=["covariate", "subgroup"])
    if len(whole) <= MOST_DRAWN and whole["mean"].notna().any():
        caption = f"The effect in each subgroup, with its {findings.interval}."
        part.add(Figure(caption, partial(forest, findings, found, answer.estimate)))
    write, lines = findings.scale(whole["sd"], findings.measure != "difference"), []
    for name, table in named.items():
        lines.append([str(name)])
        lines += [[r.Index, f"{r.rows:,}", *write.with_range(r)] for r in table.itertuples()]
    caption = "The estimate in each subgroup."
    if whole["mean"].isna().any():
        caption += " One with too few comparable rows has none."
    part.add(Table(caption, ["Subgroup", "Rows", findings.effect_name, findings.interval], lines))
    return whole


def forest(findings: Findings, table: Any, overall: Any) -> Axes:
    """Ranked groups have no `overall`, and are always differences."""
    ax = plots.forest(table, overall=overall)
    ratio = overall is not None and overall.ratio
    ax.set_xlabel(findings.effect_name if ratio else findings.difference_name)
    if findings.is_chance and not ratio:
        ax.xaxis.set_major_formatter(points)
    return ax


def points(value: float, _: float) -> str:
    """A tick's label, in percentage points."""
    return f"{round(100 * value, 9):zg}"
