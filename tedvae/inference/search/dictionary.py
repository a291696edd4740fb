"""The terms that a regression may use, their prior odds, and which of them look promising."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.problem import Problem
from tedvae.model.features import DEPTH, VERSIONS, Terms

STEPS = 32  # thresholds of one source that are scored in every round
CURVED = 64  # the most sources that get more than a slope
CANDIDATES = 200  # of each sort, in a round
PROPOSAL_CELLS = 2e7  # rows times units kept in memory for proposals

# The prior on which terms there are. Sources and contrasts are drawn as from an urn, so those
# that other terms use are likelier.
KIND_PRIOR = {"slope": 0.35, "curve": 0.2, "step": 0.25, "hinge": 0.2, "ramp": 0.1}
DEGREE_ODDS = (1.0, 8.0, 3.0, 1.0)  # of all terms with 0, 1, 2 and 3 units together
URN = 5.0  # the weight of its first contents, in terms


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
        spaced = position % np.maximum(self.sizes // (2 * STEPS), 1) == 0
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
    def _scored_values(self) -> tuple[Tensor, Tensor]:
        values = self.terms((unit,) for unit in self.scored.tolist()).units(self.versions)
        return values, values.square()

    def release(self) -> None:
        """Free the memory that proposals take, until the next one."""
        vars(self).pop("_scored_values", None)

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

    def allows(self, term: Term) -> bool:
        return all(self.owner[unit] in self.allowed for unit in term.units)

    def log_odds(self, pool: list[Term], chosen: list[list[Term]]) -> np.ndarray:
        """Prior odds of each term. Sources and contrasts that other terms use are likelier."""

        def log_popularity(used: np.ndarray, prior: np.ndarray) -> np.ndarray:
            others = np.maximum(np.bincount(used, minlength=len(prior)) / len(chosen) - 1, 0)
            return np.log((others + URN * prior) / (others.sum() + URN))

        current = [term for terms in chosen for term in terms]
        owners = self.sources_of(current).ravel()
        evenly = np.full(self.count, 1 / max(len(self.allowed), 1))
        by_source = log_popularity(owners[owners >= 0], evenly)
        by_contrast = log_popularity(np.array([t.contrast for t in current], int), self.preference)
        units = self.padded(term.units for term in pool)
        each = np.where(units > 0, by_source[self.owner[units]] + self.log_share[units], 0)
        degree = np.log(DEGREE_ODDS)[(units > 0).sum(1)]
        return each.sum(1) + degree + by_contrast[[term.contrast for term in pool]]

    def propose(
        self, chosen: list[list[Term]], residual: Tensor, gain: Tensor, rng: np.random.Generator
    ) -> list[Term]:
        """The chosen terms, their near relatives, and the extensions that best fit `residual`."""
        current = sorted({term for terms in chosen for term in terms})
        contrasts = range(len(self.contrasts))
        relatives = set()
        for units, contrast in current:
            relatives |= {Term(units, other) for other in contrasts if abs(other - contrast) < 3}
            for position, unit in enumerate(units):
                rest = units[:position] + units[position + 1 :]
                relatives |= {Term(rest, contrast), Term((unit,), contrast)}
        roots = [Term((), contrast) for contrast in contrasts]
        parents = sorted(term for term in relatives if 0 < len(term.units) < DEPTH)
        parents = roots + [parents[i] for i in rng.permutation(len(parents))[: CANDIDATES // 2]]
        # Two sources can interact without either mattering alone.
        slopes = self.find("slope", self.curved)
        parents += [Term((unit,), 0) for unit in slopes]
        parents += [Term((unit,), int(rng.choice(contrasts))) for unit in slopes]
        parents = list(dict.fromkeys(parents))
        extensions = self._extensions(parents, residual[self.sample], gain[self.sample], chosen)

        for units, contrast in current:
            for position, unit in enumerate(units):
                rest = units[:position] + units[position + 1 :]
                relatives |= {
                    Term(tuple(sorted((*rest, near))), contrast)
                    for near in self._near(unit, rng)
                    if 0 < near < len(self.group) and self.group[near] == self.group[unit]
                }
        others = sorted(relatives - {*current, *roots})
        others = [others[i] for i in rng.permutation(len(others))[: 2 * CANDIDATES]]
        return list(dict.fromkeys(current + extensions + others))

    def _near(self, unit: int, rng: np.random.Generator) -> list[int]:
        """Thresholds to try in place of a unit's own: the next ones, and some further off."""
        reach = max(self.sizes[unit] / 8, 2)
        jumps = [1, *(reach ** rng.random(1 + 3 * int(reach > STEPS))).round().astype(int).tolist()]
        return [unit + side * jump for jump in jumps for side in (1, -1)]

    def _extensions(
        self, parents: list[Term], residual: Tensor, gain: Tensor, chosen: list[list[Term]]
    ) -> list[Term]:
        """Score every parent times every unit at once; keep the best of each source and kind."""
        base = self.terms(term.units for term in parents)(self.versions) * gain
        base *= self.contrasts[[term.contrast for term in parents]]
        squares = base.square()
        values, value_squares = self._scored_values
        sums = torch.cat([base * residual, squares]) @ values.T
        fit, overlap = sums.chunk(2)
        size = squares.sum(1, keepdim=True) + 1e-6
        fit = fit - (base @ residual)[:, None] * overlap / size
        spread = squares @ value_squares.T - overlap.square() / size
        score = (
            fit.square()
            / (spread.clamp_min(0) + 1e-4 * size + 1)
            / residual.square().mean().add(1e-12)
        )
        score += 2 * torch.as_tensor(self.log_odds(parents, chosen)).float()[:, None]
        score += 2 * torch.as_tensor(self.log_share[self.scored]).float()
        score[:, 0] = -math.inf

        group = torch.as_tensor(self.group[self.scored]).expand_as(score)
        best = score.new_full((len(score), int(group.max()) + 1), -math.inf)
        best = best.scatter_reduce(1, group, score, "amax")
        score[score < best.gather(1, group)] = -math.inf
        top = score.flatten().topk(min(CANDIDATES, int(score.isfinite().sum()))).indices
        pairs = (divmod(index, score.shape[1]) for index in top.tolist())
        return [
            Term(
                tuple(sorted((*parents[parent].units, int(self.scored[unit])))),
                parents[parent].contrast,
            )
            for parent, unit in pairs
        ]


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
    steps = STEPS if len(values) < 10_000 else len(values) // 25  # more rows can place finer ones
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
