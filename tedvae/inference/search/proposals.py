"""Which of the dictionary's terms are promising enough to be weighed in the next round."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.dictionary import DEPTH, STEPS, Dictionary, Term
from tedvae.inference.search.term_prior import TermPrior

CANDIDATES = 200  # extensions in a round; it has twice as many parents, and relatives


def propose(
    prior: TermPrior, residual: Tensor, gain: Tensor, rng: np.random.Generator
) -> list[Term]:
    """The chosen terms, their near relatives, and the extensions that best fit `residual`."""

    def some(terms: Iterable[Term]) -> list[Term]:
        ordered = sorted(terms)
        return [ordered[i] for i in rng.permutation(len(ordered))[: 2 * CANDIDATES]]

    dictionary, current = prior.dictionary, sorted(set(prior.current))
    contrasts = range(len(dictionary.contrasts))
    relatives = {relative for term in current for relative in _relatives(dictionary, term)}
    roots = [Term((), contrast) for contrast in contrasts]
    # Only rules grow deep: a long product of slopes is all tail.
    parents = roots + some(
        term
        for term in relatives
        if 0 < len(term.units) < (DEPTH if dictionary.is_rule(term) else 3)
    )
    # Two sources can interact without either mattering alone.
    slopes = dictionary.find("slope", dictionary.curved)
    parents += [Term((unit,), 0) for unit in slopes]
    parents += [Term((unit,), int(rng.choice(contrasts))) for unit in slopes]
    sample = dictionary.sample
    extensions = _extensions(prior, list(dict.fromkeys(parents)), residual[sample], gain[sample])
    relatives |= {moved for term in current for moved in _moved(dictionary, term, rng)}
    return list(dict.fromkeys(current + extensions + some(relatives - {*current, *roots})))


def _times(units: Iterable[int], unit: int, contrast: int) -> Term:
    return Term(tuple(sorted((*units, int(unit)))), contrast)


def _parted(term: Term) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each unit, with the others."""
    for position, unit in enumerate(term.units):
        yield unit, term.units[:position] + term.units[position + 1 :]


def _relatives(dictionary: Dictionary, term: Term) -> Iterator[Term]:
    """Under other contrasts; without a unit, or that unit alone; across one of its cuts."""
    units, contrast = term
    yield from (Term(units, c) for c in range(len(dictionary.contrasts)) if abs(c - contrast) < 3)
    for unit, rest in _parted(term):
        yield from (Term(rest, contrast), Term((unit,), contrast))
        yield _times(rest, dictionary.opposite[unit], contrast)


def _moved(dictionary: Dictionary, term: Term, rng: np.random.Generator) -> Iterator[Term]:
    """With another threshold for one unit: the next ones, and some further off."""
    group = dictionary.group
    for unit, rest in _parted(term):
        reach = max(dictionary.sizes[unit] / 8, 2)
        jumps = [1, *(reach ** rng.random(1 + 3 * int(reach > STEPS))).round().astype(int).tolist()]
        for near in (unit + side * jump for jump in jumps for side in (1, -1)):
            if 0 < near < len(group) and group[near] == group[unit]:
                yield _times(rest, near, term.contrast)


def _extensions(
    prior: TermPrior, parents: list[Term], residual: Tensor, gain: Tensor
) -> list[Term]:
    """Score every parent times every unit at once; keep the best of each source and kind."""
    dictionary, scored = prior.dictionary, prior.dictionary.scored
    base = dictionary.terms(term.units for term in parents)(dictionary.versions) * gain
    base *= dictionary.contrasts[[term.contrast for term in parents]]
    squares = base.square()
    values = dictionary.scored_values
    fit, overlap = (torch.cat([base * residual, squares]) @ values.T).chunk(2)
    size = squares.sum(1, keepdim=True) + 1e-6
    fit = fit - (base @ residual)[:, None] * overlap / size
    # A step is its own square, and most units are steps.
    spread, others = overlap.clone(), torch.as_tensor(dictionary.kind[scored] != "step")
    spread[:, others] = squares @ values[others].square_().T
    spread -= overlap.square() / size
    noise = residual.square().mean() + 1e-12
    score = fit.square() / (spread.clamp_min(0) + 1e-4 * size + 1) / noise
    score += 2 * torch.as_tensor(prior.typical(parents)).float()[:, None]
    score += 2 * torch.as_tensor(dictionary.log_share[scored]).float()
    score[:, 0] = -math.inf

    group = torch.as_tensor(dictionary.group[scored]).expand_as(score)
    best = score.new_full((len(score), int(group.max()) + 1), -math.inf)
    best = best.scatter_reduce(1, group, score, "amax")
    score[score < best.gather(1, group)] = -math.inf
    top = score.flatten().topk(min(CANDIDATES, int(score.isfinite().sum()))).indices
    pairs = (divmod(index, score.shape[1]) for index in top.tolist())
    # Beside its parent, both sides of a cut score alike. Without it they do not.
    return [
        _times(parents[parent].units, side, parents[parent].contrast)
        for parent, unit in pairs
        for side in (scored[unit], dictionary.opposite[scored[unit]])
    ]
