"""Smooth curves and surfaces on the inputs that matter most, where a few terms would be crude."""

from itertools import combinations, product

import numpy as np

from tedvae.inference.search.families import Family
from tedvae.inference.search.regression import Search
from tedvae.model.features import DEPTH

FIRST_VARIANCE = 0.2  # wide enough to take over from terms that were chosen in their place
SCEPTICISM = 4.0  # there are many of them, and chance favours some
LEAST_USE = 0.3
LEAST_EVIDENCE = 2.0  # a log Bayes factor


def most_used(search: Search) -> list[int]:
    """Inputs in the order of their use by the chosen terms and the families."""
    dictionary, posterior = search.dictionary, search.posterior
    chosen = [term.units for terms in search.chosen for term in terms]
    sizes = (posterior.family_mean.square().mean(0).T * posterior.freedom.clamp_min(0)).sum(1) / 2
    worth = np.append(np.full(len(chosen), 1 / len(search.chosen)), sizes.numpy())
    owners = dictionary.owner[dictionary.padded(chosen + search.products())]
    uses = np.bincount(owners.ravel() + 1, worth.repeat(DEPTH))[1:]
    return [index for index in np.argsort(-uses, kind="stable").tolist() if uses[index] > LEAST_USE]


def offer(search: Search, inputs: list[int]) -> list[str]:
    """Add a family for each of the first few `inputs`, and each pair of them. Returns the names."""
    problem, dictionary = search.problem, search.dictionary
    slants = [dictionary.find("slant", [index]) for index in inputs if index in dictionary.allowed]
    slants = [units for units in slants if len(units) > 1][: int((72 / len(problem.basis)) ** 0.5)]
    groups = [list(product(*some)) for size in (2, 1) for some in combinations(slants, size)]
    variance, share = FIRST_VARIANCE * problem.contrast_scale.double().square(), len(groups) or 1
    offered = {
        f"surface {number}": Family(
            products, variance / len(products), 0.15 / share, 0.5 / share, SCEPTICISM
        )
        for number, products in enumerate(groups)
    }
    # The intercept stays first, and the index last.
    search.families = {"intercept": search.families["intercept"]} | offered | search.families
    return list(offered)


def prune(search: Search, names: list[str]) -> None:
    """Drop those that the data does not favour, by the Savage-Dickey ratio."""
    posterior, spans = search.posterior, search.spans()
    for name in names:
        variance = (1 - posterior.freedom[spans[name]]).clamp_min(1e-12)
        square = posterior.family_mean[..., spans[name]].square().mean(0).T
        if (square / variance + variance.log()).sum() / 2 < LEAST_EVIDENCE:
            del search.families[name]
