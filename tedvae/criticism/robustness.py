"""How strong a confounder that was not measured must be, beside those that were.

The bias and its bounds are those of Cinelli and Hazlett (2020), and the E-value is VanderWeele
and Ding's (2017).
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.criticism.explained import Explained
from tedvae.criticism.ridge import residuals_on
from tedvae.data.cells import DataError, nearest
from tedvae.data.rows import known
from tedvae.data.study import Study
from tedvae.effects import averages, predictions
from tedvae.effects.readings import readings
from tedvae.effects.rows import outcome_range
from tedvae.effects.sampling import shares
from tedvae.results import Estimate, Robustness
from tedvae.state import Fit

PER_STANDARD_DEVIATION = 0.91  # the log risk ratio of a real outcome that is cut in two
DEFAULT_BENCHMARKS = 3
MOST_ROWS = 50_000


class Compared(NamedTuple):
    """The rows that inform a comparison. t is scaled so that its two sides lie 1 apart."""

    x: Tensor
    t: np.ndarray
    y: np.ndarray
    share: np.ndarray
    left: np.ndarray  # the variances of t and of y that the covariates leave, instruments and all

    @classmethod
    def of(cls, question: averages.Question) -> Compared:
        fit, study, scores, arms = question.fit, question.study, question.scores, question.arms
        if scores:
            used, y, t = scores.observed[arms].any(0), scores.y, scores.assigned[arms[1]] * 1.0
            chances = predictions.propensities(fit, study).held_out[arms]
            left = np.stack([t - chances[1] / chances.sum(0), scores.residuals[arms].sum(0)])
            left = left[:, used]
        else:
            used = (study.rows.complete & (study.rows.weight > 0)).numpy()
            x, doses, y = study.rows.x[used], study.rows.t[used], readings(fit, study).value
            t = (study.rows.t / question.pair.diff()).double().numpy()
            chunks = fit.posterior.outcomes(x, doses[None], causal=False)
            expected = torch.cat([chunk[0].mean(0) for chunk in chunks]).double().numpy()
            free = residuals_on(fit.inputs(known(x)), torch.from_numpy(t[used])[None])[0].numpy()
            left = np.stack([free, y[used] - fit.schema.outcome.to_user(expected)])
        share = shares(study.rows.weight.double().numpy()[used])
        return cls(study.rows.x[used], t[used], y[used], share, left**2 @ share)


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
    groups = None if benchmarks is None else dict(_group(fit, names) for names in benchmarks)
    labels, pair = fit.schema.pair(treated, control)
    if pair[0] == pair[1]:
        raise DataError("treated= and control= are the same dose. Name two.")
    averages.check_question(fit, study, target)
    question = averages.Question(fit, study, pair)
    question.require_overlap(target)
    rows = Compared.of(question)
    found = without_benchmarks(question, rows, target, level)
    label = averages.title(fit, labels, "difference") + averages.TARGETS[target]
    gains = _gains(fit, rows, groups)
    lines = {
        (name, strength): _line(found, gain, strength)
        for name, gain in gains.items()
        for strength in strengths
    }
    index = pd.MultiIndex.from_tuples(lines, names=["covariate", "strength"])
    columns = ["treatment_share", "outcome_share", "mean", "lower", "upper"]
    table = pd.DataFrame(list(lines.values()), index, columns, float)
    return replace(found, estimate=replace(found.estimate, label=label), benchmarks=table)


def without_benchmarks(
    question: averages.Question, rows: Compared, target: str, level: float
) -> Robustness:
    means = question.means(target)

    def measured(measure: str) -> Estimate:
        return question.estimate(question.contrast(means, measure), measure, level)

    effect = measured("difference")
    ratio = _as_ratio(effect, float(rows.share @ (rows.y - rows.share @ rows.y) ** 2) ** 0.5)
    if outcome_range(question.fit)[0] == 0:
        with suppress(averages.NoRatioError):
            ratio = replace(measured("ratio"), label="It rests on the ratio of means")
    return Robustness(effect, float(np.sqrt(rows.left[1] / rows.left[0])), ratio)


def _gains(fit: Fit, rows: Compared, groups: dict[Any, list[int]] | None) -> dict[Any, np.ndarray]:
    """What each benchmark explains of t and of y, over what is left. By default, the strongest."""
    some = np.random.default_rng(0).permutation(len(rows.t))[:MOST_ROWS]
    explained = Explained(fit, rows.x[some], rows.t[some], rows.y[some], shares(rows.share[some]))
    if not explained.enough_rows:
        if not groups:
            return {}
        raise DataError(
            f"{len(some):,} rows are too few to tell what one of so many covariates explains "
            "beyond the others. Leave out the benchmarks."
        )
    if groups is not None:
        return {name: explained(columns) / rows.left for name, columns in groups.items()}
    gains = {name: explained([j]) / rows.left for j, name in enumerate(fit.schema.names)}
    strongest = sorted(gains, key=lambda name: -gains[name].prod())[:DEFAULT_BENCHMARKS]
    return {name: gains[name] for name in strongest if gains[name].all()}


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
