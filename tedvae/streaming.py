"""Fit and score Parquet data sets that do not fit in memory."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from tedvae.fit import Fit, Study
from tedvae.fitting import fit_study, fit_table
from tedvae.rows import Rows
from tedvae.schema import Schema
from tedvae.schema.cells import DataError
from tedvae.schema.table import covariate_names, is_name, resolve, select
from tedvae.settings import Settings

SHARD_CELLS = 10_000_000
KEPT_ROWS = 200_000
BATCH_ROWS = 65_536


def is_dataset(data: Any) -> bool:
    return isinstance(data, str | Path) or hasattr(data, "scanner")


def open_dataset(data: Any) -> Any:
    import pyarrow.dataset

    if not isinstance(data, str | Path):
        return data
    try:
        return pyarrow.dataset.dataset(data, format="parquet", partitioning="hive")
    except pyarrow.ArrowInvalid as error:
        raise DataError(f"{data} is not Parquet. Read other files with pandas first.") from error


def frames(dataset: Any, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
    """The data set a batch at a time, indexed by row number."""
    done = 0
    options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    for batch in dataset.to_batches(columns=columns, batch_size=BATCH_ROWS, **options):
        frame = batch.to_pandas(ignore_metadata=True)
        yield frame.set_axis(pd.RangeIndex(done, done + len(frame)))
        done += len(frame)


@dataclass
class OnDisk:
    """Encoded rows, dealt at random into files: any order in the source is gone."""

    folder: Path
    sizes: list[int]

    def add(self, rows: Rows, rng: np.random.Generator) -> None:
        table = torch.column_stack(list(rows)).numpy()[rng.permutation(len(rows.x))]
        for number, part in zip(
            rng.permutation(len(self.sizes)), np.array_split(table, len(self.sizes)), strict=True
        ):
            with (self.folder / str(number)).open("ab") as file:
                part.tofile(file)
            self.sizes[number] += len(part)

    def load(self, number: int) -> Rows:
        table = np.fromfile(self.folder / str(number), np.float32).reshape(self.sizes[number], -1)
        return Rows(torch.from_numpy(table[:, :-3]), *torch.from_numpy(table[:, -3:].T))


def fit_dataset(
    settings: Settings,
    data: Any,
    covariates: Any,
    control: Any,
    checkpoint: Path | None,
    **given: Any,
) -> Fit:
    """`given` names the outcome, the treatment, the weights and the cluster."""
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
        return fit_table(
            settings, resolve(whole, covariates=covariates, **given), control, checkpoint
        )

    sample = pd.concat(
        part[rng.random(len(part)) < KEPT_ROWS / total] for part in frames(dataset, columns)
    )
    table = resolve(sample, covariates=covariates, **given)
    schema = Schema.learn(table, control, settings)
    study = Study(_known(schema.encode(table)), sample.index, None, total)
    del sample, table
    with tempfile.TemporaryDirectory(prefix="tedvae-") as folder:
        count = min(math.ceil(total * len(columns) / SHARD_CELLS), total // 4096 + 1)
        shards = OnDisk(Path(folder), [0] * count)
        for part in frames(dataset, columns):
            shards.add(_known(schema.encode(resolve(part, covariates=covariates, **given))), rng)
        return fit_study(settings, schema, study, shards, checkpoint)


def _known(rows: Rows) -> Rows:
    """A category too rare to be in the sample counts as missing."""
    return rows._replace(x=rows.x.where(~rows.x.isinf(), torch.nan))
