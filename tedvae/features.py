"""What the encoders read: standardised inputs, and terms built from them.

Tensors here have one row per feature and one column per table row, so picking features is cheap.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

LINEAR_RANGE = 4.0  # standard deviations; beyond it an input grows logarithmically
VERSIONS = 4  # of each input: see `versions`
DEPTH = 3  # the most units that a term multiplies
VALUE, MISSING = -1, -2
KNOTS = (-2.5, 0.0, 2.5)
BENDS = 1 + len(KNOTS)


class Inputs(NamedTuple):
    """Covariates as numbers: one input per quantity, per category and per "is missing" flag."""

    covariate: Tensor  # the column of x that each input reads
    code: Tensor  # the category that it indicates, or VALUE or MISSING
    centre: Tensor
    spread: Tensor

    @classmethod
    def learn(cls, x: Tensor, levels: Sequence[int], gaps: Sequence[bool]) -> Inputs:
        """`levels` counts each column's categories, 0 for a quantity. `gaps`: it has NaNs."""
        pairs: list[tuple[int, int]] = []
        for column, count in enumerate(levels):
            codes = range(count) if count > 2 else [VALUE]
            pairs += [(column, code) for code in [*codes, *[MISSING] * gaps[column]]]
        covariate, code = torch.tensor(pairs).T
        ones = torch.ones(len(code), 1, dtype=x.dtype)
        values = cls(covariate, code, ones, ones).read(x)
        centre, spread = values.nanmean(1, keepdim=True).nan_to_num(), ones.clone()
        # Indicators keep their unit step, so a rare category is not expected to matter more.
        for index in ((code == VALUE) & (torch.tensor(levels)[covariate] == 0)).nonzero()[:, 0]:
            seen = values[index][values[index].isfinite()]
            if len(seen) > 1 and seen.std() > 0:
                centre[index], spread[index] = robust_moments(seen)
        return cls(covariate, code, centre, spread)

    def categories(self, least: int) -> list[list[int]]:
        """The indicators of each covariate that has at least `least` levels."""
        columns = self.covariate[self.code == least - 1]
        return [(self.covariate == column).nonzero()[:, 0].tolist() for column in columns]

    def read(self, x: Tensor) -> Tensor:
        values, code = x.T[self.covariate], self.code[:, None]
        coded = torch.where(values.isnan() | (code == VALUE), values, values == code)
        return torch.where(code == MISSING, values.isnan(), coded)

    def __call__(self, x: Tensor) -> Tensor:
        """(rows, covariates) to (inputs, rows). A missing value reads as its column's centre."""
        values = ((self.read(x) - self.centre) / self.spread).nan_to_num()
        inner = values.clamp(-LINEAR_RANGE, LINEAR_RANGE)
        excess = values - inner
        return inner + excess.sign() * excess.abs().log1p()


def robust_moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and standard deviation, with the most extreme 0.5% at each end pulled in."""
    ordered = values.sort().values
    trim = len(values) // 200 + (len(values) > 20)
    pulled = ordered.clamp(ordered[trim], ordered[-1 - trim])
    values = pulled if pulled.std() > 0 else values
    return values.mean(), values.std()


def compress(inputs: Tensor) -> Tensor:
    """Keep the order of values but shorten long tails."""
    return inputs.sign() * (2 * inputs.abs()).log1p()


def versions(inputs: Tensor) -> Tensor:
    """Each input as it is, compressed, squared and cubed."""
    square = inputs.square()
    return torch.cat([inputs, compress(inputs), square / 2, square * inputs / 6])


class Terms(NamedTuple):
    """Products of units. A unit clamps a line, which makes a slope, a hinge, a ramp or a step."""

    source: Tensor  # (units,): the row of `versions` that each unit reads
    shape: Tensor  # (4, units, 1): slope, intercept, floor, ceiling
    factors: Tensor  # (DEPTH, terms): each term's units, padded with unit 0, the constant 1

    def units(self, versions: Tensor) -> Tensor:
        slope, intercept, floor, ceiling = self.shape
        return torch.addcmul(intercept, slope, versions[self.source]).clamp_(floor, ceiling)

    def __call__(self, versions: Tensor) -> Tensor:
        """(versions, rows) to (terms, rows)."""
        units = self.units(versions)
        first, *others = self.factors
        product = units.index_select(0, first)
        for other in others:
            product *= units.index_select(0, other)
        return product


def bends(index: Tensor) -> Tensor:
    """A line and three hyperbolas of a standardised index: (..., rows) to (..., BENDS, rows)."""
    curves = (2 * ((index - knot).square() + 2).sqrt() - 4 for knot in KNOTS)
    return torch.stack([index, *curves], -2)
