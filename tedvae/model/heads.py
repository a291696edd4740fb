"""p(x | z), p(t | z_t, z_c) and p(y | t, z_c, z_y)."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from operator import add, mul
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from tedvae.distributions import Columns
from tedvae.likelihoods import Likelihood
from tedvae.model.encoders import Frame, NoFrame
from tedvae.model.layers import Network, join
from tedvae.model.scores import Scores
from tedvae.model.weights import Layout, Part
from tedvae.treatments import Treatment

ARM_SCALE = 0.3  # prior standard deviation of an arm's departure from a constant raw output


class Decoder(nn.Module):
    """Columns that share a likelihood are decoded together."""

    order: Tensor
    typical: Tensor

    def __init__(self, likelihoods: Sequence[Likelihood], network: nn.Module):
        super().__init__()
        groups: dict[Likelihood, list[int]] = defaultdict(list)
        for column, likelihood in enumerate(likelihoods):
            groups[likelihood].append(column)
        self.groups = [(kind, len(group)) for kind, group in groups.items()]
        self.network = network
        self.offsets = nn.ParameterList(
            torch.zeros(kind.varying + kind.constant, len(group)) for kind, group in groups.items()
        )
        order = [column for group in groups.values() for column in group]
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.register_buffer("typical", torch.zeros(len(order)))

    def forward(self, z_t: Tensor, z_c: Tensor, z_y: Tensor) -> Distribution:
        return self.distribution(self.network(None, join(z_t.mT, z_c.mT, z_y.mT)).mT)

    def distribution(self, raw: Tensor) -> Distribution:
        blocks = raw.split([kind.varying * size for kind, size in self.groups], -1)
        parts = []
        for (kind, _), block, offsets in zip(self.groups, blocks, self.offsets, strict=True):
            varying = block.unflatten(-1, (kind.varying, -1)) + offsets[: kind.varying]
            parts.append(kind(*varying.unbind(-2), *offsets[kind.varying :]))
        columns = self.order.split([size for _, size in self.groups])
        return Columns(parts, list(columns), self.typical)


class Route(NamedTuple):
    """Where a head finds one regression's scores, and the factors behind them, in its input."""

    scores: Scores
    residual: slice
    factors: list[int]


class Head(nn.Module):
    """The distribution of t or y, given two blocks.

    Scores that the blocks hold add to the first raw outputs, and `network` to the last ones. For
    y there is a set of raw outputs per basis function of the treatment, and t mixes them.
    """

    gain: Tensor
    offsets: Tensor
    typical: Tensor

    def __init__(
        self,
        likelihood: Likelihood,
        frames: Sequence[Frame | NoFrame],
        network: nn.Module | None,
        routes: Sequence[Route] = (),
        treatment: Treatment | None = None,
        layout: Layout | None = None,
        reads: list[int] | slice = slice(None),
    ):
        """With a `layout`, constant raw outputs such as the noise may differ by treatment.

        `reads` picks the dimensions that `network` sees.
        """
        super().__init__()
        self.likelihood, self.treatment, self.network = likelihood, treatment, network
        self.reads = reads
        self.frames = list(frames)  # the encoders own them
        self.routes, self.scores = routes, nn.ModuleList(route.scores for route in routes)
        self.arms = treatment.size if treatment else 1
        count = likelihood.constant
        self.constants = nn.Parameter(torch.zeros(count)) if count else None
        self.by_arm = None
        if layout and count:
            self.by_arm = layout.reserve(Part(torch.zeros(layout.members, count * self.arms), 0.1))
        # These two are set once, before training: the weights' own intercepts are what it moves.
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("offsets", torch.zeros(likelihood.varying))
        self.register_buffer("typical", torch.zeros(()))  # stands in for a missing value

    def forward(
        self, w: Tensor, first: Tensor, second: Tensor, t: Tensor | None = None
    ) -> Distribution:
        return self.distribution(self.raw(w, first, second, t))

    def raw(self, w: Tensor, first: Tensor, second: Tensor, t: Tensor | None) -> list[Tensor]:
        """The likelihood's arguments before the offsets, each (..., rows)."""
        z = join(self.frames[0].undo(first), self.frames[1].undo(second))
        outputs: list[Any] = []  # each is (..., basis, rows)
        for scores, residual, factors in self.routes:
            outputs.append(scores.restore(w, z[..., residual, :], z[..., factors, :]))
        if self.network is not None:
            more = self.network(w, z[..., self.reads, :]).split(self.arms, -2)
            padded = [*[0] * (self.likelihood.varying - len(more)), *more]
            outputs = [a + b for a, b in zip_longest(outputs, padded, fillvalue=0)]
        if self.by_arm is not None:
            outputs += (ARM_SCALE * w[..., self.by_arm].mT).split(self.arms, -2)
        if self.treatment is None or t is None:
            return [output[..., 0, :] for output in outputs]
        basis = self.treatment.basis(torch.atleast_1d(t)).unbind(-1)
        return [reduce(add, map(mul, output.unbind(-2), basis)) for output in outputs]

    def distribution(self, raw: list[Tensor]) -> Distribution:
        offsets: list[Any] = [*self.offsets, *([] if self.constants is None else self.constants)]
        raw = [self.gain * raw[0], *raw[1:]]
        return self.likelihood(*map(add, raw, offsets), *offsets[len(raw) :])


class SharedPlusArms(nn.Module):
    """Each raw output is a part that all arms share, plus an offset of each arm's own."""

    def __init__(self, layout: Layout, inputs: int, hidden: int, arms: int, scales: list[float]):
        super().__init__()
        self.arms = arms
        each = [size for scale in scales for size in (scale, *[scale / 2] * arms)]
        self.network = Network(layout, inputs, hidden, each)

    def forward(self, w: Tensor, features: Tensor) -> Tensor:
        outputs = self.network(w, features).unflatten(-2, (-1, 1 + self.arms))
        return (outputs[..., :1, :] + outputs[..., 1:, :]).flatten(-3, -2)
