"""Times to an event, of which some are censored."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from pyro.distributions import constraints
from torch import Tensor

from tedvae.distributions import SCALAR, Derived
from tedvae.hazards import Hazards, with_mean
from tedvae.likelihoods.base import Likelihood, require

MOST_PIECES = 16
EVENTS_A_PIECE = 8
WAVES = 5  # of the hazard's departures from the pooled one


@dataclass(frozen=True, repr=False)
class Survival(Likelihood):
    """The time until an event, or until the row was last seen without it.

    Effects are differences in the mean survival time up to `horizon`. `TEDVAE.at_time` gives those
    in the chance of surviving to a time instead. The hazard is constant in each of up to 16 pieces
    of time. Its course differs by arm and by row, so curves may cross or level off.

    Args:
        event: The column that says whether the time ended in the event (1, True or yes), or in
            censoring (0, False or no).
        horizon: The time up to which survival counts, in the outcome's units. It must lie within
            the follow-up of every arm.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Survival(event="died", horizon=365))
    """

    event: str | int
    horizon: float
    # Set by `TEDVAE.at_time`: the mean is then the chance of surviving beyond it.
    time: float | None = field(default=None, repr=False, kw_only=True)
    # Set by `adapt`, with time in horizons: the pieces' ends, and their pooled log hazards.
    edges: tuple[float, ...] = field(default=(0.0, 1.0), repr=False, kw_only=True)
    pooled: tuple[float, ...] = field(default=(0.0,), repr=False, kw_only=True)

    censored = True
    varying = 2
    constant = 1 + WAVES

    def __post_init__(self) -> None:
        if not isinstance(self.event, str | int):
            raise ValueError("event is the name of a column. Put its values in the table.")
        if not 0 < (horizon := as_time(self.horizon)) < math.inf:
            raise ValueError(f"horizon must be a time above 0, not {self.horizon!r}.")
        object.__setattr__(self, "horizon", horizon)

    @property
    def columns(self) -> dict[str, Hashable]:  # type: ignore[override]
        return {"event": self.event}

    def admits(self, values: Tensor) -> Tensor:
        return values >= 0

    def recorded(self, values: np.ndarray, **columns: np.ndarray) -> np.ndarray:
        require(values >= 0, values, "the time is negative", "Count it from the start of follow-up")
        event = columns["event"]
        remedy = "Code the event as 1 and censoring as 0; for a status of 1 and 2, subtract 1"
        require(np.isin(event, (0, 1)), event, f"the event {self.event!r} is not 0 or 1", remedy)
        return values

    def adapt(self, values: np.ndarray, **columns: np.ndarray) -> Survival:
        """Pieces are short where events are many, and none is long."""
        time = values / self.horizon
        events = time[(columns["event"] == 1) & (time <= 1)]
        if not len(events):
            raise ValueError(f"{self.event!r} marks no event up to the horizon. Try a later one")
        count = int(np.clip(len(events) // EVENTS_A_PIECE, 2, MOST_PIECES))
        grid = np.linspace(0, 1, 2001)[1:-1]
        share = (2 * np.sort(events).searchsorted(grid) / len(events) + grid) / 3
        inner = grid[share.searchsorted(np.arange(1, count) / count).clip(max=len(grid) - 1)]
        edges = np.unique([0, *inner, 1])
        exposure = (time[:, None] - edges[:-1]).clip(0, np.diff(edges)).sum(0)
        seen = np.bincount(edges[1:].searchsorted(events), minlength=len(exposure))
        pooled = np.log((seen + 0.5) / (exposure + np.diff(edges)))
        return replace(self, edges=tuple(edges.tolist()), pooled=tuple(pooled.tolist()))

    def __call__(
        self, location: Tensor, tilt: Tensor, lean: Tensor, *waves: Tensor, event: Any = 1.0
    ) -> TimeToEvent:
        # The location is the logit of the mean over the horizon, so it alone carries the effect.
        # The others move events between early and late: `lean` does so with the location.
        first = waves[0] + tilt + lean * (location - self._typical) / 2
        return TimeToEvent(self, location, [first, *waves[1:]], torch.as_tensor(event))

    @cached_property
    def _typical(self) -> float:
        pooled = Hazards(torch.tensor(self.pooled).exp(), torch.tensor(self.edges))
        return float(pooled.area().logit())


def as_time(value: Any) -> float:
    """A number as it is, a duration in days as the outcome's are, and anything else as NaN."""
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / np.timedelta64(1, "D"))
    return value if isinstance(value, Real) else math.nan  # type: ignore[return-value]


class TimeToEvent(Derived):
    """A time, held to the horizon. `log_prob` scores a censored one by the chance to outlive it."""

    def __init__(self, kind: Survival, location: Tensor, waves: list[Tensor], event: Tensor):
        shapes = (part.shape for part in (location, *waves, event))
        super().__init__(torch.broadcast_shapes(*shapes))
        self.kind, self.location, self.waves, self.event = kind, location, waves, event

    @cached_property
    def hazards(self) -> Hazards:
        """With time in horizons."""
        pooled, edges = (self.location.new_tensor(v) for v in (self.kind.pooled, self.kind.edges))
        order = torch.arange(1, WAVES + 1).to(pooled)[:, None]
        place = (torch.arange(len(pooled)).to(pooled) + 0.5) / len(pooled)
        shapes = torch.cos(math.pi * order * place) * 1.5 / order
        course = pooled + torch.stack(torch.broadcast_tensors(*self.waves), -1) @ shapes
        return with_mean(course, edges, self.location)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(0.0, self.kind.horizon if self.kind.time is None else 1.0)

    @property
    def mean(self) -> Tensor:
        if self.kind.time is None:
            return self.location.sigmoid().expand(self.batch_shape) * self.kind.horizon
        return (
            -self.hazards.until(self.location.new_tensor(self.kind.time / self.kind.horizon))
        ).exp()

    @property
    def variance(self) -> Tensor:
        if self.kind.time is None:
            return self.hazards.variance() * self.kind.horizon**2
        return self.mean * (1 - self.mean)

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        spent = self.location.new_empty(torch.Size(sample_shape) + self.batch_shape).exponential_()
        return self.hazards.time_of(spent).detach() * self.kind.horizon

    def log_prob(self, value: Tensor) -> Tensor:
        time = value / self.kind.horizon
        rate = self.hazards.at(time) / self.kind.horizon
        return self.event * (time <= 1) * rate.log() - self.hazards.until(time)
