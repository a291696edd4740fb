"""Put a model together: an architecture's networks, a prior for every site, and their guide."""

from collections import Counter
from typing import Any

import pyro.distributions as dist
import torch
from torch import Size, nn
from torch.distributions import Distribution

from tedvae import extensions, priors
from tedvae.model import architectures
from tedvae.model.architectures import BLOCKS
from tedvae.model.blueprint import Blueprint, Variables
from tedvae.model.decoder import Decoder
from tedvae.model.encoders import Features
from tedvae.model.heads import OutcomeHead
from tedvae.model.layers import Layout
from tedvae.model.offset import Offset
from tedvae.model.posteriors import Correlated, Diagonal, GlobalPosterior
from tedvae.model.program import Model
from tedvae.model.sites import GlobalPrior, Scoped, Site, latent_sites
from tedvae.settings import NAMED_PRIORS, Settings

CONSTANTS = ("noise", "shape", "by_treatment")


def assemble(settings: Settings, variables: Variables, blueprint: Blueprint) -> Model:
    # Without a search, layers must find the signal first, and noise would hide it.
    layout, structure = (
        Layout(blueprint.members, 0.5 if blueprint.structure else 0.03),
        blueprint.structure,
    )
    parts = architectures.choose(settings, blueprint)(settings, variables, blueprint, layout)
    dims = [encoder.dim for encoder in parts.encoders]
    narrow = (kind for j, kind in enumerate(variables.covariates) if j not in blueprint.shares)
    network = parts.decoder(sum(dims), sum(kind.varying for kind in narrow))

    blocks = {
        f"z_{b}": _built(getattr(settings, f"prior_{b}"), dim)
        for b, dim in zip(BLOCKS, dims, strict=True)
    }
    groups = {
        name: _built(settings.weight_prior, size)
        for name, size in _weights(blueprint, layout).items()
    }
    _keep_apart(blocks, groups)
    named = _with_users_priors(settings, _default_priors(settings, blueprint, parts.y_heads[0]))
    leaks = structure.leaks if structure else torch.zeros(0, dtype=torch.long)
    added = extensions.listed(settings.extensions)
    model = Model(
        settings.alpha_t,
        settings.alpha_y,
        blueprint.treatment_worth,
        Features(blueprint.inputs, structure.sources if structure else None),
        GlobalPrior({name: priors.Held(prior) for name, prior in named.items()} | groups),
        GlobalPosterior(),
        *blocks.values(),
        *parts.encoders,
        Decoder(variables.covariates, blueprint.shares, network),
        Offset(leaks, added, variables.carried, variables.unit, variables.dose),
        parts.t_heads[0],
        parts.y_heads[0],
        parts.t_heads[-1],
        parts.y_heads[-1],
    )
    model.posterior.update(_guide(model, blueprint, layout))
    return model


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


def _default_priors(settings: Settings, blueprint: Blueprint, head: OutcomeHead) -> dict[str, Any]:
    """Those of the sites with meanings. docs/model.md explains them."""
    treatment, likelihood, units, step = head.treatment, head.likelihood, head.units, blueprint.step
    found: dict[str, Any] = {}

    def normals(name: str, size: int, scale: Any) -> None:
        if size:
            found[name] = dist.Normal(torch.zeros(size), scale).to_event(1)

    if blueprint.structure:
        found["average_effect"] = dist.Normal(0.0, 2.5 * step * units.average_effect)
        found["heterogeneity"] = dist.Gamma(0.5, 1 / (step * units.heterogeneity))
        normals("dose_curve", treatment.size - 1 - treatment.effects, step / 2)
        normals("leak", len(blueprint.structure.leaks), step / 2)
    if not settings.preset.point_weights:
        if head.noise is not None:
            found["noise"] = dist.HalfNormal(1.5 * units.noise)
        constant_noise = head.noise is not None and head.noise >= likelihood.varying
        normals("shape", likelihood.constant - constant_noise, 1.5)
        steady = likelihood.constant + (head.noise == likelihood.varying - 1)
        normals(
            "by_treatment",
            steady * (treatment.size - 1),
            0.5 / (treatment.size - treatment.effects),
        )
    return found | {"effects": treatment.effects}


def _with_users_priors(settings: Settings, found: dict[str, Any]) -> dict[str, Distribution]:
    effects = found.pop("effects")
    for setting, site in NAMED_PRIORS.items():
        if (prior := getattr(settings, setting)) is None:
            continue
        if site not in found:
            raise ValueError(
                f"This model has no site {site!r}, so {setting} cannot act. "
                + (
                    "Its likelihood has no scale."
                    if site == "noise" and found
                    else "It takes the default encoders."
                )
            )
        shapes = [()] + [(effects,)] * (site == "average_effect" and effects > 1)
        if prior.batch_shape + prior.event_shape not in shapes or prior.support.is_discrete:
            raise ValueError(
                f"{setting} must be continuous, and over {' or '.join(f'{Size(s).numel()}' for s in shapes)} number."
            )
        if site != "average_effect" and not getattr(prior.support, "lower_bound", -1) >= 0:
            raise ValueError(f"{setting} must not allow negative values. Try dist.HalfNormal.")
        found[site] = prior
    if effects > 1 and "average_effect" in found and not found["average_effect"].event_shape:
        found["average_effect"] = dist.Independent(found["average_effect"].expand([effects]), 1)
    return found


def site_of(model: Model, name: str) -> Site:
    prior = model.prior[name]()
    return Site.of(name, prior, prior.sample())


def extension_sites(model: Model) -> dict[str, Any]:
    offset = model.offset
    return latent_sites(lambda: offset.added(None, torch.zeros(2), offset.extensions))


def free_sites(model: Model) -> tuple[list[Site], list[Site]]:
    """The sites beside the effects' weights in the outcome's correlated part, in their order:
    those that the location is linear in, and those that the user can bend it with."""
    linear = [
        site_of(model, n) for n in ("prognosis_weights", "leak", "dose_curve") if n in model.prior
    ]
    added = [site for site, _ in extension_sites(model).values()]
    return linear, [*added, site_of(model, "average_effect")]


def _guide(model: Model, blueprint: Blueprint, layout: Layout) -> dict[str, nn.Module]:
    parts: dict[str, nn.Module] = {}

    def diagonal(
        label: str, sites: list[Site], start: Any = None, sd: float = 1.0, stride: Any = None
    ) -> None:
        if size := sum(site.shape.numel() for site in sites):
            start = torch.zeros(size) if start is None else start
            parts[label] = Diagonal(sites, start[None], torch.full((size,), sd), stride)

    def wandering(label: str, program: Any) -> None:
        """Sites of the user's that nothing foresees: they start at their prior's median."""
        if first := {n: s for n, (s, _) in latent_sites(program).items() if n not in model.prior}:
            draws = [latent_sites(program) for _ in range(51)]
            flat = torch.stack([torch.cat([draw[name][1] for name in first]) for draw in draws])
            diagonal(
                label,
                list(first.values()),
                flat.median(0).values,
                0.05,
                flat.std(0).clamp_max(1) / 2,
            )

    if structure := blueprint.structure:
        if start := blueprint.starts.get("outcome"):
            linear, bent = free_sites(model)
            support = model.prior["heterogeneity"]().support
            limits = (
                model.y_head.units.heterogeneity,
                float(support.lower_bound),
                float(getattr(support, "upper_bound", "inf")),
            )
            own = sum(site.shape.numel() for site in bent)
            parts["outcome"] = Correlated(
                linear + bent, start, structure.outcome.variation, own, limits
            )
        if start := blueprint.starts.get("treatment"):
            sites = [site_of(model, "treatment_weights")]
            parts["treatment"] = Correlated(sites, start, torch.zeros(0, 0), 0, None)
    else:
        wandering(
            "extensions", lambda: model.offset.added(None, torch.zeros(2), model.offset.extensions)
        )
    for label, names in (
        ("constants", CONSTANTS),
        ("levels", ("prognosis_levels", "treatment_levels")),
    ):
        diagonal(label, [site_of(model, name) for name in names if name in model.prior])
    if len(layout.sd):
        sites = [site_of(model, "network_weights")]
        parts["networks"] = Diagonal(sites, layout.start, layout.sd, torch.ones(()))
    wandering("priors", lambda: [model.prior_t(), model.prior_c(), model.prior_y()])
    wandering("weight_priors", model.prior)
    return parts
