"""The second stage: who got which treatment, and the sources by which the outcome allows for it.

Shrinking the prognosis leaves some confounding in the average effect. Slopes that are not shrunk,
on the treatment that each row was expected to get, take it out again (Hahn et al. 2018).
"""

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search import roles
from tedvae.inference.search.levels import totals
from tedvae.inference.search.links import Links
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.question import Question
from tedvae.inference.search.regression import Solved
from tedvae.inference.search.rounds import regress
from tedvae.inference.search.summaries import derive, from_levels
from tedvae.likelihoods import Bernoulli
from tedvae.model.features import IDENTITY, LOGISTIC, VERSIONS, Derived
from tedvae.treatments import Dose


def fit_treatment(
    question: Question, versions: Tensor, links: Links, survey: Solved, rng: np.random.Generator
) -> list[Solved]:
    """On everything but the risk factors. Treatment often follows the prognosis, so the outcome's
    terms are likely ones. Known chances need no regression."""
    if question.treatment.known:
        return []
    risks, (_, dictionary, solution) = links.with_role(roles.RISK), survey
    allowed = [source for source in range(len(versions) // VERSIONS) if source not in risks]
    terms = [
        t
        for t in solution.chains[0] + solution.chains[-1]
        if not np.isin(dictionary.sources_of([t]), risks).any()
    ]
    likely = dictionary.terms(sorted({term.units for term in terms})) if terms else None
    return [
        regress(problem, allowed, question.categories, levels, rng, likely)
        for problem, levels in zip(question.of_treatment(versions), links.levels, strict=True)
    ]


def propensities(
    question: Question, treatment: list[Solved], instruments: list[int]
) -> tuple[list[Derived], list[Derived]]:
    """The expected treatment without the instruments; and with those that were not declared.

    A faint link to the outcome cannot be told from none, and the biases of many add up. So the
    outcome is adjusted for the second too, though no effect depends on it.
    """
    declared = question.declared_as(roles.INSTRUMENT)
    link = [IDENTITY if isinstance(question.treatment, Dose) else LOGISTIC]
    own = [
        derive(*one, link, instruments + declared, question.inputs.covariate) for one in treatment
    ]
    doubted = set(instruments) - set(declared)
    return own, [
        derive(*one, link, declared, question.inputs.covariate) for one in treatment if doubted
    ]


def mean_treatments(question: Question, problem: Problem, links: Links) -> list[Derived]:
    """Each level's mean treatment, where levels differ in it. Beside it, shrinking the levels'
    intercepts leaves no confounding (Mundlak 1978)."""
    declared = (question.declared == roles.INSTRUMENT).nonzero()[:, 0].tolist()
    columns = {int(one.levels.column): one.levels for found in links.levels for one in found}
    rows, found = question.everyone.take(~question.everyone.t.isnan()), []
    effects = (
        question.coding[1 : 1 + question.treatment.effects] @ question.treatment.basis(rows.t).T
    )
    for levels in (levels for column, levels in columns.items() if column not in declared):
        sizes = totals(levels, rows.x, rows.weight) + torch.finfo().tiny
        for coded in effects:
            means = totals(levels, rows.x, rows.weight * coded) / sizes
            found.append(from_levels(problem, levels._replace(numbers=means)))
    return found


def chance_of_a_dose(
    question: Question, versions: Tensor, allowed: list[int], rng: np.random.Generator
) -> list[Derived]:
    """Where many rows have the lowest dose, who has more is an assignment of its own."""
    kind, rows = question.treatment, question.rows.reweighted(question.treatment_worth)
    if not (isinstance(kind, Dose) and kind.mass):
        return []
    problem = Problem.pose(versions, 1 - kind.basis(rows.t)[:, 0], rows, Bernoulli())
    return [derive(*regress(problem, allowed, question.categories, [], rng), [LOGISTIC])]
