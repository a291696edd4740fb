"""Find the columns that a call refers to, in a DataFrame or in arrays."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from tedvae.data.cells import DataError, listed, nearest

MOST_COVARIATES = 2000


class Table(NamedTuple):
    """The parts of a study, on one index."""

    x: pd.DataFrame  # the covariates and the carried columns
    t: pd.Series
    y: pd.Series
    weights: pd.Series | None
    cluster: pd.Series | None
    weights_name: Any = None  # if they are a column of the data
    cluster_name: Any = None
    covariates: Sequence[Any] = ()
    named: bool = False  # whether the user listed the covariates
    carried: Sequence[Any] = ()


def is_name(value: Any) -> bool:
    return isinstance(value, str | int | np.integer) and not isinstance(value, bool)


def as_frame(data: Any, names: Sequence[Hashable] | None = None) -> pd.DataFrame:
    """A DataFrame as it is. The columns of an array are called `names`, or x0, x1 and so on."""
    if isinstance(data, pd.DataFrame):
        if data.columns.nlevels > 1:
            raise DataError(
                f"The columns have {data.columns.nlevels} levels, as in {data.columns[0]}. Give "
                "each one name: df.columns = ['_'.join(map(str, name)) for name in df.columns]."
            )
        return data
    if isinstance(data, pd.Series) and names is not None and _is_row(data, names):
        return data.to_frame().T.infer_objects()
    if isinstance(data, dict) and all(np.ndim(value) == 0 for value in data.values()):
        return pd.DataFrame([data])
    if isinstance(data, pd.Series | dict) or (isinstance(data, np.ndarray) and data.dtype.names):
        return pd.DataFrame(np.atleast_1d(data) if isinstance(data, np.ndarray) else data)
    if hasattr(data, "column_names") and hasattr(data, "cast"):  # Arrow
        return data.to_pandas(integer_object_nulls=True)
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


def _is_row(data: pd.Series, names: Sequence[Hashable]) -> bool:
    """Whether it is a row such as `df.iloc[0]`, and not the only covariate."""
    return list(names) != [data.name] and bool(data.index.isin(names).any())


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
        several = len(shape) == 2 and shape[0] == len(frame) and shape[1] > 1
        listing = len(shape) == 1 and 0 < shape[0] != len(frame)
        if several or (listing and all(isinstance(v, str) and v in frame for v in values)):
            raise DataError(
                f"The {role} must be one column, as a name or an array, not "
                f"{f'{shape[1]} columns' if several else f'the list {listed(values)}'}. "
                "Make one call for each."
            )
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
    data: Any,
    outcome: Any,
    treatment: Any,
    covariates: Any,
    weights: Any,
    cluster: Any,
    carried: Sequence[Any] = (),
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
    if is_name(outcome) and outcome in carried:
        raise DataError(
            f"An extension, the likelihood or propensity= reads the outcome {outcome!r}. Name "
            "another column there."
        )
    carried = [name for name in carried if name != t.name]
    names = covariate_names(frame.columns, covariates, given, carried)
    read = list(dict.fromkeys([*names, *carried]))
    x, named = select(frame, read), not takes_all(covariates)
    if not named:
        x = x[[name for name in frame.columns if name in x]]  # the order of a later array
    design = own_name(frame, weights, extras[0]), own_name(frame, cluster, extras[1])
    return Table(x, t, y, extras[0], extras[1], *design, names, named, carried)


def own_name(frame: pd.DataFrame, given: Any, values: pd.Series | None) -> Any:
    """The name of the column that was given, whether as "w", as `df.w` or as its values."""
    if values is None or is_name(given):
        return given.item() if isinstance(given, np.generic) else given
    same = (name for name, other in frame.items() if values.equals(other))
    return next((name for name in same if values.nunique() > 1), None)


def takes_all(covariates: Any) -> bool:
    return covariates is None or (isinstance(covariates, str) and covariates == "all")


def covariate_names(
    columns: Sequence[Hashable], covariates: Any, given: dict[str, Any], carried: Sequence[Any] = ()
) -> list:
    named = {value: role for role, value in given.items() if is_name(value)}
    if covariates is None and {"outcome", "treatment"} & set(named.values()):
        raise DataError(
            "Say which columns are covariates: a list, or covariates='all'. Include only what "
            "was measured before the treatment."
        )
    if takes_all(covariates):
        covariates = [name for name in columns if name not in named and name not in carried]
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
