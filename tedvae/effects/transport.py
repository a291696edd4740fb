"""The average effect in another population, of which only the covariates are known.

It is the mean of the model's predictions there, plus the study's residuals, weighted so that each
arm resembles that population. So it is doubly robust too.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tedvae.data.rows import known
from tedvae.data.study import Study
from tedvae.effects import averages, nuisance, overlap
from tedvae.effects.averages import Means, Question
from tedvae.effects.sampling import sampling_variance, shares
from tedvae.effects.scores import SMOOTHING, Population
from tedvae.results import Estimate
from tedvae.state import Fit

MARGIN = 0.1  # of a covariate's range in the study; a value further beyond it is unlike any there


def estimate(
    fit: Fit, new: Study, treated: Any, control: Any, measure: str, level: float
) -> Estimate:
    """`new` holds the population's covariates, weights and clusters."""
    labels, pair = fit.schema.pair(treated, control)
    averages.check_question(fit, fit.study, "all", measure)
    share, everyone = shares(new.rows.weight.double().numpy()), np.zeros(len(new.index), np.int64)
    odds = _odds(fit, new, share)
    question = Question(fit, new, pair)
    means = question.model_means(share, everyone)
    if not question.modelled:
        question = Question(fit, fit.study, pair)
        means = _corrected(question, means, new, odds)
    contrast = question.contrast(means, measure)
    if new.clusters is not None and (count := len(new.clusters.unique())) > 1:
        contrast = contrast._replace(freedom=min(contrast.freedom, count - 1))
    found = question.estimate(contrast, measure, level)
    return replace(found, label=f"{averages.title(fit, labels, measure)} in the new population")


def _odds(fit: Fit, new: Study, share: np.ndarray) -> np.ndarray:
    """How much commoner each of the study's rows is in the population. Their mean is 1."""
    own, weight = fit.study.rows, fit.study.rows.population.double().numpy()
    is_new = np.arange(len(weight) + len(share)) >= len(weight)
    both = np.append(shares(weight) * len(weight), share * len(share))
    x, without = torch.cat([own.x, new.rows.x]), fit.schema.optional
    chance = nuisance.chance(fit, x, is_new, both, without=without).clip(1e-9, 1 - 1e-9)
    odds = chance / (1 - chance) * len(weight) / len(share)
    edge = max(np.quantile(odds[~is_new], 0.998), 1 / overlap.UNLIKELY)
    outside = _outside(fit, new)
    unlike = outside.any(1) | (odds[is_new] > edge)
    if share @ unlike > overlap.MOST_UNSUPPORTED:
        clue = f", most often in {fit.schema.names[outside.sum(0).argmax()]!r}" * bool(
            outside.any()
        )
        raise overlap.OverlapError(
            f"{unlike.sum():,} of the population's {len(unlike):,} rows are unlike any in the "
            f"study{clue}. Narrow the population to the kinds of rows that were studied."
        )
    return odds[~is_new] / (shares(weight) @ odds[~is_new])


def _outside(fit: Fit, new: Study) -> np.ndarray:
    """(rows, covariates): an unknown category, or a value well beyond the study's."""
    count = len(fit.schema.covariates)
    own, x = known(fit.study.rows.x[:, :count]).numpy(), new.rows.x[:, :count].numpy()
    low, high = np.nanmin(own, 0), np.nanmax(own, 0)
    beyond = (x < low - MARGIN * (high - low)) | (x > high + MARGIN * (high - low))
    return beyond & [not column.optional for column in fit.schema.covariates]


def _corrected(question: Question, model: Means, new: Study, odds: np.ndarray) -> Means:
    scores = question.scores
    assert scores is not None
    everyone = scores.population()
    lacking = overlap.unsupported(scores)[question.arms].any(0)
    if (part := everyone.share @ (odds * lacking)) > overlap.MOST_UNSUPPORTED:
        raise overlap.OverlapError(
            f"Overlap is too poor for this population: {part:.0%} of it resembles rows that have "
            "no comparable row in the other arm."
        )
    odds = 1 / (1 / odds + SMOOTHING / len(odds) ** 0.5)  # as the arms' weights are smoothed
    ratio = everyone.ratio * odds
    ratio /= (ratio @ everyone.share)[:, None]
    residuals = Population(everyone.share, np.zeros(len(odds)), ratio)
    means = question.score_means(residuals, np.zeros(len(odds), np.int64))
    kept = means.deviations.shape[1] - 1  # the model's draws hold the missed confounding already
    predicted = model.deviations[:, :kept] * (model.deviations.shape[1] / kept) ** 0.5
    low, high, both = (
        np.nan_to_num(sampling_variance(part, new.clusters)[0])  # one unit is its own population
        for part in (*model.influence, model.influence.sum(0))
    )
    return means._replace(
        value=means.value + model.value,
        # What is unbalanced: the population's predictions, less the weighted rows'.
        deviations=predicted - means.relearned[:, :kept],
        relearned=means.relearned[:, :kept],
        share=shares(everyone.share * odds),
        apart=np.array([[low, (both - low - high) / 2], [(both - low - high) / 2, high]]),
    )
