"""Replicates of a time to an event, censored as the data is, and their Kaplan-Meier statistics."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.hazards import KaplanMeier
from tedvae.inference.censoring import FollowUp
from tedvae.state import Fit

CHECKED_TIMES = (0.25, 0.5, 0.75, 1.0)  # in horizons


def censored_alike(fit: Fit, rows: Rows, simulated: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The times, held to the horizon, and the events: of the data, then of each replicate."""
    survival, event = fit.schema.require_survival("This check"), fit.schema.cells(rows.x)[:, 0]
    followed = FollowUp(survival, fit.schema.kind, fit.inputs, rows, event)
    ends = followed.censoring_times(len(simulated), np.random.default_rng(fit.seed))
    times = followed.scaled(simulated)
    events = np.vstack([followed.event & (followed.time <= 1), (times <= ends) & (times < 1)])
    return np.vstack(
        [followed.time.clip(max=1), np.minimum(times, ends)]
    ) * survival.horizon, events


def statistics(horizon: float) -> dict[str, Callable[[KaplanMeier], float]]:
    found: dict[str, Callable] = {
        f"survival at {share * horizon:g}": lambda curve, at=share * horizon: float(curve.at(at))
        for share in CHECKED_TIMES
    }
    return found | {"restricted mean": lambda curve: curve.area(horizon)}
