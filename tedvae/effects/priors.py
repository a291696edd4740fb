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
from scipy.special import ndtr
from torch import Tensor
from torch.distributions import Distribution

from tedvae.isolation import isolated
from tedvae.state import Fit

POINTS = 2001
DEFAULT_SCALES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)  # of the outcome's standard deviation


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


def own_grid(fit: Fit, pair: Tensor) -> Grid | None:
    """The fit's `effect_prior`, if the user gave one."""
    grid = getattr(fit.posterior, "effect_prior_grid", lambda pair: None)(pair)
    return None if grid is None else Grid(*map(np.asarray, grid))


def grid_of(fit: Fit, pair: Tensor, prior: Distribution, overall: Evidence) -> Grid:
    """`prior`, read as that of the average effect itself, wherever it or the data has weight."""
    with isolated(fit.seed):
        drawn = prior.sample(torch.Size([POINTS])).double().numpy()
    near = overall.mean + overall.sd * np.linspace(-10, 10, POINTS)
    ends = np.concatenate([drawn, near])
    centre, spread = np.median(drawn), np.subtract(*np.quantile(drawn, [0.75, 0.25]))
    parts = [ends, np.linspace(ends.min(), ends.max(), POINTS)]
    parts.append(centre + spread * np.linspace(-10, 10, POINTS))
    values = torch.from_numpy(np.unique(np.concatenate(parts)))
    values = values if prior.support is None else values[prior.support.check(values)]
    return Grid(values.numpy(), prior.log_prob(values).numpy())


def named(fit: Fit, priors: Any) -> dict[Any, Distribution]:
    """By default, normals about zero, from sceptical to vague on the outcome's own scale."""
    if priors is None:
        y = fit.study.rows.y.double().numpy()
        spread = np.nanstd(y) * fit.schema.outcome.scale
        priors = [dist.Normal(0.0, float(f"{scale * spread:.2g}")) for scale in DEFAULT_SCALES]
    if not isinstance(priors, Mapping):
        priors = priors if isinstance(priors, Sequence) else [priors]
        priors = {_name(prior): prior for prior in priors}
    for name, prior in priors.items():
        if not isinstance(prior, Distribution) or prior.batch_shape or prior.event_shape:
            raise TypeError(
                f"The prior {name!r} must be a distribution over one number, such as "
                "pyro.distributions.Normal(0, 1)."
            )
    return dict(priors)


def _name(prior: Any) -> str:
    try:
        values = [f"{float(getattr(prior, name)):g}" for name in prior.arg_constraints]
    except (AttributeError, RuntimeError, ValueError):
        return repr(prior)
    return f"{type(prior).__name__}({', '.join(values)})" if values else repr(prior)
