"""q(z | x) for one block."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from tedvae.data.inputs import Inputs
from tedvae.model.features import Sources
from tedvae.model.layers import join
from tedvae.model.scores import Read, Scores
from tedvae.model.sites import Sites
from tedvae.model.structure import Fixed


class Features(nn.Module):
    """From x to what the encoders read. The model and the guide of one step share the result."""

    def __init__(self, inputs: Inputs, sources: Sources | None):
        super().__init__()
        self.parts = Fixed((inputs, sources))
        self.last: Read | None = None

    def forward(self, x: Tensor) -> Read:
        last = self.last
        if last is None or last.x.device != x.device or not _same(last.x, x):
            (inputs, sources), x = self.parts.value, x.detach().clone()
            self.last = last = Read(x, sources(x, inputs(x)) if sources else inputs(x))
        return last


def _same(first: Tensor, second: Tensor) -> bool:
    alike = first.shape == second.shape and not first.is_meta
    return alike and bool(torch.isclose(first, second, 0, 0, equal_nan=True).all())


class Frame(nn.Module):
    """A shift and a scale between standardised factors and the sample site.

    The heads undo it, so only the prior trains it: no auxiliary weight can drown the prior.
    """

    def __init__(self, dim: int, used: int):
        """The last `dim - used` dimensions are idle: they follow the prior, unread by any head."""
        super().__init__()
        self.used = used
        self.shift = nn.Parameter(torch.zeros(dim, 1))
        self.log_gain = nn.Parameter(torch.zeros(dim, 1))

    def forward(self, loc: Tensor, log_scale: Tensor) -> tuple[Tensor, Tensor]:
        return torch.addcmul(self.shift, loc, self.log_gain.exp()), log_scale + self.log_gain

    def undo(self, z: Tensor) -> Tensor:
        gain = (-self.log_gain).exp()
        return torch.addcmul(-self.shift * gain, z.mT, gain)[..., : self.used, :]


class NoFrame(nn.Module):
    """The heads read the sample site as it is."""

    def __init__(self, dim: int):
        super().__init__()
        self.used = dim

    def forward(self, loc: Tensor, log_scale: Tensor) -> tuple[Tensor, Tensor]:
        return loc, log_scale

    def undo(self, z: Tensor) -> Tensor:
        return z.mT


class Encoder(nn.Module):
    """A diagonal normal. `body` gives its means, then its log scales."""

    def __init__(self, dim: int, body: nn.Module | None, frame: Frame | NoFrame):
        super().__init__()
        self.dim, self.body, self.frame = dim, body, frame

    def moments(self, sites: Sites, read: Read) -> tuple[Tensor, Tensor]:
        """The mean and the scale, each (..., rows, dim)."""
        if self.body is None:
            empty = read.values.new_zeros(len(read.x), 0)
            return empty, empty
        loc, log_scale = self.frame(*self.body(sites, read))
        return loc.mT, log_scale.clamp(-12, 5).exp().mT

    def forward(self, sites: Sites, read: Read) -> Distribution:
        return dist.Independent(dist.Normal(*self.moments(sites, read)), 1)


class Halves(nn.Module):
    """A network whose outputs are the means, then the log scales less `log_scale`."""

    def __init__(self, network: nn.Module, log_scale: float):
        super().__init__()
        self.network, self.log_scale = network, log_scale

    def forward(self, sites: Sites, read: Read) -> tuple[Tensor, Tensor]:
        loc, log_scale = self.network(sites, read.values).chunk(2, -2)
        return loc, log_scale + self.log_scale


class Factors(nn.Module):
    """Linear factors, as the search found them."""

    read: Tensor
    loadings: Tensor

    def __init__(self, loadings: Tensor):
        """`loadings` is (factors, versions + 1); its last column is the intercept."""
        super().__init__()
        read = loadings[:, :-1].any(0).nonzero()[:, 0]
        self.register_buffer("read", read, persistent=False)
        self.register_buffer("loadings", loadings[:, [*read.tolist(), -1]], persistent=False)

    def forward(self, read: Read) -> Tensor:
        return torch.addmm(self.loadings[:, -1:], self.loadings[:, :-1], read.values[self.read])


class Structured(nn.Module):
    """A block's factors, then its scores, then any idle dimensions."""

    def __init__(self, dim: int, factors: Factors, scores: list[tuple[Scores, list[Factors]]]):
        """Each of `scores` comes with the factors that it is regressed on."""
        super().__init__()
        self.factors, self.scores = factors, scores  # the heads own the scores
        # A block without dimensions has no encoder to move its factors between devices.
        self.given = nn.ModuleList(part for _, given in scores for part in given)
        self.idle = dim - len(factors.loadings) - sum(part.size for part, _ in scores)
        log_scale = torch.full((dim, 1), math.log(0.02))  # about where the usual alphas hold it
        log_scale[dim - self.idle :] = 0
        self.log_scale = nn.Parameter(log_scale)

    def forward(self, sites: Sites, read: Read) -> tuple[Tensor, Tensor]:
        residuals = [
            scores.residual(sites, read, torch.cat([part(read) for part in given]))
            for scores, given in self.scores
        ]
        idle = read.values.new_zeros(self.idle, len(read.x))
        return join(self.factors(read), *residuals, idle), self.log_scale
