"""The parts of doubly robust estimates: propensities, residuals and overlap, row by row.

For training rows, each row's own pull on its predictions is taken out: the posterior's covariance
says how far they would move without it. That gives out-of-fold predictions with no refit.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tedvae.data.study import Study
from tedvae.state import Fit

MOST_LEVERAGE = 0.5  # beyond it, one row with an extreme covariate could decide an average
PROPENSITY_DRAWS = 4  # per member
UNLIKELY = 0.025
MOST_UNSUPPORTED = 0.15  # of a population, for one arm


class OverlapError(ValueError):
    """The data holds too few comparable rows for the population that was asked about."""


def _arm_chances(distribution: Any) -> Tensor:
    chances = distribution.probs
    return (
        chances
        if chances.dim() > len(distribution.batch_shape)
        else torch.stack([1 - chances, chances], -1)
    )


class Robust:
    """Arrays run over arms, then rows. `seen` says that the fit was trained on these rows."""

    def __init__(self, fit: Fit, study: Study, seen: bool):
        self.fit, self.study, self.seen = fit, study, seen
        self.arms = len(fit.schema.arms)
        rows = study.rows
        self.weight = rows.population.double().numpy()
        self.assigned = (rows.t == torch.arange(self.arms)[:, None]).numpy()
        self.observed = self.assigned & rows.complete.numpy()
        self.y = rows.y.nan_to_num().double().numpy()

    @classmethod
    def of(cls, fit: Fit, study: Study) -> "Robust":
        """That of the training rows is kept with the posterior, because most calls need it."""
        if study is not fit.study:
            return cls(fit, study, fit.trained_on(study))
        if "robust" not in fit.posterior.kept:
            fit.posterior.kept["robust"] = cls(fit, study, seen=True)
        return fit.posterior.kept["robust"]

    def _moments(self, chunks: Iterator[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """Means over draws, and covariances with the value in each row's own arm."""
        parts, done = [], 0
        for chunk in chunks:
            assigned = torch.from_numpy(self.assigned[:, None, done : done + chunk.shape[-1]])
            mean, done = chunk.mean(1), done + chunk.shape[-1]
            centred = chunk - mean[:, None]
            parts.append(torch.stack([mean, (centred * (centred * assigned).sum(0)).mean(1)]))
        mean, covariance = torch.cat(parts, -1).double().numpy()
        return mean, covariance * self.weight * self.fit.row_weight * self.seen

    def _without_own(
        self, mean: np.ndarray, covariance: np.ndarray, residual: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        leverage = (covariance * self.assigned).sum(0) / noise
        held = np.minimum(leverage, MOST_LEVERAGE)
        return mean - covariance / noise * residual * held / np.maximum(leverage, 1e-12) / (
            1 - held
        )

    @cached_property
    def fitted_propensity(self) -> tuple[np.ndarray, np.ndarray]:
        """The moments of each arm's chance given the confounders, with each row's pull left in."""
        posterior = self.fit.draw(PROPENSITY_DRAWS, num_samples=1)
        return self._moments(posterior.treatment(self.study.rows.x, _arm_chances))

    @cached_property
    def propensity(self) -> np.ndarray:
        mean, covariance = self.fitted_propensity
        own = (mean * self.assigned).sum(0).clip(1e-6, 1 - 1e-6)
        chances = self._without_own(mean, covariance, 1 - own, own * (1 - own))
        chances = np.maximum(chances, mean / 3).clip(1e-9)
        return chances / chances.sum(0)

    @cached_property
    def bounded_propensity(self) -> np.ndarray:
        """Held off zero, by less as the rows grow (Gruber et al. 2022) or the arm gets rarer."""
        count = max(self.assigned.sum(), 3)
        least = np.minimum(5 / (count**0.5 * np.log(count)), self.assigned.mean(1) / 10)
        return np.maximum(self.propensity, least[:, None] + 1e-9)

    @cached_property
    def noise(self) -> np.ndarray:
        """The variance of each row's outcome, in its own arm."""
        posterior = self.fit.draw(1, num_samples=1)
        return posterior.noise_variance(self.study.rows).double().numpy().clip(1e-9)

    def outcome_draws(self) -> Iterator[Tensor]:
        arms = torch.arange(self.arms, dtype=torch.float32)
        return self.fit.posterior.outcomes(self.study.rows.x, arms[:, None])

    def learn_outcomes(self, chunks: Iterator[Tensor]) -> np.ndarray:
        """Set `outcomes` from `chunks`, for callers that need the draws as well."""
        mean, covariance = self._moments(chunks)
        own = (mean * self.assigned).sum(0)
        residual = (self.y - own) * self.observed.any(0)
        self.outcomes = self._without_own(mean, covariance, residual, self.noise)
        return self.outcomes

    @cached_property
    def outcomes(self) -> np.ndarray:
        return self.learn_outcomes(self.outcome_draws())

    @property
    def residuals(self) -> np.ndarray:
        """Zero outside each row's own arm."""
        return (self.y - self.outcomes) * self.observed

    @cached_property
    def pseudo_outcomes(self) -> np.ndarray:
        """Each row's doubly robust outcome in each arm, in the user's units."""
        answered = self.observed.sum(1) / self.assigned.sum(1).clip(1)
        chance = self.bounded_propensity * answered.clip(1e-9)[:, None]
        return self.fit.schema.outcome.to_user(self.outcomes + self.residuals / chance)

    def population(self, target: str, control: int, treated: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weight in the `target` population, and its expectation given x."""
        chance, assigned = self.propensity, self.assigned
        if target == "all":
            return self.weight, self.weight
        if target == "overlap":
            either = chance[control] + chance[treated]
            share = chance[treated] / either
            surprise = assigned[treated] * (1 - share) ** 2 + assigned[control] * share**2
            return self.weight * surprise, self.weight * either * share * (1 - share)
        arm = treated if target == "treated" else control
        return self.weight * assigned[arm], self.weight * chance[arm]

    def balancing_weights(self, target: str, control: int, treated: int) -> np.ndarray:
        """(2, rows): weights that make the control arm, and the treated arm, look like `target`."""
        _, tilt = self.population(target, control, treated)
        own = {"treated": [treated], "control": [control], "overlap": [control, treated]}.get(
            target, []
        )
        chances = [
            (self.propensity if a in own else self.bounded_propensity)[a]
            for a in (control, treated)
        ]
        return self.observed[[control, treated]] * tilt / np.stack(chances)

    @cached_property
    def unsupported(self) -> np.ndarray:
        """Rows that are very unlikely to be in an arm, and less likely than nearly all who are."""
        edges = [
            min(np.quantile(chance[seen], 0.002), seen.mean() / 5, UNLIKELY)
            if seen.any()
            else np.inf
            for chance, seen in zip(self.propensity, self.observed, strict=True)
        ]
        return (self.propensity < np.array(edges)[:, None]) & ~self.observed

    def lack_of_overlap(
        self, target: str, control: int, treated: int, rows: np.ndarray | slice = slice(None)
    ) -> str:
        """What the data lacks for `target` among `rows`, in words. Empty if it lacks nothing."""
        members = self.population(target, control, treated)[0][rows]
        for arm in (treated, control):
            label, lacking = self.fit.schema.arms[arm], self.unsupported[arm][rows] & (members > 0)
            if (count := self.observed[arm][rows].sum()) < 2:
                return f"only {count} of {len(members):,} rows are in arm {label!r}"
            if members @ lacking > MOST_UNSUPPORTED * members.sum():
                return (
                    f"{lacking.sum():,} of its {(members > 0).sum():,} rows have no comparable "
                    f"row among the {self.observed[arm].sum():,} in arm {label!r}"
                )
        if target == "overlap" and self.unsupported[[control, treated]].any(0).mean() > 0.99:
            return "the covariates all but decide the treatment"
        return ""

    def supported_targets(self, control: int, treated: int) -> list[str]:
        targets = ("all", "treated", "control", "overlap")
        return [name for name in targets if not self.lack_of_overlap(name, control, treated)]

    def require_overlap(self, target: str, control: int, treated: int) -> None:
        if lack := self.lack_of_overlap(target, control, treated):
            supported = " or ".join(
                f"target={name!r}" for name in self.supported_targets(control, treated)
            )
            advice = (
                f"The data supports {supported}." if supported else "The data supports no target."
            )
            raise OverlapError(f"Overlap is too poor for target={target!r}: {lack}. {advice}")


def sampling_variance(influence: np.ndarray, clusters: Tensor | None) -> tuple[float, float]:
    """The variance of a sum of per-row influences, and its degrees of freedom (Satterthwaite)."""
    if clusters is not None:
        influence = np.bincount(np.unique(clusters.numpy(), return_inverse=True)[1], influence)
    squares, units = influence**2, len(influence)
    if units < 2 or not squares.any():
        return (np.nan if units < 2 else 0.0), 1.0
    freedom = min(3 * squares.sum() ** 2 / (squares**2).sum(), units - 1)
    return float(squares.sum() * units / (units - 1)), float(freedom)
