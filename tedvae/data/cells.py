"""What the cells of a column mean: numbers, dates, durations or labels."""

import difflib
import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from tedvae.data import notation

BLANKS = {"", ".", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
TRUTHS = {"false": 0, "no": 0, "n": 0, "true": 1, "yes": 1, "y": 1}
FEW_LABELS = 12  # a mix of numbers and words with no more values than this, as 1, 2, 3+, is labels
AS_LABELS = "If a covariate holds labels, name it in categorical= (--categorical)."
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
    """What matches a label of one type with one of another: 1, 1.0, "1" and True share it."""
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


def is_blank(value: Any) -> bool:
    return str(value).casefold() in BLANKS


def _parsed(values: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """The values as floats, and those that are neither numbers nor blank."""
    typed = [_signed(v) if isinstance(v, str) else v for v in values]
    parsed = pd.to_numeric(pd.Series(typed, dtype=object), errors="coerce").to_numpy(float)
    unread = (value for value, number in zip(values, parsed, strict=True) if np.isnan(number))
    return parsed, [value for value in unread if not is_blank(value)]


def _signed(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def kind_of(column: pd.Series, codes: bool = True) -> str:
    """ "number", "date", "duration" or "label". A column that is mostly numbers is numbers.

    Without `codes`, neither a categorical type nor leading zeros make numbers labels.
    """
    if types.is_bool_dtype(column) or (codes and isinstance(column.dtype, pd.CategoricalDtype)):
        return "label"
    if types.is_timedelta64_dtype(column):
        return "duration"
    if types.is_numeric_dtype(column):
        return "number"
    if types.is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype):
        return "date"
    filled = [value for value in distinct(column)[1] if not is_blank(value)]
    words = [_signed(word) for word in _parsed(filled)[1]]
    if not words:
        padded = codes and any(notation.PADDED.fullmatch(str(value)) for value in filled)
        return "label" if padded or any(isinstance(value, bool) for value in filled) else "number"
    months = not codes and all(map(notation.ISO_MONTH.fullmatch, words))  # else 2010-11, a season
    if months or sum(map(notation.is_date, words)) > len(filled) / 2:
        return "date"
    others = [word for word in words if not notation.FORMATTED_NUMBER.fullmatch(word)]
    if not others and any("," in word for word in words):
        return "number"
    if len(filled) <= FEW_LABELS:
        return "number" if len(filled) - len(words) > 1 and _are_strays(column, words) else "label"
    spans = sum(bool(notation.DURATION.fullmatch(word)) for word in words)
    units = {parts and parts[1] for parts in map(notation.measure, words)}
    if spans > len(filled) / 2 and (len(units) > 1 or units == {None}):
        return "duration"
    return "number" if len(others) < len(filled) / 2 or notation.are_measures(words) else "label"


def _are_strays(column: pd.Series, words: list[str]) -> bool:
    """Whether the words among numbers are mishaps, or a line of units below the header."""
    others = [word for word in words if not notation.MISWRITTEN_NUMBER.fullmatch(word)]
    if len(others) != 1:
        return not others
    codes, values = distinct(column)
    heads = codes[0] >= 0 and values[codes[0]] == others[0] and not others[0][0].isdigit()
    return bool(heads and len(codes) >= 20 and (codes == codes[0]).sum() == 1)


def unit_of(column: pd.Series) -> str:
    """The unit that is written beside every number of a column, if there is one."""
    if types.is_numeric_dtype(column):
        return ""
    found = [notation.measure(_signed(str(v))) for v in distinct(column)[1] if not is_blank(v)]
    units = {parts[1] if parts else "" for parts in found}
    # In "950 €" beside "1.200 €", the point may separate thousands.
    pointed = [parts[0] for parts in found if parts and "." in parts[0]]
    grouped = all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", number) for number in pointed)
    return (
        units.pop() if len(units) == 1 and not (grouped and 0 < len(pointed) < len(found)) else ""
    )


def numbers(column: pd.Series, unit: str = "") -> np.ndarray:
    """Finite floats, with NaN for what is missing. Text may carry the `unit`."""
    if types.is_timedelta64_dtype(column) and not unit:
        column = column / pd.Timedelta(days=1)
    if types.is_complex_dtype(column):
        raise DataError(f"Column {column.name!r} holds complex numbers. Give it real ones.")
    if types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        codes, cells = distinct(column)
        cells = [_without(unit, cell) for cell in cells] if unit else cells
        parsed, words = _parsed(cells)
        if words:
            row = plain(column.index[np.argmax(codes == cells.index(words[0]))])
            raise DataError(
                f"Column {column.name!r} should hold numbers{f' in {unit}' * bool(unit)}, but has "
                f"{listed(words, 5)} (first at row {row!r}). {_remedy(words[0])}"
            )
        values = np.append(parsed, np.nan)[codes]
    if np.isinf(values).any():
        raise DataError(
            f"Column {column.name!r} is infinite at rows {listed(column.index[np.isinf(values)])}. "
            "Replace those values, or leave them empty."
        )
    return values


def _without(unit: str, cell: Any) -> Any:
    parts = notation.measure(_signed(str(cell)))
    return parts[0] if parts and parts[1] == unit else cell


def _remedy(word: str) -> str:
    if notation.FORMATTED_NUMBER.fullmatch(word) or re.search(r"\d,\d", word):
        return (
            "If those are decimal commas or thousands separators, read the file with decimal= "
            "or thousands= (--decimal, --thousands). Remove any units, currency and percent signs."
        )
    if notation.measure(word):
        return f"Write every cell as a plain number, in one unit. {AS_LABELS}"
    return f"Correct those cells or leave them empty. {AS_LABELS}"


def _texts(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's position among the distinct texts, whose last stands for a missing cell."""
    codes, cells = distinct(column)
    return codes, pd.Series([*(None if is_blank(c) else str(c) for c in cells), None], dtype=object)


def _matching(text: pd.Series, form: re.Pattern) -> pd.Series:
    return text.where([cell is not None and bool(form.fullmatch(cell)) for cell in text])


def days(column: pd.Series) -> np.ndarray:
    """Dates as days since 1970."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if types.is_datetime64_any_dtype(column):
        return _since_epoch(column)
    codes, text = _texts(column)
    values = _since_epoch(text, format="ISO8601")
    named = _since_epoch(_matching(text, notation.NAMED_DATE), format="mixed")
    values = np.where(np.isnan(values), named, values)
    if len(unread := text[np.isnan(values)].dropna()):
        raise DataError(
            f"Column {column.name!r} holds dates such as {listed(unread, 2)} whose year, day and "
            "month are unclear. Write them as 2024-01-31, or convert them with "
            "pandas.to_datetime (--date-format)."
        )
    return values[codes]


def _since_epoch(column: pd.Series, **how: Any) -> np.ndarray:
    dates = pd.to_datetime(column, errors="coerce", utc=True, **how)
    return ((dates - EPOCH) / pd.Timedelta(days=1)).to_numpy(float)


def durations(column: pd.Series) -> np.ndarray:
    """Durations in days. Plain numbers are days already."""
    if types.is_timedelta64_dtype(column) or types.is_numeric_dtype(column):
        return numbers(column)
    codes, text = _texts(column)
    spans = pd.to_timedelta(_matching(text, notation.DURATION), errors="coerce")
    if len(unread := text[spans.isna()].dropna()):
        raise DataError(
            f"Column {column.name!r} holds durations, but {listed(unread, 3)} are unclear. Write "
            f"them as '2 days 03:30:00', or as plain numbers in one unit. {AS_LABELS}"
        )
    return numbers(spans)[codes]
