"""Each row's outcome on the scale of the effects: per unit of exposure, per trial, or uncensored.

Given the covariates and the treatment, it has the expectation that `cate` is a difference of, if
either the model is right or a regression for how much of it each row shows.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.data.study import Study
from tedvae.hazards import Hazards
from tedvae.inference import ridge
from tedvae.inference.censoring import FollowUp
from tedvae.inference.readings import comparable, read
from tedvae.likelihoods import Survival
from tedvae.state import Fit


class Readings(NamedTuple):
    """Each is (rows,), in the user's units, and NaN where the outcome is missing."""

    value: np.ndarray
    variance: np.ndarray | None  # None where it is just the outcome's


def readings(fit: Fit, study: Study) -> Readings:
    likelihood, rows = fit.model.aux_y_head.likelihood, study.rows
    if likelihood.direct:
        return Readings(fit.schema.outcome.to_user(rows.y.double().numpy()), None)
    if study is fit.training:
        if "readings" not in fit.posterior.kept:
            fit.posterior.kept["readings"] = _readings(fit, rows)
        return fit.posterior.kept["readings"]
    if fit.training and study.source is not None and (study.source >= 0).all():
        return Readings(*(np.asarray(p)[study.source.numpy()] for p in readings(fit, fit.study)))
    return _readings(fit, rows)


def in_model_units(fit: Fit, study: Study) -> Tensor:
    outcome, found = fit.schema.outcome, readings(fit, study)
    if found.variance is None:
        return study.rows.y
    return torch.from_numpy((found.value - outcome.centre) / outcome.scale).float()


def yardstick(fit: Fit, rows: Rows) -> Tensor:
    """Complete `rows`' outcomes in the model's units, owing as little as they can to the model."""
    if fit.schema.survival:
        return comparable(fit.schema, fit.inputs, rows).y
    return torch.from_numpy(_of_others(fit, rows)[0]).float()


def _readings(fit: Fit, rows: Rows) -> Readings:
    found, outcome = np.full((2, len(rows.x)), np.nan), fit.schema.outcome
    if (complete := rows.complete).any():
        rows, survival = rows.take(complete), fit.schema.survival
        found[:, complete.numpy()] = (
            _of_times(fit, rows, survival) if survival else _of_others(fit, rows)
        )
    return Readings(outcome.to_user(found[0]), found[1] * outcome.scale**2)


def own_arguments(fit: Fit, rows: Rows) -> list[Tensor]:
    """The posterior mean of the likelihood's arguments, under each row's own treatment."""
    chunks = fit.draw(2, num_samples=2).arguments(rows.x, rows.t[None], causal=False)
    return [*torch.cat([chunk[:, 0].mean(1) for chunk in chunks], -1)]


def follow_up(fit: Fit, rows: Rows, survival: Survival) -> tuple[FollowUp, Hazards]:
    """The rows' censoring, and the model's hazards of their events."""
    event = fit.schema.cells(rows.x)[:, 0]
    hazards = survival(*own_arguments(fit, rows)).hazards
    return FollowUp(survival, fit.schema.kind, fit.inputs, rows, event), hazards


def _of_times(fit: Fit, rows: Rows, survival: Survival) -> tuple[np.ndarray, np.ndarray]:
    times, hazards = follow_up(fit, rows, survival)
    value, variance = times.completed(hazards, survival.time)
    unit = survival.horizon if survival.time is None else 1.0
    return value * unit, variance * unit**2


def _of_others(fit: Fit, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The model's mean plus the row's residual, which counts by its precision over the one that was
    expected of the row. So a short exposure does not make a huge rate."""
    raw, cells = own_arguments(fit, rows), fit.schema.cells(rows.x)
    found = read(fit.model.aux_y_head.likelihood, raw, rows.y, cells)
    mean, slope, step, precision, worth = (part.numpy() for part in found)
    weight, expected = rows.weight.double().numpy().clip(1e-12), np.empty(len(worth))
    arms = rows.t == rows.t.unique()[:, None] if fit.schema.has_arms else [rows.complete]
    for members in arms:
        own, dose = members.numpy(), fit.schema.kind.basis(rows.t[members]).T
        design = ridge.features(fit.inputs, rows.x[members], None if fit.schema.has_arms else dose)
        # Smoothed as the arms' weights are: where rows show next to nothing, the model answers.
        some = ridge.positive_mean(*design, weight[own], worth[own])
        some = some + some.mean() / len(some) ** 0.5
        expected[own] = some * np.average(worth[own] / some, weights=weight[own])
    relative = worth / expected
    return mean + relative * slope * step, relative * slope**2 / precision
