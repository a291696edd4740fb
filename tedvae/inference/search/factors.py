"""Factors that several covariates share, rotated so that each covariate loads on few of them."""

import torch
from torch import Tensor

from tedvae.model.features import VERSIONS, Sources, compress

LEAST_LOADING = 0.35
LEAST_RELIABILITY = 0.62


def find_sources(inputs: Tensor, covariate: Tensor) -> Sources:
    tailed = inputs.pow(4).mean(1, True) > 4.5 * inputs.square().mean(1, True).square()
    factors = common_factors(compress(inputs).where(tailed, inputs), covariate)
    return Sources(tailed, factors, factors[:0], [])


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
    count = min(int((variances > max(noise_edge, 1.2)).sum()), 40)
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


def measurement_errors(sources: Sources, versions: Tensor) -> Tensor:
    """Per input, zero; per common factor, its standard deviation given its proxies.

    Each factor's proxies get a one-factor model of their own, by principal axes.
    """
    count = sources.factors.shape[1]
    plain, compressed = (versions[version::VERSIONS][:count] for version in (0, 1))
    tamed, errors = compressed.where(sources.tailed, plain), []
    for weights in sources.factors:
        own = tamed[weights != 0]
        reduced, mix = torch.corrcoef(own), weights[weights != 0] * own.std(1)
        for _ in range(10):
            variances, directions = torch.linalg.eigh(reduced)
            loadings = directions[:, -1] * variances[-1].sqrt()
            reduced.diagonal().copy_(loadings.square().clamp_max(1))
        reliability = (mix @ loadings).square() / (weights @ tamed).var()
        errors.append(float((1 - reliability).clamp_min(0).sqrt()))
    return torch.cat([torch.zeros(count), torch.tensor(errors)])
