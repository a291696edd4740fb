"""Stochastic search over which candidate terms a linear regression includes."""

import math
from typing import NamedTuple

import numpy as np

from tedvae.inference.search.term_prior import log_gain


class State(NamedTuple):
    """A set of terms, and the normal posterior of their weights."""

    terms: list[int]
    mean: np.ndarray
    covariance: np.ndarray


class Selection:
    """One set of terms, with standard normal priors on their weights.

    `gram` holds inner products of the candidates, and last the response, over the noise variance.
    Each term sits in one of a fixed number of slots. Visiting a slot redraws its term from all
    candidates, or empties it; so one Gibbs move adds, drops or swaps.
    """

    def __init__(
        self, gram: np.ndarray, log_odds: np.ndarray, branching: np.ndarray, chosen: list[int]
    ):
        """`log_odds` and `branching` are the candidates' prior: see `TermPrior`."""
        self.gram, self.log_odds, self.branching = gram, log_odds, branching
        self.chosen = list(chosen)
        self.slots = min(2 * len(chosen) + 15, max(len(chosen), 120))
        self.covariance = np.linalg.inv(gram[np.ix_(chosen, chosen)] + np.eye(len(chosen)))
        self.projection = self.covariance @ gram[chosen]  # (terms, candidates + 1)
        # What the chosen terms leave of each candidate's size, and of its fit to the response.
        self.size = gram.diagonal() - np.einsum("tc,tc->c", gram[chosen], self.projection)
        self.fit = gram[-1] - gram[chosen, -1] @ self.projection
        self.branches = branching[chosen].sum(0)

    def state(self) -> State:
        return State(list(self.chosen), self.projection[:, -1].copy(), self.covariance.copy())

    def sweep(self, rng: np.random.Generator) -> None:
        """Visit every slot, in random order."""
        vacant = None  # the chances of an empty slot, which hold until a term changes
        for term in rng.permutation(self.chosen + [-1] * (self.slots - len(self.chosen))).tolist():
            if term < 0:
                vacant = self._chances(self.size, self.fit, None) if vacant is None else vacant
                vacant = None if self._add(self._draw(vacant, rng)) else vacant
                continue
            slot = self.chosen.index(term)
            row, variance = self.projection[slot], self.covariance[slot, slot]
            size, fit = self.size + row**2 / variance, self.fit + row * (row[-1] / variance)
            if (choice := self._draw(self._chances(size, fit, slot), rng)) != term:
                self.size, self.fit, vacant = size, fit, None
                self._drop(slot)
                self._add(choice)

    def odds_of_adding(self) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's log odds beside the chosen terms: before the data, and after."""
        before = self.log_odds + log_gain(self.branches, len(self.chosen))
        return before, before + _log_bayes_factors(self.size, self.fit)[:-1]

    def _chances(self, size: np.ndarray, fit: np.ndarray, slot: int | None) -> np.ndarray:
        """Cumulative. The last entry, where the response stands, is for no term."""
        others, branches = self.chosen, self.branches
        if slot is not None:
            branches = np.maximum(branches - self.branching[others[slot]], 0)  # after rounding
            others = others[:slot] + others[slot + 1 :]
        log_odds = _log_bayes_factors(size, fit)
        log_odds[:-1] += self.log_odds + log_gain(branches, len(others))
        log_odds[-1] = math.log(self.slots - len(others))  # a term could sit in any free slot
        log_odds[others] = -np.inf
        return np.exp(np.maximum(log_odds - log_odds.max(), -200)).cumsum()

    @staticmethod
    def _draw(chances: np.ndarray, rng: np.random.Generator) -> int:
        return min(int(chances.searchsorted(rng.random() * chances[-1])), len(chances) - 1)

    def _drop(self, slot: int) -> None:
        keep = np.arange(len(self.chosen)) != slot
        share = self.covariance[keep, slot, None] / self.covariance[slot, slot]
        self.projection = self.projection[keep] - share * self.projection[slot]
        self.covariance = (self.covariance[keep] - share * self.covariance[slot])[:, keep]
        self.branches = np.maximum(self.branches - self.branching[self.chosen.pop(slot)], 0)

    def _add(self, term: int) -> bool:
        if term == len(self.log_odds):
            return False
        left = self.gram[term] - self.gram[term, self.chosen] @ self.projection
        precision = max(left[term], 0) + 1
        share = np.append(self.projection[:, term], -1)[:, None]
        projection = share * (left / -precision)
        projection[:-1] += self.projection
        covariance = share * share.T / precision
        covariance[:-1, :-1] += self.covariance
        self.projection, self.covariance = projection, covariance
        self.size = self.size - left**2 / precision
        self.fit = self.fit - left * (left[-1] / precision)
        self.branches = self.branches + self.branching[term]
        self.chosen.append(term)
        return True


def _log_bayes_factors(size: np.ndarray, fit: np.ndarray) -> np.ndarray:
    precision = np.maximum(size, 0) + 1
    return (fit**2 / precision - np.log(precision)) / 2
