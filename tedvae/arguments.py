"""From the arguments of a call on a fitted model to tensors. No `data` means the training rows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.cells import DataError, listed
from tedvae.data.identity import fingerprints, match
from tedvae.data.rows import Rows
from tedvae.data.schema import encode_weights
from tedvae.data.study import Study, cluster_codes, encode_study, with_copies
from tedvae.data.table import column
from tedvae.state import Fit


class UnknownValueWarning(UserWarning):
    """Some cells were unlike any in training, so their rows have wider intervals."""


def covariates(fit: Fit, data: Any) -> tuple[Tensor, pd.Index, dict[Any, int]]:
    """Encoded covariates, their index, and how many cells of each column were unknown."""
    if data is None:
        return fit.study.rows.x, fit.study.index, {}
    frame = fit.schema.frame(data)
    x = fit.schema.encode_x(frame)
    if fit.schema.absent(x)[: len(fit.schema.covariates)].any():
        _recognise(fit, x, frame.index)
    counts = zip(
        [*fit.schema.covariates, *fit.schema.carried], x.isinf().sum(0).tolist(), strict=True
    )
    unknown = {c.name: count for c, count in counts if count and not c.optional}
    if unknown:
        warnings.warn(
            "Some cells hold a category, or are missing, as none was in training: "
            f"{', '.join(f'{count:,} of {name!r}' for name, count in unknown.items())}. "
            "Their rows have wider intervals.",
            UnknownValueWarning,
            stacklevel=3,
        )
    return x, frame.index, unknown


def study(fit: Fit, data: Any, *, averaging: bool = True, **observed: Any) -> Study:
    """Rows with their treatment, outcome and design.

    `observed` may give the `outcome`, `treatment`, `weights` and `cluster` of new rows. The last
    two default to the fit's, and False does without. If they cannot be found, that is an error,
    but only for a call that is `averaging`.
    """
    for name in observed.keys() - {"outcome", "treatment", "weights", "cluster"}:
        raise TypeError(f"Unexpected argument {name!r}.")
    unweighted, unclustered = observed.get("weights") is False, observed.get("cluster") is False
    given = {name: v for name, v in observed.items() if v is not None and v is not False}
    if data is not None:
        new, lacking = _new_study(fit, data, given, unweighted, unclustered)
        if lacking and averaging:
            raise _lacks(fit, lacking[0])
        if unclustered or fit.schema.independent:
            return new
        return with_copies(new, expected=bool(fit.training and fit.training.copies))
    if given:
        raise TypeError(f"{listed(given)} describe new rows, so pass data as well.")
    own = fit.study
    if unweighted:
        own = replace(own, rows=own.rows._replace(weight=torch.ones_like(own.rows.weight)))
    return replace(own, clusters=None, copies=0) if unclustered else own


def _new_study(
    fit: Fit, data: Any, given: dict[str, Any], unweighted: bool, unclustered: bool
) -> tuple[Study, list[str]]:
    """The rows, and the parts of the fit's design that could not be found for them."""
    schema, frame = fit.schema, fit.schema.frame(data)
    wanted = {
        "weights": not unweighted and _weighted(fit),
        "cluster": not unclustered and fit.facts.clustered,
    }
    for role in wanted:
        if wanted[role] and _has(frame, getattr(schema, role)):
            given = {role: getattr(schema, role)} | given
    new = encode_study(schema, schema.observed(data, **given))
    new.source, sure = _recognise(fit, new.rows.x, new.index, new.rows)
    lacking = [role for role in wanted if wanted[role] and role not in given]
    if not sure:
        return new, lacking + ["propensity"] * any(n not in frame for n in schema.chance_columns)
    own = fit.study
    if "weights" in lacking:
        new.rows = new.rows._replace(weight=own.rows.weight[new.source])
    if "cluster" in lacking and own.clusters is not None:
        new.clusters = own.clusters[new.source]
    return new, []


def weights(fit: Fit, data: Any, weights: Any = None) -> Tensor:
    """Each row's weight in an average that needs only covariates. False does without."""
    if data is None:
        return study(fit, None, weights=weights).rows.population
    frame = fit.schema.frame(data)
    if weights is None and _has(frame, fit.schema.weights):
        weights = fit.schema.weights
    if weights is False or (weights is None and not _weighted(fit)):
        return torch.ones(len(frame), dtype=torch.float32)
    if weights is not None:
        return encode_weights(column(frame, weights, "weights", not isinstance(data, pd.DataFrame)))
    source, sure = _recognise(fit, fit.schema.encode_x(frame), frame.index)
    if not sure:
        raise _lacks(fit, "weights")
    return fit.study.rows.weight[source]


def _recognise(
    fit: Fit, x: Tensor, index: pd.Index, rows: Rows | None = None
) -> tuple[Tensor, bool]:
    """Each row's position in training, or -1; and whether all are training rows beyond doubt.

    If so, and `x` lacks the cluster, it is given theirs.
    """
    if fit.training is None:
        return torch.full((len(x),), -1), False
    own, absent = fit.study, fit.schema.absent(x)
    mine, theirs = [x[:, ~absent]], [own.rows.x[:, ~absent]]
    if rows is not None:
        mine, theirs = [*mine, rows.t, rows.y], [*theirs, own.rows.t, own.rows.y]
    source, sure = match(fingerprints(*mine), index, fingerprints(*theirs), own.index)
    if sure:
        x[:, absent] = own.rows.x[:, absent][source]
    return source, sure


def _weighted(fit: Fit) -> bool:
    return fit.schema.weights is not None or fit.facts.weighted


def _has(frame: pd.DataFrame, name: Any) -> bool:
    return name is not None and name in frame.columns


def _lacks(fit: Fit, role: str) -> DataError:
    if role == "propensity":
        return DataError(
            f"The chances of the arms are known by row, so these rows need the column "
            f"{listed(fit.schema.chance_columns)}."
        )
    name = getattr(fit.schema, role)
    problem = (
        f"was given its {role} as an array, and these are not all training rows"
        if name is None
        else f"has {role}={name!r}, and the data has no column {name!r}"
    )
    return DataError(
        f"The fit {problem}. Give these rows theirs with {role}=, or pass {role}=False to do "
        "without."
    )


def treatments(fit: Fit, given: Any, index: pd.Index) -> Tensor:
    """One arm or dose, or one per row, as the model's numbers for every row."""
    if np.ndim(given) == 0:
        return fit.schema.values([given]).expand(len(index))
    t = fit.schema.encode_t(column(pd.DataFrame(index=index), given, "treatment"))
    if t.isnan().any():
        raise DataError(f"No treatment is given for rows {listed(index[t.isnan().numpy()])}.")
    return t


def clusters(fit: Fit, data: Any, cluster: Any) -> Tensor | None:
    """The clusters of rows that need only covariates, found as `study` finds them."""
    if cluster is False:
        return None
    if data is None:
        return study(fit, None, cluster=cluster).clusters
    frame, name = fit.schema.frame(data), fit.schema.cluster
    if cluster is None and name is not None and name not in frame:
        raise DataError(
            f"The fit has cluster={name!r}, and the data has no column {name!r}. Give these rows "
            "theirs with cluster=, or pass cluster=False to do without."
        )
    if cluster is None and name is None:
        return (
            fit.training.clusters
            if fit.training and frame.index.equals(fit.training.index)
            else None
        )
    bare = not isinstance(data, pd.DataFrame)
    return cluster_codes(column(frame, name if cluster is None else cluster, "cluster", bare))
