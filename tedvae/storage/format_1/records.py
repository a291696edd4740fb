"""The tagged JSON of format 1, as today's records where they match, and else as plain fields."""

import datetime as dt
import re
from types import SimpleNamespace
from typing import Any

import pandas as pd
import torch

from tedvae import likelihoods, priors
from tedvae.data.columns import Labels, Quantity
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema
from tedvae.data.study import Study
from tedvae.settings import Settings
from tedvae.storage.archive import Arrays
from tedvae.storage.codecs import Custom
from tedvae.treatments import Arms, Dose


def _dose(low: float, high: float, size: int) -> Dose:
    """Its knots were evenly spaced."""
    step = (high - low) / (size - 3)
    return Dose(low, high, tuple(low + step * place for place in range(-3, size + 1)))


def _schema(absurd: list[float], **fields: Any) -> Schema:
    """The `absurd` outcomes were set aside, and are missing among its rows."""
    return Schema(**fields, reach=30.0)


TYPES: dict[str, Any] = {
    **{f"likelihood {kind.__name__}": kind for kind in likelihoods.BUILT_IN},
    **{f"prior {kind.__name__}": kind for kind in priors.BUILT_IN},
    **{"Settings": Settings, "Quantity": Quantity, "Labels": Labels, "Study": Study, "Rows": Rows},
    **{"Arms": Arms, "Dose": _dose, "Schema": _schema},
    **dict.fromkeys(
        ["Inputs", "Terms", "Start", "Sources", "Structure", "Blocks", "Regression"],
        SimpleNamespace,
    ),
}


def read(value: Any, arrays: Arrays) -> Any:
    match value:
        case list():
            return [read(item, arrays) for item in value]
        case {"array": number}:
            return arrays[str(number)]
        case {"tensor": number}:
            return torch.from_numpy(arrays[str(number)])
        case {"index": parts}:
            return _index(**read(parts, arrays))
        case {"type": name, "fields": packed}:
            return TYPES[name](**{key: read(item, arrays) for key, item in packed.items()})
        case {"tuple": items}:
            return tuple(read(items, arrays))
        case {"dict": pairs}:
            return dict(read(pairs, arrays))
        case {"custom": name}:
            return Custom(name)
    return value


def _index(levels: list, zones: list, names: list) -> pd.Index:
    parts = [
        _zoned(level, zone) if zone else pd.Index(level)
        for level, zone in zip(levels, zones, strict=True)
    ]
    return (
        pd.MultiIndex.from_arrays(parts, names=names)
        if len(parts) > 1
        else parts[0].rename(names[0])
    )


def _zoned(instants: Any, zone: str) -> pd.Index:
    """A zone of dateutil's was written as it prints. If it names none, the times stay in UTC."""
    index = pd.to_datetime(instants, utc=True)
    if place := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(\w[\w/+-]*)'\)", zone):
        zone = f"dateutil/{place[1]}"
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)|pytz.FixedOffset\((-?\d+)\)", zone):
        span = dt.timedelta(seconds=int(offset[1] or 0), minutes=int(offset[2] or 0))
        return index.tz_convert(dt.timezone(span))
    try:
        return index.tz_convert(zone)
    except KeyError, ValueError:
        return index
