"""Fixed functions of the covariates, which the encoders weight and add up.

Tensors here have one row per feature and one column per table row, so picking features is cheap.
docs/format.md states each formula: saved fits depend on them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

VERSIONS = 4  # of each source: see `versions`
IDENTITY, LOGISTIC, EXPONENTIAL, SQUARED_EXPONENTIAL = range(4)


def compress(values: Tensor) -> Tensor:
    """Keep the order of values but shorten long tails."""
    return (2 * values.abs()).log1p_().copysign_(values)


def versions(sources: Tensor) -> Tensor:
    """Each source as it is, compressed, squared and cubed, in four rows running."""
    square = sources.square()
    forms = [sources, compress(sources), square / 2, square * sources / 6]
    return torch.stack(forms, 1).flatten(0, 1)


class Terms(NamedTuple):
    """Products of units. A unit clamps a line, which makes a slope, a hinge, a ramp or a step."""

    reads: Tensor  # (units,): the row of the versions that each unit reads
    shape: Tensor  # (4, units, 1): slope, intercept, floor, ceiling
    factors: Tensor  # (depth, terms): each term's units, padded with the constant 1
    limits: Tensor | None = None  # (2, terms, 1): the least and the greatest value of each

    def units(self, versions: Tensor) -> Tensor:
        slope, intercept, floor, ceiling = self.shape
        values = versions.index_select(0, self.reads).mul_(slope).add_(intercept)
        return values.clamp_min_(floor).clamp_max_(ceiling)

    def __call__(self, versions: Tensor) -> Tensor:
        units = self.units(versions)
        first, *others = self.factors
        product = units.index_select(0, first)
        for other in others:
            product *= units.index_select(0, other)
        if self.limits is None:
            return product
        return product.clamp_min_(self.limits[0]).clamp_max_(self.limits[1])


def squash(values: Tensor) -> Tensor:
    """Nearly the identity within three standard deviations, and logarithmic beyond."""
    return 3 * (values / 3).asinh()


def distances(first: Tensor, second: Tensor) -> Tensor:
    """Between the columns of two matrices."""
    squares = torch.addmm(second.square().sum(0), first.T, second, alpha=-2)
    return squares.add_(first.square().sum(0)[:, None]).clamp_min_(0).sqrt_()


def matern(distance: Tensor) -> Tensor:
    """The Matern 5/2 correlation."""
    return torch.addcmul(distance + 1, distance, distance, value=1 / 3).mul_((-distance).exp_())


class Smooth(NamedTuple):
    """Features whose standard normal weights make a Gaussian process, through inducing points."""

    reads: Tensor
    sharpness: Tensor  # (reads, 1): inverse length scales
    points: Tensor  # (reads, points), squashed and scaled
    mixing: Tensor  # (features, points)

    def __call__(self, versions: Tensor) -> Tensor:
        places = squash(versions[self.reads]) * self.sharpness
        return self.mixing @ matern(distances(self.points, places))


class Index(NamedTuple):
    """A line and hyperbolas of one combination of the sources; and, to first order, what turning
    that combination does to each of the fitted `curves`."""

    reads: Tensor
    direction: Tensor  # (reads,)
    origin: Tensor  # added to the combination
    knots: Tensor  # (bends, 1)
    curves: Tensor  # (outputs, 1 + bends)

    def bends(self, versions: Tensor) -> tuple[Tensor, Tensor]:
        """The line and the hyperbolas, and the slope of each curve."""
        index = (self.direction @ versions[self.reads] + self.origin)[None]
        root = ((index - self.knots).square() + 2).sqrt()
        slopes = torch.cat([torch.ones_like(index), 2 * (index - self.knots) / root])
        return torch.cat([index, 2 * root - 4]), self.curves @ slopes

    def __call__(self, versions: Tensor) -> Tensor:
        bends, slopes = self.bends(versions)
        return torch.cat([bends, (slopes[:, None] * versions[self.reads]).flatten(0, 1)])


class Basis(NamedTuple):
    """All features of one regression, in this order."""

    terms: list[Terms]
    smooths: list[Smooth]
    indexes: list[Index]

    def __call__(self, versions: Tensor) -> Tensor:
        parts = [part(versions) for parts in self for part in parts]  # type: ignore[attr-defined]
        return torch.cat([versions[:0], *parts])


class Levels(NamedTuple):
    """One number for each value of a column, at a cost that does not grow with their count."""

    column: Tensor
    values: Tensor  # sorted
    numbers: Tensor

    def positions(self, x: Tensor) -> Tensor:
        """Among the values. One that is missing or new comes after the last."""
        cells = x[:, int(self.column)].contiguous()
        found = torch.searchsorted(self.values, cells).clamp_max(len(self.values) - 1)
        return found.where(self.values[found] == cells, len(self.values))

    def __call__(self, x: Tensor) -> Tensor:
        return torch.nn.functional.pad(self.numbers, (0, 1))[self.positions(x)]


class Derived(NamedTuple):
    """Sources that were themselves estimated, such as the propensity: links of one regression."""

    basis: Basis
    coefficients: Tensor
    levels: list[Levels]
    constant: Tensor
    limits: Tensor  # (2,) or (2, links, 1): of what the links are applied to
    links: Tensor  # each is IDENTITY, LOGISTIC, EXPONENTIAL or SQUARED_EXPONENTIAL
    moments: Tensor  # (2, links, 1): the centre and the spread that standardise each result

    def __call__(self, x: Tensor, versions: Tensor) -> Tensor:
        value = self.coefficients @ self.basis(versions) + self.constant
        value = sum((levels(x) for levels in self.levels), value).clamp(*self.limits)
        value = value.expand(len(self.links), -1)
        forms = torch.stack([value, value.sigmoid(), value.exp(), (2 * value).exp()])
        linked = forms.take_along_dim(self.links[None, :, None], 0)[0]
        return (linked - self.moments[0]) / self.moments[1]


class Sources(NamedTuple):
    """What features read: the inputs, their common factors, combinations, then derived ones."""

    tailed: Tensor  # (inputs, 1): factors read these inputs compressed
    factors: Tensor  # (factors, inputs)
    combinations: Tensor  # (combinations, inputs)
    derived: list[Derived]

    def __call__(self, x: Tensor, inputs: Tensor) -> Tensor:
        """The versions of every source."""
        tamed = compress(inputs).where(self.tailed, inputs) if len(self.factors) else inputs
        plain = versions(torch.cat([inputs, self.factors @ tamed, self.combinations @ inputs]))
        if not self.derived:
            return plain
        return torch.cat([plain, versions(torch.cat([one(x, plain) for one in self.derived]))])
