"""Write files whole or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, *, overwrite: bool = True, mode: int = 0o666) -> Iterator[Path]:
    """An empty file beside `path`, which takes its place if the block succeeds.

    It has the permissions of the file that it replaces from the start; `mode` is for a new file.
    Errors in writing it name `path`.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"Cannot write {path}: it is a folder or a device, not a file.")
    target = Path(os.path.realpath(path))  # a link stays a link
    partial = target.with_name(f".{secrets.token_hex(4)}.{path.name[-50:]}")
    try:
        old = target.stat() if target.exists() else None
        partial.touch(0o600 if old else mode, exist_ok=False)
        if old:
            mode = _share_group(partial, old)
            partial.chmod(mode | 0o600)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if old:
            partial.chmod(mode)
        if not overwrite:
            target.touch(0o600, exist_ok=False)  # of two writers, only one can claim the name
        partial.replace(target)
    except OSError as error:
        if error.errno and str(error.filename or partial) == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def _share_group(partial: Path, old: os.stat_result) -> int:
    """The old mode. It keeps the group's rights only if they go to the same group."""
    mode = stat.S_IMODE(old.st_mode)
    try:
        if partial.stat().st_gid != old.st_gid:
            os.chown(partial, -1, old.st_gid)
    except PermissionError:
        return mode & ~stat.S_IRWXG
    return mode
