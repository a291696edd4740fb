"""Effects for single rows, and dose-response curves: reductions of the posterior's outcomes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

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
    members = fit.model.members
    centred = draws - draws.mean(-2, keepdim=True)
    between = centred.unflatten(-2, (-1, members)).mean(-3).square().mean(-2)
    # A few members understate their own spread, and their average has an error of its own.
    return centred.square().mean(-2) + between * 2 / max(members - 1, 1)


def intervals(
    mean: np.ndarray, variance: np.ndarray, level: float, index: pd.Index
) -> pd.DataFrame:
    sd = np.sqrt(variance)
    margin = critical_value(level) * sd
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
    scale, (low, high) = fit.schema.outcome.scale, outcome_range(fit)
    table = intervals(mean * scale, variance * scale**2, level, index)
    table[["lower", "upper"]] = table[["lower", "upper"]].clip(low - high, high - low)
    return table


def expected_outcomes(fit: Fit, x: Tensor, t: Tensor) -> np.ndarray:
    """(rows, treatment values), in the user's units."""
    means = torch.cat([chunk.mean(1) for chunk in fit.posterior.outcomes(x, t[:, None])], -1)
    return fit.schema.outcome.to_user(means.T.double().numpy())


def row_curves(fit: Fit, x: Tensor, t: Tensor, index: pd.Index, level: float) -> pd.DataFrame:
    """Each row's expected outcome at each dose. `index` runs over rows, then doses."""
    mean, variance = draw_moments(fit, fit.posterior.outcomes(x, t[:, None]))
    return _outcome_intervals(fit, mean.T.ravel(), variance.T.ravel(), level, index)


def _outcome_intervals(
    fit: Fit, mean: np.ndarray, variance: np.ndarray, level: float, index: pd.Index
) -> pd.DataFrame:
    outcome = fit.schema.outcome
    table = intervals(outcome.to_user(mean), variance * outcome.scale**2, level, index)
    table[["lower", "upper"]] = table[["lower", "upper"]].clip(*outcome_range(fit))
    return table


def average_curve(
    fit: Fit, x: Tensor, weight: Tensor, t: Tensor, index: pd.Index, level: float
) -> pd.DataFrame:
    """The rows' average outcome at each dose. Its variance counts the sampling of rows too."""
    share = (weight / weight.sum()).double()
    draws, moments, done = torch.zeros(()), torch.zeros(()), 0
    for chunk in fit.posterior.outcomes(x, t[:, None]):
        part = share[done : done + chunk.shape[-1]]
        means, done = chunk.mean(1).double(), done + len(part)
        draws = draws + chunk.double() @ part
        moments = moments + torch.stack([means, means.square()]) @ part.square()
    mean = draws.mean(1)
    sampling = moments[1] - 2 * mean * moments[0] + mean.square() * share.square().sum()
    variance = variance_over_draws(fit, draws[..., None])[:, 0] + sampling.clamp_min(0)
    return _outcome_intervals(fit, mean.numpy(), variance.numpy(), level, index)
