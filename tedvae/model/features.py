"""What the encoders read: standardised inputs, and terms built from them.

Tensors here have one row per feature and one column per table row, so picking features is cheap.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

VERSIONS = 4  # of each input: see `versions`
DEPTH = 3  # the most units that a term multiplies
KNOTS = (-2.5, 0.0, 2.5)
BENDS = 1 + len(KNOTS)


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
