"""Put a model together: an architecture's networks, a prior for every site, and their guide."""

from collections import Counter
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from tedvae import extensions, priors
from tedvae.model import architectures
from tedvae.model.blueprint import Blueprint, Variables
from tedvae.model.decoder import Decoder
from tedvae.model.encoders import Features
from tedvae.model.guide_parts import guide_parts
from tedvae.model.heads import MISSED
from tedvae.model.hidden.factors import Hidden
from tedvae.model.hidden.measurement import Measurement
from tedvae.model.hidden.prior import Given
from tedvae.model.layers import Layout
from tedvae.model.named import named_priors
from tedvae.model.offset import Offset
from tedvae.model.optimism import Optimism
from tedvae.model.posteriors import GlobalPosterior
from tedvae.model.program import Model
from tedvae.model.sites import GlobalPrior, Scoped, latent_sites
from tedvae.settings import Settings

OWN_SITES = (
    *("x", "t", "y", "z_t", "z_c", "z_y", "rows", "draws", "optimism", "proxies", "hidden_factors"),
    *("average_effect", "heterogeneity", "noise", "shape", "by_treatment", "dose_curve", "leak"),
    MISSED,
)


def assemble(settings: Settings, variables: Variables, blueprint: Blueprint) -> Model:
    structure = blueprint.structure
    features = Features(blueprint.direct_inputs, structure.sources if structure else None)
    hidden = _hidden(settings, variables, blueprint.hidden, features) if blueprint.hidden else None
    settings = replace(settings, prior_c=None) if hidden else settings
    # Without a search, layers must find the signal first, and noise would hide it.
    layout = Layout(blueprint.members, 0.5 if structure else 0.03)
    parts = architectures.choose(settings, blueprint)(settings, variables, blueprint, layout)
    encoder_t, encoder_c, encoder_y = parts.encoders
    narrow = (kind for j, kind in enumerate(variables.covariates) if j not in blueprint.shares)
    network = parts.decoder(sum(e.dim for e in parts.encoders), sum(k.varying for k in narrow))

    first = len(variables.covariates)
    for t_head, y_head in zip(parts.t_heads, parts.y_heads, strict=True):
        t_head.known = variables.treatment.known
        y_head.columns = slice(first, first + len(variables.outcome.columns))

    blocks = {
        "z_t": _built(settings.prior_t, encoder_t.dim),
        "z_c": _built(settings.prior_c, encoder_c.dim),
        "z_y": _built(settings.prior_y, encoder_y.dim),
    }
    sizes = _weights(blueprint, layout)
    groups = {name: _built(settings.weight_prior, size) for name, size in sizes.items()}
    _keep_apart(blocks, groups)
    named = named_priors(settings, blueprint, parts.y_heads[0]) | (hidden.priors if hidden else {})
    leaks = structure.leaks if structure else torch.zeros(0, dtype=torch.long)
    added = extensions.listed(settings.extensions)
    model = Model(
        alpha_t=settings.alpha_t,
        alpha_y=settings.alpha_y,
        treatment_worth=blueprint.treatment_worth,
        features=features,
        prior=GlobalPrior({name: priors.Held(prior) for name, prior in named.items()} | groups),
        optimism=Optimism(blueprint, parts.y_heads[0].units.heterogeneity),
        posterior=GlobalPosterior(),
        prior_t=blocks["z_t"],
        prior_c=blocks["z_c"],
        prior_y=blocks["z_y"],
        encoder_t=encoder_t,
        encoder_c=encoder_c,
        encoder_y=encoder_y,
        decoder=Decoder(variables.covariates, blueprint.shares, network),
        hidden=hidden,
        offset=Offset(leaks, added, variables.carried, variables.unit, variables.dose),
        t_head=parts.t_heads[0],
        y_head=parts.y_heads[0],
        aux_t_head=parts.t_heads[-1],
        aux_y_head=parts.y_heads[-1],
    )
    _refuse_taken_names(model)
    model.posterior.update(guide_parts(model, blueprint, layout))
    return model


def _hidden(
    settings: Settings, variables: Variables, measurement: Measurement, features: Features
) -> Hidden:
    """Where there are hidden factors, `prior_c` is theirs."""
    prior, kinds = settings.prior_c, [variables.covariates[j] for j in measurement.columns]
    given = None if prior is None else Given(measurement, _built(prior, len(measurement.spread)))
    return Hidden(measurement, features, kinds, given)


def _built(prior: Any, dim: int) -> nn.Module:
    return priors.build(priors.Normal() if prior is None else prior, dim)


def _keep_apart(*places: dict[str, nn.Module]) -> None:
    """Where two priors sample sites of one name, each gets that of its place as a prefix."""
    inner = {name: latent_sites(prior) for place in places for name, prior in place.items()}
    counts = Counter(site for sites in inner.values() for site in sites)
    for place in places:
        place |= {n: Scoped(p, n) for n, p in place.items() if any(counts[s] > 1 for s in inner[n])}


def _weights(blueprint: Blueprint, layout: Layout) -> dict[str, int]:
    """The size of each group of standardised weights."""
    sizes = {"network_weights": len(layout.sd)}
    if structure := blueprint.structure:
        sizes["effect_weights"] = len(structure.outcome.variation)
        for name, one in (("prognosis", structure.outcome), ("treatment", structure.treatment)):
            if one:
                sizes[f"{name}_weights"] = len(one.feature) - len(one.variation)
                sizes[f"{name}_levels"] = sum(len(levels.values) for levels in one.levels)
    return {name: size for name, size in sizes.items() if size}


def _refuse_taken_names(model: Model) -> None:
    """The heads find their sites by name, so they would read one of the user's as their own."""
    programs = (model.offset.sample, model.prior_t, model.prior_c, model.prior_y)
    for name in (name for program in programs for name in latent_sites(program)):
        if name in OWN_SITES or name in model.prior:
            raise ValueError(f"The model has a site {name!r} of its own. Give yours another name.")
