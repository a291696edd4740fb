"""Baseline characteristics by arm, before and after weighting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tedvae.data.columns import Column, Labels
from tedvae.data.covariates import PLACEHOLDER
from tedvae.data.rows import known
from tedvae.data.study import Study
from tedvae.effects.averages import check_question
from tedvae.effects.scores import Scores
from tedvae.state import Fit

MOST_LEVELS = 20  # of one covariate; rarer ones share a line


def table(fit: Fit, study: Study, treated: Any, control: Any, target: str) -> pd.DataFrame:
    """Every arm's, for everyone. Any other target belongs to one pair of arms."""
    schema, scores = fit.schema, Scores.of(fit, study)
    check_question(fit, study, target)
    if target != "all" or treated is not None:
        arms = schema.pair(treated, control)[1].long().tolist()
    else:
        first = 0 if control is None else int(schema.values([control]))
        arms = sorted(range(len(schema.arms)), key=lambda arm: arm != first)
    ratio = scores.population(target, arms[0], arms[1]).ratio
    weights = np.stack([scores.assigned[arms], ratio[arms]]) * scores.weight  # (2, arms, rows)
    lines = {}
    for column, values in zip(
        schema.covariates, known(study.rows.x).double().numpy().T, strict=False
    ):
        for statistic, line in _lines(column, values, weights):
            lines[column.name, statistic] = line.ravel()
    index = pd.MultiIndex.from_tuples(lines, names=["covariate", "statistic"])
    labels = [schema.arms[arm] for arm in arms]
    columns = [["before", "after"], [*labels, _unlike(labels, "smd")]]
    names = ["weighting", schema.treatment.name]
    codes = [np.repeat([0, 1], len(arms) + 1), np.tile(np.arange(len(arms) + 1), 2)]
    return pd.DataFrame(list(lines.values()), index, pd.MultiIndex(columns, codes, names=names))


def _lines(
    column: Column, values: np.ndarray, weights: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each statistic with its values, (before and after, arms and the standardised difference)."""
    seen, labels = ~np.isnan(values), column.labels if isinstance(column, Labels) else []
    if isinstance(column, Labels):
        sizes = np.bincount(values[seen].astype(int), minlength=column.levels)
        common = np.sort(np.argsort(-sizes, kind="stable")[:MOST_LEVELS])
        for code in common:
            if column.labels[code] != PLACEHOLDER:
                yield str(column.labels[code]), _moments(values == code, weights * seen)[0]
        if column.levels > MOST_LEVELS:
            yield (
                _unlike(labels, "all other levels"),
                _moments(~np.isin(values, common), weights * seen)[0],
            )
    else:
        means, sds = _moments(column.to_user(np.nan_to_num(values)), weights * seen)
        yield "mean, in days since 1970" if column.dates else "mean", means
        if not column.levels:
            yield "sd", sds
    if not seen.all():
        yield _unlike(labels, "missing"), _moments(~seen, weights)[0]


def _unlike(labels: list[Any], word: str) -> str:
    """Our own `word`, in brackets if it is one of the user's `labels`."""
    return _unlike(labels, f"({word})") if word in labels else word


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Differences are in the pooled standard deviation before weighting, so that they compare."""
    with np.errstate(invalid="ignore", divide="ignore"):
        total, centred = weights.sum(-1), values - values.mean()
        means = weights @ centred / total
        variances = (weights @ centred**2 / total - means**2).clip(0)
        spread = np.sqrt((variances[0, 1:] + variances[0, 0]) / 2)
        gaps = (means[:, 1:] - means[:, :1]) / spread * (values != values[0]).any()
    largest = np.take_along_axis(gaps, np.nan_to_num(abs(gaps)).argmax(1)[:, None], 1)
    return np.hstack([means + values.mean(), largest]), np.hstack(
        [variances**0.5, largest * np.nan]
    )
