"""How the outcome's noise differs between rows, so that noisy rows count for less."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.algebra import by_columns, inner_products, upper_inverse
from tedvae.inference.search.dictionary import Dictionary
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import OUTLIER, Solution, Solved, term_columns, working
from tedvae.inference.search.rounds import regress
from tedvae.inference.search.summaries import derive
from tedvae.model.features import (
    EXPONENTIAL,
    IDENTITY,
    SQUARED_EXPONENTIAL,
    Basis,
    Derived,
)
from tedvae.model.structure import Regression

CLEAR = 4.5  # standard errors by which the residuals' size must differ between rows
TAIL = 0.01  # the share of the rows that count as no quieter than the next


def by_treatment(problem: Problem, residual: Tensor) -> Tensor:
    """Each row's standard deviation of residuals under its treatment, against the overall one."""
    square, log = residual.square() / problem.mean(residual.square()), torch.zeros_like(residual)
    design = problem.coding * problem.weight.sqrt()
    gram = design @ design.T + 2 * torch.eye(len(design))  # the model's prior on the log ratios
    for _ in range(8):
        surprise = problem.weight.sqrt() * (square * (-log).exp() - 1)
        log = log + (torch.linalg.solve(gram, design @ surprise) @ problem.coding).clamp(-1, 1)
    return ((log - problem.mean(log)) / 2).exp()


def _sizes(problem: Problem, location: Tensor) -> Tensor:
    size = (problem.response - location).abs()
    size = size / by_treatment(problem, size.sqrt()).square()
    # Some of the noise is common to all rows, or rows that never vary would decide everything.
    # Where most outcomes are one value, such as zero, discounting loud rows discounts the signal.
    return size + 0.1 * max(len(size) / max(problem.untied, 1) - 1, 1) * size.mean()


def _widest_gap(values: Tensor, cause: Tensor) -> float:
    """Between the means of `values` on the two sides of any cut of `cause`, in standard errors.
    Unlike a correlation, it shows a small group."""
    ordered, order = cause.sort()
    below = torch.arange(1, len(cause))
    sums = (values - values.mean())[order].cumsum(0)[:-1] * (ordered.diff() > 0)
    errors = (below * (1 - below / len(cause))).sqrt() * values.std()
    return float((sums / errors).nan_to_num().abs().max())


def _left_out(problem: Problem, dictionary: Dictionary, solution: Solution) -> Tensor:
    """Each row's location without its own pull on the terms' weights. It costs far less than
    `_held_out`, and still shows a few loud rows that have got terms of their own."""
    terms, variance, _ = solution.chosen
    columns = term_columns(problem, dictionary, terms).mul_(working(problem, solution)[1])
    columns *= (variance / solution.dispersion).sqrt()[:, None]
    gram = inner_products(columns)
    gram.diagonal().mul_(1 + 1e-5).add_(1)  # the factor keeps it positive definite after rounding
    whiten = upper_inverse(torch.linalg.cholesky(gram).T).T.float()
    leverage = by_columns(lambda some: (whiten @ some).square_().sum(0, True), columns)[0]
    return problem.response - (problem.response - solution.location) / (1 - leverage)


def _held_out(
    problem: Problem, solution: Solution, allowed: list[int], rng: np.random.Generator
) -> Tensor:
    """Each row's location by a fit to the other half of the rows. In a fit to all, the loudest
    rows pay for terms of their own, and then pass for quiet ones."""
    odd = torch.from_numpy(rng.permutation(len(problem.response)) % 2 == 1)
    halves = (replace(problem, weight=problem.weight * half) for half in (odd, ~odd))
    fits = [regress(half, allowed, [], solution.levels, rng).solution for half in halves]
    return fits[1].location.where(odd, fits[0].location)


def find_noise(
    survey: Solved, allowed: list[int], always: bool, rng: np.random.Generator
) -> Derived | None:
    """The logarithm of the noise, the noise and its square, from a regression of the residuals'
    size. Unless `always`, the noise stays constant where the data shows no clear need."""
    problem, _, solution = survey
    log_size = _sizes(problem, _left_out(*survey)).log()
    causes = [*problem.sources[allowed], solution.location]
    gaps = (_widest_gap(log_size, c) for one in causes for c in (one, (one - one.median()).abs()))
    if not always and max(gaps) * problem.weight.mean().sqrt() < CLEAR:
        return None
    sizes = replace(
        problem,
        response=_sizes(problem, _held_out(problem, solution, allowed, rng)),
        coding=problem.coding[:1],
        contrasts=torch.ones(1, 1),
        contrast_scale=torch.ones(1),
        moments=lambda log: (log.exp(), (2 * log).exp()),
    )
    found = regress(sizes, allowed, [], [], rng)
    # The square is a guard, whose slope the few loudest rows would decide alone.
    ranges = [(TAIL, 1), (TAIL, 1), (TAIL, 1 - TAIL)]
    return derive(*found, [IDENTITY, EXPONENTIAL, SQUARED_EXPONENTIAL], ranges=ranges)


def noise_regression(dictionary: Dictionary, source: int, noise: Derived) -> Regression:
    """The log noise, as the encoders hold it: a slope on its standardised `source`."""
    basis = Basis([dictionary.slopes([source])], [], [])
    no_weights = torch.zeros(0, dtype=torch.long), torch.zeros(0, 1), torch.zeros(0, 0)
    return Regression(basis, torch.zeros(1, 1), noise.moments[1, :1], *no_weights, [])


def reweigh(before: Problem, problem: Problem, solution: Solution) -> Problem:
    """Let the noise differ by treatment too, and size it so that the dispersion found `before`
    still holds."""
    if not problem.dispersed:
        return problem
    old, new = (one.linearise(solution.location)[0].abs() for one in (before, problem))
    new = (new * old.mean() / new.mean()).clamp_max(OUTLIER * solution.dispersion**0.5)
    problem = replace(problem, noise=problem.noise * by_treatment(problem, new))
    new = problem.linearise(solution.location)[0].abs()
    return replace(problem, noise=problem.noise * new.mean() / old.mean())
