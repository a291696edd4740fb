"""What kind of treatment a column holds, and which arm is the control."""

from typing import Any

import numpy as np
import pandas as pd

from tedvae import likelihoods
from tedvae.data import cells
from tedvae.data.cells import DataError, listed
from tedvae.data.columns import Column, Labels, Quantity, count_labels, read_quantity
from tedvae.treatments import Arms, Dose, Treatment

MOST_ARMS = 20


def learn_treatment(
    column: pd.Series, control: Any, kind: str | None, letter_case: str | None
) -> tuple[Column, Treatment]:
    name, holds = column.name, cells.kind_of(column)
    if holds == "date":
        raise DataError(f"The treatment {name!r} holds dates. Give it labels or a dose.")
    if holds != "label" or kind == "dose":
        values, form = read_quantity(column, holds)
        levels = np.unique(values[~np.isnan(values)])
        if kind == "dose" or (kind is None and len(levels) > MOST_ARMS):
            return _learn_dose(name, values, levels, control, form)
        if kind is None and control is None and len(levels) > 2:
            raise DataError(
                f"Is the treatment {name!r}, with values {listed(levels)}, arms or a dose? "
                "For arms, pass control= (--control). For a dose, pass treatment_kind='dose' "
                "(--treatment-kind)."
            )
        if not any(form.values()):  # arms such as "10 mg" keep their labels
            column = pd.Series(pd.Categorical(values), name=name)
    return _learn_arms(column, control, letter_case)


def _learn_dose(
    name: Any, values: np.ndarray, levels: np.ndarray, control: Any, form: dict[str, Any]
) -> tuple[Quantity, Dose]:
    if len(levels) < 3:
        raise DataError(f"The dose {name!r} has only the values {listed(levels)}. Fit it as arms.")
    if control is not None:
        raise DataError(
            f"The treatment {name!r} is a dose, which has no control arm. Leave out control= here, "
            "and pass treated= and control= to cate() or ate()."
        )
    dose = Quantity.learn(name, values, likelihoods.Normal(), **form)
    return dose, Dose.learn(dose.to_model(values[~np.isnan(values)]))


def _learn_arms(column: pd.Series, control: Any, letter_case: str | None) -> tuple[Labels, Arms]:
    name, counts = column.name, count_labels(column, letter_case)
    if len(counts) < 2:
        found = f"all {sum(counts.values())} rows are {listed(counts)}" if counts else "it is empty"
        raise DataError(
            f"The treatment {name!r} needs two arms, but {found}, and 0 rows are in any other arm."
        )
    if len(counts) > MOST_ARMS:
        raise DataError(
            f"The treatment {name!r} has {len(counts)} arms; the limit is {MOST_ARMS}. Group them."
        )
    if control is None:
        if {cells.truth(label) for label in counts} != {0, 1}:
            raise DataError(
                f"The treatment {name!r} has the labels {listed(counts, MOST_ARMS)}. "
                "Say which is the control arm with control= (--control)."
            )
        first = [next(label for label in counts if cells.truth(label) == k) for k in (0, 1)]
        counts = {label: counts[label] for label in first}
    arms = Labels.learn(name, counts, len(column))
    if control is not None:
        arms.labels.insert(0, arms.labels.pop(arm_code(arms, control)))
    return arms, Arms(len(counts))


def arm_code(arms: Labels, label: Any) -> int:
    (code,) = arms.codes_of([label])
    if not np.isfinite(code):
        raise DataError(
            f"The treatment {arms.name!r} has no arm {label!r}. "
            f"Its arms are {listed(arms.labels, MOST_ARMS)}."
        )
    return int(code)
