"""Open Parquet data sets, and read them a batch at a time."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tedvae.data.cells import DataError

BATCH_ROWS = 65_536
WHOLE_PARTITION = re.compile(r"0|-?[1-9]\d{0,17}|__HIVE_DEFAULT_PARTITION__")


def is_dataset(data: Any) -> bool:
    return isinstance(data, str | Path) or hasattr(type(data), "scanner")


def open_dataset(data: Any) -> Any:
    """A path's files in their natural order, with column types that hold every file's values."""
    import pyarrow
    import pyarrow.dataset

    if not isinstance(data, str | Path):
        return data
    try:
        found = pyarrow.dataset.dataset(data, format="parquet")
        schemas = [fragment.physical_schema for fragment in found.get_fragments()]
    except pyarrow.ArrowInvalid as error:
        raise DataError(f"{data} is not Parquet. Read other files with pandas first.") from error
    if not schemas:
        raise DataError(f"{data} holds no Parquet files.")
    try:
        stored = pyarrow.unify_schemas(schemas, promote_options="permissive")
    except (pyarrow.ArrowInvalid, pyarrow.ArrowTypeError) as error:
        raise DataError(f"The files of {data} disagree: {error}. Give it one type.") from error
    base = Path(data).as_posix().split("://")[-1]
    folders = [file.partition(base)[2] for file in found.files]
    keys = pyarrow.schema(
        (name, kind) for name, kind in _partition_types(folders).items() if name not in stored.names
    )
    return pyarrow.dataset.dataset(
        sorted(found.files, key=_natural),
        pyarrow.unify_schemas([stored, keys]),
        "parquet",
        found.filesystem,
        pyarrow.dataset.partitioning(keys, flavor="hive"),
    )


def _partition_types(paths: list[str]) -> dict[str, str]:
    """A key is a number only if no digit is lost by that: site=007 stays text."""
    kinds: dict[str, str] = {}
    for path in paths:
        for name, value in re.findall(r"([^/=]+)=([^/]*)/", path):
            whole = kinds.get(name) != "string" and WHOLE_PARTITION.fullmatch(value)
            kinds[name] = "int64" if whole else "string"
    return kinds


def _natural(path: str) -> list[Any]:
    """Sorts part.2 before part.10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", path))]


def index_columns(dataset: Any) -> list[str]:
    """The stored columns that were a DataFrame's index."""
    saved = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    return [n for n in dataset.schema.names if n in saved or n.startswith("__index_level_")]


def frames(dataset: Any, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
    """The data set a batch at a time, indexed by row number."""
    done = 0
    options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    for batch in dataset.to_batches(columns=columns, batch_size=BATCH_ROWS, **options):
        yield as_pandas(batch).set_axis(pd.RangeIndex(done, done + len(batch)))
        done += len(batch)


def as_pandas(table: Any) -> pd.DataFrame:
    """An Arrow table or batch. Long integers with gaps stay integers: floats would round them."""
    frame = table.to_pandas(ignore_metadata=True)
    for position, values in enumerate(table.columns):
        dtype = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}.get(str(values.type))
        if dtype is not None and values.null_count:
            frame.isetitem(position, dtype.__from_arrow__(values))
    return frame
