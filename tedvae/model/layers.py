"""Building blocks: layers with variational weights, and plain ones."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from tedvae.model.sites import Sites


class Layout:
    """Hands out stretches of the site "network_weights", and collects where they start."""

    def __init__(self, members: int, first_sd: float):
        """`first_sd` is the posterior's scale that layers start with; the prior's is 1."""
        self.members, self.first_sd = members, first_sd
        self.start, self.sd = torch.zeros(members, 0), torch.zeros(0)

    def reserve(self, start: Tensor, sd: float) -> slice:
        """`start` is (members, weights)."""
        self.start = torch.cat([self.start, start], 1)
        self.sd = torch.cat([self.sd, torch.full(start.shape[1:], sd)])
        return slice(len(self.sd) - start.shape[1], len(self.sd))


def join(*parts: Tensor) -> Tensor:
    """Stack features of shape (..., features, rows), whose leading axes need only broadcast."""
    leading = torch.broadcast_shapes(*(part.shape[:-2] for part in parts))
    return torch.cat([part.expand(*leading, -1, -1) for part in parts], -2)


class Linear(nn.Module):
    """Weights are standardised ones times a learned scale per input and per output.

    A scale that the data does not need shrinks towards zero, and takes its weights with it.
    """

    def __init__(self, layout: Layout, inputs: int, scales: list[float], hidden: int = 0):
        """`scales` is the size expected of each output. The first `hidden` start at random."""
        super().__init__()
        self.shape = (len(scales), inputs + 1)
        mean = torch.zeros(layout.members, *self.shape)
        mean[:, :hidden].normal_(0, 0.7)
        self.span = layout.reserve(mean.flatten(1), layout.first_sd)
        self.log_input_scale = nn.Parameter(torch.full((inputs + 1,), -math.log(inputs + 1) / 2))
        self.log_output_scale = nn.Parameter(torch.tensor(scales).log()[:, None])

    def forward(self, sites: Sites, features: Tensor) -> Tensor:
        scale = (self.log_input_scale + self.log_output_scale).exp()
        matrix = sites.vector("network_weights")[..., self.span].unflatten(-1, self.shape) * scale
        return matrix[..., :-1] @ features + matrix[..., -1:]


class Network(nn.Module):
    """A linear path plus one hidden layer: half SiLU units, half multiplied in pairs."""

    def __init__(self, layout: Layout, inputs: int, hidden: int, scales: list[float]):
        super().__init__()
        self.sizes = [hidden // 2, hidden // 4, hidden // 4, len(scales)]
        hidden = sum(self.sizes[:3])
        self.first = Linear(layout, inputs, [1.0] * hidden + scales, hidden)
        self.second = Linear(layout, sum(self.sizes[:2]), [scale / 4 for scale in scales])

    def forward(self, sites: Sites, features: Tensor) -> Tensor:
        smooth, left, right, straight = self.first(sites, features).split(self.sizes, -2)
        return straight + self.second(sites, torch.cat([silu(smooth), left * right], -2))


class Variational(nn.Module):
    """A user's module from (rows, inputs) to (rows, outputs), with variational weights."""

    def __init__(self, layout: Layout, copies: list[nn.Module]):
        """Each member starts from its own copy."""
        super().__init__()
        self.template = [copies[0].eval()]  # in a list, so that its own weights are not trained
        self.shapes = {name: value.shape for name, value in copies[0].named_parameters()}
        starts = [[value.detach() for value in copy.parameters()] for copy in copies]
        sizes = [value.square().mean().sqrt().clamp_min(0.05) for value in starts[0]]
        self.log_scale = nn.Parameter(torch.stack(sizes).log())
        mean = [
            torch.cat([(v / s).flatten() for v, s in zip(start, sizes, strict=True)])
            for start in starts
        ]
        self.span = layout.reserve(torch.stack(mean), 0.02)

    def forward(self, sites: Sites, features: Tensor) -> Tensor:
        flat = sites.vector("network_weights")[..., self.span]
        sizes = [shape.numel() for shape in self.shapes.values()]
        pieces = flat.reshape(-1, flat.shape[-1]).split(sizes, -1)
        values = {
            name: scale * piece.view(-1, *shape)
            for (name, shape), piece, scale in zip(
                self.shapes.items(), pieces, self.log_scale.exp(), strict=True
            )
        }
        module = self.template[0].to(features.device)
        apply = torch.vmap(lambda one: torch.func.functional_call(module, one, features.T))
        outputs = apply(values)
        return outputs.reshape(*flat.shape[:-1], *outputs.shape[1:]).mT


class Perceptron(nn.Module):
    """The paper's network: `layers` linear maps with ELU between them, and point weights."""

    def __init__(self, inputs: int, width: int, layers: int, outputs: int):
        super().__init__()
        sizes = [max(inputs, 1), *[width] * (layers - 1), outputs]
        steps = [step for pair in pairwise(sizes) for step in (nn.Linear(*pair), nn.ELU())]
        self.steps = nn.Sequential(*steps[:-1])

    def forward(self, sites: Sites | None, features: Tensor) -> Tensor:
        if features.shape[-2] == 0:  # all of its blocks are empty
            features = features.new_ones(*features.shape[:-2], 1, features.shape[-1])
        return self.steps(features.mT).mT


class Shallow(nn.Module):
    """A linear path plus a few SiLU units, with point weights. Its outputs start at zero."""

    def __init__(self, inputs: int, hidden: int, outputs: int):
        super().__init__()
        self.first = nn.Parameter(torch.randn(hidden, inputs + 1) / (inputs + 1) ** 0.5)
        self.second = nn.Parameter(torch.zeros(outputs, inputs + hidden))

    def forward(self, sites: Sites | None, features: Tensor) -> Tensor:
        rows = features.mT
        hidden = silu(nn.functional.linear(rows, self.first[:, :-1], self.first[:, -1]))
        return (torch.cat([rows, hidden / 4], -1) @ self.second.T).mT


class Parallel(nn.ModuleList):
    """Disjoint networks, whose outputs are stacked."""

    def forward(self, sites: Sites, features: Tensor) -> Tensor:
        return torch.cat([network(sites, features) for network in self], -2)


class SharedPlusArms(nn.Module):
    """Each raw output is a part that all arms share, plus an offset of each arm's own."""

    def __init__(self, layout: Layout, inputs: int, hidden: int, arms: int, scales: list[float]):
        super().__init__()
        self.arms = arms
        each = [size for scale in scales for size in (scale, *[scale / 2] * arms)]
        self.network = Network(layout, inputs, hidden, each)

    def forward(self, sites: Sites, features: Tensor) -> Tensor:
        outputs = self.network(sites, features).unflatten(-2, (-1, 1 + self.arms))
        return (outputs[..., :1, :] + outputs[..., 1:, :]).flatten(-3, -2)
