"""A fit as one zip archive: manifest.json and plain arrays. docs/scale.md has the format.

Reading never unpickles and never imports: a type in the manifest is looked up in `TYPES`.
"""

import json
import zipfile
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from tedvae import likelihoods, priors
from tedvae.data import cells
from tedvae.data.columns import Labels, Quantity
from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema
from tedvae.data.study import Study
from tedvae.inference.search import Start
from tedvae.inference.search.blocks import Blocks
from tedvae.inference.search.factors import Sources
from tedvae.inference.search.regression import Regression
from tedvae.inference.search.roles import Structure
from tedvae.model.features import Terms
from tedvae.settings import Settings
from tedvae.state import Fit
from tedvae.storage.atomic import replacing
from tedvae.treatments import Arms, Dose

FORMAT_VERSION = 1
MOST_BYTES = 16 * 2**30
MOST_MANIFEST_BYTES = 2**30
TYPES = {
    **{f"likelihood {kind.__name__}": kind for kind in likelihoods.BUILT_IN},
    **{f"prior {kind.__name__}": kind for kind in priors.BUILT_IN},
    **{kind.__name__: kind for kind in (Settings, Schema, Quantity, Labels, Arms, Dose, Study)},
    **{
        kind.__name__: kind
        for kind in (Rows, Inputs, Terms, Start, Sources, Structure, Blocks, Regression)
    },
}
NAMES = {kind: name for name, kind in TYPES.items()}


class FileFormatError(ValueError):
    """The file is not a saved fit that this version can read."""


@dataclass(frozen=True)
class Custom:
    """Stands for a user's own part, which the caller of `load` must supply."""

    name: str


def restore(state: dict[str, Any]) -> Fit:
    _supply_likelihoods(state["schema"], state["study"].rows, state["settings"])
    fit = Fit.__new__(Fit)
    fit.__setstate__(state)
    return fit


def save(fit: Fit, path: Path) -> None:
    write(path, "fit", fit.__getstate__())


def load(path: Path, device: str, parts: dict[str, Any]) -> Fit:
    state = read(path, "fit")
    try:
        saved = state["settings"]
        wanted = {f.name: getattr(saved, f.name) for f in fields(saved)}
    except (KeyError, TypeError) as error:
        raise _damaged(path, error) from error
    wanted = {name: value for name, value in wanted.items() if '"custom":' in describe(value)}
    for name in parts.keys() - wanted.keys():
        raise ValueError(f"{path} has no custom {name}. Leave out {name}=.")
    for name, part in wanted.items():
        if name not in parts or describe(parts[name]) != describe(part):
            raise ValueError(
                f"{path} was fitted with a custom {name}, {part}. Code is never saved, so pass "
                f"the same one again: TEDVAE.load(path, {name}=...)."
            )
    try:
        return restore(state | {"settings": replace(saved, device=device, **parts)})
    except (AttributeError, KeyError, IndexError, RuntimeError, TypeError) as error:
        if parts:
            raise ValueError(
                f"{', '.join(parts)} differs from what {path} was fitted with."
            ) from error
        raise _damaged(path, error) from error


def _supply_likelihoods(schema: Schema, rows: Rows, settings: Settings) -> None:
    """Give the schema's columns the custom likelihoods in the settings."""
    chosen = settings.covariate_likelihoods or {}
    columns = [(schema.outcome, rows.y, settings.likelihood)]
    columns += [(c, rows.x[:, j], chosen.get(c.name)) for j, c in enumerate(schema.covariates)]
    for column, values, given in columns:
        if given is not None and '"custom":' in describe(column.likelihood):
            column.likelihood = given.adapt(column.decode(values[~values.isnan()].numpy(), True))


def describe(value: Any) -> str:
    return json.dumps(_pack(value, []))


def write(path: Path, content: str, state: dict[str, Any]) -> None:
    arrays: list[np.ndarray] = []
    manifest = {"format": f"tedvae {content}", "version": FORMAT_VERSION}
    text = json.dumps(manifest | {"state": _pack(state, arrays)})
    if sum(array.nbytes for array in arrays) > MOST_BYTES or len(text) > MOST_MANIFEST_BYTES:
        raise ValueError(
            "This fit is too large to save. Fit from Parquet, which keeps a sample of the rows."
        )
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr("manifest.json", text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def read(path: Path, content: str) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            total = sum(entry.file_size for entry in archive.infolist())
            if (
                total > MOST_BYTES
                or archive.getinfo("manifest.json").file_size > MOST_MANIFEST_BYTES
            ):
                raise FileFormatError(
                    f"{path} unpacks to {total:,} bytes, beyond the limit for a fit."
                )
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] != f"tedvae {content}":
                raise FileFormatError(
                    f"{path} is a {manifest['format']!r}, not a tedvae {content}."
                )
            if manifest["version"] > FORMAT_VERSION:
                raise FileFormatError(
                    f"{path} has the newer format {manifest['version']}, and this tedvae reads up "
                    f"to {FORMAT_VERSION}. Upgrade tedvae."
                )
            return _unpack(manifest["state"], archive)
        except FileFormatError:
            raise
        except Exception as error:  # a damaged zip can fail in almost any way
            raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> FileFormatError:
    return FileFormatError(
        f"{path} is not a saved tedvae fit, or it is truncated or damaged "
        f"({type(error).__name__}: {str(error).splitlines()[0][:100] if str(error) else ''})."
    )


def _pack(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON for `value`. Its arrays are appended to `arrays`, and referred to by position."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, torch.Tensor | np.ndarray):
        is_tensor = isinstance(value, torch.Tensor)
        arrays.append(value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value)
        return {"tensor" if is_tensor else "array": len(arrays) - 1}
    if isinstance(value, pd.Index):
        return {"index": _pack(_index_parts(value), arrays)}
    if type(value) in NAMES:
        names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
        packed = {name: _pack(getattr(value, name), arrays) for name in names}
        return {"type": NAMES[type(value)], "fields": packed}
    if isinstance(value, list | tuple):
        items = [_pack(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": [[_pack(key, arrays), _pack(item, arrays)] for key, item in value.items()]}
    if isinstance(value, Custom):
        return {"custom": value.name}
    return {
        "custom": "function"
        if callable(value) and hasattr(value, "__name__")
        else type(value).__name__
    }


def _unpack(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case list():
            return [_unpack(item, archive) for item in value]
        case {"array": number}:
            with archive.open(f"{number}.npy") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
                file.read()  # reaching the end checks the checksum
                return array
        case {"tensor": number}:
            return torch.from_numpy(_unpack({"array": number}, archive))
        case {"index": parts}:
            return _index_from(**_unpack(parts, archive))
        case {"type": name, "fields": packed}:
            return TYPES[name](**{key: _unpack(item, archive) for key, item in packed.items()})
        case {"tuple": items}:
            return tuple(_unpack(items, archive))
        case {"dict": pairs}:
            return dict(_unpack(pairs, archive))
        case {"custom": name}:
            return Custom(name)
    return value


def _index_parts(index: pd.Index) -> dict[str, Any]:
    levels, zones = [], []
    for number in range(index.nlevels):
        level = index.get_level_values(number)
        zone = getattr(level, "tz", None)
        level = level.tz_convert(None) if zone else level
        native = isinstance(level.dtype, np.dtype) and level.dtype != object
        labels = (item if isinstance(item, str) else cells.plain(item) for item in level)
        levels.append(level.to_numpy() if native else list(labels))
        zones.append(zone and str(zone))
    names = [name if name is None else cells.plain(name) for name in index.names]
    return {"levels": levels, "zones": zones, "names": names}


def _index_from(levels: list, zones: list, names: list) -> pd.Index:
    parts = [
        pd.to_datetime(level, utc=True).tz_convert(zone) if zone else pd.Index(level)
        for level, zone in zip(levels, zones, strict=True)
    ]
    return (
        pd.MultiIndex.from_arrays(parts, names=names)
        if len(parts) > 1
        else parts[0].rename(names[0])
    )
