"""One zip archive: manifest.json, and plain arrays by name. Reading never unpickles or imports."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tedvae.storage.atomic import replacing

FORMAT_VERSION = 2
MOST_BYTES = 16 * 2**30
MOST_MANIFEST_BYTES = 2**30

Arrays = dict[str, np.ndarray]


class FileFormatError(ValueError):
    """The file is not a saved fit that this version can read."""


def write(
    path: Path, content: str, manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    text = json.dumps({"format": f"tedvae {content}", "version": FORMAT_VERSION} | manifest)
    if (
        sum(array.nbytes for array in arrays.values()) > MOST_BYTES
        or len(text) > MOST_MANIFEST_BYTES
    ):
        raise ValueError(
            "This fit is too large to save. Fit from Parquet, which keeps a sample of the rows."
        )
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr("manifest.json", text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def read(path: Path, content: str) -> tuple[dict[str, Any], Arrays]:
    with path.open("rb") as file, damage(path):
        archive = zipfile.ZipFile(file)
        total = sum(entry.file_size for entry in archive.infolist())
        if total > MOST_BYTES or archive.getinfo("manifest.json").file_size > MOST_MANIFEST_BYTES:
            raise FileFormatError(f"{path} unpacks to {total:,} bytes, beyond the limit for a fit.")
        manifest = json.loads(archive.read("manifest.json"))
        if manifest["format"] != f"tedvae {content}":
            raise FileFormatError(f"{path} is a {manifest['format']!r}, not a tedvae {content}.")
        if manifest["version"] > FORMAT_VERSION:
            raise FileFormatError(
                f"{path} has the newer format {manifest['version']}, and this tedvae reads up "
                f"to {FORMAT_VERSION}. Upgrade tedvae."
            )
        names = (name for name in archive.namelist() if name.endswith(".npy"))
        return manifest, {name.removesuffix(".npy"): _array(archive, name) for name in names}


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        file.read()  # reaching the end checks the checksum
        return array


@contextmanager
def damage(path: Path) -> Iterator[None]:
    """A damaged file can fail in almost any way."""
    try:
        yield
    except FileFormatError:
        raise
    except Exception as error:
        raise FileFormatError(
            f"{path} is not a saved tedvae fit, or it is truncated or damaged "
            f"({type(error).__name__}: {str(error).splitlines()[0][:100] if str(error) else ''})."
        ) from error
