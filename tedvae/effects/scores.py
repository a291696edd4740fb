"""Each row's doubly robust score: its predicted outcome in an arm, plus its weighted residual.

The mean score is the population's mean outcome in that arm if either the predictions or the
weights are right. Averages, policy values and curves are all sums of scores.
"""

from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from tedvae.data.study import Study
from tedvae.effects import predictions
from tedvae.effects.readings import readings
from tedvae.effects.sampling import assigned_whole, shares
from tedvae.state import Fit

# An arm's weights are 1 / (propensity + lam), where lam = SMOOTHING * its share / sqrt(units).
# More of it gives steadier weights, and leaves more to the outcome model.
SMOOTHING = 3.0


class Population(NamedTuple):
    """Whom an average is over. Weighted by `share`, the other two average to 1 in each subgroup."""

    share: np.ndarray  # (rows,): the design's weights, which sum to 1 in each subgroup
    member: np.ndarray  # (rows,): how far the row belongs to the target
    ratio: np.ndarray  # (arms, rows): what makes an arm's observed rows resemble the target


class Scores:
    """Arrays run over arms, then rows. Outcomes are in the user's units."""

    def __init__(self, fit: Fit, study: Study):
        self.fit, self.study = fit, study
        self.weight = study.rows.population.double().numpy()
        self.assigned = predictions.assignment(fit, study).numpy()
        self.observed = self.assigned & study.rows.complete.numpy() & (self.weight > 0)
        clusters = assigned_whole(study)
        self.units = np.arange(len(self.weight)) if clusters is None else clusters  # of assignment

    @classmethod
    def of(cls, fit: Fit, study: Study) -> Scores:
        """Those of the training rows are kept with the posterior, because most calls need them."""
        if study is not fit.training:
            return cls(fit, study)
        if "scores" not in fit.posterior.kept:
            fit.posterior.kept["scores"] = cls(fit, study)
        return fit.posterior.kept["scores"]

    def with_outcome(
        self, y: np.ndarray, outcomes: predictions.Outcomes, bias: predictions.Outcomes
    ) -> Scores:
        """The same rows and weights, for another outcome, its predictions and all their bias."""
        other = copy(self)
        other.y, other.outcomes, other.bias = y, outcomes, bias
        other.missed = np.zeros((2, len(self.assigned), 1))
        for derived in ("residuals", "caused"):
            vars(other).pop(derived, None)
        return other

    @cached_property
    def y(self) -> np.ndarray:
        """On the scale of the effects: see `readings`. Zero where it is missing."""
        return np.nan_to_num(readings(self.fit, self.study).value)

    @cached_property
    def outcomes(self) -> predictions.Outcomes:
        return predictions.outcomes(self.fit, self.study)

    @cached_property
    def bias(self) -> predictions.Outcomes | None:
        """Against what each row would have had, given its own treatment too."""
        draws = self.outcomes.deviations.shape[1]
        return predictions.bias(self.fit, self.study, draws, self.study.rows.t)

    @cached_property
    def missed(self) -> np.ndarray:
        """The weights cannot mend it: the treatment's regression has missed it too."""
        return predictions.missed(self.fit, self.study, own=True)

    @cached_property
    def caused(self) -> np.ndarray:
        """The predicted outcomes without any bias, from x alone."""
        bias = predictions.bias(self.fit, self.study, 0) if self.fit.model.hidden else self.bias
        removed = bias.mean if bias else predictions.missed(self.fit, self.study, own=False)[0]
        return self.outcomes.mean - removed

    @cached_property
    def chances(self) -> predictions.Chances:
        """Declared instruments are left out: they would only add variance."""
        instruments = [name for name, role in self.fit.schema.roles.items() if role == "instrument"]
        return predictions.propensities(self.fit, self.study, instruments)

    @property
    def propensity(self) -> np.ndarray:
        return self.chances.held_out

    @cached_property
    def response(self) -> np.ndarray:
        return predictions.response_chances(self.fit, self.study)

    @cached_property
    def by_design(self) -> bool:
        """Whether the weights are known, so that the scores are unbiased whatever the model."""
        return self.fit.schema.randomised and bool((self.response == 1).all())

    @cached_property
    def residuals(self) -> np.ndarray:
        """Zero outside each row's own arm."""
        return (self.y - self.outcomes.mean) * self.observed

    def membership(self, target: str, control: int, treated: int) -> tuple[np.ndarray, np.ndarray]:
        """How far each row belongs to `target`, and the expectation of that given x."""
        if target == "all":
            return np.ones_like(self.weight), np.ones_like(self.weight)
        chance, assigned = self.propensity, self.assigned
        if target == "overlap":
            either = chance[control] + chance[treated]
            share = chance[treated] / either
            surprise = assigned[treated] * (1 - share) ** 2 + assigned[control] * share**2
            return surprise, either * share * (1 - share)
        arm = treated if target == "treated" else control
        return assigned[arm].astype(float), chance[arm]

    def population(
        self,
        target: str = "all",
        control: int = 0,
        treated: int = 1,
        groups: np.ndarray | None = None,
    ) -> Population:
        """`groups` codes each row's subgroup."""
        groups = np.zeros(len(self.weight), int) if groups is None else groups
        member, expected = self.membership(target, control, treated)
        share = shares(self.weight, groups)
        # Smoothing in proportion to `expected` leaves an arm that is the target evenly weighted.
        expected = expected / (shares(self.weight) @ expected)
        ratio = expected / (self.propensity * self.response + self._smoothing[:, None] * expected)

        def normalised(values: np.ndarray) -> np.ndarray:
            return values / np.bincount(groups, share * values).clip(1e-100)[groups]

        ratios = [normalised(values) for values in ratio * self.observed]
        return Population(share, normalised(member), np.stack(ratios))

    @cached_property
    def _smoothing(self) -> np.ndarray:
        if self.by_design:
            return np.zeros(len(self.assigned))
        share = shares(self.weight)
        units = 1 / max(np.square(np.bincount(self.units, share)).sum(), 1e-100)  # Kish's count
        return SMOOTHING * (self.observed @ share) / units**0.5

    def of_rows(self, population: Population) -> np.ndarray:
        """(arms, rows): the scores. Weighted by `population.share`, they sum to each arm's mean."""
        caused = self.outcomes.mean - (self.bias.mean if self.bias else self.missed[0])
        return population.member * caused + population.ratio * self.residuals

    def excess(self, population: Population) -> np.ndarray:
        """(arms, rows): the part of the scores that a trial's variance does not count.

        A left-out residual holds the model's error beside the noise, and a fitted one holds less
        than the noise. Halfway is the noise alone, as in HC2 errors. The model's error matters only
        where chance left the arms unlike, and `unbalanced` counts that.
        """
        return (population.ratio - population.member) * self.outcomes.pull / 2 * self.by_design

    def unbalanced(
        self, population: Population, counted: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """(draws + 1, groups): how each group's sum of `counted` times the scores may be off.

        `counted` is (arms, rows) or (arms, 1). The squares sum to the posterior variance, which is
        small unless balance fails and the outcome model must extrapolate. The last is `missed`.
        """
        gaps = counted * population.share * (population.member - population.ratio)
        sums = self._weighted_draws(self.outcomes.deviations, gaps, groups)
        member = counted * population.share * population.member
        if self.bias:
            sums -= self._weighted_draws(self.bias.deviations, member, groups)
        return np.vstack([sums, np.bincount(groups, (member * self.missed[1]).sum(0))])

    def relearned(
        self, population: Population, counted: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """Like `unbalanced`, for the weighted training rows. Their noise is in the residuals and
        in the outcome model too, and the product of the two sets of draws is that covariance."""
        trained = predictions.sources(self.fit, self.study) >= 0
        weights = counted * population.share * population.ratio * trained * (not self.by_design)
        sums = self._weighted_draws(self.outcomes.deviations, weights, groups)
        return np.pad(sums, [(0, 1), (0, 0)])

    def _weighted_draws(
        self, deviations: torch.Tensor, weights: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        sums = deviations.new_zeros(deviations.shape[1], groups.max() + 1)
        for arm in np.flatnonzero(weights.any(1)):
            weight = torch.from_numpy(weights[arm]).float()
            sums.index_add_(1, torch.from_numpy(groups), deviations[arm] * weight)
        scale = self.fit.schema.outcome.scale if self.fit.posterior.uncertain else np.nan
        return sums.double().numpy() * scale / len(sums) ** 0.5
