"""The columns that the likelihood and the known chances read. They follow the covariates in x.

Only rows with an outcome need them, so a later table may lack them, and their cells are then NaN.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tedvae import likelihoods
from tedvae.data import cells
from tedvae.data.cells import DataError, listed
from tedvae.data.columns import Column, Labels, Quantity, read_quantity
from tedvae.hazards import KaplanMeier
from tedvae.likelihoods import Likelihood

UNSEEN = 0.01  # of the horizon: the most that an arm's mean may owe to the time after its follow-up


def learn_beside(column: pd.Series) -> Column:
    """Its numbers keep their units, and yes and no are 1 and 0."""
    name, kind = column.name, cells.kind_of(column, codes=False)
    if kind == "label":
        labels = [label for label in cells.distinct(column)[1] if not cells.is_blank(label)]
        if any(cells.truth(label) is None for label in labels):
            raise DataError(
                f"Column {name!r} holds the labels {listed(labels)}. Give it numbers or, for an "
                "event, the two values 0 and 1, False and True, or no and yes."
            )
        return Labels(name, likelihoods.Bernoulli(), [0, 1], gaps=True, optional=True)
    form = read_quantity(column, kind)[1]
    return Quantity(name, likelihoods.Normal(), gaps=True, optional=True, **form)


def read_beside(column: Column, given: pd.Series) -> np.ndarray:
    values = column.encode(given)
    if np.isinf(values).any():
        raise DataError(
            f"Column {column.name!r} should hold no or yes, but has "
            f"{listed(given[np.isinf(values)].unique())}."
        )
    return values


def recorded(
    outcome: pd.Series, values: np.ndarray, likelihood: Likelihood, beside: Sequence[np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The outcome as the model reads it; and the likelihood's columns, in the rows with one."""
    seen, columns = ~np.isnan(values), {}
    for (argument, default), own in zip(likelihood.defaults.items(), beside, strict=True):
        if np.isfinite(default) and (empty := seen & np.isnan(own)).any():
            raise DataError(
                f"The likelihood reads {likelihood.columns[argument]!r}, which is empty at rows "
                f"{listed(outcome.index[empty])}. Fill it in, or empty {outcome.name!r} there too."
            )
        columns[argument] = np.where(np.isnan(own), default, own)[seen]
    values = values.copy()
    try:
        values[seen] = likelihood.recorded(values[seen], **columns)
    except ValueError as error:
        raise DataError(f"Column {outcome.name!r} does not fit {likelihood}: {error}.") from error
    return values, columns


def require_follow_up(
    name: Any, horizon: float, time: np.ndarray, event: np.ndarray, arms: dict[Any, np.ndarray]
) -> None:
    """Refuse a horizon that the data says nothing about. `arms` marks the rows of each."""
    seen = ~np.isnan(time)
    if horizon > (longest := time[seen].max()):
        raise DataError(
            f"The horizon {horizon:g} lies beyond the follow-up: the longest {name!r} is "
            f"{longest:g}. Choose an earlier one, in the same units."
        )
    for label, rows in arms.items():
        curve = KaplanMeier.of(time[rows & seen], event[rows & seen])
        if (rows & seen).any() and curve.survival[-1] * (1 - curve.times[-1] / horizon) > UNSEEN:
            raise DataError(
                f"The horizon {horizon:g} lies beyond the follow-up of arm {label!r}, whose "
                f"longest {name!r} is {curve.times[-1]:g}. Choose a horizon of at most that."
            )
