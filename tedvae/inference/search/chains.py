"""Several chains of the stochastic search over one pool of terms."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from tedvae.inference.search.dictionary import Term
from tedvae.inference.search.selection import Selection, State
from tedvae.inference.search.term_prior import TermPrior


class Drawn(NamedTuple):
    """The chains' terms, pooled over their states. Weights are standardised."""

    chains: list[list[Term]]
    used: list[int]  # positions in the pool
    mean: Tensor
    root: Tensor  # of their covariance
    freedom: float
    inclusion: np.ndarray


class Chains:
    """`gram` is as for `Selection`. The chains start from the terms that `prior` was made of."""

    def __init__(self, prior: TermPrior, pool: list[Term], gram: np.ndarray):
        position = {term: number for number, term in enumerate(pool)}
        self.starts = [[position[term] for term in terms] for terms in prior.chains]
        self.problem = gram, prior.fresh(pool), prior.branching(pool, pool)
        self.pool, self.dictionary = pool, prior.dictionary

    def draw(self, sweeps: int, rng: np.random.Generator) -> Drawn:
        chains = [Selection(*self.problem, start) for start in self.starts]
        states = [] if sweeps else [chain.state() for chain in chains]
        for sweep in range(sweeps):
            for chain in chains:
                chain.sweep(rng)
                states += [chain.state()] if sweep else []  # the first only finds its feet
        sources = self.dictionary.sources_of(self.pool)
        inclusion = np.zeros(self.dictionary.count + 1)
        for state in states:
            inclusion[sources[state.terms].ravel()] += 1 / len(states)
        drawn = [[self.pool[number] for number in chain.chosen] for chain in chains]
        return Drawn(drawn, *_pooled(states), inclusion[:-1].clip(0, 1))

    def evidence(self, source: int) -> float:
        """The log Bayes factor for letting terms read `source`.

        How many chains read it would not do: among few sources the prior alone puts each in most
        chains, and a few chains that agree prove little. So each chain drops such terms, and
        weighs having any one of them against having none.
        """
        reads, against = (self.dictionary.sources_of(self.pool) == source).any(1), []
        for start in self.starts:
            without = Selection(*self.problem, [term for term in start if not reads[term]])
            before, after = (np.append(odds[reads], 0) for odds in without.odds_of_adding())
            against.append(logsumexp(before) - logsumexp(after))
        return float(np.log(len(against)) - logsumexp(against))


def _pooled(states: list[State]) -> tuple[list[int], Tensor, Tensor, float]:
    used = sorted({term for state in states for term in state.terms})
    means, within = np.zeros((len(states), len(used))), np.zeros((len(used), len(used)))
    for mean, state in zip(means, states, strict=True):
        places = np.searchsorted(used, state.terms)
        mean[places] = state.mean
        within[np.ix_(places, places)] += state.covariance / len(states)
    freedom = np.mean([len(state.terms) for state in states]) - within.trace()
    apart = (means - means.mean(0)) / len(states) ** 0.5
    root = np.linalg.cholesky(within + apart.T @ apart + 1e-12 * np.eye(len(used)))
    return used, torch.as_tensor(means.mean(0)), torch.as_tensor(root), float(freedom)
