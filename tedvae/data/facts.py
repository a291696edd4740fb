"""The few things about the training rows that predictions need, and that outlive the rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.data.columns import Quantity
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema

STAND_INS = 8


class Facts(NamedTuple):
    stand_ins: Tensor  # (a few, columns of x): quantiles, shuffled, to try for an unknown value
    doses: Tensor  # the percentiles 0 to 100 of t
    never_negative: list[int]  # columns of x
    zeros: float  # the share of outcomes that are zero
    weighted: bool
    clustered: bool

    @classmethod
    def of(cls, schema: Schema, rows: Rows, clustered: bool) -> Facts:
        levels = (np.arange(STAND_INS) + 0.5) / STAND_INS
        x = rows.x[:: 1 + len(rows.x) // 10_000]
        values = x.nanquantile(torch.tensor(levels).float(), 0, interpolation="nearest")
        doses = np.nanquantile(rows.t.numpy(), np.linspace(0, 1, 101), method="nearest")
        least = rows.x.nan_to_num(torch.inf).amin(0).tolist()
        never_negative = [
            j
            for j, column in enumerate(schema.covariates)
            if isinstance(column, Quantity)
            and not column.dates
            and column.to_user(least[j]) > -1e-5 * column.scale
        ]
        zeros = schema.outcome.to_user(rows.y.double()).abs() < 1e-6 * schema.outcome.scale
        shuffled = values.gather(0, torch.rand(values.shape).argsort(0))
        weighted = bool((rows.weight != 1).any())
        return cls(
            shuffled,
            torch.from_numpy(doses),
            never_negative,
            float(zeros.float().mean()),
            weighted,
            clustered,
        )
