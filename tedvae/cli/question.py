"""What the options of `tedvae fit` ask for: the arguments of `fit`, and the columns they name."""

from argparse import Namespace
from typing import Any

from tedvae import likelihoods
from tedvae.cli.parser import LIKELIHOODS
from tedvae.data.cells import DataError, nearest

PASSED_ON = (
    "outcome",
    "treatment",
    "control",
    "categorical",
    "roles",
    "weights",
    "cluster",
    "propensity",
    "proxies",
    "reliability",
)


def likelihood(options: Namespace) -> likelihoods.Likelihood | None:
    if options.event:
        return likelihoods.Survival(event=options.event, horizon=options.horizon)
    if options.trials is not None:
        return likelihoods.Binomial(trials=options.trials)
    name = options.likelihood or ("negative-binomial" if options.exposure else None)
    exposure = {"exposure": options.exposure} if options.exposure else {}
    base = getattr(likelihoods, LIKELIHOODS[name])(**exposure) if name else None
    if options.lower_limit is None and options.upper_limit is None:
        return base
    base = base or likelihoods.Normal()
    return likelihoods.Censored(base, lower=options.lower_limit, upper=options.upper_limit)


def arguments(options: Namespace) -> dict[str, Any]:
    covariates = options.covariates
    if covariates != "all":
        covariates = [name for name in covariates if name not in options.exclude]
    given = {name: getattr(options, name) for name in PASSED_ON}
    given = {name: value for name, value in given.items() if value is not None}
    given["covariates"] = covariates
    return given | {"cluster": False} if options.no_cluster else given


def numeric_columns(options: Namespace) -> list[str]:
    """Those that describe the design or the outcome, and whose labels in Stata would not serve."""
    chances = options.propensity
    given = [
        options.weights,
        options.exposure,
        options.trials,
        options.lower_limit,
        options.upper_limit,
    ]
    given += chances.values() if isinstance(chances, dict) else [chances]
    return [name for name in given if isinstance(name, str)]


def proxy_columns(options: Namespace) -> list[str]:
    groups = options.proxies.values() if isinstance(options.proxies, dict) else [options.proxies]
    return [name for group in groups for name in group or []]


def design_columns(options: Namespace) -> list[str]:
    """All that are needed and are no covariates."""
    named = [options.outcome, options.treatment, options.cluster, options.event]
    return [*filter(None, named), *numeric_columns(options)]


def check_subgroups(options: Namespace, available: list[str]) -> None:
    """A wrong --by fails now, not after the training. `available` are the columns to be read."""
    chosen = arguments(options)["covariates"]
    if chosen == "all":
        chosen = [name for name in available if name not in design_columns(options)]
    chosen = [*chosen, *proxy_columns(options), *filter(None, [options.cluster])]
    for name in (name for name in options.by if name not in chosen):
        raise DataError(f"--by takes covariates, and {name!r} is not one. {nearest(name, chosen)}")
