"""Undo the way that a file spells numbers, dates and gaps. `tedvae.data` judges the rest."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tedvae.data.cells import BLANKS, DataError

# As pandas has them, but for "None", which is often the name of an arm.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
# Only what can be nothing but a number: not 00501, 1E5, or more digits than a float holds.
WHOLE = r"-?(?:0|[1-9][0-9]{0,14})"
NUMBER = rf"(?:{WHOLE}(?:\.[0-9]*)?|-?\.[0-9]+)(?:[eE][-+][0-9]+)?"
SAMPLE = 1000  # cells
SPACES = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"


@dataclass
class Spelling:
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.decimal and self.decimal == self.thousands:
            raise DataError(f"--decimal and --thousands cannot both be {self.decimal!r}.")
        self.decimal = self.decimal or ("," if self.thousands == "." else ".")

    def read(self, column: pd.Series) -> pd.Series:
        """A column of a file as it would be in a DataFrame."""
        if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
            return column
        if pd.api.types.infer_dtype(column) == "string":
            return self._from_text(column)
        # A spreadsheet's numbers and dates have no spelling, unlike the text between them.
        typed = column.map(lambda cell: isinstance(cell, str)).astype(bool)
        if typed.any():
            column = column.mask(typed, self._from_text(column[typed]).astype(object))
        return column.infer_objects()

    def _from_text(self, column: pd.Series) -> pd.Series:
        """Where cells repeat, each is read once. Dates are told by their share of all cells."""
        if self.date_format or column.iloc[:SAMPLE].nunique() > SAMPLE / 2:
            return self._each(column)
        codes, _ = column.factorize(use_na_sentinel=False)
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        return self._each(column.iloc[first]).take(codes).set_axis(column.index)

    def _each(self, column: pd.Series) -> pd.Series:
        text = column.str.strip()
        text = text[text.notna() & ~text.isin(MISSING)].astype(str)
        if text.empty:
            return pd.Series(float("nan"), column.index, name=column.name)
        dates = self._dates(text)
        return (_typed(self._plain(text)) if dates is None else dates).reindex(column.index)

    def _dates(self, text: pd.Series) -> pd.Series | None:
        if not self.date_format:
            return None
        text = text[~text.str.casefold().isin(BLANKS)]
        zoned = "%z" in self.date_format.lower()
        dates = pd.to_datetime(text, format=self.date_format, errors="coerce", utc=zoned)
        if dates.count() <= len(text) / 2:
            return None
        if dates.isna().any():
            if text.str.fullmatch(WHOLE).all():  # numbers, of which some pass for %Y%m%d
                return None
            raise _refusal(
                text, dates.isna(), f"which is no date of the form {self.date_format}. Correct it."
            )
        return dates

    def _plain(self, text: pd.Series) -> pd.Series:
        """Numbers with a decimal point and no grouping. Other cells stay as they are."""
        if self.decimal == "." and not self.thousands:
            return text
        point = re.escape(self.decimal or ".")
        mark = SPACES if self.thousands == " " else re.escape(self.thousands or ".")
        sign = "[-+\N{MINUS SIGN}]?"
        groups = rf"{sign}[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}"
        grouped = text.str.fullmatch(rf"{groups}(?:{point}[0-9]*)?")
        if grouped.any() and not self.thousands:
            raise _refusal(
                text,
                grouped,
                "in a file with decimal commas. If that point separates thousands, pass "
                "--thousands '.'",
            )
        stray = text.str.fullmatch(rf"{sign}[0-9]*{mark}[0-9]+") & ~grouped
        if grouped.any() and stray.any():
            raise _refusal(
                text,
                stray,
                f"where {self.thousands!r} cannot separate thousands. Correct it, or --thousands.",
            )
        decimal = text.str.fullmatch(rf"{sign}[0-9]*{point}[0-9]+(?:[eE][-+]?[0-9]+)?")
        plain = text.str.replace(mark, "", regex=True).str.replace(point, ".", regex=True)
        return text.mask(grouped | decimal, plain)


def _typed(text: pd.Series) -> pd.Series:
    if text.str.fullmatch(NUMBER).all():
        kind = "int64" if _all_whole(text) else "float64"
        in_arrow = getattr(text.dtype, "storage", None) == "pyarrow"  # which parses far faster
        return (text.astype(f"{kind}[pyarrow]") if in_arrow else text).astype(kind)
    if text.isin(["True", "TRUE", "true", "False", "FALSE", "false"]).all():
        return text.str.lower() == "true"
    return text


def _all_whole(text: pd.Series) -> bool:
    return all(part.str.fullmatch(WHOLE).all() for part in (text.iloc[:100], text))


def _refusal(text: pd.Series, wrong: pd.Series, reason: str) -> DataError:
    row = wrong.idxmax()
    return DataError(f"Column {text.name!r} has {text[row]!r} at row {row}, {reason}")
