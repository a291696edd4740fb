"""Small regressions on the covariates, for what the model does not predict.

Each gives leave-one-out values, so that no row's own response is in its prediction.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.rows import known
from tedvae.inference.ridge import CHUNK_CELLS, left_out
from tedvae.state import Fit

MOST_LEVELS = 30  # a wider category enters as one number, so that cost grows with the rows alone


def chance(
    fit: Fit,
    x: Tensor,
    event: np.ndarray,
    weight: np.ndarray,
    *,
    without: Collection[Any] = (),
    clusters: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's chance of `event`, given the covariates apart from those named in `without`.

    A row of zero weight is only predicted. With `clusters`, coded from 0, each counts
    once, by the means of its covariates and events, and is left out whole.
    """
    units = np.arange(len(x)) if clusters is None else clusters
    weight = weight / np.bincount(units)[units]
    design, groups = _design(fit, known(x), event, weight, units, without)
    if clusters is not None:
        sums = design.new_zeros(len(design), int(units.max()) + 1)
        design = sums.index_add(1, torch.from_numpy(units), design) / torch.from_numpy(
            np.bincount(units)
        )
    total = np.bincount(units, weight)
    return logistic(design, np.bincount(units, weight * event) / total.clip(1e-100), total, groups)[
        units
    ]


def _design(
    fit: Fit,
    x: Tensor,
    event: np.ndarray,
    weight: np.ndarray,
    units: np.ndarray,
    without: Collection[Any],
) -> tuple[Tensor, Tensor]:
    """(features, rows), and each feature's kind: an input, its curvature, or a wide category."""
    levels = torch.tensor([column.levels for column in fit.schema.covariates])
    used = torch.tensor([name not in without for name in fit.schema.names])
    owner = fit.inputs.covariate
    narrow = (used & (levels <= MOST_LEVELS))[owner]
    parts = x.split(max(CHUNK_CELLS // len(owner), 1))
    inputs = torch.cat([fit.inputs(part)[narrow] for part in parts], 1)
    curved = (1 + inputs[levels[owner[narrow]] == 0].square()).sqrt() * 2
    wide = [
        _level_odds(x[:, column].nan_to_num(-1).numpy(), event, weight, units)
        for column in (used & (levels > MOST_LEVELS)).nonzero()[:, 0]
    ]
    kinds = [inputs, curved, torch.tensor(np.reshape(wide, (-1, len(x))), dtype=torch.float32)]
    return torch.cat(kinds), torch.repeat_interleave(torch.tensor([len(k) for k in kinds]))


def _level_odds(
    level: np.ndarray, event: np.ndarray, weight: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """The log odds of `event` among the other units of each row's level, with two average ones."""
    weight = weight / weight[weight > 0].mean()
    counts = pd.DataFrame({"yes": weight * event, "no": weight * ~event})
    others = counts.groupby(level).transform("sum") - counts.groupby([level, units]).transform(
        "sum"
    )
    others = others.clip(lower=0) + 2 * (counts.sum() + 0.5) / (weight.sum() + 1)
    return np.log(others["yes"] / others["no"]).to_numpy()


def logistic(design: Tensor, event: np.ndarray, weight: np.ndarray, groups: Tensor) -> np.ndarray:
    """Leave-one-out chances from a ridge logistic regression on `design`, (features, rows)."""
    y = torch.from_numpy(event).float()

    def derivatives(logits: Tensor) -> tuple[Tensor, Tensor]:
        p = logits.sigmoid()
        return y - p, p * (1 - p)

    return left_out(design, groups, weight, derivatives).double().sigmoid().numpy()
