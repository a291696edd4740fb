"""TEDVAE as a DoWhy estimator: `method_name="backdoor.tedvae.interop.dowhy.TEDVAEEstimator"`."""

from typing import Any, Self

import pandas as pd
from dowhy.causal_estimator import CausalEstimate, CausalEstimator

from tedvae.estimator import TEDVAE

TARGETS = {"ate": "all", "att": "treated", "atc": "control"}


class TEDVAEEstimator(CausalEstimator):
    """Adjusts for the estimand's backdoor variables and the effect modifiers.

    `settings` are the keywords of `TEDVAE`, and `control` names the control arm if need be.
    """

    def __init__(
        self,
        identified_estimand: Any,
        settings: dict[str, Any] | None = None,
        control: Any = None,
        **kwargs: Any,
    ):
        super().__init__(identified_estimand, **kwargs)
        self.settings: dict[str, Any] = {"progress": False} | (settings or {})
        self.control = control

    def fit(
        self, data: pd.DataFrame, effect_modifier_names: list[str] | None = None, **kwargs: Any
    ) -> Self:
        self.reset_encoders()
        self._set_effect_modifiers(data, effect_modifier_names)
        estimand = self._target_estimand
        if len(estimand.treatment_variable) != 1 or len(estimand.outcome_variable) != 1:
            raise ValueError("TEDVAE takes one treatment column and one outcome column.")
        self.tedvae = TEDVAE(**self.settings).fit(
            data,
            estimand.outcome_variable[0],
            estimand.treatment_variable[0],
            covariates=[*estimand.get_backdoor_variables(), *(self._effect_modifier_names or [])],
            control=self.control,
        )
        self.symbolic_estimator = self.construct_symbolic_estimator(estimand)
        return self

    def estimate_effect(
        self,
        data: pd.DataFrame,
        treatment_value: Any = 1,
        control_value: Any = 0,
        target_units: Any = "ate",
        **kwargs: Any,
    ) -> CausalEstimate:
        self._target_units = target_units
        self._treatment_value, self._control_value = treatment_value, control_value
        self._question = {"treated": treatment_value, "control": control_value}
        self._rows, self._target = data, "all"
        if isinstance(target_units, str) and target_units in TARGETS:
            self._target = TARGETS[target_units]
        elif callable(target_units):
            self._rows = data[target_units(data)]
        else:
            raise ValueError(
                f"target_units must be one of {list(TARGETS)}, or a function of the data."
            )
        estimate = CausalEstimate(
            data=data,
            treatment_name=self._target_estimand.treatment_variable,
            outcome_name=self._target_estimand.outcome_variable,
            estimate=self._average().mean,
            control_value=control_value,
            treatment_value=treatment_value,
            target_estimand=self._target_estimand,
            realized_estimand_expr=self.symbolic_estimator,
        )
        estimate.add_estimator(self)
        return estimate

    def _average(self, level: float = 0.95) -> Any:
        return self.tedvae.ate(self._rows, target=self._target, level=level, **self._question)

    def _estimate_confidence_intervals(
        self, confidence_level: float, *args: Any, **kwargs: Any
    ) -> tuple:
        average = self._average(confidence_level)
        return average.lower, average.upper

    def _estimate_std_error(self, *args: Any, **kwargs: Any) -> float:
        return self._average().sd

    def construct_symbolic_estimator(self, estimand: Any) -> str:
        causes = [*estimand.treatment_variable, *estimand.get_backdoor_variables()]
        return f"TEDVAE: {estimand.outcome_variable[0]} ~ {' + '.join(causes)}"
