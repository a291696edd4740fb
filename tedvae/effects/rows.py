"""Effects for single rows, and dose-response curves: reductions of the posterior's outcomes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.effects import unresolved
from tedvae.effects.sampling import shares, total_variance, unit_sums
from tedvae.results import critical_value
from tedvae.state import Fit


def draw_moments(fit: Fit, chunks: Iterable[Tensor]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance over draws of chunks shaped (..., draws, rows)."""
    parts = [torch.stack([chunk.mean(-2), variance_over_draws(fit, chunk)]) for chunk in chunks]
    mean, variance = torch.cat(parts, -1).double().numpy()
    return mean, variance


def variance_over_draws(fit: Fit, draws: Tensor) -> Tensor:
    """Draws run along the second axis from the end. NaN for a fit without weight uncertainty."""
    if not fit.posterior.uncertain:
        return draws[..., 0, :] * torch.nan
    centred, members = draws - draws.mean(-2, keepdim=True), fit.posterior.members
    if members == 1:
        return centred.square().mean(-2)
    between = centred.unflatten(-2, (-1, members)).mean(-3).square().mean(-2)
    # A few members understate their own spread, and their average has an error of its own.
    return centred.square().mean(-2) + between * 2 / (members - 1)


def intervals(
    mean: np.ndarray, variance: np.ndarray, level: float, index: pd.Index, freedom: Any = np.inf
) -> pd.DataFrame:
    sd = np.sqrt(variance)
    margin = critical_value(level, freedom) * sd
    return pd.DataFrame(
        {"mean": mean, "sd": sd, "lower": mean - margin, "upper": mean + margin}, index
    )


def outcome_range(fit: Fit) -> tuple[float, float]:
    """The least and greatest expected outcome that the likelihood allows, in the user's units."""
    outcome = fit.schema.outcome
    support = outcome.likelihood.support
    low, high = (0, 1) if outcome.levels == 2 else (-np.inf, np.inf)
    low, high = getattr(support, "lower_bound", low), getattr(support, "upper_bound", high)
    return outcome.to_user(float(low)), outcome.to_user(float(high))


def cate(fit: Fit, x: Tensor, index: pd.Index, pair: Tensor, level: float) -> pd.DataFrame:
    """`pair` holds the control's value of t, then the treated's."""
    chunks = (treated - control for control, treated in fit.posterior.outcomes(x, pair[:, None]))
    mean, variance = draw_moments(fit, chunks)
    variance += unresolved.variance(unresolved.loadings(fit, x, pair).diff(dim=0))[0]
    scale, (low, high) = fit.schema.outcome.scale, outcome_range(fit)
    table = intervals(mean * scale, variance * scale**2, level, index)
    table[["lower", "upper"]] = table[["lower", "upper"]].clip(low - high, high - low)
    return table


def effect_draws(fit: Fit, x: Tensor, t: Tensor) -> Tensor:
    """(values of `t` but the first, draws, rows): effects against it, in the model's units."""
    draws = torch.cat([chunk[1:] - chunk[0] for chunk in fit.posterior.outcomes(x, t[:, None])], -1)
    loadings = unresolved.loadings(fit, x, t)
    return unresolved.added(fit, x, draws, loadings[1:] - loadings[0])


def cate_draws(fit: Fit, x: Tensor, index: pd.Index, pair: Tensor) -> pd.DataFrame:
    """Draws by rows. A draw is the same function of x whichever rows are asked for."""
    values = effect_draws(fit, x, pair)[0].double().numpy() * fit.schema.outcome.scale
    return pd.DataFrame(values, columns=index).rename_axis("draw")


def expected_outcomes(fit: Fit, x: Tensor, t: Tensor) -> np.ndarray:
    """(rows, treatment values), in the user's units."""
    means = torch.cat([chunk.mean(1) for chunk in fit.posterior.outcomes(x, t[:, None])], -1)
    return fit.schema.outcome.to_user(means.T.double().numpy())


def row_curves(fit: Fit, x: Tensor, t: Tensor, index: pd.Index, level: float) -> pd.DataFrame:
    """Each row's expected outcome at each dose. `index` runs over rows, then doses."""
    mean, variance = draw_moments(fit, fit.posterior.outcomes(x, t[:, None]))
    variance += unresolved.variance(unresolved.loadings(fit, x, t))
    outcome = fit.schema.outcome
    means, variances = outcome.to_user(mean.T.ravel()), variance.T.ravel() * outcome.scale**2
    table = intervals(means, variances, level, index)
    table[["lower", "upper"]] = table[["lower", "upper"]].clip(*outcome_range(fit))
    return table


def mean_outcomes(
    fit: Fit, x: Tensor, t: Tensor, share: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outcome model's mean at each value of t in each group, in the user's units.

    Gives the means, (values, groups); the rows' influences, (values, rows); and deviations,
    (values, draws, groups), whose squares sum to the posterior variance.
    """
    draws = torch.zeros(len(t), fit.posterior.size, groups.max() + 1, dtype=torch.float64)
    parts, done = [], 0
    for chunk in fit.posterior.outcomes(x, t[:, None]):
        rows, done = slice(done, done + chunk.shape[-1]), done + chunk.shape[-1]
        draws.index_add_(2, torch.from_numpy(groups[rows]), chunk * torch.from_numpy(share[rows]))
        parts.append(chunk.mean(1))
    outcome, mean = fit.schema.outcome, draws.mean(1).numpy()
    influence = share * (torch.cat(parts, -1).numpy() - mean[:, groups]) * outcome.scale
    spread = outcome.scale / draws.shape[1] ** 0.5 if fit.posterior.uncertain else np.nan
    return outcome.to_user(mean), influence, (draws.numpy() - mean[:, None]) * spread


def average_curve(
    fit: Fit,
    x: Tensor,
    weight: Tensor,
    clusters: Tensor | None,
    t: Tensor,
    index: pd.Index,
    level: float,
) -> pd.DataFrame:
    """The rows' average outcome at each dose. Its variance counts the sampling of units too."""
    share, everyone = shares(weight.double().numpy()), np.zeros(len(x), np.int64)
    mean, influence, deviations = mean_outcomes(fit, x, t, share, everyone)
    variance, freedom = np.square(deviations[..., 0]).sum(1), np.full(len(t), np.inf)
    if len(unit_sums(share, clusters)) > 1:  # one unit is its own population
        parts = zip(influence, variance, strict=True)
        variance, freedom = np.transpose([total_variance(a, clusters, b) for a, b in parts])
    table = intervals(mean[:, 0], variance, level, index, freedom)
    table[["lower", "upper"]] = table[["lower", "upper"]].clip(*outcome_range(fit))
    return table
