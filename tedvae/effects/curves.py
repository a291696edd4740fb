"""Survival curves: by arm, doubly robust; and by dose or by row, from the model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.study import Study
from tedvae.effects import overlap, predictions, unresolved
from tedvae.effects.readings import follow_up
from tedvae.effects.rows import draw_moments, intervals
from tedvae.effects.sampling import shares, total_variance
from tedvae.effects.scores import Scores
from tedvae.hazards import Hazards, KaplanMeier
from tedvae.likelihoods import Survival
from tedvae.likelihoods.survival import as_time
from tedvae.state import Fit

STEPS = 20
MOST_ROWS = 50_000  # of a larger table, average curves use a sample
DRAWS = 32  # for average curves, whose doubt is mostly that of sampling
NUDGE = 0.05  # of the location


def chosen_times(survival: Survival, times: Any) -> np.ndarray:
    if times is None:
        return np.linspace(0, survival.horizon, STEPS + 1)
    chosen = np.array([as_time(time) for time in np.atleast_1d(times)], float)
    if not (len(chosen) and ((chosen >= 0) & (chosen <= survival.horizon)).all()):
        raise ValueError(f"times must lie from 0 to the horizon, {survival.horizon:g}.")
    return np.unique(chosen)


def treatments(fit: Fit, doses: Any) -> tuple[Tensor, pd.Index]:
    """Every arm; or the `doses`, which by default are the quartiles."""
    schema = fit.schema
    if doses is None and schema.has_arms:
        return schema.values(schema.arms), pd.Index(schema.arms, name="arm")
    if doses is None:
        doses = schema.treatment.decode(fit.facts.doses[[25, 50, 75]].unique().numpy(), True)
    return schema.doses(doses), pd.Index(np.atleast_1d(doses), name="dose")


def _surviving(hazards: Hazards, times: Tensor) -> Tensor:
    """(times, ...)"""
    return (-hazards.rates @ hazards.spent(times).T).exp().movedim(-1, 0)


def _table(
    mean: np.ndarray,
    variance: np.ndarray,
    level: float,
    index: list[pd.Index],
    freedom: Any = np.inf,
) -> pd.DataFrame:
    table = intervals(
        mean.ravel(), variance.ravel(), level, pd.MultiIndex.from_product(index), freedom
    )
    table[["mean", "lower", "upper"]] = table[["mean", "lower", "upper"]].clip(0, 1)
    return table


def by_row(
    fit: Fit, x: Tensor, index: pd.Index, times: Any, doses: Any, level: float
) -> pd.DataFrame:
    survival = fit.schema.require_survival("survival_curves")
    times, (t, labels) = chosen_times(survival, times), treatments(fit, doses)
    at, slopes = torch.from_numpy(times / survival.horizon).float(), []

    def draws() -> Iterator[Tensor]:
        for chunk in fit.posterior.arguments(x, t[:, None]):
            location, *others = chunk.mean(2)
            low, high = (survival(location + shift, *others) for shift in (-NUDGE, NUDGE))
            rise = _surviving(high.hazards, at) - _surviving(low.hazards, at)
            slopes.append((rise / (high.mean - low.mean)).nan_to_num(0, 0, 0))
            yield _surviving(survival(*chunk).hazards, at)

    mean, variance = draw_moments(fit, draws())
    variance += torch.cat(slopes, -1).square().numpy() * unresolved.variance(
        unresolved.loadings(fit, x, t)
    )
    names = [index.to_flat_index(), labels, pd.Index(times, name="time")]
    return _table(mean.T, variance.T, level, names)


def on_average(fit: Fit, study: Study, times: Any, doses: Any, level: float) -> pd.DataFrame:
    """Each treatment's curve, had every row of `study` had it."""
    survival, study = (
        fit.schema.require_survival("survival_curves"),
        study.sample(MOST_ROWS, fit.seed),
    )
    times, (t, labels) = chosen_times(survival, times), treatments(fit, doses)
    posterior = fit.draw(max(DRAWS // fit.settings.members, 2), fit.settings.num_samples)

    def draws(causal: bool) -> Iterator[Tensor]:
        chunks = posterior.arguments(study.rows.x, t[:, None], causal)
        parts = [survival(*chunk).hazards for chunk in chunks]
        hazards = Hazards(torch.cat([part.rates for part in parts], -2), parts[0].edges)
        for time in times:
            yield _surviving(hazards, torch.tensor([time / survival.horizon]).float())[0]

    # Residuals cannot correct a dose, nor tell a Bias or hidden factors from the effect.
    if fit.schema.has_arms and not fit.model.confounded:
        found = _robust(fit, study, survival, times, zip(draws(False), draws(True), strict=True))
    else:
        found = _modelled(fit, study, draws(True))
    lines = [
        [
            (mean, *total_variance(rows, study.clusters, spread @ spread))
            for mean, rows, spread in zip(*one, strict=True)
        ]
        for one in found
    ]
    mean, variance, freedom = np.array(lines).T
    # Each time has its own correction, and survival cannot rise.
    mean = (np.minimum.accumulate(mean, 1) + np.maximum.accumulate(mean[:, ::-1], 1)[:, ::-1]) / 2
    return _table(mean, variance, level, [labels, pd.Index(times, name="time")], freedom.ravel())


# At one time and by treatment: the means, the rows' influences, and deviations over draws.
Means = tuple[np.ndarray, np.ndarray, np.ndarray]


def _modelled(fit: Fit, study: Study, draws: Iterator[Tensor]) -> Iterator[Means]:
    share = shares(study.rows.population.double().numpy())
    for drawn in draws:
        sums = drawn.double().numpy() @ share
        mean, spread = sums.mean(1), sums.shape[1] ** -0.5 if fit.posterior.uncertain else np.nan
        yield mean, share * (drawn.mean(1).numpy() - mean[:, None]), (sums - mean[:, None]) * spread


def _robust(
    fit: Fit,
    study: Study,
    survival: Survival,
    times: np.ndarray,
    draws: Iterator[tuple[Tensor, Tensor]],
) -> Iterator[Means]:
    """`draws` are of the survival that is seen in each arm, and of that which it causes."""
    whole, complete = Scores.of(fit, study), study.rows.complete
    for arm in range(1, len(fit.schema.arms)):
        overlap.require(whole, "all", 0, arm)
    population, everyone = whole.population(), np.zeros(len(complete), np.int64)
    followed, hazards = follow_up(fit, study.rows.take(complete), survival)
    for time, (drawn, caused) in zip(times, draws, strict=True):
        y, noise = np.zeros(len(complete)), np.ones(len(complete))
        y[complete], noise[complete] = followed.completed(hazards, time)
        mean, centred = drawn.mean(1), drawn - drawn.mean(1, keepdim=True)
        if study is fit.training:
            seen, variance = torch.from_numpy(np.stack([y, noise])).float()
            predict = partial(_in_order, drawn)
            both, centred = predictions.without_own(fit, predict, seen, variance, drawn.shape[1])
            mean = both[1]
        bias = (drawn - caused).mean(1)
        scores = whole.with_outcome(
            y,
            predictions.Outcomes(mean.double().numpy().clip(0, 1), centred),
            predictions.Outcomes(bias.double().numpy(), drawn - caused - bias[:, None]),
        )
        values, alone = scores.of_rows(population), np.eye(len(mean))[..., None]
        totals = values @ population.share
        spread = np.stack([scores.unbalanced(population, arm, everyone)[:, 0] for arm in alone])
        yield totals, population.share * (values - totals[:, None]), spread


def _in_order(draws: Tensor, order: np.ndarray) -> list[Tensor]:
    return [draws[..., order]]


def kaplan_meier_table(fit: Fit) -> pd.Series:
    """The crude curve of each arm's training rows, just after each time up to the horizon."""
    survival, rows = fit.schema.require_survival("A Kaplan-Meier curve"), fit.study.rows
    rows, curves = rows.take(rows.complete), {}
    for code, arm in enumerate(fit.schema.arms):
        x, _, y, weight = rows.take(rows.t == code)
        curve = KaplanMeier.of(
            *(v.double().numpy() for v in (y, fit.schema.cells(x)[:, 0], weight))
        )
        times = np.unique(curve.times.clip(max=survival.horizon))
        curves[arm] = pd.Series(curve.at(times), times)
    return pd.concat(curves, names=["arm", "time"]).rename("survival")
