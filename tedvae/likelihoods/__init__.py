"""Likelihoods turn a network's raw outputs into a distribution. They hold no network.

To write one, subclass `Likelihood`.
"""

from tedvae.likelihoods.base import InUnits, Likelihood
from tedvae.likelihoods.counts import Binomial, Hurdle, NegativeBinomial, Poisson, ZeroInflated
from tedvae.likelihoods.limits import Censored, Limits
from tedvae.likelihoods.plain import (
    Bernoulli,
    Beta,
    Categorical,
    Gamma,
    Laplace,
    LogNormal,
    Normal,
    Ordinal,
    StudentT,
)
from tedvae.likelihoods.survival import Survival

BUILT_IN = (
    *(Normal, StudentT, Laplace, Bernoulli, Categorical, Poisson, NegativeBinomial, Binomial),
    *(Gamma, LogNormal, Beta, ZeroInflated, Hurdle, Ordinal, Censored, Survival),
)

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Censored",
    "Gamma",
    "Hurdle",
    "Laplace",
    "Likelihood",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Poisson",
    "StudentT",
    "Survival",
    "ZeroInflated",
]


def in_units(kind: Likelihood, centre: float, scale: float) -> Likelihood:
    """The likelihood of (value - centre) / scale."""
    if isinstance(kind, Censored):
        return Limits(kind, centre, scale)
    return kind if type(kind) in BUILT_IN or kind.units == "raw" else InUnits(kind, centre, scale)
