"""The scale s of the effects' weights, and the part of the effects that no feature resolves."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from tedvae.inference.gaussian import least_squares
from tedvae.inference.search.regression import Solved
from tedvae.model.named import default_heterogeneity
from tedvae.model.optimism import SURCHARGE, optimism
from tedvae.model.structure import Gaussian, Regression

LogPrior = Callable[[Tensor], Tensor]  # of the heterogeneity: s times the spread of the weights


def _log_posterior(
    start: Gaussian, variation: Tensor, log_prior: LogPrior
) -> tuple[Tensor, Tensor]:
    """A grid of log s, and its log density up to a constant, before the optimism is taken off."""
    logs = torch.linspace(-14, 4, 361, dtype=torch.float64)
    s, rotation = logs.exp()[:, None], start.rotation.double()
    form, precision = rotation.T @ variation.double() @ rotation, 1 + s**2 * start.precision
    mean = s * start.pull / precision
    spread = ((mean @ form * mean).sum(1) + (form.diagonal() / precision).sum(1) + 1e-12).sqrt()
    heterogeneity = s[:, 0] * spread
    evidence = (mean.square() * precision - precision.log()).sum(1) / 2
    prior = log_prior(heterogeneity.float()).nan_to_num(-1e6).clamp_min(-1e6) + heterogeneity.log()
    return logs, evidence + prior


def effect_scale(start: Gaussian, variation: Tensor, log_prior: LogPrior) -> Tensor:
    """The log scale and log shape of the Weibull nearest to the posterior of s."""
    logs, density = _log_posterior(start, variation, log_prior)
    density -= optimism(logs.exp(), start.precision)
    shape = torch.logspace(-0.4, 1.2, 17, dtype=torch.float64)[:, None, None]
    power = (shape * (logs - logs[120:, None])).clamp_max(30)
    log_mass = (power - power.exp()).log_softmax(-1)
    bound = (log_mass.exp() * (density - log_mass)).sum(-1)
    best, at = divmod(int(bound.argmax()), bound.shape[1])
    return torch.stack([logs[120 + at], shape[best, 0, 0].log()])


def with_unresolved(
    regression: Regression, start: Gaussian, solved: Solved, effects: int, times: float
) -> tuple[Regression, Gaussian]:
    """Give each of the first `effects` a weight that reads no feature, so no row informs it.

    Its variance is what could have gone unseen, in sampling variances of the average effect:
    2 log p for the best of p sources, and about one for each direction
    that was estimated, since shrinkage stops where what it drops is about as large as the error of
    what it keeps. A table with few distinct rows has no more directions than that.
    """
    problem, dictionary, solution = solved
    # The features were chosen on the search's rows, so those bound what they miss.
    seen = start._replace(precision=start.precision / times, pull=start.pull / times)
    logs, density = _log_posterior(
        seen, regression.variation, default_heterogeneity(problem.unit).log_prob
    )
    squares = (2 * logs).exp()
    learned = 1 - 1 / (1 + squares[:, None] * seen.precision)
    estimated = density.softmax(0) @ learned.sum(1) / effects
    chance = (density - optimism(logs.exp(), seen.precision)).softmax(0)
    sources = problem.sources[dictionary.allowed]
    distinct = len((torch.rand(len(sources), 1) * sources).sum(0).unique())
    hidden = 2 * math.log1p(len(dictionary.curved)) + (1 + SURCHARGE) * estimated
    hidden = hidden.minimum(distinct - 1 - estimated).clamp_min(0)
    evidence = (least_squares(problem, solution)[1] * problem.coding[1 : 1 + effects]).square()
    variance = (hidden / evidence.sum(1) / (chance @ squares)).float()

    count = len(regression.variation)
    feature, pattern = (
        torch.cat([part[:count], part.new_zeros(effects, *part.shape[1:]), part[count:]])
        for part in (regression.feature, regression.pattern)
    )
    variation = torch.block_diag(regression.variation, variance.diag())
    regression = regression._replace(feature=feature, pattern=pattern, variation=variation)
    rotation = torch.block_diag(start.rotation, torch.eye(effects))
    precision, pull, coupling = (
        pad(part, (0, effects)) for part in (start.precision, start.pull, start.coupling)
    )
    return regression, Gaussian(rotation, precision, pull, coupling, start.mean, start.root)
