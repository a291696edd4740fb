"""The average effect in a population: two arms' mean scores, compared."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from torch import Tensor
from torch.distributions import Distribution

from tedvae.data.cells import DataError
from tedvae.data.study import Study
from tedvae.effects import overlap, priors
from tedvae.effects.pooling import Pooling
from tedvae.effects.predictions import sources
from tedvae.effects.rows import mean_outcomes, outcome_range
from tedvae.effects.sampling import shares, total_variance, with_shared_noise
from tedvae.effects.scores import Population, Scores
from tedvae.results import INTERVAL, Estimate, critical_value
from tedvae.state import Fit

PRIOR_EVENTS = 0.5  # and as many non-events, in each arm of a 0/1 outcome (Jeffreys)
ARMS = ((1, 0), (0, 1))  # the signs that pick the control's mean, and the treated's
TARGETS = {
    "all": "",
    "treated": " among the treated",
    "control": " among the controls",
    "overlap": " where the arms overlap",
}


class Measure(NamedTuple):
    """An effect is the difference of `link` of two means, undone by `back`."""

    title: str
    link: Callable
    slope: Callable
    back: Callable


MEASURES = {
    "difference": Measure("Effect", np.positive, np.ones_like, np.positive),
    "ratio": Measure("Ratio of means", np.log, np.reciprocal, np.exp),
    "risk_ratio": Measure("Risk ratio", np.log, np.reciprocal, np.exp),
    "odds_ratio": Measure("Odds ratio", logit, lambda risk: 1 / (risk * (1 - risk)), np.exp),
}


def check_question(fit: Fit, study: Study, target: str, measure: str = "difference") -> None:
    for name, value, choices in (("target", target, TARGETS), ("measure", measure, MEASURES)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
    outcome = fit.schema.outcome
    if measure == "ratio" and outcome_range(fit)[0] < 0:
        least = outcome.to_user(float(study.rows.y.nan_to_num(np.inf).min()))
        if least < -1e-5 * outcome.scale:  # a zero may have been rounded
            raise DataError(
                f"A ratio needs an outcome that is never negative, and {outcome.name!r} goes "
                f"down to {least:.3g}. Use measure='difference'."
            )
    if measure in ("risk_ratio", "odds_ratio") and outcome_range(fit) != (0, 1):
        raise DataError(
            f"A {measure} needs a 0/1 outcome, and {outcome.name!r} is not one. For an outcome "
            "that is never negative, use measure='ratio'."
        )
    if target != "all" and not fit.schema.has_arms:
        raise DataError(f"A dose has no {target!r} population. Leave out target=.")


def estimate(
    fit: Fit, study: Study, treated: Any, control: Any, target: str, measure: str, level: float
) -> Estimate:
    labels, pair = fit.schema.pair(treated, control)
    check_question(fit, study, target, measure)
    question = Question(fit, study, pair)
    question.require_overlap(target)
    found = question.estimate(question.contrast(question.means(target), measure), measure, level)
    return replace(found, label=title(fit, labels, measure) + TARGETS[target])


def title(fit: Fit, labels: list[Any], measure: str) -> str:
    """`labels` are the control's and the treated's."""
    control, treated = map(_shown, labels)
    return (
        f"{MEASURES[measure].title} of {fit.schema.treatment.name} = {treated} against {control} "
        f"on {fit.schema.measured}"
    )


def _shown(treatment: Any) -> str:
    return repr(float(treatment) + 0.0 if isinstance(treatment, float) else treatment)  # no -0.0


def prior_sensitivity(
    fit: Fit, study: Study, pair: Tensor, candidates: Any, level: float
) -> pd.DataFrame:
    """The overall average effect under each of the `candidates`, in place of the fit's prior."""
    if not fit.posterior.uncertain:
        raise ValueError("This fit has point weights and no intervals, so no prior can act on it.")
    question, lines = Question(fit, study, pair), {}
    if question.modelled and fit.settings.effect_prior is not None:
        raise ValueError(
            "For doses, proxies or a Bias, the fit's own effect_prior is part of its answer and "
            "cannot be taken out. Fit without it, and ask again."
        )
    question.require_overlap("all")
    overall = question.evidence(question.overall())
    for name, prior in priors.named(fit, candidates).items():
        result = priors.under(overall, question.beliefs(prior), level)
        lines[name] = [getattr(result, column) for column in INTERVAL]
    return pd.DataFrame(list(lines.values()), pd.Index(lines, name="prior"), INTERVAL)


class NoRatioError(DataError):
    """An arm's mean is not above zero."""


def model_errors(
    scores: Scores, population: Population, counted: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Scores.unbalanced` and `Scores.relearned`, which is zero for new rows."""
    deviations = scores.unbalanced(population, counted, groups)
    if (sources(scores.fit, scores.study) < 0).all():
        return deviations, np.zeros_like(deviations)
    return deviations, scores.relearned(population, counted, groups)


def sum_of_scores(
    mean: float,
    errors: tuple[np.ndarray, np.ndarray, np.ndarray],
    clusters: Tensor | None,
    beliefs: Sequence[priors.Belief],
    level: float,
) -> Estimate:
    """Under any prior of the user's on the effect. `with_shared_noise` describes `errors`."""
    parts = with_shared_noise(*errors, clusters)
    variance, freedom = total_variance(parts[0], clusters, np.nansum(parts[1] ** 2))
    sd, margin = variance**0.5, critical_value(level, freedom) * variance**0.5
    if not (beliefs and sd > 0):
        return Estimate(mean, sd, mean - margin, mean + margin, level, freedom=freedom)
    found = priors.under(priors.Evidence.of(mean, sd, freedom, parts, clusters), beliefs, level)
    return Estimate(*found[:4], level, cdf=found.cdf)


class Means(NamedTuple):
    """The mean outcome under the control and under the treatment, by subgroup."""

    value: np.ndarray  # (2, subgroups)
    influence: np.ndarray  # (2, rows): each row's part in its subgroup's error
    deviations: np.ndarray  # (2, draws, subgroups): their squares sum to the posterior variance
    balancing: np.ndarray  # (2, rows): the weights on observed outcomes
    share: np.ndarray  # (rows,): each row's in its subgroup of the target
    relearned: np.ndarray  # like `deviations`; their product is the covariance with `influence`
    apart: np.ndarray = np.zeros((2, 2))  # the covariance from sampling another population's rows


class Contrast(NamedTuple):
    """The difference of two means, on the scale of a measure's link."""

    mean: float
    sd: float
    freedom: float
    rows: np.ndarray | slice
    share: np.ndarray  # of those rows
    influence: np.ndarray  # of those rows
    deviations: np.ndarray


class Question:
    """Two arms or doses, compared on some rows."""

    def __init__(self, fit: Fit, study: Study, pair: Tensor, scores: Scores | None = None):
        self.fit, self.study, self.pair, self.arms = fit, study, pair, pair.long().tolist()
        self.scores = scores or (Scores.of(fit, study) if fit.schema.has_arms else None)
        self._overall: dict[str, Contrast] = {}

    @property
    def modelled(self) -> bool:
        """Whether the outcome model answers alone. It must for doses; and where a prior on the
        effect has told it apart from a bias, which the scores could only count twice."""
        biased = self.fit.model.confounded
        return not self.scores or (biased and self.fit.settings.effect_prior is not None)

    @cached_property
    def own_beliefs(self) -> list[priors.Belief]:
        """The outcome model obeys the user's prior already. It is the scores that would undo it."""
        prior = self.fit.settings.effect_prior
        return [] if prior is None or self.modelled else self.beliefs(prior)

    @cached_property
    def pooling(self) -> Pooling | None:
        if self.fit.settings.heterogeneity_prior is None or self.modelled:
            return None
        return Pooling(self.fit, self.study.rows.x, self.pair, self.overall().share)

    def beliefs(self, prior: Distribution) -> list[priors.Belief]:
        """One per arm, because arms share their control. Those that are compared come last."""
        questions, found = [self], []
        if self.scores:
            arms = sorted(range(1, len(self.fit.schema.arms)), key=self.arms.__contains__)
            pairs = (torch.tensor([0.0, arm]) for arm in arms)
            questions = [Question(self.fit, self.study, pair, self.scores) for pair in pairs]
        for question in questions:
            overall = question.evidence(question.overall())
            grid = priors.grid_of(self.fit, question.pair, prior, overall)
            found.append(priors.Belief(overall, grid))
        return found

    def require_overlap(self, target: str) -> None:
        if self.scores:
            overlap.require(self.scores, target, *self.arms)

    def means(self, target: str, groups: np.ndarray | None = None) -> Means:
        """`groups` codes each row's subgroup."""
        rows = self.study.rows
        groups = np.zeros(len(rows.x), np.int64) if groups is None else groups
        if not self.scores:
            return self.model_means(shares(rows.population.double().numpy(), groups), groups)
        population = self.scores.population(target, self.arms[0], self.arms[1], groups)
        if self.modelled:
            return self.model_means(population.share * population.member, groups)
        return self.score_means(population, groups)

    def score_means(self, population: Population, groups: np.ndarray) -> Means:
        scores, arms = self.scores, self.arms
        assert scores is not None
        share, member, ratio = population.share, population.member, population.ratio[arms]

        def totals(values: np.ndarray) -> np.ndarray:
            return np.stack([np.bincount(groups, share * side) for side in values])

        values = scores.of_rows(population)[arms]
        value, correction = totals(values), totals(ratio * scores.residuals[arms])
        # Both kinds of weight are normalised, so each part is centred on its own mean.
        centre = member * (value - correction)[:, groups] + ratio * correction[:, groups]
        alone = np.eye(len(scores.assigned))[arms, :, None]
        errors = [model_errors(scores, population, arm, groups) for arm in alone]
        deviations, relearned = np.stack(errors, 1)
        excess = scores.excess(population)[arms]
        influence = share * (values - centre - excess + ratio * totals(excess)[:, groups])
        return Means(value, influence, deviations, share * ratio, share * member, relearned)

    def model_means(self, share: np.ndarray, groups: np.ndarray) -> Means:
        found = mean_outcomes(self.fit, self.study.rows.x, self.pair, share, groups)
        return Means(*found, np.zeros_like(found[1]), share, np.zeros_like(found[2]))

    def contrast(
        self,
        means: Means,
        measure: str,
        code: int = 0,
        rows: np.ndarray | slice = slice(None),
        signs: tuple[int, int] = (-1, 1),
    ) -> Contrast:
        """That of the subgroup `code`, which holds `rows`. Other `signs` pick out one arm."""
        _, link, slope, _ = MEASURES[measure]
        (low, high), unseen = outcome_range(self.fit), np.zeros(2)
        value = means.value[:, code].clip(low, high)
        if not self.modelled and self.fit.schema.outcome.levels == 2:
            risks, unseen = _with_prior_events(self.fit, self.study, value, means.balancing, rows)
            if measure != "difference":
                # Where the model adds doubt, half an event is worth more than half a row.
                alone = [self.contrast(means, "difference", code, rows, arm) for arm in ARMS]
                least = PRIOR_EVENTS**0.5 * np.nan_to_num([arm.sd for arm in alone])
                least = least.clip(max=(high - low) / 2)
                value = risks.clip(low + least, high - least)
        elif measure != "difference":
            self._require_positive(value, rows)
            value = value.clip(max=high - 1e-6)
        gradient, clusters = slope(value) * signs, self.clusters(rows)
        influence, deviations = with_shared_noise(
            gradient @ means.influence[:, rows],
            gradient @ means.deviations[..., code],
            gradient @ means.relearned[..., code],
            clusters,
        )
        known = deviations @ deviations + gradient @ (np.diag(unseen) + means.apart) @ gradient
        # A subgroup may have few rows in an arm, and their residuals understate its mean's error.
        arms = None if isinstance(rows, slice) or self.modelled else means.balancing[:, rows] > 0
        variance, freedom = total_variance(influence, clusters, known, arms)
        effect = float(link(value) @ signs)
        return Contrast(
            effect, variance**0.5, freedom, rows, means.share[rows], influence, deviations
        )

    def clusters(self, rows: np.ndarray | slice) -> Tensor | None:
        """None also within one cluster, where its rows are the evidence."""
        clusters = None if self.study.clusters is None else self.study.clusters[rows]
        return None if clusters is None or (clusters == clusters[0]).all() else clusters

    def _require_positive(self, means: np.ndarray, rows: np.ndarray | slice) -> None:
        """With nothing but zeros in an arm, its mean is only what the correction left over."""
        if self.scores and not self.modelled:
            above = self.scores.y[rows] > 1e-5 * self.fit.schema.outcome.scale
            means = means * (self.scores.observed[self.arms][:, rows] & above).any(1)
        if (means <= 0).any():
            raise NoRatioError(
                f"The mean of {self.fit.schema.outcome.name!r} is not above zero under one of the "
                "two treatments, so there is no ratio. Use measure='difference'."
            )

    def overall(self, measure: str = "difference") -> Contrast:
        if measure not in self._overall:
            self._overall[measure] = self.contrast(self.means("all"), measure)
        return self._overall[measure]

    def evidence(self, contrast: Contrast) -> priors.Evidence:
        influence = np.zeros(len(self.study.index))
        influence[contrast.rows] = contrast.influence
        errors = influence, contrast.deviations
        return priors.Evidence.of(*contrast[:3], errors, self.study.clusters)

    def estimate(
        self, contrast: Contrast, measure: str, level: float, of_one_arm: bool = False
    ) -> Estimate:
        (mean, sd, freedom), cdf = contrast[:3], None
        pooling = None if of_one_arm else self.pooling
        if sd > 0 and (pooling or self.own_beliefs):
            own = self.evidence(contrast)
            if pooling:
                overall, link = self.evidence(self.overall(measure)), MEASURES[measure].link
                own = pooling(own, overall, contrast.rows, contrast.share, link)
            mean, sd, freedom = own.mean, own.sd, np.inf
        margin = critical_value(level, freedom) * sd
        lower, upper = mean - margin, mean + margin
        if sd > 0 and self.own_beliefs:
            mean, sd, lower, upper, cdf = priors.under(own, self.own_beliefs, level)
        ratio, (low, high) = measure != "difference", outcome_range(self.fit)
        values = MEASURES[measure].back(np.array([mean, lower, upper]))
        limits = (low, high) if of_one_arm else (low - high, high - low)
        mean, lower, upper = (values if ratio else values.clip(*limits)).tolist()
        sd = float(sd * mean if ratio else sd)
        return Estimate(mean, sd, lower, upper, level, freedom=freedom, ratio=ratio, cdf=cdf)


def _with_prior_events(
    fit: Fit, study: Study, means: np.ndarray, balancing: np.ndarray, rows: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's mean with PRIOR_EVENTS added, and the variance that those bring.

    Residuals alone would call a risk certain in an arm with no events.
    """
    outcome, events = fit.schema.outcome, study.rows.y.numpy()[rows] > 0.5
    (low, high), risks, variances = outcome_range(fit), [], []
    for risk, weight in zip((means - low) / (high - low), balancing[:, rows], strict=True):
        # An added row weighs what the rows of its kind do, as under case-control sampling.
        kinds = [part if part.any() else weight for part in (weight[~events], weight[events])]
        step = np.array([part @ part / part.sum() for part in kinds])
        total = 1 + PRIOR_EVENTS * step.sum()
        risks.append((risk + PRIOR_EVENTS * step[1]) / total)
        variances.append(PRIOR_EVENTS * np.sum((step * (np.arange(2) - risks[-1]) / total) ** 2))
    return outcome.to_user(np.array(risks)), np.array(variances) * outcome.scale**2
