"""From the linear analysis to where each row's draws lie, and to the features that they feed."""

import math
from functools import cache

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.special import ndtri

from tedvae.inference.optimise import maximise
from tedvae.inference.search.links import find_levels
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.question import Question
from tedvae.inference.search.rounds import regress
from tedvae.inference.search.summaries import derive
from tedvae.likelihoods import Normal
from tedvae.model.features import IDENTITY, Derived, versions
from tedvae.model.hidden.measurement import Curves, Draws

DRAWS = (24, 48, 64, 128, 128, 128)  # l, by the number of factors
REACH = 4.0  # standard deviations of the proposal, for one factor
WIDER, SMOOTH = 1.2, 1.5  # for several: the spread of the points, and the length scale they expect
MOST_ROWS = 20_000  # that the features are centred on
KNOTS = (-2.0, -1.2, -0.4, 0.4, 1.2, 2.0)
KINDS = LINE, INDEX, SQUARE, BEND, PAIR = range(5)  # of feature, as in `Curves.kinds`


def points(factors: int) -> tuple[Tensor, Tensor, float]:
    """Places in a standard normal's space, the log volume of each, and the narrowest normal that
    they resolve."""
    count = DRAWS[factors - 1]
    if factors == 1:
        gap = 2 * REACH / (count - 1)
        places = torch.linspace(-REACH, REACH, count)[None]
        return places, torch.full((count,), math.log(gap)), 0.6 * gap
    places, shares = _bayesian_quadrature(factors, count)
    log_density = dist.Normal(0.0, WIDER).log_prob(places).sum(1)
    return places.T.float(), (shares.clamp_min(1e-9).log() - log_density).float(), 0.75


@cache
def _bayesian_quadrature(factors: int, count: int) -> tuple[Tensor, Tensor]:
    """Mirrored points and weights that average smooth functions of a normal with the least error
    (O'Hagan 1991). As many Sobol points err ten times as much, and a fit exploits their gaps."""
    cells = torch.quasirandom.SobolEngine(factors, scramble=True, seed=0).draw(count // 2)
    half, reach = WIDER * ndtri(cells).double(), SMOOTH**2 + WIDER**2

    def solve() -> tuple[Tensor, Tensor, Tensor]:
        places = torch.cat([half, -half])
        kernel = (-(places[:, None] - places).square().sum(-1) / (2 * SMOOTH**2)).exp()
        means = (SMOOTH**2 / reach) ** (factors / 2) * (-places.square().sum(1) / (2 * reach)).exp()
        shares = torch.linalg.solve(kernel + 1e-4 * torch.eye(count), means)
        return places, shares, (SMOOTH**2 / (reach + WIDER**2)) ** (factors / 2) - shares @ means

    for _ in range(3):
        maximise(lambda: -solve()[2].log(), [half])
    return solve()[:2]


def index_of(question: Question, scores: Tensor, rng: np.random.Generator) -> Derived:
    """The regression of a factor's unbiased `scores`, which may have gaps, on the covariates."""
    read, size = versions(question.inputs(question.rows.x)), scores[~scores.isnan()].std()
    rows = question.rows._replace(t=torch.zeros_like(scores))
    problem = Problem.pose(read, scores / size, rows, Normal())
    allowed = [*range(len(problem.sources))]
    solved = regress(problem, allowed, question.categories, [], rng)
    if levels := find_levels(question, problem, solved.solution):
        solved = regress(problem, allowed, question.categories, levels, rng)
    index = derive(*solved, [IDENTITY])
    return index._replace(moments=torch.tensor([[[0.0]], [[1 / size]]]))


def plain_curves(factors: int, pairs: Tensor | None = None) -> Curves:
    """With no features yet."""
    pairs = torch.zeros(2, 0, dtype=torch.long) if pairs is None else pairs
    curves = Curves(torch.tensor(KNOTS)[:, None].repeat(factors, 1, 1), pairs, torch.zeros(0, 0))
    return curves._replace(mixing=torch.zeros(0, 1 + len(feature_kinds(curves))))


def feature_kinds(curves: Curves) -> Tensor:
    count = len(curves.knots)
    sizes = [count, count, count * (count + 1) // 2, curves.knots.numel(), curves.pairs.shape[1]]
    return torch.repeat_interleave(torch.tensor(sizes))


def fitted_curves(curves: Curves, draws: Draws, read: Tensor, share: Tensor) -> Curves:
    """Centre each feature, and take the lines out of the curves, so that shrinking a curve leaves
    the slope whole. `share`, (rows, draws), sums to 1."""
    some = slice(None, None, 1 + len(share) // MOST_ROWS)
    raw = torch.cat(curves.kinds(draws.factors[some], draws.indexes[some], read[:, some]), -2)
    share = share[some] / share[some].sum()
    raw = torch.cat([torch.ones_like(raw[:, :1]), raw], 1).mul_(share.sqrt()[:, None])
    raw = raw.transpose(0, 1).flatten(1)
    gram = (raw @ raw.T).double() + 1e-4 * torch.eye(len(raw))
    kinds, mixing = torch.cat([torch.tensor([-1]), feature_kinds(curves)]), torch.eye(len(raw))
    for kind in KINDS:
        own = (kinds == kind).nonzero()
        taken = (kinds <= (LINE if kind > INDEX else -1)).nonzero()
        mixing[own, taken.T] = -torch.linalg.solve(
            gram[taken, taken.T], gram[taken, own.T]
        ).T.float()
    return curves._replace(mixing=mixing[1:])
