"""Factors that several covariates share, rotated so that each covariate loads on few of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from tedvae.model.features import compress

LEAST_LOADING = 0.35
LEAST_RELIABILITY = 0.62
MOST_FACTORS = 40


class Sources(NamedTuple):
    """What terms read: the inputs, their common factors, and a linear summary of who is treated."""

    tailed: Tensor  # (inputs, 1): factors read these inputs compressed
    factors: Tensor  # (factors, inputs)
    assignment: Tensor  # (1 or 0, inputs)

    def __call__(self, inputs: Tensor) -> Tensor:
        tamed = compress(inputs).where(self.tailed, inputs)
        return torch.cat([inputs, self.factors @ tamed, self.assignment @ inputs])


def find_sources(inputs: Tensor, covariate: Tensor) -> Sources:
    tailed = inputs.pow(4).mean(1, True) > 4.5 * inputs.square().mean(1, True).square()
    factors = common_factors(compress(inputs).where(tailed, inputs), covariate)
    return Sources(tailed, factors, factors[:0])


def common_factors(values: Tensor, covariate: Tensor) -> Tensor:
    """(factors, inputs): weights that turn `values` into factors of unit variance.

    Each factor reads only the inputs that load on it, so factors may correlate.
    """
    spread = values.std(1) + 1e-6
    correlation = (torch.cov(values).reshape(len(values), -1) / spread / spread[:, None]).double()
    # The indicators of one covariate exclude each other, which is no shared cause.
    correlation[covariate[:, None] == covariate] = 0
    correlation.diagonal().fill_(1)

    variances, directions = torch.linalg.eigh(correlation)
    noise_edge = (1 + (len(values) / values.shape[1]) ** 0.5) ** 2  # Marchenko-Pastur
    count = min(int((variances > max(noise_edge, 1.2)).sum()), MOST_FACTORS)
    if count == 0:
        return values.new_zeros(0, len(values))
    loadings = varimax(directions[:, -count:] * variances[-count:].sqrt())

    uniqueness = (1 - loadings.square().sum(1, keepdim=True)).clamp_min(0.1)
    own = (loadings.abs() > LEAST_LOADING) & (loadings.abs() > loadings.abs().amax(1, True) / 2)
    weights = (own * loadings / uniqueness).T.float() / spread
    # Cronbach's alpha. Neighbours that correlate a little are not proxies of one cause.
    signs, sizes = own * loadings.sign(), own.sum(0)
    reliability = (1 - sizes / (signs * (correlation @ signs)).sum(0)) * sizes / (sizes - 1)
    weights = weights[reliability > LEAST_RELIABILITY]
    if len(weights) == 0:
        return weights
    weights = weights * weights.gather(1, weights.abs().argmax(1, keepdim=True)).sign()
    return weights / (weights @ values).std(1, keepdim=True)


def varimax(loadings: Tensor) -> Tensor:
    """The rotation of `loadings` whose squares are most unequal (Kaiser 1958)."""
    rotated, previous = loadings, 0.0
    for _ in range(100):
        gradient = loadings.T @ (rotated**3 - rotated * rotated.square().mean(0))
        left, singular, right = torch.linalg.svd(gradient)
        rotated = loadings @ left @ right
        if singular.sum() < previous * (1 + 1e-7):
            break
        previous = float(singular.sum())
    return rotated
