"""Plots of a fit. Each draws on `ax`, or on a new figure, and returns the axes.

They need the `plots` extra.
"""

from tedvae.plots.assumptions import balance, overlap, prior_sensitivity, robustness
from tedvae.plots.blocks import factors, loadings, roles
from tedvae.plots.criticism import checks, history, predictive
from tedvae.plots.curves import dose_response, factor_effect, survival
from tedvae.plots.effects import effect_against, forest, qini, sorted_effects, targeting

__all__ = [
    "balance",
    "checks",
    "dose_response",
    "effect_against",
    "factor_effect",
    "factors",
    "forest",
    "history",
    "loadings",
    "overlap",
    "predictive",
    "prior_sensitivity",
    "qini",
    "robustness",
    "roles",
    "sorted_effects",
    "survival",
    "targeting",
]
