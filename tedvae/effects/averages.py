"""Average effects, for a population and by subgroup."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from torch import Tensor
from torch.distributions import Distribution

from tedvae.data.cells import DataError, listed
from tedvae.data.study import Study
from tedvae.effects import flattery, overlap, priors
from tedvae.effects.pooling import Pooling
from tedvae.effects.rows import mean_outcomes, outcome_range
from tedvae.effects.sampling import shares, total_variance
from tedvae.effects.scores import Scores
from tedvae.results import INTERVAL, Estimate, critical_value
from tedvae.state import Fit

PRIOR_EVENTS = 0.5  # and as many non-events, in each arm of a 0/1 outcome (Jeffreys)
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
    "risk_ratio": Measure("Risk ratio", np.log, np.reciprocal, np.exp),
    "odds_ratio": Measure("Odds ratio", logit, lambda risk: 1 / (risk * (1 - risk)), np.exp),
}


def check_question(fit: Fit, target: str, measure: str) -> None:
    for name, value, choices in (("target", target, TARGETS), ("measure", measure, MEASURES)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
    outcome = fit.schema.outcome
    if measure != "difference" and (
        outcome.levels != 2 or (outcome.centre, outcome.scale) != (0, 1)
    ):
        raise DataError(f"A {measure} needs a 0/1 outcome, and {outcome.name!r} is not one.")
    if target != "all" and not fit.schema.has_arms:
        raise DataError(f"A dose has no {target!r} population. Leave out target=.")


def estimate(
    fit: Fit, study: Study, treated: Any, control: Any, target: str, measure: str, level: float
) -> Estimate:
    (control, treated), pair = fit.schema.pair(treated, control)
    check_question(fit, target, measure)
    question = Question(fit, study, pair)
    question.require_overlap(target)
    label = (
        f"{MEASURES[measure].title} of {fit.schema.treatment.name} = {_shown(treated)} against "
        f"{_shown(control)} on {fit.schema.outcome.name}{TARGETS[target]}"
    )
    contrast = question.contrast(question.means(target), measure)
    return replace(question.estimate(contrast, measure, level), label=label)


def _shown(treatment: Any) -> str:
    return repr(float(treatment) + 0.0 if isinstance(treatment, float) else treatment)  # no -0.0


def by_subgroup(
    fit: Fit,
    study: Study,
    pair: Tensor,
    groups: np.ndarray,
    index: pd.Index,
    target: str,
    measure: str,
    level: float,
) -> pd.DataFrame:
    """`groups` holds each row's position in `index`."""
    check_question(fit, target, measure)
    critical_value(level)
    question = Question(fit, study, pair)
    means, table = question.means(target, groups), np.full((len(index), len(INTERVAL)), np.nan)
    support = question.scores and overlap.Overlap(question.scores, target, *question.arms)
    order, sizes, lacks = np.argsort(groups, kind="stable"), np.bincount(groups), {}
    for code, rows in enumerate(np.split(order, sizes.cumsum()[:-1])):
        if support and (lack := support.lack(rows)):
            lacks[index[code]] = lack
            continue
        contrast = question.contrast(means, measure, code, rows)
        result = question.estimate(contrast, measure, level)
        table[code] = [getattr(result, name) for name in INTERVAL]
    if lacks:
        warnings.warn(
            f"Overlap is too poor for target={target!r} in the subgroups {listed(lacks)}, so "
            f"they have no estimate: in the first, {next(iter(lacks.values()))}. Try another "
            "target, or wider subgroups.",
            stacklevel=3,
        )
    return pd.DataFrame(table, index, INTERVAL).assign(rows=sizes)


def refuse_own_subgroups(
    fit: Fit, study: Study, pair: Tensor, groups: np.ndarray, index: pd.Index, by: Any
) -> None:
    """A covariate's name is always a plain subgroup. Anything else may come from the fit."""
    keys = by if isinstance(by, list) and len(by) == index.nlevels else [by]
    for place, key in enumerate(keys):
        if np.ndim(key) == 0 and key in fit.schema.names:
            continue
        labels = pd.factorize(index.get_level_values(place))[0][groups]
        if flattery.made_from_fit(fit, study, labels, pair):
            call = "ate(held_out, by=...)"
            flattery.require_held_out(fit, study, "These subgroups are made", call)


def prior_sensitivity(
    fit: Fit, study: Study, pair: Tensor, candidates: Any, level: float
) -> pd.DataFrame:
    """The overall average effect under each of the `candidates`, in place of the fit's prior."""
    if not fit.posterior.uncertain:
        raise ValueError("This fit has point weights and no intervals, so no prior can act on it.")
    question, lines = Question(fit, study, pair), {}
    if question.modelled and fit.settings.effect_prior is not None:
        raise ValueError(
            "For doses or with a Bias, the fit's own effect_prior is part of its answer and cannot "
            "be taken out. Fit without it, and ask again."
        )
    question.require_overlap("all")
    overall = question.evidence(question.overall())
    for name, prior in priors.named(fit, candidates).items():
        result = priors.under(overall, question.beliefs(prior), level)
        lines[name] = [getattr(result, column) for column in INTERVAL]
    return pd.DataFrame(list(lines.values()), pd.Index(lines, name="prior"), INTERVAL)


class Means(NamedTuple):
    """The mean outcome under the control and under the treatment, by subgroup."""

    value: np.ndarray  # (2, subgroups)
    influence: np.ndarray  # (2, rows): each row's part in its subgroup's error
    deviations: np.ndarray  # (2, draws, subgroups): their squares sum to the posterior variance
    balancing: np.ndarray  # (2, rows): the weights on observed outcomes
    share: np.ndarray  # (rows,): each row's in its subgroup of the target
    relearned: np.ndarray  # like `deviations`; their product is the covariance with `influence`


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
        biased = not all(extension.causal for extension in self.fit.model.offset.extensions)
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
        scores, arms, rows = self.scores, self.arms, self.study.rows
        groups = np.zeros(len(rows.x), np.int64) if groups is None else groups
        if not scores:
            return self._model_means(shares(rows.population.double().numpy(), groups), groups)
        population = scores.population(target, arms[0], arms[1], groups)
        share, member, ratio = population.share, population.member, population.ratio[arms]
        if self.modelled:
            return self._model_means(share * member, groups)

        def totals(values: np.ndarray) -> np.ndarray:
            return np.stack([np.bincount(groups, share * side) for side in values])

        values = scores.of_rows(population)[arms]
        value, correction = totals(values), totals(ratio * scores.residuals[arms])
        # Both kinds of weight are normalised, so each part is centred on its own mean.
        centre = member * (value - correction)[:, groups] + ratio * correction[:, groups]
        alone = np.eye(len(scores.assigned))[arms, :, None]
        deviations = np.stack([scores.unbalanced(population, arm, groups) for arm in alone])
        relearned = np.stack([scores.relearned(population, arm, groups) for arm in alone])
        influence = share * (values - centre)
        return Means(value, influence, deviations, share * ratio, share * member, relearned)

    def _model_means(self, share: np.ndarray, groups: np.ndarray) -> Means:
        found = mean_outcomes(self.fit, self.study.rows.x, self.pair, share, groups)
        return Means(*found, np.zeros_like(found[1]), share, np.zeros_like(found[2]))

    def contrast(
        self, means: Means, measure: str, code: int = 0, rows: np.ndarray | slice = slice(None)
    ) -> Contrast:
        """That of the subgroup `code`, which holds `rows`."""
        _, link, slope, _ = MEASURES[measure]
        value, unseen = means.value[:, code].clip(*outcome_range(self.fit)), np.zeros(2)
        if not self.modelled and self.fit.schema.outcome.levels == 2:
            risks, unseen = _with_prior_events(self.fit, self.study, value, means.balancing, rows)
            value = value if measure == "difference" else risks
        elif measure != "difference":
            value = value.clip(1e-6, 1 - 1e-6)
        gradient = slope(value) * [-1, 1]
        influence = gradient @ means.influence[:, rows]
        deviations = gradient @ means.deviations[..., code]
        clusters = None if self.study.clusters is None else self.study.clusters[rows]
        if clusters is not None and (clusters == clusters[0]).all():
            clusters = None  # the effect within one cluster, for which its rows are the evidence
        # On a log scale, an arm without events would make this its prior's variance.
        shared = deviations @ (gradient @ means.relearned[..., code])
        shared *= measure == "difference"
        # A negative covariance could outweigh the few residuals of a small subgroup.
        known = deviations @ deviations + 2 * max(shared, 0) + gradient**2 @ unseen
        variance, freedom = total_variance(influence, clusters, known)
        effect = float(link(value[1]) - link(value[0]))
        return Contrast(
            effect, variance**0.5, freedom, rows, means.share[rows], influence, deviations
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

    def estimate(self, contrast: Contrast, measure: str, level: float) -> Estimate:
        (mean, sd, freedom), cdf = contrast[:3], None
        if sd > 0 and (self.pooling or self.own_beliefs):
            own = self.evidence(contrast)
            if self.pooling:
                overall, link = self.evidence(self.overall(measure)), MEASURES[measure].link
                own = self.pooling(own, overall, contrast.rows, contrast.share, link)
            mean, sd, freedom = own.mean, own.sd, np.inf
        margin = critical_value(level, freedom) * sd
        lower, upper = mean - margin, mean + margin
        if sd > 0 and self.own_beliefs:
            mean, sd, lower, upper, cdf = priors.under(own, self.own_beliefs, level)
        ratio, (low, high) = measure != "difference", outcome_range(self.fit)
        values = MEASURES[measure].back(np.array([mean, lower, upper]))
        mean, lower, upper = (values if ratio else values.clip(low - high, high - low)).tolist()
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
