"""q(z | x) for one block."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from tedvae.model.layers import join
from tedvae.model.scores import Scores

LOADING_STRIDE = 0.02  # the start's loadings are nearly right, so steps are kept short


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

    def moments(self, w: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the scale, each (..., rows, dim)."""
        if self.body is None:
            empty = features.new_zeros(features.shape[-1], 0)
            return empty, empty
        loc, log_scale = self.frame(*self.body(w, features))
        return loc.mT, log_scale.clamp(-12, 5).exp().mT

    def forward(self, w: Tensor, features: Tensor) -> Distribution:
        return dist.Independent(dist.Normal(*self.moments(w, features)), 1)


class Halves(nn.Module):
    """A network whose outputs are the means, then the log scales less `log_scale`."""

    def __init__(self, network: nn.Module, log_scale: float):
        super().__init__()
        self.network, self.log_scale = network, log_scale

    def forward(self, w: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_scale = self.network(w, features).chunk(2, -2)
        return loc, log_scale + self.log_scale


class Factors(nn.Module):
    """Linear factors that all members share. Training refines the loadings that are not zero."""

    read: Tensor
    loadings: Tensor

    def __init__(self, loadings: Tensor):
        """`loadings` is (factors, versions + 1); its last column is the intercept."""
        super().__init__()
        read = loadings[:, :-1].any(0).nonzero()[:, 0]
        self.register_buffer("read", read, persistent=False)
        self.register_buffer("loadings", loadings[:, [*read.tolist(), -1]], persistent=False)
        self.change = nn.Parameter(torch.zeros_like(self.loadings)) if len(loadings) else None

    def forward(self, versions: Tensor, trained: bool = True) -> Tensor:
        loadings = self.loadings
        if trained and self.change is not None:
            loadings = loadings + LOADING_STRIDE * self.change * loadings.abs().clamp_max(1)
        return torch.addmm(loadings[:, -1:], loadings[:, :-1], versions[self.read])


class Structured(nn.Module):
    """A block's factors, then its scores, then any idle dimensions."""

    def __init__(
        self, dim: int, factors: Factors, scores: list[tuple[Scores, list[Factors]]], noise: float
    ):
        """Each of `scores` comes with the factors that it is regressed on."""
        super().__init__()
        self.factors, self.scores = factors, scores  # the heads own the scores
        self.idle = dim - len(factors.loadings) - sum(part.size for part, _ in scores)
        log_scale = torch.full((dim, 1), math.log(noise))
        log_scale[dim - self.idle :] = 0
        self.log_scale = nn.Parameter(log_scale)
        # Far from the centre, a row's factors may be less certain.
        self.growth = (
            nn.Parameter(torch.zeros(len(factors.loadings), 1)) if len(factors.loadings) else None
        )

    def forward(self, w: Tensor, versions: Tensor) -> tuple[Tensor, Tensor]:
        factors = self.factors(versions)
        residuals = [
            scores.residual(w, versions, torch.cat([part(versions, False) for part in given]))
            for scores, given in self.scores
        ]
        loc = join(factors, *residuals, versions.new_zeros(self.idle, versions.shape[1]))
        if self.growth is None:
            return loc, self.log_scale
        growth = self.growth * factors.detach().abs().log1p()
        return loc, self.log_scale + nn.functional.pad(
            growth, (0, 0, 0, loc.shape[-2] - len(growth))
        )
