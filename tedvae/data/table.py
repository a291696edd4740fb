"""Find the columns that a call refers to, in a DataFrame or in arrays."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from tedvae.data.cells import DataError, listed, nearest, plain

MOST_COVARIATES = 2000


class Table(NamedTuple):
    """The parts of a study, on one index."""

    x: pd.DataFrame
    t: pd.Series
    y: pd.Series
    weights: pd.Series | None
    cluster: pd.Series | None
    weights_name: Any = None  # if they are a column of the data
    cluster_name: Any = None
    named: bool = False  # whether the user listed the covariates
    carried: pd.DataFrame | None = None


def is_name(value: Any) -> bool:
    return isinstance(value, str | int | np.integer) and not isinstance(value, bool)


def as_frame(data: Any, names: Sequence[Hashable] | None = None) -> pd.DataFrame:
    """A DataFrame as it is. The columns of an array are called `names`, or x0, x1 and so on."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series | dict):
        return pd.DataFrame(data)
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    array = data.detach().cpu().numpy() if isinstance(data, torch.Tensor) else data
    if np.ndim(array) != 2:
        raise DataError(
            f"The data must be a DataFrame or an array of rows by columns, but has "
            f"{np.ndim(array)} dimensions."
        )
    frame = pd.DataFrame(array).infer_objects()
    if names is not None and len(names) != frame.shape[1]:
        raise DataError(
            f"The array has {frame.shape[1]} columns; the fit has {len(names)}: {listed(names)}."
        )
    return frame.add_prefix("x") if names is None else frame.set_axis(list(names), axis=1)


def select(frame: pd.DataFrame, names: Sequence[Hashable]) -> pd.DataFrame:
    for name in names:
        if name not in frame.columns:
            raise DataError(f"The data has no column {name!r}. {nearest(name, frame.columns)}")
    repeated = frame.columns[frame.columns.duplicated() & frame.columns.isin(names)].unique()
    if len(repeated):
        raise DataError(f"Several columns are called {listed(repeated)}. Give each its own name.")
    return frame[list(names)]


def column(frame: pd.DataFrame, given: Any, role: str, by_position: bool = False) -> pd.Series:
    """The column that `given` names or holds. A Series is aligned by its index."""
    if is_name(given):
        return select(frame, [given]).iloc[:, 0]
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if not isinstance(given, pd.Series):
        values = given.detach().cpu().numpy() if isinstance(given, torch.Tensor) else given
        shape = np.shape(values)
        if shape not in ((len(frame),), (len(frame), 1)):
            raise DataError(f"The {role} has shape {shape}, but the data has {len(frame)} rows.")
        return pd.Series(np.ravel(values) if len(shape) > 1 else values, frame.index, name=role)
    given = given.rename(given.name if isinstance(given.name, str) else role)
    if given.index.equals(frame.index) or (by_position and len(given) == len(frame)):
        return given.set_axis(frame.index)
    if (
        not given.index.is_unique
        or not frame.index.isin(given.index).all()
        or not frame.index.is_unique
    ):
        raise DataError(
            f"The {role} {given.name!r} ({len(given)} rows) cannot be aligned with the data "
            f"({len(frame)} rows): their indexes differ or repeat. Give them the same index or, "
            "if the rows are already in the same order, pass .to_numpy()."
        )
    return given.reindex(frame.index)


def resolve(
    data: Any, outcome: Any, treatment: Any, covariates: Any, weights: Any, cluster: Any
) -> Table:
    frame, bare = as_frame(data), not isinstance(data, pd.DataFrame | pd.Series)
    given = {"treatment": treatment, "outcome": outcome, "weights": weights, "cluster": cluster}
    indexes = [value.index for value in given.values() if isinstance(value, pd.Series)]
    if bare and not all(index.equals(indexes[0]) for index in indexes):
        raise DataError(
            "The outcome and the treatment have different indexes, and an array has none to "
            "align them by. Pass the covariates as a DataFrame."
        )
    if outcome is None or treatment is None:
        raise DataError("Both outcome= and treatment= are needed: column names, or arrays.")
    t, y, *extras = (
        None if value is None else column(frame, value, role, bare) for role, value in given.items()
    )
    assert t is not None and y is not None
    if is_name(outcome) and is_name(treatment) and outcome == treatment:
        raise DataError(f"Column {outcome!r} is both the outcome and the treatment.")
    names = covariate_names(frame.columns, covariates, given)
    design = _own_name(frame, weights, extras[0]), _own_name(frame, cluster, extras[1])
    return Table(select(frame, names), t, y, extras[0], extras[1], *design)


def _own_name(frame: pd.DataFrame, given: Any, values: pd.Series | None) -> Any:
    """The name of the column that was given, whether as "w" or as `df.w`."""
    if is_name(given):
        return plain(given) if isinstance(given, np.generic) else given
    own = values is not None and values.name in frame and values.equals(frame[values.name])
    return values.name if values is not None and own else None


def covariate_names(columns: Sequence[Hashable], covariates: Any, given: dict[str, Any]) -> list:
    named = {value: role for role, value in given.items() if is_name(value)}
    if covariates is None and {"outcome", "treatment"} & set(named.values()):
        raise DataError(
            "Say which columns are covariates: a list, or covariates='all'. Include only what "
            "was measured before the treatment."
        )
    if covariates is None or (isinstance(covariates, str) and covariates == "all"):
        covariates = [name for name in columns if name not in named]
    names = [covariates] if is_name(covariates) else list(covariates)
    names = list(dict.fromkeys(n.item() if isinstance(n, np.generic) else n for n in names))
    if not 0 < len(names) <= MOST_COVARIATES:
        raise DataError(f"There are {len(names):,} covariates; give 1 to {MOST_COVARIATES:,}.")
    for name in names:
        if not is_name(name):
            raise DataError(f"Column names must be text or whole numbers. Rename {name!r}.")
        if named.get(name) in ("outcome", "treatment"):
            raise DataError(f"The {named[name]} {name!r} is among the covariates. Remove it there.")
    return names
