"""What counts as one independent unit, and the variance that comes from sampling units."""

import numpy as np
import pandas as pd
from torch import Tensor

from tedvae.data.arms import MOST_ARMS
from tedvae.data.covariates import LEAST_MIXED
from tedvae.data.study import Study


def assigned_whole(study: Study) -> np.ndarray | None:
    """Each row's cluster, coded from 0, if hardly any holds two treatments. Otherwise None."""
    if study.clusters is None:
        return None
    codes, t = np.unique(study.clusters.numpy(), return_inverse=True)[1], study.rows.t.numpy()
    mixed = pd.Series(t).groupby(codes).transform("nunique") > 1
    by_arm = mixed.groupby(t).mean()  # or a rare arm would pass for one that whole clusters get
    share = by_arm.max() if len(by_arm) <= MOST_ARMS else mixed.mean()
    return codes if share < LEAST_MIXED else None


def unit_sums(influence: np.ndarray, clusters: Tensor | None) -> np.ndarray:
    """One influence for each cluster, or for each row if there are none."""
    if clusters is None:
        return influence
    return np.bincount(np.unique(clusters.numpy(), return_inverse=True)[1], influence)


def sampling_variance(influence: np.ndarray, clusters: Tensor | None) -> tuple[float, float]:
    """The variance of a sum of per-row influences, and its degrees of freedom (Satterthwaite)."""
    squares = unit_sums(influence, clusters) ** 2
    units, total = len(squares), squares.sum()
    if units < 2 or not total:
        return (np.nan if units < 2 else 0.0), 1.0
    freedom = min(3 / ((squares / total) ** 2).sum(), units - 1)
    return float(total * units / (units - 1)), float(freedom)


def total_variance(
    influence: np.ndarray, clusters: Tensor | None, posterior: float, arms: np.ndarray | None = None
) -> tuple[float, float]:
    """That of sampling plus a `posterior` variance, which counts as known; and the freedom.

    `arms`, (2, rows), marks rows that were centred on their own arm's mean. Each arm then has its
    own degrees of freedom, as in Welch's test, unless some cluster holds both.
    """
    parts = [sampling_variance(influence, clusters)]
    if arms is not None:
        sums = unit_sums(influence, clusters)
        first, second = (unit_sums(arm, clusters) > 0 for arm in arms)
        if not (first & second).any():
            parts = [sampling_variance(sums[units], None) for units in (first, second)]
            posterior += np.square(sums[~(first | second)]).sum()
    sampling, freedom = np.transpose(parts)
    total = float(sampling.sum() + posterior)
    if not sampling.sum() > 1e-12 * total:
        return total, np.inf
    return total, float(1 / ((sampling / total) ** 2 / freedom).sum())


def with_shared_noise(
    influence: np.ndarray, deviations: np.ndarray, relearned: np.ndarray, clusters: Tensor | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' influences and the outcome model's deviations, made independent of each other.

    The model learned from the same noise as is in the residuals. What of its error follows that
    noise moves over to the rows, by regression; `deviations @ relearned` is the covariance.
    """
    covariance = deviations @ relearned
    if not abs(covariance) > 0:
        return influence, deviations
    # The noise varies no less than what the model learned from it, however small the residuals.
    slope = covariance / np.fmax(sampling_variance(influence, clusters)[0], relearned @ relearned)
    left = max(1 - slope * covariance / (deviations @ deviations), 0)
    return influence * (1 + slope), deviations * left**0.5


def shares(weight: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """`weight`, scaled to sum to 1 in each group."""
    total = weight.sum() if groups is None else np.bincount(groups, weight)[groups]
    return weight / np.maximum(total, 1e-100)
