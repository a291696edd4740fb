"""Hazards that are constant in each piece of the time from 0 to 1."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

NEWTON_STEPS = 5


class Hazards(NamedTuple):
    rates: Tensor  # (..., pieces)
    edges: Tensor  # (pieces + 1,), from 0 to 1

    def at(self, time: Tensor) -> Tensor:
        """The hazard at each row's own time."""
        piece = torch.bucketize(time.contiguous(), self.edges[1:-1])
        own = piece[..., None] == torch.arange(len(self.edges) - 1, device=piece.device)
        return (self.rates * own).sum(-1)

    def until(self, time: Tensor) -> Tensor:
        """The cumulative hazard at each row's own time."""
        return (self.rates * self.spent(time)).sum(-1)

    def spent(self, time: Tensor) -> Tensor:
        """(..., pieces): how much of each piece has passed by `time`."""
        return (time[..., None] - self.edges[:-1]).clamp_min(0).minimum(self.edges.diff())

    def time_of(self, cumulative: Tensor) -> Tensor:
        """The inverse of `until`, and at most 1."""
        steps, before, _ = self._pieces()
        passed = ((cumulative[..., None] - before) / steps).clamp(0, 1)
        return (passed @ self.edges.diff()).where(passed[..., -1] < 1, 1)

    def area(self) -> Tensor:
        """The mean of the time, held to 1."""
        return self._pieces()[2].sum(-1)

    def variance(self) -> Tensor:
        fine = self.cut(torch.linspace(0, 1, 33).to(self.edges))
        middle = (fine.edges[1:] + fine.edges[:-1]) / 2
        return (2 * fine._pieces()[2] @ middle - self.area().square()).clamp_min(1e-9)

    def cut(self, times: Tensor) -> Hazards:
        """The same hazards, with `times` among the edges."""
        edges = torch.cat([self.edges, times]).unique()
        piece = torch.bucketize(edges[1:], self.edges[1:-1])
        return Hazards(self.rates[..., piece], edges)

    def remaining(self, times: Tensor) -> Tensor:
        """(..., times): the mean time still to come before 1, for a row that has reached each."""
        fine = self.cut(times)
        _, before, areas = fine._pieces()
        later = areas.flip(-1).cumsum(-1).flip(-1) * before.exp()
        return torch.nn.functional.pad(later, (0, 1))[..., torch.searchsorted(fine.edges, times)]

    def _pieces(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each piece's cumulative hazard, that before it, and its area under the survival curve."""
        steps = self.rates * self.edges.diff()
        before = torch.nn.functional.pad(steps[..., :-1], (1, 0)).cumsum(-1).clamp_max(80)
        return steps, before, (-before).exp() * -torch.expm1(-steps) / self.rates


def with_mean(course: Tensor, edges: Tensor, logit: Tensor) -> Hazards:
    """Hazards in proportion to exp(`course`), under which the mean time has this `logit`."""
    course, logit = course.log_softmax(-1).clamp_min(-20), logit.clamp(-9, 9)

    def scaled(level: Tensor) -> Hazards:
        return Hazards((course + level.clamp(-15, 25)[..., None]).exp(), edges)

    def newton(level: Tensor) -> Tensor:
        hazards = scaled(level)
        steps, before, areas = hazards._pieces()
        area = areas.sum(-1).clamp(1e-6, 1 - 1e-6)
        with torch.no_grad():  # the fall in area, as all hazards rise, is that under H(t) S(t)
            ending = (-before - steps).exp() * edges.diff()
            slope = (areas * (before + 1) - ending).sum(-1) / (area * (1 - area))
        return level + ((area.logit() - logit) / slope.clamp_min(0.02)).clamp(-3, 3)

    with torch.no_grad():  # exact where events are rare
        level = -logit - (course.exp() @ (edges.diff() * (1 - (edges[1:] + edges[:-1]) / 2))).log()
        for _ in range(NEWTON_STEPS - 1):
            level = newton(level)
    return scaled(newton(level))  # at the solution, one step carries its exact gradient


class KaplanMeier(NamedTuple):
    times: np.ndarray  # from 0
    survival: np.ndarray  # just after each

    @classmethod
    def of(
        cls, time: np.ndarray, event: np.ndarray, weight: np.ndarray | None = None
    ) -> KaplanMeier:
        times, place = np.unique(time, return_inverse=True)
        weight = np.ones(len(time)) if weight is None else weight
        at_risk = np.bincount(place, weight)[::-1].cumsum()[::-1].clip(1e-300)
        survival = (1 - np.bincount(place, weight * event) / at_risk).cumprod()
        return cls(np.append(0, times), np.append(1, survival))

    def at(self, times: np.ndarray | float) -> np.ndarray:
        return self.survival[self.times.searchsorted(times, "right") - 1]

    def area(self, horizon: float) -> float:
        return float(self.survival @ np.diff(np.append(self.times, np.inf).clip(max=horizon)))
