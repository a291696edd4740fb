"""One flat vector of standardised weights for all networks, and its variational posterior."""

from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor, nn
from torch.distributions import Distribution, Transform


class Part(NamedTuple):
    """Where some weights start, and optionally the root of their covariance, in two pieces."""

    mean: Tensor  # (members, weights)
    scale: float
    stride: float = 1.0  # how far one optimiser step moves them
    shared: Tensor | None = None
    own: Tensor | None = None


class Layout:
    """Hands out stretches of the flat vector."""

    def __init__(self, members: int, first_scale: float):
        """`first_scale` is the posterior scale that layers start with; the prior's is 1."""
        self.members, self.first_scale, self.size = members, first_scale, 0
        self.parts: list[tuple[slice, Part]] = []

    def reserve(self, part: Part) -> slice:
        span = slice(self.size, self.size + part.mean.shape[1])
        self.parts.append((span, part))
        self.size = span.stop
        return span


class Root(nn.Module):
    """An upper triangular matrix per member. The members share its first columns."""

    shared: Tensor
    own: Tensor

    def __init__(self, span: slice, shared: Tensor, own: Tensor):
        super().__init__()
        self.span = span
        self.register_buffer("shared", shared, persistent=False)
        self.register_buffer("own", own, persistent=False)

    def forward(self, noise: Tensor) -> Tensor:
        wide, chosen = noise.split([len(self.shared), self.own.shape[-1]], -1)
        shared = nn.functional.pad(wide @ self.shared.T, (0, chosen.shape[-1]))
        return shared + torch.einsum("...mis,mws->...miw", chosen, self.own)

    def solve(self, value: Tensor) -> Tensor:
        size = len(self.shared)
        chosen = torch.linalg.solve_triangular(self.own[:, size:], value[..., size:].mT, upper=True)
        rest = value[..., :size] - (self.own[:, :size] @ chosen).mT
        wide = torch.linalg.solve_triangular(self.shared, rest.reshape(-1, size).T, upper=True)
        return torch.cat([wide.T.reshape(rest.shape), chosen.mT], -1)

    def log_determinant(self) -> Tensor:
        corner = self.own[:, len(self.shared) :].diagonal(dim1=1, dim2=2)
        return self.shared.diagonal().log().sum() + corner.log().sum(1, keepdim=True)


class WeightPosterior(nn.Module):
    """q(weights): a diagonal normal, in coordinates that undo the start's correlations."""

    start: Tensor
    stride: Tensor
    log_determinant: Tensor

    def __init__(self, layout: Layout):
        super().__init__()
        start, scale, stride = torch.zeros(3, layout.members, 1, layout.size)
        self.roots: Any = nn.ModuleList()
        log_determinant = torch.zeros(layout.members, 1)
        for span, part in layout.parts:
            start[:, 0, span], scale[..., span], stride[..., span] = part[:3]
            if part.shared is not None and part.own is not None:
                root = Root(span, part.shared, part.own)
                self.roots.append(root)
                log_determinant += root.log_determinant()
        self.register_buffer("start", start.clone())
        self.register_buffer("stride", stride.clone(), persistent=False)
        self.register_buffer("log_determinant", log_determinant, persistent=False)
        if layout.size:
            self.shift = nn.Parameter(torch.zeros_like(start))
            self.log_scale = nn.Parameter(scale.log())

    def forward(self) -> Distribution:
        if not self.start.numel():
            return dist.Normal(self.start, 1.0).to_event(1)
        whitened = dist.Normal(self.stride * self.shift, self.log_scale.exp()).to_event(1)
        return dist.TransformedDistribution(whitened, [_Correlate(self)])

    def at(self, noise: Tensor) -> Tensor:
        """The weights that standard normal `noise` stands for."""
        if not self.start.numel():
            return noise
        return _Correlate(self)(self.stride * self.shift + self.log_scale.exp() * noise)


class _Correlate(Transform):
    domain = codomain = constraints.real_vector
    bijective = True

    def __init__(self, posterior: WeightPosterior):
        super().__init__(cache_size=1)
        self.posterior = posterior

    def _by_part(self, value: Tensor, method: str) -> Tensor:
        pieces, end = [], 0
        for root in self.posterior.roots:
            pieces += [
                value[..., end : root.span.start],
                getattr(root, method)(value[..., root.span]),
            ]
            end = root.span.stop
        return torch.cat([*pieces, value[..., end:]], -1)

    def _call(self, x: Tensor) -> Tensor:
        return self.posterior.start + self._by_part(x, "forward")

    def _inverse(self, y: Tensor) -> Tensor:
        return self._by_part(y - self.posterior.start, "solve")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.posterior.log_determinant.expand(x.shape[:-1])
