"""The outcome's regression: a survey of every source, then a refinement on those allowed."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search import families
from tedvae.inference.search.dictionary import Dictionary
from tedvae.inference.search.index import fit_index, index_families
from tedvae.inference.search.levels import Intercepts
from tedvae.inference.search.noise import reweigh
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import (
    STRONG,
    Solution,
    Solved,
    evidence,
    term_columns,
    working,
)
from tedvae.inference.search.rounds import DRAW, SOLVE, Round, improve
from tedvae.inference.search.smooth import BATCH, SMOOTH, Kernels, learn_kernels, smooth_families
from tedvae.inference.search.term_prior import TermPrior
from tedvae.model.features import VERSIONS, Index


def survey_outcome(
    problem: Problem,
    inputs: int,
    categories: list[list[int]],
    levels: list[Intercepts],
    chains: int,
    rng: np.random.Generator,
) -> Solved:
    """Additive families and terms; then an index of the first `inputs` sources, or else all pairs,
    if the data is clearly better for it."""
    dictionary = Dictionary(problem, range(len(problem.sources)))

    def run(solution: Solution, *rounds: Round) -> Solution:
        return improve(problem, dictionary, solution, rng, rounds)

    first = replace(Solution.constant(problem, dictionary, chains), levels=levels)
    additive = run(first.adding(families.additive(problem, dictionary, categories)), SOLVE, SOLVE)
    solution = run(additive, *[DRAW] * 3, *[DRAW._replace(optional=True)] * 17)
    if not problem.linear:  # a link function already bends the scores, and so ties the sources
        return Solved(problem, dictionary, solution)

    read = [
        source
        for source in dictionary.curved
        if source < inputs and not any(source in one for one in categories)
    ]
    if 1 < len(read) <= len(problem.response) / 10:
        index, dispersion = fit_index(problem, read, *_left_by(problem, solution, ()))
        # The terms were picked from very many, so they must fit better by what that cost. The
        # index's direction costs about as much as the slopes that it replaces.
        lead = float(problem.weight.sum()) / 2 * np.log(dispersion / solution.dispersion)
        if lead < TermPrior(dictionary, solution.chains).cost():
            faded = {name: family.explaining(1e-3) for name, family in additive.families.items()}
            indexed = additive.adding(faded | index_families(problem, index))
            indexed = run(replace(indexed, dispersion=solution.dispersion), SOLVE, SOLVE, DRAW)
            # The direction was fitted to these rows, so it bends a little by chance.
            if evidence(indexed, "bends") > STRONG + len(read) / 4:
                return Solved(problem, dictionary, indexed)
    if pairs := families.pairs(problem, dictionary):
        paired = run(solution.adding(pairs), SOLVE, SOLVE)
        if evidence(paired, "pairs") > STRONG:
            solution = run(paired, SOLVE, DRAW)
    return Solved(problem, dictionary, solution)


def refine_outcome(
    survey: Solved,
    problem: Problem,
    allowed: list[int],
    unshrunk: tuple[list[int], list[int]],
    categories: list[list[int]],
    rng: np.random.Generator,
) -> Solved:
    """Add the smooth parts. `problem` may have more sources than the survey's, and uneven noise.

    The prognosis has guards on the first of `unshrunk`, and the effects on the second.
    """
    problem = reweigh(survey.problem, problem, survey.solution)
    dictionary = Dictionary(problem, allowed, survey.dictionary.units)
    solution = _forgetting_effects(survey) if problem.uneven else survey.solution
    solution = _narrowed(problem, dictionary, solution, categories)
    solution = solution.adding({"guards": families.guards(problem, dictionary, unshrunk[0], [0])})
    if unshrunk[1]:
        effects = [*range(1, len(problem.coding))]
        # Wider than the others: only the loudest rows inform it, and they count least.
        wide = families.guards(problem, dictionary, unshrunk[1], effects, sd=1.0)
        solution = solution.adding({"effect guards": wide})

    def add_smooth(
        solution: Solution, kernels: Kernels, steps: int, held: tuple[str, ...]
    ) -> tuple[Solution, Kernels]:
        held += ("intercept", "line", "bends", "direction", "category", "pairs")
        target, gain = (
            part / solution.dispersion**0.5 for part in _left_by(problem, solution, held)
        )
        kernels = learn_kernels(problem, target, gain, kernels, steps, rng)
        return solution.adding(smooth_families(problem, kernels, gain, rng)), kernels

    first = Kernels.first(VERSIONS * torch.tensor(dictionary.curved))
    solution = improve(problem, dictionary, solution, rng, [DRAW] * 2 * problem.uneven)
    # The terms may only have mimicked a smooth function: if what they leave is smooth, or if they
    # are many. Of a large table they leave too little for a batch to show.
    if not (large := len(problem.response) > 10 * BATCH):
        solution, _ = add_smooth(solution, first, 20, ("terms",))
        solution = improve(problem, dictionary, solution, rng, [SOLVE, DRAW])
    terms = np.mean([len(chain) for chain in solution.chains])
    if large or terms + sum(evidence(solution, name) for name in SMOOTH) > 4 * STRONG:
        solution, kernels = add_smooth(solution, first, 30, ())
        solution = improve(problem, dictionary, solution, rng, [DRAW] * 3)
        if not large:
            solution, _ = add_smooth(solution, kernels, 15, ("terms",))
    rounds = [DRAW, DRAW, Round(8, learns=False)]
    return Solved(problem, dictionary, improve(problem, dictionary, solution, rng, rounds))


def _forgetting_effects(survey: Solved) -> Solution:
    """The survey took all rows to be equally noisy, so its terms may be those of loud ones."""
    problem, dictionary, solution = survey
    terms, mean = solution.chosen.terms, solution.chosen.mean.float()
    theirs = mean * torch.tensor([term.contrast > 0 for term in terms])
    lost = theirs @ term_columns(problem, dictionary, terms)
    return replace(
        solution,
        chains=[[term for term in chain if not term.contrast] for chain in solution.chains],
        location=solution.location - lost,
        fitted=solution.fitted | {"terms": solution.fitted["terms"] - lost},
    )


def _narrowed(
    problem: Problem, dictionary: Dictionary, solution: Solution, categories: list[list[int]]
) -> Solution:
    """The same families and terms, as far as they read the sources that `dictionary` allows."""
    old, found = solution.families, families.additive(problem, dictionary, categories)
    if "pairs" in old:
        found |= families.pairs(problem, dictionary)
    found = {
        name: replace(one, variance=old.get(name, one).variance) for name, one in found.items()
    }
    index = old["line"].part if "line" in old else None
    if isinstance(index, Index) and (
        read := np.intersect1d(index.reads // VERSIONS, dictionary.allowed).tolist()
    ):
        index, _ = fit_index(problem, read, *_left_by(problem, solution, ("terms",)))
        found |= index_families(problem, index)
    chains = [list(filter(dictionary.allows, terms)) for terms in solution.chains]
    return replace(solution, families={"intercept": old["intercept"]} | found, chains=chains)


def _left_by(problem: Problem, solution: Solution, held: tuple[str, ...]) -> tuple[Tensor, Tensor]:
    """A target that is `gain` times what the parts `held` leave of the location, plus noise of the
    solution's dispersion; and `gain`."""
    residual, gain = working(problem, solution)
    taken = sum(part for name, part in solution.fitted.items() if name.startswith(held))
    return residual + gain * (solution.location - solution.offset(problem) - taken), gain
