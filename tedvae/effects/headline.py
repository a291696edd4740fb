"""A fit's headline: each arm's average effect, for the widest population that the data supports."""

from typing import Any, NamedTuple

import numpy as np

from tedvae.effects import averages
from tedvae.effects.overlap import OverlapError
from tedvae.results import INTERVAL, Estimate
from tedvae.state import Fit


class Answer(NamedTuple):
    control: Any
    treated: Any
    target: str | None
    estimate: Estimate | None
    refusal: str  # why the target is not everyone

    def __str__(self) -> str:
        return f"{self.estimate}. {self.refusal}".strip() if self.estimate else self.refusal

    def record(self) -> dict[str, Any]:
        values = {name: getattr(self.estimate, name, None) for name in (*INTERVAL, "level")}
        return {
            "treated": self.treated,
            "control": self.control,
            "target": self.target,
            **values,
            "text": str(self),
        }


def default_pairs(fit: Fit, treated: Any = None, control: Any = None) -> list[tuple[Any, Any]]:
    """(control, treated) for every arm; for a dose, its lower and its upper quartile."""
    schema = fit.schema
    if schema.has_arms:
        if treated is not None:
            return [tuple(schema.pair(treated, control)[0])]
        base = 0 if control is None else int(schema.values([control]))
        return [(schema.arms[base], arm) for code, arm in enumerate(schema.arms) if code != base]
    ends = fit.facts.doses.numpy()[[25, 75, 0, 100]]
    ends = ends[:2] if ends[0] < ends[1] else ends[2:]
    low, high = (schema.treatment.decode(ends, observed=True) + 0.0).tolist()  # never -0.0
    return [
        (low if control is None else float(control), high if treated is None else float(treated))
    ]


def default_doses(fit: Fit) -> np.ndarray:
    """Even steps over all but the most extreme doses."""
    ends = fit.facts.doses[[1, 99]]
    dose = fit.schema.treatment
    doses = dose.to_user(np.linspace(float(ends[0]), float(ends[1]), 25))
    return np.where(np.abs(doses) < 1e-6 * dose.scale, 0.0, doses)  # zero survives standardising


def answer(fit: Fit, level: float) -> list[Answer]:
    results = []
    for control, treated in default_pairs(fit):
        result = Answer(control, treated, None, None, "")
        for target in averages.TARGETS:
            try:
                estimate = averages.estimate(
                    fit, fit.study, treated, control, target, "difference", level
                )
            except OverlapError as error:
                result = result._replace(refusal=result.refusal or str(error))
            else:
                result = result._replace(target=target, estimate=estimate)
                break
        results.append(result)
    return results
