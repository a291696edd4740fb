"""A fit to a file and back, with the user's own parts supplied again."""

from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from tedvae.settings import Settings
from tedvae.state import Fit
from tedvae.storage import adapted, archive, format_1
from tedvae.storage.archive import Arrays
from tedvae.storage.codecs import is_custom
from tedvae.storage.format import FIT, SETTINGS, guide_sites, trained_names


def save(fit: Fit, path: Path, rows: bool) -> None:
    if not rows:
        adapted.require_no_need_of_rows(fit)
    archive.write(path, "fit", *pack(fit, rows))


def pack(fit: Fit, rows: bool) -> tuple[dict[str, Any], Arrays]:
    arrays: Arrays = {}
    manifest = FIT.pack(fit if rows else replace(fit, training=None), "", arrays)
    manifest["adapted"] = adapted.pack(fit, arrays)
    manifest["sites"] = guide_sites(fit.model)
    state = fit.model.state_dict()
    arrays |= {name: state[path].cpu().numpy() for path, name in trained_names(fit.model).items()}
    return manifest, arrays


def load(path: Path, device: str, parts: dict[str, Any]) -> Fit:
    manifest, arrays = archive.read(path, "fit")
    with archive.damage(path):
        fit, finish = (
            format_1.migrate(manifest, arrays)
            if manifest["version"] == 1
            else unpack(manifest, arrays)
        )
    _check_parts(path, fit.settings, parts)
    try:
        with archive.damage(path):
            restore(fit, finish, replace(fit.settings, device=device, **parts))
    except archive.FileFormatError as error:
        if parts:
            raise ValueError(
                f"{', '.join(parts)} differs from what {path} was fitted with."
            ) from error
        raise
    fit.model.to(device)  # a device that is missing is no fault of the file
    return fit


def unpack(manifest: dict[str, Any], arrays: Arrays) -> tuple[Fit, Callable[[Fit], None]]:
    """A fit with no model yet, and what gives a newly built model its trained tensors."""

    def finish(fit: Fit) -> None:
        adapted.unpack(fit, manifest["adapted"], arrays)
        fit.build()
        if guide_sites(fit.model) != manifest["sites"]:
            raise ValueError("The model has other sample sites than the saved one.")
        names = trained_names(fit.model).items()
        fit.model.load_state_dict({path: torch.from_numpy(arrays[name]) for path, name in names})

    return FIT.unpack(manifest, arrays), finish


def restore(fit: Fit, finish: Callable[[Fit], None], settings: Settings) -> Fit:
    """`settings` hold the user's own parts."""
    fit.settings = settings
    adapted.supply(fit)
    finish(fit)
    return fit


def _check_parts(path: Path, saved: Settings, parts: dict[str, Any]) -> None:
    """Every custom part is given again, and whatever is given is what was saved."""
    for name in parts.keys() - {field.name for field in fields(saved)}:
        raise ValueError(f"There is no setting {name!r}.")
    before, after = (SETTINGS.pack(one, "", {}) for one in (saved, replace(saved, **parts)))
    for name, part in before.items():
        if name in parts and not is_custom(part) and after[name] != part:
            raise ValueError(f"{path} has no custom {name}. Leave out {name}=.")
        if is_custom(part) and (name not in parts or not _alike(part, after[name], parts[name])):
            raise ValueError(
                f"{path} was fitted with a custom {name}, {getattr(saved, name)}. Code is never "
                f"saved, so pass the same one again: TEDVAE.load(path, {name}=...)."
            )


def _alike(saved: Any, packed: Any, given: Any) -> bool:
    """A custom part is known by its name alone."""
    return saved in (packed, {"kind": "custom", "name": type(given).__name__})
