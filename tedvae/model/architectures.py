"""Put the networks of a model together. Every architecture gives the same `Model`."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from torch import Tensor, nn

from tedvae import priors
from tedvae.data.inputs import Inputs
from tedvae.inference.search import Start
from tedvae.likelihoods import Likelihood
from tedvae.model.encoders import Encoder, Factors, Frame, Halves, NoFrame, Structured
from tedvae.model.features import versions
from tedvae.model.heads import Decoder, Head, Route, SharedPlusArms
from tedvae.model.layers import Network, Parallel, Perceptron, Shallow, Variational
from tedvae.model.program import Model
from tedvae.model.scores import Buffers, Scores
from tedvae.model.weights import Layout, WeightPosterior
from tedvae.settings import Settings
from tedvae.treatments import Treatment

BLOCKS = ("t", "c", "y")
DECODER_HIDDEN = 32
FIRST_NOISE = 0.02  # the posterior scale of z when training starts


class Blueprint(NamedTuple):
    """What the table and the start decide about a model."""

    covariates: Sequence[Likelihood]
    treatment: Treatment
    outcome: Likelihood
    inputs: Inputs
    start: Start | None
    sampled: float  # of the rows that the posterior counts, the share that the start saw


class Features(nn.Sequential):
    """From x to what the encoders read."""

    def __init__(self, inputs: Inputs, start: Start | None):
        super().__init__(Buffers(inputs), *([Buffers(start.sources)] if start else []))

    def forward(self, x: Tensor) -> Tensor:
        values = super().forward(x)
        return versions(values) if len(self) > 1 else values


def block_sizes(settings: Settings) -> list[int]:
    """The most dimensions of each block. A prior over vectors fixes its block's size."""
    return [
        priors.fixed_size(getattr(settings, f"prior_{block}")) or getattr(settings, f"dim_{block}")
        for block in BLOCKS
    ]


def uses_start(settings: Settings, treatment: Treatment) -> bool:
    """Whether the encoders are the default ones, and have room for the outcome's scores."""
    default = settings.architecture == "sparse" and settings.encoder is None
    return default and max(block_sizes(settings)[1:]) >= treatment.size


def assemble(settings: Settings, blueprint: Blueprint) -> Model:
    # Without a start, layers must find the signal first, and noise would hide it.
    layout = Layout(settings.members, 0.5 if blueprint.start else 0.03)
    if blueprint.start:
        parts = _structured(settings, blueprint, blueprint.start, layout)
    elif settings.architecture == "paper":
        parts = _paper(settings, blueprint)
    else:
        parts = _free(settings, blueprint, layout)
    dims = [parts[f"encoder_{block}"].dim for block in BLOCKS]
    outputs = sum(likelihood.varying for likelihood in blueprint.covariates)
    if settings.architecture == "paper":
        network: nn.Module = Perceptron(
            sum(dims), settings.hidden_dim, settings.num_layers, outputs
        )
    else:
        network = Shallow(sum(dims), DECODER_HIDDEN, outputs)
        parts |= {"aux_t_head": parts["t_head"], "aux_y_head": parts["y_head"]}
    for block, dim in zip(BLOCKS, dims, strict=True):
        parts[f"prior_{block}"] = _prior(getattr(settings, f"prior_{block}"), dim)
    return Model(
        members=settings.members,
        alpha_t=settings.alpha_t,
        alpha_y=settings.alpha_y,
        features=Features(blueprint.inputs, blueprint.start),
        weight_prior=_prior(settings.weight_prior, layout.size),
        weight_posterior=WeightPosterior(layout),
        decoder=Decoder(blueprint.covariates, network),
        **parts,
    )


def _prior(prior: Any, dim: int) -> nn.Module:
    return priors.build(priors.Normal() if prior is None else prior, dim)


def _structured(
    settings: Settings, blueprint: Blueprint, start: Start, layout: Layout
) -> dict[str, Any]:
    """The default: each block holds its own factors, then scores of the start's terms."""
    factors = [Factors(start.blocks.loadings[start.blocks.block == side]) for side in range(3)]
    counts = [len(part.loadings) for part in factors]
    propensity = [Scores(layout, part, counts[1], blueprint.sampled) for part in start.propensity]
    outcome = [
        Scores(layout, part, counts[1] + counts[2], blueprint.sampled)
        for part in (start.outcome, start.noise)
        if part
    ]
    held = [[], [(scores, factors[1:2]) for scores in propensity], []]
    held[int(start.outcome_home)] += [(scores, factors[1:]) for scores in outcome]

    parts: dict[str, Any] = {}
    used = [count + sum(s.size for s, _ in own) for count, own in zip(counts, held, strict=True)]
    for side, (block, most) in enumerate(zip(BLOCKS, block_sizes(settings), strict=True)):
        fixed = priors.fixed_size(getattr(settings, f"prior_{block}"))
        dim = fixed or min(max(used[side], 1), most)
        body = Structured(dim, factors[side], held[side], FIRST_NOISE) if dim else None
        parts[f"encoder_{block}"] = Encoder(
            dim, body, Frame(dim, used[side]) if dim else NoFrame(0)
        )
    frames = [parts[f"encoder_{block}"].frame for block in BLOCKS]

    # The treatment head reads (z_t, z_c), and the outcome head (z_c, z_y).
    first = used[0] + counts[1]
    routes = _routes(propensity, first, list(range(used[0], first)))
    treatment, likelihood = blueprint.treatment, blueprint.outcome
    network = Network(layout, used[0] + used[1], 8, [0.7] * treatment.likelihood.varying)
    parts["t_head"] = Head(treatment.likelihood, frames[:2], network, routes)

    first = sum(used[1 : 1 + int(start.outcome_home)]) - sum(scores.size for scores in outcome)
    shown = [*range(counts[1]), *range(used[1], used[1] + counts[2])]
    routes = _routes(outcome, first, shown)
    # A network of the factors gives any other varying output. If it read the scores as well, it
    # would bend them to its own use, and the effect with them.
    others = None
    if scales := [0.5] * (likelihood.varying - len(routes)):
        others = SharedPlusArms(layout, len(shown), settings.hidden_dim, treatment.size, scales)
    parts["y_head"] = Head(likelihood, frames[1:], others, routes, treatment, layout, shown)
    return parts


def _routes(held: list[Scores], first: int, factors: list[int]) -> list[Route]:
    """For scores that lie side by side in a head's input, from dimension `first`."""
    edges = accumulate((scores.size for scores in held), initial=first)
    spans = pairwise(edges)
    return [Route(scores, slice(*span), factors) for scores, span in zip(held, spans, strict=True)]


def _free(settings: Settings, blueprint: Blueprint, layout: Layout) -> dict[str, Any]:
    """Encoders that are plain variational networks, or the user's. Nothing fixes their frame."""
    inputs, dims = len(blueprint.inputs.code), block_sizes(settings)
    parts: dict[str, Any] = {}
    for block, dim in zip(BLOCKS, dims, strict=True):
        body = None
        if dim and settings.encoder:
            copies = [settings.encoder(inputs, 2 * dim) for _ in range(layout.members)]
            body = Halves(Variational(layout, copies), -3.0)
        elif dim:
            body = Halves(Network(layout, inputs, 32, [1.0] * dim + [0.1] * dim), -3.0)
        parts[f"encoder_{block}"] = Encoder(dim, body, Frame(dim, dim) if dim else NoFrame(0))
    frames = [parts[f"encoder_{block}"].frame for block in BLOCKS]
    treatment, likelihood = blueprint.treatment, blueprint.outcome
    network = Network(layout, dims[0] + dims[1], 8, [0.5] * treatment.likelihood.varying)
    parts["t_head"] = Head(treatment.likelihood, frames[:2], network)
    scales = [0.5] * likelihood.varying
    arms = SharedPlusArms(layout, dims[1] + dims[2], settings.hidden_dim, treatment.size, scales)
    parts["y_head"] = Head(likelihood, frames[1:], arms, (), treatment, layout)
    return parts


def _paper(settings: Settings, blueprint: Blueprint) -> dict[str, Any]:
    """As published: separate auxiliary heads, and disjoint networks per arm and raw output."""

    def perceptron(inputs: int, outputs: int) -> Perceptron:
        return Perceptron(inputs, settings.hidden_dim, settings.num_layers, outputs)

    inputs, dims = len(blueprint.inputs.code), block_sizes(settings)
    frames = [NoFrame(dim) for dim in dims]
    parts: dict[str, Any] = {}
    for block, dim, frame in zip(BLOCKS, dims, frames, strict=True):
        body = Halves(perceptron(inputs, 2 * dim), 0.0) if dim else None
        parts[f"encoder_{block}"] = Encoder(dim, body, frame)
    treatment, likelihood = blueprint.treatment, blueprint.outcome
    for prefix in ("", "aux_"):
        network = perceptron(dims[0] + dims[1], treatment.likelihood.varying)
        parts[f"{prefix}t_head"] = Head(treatment.likelihood, frames[:2], network)
        count = likelihood.varying * treatment.size
        disjoint = Parallel(perceptron(dims[1] + dims[2], 1) for _ in range(count))
        parts[f"{prefix}y_head"] = Head(likelihood, frames[1:], disjoint, (), treatment)
    return parts
