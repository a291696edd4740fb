"""Whom to treat, what a policy is worth, and what drives the effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.study import Study
from tedvae.effects import flattery, overlap, priors
from tedvae.effects.averages import Question
from tedvae.effects.rows import outcome_range
from tedvae.effects.sampling import total_variance
from tedvae.effects.scores import Scores
from tedvae.results import Estimate, critical_value
from tedvae.state import Fit

DRIVER_ROWS = 1000
QINI_STEPS = 20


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


def policy_value(
    fit: Fit,
    study: Study,
    policy: np.ndarray | None,
    baseline: int | None,
    costs: np.ndarray,
    sign: int,
    level: float,
) -> Estimate:
    """The mean outcome under `policy`, charged with its costs; less that of arm `baseline`.

    Without a policy, each row gets the arm that the fit expects to be best.
    """
    if policy is None or flattery.made_from_fit(fit, study, policy):
        flattery.require_held_out(fit, study, "This policy is made", "policy_value(held_out)")
    scores, arms = Scores.of(fit, study), np.arange(len(costs))[:, None]
    if policy is None:
        policy = (sign * scores.outcomes.mean - costs[:, None]).argmax(0)
    counted = (arms == policy).astype(float) - (arms == baseline)
    overlap.require_for_policy(scores, counted)
    population, charge = scores.population(), sign * costs @ counted
    values = (counted * scores.of_rows(population)).sum(0) - charge
    mean = float(population.share @ values)
    deviations = scores.unbalanced(population, counted, np.zeros(len(values), np.int64))
    errors = population.share * (values - mean), deviations[:, 0]
    beliefs = Question(fit, study, torch.arange(2.0), scores).own_beliefs
    value = _estimate(mean, errors, study.clusters, beliefs, level)
    (low, high), label = outcome_range(fit), f"Mean {fit.schema.outcome.name} under the policy"
    if baseline is not None:
        low, high = low - high, high - low
        label += f", less that under {fit.schema.arms[baseline]!r} for all"
    limits = np.array([low, high]) - population.share @ charge
    mean, lower, upper = np.clip([value.mean, value.lower, value.upper], *limits).tolist()
    return replace(value, mean=mean, lower=lower, upper=upper, label=label)


def _estimate(
    mean: float,
    errors: priors.Errors,
    clusters: Tensor | None,
    beliefs: Sequence[priors.Belief],
    level: float,
) -> Estimate:
    """A sum of scores, under any prior of the user's on the effect."""
    variance, freedom = total_variance(errors[0], clusters, np.nansum(errors[1] ** 2))
    sd, margin = variance**0.5, critical_value(level, freedom) * variance**0.5
    if not (beliefs and sd > 0):
        return Estimate(mean, sd, mean - margin, mean + margin, level, freedom=freedom)
    found = priors.under(priors.Evidence.of(mean, sd, freedom, errors, clusters), beliefs, level)
    return Estimate(*found[:4], level, cdf=found.cdf)


def qini(fit: Fit, study: Study, pair: Tensor, sign: int, level: float) -> pd.DataFrame:
    """The gain per row of treating each share of the rows, the most promising first."""
    flattery.require_held_out(fit, study, "The ranking is made", "qini(held_out)")
    scores, (control, treated) = Scores.of(fit, study), pair.long().tolist()
    overlap.require(scores, "all", control, treated)
    population, counted = scores.population(), np.zeros(len(scores.assigned))
    counted[[control, treated]] = -sign, sign
    steps = ranked_steps(counted @ scores.outcomes.mean, population.share)
    deviations = scores.unbalanced(population, counted[:, None], steps)
    effects = counted @ scores.of_rows(population)
    beliefs = Question(fit, study, pair, scores).own_beliefs
    return gain_curve(effects, population.share, steps, deviations, study.clusters, level, beliefs)


def ranked_steps(ranking: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Each row's step along the curve, the highest ranked first."""
    # Ties fall at random, because a table may be sorted by its outcome.
    order = np.lexsort([np.random.default_rng(0).random(len(ranking)), -ranking])
    steps = np.empty(len(order), np.int64)
    steps[order] = ((share[order].cumsum() - share[order] / 2) * QINI_STEPS).astype(int)
    return steps.clip(max=QINI_STEPS - 1)


def gain_curve(
    effects: np.ndarray,
    share: np.ndarray,
    steps: np.ndarray,
    deviations: np.ndarray,
    clusters: Tensor | None,
    level: float,
    beliefs: Sequence[priors.Belief] = (),
) -> pd.DataFrame:
    """`effects` are the rows' scores, and `deviations` is (draws, steps) of what is unbalanced."""
    lines = [[0.0] * 4]
    for step in range(1, QINI_STEPS + 1):
        # Ranks fix the share: one more row above the cut only displaces one that is at it.
        near = share * np.isin(steps, [step - 1, step])
        at_cut = near @ effects / max(near.sum(), 1e-100)
        gain, excess = share @ (effects * (steps < step)), (effects - at_cut) * (steps < step)
        errors = share * (excess - share @ excess), deviations[:, :step].sum(1)
        found = _estimate(gain, errors, clusters, beliefs, level)
        lines.append([found.mean, found.sd, found.lower, found.upper])
    index = pd.Index(np.linspace(0, 1, QINI_STEPS + 1), name="share treated")
    table = pd.DataFrame(lines, index, ["gain", "sd", "lower", "upper"])
    return table.assign(random=index * table["gain"].iloc[-1])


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
