"""Read table files through pandas."""

import datetime as dt
import hashlib
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tedvae.cli import stata, tidy_text
from tedvae.cli.spelling import Spelling
from tedvae.cli.totals import Totals
from tedvae.data import streaming
from tedvae.data.cells import DataError, listed, nearest

CHUNK_ROWS = 100_000
TEXT = (".csv", ".tsv", ".tab", ".txt")
EXCEL = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")


class Chunk(NamedTuple):
    """Rows of a file, indexed by their number from 1."""

    values: pd.DataFrame  # for the model
    kept: pd.DataFrame  # for the output, as they were written


@dataclass
class Source:
    """A file, with the options that say how it was saved."""

    path: Path
    sep: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    sheet: str | None = None
    spelling: Spelling = field(default_factory=Spelling)
    use_labels: stata.Choice = stata.all_labelled

    def __post_init__(self) -> None:
        if not self.path.exists():
            raise FileNotFoundError(f"There is no file {self.path}.")

    @property
    def kind(self) -> str:
        packed = self.path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip")
        path = self.path.with_suffix("") if packed else self.path
        return ".parquet" if self.path.is_dir() else path.suffix.lower()

    def digest(self) -> str:
        """It changes when the data does."""
        digest = hashlib.sha256()
        for name in streaming.open_dataset(self.path).files if self.path.is_dir() else [self.path]:
            with open(name, "rb") as file:
                digest.update(f"{name}{hashlib.file_digest(file, 'sha256').hexdigest()}".encode())
        return digest.hexdigest()

    def dataset(self, needed: Sequence[Any], exclude: Sequence[str] = ()) -> Any:
        """A Parquet file or folder, unread."""
        dataset = streaming.open_dataset(self.path)
        schema = dataset.schema
        for name in (name for name in [*needed, *exclude] if name not in schema.names):
            raise DataError(f"{self.path} has no column {name!r}. {nearest(name, schema.names)}")
        for name in exclude:
            schema = schema.remove(schema.names.index(name))
        return dataset.replace_schema(schema) if exclude else dataset

    def whole(
        self, needed: Sequence[Any], keep: Sequence[str], exclude: Sequence[str] | None
    ) -> Chunk:
        """The columns `needed`; or, if `exclude` is a list, all columns but those."""
        chunks = list(self._chunks(needed, keep, exclude, None))
        if not chunks or chunks[0].values.empty:
            raise DataError(f"{self.path} has no rows.")
        return chunks[0]

    def chunks(
        self, needed: Sequence[Any], keep: Sequence[str] = (), optional: Sequence[Any] = ()
    ) -> Iterator[Chunk]:
        """The columns `needed`, and those of `optional` that the file has."""
        if self.kind in PARQUET:
            stored = self.dataset(()).schema.names
            return self._parquet([*needed, *(n for n in optional if n in stored)], list(keep))
        return self._chunks(needed, keep, None, CHUNK_ROWS, optional)

    def _parquet(self, needed: list[Any], keep: list[str]) -> Iterator[Chunk]:
        import pyarrow

        dataset = self.dataset([*needed, *keep])
        # Kept columns stay in Arrow's types: numpy's would turn whole numbers with a gap to floats.
        batches = dataset.to_batches(columns=keep, use_threads=False, fragment_readahead=0)
        waiting = pyarrow.schema([dataset.schema.field(name) for name in keep]).empty_table()
        for frame in streaming.frames(dataset, needed):
            index = pd.RangeIndex(len(frame), name="row") + (
                frame.index[0] + 1 if len(frame) else 0
            )
            while keep and len(waiting) < len(frame):
                waiting = pyarrow.concat_tables([waiting, pyarrow.table(next(batches))])
            kept = {
                name: pd.arrays.ArrowExtensionArray(waiting[name][: len(frame)]) for name in keep
            }
            waiting = waiting[len(frame) :]
            yield Chunk(frame.set_axis(index), pd.DataFrame(kept, index))

    def _chunks(
        self,
        needed: Sequence[Any],
        keep: Sequence[str],
        exclude: Sequence[str] | None,
        rows: int | None,
        optional: Sequence[Any] = (),
    ) -> Iterator[Chunk]:
        done, totals = 0, Totals(self.path)
        others_used = exclude is not None or bool(optional)
        for frame in self._read([*needed, *keep, *(exclude or [])], rows, others_used):
            frame = frame.rename(columns={str(name).strip(): name for name in optional})
            frame.index = pd.RangeIndex(done + 1, done + 1 + len(frame), name="row")
            done += len(frame)
            frame = frame.dropna(how="all")
            used = list(dict.fromkeys([*needed, *(name for name in optional if name in frame)]))
            if exclude is not None:
                # A separator at the end of each line makes a column with no name and no cells.
                unnamed = frame.columns.str.startswith("Unnamed: ") & frame.isna().all().to_numpy()
                used = [name for name in frame.columns[~unnamed] if name not in exclude]
            values = pd.DataFrame({n: self.spelling.read(frame[n]) for n in used}, frame.index)
            if self.kind != ".dta":
                totals.check(frame, values)
            kept = frame[list(keep)]
            if self.kind == ".dta":
                kept = kept.astype({name: "Int64" for name in keep if _is_whole(kept[name])})
            elif self.kind in EXCEL:
                kept = kept.map(_shown, na_action="ignore").astype("string")
            yield Chunk(values, kept)
        totals.finish()

    def _read(
        self, needed: Sequence[Any], rows: int | None, others_used: bool
    ) -> Iterator[pd.DataFrame]:
        """Cells as they were written. Only an empty one is missing."""
        cells: dict[str, Any] = {
            "keep_default_na": False,
            "na_values": [""],
            "skiprows": self.skip_rows,
        }
        if self.kind in TEXT:
            yield from self._text(needed, rows, cells)
        elif self.kind in EXCEL:
            try:
                frame = pd.read_excel(
                    self.path,
                    self.sheet or 0,
                    header=None,
                    dtype=object,
                    engine="openpyxl",
                    **cells,
                )
            except zipfile.BadZipFile as error:
                raise DataError(
                    f"{self.path} is not an Excel workbook, or has a password. Save it as .xlsx."
                ) from error
            if frame.empty:
                raise DataError(f"The sheet in {self.path} is empty. Name another with --sheet.")
            yield frame.iloc[1:].set_axis(self._names(frame.iloc[0], needed), axis=1)
        elif self.kind == ".dta":
            frame = stata.read(self.path, None if others_used else needed, self.use_labels)
            yield frame.set_axis(self._names(frame.columns, needed), axis=1)
        else:
            raise DataError(
                f"Cannot read {self.path}: use a .csv, .tsv, .parquet, .xlsx or .dta file."
            )

    def _text(
        self, needed: Sequence[Any], rows: int | None, cells: dict[str, Any]
    ) -> Iterator[pd.DataFrame]:
        sep = self.sep or ("\t" if self.kind in (".tsv", ".tab") else ",")
        options: dict[str, Any] = cells | {
            "sep": sep.replace("\\t", "\t"),
            "encoding": self.encoding,
            "skipinitialspace": True,
            "dtype": "string",
        }
        try:
            header = pd.read_csv(self.path, header=None, nrows=1, **options).iloc[0]
            names = self._names(header, needed)
            usual = self.path.suffix in TEXT and self.encoding == "utf-8" and not self.skip_rows
            frame = tidy_text.read(self.path, options["sep"], names) if usual else None
            if frame is not None:
                size = rows or len(frame) + 1
                yield from (frame[first : first + size] for first in range(0, len(frame), size))
                return
            options |= {"header": 0, "names": names, "index_col": False}
            with pd.read_csv(self.path, chunksize=rows, iterator=True, **options) as reader:
                while (frame := _next_chunk(reader)) is not None:
                    yield frame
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

    def _names(self, header: Iterable[Any], needed: Sequence[Any]) -> list[Any]:
        names = [
            f"Unnamed: {i}" if pd.isna(name) or not str(name).strip() else str(name).strip()
            for i, name in enumerate(header)
        ]
        # A fit from Python may know a column as 0, or with spaces around its name.
        known = {str(name).strip(): name for name in needed}
        for name in (name for name in known if name not in names):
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
        return [known.get(name, name) for name in names]


def _next_chunk(reader: Iterator[pd.DataFrame]) -> pd.DataFrame | None:
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop cells
        return next(reader, None)


def _is_whole(column: pd.Series) -> bool:
    """Stata's integers come as floats if one is missing."""
    cells = column.dropna()
    return column.dtype.kind == "f" and bool(((cells % 1 == 0) & (cells.abs() < 2**53)).all())


def _shown(cell: Any) -> str:
    """A spreadsheet's dates come with a time of day that it does not show."""
    midnight = isinstance(cell, dt.datetime) and cell.time() == dt.time()
    return str(cell.date() if midnight else cell)
