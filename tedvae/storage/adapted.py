"""What a user's likelihood learned from its column in `adapt`, so that it need not learn again.

That is its attributes, as far as they are plain data. The caller of `load` supplies the code.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tedvae.data.columns import Column
from tedvae.likelihoods import Likelihood
from tedvae.state import Fit
from tedvae.storage.archive import Arrays
from tedvae.storage.codecs import is_custom
from tedvae.storage.format import LIKELIHOOD


class NotPlainError(TypeError):
    """The value is code, or an object of some library's."""


def _columns(fit: Fit) -> Iterator[tuple[Column, Likelihood, Tensor | None]]:
    """Each column with a custom likelihood; that as it was given; and any training values."""
    rows, chosen = fit.training and fit.training.rows, fit.settings.covariate_likelihoods or {}
    found = [(fit.schema.outcome, fit.settings.likelihood, rows.y if rows else None)]
    for j, column in enumerate(fit.schema.covariates):
        found.append((column, chosen.get(column.name), rows.x[:, j] if rows else None))
    for column, given, values in found:
        if given is not None and is_custom(LIKELIHOOD.pack(column.likelihood, "", {})):
            yield column, given, values


def supply(fit: Fit) -> None:
    """Give each column the caller's likelihood, adapted to the rows if there are any."""
    for column, given, values in _columns(fit):
        column.likelihood = given
        if values is not None:
            seen = ~values.isnan()
            cells = fit.schema.cells(fit.study.rows.x[seen]).double().numpy().T
            columns = dict(zip(given.columns, cells, strict=False))
            column.likelihood = given.adapt(column.decode(values[seen].numpy(), True), **columns)


def pack(fit: Fit, arrays: Arrays) -> list[dict[str, Any]]:
    packed: list[dict[str, Any]] = []
    for number, (column, _, _) in enumerate(_columns(fit)):
        packed.append({})
        for name, value in vars(column.likelihood).items():
            try:
                packed[-1][name] = _pack(value, f"adapted/{number}/{name}", arrays)
            except NotPlainError:
                continue
    return packed


def unpack(fit: Fit, packed: list[dict[str, Any]], arrays: Arrays) -> None:
    for (column, _, _), learned in zip(list(_columns(fit)), packed, strict=True):
        column.likelihood = copy.copy(column.likelihood)
        vars(column.likelihood).update({k: _unpack(v, arrays) for k, v in learned.items()})


def require_no_need_of_rows(fit: Fit) -> None:
    """Refuse a likelihood that could not be restored without the rows, or that holds them."""
    for column, given, values in _columns(fit):
        learned, problem = column.likelihood, ""
        if type(learned) is not type(given):
            problem = f"becomes a {type(learned).__name__} in adapt()"
        for name, value in vars(learned).items():
            try:
                _pack(value, name, {})
            except NotPlainError:
                if value is not getattr(given, name, None):
                    problem = f"learns {name!r}, which is not numbers, text or arrays"
            else:
                if values is not None and _size(value) > int(values.isfinite().sum()) / 2:
                    problem = f"keeps a value for most rows in {name!r}"
        if problem:
            raise ValueError(
                f"The likelihood of {column.name!r} {problem}, so the fit cannot be saved with "
                "rows=False. Let adapt() keep a few numbers, or save the rows."
            )


def _size(value: Any) -> int:
    if isinstance(value, list | tuple | dict):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return int(np.prod(getattr(value, "shape", ())))


def _pack(value: Any, path: str, arrays: Arrays) -> Any:
    match value:
        case Tensor():
            arrays[path] = value.detach().cpu().numpy()
            return {"tensor": path}
        case np.ndarray() | np.generic() if not value.dtype.hasobject:
            arrays[path] = np.asarray(value)
            return {"array" if isinstance(value, np.ndarray) else "scalar": path}
        case None | bool() | int() | float() | str():
            return value
        case _ if type(value) in (list, tuple, dict):
            items: Any = value.items() if isinstance(value, dict) else value
            parts = [_pack(item, f"{path}/{i}", arrays) for i, item in enumerate(items)]
            return {type(value).__name__: parts}
    raise NotPlainError


def _unpack(packed: Any, arrays: Arrays) -> Any:
    match packed:
        case {"tensor": name}:
            return torch.from_numpy(arrays[name])
        case {"array": name}:
            return arrays[name]
        case {"scalar": name}:
            return arrays[name][()]
        case {"list": items}:
            return [_unpack(item, arrays) for item in items]
        case {"tuple": items}:
            return tuple(_unpack(item, arrays) for item in items)
        case {"dict": items}:
            return dict(_unpack(item, arrays) for item in items)
    return packed
