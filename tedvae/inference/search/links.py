"""The first stage: common factors, each source's links, and a survey of the outcome."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search import roles
from tedvae.inference.search.factors import find_sources
from tedvae.inference.search.levels import Intercepts, fit_intercepts, levels_of
from tedvae.inference.search.outcome import survey_outcome
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.question import MANY_LEVELS, Question
from tedvae.inference.search.regression import STRONG, Solution, Solved, evidence, working
from tedvae.inference.search.rounds import next_chains
from tedvae.model.features import VERSIONS, Sources, Terms


class Links(NamedTuple):
    """Rows 0 and 1 are the probabilities of a link to the treatment and to the outcome."""

    direct: Tensor  # (2, sources): of each source's own
    factors: Tensor
    levels: list[list[Intercepts]]  # for each comparison of treatments
    declared: tuple[int, ...] = ()  # sources that take no links from their factors

    @property
    def total(self) -> Tensor:
        total = roles.through_factors(self.direct, self.factors)
        total[:, self.declared] = self.direct[:, self.declared]
        return total

    def with_role(self, role: int) -> list[int]:
        """The inputs of one role, with every factor that is made of them alone."""
        found = roles.assign(self.total)[: self.factors.shape[1]] == role
        return torch.cat([found, ((self.factors == 0) | found).all(1)]).nonzero()[:, 0].tolist()


def find_links(
    question: Question, chains: int, rng: np.random.Generator
) -> tuple[Sources, Links, Solved]:
    values = question.inputs(question.rows.x)
    values[question.declared_as(roles.INSTRUMENT)] = 0  # no factor may carry them to the outcome
    sources = find_sources(values, question.inputs.covariate)
    versions, count = question.versions(sources), len(values)
    problems = [*question.of_treatment(versions), question.of_outcome(versions)]
    weighed, levels = [], []
    for problem in problems:
        found, solution = roles.weigh_links(problem, count, question.clusters, rng)
        levels.append(find_levels(question, problem, solution))
        columns = torch.tensor([int(one.levels.column) for one in levels[-1]])
        found.clear[:count][torch.isin(question.inputs.covariate, columns)] = 1
        weighed.append(found)
    to_treatment = roles.Evidence(
        *(torch.stack(parts).amax(0) for parts in zip(*weighed[:-1], strict=True))
    )
    direct = roles.link_probabilities([to_treatment, weighed[-1]], sources.factors)
    if question.treatment.known:
        direct[0], levels[:-1] = 0, [[] for _ in levels[:-1]]

    # A source may bear on the outcome only together with others, which the survey can see.
    survey = survey_outcome(problems[-1], count, question.categories, levels.pop(), chains, rng)
    if instruments := Links(direct, sources.factors, levels).with_role(roles.INSTRUMENT):
        terms = next_chains(survey, rng)
        joint = [terms.evidence(s) + _pairs_evidence(survey.solution, s) for s in instruments]
        # Such a link has a chance of its own, whatever the source showed alone.
        before = 1 - (1 - direct[1, instruments]) * (1 - roles.UNPROMPTED)
        direct[1, instruments] = (before.logit() + torch.tensor(joint)).sigmoid()
    declared = {s: role for role in range(len(roles.ROLES)) for s in question.declared_as(role)}
    for source, role in declared.items():
        direct[:, source] = torch.tensor([role & 1, role >> 1])
    return sources, Links(direct, sources.factors, levels, tuple(declared)), survey


def _pairs_evidence(survey: Solution, source: int) -> float:
    """The log Bayes factor for a link, if half of the linked sources take part in the pairs."""
    pairs = survey.families["pairs"].part if "pairs" in survey.families else None
    if not isinstance(pairs, Terms):
        return 0.0
    own = (pairs.reads == VERSIONS * source)[pairs.factors].any(0)
    return float(np.logaddexp(0, evidence(survey, "pairs", own)) - np.log(2))


def find_levels(question: Question, problem: Problem, solution: Solution) -> list[Intercepts]:
    """The columns whose values differ in their residuals by more than chance."""
    residual, gain = (part / solution.dispersion**0.5 for part in working(problem, solution))
    columns = (levels_of(question.everyone.x, column) for column in question.repeating)
    found = (
        fit_intercepts(problem, one, residual, gain)
        for one in columns
        if len(one.values) >= MANY_LEVELS
    )
    return [one.zeroed() for one in found if one.evidence > STRONG]
