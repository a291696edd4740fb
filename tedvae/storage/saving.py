"""A fit to a file and back, with the user's own parts supplied again."""

from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from tedvae.data.columns import Column
from tedvae.settings import Settings
from tedvae.state import Fit
from tedvae.storage import archive, format_1
from tedvae.storage.archive import Arrays
from tedvae.storage.format import FIT, LIKELIHOOD, SETTINGS, trained_names


def save(fit: Fit, path: Path, rows: bool) -> None:
    archive.write(path, "fit", *pack(fit, rows))


def pack(fit: Fit, rows: bool) -> tuple[dict[str, Any], Arrays]:
    arrays: Arrays = {}
    manifest = FIT.pack(fit if rows else replace(fit, training=None), "", arrays)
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
            return restore(fit, finish, replace(fit.settings, device=device, **parts))
    except archive.FileFormatError as error:
        if parts:
            raise ValueError(
                f"{', '.join(parts)} differs from what {path} was fitted with."
            ) from error
        raise


def unpack(manifest: dict[str, Any], arrays: Arrays) -> tuple[Fit, Callable[[Fit], None]]:
    """A fit with no model yet, and what gives a newly built model its trained tensors."""

    def finish(fit: Fit) -> None:
        fit.build()
        names = trained_names(fit.model).items()
        fit.model.load_state_dict({path: torch.from_numpy(arrays[name]) for path, name in names})

    return FIT.unpack(manifest, arrays), finish


def restore(fit: Fit, finish: Callable[[Fit], None], settings: Settings) -> Fit:
    """`settings` hold the user's own parts."""
    fit.settings, chosen = settings, settings.covariate_likelihoods or {}
    rows = fit.training.rows if fit.training else None
    _supply(fit.schema.outcome, settings.likelihood, None if rows is None else rows.y)
    for j, column in enumerate(fit.schema.covariates):
        _supply(column, chosen.get(column.name), None if rows is None else rows.x[:, j])
    finish(fit)
    fit.model.to(settings.device)
    return fit


def _supply(column: Column, given: Any, values: torch.Tensor | None) -> None:
    if given is None or not _is_custom(LIKELIHOOD.pack(column.likelihood, "", {})):
        return
    if values is not None:
        column.likelihood = given.adapt(column.decode(values[~values.isnan()].numpy(), True))
    else:  # without the rows, the caller's must have learned from the column already
        column.likelihood = given


def _is_custom(packed: Any) -> bool:
    if isinstance(packed, dict):
        return packed.get("kind") == "custom" or any(map(_is_custom, packed.values()))
    return isinstance(packed, list) and any(map(_is_custom, packed))


def _check_parts(path: Path, saved: Settings, parts: dict[str, Any]) -> None:
    """Every custom part is given again, and whatever is given is what was saved."""
    for name in parts.keys() - {field.name for field in fields(saved)}:
        raise ValueError(f"There is no setting {name!r}.")
    before, after = (SETTINGS.pack(one, "", {}) for one in (saved, replace(saved, **parts)))
    for name, part in before.items():
        if name in parts and not _is_custom(part) and after[name] != part:
            raise ValueError(f"{path} has no custom {name}. Leave out {name}=.")
        if _is_custom(part) and (name not in parts or not _alike(part, after[name], parts[name])):
            raise ValueError(
                f"{path} was fitted with a custom {name}, {getattr(saved, name)}. Code is never "
                f"saved, so pass the same one again: TEDVAE.load(path, {name}=...)."
            )


def _alike(saved: Any, packed: Any, given: Any) -> bool:
    """A custom part is known by its name alone."""
    return saved in (packed, {"kind": "custom", "name": type(given).__name__})
