"""From the arguments of a call on a fitted model to tensors. No `data` means the training rows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.cells import DataError, listed, nearest
from tedvae.data.study import Study, encode_study
from tedvae.data.table import column, is_name
from tedvae.state import Fit


class UnknownValueWarning(UserWarning):
    """Some cells were unlike any in training, so their rows have wider intervals."""


def covariates(fit: Fit, data: Any) -> tuple[Tensor, pd.Index, dict[Any, int]]:
    """Encoded covariates, their index, and how many cells of each column were unknown."""
    if data is None:
        return fit.study.rows.x, fit.study.index, {}
    frame = fit.schema.frame(data)
    x = fit.schema.encode_x(frame)
    counts = zip(fit.schema.names, x.isinf().sum(0).tolist(), strict=True)
    unknown = {name: count for name, count in counts if count}
    if unknown:
        warnings.warn(
            "Some cells hold a category, or are missing, as none was in training: "
            f"{', '.join(f'{count:,} of {name!r}' for name, count in unknown.items())}. "
            "Their rows have wider intervals.",
            UnknownValueWarning,
            stacklevel=3,
        )
    return x, frame.index, unknown


def study(fit: Fit, data: Any, **observed: Any) -> Study:
    """`observed` may give the `outcome`, `treatment`, `weights` and `cluster` of new rows."""
    for name in observed.keys() - {"outcome", "treatment", "weights", "cluster"}:
        raise TypeError(f"Unexpected argument {name!r}.")
    if data is None:
        if any(value is not None for value in observed.values()):
            raise TypeError(f"{listed(observed)} describe new rows, so pass data as well.")
        return fit.study
    new = encode_study(fit.schema, fit.schema.observed(data, **observed))
    # The training table, passed again, still has its weights and clusters.
    own = fit.study.rows
    same = fit.trained_on(new) and all(
        torch.equal(new.rows[i].nan_to_num(), own[i].nan_to_num()) for i in (1, 2)
    )
    if same and observed.get("weights") is None and observed.get("cluster") is None:
        return Study(own, new.index, fit.study.clusters, new.total)
    return new


def subgroups(fit: Fit, data: Any, rows: Study, by: Any) -> tuple[np.ndarray, pd.Index]:
    """Each row's subgroup as a code, and the subgroups' labels."""
    frame = fit.schema.decode_x(rows.rows.x, rows.index) if data is None else fit.schema.frame(data)
    keys = by if isinstance(by, list) and len(by) != len(frame) else [by]
    for name in filter(is_name, keys):
        if name not in frame:
            raise DataError(
                f"by={name!r} is no covariate. {nearest(name, frame.columns)} "
                "For another column, pass the Series itself."
            )
    columns = [column(frame, key, "subgroup") for key in keys]
    grouped = frame.groupby(columns, dropna=False, observed=True)
    return grouped.ngroup().to_numpy(copy=True), grouped.size().index


def treatments(fit: Fit, given: Any, index: pd.Index) -> Tensor:
    """One arm or dose, or one per row, as the model's numbers for every row."""
    if np.ndim(given) == 0:
        return fit.schema.values([given]).expand(len(index))
    t = fit.schema.encode_t(column(pd.DataFrame(index=index), given, "treatment"))
    if t.isnan().any():
        raise DataError(f"No treatment is given for rows {listed(index[t.isnan().numpy()])}.")
    return t
