"""Let a long fit go on after it was killed."""

import hashlib
import time
from dataclasses import replace
from pathlib import Path

from tedvae.data.study import Study
from tedvae.inference.svi import Progress
from tedvae.settings import Settings
from tedvae.state import Fit
from tedvae.storage import archive

INTERVAL = 20.0  # seconds


class Checkpoints:
    """Keeps the latest state of one fit at `path`. With no path it does nothing."""

    def __init__(self, path: Path | None, settings: Settings, study: Study):
        self.path, self.settings, self.study = path, settings, study
        self.written = -INTERVAL
        if path:
            digest = hashlib.sha256(archive.describe(replace(settings, progress=False)).encode())
            for column in (*study.rows, *([] if study.clusters is None else [study.clusters])):
                digest.update(column.contiguous().numpy().data)
            self.fingerprint = f"{study.total}:{digest.hexdigest()}"

    def resume(self) -> tuple[Fit, Progress] | None:
        if not self.path or not self.path.exists():
            return None
        state = archive.read(self.path, "checkpoint")
        if state.pop("fingerprint") != self.fingerprint:
            raise ValueError(
                f"The checkpoint {self.path} is of other data or settings. "
                "Delete it to start again, or name another file."
            )
        progress = Progress(state.pop("step"), state["history"], state.pop("moments"))
        return archive.restore(state | {"study": self.study, "settings": self.settings}), progress

    def write(self, fit: Fit, progress: Progress) -> None:
        if self.path and time.monotonic() - self.written >= INTERVAL:
            state = fit.__getstate__() | {"study": None, "settings": None}
            state |= {
                "fingerprint": self.fingerprint,
                "step": progress.step,
                "moments": progress.moments,
            }
            archive.write(self.path, "checkpoint", state)
            self.written = time.monotonic()

    def finish(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
