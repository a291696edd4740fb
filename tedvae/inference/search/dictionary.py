"""The terms that a regression may use, their prior odds, and which of them look promising."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.problem import Problem
from tedvae.model.features import DEPTH, VERSIONS, Terms, versions

STEPS = 32  # thresholds of one input that are scored in every round
FINE_STEPS, FINE_ROWS = 1024, 10_000  # a large table has more, reached by moving a chosen one
CURVED_INPUTS = 64  # the most inputs that get more than a slope
PROPOSAL_CELLS = 2e7  # rows times units kept in memory for proposals
NEW_CANDIDATES = 250
PARENTS = 150
KIND_PRIOR = {"slope": 0.35, "curve": 0.2, "step": 0.25, "hinge": 0.2, "ramp": 0.1, "slant": 1e-3}
DISTINCT_KNOTS = 16
PRIOR_USES = 5.0
SHARED_ODDS = 1.0  # of a term that all arms share, against one that they do not
DEGREE_ODDS = (1.0, 2.0, 0.5, 0.15)  # of all terms with 0, 1, 2 and 3 units together


class Term(NamedTuple):
    """A product of units, times one contrast of the treatment."""

    units: tuple[int, ...]
    contrast: int


class Dictionary:
    """Slopes, curves, steps, hinges, ramps and slants of the `allowed` inputs."""

    def __init__(self, problem: Problem, allowed: Sequence[int]):
        inputs = problem.inputs
        self.count, self.allowed = len(inputs), list(allowed)
        self.curved = self._most_related(inputs, problem.response)
        rows = [(-1, "slope", 0, 0.0, 1.0, 1.0, 1.0)]
        for index in self.allowed:
            rows += self._units_of(index, inputs[index].numpy(), index in self.curved)
        owner, kind, source, *shape = zip(*rows, strict=True)
        self.owner, self.kind = np.array(owner), np.array(kind)
        self.source, self.shape = torch.tensor(source), torch.tensor(shape).float()[..., None]

        names = [f"{index} {name}" for index, name in zip(owner, kind, strict=True)]
        _, first, self.group, sizes = np.unique(names, True, True, True)
        share = np.array([KIND_PRIOR[name] for name in kind]) / sizes[self.group]
        self.sizes = sizes[self.group]
        share /= np.bincount(self.owner + 1, share)[self.owner + 1]
        # A pool holds few of the near-equal thresholds, so each stands in for its neighbours.
        self.log_share = np.log(share * np.maximum(self.sizes / DISTINCT_KNOTS, 1))

        position = np.arange(len(rows)) - first[self.group]
        self.scored = np.flatnonzero(position % np.maximum(self.sizes // (2 * STEPS), 1) == 0)

        # Rows are sorted by treatment, so an even stride samples every arm.
        cells = min(max(PROPOSAL_CELLS, 1500 * inputs.shape[1]), 4 * PROPOSAL_CELLS)
        self.sample = slice(None, None, math.ceil(inputs.shape[1] * len(self.scored) / cells))
        self.versions = versions(inputs[:, self.sample])
        self.values = self.terms((unit,) for unit in self.scored.tolist()).units(self.versions)
        self.squares, self.contrasts = self.values.square(), problem.contrast_values(self.sample)

        # A contrast that is nearly constant would pass a shared term off as an effect.
        constancy = self.contrasts.mean(1).square() / self.contrasts.square().mean(1).add(1e-9)
        odds = (problem.contrast_scale * (1.02 - constancy)).numpy().astype(float)
        odds[0] = max(odds[1:].sum(), 1) * SHARED_ODDS
        self.preference = odds / odds.sum()

    def _most_related(self, inputs: Tensor, response: Tensor) -> set[int]:
        if len(self.allowed) <= CURVED_INPUTS:
            return set(self.allowed)
        values = versions(inputs[self.allowed])
        fit = (values @ (response - response.mean())).abs() / (values.std(1) + 1e-6)
        best = fit.view(VERSIONS, -1).amax(0).topk(CURVED_INPUTS).indices
        return {self.allowed[position] for position in best}

    def _units_of(self, index: int, values: np.ndarray, curved: bool) -> list[tuple]:
        def unit(kind: str, slope: float, knot: float, *limits: float) -> tuple:
            return (index, kind, index, slope, -slope * knot, *limits)

        free = (-math.inf, math.inf)
        units = [unit("slope", 1, 0, *free)]
        levels, counts = np.unique(values, return_counts=True)
        if not curved or len(levels) < 2:
            return units
        # Each threshold lies midway between two values, with a few rows on either side.
        below = counts.cumsum()[:-1]
        least = min(10, len(values) // 10)
        cuts = np.flatnonzero((below >= least) & (below <= len(values) - least))
        steps = STEPS if len(values) < FINE_ROWS else FINE_STEPS
        if len(cuts) > steps:
            cuts = np.unique(np.searchsorted(below, np.linspace(least, below[cuts[-1]], steps)))
        knots = (levels[cuts] + levels[cuts + 1]) / 2
        for side in (1, -1):
            units += [unit("step", side * 1e4, knot, 0, 1) for knot in knots]
        if len(levels) > 2:
            units += [
                (index, "curve", version * self.count + index, 1, 0, *free)
                for version in range(1, VERSIONS)
            ]
            coarse = knots[len(knots) // 16 :: max(1, len(knots) // 7)]
            for side in (1, -1):
                units += [unit("hinge", side, knot, 0, math.inf) for knot in coarse]
            edges = np.unique(np.quantile(values, [0.01, 0.15, 0.38, 0.62, 0.85, 0.99]))
            units += [unit("ramp", 1, low, 0, high - low) for low, high in pairwise(edges)]
            # Slants are ramps that are centred on zero, so that their products favour no corner.
            edges = np.unique(np.quantile(values, np.linspace(0.02, 0.98, 5)))
            for low, high in pairwise(edges):
                units.append(unit("slant", 1, (low + high) / 2, (low - high) / 2, (high - low) / 2))
        return units

    def find(self, kind: str, inputs: Sequence[int]) -> list[int]:
        """The units of one kind on the given inputs."""
        return np.flatnonzero((self.kind == kind) & np.isin(self.owner, inputs)).tolist()

    @staticmethod
    def padded(products: Iterable[tuple[int, ...]]) -> np.ndarray:
        rows = [units + (0,) * (DEPTH - len(units)) for units in products]
        return np.array(rows, dtype=np.int64).reshape(-1, DEPTH)

    def terms(self, products: Iterable[tuple[int, ...]]) -> Terms:
        """The products as a function of the inputs."""
        factors = torch.as_tensor(self.padded(products).T)
        used, factors = factors.unique(return_inverse=True)
        return Terms(self.source[used], self.shape[:, used], factors.contiguous())

    def inputs_of(self, terms: Iterable[Term]) -> np.ndarray:
        """(terms, DEPTH): the input behind each unit, -1 for padding."""
        return self.owner[self.padded(term.units for term in terms)]

    def forbid(self, inputs: Sequence[int]) -> None:
        """Stop offering terms that read these inputs."""
        self.allowed = [index for index in self.allowed if index not in inputs]
        self.log_share[np.isin(self.owner, inputs)] = -np.inf

    def log_odds(self, pool: list[Term], chosen: list[list[Term]]) -> np.ndarray:
        """Prior odds of each term. Inputs and contrasts that other terms use are likelier."""

        def log_popularity(used: np.ndarray, prior: np.ndarray) -> np.ndarray:
            others = np.maximum(np.bincount(used, minlength=len(prior)) / len(chosen) - 1, 0)
            return np.log((others + PRIOR_USES * prior) / (others.sum() + PRIOR_USES))

        current = [term for terms in chosen for term in terms]
        owners = self.inputs_of(current).ravel()
        evenly = np.full(self.count, 1 / max(len(self.allowed), 1))
        by_input = log_popularity(owners[owners >= 0], evenly)
        by_contrast = log_popularity(np.array([t.contrast for t in current], int), self.preference)
        units = self.padded(term.units for term in pool)
        each = np.where(units > 0, by_input[self.owner[units]] + self.log_share[units], 0)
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
        parents = roots + [parents[i] for i in rng.permutation(len(parents))[:PARENTS]]
        # Two inputs can interact without either mattering alone.
        slopes = self.find("slope", [index for index in self.allowed if index in self.curved])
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
        others = [others[i] for i in rng.permutation(len(others))[: 2 * NEW_CANDIDATES]]
        return list(dict.fromkeys(current + extensions + others))

    def _near(self, unit: int, rng: np.random.Generator) -> list[int]:
        """Thresholds to try in place of a unit's own: the next ones, and some further off."""
        size = self.sizes[unit]
        jumps = [jump for jump in (1, 3, 9) if jump == 1 or size > 2 * STEPS]
        return [
            unit + move
            for move in (*jumps, *np.negative(jumps).tolist(), int(rng.normal(0, size / 16)))
        ]

    def _extensions(
        self, parents: list[Term], residual: Tensor, gain: Tensor, chosen: list[list[Term]]
    ) -> list[Term]:
        """Score every parent times every unit at once; keep the best of each input and kind."""
        base = self.terms(term.units for term in parents)(self.versions) * gain
        base *= self.contrasts[[term.contrast for term in parents]]
        squares = base.square()
        sums = torch.cat([base * residual, squares]) @ self.values.T
        fit, overlap = sums.chunk(2)
        size = squares.sum(1, keepdim=True) + 1e-6
        fit = fit - (base @ residual)[:, None] * overlap / size
        spread = squares @ self.squares.T - overlap.square() / size
        score = fit.square() / (spread.clamp_min(0) + 1e-4 * size + 1) / residual.square().mean()
        score += 2 * torch.as_tensor(self.log_odds(parents, chosen)).float()[:, None]
        score += 2 * torch.as_tensor(self.log_share[self.scored]).float()
        score[:, 0] = -math.inf

        group = torch.as_tensor(self.group[self.scored]).expand_as(score)
        best = score.new_full((len(score), int(group.max()) + 1), -math.inf)
        best = best.scatter_reduce(1, group, score, "amax")
        score[score < best.gather(1, group)] = -math.inf
        top = score.flatten().topk(min(NEW_CANDIDATES, int(score.isfinite().sum()))).indices
        pairs = (divmod(index, score.shape[1]) for index in top.tolist())
        return [
            Term(
                tuple(sorted((*parents[parent].units, int(self.scored[unit])))),
                parents[parent].contrast,
            )
            for parent, unit in pairs
        ]
