"""Errors of estimated effects against known ones."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

__all__ = ["ate_error", "block_recovery", "coverage", "pehe"]


def _aligned(*arrays: ArrayLike) -> list[np.ndarray]:
    """Refuse shapes such as (n,) against (n, 1), which would broadcast into a wrong figure."""
    values = [np.asarray(array, dtype=float) for array in arrays]
    shapes = [value.shape for value in values]
    if len(set(shapes)) > 1:
        raise ValueError(f"Expected one value per row in every argument, but got shapes {shapes}.")
    return values


def pehe(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Root mean squared error of per-row effects.

    Args:
        estimate: One effect per row.
        truth: The true effects, in the same order.

    Examples:
        >>> metrics.pehe([1, 5], [2, 4])
        1.0
    """
    estimate, truth = _aligned(estimate, truth)
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


def ate_error(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Absolute error of the average effect. Each side is per-row effects or their average.

    Args:
        estimate: The estimated effects.
        truth: The true ones.

    Examples:
        >>> metrics.ate_error(2.5, [2, 4])
        0.5
    """
    return float(abs(np.asarray(estimate, float).mean() - np.asarray(truth, float).mean()))


def coverage(lower: ArrayLike, upper: ArrayLike, truth: ArrayLike) -> float:
    """Share of rows whose interval holds the true effect; NaN if any interval is missing.

    Args:
        lower: Each row's lower bound.
        upper: Each row's upper bound.
        truth: The true effects, in the same order.

    Examples:
        >>> metrics.coverage([0, 0], [3, 3], [2, 4])
        0.5
    """
    lower, upper, truth = _aligned(lower, upper, truth)
    if np.isnan(lower).any() or np.isnan(upper).any():
        return float("nan")
    return float(np.mean((lower <= truth) & (truth <= upper)))


def block_recovery(learned: pd.DataFrame, true: pd.DataFrame) -> pd.DataFrame:
    """R² of each true block (columns) from each learned block (rows), by linear regression.

    Args:
        learned: What `fit.factors` returns.
        true: The true factors of the same rows, such as `Dataset.factors`.

    Examples:
        >>> truth = datasets.three_blocks(500).factors
        >>> round(float(metrics.block_recovery(-truth, truth).loc["z_c", "z_c"]), 3)
        1.0
    """
    blocks = ["z_t", "z_c", "z_y"]

    def r_squared(source: str, target: str) -> float:
        x, y = learned.filter(like=source).assign(one=1.0), true.filter(like=target).to_numpy()
        residual = y - x.to_numpy() @ np.linalg.lstsq(x, y, rcond=1e-6)[0]
        return float(1 - np.mean(residual.var(0) / y.var(0)))

    return pd.DataFrame([[r_squared(a, b) for b in blocks] for a in blocks], blocks, blocks)
