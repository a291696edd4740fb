"""A fitted TEDVAE behind EconML's interface, for its validation and interpretation tools."""

from typing import Any

import numpy as np
import pandas as pd

from tedvae.effects import headline
from tedvae.estimator import TEDVAE
from tedvae.results import INTERVAL

Interval = tuple[np.ndarray, np.ndarray]


class EconML:
    """A fit with the methods of an EconML estimator, whose arguments they take.

    `X` is a DataFrame, or an array whose columns are the covariates in the order fitted. `T0` and
    `T1` are arms or doses, for all rows or for each. EconML's tools number the arms from 0, so
    where the arms have text labels, a number means a position in `fit.state.schema.arms`. `alpha`
    is 1 less an interval's level.

    Args:
        fit: A fitted `TEDVAE`.

    Examples:
        >>> from tedvae.interop.econml import EconML
        >>> EconML(fit).effect(new).shape
        (500,)
        >>> lower, upper = EconML(fit).effect_interval(new, alpha=0.1)
    """

    _d_y = ()  # the shape of one row's outcome, which the policy interpreter reads

    def __init__(self, fit: TEDVAE):
        self.fit = fit

    # Between two treatments

    def effect(self, X: Any, *, T0: Any = 0, T1: Any = 1) -> np.ndarray:
        """Each row's effect of `T1` against `T0`."""
        return self._cate(X, T0, T1)["mean"].to_numpy(copy=True)

    def effect_interval(self, X: Any, *, T0: Any = 0, T1: Any = 1, alpha: float = 0.05) -> Interval:
        """The lower and the upper bounds of `effect`."""
        table = self._cate(X, T0, T1, alpha)
        return table["lower"].to_numpy(copy=True), table["upper"].to_numpy(copy=True)

    def effect_inference(self, X: Any, *, T0: Any = 0, T1: Any = 1) -> Any:
        """`effect` with its standard errors, as EconML's inference results."""
        table = self._cate(X, T0, T1)
        return _inference(table["mean"].to_numpy(), table["sd"].to_numpy(), None)

    def ate(self, X: Any, *, T0: Any = 0, T1: Any = 1) -> float:
        """The mean of `effect`, as in EconML. `fit.ate` is the doubly robust average."""
        return float(self.effect(X, T0=T0, T1=T1).mean())

    def ate_interval(self, X: Any, *, T0: Any = 0, T1: Any = 1, alpha: float = 0.05) -> Interval:
        """The bounds of `ate`, from EconML's upper bound on its standard error."""
        return self.ate_inference(X, T0=T0, T1=T1).conf_int_mean(alpha=alpha)

    def ate_inference(self, X: Any, *, T0: Any = 0, T1: Any = 1) -> Any:
        """`ate` as EconML's population summary."""
        return self.effect_inference(X, T0=T0, T1=T1).population_summary()

    # Per unit of treatment

    def const_marginal_effect(self, X: Any) -> np.ndarray:
        """(rows, arms - 1): each arm against the control.

        For a dose, (rows,): the effect per unit, from the dose's lower quartile to its upper.
        """
        return self._marginal(X)["mean"]

    def const_marginal_effect_interval(self, X: Any, *, alpha: float = 0.05) -> Interval:
        """The lower and the upper bounds of `const_marginal_effect`."""
        effects = self._marginal(X, alpha)
        return effects["lower"], effects["upper"]

    def const_marginal_effect_inference(self, X: Any) -> Any:
        """`const_marginal_effect` as EconML's inference results."""
        effects = self._marginal(X)
        return _inference(effects["mean"], effects["sd"], effects["mean"][0].size)

    def const_marginal_ate(self, X: Any) -> np.ndarray:
        """The mean of `const_marginal_effect` over the rows."""
        return self.const_marginal_effect(X).mean(0)

    def const_marginal_ate_interval(self, X: Any, *, alpha: float = 0.05) -> Interval:
        """The bounds of `const_marginal_ate`."""
        return self.const_marginal_ate_inference(X).conf_int_mean(alpha=alpha)

    def const_marginal_ate_inference(self, X: Any) -> Any:
        """`const_marginal_ate` as EconML's population summary."""
        return self.const_marginal_effect_inference(X).population_summary()

    def marginal_effect(self, T: Any, X: Any) -> np.ndarray:
        """The slope of each row's outcome at the dose `T`. For arms, `const_marginal_effect`."""
        if self.fit.state.schema.has_arms:
            return self.const_marginal_effect(X)
        ((low, high),) = headline.default_pairs(self.fit.state)
        dose = np.ravel(T).astype(float)
        # Towards the middle, so that a step from the extreme dose stays among those seen.
        step = np.where(dose < (low + high) / 2, 1, -1) * (high - low) / 100
        return self.effect(X, T0=dose, T1=dose + step) / step

    def _marginal(self, X: Any, alpha: float = 0.05) -> dict[str, np.ndarray]:
        pairs = headline.default_pairs(self.fit.state)
        tables = [self.fit.cate(X, control=a, treated=b, level=1 - alpha) for a, b in pairs]
        if self.fit.state.schema.has_arms:
            return {name: np.column_stack([table[name] for table in tables]) for name in INTERVAL}
        ((low, high),) = pairs
        return {name: tables[0][name].to_numpy() / (high - low) for name in INTERVAL}

    def _label(self, value: Any) -> Any:
        schema = self.fit.state.schema
        arms = schema.arms if schema.has_arms else []
        by_position = all(isinstance(arm, str) for arm in arms) and value in range(len(arms))
        return arms[int(value)] if by_position else value

    def _cate(self, X: Any, T0: Any, T1: Any, alpha: float = 0.05) -> pd.DataFrame:
        frame = self.fit.state.schema.frame(X).reset_index(drop=True)
        ends = [np.broadcast_to(np.ravel(t), len(frame)) for t in (T0, T1)]
        parts = []
        for values, rows in frame.groupby(ends, dropna=False):
            control, treated = map(self._label, values)
            if control == treated:
                parts.append(pd.DataFrame(0.0, rows.index, INTERVAL))
            else:
                parts.append(self.fit.cate(rows, control=control, treated=treated, level=1 - alpha))
        return pd.concat(parts).sort_index()


def _inference(mean: np.ndarray, sd: np.ndarray, treatments: int | None) -> Any:
    """Given no sd of the rows' mean, EconML bounds it from above."""
    from econml.inference._inference import NormalInferenceResults

    return NormalInferenceResults(treatments, 1, mean, sd, None, "effect")
