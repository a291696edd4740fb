"""Priors over one block of factors. A prior builds a module that returns a distribution.

Any Pyro distribution over the reals serves as it is. To write a prior that learns:

>>> class Correlated(Prior):
...     def parameters(self, dim):
...         return {"factor": 0.1 * torch.randn(dim, 2)}
...     def __call__(self, zeros, factor):
...         return dist.LowRankMultivariateNormal(zeros, factor, zeros + 1)
>>> build(Correlated(), 3)().event_shape
torch.Size([3])
"""

import copy
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions import constraints, transforms
from torch import Tensor, nn
from torch.distributions import Distribution

__all__ = ["Flow", "Laplace", "Mixture", "Normal", "Prior", "StudentT"]


class Prior:
    """Define `__call__`, and `parameters` if it learns any; or `build`, to return a module.

    Examples:
        >>> class Wide(priors.Prior):
        ...     def __call__(self, zeros):
        ...         return dist.Normal(zeros, 3.0)
        >>> model = TEDVAE(prior_c=Wide())
    """

    def parameters(self, dim: int) -> dict[str, Tensor]:
        """Starting values of what is learned. They reach `__call__` by name.

        Args:
            dim: The block's size.

        Examples:
            >>> priors.Mixture(3).parameters(2)["loc"].shape
            torch.Size([3, 2])
        """
        return {}

    def __call__(self, *args: Any, **kwargs: Any) -> Distribution:
        """The distribution, given a vector of zeros of the block's size, and the parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__ or build.")

    def build(self, dim: int) -> nn.Module:
        """A module that holds what is learned, and returns the distribution when called.

        Args:
            dim: The block's size.

        Examples:
            >>> priors.Flow().build(3)().event_shape
            torch.Size([3])
        """
        return _Described(self, dim)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Described(nn.Module):
    zeros: Tensor

    def __init__(self, prior: Prior, dim: int):
        super().__init__()
        self.prior, self.learned = prior, nn.ParameterDict(prior.parameters(dim))
        self.register_buffer("zeros", torch.zeros(dim), persistent=False)

    def forward(self) -> Distribution:
        distribution = self.prior(self.zeros, **self.learned)
        if distribution.event_shape:
            return distribution
        if distribution.batch_shape != self.zeros.shape:
            distribution = distribution.expand(self.zeros.shape)
        return dist.Independent(distribution, 1)


@dataclass(frozen=True)
class Normal(Prior):
    """The paper's prior.

    Args:
        scale: The standard deviation.

    Examples:
        >>> model = TEDVAE(prior_c=priors.Normal(2.0))
    """

    scale: float = 1.0

    def __call__(self, zeros: Tensor) -> Distribution:
        return dist.Normal(zeros, zeros + self.scale)


@dataclass(frozen=True)
class Laplace(Prior):
    """Peaked at zero, with exponential tails. The default scale gives unit variance.

    Args:
        scale: The mean distance from zero.

    Examples:
        >>> model = TEDVAE(weight_prior=priors.Laplace())
    """

    scale: float = 0.5**0.5

    def __call__(self, zeros: Tensor) -> Distribution:
        return dist.Laplace(zeros, zeros + self.scale)


@dataclass(frozen=True)
class StudentT(Prior):
    """Heavy tails.

    Args:
        df: The degrees of freedom. Fewer give heavier tails.
        scale: The width.

    Examples:
        >>> model = TEDVAE(prior_y=priors.StudentT(df=3))
    """

    df: float = 4.0
    scale: float = 1.0

    def __call__(self, zeros: Tensor) -> Distribution:
        return dist.StudentT(zeros + self.df, zeros, zeros + self.scale)


@dataclass(frozen=True)
class Mixture(Prior):
    """A learned mixture of diagonal normals, for factors that form clusters.

    Args:
        components: How many normals.

    Examples:
        >>> model = TEDVAE(prior_c=priors.Mixture(3))
    """

    components: int = 5

    def parameters(self, dim: int) -> dict[str, Tensor]:
        loc = 0.5 * torch.randn(self.components, dim)
        return {"logits": torch.zeros(len(loc)), "loc": loc, "log_scale": torch.zeros_like(loc)}

    def __call__(
        self, zeros: Tensor, logits: Tensor, loc: Tensor, log_scale: Tensor
    ) -> Distribution:
        components = dist.Normal(loc, log_scale.exp()).to_event(1)
        return dist.MixtureSameFamily(dist.Categorical(logits=logits), components)


@dataclass(frozen=True)
class Flow(Prior):
    """A learned normalising flow: a spline of each factor, then affine autoregressive layers.

    Args:
        layers: How many of those.
        bins: The pieces of each spline.

    Examples:
        >>> model = TEDVAE(prior_c=priors.Flow(layers=2))
    """

    layers: int = 1
    bins: int = 8

    def build(self, dim: int) -> nn.Module:
        return _Flow(dim, self.layers, self.bins)


class _Flow(nn.Module):
    """Of Pyro's own transforms. On 4 clustered factors, Zuko 1.6's NSF of the same width fitted
    little better (-5.24 nats a held-out row, against -5.29), but took 4.2 ms a step against 2.3
    and five times as long to sample."""

    zeros: Tensor

    def __init__(self, dim: int, layers: int, bins: int):
        super().__init__()
        self.register_buffer("zeros", torch.zeros(dim), persistent=False)
        steps = [transforms.spline(dim, count_bins=bins, bound=4.0)]
        for _ in range(layers if dim > 1 else 0):
            steps.append(transforms.affine_autoregressive(dim, [4 * dim + 8], stable=True))
        self.steps = nn.ModuleList(steps)
        with torch.no_grad():
            for parameter in self.parameters():
                parameter.mul_(0.1)  # start near the identity

    def forward(self) -> Distribution:
        # Inverted, because training needs densities and those then take one pass.
        steps: list[Any] = list(self.steps)
        for step in steps:
            step.clear_cache()
        base = dist.Normal(self.zeros, self.zeros + 1).to_event(1)
        return dist.TransformedDistribution(base, [step.inv for step in reversed(steps)])


class Held(nn.Module):
    """Returns one distribution, which moves between devices with the module."""

    def __init__(self, distribution: Distribution):
        super().__init__()
        self.distribution = distribution

    def forward(self) -> Distribution:
        return self.distribution

    def _apply(self, function: Any, recurse: bool = True) -> Held:
        self.distribution = _moved(self.distribution, function)
        return self


def _moved(value: Any, function: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, list):
        return [_moved(item, function) for item in value]
    if isinstance(value, Distribution | transforms.Transform):
        value = copy.copy(value)
        vars(value).update({k: _moved(v, function) for k, v in vars(value).items() if k != "_inv"})
    return value


@dataclass(frozen=True)
class _Given(Prior):
    distribution: Distribution

    def build(self, dim: int) -> nn.Module:
        given = self.distribution
        return Held(given if given.event_shape else dist.Independent(given.expand([dim]), 1))


def elementwise(prior: Distribution) -> Distribution:
    """With any independent numbers of its event as a batch."""
    while isinstance(prior, torch.distributions.Independent):
        prior = prior.base_dist
    return prior


def describe(prior: Any) -> str:
    """Such as "Normal(0, 0.5)"."""
    prior = elementwise(prior)
    try:
        values = [f"{float(getattr(prior, name).unique()):.3g}" for name in prior.arg_constraints]
    except AttributeError, RuntimeError, ValueError:
        return repr(prior)
    return f"{type(prior).__name__}({', '.join(values)})" if values else repr(prior)


def fixed_size(prior: Prior | Distribution) -> int | None:
    """The size of block that a distribution of vectors dictates."""
    shape = prior.batch_shape + prior.event_shape if isinstance(prior, Distribution) else ()
    return shape[-1] if shape else None


def build(prior: Prior | Distribution, dim: int) -> nn.Module:
    """The module of a prior, or of a Pyro distribution, over `dim` numbers."""
    if isinstance(prior, Distribution):
        prior = _Given(prior)
    if not isinstance(prior, Prior):
        raise TypeError(
            f"A prior is an instance from tedvae.priors or of a distribution: {prior!r}"
        )
    module = (prior if dim else Normal()).build(dim)
    distribution = module()
    support = distribution.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if support is not constraints.real:
        raise ValueError(f"A prior must cover all real numbers, but {prior} has support {support}.")
    if distribution.event_shape != (dim,) or distribution.batch_shape:
        raise ValueError(f"{prior} must give one number, or one vector of {dim}.")
    return module


BUILT_IN = (Normal, Laplace, StudentT, Mixture, Flow)
