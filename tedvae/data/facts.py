"""The few things about the training rows that predictions need, and that outlive the rows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.data.columns import Column, Quantity
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema

STAND_INS = 8
CROWD = 5  # rows; a value that so many share gives none of them away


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
        for j, column in enumerate([*schema.covariates, *schema.carried]):
            values[:, j] = _blurred(column, values[:, j], x[:, j])
        percentiles = np.nanquantile(rows.t.numpy(), np.linspace(0, 1, 101), method="nearest")
        doses = torch.from_numpy(percentiles)
        doses[1:-1] = _blurred(schema.treatment, doses, rows.t)[1:-1].clamp(doses[0], doses[-1])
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
            shuffled, doses, never_negative, float(zeros.float().mean()), weighted, clustered
        )


def _blurred(column: Column, quantiles: Tensor, cells: Tensor) -> Tensor:
    """Quantiles are some rows' own values. Round the rare ones to two digits of the spread."""
    spread = float(quantiles[-len(quantiles) // 8] - quantiles[len(quantiles) // 8 - 1])
    if not isinstance(column, Quantity) or not 0 < spread < np.inf:
        return quantiles
    digits = 2 - int(np.ceil(np.log10(spread * column.scale)))
    values = column.to_user(quantiles.double().numpy())
    rounded = column.to_model(values.round(min(digits, 0) if column.whole else digits))
    shared = (cells == quantiles[:, None]).sum(1) >= CROWD
    return quantiles.where(shared, torch.from_numpy(rounded).float())
