"""From the arguments of `fit` to a schema and encoded rows, in memory or on disk."""

import math
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tedvae.data import streaming
from tedvae.data.arms import MOST_ARMS
from tedvae.data.cells import DataError, DataWarning
from tedvae.data.covariates import MOST_CATEGORIES, TREATED_WHOLE
from tedvae.data.propensity import column_names, warn_of_mismatch
from tedvae.data.proxies import among, declared_groups
from tedvae.data.rows import known
from tedvae.data.schema import Schema
from tedvae.data.shards import OnDisk
from tedvae.data.study import Study, encode_study, with_copies
from tedvae.data.table import (
    Table,
    as_frame,
    column,
    covariate_names,
    is_name,
    own_name,
    resolve,
    select,
    takes_all,
)
from tedvae.isolation import isolated
from tedvae.settings import Settings

SHARD_CELLS = 10_000_000
KEPT_ROWS = 200_000


@contextmanager
def loaded(
    settings: Settings,
    data: Any,
    covariates: Any,
    control: Any,
    categorical: Any,
    roles: Any,
    propensity: Any = None,
    proxies: Any = None,
    reliability: Any = None,
    **given: Any,
) -> Iterator[tuple[Schema, Study, OnDisk | None]]:
    """`given` holds the outcome, the treatment, the weights and the cluster."""
    independent = given["cluster"] is False
    given = {role: None if value is False else value for role, value in given.items()}

    propensity, apart = _named(data, propensity)
    carried = [*settings.carried_columns, *column_names(propensity if apart is None else None)]
    groups, stated = declared_groups(proxies, reliability)
    covariates = among(covariates, groups)

    def as_table(frame: Any) -> Table:
        table = resolve(frame, covariates=covariates, carried=carried, **given)
        if apart is None:
            return table
        return table._replace(x=pd.concat([table.x, apart.set_axis(table.x.index)], axis=1))

    def learn(table: Table, kept: Table) -> tuple[Schema, Study]:
        with isolated():
            schema = Schema.learn(table, control, settings, categorical, roles, propensity)
            schema.proxies, schema.reliability = groups, stated
            schema.declare_proxies(table, settings)
            schema.independent, study = independent, encode_study(schema, kept)
            _report_left_out(schema, table)
            study = study if independent else with_copies(study)
            if schema.kind.known:
                warn_of_mismatch(schema.kind.known, schema.arms, study.rows, study.clusters)
            return schema, study

    if streaming.is_dataset(data):
        dataset = streaming.open_dataset(data)
        columns = _columns(dataset, covariates, carried, given)
        total = dataset.count_rows()
        # Clusters must be seen whole, so they are read into memory.
        if total * len(columns) > SHARD_CELLS and total > KEPT_ROWS and given["cluster"] is None:
            rng = np.random.default_rng(0)
            labelled = [] if categorical is None else np.atleast_1d(categorical).tolist()
            labelled += list(settings.covariate_likelihoods or ())
            parts = streaming.frames(dataset, columns)
            sample, rare = _survey(parts, KEPT_ROWS / total, labelled, given["treatment"], rng)
            schema, study = learn(as_table(pd.concat([sample, rare])), as_table(sample))
            study.total = total
            del sample, rare
            with tempfile.TemporaryDirectory(prefix="tedvae-") as folder:
                count = min(math.ceil(total * len(columns) / SHARD_CELLS), total // 4096 + 1)
                shards = OnDisk(Path(folder), [0] * count)
                for part in streaming.frames(dataset, columns):
                    rows = schema.encode(as_table(part))
                    schema.count_missing(rows.x)
                    shards.add(rows._replace(x=known(rows.x)), rng)
                yield schema, study, shards
            return
        data = streaming.as_pandas(dataset.to_table(columns=columns))
    table = as_table(data)
    schema, study = learn(table, table)
    schema.count_missing(study.rows.x)
    del data, table
    yield schema, study, None


def _named(data: Any, propensity: Any) -> tuple[Any, pd.Series | None]:
    """Chances that came as an array get a name. If they are no column yet, they are returned."""
    if isinstance(propensity, Mapping) or np.ndim(propensity) == 0:
        return propensity, None
    if streaming.is_dataset(data):
        raise DataError("With a Parquet data set, the propensity must be a column's name.")
    frame = as_frame(data)
    values = column(frame, propensity, "propensity", not isinstance(data, pd.DataFrame))
    if isinstance(name := own_name(frame, propensity, values), str):
        return name, None
    name = "(propensity)" if "propensity" in frame else "propensity"
    return name, values.rename(name)


def _report_left_out(schema: Schema, table: Table) -> None:
    """One warning. The cluster of a trial that randomised it is no loss, unless it was named."""
    lost = [
        f"{name!r} ({reason})"
        for name, reason in schema.left_out
        if name in table.covariates or reason != TREATED_WHOLE
    ]
    if lost:
        warnings.warn(
            f"Not adjusted for: {'; '.join(lost)}. "
            "fit.columns() shows how each column was read. List the covariates to choose them.",
            DataWarning,
            stacklevel=6,
        )


def _columns(dataset: Any, covariates: Any, carried: list[Any], given: dict[str, Any]) -> list[Any]:
    """The stored columns that a fit reads."""
    for role, name in given.items():
        if name is not None and not is_name(name):
            raise DataError(f"With a Parquet data set, the {role} must be a column's name.")
    stored, index = dataset.schema.names, streaming.index_columns(dataset)
    offered = [name for name in stored if name not in index]
    names = covariate_names(offered, covariates, given, carried)
    wanted = [*names, *carried, *(name for name in given.values() if name is not None)]
    columns = select(pd.DataFrame(columns=stored), list(dict.fromkeys(wanted))).columns.tolist()
    return [name for name in stored if name in columns] if takes_all(covariates) else columns


def _survey(
    parts: Iterator[pd.DataFrame],
    share: float,
    labelled: list[Any],
    treatment: Any,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A random sample; and other rows that show each level, each gap and the range of a dose."""
    sample, rare = [], []
    seen: dict[Any, set[Any]] = {}
    gapped: set[Any] = set()
    for part in filter(len, parts):
        rows: set[Any] = set()
        for name, values in part.items():
            amounts = values.dtype.kind in "iufmM" and name not in labelled
            levels = seen.setdefault(name, set())
            room = (MOST_ARMS if amounts else MOST_CATEGORIES) + 1 - len(levels)
            if room > 0:
                first = values.dropna().drop_duplicates()
                first = first[~first.isin(levels)].iloc[:room]
                levels.update(first)
                rows.update(first.index)
            if name not in gapped and values.hasnans:
                gapped.add(name)
                rows.add(values.isna().idxmax())
            if name == treatment and amounts and values.count():
                rows.update([values.idxmin(), values.idxmax()])
        chosen = rng.random(len(part)) < share
        sample.append(part[chosen])
        rare.append(part[~chosen & part.index.isin(rows)])
    return pd.concat(sample), pd.concat(rare)
