"""What a ranking by predicted effect is worth: by group, as a curve, and as the curve's area."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy
from torch import Tensor

from tedvae.data.cells import DataError
from tedvae.data.study import Study
from tedvae.effects import flattery, priors, ranking, subgroups
from tedvae.effects.averages import Question, check_question, model_errors, sum_of_scores
from tedvae.effects.scores import Scores
from tedvae.results import INTERVAL, EffectTable, Estimate, table_of, with_test
from tedvae.state import Fit

STEPS = 20
SHARES = np.linspace(0, 1, STEPS + 1)
# The weight of each step's effect in an area: the means over it of -log(u) - 1, and of 1/2 - u.
WEIGHTINGS = {
    "autoc": -np.diff(xlogy(SHARES, SHARES)) * STEPS,
    "qini": 0.5 - (SHARES[1:] + SHARES[:-1]) / 2,
}


def require_arms(fit: Fit, call: str) -> None:
    if not fit.schema.has_arms:
        raise DataError(
            f"{call}() is built on doubly robust scores, which need arms, and "
            f"{fit.schema.treatment.name!r} is a dose. Use ate(by=..., treated=..., control=...) "
            "or dose_response(), or cut the dose into arms and fit again."
        )


def arms(fit: Fit, treated: Any, control: Any, call: str) -> Tensor:
    """The codes of the control and the treated arm."""
    require_arms(fit, call)
    return fit.schema.pair(treated, control)[1]


def _question(fit: Fit, study: Study, pair: Tensor, target: str, call: str) -> Question:
    question = Question(fit, study, pair, ranking.out_of_fold(fit, study, call))
    check_question(fit, study, target)
    question.require_overlap(target)
    return question


def _cut(question: Question, target: str, count: int, sign: int = 1) -> np.ndarray:
    scores, (control, treated) = question.scores, question.arms
    assert scores is not None
    weight = scores.weight * scores.membership(target, control, treated)[0]
    return ranking.cut(sign * ranking.ranks(scores, control, treated), weight, count)


def ranked_groups(
    fit: Fit, study: Study, pair: Tensor, count: int, target: str, level: float
) -> EffectTable:
    if not isinstance(count, Integral) or count < 2:
        raise ValueError(f"groups must be a whole number of at least 2, not {count!r}.")
    question = _question(fit, study, pair, target, "ranked_groups")
    if 4 * count > len(study.index):
        raise DataError(
            f"{len(study.index):,} rows are too few for {count:,} groups. Ask for fewer."
        )
    index = pd.RangeIndex(1, count + 1, name="group")
    groups = _cut(question, target, count)
    table, (bottom, *_, top) = subgroups.lines(question, groups, index, target, "difference", level)
    gap = Estimate(*[np.nan] * 4)
    if bottom and top and not question.modelled:
        influence = np.zeros(len(groups))
        influence[top.rows], influence[bottom.rows] = top.influence, -bottom.influence
        deviations = top.deviations - bottom.deviations
        errors = influence, deviations, np.zeros_like(deviations)
        gap = sum_of_scores(top.mean - bottom.mean, errors, study.clusters, (), level)
    table.attrs["difference"] = {name: float(getattr(gap, name)) for name in INTERVAL}
    hypothesis = "the top group's effect exceeds the bottom's"
    p_value = replace(gap, one_sided=True).p_value
    return with_test(table, hypothesis, p_value, "the scores do not give both")


class Curve(NamedTuple):
    """Rows in `STEPS` steps of equal share, the most promising first."""

    effects: np.ndarray  # the rows' scores
    share: np.ndarray
    member: np.ndarray
    steps: np.ndarray
    deviations: np.ndarray  # (draws, steps)
    relearned: np.ndarray
    clusters: Tensor | None = None
    beliefs: Sequence[priors.Belief] = ()

    @classmethod
    def of(cls, question: Question, target: str, sign: int) -> Curve:
        scores, (control, treated) = question.scores, question.arms
        assert scores is not None
        population, counted = (
            scores.population(target, control, treated),
            np.zeros(len(scores.assigned)),
        )
        counted[[control, treated]] = -sign, sign
        steps = _cut(question, target, STEPS, -sign)
        errors = model_errors(scores, population, counted[:, None], steps)
        deviations, relearned = (np.pad(e, [(0, 0), (0, STEPS - e.shape[1])]) for e in errors)
        return cls(
            counted @ scores.of_rows(population),
            population.share,
            population.member,
            steps,
            deviations,
            relearned,
            question.study.clusters,
            question.own_beliefs,
        )

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.steps, self.share * self.member, STEPS)

    def total(self, weights: np.ndarray, level: float) -> Estimate:
        """The mean of the effects times their steps' `weights`."""
        sums = np.bincount(self.steps, self.share * self.effects, STEPS)
        # Ranks fix the shares: one more row above a cut only displaces one that is at it.
        at_cut = np.convolve(sums, [1, 1])[1:] / np.convolve(self.sizes, [1, 1])[1:].clip(1e-100)
        displaced = np.cumsum((-np.diff(weights, append=0) * at_cut)[::-1])[::-1]
        excess = weights[self.steps] * self.effects - self.member * displaced[self.steps]
        influence = self.share * (excess - self.member * (self.share @ excess))
        errors = influence, self.deviations @ weights, self.relearned @ weights
        return sum_of_scores(float(weights @ sums), errors, self.clusters, self.beliefs, level)

    def above_average(self, weights: np.ndarray, level: float) -> Estimate:
        """The same, for the effects less their mean."""
        return self.total(weights - self.sizes @ weights, level)

    def top(self, steps: int) -> np.ndarray:
        return (np.arange(STEPS) < steps).astype(float)


def curve(
    fit: Fit, study: Study, pair: Tensor, target: str, sign: int, level: float
) -> pd.DataFrame:
    """How far the benefit in each top share of the rows exceeds the average."""
    rows = Curve.of(_question(fit, study, pair, target, "targeting"), target, sign)
    tops = [rows.top(steps) for steps in range(1, STEPS)]
    lines = [
        rows.above_average(top / size, level) if (size := rows.sizes @ top) else None
        for top in tops
    ]
    index = pd.Index(SHARES[1:].round(2), name="share treated")
    return table_of([*lines, Estimate(0.0, 0.0, 0.0, 0.0)], index)[INTERVAL]


def area(
    fit: Fit, study: Study, pair: Tensor, weighting: str, target: str, sign: int, level: float
) -> Estimate:
    if weighting not in WEIGHTINGS:
        raise ValueError(f"weighting must be one of {list(WEIGHTINGS)}, not {weighting!r}.")
    rows = Curve.of(_question(fit, study, pair, target, "rate"), target, sign)
    label = f"Area under the {'Qini' if weighting == 'qini' else 'targeting'} curve"
    return replace(rows.above_average(WEIGHTINGS[weighting], level), label=label, one_sided=True)


def qini(fit: Fit, study: Study, pair: Tensor, sign: int, level: float) -> pd.DataFrame:
    """The gain per row of treating each share of the rows, in the fit's own order."""
    instead = "targeting() or rate()"
    flattery.require_held_out(fit, study, "The ranking is made", "qini(held_out)", instead)
    question = Question(fit, study, pair, Scores.of(fit, study))
    question.require_overlap("all")
    rows, index = Curve.of(question, "all", sign), pd.Index(SHARES, name="share treated")
    gains = [rows.total(rows.top(steps), level) for steps in range(1, STEPS + 1)]
    table = table_of([Estimate(0.0, 0.0, 0.0, 0.0), *gains], index)[INTERVAL]
    return table.rename(columns={"mean": "gain"}).assign(random=index * gains[-1].mean)
