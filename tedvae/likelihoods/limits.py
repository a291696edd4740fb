"""Outcomes that are recorded only between limits."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.special import log_ndtr

from tedvae.distributions import SCALAR, Derived
from tedvae.likelihoods.base import Likelihood, require
from tedvae.likelihoods.counts import NegativeBinomial, Poisson
from tedvae.likelihoods.plain import LogNormal, Normal

BASES = (Normal, LogNormal, Poisson, NegativeBinomial)
NO_LIMIT = {"lower": -math.inf, "upper": math.inf}
HIGHEST_COUNT = 100  # of a limit; the chances below it are added up one by one


@dataclass(frozen=True, repr=False)
class Censored(Likelihood):
    """An outcome that is censored at a limit, such as a detection threshold or a top code.

    A value at or beyond a limit says only that the true one is at or beyond it. Effects are on the
    true value, so they rest on the shape of `base` where that is unseen.

    Args:
        base: The likelihood of the true value: `Normal`, `LogNormal`, `Poisson` or
            `NegativeBinomial`.
        lower: A number, or the name of a column. An empty cell of it means no limit in that row.
        upper: The same.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Censored(likelihoods.LogNormal(), lower=0.05))
    """

    base: Likelihood = Normal()  # noqa: RUF009 (it is frozen)
    lower: float | str | None = None
    upper: float | str | None = None

    censored = True
    varying = property(lambda self: self.base.varying)  # type: ignore[assignment]
    constant = property(lambda self: self.base.constant)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if type(self.base) not in BASES:
            names = ", ".join(f"{kind.__name__}()" for kind in BASES)
            raise ValueError(f"The base of Censored is one of {names}, not {self.base!r}.")
        limits = [limit for limit in (self.lower, self.upper) if limit is not None]
        numbers = [limit for limit in limits if not isinstance(limit, str)]
        if not limits or not all(isinstance(n, Real) and math.isfinite(n) for n in numbers):
            raise ValueError("Censored needs lower=, upper= or both: a number or a column's name.")

    @property
    def columns(self) -> dict[str, Hashable]:  # type: ignore[override]
        named = {side: name for side in NO_LIMIT if isinstance(name := getattr(self, side), str)}
        return {**self.base.columns, **named}

    @property
    def defaults(self) -> dict[str, float]:
        return self.base.defaults | {s: NO_LIMIT[s] for s in NO_LIMIT if s in self.columns}

    def limits(self, columns: dict[str, Any]) -> list[Any]:
        """The lower and the upper one, which are taken out of `columns`."""
        own = {side: getattr(self, side) for side in NO_LIMIT}
        numbers = {side: n if isinstance(n, Real) else NO_LIMIT[side] for side, n in own.items()}
        return [columns.pop(side, numbers[side]) for side in NO_LIMIT]

    def __call__(self, *raw: Tensor, **columns: Tensor) -> Distribution:
        return Limits(self, 0.0, 1.0)(*raw, **columns)

    def admits(self, values: Tensor) -> Tensor:
        return self.base.admits(values)

    def recorded(self, values: np.ndarray, **columns: np.ndarray) -> np.ndarray:
        lower, upper = (np.broadcast_to(limit, values.shape) for limit in self.limits(columns))
        require(lower < upper, lower, "the lower limit is not below the upper", "Correct them")
        if self.base.discrete:
            limits = np.concatenate([lower[np.isfinite(lower)], upper[np.isfinite(upper)]])
            usable = (limits % 1 == 0) & (limits >= 0) & (limits <= HIGHEST_COUNT)
            problem = f"a limit is not a whole number from 0 to {HIGHEST_COUNT}"
            require(usable, limits, problem, "For large counts, use the base LogNormal()")
        return self.base.recorded(values.clip(lower, upper), **columns)


class Limits(Likelihood):
    """A `Censored` likelihood of (value - centre) / scale. Its limits are in the column's units."""

    censored = True
    defaults = property(lambda self: self.own.defaults)

    def __init__(self, own: Censored, centre: float, scale: float):
        self.own, self.centre, self.scale = own, centre, scale
        self.varying, self.constant, self.columns = own.varying, own.constant, own.columns

    def __call__(self, *raw: Tensor, **columns: Tensor) -> Distribution:
        limits = [torch.as_tensor(limit).to(raw[0]) for limit in self.own.limits(columns)]
        lower, upper = ((limit - self.centre) / self.scale for limit in limits)
        return Clipped(self.own.base(*raw, **columns), lower, upper, self.centre, self.scale)


class Clipped(Derived):
    """Draws of `base`, held within limits. The mean and the variance are those of `base`."""

    def __init__(self, base: Any, lower: Tensor, upper: Tensor, centre: float, scale: float):
        super().__init__(torch.broadcast_shapes(base.batch_shape, lower.shape, upper.shape))
        self.base, self.lower, self.upper = base, lower, upper
        self.centre, self.scale = centre, scale

    support = property(lambda self: self.base.support)
    mean = property(lambda self: self.base.mean)
    variance = property(lambda self: self.base.variance)

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        return self.base.expand(self.batch_shape).sample(sample_shape).clamp(self.lower, self.upper)

    def log_prob(self, value: Tensor) -> Tensor:
        rounding = 1e-6 * (value.abs() + abs(self.centre / self.scale))
        below, above = value <= self.lower + rounding, value >= self.upper - rounding
        # Densities are later divided by the scale, and a chance must come through that unchanged.
        tail = self._log_tail(value, below, above) + math.log(self.scale)
        return tail.where(below | above, self.base.log_prob(value))

    def _log_tail(self, value: Tensor, below: Tensor, above: Tensor) -> Tensor:
        """The chance of at most `value` where it is `below`, and elsewhere of at least it."""
        base = self.base
        if not base.support.is_discrete:
            value = value.log() if hasattr(base, "base_dist") else value
            return log_ndtr((value - base.loc) / base.scale * (2 * below - 1))
        counts = torch.arange(int((value * (below | above)).max()) + 1).to(value)
        counts = counts.view(-1, *[1] * max(len(self.batch_shape), value.dim()))
        under = (base.log_prob(counts).double().exp() * (counts < value + below)).sum(0)
        return under.where(below, 1 - under).clamp_min(1e-7).log().to(value)
