"""One test of several estimates at once."""

import numpy as np
from scipy import sparse, special

CHUNK_CELLS = 2**22


def p_value(
    values: np.ndarray, influence: sparse.csr_array, covariance: np.ndarray, tested: np.ndarray
) -> float:
    """Against `tested @ values == 0`. `influence` is (units, values), and is part of `covariance`.

    Wald's statistic is too large where the covariance rests on few units. So it is read as
    Hotelling's, whose degrees of freedom follow from how unevenly the units contribute.
    """
    count, covariance = len(tested), tested @ covariance @ tested.T
    if not count or not np.isfinite(covariance).all() or not covariance.diagonal().all():
        return np.nan
    sd = covariance.diagonal() ** 0.5
    if np.linalg.matrix_rank(covariance / sd / sd[:, None], hermitian=True) < count:
        return np.nan
    precision = tested.T @ np.linalg.solve(covariance, tested)
    influence = influence[np.diff(influence.indptr) > 0]
    units, size = influence.shape[0], max(CHUNK_CELLS // len(values), 1)
    parts = (influence[first : first + size] for first in range(0, units, size))
    fourth = sum(np.square(part.multiply(part @ precision).sum(1)).sum() for part in parts)
    freedom = min(1.5 * count * (count + 1) / max(fourth, 1e-300), units - 1)
    if freedom < count:
        return np.nan
    left = freedom - count + 1
    return float(special.fdtrc(count, left, values @ precision @ values * left / freedom / count))
