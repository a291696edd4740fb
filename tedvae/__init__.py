"""Treatment effects from observational data, with disentangled latent factors, in Pyro."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tedvae import datasets, extensions, likelihoods, metrics, priors
    from tedvae.arguments import UnknownValueWarning
    from tedvae.data.cells import DataError, DataWarning
    from tedvae.effects.overlap import OverlapError
    from tedvae.estimator import TEDVAE, NotFittedError, compare
    from tedvae.inference.svi import DivergenceError
    from tedvae.results import Estimate
    from tedvae.state import NoRowsError
    from tedvae.storage.archive import FileFormatError

__version__ = "0.2.0"
__all__ = [
    "TEDVAE",
    "DataError",
    "DataWarning",
    "DivergenceError",
    "Estimate",
    "FileFormatError",
    "NoRowsError",
    "NotFittedError",
    "OverlapError",
    "UnknownValueWarning",
    "compare",
    "datasets",
    "extensions",
    "likelihoods",
    "metrics",
    "priors",
]

_MODULES = ("datasets", "likelihoods", "metrics", "plots", "priors", "extensions")
_HOMES = {
    **dict.fromkeys(["TEDVAE", "NotFittedError", "compare"], "estimator"),
    "UnknownValueWarning": "arguments",
    **dict.fromkeys(["DataError", "DataWarning"], "data.cells"),
    "NoRowsError": "state",
    "DivergenceError": "inference.svi",
    "Estimate": "results",
    "FileFormatError": "storage.archive",
    "OverlapError": "effects.overlap",
}


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes a second or more, and `tedvae --help` has no need of it."""
    if name in _MODULES:
        return import_module(f"tedvae.{name}")
    if name in _HOMES:
        return getattr(import_module(f"tedvae.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tedvae' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "plots"]
