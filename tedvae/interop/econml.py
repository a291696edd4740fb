"""A fitted TEDVAE behind EconML's interface, for its validation and interpretation tools."""

from typing import Any

import numpy as np
import pandas as pd

from tedvae.estimator import TEDVAE
from tedvae.results import INTERVAL


class EconML:
    """`X` is a DataFrame, or an array whose columns are the covariates in the order fitted.

    `T0` and `T1` are arms or doses. EconML's tools number the arms from 0, so where the arms have
    text labels, a number means a position in `fit.state.schema.arms`.
    """

    def __init__(self, fit: TEDVAE):
        self.fit = fit

    def _label(self, value: Any) -> Any:
        schema = self.fit.state.schema
        by_position = schema.has_arms and all(isinstance(arm, str) for arm in schema.arms)
        return schema.arms[int(value)] if by_position and not isinstance(value, str) else value

    def _cate(self, X: Any, T0: Any, T1: Any, alpha: float = 0.05) -> pd.DataFrame:
        frame = self.fit.state.schema.frame(X).reset_index(drop=True)
        if T0 is None or T1 is None:
            labels = [None if t is None else self._label(t) for t in (T0, T1)]
            T0, T1 = self.fit.state.schema.pair(labels[1], labels[0])[0]
        ends = [np.broadcast_to(np.ravel(t), len(frame)) for t in (T0, T1)]
        parts = []
        for (control, treated), rows in frame.groupby(ends):
            if control == treated:
                parts.append(pd.DataFrame(0.0, rows.index, INTERVAL))
            else:
                pair = {"control": self._label(control), "treated": self._label(treated)}
                parts.append(self.fit.cate(rows, level=1 - alpha, **pair))
        return pd.concat(parts).sort_index()

    def effect(self, X: Any, *, T0: Any = None, T1: Any = None) -> np.ndarray:
        return self._cate(X, T0, T1)["mean"].to_numpy()

    def effect_interval(
        self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[np.ndarray, np.ndarray]:
        table = self._cate(X, T0, T1, alpha)
        return table["lower"].to_numpy(), table["upper"].to_numpy()

    def const_marginal_effect(self, X: Any) -> np.ndarray:
        """(rows, arms - 1): each arm against the control."""
        outcomes = self.fit.potential_outcomes(X).to_numpy()
        return outcomes[:, 1:] - outcomes[:, :1]
