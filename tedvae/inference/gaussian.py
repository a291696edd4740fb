"""The normal approximation that the guide starts from."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import pyro
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import Normal
from torch.nn.functional import pad

from tedvae.inference.search.algebra import by_columns, inner_products, row_blocks, upper_inverse
from tedvae.inference.search.noise import by_treatment
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import Solution, Solved, working
from tedvae.model.guide_parts import free_sites
from tedvae.model.hidden import measurement
from tedvae.model.program import Model
from tedvae.model.sites import Site, constrain, flat_draws, traced
from tedvae.model.structure import Gaussian, Regression, Structure
from tedvae.priors import elementwise

HUGE = 4.0  # standard deviations of all residuals, the huge ones included
Design = Callable[[slice], Tensor]  # some rows' columns: all at once would take the most memory


class Tangent(NamedTuple):
    """The outcome's regression, made linear in the sites of hidden factors.

    Those are `centre` plus `root` times standard normals, on which the location has `slopes`.
    """

    target: Tensor  # as from `least_squares`
    gain: Tensor
    slopes: Tensor
    centre: Tensor
    root: Tensor  # upper triangular

    def restored(self, start: Gaussian, first: int) -> Gaussian:
        """`start`, whose coordinates from `first` on are those normals, with the sites instead."""
        own = slice(first, first + len(self.centre))
        mean, root, coupling = (part.clone() for part in (start.mean, start.root, start.coupling))
        mean[own] = self.centre + self.root @ mean[own]
        root[own], coupling[own] = self.root @ root[own], self.root @ coupling[own]
        return start._replace(mean=mean, root=root, coupling=coupling)


def least_squares(problem: Problem, solution: Solution) -> tuple[Tensor, Tensor]:
    """A target that is `gain` times the location, less its centre and levels, plus unit noise.

    No row is discounted here, so the answer is linear in the outcomes, and huge ones are noise.
    """
    residual, gain = working(problem, solution, robust=False)
    if problem.dispersed:
        excess = residual.square().sum() / working(problem, solution)[0].square().sum().add(1e-12)
        uneven = by_treatment(problem, residual / problem.weight.sqrt())
        spread = (solution.dispersion * excess).sqrt() * uneven
        spread = spread * (residual / uneven).norm() / residual.norm()
        residual, gain = residual / spread, gain / spread
    offset = sum((one.levels(problem.x) for one in solution.levels), torch.tensor(problem.centre))
    return residual + gain * (solution.location - offset), gain


def weight_columns(regression: Regression, problem: Problem, rows: slice = slice(None)) -> Tensor:
    """(weights, rows): what each standardised weight adds to the location."""

    def columns(versions: Tensor, coding: Tensor) -> Tensor:
        values = regression.basis(versions) - regression.centre
        return values[regression.feature].mul_(regression.pattern @ coding)

    return by_columns(columns, problem.versions[:, rows], problem.coding[:, rows])


def approximate(
    gram: Tensor, pull: Tensor, effects: int, centre: Tensor, scale: Tensor
) -> Gaussian:
    """From normal equations in which the first `effects` weights are the effects'.

    The others have independent normal priors, with the given `centre` and `scale`.
    """
    precision = gram[effects:, effects:] + scale.double().pow(-2).diag()
    root = upper_inverse(torch.linalg.cholesky(precision).T)
    cross = root.T @ gram[effects:, :effects]
    whitened = root.T @ (pull[effects:] + centre / scale**2)
    values, rotation = torch.linalg.eigh(gram[:effects, :effects] - cross.T @ cross)
    left = rotation.T @ (pull[:effects] - cross.T @ whitened)
    parts = rotation, values.clamp_min(0), left, root @ cross @ rotation, root @ whitened, root
    return Gaussian(*(part.float() for part in parts))


def _with_own_noise(
    gram: Tensor,
    pull: Tensor,
    squares: float,
    evidence: float,
    effects: int,
    centre: Tensor,
    scale: Tensor,
) -> Gaussian:
    """`approximate`, with the noise that is left in `evidence` rows, whose target has `squares`."""
    sharpen = 1.0
    for _ in range(4):  # expectation maximisation
        start = approximate(sharpen * gram, sharpen * pull, effects, centre, scale)
        turned = start.pull / (1 + start.precision)
        mean = torch.cat([start.rotation @ turned, start.mean - start.coupling @ turned]).double()
        unlearned = (1 / (1 + start.precision)).sum() + (start.root / scale[:, None]).square().sum()
        left = squares - mean @ (2 * pull - gram @ mean) + (len(mean) - unlearned) / sharpen
        sharpen = evidence / float(left.abs())
    return start


def normal_equations(design: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    gram = inner_products(design)
    gram.diagonal().mul_(1 + 1e-5)  # keeps it positive definite after rounding
    return gram, (design @ target).double()


def _in_blocks(design: Design, target: Tensor) -> tuple[Tensor, Tensor]:
    blocks = (normal_equations(design(rows), target[rows]) for rows in row_blocks(len(target)))
    return reduce(lambda total, one: (total[0].add_(one[0]), total[1].add_(one[1])), blocks)


def outcome_start(
    model: Model, structure: Structure, solved: Solved, times: float, hidden: Tangent | None = None
) -> Gaussian:
    """`times` is how many rows the posterior counts for each that the search saw."""
    problem, regression, head = solved.problem, structure.outcome, model.y_head
    equations = hidden[:2] if hidden else least_squares(problem, solved.solution)
    target, gain = (part * times**0.5 for part in equations)
    if not hidden:  # whose curves must see all of a huge outcome, or they would leave it confounded
        target = _shared_out(problem, solved.solution, target, gain, times)
    linear, bent = free_sites(model)
    effects, count = len(regression.variation), head.treatment.effects
    missed = problem.coding[1 : 1 + structure.missed.shape[1]] / head.units.average_effect
    rest = [problem.versions[structure.leaks], missed, problem.coding[1 + count :]]
    rest += [hidden.slopes] if hidden else []
    middle, scale = torch.cat([_prior_moments(model, site) for site in linear], 1)

    def design(rows: slice, slopes: Tensor) -> Tensor:
        others = (part[:, rows] for part in (*rest, slopes))
        return torch.cat([weight_columns(regression, problem, rows), *others]).mul_(gain[rows])

    def known(rows: slice) -> Tensor:
        sizes = pad(scale, (0, count), value=1)[:, None]
        return design(rows, problem.coding[1 : 1 + count])[effects:].mul_(sizes)

    if not problem.linear:
        target = target - gain * _convexity(problem, solved.solution.location, known, gain)

    def program() -> Tensor:
        average = pyro.sample("average_effect", model.prior["average_effect"]())
        added = model.offset.added(problem.x, problem.t, model.offset.extensions)
        return (
            added + average.reshape(-1) / head.units.average_effect @ problem.coding[1 : 1 + count]
        )

    def solve(slopes: Tensor, left: Tensor, centre: Tensor, spread: Tensor) -> Gaussian:
        response = target - gain * left
        gram, pull = _in_blocks(lambda rows: design(rows, slopes), response)
        priors = effects, torch.cat([middle, centre]), torch.cat([scale, spread])
        if not (model.offset.extensions and problem.dispersed):
            return approximate(gram, pull, *priors)
        # What the extensions explain was noise to the search.
        evidence = float(problem.weight[gain != 0].sum()) * times
        return _with_own_noise(gram, pull, float(response.square().sum()), evidence, *priors)

    prior = elementwise(model.prior["average_effect"]())
    if len(bent) == 1 and isinstance(prior, Normal):
        slopes = problem.coding[1 : 1 + count] / head.units.average_effect
        start = solve(slopes, torch.zeros(()), prior.mean.reshape(-1), prior.stddev.reshape(-1))
    else:
        start = _relinearised(program, bent, solve)
    return hidden.restored(start, len(scale) - len(hidden.centre)) if hidden else start


def _shared_out(
    problem: Problem, solution: Solution, target: Tensor, gain: Tensor, times: float
) -> Tensor:
    """`target`, with the part by which single outcomes are huge spread along the level, the average
    effects and the guards. So it counts in full in averages, but gives no row an effect of its own.
    """
    residual = target - gain * (solution.location - solution.offset(problem))
    limit = HUGE * (times * problem.weight).sqrt()
    excess = residual - residual.clamp(-limit, limit)
    if problem.bounded or not excess.any():
        return target
    fixed = (one for one in solution.families.values() if one.expected is None)
    columns = torch.cat([one.values * problem.coding[k] for one in fixed for k in one.outputs])
    gram, pull = normal_equations(columns.mul_(gain), excess)
    shares = torch.linalg.solve(gram + torch.eye(len(gram)) / problem.unit**2, pull)
    return target - excess + shares.float() @ columns


def _convexity(problem: Problem, location: Tensor, design: Design, gain: Tensor) -> Tensor:
    """How far doubt about standard normal weights raises each row's mean, as a step in location.

    The search finds the posterior's mode. Its mean lies lower by this, which matters where events
    are rare.
    """
    gram = _in_blocks(design, gain)[0]
    whiten = upper_inverse(torch.linalg.cholesky(gram + torch.eye(len(gram))).T).T.float()
    doubt = torch.cat([(whiten @ design(rows)).square_().sum(0) for rows in row_blocks(len(gain))])
    sd = (doubt.sqrt() / gain.abs()).nan_to_num().clamp(0.05, 1)
    low, middle, high = (problem.moments(location + side * sd)[0] for side in (-1, 0, 1))
    return (sd * (low + high - 2 * middle) / (high - low)).nan_to_num(0, 0, 0)


def _prior_moments(model: Model, site: Site) -> Tensor:
    """Weights are standardised. A user's prior on them may have no variance, and is left to SVI."""
    if site.name.endswith("_weights") or site.name in measurement.SITES:
        return torch.stack([torch.zeros(site.shape), torch.ones(site.shape)])
    prior = model.prior[site.name]()
    return torch.stack([prior.mean, prior.stddev])


def _relinearised(
    program: Callable[[], Tensor], sites: list[Site], solve: Callable[..., Gaussian]
) -> Gaussian:
    """For sites whose priors are not normal, or in which the location is not linear.

    Each pass takes a tangent at the posterior mean, and the normal that matches the prior's slope
    and curvature on average over the posterior (natural-gradient variational inference).
    """

    def evaluate(flat: Tensor) -> tuple[Tensor, Tensor]:
        values, stretch = constrain(sites, flat)
        nodes = traced(poutine.condition(program, values))
        densities = (nodes[name]["fn"].log_prob(value).sum() for name, value in values.items())
        return nodes["_RETURN"]["value"], sum(densities, stretch)

    flat = flat_draws(program, sites, 101)
    low, mean, high = flat.quantile(torch.tensor([0.16, 0.5, 0.84]), 0)
    reach = spread = (high - low) / 2
    centre, sd, count = mean, reach, len(mean)
    # A tangent of a constrained site holds only nearby.
    stride = torch.cat(
        [torch.full((s.shape.numel(),), 1.0 if s.transform else torch.inf) for s in sites]
    )
    for _ in range(12):
        steps = torch.cat([torch.zeros(1, count), (sd / 10).diag()])
        locations = torch.vmap(lambda one: evaluate(one)[0], chunk_size=64)(mean + steps)
        slopes = (locations[1:] - locations[0]) / (sd / 10)[:, None]
        start = solve(slopes, locations[0] - mean @ slopes, centre, spread)
        solved = start.mean - start.coupling @ (start.pull / (1 + start.precision))
        mean = mean + (solved[-count:] - mean).clamp(-stride, stride)
        sd = start.root[-count:].norm(dim=1)
        noise = torch.randn(500, count)
        noise = torch.cat([noise, -noise]) / noise.square().mean(0).sqrt()
        with torch.enable_grad():
            points = (mean + sd * noise).requires_grad_()
            density = torch.vmap(lambda one: evaluate(one)[1], chunk_size=100)(points)
            (slope,) = torch.autograd.grad(density.sum(), points)
        precision = (-(slope * noise).mean(0) / sd).maximum((10 * reach) ** -2)
        precision = (precision + spread**-2) / 2
        centre, spread = mean + slope.mean(0) / precision, precision.rsqrt()
    return start


def treatment_start(regression: Regression, solved: list[Solved], times: float) -> Gaussian:
    grams, pulls = [], []
    for output, (problem, _, solution) in enumerate(solved):
        own = regression.pattern[:, output] != 0
        part = regression._replace(
            feature=regression.feature[own], pattern=regression.pattern[own, output, None]
        )
        target, gain = (values * times**0.5 for values in least_squares(problem, solution))
        gram, pull = normal_equations(weight_columns(part, problem) * gain, target)
        grams.append(gram)
        pulls.append(pull)
    pull = torch.cat(pulls)
    return approximate(
        torch.block_diag(*grams), pull, 0, torch.zeros(len(pull)), torch.ones(len(pull))
    )
