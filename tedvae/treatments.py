"""Kinds of treatment: how t is distributed, and how it enters the outcome head.

The head gives one output per basis function of t, and `basis` mixes them. `contrasts` are the
patterns across basis functions in which a covariate may move the outcome; the first is "the same
whatever the treatment".
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tedvae import likelihoods
from tedvae.likelihoods import Likelihood


@dataclass(frozen=True)
class Arms:
    """Two or more arms, coded from 0, the control."""

    size: int

    @property
    def likelihood(self) -> Likelihood:
        return likelihoods.Bernoulli() if self.size == 2 else likelihoods.Categorical(self.size)

    def basis(self, t: Tensor) -> Tensor:
        """One indicator per arm, along a new last axis."""
        return (t[..., None] == torch.arange(self.size, device=t.device)).float()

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
    """A standardised dose between `low` and `high`. The outcome is a cubic spline in it."""

    low: float
    high: float
    size: int = 8

    @property
    def likelihood(self) -> Likelihood:
        return likelihoods.Normal()

    def basis(self, t: Tensor) -> Tensor:
        """Evenly spaced cubic B-splines, along a new last axis."""
        position = ((t - self.low) / (self.high - self.low)).clamp(0, 1) * (self.size - 3)
        distance = (position[..., None] + 1 - torch.arange(self.size, device=t.device)).abs()
        return ((2 - distance).relu() ** 3 - 4 * (1 - distance).relu() ** 3) / 6

    def contrasts(self) -> tuple[Tensor, Tensor]:
        """A constant, a line, then ever wavier curves, which are ever less expected."""
        grid = torch.linspace(-1, 1, self.size, dtype=torch.float64)
        orthogonal, triangle = torch.linalg.qr(torch.linalg.vander(grid))
        rows = (orthogonal * triangle.diagonal().sign()).T.float() * self.size**0.5
        return rows, 1 / torch.arange(self.size).clamp_min(1)

    def comparisons(self, t: Tensor) -> list[tuple[Likelihood, Tensor]]:
        return [(self.likelihood, t)]


Treatment = Arms | Dose
