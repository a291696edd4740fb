"""The search, as stages. Each takes plain values and returns new ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from tedvae.inference.search import assignment, families, roles
from tedvae.inference.search.blocks import fill
from tedvae.inference.search.links import find_links
from tedvae.inference.search.missed import missed_confounding
from tedvae.inference.search.noise import find_noise, noise_regression
from tedvae.inference.search.outcome import refine_outcome
from tedvae.inference.search.question import Question
from tedvae.inference.search.regression import Solved
from tedvae.inference.search.rounds import Round, improve
from tedvae.inference.search.summaries import side_by_side, summarise
from tedvae.model.features import VERSIONS
from tedvae.model.structure import Structure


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
    sources, links, survey = find_links(question, chains, rng)
    count, size = len(survey.problem.sources), question.treatment.size
    instruments = links.with_role(roles.INSTRUMENT) if dims[0] else []
    allowed = [source for source in range(count) if source not in instruments] or [*range(count)]

    versions = question.versions(sources)
    treatment = assignment.fit_treatment(question, versions, links, survey, rng)
    own, leaks = assignment.propensities(question, treatment, instruments)
    own += assignment.chance_of_a_dose(question, versions, allowed, rng)
    derived = [*leaks, *own, *assignment.mean_treatments(question, survey.problem, links)]
    leaked, guards = (
        [*range(count, count + len(leaks))],
        [*range(count + len(leaks), count + len(derived))],
    )
    guards += [s for s in question.declared_as(roles.CONFOUNDER) if question.inputs.code[s] < 0]

    home, uneven = 2 if dims[2] >= size else 1, None
    if survey.problem.linear or noise_varies is not False:
        uneven = find_noise(survey, allowed, bool(noise_varies), rng)
    noise = uneven if noise_varies is not False and dims[home] > size else None
    sources = sources._replace(derived=derived + ([noise] if noise else []))
    versions = question.versions(sources)
    problem = even = survey.problem.reading(versions)
    if uneven:
        profile = uneven(problem.x, survey.problem.versions)[0] * uneven.moments[1, 0]
        problem = replace(problem, noise=profile.exp(), uneven=True)
    if noise:
        log_noise, scale, variance = range(count + len(derived), len(problem.sources))
        # Effects often grow with the noise. And weighting by the inverse of a variance, beside a
        # slope on it, leaves each arm's plain mean right.
        allowed, guards = [*allowed, scale], [*guards, variance]
    outcome = refine_outcome(
        survey,
        problem,
        allowed,
        (leaked + guards, guards[-1:] * bool(noise)),
        question.categories,
        rng,
    )
    if uneven and not noise:  # the model's noise is even, but loud rows must not choose its terms
        solution = improve(even, *outcome[1:], rng, [Round(0, learns=False)] * 2)
        outcome = Solved(even, outcome.dictionary, solution)

    room = list(dims)
    room[home] -= size + bool(noise)
    treatment_home = next((side for side in (1, 0) if room[side] >= len(treatment) > 0), -1)
    room[treatment_home] -= len(treatment) * (treatment_home >= 0)
    # The model adds the leaks itself, from outside z.
    held = outcome.solution.adding(
        {"guards": families.guards(problem, outcome.dictionary, guards, [0])}
    )
    structure = Structure(
        sources,
        links.total[:, : sources.factors.shape[1]],
        fill(sources, versions, links.direct, links.total, question.rows, room),
        torch.tensor([treatment_home, home]),
        side_by_side([summarise(*one) for one in treatment]) if treatment_home >= 0 else None,
        summarise(*outcome._replace(solution=held)),
        noise_regression(outcome.dictionary, log_noise, noise) if noise else None,
        VERSIONS * torch.tensor(leaked, dtype=torch.long),
        missed_confounding(outcome, treatment, count, rng) if treatment else torch.zeros(2, 0),
    )
    return Found(structure, treatment, outcome)
