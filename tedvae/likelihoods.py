"""Likelihoods turn a network's raw outputs into a distribution. They hold no network.

To write one, subclass `Likelihood`:

>>> class Gumbel(Likelihood):
...     constant = 1
...     def __call__(self, loc, log_scale):
...         return dist.Gumbel(loc, log_scale.exp())
>>> Gumbel().units
'standardised'
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Distribution

from tedvae import distributions


class Likelihood:
    """Called with `varying` raw outputs that differ by row, then `constant` ones that do not.

    Raw outputs are unconstrained and start at zero. The first is the location: the distribution's
    mean must rise with it. The distribution needs `mean`, `variance`, `sample` and `log_prob`.
    """

    varying = 1
    constant = 0
    has_zeros = False  # true if zero has a probability of its own, beside a density

    def __call__(self, *args: Any, **kwargs: Any) -> Distribution:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def adapt(self, values: np.ndarray) -> Likelihood:
        """This likelihood, with anything that it must learn from the column filled in."""
        return self

    def at(self, location: Tensor) -> Distribution:
        """The distribution at `location`, with the other raw outputs at zero."""
        others = self.varying + self.constant - 1
        return self(location, *[torch.zeros_like(location)] * others)

    @property
    def support(self) -> Any:
        return self.at(torch.zeros(())).support

    @property
    def discrete(self) -> bool:
        return self.support.is_discrete

    @property
    def bounded(self) -> bool:
        return self.support is constraints.boolean or hasattr(self.support, "upper_bound")

    @property
    def units(self) -> str:
        """What may be done to a column without leaving the support: "standardised", "scaled"."""
        if self.support is constraints.real:
            return "standardised"
        open_ended = not self.discrete and not self.bounded
        return "scaled" if open_ended and getattr(self.support, "lower_bound", 1) == 0 else "raw"

    @property
    def location_fixes_mean(self) -> bool:
        """Whether the mean ignores the other raw outputs."""
        location = torch.tensor([-1.0, 0.5])
        moved = self(location, *[torch.full((2,), 0.5)] * (self.varying + self.constant - 1))
        return torch.allclose(moved.mean, self.at(location).mean, atol=1e-4)

    @property
    def noise(self) -> int | None:
        """The position of the raw output that is the logarithm of a scale, if there is one."""
        raw = torch.eye(self.varying + self.constant)  # the first column leaves the others at zero
        variance = self(*raw).variance.expand(len(raw)) if self.units == "standardised" else raw[0]
        found = ((variance.log() - variance[0].log() - 2).abs() < 0.1).nonzero()
        return int(found[0]) if len(found) else None

    def admits(self, values: Tensor) -> Tensor:
        """Which values this likelihood can give."""
        return self.support.check(values)


class InUnits(Likelihood):
    """A user's likelihood, called in its column's own units. Raw outputs keep their usual size."""

    def __init__(self, base: Likelihood, centre: float, scale: float):
        self.base, self.centre, self.scale = base, centre, scale
        self.varying, self.constant, self.has_zeros = base.varying, base.constant, base.has_zeros
        self.shifts, self.stride = [0.0] * (base.varying + base.constant), 1.0
        if base.units == "standardised":
            self.shifts[0], self.stride = centre, scale
        # Start the raw output that sets the size of the values where it gives the column's.
        grid = torch.linspace(-20, 20, 8001).sinh()
        for place in range(1, len(self.shifts)) if base.units == "standardised" else [0]:
            with pyro.validation_enabled(False):
                tried = base(*(grid * (other == place) for other in range(len(self.shifts))))
                size = tried.variance.sqrt() if place else tried.mean
            miss, at = (size / scale).log().abs().nan_to_num(torch.inf).min(0)
            if miss < 0.1:
                self.shifts[place] = float(grid[at])
                break

    def __call__(self, location: Tensor, *others: Tensor) -> Distribution:
        raw = map(add, (self.stride * location, *others), self.shifts)
        return distributions.Standardised(self.base(*raw), self.centre, self.scale)


def _positive(raw: Tensor) -> Tensor:
    """The exponential, held where single precision stays finite."""
    return raw.clamp(-20, 20).exp()


@dataclass(frozen=True)
class Normal(Likelihood):
    """Real values. With `varying_noise`, the noise depends on the row."""

    varying_noise: bool = False

    varying = property(lambda self: 1 + self.varying_noise)  # type: ignore[assignment]
    constant = property(lambda self: 1 - self.varying_noise)  # type: ignore[assignment]

    def __call__(self, loc: Tensor, log_scale: Tensor) -> Distribution:
        return dist.Normal(loc, _positive(log_scale) + 1e-3)


@dataclass(frozen=True)
class StudentT(Likelihood):
    """Real values with heavy, symmetric tails. The degrees of freedom are learned, above 2."""

    constant = 2

    def __call__(self, loc: Tensor, log_scale: Tensor, log_df: Tensor) -> Distribution:
        return dist.StudentT(2.01 + 2 * _positive(log_df), loc, _positive(log_scale) + 1e-3)


@dataclass(frozen=True)
class Laplace(Likelihood):
    """Real values with a sharp peak and exponential tails."""

    constant = 1

    def __call__(self, loc: Tensor, log_scale: Tensor) -> Distribution:
        return dist.Laplace(loc, _positive(log_scale) + 1e-3)


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Two values."""

    def __call__(self, logit: Tensor) -> Distribution:
        return dist.Bernoulli(logits=logit)


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Unordered codes from 0 to `levels` - 1. For covariates and treatments."""

    levels: int

    varying = property(lambda self: self.levels - 1)  # type: ignore[assignment]

    def __call__(self, *logits: Tensor) -> Distribution:
        return distributions.Codes(logits=torch.stack([torch.zeros_like(logits[0]), *logits], -1))


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts whose variance equals their mean."""

    def __call__(self, log_mean: Tensor) -> Distribution:
        return dist.Poisson(_positive(log_mean))


@dataclass(frozen=True)
class NegativeBinomial(Likelihood):
    """Counts that vary more than their mean."""

    constant = 1

    def __call__(self, log_mean: Tensor, log_count: Tensor) -> Distribution:
        log_count = log_count.clamp(-8, 8)
        return dist.NegativeBinomial(log_count.exp(), logits=log_mean.clamp(-20, 20) - log_count)


@dataclass(frozen=True)
class Gamma(Likelihood):
    """Positive amounts whose spread grows with their mean."""

    constant = 1

    def __call__(self, log_mean: Tensor, log_shape: Tensor) -> Distribution:
        return dist.Gamma(_positive(log_shape), _positive(log_shape) / _positive(log_mean))

    def admits(self, values: Tensor) -> Tensor:
        return values > 0


@dataclass(frozen=True)
class LogNormal(Likelihood):
    """Positive amounts with a long right tail."""

    constant = 1

    def __call__(self, log_mean: Tensor, log_scale: Tensor) -> Distribution:
        scale = log_scale.clamp(-8, 1.5).exp()
        return dist.LogNormal(log_mean.clamp(-20, 20) - scale.square() / 2, scale)


@dataclass(frozen=True)
class Beta(Likelihood):
    """Shares strictly between 0 and 1."""

    constant = 1

    def __call__(self, logit: Tensor, log_precision: Tensor) -> Distribution:
        precision, logit = 4 * _positive(log_precision), logit.clamp(-12, 12)
        return dist.Beta(precision * logit.sigmoid(), precision * (-logit).sigmoid())

    def admits(self, values: Tensor) -> Tensor:
        return (values > 0) & (values < 1)


@dataclass(frozen=True)
class ZeroInflated(Likelihood):
    """`base`, mixed with extra zeros whose chance depends on the row."""

    base: Likelihood = NegativeBinomial()

    has_zeros = True
    varying = property(lambda self: self.base.varying + 1)  # type: ignore[assignment]
    constant = property(lambda self: self.base.constant)  # type: ignore[assignment]

    def __call__(self, log_mean: Tensor, zero_logit: Tensor, *others: Tensor) -> Distribution:
        # The location is the overall mean, zeros included, so it alone carries the effect.
        base = self.base(log_mean + torch.nn.functional.softplus(zero_logit), *others)
        return distributions.WithZeros(base, zero_logit)


@dataclass(frozen=True)
class Hurdle(ZeroInflated):
    """Amounts such as earnings: zero, or else a positive draw from `base`."""

    base: Likelihood = Gamma()


@dataclass(frozen=True)
class Ordinal(Likelihood):
    """Ordered levels, by cumulative logits. `levels` are their values: by default the column's."""

    levels: tuple[float, ...] = ()

    discrete = True
    constant = property(lambda self: max(len(self.levels) - 2, 0))  # type: ignore[assignment]

    def adapt(self, values: np.ndarray) -> Ordinal:
        levels = self.levels or np.unique(values).tolist()
        if len(levels) > 50:
            raise ValueError(f"it has {len(levels)} levels, and Ordinal takes at most 50")
        return replace(self, levels=tuple(sorted(levels)))

    def __call__(self, location: Tensor, *log_gaps: Tensor) -> Distribution:
        gaps = [_positive(gap) * 4 / len(self.levels) for gap in log_gaps]
        cuts = torch.stack(torch.broadcast_tensors(location.new_zeros(()), *gaps), -1).cumsum(-1)
        cuts = cuts - cuts.mean(-1, keepdim=True)
        return distributions.OrderedLevels(location, cuts, location.new_tensor(self.levels))

    def admits(self, values: Tensor) -> Tensor:
        return torch.isin(values, values.new_tensor(self.levels))


BUILT_IN = (
    *(Normal, StudentT, Laplace, Bernoulli, Categorical, Poisson, NegativeBinomial),
    *(Gamma, LogNormal, Beta, ZeroInflated, Hurdle, Ordinal),
)
