"""Which inputs and common factors are linked to the treatment, the outcome, or both.

Factors and single inputs compete in the same regressions. Proxies are linked through their
factor, which pools their evidence; a direct cause is linked alone, whatever it correlates with.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.factors import Sources
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import Search

ROLES = ("none", "instrument", "risk", "confounder")  # a bit for each link
NONE, INSTRUMENT, RISK, CONFOUNDER = range(4)
CHAINS, ROUNDS = 3, 3
INPUT_ODDS, FACTOR_ODDS = 0.1, 0.5  # against those used to predict, where a false term costs less
CLEARLY_WEAKER = 0.7  # an instrument's link to the outcome, at most, over that to the treatment
SHUT_OUT = 0.06  # of the rows
DOUBT = 0.4  # a second link this probable makes a confounder


class Structure(NamedTuple):
    """The links of each input and factor; row 0 is to the treatment and row 1 to the outcome."""

    sources: Sources
    direct: Tensor  # the probability that a source is linked itself
    link: Tensor  # ... or through a factor
    dispersion: float  # the outcome's noise, when only a few terms explain it

    @property
    def roles(self) -> Tensor:
        return assign(self.link)


class Links(NamedTuple):
    probability: Tensor  # per source, given the others
    leftover: Tensor  # the most that each source may still correlate with the residuals
    dispersion: float


def links(problem: Problem, inputs: int, rng: np.random.Generator) -> Links:
    """The first `inputs` sources are inputs, and the rest factors."""
    search = Search(problem, range(len(problem.inputs)), CHAINS, rng)
    dictionary = search.dictionary
    dictionary.log_share += np.log(np.where(dictionary.owner < inputs, INPUT_ODDS, FACTOR_ODDS))
    for _ in range(ROUNDS):
        search.round()
    residual, _ = problem.linearise(search.score + search.centre)
    centred = problem.inputs - problem.inputs.mean(1, keepdim=True)
    leftover = torch.cosine_similarity(centred, residual, 1).abs() + 2 / problem.weight.sum().sqrt()
    probability = torch.as_tensor(search.inclusion()).float().clamp(0, 1)
    return Links(probability, leftover, search.dispersion)


def shuts_out_an_arm(sources: Tensor, t: Tensor, arms: int) -> Tensor:
    """Which sources have a stretch where an arm is absent. What they do to it there is unknown."""
    found = torch.zeros(len(sources), dtype=torch.bool)
    for arm in range(arms):
        own = sources[:, t == arm]
        beyond = torch.stack([sources < own.amin(1, True), sources > own.amax(1, True)])
        share = beyond.float().mean(2).amax(0)
        found |= share > max(SHUT_OUT, 10 / own.shape[1])
    return found


def through_factors(link: Tensor, factors: Tensor) -> Tensor:
    """Add to each input's link those of the factors that it loads on. Links are (2, sources)."""
    direct, shared = link.split([factors.shape[1], len(factors)], 1)
    absent = (1 - direct) * (1 - shared[..., None] * (factors != 0)).prod(1)
    return torch.cat([1 - absent, shared], 1)


def given_other(link: Tensor) -> Tensor:
    """Raise the odds of a source's second link, which needs no search among all sources.

    A missed link to the outcome biases the effect, so it gets the most benefit of the doubt.
    """
    boost = torch.tensor([[1.5], [max(link.shape[1] / 4, 5)]]).where(link.flip(0) > 0.5, 1)
    return link * boost / (link * boost + 1 - link)


def assign(link: Tensor) -> Tensor:
    """The role of each source, as a position in ROLES."""
    to_treatment, to_outcome = (link > 0.5) | ((link.flip(0) > 0.5) & (link > DOUBT))
    return to_treatment * INSTRUMENT + to_outcome * RISK
