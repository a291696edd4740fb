"""Scores: what the features of a regression add, beyond the part that the factors carry."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tedvae.model.posteriors import spread_of
from tedvae.model.sites import Sites
from tedvae.model.structure import Fixed, Regression


class Read(NamedTuple):
    """Rows as the encoders read them."""

    x: Tensor
    values: Tensor  # the inputs or, after a search, the versions of the sources


class Scores(nn.Module):
    """One score per output of a regression, whose sites begin with `name`.

    An encoder passes on only the residual of each score, after its regression on the factors. The
    head adds the rest back from z. So a score repeats nothing that another block holds.
    Scores that shape the effects have unit variance together: the head gives them their size.
    """

    projection: Tensor
    spread: Tensor

    def __init__(self, name: str, regression: Regression, factors: int, unit: float = 1.0):
        """`unit` is that of the site "heterogeneity"."""
        super().__init__()
        self.name, self.regression, self.unit = name, Fixed(regression), unit
        self.size, features = regression.fixed.shape
        self.register_buffer("projection", torch.zeros(features, factors + 1))
        self.register_buffer("spread", torch.ones(self.size, 1))

    def coefficients(self, sites: Sites) -> tuple[Tensor, Tensor]:
        """(..., scores, features), and the same of the factors and a constant."""
        return sites.once(self, self._coefficients)

    def _coefficients(self, sites: Sites) -> tuple[Tensor, Tensor]:
        regression: Regression = self.regression.value
        total, count = regression.fixed, len(regression.variation)

        def gathered(weights: Tensor, which: slice) -> Tensor:
            parts = weights[..., None, :] * regression.pattern[which].T
            empty = parts.new_zeros(*parts.shape[:-1], total.shape[-1])
            return empty.index_add(-1, regression.feature[which], parts)

        if len(regression.feature) > count:
            total = total + gathered(sites.vector(f"{self.name}_weights"), slice(count, None))
        if count:
            weights = sites.vector("effect_weights")
            weights = weights / spread_of(weights, regression.variation)[..., None]
            # A term of one arm moves the prognosis too, as far as it moves the effect.
            size = sites["heterogeneity"][..., None] / self.unit
            is_prognosis = torch.arange(self.size, device=size.device)[:, None] == 0
            total = total + gathered(weights, slice(count)) * size.where(is_prognosis, 1)
        return total, total @ self.projection

    def forward(self, sites: Sites, read: Read) -> Tensor:
        """(..., scores, rows): what both halves give together, at the mean of z."""
        regression: Regression = self.regression.value
        scores = self.coefficients(sites)[0] @ regression.basis(read.values).sub_(regression.centre)
        if regression.levels:
            sizes = [len(one.values) for one in regression.levels]
            every = sites.vector(f"{self.name}_levels").split(sizes, -1)
            for levels, weights in zip(regression.levels, every, strict=True):
                own = nn.functional.pad(weights, (0, 1))[..., levels.positions(read.x)]
                scores = scores + levels.numbers.T * own[..., None, :]
        return scores

    def residual(self, sites: Sites, read: Read, factors: Tensor) -> Tensor:
        """The encoder's half: (..., scores, rows), of about unit variance."""
        route = self.coefficients(sites)[1]
        return (self(sites, read) - route[..., :-1] @ factors - route[..., -1:]) / self.spread

    def restore(self, sites: Sites, residual: Tensor, factors: Tensor) -> Tensor:
        """The head's half: (..., scores, rows)."""
        route = self.coefficients(sites)[1]
        return torch.addcmul(route[..., :-1] @ factors + route[..., -1:], residual, self.spread)

    def calibrate(self, sites: Sites, read: Read, factors: Tensor) -> None:
        """Regress the features on the factors, and measure what the scores have left."""
        regression: Regression = self.regression.value
        design = torch.cat([factors, factors.new_ones(1, factors.shape[1])]).double()
        gram = design @ design.T + 1e-6 * design.shape[1] * torch.eye(len(design))
        features = (regression.basis(read.values) - regression.centre).double()
        self.projection.copy_(torch.linalg.solve(gram, design @ features.T).T)
        left = self.residual(Sites(sites), read, factors).square().mean(-1)
        self.spread *= left.reshape(-1, self.size).mean(0).sqrt().clamp_min(1e-3)[:, None]
