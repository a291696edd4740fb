"""Let a long fit go on after it was killed."""

import hashlib
import json
import time
from dataclasses import replace
from pathlib import Path

from tedvae.data.study import Study
from tedvae.inference.svi import Progress
from tedvae.settings import Settings
from tedvae.state import Fit
from tedvae.storage import archive, saving
from tedvae.storage.codecs import ARRAY, Each
from tedvae.storage.format import SETTINGS

INTERVAL = 20.0  # seconds
MOMENTS = Each(Each(ARRAY))


class Checkpoints:
    """Keeps the latest state of one fit at `path`. With no path it does nothing."""

    def __init__(self, path: Path | None, settings: Settings, study: Study, declared: object):
        """`declared` is whatever else the user said of the table."""
        self.path, self.settings, self.study = path, settings, study
        self.written = -INTERVAL
        if path:
            described = SETTINGS.pack(replace(settings, progress=False), "", {}), repr(declared)
            digest = hashlib.sha256(json.dumps(described).encode())
            for column in (*study.rows, *([] if study.clusters is None else [study.clusters])):
                digest.update(column.contiguous().numpy().data)
            self.fingerprint = f"{study.total}:{digest.hexdigest()}"

    def resume(self) -> tuple[Fit, Progress] | None:
        if not self.path or not self.path.exists():
            return None
        manifest, arrays = archive.read(self.path, "checkpoint")
        if manifest.get("fingerprint") != self.fingerprint:
            raise ValueError(
                f"The checkpoint {self.path} is of other data or settings. "
                "Delete it to start again, or name another file."
            )
        fit, finish = saving.unpack(manifest, arrays)
        fit.training = self.study
        progress = Progress(
            manifest["step"], fit.history, MOMENTS.unpack(manifest["moments"], arrays)
        )
        return saving.restore(fit, finish, self.settings), progress

    def write(self, fit: Fit, progress: Progress) -> None:
        if self.path and time.monotonic() - self.written >= INTERVAL:
            manifest, arrays = saving.pack(fit, rows=False)
            manifest |= {"fingerprint": self.fingerprint, "step": progress.step}
            manifest["moments"] = MOMENTS.pack(progress.moments, "moments", arrays)
            archive.write(self.path, "checkpoint", manifest, arrays)
            self.written = time.monotonic()

    def finish(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
