"""The global sample sites: their priors, and their values as the networks read them."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import pyro
import torch
from pyro import poutine
from pyro.contrib.autoname import scope
from pyro.poutine.util import site_is_subsample
from torch import Size, Tensor, nn
from torch.distributions import Transform, biject_to, constraints


class Sites(dict[Any, Tensor]):
    """Values by name. A batch of draws has an axis of length 1 where the rows would be."""

    def __init__(self, *values: Any):
        super().__init__(*values)
        self.kept: dict[Any, Any] = {}

    def vector(self, name: str) -> Tensor:
        """(draws..., size), without that axis."""
        return self[name].squeeze(-2) if self[name].dim() > 1 else self[name]

    def draw(self, number: int) -> Sites:
        """One of a batch of draws, as a user's sample statements expect it."""
        return Sites({name: value[number, 0] for name, value in self.items()})

    def replacing(self, values: dict[str, Tensor]) -> Sites:
        """With other values for some sites. What is derived from the sites stays shared."""
        other = Sites(self | values)
        other.kept = self.kept
        return other

    def once(self, key: Any, compute: Callable[[Sites], Any]) -> Any:
        """What several networks derive from the same values."""
        if key not in self.kept:
            self.kept[key] = compute(self)
        return self.kept[key]


class GlobalPrior(nn.ModuleDict):
    """One module per site, which returns its prior. docs/model.md lists them."""

    def forward(self) -> Sites:
        return Sites({name: pyro.sample(name, prior()) for name, prior in self.items()})


class Scoped(nn.Module):
    """Keeps apart the sites of a prior that is used in several places."""

    def __init__(self, prior: nn.Module, prefix: str):
        super().__init__()
        self.prior, self.prefix = prior, prefix

    def forward(self) -> Any:
        with scope(prefix=self.prefix) if self.prefix else nullcontext():
            return self.prior()


class Site(NamedTuple):
    """How a stretch of a flat, unconstrained vector becomes the value of one site."""

    name: str
    shape: Size  # unconstrained
    transform: Transform | None = None
    plates: tuple = ()  # those that the user put it in

    @classmethod
    def of(cls, name: str, distribution: Any, value: Tensor, plates: tuple = ()) -> Site:
        if distribution.support.is_discrete:
            raise ValueError(f"The site {name!r} is discrete, and SVI needs continuous ones.")
        support = distribution.support
        if getattr(support, "base_constraint", support) is constraints.real:
            return cls(name, value.shape, None, plates)
        transform = biject_to(support)
        return cls(name, transform.inv(value).shape, transform, plates)


def traced(program: Callable, **arguments: Any) -> dict[str, Any]:
    """The nodes of one run, by name."""
    return dict(poutine.trace(program).get_trace(**arguments).nodes)


def latent_sites(program: Callable[[], Any]) -> dict[str, tuple[Site, Tensor]]:
    """The sites that `program` samples, each with one draw, flat and unconstrained."""
    found = {}
    for name, node in traced(program).items():
        if node["type"] == "sample" and not (node["is_observed"] or site_is_subsample(node)):
            site = Site.of(name, node["fn"], node["value"], node["cond_indep_stack"])
            value = node["value"] if site.transform is None else site.transform.inv(node["value"])
            found[name] = site, value.flatten()
    return found


def flat_draws(program: Callable[[], Any], sites: list[Site], count: int) -> Tensor:
    """(count, size): draws of some of `program`'s sites, unconstrained and side by side."""
    draws = [latent_sites(program) for _ in range(count)]
    return torch.stack([torch.cat([draw[site.name][1] for site in sites]) for draw in draws])


def constrain(sites: list[Site], flat: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """The values of `sites`, and the logarithm of how much that stretches `flat`."""
    values, batch, stretch = {}, flat.shape[:-1], flat.new_zeros(flat.shape[:-1])
    for site, part in zip(sites, flat.split([s.shape.numel() for s in sites], -1), strict=True):
        values[site.name] = part = part.reshape(batch + site.shape)
        if site.transform is not None:
            values[site.name] = site.transform(part)
            change = site.transform.log_abs_det_jacobian(part, values[site.name])
            stretch = stretch + change.reshape(*batch, -1).sum(-1)
    return values, stretch
