"""How much of the treatment and of the outcome each covariate explains beyond the others.

It is measured in a regression on slopes and bends, which one inverse solves without any of them.
"""

import numpy as np
from torch import Tensor

from tedvae.data.inputs import VALUE
from tedvae.data.rows import known
from tedvae.state import Fit

RIDGE = 1e-9  # because the indicators of a category add up to 1
LEAST_FREEDOM = 10


class Explained:
    def __init__(self, fit: Fit, x: Tensor, t: np.ndarray, y: np.ndarray, share: np.ndarray):
        inputs, owner = fit.inputs(known(x)).double().numpy(), fit.inputs.covariate.numpy()
        curved = np.array([not column.levels for column in fit.schema.covariates])[owner]
        curved &= fit.inputs.code.numpy() == VALUE
        self.owner = np.append(owner, owner[curved])
        design = np.vstack([inputs, np.sqrt(1 + inputs[curved] ** 2), t, y])
        design -= (design @ share)[:, None]
        gram, count = design * share @ design.T, 1 / (share @ share)
        spread = np.sqrt(gram.diagonal()).clip(1e-50)
        correlation = gram / spread / spread[:, None] + RIDGE * np.eye(len(spread))
        self.regressions = [_Regression(correlation[:end, :end], count) for end in (-1, None)]
        self.variances = spread[-2:] ** 2
        self.enough_rows = self.regressions[1].left >= LEAST_FREEDOM

    def __call__(self, columns: list[int]) -> np.ndarray:
        """The variance of t that these covariates explain, and that of y given t."""
        features = np.flatnonzero(np.isin(self.owner, columns))
        return np.array([one.gain(features) for one in self.regressions]) * self.variances


class _Regression:
    """That of the last variable of a `correlation` matrix on the others, over `count` rows."""

    def __init__(self, correlation: np.ndarray, count: float):
        self.inverse = np.linalg.inv(correlation[:-1, :-1])
        self.slopes = self.inverse @ correlation[:-1, -1]
        self.used = 1 - RIDGE * self.inverse.diagonal()  # degrees of freedom, by feature
        self.left = count - 1 - self.used.sum()
        self.residual = correlation[-1, -1] - self.slopes @ correlation[:-1, -1]

    def gain(self, features: np.ndarray) -> float:
        """The variance that is lost without `features`, less what chance would give them."""
        slopes, block = self.slopes[features], self.inverse[np.ix_(features, features)]
        chance = self.residual * self.used[features].sum() / self.left
        return max(slopes @ np.linalg.solve(block, slopes) - chance, 0.0)
