"""Refuse covariates that give the outcome or the treatment away."""

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from tedvae.data.cells import DataError, listed

MOST_ROWS = 3000
EXACT = 1e-4  # the share of variance left unexplained; rounding leaves this much


def refuse_leak(inputs: Tensor, owners: list, target: Tensor, description: str) -> None:
    """`inputs` is (inputs, rows) with NaN where missing; `owners` names each one's covariate."""
    seen = (~target.isnan()).nonzero()[:, 0]
    seen = seen[:: max(len(seen) // MOST_ROWS, 1)]
    x, y = inputs[:, seen].double().numpy(), target[seen].double().numpy()
    missing = np.isnan(x).mean(1)
    found = _copies(x, y) or _combination(x, y, missing == 0)
    if not found and missing.any():
        found = _combination(x, y, missing < 0.1) or _combination(x, y, missing < 0.6)
    if found:
        names = list(dict.fromkeys(owners[index] for index in found))
        raise DataError(
            f"{description} can be computed exactly from the covariates {listed(names, 12)}. "
            "Remove the ones that repeat it or were measured after the treatment."
        )


def _copies(x: np.ndarray, y: np.ndarray) -> list[int]:
    """Inputs in the same order as the target, whatever their units."""
    all_ranks = rankdata(y)
    found = []
    for index, values in enumerate(x):
        seen = ~np.isnan(values)
        if seen.sum() < 20 or np.ptp(values[seen]) == 0 or np.ptp(y[seen]) == 0:
            continue
        ranks = all_ranks if seen.all() else rankdata(y[seen])
        # Among few rows, or rare events, two columns can agree by chance.
        varied = min((ranks != np.median(ranks)).sum(), seen.sum()) >= 5
        if varied and 1 - np.corrcoef(rankdata(values[seen]), ranks)[0, 1] ** 2 < EXACT:
            found.append(index)
    return found


def _combination(x: np.ndarray, y: np.ndarray, usable: np.ndarray) -> list[int]:
    complete = ~np.isnan(x[usable]).any(0)
    if not usable.any() or complete.sum() < usable.sum() + 15 or np.ptp(y[complete]) == 0:
        return []
    design = torch.tensor(np.vstack([x[usable], y])[:, complete])
    design = design - design.mean(1, keepdim=True)
    design = design / design.norm(dim=1, keepdim=True).clamp_min(1e-12)
    gram = design @ design.T
    weights = torch.linalg.solve(gram[:-1, :-1] + 1e-9 * torch.eye(len(gram) - 1), gram[:-1, -1])
    if (design[-1] - weights @ design[:-1]).square().sum() > EXACT:
        return []
    return np.flatnonzero(usable)[weights.abs().numpy() > 0.02].tolist()
