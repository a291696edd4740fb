"""Out-of-fold predictions without a refit.

A unit, which is a row or a cluster, pulls its own predictions towards its observations. The
covariance of the posterior's draws says how far, and for a linear model with normal noise it is
exact: without the unit, predictions move by -K (I - W K)^-1 W r, where K is their covariance, W the
observations' precision and r their residuals. The eigenvalues of W K are the unit's leverages.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

MOST_LEVERAGE = 0.5  # beyond it, one unit with an extreme covariate could decide an average

# From a slice of the rows and their predictions in their own arm, to residuals and precisions.
Observations = Callable[[slice, Tensor], tuple[Tensor, Tensor]]


def arrange(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows that keeps units together, smallest first; and their units' sizes."""
    sizes = np.bincount(units)[units]
    order = np.lexsort([units, sizes])
    return order, sizes[order]


def held_out(
    chunks: Iterable[Tensor], assigned: Tensor, sizes: np.ndarray, observe: Observations
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each run of rows: means with and without the row's unit, and the centred draws.

    `chunks` are (arms, draws, rows), and `assigned` is (arms, rows). Rows are in `arrange`'s order.
    """
    for rows, draws in _whole_units(chunks, sizes):
        mean = draws.mean(1)
        centred = draws - mean[:, None]
        own = assigned[:, rows]
        residual, precision = observe(rows, (mean * own).sum(0))
        shift = _pull(centred, own, residual, precision, int(sizes[rows.start]))
        yield mean, mean - shift, centred


def _whole_units(chunks: Iterable[Tensor], sizes: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
    """The same draws, cut so that each piece holds whole units of one size."""
    waiting: list[Tensor] = []
    done = arrived = 0
    for chunk in chunks:
        waiting.append(chunk)
        arrived += chunk.shape[-1]
        while done < arrived and arrived - done >= (size := int(sizes[done])):
            alike = min(int(sizes.searchsorted(size, "right")), arrived) - done
            count = alike - alike % size
            draws = torch.cat(waiting, -1) if len(waiting) > 1 else waiting[0]
            yield slice(done, done + count), draws[..., :count]
            done += count
            waiting = [draws[..., count:]] if done < arrived else []


def _pull(centred: Tensor, own: Tensor, residual: Tensor, precision: Tensor, size: int) -> Tensor:
    """(arms, rows): how far units of `size` rows have moved their own predictions."""
    draws, root = centred.shape[1], precision.sqrt()
    evidence = (centred * own[:, None]).sum(0) * (root / draws**0.5)  # (draws, rows)
    if size == 1:
        gain = _gain(evidence.square().sum(0)) * root * residual / draws**0.5
        return (centred * evidence).sum(1) * gain
    evidence = evidence.T.reshape(-1, size, draws)  # (units, size, draws)
    surprise = (root * residual).view(-1, size, 1)

    def amplified(gram: Tensor, vector: Tensor) -> Tensor:
        leverage, axes = torch.linalg.eigh(gram)
        return axes @ (_gain(leverage)[..., None] * (axes.mT @ vector))

    if size <= draws:  # the two are equal; take the smaller matrix
        mixture = evidence.mT @ amplified(evidence @ evidence.mT, surprise)
    else:
        mixture = amplified(evidence.mT @ evidence, evidence.mT @ surprise)
    return (centred * mixture[..., 0].T.repeat_interleave(size, 1)).sum(1) / draws**0.5


def _gain(leverage: Tensor) -> Tensor:
    """1 / (1 - leverage), for a leverage that is held to MOST_LEVERAGE."""
    leverage = leverage.clamp_min(1e-12)
    held = leverage.clamp_max(MOST_LEVERAGE)
    return held / leverage / (1 - held)
