"""The normal approximation that the guide starts from."""

from collections.abc import Callable

import torch
from torch import Tensor

from tedvae.inference.search.algebra import inner_products, upper_inverse
from tedvae.inference.search.noise import by_treatment
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import Solution, working
from tedvae.model.structure import Gaussian, Regression


def least_squares(problem: Problem, solution: Solution) -> tuple[Tensor, Tensor]:
    """A target that is `gain` times the location, less its centre and levels, plus unit noise.

    No row is discounted here, so the answer is linear in the outcomes, and huge ones are noise.
    """
    residual, gain = working(problem, solution, robust=False)
    if problem.dispersed:
        excess = residual.square().sum() / working(problem, solution)[0].square().sum().add(1e-12)
        uneven = by_treatment(problem, residual / problem.weight.sqrt())
        spread = (solution.dispersion * excess).sqrt() * uneven * (residual / uneven).norm() / residual.norm()
        residual, gain = residual / spread, gain / spread
    offset = sum((one.levels(problem.x) for one in solution.levels), torch.tensor(problem.centre))
    return residual + gain * (solution.location - offset), gain


def weight_columns(regression: Regression, problem: Problem) -> Tensor:
    """(weights, rows): what each standardised weight adds to the location."""
    values = regression.basis(problem.versions) - regression.centre
    return values[regression.feature].mul_(regression.pattern @ problem.coding)


def approximate(gram: Tensor, pull: Tensor, effects: int, centre: Tensor, scale: Tensor) -> Gaussian:
    """From normal equations in which the first `effects` weights are the effects'.

    The others have independent normal priors, with the given `centre` and `scale`.
    """
    precision = gram[effects:, effects:] + scale.double().pow(-2).diag()
    root = upper_inverse(torch.linalg.cholesky(precision).T)
    cross = root.T @ gram[effects:, :effects]
    whitened = root.T @ (pull[effects:] + centre / scale**2)
    values, rotation = torch.linalg.eigh(gram[:effects, :effects] - cross.T @ cross)
    left = rotation.T @ (pull[:effects] - cross.T @ whitened)
    parts = rotation, values.clamp_min(0), left, root @ cross @ rotation, root @ whitened, root
    return Gaussian(*(part.float() for part in parts))


def normal_equations(design: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    gram = inner_products(design).double()
    gram.diagonal().mul_(1 + 1e-5)  # keeps it positive definite after rounding
    return gram, (design @ target).double()


def effect_scale(
    start: Gaussian, variation: Tensor, log_prior: Callable[[Tensor], Tensor]
) -> tuple[float, float]:
    """The Weibull scale and shape that best match the posterior of the effects' scale s.

    `log_prior` is that of the heterogeneity, which is s times the spread that the weights give.
    """
    logs = torch.linspace(-14, 4, 361, dtype=torch.float64)
    s, rotation = logs.exp()[:, None], start.rotation.double()
    form, precision = rotation.T @ variation.double() @ rotation, 1 + s**2 * start.precision
    mean = s * start.pull / precision
    spread = ((mean @ form * mean).sum(1) + (form.diagonal() / precision).sum(1) + 1e-12).sqrt()
    heterogeneity = s[:, 0] * spread
    density = (mean.square() * precision - precision.log()).sum(1) / 2  # of log s
    density += log_prior(heterogeneity.float()).clamp_min(-1e6) + heterogeneity.log()

    shape = torch.logspace(-0.4, 1.2, 17, dtype=torch.float64)[:, None, None]
    power = (shape * (logs - logs[120:, None])).clamp_max(30)
    log_mass = (power - power.exp()).log_softmax(-1)
    bound = (log_mass.exp() * (density - log_mass)).sum(-1)
    best, at = divmod(int(bound.argmax()), bound.shape[1])
    return float(logs[120 + at].exp()), float(shape[best])
