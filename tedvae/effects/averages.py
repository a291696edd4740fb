"""Average effects, for a population and by subgroup."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from torch import Tensor

from tedvae.data.cells import DataError, listed
from tedvae.data.study import Study
from tedvae.effects.rows import variance_over_draws
from tedvae.effects.scores import Robust, sampling_variance
from tedvae.results import INTERVAL, Estimate, critical_value
from tedvae.state import Fit

TARGETS = {
    "all": "",
    "treated": " among the treated",
    "control": " among the controls",
    "overlap": " where the arms overlap",
}


class Measure(NamedTuple):
    """An effect is the difference of `link` of two means, undone by `back`."""

    title: str
    link: Callable
    slope: Callable
    back: Callable


MEASURES = {
    "difference": Measure("Effect", np.positive, np.ones_like, np.positive),
    "risk_ratio": Measure("Risk ratio", np.log, np.reciprocal, np.exp),
    "odds_ratio": Measure("Odds ratio", logit, lambda risk: 1 / (risk * (1 - risk)), np.exp),
}


def check_question(fit: Fit, target: str, measure: str) -> None:
    for name, value, choices in (("target", target, TARGETS), ("measure", measure, MEASURES)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
    outcome = fit.schema.outcome
    if measure != "difference" and (
        outcome.levels != 2 or (outcome.centre, outcome.scale) != (0, 1)
    ):
        raise DataError(f"A {measure} needs a 0/1 outcome, and {outcome.name!r} is not one.")
    if target != "all" and not fit.schema.has_arms:
        raise DataError(f"A dose has no {target!r} population. Leave out target=.")


def estimate(
    fit: Fit, study: Study, treated: Any, control: Any, target: str, measure: str, level: float
) -> Estimate:
    (control, treated), pair = fit.schema.pair(treated, control)
    check_question(fit, target, measure)
    robust = Robust.of(fit, study) if fit.schema.has_arms else None
    if robust:
        robust.require_overlap(target, *pair.long().tolist())
    everyone = np.zeros(len(study.index), np.int64)
    table = _average_effects(fit, study, robust, pair, everyone, target, measure, level)
    label = (
        f"{MEASURES[measure].title} of {fit.schema.treatment.name} = {treated!r} against "
        f"{control!r} on {fit.schema.outcome.name}{TARGETS[target]}"
    )
    mean, sd, lower, upper = table.iloc[0].tolist()
    return Estimate(mean, sd, lower, upper, level, label)


def by_subgroup(
    fit: Fit,
    study: Study,
    pair: Tensor,
    groups: np.ndarray,
    index: pd.Index,
    target: str,
    measure: str,
    level: float,
) -> pd.DataFrame:
    check_question(fit, target, measure)
    robust = Robust.of(fit, study) if fit.schema.has_arms else None
    table = _average_effects(fit, study, robust, pair, groups, target, measure, level)
    table = table.set_axis(index).assign(rows=np.bincount(groups))
    if len(lacking := table.index[table["mean"].isna()]):
        warnings.warn(
            f"Overlap is too poor for target={target!r} in the subgroups {listed(lacking)}, so "
            "they have no estimate. Try another target, or wider subgroups.",
            stacklevel=3,
        )
    return table


def _average_effects(
    fit: Fit,
    study: Study,
    robust: Robust | None,
    pair: Tensor,
    groups: np.ndarray,
    target: str,
    measure: str,
    level: float,
) -> pd.DataFrame:
    """One row per code in `groups`. With `robust` it is doubly robust; doses have no such part.

    Each arm's mean is the population's mean prediction plus the balanced mean of the arm's
    residuals. Its variance is that of sampling rows, plus the posterior variance of the whole
    estimate, which is small unless balance fails and the model must extrapolate.
    """
    members, balancing = study.rows.population.double().numpy(), np.zeros((2, len(groups)))
    if robust:
        control, treated = arms = pair.long().tolist()
        members = robust.population(target, control, treated)[0]
        balancing = robust.balancing_weights(target, control, treated)
    count = groups.max() + 1

    def shares(weight: np.ndarray) -> np.ndarray:
        return weight / np.bincount(groups, weight, count).clip(1e-300)[groups]

    members, balancing = shares(members), np.stack([shares(side) for side in balancing])
    imbalance = torch.from_numpy(members - balancing)
    draws = torch.zeros(2, fit.posterior.size, count, dtype=torch.float64)

    def tally(chunks: Iterator[Tensor], sides: list[int]) -> Iterator[Tensor]:
        done = 0
        for chunk in chunks:
            rows, done = slice(done, done + chunk.shape[-1]), done + chunk.shape[-1]
            draws.index_add_(
                2, torch.from_numpy(groups[rows]), chunk[sides] * imbalance[:, None, rows]
            )
            yield chunk

    if robust:
        outcomes = robust.learn_outcomes(tally(robust.outcome_draws(), arms))[arms]
        residuals = robust.residuals[arms]
    else:
        chunks = tally(fit.posterior.outcomes(study.rows.x, pair[:, None]), [0, 1])
        outcomes = torch.cat([chunk.mean(1) for chunk in chunks], -1).double().numpy()
        residuals = np.zeros_like(outcomes)

    _, link, slope, back = MEASURES[measure]
    outcome, table = fit.schema.outcome, np.full((count, len(INTERVAL)), np.nan)
    order = np.argsort(groups, kind="stable")
    for code, rows in enumerate(np.split(order, np.bincount(groups).cumsum()[:-1])):
        if robust and robust.lack_of_overlap(target, control, treated, rows):
            continue
        predicted = outcomes[:, rows] @ members[rows]
        correction = (residuals[:, rows] * balancing[:, rows]).sum(1)
        influence = members[rows] * (outcomes[:, rows] - predicted[:, None])
        influence += balancing[:, rows] * (residuals[:, rows] - correction[:, None])
        means = predicted + correction
        means = means if measure == "difference" else means.clip(1e-6, 1 - 1e-6)
        gradient = slope(means) * [-outcome.scale, outcome.scale]
        clusters = None if study.clusters is None else study.clusters[rows]
        variance, freedom = sampling_variance(gradient @ influence, clusters)
        variance += float(
            variance_over_draws(fit, (torch.from_numpy(gradient) @ draws[..., code])[:, None])
        )
        effect, sd = (link(means[1]) - link(means[0])) * outcome.scale, variance**0.5
        margin = critical_value(level, freedom if robust else np.inf) * sd
        spread = sd if measure == "difference" else sd * back(effect)
        table[code] = back(effect), spread, back(effect - margin), back(effect + margin)
    return pd.DataFrame(table, columns=INTERVAL)
