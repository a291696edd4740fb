"""The search, as stages. Each takes plain values and returns new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.inference.search import families, roles
from tedvae.inference.search.blocks import fill
from tedvae.inference.search.factors import find_sources
from tedvae.inference.search.levels import Intercepts, fit_intercepts, levels_of, totals
from tedvae.inference.search.noise import find_noise
from tedvae.inference.search.outcome import refine_outcome, survey_outcome
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import Solution, Solved, evidence, regress, working
from tedvae.inference.search.summaries import derive, side_by_side, standardised, summarise
from tedvae.likelihoods import Likelihood
from tedvae.model.features import IDENTITY, LOGISTIC, VERSIONS, Basis, Derived, Sources, Terms
from tedvae.model.structure import Regression, Structure
from tedvae.treatments import Treatment
from tedvae.tune import K

MANY_LEVELS = 5  # a column with this many values may have an intercept for each
STRONG = 3.0  # the log Bayes factor that an optional part needs


@dataclass(frozen=True)
class Question:
    """What the search is given."""

    inputs: Inputs
    rows: Rows
    clusters: Tensor | None
    treatment: Treatment
    coding: Tensor
    treatment_worth: float  # of a row, as evidence of how the treatment was assigned
    likelihood: Likelihood
    repeating: list[int]  # the columns of categories and of whole numbers
    declared: Tensor  # per covariate: a position in ROLES, or -1

    def of_treatment(self, versions: Tensor) -> list[Problem]:
        rows = self.rows.reweighted(self.treatment_worth)
        pairs = self.treatment.comparisons(rows.t)
        return [Problem.pose(versions, response, rows, kind) for kind, response in pairs]

    def of_outcome(self, versions: Tensor) -> Problem:
        treatment = self.treatment, self.coding
        return Problem.pose(versions, self.rows.y, self.rows, self.likelihood, treatment)

    def versions(self, sources: Sources) -> Tensor:
        return sources(self.rows.x, self.inputs(self.rows.x))

    def declared_as(self, role: int) -> list[int]:
        return (self.declared[self.inputs.covariate] == role).nonzero()[:, 0].tolist()


class Links(NamedTuple):
    """Rows 0 and 1 are the probabilities of a link to the treatment and to the outcome."""

    direct: Tensor  # (2, sources): of each source's own
    factors: Tensor
    levels: list[list[Intercepts]]  # for each comparison of treatments, and last for the outcome

    @property
    def total(self) -> Tensor:
        return roles.through_factors(self.direct, self.factors)

    def with_role(self, role: int) -> list[int]:
        """The inputs of one role, with every factor that is made of them alone."""
        found = roles.assign(self.total)[: self.factors.shape[1]] == role
        return torch.cat([found, ((self.factors == 0) | found).all(1)]).nonzero()[:, 0].tolist()


class Found(NamedTuple):
    structure: Structure
    treatment: list[Solved]
    outcome: Solved


def search(
    question: Question,
    dims: Sequence[int],
    chains: int,
    noise_varies: bool | None,
    rng: np.random.Generator,
) -> Found:
    """`dims` are the most dimensions of z_t, z_c and z_y. With `noise_varies` None, the data
    decides whether the noise differs by row."""
    sources, links, survey = find_roles(question, chains, rng)
    versions, room, size = question.versions(sources), list(dims), question.treatment.size
    count = len(versions) // VERSIONS
    instruments = links.with_role(roles.INSTRUMENT) if dims[0] * K("excl", 1) else []
    allowed = [index for index in range(count) if index not in instruments] or list(range(count))

    treatment = fit_treatment(
        question,
        versions,
        links,
        rng,
        survey.dictionary.terms(
            sorted({t.units for t in survey.solution.chains[0] + survey.solution.chains[-1]})
        )
        if K("dbl", 1) and survey.solution.chains[0]
        else None,
    )
    own, leaks = propensities(question, treatment, instruments)
    means = mean_treatments(question, survey.problem, links)
    sources = sources._replace(derived=[*own, *means, *leaks])
    guards = list(range(count, count + len(own) + len(means) + len(leaks)))
    leak_rows = VERSIONS * torch.tensor(guards[len(guards) - len(leaks) :], dtype=torch.long)
    problem = survey.problem.reading(question.versions(sources))

    home = 2 if dims[2] >= size else 1
    noise = None
    if noise_varies is not False and room[home] > size:
        noise = find_noise(problem, survey.solution, allowed, bool(noise_varies), rng)
    readable = allowed + guards[: len(own) * K("eterm", 0)]
    if noise:
        sources = sources._replace(derived=[*sources.derived, noise])
        problem = problem.reading(question.versions(sources))
        problem = replace(problem, noise=(problem.sources[-3] * noise.moments[1, 0]).exp())
        # Weighting by the inverse of a variance, beside a slope on it, leaves the plain mean right.
        readable, unshrunk = (
            readable + [len(problem.sources) - 2] * K("sterm", 1),
            [*guards, len(problem.sources) - 1],
        )
    categories = question.inputs.categories(MANY_LEVELS)
    outcome = refine_outcome(
        survey, problem, readable, unshrunk if noise else guards, categories, rng
    )

    room[home] -= size + bool(noise)
    treatment_home = next((side for side in (1, 0) if room[side] >= len(treatment)), -1)
    room[treatment_home] -= len(treatment) * (treatment_home >= 0)
    versions = question.versions(sources)
    structure = Structure(
        sources,
        links.total[:, : sources.factors.shape[1]],
        fill(sources, versions, links.direct, links.total, question.rows, room),
        torch.tensor([treatment_home, home]),
        side_by_side([summarise(*one) for one in treatment]) if treatment_home >= 0 else None,
        without_leaks(outcome, guards, len(leaks)),
        noise_regression(outcome, noise) if noise else None,
        leak_rows,
    )
    return Found(structure, treatment, outcome)


def find_roles(
    question: Question, chains: int, rng: np.random.Generator
) -> tuple[Sources, Links, Solved]:
    """The common factors, every source's links, and a first regression of the outcome on all."""
    values = question.inputs(question.rows.x)
    values[question.declared_as(roles.INSTRUMENT)] = 0
    sources = find_sources(values, question.inputs.covariate)
    versions, count = question.versions(sources), len(values)
    problems = [*question.of_treatment(versions), question.of_outcome(versions)]
    weighed = [roles.weigh_links(one, count, question.clusters, rng) for one in problems]
    to_treatment = (
        torch.stack(parts).amax(0) for parts in zip(*(w[0] for w in weighed[:-1]), strict=True)
    )
    direct = roles.link_probabilities(
        [roles.Evidence(*to_treatment), weighed[-1][0]], sources.factors
    )

    levels = [find_levels(question, one, w[1]) for one, w in zip(problems, weighed, strict=True)]
    for side, found in enumerate([sum(levels[:-1], []), levels[-1]]):
        for one in found:
            direct[side, :count][question.inputs.covariate == one.levels.column] = 1

    links = Links(direct, sources.factors, levels)
    categories = question.inputs.categories(MANY_LEVELS)
    survey = survey_outcome(problems[-1], count, categories, levels[-1], chains, rng)
    solution = survey.solution
    for source in links.with_role(roles.INSTRUMENT):
        odds = (1 + np.exp(min(interaction_evidence(solution, source), 30))) / 2
        chance = (direct[1, source].logit() + np.log(odds)).sigmoid()
        direct[1, source] = chance + (1 - chance) * solution.inclusion[source]
    for role in range(len(roles.ROLES)):
        direct[:, question.declared_as(role)] = torch.tensor([[role & 1], [role >> 1]]).float()
    return sources, links, survey


def find_levels(question: Question, problem: Problem, solution: Solution) -> list[Intercepts]:
    """The columns whose values differ in their residuals by more than chance."""
    residual, gain = (part / solution.dispersion**0.5 for part in working(problem, solution))
    columns = [levels_of(question.rows.x, column) for column in question.repeating]
    found = [
        fit_intercepts(problem, one, residual, gain)
        for one in columns
        if len(one.values) >= MANY_LEVELS
    ]
    return [one.zeroed() for one in found if one.evidence > STRONG]


def interaction_evidence(solution: Solution, source: int) -> float:
    """The log Bayes factor for the pairs that one source is in."""
    pairs = solution.families["pairs"].part if "pairs" in solution.families else None
    if not isinstance(pairs, Terms):
        return 0.0
    return evidence(solution, "pairs", (pairs.reads == VERSIONS * source)[pairs.factors].any(0))


def fit_treatment(
    question: Question, versions: Tensor, links: Links, rng: np.random.Generator, extra=None
) -> list[Solved]:
    """On everything but the risk factors, whose clear effects the outcome's model removes."""
    risks, categories = links.with_role(roles.RISK), question.inputs.categories(MANY_LEVELS)
    allowed = [
        index for index in range(len(versions) // VERSIONS) if index not in risks or K("risks", 0)
    ]
    return [
        Solved(problem, *regress(problem, allowed, categories, levels, 4, rng, extra))
        for problem, levels in zip(question.of_treatment(versions), links.levels, strict=False)
    ]


def propensities(
    question: Question, treatment: list[Solved], instruments: list[int]
) -> tuple[list[Derived], list[Derived]]:
    """The expected treatment without the instruments, and with those that were not declared.

    A faint link to the outcome cannot be told from none, and the biases of many add up. So the
    outcome is adjusted for the second too, though no effect depends on it.
    """
    declared = question.declared_as(roles.INSTRUMENT)
    link = [LOGISTIC if treatment[0].problem.bounded else IDENTITY]
    own = [derive(*one, link, instruments + declared) for one in treatment]
    doubted = set(instruments) - set(declared)
    return own, [derive(*one, link, declared) for one in treatment if doubted]


def mean_treatments(question: Question, problem: Problem, links: Links) -> list[Derived]:
    """Each level's mean treatment, where levels differ in it. Beside it, shrinking the levels'
    intercepts leaves no confounding (Mundlak 1978)."""
    columns = {int(one.levels.column): one.levels for found in links.levels[:-1] for one in found}
    found, wide = [], torch.tensor([-1e9, 1e9])
    for levels in columns.values():
        sizes = totals(levels, problem.x, problem.weight) + 1e-9
        for coded in problem.coding[1 : 1 + question.treatment.effects]:
            means = levels._replace(
                numbers=totals(levels, problem.x, problem.weight * coded) / sizes
            )
            moments = torch.tensor([[[0.0]], [[1.0]]])
            raw = Derived(
                Basis([], [], []),
                torch.zeros(0),
                [means],
                torch.zeros(()),
                wide,
                torch.tensor([IDENTITY]),
                moments,
            )
            found.append(standardised(raw, problem))
    return found


def without_leaks(outcome: Solved, guards: list[int], leaks: int) -> Regression:
    """The outcome's regression as the encoders hold it. The model adds the leaks itself."""
    problem, dictionary, solution = outcome
    part = solution.families["guards"].part
    assert isinstance(part, Terms)
    banned = guards[len(guards) - leaks :]
    kept = [read // VERSIONS for read in part.reads.tolist() if read // VERSIONS not in banned]
    solution = solution.adding({"guards": families.guards(problem, dictionary, kept)})
    return summarise(problem, dictionary, solution)


def noise_regression(outcome: Solved, noise: Derived) -> Regression:
    problem, dictionary, _ = outcome
    basis = Basis([dictionary.slopes([len(problem.sources) - 3])], [], [])
    empty = torch.zeros(0, dtype=torch.long), torch.zeros(0, 1), torch.zeros(0, 0)
    return Regression(basis, torch.zeros(1, 1), noise.moments[1, :1], *empty, [])
