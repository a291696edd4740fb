"""TEDVAE as a DoWhy estimator: `method_name="backdoor.tedvae.interop.dowhy.TEDVAEEstimator"`."""

import copy
import inspect
from typing import Any, Self

import numpy as np
import pandas as pd
from dowhy.causal_estimator import CausalEstimate, CausalEstimator
from dowhy.utils.api import parse_state
from scipy import special

from tedvae.data.cells import nearest
from tedvae.estimator import TEDVAE
from tedvae.interop.units import effects_given
from tedvae.results import Estimate, critical_value

TARGETS = {"ate": "all", "att": "treated", "atc": "control"}
OWN_OPTIONS = [*inspect.signature(CausalEstimator.__init__).parameters][2:-1]
FIT_OPTIONS = [
    name
    for name, parameter in inspect.signature(TEDVAE.fit).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name not in ("covariates", "checkpoint")
]


def _shared(name: str) -> Any:
    """An attribute that an estimator shares with the copy in its latest estimate."""
    return property(
        lambda self: self._simulated.get(name),
        lambda self, value: self._simulated.update({name: value}),
    )


class _Estimate(CausalEstimate):
    def estimate_conditional_effects(
        self, effect_modifiers: Any = None, num_quantiles: int | None = None
    ) -> pd.Series:
        """DoWhy's own method leaves out the data when it calls the estimator."""
        return self.estimator.by_modifiers(effect_modifiers, num_quantiles)


class TEDVAEEstimator(CausalEstimator):
    """Adjusts for the estimand's backdoor variables and the effect modifiers.

    Args:
        identified_estimand: What DoWhy's `identify_effect` gives.
        **options: The keywords of `TEDVAE`, alone or as the dict `settings`; those of its `fit`,
            such as `control` and `cluster`; and those of `CausalEstimator`.

    Examples:
        >>> from dowhy import CausalModel
        >>> model = CausalModel(df[:300], "coached", "kg_lost", common_causes=["age", "bmi"])
        >>> method = "backdoor.tedvae.interop.dowhy.TEDVAEEstimator"
        >>> model.estimate_effect(model.identify_effect(), method_name=method).value
    """

    # Hundreds of refits, which DoWhy asks of the estimator and then again of the estimate.
    _bootstrap_estimates = _shared("bootstrap")
    _bootstrap_null_estimates = _shared("null")

    def __init__(self, identified_estimand: Any, **options: Any):
        # DoWhy unpacks these only for its own estimators, and adds our name to the rest.
        options |= options.pop("init_params", None) or {}
        options |= options.pop("settings", None) or {}
        for name in ("fit_params", "tedvae_estimator"):
            options.pop(name, None)
        own = {name: options.pop(name) for name in OWN_OPTIONS if name in options}
        self._simulated: dict[str, Any] = {}
        super().__init__(identified_estimand, **own)
        self._fit_params = {name: options.pop(name) for name in FIT_OPTIONS if name in options}
        known = [*TEDVAE().get_params(), *FIT_OPTIONS, *OWN_OPTIONS]
        for name in options.keys() - known:
            raise ValueError(f"TEDVAEEstimator has no option {name!r}. {nearest(name, known)}")
        self.settings: dict[str, Any] = {"progress": False} | options
        self._control_value: Any = None
        self._treatment_value: Any = None

    def fit(
        self, data: pd.DataFrame, effect_modifier_names: list[str] | None = None, **options: Any
    ) -> Self:
        """`options` are those of `TEDVAE.fit`. Refuters find them again in `_fit_params`."""
        self.reset_encoders()
        self._set_effect_modifiers(data, effect_modifier_names)
        estimand = self._target_estimand
        if len(estimand.treatment_variable) != 1 or len(estimand.outcome_variable) != 1:
            raise ValueError("TEDVAE takes one treatment column and one outcome column.")
        if estimand.identifier_method in ("iv", "frontdoor", "mediation"):
            raise ValueError("TEDVAE adjusts for covariates: begin method_name with 'backdoor.'")
        self._fit_params = self._fit_params | options
        treatment, kind = estimand.treatment_variable[0], self.settings.get("treatment_kind")
        values = data[treatment].dropna().drop_duplicates()
        # Each question names its two arms, so any of them serves as the fit's reference.
        arms = kind == "arms" or (not kind and (len(values) == 2 or values.dtype.kind == "O"))
        reference = {"control": min(values, key=str)} if arms else {}
        self.tedvae = TEDVAE(**self.settings).fit(
            data,
            estimand.outcome_variable[0],
            treatment,
            covariates=[*estimand.get_adjustment_set(), *self._effect_modifier_names],
            **(reference | self._fit_params),
        )
        self._training = data
        self.symbolic_estimator = self.construct_symbolic_estimator(estimand)
        return self

    def estimate_effect(
        self,
        data: pd.DataFrame,
        treatment_value: Any = None,
        control_value: Any = None,
        target_units: Any = "ate",
        **kwargs: Any,
    ) -> CausalEstimate:
        """Without values, it compares those of its last question, or else 1 with 0.

        DoWhy's permutation test gives none when it asks a copy of this estimator again.
        """
        treated = next(v for v in (treatment_value, self._treatment_value, 1) if v is not None)
        control = next(v for v in (control_value, self._control_value, 0) if v is not None)
        self.update_input(treated, control, target_units)
        self._rows, self._target = self._units(data, target_units)
        self._simulated = {}
        self._effects = effects_given(self.tedvae, self._rows, self._training, **self._pair)
        conditional = None
        if self.need_conditional_estimates and self._effect_modifier_names:
            conditional = self.by_modifiers()
        estimate = _Estimate(
            data=data,
            treatment_name=self._target_estimand.treatment_variable,
            outcome_name=self._target_estimand.outcome_variable,
            estimate=self._average().mean,
            control_value=control,
            treatment_value=treated,
            conditional_estimates=conditional,
            target_estimand=self._target_estimand,
            realized_estimand_expr=self.symbolic_estimator,
            cate_estimates=self._effects["mean"].to_numpy(),
        )
        # The estimate asks its estimator for intervals later, when this one may have moved on.
        estimate.add_estimator(copy.copy(self))
        return estimate

    def _units(self, data: pd.DataFrame, units: Any) -> tuple[pd.DataFrame, str]:
        if isinstance(units, str) and units in TARGETS:
            return data, TARGETS[units]
        if isinstance(units, pd.DataFrame):
            return units, "all"
        if callable(units):
            return data.loc[units(data)], "all"
        raise ValueError(
            f"target_units must be one of {list(TARGETS)}, a function of the data, or a DataFrame."
        )

    @property
    def _pair(self) -> dict[str, Any]:
        return {"treated": self._treatment_value, "control": self._control_value}

    def _weights(self) -> pd.Series:
        name = self._fit_params.get("weights")
        named = isinstance(name, str) and name in self._rows
        return self._rows[name] if named else pd.Series(1.0, self._rows.index)

    def _average(self, level: float = 0.95) -> Estimate:
        schema = self.tedvae.state.schema
        needed = [*schema.needed(self._rows), schema.treatment.name, schema.outcome.name]
        if all(name in self._rows for name in needed):
            return self.tedvae.ate(self._rows, target=self._target, level=level, **self._pair)
        # Without outcomes there is only the model. The sd of a mean is at most the mean of the sds.
        mean, sd = np.average(self._effects[["mean", "sd"]], 0, self._weights()).tolist()
        margin = critical_value(level) * sd
        return Estimate(mean, sd, mean - margin, mean + margin, level)

    def by_modifiers(self, names: Any = None, quantiles: int | None = None) -> pd.Series:
        """The rows' mean effect by value or quantile of the modifiers, indexed as DoWhy does."""
        names = parse_state(names or self._effect_modifier_names)
        if not names:
            raise ValueError("Name at least one effect modifier.")
        quantiles, groups = quantiles or self.num_quantiles_to_discretize_cont_cols, []
        for name in names:
            if name not in self._rows:
                raise ValueError(f"The target units have no column {name!r}.")
            values = self._rows[name].reset_index(drop=True)
            if pd.api.types.is_numeric_dtype(values):
                if values.nunique() > quantiles:  # quantiles of a 0/1 column would merge the two
                    values = pd.qcut(values, quantiles, duplicates="drop")
                values = values.rename(f"{self.TEMP_CAT_COLUMN_PREFIX}{name}")
            groups.append(values)
        weight = self._weights().to_numpy(float)
        parts = pd.DataFrame(
            {"effect": weight * self._effects["mean"].to_numpy(), "weight": weight}
        )
        sums = parts.groupby(groups, observed=True).sum()
        return sums["effect"] / sums["weight"]

    def _estimate_confidence_intervals(
        self, confidence_level: float, *args: Any, **kwargs: Any
    ) -> tuple[float, float]:
        average = self._average(confidence_level)
        return average.lower, average.upper

    def _estimate_std_error(self, *args: Any, **kwargs: Any) -> float:
        return self._average().sd

    def _test_significance(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """The test that matches the interval, which few clusters widen to a Student t's."""
        average = self._average()
        if np.isnan(average.sd):
            raise NotImplementedError  # DoWhy then permutes the outcome
        reach = max(average.upper - average.mean, average.mean - average.lower) / average.sd
        freedom = special.stdtridf(0.975, reach) if reach > 1.961 else 1e7
        return {"p_value": float(2 * special.stdtr(freedom, -abs(average.mean) / average.sd))}

    def construct_symbolic_estimator(self, estimand: Any) -> str:
        causes = [*estimand.treatment_variable, *estimand.get_adjustment_set()]
        return f"TEDVAE: {estimand.outcome_variable[0]} ~ {' + '.join(causes)}"
