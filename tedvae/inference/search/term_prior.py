"""The prior on which terms a regression has, given as each term's odds beside the others.

A term is drawn afresh, or it branches from another: it keeps each of that term's cuts by the toss
of a coin, on either side. So the leaves of one tree pay for their shared cuts only once.
"""

from collections.abc import Sequence

import numpy as np

from tedvae.inference.search.dictionary import Dictionary, Term

DEGREE_ODDS = (1.0, 8.0, 3.0, 1.0, 1 / 3, 1 / 9, 1 / 27)  # of all terms with 0, 1, 2... units
URN = 5.0  # the weight of an urn's first contents, in terms


class TermPrior:
    """Sources and contrasts are drawn as from an urn, so those that the chains use are likelier."""

    def __init__(self, dictionary: Dictionary, chains: list[list[Term]]):
        def log_popularity(used: np.ndarray, prior: np.ndarray) -> np.ndarray:
            others = np.maximum(np.bincount(used, minlength=len(prior)) / len(chains) - 1, 0)
            return np.log((others + URN * prior) / (others.sum() + URN))

        self.dictionary, self.chains = dictionary, chains
        self.current = [term for terms in chains for term in terms]
        owners = dictionary.sources_of(self.current).ravel()
        evenly = np.full(dictionary.count, 1 / max(len(dictionary.allowed), 1))
        by_source = log_popularity(owners[owners >= 0], evenly)
        self.by_unit = by_source[dictionary.owner] + dictionary.log_share
        self.by_unit[0] = 0  # the constant, which pads
        self.by_contrast = log_popularity(_contrasts(self.current), dictionary.preference)

    def fresh(self, terms: Sequence[Term]) -> np.ndarray:
        """The log odds of drawing each of `terms` afresh."""
        units = self.dictionary.padded(term.units for term in terms)
        degree = np.log(DEGREE_ODDS)[(units > 0).sum(1)]
        return self.by_unit[units].sum(1) + degree + self.by_contrast[_contrasts(terms)]

    def branching(self, stems: Sequence[Term], terms: Sequence[Term]) -> np.ndarray:
        """(stems, terms): the odds of branching from each stem, as a multiple of the fresh odds."""
        units = self.dictionary.padded(term.units for term in (*stems, *terms))
        opposite = self.dictionary.opposite[units]
        cuts, place = np.unique(np.minimum(units, opposite) * (units != opposite), False, True)
        has, saved = np.zeros((2, len(units), len(cuts)))
        np.put_along_axis(has, place, units != opposite, 1)
        np.put_along_axis(saved, place, -self.by_unit[units], 1)
        has, saved = has[: len(stems)], saved[len(stems) :]
        alike = _contrasts(stems)[:, None] == _contrasts(terms)
        return np.expm1(has @ saved.T) * 0.5 ** has.sum(1, keepdims=True) * alike

    def typical(self, terms: Sequence[Term]) -> np.ndarray:
        """The log odds of `terms` in an average chain."""
        branching = self.branching(self.current, terms).sum(0) / len(self.chains)
        return self.fresh(terms) + log_gain(branching, len(self.current) / len(self.chains))

    def cost(self) -> float:
        """The nats that it takes to single out the terms of an average chain."""
        return float(-self.typical(self.current).clip(max=0).sum() / len(self.chains))


def log_gain(branching: np.ndarray, stems: float) -> np.ndarray:
    """What `branching`, summed over so many `stems`, adds to the fresh log odds."""
    return np.log1p(branching / (stems + URN))


def _contrasts(terms: Sequence[Term]) -> np.ndarray:
    return np.array([term.contrast for term in terms], int)
