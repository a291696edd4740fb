"""The kinds of value in a manifest. Each turns a value into JSON and named arrays, and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tedvae.extensions import listed
from tedvae.storage import labels
from tedvae.storage.archive import Arrays


@dataclass(frozen=True)
class Custom:
    """Stands for a user's own part, which the caller of `load` must supply."""

    name: str

    def __repr__(self) -> str:
        return self.name

    @classmethod
    def of(cls, part: Any) -> Custom:
        if isinstance(part, Custom):
            return part
        return cls("function" if hasattr(part, "__name__") else type(part).__name__)


def is_custom(packed: Any) -> bool:
    """Whether a packed value has a part of the user's own anywhere in it."""
    if isinstance(packed, dict):
        return packed.get("kind") == "custom" or any(map(is_custom, packed.values()))
    return isinstance(packed, list) and any(map(is_custom, packed))


class Codec:
    """Plain JSON. None stands for itself under every codec."""

    def pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        return None if value is None else self._pack(value, path, arrays)

    def unpack(self, packed: Any, arrays: Arrays) -> Any:
        return None if packed is None else self._unpack(packed, arrays)

    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        if isinstance(value, list | tuple):
            return [self.pack(item, path, arrays) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        return packed


class Numbers(Codec):
    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        return tuple(packed)


class Array(Codec):
    """The manifest holds its name."""

    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        arrays[path] = value.detach().cpu().numpy()
        return path

    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        return torch.from_numpy(arrays[packed])


class RowIndex(Codec):
    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        described, own = labels.pack_index(value)
        arrays.update({f"{path}/{name}": array for name, array in own.items()})
        return {"index": described, "arrays": path}

    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        own = {name.removeprefix(f"{packed['arrays']}/"): array for name, array in arrays.items()}
        return labels.unpack_index(packed["index"], own)


@dataclass
class Each(Codec):
    """A list."""

    item: Codec

    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        return [self.item.pack(one, f"{path}/{i}", arrays) for i, one in enumerate(value)]

    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        return [self.item.unpack(one, arrays) for one in packed]


@dataclass
class Pairs(Codec):
    """A mapping, as a list of pairs, because the keys of JSON are text only."""

    item: Codec

    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        items = enumerate(value.items())
        return [
            [PLAIN.pack(key, path, arrays), self.item.pack(one, f"{path}/{i}", arrays)]
            for i, (key, one) in items
        ]

    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        return {key: self.item.unpack(one, arrays) for key, one in packed}


class Record(Codec):
    """An object with the keys `fields`. `renamed` maps a key to its attribute, where the two
    differ: so the code may change its names while the format keeps its own."""

    def __init__(self, kind: Any, renamed: Mapping[str, str] = {}, /, **fields: Codec):
        self.kind, self.fields = kind, fields
        self.attributes = {key: renamed.get(key, key) for key in fields}

    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        return {
            key: codec.pack(
                getattr(value, self.attributes[key]), f"{path}/{key}".lstrip("/"), arrays
            )
            for key, codec in self.fields.items()
        }

    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        values = {key: codec.unpack(packed[key], arrays) for key, codec in self.fields.items()}
        return self.kind(**{self.attributes[key]: value for key, value in values.items()})


@dataclass
class OneOf(Codec):
    """One of some records, named under "kind". Anything else is the user's own."""

    records: dict[str, Record]
    fits: Callable[[Any], bool] = lambda value: True

    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        for name, record in self.records.items():
            if type(value) is record.kind and self.fits(value):
                return {"kind": name} | record.pack(value, path, arrays)
        return {"kind": "custom", "name": Custom.of(value).name}

    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        if packed["kind"] == "custom":
            return Custom(packed["name"])
        return self.records[packed["kind"]].unpack(packed, arrays)


class Extensions(Codec):
    """The user's functions, each known only as a part of the outcome or as a bias."""

    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        if callable(value) or not all(isinstance(one, Custom) for one in value):
            value = [Custom("extension" if one.causal else "bias") for one in listed(value)]
        return [{"kind": "custom", "name": one.name} for one in value]

    def _unpack(self, packed: Any, arrays: Arrays) -> Any:
        return [Custom(one["name"]) for one in packed]


class Scalar(Codec):
    """A distribution's parameter."""

    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        return float(value)


class Text(Codec):
    def _pack(self, value: Any, path: str, arrays: Arrays) -> Any:
        return str(value)


PLAIN, ARRAY = Codec(), Array()
