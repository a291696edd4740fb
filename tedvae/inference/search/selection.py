"""Stochastic search over which candidate terms a linear regression includes."""

from typing import NamedTuple

import numpy as np

MOST_TERMS = 120


class State(NamedTuple):
    """A set of terms, and the normal posterior of their weights."""

    terms: list[int]
    mean: np.ndarray
    covariance: np.ndarray


class Selection:
    """One set of terms, with standard normal priors on their weights.

    `gram` holds inner products of the candidates, and last the response, over the noise variance.
    Each term sits in a slot. Visiting a slot redraws its term from all candidates, or empties it,
    in proportion to posterior odds; so one move adds, drops or swaps.
    """

    def __init__(self, gram: np.ndarray, log_odds: np.ndarray, chosen: list[int]):
        self.gram, self.log_odds, self.chosen = gram, log_odds, list(chosen)
        self.covariance = np.linalg.inv(gram[np.ix_(chosen, chosen)] + np.eye(len(chosen)))
        self.projection = self.covariance @ gram[chosen]  # (terms, candidates + 1)
        # What the chosen terms leave of each candidate's size, and of its fit to the response.
        self.size = gram.diagonal() - np.einsum("tc,tc->c", gram[chosen], self.projection)
        self.fit = gram[-1] - gram[chosen, -1] @ self.projection

    def state(self) -> State:
        return State(list(self.chosen), self.projection[:, -1].copy(), self.covariance.copy())

    def sweep(self, rng: np.random.Generator) -> np.ndarray:
        """Visit every slot, then add terms until one is refused. Returns each visit's chances."""
        chances = []
        for term in rng.permutation(self.chosen):
            slot = self.chosen.index(term)
            row, variance = self.projection[slot], self.covariance[slot, slot]
            size, fit = self.size + row**2 / variance, self.fit + row * (row[-1] / variance)
            chances.append(self._chances(size, fit, slot))
            choice = self._draw(chances[-1], rng)
            if choice != term:
                self.size, self.fit = size, fit
                self._drop(slot)
                self._add(choice)
        while len(self.chosen) < MOST_TERMS:
            chances.append(self._chances(self.size, self.fit, None))
            if not self._add(self._draw(chances[-1], rng)):
                break
        return np.array(chances)[:, :-1]

    def _chances(self, size: np.ndarray, fit: np.ndarray, slot: int | None) -> np.ndarray:
        """The last entry, where the response stands, is the chance of no term."""
        precision = np.maximum(size, 0) + 1
        log_odds = (fit**2 / precision - np.log(precision)) / 2
        log_odds[:-1] += self.log_odds
        log_odds[-1] = 0
        log_odds[[term for other, term in enumerate(self.chosen) if other != slot]] = -np.inf
        odds = np.exp(np.maximum(log_odds - log_odds.max(), -200))
        return odds / odds.sum()

    @staticmethod
    def _draw(chances: np.ndarray, rng: np.random.Generator) -> int:
        return min(int(chances.cumsum().searchsorted(rng.random())), len(chances) - 1)

    def _drop(self, slot: int) -> None:
        keep = np.arange(len(self.chosen)) != slot
        share = self.covariance[keep, slot, None] / self.covariance[slot, slot]
        self.projection = self.projection[keep] - share * self.projection[slot]
        self.covariance = (self.covariance[keep] - share * self.covariance[slot])[:, keep]
        del self.chosen[slot]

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
        self.chosen.append(term)
        return True
