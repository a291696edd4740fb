"""One round of a regression: draw the terms, solve for the weights, then learn the scales."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from operator import iadd
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.algebra import (
    cross_products,
    inner_products,
    row_blocks,
    upper_inverse,
)
from tedvae.inference.search.chains import Chains
from tedvae.inference.search.dictionary import Dictionary, Term
from tedvae.inference.search.families import Family, additive
from tedvae.inference.search.levels import Intercepts, fit_intercepts
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.proposals import propose
from tedvae.inference.search.regression import (
    Chosen,
    Solution,
    Solved,
    discounts,
    term_columns,
    working,
)
from tedvae.inference.search.term_prior import TermPrior
from tedvae.model.features import Terms

TERM_SCALE = 0.3  # the prior standard deviation of a term's weight, in units
PRIOR_EVENTS = 20  # the weight of the prior on the dispersion under a link function


class Round(NamedTuple):
    sweeps: int  # of each chain over its terms; with none, they keep the terms that they have
    learns: bool = True  # the families' scales
    optional: bool = False  # skipped once the fit has stopped improving


SOLVE, DRAW = Round(0), Round(2)


class Equations(NamedTuple):
    """The families' columns and their inner products.

    The columns are made for some rows at a time: all at once, they would take the most memory.
    """

    factors: list[tuple[Tensor, Tensor]]  # a family's values, and the coding of one of its outputs
    gram: Tensor

    @classmethod
    def of(cls, problem: Problem, solution: Solution) -> Equations:
        coding = problem.coding * working(problem, solution, robust=False)[1]
        factors = [(f.values, coding[k]) for f in solution.families.values() for k in f.outputs]
        blocks = (_columns(factors, rows) for rows in row_blocks(coding.shape[1]))
        gram = reduce(iadd, map(inner_products, blocks))
        gram.diagonal().mul_(1 + 1e-5)  # keeps it positive definite after rounding
        return cls(factors, gram)


def _columns(factors: list[tuple[Tensor, Tensor]], rows: slice | Tensor) -> Tensor:
    """(weights, rows)."""
    sizes = [len(values) for values, _ in factors]
    columns = torch.empty(sum(sizes), len(factors[0][1][rows]))
    for part, (values, coding) in zip(columns.split(sizes), factors, strict=True):
        torch.mul(values[:, rows], coding[rows], out=part)
    return columns


def improve(
    problem: Problem,
    dictionary: Dictionary,
    solution: Solution,
    rng: np.random.Generator,
    rounds: Sequence[Round],
) -> Solution:
    misfits = [np.inf, np.inf, _misfit(problem, solution)]
    for number, plan in enumerate(rounds):
        if plan.optional and misfits[-1] > 0.98 * misfits[-3]:
            continue
        if number == 0 or not problem.linear:
            equations = Equations.of(problem, solution)
        prior = TermPrior(dictionary, solution.chains)
        pool = sorted(set(prior.current))
        if plan.sweeps:
            # In every other round, also look for single terms in what the families have absorbed.
            residual, gain = working(problem, solution)
            learned = (name for name, f in solution.families.items() if f.expected is not None)
            absorbed = sum(solution.fitted.get(name, 0) for name in learned) * (number % 2 == 0)
            pool = propose(prior, residual + gain * absorbed, gain, rng)
        solution = _round(Solved(problem, dictionary, solution), equations, prior, pool, plan, rng)
        misfits.append(_misfit(problem, solution))
    dictionary.release()
    return solution


def regress(
    problem: Problem,
    allowed: list[int],
    categories: list[list[int]],
    levels: list[Intercepts],
    rng: np.random.Generator,
    likely: Terms | None = None,
) -> Solved:
    """A short search without pairs or smooth parts, for what matters less than the outcome.

    `likely` terms make a family of their own.
    """
    dictionary = Dictionary(problem, allowed)
    solution = replace(Solution.constant(problem, dictionary, 4), levels=levels)
    solution = solution.adding(additive(problem, dictionary, categories))
    if likely is not None:
        solution = solution.adding({"likely": Family.of(problem, likely, 0.2)})
    rounds = [SOLVE, SOLVE, DRAW, DRAW, SOLVE]
    return Solved(problem, dictionary, improve(problem, dictionary, solution, rng, rounds))


def next_chains(solved: Solved, rng: np.random.Generator) -> Chains:
    """The chains as another round would find them, with its candidates."""
    problem, dictionary, solution = solved
    prior = TermPrior(dictionary, solution.chains)
    pool = propose(prior, *working(problem, solution), rng)
    dictionary.release()
    left = _integrate_families(solved, Equations.of(problem, solution), pool)[2]
    return Chains(prior, pool, left.numpy())


def _misfit(problem: Problem, solution: Solution) -> float:
    squares = problem.mean((problem.response - problem.moments(solution.location)[0]).square())
    return solution.dispersion if problem.dispersed else float(squares)


def _round(
    solved: Solved,
    equations: Equations,
    prior: TermPrior,
    pool: list[Term],
    plan: Round,
    rng: np.random.Generator,
) -> Solution:
    problem, dictionary, solution = solved
    families, scale = solution.families, TERM_SCALE * problem.unit
    root, whitened, left = _integrate_families(solved, equations, pool)
    drawn = Chains(prior, pool, left.numpy()).draw(plan.sweeps, rng)
    terms = [pool[number] for number in drawn.used]

    answers = root @ whitened[:, [*drawn.used, -1]]  # the families' fit to each column
    weights = answers[:, -1] - answers[:, :-1] @ drawn.mean
    root = torch.cat([root, answers[:, :-1] @ drawn.root], 1)
    means, roots, learned, freedom = {}, {}, dict(families), drawn.freedom
    fitted = {"terms": scale * drawn.mean.float() @ term_columns(problem, dictionary, terms)}
    for (name, family), span in zip(families.items(), _spans(families), strict=True):
        means[name], roots[name] = weights[span].view(len(family.outputs), -1), root[span]
        flat = roots[name].reshape(len(family.outputs), -1)
        covariance = flat @ flat.T
        freedom += family.size - float(torch.linalg.solve(family.covariance, covariance).trace())
        fitted[name] = (means[name].float() @ family.values * problem.coding[family.outputs]).sum(0)
        if plan.learns:
            learned[name] = family.learn(means[name], covariance)

    # What is left of a term's fit to the response is the pull that its prior has to balance.
    pull = left[drawn.used, -1] - left[drawn.used][:, drawn.used] @ drawn.mean
    variance = (drawn.mean / pull).where(drawn.mean * pull > 0, 1).clamp(1e-6, 1)
    return replace(
        _move(problem, solution, solution.offset(problem) + sum(fitted.values()), freedom),
        families=learned,
        chains=drawn.chains,
        chosen=Chosen(terms, scale**2 * variance, scale * drawn.mean),
        means=means,
        roots=roots,
        priors={name: family.covariance for name, family in families.items()},
        fitted=fitted,
        inclusion=drawn.inclusion,
    )


def _integrate_families(
    solved: Solved, equations: Equations, pool: list[Term]
) -> tuple[Tensor, Tensor, Tensor]:
    """A root of the families' covariance; their whitened overlap with the pool and, last, the
    response; and what they leave of the inner products of those."""
    problem, dictionary, solution = solved
    (residual, gain), discount = working(problem, solution), discounts(problem, solution)
    target = residual + gain * (solution.location - solution.offset(problem))
    left = torch.zeros(len(pool) + 1, len(pool) + 1, dtype=torch.double)
    overlap = left.new_zeros(len(equations.gram), len(pool) + 1)
    for rows in row_blocks(len(target)):  # all at once, the pool would take the most memory
        others = term_columns(problem, dictionary, [*pool, Term((), 0)], rows)
        others.mul_(TERM_SCALE * problem.unit * gain[rows])[-1] = target[rows]
        left += inner_products(others)
        overlap += cross_products(_columns(equations.factors, rows), others.mul_(discount[rows]))
    left /= solution.dispersion
    left.diagonal()[:-1] *= 1 + 1e-5

    loud, per_noise = (discount < 1).nonzero()[:, 0], 1 / solution.dispersion
    excess = _columns(equations.factors, loud).double() * (1 - discount[loud].square()).sqrt()
    precision = torch.addmm(equations.gram, excess, excess.T, beta=per_noise, alpha=-per_noise)
    for family, span in zip(solution.families.values(), _spans(solution.families), strict=True):
        shape = len(family.outputs), len(family.values)
        block = precision[span, span].unflatten(1, shape).unflatten(0, shape)
        block.diagonal(dim1=1, dim2=3).add_(family.covariance.inverse()[..., None])
    lower = torch.linalg.cholesky(precision.T, out=precision.T)  # LAPACK's order: no copy is made
    whitened = torch.linalg.solve_triangular(lower, overlap.mul_(per_noise), upper=False)
    return upper_inverse(lower.T), whitened, left.addmm_(whitened.T, whitened, alpha=-1)


def _spans(families: dict[str, Family]) -> list[slice]:
    edges = accumulate((family.size for family in families.values()), initial=0)
    return [slice(*pair) for pair in pairwise(edges)]


def _move(problem: Problem, solution: Solution, location: Tensor, freedom: float) -> Solution:
    """Go to `location`, then refit the levels' intercepts and the dispersion there."""
    (residual, gain), noise = working(problem, solution), solution.dispersion**0.5

    def unexplained(location: Tensor) -> Tensor:
        return residual + gain * (solution.location - location)

    levels = []
    for old in solution.levels:
        location = location - old.levels(problem.x)
        levels.append(
            fit_intercepts(problem, old.levels, unexplained(location) / noise, gain / noise)
        )
        location = location + levels[-1].levels(problem.x)
    spare = float(problem.weight.sum()) - freedom - sum(one.freedom for one in levels)
    dispersion = max(float(unexplained(location).square().sum()) / max(spare, 1), 1e-6)
    if not problem.linear:
        location = solution.location + (location - solution.location).clamp(-2, 2)
        # Terms can isolate a few events. No noise would be left, and so no doubt about more terms.
        share = PRIOR_EVENTS / (PRIOR_EVENTS + problem.untied)
        dispersion = dispersion ** (1 - share) * problem.plain_dispersion**share
    return replace(
        solution,
        location=location,
        levels=levels,
        dispersion=dispersion if problem.dispersed else 1.0,
    )
