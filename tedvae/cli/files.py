"""Read and write table files through pandas."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tedvae.data import streaming
from tedvae.data.cells import DataError, listed, nearest

CHUNK_ROWS = 100_000
TEXT = (".csv", ".tsv", ".tab", ".txt")
PARQUET = (".parquet", ".pq")
# As pandas has them, but for "None", which is often the name of an arm.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


@dataclass
class Source:
    """A file, with the options that say how it was saved."""

    path: Path
    sep: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    sheet: str | None = None
    date_format: str | None = None

    @property
    def kind(self) -> str:
        path = (
            self.path.with_suffix("")
            if self.path.suffix in (".gz", ".bz2", ".xz", ".zip")
            else self.path
        )
        return ".parquet" if self.path.is_dir() else path.suffix.lower()

    def chunks(
        self, needed: Sequence[str], rows: int | None = CHUNK_ROWS, text: Sequence[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """The table, `rows` at a time, indexed by row number from 1. Empty rows are dropped.

        The columns `text` are kept exactly as they were written.
        """
        if not self.path.exists():
            raise FileNotFoundError(f"There is no file {self.path}.")
        done = 0
        try:
            for frame in self._read(needed, rows, text):
                frame.index = pd.RangeIndex(done + 1, done + 1 + len(frame), name="row")
                done += len(frame)
                yield self._tidy(frame)
        except UnicodeError as error:
            raise DataError(
                f"{self.path} is not {self.encoding} text. Save it as UTF-8, or pass --encoding, "
                "such as cp1252 or utf-16."
            ) from error
        except (pd.errors.ParserError, pd.errors.EmptyDataError, pd.errors.ParserWarning) as error:
            raise DataError(
                f"{self.path} is not a table with the same cells on each line "
                f"({str(error).strip()}). "
                "Pass --sep for another separator, or --skip-rows for a title above the header."
            ) from error

    def _read(
        self, needed: Sequence[str], rows: int | None, text: Sequence[str]
    ) -> Iterator[pd.DataFrame]:
        numbers = {"decimal": self.decimal, "thousands": self.thousands}
        cells: dict[str, Any] = {"keep_default_na": False, "skiprows": self.skip_rows}
        if self.kind in TEXT:
            sep = (self.sep or ("\t" if self.kind in (".tsv", ".tab") else ",")).replace(
                "\\t", "\t"
            )
            options = cells | {"sep": sep, "encoding": self.encoding, "skipinitialspace": True}
            header = pd.read_csv(self.path, header=None, nrows=1, dtype=str, **options).iloc[0]
            names = self._names(header, needed)
            options |= {
                "header": 0,
                "names": names,
                "index_col": False,
                "dtype": dict.fromkeys(text, str),
            }
            options["na_values"] = {name: [""] if name in text else MISSING for name in names}
            with pd.read_csv(
                self.path, chunksize=rows, iterator=True, low_memory=False, **options, **numbers
            ) as reader:
                while (frame := _next_chunk(reader)) is not None:
                    yield frame
        elif self.kind in (".xlsx", ".xlsm"):
            frame = pd.read_excel(
                self.path,
                self.sheet or 0,
                header=None,
                dtype=object,
                na_values=MISSING,
                **cells,
                **numbers,
            )
            if frame.empty:
                raise DataError(f"The sheet in {self.path} is empty. Name another with --sheet.")
            names = self._names(frame.iloc[0], needed)
            yield frame.iloc[1:].set_axis(names, axis=1).infer_objects()
        elif self.kind == ".dta":
            frame = pd.read_stata(self.path)
            yield frame.set_axis(self._names(frame.columns, needed), axis=1)
        elif self.kind in PARQUET:
            dataset = streaming.open_dataset(self.path)
            names = self._names(dataset.schema.names, needed)
            yield from (frame.set_axis(names, axis=1) for frame in streaming.frames(dataset))
        else:
            raise DataError(
                f"Cannot read {self.path}: use a .csv, .tsv, .parquet, .xlsx or .dta file."
            )

    def _names(self, header: Iterable[Any], needed: Sequence[str]) -> list[str]:
        names = [
            f"Unnamed: {i}" if pd.isna(name) or not str(name).strip() else str(name).strip()
            for i, name in enumerate(header)
        ]
        for name in (name for name in needed if name not in names):
            inside = (
                re.search(r"[;|\t,]", names[0])
                if name in "".join(names) and self.kind in TEXT
                else None
            )
            if inside:
                hint = f"Its cells seem to be separated by {inside[0]!r}: pass --sep {inside[0]!r}"
                hint += ", and --decimal ',' if it has decimal commas." if inside[0] == ";" else "."
            elif sum(not other.startswith("Unnamed: ") for other in names) <= 2:
                hint = (
                    f"Its first row is {names[0]!r}. If that is a title, pass --skip-rows with "
                    "the number of lines above the header."
                )
            else:
                hint = nearest(name, names)
            raise DataError(f"{self.path} has no column {name!r}. {hint}")
        if repeated := {name for name in names if names.count(name) > 1}:
            raise DataError(
                f"Several columns of {self.path} are called {listed(sorted(repeated))}. "
                "Rename them."
            )
        return names

    def _tidy(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.dropna(how="all")
        for name in frame.columns:
            values = frame[name]
            if values.dtype.kind != "O" or isinstance(values.dtype, pd.CategoricalDtype):
                continue
            if self.date_format:
                dates = pd.to_datetime(values, format=self.date_format, errors="coerce")
                if dates.count() == values.count() > 0:
                    frame[name] = dates
            # One "NA" makes pandas keep a whole column as text, with its decimal commas.
            if self.thousands or self.decimal != ".":
                frame[name] = frame[name].map(self._as_number, na_action="ignore")
        return frame

    def _as_number(self, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if not self.thousands and re.fullmatch(r"\s*-?\d{1,3}(\.\d{3})+\s*", cell):
            raise DataError(
                f"{self.path} has decimal commas, but also {cell!r}. If that point separates "
                "thousands, pass --thousands '.'"
            )
        plain = cell.strip().replace(self.thousands or "\0", "").replace(self.decimal, ".")
        return plain if re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?", plain) else cell


def _next_chunk(reader: Iterator[pd.DataFrame]) -> pd.DataFrame | None:
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop cells
        return next(reader, None)


def as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name or a label as a formula."""
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def write(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """Write tables with the same columns to one CSV, TSV or Parquet file. Returns the rows."""
    count, writer = 0, None
    with path.open("wb") as file:
        for number, frame in enumerate(frames):
            frame, count = frame.reset_index(), count + len(frame)
            if path.suffix.lower() in PARQUET:
                import pyarrow.parquet

                table = pyarrow.Table.from_pandas(frame, writer.schema if writer else None, False)
                writer = writer or pyarrow.parquet.ParquetWriter(file, table.schema)
                writer.write_table(table)
            else:
                for name in (name for name in frame if frame[name].dtype.kind == "O"):
                    frame[name] = frame[name].map(as_text)
                sep, encoding = "\t" if path.suffix.lower() == ".tsv" else ",", "utf-8"
                frame.rename(columns=as_text).to_csv(
                    file, sep=sep, header=not number, index=False, encoding=encoding
                )
        if writer:
            writer.close()
    return count
