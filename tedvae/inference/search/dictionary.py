"""The terms that a regression may use."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.problem import Problem
from tedvae.model.features import VERSIONS, Terms

STEPS = 32  # thresholds of one source that are scored in every round
CURVED = 64  # the most sources that get more than a slope
PROPOSAL_CELLS = 2e7  # rows times units kept in memory for proposals
DEPTH = 6  # the most units that a term multiplies
KIND_PRIOR = {"slope": 0.35, "curve": 0.2, "step": 0.25, "hinge": 0.2, "ramp": 0.1}


class Term(NamedTuple):
    """A product of units, times one contrast of the treatment."""

    units: tuple[int, ...]
    contrast: int


class Dictionary:
    """Slopes, curves, steps, hinges and ramps of every source. Terms read the `allowed` ones."""

    def __init__(self, problem: Problem, allowed: Sequence[int], units: Sequence[tuple] = ()):
        """`units` are those of an earlier dictionary, whose terms then keep their meaning."""
        sources = problem.sources
        self.count, self.allowed = len(sources), list(allowed)
        self.ranked = _by_relevance(problem, self.allowed)
        self.curved = self.ranked[:CURVED]
        self.units = rows = list(units or [(-1, "slope", 0, 0.0, 1.0, 1.0, 1.0)])
        for index in range(rows[-1][0] + 1, len(sources)):
            rows += _units_of(index, sources[index].numpy(), index in self.curved)
        owner, kind, reads, *shape = zip(*rows, strict=True)
        self.owner, self.kind = np.array(owner), np.array(kind)
        self.reads, self.shape = torch.tensor(reads), torch.tensor(shape).float()[..., None]

        names = [f"{index} {name}" for index, name in zip(owner, kind, strict=True)]
        _, first, self.group, sizes = np.unique(names, True, True, True)
        self.sizes = sizes[self.group]
        share = np.array([KIND_PRIOR[name] for name in kind]) / self.sizes
        share /= np.bincount(self.owner + 1, share)[self.owner + 1]
        # A pool holds few of the near-equal thresholds, so each stands in for its neighbours.
        self.log_share = np.log(share * np.maximum(2 * self.sizes / STEPS, 1))

        position = np.arange(len(rows)) - first[self.group]
        # For a step, the other side of its cut; for another unit, itself.
        half = self.sizes // 2 * (self.kind == "step")
        self.opposite = np.arange(len(rows)) + np.where(position < half, half, -half)
        spaced = position % np.ceil(self.sizes / (2 * STEPS)) == 0
        self.scored = np.flatnonzero(spaced & np.isin(self.owner, [-1, *allowed]))
        cells = min(max(PROPOSAL_CELLS, 1500 * sources.shape[1]), 2 * PROPOSAL_CELLS)
        self.sample = slice(None, None, math.ceil(sources.shape[1] * len(self.scored) / cells))
        self.versions = problem.versions[:, self.sample]
        self.contrasts = problem.contrasts @ problem.coding[:, self.sample]

        # A contrast that is nearly constant would pass a shared term off as an effect.
        constancy = self.contrasts.mean(1).square() / self.contrasts.square().mean(1).add(1e-9)
        odds = (problem.contrast_scale * (1.02 - constancy)).numpy().astype(float)
        odds[0] = max(odds[1:].sum(), 1)
        self.preference = odds / odds.sum()

    @cached_property
    def scored_values(self) -> Tensor:
        return self.terms((unit,) for unit in self.scored.tolist()).units(self.versions)

    def release(self) -> None:
        """Free the memory that proposals take, until the next one."""
        vars(self).pop("scored_values", None)

    def slopes(self, sources: Sequence[int]) -> Terms:
        return self.terms((unit,) for unit in self.find("slope", sources))

    def find(self, kind: str, sources: Sequence[int]) -> list[int]:
        """The units of one kind on the given sources."""
        return np.flatnonzero((self.kind == kind) & np.isin(self.owner, sources)).tolist()

    @staticmethod
    def padded(products: Iterable[tuple[int, ...]]) -> np.ndarray:
        rows = [units + (0,) * (DEPTH - len(units)) for units in products]
        return np.array(rows, dtype=np.int64).reshape(-1, DEPTH)

    def terms(self, products: Iterable[tuple[int, ...]]) -> Terms:
        """The products as a function of the sources."""
        factors = torch.as_tensor(self.padded(products).T)
        factors = factors[: max(int(factors.any(1).sum()), 1)]
        used, factors = factors.unique(return_inverse=True)
        return Terms(self.reads[used], self.shape[:, used], factors.contiguous())

    def sources_of(self, terms: Iterable[Term]) -> np.ndarray:
        """(terms, DEPTH): the source behind each unit, -1 for padding."""
        return self.owner[self.padded(term.units for term in terms)]

    def is_slope(self, term: Term) -> bool:
        return len(term.units) == 1 and self.kind[term.units[0]] == "slope"

    def is_rule(self, term: Term) -> bool:
        """Whether it is made of steps alone, as a leaf of a tree is."""
        return all(self.opposite[unit] != unit for unit in term.units)

    def allows(self, term: Term) -> bool:
        return all(self.owner[unit] in self.allowed for unit in term.units)


def _by_relevance(problem: Problem, allowed: list[int]) -> list[int]:
    """By a ridge regression of the response on each source and its square, under each output."""
    values = problem.versions.unflatten(0, (-1, VERSIONS))[allowed][:, [1, 2]]
    values = values - values.mean(-1, keepdim=True)
    values = values / values.norm(dim=-1, keepdim=True).add(1e-6)
    response, plain = problem.response - problem.response.mean(), values[:, 0]
    slopes = torch.linalg.solve(plain @ plain.T + 0.3 * torch.eye(len(plain)), plain @ response)
    coding = problem.coding / problem.coding.square().mean(1, keepdim=True).sqrt()
    others = (values @ (coding * (response - slopes @ plain)).T).abs().amax((1, 2))
    order = slopes.abs().maximum(others / 2).argsort(descending=True, stable=True)
    return [allowed[position] for position in order]


def _units_of(index: int, values: np.ndarray, curved: bool) -> list[tuple]:
    def unit(kind: str, slope: float, knot: float, *limits: float, version: int = 0) -> tuple:
        return (index, kind, VERSIONS * index + version, slope, -slope * knot, *limits)

    free = (-math.inf, math.inf)
    units = [unit("slope", 1, 0, *free)]
    if not curved:
        return units
    # Each threshold lies midway between two values, with a few rows on either side.
    levels, counts = np.unique(values, return_counts=True)
    below, least = counts.cumsum()[:-1], min(10, len(values) // 10)
    cuts = np.flatnonzero((below >= least) & (below <= len(values) - least))
    steps = int(np.clip(len(values) / 12, STEPS, 4000))  # more rows can place finer ones
    if len(cuts) > steps:
        cuts = np.unique(np.searchsorted(below, np.linspace(least, below[cuts[-1]], steps)))
    knots = (levels[cuts] + levels[cuts + 1]) / 2
    units += [unit("step", side * 1e4, knot, 0, 1) for side in (1, -1) for knot in knots]
    if len(levels) > 2:
        units += [unit("curve", 1, 0, *free, version=version) for version in range(1, VERSIONS)]
        coarse = knots[len(knots) // 16 :: max(1, len(knots) // 7)]
        units += [unit("hinge", side, knot, 0, math.inf) for side in (1, -1) for knot in coarse]
        edges = np.unique(np.quantile(values, [0.01, 0.15, 0.38, 0.62, 0.85, 0.99]))
        units += [unit("ramp", 1, low, 0, high - low) for low, high in pairwise(edges)]
    return units
