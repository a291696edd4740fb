"""What every likelihood is, and how a user's own one meets the model's units."""

import inspect
from annotationlib import Format
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from numbers import Real
from operator import add
from types import MappingProxyType
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Distribution

from tedvae import distributions


class Likelihood:
    """Called with `varying` raw outputs that differ by row, then `constant` ones that do not.

    Raw outputs are unconstrained and start at zero. The first is the location: the distribution's
    mean must rise with it. The distribution needs `mean`, `variance`, `sample` and `log_prob`.

    An outcome's likelihood may read other columns. `columns` maps keyword arguments of `__call__`
    to their names, and each such argument has a number as its default. Effects are differences of
    the mean at those defaults. If the columns hide a part of the outcome, set `censored`: the
    observed outcome is then read through `log_prob` alone, and not through its mean and variance.

    Examples:
        >>> class Gumbel(likelihoods.Likelihood):
        ...     constant = 1
        ...     def __call__(self, loc, log_scale):
        ...         return dist.Gumbel(loc, log_scale.exp())
        >>> Gumbel().units
        'standardised'
        >>> class MeanOfSeveral(likelihoods.Likelihood):
        ...     constant, columns = 1, {"size": "household_size"}
        ...     def __call__(self, loc, log_scale, size=1.0):
        ...         return dist.Normal(loc, log_scale.exp() / size.sqrt())
        >>> MeanOfSeveral().defaults
        {'size': 1.0}
    """

    varying = 1
    constant = 0
    has_zeros = False  # true if zero has a probability of its own, beside a density
    censored = False
    per_trial = False  # true if the mean that effects are of is that of one trial
    columns: Mapping[str, Hashable] = MappingProxyType({})

    def __call__(self, *args: Any, **kwargs: Any) -> Distribution:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")

    def __repr__(self) -> str:
        own: Any = self
        shown = [f.name for f in fields(own) if f.repr] if is_dataclass(own) else []
        pairs = ((name, getattr(self, name)) for name in shown)
        given = ", ".join(f"{name}={value!r}" for name, value in pairs if value is not None)
        return f"{type(self).__name__}({given})"

    def adapt(self, values: np.ndarray, **columns: np.ndarray) -> Likelihood:
        """This likelihood, with anything that it must learn from the column filled in."""
        return self

    def recorded(self, values: np.ndarray, **columns: np.ndarray) -> np.ndarray:
        """The outcomes as the model is to read them. A ValueError refuses them with its reason."""
        return values

    @property
    def direct(self) -> bool:
        """Whether effects are on the outcome just as it was recorded."""
        return not (self.columns or self.censored or self.per_trial)

    @property
    def defaults(self) -> dict[str, float]:
        """The value of each of `columns` that effects are stated for."""
        if not self.columns:
            return {}
        found = inspect.signature(self.__call__, annotation_format=Format.STRING).parameters
        for name in self.columns:
            if name not in found or not isinstance(found[name].default, Real):
                raise TypeError(
                    f"{type(self).__name__} reads the column {self.columns[name]!r}, so its "
                    f"__call__ needs an argument with a number as its default, such as {name}=1.0."
                )
        return {name: float(found[name].default) for name in self.columns}

    def given(self, raw: Sequence[Tensor], cells: Tensor | None = None) -> Distribution:
        """The distribution of rows whose `columns` hold `cells`, which is (rows, columns). An
        empty cell has the default."""
        columns = {}
        for place, (name, default) in enumerate(self.defaults.items()):
            own = raw[0].new_tensor(torch.nan) if cells is None else cells[..., place]
            columns[name] = own.where(~own.isnan(), default)
        return self(*raw, **columns)

    def at(self, location: Tensor) -> Distribution:
        """The distribution at `location`, with the other raw outputs at zero."""
        others = self.varying + self.constant - 1
        return self.given([location, *[torch.zeros_like(location)] * others])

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
        others = [torch.full((2,), 0.5)] * (self.varying + self.constant - 1)
        moved = self.given([location, *others])
        return torch.allclose(moved.mean, self.at(location).mean, atol=1e-4)

    @property
    def noise(self) -> int | None:
        """The position of the raw output that is the logarithm of a scale, if there is one."""
        raw = torch.eye(self.varying + self.constant)  # the first column leaves the others at zero
        if self.units != "standardised":
            return None
        variance = self.given([*raw]).variance.expand(len(raw))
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
        self.columns, self.censored = dict(base.columns), base.censored
        self.shifts, self.stride = [0.0] * (base.varying + base.constant), 1.0
        if base.units == "standardised":
            self.shifts[0], self.stride = centre, scale
        # Start the raw output that sets the size of the values where it gives the column's.
        grid = torch.linspace(-20, 20, 8001).sinh()
        for place in range(1, len(self.shifts)) if base.units == "standardised" else [0]:
            with pyro.validation_enabled(False):
                tried = base.given([grid * (other == place) for other in range(len(self.shifts))])
                size = tried.variance.sqrt() if place else tried.mean
            miss, at = (size / scale).log().abs().nan_to_num(torch.inf).min(0)
            if miss < 0.1:
                self.shifts[place] = float(grid[at])
                break

    defaults = property(lambda self: self.base.defaults)

    def __call__(self, location: Tensor, *others: Tensor, **columns: Tensor) -> Distribution:
        raw = map(add, (self.stride * location, *others), self.shifts, strict=True)
        return distributions.Standardised(self.base(*raw, **columns), self.centre, self.scale)


def positive(raw: Tensor) -> Tensor:
    """The exponential, held where single precision stays finite."""
    return raw.clamp(-20, 20).exp()


def require(holds: np.ndarray, values: np.ndarray, problem: str, remedy: str) -> None:
    """Refuse the `values` of which a condition does not hold."""
    if not holds.all():
        shown = ", ".join(f"{value:g}" for value in np.unique(values[~holds])[:3])
        count = int((~holds).sum())
        raise ValueError(f"{problem} in {count:,} row{'s' * (count > 1)} (as {shown}). {remedy}")
