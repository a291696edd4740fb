"""How strong a confounder that was not measured must be, beside those that were.

The bias and its bounds are those of Cinelli and Hazlett (2020), and the E-value is VanderWeele
and Ding's (2017).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.cells import DataError, nearest
from tedvae.data.rows import known
from tedvae.data.study import Study
from tedvae.effects import averages
from tedvae.effects.readings import readings
from tedvae.effects.rows import outcome_range
from tedvae.effects.scores import Scores
from tedvae.results import Estimate, Robustness
from tedvae.state import Fit

PER_STANDARD_DEVIATION = 0.91  # the log risk ratio of a real outcome that is cut in two
DEFAULT_BENCHMARKS = 3
MOST_ROWS = 50_000


def assess(
    fit: Fit,
    study: Study,
    benchmarks: Sequence[Any] | None,
    strengths: Sequence[float],
    treated: Any,
    control: Any,
    target: str,
    level: float,
) -> Robustness:
    if fit.schema.randomised:
        raise DataError(
            "The arms were randomised (propensity=), so nothing confounds them. If you doubt the "
            "randomisation, fit without propensity=."
        )
    strengths = np.atleast_1d(np.asarray(strengths, float)).tolist()
    if not all(0 < strength < np.inf for strength in strengths):
        raise ValueError(f"strengths must be numbers above 0, such as (1, 2, 3), not {strengths}.")
    groups = {} if benchmarks is None else dict(_group(fit, names) for names in benchmarks)
    estimate = averages.estimate(fit, study, treated, control, target, "difference", level)
    pair = fit.schema.pair(treated, control)[1]
    residuals = Residuals(fit, study, pair)
    if outcome_range(fit)[0] == 0:
        ratio = averages.estimate(fit, study, treated, control, target, "ratio", level)
        ratio = replace(ratio, label="It rests on the ratio of means")
    else:
        ratio = _as_ratio(estimate, residuals.outcome_sd)
    found = Robustness(estimate, float(np.sqrt(residuals.left[1] / residuals.left[0])), ratio)
    if benchmarks is None:
        groups = {name: [j] for j, name in enumerate(fit.schema.names)}
    gains = {name: residuals.gains(columns) for name, columns in groups.items()}
    if benchmarks is None:
        strongest = sorted(gains, key=lambda name: -gains[name].prod())[:DEFAULT_BENCHMARKS]
        gains = {name: gains[name] for name in strongest if gains[name].all()}
    lines = {
        (name, strength): _line(found, gain, strength)
        for name, gain in gains.items()
        for strength in strengths
    }
    index = pd.MultiIndex.from_tuples(lines, names=["covariate", "strength"])
    columns = ["treatment_share", "outcome_share", "mean", "lower", "upper"]
    return replace(found, benchmarks=pd.DataFrame(list(lines.values()), index, columns))


def _group(fit: Fit, given: Any) -> tuple[Any, list[int]]:
    """A benchmark's label and columns. Several covariates may be one benchmark together."""
    names, known_names = given if isinstance(given, list | tuple) else [given], fit.schema.names
    for name in names:
        if name not in known_names:
            raise DataError(f"{name!r} is no covariate of the fit. {nearest(name, known_names)}")
    label = names[0] if len(names) == 1 else " + ".join(map(str, names))
    return label, [known_names.index(name) for name in names]


def _as_ratio(effect: Estimate, outcome_sd: float) -> Estimate:
    step = PER_STANDARD_DEVIATION / outcome_sd
    mean, lower, upper = np.exp(step * np.array([effect.mean, effect.lower, effect.upper])).tolist()
    label = "It rests on an approximate risk ratio"
    sd = step * effect.sd * mean
    return Estimate(mean, sd, lower, upper, effect.level, label, effect.freedom, ratio=True)


def _line(found: Robustness, gains: np.ndarray, strength: float) -> list[float]:
    """NaN where the confounder would explain more than all of the treatment or the outcome."""
    treatment = strength * gains[0]
    # Given the treatment, which both move, the confounder and the benchmark are correlated.
    linked = strength * gains[0] ** 2 / (1 - treatment + gains[0]) if treatment < 1 else 1
    if linked >= 1:
        return [np.nan] * 5
    outcome = (strength**0.5 + linked**0.5) ** 2 / (1 - linked) * gains[1]
    # A confounder can explain no more than all that is left, so the bound stops there.
    outcome = min(outcome, 1.0)
    return [treatment, outcome, *map(float, found.adjusted(treatment, outcome))]


class Residuals:
    """What is left of the treatment and of the outcome, and how much each covariate took.

    The treatment is scaled so that the two that are compared lie 1 apart. What a covariate
    explains is measured in a regression on slopes and bends, which can be solved without it.
    """

    def __init__(self, fit: Fit, study: Study, pair: Tensor):
        study = study.sample(MOST_ROWS, fit.seed)
        rows, weight = study.rows, study.rows.population.double().numpy()
        if fit.schema.has_arms:
            scores, arms = Scores.of(fit, study), pair.long().tolist()
            used, y = scores.observed[arms].any(0), scores.y
            t, chances = scores.assigned[arms[1]].astype(float), scores.propensity[arms]
            left = np.stack([t - chances[1] / chances.sum(0), scores.residuals[arms].sum(0)])
        else:
            if pair[0] == pair[1]:
                raise DataError("treated= and control= are the same dose. Name two.")
            used, y = (
                rows.complete.numpy() & (weight > 0),
                readings(fit, study).value,
            )
            t = (rows.t / (pair[1] - pair[0])).double().numpy()
            chunks = fit.posterior.outcomes(rows.x, rows.t.nan_to_num()[None], causal=False)
            expected = torch.cat([chunk[0].mean(0) for chunk in chunks]).double().numpy()
            left = np.stack([t, y - fit.schema.outcome.to_user(expected)])
        share = weight[used] / weight[used].sum()
        inputs, owner = (
            fit.inputs(known(rows.x[used])).double().numpy(),
            fit.inputs.covariate.numpy(),
        )
        curved = np.array([not column.levels for column in fit.schema.covariates])[owner]
        curved &= (fit.inputs.code == -1).numpy()
        self.owner = np.append(owner, owner[curved])
        design = np.vstack([inputs, np.sqrt(1 + inputs[curved] ** 2), t[used], y[used]])
        design -= (design @ share)[:, None]
        self.gram, self.count = design * share @ design.T, 1 / (share @ share)
        self.outcome_sd = float(self.gram[-1, -1] ** 0.5)
        spread = np.sqrt(self.gram.diagonal()).clip(1e-50)
        # A faint ridge, because the indicators of a category add up to 1.
        correlation = self.gram / spread / spread[:, None] + 1e-9 * np.eye(len(spread))
        self.fits = [_Regression(correlation[:end, :end], self.count) for end in (-1, None)]
        self.variances = spread[-2:] ** 2
        self.left = left[:, used] ** 2 @ share
        if not fit.schema.has_arms:
            self.left[0] = self.fits[0].noise * self.variances[0]

    def gains(self, columns: list[int]) -> np.ndarray:
        """What they explain beyond the others, over what is left: of the treatment, of y."""
        features = np.flatnonzero(np.isin(self.owner, columns))
        return np.array([fit.gain(features) for fit in self.fits]) * self.variances / self.left


class _Regression:
    """That of the last variable of a `correlation` matrix on the others."""

    def __init__(self, correlation: np.ndarray, count: float):
        self.count, self.inverse = count, np.linalg.inv(correlation[:-1, :-1])
        self.slopes = self.inverse @ correlation[:-1, -1]
        self.freedom = 1 - 1e-9 * self.inverse.diagonal()  # that each feature uses up
        if count < self.freedom.sum() + 10:
            raise DataError(
                f"{count:,.0f} rows are too few to tell what each of the covariates explains."
            )
        squares = correlation[-1, -1] - self.slopes @ correlation[:-1, -1]
        self.noise = squares * count / (count - 1 - self.freedom.sum())

    def gain(self, features: np.ndarray) -> float:
        """The variance that is lost without `features`, less what chance would give them."""
        slopes, block = self.slopes[features], self.inverse[np.ix_(features, features)]
        chance = self.noise * self.freedom[features].sum() / self.count
        return max(slopes @ np.linalg.solve(block, slopes) - chance, 0.0)
