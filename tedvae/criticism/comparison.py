"""Rank fits by the density that they give to outcomes that they have not seen."""

import math

import joblib
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.data.study import Study
from tedvae.likelihoods import Censored, Survival
from tedvae.pipeline import refit
from tedvae.results import Elpd
from tedvae.state import Fit

BIN_POINTS = 5


def log_likelihood(fit: Fit, rows: Rows) -> Tensor:
    """(draws, rows), in the outcome's own units, so that likelihoods can be compared.

    A density is not a probability. So on whole numbers it is averaged over each unit bin, and
    where many outcomes are exactly zero it is taken over the finest step that the data records.
    """
    outcome, likelihood = fit.schema.outcome, fit.schema.outcome.likelihood
    if likelihood.discrete:
        return fit.posterior.log_density(rows)
    if likelihood.censored:
        return fit.posterior.log_density(rows) - math.log(outcome.scale)
    offsets = np.zeros(1)
    if outcome.whole and likelihood.units == "standardised" and outcome.scale < 20:
        offsets = (np.arange(BIN_POINTS) - BIN_POINTS // 2) / BIN_POINTS / outcome.scale
    scores = [
        fit.posterior.log_density(rows._replace(y=rows.y + float(shift))) for shift in offsets
    ]
    density = torch.stack(scores).logsumexp(0) - math.log(len(scores) * outcome.scale)

    def is_zero(y: Tensor) -> Tensor:
        return outcome.to_user(y.double()).abs() < 1e-6 * outcome.scale

    if likelihood.has_zeros:
        return density + is_zero(rows.y) * math.log(outcome.scale)
    heaped = fit.facts.zeros > 0.01
    return density + heaped * is_zero(rows.y) * math.log(outcome.resolution)


def held_out(fit: Fit, study: Study) -> pd.Series:
    study = study.take(study.rows.complete)
    scores = log_likelihood(fit, study.rows).double()
    return _pointwise(fit, (scores.logsumexp(0) - math.log(len(scores))).numpy(), study.index)


def _pointwise(fit: Fit, values: np.ndarray, index: pd.Index) -> pd.Series:
    """A censored row is scored by a chance, so only fits that censor alike can be compared."""
    series, likelihood = pd.Series(values, index, name="elpd"), fit.schema.outcome.likelihood
    if isinstance(likelihood, Survival):
        series.attrs["censoring"] = f"{likelihood.event!r} up to {likelihood.horizon:g}"
    elif isinstance(likelihood, Censored) and not likelihood.discrete:
        series.attrs["censoring"] = f"limits {likelihood.lower!r} and {likelihood.upper!r}"
    elif likelihood.censored and not likelihood.discrete:
        series.attrs["censoring"] = "custom"
    return series


def _fold(fit: Fit, out: Tensor) -> np.ndarray:
    return held_out(refit(fit, fit.study.take(~out)), fit.study.take(out)).to_numpy()


def cross_validated(fit: Fit, folds: int, n_jobs: int | None) -> Elpd:
    """Refit without each fold. Folds depend on the rows alone, so fits of a table share them."""
    study = fit.study
    units = torch.arange(len(study.index)) if study.clusters is None else study.clusters
    if not 2 <= folds <= units.max() + 1:
        raise ValueError(f"folds must lie between 2 and {int(units.max()) + 1}, not {folds}.")
    fold = torch.from_numpy(np.random.default_rng(0).permutation(int(units.max()) + 1) % folds)[
        units
    ]
    parts = joblib.Parallel(n_jobs)(joblib.delayed(_fold)(fit, fold == k) for k in range(folds))
    complete = study.rows.complete
    values = np.empty(int(complete.sum()))
    values[fold[complete].argsort(stable=True).numpy()] = np.concatenate(parts)
    return Elpd(_pointwise(fit, values, study.index[complete.numpy()]), f"{folds} folds")


def rank(scores: dict[str, Elpd]) -> pd.DataFrame:
    best = max(scores.values(), key=float).pointwise
    if not all(score.pointwise.index.equals(best.index) for score in scores.values()):
        raise ValueError("The fits have outcomes on different rows. Compare fits of one table.")
    kinds = {name: s.pointwise.attrs.get("censoring", "none") for name, s in scores.items()}
    if len({kind for kind in kinds.values() if kind != "custom"}) > 1:
        raise ValueError(
            f"Fits that differ in their censoring cannot be compared by elpd: {kinds}."
        )
    gaps = {name: Elpd(score.pointwise - best.to_numpy(), "") for name, score in scores.items()}
    lines = {name: [s.total, s.se, gaps[name].total, gaps[name].se] for name, s in scores.items()}
    table = pd.DataFrame(lines, ["elpd", "se", "difference", "difference_se"]).T
    return table.sort_values("elpd", ascending=False)
