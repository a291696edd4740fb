"""Which sources are linked to the treatment, the outcome, or both.

Clear links are found by sparse regressions in which common factors and single inputs compete. So
proxies are linked through their factor, and a direct cause alone. Every other source may still
have a faint link, whose probability comes from its correlation with the residuals.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.dictionary import Dictionary
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import Solution, term_columns, working
from tedvae.inference.search.rounds import DRAW, Round, improve

ROLES = ("none", "instrument", "risk", "confounder")  # a bit for each link
NONE, INSTRUMENT, RISK, CONFOUNDER = range(4)
# The prior: a faint link is a normal partial correlation of one of these sizes.
LINK_SIZES = (0.01, 0.03, 0.06, 0.5)
UNPROMPTED = 0.02  # the chance of a link that no clear link to the other side suggests


class Evidence(NamedTuple):
    """About the links of each source to one response."""

    clear: Tensor  # the probability of a term in the sparse regression
    faint: Tensor  # the log Bayes factor for a link beyond those terms


def weigh_links(
    problem: Problem, inputs: int, clusters: Tensor | None, rng: np.random.Generator
) -> tuple[Evidence, Solution]:
    """The first `inputs` sources are inputs, and the rest factors."""
    dictionary = Dictionary(problem, range(len(problem.sources)))
    # A false link costs more here than in a prediction, and a factor speaks for several inputs.
    dictionary.log_share += np.log(np.where(dictionary.owner < inputs, 0.04, 0.2))
    solution = improve(
        problem, dictionary, Solution.constant(problem, dictionary, 3), rng, [DRAW, DRAW, Round(9)]
    )

    residual, gain = working(problem, solution)
    known = torch.cat([problem.coding, term_columns(problem, dictionary, solution.chains[0])])
    known, values = (known * gain).double(), (problem.sources * gain).double()
    gram = known @ known.T
    values = (
        values
        - torch.linalg.solve(
            gram + 1e-6 * gram.trace() / len(gram) * torch.eye(len(gram)), known @ values.T
        ).T
        @ known
    )
    parts = values * residual
    spread = parts.square().sum(1)
    if clusters is not None:
        sums = parts.new_zeros(len(parts), int(clusters.max()) + 1)
        spread = sums.index_add_(1, clusters[problem.rows], parts).square().sum(1)
    whole = (problem.sources * gain).square().sum(1) * residual.square().mean()
    signal = values.square().sum(1) * residual.square().mean()  # expected of a unit correlation
    signal = signal * (len(residual) / whole.add(1e-12)).sqrt()
    ratio = 1 + (torch.tensor(LINK_SIZES)[:, None] * signal).square() / spread.add(1e-12)
    square = parts.sum(1).square() / spread.add(1e-12)
    faint = ((square * (1 - 1 / ratio) - ratio.log()) / 2).logsumexp(0) - np.log(len(LINK_SIZES))
    assert solution.inclusion is not None
    return Evidence(torch.as_tensor(solution.inclusion).float(), faint.float()), solution


def link_probabilities(evidence: list[Evidence], factors: Tensor) -> Tensor:
    """(2, sources), from the evidence about the treatment and about the outcome.

    Of the sources with a clear link to one, a share has a faint link to the other. That share is
    Beta(3, 7) beforehand, and learned. For the other sources it is UNPROMPTED.
    """
    clear, faint = (torch.stack(parts) for parts in zip(*evidence, strict=True))
    speaks = torch.cat(
        [~factors.any(0) | (clear.amax(0)[: factors.shape[1]] > 0.5), factors.any(1)]
    )
    other = (clear.flip(0) > 0.5) & speaks
    pool, share = other & (clear < 0.5), torch.full((2, 1), 0.3)
    for _ in range(20):
        chance = (share.where(other, UNPROMPTED).logit() + faint).sigmoid() * speaks
        share = ((chance * pool).sum(1, True) + 3) / (pool.sum(1, True) + 10)
    return clear + (1 - clear) * chance


def through_factors(link: Tensor, factors: Tensor) -> Tensor:
    """Give each input the links of the factors that it loads on. Links are (2, sources)."""
    direct, shared = link.split([factors.shape[1], len(factors)], 1)
    routes = torch.cat([direct[:, None], shared[..., None] * (factors != 0)], 1)
    return torch.cat([routes.amax(1), shared], 1)


def assign(link: Tensor) -> Tensor:
    """The role of each source, as a position in ROLES."""
    return (link[0] > 0.5) * INSTRUMENT + (link[1] > 0.5) * RISK
