"""A regression to solve, and its reduction to weighted least squares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

CHUNK_ROWS = 4096


@dataclass
class Problem:
    """A response on inputs, with one set of weights per basis function of the treatment.

    Rows are sorted by treatment. Only the response's mean and variance are assumed, so one solver
    serves every likelihood (quasi-likelihood).
    """

    inputs: Tensor  # (inputs, rows)
    response: Tensor
    weight: Tensor
    basis: Tensor  # (basis functions, rows)
    contrasts: Tensor  # (contrasts, basis functions); the first is constant
    contrast_scale: Tensor
    moments: Callable[[Tensor], tuple[Tensor, Tensor]]  # location to mean and variance
    bounded: bool  # a bounded response has no outliers
    dispersed: bool  # false if the mean fixes the variance
    categories: Sequence[list[int]] = ()  # the indicators of each covariate with many levels
    noise: Tensor | float = 1.0  # multiplies each row's standard deviation

    @cached_property
    def linear(self) -> bool:
        """Whether the location is the mean itself. If not, a full Newton step can overshoot."""
        probe = torch.tensor([-2.0, 2.0])
        return torch.allclose(self.moments(probe)[0].diff(), probe.diff())

    def contrast_values(self, rows: slice) -> Tensor:
        return self.contrasts @ self.basis[:, rows]

    def linearise(self, location: Tensor) -> tuple[Tensor, Tensor]:
        """Pearson residuals at `location`, and how fast each falls as the location rises."""
        with torch.enable_grad():
            location = location.detach().requires_grad_()
            mean, variance = self.moments(location)
            (slope,) = torch.autograd.grad(mean.sum(), location)
        deviation = variance.detach().clamp_min(1e-4).sqrt() * self.noise
        return (self.response - mean.detach()) / deviation, slope / deviation

    def centre(self) -> float:
        """The constant location whose mean is nearest to the response's."""
        grid = torch.linspace(-15, 15, 601)
        target = self.weight @ self.response / self.weight.sum()
        return float(grid[(self.moments(grid)[0] - target).abs().nan_to_num(torch.inf).argmin()])

    def runs(self) -> Iterator[tuple[Tensor, list[slice]]]:
        """Stretches of rows that use the same basis functions: those, and the rows in chunks."""
        used = self.basis != 0
        changes = ((used[:, 1:] != used[:, :-1]).any(0).nonzero()[:, 0] + 1).tolist()
        for first, end in pairwise([0, *changes, len(self.response)]):
            edges = [*range(first, end, CHUNK_ROWS), end]
            yield used[:, first].nonzero()[:, 0], [slice(*pair) for pair in pairwise(edges)]
