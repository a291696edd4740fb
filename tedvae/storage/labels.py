"""A pandas index as plain data and back: a JSON description, and arrays that need no pickle."""

import datetime as dt
import json
import warnings
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from dateutil import tz

Arrays = dict[str, np.ndarray]
MASKED: dict[str, Any] = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}


def pack_index(index: pd.Index) -> tuple[dict[str, Any], Arrays]:
    """The description is small and strict JSON. All that grows with the rows is in the arrays."""
    arrays: Arrays = {}
    return _pack(index, arrays), arrays


def _pack(index: pd.Index, arrays: Arrays) -> dict[str, Any]:
    return _pack_values(index, arrays) | {"names": [_pack_label(name) for name in index.names]}


def _pack_values(index: pd.Index, arrays: Arrays) -> dict[str, Any]:
    def store(values: np.ndarray) -> str:
        arrays[name := f"index_{len(arrays)}"] = values
        return name

    if isinstance(index, pd.RangeIndex):
        return {"kind": "range", "bounds": [index.start, index.stop, index.step]}
    if isinstance(index, pd.MultiIndex):
        levels = [_pack(level, arrays) for level in index.levels]
        return {"kind": "levels", "levels": levels, "codes": [store(c) for c in index.codes]}
    if isinstance(index, pd.CategoricalIndex):
        parts = {"categories": _pack(index.categories, arrays), "codes": store(index.codes)}
        return {"kind": "categories", "ordered": bool(index.ordered), **parts}
    if isinstance(index, pd.IntervalIndex):
        ends = [_pack(end, arrays) for end in (index.left, index.right)]
        return {"kind": "intervals", "ends": ends, "closed": index.closed}
    if isinstance(index, pd.PeriodIndex):
        return {"kind": "periods", "values": store(index.asi8), "step": index.freqstr}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        zone = getattr(index, "tz", None)
        values = store((index if zone is None else index.tz_convert(None)).to_numpy())
        return {"kind": "times", "values": values, "zone": _pack_zone(zone), "step": _step(index)}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind != "O":
        return {"kind": "numbers", "values": store(index.to_numpy())}
    if index.dtype.kind in MASKED and hasattr(index.dtype, "numpy_dtype"):
        filled = index.to_numpy(index.dtype.numpy_dtype, na_value=False)
        return {"kind": "nullable", "values": store(filled), "missing": store(index.isna())}
    # As bytes, because numpy's text arrays pad to the longest label and drop trailing NULs.
    text = json.dumps([_pack_label(label) for label in index.tolist()], separators=(",", ":"))
    labels = store(np.frombuffer(text.encode(), np.uint8))
    if isinstance(index.dtype, pd.StringDtype):
        return {"kind": "text", "labels": labels, "nullable": index.dtype.na_value is pd.NA}
    return {"kind": "mixed", "labels": labels}


def unpack_index(packed: dict[str, Any], arrays: Arrays) -> pd.Index:
    """The index that `pack_index` was given."""
    names = [_unpack_label(name) for name in packed["names"]]
    return _unpack_values(packed, arrays).set_names(names)


def _unpack_values(packed: dict[str, Any], arrays: Arrays) -> pd.Index:
    match packed:
        case {"kind": "range", "bounds": bounds}:
            return pd.RangeIndex(*bounds)
        case {"kind": "levels", "levels": levels, "codes": codes}:
            levels = [unpack_index(level, arrays) for level in levels]
            return pd.MultiIndex(levels, [arrays[name] for name in codes])
        case {"kind": "categories", "categories": categories, "codes": codes, "ordered": ordered}:
            categories = unpack_index(categories, arrays)
            return pd.Index(pd.Categorical.from_codes(arrays[codes], categories, ordered))
        case {"kind": "intervals", "ends": [left, right], "closed": closed}:
            left, right = unpack_index(left, arrays), unpack_index(right, arrays)
            return pd.IntervalIndex.from_arrays(left, right, closed)
        case {"kind": "periods", "values": values, "step": step}:
            return pd.PeriodIndex.from_ordinals(arrays[values], freq=step)
        case {"kind": "times", "values": values, "zone": zone, "step": step}:
            index = pd.Index(arrays[values])
            if zone:
                index = index.tz_localize("UTC").tz_convert(_unpack_zone(zone))
            try:
                return type(index)(index, freq=step)
            except ValueError:  # pandas renames its steps between releases; the times are whole
                return index
        case {"kind": "numbers", "values": values}:
            return pd.Index(arrays[values])
        case {"kind": "nullable", "values": values, "missing": missing}:
            return pd.Index(MASKED[arrays[values].dtype.kind](arrays[values], arrays[missing]))
        case {"kind": "text" | "mixed" as kind, "labels": labels}:
            cells = [_unpack_label(label) for label in json.loads(arrays[labels].tobytes())]
            index = pd.Index(cells, dtype=object, tupleize_cols=False)
            if kind == "mixed":
                return index
            # Before pandas 3, text whose gaps are NaN has no type of its own.
            text = "string" if packed["nullable"] else pd.Index([""]).dtype
            return index.astype(text)
    raise ValueError(f"Unknown kind of index {packed.get('kind')!r}.")


def _step(index: pd.Index) -> str | None:
    """The frequency, if it has a name: one with its own holidays has none."""
    try:
        return (
            index.freqstr if pd.tseries.frequencies.to_offset(index.freqstr) == index.freq else None
        )
    except ValueError:
        return None


def _pack_zone(zone: dt.tzinfo | None) -> dict[str, Any] | None:
    if zone is None:
        return None
    if isinstance(zone, tz.tzlocal):
        return {"local": True}
    rules = "dateutil" if type(zone).__module__.startswith("dateutil") else "standard"
    # dateutil knows only the file that it read; zoneinfo and pytz know the place.
    path = str(getattr(zone, "_filename", "")).replace("\\", "/").rpartition("zoneinfo/")[2]
    place = getattr(zone, "key", None) or getattr(zone, "zone", None) or path
    if place and _is_place(place):
        return {"place": place, "rules": rules}
    offset = zone.utcoffset(None)
    if offset is None:
        warnings.warn(f"The time zone {zone!r} has no name, so it is saved as UTC.", stacklevel=2)
        return _pack_zone(dt.UTC)
    return {"offset": offset.total_seconds(), "name": zone.tzname(None), "rules": rules}


def _is_place(name: str) -> bool:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        return False
    return True


def _unpack_zone(packed: dict[str, Any] | None) -> dt.tzinfo | None:
    match packed:
        case None:
            return None
        case {"local": True}:
            return tz.tzlocal()
        case {"place": place, "rules": rules}:
            zone = ZoneInfo(place)  # refuses a path, which dateutil would open
            return tz.gettz(place) if rules == "dateutil" else zone
        case {"offset": seconds, "name": name, "rules": "dateutil"}:
            return tz.UTC if (name, seconds) == ("UTC", 0) else tz.tzoffset(name, seconds)
        case {"offset": seconds, "name": name}:
            fixed = dt.timezone(offset := dt.timedelta(seconds=seconds))
            return fixed if name in (None, str(fixed)) else dt.timezone(offset, name)
    raise ValueError(f"Unknown time zone {packed!r}.")


def _pack_label(label: Any) -> Any:
    match label:
        case None | str() | bool() | int():
            return label
        case np.datetime64():
            return _pack_label(pd.Timestamp(label))
        case np.timedelta64():
            return _pack_label(pd.Timedelta(label))
        case float() | np.floating():
            return float(label) if np.isfinite(label) else {"number": str(label)}
        case np.integer() | np.bool_():
            return label.item()
        case _ if label is pd.NA or label is pd.NaT:
            return {"missing": "value" if label is pd.NA else "time"}
        case tuple():
            return [_pack_label(part) for part in label]
        case bytes():
            return {"hex": label.hex()}
        case Decimal():
            return {"exact": str(label)}
        case UUID():
            return {"identifier": str(label)}
        case pd.Timestamp():
            return {"instant": label.isoformat(), "zone": _pack_zone(label.tz), "unit": label.unit}
        case dt.datetime():
            return {"moment": label.isoformat(), "zone": _pack_zone(label.tzinfo)}
        case dt.date():
            return {"day": label.isoformat()}
        case dt.time():
            return {"clock": label.isoformat()}
        case pd.Timedelta():
            return {"ticks": int(label.asm8.view("i8")), "unit": label.unit}
        case dt.timedelta():
            return {"duration": [label.days, label.seconds, label.microseconds]}
        case pd.Period():
            return {"ordinal": label.ordinal, "step": label.freqstr}
        case pd.Interval():
            return {"ends": _pack_label((label.left, label.right)), "closed": label.closed}
    # Refusing would lose a trained model for the sake of a row's label.
    warnings.warn(f"Labels of type {type(label).__name__} are saved as text.", stacklevel=2)
    return str(label)


def _unpack_label(packed: Any) -> Any:
    match packed:
        case None | str() | bool() | int() | float():
            return packed
        case list():
            return tuple(map(_unpack_label, packed))
        case {"number": text}:
            return float(text)
        case {"missing": what}:
            return pd.NA if what == "value" else pd.NaT
        case {"hex": text}:
            return bytes.fromhex(text)
        case {"exact": text}:
            return Decimal(text)
        case {"identifier": text}:
            return UUID(text)
        case {"instant": text, "zone": zone, "unit": unit}:
            instant = pd.Timestamp(text).as_unit(unit)
            return instant.tz_convert(_unpack_zone(zone)) if zone else instant
        case {"moment": text, "zone": zone}:
            moment = dt.datetime.fromisoformat(text)
            return moment.astimezone(_unpack_zone(zone)) if zone else moment
        case {"day": text}:
            return dt.date.fromisoformat(text)
        case {"clock": text}:
            return dt.time.fromisoformat(text)
        case {"ticks": ticks, "unit": unit}:
            return pd.Timedelta(np.timedelta64(ticks, unit))
        case {"duration": parts}:
            return dt.timedelta(*parts)
        case {"ordinal": ordinal, "step": step}:
            return pd.Period(ordinal=ordinal, freq=step)
        case {"ends": ends, "closed": closed}:
            return pd.Interval(*_unpack_label(ends), closed)
    raise ValueError(f"Unknown label {packed!r}.")
