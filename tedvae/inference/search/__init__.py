"""What the default networks are built from: their inputs, their terms, and where weights begin.

Gradient descent is slow to find thresholds and interactions, and cannot tell rotations of the
factors apart. Both are settled here, on a sample of the rows, before SVI trains the model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pyro.distributions import constraints
from torch import Tensor

from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.inference.search import roles, surfaces
from tedvae.inference.search.blocks import Blocks, fill, link_strengths
from tedvae.inference.search.factors import Sources, find_sources
from tedvae.inference.search.noise import reweight
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import Regression, Search, regress
from tedvae.inference.search.roles import Structure
from tedvae.likelihoods import Likelihood, Normal
from tedvae.treatments import Arms, Treatment

ENTANGLED = 2.8  # of `Search.interaction_evidence`
MANY_LEVELS = 5  # a covariate with this many learns how much its own levels differ
ROUNDS = (5, 3)  # of the outcome's search: before it is narrowed, and after each look at the noise


class Start(NamedTuple):
    sources: Sources
    structure: Structure
    propensity: list[Regression]
    outcome: Regression
    noise: Regression | None  # of the log scale of a normal outcome, if that differs by row
    blocks: Blocks
    outcome_home: Tensor  # the block that holds the outcome's scores: z_y if they fit, else z_c


def pose(
    sources: Tensor,
    response: Tensor,
    rows: Rows,
    likelihood: Likelihood,
    treatment: Treatment | None = None,
) -> Problem:
    """The regression of `response` on `sources`, and on the treatment if one is given."""
    usable = (~(response.isnan() | rows.t.isnan())).nonzero()[:, 0]
    order = usable[rows.t[usable].argsort(stable=True)]
    if treatment is None:
        basis, contrasts, scale = torch.ones(1, len(order)), torch.ones(1, 1), torch.ones(1)
    else:
        basis, (contrasts, scale) = treatment.basis(rows.t[order]).T, treatment.contrasts()

    def moments(location: Tensor) -> tuple[Tensor, Tensor]:
        distribution = likelihood.at(location)
        return distribution.mean, distribution.variance

    data = sources[:, order], response[order], rows.weight[order], basis.contiguous()
    dispersed = likelihood.support is not constraints.boolean
    return Problem(*data, contrasts, scale, moments, likelihood.bounded, dispersed)


def find_structure(
    inputs: Inputs, rows: Rows, treatment: Treatment, likelihood: Likelihood, seed: int
) -> Structure:
    """The common factors of the covariates, and what each factor and input is linked to."""
    rng, values = np.random.default_rng(seed), inputs(rows.x)
    shared = find_sources(values, inputs.covariate)
    sources, count = shared(values), len(values)
    to_treatment = [
        roles.links(pose(sources, response, rows, kind), count, rng).probability
        for kind, response in treatment.comparisons(rows.t)
    ]
    to_outcome = roles.links(pose(sources, rows.y, rows, likelihood, treatment), count, rng)
    direct = torch.stack([torch.stack(to_treatment).amax(0), to_outcome.probability])

    # Finding no link to the outcome makes an instrument only where the data could have shown one.
    unclear = to_outcome.leftover > roles.CLEARLY_WEAKER * link_strengths(sources, rows)[0]
    if isinstance(treatment, Arms):
        unclear |= roles.shuts_out_an_arm(sources, rows.t, treatment.size)
    link = roles.given_other(direct)
    link[1] = link[1].maximum(0.5 * (unclear & (direct[0] > 0.5)))
    link = roles.through_factors(link, shared.factors)
    return Structure(shared, direct, link, to_outcome.dispersion)


def find_start(
    inputs: Inputs,
    rows: Rows,
    treatment: Treatment,
    likelihood: Likelihood,
    members: int,
    dims: Sequence[int],
    seed: int,
    free_noise: bool,
) -> Start:
    """`dims` are the most dimensions that z_t, z_c and z_y may have.

    With `free_noise`, a normal outcome's noise may come to differ by row.
    """
    structure = find_structure(inputs, rows, treatment, likelihood, seed)
    rng, values = np.random.default_rng(seed), inputs(rows.x)
    count = len(values)
    suspects = _instruments(structure) & (dims[0] > 0)
    sources = structure.sources._replace(assignment=_assignment(values, rows, ~suspects[:count]))
    values = sources(values)

    problem = pose(values, rows.y, rows, likelihood, treatment)
    problem.categories = inputs.categories(MANY_LEVELS)
    search = Search(problem, range(len(values)), members, rng)
    search.widen(pairs=True)
    room, outcome_home = list(dims), 2 if dims[2] >= treatment.size else 1
    # An index and the noise take dimensions, and factors come first.
    spare = room[outcome_home] - treatment.size - min(int((structure.direct[1] > 0.5).sum()), 7)
    if spare > 0:
        search.try_index(list(range(count)))
    for _ in range(ROUNDS[0]):
        search.round()
    # Where many small interactions matter, no input can be said to play no part in the outcome.
    if (
        search.interaction_evidence() > ENTANGLED
        and search.dispersion < 0.85 * structure.dispersion
    ):
        structure.link[1, suspects] = 0.5
    instruments = suspects & _instruments(structure)
    relevant = surfaces.most_used(search)
    search.narrow(instruments.nonzero()[:, 0].tolist())

    varying = likelihood == Normal(varying_noise=True)
    may_vary = spare > treatment.size and (varying or (free_noise and likelihood == Normal()))

    def refine() -> Regression | None:
        noise = reweight(search, always=varying) if may_vary else None
        for _ in range(ROUNDS[1]):
            search.round()
        return noise

    offered = surfaces.offer(search, relevant)
    refine()
    surfaces.prune(search, offered)
    noise = refine()
    search.settle()

    outcome = search.result()
    room[outcome_home] -= treatment.size * (2 if noise else 1) + bool(outcome.indexed)

    comparisons = treatment.comparisons(rows.t)
    if room[1] < len(comparisons):
        comparisons = []
    room[1] -= len(comparisons)
    allowed = (~instruments & (structure.roles != roles.RISK)).nonzero()[:, 0].tolist()
    propensity = [
        regress(pose(values, response, rows, kind), allowed, members, rng).result()
        for kind, response in comparisons
    ]
    blocks = fill(structure, values, rows, room)
    return Start(sources, structure, propensity, outcome, noise, blocks, torch.tensor(outcome_home))


def _instruments(structure: Structure) -> Tensor:
    """Instruments, with every factor that is made of them alone."""
    found, count = structure.roles == roles.INSTRUMENT, structure.sources.factors.shape[1]
    return torch.cat([found[:count], ((structure.sources.factors == 0) | found[:count]).all(1)])


def _assignment(inputs: Tensor, rows: Rows, allowed: Tensor) -> Tensor:
    """A ridge regression of t. As a source, it guards against confounding by many weak causes."""
    seen = ~rows.t.isnan()
    values, t = (inputs * allowed[:, None])[:, seen], rows.t[seen]
    gram = values @ values.T + (50 + 4 * len(values)) * torch.eye(len(values))
    weights = torch.linalg.solve(gram, values @ (t - t.mean()))
    return (weights / (weights @ values).std().add(1e-9))[None]
