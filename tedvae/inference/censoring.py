"""Censored times as complete outcomes.

A row's pseudo-outcome has the expectation of its uncensored outcome, given the covariates and the
treatment, if either the hazard of censoring or that of the event is right (Rubin and van der Laan
2007). Without censoring it is the outcome itself. Time runs from 0 to 1, which is the horizon.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.hazards import Hazards
from tedvae.inference import ridge
from tedvae.likelihoods import Survival
from tedvae.treatments import Arms, Treatment

CELLS = 24  # in each, censored rows share the time from which their future is predicted


class RiskSets:
    """Who was still followed when each of the `ends` came."""

    def __init__(self, time: np.ndarray, ends: np.ndarray, weight: np.ndarray):
        self.times, self.place = np.unique(time, return_inverse=True)
        self.ends, self.weight = ends, weight

    def steps(self, risk: np.ndarray) -> np.ndarray:
        """The baseline hazard at each distinct time (Breslow)."""
        followed = np.bincount(self.place, self.weight * risk)[::-1].cumsum()[::-1]
        return np.bincount(self.place, self.weight * self.ends) / followed.clip(1e-300)

    def risks(self, design: Tensor, groups: Tensor) -> np.ndarray:
        """Each row's relative hazard, from a ridge Cox regression. Their mean is 1."""
        ends = torch.from_numpy(self.ends).float()

        def derivatives(log: Tensor) -> tuple[Tensor, Tensor]:
            risk = log.clamp(-10, 10).double().exp().numpy()
            expected = torch.from_numpy(risk * self.steps(risk).cumsum()[self.place]).float()
            return ends - expected, expected

        risk = ridge.left_out(design, groups, self.weight, derivatives).clamp(-10, 10).exp().numpy()
        return risk.astype(float) / np.average(risk, weights=self.weight)


class Stratum(NamedTuple):
    """The rows of one arm, or of all doses, and their hazard of censoring."""

    rows: np.ndarray
    risk: np.ndarray
    times: np.ndarray
    baseline: np.ndarray  # cumulative: 0, and then just after each of `times`


class FollowUp:
    """The times of some rows that all have a treatment and an outcome."""

    def __init__(
        self, kind: Survival, treatment: Treatment, inputs: Inputs, rows: Rows, event: Tensor
    ):
        self.kind, self.treatment, self.inputs, self.rows = kind, treatment, inputs, rows
        self.time, self.event = self.scaled(rows.y), event.numpy() > 0.5
        self.weight = rows.weight.double().numpy().clip(1e-12)
        # An event comes before any censoring at the same time.
        order = np.where(self.event, np.nextafter(self.time, -1), self.time).clip(max=1)
        self.strata = []
        for members, design in self._designs():
            sets = RiskSets(
                order[members], (~self.event & (self.time < 1))[members], self.weight[members]
            )
            risk = sets.risks(*design) if sets.ends.any() else np.ones(len(members))
            baseline = -np.log1p(-sets.steps(risk).clip(max=1 - 1e-9)).cumsum()
            self.strata.append(Stratum(members, risk, sets.times, np.append(0, baseline)))

    def scaled(self, time: Tensor | float) -> np.ndarray:
        """In horizons. All times pass through single precision, so that ties stay ties."""
        return np.float32(np.asarray(time)).astype(float) / float(np.float32(self.kind.horizon))

    def _designs(self) -> Iterator[tuple[np.ndarray, tuple[Tensor, Tensor]]]:
        x, t, arms = self.rows.x, self.rows.t, isinstance(self.treatment, Arms)
        for members in (t == t.unique()[:, None]) if arms else [t == t]:
            dose = None if arms else self.treatment.basis(t).T
            yield np.flatnonzero(members), ridge.features(self.inputs, x[members], dose)

    def rough_hazards(self) -> Hazards:
        """Those of the event, from a regression that owes nothing to the model."""
        edges, events = np.array(self.kind.edges), self.event & (self.time <= 1)
        rates = np.empty((len(self.time), len(edges) - 1))
        for members, design in self._designs():
            time, ends, weight = self.time[members], events[members], self.weight[members]
            risk = RiskSets(time, ends, weight).risks(*design) if ends.any() else np.ones(len(time))
            weight = weight / weight.mean()
            exposure = weight * risk @ (time[:, None] - edges[:-1]).clip(0, np.diff(edges))
            piece = edges[1:-1].searchsorted(time)
            seen = np.bincount(piece, weight * ends, len(exposure))
            # Half an event at the pooled hazard keeps each piece's above zero.
            rates[members] = np.outer(
                risk, (seen + 0.5) / (exposure + 0.5 / np.exp(self.kind.pooled))
            )
        return Hazards(torch.from_numpy(rates), torch.from_numpy(edges))

    def censoring_times(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """(draws, rows): when each row's follow-up ended, or would have but for its event."""
        found = np.tile(self.time.clip(max=1), (draws, 1))
        for rows, risk, times, baseline in self.strata:
            reached = baseline[times.searchsorted(np.nextafter(self.time[rows], -1), "right")]
            spent = reached + rng.exponential(size=(draws, len(rows))) / risk
            later = np.append(times, 1)[baseline[1:].searchsorted(spent)]
            found[:, rows] = np.where(self.event[rows], later, found[:, rows])
        return found

    def completed(
        self, hazards: Hazards, time: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's pseudo-outcome, and its variance, given the row's own `hazards` of the event.

        The outcome is the time held to the horizon, in horizons; or whether it exceeds `time`.
        """
        end = 1.0 if time is None else float(self.scaled(time))
        lost = ~self.event & (self.time < end)
        seen = self.time.clip(max=1) if time is None else 1.0 * ~(self.event & (self.time <= end))
        value, variance = np.empty(len(lost)), np.empty(len(lost))
        for stratum in self.strata:
            rows = stratum.rows
            own = Hazards(hazards.rates[rows].double(), hazards.edges.double())
            future = _Future(own, None if time is None else end)
            value[rows] = _completed(
                stratum, future, self.time[rows].clip(max=end), lost[rows], seen[rows]
            )
            variance[rows] = _variance(stratum, future, end)
        return value, variance


class _Future(NamedTuple):
    hazards: Hazards
    time: float | None

    def gain(self, times: np.ndarray) -> np.ndarray:
        """(rows, times): the expected outcome of one who outlives each, less one's who does not."""
        if self.time is None:
            return self.hazards.remaining(torch.from_numpy(times)).numpy()
        return np.exp(self.cumulative(times) - self.cumulative(np.array([self.time])))

    def cumulative(self, times: np.ndarray) -> np.ndarray:
        return (self.hazards.rates @ self.hazards.spent(torch.from_numpy(times)).T).numpy()


def _inverse(stratum: Stratum, baseline: np.ndarray) -> np.ndarray:
    """(rows, ...): one over the chance of being uncensored, smoothed as the arms' weights are."""
    smoothing = len(stratum.rows) ** -0.5
    return (1 + smoothing) / (np.exp(-stratum.risk[:, None] * baseline) + smoothing)


def _completed(
    stratum: Stratum, future: _Future, time: np.ndarray, lost: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """What was seen or is predicted, over the chance of seeing it, less what that overcounts."""
    if not lost.any():
        return seen
    ends = np.unique(
        np.quantile(time[lost], np.arange(1, CELLS + 1) / CELLS, method="inverted_cdf")
    )
    cell = ends.searchsorted(time[lost])
    middle = np.bincount(cell, time[lost]) / np.bincount(cell)
    expected = future.gain(middle) + middle * (future.time is None)
    seen = seen.copy()
    seen[lost] = expected[np.flatnonzero(lost), cell]
    before = np.where(lost, time, np.nextafter(time, -1))
    reached, passed = (
        stratum.baseline[stratum.times.searchsorted(at, "right")] for at in (before, ends)
    )
    weights = _inverse(stratum, np.minimum(reached[:, None], np.append(0, passed)))
    return seen * weights[:, -1] - (expected * np.diff(weights)).sum(1)


def _variance(stratum: Stratum, future: _Future, end: float) -> np.ndarray:
    """Each event moves the pseudo-outcome by what it takes away, over the chance of seeing it."""
    edges = np.unique([*np.linspace(0, end, CELLS), *future.hazards.edges.clamp_max(end).tolist()])
    middle = (edges[1:] + edges[:-1]) / 2
    events = -np.diff(np.exp(-future.cumulative(edges)))
    weights = _inverse(stratum, stratum.baseline[stratum.times.searchsorted(middle)])
    return (events * future.gain(middle) ** 2 * weights).sum(1).clip(1e-8)
