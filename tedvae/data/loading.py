"""From the arguments of `fit` to a schema and encoded rows, in memory or on disk."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from tedvae.data.cells import DataError
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema
from tedvae.data.streaming import OnDisk, frames, is_dataset, open_dataset
from tedvae.data.study import Study, encode_study, with_copies
from tedvae.data.table import covariate_names, is_name, resolve, select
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
    **given: Any,
) -> Iterator[tuple[Schema, Study, OnDisk | None]]:
    """`given` holds the outcome, the treatment, the weights and the cluster."""

    def in_memory(frame: Any) -> tuple[Schema, Study, None]:
        table = resolve(frame, covariates=covariates, **given)
        with isolated():
            schema = Schema.learn(table, control, settings, categorical, roles)
            return schema, with_copies(encode_study(schema, table)), None

    if not is_dataset(data):
        yield in_memory(data)
        return
    dataset = open_dataset(data)
    for role, name in given.items():
        if name is not None and not is_name(name):
            raise DataError(f"With a Parquet data set, the {role} must be a column's name.")
    stored = [name for name in dataset.schema.names if not name.startswith("__index_level_")]
    covariates = covariate_names(stored, covariates, given)
    columns = list(
        dict.fromkeys([*covariates, *(name for name in given.values() if name is not None)])
    )
    select(pd.DataFrame(columns=stored), columns)

    total, rng = dataset.count_rows(), np.random.default_rng(0)
    if total * len(columns) <= SHARD_CELLS or total <= KEPT_ROWS or given["cluster"] is not None:
        # Clusters must be seen whole, so they are read into memory.
        whole = dataset.to_table(columns=columns).to_pandas(ignore_metadata=True)
        yield in_memory(whole)
        return

    sample = pd.concat(
        part[rng.random(len(part)) < KEPT_ROWS / total] for part in frames(dataset, columns)
    )
    table = resolve(sample, covariates=covariates, **given)
    schema = Schema.learn(table, control, settings, categorical, roles)
    study = Study(_known(schema.encode(table)), sample.index, None, total)
    del sample, table
    with tempfile.TemporaryDirectory(prefix="tedvae-") as folder:
        count = min(math.ceil(total * len(columns) / SHARD_CELLS), total // 4096 + 1)
        shards = OnDisk(Path(folder), [0] * count)
        for part in frames(dataset, columns):
            shards.add(_known(schema.encode(resolve(part, covariates=covariates, **given))), rng)
        yield schema, study, shards


def _known(rows: Rows) -> Rows:
    """A category too rare to be in the sample counts as missing."""
    return rows._replace(x=rows.x.where(~rows.x.isinf(), torch.nan))
