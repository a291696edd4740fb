"""Likelihoods that read no other column."""

from dataclasses import dataclass, replace

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from tedvae import distributions
from tedvae.likelihoods.base import Likelihood, positive


@dataclass(frozen=True, repr=False)
class Normal(Likelihood):
    """Real values.

    Args:
        varying_noise: Whether the noise differs by row.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Normal())
    """

    varying_noise: bool = False

    varying = property(lambda self: 1 + self.varying_noise)  # type: ignore[assignment]
    constant = property(lambda self: 1 - self.varying_noise)  # type: ignore[assignment]

    def __call__(self, loc: Tensor, log_scale: Tensor) -> Distribution:
        return dist.Normal(loc, positive(log_scale) + 1e-3)


@dataclass(frozen=True, repr=False)
class StudentT(Likelihood):
    """Real values with heavy, symmetric tails. The degrees of freedom are learned, above 2.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.StudentT())
    """

    constant = 2

    def __call__(self, loc: Tensor, log_scale: Tensor, log_df: Tensor) -> Distribution:
        return dist.StudentT(2.01 + 2 * positive(log_df), loc, positive(log_scale) + 1e-3)


@dataclass(frozen=True, repr=False)
class Laplace(Likelihood):
    """Real values with a sharp peak and exponential tails.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Laplace())
    """

    constant = 1

    def __call__(self, loc: Tensor, log_scale: Tensor) -> Distribution:
        return dist.Laplace(loc, positive(log_scale) + 1e-3)


@dataclass(frozen=True, repr=False)
class Bernoulli(Likelihood):
    """Two values.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Bernoulli())
    """

    def __call__(self, logit: Tensor) -> Distribution:
        return dist.Bernoulli(logits=logit)


@dataclass(frozen=True, repr=False)
class Categorical(Likelihood):
    """Unordered codes from 0 to `levels` - 1. For covariates and treatments.

    Args:
        levels: How many codes there are.

    Examples:
        >>> model = TEDVAE(covariate_likelihoods={"site": likelihoods.Categorical(3)})
    """

    levels: int

    varying = property(lambda self: self.levels - 1)  # type: ignore[assignment]

    def __call__(self, *logits: Tensor) -> Distribution:
        return distributions.Codes(logits=torch.stack([torch.zeros_like(logits[0]), *logits], -1))


@dataclass(frozen=True, repr=False)
class Gamma(Likelihood):
    """Positive amounts whose spread grows with their mean.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Gamma())
    """

    constant = 1

    def __call__(self, log_mean: Tensor, log_shape: Tensor) -> Distribution:
        return dist.Gamma(positive(log_shape), positive(log_shape) / positive(log_mean))

    def admits(self, values: Tensor) -> Tensor:
        return values > 0


@dataclass(frozen=True, repr=False)
class LogNormal(Likelihood):
    """Positive amounts with a long right tail.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.LogNormal())
    """

    constant = 1

    def __call__(self, log_mean: Tensor, log_scale: Tensor) -> Distribution:
        scale = log_scale.clamp(-8, 1.5).exp()
        return dist.LogNormal(log_mean.clamp(-20, 20) - scale.square() / 2, scale)


@dataclass(frozen=True, repr=False)
class Beta(Likelihood):
    """Shares strictly between 0 and 1.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Beta())
    """

    constant = 1

    def __call__(self, logit: Tensor, log_precision: Tensor) -> Distribution:
        precision, logit = 4 * positive(log_precision), logit.clamp(-12, 12)
        return dist.Beta(precision * logit.sigmoid(), precision * (-logit).sigmoid())

    def admits(self, values: Tensor) -> Tensor:
        return (values > 0) & (values < 1)


@dataclass(frozen=True, repr=False)
class Ordinal(Likelihood):
    """Ordered levels, by cumulative logits.

    Args:
        levels: Their values; by default, those in the column.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Ordinal())
    """

    levels: tuple[float, ...] = ()

    discrete = True
    constant = property(lambda self: max(len(self.levels) - 2, 0))  # type: ignore[assignment]

    def adapt(self, values: np.ndarray, **columns: np.ndarray) -> Ordinal:
        levels = self.levels or np.unique(values).tolist()
        if len(levels) > 50:
            raise ValueError(f"it has {len(levels)} levels, and Ordinal takes at most 50")
        return replace(self, levels=tuple(sorted(levels)))

    def __call__(self, location: Tensor, *log_gaps: Tensor) -> Distribution:
        gaps = [positive(gap) * 4 / len(self.levels) for gap in log_gaps]
        cuts = torch.stack(torch.broadcast_tensors(location.new_zeros(()), *gaps), -1).cumsum(-1)
        cuts = cuts - cuts.mean(-1, keepdim=True)
        return distributions.OrderedLevels(location, cuts, location.new_tensor(self.levels))

    def admits(self, values: Tensor) -> Tensor:
        return torch.isin(values, values.new_tensor(self.levels))
