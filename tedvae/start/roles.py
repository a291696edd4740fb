"""Which inputs and common factors are linked to the treatment, the outcome, or both.

Factors and single inputs compete in the same regressions. Proxies are linked through their
factor, which pools their evidence; a direct cause is linked alone, whatever it correlates with.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.start.problem import Problem
from tedvae.start.regression import Search

ROLES = ("none", "instrument", "risk", "confounder")  # a bit for each link
NONE, INSTRUMENT, RISK, CONFOUNDER = range(4)
CHAINS, ROUNDS = 3, 3
DOUBT = 0.25  # a second link this probable makes a confounder


class Structure(NamedTuple):
    """The links of each input and factor; row 0 is to the treatment and row 1 to the outcome."""

    factors: Tensor
    direct: Tensor  # the probability that a source is linked itself
    link: Tensor  # ... or through a factor

    @property
    def roles(self) -> Tensor:
        return assign(self.link)


def links(problem: Problem, rng: np.random.Generator) -> Tensor:
    """Per source: the probability that the response depends on it, given the others."""
    search = Search(problem, range(len(problem.inputs)), CHAINS, rng)
    for _ in range(ROUNDS):
        search.round()
    return torch.as_tensor(search.inclusion()).float().clamp(0, 1)


def through_factors(link: Tensor, factors: Tensor) -> Tensor:
    """Add to each input's link those of the factors that it loads on. Links are (2, sources)."""
    direct, shared = link.split([factors.shape[1], len(factors)], 1)
    absent = (1 - direct) * (1 - shared[..., None] * (factors != 0)).prod(1)
    return torch.cat([1 - absent, shared], 1)


def given_other(link: Tensor) -> Tensor:
    """Raise the odds of a source's second link, which needs no search among all sources."""
    boost = torch.where(link.flip(0) > 0.5, max(link.shape[1] / 4, 1), 1)
    return link * boost / (link * boost + 1 - link)


def assign(link: Tensor) -> Tensor:
    """The role of each source, as a position in ROLES."""
    to_treatment, to_outcome = (link > 0.5) | ((link.flip(0) > 0.5) & (link > DOUBT))
    return to_treatment * INSTRUMENT + to_outcome * RISK
