"""Who is in each arm, before and after weighting."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tedvae import plots
from tedvae.data.columns import Column, Labels
from tedvae.report.findings import Findings
from tedvae.report.page import Figure, Section, Table
from tedvae.report.words import NBSP, Scale, counted, joined, label, quoted

WHEN = ("before", "after")  # weighting
NOTABLE = 0.1  # standard deviations


def section(findings: Findings) -> Section:
    part, fit, tables = Section("Were the arms alike?"), findings.fit, {}
    if not findings.schema.has_arms:
        return part
    for answer in findings.answers:
        part.add(findings.heading(answer))
        arms, pair = [answer.control, answer.treated], findings.pair(answer)
        table = fit.balance(target=answer.target or "all", **pair)
        sides = {"control": answer.control, "treated": answer.treated, "smd": table.columns[-1][1]}
        columns = {f"{when}_{side}": table[when, sides[side]] for when in WHEN for side in sides}
        tables[answer.treated] = table = pd.DataFrame(columns)
        warned = findings.diagnostic("balance", answer)["verdict"] == "warning"
        part.add(
            _sentences(table, by_chance=findings.schema.randomised and not warned),
            _table(findings, table, arms),
        )
        if answer.estimate and warned:
            part.doubts.append(
                f"Even after weighting, the rows with {findings.arm(answer.treated)} and "
                f"{findings.arm(answer.control)} differ, most "
                f"of all in {quoted(table['after_smd'].abs().idxmax()[0])}. So the answer leans on "
                "the model of the outcome."
            )
        if not findings.schema.randomised:
            part.add(
                Figure(
                    "Each row's chance of the treatment, as estimated from its covariates. Where "
                    "only one arm has rows, there is nothing to compare them with.",
                    partial(plots.overlap, fit, **pair),
                )
            )
    if findings.schema.proxies:
        part.add(
            "Weighting can make the arms alike in the proxies, but not in what they measure. The "
            "model corrects for that."
        )
    part.tables["baseline"] = findings.stacked(tables)
    return part


def _weighted(table: pd.DataFrame) -> bool:
    """In a simple trial, every row of an arm has the same weight."""
    return not np.allclose(table["before_smd"], table["after_smd"], atol=1e-6, equal_nan=True)


def _sentences(table: pd.DataFrame, by_chance: bool) -> str:
    gaps = table[["before_smd", "after_smd"]].abs().groupby(level=0, sort=False).max()
    before, after = (
        gaps[name][gaps[name] > NOTABLE].sort_values(ascending=False).index for name in gaps
    )
    if before.empty:
        text = f"The arms differed by no more than {NOTABLE} standard deviations in any covariate."
    else:
        text = (
            f"The arms differed by over {NOTABLE} standard deviations in {len(before):,} of "
            f"{counted(len(gaps), 'covariate')}{', most of all in' if len(before) > 3 else ':'} "
            f"{joined(before[:3])}."
        )
        text += " Under randomisation, such differences arise by chance." * by_chance
    if not _weighted(table):
        return text + " The model of the outcome adjusts for them." * (not before.empty)
    if not after.empty:
        text += (
            f" Weighting the rows leaves such a difference in {joined(after, 5)}. The model of the "
            "outcome adjusts for what is left."
        )
    elif not before.empty:
        text += " Weighting the rows leaves no such difference."
    return text


def _table(findings: Findings, table: pd.DataFrame, arms: list[Any]) -> Table:
    lines: list[list[str]] = []
    marked, columns = [], {column.name: column for column in findings.schema.covariates}
    for name, found in table.groupby(level=0, sort=False):
        for cells, gap in _lines(columns[name], found.droplevel(0)):
            marked += [len(lines)] * (abs(gap) > NOTABLE)
            lines.append(cells)
    header = [f"{findings.schema.treatment.name}:", *[*map(label, arms), "Gap"] * 2]
    caption = (
        "The covariates by arm: means with standard deviations in brackets, or shares. A gap is "
        f"the difference in standard deviations. Lines are marked if it stays above {NOTABLE}."
    )
    if not _weighted(table):
        return Table(caption, header[:4], [line[:4] for line in lines], marked=marked)
    spans = [("", 1), ("As observed", 3), ("After weighting", 3)]
    return Table(caption, header, lines, marked=marked, spans=spans)


def _lines(column: Column, found: pd.DataFrame) -> Iterator[tuple[list[str], float]]:
    """Those of one covariate, each with its gap after weighting."""
    name, is_category = str(column.name), isinstance(column, Labels)
    if is_category:
        yield [name], 0.0
    for statistic, line in found.iterrows():
        write: Any = Scale(1, 100, "%")
        spreads = dict.fromkeys(line.index, "")
        if is_category:
            title = f"{NBSP * 2}{label(statistic)}"
        elif statistic == "missing":
            title = f"{name}: missing"
        elif str(statistic).startswith("sd"):
            continue
        elif getattr(column, "dates", False):
            title, write = name, _date
        elif column.levels == 2:
            title = f"{name} = {label(column.decode(np.ones(1), observed=True)[0])}"
            line = line.where(line.index.str.endswith("smd"), (line - column.centre) / column.scale)
        else:
            title, observed = name, found.loc["sd", ["before_control", "before_treated"]].dropna()
            write = Scale.of(observed / 3)
            spreads |= {key: f" ({write(sd)})" for key, sd in observed.items()}
        cells = [
            Scale(2)(value) if key.endswith("smd") else write(value) + spreads[key]
            for key, value in line.items()
        ]
        yield [title, *cells], float(line["after_smd"])


def _date(days: float) -> str:
    return "" if pd.isna(days) else str(pd.Timestamp(round(days), unit="D").date())
