"""What the cells of a column mean: numbers, dates or labels."""

import difflib
import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

BLANKS = {"", ".", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
TRUTHS = {"false": 0, "no": 0, "n": 0, "true": 1, "yes": 1, "y": 1}
FEW_LABELS = 12  # a mix of numbers and words with no more values than this, as 1, 2, 3+, is labels
FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]? ?[-+]?\d[\d,. ']*\)? ?[%$€£]?")
ISO_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?")
OTHER_DATE = re.compile(r"\d\d?([-/.])(\d\d?|[A-Za-z]{3})\1\d{2,4}( .*)?")
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|key|index|row|seqn|ptid))$|[a-z]I[dD]$|^Unnamed")
EPOCH = pd.Timestamp(0, tz="UTC")


class DataError(ValueError):
    """The data cannot be used as it is. The message names the column and the remedy."""


class DataWarning(UserWarning):
    """A column was left out, or rows were found to be copies. The message names the remedy."""


def listed(values: Iterable[Any], most: int = 8) -> str:
    shown = [repr(plain(value)) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def nearest(name: Hashable, names: Iterable[Hashable]) -> str:
    """A hint for a misspelt name."""
    known = {str(other).strip().casefold(): other for other in names}
    match = difflib.get_close_matches(str(name).casefold(), known, 1, 0.5)
    return f"Did you mean {known[match[0]]!r}?" if match else f"There are {listed(known.values())}."


def plain(label: Any) -> Any:
    """A label as a bool, a number, or text without stray spaces."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if isinstance(label, bool | int | float):
        return label
    return unicodedata.normalize("NFC", " ".join(str(label).split()))


def key(label: Any) -> str:
    """What labels are matched by: 1, 1.0, "1" and True are the same."""
    label = plain(label)
    if isinstance(label, str) and label.casefold() in ("true", "false"):
        label = TRUTHS[label.casefold()]
    elif isinstance(label, str) and re.fullmatch(r"[-+]?\d+(\.\d*)?", label):
        label = plain(float(label)) if "." in label else int(label)
    return str(int(label) if isinstance(label, bool) else label)


def truth(label: Any) -> int | None:
    """0 or 1 for a label such as 0, False, "no" or "Yes"."""
    return {"0": 0, "1": 1, **TRUTHS}.get(key(label).casefold())


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the distinct values, or -1 if it is missing; and those values."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise DataError(
            f"Column {column.name!r} holds lists or other containers. Give each cell one value."
        ) from error
    return codes, [plain(value) for value in values]


def _parsed(values: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """The values as floats, and those that are neither numbers nor blank."""
    typed = [v.replace("\N{MINUS SIGN}", "-") if isinstance(v, str) else v for v in values]
    parsed = pd.to_numeric(pd.Series(typed, dtype=object), errors="coerce").to_numpy(float)
    unread = (value for value, number in zip(values, parsed, strict=True) if np.isnan(number))
    return parsed, [value for value in unread if str(value).casefold() not in BLANKS]


def kind_of(column: pd.Series) -> str:
    """ "number", "date" or "label". A column that is mostly numbers is numbers."""
    if types.is_bool_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return "label"
    if types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column):
        return "number"
    if types.is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype):
        return "date"
    _, values = distinct(column)
    _, words = _parsed(values)
    filled = [value for value in values if str(value).casefold() not in BLANKS]
    if not words:
        padded = any(re.fullmatch(r"0\d+", str(value)) for value in filled)  # as postal codes are
        return "label" if padded or any(isinstance(value, bool) for value in filled) else "number"
    dates = [word for word in words if ISO_DATE.fullmatch(word) or OTHER_DATE.fullmatch(word)]
    if len(dates) > len(filled) / 2:
        return "date"
    others = [word for word in words if not FORMATTED_NUMBER.fullmatch(word)]
    if not others and any("," in word for word in words):
        return "number"
    numeric = len(others) < len(filled) / 2
    return "number" if numeric and len(filled) > FEW_LABELS else "label"


def numbers(column: pd.Series) -> np.ndarray:
    """Finite floats, with NaN for what is missing."""
    if types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1)
    if types.is_complex_dtype(column):
        raise DataError(f"Column {column.name!r} holds complex numbers. Give it real ones.")
    if types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        codes, cells = distinct(column)
        parsed, words = _parsed(cells)
        if words:
            row = plain(column.index[np.argmax(codes == cells.index(words[0]))])
            remedy = (
                "If those are decimal commas or thousands separators, read the file with decimal= "
                "or thousands= (--decimal, --thousands). Remove any currency and percent signs."
                if FORMATTED_NUMBER.fullmatch(words[0])
                else "Correct those cells or leave them empty."
            )
            raise DataError(
                f"Column {column.name!r} should hold numbers, but has {listed(words, 5)} "
                f"(first at row {row!r}). {remedy}"
            )
        values = np.append(parsed, np.nan)[codes]
    if np.isinf(values).any():
        raise DataError(
            f"Column {column.name!r} is infinite at rows {listed(column.index[np.isinf(values)])}. "
            "Replace those values, or leave them empty."
        )
    return values


def days(column: pd.Series) -> np.ndarray:
    """Dates as days since 1970."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if not types.is_datetime64_any_dtype(column):
        codes, cells = distinct(column)
        text = pd.Series([None if str(c).casefold() in BLANKS else str(c) for c in cells] + [None])
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        if (dates.isna() & text.notna()).any():
            raise DataError(
                f"Column {column.name!r} holds dates such as "
                f"{listed(text[dates.isna()].dropna(), 2)} "
                "that are not written year first, so day and month are unclear. Write them as "
                "2024-01-31, or convert them with pandas.to_datetime (--date-format)."
            )
        column = dates.iloc[codes]
    return ((pd.to_datetime(column, utc=True) - EPOCH) / pd.Timedelta(days=1)).to_numpy(float)


def is_identifier(name: Hashable, values: np.ndarray) -> bool:
    """Whether whole numbers only tell rows apart: they count them, or are named and distinct."""
    levels = np.unique(values)
    if len(values) < 20 or (levels % 1).any():
        return False
    if isinstance(name, str) and ID_NAME.search(name):
        return len(levels) > 0.9 * len(values)
    if len(levels) < len(values):
        return False
    gaps = np.diff(levels)
    dense = len(values) >= 100 and gaps.mean() < 3  # measurements this dense would repeat
    return bool(dense or (gaps == gaps[0]).all())
