"""Kinds of treatment: how t is distributed, and how it enters the outcome head.

`basis` spreads a treatment over some functions that add up to one. `coding` turns those into what
the outcome's scores multiply: 1 for the prognosis, then a centred term for each effect.
`contrasts` are the patterns across the basis in which a covariate may move the outcome; the first
is "the same whatever the treatment".
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tedvae import likelihoods
from tedvae.likelihoods import Likelihood

KNOT_QUANTILES = (0, 0.12, 0.38, 0.62, 0.88, 1)
MASS = 0.05  # the share of rows at the lowest dose that gives it a function of its own


@dataclass(frozen=True)
class Known:
    """The chances of the arms in a randomised design."""

    numbers: tuple[float, ...]
    places: tuple[int, ...]  # the column of x that holds each arm's chance instead, or -1
    rest: int  # the arm that has what the others leave, or -1
    shares: tuple[float, ...] = ()  # the mean chances in training
    worth: float = 1.0  # of a row under `balance`, against one of a trial with equal chances

    @property
    def varies(self) -> bool:
        return max(self.places) >= 0

    def stated(self, x: Tensor) -> Tensor:
        """(rows, arms), as the user gave them."""
        pairs = zip(self.numbers, self.places, strict=True)
        parts = [x[:, place] if place >= 0 else x.new_full((len(x),), n) for n, place in pairs]
        if self.rest >= 0:
            parts[self.rest] = 1 - torch.stack(parts).sum(0)
        return torch.stack(parts, 1)

    def __call__(self, x: Tensor | None) -> Tensor:
        """(rows, arms). A row whose chances are not given has the usual ones."""
        if x is None:
            return torch.tensor(self.shares)
        stated = self.stated(x)
        chances = stated.where((stated > 0).all(1, keepdim=True), x.new_tensor(self.shares))
        return chances / chances.sum(1, keepdim=True)

    def balance(self, x: Tensor, t: Tensor) -> Tensor:
        """Weights under which every row had the same chances. So whatever set the chances
        confounds nothing, even if it is no covariate."""
        own = t[..., None] == torch.arange(len(self.shares), device=t.device)
        ratio = (own * x.new_tensor(self.shares) / self(x)).sum(-1)
        return self.worth * ratio.where(own.any(-1), 1)


@dataclass(frozen=True)
class Arms:
    """Two or more arms, coded from 0, the control."""

    size: int
    known: Known | None = None

    @property
    def likelihood(self) -> Likelihood:
        return likelihoods.Bernoulli() if self.size == 2 else likelihoods.Categorical(self.size)

    @property
    def effects(self) -> int:
        """How many numbers the site "average_effect" holds."""
        return self.size - 1

    def basis(self, t: Tensor) -> Tensor:
        """One indicator per arm, along a new last axis."""
        return (t[..., None] == torch.arange(self.size, device=t.device)).float()

    def coding(self, t: Tensor, share: Tensor) -> Tensor:
        """(scores, basis). Each effect is that of one arm against the control."""
        centred = torch.eye(self.size) - (share @ self.basis(t))[:, None]
        return torch.cat([torch.ones(1, self.size), centred[1:]])

    def contrasts(self) -> tuple[Tensor, Tensor]:
        """All arms, each arm alone, and all but the control; and the prior scale of each."""
        alone = torch.eye(self.size)
        rows = torch.cat([torch.ones(1, self.size), alone, 1 - alone[: int(self.size > 2)]])
        return rows, torch.ones(len(rows))

    def comparisons(self, t: Tensor) -> list[tuple[Likelihood, Tensor]]:
        """One regression per score of the treatment head: each arm against the control."""
        return [
            (likelihoods.Bernoulli(), (t == arm).float().where((t == arm) | (t == 0), torch.nan))
            for arm in range(1, self.size)
        ]


@dataclass(frozen=True)
class Dose:
    """A standardised dose between `low` and `high`. The outcome is a cubic spline in it.

    Beyond `reach` from `centre` the spline reads the dose on a log scale, so that a long tail or
    a stray value does not take its flexibility. With `mass`, the outcome may jump at `low`.
    """

    low: float
    high: float
    knots: tuple[float, ...]
    centre: float = 0.0
    reach: float = 1e6
    mass: bool = False

    effects, known = 1, None

    @classmethod
    def learn(cls, t: np.ndarray) -> Dose:
        low, high = float(t.min()), float(t.max())
        mass = bool((t == low).mean() > MASS and len(np.unique(t)) > len(KNOT_QUANTILES))
        rest = t[t > low] if mass else t
        # Half of the weight is on the distinct doses, so that ties do not pile up the knots.
        distinct = np.unique(rest)
        places = (np.quantile(rest, KNOT_QUANTILES) + np.quantile(distinct, KNOT_QUANTILES)) / 2
        plain = cls(low, high, (), float(np.median(places)), float(places[-2] - places[1]), mass)
        inner = plain.position(torch.tensor(places)).numpy()
        steps = np.arange(1, 4) * np.median(np.diff(inner))
        knots = np.concatenate([inner[0] - steps[::-1], inner, inner[-1] + steps])
        return cls(low, high, tuple(knots.tolist()), plain.centre, plain.reach, mass)

    @property
    def size(self) -> int:
        return len(self.knots) - 4 + self.mass

    @property
    def likelihood(self) -> Likelihood:
        return likelihoods.Normal()

    def position(self, t: Tensor) -> Tensor:
        inner = t.clamp(self.centre - self.reach, self.centre + self.reach)
        return inner + (self.reach / 2 * (2 * (t - inner) / self.reach).asinh())

    def basis(self, t: Tensor) -> Tensor:
        """Cubic B-splines (de Boor's recursion), along a new last axis."""
        knots = t.new_tensor(self.knots)
        at = self.position(t).clamp(knots[3], knots[-4])[..., None]
        splines = ((knots[:-1] <= at) & (at < knots[1:])).float()
        for degree in (1, 2, 3):
            rise = (at - knots[:-degree]) / (knots[degree:] - knots[:-degree])
            splines = rise[..., :-1] * splines[..., :-1] + (1 - rise[..., 1:]) * splines[..., 1:]
        if not self.mass:
            return splines
        lowest = (t <= t.new_tensor(self.low) + 1e-6)[..., None].float()
        return torch.cat([lowest, splines * (1 - lowest)], -1)

    def coding(self, t: Tensor, share: Tensor) -> Tensor:
        """(scores, basis). The first effect is the slope per unit of dose; the others are curves
        of unit variance that do not correlate with it."""
        basis, rows = self.basis(t).double(), self.contrasts()[0].double()
        gram = (basis.T * share) @ basis + 1e-6 * torch.eye(self.size)
        rows[1] = torch.linalg.solve(gram, basis.T @ (share * t).double())
        root = torch.linalg.cholesky(rows @ gram @ rows.T)
        coding = torch.linalg.solve_triangular(root, rows, upper=False)
        coding[0], coding[1] = 1, coding[1] * root[1, 1]
        return coding.float()

    def contrasts(self) -> tuple[Tensor, Tensor]:
        """A constant, a line, then ever wavier curves, which are ever less expected; any jump."""
        count = self.size - self.mass
        grid = torch.linspace(-1, 1, count, dtype=torch.float64)
        orthogonal, triangle = torch.linalg.qr(torch.linalg.vander(grid))
        rows = (orthogonal * triangle.diagonal().sign()).T.float() * count**0.5
        scale = 1 / torch.arange(count).clamp_min(1)
        if not self.mass:
            return rows, scale
        rows = torch.cat([torch.cat([rows[:, :1], rows], 1), torch.eye(1, self.size)])
        return rows, torch.cat([scale, torch.ones(1)])

    def comparisons(self, t: Tensor) -> list[tuple[Likelihood, Tensor]]:
        return [(self.likelihood, t)]


Treatment = Arms | Dose


def balance(kind: Treatment, x: Tensor | None, t: Tensor) -> Tensor | float:
    """How much each row's outcome counts, beside its sampling weight."""
    return kind.known.balance(x, t) if kind.known and kind.known.varies and x is not None else 1.0
