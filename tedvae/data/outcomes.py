"""What kind of outcome a column holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tedvae import likelihoods
from tedvae.data import cells
from tedvae.data.carried import recorded
from tedvae.data.cells import DataError, listed
from tedvae.data.columns import Column, Labels, Quantity, count_labels, read_quantity
from tedvae.likelihoods import Likelihood


def learn_outcome(
    column: pd.Series,
    likelihood: Likelihood | None,
    letter_case: str | None,
    beside: Sequence[np.ndarray] = (),
) -> Column:
    """`beside` holds the columns that the likelihood reads."""
    name, kind = column.name, cells.kind_of(column)
    if kind == "date":
        raise DataError(f"The outcome {name!r} holds dates. Give it a number, such as a duration.")
    if kind == "label":
        counts = count_labels(column, letter_case)
        plain = {cells.truth(label) for label in counts} == {0, 1}
        if plain or not all(isinstance(label, int | float) for label in counts):
            return _learn_labelled_outcome(column, counts, plain, likelihood)
        if getattr(column.dtype, "ordered", False) and len(counts) > 2:
            likelihood = likelihood or likelihoods.Ordinal()
    values, form = read_quantity(column, kind)
    values, columns = recorded(column, values, likelihood or Likelihood(), beside)
    _require_variation(name, np.unique(values[~np.isnan(values)]))
    if isinstance(likelihood, likelihoods.Categorical):
        raise DataError(
            f"Unordered categories of {name!r} have no mean. Try likelihoods.Ordinal()."
        )
    return Quantity.learn(name, values, likelihood, columns=columns, **form)


def _learn_labelled_outcome(
    column: pd.Series, counts: dict[Any, int], plain: bool, likelihood: Likelihood | None
) -> Labels:
    _require_variation(column.name, list(counts))
    if plain:
        counts = {next(label for label in counts if cells.truth(label) == k): 1 for k in (0, 1)}
    elif not getattr(column.dtype, "ordered", False):
        raise DataError(
            f"The outcome {column.name!r} has labels {listed(counts)}, whose order is unclear. "
            "Code it as numbers or as no/yes, or make it an ordered categorical."
        )
    default = likelihoods.Bernoulli() if len(counts) == 2 else likelihoods.Ordinal()
    if likelihood is not None and not isinstance(likelihood, type(default)):
        raise DataError(f"The outcome {column.name!r} holds labels. Use {default}, or numbers.")
    return Labels(column.name, default.adapt(np.arange(len(counts), dtype=float)), list(counts))


def _require_variation(name: Any, levels: Any) -> None:
    if len(levels) < 2:
        state = f"is always {listed(levels)}" if len(levels) else "is empty"
        raise DataError(
            f"The outcome {name!r} {state}, so no effect can show. Choose another column."
        )
