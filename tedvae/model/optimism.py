"""The rows chose the effects' features, so they overstate the evidence for those features."""

import pyro
from torch import Tensor, nn

from tedvae.model.blueprint import Blueprint
from tedvae.model.posteriors import spread_of
from tedvae.model.sites import Sites
from tedvae.model.structure import Fixed

SURCHARGE = 0.4  # on the Occam factor; set by the error on new rows, over the tuning benchmarks


def optimism(s: Tensor, precision: Tensor) -> Tensor:
    """How far the log likelihood is overstated, where `s` is the scale of the effects' weights.

    Each direction that the rows determine pays its Occam factor, and a share of that again.
    """
    return SURCHARGE / 2 * (s[..., None].square() * precision).log1p().sum(-1)


class Optimism(nn.Module):
    """Takes it off the model's log density. Without a search there is none."""

    def __init__(self, blueprint: Blueprint, unit: float):
        """`unit` is that of the site "heterogeneity"."""
        super().__init__()
        structure, start = blueprint.structure, blueprint.starts.get("outcome")
        parts = (structure.outcome.variation, start.precision) if structure and start else None
        self.parts, self.unit = Fixed(parts), unit

    def forward(self, sites: Sites) -> None:
        if self.parts.value:
            variation, precision = self.parts.value
            s = sites["heterogeneity"] / self.unit / spread_of(sites["effect_weights"], variation)
            pyro.factor("optimism", -optimism(s, precision))
