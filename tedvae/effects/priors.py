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
from torch.distributions import Distribution

from tedvae.effects.sampling import unit_sums
from tedvae.isolation import isolated
from tedvae.priors import describe, elementwise
from tedvae.results import critical_value
from tedvae.state import Fit

POINTS = 2001
DEFAULT_SCALES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)  # of `site_step`


Errors = tuple[np.ndarray, np.ndarray]  # every row's influence, and the posterior's deviations


class Evidence(NamedTuple):
    """An estimate with normal error. Two of them correlate as their `influence`s do."""

    mean: float
    sd: float
    influence: np.ndarray

    @classmethod
    def of(
        cls, mean: float, sd: float, freedom: float, errors: Errors, clusters: Tensor | None
    ) -> Evidence:
        """With a 95% interval as wide as Student's."""
        parts = np.append(unit_sums(errors[0], clusters), errors[1])
        return cls(mean, sd * critical_value(0.95, freedom) / critical_value(0.95), parts)

    @property
    def error(self) -> np.ndarray:
        """Inner products of these are covariances."""
        return self.influence * (self.sd / max(float(np.linalg.norm(self.influence)), 1e-300))


class Grid(NamedTuple):
    """A prior over the overall average effect, in the user's units. It is zero beyond the ends."""

    values: np.ndarray
    log_density: np.ndarray


class Belief(NamedTuple):
    """What the data says of one arm's overall effect, and the prior on it."""

    overall: Evidence
    grid: Grid


class Updated(NamedTuple):
    mean: float
    sd: float
    lower: float
    upper: float
    cdf: np.ndarray  # (2, points): values, and the chance of lying below each


def under(estimate: Evidence, beliefs: Sequence[Belief], level: float) -> Updated:
    """The posterior under independent priors. For all but the last, it is taken as normal."""
    first, *others = beliefs
    if not others:
        return update(estimate, *first, level)
    others = [Belief(moved(overall, first), grid) for overall, grid in others]
    return under(moved(estimate, first), others, level)


def moved(estimate: Evidence, belief: Belief) -> Evidence:
    """The mean and the error of `estimate`'s posterior."""
    overall, (values, mass) = belief.overall, _overall_posterior(*belief)
    mean = mass @ values
    slope = estimate.error @ overall.error / overall.sd**2
    left = (mass @ (values - mean) ** 2) ** 0.5 / overall.sd
    error = estimate.error - slope * (1 - left) * overall.error
    shift = float(slope * (mean - overall.mean))
    return Evidence(estimate.mean + shift, float(np.linalg.norm(error)), error)


def update(estimate: Evidence, overall: Evidence, grid: Grid, level: float) -> Updated:
    """The posterior of `estimate`'s quantity, under a prior on that of `overall`."""
    values, mass = _overall_posterior(overall, grid)
    correlation = float(np.clip(estimate.error @ overall.error / estimate.sd / overall.sd, -1, 1))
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


def site_step(fit: Fit) -> float:
    """The size of "average_effect" that the default priors are stated in."""
    return fit.blueprint.step * fit.model.y_head.units.average_effect


def admitted(prior: Distribution, values: Tensor) -> Tensor:
    assert prior.support is not None
    return prior.support.check(values)


def grid_of(fit: Fit, pair: Tensor, prior: Distribution, overall: Evidence) -> Grid:
    """`prior`, which is on the site "average_effect", as one on the average difference between
    two doses or between the control and an arm, wherever it or the data has weight."""
    place = int(pair[1]) - 1 if fit.schema.has_arms else 0
    sites, differences = _differences(fit, pair, place)
    near = overall.mean + overall.sd * np.linspace(-10, 10, POINTS)
    rising, first = np.unique(differences, return_index=True)
    near = make_interp_spline(rising, sites[first], k=1)(near)
    with isolated(fit.seed):
        prior = elementwise(prior).expand(torch.Size([fit.schema.kind.effects]))
        values = _covering(prior.sample(torch.Size([POINTS]))[:, place].double().numpy(), near)
        if len(sites) > 2:  # a link function bends the difference, which is known only so far
            values = values[(values >= sites[0]) & (values <= sites[-1])]
        each = torch.from_numpy(values)[:, None].expand(-1, fit.schema.kind.effects)
        inside, density = admitted(prior, each)[:, place], prior.log_prob(each)[:, place]
    values, curve = values[inside.numpy()], PchipInterpolator(sites, differences)
    if len(values) < 2:
        raise ValueError(
            f"{describe(prior)} allows no effect that could be. Its units are those of the link."
        )
    slope = np.abs(curve(values, 1)).clip(1e-300)
    return Grid(curve(values), density[inside].numpy() - np.log(slope))


def _covering(drawn: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Values that are dense among a prior's draws, `near` the data, and between the two."""
    ends, (low, centre, high) = np.concatenate([drawn, near]), np.quantile(drawn, [0.25, 0.5, 0.75])
    around = centre + (high - low) * np.linspace(-10, 10, POINTS)
    return np.unique(np.concatenate([ends, np.linspace(ends.min(), ends.max(), POINTS), around]))


def _differences(fit: Fit, pair: Tensor, place: int) -> tuple[np.ndarray, np.ndarray]:
    """Some values of one number of the site, and the average difference that each gives."""
    outcome = fit.schema.outcome
    linear = outcome.likelihood.units == "standardised"
    steps = np.array([-1.0, 1.0]) if linear else 0.7 * np.sinh(np.linspace(-3, 3, 25))
    sites = site_step(fit) * steps
    if linear and fit.schema.has_arms and not fit.settings.extensions:
        return sites, sites
    if not fit.blueprint.structure:
        raise ValueError(
            "Under a link function, for doses or with extensions, priors on the effect take the "
            "default encoders."
        )
    rows, posterior = fit.study.sample(2000, fit.seed).rows, fit.draw(1, num_samples=1)
    average, differences = fit.posterior.sites["average_effect"].mean((0, 1)), []
    for site in sites:
        average.view(-1)[place] = site
        control, treated = posterior.outcomes_with({"average_effect": average}, rows.x, pair)
        differences.append(float((treated - control) @ rows.population / rows.population.sum()))
    return sites, np.array(differences) * outcome.scale


def named(fit: Fit, priors: Any) -> dict[Any, Distribution]:
    """By default, normals about zero, from sceptical to vague on the outcome's own scale."""
    if priors is None:
        scales = (scale * site_step(fit) for scale in DEFAULT_SCALES)
        priors = [dist.Normal(0.0, float(f"{scale:.2g}")) for scale in scales]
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
