"""The outcome's regression: a survey of every source, then a refinement on those allowed."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search import families, smooth
from tedvae.inference.search.dictionary import Dictionary
from tedvae.inference.search.index import fit_index, index_families
from tedvae.inference.search.levels import Intercepts
from tedvae.inference.search.noise import by_treatment
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.regression import Solution, Solved, evidence, improve, working
from tedvae.model.features import VERSIONS, Index
from tedvae.tune import K

STRONG = 3.0  # the log Bayes factor that an optional part needs
APART = ("intercept", "line", "bends", "direction", "category", "pairs")
SMOOTH = ("smooth prognosis", "smooth effect")


def survey_outcome(
    problem: Problem,
    inputs: int,
    categories: list[list[int]],
    levels: list[Intercepts],
    chains: int,
    rng: np.random.Generator,
) -> Solved:
    """The first `inputs` sources are inputs. Smooth parts come before terms, which mimic them."""
    dictionary = Dictionary(problem, range(len(problem.sources)))
    solution = replace(Solution.constant(problem, dictionary, chains), levels=levels)
    solution = solution.adding(families.additive(problem, dictionary, categories))
    solution = improve(problem, dictionary, solution, rng, "ss")
    wide, solution = solution, improve(problem, dictionary, solution, rng, K("r1", "ttt???????"))

    read = [index for index in dictionary.curved if index < inputs]
    if index := find_index(problem, solution, read):
        indexed = wide.adding(faded(wide) | index_families(problem, index))
        indexed = improve(
            problem, dictionary, replace(indexed, dispersion=solution.dispersion), rng, "sst"
        )
        if evidence(indexed, "bends") > STRONG:
            return Solved(problem, dictionary, indexed)
    if problem.linear and (pairs := families.pairs(problem, dictionary)):
        paired = improve(problem, dictionary, solution.adding(pairs), rng, K("rq", "ss"))
        if evidence(paired, "pairs") > STRONG:
            solution = improve(problem, dictionary, paired, rng, K("rp", "st"))
    return Solved(problem, dictionary, solution)


def refine_outcome(
    survey: Solved,
    problem: Problem,
    allowed: list[int],
    unshrunk: list[int],
    categories: list[list[int]],
    rng: np.random.Generator,
) -> Solved:
    """`problem` may have more sources than the survey's, and noise that differs by row."""
    before, known, solution = survey
    problem, solution = reweigh(before, problem, solution)
    dictionary = Dictionary(problem, allowed, known.units)
    found = families.additive(problem, dictionary, categories)
    if "pairs" in solution.families:
        found |= families.pairs(problem, dictionary)
    found = {n: replace(f, variance=solution.families.get(n, f).variance) for n, f in found.items()}
    found["intercept"] = solution.families["intercept"]
    found["guards"] = families.guards(problem, dictionary, unshrunk)
    if "line" in solution.families:
        old = solution.families["line"].part
        assert isinstance(old, Index)
        if read := [index for index in (old.reads // VERSIONS).tolist() if index in allowed]:
            target, gain = partial_target(problem, solution, ("terms",))
            found |= index_families(problem, fit_index(problem, read, target, gain)[0])
    readable = np.append(np.isin(range(dictionary.count), allowed), True)
    chains = [
        [t for t in terms if readable[dictionary.sources_of([t])].all()]
        for terms in solution.chains
    ]
    solution = replace(solution, families=found, chains=chains)

    kernels = smooth.Kernels.first(VERSIONS * torch.tensor(dictionary.curved))
    # At first the smooth parts may claim what terms hold, because terms mimic them.
    kernels, solution = add_smooth(
        problem, solution, kernels, K("gp1", 30), APART + ("terms",) * K("resid", 0), rng
    )
    solution = improve(problem, dictionary, solution, rng, K("r2", "ttt"))
    if K("gp2", 15):
        _, solution = add_smooth(problem, solution, kernels, K("gp2", 15), (*APART, "terms"), rng)
    return Solved(
        problem, dictionary, improve(problem, dictionary, solution, rng, K("r3", "ttmmT"))
    )


def reweigh(before: Problem, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
    """Let the noise differ by treatment too, and restate the dispersion under the new noise."""
    if not problem.dispersed:
        return problem, solution
    old, new = (one.linearise(solution.location)[0] for one in (before, problem))
    new = new * old.abs().mean() / new.abs().mean()
    limit = 3 * solution.dispersion**0.5
    noise = problem.noise * by_treatment(problem, new.clamp(-limit, limit))
    scaled = replace(problem, noise=noise).linearise(solution.location)[0]
    return replace(problem, noise=noise * scaled.abs().mean() / old.abs().mean()), solution


def partial_target(
    problem: Problem, solution: Solution, apart: tuple[str, ...]
) -> tuple[Tensor, Tensor]:
    """`gain` times what the levels and the parts named in `apart` leave of the location, plus
    noise of the solution's dispersion; and `gain`."""
    residual, gain = working(problem, solution)
    offset = sum((one.levels(problem.x) for one in solution.levels), torch.tensor(problem.centre))
    offset = offset + sum(part for name, part in solution.fitted.items() if name.startswith(apart))
    return residual + gain * (solution.location - offset), gain


def faded(solution: Solution) -> dict[str, families.Family]:
    return {
        name: replace(family, variance=1e-3 * family.expected.square())
        for name, family in solution.families.items()
        if family.expected is not None
    }


def find_index(problem: Problem, solution: Solution, inputs: list[int]) -> Index | None:
    """A single index of the inputs if, alone, it does about as well as the solution."""
    if not (problem.linear and 1 < len(inputs) <= len(problem.response) / 10):
        return None  # a link function already bends the scores
    index, dispersion = fit_index(problem, inputs, *partial_target(problem, solution, ()))
    if K("v", 0):
        print("index", dispersion, solution.dispersion)
    return index if dispersion < K("ithr", 1.05) * solution.dispersion else None


def add_smooth(
    problem: Problem,
    solution: Solution,
    kernels: smooth.Kernels,
    steps: int,
    apart: tuple[str, ...],
    rng: np.random.Generator,
) -> tuple[smooth.Kernels, Solution]:
    """Learn the length scales on what the parts that are not smooth leave."""
    target, gain = (
        part / solution.dispersion**0.5 for part in partial_target(problem, solution, apart)
    )
    if K("nogp", 0):
        return kernels, solution
    kernels = smooth.learn_kernels(problem, target, gain, kernels, steps, rng)
    if K("gp3", 0) and SMOOTH[0] in solution.fitted:
        level = sum(
            solution.means[n][0].float() @ f.values
            for n, f in solution.families.items()
            if f.outputs[0] == 0 and not n.startswith(apart) and n in solution.means
        )
        third = smooth.learn_kernels(
            problem,
            target - gain * level,
            gain,
            kernels._replace(
                size=kernels.size - torch.tensor([3.0, 0]),
                slope=kernels.slope - torch.tensor([3.0, 0]),
            ),
            K("gp3", 0),
            rng,
        )
        kernels = kernels._replace(
            sharpness=torch.stack([kernels.sharpness[0], third.sharpness[1]]),
            size=torch.stack([kernels.size[0], third.size[1]]),
        )
    found = smooth.smooth_families(problem, kernels, gain / kernels.noise.exp(), rng)
    named = dict(zip(SMOOTH, found, strict=True))
    if K("borrow", 0):
        effects = list(range(1, len(problem.coding)))
        count = K("borrow", 0) // len(effects)
        named["smooth likeness"] = families.Family.of(
            problem, found[0].part, 0.02, effects, slice(0, count)
        )
    return kernels, solution.adding(named)
