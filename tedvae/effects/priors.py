"""A prior on the average effect, applied to doubly robust estimates.

The correction in a score undoes whatever the outcome model shrank, a user's prior included. So
the overall average serves as a normal likelihood, which the prior then multiplies. Any other
estimate moves by its regression on the overall average.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from scipy.interpolate import PchipInterpolator, make_interp_spline
from scipy.special import ndtr
from torch import Tensor
from torch.distributions import Distribution, Independent

from tedvae.isolation import isolated
from tedvae.priors import describe
from tedvae.state import Fit

POINTS = 2001
DEFAULT_SCALES = (
    0.01,
    0.03,
    0.1,
    0.3,
    1.0,
    3.0,
)  # of the step that the default priors are stated in


class Evidence(NamedTuple):
    """An estimate with normal error. Two of them correlate as their `influence`s do."""

    mean: float
    sd: float
    influence: np.ndarray


class Grid(NamedTuple):
    """A prior over the overall average effect, in the user's units. It is zero beyond the ends."""

    values: np.ndarray
    log_density: np.ndarray


class Updated(NamedTuple):
    mean: float
    sd: float
    lower: float
    upper: float
    cdf: np.ndarray  # (2, points): values, and the chance of lying below each


def update(estimate: Evidence, overall: Evidence, grid: Grid, level: float) -> Updated:
    """The posterior of `estimate`'s quantity, under a prior on that of `overall`."""
    values, mass = _overall_posterior(overall, grid)
    sizes = np.linalg.norm(estimate.influence) * np.linalg.norm(overall.influence)
    correlation = float(np.clip(estimate.influence @ overall.influence / max(sizes, 1e-300), -1, 1))
    centres = estimate.mean + correlation * estimate.sd / overall.sd * (values - overall.mean)
    rest = estimate.sd * (1 - correlation**2) ** 0.5
    mean = float(mass @ centres)
    sd = float(mass @ (centres - mean) ** 2 + rest**2) ** 0.5
    width = max(rest, abs(centres[1] - centres[0]) / 2, 1e-300)  # smooth over the grid's steps
    points = np.linspace(centres.min() - 8 * width, centres.max() + 8 * width, POINTS // 2)
    below = ndtr((points[:, None] - centres) / width) @ mass
    lower, upper = np.interp([(1 - level) / 2, (1 + level) / 2], below, points)
    return Updated(mean, sd, float(lower), float(upper), np.stack([points, below]))


def _overall_posterior(overall: Evidence, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Even steps over where the posterior is, and the mass at each."""
    order = np.argsort(grid.values)
    known, log_prior = (np.asarray(part, float)[order] for part in grid)

    def log_posterior(values: np.ndarray) -> np.ndarray:
        prior = np.interp(values, known, log_prior.clip(-1e300, 1e300))
        return prior - ((values - overall.mean) / overall.sd) ** 2 / 2

    near = overall.mean + overall.sd * np.linspace(-10, 10, POINTS)
    coarse = np.union1d(known, near.clip(known[0], known[-1]))
    height = log_posterior(coarse)
    first, last = np.flatnonzero(height > height.max() - 20)[[0, -1]]
    values = np.linspace(coarse[max(first - 1, 0)], coarse[min(last + 1, len(coarse) - 1)], POINTS)
    height = log_posterior(values)
    mass = np.exp(height - height.max())
    return values, mass / mass.sum()


def grid_of(fit: Fit, pair: Tensor, prior: Distribution, overall: Evidence) -> Grid:
    """`prior`, which is on the site "average_effect", as one on the average difference between
    the two treatments of `pair`, wherever it or the data has weight."""
    prior, sign = _of_pair(fit, pair, prior)
    with isolated(fit.seed):
        drawn = prior.sample(torch.Size([POINTS])).double().numpy()
    sites, differences = _differences(fit, pair, sign)
    near = overall.mean + overall.sd * np.linspace(-10, 10, POINTS)
    near = make_interp_spline(*_rising(differences, sites), k=1)(near)
    ends = np.concatenate([drawn, near])
    centre, spread = np.median(drawn), np.subtract(*np.quantile(drawn, [0.75, 0.25]))
    parts = [ends, np.linspace(ends.min(), ends.max(), POINTS)]
    parts.append(centre + spread * np.linspace(-10, 10, POINTS))
    values = torch.from_numpy(np.unique(np.concatenate(parts)))
    values = values if prior.support is None else values[prior.support.check(values)]
    if len(sites) > 2:  # a link function bends the difference, which is known only so far
        values = values[(values >= sites[0]) & (values <= sites[-1])]
    curve = PchipInterpolator(sites, differences)
    slope = np.abs(curve(values.numpy(), 1)).clip(1e-300)
    return Grid(curve(values.numpy()), prior.log_prob(values).numpy() - np.log(slope))


def _rising(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, first = np.unique(x, return_index=True)
    return x, y[first]


def _of_pair(fit: Fit, pair: Tensor, prior: Distribution) -> tuple[Distribution, Tensor]:
    """The prior of one number, and how "average_effect" moves with that number."""
    if fit.schema.kind.effects == 1:
        return prior, torch.ones(())
    arms = fit.schema.kind.basis(pair)[:, 1:]
    direction, prior = (
        arms[1] - arms[0],
        getattr(prior, "base_dist", prior) if isinstance(prior, Independent) else prior,
    )
    if not (prior.batch_shape or prior.event_shape) and direction.abs().sum() == 1:
        return prior, direction.abs()
    with isolated(fit.seed):  # of several arms, a normal with the same middle half will do
        drawn = prior.sample(
            torch.Size(
                [POINTS * 10] + [len(direction)] * (not prior.batch_shape + prior.event_shape)
            )
        )
    low, middle, high = (drawn @ direction).quantile(torch.tensor([0.25, 0.5, 0.75]))
    return dist.Normal(middle, (high - low) / 1.349), direction / direction.abs().sum()


def _differences(fit: Fit, pair: Tensor, direction: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Some values of the prior's number, and the average difference that each gives."""
    outcome, step = fit.schema.outcome, fit.blueprint.step * fit.model.y_head.units.average_effect
    linear = outcome.likelihood.units == "standardised"
    sites = step * (torch.tensor([-1.0, 1.0]) if linear else torch.linspace(-3, 3, 25).sinh() * 0.7)
    if linear and fit.schema.has_arms and not fit.settings.extensions:
        coded = fit.schema.kind.basis(pair)[:, 1:]
        return sites.double().numpy(), (
            sites * ((coded[1] - coded[0]) * direction).sum()
        ).double().numpy()
    if not fit.blueprint.structure:
        raise ValueError(
            "Under a link function or for doses, priors on the effect take the default encoders."
        )
    rows = fit.study.sample(2000, fit.seed).rows
    others = fit.posterior.sites["average_effect"].mean((0, 1)).cpu() * (direction == 0)
    averages = sites.view(-1, *[1] * direction.dim()) * direction + others
    means = fit.draw(1, num_samples=1).outcomes_at(averages, rows.x, pair)
    differences = (means[:, 1] - means[:, 0]) @ rows.population / rows.population.sum()
    return sites.double().numpy(), differences.double().numpy() * outcome.scale


def named(fit: Fit, priors: Any) -> dict[Any, Distribution]:
    """By default, normals about zero, from sceptical to vague on the outcome's own scale."""
    if priors is None:
        spread = fit.blueprint.step * fit.model.y_head.units.average_effect
        priors = [dist.Normal(0.0, float(f"{scale * spread:.2g}")) for scale in DEFAULT_SCALES]
    if not isinstance(priors, Mapping):
        priors = priors if isinstance(priors, Sequence) else [priors]
        priors = {describe(prior): prior for prior in priors}
    for name, prior in priors.items():
        if not isinstance(prior, Distribution) or prior.batch_shape or prior.event_shape:
            raise TypeError(
                f"The prior {name!r} must be a distribution over one number, such as "
                "pyro.distributions.Normal(0, 1)."
            )
    return dict(priors)
