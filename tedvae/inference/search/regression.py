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
from tedvae.inference.search.selection import Selection, State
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


def misfit(problem: Problem, solution: Solution) -> float:
    squares = problem.mean((problem.response - problem.moments(solution.location)[0]).square())
    return solution.dispersion if problem.dispersed else float(squares)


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
    """Run `rounds`, which all learn the scales: "s" keeps the terms, and "t" redraws them. "T" goes
    on drawing, for a fuller sample. "?" is a "t" that is skipped once the fit has stopped improving.
    """
    fall = [1.0, 1.0]
    for number, kind in enumerate(rounds):
        if kind == "?" and sum(fall[-2:]) < K("settled", 0.02):
            continue
        residual, gain = working(problem, solution)
        if number == 0 or not problem.linear:
            design = columns(problem, solution.families, working(problem, solution, False)[1])
            gram = inner_products(design).double()
            gram.diagonal().mul_(1 + 1e-5)  # keeps it positive definite after rounding
        pool = sorted({term for terms in solution.chains for term in terms})
        if kind not in "sm":
            # In every other round, also look for single terms in what the families have absorbed.
            learned = (name for name, f in solution.families.items() if f.expected is not None)
            absorbed = sum(solution.fitted.get(name, 0) for name in learned) * (number % 2 == 0)
            pool = dictionary.propose(solution.chains, residual + gain * absorbed, gain, rng)
        before, sweeps = (
            misfit(problem, solution),
            {"s": 0, "m": 0, "T": K("sweeps", 8)}.get(kind, 2),
        )
        solution = _round(
            problem,
            dictionary,
            solution,
            design,
            gram,
            pool,
            rng,
            sweeps,
            K("missed", 0.8) * (kind == "m"),
        )
        fall.append(1 - misfit(problem, solution) / before)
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
    missed: float,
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
    states = [] if sweeps else [chain.state() for chain in chains]
    for sweep in range(sweeps):
        chances = [chain.sweep(rng) for chain in chains]
        states += [chain.state() for chain in chains if sweep]
    used, mean, spread, freedom = _over_states(states)

    contrasts = torch.tensor([pool[term].contrast for state in states for term in state.terms])
    found = contrasts.long().bincount(minlength=len(problem.contrasts)).double() / len(states)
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
        learned[name] = (
            family if sweeps > 2 else family.learn(means[name], covariance, missed * found)
        )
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
    inclusion = _inclusion(dictionary, pool, chances) if sweeps else solution.inclusion
    priors = {name: family.covariance for name, family in families.items()}
    drawn = [[pool[number] for number in chain.chosen] for chain in chains]
    return Solution(
        learned,
        drawn,
        location,
        dispersion,
        levels,
        chosen,
        means,
        roots,
        priors,
        fitted,
        inclusion,
    )


def _spans(sizes: list[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(accumulate(sizes, initial=0))]


def _by_feature(block: Tensor, family: Family) -> Tensor:
    """(outputs, outputs, features): a view of the entries that tie a feature to itself."""
    shape = len(family.outputs), len(family.values)
    return block.unflatten(1, shape).unflatten(0, shape).diagonal(dim1=1, dim2=3)


def _over_states(states: list[State]) -> tuple[list[int], Tensor, Tensor, float]:
    """The terms in use; their mean, and a root of their covariance; their degrees of freedom."""
    used = sorted({term for state in states for term in state.terms})
    means, within = np.zeros((len(states), len(used))), np.zeros((len(used), len(used)))
    for mean, state in zip(means, states, strict=True):
        places = np.searchsorted(used, state.terms)
        mean[places] = state.mean
        within[np.ix_(places, places)] += state.covariance / len(states)
    freedom = np.mean([len(state.terms) for state in states]) - within.trace()
    apart = (means - means.mean(0)) / len(states) ** 0.5
    spread = np.linalg.cholesky(within + apart.T @ apart + 1e-12 * np.eye(len(used)))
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
    extra=None,
) -> tuple[Dictionary, Solution]:
    """A short search without pairs or smooth parts, for what matters less than the outcome."""
    dictionary = Dictionary(problem, allowed)
    solution = replace(Solution.constant(problem, dictionary, chains), levels=levels)
    solution = solution.adding(additive(problem, dictionary, categories))
    if extra is not None:
        solution = solution.adding({"prognostic": Family.of(problem, extra, 0.2)})
    return dictionary, improve(problem, dictionary, solution, rng, K("short", "sstts"))
