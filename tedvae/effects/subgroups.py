"""The average effect by subgroup, and whether the subgroups differ."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from tedvae.data.cells import listed
from tedvae.data.study import Study
from tedvae.effects import flattery, overlap, wald
from tedvae.effects.averages import Contrast, NoRatioError, Question, check_question
from tedvae.results import EffectTable, critical_value, table_of, with_test
from tedvae.state import Fit

MOST_TESTED = 1000


def by_subgroup(
    fit: Fit,
    study: Study,
    pair: Tensor,
    groups: np.ndarray,
    index: pd.Index,
    target: str,
    measure: str,
    level: float,
) -> EffectTable:
    """`groups` holds each row's position in `index`."""
    check_question(fit, study, target, measure)
    question = Question(fit, study, pair)
    table, found = lines(question, groups, index, target, measure, level)
    contrasts, p_value = [contrast for contrast in found if contrast], np.nan
    if question.modelled:
        why_not = "these effects come from the outcome model alone"
    elif not fit.posterior.uncertain:
        why_not = "this fit has no intervals"
    elif len(contrasts) > MOST_TESTED:
        why_not = f"there are over {MOST_TESTED:,}"
    else:
        p_value, why_not = differ(question, contrasts), "too few of them have enough rows"
    return with_test(table, "the subgroups differ", p_value, why_not)


def lines(
    question: Question, groups: np.ndarray, index: pd.Index, target: str, measure: str, level: float
) -> tuple[pd.DataFrame, list[Contrast | None]]:
    """The table, and each subgroup's contrast. One that the data cannot answer for has none."""
    critical_value(level)
    means, sizes = question.means(target, groups), np.bincount(groups, minlength=len(index))
    support = question.scores and overlap.Overlap(question.scores, target, *question.arms)
    contrasts: list[Contrast | None] = [None] * len(index)
    lacks, zeros = {}, []
    for code, rows in enumerate(np.split(np.argsort(groups, kind="stable"), sizes.cumsum()[:-1])):
        lack = support.lack(rows) if support else ""
        if lack or not means.share[rows].any():
            lacks[index[code]] = lack or "no row has both a treatment and a weight"
            continue
        try:
            contrasts[code] = question.contrast(means, measure, code, rows)
        except NoRatioError:
            zeros.append(index[code])
    if lacks:
        warnings.warn(
            f"Overlap is too poor for target={target!r} in the subgroups {listed(lacks)}, so "
            f"they have no estimate: in the first, {next(iter(lacks.values()))}. Try another "
            "target, or wider subgroups.",
            stacklevel=4,
        )
    if zeros:
        warnings.warn(
            f"An arm's mean is not above zero in the subgroups {listed(zeros)}, so they have no "
            "ratio. Use measure='difference', or wider subgroups.",
            stacklevel=4,
        )
    estimates = (contrast and question.estimate(contrast, measure, level) for contrast in contrasts)
    members = np.bincount(groups, means.share > 0, len(index)).astype(int)
    return table_of(estimates, index).assign(rows=members), contrasts


def differ(question: Question, contrasts: list[Contrast]) -> float:
    """The p-value against equal effects. Subgroups correlate through clusters and the model."""
    if len(contrasts) < 2:
        return np.nan
    count, cells = len(question.study.index), []
    for code, contrast in enumerate(contrasts):
        clusters = question.clusters(contrast.rows)
        units = np.asarray(contrast.rows) if clusters is None else count + clusters.numpy()
        cells.append((contrast.influence, units, np.full(len(units), code)))
    values, *places = map(np.concatenate, zip(*cells, strict=True))
    influence = sparse.csr_array((values, tuple(places)))
    deviations = np.stack([contrast.deviations for contrast in contrasts])
    covariance = (influence.T @ influence).toarray() + deviations @ deviations.T
    means, sd, freedom = np.transpose([contrast[:3] for contrast in contrasts])
    np.fill_diagonal(covariance, sd**2)
    errors = np.diag(sd * (3 / freedom) ** 0.25)  # one for each, as uneven as all of its units
    tested = np.diff(np.eye(len(means)), axis=0)
    return wald.p_value(means, covariance, tested, errors, len(np.unique(places[0])))


def refuse_own(
    fit: Fit, study: Study, pair: Tensor, groups: np.ndarray, index: pd.Index, by: Any
) -> None:
    """A covariate's name is always a plain subgroup. Anything else may come from the fit."""
    keys = by if isinstance(by, list) and len(by) == index.nlevels else [by]
    for place, key in enumerate(keys):
        if np.ndim(key) == 0 and key in fit.schema.names:
            continue
        labels = pd.factorize(index.get_level_values(place))[0][groups]
        if flattery.made_from_fit(fit, study, labels, pair):
            choice, call = "These subgroups are made", "ate(held_out, by=...)"
            flattery.require_held_out(fit, study, choice, call, "ranked_groups()")
