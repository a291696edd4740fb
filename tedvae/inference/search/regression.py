"""One regression: terms are drawn, weights are solved for and scales are learned, in turns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.algebra import inner_products, upper_inverse
from tedvae.inference.search.dictionary import Dictionary, Term
from tedvae.inference.search.families import Family, additive, intercepts
from tedvae.inference.search.levels import Intercepts, fit_intercepts
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.selection import Selection
from tedvae.tune import K

TERM_SCALE = K("tscale", 0.3)  # the prior standard deviation of a term's weight, in units
OUTLIER = K("out", 3.0)  # standard deviations; in the search, residuals beyond it count for less


class Chosen(NamedTuple):
    """The terms of all chains, each with the normal prior that gives it its mean over them."""

    terms: list[Term] = []  # noqa: RUF012
    variance: Tensor = torch.zeros(0)
    mean: Tensor = torch.zeros(0)


@dataclass(frozen=True)
class Solution:
    """Where a regression stands. Each stage of the search takes one and returns another."""

    families: dict[str, Family]
    chains: list[list[Term]]
    location: Tensor
    dispersion: float
    levels: list[Intercepts] = field(default_factory=list)
    chosen: Chosen = field(default_factory=Chosen)
    means: dict[str, Tensor] = field(default_factory=dict)  # by family, (outputs, features)
    roots: dict[str, Tensor] = field(default_factory=dict)  # by family: its rows of a root
    priors: dict[str, Tensor] = field(default_factory=dict)  # the covariances that gave those
    fitted: dict[str, Tensor] = field(default_factory=dict)  # each family's part of the location
    inclusion: np.ndarray | None = None  # per source: the chance that some term reads it

    @classmethod
    def constant(cls, problem: Problem, dictionary: Dictionary, chains: int) -> Solution:
        location = torch.full_like(problem.response, problem.centre)
        squares = problem.linearise(location)[0].square()
        dispersion = float(problem.mean(squares)) if problem.dispersed else 1.0
        families = {"intercept": intercepts(problem, dictionary)}
        return cls(families, [[] for _ in range(chains)], location, dispersion)

    def without(self, *names: str) -> Solution:
        return replace(self, families={n: f for n, f in self.families.items() if n not in names})

    def adding(self, families: dict[str, Family]) -> Solution:
        return replace(self, families=self.families | families)


class Solved(NamedTuple):
    problem: Problem
    dictionary: Dictionary
    solution: Solution


def discounts(problem: Problem, solution: Solution) -> Tensor:
    """Roots of Huber's weights, which keep single huge outcomes from choosing terms and scales."""
    if problem.bounded:
        return torch.ones_like(solution.location)
    size = problem.linearise(solution.location)[0].abs()
    return (OUTLIER * solution.dispersion**0.5 / size).clamp_max(1).pow(K("hub", 0.5))


def working(problem: Problem, solution: Solution, robust: bool = True) -> tuple[Tensor, Tensor]:
    """Weighted residuals, and how fast each falls as the location rises."""
    residual, gain = problem.linearise(solution.location)
    root = problem.weight.sqrt() * (discounts(problem, solution) if robust else 1)
    return residual * root, gain * root


def columns(problem: Problem, families: dict[str, Family], gain: Tensor) -> Tensor:
    """(weights, rows): family by family, and within each, output by output."""
    coding = problem.coding * gain
    return torch.cat([f.values * coding[output] for f in families.values() for output in f.outputs])


def term_columns(problem: Problem, dictionary: Dictionary, terms: list[Term]) -> Tensor:
    values = dictionary.terms(term.units for term in terms)(problem.versions)
    contrasts = problem.contrasts @ problem.coding
    return values.mul_(contrasts[[term.contrast for term in terms]])


def improve(
    problem: Problem,
    dictionary: Dictionary,
    solution: Solution,
    rng: np.random.Generator,
    rounds: str,
) -> Solution:
    """Run `rounds`: each "t" redraws the terms, and each "s" keeps them. Both learn the scales."""
    for number, kind in enumerate(rounds):
        residual, gain = working(problem, solution)
        if number == 0 or not problem.linear:
            design = columns(problem, solution.families, working(problem, solution, False)[1])
            gram = inner_products(design).double()
            gram.diagonal().mul_(1 + 1e-5)  # keeps it positive definite after rounding
        pool = sorted({term for terms in solution.chains for term in terms})
        if kind == "t":
            # In every other round, also look for single terms in what the families have absorbed.
            learned = (name for name, f in solution.families.items() if f.expected is not None)
            absorbed = sum(solution.fitted.get(name, 0) for name in learned) * (number % 2 == 0)
            pool = dictionary.propose(solution.chains, residual + gain * absorbed, gain, rng)
        solution = _round(problem, dictionary, solution, design, gram, pool, rng, 2 * (kind == "t"))
    return solution


def _round(
    problem: Problem,
    dictionary: Dictionary,
    solution: Solution,
    design: Tensor,
    gram: Tensor,
    pool: list[Term],
    rng: np.random.Generator,
    sweeps: int,
) -> Solution:
    residual, gain = working(problem, solution)
    families, dispersion, scale = solution.families, solution.dispersion, TERM_SCALE * problem.unit
    offset = sum((one.levels(problem.x) for one in solution.levels), torch.tensor(problem.centre))
    target = residual + gain * (solution.location - offset)
    candidates = term_columns(problem, dictionary, pool)
    others = torch.cat([candidates * (scale * gain), target[None]])

    # Integrate the families out, which leaves a small problem for the terms.
    spans = dict(zip(families, _spans([f.size for f in families.values()]), strict=True))
    discount = discounts(problem, solution)
    excess = design[:, discount < 1] * (1 - discount[discount < 1].square()).sqrt()
    precision = (gram - excess @ excess.T) / dispersion
    for name, family in families.items():
        _by_feature(precision[spans[name], spans[name]], family).add_(
            family.covariance.inverse()[..., None]
        )
    root = upper_inverse(torch.linalg.cholesky(precision).T)
    whitened = root.T @ (design @ (others * discount).T).double() / dispersion
    left = inner_products(others).double() / dispersion
    left.diagonal()[:-1] *= 1 + 1e-5
    left -= inner_products(whitened.T)

    position = {term: number for number, term in enumerate(pool)}
    log_odds = dictionary.log_odds(pool, solution.chains)
    chains = [
        Selection(left.numpy(), log_odds, [position[term] for term in terms])
        for terms in solution.chains
    ]
    chances = [[chain.sweep(rng) for chain in chains] for _ in range(sweeps)]
    used, mean, spread, freedom = _over_chains(chains)

    answers = root @ whitened[:, [*used, -1]]  # the families' fit to each column
    weights = answers[:, -1] - answers[:, :-1] @ mean
    root = torch.cat([root, answers[:, :-1] @ spread], 1)
    means, roots, fitted, learned = {}, {}, {}, {}
    for name, family in families.items():
        shape = len(family.outputs), len(family.values)
        means[name], roots[name] = weights[spans[name]].view(shape), root[spans[name]]
        flat = roots[name].reshape(shape[0], -1)
        covariance = flat @ flat.T
        freedom += family.size - float(torch.linalg.solve(family.covariance, covariance).trace())
        learned[name] = family.learn(means[name], covariance)
        fitted[name] = (means[name].float() @ family.values * problem.coding[family.outputs]).sum(0)
    fitted["terms"] = scale * mean.float() @ candidates[used]
    location = offset + sum(fitted.values())

    levels = []
    for one in solution.levels:
        location = location - one.levels(problem.x)
        unexplained = (residual + gain * (solution.location - location)) / dispersion**0.5
        levels.append(fit_intercepts(problem, one.levels, unexplained, gain / dispersion**0.5))
        location, freedom = location + levels[-1].levels(problem.x), freedom + levels[-1].freedom
    if problem.dispersed:
        squares = float((residual + gain * (solution.location - location)).square().sum())
        dispersion = max(squares / max(float(problem.weight.sum()) - freedom, 1), 1e-5)
    if not problem.linear:
        location = solution.location + (location - solution.location).clamp(-2, 2)

    # What is left of a term's fit to the response is the pull that its prior has to balance.
    pull = left[used, -1] - left[used][:, used] @ mean
    variance = (mean / pull).where(mean * pull > 0, 1).clamp(1e-6, 1)
    chosen = Chosen([pool[number] for number in used], scale**2 * variance, scale * mean)
    inclusion = _inclusion(dictionary, pool, chances[-1]) if sweeps else solution.inclusion
    priors = {name: family.covariance for name, family in families.items()}
    drawn = [[pool[number] for number in chain.chosen] for chain in chains]
    return Solution(
        learned, drawn, location, dispersion, levels, chosen, means, roots, priors, fitted, inclusion
    )


def _spans(sizes: list[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(accumulate(sizes, initial=0))]


def _by_feature(block: Tensor, family: Family) -> Tensor:
    """(outputs, outputs, features): a view of the entries that tie a feature to itself."""
    shape = len(family.outputs), len(family.values)
    return block.unflatten(1, shape).unflatten(0, shape).diagonal(dim1=1, dim2=3)


def _over_chains(chains: list[Selection]) -> tuple[list[int], Tensor, Tensor, float]:
    """The terms in use; their mean, and a root of their covariance; their degrees of freedom."""
    used = sorted({term for chain in chains for term in chain.chosen})
    means, second = np.zeros((len(chains), len(used))), np.zeros((len(used), len(used)))
    for mean, chain in zip(means, chains, strict=True):
        places = np.searchsorted(used, chain.chosen)
        mean[places] = chain.projection[:, -1]
        second[np.ix_(places, places)] += chain.covariance / len(chains)
    freedom = np.mean([len(chain.chosen) for chain in chains]) - second.trace()
    apart = (means - means.mean(0)) / len(chains) ** 0.5
    spread = np.hstack([np.linalg.cholesky(second + 1e-12 * np.eye(len(used))), apart.T])
    return used, torch.as_tensor(means.mean(0)), torch.as_tensor(spread), float(freedom)


def _inclusion(dictionary: Dictionary, pool: list[Term], chances: list[np.ndarray]) -> np.ndarray:
    reads = np.zeros((len(pool), dictionary.count + 1))
    reads[np.arange(len(pool))[:, None], dictionary.sources_of(pool)] = 1
    return np.mean([1 - (1 - visits @ reads).prod(0) for visits in chances], 0)[:-1].clip(0, 1)


def evidence(solution: Solution, name: str, features: Tensor | slice = slice(None)) -> float:
    """The log Bayes factor for some features of a family, by the Savage-Dickey ratio."""
    mean = solution.means[name][:, features]
    root = solution.roots[name].unflatten(0, (len(mean), -1))[:, features].flatten(0, 1)
    factor = torch.linalg.cholesky(inner_products(root))
    distance = torch.linalg.solve_triangular(factor, mean.reshape(-1, 1), upper=False)
    prior = mean.shape[1] * solution.priors[name].logdet() / 2
    return float(distance.square().sum() / 2 + factor.diagonal().log().sum() - prior)


def regress(
    problem: Problem,
    allowed: list[int],
    categories: list[list[int]],
    levels: list[Intercepts],
    chains: int,
    rng: np.random.Generator,
) -> tuple[Dictionary, Solution]:
    """A short search without pairs or smooth parts, for what matters less than the outcome."""
    dictionary = Dictionary(problem, allowed)
    solution = replace(Solution.constant(problem, dictionary, chains), levels=levels)
    solution = solution.adding(additive(problem, dictionary, categories))
    return dictionary, improve(problem, dictionary, solution, rng, K("short", "sstts"))
