"""A table as tensors, in the model's units."""

from typing import NamedTuple

import torch
from torch import Tensor


def known(x: Tensor) -> Tensor:
    """Covariates with the values that training never saw, which are infinite, as missing."""
    return x.where(~x.isinf(), torch.nan)


class Rows(NamedTuple):
    """The arguments of the model and the guide. NaN marks what is missing."""

    x: Tensor  # (rows, covariates)
    t: Tensor
    y: Tensor
    weight: Tensor  # how much each row counts in the likelihood

    def take(self, which: Tensor | slice) -> Rows:
        return Rows(*(column[which] for column in self))

    def to(self, device: torch.device | str) -> Rows:
        return Rows(*(column.to(device) for column in self))

    def reweighted(self, factor: float) -> Rows:
        return self._replace(weight=(self.weight * factor).clamp_min(1e-12))

    @property
    def population(self) -> Tensor:
        """Weights for averages. A row whose treatment is unknown is outside the study."""
        return self.weight * ~self.t.isnan()

    @property
    def complete(self) -> Tensor:
        """Which rows have both a treatment and an outcome."""
        return ~(self.t.isnan() | self.y.isnan())
