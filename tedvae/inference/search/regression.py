"""Where a regression stands, and the least-squares problem that would move it on."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.algebra import by_columns, inner_products
from tedvae.inference.search.dictionary import Dictionary, Term
from tedvae.inference.search.families import Family, intercepts
from tedvae.inference.search.levels import Intercepts
from tedvae.inference.search.problem import Problem

OUTLIER = 3.0  # standard deviations; in the search, residuals beyond it count for less
FEW = 5  # rows
STRONG = 3.0  # the log Bayes factor that an optional part needs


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
        dispersion = problem.plain_dispersion if problem.dispersed else 1.0
        families = {"intercept": intercepts(problem, dictionary)}
        return cls(families, [[] for _ in range(chains)], location, dispersion)

    def offset(self, problem: Problem) -> Tensor:
        """The part of the location that no weight of a family or a term holds."""
        return sum((one.levels(problem.x) for one in self.levels), torch.tensor(problem.centre))

    def adding(self, families: dict[str, Family]) -> Solution:
        return replace(self, families=self.families | families)


class Solved(NamedTuple):
    problem: Problem
    dictionary: Dictionary
    solution: Solution


def discounts(problem: Problem, solution: Solution) -> Tensor:
    """Roots of the weights that keep single huge outcomes from choosing terms and scales.

    They are Huber's, and further out Student's, under which no one row can pay for a term. Where
    noise differs by row its tails are long, and they are Student's at once.

    Under a link function every rare event lies many standard deviations out, and discounting them
    all would drive the mean to its bound. There an outcome is huge beside the next largest few.
    """
    if problem.bounded:
        return torch.ones_like(solution.location)
    size = problem.linearise(solution.location)[0].abs()
    if problem.linear:
        size = size / solution.dispersion**0.5
    else:
        few = min(FEW, 1 + problem.untied // FEW)
        size = 2 * size / size.topk(few).values[-1].clamp_min(1e-12)
    most = OUTLIER if problem.uneven else OUTLIER + 2
    return (OUTLIER / size).sqrt().minimum(most / size).clamp_max(1)


def working(problem: Problem, solution: Solution, robust: bool = True) -> tuple[Tensor, Tensor]:
    """Weighted residuals, and how fast each falls as the location rises."""
    residual, gain = problem.linearise(solution.location)
    root = problem.weight.sqrt() * (discounts(problem, solution) if robust else 1)
    return residual * root, gain * root


def term_columns(
    problem: Problem, dictionary: Dictionary, terms: list[Term], rows: slice = slice(None)
) -> Tensor:
    products, own = dictionary.terms(term.units for term in terms), [t.contrast for t in terms]
    return by_columns(
        lambda versions, contrasts: products(versions).mul_(contrasts[own]),
        problem.versions[:, rows],
        problem.contrasts @ problem.coding[:, rows],
    )


def evidence(solution: Solution, name: str, features: Tensor | slice = slice(None)) -> float:
    """The log Bayes factor for some features of a family, by the Savage-Dickey ratio."""
    mean = solution.means[name][:, features]
    root = solution.roots[name].unflatten(0, (len(mean), -1))[:, features].flatten(0, 1)
    factor = torch.linalg.cholesky(inner_products(root))
    distance = torch.linalg.solve_triangular(factor, mean.reshape(-1, 1), upper=False)
    prior = mean.shape[1] * solution.priors[name].logdet() / 2
    return float(distance.square().sum() / 2 + factor.diagonal().log().sum() - prior)
