"""Fit and score Parquet data sets that do not fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from tedvae.data.cells import DataError
from tedvae.data.rows import Rows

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
