"""Distributions that Pyro lacks."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import logsigmoid, pad

SCALAR = torch.Size()


class Derived(dist.TorchDistribution):
    """Built from parts that validate themselves."""

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, batch_shape: Sequence[int], event_shape: Sequence[int] = SCALAR):
        super().__init__(torch.Size(batch_shape), torch.Size(event_shape), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        return self if batch_shape == self.batch_shape else super().expand(batch_shape)


class Codes(dist.Categorical):
    """A categorical whose codes are floats, like every other column."""

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        return super().sample(sample_shape).to(self.logits.dtype)


class Overdispersed(dist.NegativeBinomial):
    """Pyro's takes its log gammas after broadcasting, which is slow over many draws."""

    def log_prob(self, value: Tensor) -> Tensor:
        count, logits = self.total_count, self.logits
        count = count[tuple(slice(None if step else 1) for step in count.stride())]
        ways = (count + value).lgamma() - count.lgamma() - (value + 1).lgamma()
        return ways + value * logits + (count + value) * logsigmoid(-logits)


class WithZeros(Derived):
    """Zero with probability sigmoid(`zero_logit`), and otherwise a draw from `base`.

    Pyro 1.9's ZeroInflatedDistribution adds the density of `base` at zero to the chance of a zero.
    With a chance of a half, whose logarithm is -0.69, it gave inf for Gamma(0.5, 1), 0 for
    Gamma(1, 1) and NaN for a log-normal. It is right for counts, but one class serves both here.
    """

    def __init__(self, base: Distribution, zero_logit: Tensor):
        super().__init__(torch.broadcast_shapes(base.batch_shape, zero_logit.shape))
        self.base, self.zero_logit = base, zero_logit
        self.counts = getattr(base.support, "is_discrete", False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.nonnegative_integer if self.counts else constraints.nonnegative

    @property
    def mean(self) -> Tensor:
        return (-self.zero_logit).sigmoid() * self.base.mean

    @property
    def variance(self) -> Tensor:
        zero = self.zero_logit.sigmoid()
        return (1 - zero) * (self.base.variance + zero * self.base.mean.square())

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        draw = self.base.expand(self.batch_shape).sample(sample_shape)
        return draw * (torch.rand_like(draw) >= self.zero_logit.sigmoid())

    def log_prob(self, value: Tensor) -> Tensor:
        counts, is_zero = self.counts, value == 0
        drawn = logsigmoid(-self.zero_logit) + self.base.log_prob(value + is_zero * (not counts))
        zero = logsigmoid(self.zero_logit)
        return torch.where(is_zero, torch.logaddexp(zero, drawn) if counts else zero, drawn)


class OrderedLevels(Derived):
    """Cumulative logits over `levels`, so that the mean is in the levels' own units."""

    def __init__(self, location: Tensor, cuts: Tensor, levels: Tensor):
        self.location, self.cuts, self.levels = location, cuts, levels
        super().__init__(torch.broadcast_shapes(location.shape, cuts.shape[:-1]))

    @cached_property
    def codes(self) -> dist.OrderedLogistic:
        return dist.OrderedLogistic(self.location, self.cuts, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.levels[0], self.levels[-1])

    @property
    def mean(self) -> Tensor:
        return self.codes.probs @ self.levels

    @property
    def variance(self) -> Tensor:
        return (self.codes.probs * (self.levels - self.mean[..., None]).square()).sum(-1)

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        return self.levels[self.codes.sample(sample_shape)]

    def log_prob(self, value: Tensor) -> Tensor:
        """From the two cuts around each value alone, and exact far out in the tails."""
        code = torch.bucketize(value.contiguous(), self.levels[:-1])[..., None]
        edges = pad(pad(self.cuts, (1, 0), value=-1e4), (0, 1), value=1e4)
        code, edges = (
            code[(None,) * (edges.dim() - code.dim())],
            edges[(None,) * (code.dim() - edges.dim())],
        )
        low, high = edges.take_along_dim(torch.cat([code, code + 1], -1), -1).unbind(-1)
        inside = logsigmoid(high - self.location) + logsigmoid(self.location - low)
        return inside + (-(low - high).expm1()).clamp_min(1e-30).log()


class Columns(Derived):
    """Independent columns of a table. Each part covers some columns, and NaN is unobserved."""

    support = constraints.independent(constraints.real, 1)

    def __init__(self, parts: list[Distribution], columns: list[Tensor], typical: Tensor):
        """`typical` is a row inside every support. It stands in for NaN, whose score is dropped."""
        super().__init__(parts[0].batch_shape[:-1], typical.shape)
        self.parts, self.columns, self.typical = parts, columns, typical

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        draws = torch.cat([part.sample(sample_shape) for part in self.parts], -1)
        return draws[..., torch.cat(self.columns).argsort()]

    def log_prob(self, value: Tensor) -> Tensor:
        seen = ~value.isnan()
        value = value.where(seen, self.typical)
        scores = [
            (part.log_prob(value[..., columns]) * seen[..., columns]).sum(-1)
            for part, columns in zip(self.parts, self.columns, strict=True)
        ]
        return sum(scores[1:], scores[0])


class Frequencies(Derived):
    """Codes with the same chances in every row, at a cost that does not grow with their number."""

    support = constraints.nonnegative_integer

    def __init__(self, shares: Tensor, batch_shape: Sequence[int]):
        super().__init__(batch_shape)
        self.shares = shares

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        shape = torch.Size(sample_shape) + self.batch_shape
        return self.shares.multinomial(shape.numel(), True).view(shape).to(self.shares.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.shares[value.long()].log() + self.shares.new_zeros(self.batch_shape)


class Gaps(Derived):
    """`base`, of which NaN is an unobserved value."""

    def __init__(self, base: Distribution, typical: Tensor):
        """`typical` lies inside the support. It stands in for NaN, whose score is dropped."""
        self.base, self.typical, self.has_rsample = base, typical, base.has_rsample
        super().__init__(base.batch_shape)

    support = property(lambda self: self.base.support)
    mean = property(lambda self: self.base.mean)
    variance = property(lambda self: self.base.variance)

    def __getattr__(self, name: str) -> Any:
        if name == "base":
            raise AttributeError(name)
        return getattr(self.base, name)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        same = batch_shape == self.batch_shape
        return self if same else Gaps(self.base.expand(torch.Size(batch_shape)), self.typical)

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        return self.base.sample(sample_shape)

    def rsample(self, sample_shape: Any = SCALAR) -> Tensor:
        return self.base.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        seen = ~value.isnan()
        return self.base.log_prob(value.where(seen, self.typical)).where(seen, 0)


class Standardised(Derived):
    """(`base` - `centre`) / `scale`. Unlike a TransformedDistribution, it keeps its moments."""

    def __init__(self, base: Distribution, centre: float, scale: float):
        super().__init__(base.batch_shape)
        self.base, self.centre, self.scale = base, centre, scale

    support = property(lambda self: self.base.support)
    mean = property(lambda self: (self.base.mean - self.centre) / self.scale)
    variance = property(lambda self: self.base.variance / self.scale**2)

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        return (self.base.sample(sample_shape) - self.centre) / self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base.log_prob(value * self.scale + self.centre) + math.log(self.scale)
