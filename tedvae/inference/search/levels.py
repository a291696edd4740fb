"""Random intercepts for the values of a column, such as stores or site numbers."""

from typing import NamedTuple

import torch
from torch import Tensor

from tedvae.inference.search.problem import Problem
from tedvae.model.features import Levels


class Intercepts(NamedTuple):
    levels: Levels  # its numbers are the posterior means
    scale: Tensor  # the prior's standard deviation
    sd: Tensor  # the posterior's, per level
    evidence: float  # the log Bayes factor against no intercepts

    def zeroed(self) -> Intercepts:
        return self._replace(levels=self.levels._replace(numbers=torch.zeros_like(self.sd)))

    @property
    def freedom(self) -> float:
        return float((1 - (self.sd / self.scale).square()).sum())


def levels_of(x: Tensor, column: int) -> Levels:
    values = x[:, column][x[:, column].isfinite()].unique()
    return Levels(torch.tensor(column), values, torch.zeros_like(values))


def totals(levels: Levels, x: Tensor, values: Tensor) -> Tensor:
    return levels.positions(x).bincount(values, len(levels.values) + 1)[:-1]


def fit_intercepts(problem: Problem, levels: Levels, residual: Tensor, gain: Tensor) -> Intercepts:
    """`residual` has unit noise, and falls by `gain` as the location rises."""
    precision, pull = (totals(levels, problem.x, gain * part) for part in (gain, residual))
    scales = problem.unit * torch.logspace(-2.5, 0.5, 31)[:, None]
    variance = 1 / (precision + scales**-2)
    evidence = (pull.square() * variance + (variance / scales**2).log()).sum(1) / 2
    best = (evidence + scales[:, 0].log() - scales[:, 0] / problem.unit).argmax()
    found = levels._replace(numbers=pull * variance[best])
    return Intercepts(found, scales[best, 0], variance[best].sqrt(), float(evidence[best]))
