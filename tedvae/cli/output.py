"""Write tables of results."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from tedvae.cli.files import PARQUET

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
SIGNED_NUMBER = re.compile(r" *[-+][$€£]?[\d.,' \xa0\u202f]*([eE][-+]?\d+)? ?[%$€£]? *")


def as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name or a label as a formula."""
    runs = isinstance(value, str) and FORMULA.match(value) and not SIGNED_NUMBER.fullmatch(value)
    return f"'{value}" if runs else value


def write(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """Write tables with the same columns to one CSV, TSV or Parquet file. Returns the rows."""
    count, writer = 0, None
    with path.open("wb") as file, ExitStack() as writers:
        for number, frame in enumerate(frames):
            frame, count = frame.reset_index(), count + len(frame)
            if path.suffix.lower() in PARQUET:
                import pyarrow.parquet

                table = pyarrow.Table.from_pandas(frame, writer.schema if writer else None, False)
                # Without pandas' notes, kept columns are read back as the input's would be.
                table = table.replace_schema_metadata()
                if writer is None:
                    writer = pyarrow.parquet.ParquetWriter(file, table.schema)
                    writers.enter_context(writer)
                writer.write_table(table)
            else:
                for name in (name for name in frame if frame[name].dtype.kind in "OU"):
                    # A list, because `map` would turn whole numbers beside a gap into floats.
                    cells = [as_text(cell) for cell in frame[name].tolist()]
                    frame[name] = pd.Series(cells, dtype=object)
                sep = "\t" if path.suffix.lower() == ".tsv" else ","
                frame.rename(columns=as_text).to_csv(
                    file, sep=sep, header=not number, index=False, encoding="utf-8"
                )
    return count
