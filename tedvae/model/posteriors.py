"""q of the global sites. Each part turns standard normal noise into the values of some sites."""

import math
from collections.abc import Container, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn
from torch.nn.functional import embedding, pad
from torch.special import log_ndtr, ndtr, ndtri

from tedvae.model.sites import Site, Sites, constrain
from tedvae.model.structure import Fixed, Gaussian

Drawn = tuple[dict[str, Tensor], Tensor]  # values, and the log determinant of the map from noise


class Diagonal(nn.Module):
    """Independent normals, in each of some equally likely members. The first noise picks one."""

    start: Tensor
    stride: Tensor

    def __init__(self, sites: list[Site], start: Tensor, sd: Tensor, stride: Tensor | None = None):
        """`start` is (members, size). One step of the optimiser is a share of `stride`."""
        super().__init__()
        self.sites, self.size = sites, 1 + start.shape[1]
        self.register_buffer("start", start.clone())
        self.register_buffer("stride", (sd if stride is None else stride).expand_as(start).clone())
        self.shift = nn.Parameter(torch.zeros_like(start))
        self.log_scale = nn.Parameter(sd.log().expand_as(start).clone())

    def forward(self, noise: Tensor) -> Drawn:
        member = (ndtr(noise[..., 0]) * len(self.start)).long().clamp_max(len(self.start) - 1)
        means = torch.addcmul(self.start, self.stride, self.shift)
        # Indexing by one number would wait for the device.
        mean, log_scale = (embedding(member, part) for part in (means, self.log_scale))
        values, stretch = constrain(self.sites, mean + log_scale.exp() * noise[..., 1:])
        return values, stretch + log_scale.sum(-1)


class Limits(NamedTuple):
    """The unit of the site "heterogeneity", and the least and the most that its prior allows."""

    unit: float = 1.0
    low: float = 0.0
    high: float = math.inf

    def __call__(self, size: Tensor) -> tuple[Tensor, Tensor | float]:
        """The site's value for effects of this spread, and the logarithm of the map's slope."""
        unit, low, high = self
        if math.isinf(high):
            return low + unit * size, math.log(unit)
        share = (unit * size / (high - low)).tanh() * 0.999
        return low + (high - low) * share, math.log(unit) + (-share.square()).log1p()


class Correlated(nn.Module):
    """A full normal, in coordinates that undo the correlations that the search found.

    If it has effect weights, the first noise gives their scale s, which is Weibull, and they are
    normal given s. So the heterogeneity can lie near zero without pinning the weights.
    """

    gain: Tensor
    of_location: Tensor

    def __init__(
        self,
        sites: list[Site],
        start: Gaussian,
        variation: Tensor,
        own: int = 0,
        limits: Limits | None = None,
        apart: Container[str] = (),
    ):
        """The last `own` coordinates learn spreads of their own. The sites that are `apart` are
        no part of the location, so `gain` leaves them alone."""
        super().__init__()
        self.sites, self.start, self.limits = sites, Fixed((start, variation)), limits or Limits()
        self.effects, self.size = len(start.pull), 1 + len(start.pull) + len(start.mean)
        self.shift = nn.Parameter(torch.zeros(self.size - 1))
        self.log_spread = nn.Parameter(torch.zeros(1 + own))
        # The logarithms of its scale and its shape.
        self.weibull = nn.Parameter(torch.zeros(2)) if self.effects else None
        self.register_buffer("gain", torch.ones(()))
        sizes = torch.tensor([site.shape.numel() for site in sites])
        others = torch.tensor([site.name in apart for site in sites])
        self.register_buffer("of_location", ~others.repeat_interleave(sizes), persistent=False)

    def forward(self, noise: Tensor) -> Drawn:
        start, _ = self.start.value
        first, shaping, rest = noise.split([1, self.effects, len(start.mean)], -1)
        # The shared spread is known about as well as each coordinate's mean, so it moves slower.
        spread, own = self.log_spread[0] / 4, self.log_spread[1:]
        log_scale = spread + pad(own, (len(start.mean) - len(own), 0))
        rest = torch.addcmul(self.shift[self.effects :], log_scale.exp(), rest)
        flat = self.gain.where(self.of_location, 1) * start.mean + rest @ start.root.T
        stretch = log_scale.sum() + start.root.diagonal().log().sum()
        values: dict[str, Tensor] = {}
        if self.effects:
            (values, more), scaled = self._effects(first, shaping, (-2 * spread).exp())
            flat, stretch = flat - scaled @ start.coupling.T, stretch + more
        others, more = constrain(self.sites, flat)
        return values | others, stretch + more

    def _effects(self, first: Tensor, shaping: Tensor, sharpen: Tensor) -> tuple[Drawn, Tensor]:
        """The heterogeneity and the effect weights; and s times those, before their rotation."""
        assert self.weibull is not None
        start, variation = self.start.value
        exponential, shape = -log_ndtr(-first), self.weibull[1].exp()
        s = (self.weibull[0] + exponential.log() / shape).clamp_min(-25).exp()
        precision = 1 + s.square() * start.precision * sharpen
        pull = self.gain * start.pull + self.shift[: self.effects] * start.precision.sqrt()
        turned = s * pull * sharpen / precision + shaping * precision.rsqrt()
        weights = turned @ start.rotation.T
        size = s[..., 0] * spread_of(weights, variation)
        heterogeneity, bend = self.limits(size)
        by_noise = exponential - first.square() / 2 - exponential.log() - math.log(2 * math.pi) / 2
        stretch = by_noise[..., 0] + (size / shape).log() + bend - precision.log().sum(-1) / 2
        return ({"heterogeneity": heterogeneity, "effect_weights": weights}, stretch), s * turned


def spread_of(weights: Tensor, variation: Tensor) -> Tensor:
    """The standard deviation between rows of the effects that `weights` shape."""
    return ((weights @ variation * weights).sum(-1).clamp_min(0) + 1e-20).sqrt()


class GlobalPosterior(nn.ModuleDict):
    """Independent parts. That called "priors" holds the sites inside the priors of z."""

    @property
    def parts(self) -> dict[str, Any]:
        return dict(self.items())

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts.values())

    def _drawn(self, noise: Tensor) -> dict[str, Drawn]:
        pieces = noise.split([part.size for part in self.parts.values()], -1)
        return {name: part(piece) for (name, part), piece in zip(self.items(), pieces, strict=True)}

    def at(self, noise: Tensor) -> Sites:
        """The values that standard normal `noise` stands for."""
        parts = self._drawn(noise).values() if self else ()
        return Sites({name: value for values, _ in parts for name, value in values.items()})

    def even_noise(self, draws: int, members: int = 1) -> Tensor:
        """(draws, 1, size): of exact mean and variance, and stratified where it picks a scale.

        With several `members`, draws take them in turn.
        """
        pieces = [torch.zeros(draws, 0)]
        for name, part in self.parts.items():
            noise = torch.randn(draws // members, members, part.size)
            noise = (noise - noise.mean(0)).flatten(0, 1)
            noise = noise / noise.square().mean(0).sqrt().clamp_min(1e-9)
            noise[:, 0] = ndtri((torch.randperm(draws) + 0.5) / draws)
            if name == "networks" and members > 1:
                noise[:, 0] = ndtri((torch.arange(draws) % members + 0.5) / members)
            pieces.append(noise)
        return torch.cat(pieces, 1)[:, None]

    def forward(self, tempering: float, order: Iterable[str]) -> Sites:
        """The sites in `order` come first, as in the model, which TraceMeanField_ELBO asks for."""
        if not self:
            return Sites()
        standard = dist.Normal(next(self.parameters()).new_zeros(self.size), 1.0).to_event(1)
        noise = pyro.sample("guide_noise", standard, infer={"is_auxiliary": True})
        values: dict[str, Tensor] = {}
        for label, (own, stretch) in self._drawn(noise).items():
            density = -stretch * tempering if label == "priors" else -stretch
            pyro.factor(f"guide_{label}", density.expand(noise.shape[:-1]), has_rsample=True)
            values |= own
        frames = {site.name: site.plates for part in self.parts.values() for site in part.sites}
        every = {frame.name: frame for own in frames.values() for frame in own}
        plates = {name: pyro.plate(name, one.size, dim=one.dim) for name, one in every.items()}
        tempered = [site.name for site in self.parts["priors"].sites] if "priors" in self else []
        sites = Sites()
        for name in dict.fromkeys([*order, *values]):
            inside = [plates[frame.name] for frame in frames.get(name, ())]
            with poutine.scale(scale=tempering if name in tempered else 1.0):
                sites[name] = _point(name, values[name], inside, noise.dim() - 1)
        return sites


def _point(name: str, value: Tensor, plates: list[Any], batch: int) -> Tensor:
    """A site that is certain given the noise, inside the plates that the model has it in."""
    with ExitStack() as inside:
        for plate in plates:
            inside.enter_context(plate)
        batch = max((-plate.dim for plate in plates), default=batch)
        return pyro.sample(name, dist.Delta(value, event_dim=value.dim() - batch))
