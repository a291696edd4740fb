"""All arms side by side: their mean outcomes, their effects, and the unadjusted comparison."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tedvae.data.cells import DataError
from tedvae.data.study import Study
from tedvae.effects import averages, headline, overlap
from tedvae.effects.averages import Means, Question
from tedvae.effects.scores import Scores
from tedvae.results import INTERVAL, Estimate, table_of
from tedvae.state import Fit


def _by_arm(fit: Fit, labels: list[Any], line: Callable[[Any], Estimate]) -> pd.DataFrame:
    """An arm that the data cannot answer for has NaN and a warning, unless all do."""
    lines: list[Estimate | None] = []
    refusals = {}
    for label in labels:
        try:
            lines.append(line(label))
        except (overlap.OverlapError, averages.NoRatioError) as error:
            lines.append(None)
            refusals[label] = error
    for label, refusal in refusals.items():
        if not any(lines):
            raise refusal
        warnings.warn(f"Arm {label!r} has no estimate. {refusal}", stacklevel=4)
    return table_of(lines, pd.Index(labels, name=fit.schema.treatment.name))


def effects(
    fit: Fit, study: Study, control: Any, target: str, measure: str, level: float
) -> pd.DataFrame:
    averages.check_question(fit, study, target, measure)
    base = fit.schema.arms[0] if control is None else control
    scores = Scores.of(fit, study)

    def effect(arm: Any) -> Estimate:
        question = Question(fit, study, fit.schema.pair(arm, base)[1], scores)
        question.require_overlap(target)
        return question.estimate(question.contrast(question.means(target), measure), measure, level)

    return _by_arm(fit, [arm for _, arm in headline.default_pairs(fit, None, base)], effect)


def means(
    fit: Fit, study: Study, treated: Any, control: Any, target: str, level: float
) -> pd.DataFrame:
    """Every arm's, for everyone. Any other target belongs to one pair of arms."""
    labels, scores = fit.schema.arms, Scores.of(fit, study)
    averages.check_question(fit, study, target)
    pair = None
    if target != "all" or treated is not None:
        pair = fit.schema.pair(treated, control)[1]
        labels = [labels[code] for code in pair.long().tolist()]
    elif control is not None:
        first = labels[int(fit.schema.values([control]))]
        labels = sorted(labels, key=lambda label: label != first)

    def mean(arm: Any) -> Estimate:
        own = fit.schema.values([arm])
        question = Question(fit, study, own.repeat(2) if pair is None else pair, scores)
        question.require_overlap(target)
        signs = averages.ARMS[int(question.pair[1] == own)]
        contrast = question.contrast(question.means(target), "difference", signs=signs)
        return question.estimate(contrast, "difference", level, of_one_arm=True)

    codes = fit.schema.values(labels).long().numpy()
    return _by_arm(fit, labels, mean)[INTERVAL].assign(
        unadjusted=_crude_shares(scores)[codes] @ scores.y, rows=scores.observed[codes].sum(1)
    )


def _crude_shares(scores: Scores) -> np.ndarray:
    """(arms, rows): each row's share of its arm's observed outcomes. NaN for an empty arm."""
    weight = scores.observed * scores.weight
    return weight / np.where(weight.any(1), weight.sum(1), np.nan)[:, None]


def unadjusted(
    fit: Fit, study: Study, treated: Any, control: Any, measure: str, level: float
) -> Estimate:
    """The arms' plain means, compared. No covariate and no prior has a part in it."""
    if not fit.schema.has_arms:
        raise DataError(f"{fit.schema.treatment.name!r} is a dose, and has no arms to compare.")
    labels, pair = fit.schema.pair(treated, control)
    averages.check_question(fit, study, "all", measure)
    scores = Scores.of(fit, study)
    question = _Plain(fit, study, pair, scores)
    if (scores.observed[question.arms].sum(1) < 2).any():
        raise overlap.OverlapError("A comparison needs two rows with an outcome in each arm.")
    share, none = _crude_shares(scores)[question.arms], np.zeros((2, 1, 1))
    value = (share @ scores.y)[:, None]
    crude = Means(value, share * (scores.y - value), none, share, share.sum(0), none)
    found = question.estimate(question.contrast(crude, measure), measure, level)
    label = averages.title(fit, labels, measure).replace("Effect", "Difference", 1)
    return replace(found, label=f"{label}, unadjusted")


class _Plain(Question):
    modelled, pooling = False, None

    @property
    def own_beliefs(self) -> list:  # type: ignore[override]
        return []
