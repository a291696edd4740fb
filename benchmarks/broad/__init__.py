"""Kinds of data that look nothing like IHDP and ACIC: half simulated, half with real outcomes.

Defaults are tuned on the tuning kinds alone. The others use other generators and other tables.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.broad import real, simulated

TEST_ROWS = 1000  # or as many as a real table has left
LARGE = 20_000


@dataclass(frozen=True)
class Kind:
    half: str
    tuning: bool
    rows: int
    draw: Callable

    @property
    def seeds(self):
        if self.tuning:
            return (0, 1)
        return (100,) if self.rows >= LARGE else (100, 101, 102)


KINDS = {
    draw.__name__: Kind(half, tuning, rows, draw)
    for half, tuning, kinds in [
        ("simulated", True, simulated.TUNING),
        ("real", True, real.TUNING),
        ("simulated", False, simulated.UNSEEN),
        ("real", False, real.UNSEEN),
    ]
    for draw, rows in kinds.items()
}


def load(name, seed, data_folder="data"):
    """The training and the test rows of one kind."""
    kind = KINDS[name]
    rng = np.random.default_rng([int(seed), zlib.crc32(name.encode())])
    rows = kind.rows + TEST_ROWS
    if kind.half == "simulated":
        return kind.draw(rows, rng).split(kind.rows)
    return real.experiment(*kind.draw(Path(data_folder)), rows, rng).split(kind.rows)
