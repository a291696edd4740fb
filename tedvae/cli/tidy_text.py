"""Read the cells of a tidy CSV file with Arrow, ten times as fast as pandas reads them as text."""

from pathlib import Path
from typing import Any

import pandas as pd

MOST_BYTES = 64 * 2**20  # it is read whole


def read(path: Path, sep: str, names: list[Any]) -> pd.DataFrame | None:
    """The rows below the header of a UTF-8 file; or None, if pandas might read them otherwise."""
    try:
        import pyarrow
        from pyarrow import csv
    except ImportError:
        return None
    if len(sep.encode()) > 1 or len(names) < 2 or path.stat().st_size > MOST_BYTES:
        return None
    content = path.read_bytes()
    untidy = (f"{sep} ".encode(), b"\n ", b"\r ", b"\0")
    if content.count(b'"') % 2 or any(mark in content for mark in untidy):
        return None
    places = [str(place) for place in range(len(names))]
    try:
        table = csv.read_csv(
            pyarrow.BufferReader(content),
            csv.ReadOptions(column_names=places, use_threads=False),
            csv.ParseOptions(delimiter=sep, newlines_in_values=True),
            csv.ConvertOptions(
                column_types=dict.fromkeys(places, pyarrow.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    return table[1:].to_pandas(types_mapper=lambda _: pd.StringDtype()).set_axis(names, axis=1)
