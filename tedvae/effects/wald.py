"""One test of several estimates at once."""

import numpy as np
from scipy import special


def p_value(
    values: np.ndarray, covariance: np.ndarray, tested: np.ndarray, errors: np.ndarray, units: int
) -> float:
    """Against `tested @ values == 0`, where `covariance` is estimated from so many `units`.

    Wald's statistic is too large where a few units make up most of the covariance. So it is read
    as Hotelling's, whose freedom follows from the fourth powers of `errors`, (units, values).
    """
    count, covariance = len(tested), tested @ covariance @ tested.T
    if not count or not np.isfinite(covariance).all() or not covariance.diagonal().all():
        return np.nan
    sd = covariance.diagonal() ** 0.5
    if np.linalg.matrix_rank(covariance / sd / sd[:, None], hermitian=True) < count:
        return np.nan
    precision = tested.T @ np.linalg.solve(covariance, tested)
    fourth = np.square((errors @ precision * errors).sum(1)).sum()
    freedom = min(1.5 * count * (count + 1) / max(fourth, 1e-100), units - 1, 1e7)
    if freedom < count:
        return np.nan
    left = freedom - count + 1
    return float(special.fdtrc(count, left, values @ precision @ values * left / freedom / count))
