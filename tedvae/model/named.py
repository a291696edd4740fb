"""The priors of the sites with meanings: the defaults, and the user's in their place."""

import pyro.distributions as dist
import torch
from torch.distributions import Distribution

from tedvae.model.blueprint import Blueprint
from tedvae.model.heads import MISSED, OutcomeHead
from tedvae.priors import elementwise
from tedvae.settings import NAMED_PRIORS, Settings


def named_priors(
    settings: Settings, blueprint: Blueprint, head: OutcomeHead
) -> dict[str, Distribution]:
    """By site. docs/model.md explains the defaults."""
    found = _of_effects(blueprint, head) if blueprint.structure else {}
    if not settings.preset.point_weights:
        found |= _of_constants(head)
    effects = head.treatment.effects
    for setting, site in NAMED_PRIORS.items():
        if (prior := getattr(settings, setting)) is None:
            continue
        if site not in found:
            scaleless = site == "noise" and head.noise is None
            why = "Its likelihood has no scale" if scaleless else "It takes the default encoders"
            raise ValueError(f"This model has no site {site!r}, so {setting} cannot act. {why}.")
        found[site] = _checked(setting, prior, effects if site == "average_effect" else 1)
    if effects > 1 and "average_effect" in found:
        found["average_effect"] = dist.Independent(found["average_effect"].expand([effects]), 1)
    return found


def default_heterogeneity(step: float) -> Distribution:
    return dist.Gamma(0.5, 1 / step)


def _of_effects(blueprint: Blueprint, head: OutcomeHead) -> dict[str, Distribution]:
    assert blueprint.structure is not None
    treatment, units, step = head.treatment, head.units, blueprint.step
    missed = blueprint.structure.missed * units.average_effect
    return {
        "average_effect": dist.Normal(0.0, 2.5 * step * units.average_effect),
        "heterogeneity": default_heterogeneity(step * units.heterogeneity),
        **_normals("dose_curve", treatment.size - 1 - treatment.effects, step / 2),
        **_normals("leak", len(blueprint.structure.leaks), step / 2),
        **({MISSED: dist.Normal(*missed).to_event(1)} if missed.numel() else {}),
    }


def _of_constants(head: OutcomeHead) -> dict[str, Distribution]:
    """The likelihood's raw outputs that are the same in every row of an arm."""
    treatment, likelihood = head.treatment, head.likelihood
    constant_noise = head.noise is not None and head.noise >= likelihood.varying
    steady = likelihood.constant + (head.noise == likelihood.varying - 1)
    spread = 0.5 / (treatment.size - treatment.effects)
    return {
        **({} if head.noise is None else {"noise": dist.HalfNormal(1.5 * head.units.noise)}),
        **_normals("shape", likelihood.constant - constant_noise, 1.5),
        **_normals("by_treatment", steady * (treatment.size - 1), spread),
    }


def _normals(name: str, size: int, scale: float) -> dict[str, Distribution]:
    return {name: dist.Normal(torch.zeros(size), scale).to_event(1)} if size else {}


def _checked(setting: str, prior: Distribution, size: int) -> Distribution:
    """A prior of one number, or of `size` independent ones."""
    prior = elementwise(prior)
    if prior.event_shape or prior.batch_shape not in [(), (size,) * (size > 1)]:
        each = f", or over {size} independent ones (one per arm but the control)" * (size > 1)
        raise ValueError(f"{setting} must be a distribution over one number{each}.")
    if prior.support is None or prior.support.is_discrete:
        raise ValueError(f"{setting} must be continuous.")
    if setting != "effect_prior" and not getattr(prior.support, "lower_bound", -1) >= 0:
        raise ValueError(f"{setting} must not allow negative values. Try dist.HalfNormal.")
    return prior
