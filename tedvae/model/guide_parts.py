"""Which part of the guide draws each global site."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from tedvae.model.blueprint import Blueprint
from tedvae.model.heads import MISSED
from tedvae.model.hidden import measurement
from tedvae.model.layers import Layout
from tedvae.model.posteriors import Correlated, Diagonal, Limits
from tedvae.model.program import Model
from tedvae.model.sites import Site, flat_draws, latent_sites


def guide_parts(model: Model, blueprint: Blueprint, layout: Layout) -> dict[str, nn.Module]:
    """The correlated parts are there once the blueprint holds their starts."""
    networks = _sites(model, ["network_weights"])
    parts = {
        "outcome": _outcome(model, blueprint),
        "treatment": _treatment(model, blueprint),
        "extensions": None if blueprint.structure else _users(model, model.offset.sample),
        "constants": _standard(_sites(model, ["noise", "shape", "by_treatment"])),
        "levels": _standard(_sites(model, ["prognosis_levels", "treatment_levels"])),
        "networks": networks and Diagonal(networks, layout.start, layout.sd, torch.ones(())),
        "priors": _users(model, lambda: [model.prior_t(), model.prior_c(), model.prior_y()]),
        "weight_priors": _users(model, model.prior),
    }
    return {label: part for label, part in parts.items() if isinstance(part, nn.Module)}


def free_sites(model: Model) -> tuple[list[Site], list[Site]]:
    """The sites beside the effects' weights in the outcome's correlated part, in their order:
    those that the location is linear in, and those that the user can bend it with."""
    linear = _sites(model, ["prognosis_weights", "leak", MISSED, "dose_curve", *measurement.SITES])
    added = [site for site, _ in latent_sites(model.offset.sample).values()]
    return linear, added + _sites(model, ["average_effect"])


def _sites(model: Model, names: Iterable[str]) -> list[Site]:
    """Those that the model has."""
    priors = {name: model.prior[name]() for name in names if name in model.prior}
    return [Site.of(name, prior, prior.sample()) for name, prior in priors.items()]


def _outcome(model: Model, blueprint: Blueprint) -> Correlated | None:
    if blueprint.structure is None or "outcome" not in blueprint.starts:
        return None
    (linear, bent), support = free_sites(model), model.prior["heterogeneity"]().support
    low, high = float(support.lower_bound), float(getattr(support, "upper_bound", "inf"))
    return Correlated(
        linear + bent,
        blueprint.starts["outcome"],
        blueprint.structure.outcome.variation,
        sum(site.shape.numel() for site in bent),
        Limits(model.y_head.units.heterogeneity, low, high),
        (MISSED, *measurement.MEASURING, measurement.ASSIGNING),
    )


def _treatment(model: Model, blueprint: Blueprint) -> Correlated | None:
    if "treatment" not in blueprint.starts:
        return None
    sites = _sites(model, ["treatment_weights"])
    return Correlated(sites, blueprint.starts["treatment"], torch.zeros(0, 0))


def _standard(sites: list[Site]) -> Diagonal | None:
    size = sum(site.shape.numel() for site in sites)
    return Diagonal(sites, torch.zeros(1, size), torch.ones(size)) if size else None


def _users(model: Model, program: Callable[[], Any]) -> Diagonal | None:
    """Sites that nothing foresees start at their prior's median."""
    sites = [site for name, (site, _) in latent_sites(program).items() if name not in model.prior]
    if not sites:
        return None
    flat = flat_draws(program, sites, 51)
    sd, stride = torch.full(flat.shape[1:], 0.05), flat.std(0).clamp_max(1) / 2
    return Diagonal(sites, flat.median(0).values[None], sd, stride)
