"""The folder of one run of `tedvae fit`: who may write there, and what a stopped run leaves."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tedvae import FileFormatError
from tedvae.cli import signals
from tedvae.estimator import TEDVAE
from tedvae.storage.atomic import replacing

OUTPUTS = {"fit": "fit.tedvae", "effects": "effects.csv", "report": "report.html"}
TABLES = "tables"
CHECKPOINT = "checkpoint.tedvae"
TRAINED = f"trained-{'[0-9a-f]' * 12}.tedvae"
PARTIAL = f".{'[0-9a-f]' * 8}.*"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder and keep other runs out of it. If it is new and stays empty, it goes."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file. Name a folder with --out.")
    if (folder / TABLES).is_file():
        raise FileExistsError(f"{folder / TABLES} is a file. Move it, or choose another --out.")
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write in {folder}. Choose another --out.")
    with _locked(folder):
        partials = [PARTIAL + name for name in (*OUTPUTS.values(), CHECKPOINT, TRAINED)]
        for pattern in (*partials, f"{TABLES}/{PARTIAL}.csv"):
            for path in folder.glob(pattern):  # of a run that was killed outright
                path.unlink()
        try:
            yield
        finally:
            if created and not any(folder.iterdir()):
                folder.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system lifts this lock when its owner dies, so it is never stale.

    Where folders cannot be locked, the slower of two runs still fails when it writes.
    """
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(
                f"Another run is writing to {folder}. Wait for it, or choose another --out."
            ) from None
        except OSError:  # some network file systems
            pass
        yield
    finally:
        os.close(handle)


@contextmanager
def trained(
    folder: Path, digest: str, train: Callable[[Path], TEDVAE], device: str, overwrite: bool
) -> Iterator[TEDVAE]:
    """A fit that is safe on disk until the block succeeds. `digest` tells its data and options."""
    kept, checkpoint = folder / f"trained-{digest[:12]}.tedvae", folder / CHECKPOINT
    for other in set(folder.glob(TRAINED)) - {kept}:
        _discard(other, overwrite)
    if kept.exists():
        model = TEDVAE.load(kept, device=device)
    else:
        try:
            model = train(checkpoint)
        except ValueError as error:
            stale = isinstance(error, FileFormatError) or "other data or settings" in str(error)
            if not (stale and checkpoint.exists()):
                raise
            _discard(checkpoint, overwrite)
            model = train(checkpoint)
    try:
        if not kept.exists():
            with signals.postponed(), replacing(kept, mode=0o600) as partial:
                model.save(partial)
        yield model
    except BaseException as error:
        if kept.exists():
            error.add_note(
                f"The fit, with its rows, is kept in {kept}; the same command goes on from there."
            )
        raise
    kept.unlink()


def _discard(path: Path, overwrite: bool) -> None:
    if not overwrite:
        raise FileExistsError(
            f"{path} is from an unfinished run with other data or settings. "
            "Pass --overwrite to discard it, or choose another --out."
        )
    path.unlink()
