"""From a solved regression to the arrays that the model reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import iadd
from typing import Any

import torch
from torch import Tensor

from tedvae.inference.search.algebra import row_blocks
from tedvae.inference.search.dictionary import Dictionary
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import Solution
from tedvae.model.features import IDENTITY, VERSIONS, Basis, Derived, Index, Levels, Smooth, Terms
from tedvae.model.structure import Regression


def term_part(problem: Problem, dictionary: Dictionary, solution: Solution) -> Terms:
    """The chosen terms. One that curves may not grow far beyond what its own arm has shown."""
    chosen = solution.chosen.terms
    terms = dictionary.terms(term.units for term in chosen)
    values = terms(problem.versions)
    live = (problem.contrasts @ problem.coding).abs()[[term.contrast for term in chosen]] > 1e-4
    low, high = values.where(live, torch.inf).amin(1), values.where(live, -torch.inf).amax(1)
    limits = torch.stack([low - (high - low) / 10, high + (high - low) / 10])
    straight = [dictionary.is_slope(term) for term in chosen]
    free = torch.tensor(straight, dtype=torch.bool) | (low > high)
    return terms._replace(limits=limits.where(~free, torch.tensor([[-1e30], [1e30]]))[..., None])


def derive(
    problem: Problem,
    dictionary: Dictionary,
    solution: Solution,
    links: list[int],
    without: Sequence[int] = (),
    columns: Tensor = torch.zeros(0),  # noqa: B008
    ranges: Sequence[tuple[float, float]] = ((0, 1),),
) -> Derived:
    """The posterior mean of a regression with one output, as new sources.

    Features that read a source of `without` are held at their means, as are the intercepts of
    such an input's column. `columns` holds that of each input. `ranges` are the quantiles that the
    mean is held between, for all links or for each.
    """
    parts = [f.part for f in solution.families.values() if isinstance(f.part, Terms)]
    parts.append(term_part(problem, dictionary, solution))
    means = [*(solution.means[name][0] for name in solution.families), solution.chosen.mean]
    banned = torch.tensor(list(without), dtype=torch.long)
    varies = [part.shape[0, :, 0] != 0 for part in parts]
    reads = [
        (torch.isin(p.reads // VERSIONS, banned) & v)[p.factors].any(0)
        for p, v in zip(parts, varies, strict=True)
    ]
    basis, coefficients = Basis(parts, [], []), torch.cat(means).float() * ~torch.cat(reads)
    owners = torch.cat([torch.zeros(0), columns[banned[banned < len(columns)]]])
    levels = [one.levels for one in solution.levels if one.levels.column not in owners]
    value = sum((one(problem.x) for one in levels), coefficients @ basis(problem.versions))
    constant = problem.mean(solution.location - value)
    shares = torch.tensor(ranges, dtype=value.dtype).T.flatten()
    limits = (value + constant).quantile(shares).view(2, -1, 1)
    return _standardised(
        problem, basis, coefficients, levels, constant, limits, torch.tensor(links)
    )


def from_levels(problem: Problem, levels: Levels) -> Derived:
    """A source that has one number for each value of a column."""
    limits = torch.stack(levels.numbers.aminmax())
    nothing = Basis([], [], []), torch.zeros(0)
    return _standardised(
        problem, *nothing, [levels], torch.zeros(()), limits, torch.tensor([IDENTITY])
    )


def _standardised(problem: Problem, *parts: Any) -> Derived:
    raw = Derived(*parts, torch.tensor([[[0.0]], [[1.0]]]))  # type: ignore[call-arg]
    values = raw(problem.x, problem.versions)
    return raw._replace(
        moments=torch.stack([values.mean(1, True), values.std(1, keepdim=True) + 1e-4])
    )


def summarise(problem: Problem, dictionary: Dictionary, solution: Solution) -> Regression:
    """The features and the prior of a solved regression. The average effects are not among them."""
    outputs = len(problem.coding)
    prior = torch.tensor([problem.unit**2])
    level = replace(
        solution.families["intercept"], outputs=[0], contrasts=torch.ones(1, 1), variance=prior
    )
    found = list((solution.families | {"intercept": level}).values())
    terms = term_part(problem, dictionary, solution)
    parts = list({id(family.part): family.part for family in found}.values())
    basis = Basis(
        [terms, *(part for part in parts if isinstance(part, Terms))],
        [part for part in parts if isinstance(part, Smooth)],
        [part for part in parts if isinstance(part, Index)],
    )
    ordered: list[Terms | Smooth | Index] = [*basis.terms, *basis.smooths, *basis.indexes]
    sizes = (len(part(problem.versions[:, :1])) for part in ordered)
    starts = torch.tensor([0, *sizes]).cumsum(0).tolist()
    first = dict(zip(map(id, ordered), starts, strict=False))

    contrasts = problem.contrasts[[term.contrast for term in solution.chosen.terms]]
    features = [torch.arange(len(contrasts))]
    patterns = [contrasts * solution.chosen.variance.sqrt().float()[:, None]]
    for family in found:
        # Upper triangular, so that the prognosis's own weight leaves the effects alone.
        root = torch.linalg.cholesky(family.covariance.flip(0, 1)).flip(0, 1).float()
        span = torch.arange(len(family.values)) + first[id(family.part)] + family.first
        for column in root.T:
            pattern = torch.zeros(outputs).index_copy(0, torch.tensor(family.outputs), column)
            features.append(span)
            patterns.append(pattern.expand(len(span), -1))
    levels = [
        one.levels._replace(numbers=one.scale * torch.eye(1, outputs)) for one in solution.levels
    ]
    weights = torch.cat(features), torch.cat(patterns)
    return arrange(basis, problem.versions, problem.weight, *weights)._replace(levels=levels)


def arrange(
    basis: Basis, versions: Tensor, weight: Tensor, feature: Tensor, pattern: Tensor
) -> Regression:
    """Centre the features over the rows of `versions`, and put the effects' weights first."""
    share = weight / weight.sum()

    def blocks() -> Iterator[tuple[Tensor, Tensor]]:
        return ((basis(versions[:, rows]), share[rows]) for rows in row_blocks(len(share)))

    means, varies = zip(*((one @ part, (one != 1).any(1)) for one, part in blocks()), strict=True)
    centre = torch.stack(means).sum(0) * torch.stack(varies).any(0)  # the constant stays
    shapes_effect = (pattern[:, 1:] != 0).any(1)
    order = (~shapes_effect).int().argsort(stable=True)
    feature, pattern, count = feature[order], pattern[order], int(shapes_effect.sum())
    used, position = feature[:count].unique(return_inverse=True)
    centred = (one[used].sub_(centre[used, None]).mul_(part.sqrt()) for one, part in blocks())
    covariance = reduce(iadd, (one @ one.T for one in centred))
    effects = pattern[:count, 1:]
    variation = covariance[position][:, position] * (effects @ effects.T)
    fixed = torch.zeros(pattern.shape[1], len(centre))
    return Regression(basis, centre[:, None], fixed, feature, pattern, variation, [])


def side_by_side(regressions: list[Regression]) -> Regression:
    """Regressions of terms alone, with one output each, as one with several outputs."""
    starts = torch.tensor([0, *(len(one.centre) for one in regressions)]).cumsum(0)
    return Regression(
        Basis([terms for one in regressions for terms in one.basis.terms], [], []),
        torch.cat([one.centre for one in regressions]),
        torch.block_diag(*(one.fixed for one in regressions)),
        torch.cat([one.feature + start for one, start in zip(regressions, starts, strict=False)]),
        torch.block_diag(*(one.pattern for one in regressions)),
        torch.zeros(0, 0),
        [
            levels._replace(numbers=levels.numbers * output)
            for one, output in zip(regressions, torch.eye(len(regressions)), strict=True)
            for levels in one.levels
        ],
    )
