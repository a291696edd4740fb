"""The prior of the confounding that is left by the part of the prognosis that was not found.

A function that takes L nats to single out is learned from n rows with a squared error of the order
of L / n times the noise's variance (Barron and Cover 1991). The treatment is taken to follow that
error much as it follows the curved prognosis that was found. Slopes and levels play no part: the
treatment's regression has them too, so the guards make up for their errors.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search import families
from tedvae.inference.search.regression import Solved, working
from tedvae.inference.search.rounds import DRAW, SOLVE, improve
from tedvae.inference.search.term_prior import TermPrior

ERROR_PER_NAT = 5.0  # set by the bias in simulated trees, networks and Gaussian processes
FOLLOWED = 2 / 3  # of the slope, on average: the treatment may follow none of it, or more


def missed_confounding(
    outcome: Solved, treatment: list[Solved], inputs: int, rng: np.random.Generator
) -> Tensor:
    """(2, regressions of the `treatment`): the mean and the sd of each average effect's bias.

    The first `inputs` sources are the covariates' own.
    """
    problem, dictionary, solution = outcome
    precision, rows = working(problem, solution)[1].square(), problem.weight.sum()
    curved, nats = _curved_prognosis(outcome)
    unlearned = -torch.expm1(-ERROR_PER_NAT * nats / rows)
    missed = unlearned * solution.dispersion * rows / precision.sum()

    lines = problem.sources[[source for source in dictionary.curved if source < inputs]]
    share = precision / precision.sum()
    curved = _beyond(torch.cat([problem.coding[:1], lines]), curved, share)
    found = curved.square() @ share + 1e-12
    by_row = torch.zeros(max(int(one.problem.rows.max()) for one in (outcome, *treatment)) + 1)
    by_row[problem.rows] = curved / found.sqrt()
    following = [_following(one, by_row[one.problem.rows], rng) for one in treatment]
    slope, error = torch.tensor(following).T / found.sqrt()
    # Chance terms cost nats too. Where next to nothing was found, little was there to miss.
    missed = 1 / (1 / missed + 1 / (2 * found))
    return missed * torch.stack([FOLLOWED * slope, slope.hypot(error)])


def _following(solved: Solved, values: Tensor, rng: np.random.Generator) -> list[float]:
    """The slope of the treatment's natural parameter on `values`, and its standard error. A unit
    of treatment raises the mean of an unseen cause by such a slope times the cause's variance.

    The slope competes with the treatment's own terms. So a treatment that only shares a few terms
    with the prognosis is not taken to follow all of it.
    """
    problem, dictionary, solution = solved
    slope = replace(families.guards(problem, dictionary, [0], [0], sd=0.25), values=values[None])
    solution = solution.adding({"prognosis": slope})
    solution = improve(problem, dictionary, solution, rng, [SOLVE, DRAW, DRAW, SOLVE])
    moments = solution.means["prognosis"], solution.roots["prognosis"].norm()
    return [float(moment) / solution.dispersion for moment in moments]


def _beyond(design: Tensor, response: Tensor, share: Tensor) -> Tensor:
    """The residuals of weighted least squares."""
    design = design.double()
    gram = (design * share) @ design.T + 1e-6 * torch.eye(len(design))
    slopes = torch.linalg.solve(gram, design @ (share * response).double())
    return response - (slopes @ design).float()


def _curved_prognosis(solved: Solved) -> tuple[Tensor, float]:
    """The terms and the curved families; and what they cost to find, in nats. That is the prior
    cost of a chain's terms, and one for each direction of a family that the rows determined."""
    problem, dictionary, solution = solved
    terms, _, mean = solution.chosen
    weights = mean.float() * problem.contrasts[[term.contrast for term in terms], 0]
    total = weights @ dictionary.terms(term.units for term in terms)(problem.versions)
    nats = TermPrior(dictionary, solution.chains).cost()
    for name, family in solution.families.items():
        if family.curved and family.outputs[0] == 0:
            total += solution.means[name][0].float() @ family.values
            root = solution.roots[name][: len(family.values)]
            nats += len(root) - float(root.square().sum() / solution.priors[name][0, 0])
    return total, nats
