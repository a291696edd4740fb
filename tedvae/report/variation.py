"""Whether the effect differs between rows. Predicted effects are drawn only if a test says so."""

import contextlib
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tedvae import plots
from tedvae.data.cells import DataError
from tedvae.effects.headline import Answer
from tedvae.effects.overlap import OverlapError
from tedvae.report import subgroups
from tedvae.report.findings import Findings
from tedvae.report.page import Figure, Section, Text
from tedvae.report.subgroups import SURPRISE
from tedvae.report.words import joined, p_value

TESTS = {
    "ranking": "ranking the rows by their predicted effects",
    "single covariates": "trying each covariate in turn",
}
LEAST_SHARE = 0.15  # of the effect's variation, for a covariate to be named
MOST_LEVELS = 12  # of a category whose subgroups are shown unasked
Tables = dict[str, dict[Any, pd.DataFrame]]  # by name, then by arm


def section(findings: Findings) -> Section:
    part, several = Section("Does the effect differ between rows?"), len(findings.answers) > 1
    tables: Tables = defaultdict(dict)
    if findings.answered and findings.measure != "difference":
        part.add(
            "The first tests are of effects as differences, which may vary where ratios do not."
        )
    for answer in findings.answered:
        part.add(findings.heading(answer))
        _search(findings, answer, part, tables)
    for answer in findings.answered if findings.by else []:
        against = f": {findings.comparison(answer)}" * several
        part.add(Text(f"The subgroups that were asked for{against}", "heading"))
        tables["subgroups"][answer.treated] = subgroups.add(
            findings, answer, findings.by, part, tested=True
        )
    part.tables = {name: findings.stacked(by_arm) for name, by_arm in tables.items()}
    part.gist = _gist(part.tables, several)
    if any("ranking" in tests.index for tests in tables["heterogeneity_tests"].values()):
        shared = " shared between the arms" * several
        part.methods.append(
            "To test whether effects differ, the rows were ranked by effects that a separate "
            "regression predicted from other rows, and the area under the targeting curve (RATE) "
            f"was tested against zero, at {SURPRISE:.0%}{shared}."
        )
    if any("single covariates" in tests.index for tests in tables["heterogeneity_tests"].values()):
        part.methods.append(
            "Each covariate and its square were tested for a change in the effect, at 1% after "
            "Bonferroni's correction."
        )
    if "subgroups" in part.tables:
        part.methods.append(
            "Subgroups were estimated as the whole was. Their p-values are not corrected for the "
            "number of tests."
        )
    return part


def _gist(tables: dict[str, pd.DataFrame], several: bool) -> str:
    if (tests := tables.get("heterogeneity_tests")) is None:
        return ""
    if tests["found"].any():
        which = f" of {joined(tests.index[tests['found']].unique('treated'))}" * several
        return f"There are signs that the effect{which} differs between rows."
    text = "A search over all covariates found no clear sign that the effect differs between rows."
    asked = tables.get("subgroups")
    if asked is not None and (differ := asked["p_value_of_difference"] < SURPRISE).any():
        names = joined(asked.index[differ].unique("covariate"))
        text += f" Tested alone, the subgroups of {names} do differ."
    return text


def _tests(findings: Findings, answer: Answer) -> pd.DataFrame:
    """Those that can be made."""
    single, ranked = findings.diagnostic("heterogeneity", answer), np.nan
    if findings.schema.has_arms:
        with contextlib.suppress(DataError, OverlapError):
            ranked = findings.fit.rate(**findings.question(answer)).p_value
    found = [ranked < SURPRISE / len(findings.answers), single["verdict"] == "found"]
    table = {"p_value": [ranked, single["value"]], "found": found}
    return pd.DataFrame(table, pd.Index(TESTS, name="test")).dropna()


def _search(findings: Findings, answer: Answer, part: Section, tables: Tables) -> None:
    tests = _tests(findings, answer)
    if tests.empty:
        part.add("This could not be tested.")
        return
    tables["heterogeneity_tests"][answer.treated], found = tests, tests["found"]
    evidence = "; ".join(f"{TESTS[name]}, {p_value(p)}" for name, p in tests["p_value"].items())
    if not found.any():
        part.add(
            f"No clear differences were found ({evidence}). Some may exist, but this data cannot "
            "tell them from chance."
        )
        return
    verdict = (
        "Yes, by more than chance explains"
        if found.all()
        else "Probably, though only one of two tests is clear"
    )
    part.add(f"{verdict} ({evidence}).")
    if found.get("ranking"):
        _ranking(findings, answer, part, tables)
        _drivers(findings, answer, part, tables)
    else:
        part.add(findings.diagnostic("heterogeneity", answer)["detail"])


def _ranking(findings: Findings, answer: Answer, part: Section, tables: Tables) -> None:
    fit, question = findings.fit, findings.question(answer)
    tables["ranked_groups"][answer.treated] = groups = fit.ranked_groups(4, **question)
    tables["targeting"][answer.treated] = curve = fit.targeting(**question)
    quarters = groups.set_axis(["lowest quarter", "second", "third", "highest quarter"])
    part.add(
        Figure(
            "The rows in four groups by their predicted effect, and the effect that each group "
            f"really showed, with its {findings.interval}.",
            partial(subgroups.forest, findings, quarters, None),
        ),
        Figure(
            "How far the effect exceeds the average among the rows with the highest predicted "
            "effects. With a useless ranking, the curve would stay at zero.",
            partial(_targeting, findings, curve),
        ),
    )


def _drivers(findings: Findings, answer: Answer, part: Section, tables: Tables) -> None:
    shares = findings.fit.effect_drivers(**findings.pair(answer))["share"].head(3)
    if names := list(shares.index[shares >= LEAST_SHARE]):
        part.add(f"The fitted effect varies most with {joined(names)}.")
    levels = {column.name: column.levels for column in findings.schema.covariates}
    names = [name for name in names if name not in findings.by and levels[name] <= MOST_LEVELS]
    if names and answer.target == "all":  # where overlap is poor, so is that of subgroups
        part.add(
            "The subgroups below were picked after seeing the data, so their differences may be "
            "overstated."
        )
        tables["subgroups_found"][answer.treated] = subgroups.add(
            findings, answer, names, part, tested=False
        )


def _targeting(findings: Findings, curve: pd.DataFrame) -> Axes:
    ax = plots.targeting(curve)
    if findings.is_chance:
        ax.set_ylabel("percentage points above the average")
        ax.yaxis.set_major_formatter(subgroups.points)
    return ax
