"""Encoded rows that do not fit in memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from tedvae.data.rows import Rows


@dataclass
class OnDisk:
    """Encoded rows, dealt at random into files: any order in the source is gone."""

    folder: Path
    sizes: list[int]

    def add(self, rows: Rows, rng: np.random.Generator) -> None:
        table = torch.column_stack(list(rows)).numpy()[rng.permutation(len(rows.x))]
        for number, part in zip(
            rng.permutation(len(self.sizes)), np.array_split(table, len(self.sizes)), strict=True
        ):
            with (self.folder / str(number)).open("ab") as file:
                part.tofile(file)
            self.sizes[number] += len(part)

    def load(self, number: int) -> Rows:
        table = np.fromfile(self.folder / str(number), np.float32).reshape(self.sizes[number], -1)
        return Rows(torch.from_numpy(table[:, :-3]), *torch.from_numpy(table[:, -3:].T))
