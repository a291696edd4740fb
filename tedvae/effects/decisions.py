"""Whom to treat, what a policy is worth, and what drives the effect."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.effects.scores import MOST_UNSUPPORTED, OverlapError, Robust, sampling_variance
from tedvae.results import Estimate, critical_value
from tedvae.state import Fit

DRIVER_ROWS = 1000


def arm_costs(fit: Fit, cost: float | Mapping[Any, float]) -> np.ndarray:
    """One cost per arm. A single number is the cost of every arm but the control."""
    costs = np.zeros(len(fit.schema.arms))
    if isinstance(cost, Mapping):
        costs[fit.schema.values(list(cost)).long().numpy()] = list(cost.values())
    else:
        costs[1:] = cost
    if not np.isfinite(costs).all():
        raise ValueError(f"cost must be finite, not {cost!r}.")
    return costs


def recommend(fit: Fit, x: Tensor, index: pd.Index, costs: np.ndarray, sign: int) -> pd.DataFrame:
    """`sign` is 1 if a higher outcome is better, and -1 if a lower one is."""
    parts = []
    for chunk in fit.posterior.outcomes(x, torch.arange(len(costs)).float()[:, None]):
        net = (
            sign * fit.schema.outcome.scale * chunk.double()
            - torch.from_numpy(costs)[:, None, None]
        )
        gain, best = (net - net[0]).mean(1).max(0)
        parts.append(torch.stack([best, gain, (net.max(0).indices == best).double().mean(0)]))
    best, gain, chance = torch.cat(parts, 1).numpy()
    chance = chance if fit.posterior.uncertain else np.nan
    return pd.DataFrame(
        {"arm": fit.schema.treatment.decode(best), "gain": gain, "probability": chance}, index
    )


def _mean_with_variance(robust: Robust, values: np.ndarray) -> tuple[float, float, float]:
    share = robust.weight / robust.weight.sum()
    mean = float(share @ values)
    return mean, *sampling_variance(share * (values - mean), robust.study.clusters)


def policy_value(
    robust: Robust,
    policy: np.ndarray,
    baseline: int | None,
    costs: np.ndarray,
    sign: int,
    level: float,
) -> Estimate:
    """The mean outcome under `policy`, charged with its costs; less that of arm `baseline`."""
    rows = np.arange(len(policy))
    others = policy if baseline is None else np.full_like(policy, baseline)
    lacking = robust.unsupported[policy, rows] | robust.unsupported[others, rows]
    lacking &= (policy != others) | (baseline is None)
    if lacking.mean() > MOST_UNSUPPORTED:
        raise OverlapError(
            f"Overlap is too poor to value this policy: it gives {lacking.sum():,} of "
            f"{len(rows):,} rows an arm that no comparable row received."
        )
    net = robust.pseudo_outcomes - sign * costs[:, None]
    values, label = net[policy, rows], f"Mean {robust.fit.schema.outcome.name} under the policy"
    if baseline is not None:
        values = values - net[baseline]
        label += f", less that under {robust.fit.schema.arms[baseline]!r} for all"
    mean, variance, freedom = _mean_with_variance(robust, values)
    margin = float(critical_value(level, freedom)) * variance**0.5
    return Estimate(mean, variance**0.5, mean - margin, mean + margin, level, label)


def qini(
    robust: Robust, ranking: np.ndarray, pair: list[int], sign: int, level: float
) -> pd.DataFrame:
    """The gain per row of treating each share of the rows, the most promising first."""
    control, treated = robust.pseudo_outcomes[pair]
    order = np.argsort(-sign * ranking, kind="stable")
    place = np.empty(len(order))
    place[order] = robust.weight[order].cumsum() / robust.weight.sum()
    shares, lines = np.linspace(0, 1, 21), []
    for share in shares:
        gain, variance, freedom = _mean_with_variance(
            robust, sign * (treated - control) * (place <= share + 1e-9)
        )
        margin = critical_value(level, freedom) * variance**0.5
        lines.append([gain, variance**0.5, gain - margin, gain + margin])
    table = pd.DataFrame(
        lines, pd.Index(shares, name="share treated"), ["gain", "sd", "lower", "upper"]
    )
    return table.assign(random=shares * table["gain"].iloc[-1])


def drivers(fit: Fit, x: Tensor, pair: Tensor) -> pd.DataFrame:
    """How far the effect moves when each covariate is shuffled among the rows."""
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(fit.seed))
    x, posterior = x[order[:DRIVER_ROWS]], fit.draw(num_draws=1, num_samples=1)

    def effect(x: Tensor) -> Tensor:
        return torch.cat([(b - a).mean(0) for a, b in posterior.outcomes(x, pair[:, None])])

    before, squares = effect(x), []
    for column in range(x.shape[1]):
        shuffled = x.clone()
        shuffled[:, column] = x[:, column].roll(1)
        squares.append(float((effect(shuffled) - before).square().mean()) / 2)
    moved = np.array(squares)
    table = pd.DataFrame(
        {"sd": moved**0.5 * fit.schema.outcome.scale, "share": moved / max(moved.sum(), 1e-300)},
        pd.Index(fit.schema.names, name="covariate"),
    )
    return table.sort_values("sd", ascending=False, kind="stable")
