"""Whom to treat, what a policy is worth, and what drives the effect."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.study import Study
from tedvae.effects import flattery, overlap
from tedvae.effects.averages import Question, model_errors, sum_of_scores
from tedvae.effects.rows import effect_draws, outcome_range
from tedvae.effects.scores import Scores
from tedvae.results import Estimate
from tedvae.state import Fit

CHUNK_ROWS = 16_384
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
    for rows in x.split(CHUNK_ROWS):
        effects = effect_draws(fit, rows, torch.arange(len(costs)).float()).double()
        effects = torch.cat([torch.zeros_like(effects[:1]), effects])
        net = sign * fit.schema.outcome.scale * effects - torch.from_numpy(costs)[:, None, None]
        gain, best = (net - net[0]).mean(1).max(0)
        parts.append(torch.stack([best, gain, (net.max(0).indices == best).double().mean(0)]))
    best, gain, chance = torch.cat(parts, 1).numpy()
    chance = chance if fit.posterior.uncertain else np.nan
    return pd.DataFrame(
        {"arm": fit.schema.treatment.decode(best), "gain": gain, "probability": chance}, index
    )


def policy_value(
    fit: Fit,
    study: Study,
    policy: np.ndarray | None,
    baseline: int | None,
    costs: np.ndarray,
    sign: int,
    level: float,
) -> Estimate:
    """Without a policy, each row gets the arm that the fit expects to be best."""
    if policy is None or flattery.made_from_fit(fit, study, policy):
        call = "policy_value(held_out)"
        flattery.require_held_out(fit, study, "This policy is made", call, "rule()")
    scores = Scores.of(fit, study)
    if policy is None:
        policy = (sign * scores.caused - costs[:, None]).argmax(0)
    return value_of(scores, policy, baseline, sign * costs, level)


def value_of(
    scores: Scores,
    policy: np.ndarray,
    baseline: int | None,
    charges: np.ndarray,
    level: float,
    skipped: np.ndarray | None = None,
) -> Estimate:
    """The mean outcome under `policy`, less its `charges`; less that of arm `baseline`."""
    fit, arms = scores.fit, np.arange(len(charges))[:, None]
    counted = (arms == policy).astype(float) - (arms == baseline)
    overlap.require_for_policy(scores, counted)
    groups = np.zeros(len(policy), np.int64) if skipped is None else skipped.astype(np.int64)
    population, charge = scores.population(groups=groups), charges @ counted
    share = population.share * (groups == 0)
    values = (counted * scores.of_rows(population)).sum(0) - charge
    mean = float(share @ values)
    deviations, relearned = (
        part[:, 0] for part in model_errors(scores, population, counted, groups)
    )
    beliefs = Question(fit, scores.study, torch.arange(2.0), scores).own_beliefs
    errors = share * (values - mean), deviations, relearned
    value = sum_of_scores(mean, errors, scores.study.clusters, beliefs, level)
    (low, high), label = outcome_range(fit), f"Mean {fit.schema.measured} under the policy"
    if baseline is not None:
        low, high = low - high, high - low
        label += f", less that under {fit.schema.arms[baseline]!r} for all"
    limits = np.array([low, high]) - share @ charge
    mean, lower, upper = np.clip([value.mean, value.lower, value.upper], *limits).tolist()
    return replace(value, mean=mean, lower=lower, upper=upper, label=label)


def drivers(fit: Fit, x: Tensor, pair: Tensor) -> pd.DataFrame:
    """How far the effect moves when each covariate is shuffled among the rows."""
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(fit.seed))
    x, posterior = x[order[:DRIVER_ROWS]], fit.draw(num_draws=1, num_samples=1)

    def effect(x: Tensor) -> Tensor:
        return torch.cat([(b - a).mean(0) for a, b in posterior.outcomes(x, pair[:, None])])

    before, squares = effect(x), []
    for column in range(len(fit.schema.covariates)):
        shuffled = x.clone()
        shuffled[:, column] = x[:, column].roll(1)
        squares.append(float((effect(shuffled) - before).square().mean()) / 2)
    moved = np.array(squares)
    table = pd.DataFrame(
        {"sd": moved**0.5 * fit.schema.outcome.scale, "share": moved / max(moved.sum(), 1e-300)},
        pd.Index(fit.schema.names, name="covariate"),
    )
    return table.sort_values("sd", ascending=False, kind="stable")
