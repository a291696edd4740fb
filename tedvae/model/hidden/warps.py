"""Values that are normal only on a scale of their own, such as a skewed assay or a dose.

Under a plain normal likelihood the factor itself would be made to explain their shape.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from pyro.distributions import constraints
from scipy.special import ndtr, ndtri
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.special import log_ndtr

from tedvae.distributions import SCALAR, Derived
from tedvae.likelihoods import Likelihood

KNOT_SCORES = np.linspace(-2.4, 2.4, 9)
HEAP = 0.02  # the share of rows at the least or the greatest value that makes it a limit


def _ramps(values: Tensor, edges: Tensor) -> Tensor:
    """How far along each stretch between `edges` the values are. The outer two have no end."""
    along = (values[..., None] - edges[..., :-1]) / edges.diff()
    place = torch.arange(along.shape[-1], device=along.device)
    return along.where((along > 0) | (place == 0), 0).where((along < 1) | (place == place[-1]), 1)


@dataclass(frozen=True)
class Warped(Likelihood):
    """A normal, after a rising broken line from `knots` to about `scores`. Its raw outputs are the
    location, the log scale, and the log of how far each of the line's slopes differs from that.

    With a floor, one more gives the chance of lying there whatever the factors, as do the zeros of
    those who never buy.
    """

    knots: tuple[float, ...]
    scores: tuple[float, ...]
    floor: bool  # whether the first knot stands for all below it
    ceiling: bool

    constant = property(lambda self: len(self.knots) + self.floor)  # type: ignore[assignment]
    noise, support = 1, constraints.real

    @classmethod
    def learn(cls, values: np.ndarray) -> Self:
        """The line to the normal scores of `values`."""
        seen = np.sort(values[~np.isnan(values)])
        knots = np.unique(np.quantile(seen, [0, *ndtr(KNOT_SCORES), 1], method="nearest"))
        below, upto = (seen.searchsorted(knots, side) / len(seen) for side in ("left", "right"))
        least = max(HEAP, 5 / len(seen)) if len(knots) > 2 else 1
        floor, ceiling, shares = upto[0] > least, 1 - below[-1] > least, (below + upto) / 2
        shares[[0, -1]] = upto[0] if floor else shares[0], below[-1] if ceiling else shares[-1]
        return cls(tuple(knots.tolist()), tuple(ndtri(shares).tolist()), bool(floor), bool(ceiling))

    def score(self, values: Tensor) -> Tensor:
        """Along the line as it was learned. A value at a limit has the mean of those beyond."""
        knots, scores = values.new_tensor([self.knots, self.scores])
        found = scores[0] + _ramps(values, knots) @ scores.diff()
        for limit, end, side in ((self.floor, 0, -1), (self.ceiling, -1, 1)):
            if limit:
                beyond = side * _hazard(side * scores[end])
                found = found.where(side * (values - knots[end]) < 0, beyond)
        return found.where(~values.isnan(), torch.nan)

    def __call__(self, location: Tensor, log_scale: Tensor, *others: Tensor) -> Bent:
        log_slopes = torch.stack(others[: len(self.knots) - 1], -1)
        anyway = 2 * others[-1] - 3 if self.floor else torch.full_like(log_scale, -torch.inf)
        return Bent(self, location, log_scale.exp(), log_slopes, anyway)


def scored(proxies: Tensor, warps: dict[int, Warped]) -> Tensor:
    columns = enumerate(proxies.unbind(-1))
    return torch.stack([warps[j].score(own) if j in warps else own for j, own in columns], -1)


def _hazard(z: Tensor) -> Tensor:
    """The mean of a standard normal above `z`."""
    return (-z.square() / 2 - log_ndtr(-z)).exp() / math.sqrt(2 * math.pi)


class Bent(Derived):
    """`location` and `scale` are those of the normal behind the values, and `anyway` is the log
    odds of lying at the floor regardless."""

    support = constraints.real

    def __init__(
        self, warp: Warped, location: Tensor, scale: Tensor, log_slopes: Tensor, anyway: Tensor
    ):
        super().__init__(torch.broadcast_shapes(location.shape, scale.shape))
        self.warp, self.location, self.scale, self.anyway = warp, location, scale, anyway
        self.knots, scores = location.new_tensor([warp.knots, warp.scores])
        # Neither the line's mean slope nor its middle moves: the normal's own outputs do that.
        shares = torch.special.ndtr(scores).diff()
        rises = (log_slopes - log_slopes @ shares[:, None] / shares.sum()).exp() * scores.diff()
        heights, middle = (
            torch.cat([rises[..., :1] * 0, rises.cumsum(-1)], -1),
            scores.abs().argmin(),
        )
        self.heights = heights - heights[..., middle, None] + scores[middle]

    def _standardised(self, value: Tensor) -> Tensor:
        height = self.heights[..., 0] + (_ramps(value, self.knots) * self.heights.diff()).sum(-1)
        return (height - self.location) / self.scale

    def _limits(self, value: Tensor) -> list[tuple[Tensor, int]]:
        """The values at each limit, and its side."""
        sides = [(0, -1)] * self.warp.floor + [(-1, 1)] * self.warp.ceiling
        return [(side * (value - self.knots[end]) >= 0, side) for end, side in sides]

    def log_prob(self, value: Tensor) -> Tensor:
        z, slopes = self._standardised(value), self.heights.diff() / self.knots.diff()
        stretch = torch.bucketize(value.contiguous(), self.knots[1:-1])[..., None]
        slope = (slopes * (stretch == torch.arange(slopes.shape[-1], device=z.device))).sum(-1)
        density = (slope / self.scale).log() - (z.square() + math.log(2 * math.pi)) / 2
        for there, side in self._limits(value):
            density = log_ndtr(-side * z).where(there, density)
        if not self.warp.floor:
            return density
        density = density + logsigmoid(-self.anyway)
        return density.logaddexp(logsigmoid(self.anyway)).where(value <= self.knots[0], density)

    def error(self, value: Tensor) -> Tensor:
        """The expected distance of the normal from its location."""
        z = error = self._standardised(value)
        for there, side in self._limits(value):
            error = (side * _hazard(side * z)).where(there, error)
        telling = (
            log_ndtr(z) - self.anyway
        ).sigmoid()  # the chance that a floor value is no accident
        return error * self.scale * telling.where(value <= self.knots[0], 1)

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        noise = torch.randn((*sample_shape, *self.batch_shape), device=self.location.device)
        ramps = _ramps(self.location + self.scale * noise, self.heights)
        low, high = self.knots[[0, -1]].tolist()
        values = low + ramps @ self.knots.diff() * (torch.rand_like(noise) >= self.anyway.sigmoid())
        return values.clamp(
            low if self.warp.floor else -math.inf, high if self.warp.ceiling else math.inf
        )
