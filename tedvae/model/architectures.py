"""The encoders and heads of each architecture. Every one goes into the same `Model`."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from torch import nn

from tedvae import priors
from tedvae.model.blueprint import Blueprint, Variables
from tedvae.model.encoders import Encoder, Factors, Frame, Halves, NoFrame, Structured
from tedvae.model.heads import OutcomeHead, Route, TreatmentHead, Units
from tedvae.model.layers import (
    Layout,
    Network,
    Parallel,
    Perceptron,
    Shallow,
    SharedPlusArms,
    Variational,
)
from tedvae.model.scores import Scores
from tedvae.settings import Settings

BLOCKS = ("t", "c", "y")


class Parts(NamedTuple):
    encoders: list[Encoder]
    t_heads: list[TreatmentHead]  # the generative one, then any separate auxiliary one
    y_heads: list[OutcomeHead]
    decoder: Callable[[int, int], nn.Module]  # from its numbers of inputs and outputs


def block_sizes(settings: Settings) -> list[int]:
    """The most dimensions of each block. A prior over vectors fixes its block's size."""
    return [
        priors.fixed_size(getattr(settings, f"prior_{block}")) or getattr(settings, f"dim_{block}")
        for block in BLOCKS
    ]


def is_searched(settings: Settings, variables: Variables) -> bool:
    """Whether the encoders are the default ones, and have room for the outcome's scores."""
    default = not settings.preset.point_weights and settings.encoder is None
    return default and max(block_sizes(settings)[1:]) >= variables.treatment.size


def site_units(variables: Variables) -> Units:
    unit = variables.unit
    return Units(unit / variables.dose[1], unit / variables.treatment.effects**0.5, unit)


def choose(settings: Settings, blueprint: Blueprint) -> Callable[..., Parts]:
    if blueprint.structure:
        return searched
    return published if settings.preset.point_weights else free


def searched(
    settings: Settings, variables: Variables, blueprint: Blueprint, layout: Layout
) -> Parts:
    """The default: each block holds its own factors, then scores of the search's regressions."""
    structure, units = blueprint.structure, site_units(variables)
    assert structure is not None
    blocks, (treatment_home, outcome_home) = structure.blocks, structure.homes.tolist()
    factors = [Factors(blocks.loadings[blocks.block == side]) for side in range(3)]
    counts = [len(part.loadings) for part in factors]
    assigned = [Scores("treatment", one, sum(counts[:2])) for one in [structure.treatment] if one]
    outcome = [
        Scores(name, one, sum(counts[1:]), units.heterogeneity)
        for name, one in (("prognosis", structure.outcome), ("noise", structure.noise))
        if one
    ]
    held: list[list[tuple[Scores, list[Factors]]]] = [[], [], []]
    held[treatment_home] += [(scores, factors[:2]) for scores in assigned]
    held[outcome_home] += [(scores, factors[1:]) for scores in outcome]

    encoders = []
    used = [count + sum(s.size for s, _ in own) for count, own in zip(counts, held, strict=True)]
    for side, (block, most) in enumerate(zip(BLOCKS, block_sizes(settings), strict=True)):
        fixed = priors.fixed_size(getattr(settings, f"prior_{block}"))
        dim = blueprint.dims[side] if blueprint.dims else fixed or min(max(used[side], 1), most)
        body = Structured(dim, factors[side], held[side]) if dim else None
        encoders.append(Encoder(dim, body, Frame(dim, used[side]) if dim else NoFrame(0)))
    frames = [encoder.frame for encoder in encoders]

    def routes(side: int, wanted: list[Scores]) -> tuple[list[Route], list[int]]:
        """In the input of the head that reads block `side` and the next."""
        shown = [*range(counts[side]), *range(used[side], used[side] + counts[side + 1])]
        found: dict[Scores, tuple[int, int]] = {}
        for own, first in ((side, counts[side]), (side + 1, used[side] + counts[side + 1])):
            edges = accumulate((scores.size for scores, _ in held[own]), initial=first)
            found |= dict(zip((scores for scores, _ in held[own]), pairwise(edges), strict=True))
        return [Route(scores, slice(*found[scores]), shown) for scores in wanted], shown

    treatment, likelihood = variables.treatment, variables.outcome
    network = None
    if blueprint.treatment_network or not (assigned or treatment.known):
        scales = [0.7] * treatment.likelihood.varying
        network = Network(layout, used[0] + used[1], blueprint.treatment_width, scales)
    t_head = TreatmentHead(treatment.likelihood, frames[:2], network, routes(0, assigned)[0])

    # A network of the factors gives any other varying output. If it read the scores as well, it
    # would bend them to its own use, and the effect with them.
    (own, shown), others = routes(1, outcome), None
    if scales := [0.5] * (likelihood.varying - len(own)):
        others = SharedPlusArms(layout, len(shown), settings.hidden_dim, treatment.size, scales)
    y_head = OutcomeHead(
        treatment, blueprint.coding, units, likelihood, frames[1:], others, own, shown, False
    )
    return Parts(encoders, [t_head], [y_head], _shallow(blueprint))


def _shallow(blueprint: Blueprint) -> Callable[[int, int], nn.Module]:
    return lambda inputs, outputs: Shallow(inputs, blueprint.decoder_width, outputs)


def free(settings: Settings, variables: Variables, blueprint: Blueprint, layout: Layout) -> Parts:
    """Encoders that are plain variational networks, or the user's. Nothing fixes their frame."""
    inputs, dims, encoders = len(blueprint.inputs.code), block_sizes(settings), []
    for dim in dims:
        body = None
        if dim and settings.encoder:
            copies = [settings.encoder(inputs, 2 * dim) for _ in range(layout.members)]
            body = Halves(Variational(layout, copies), -3.0)
        elif dim:
            body = Halves(Network(layout, inputs, 32, [1.0] * dim + [0.1] * dim), -3.0)
        encoders.append(Encoder(dim, body, Frame(dim, dim) if dim else NoFrame(0)))
    frames = [encoder.frame for encoder in encoders]
    treatment, likelihood = variables.treatment, variables.outcome
    scales = [0.5] * treatment.likelihood.varying
    network = Network(layout, dims[0] + dims[1], blueprint.treatment_width, scales)
    scales = [0.5] * likelihood.varying
    arms = SharedPlusArms(layout, dims[1] + dims[2], settings.hidden_dim, treatment.size, scales)
    own = treatment, blueprint.coding, site_units(variables), likelihood, frames[1:], arms
    t_head = TreatmentHead(treatment.likelihood, frames[:2], network)
    return Parts(encoders, [t_head], [OutcomeHead(*own, points=False)], _shallow(blueprint))


def published(
    settings: Settings, variables: Variables, blueprint: Blueprint, layout: Layout
) -> Parts:
    """Separate auxiliary heads, and disjoint networks per arm and raw output."""

    def perceptron(inputs: int, outputs: int) -> Perceptron:
        return Perceptron(inputs, settings.hidden_dim, settings.num_layers, outputs)

    inputs, dims = len(blueprint.inputs.code), block_sizes(settings)
    frames = [NoFrame(dim) for dim in dims]
    encoders = [
        Encoder(dim, Halves(perceptron(inputs, 2 * dim), 0.0) if dim else None, frame)
        for dim, frame in zip(dims, frames, strict=True)
    ]
    treatment, likelihood = variables.treatment, variables.outcome
    own: Any = treatment, blueprint.coding, site_units(variables), likelihood, frames[1:]
    t_heads, y_heads, count = [], [], likelihood.varying * treatment.size
    for _ in range(2):
        network = perceptron(dims[0] + dims[1], treatment.likelihood.varying)
        t_heads.append(TreatmentHead(treatment.likelihood, frames[:2], network))
        y_heads.append(
            OutcomeHead(*own, Parallel(perceptron(dims[1] + dims[2], 1) for _ in range(count)))
        )
    return Parts(encoders, t_heads, y_heads, perceptron)
