"""How the outcome's noise differs between rows, so that noisy rows count for less."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from tedvae.inference.search.regression import Regression, Search, regress
from tedvae.model.features import compress

CLEAR = 4.5  # standard errors of a correlation with the residuals' size
LEAST_SPREAD = 0.2  # standard deviation of the log noise, below which weighting gains nothing
FLOOR = 0.1  # of the mean residual; without it, rows that never vary would decide everything


def reweight(search: Search, always: bool) -> Regression | None:
    """Regress the log size of the residuals, and make that the noise of the search's problem.

    Unless `always`, the noise stays constant where the data shows no clear need.
    """
    problem, allowed = search.problem, search.dictionary.allowed
    problem.noise = 1.0
    location = search.location()
    residual = problem.response - location
    # Where most outcomes are one value, such as zero, discounting loud rows discounts the signal.
    tied = int(problem.response.unique(return_counts=True)[1].max())
    floor = FLOOR * max(tied / max(len(residual) - tied, 1), 1)
    size = residual.abs() + floor * residual.abs().mean()
    if not always and _evidence(size, [problem.inputs[allowed], location[None]], search) < CLEAR:
        return None

    sizes = replace(problem, response=size, moments=lambda log: (log.exp(), (2 * log).exp()))
    found = regress(sizes, allowed, len(search.chosen), search.rng)
    if not always and _within_arms(found.score, problem.basis).std() < LEAST_SPREAD:
        return None
    noise = found.score.exp()
    problem.noise = noise * (residual / noise).norm() / residual.norm()  # keeps the dispersion
    return found.result()


def _within_arms(values: Tensor, basis: Tensor) -> Tensor:
    """Constant noise already differs by treatment, so that part is no reason for more."""
    return values - torch.linalg.lstsq(basis.T, values[:, None]).solution[:, 0] @ basis


def _evidence(size: Tensor, causes: Sequence[Tensor], search: Search) -> float:
    """The most that any cause, or its distance from its centre, correlates with `size`."""
    values = torch.cat(list(causes))
    values = compress(values - values.mean(1, keepdim=True))
    values = torch.cat([values, values.abs()])
    left = _within_arms(size.log(), search.problem.basis)
    correlation = torch.cosine_similarity(values - values.mean(1, keepdim=True), left, 1)
    return float(correlation.abs().max() * search.problem.weight.sum().sqrt())
