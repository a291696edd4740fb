"""What is fixed about the hidden factors before training: plain arrays, which a saved fit holds."""

from typing import NamedTuple

import torch
from torch import Tensor

from tedvae.model.features import Derived
from tedvae.model.hidden.warps import Warped

# The global sites. docs/proxies.md explains them.
MEASURING = (
    "proxy_loadings",
    "proxy_intercepts",
    "proxy_direct",
    "proxy_shapes",
    "factor_slopes",
    "factor_classes",
)
ASSIGNING, AFFECTING = "factor_treatment_weights", "factor_outcome_weights"
SITES = (*MEASURING, ASSIGNING, AFFECTING)
SOFTNESS = 0.3  # of a curve's bends, in standard deviations of the factor


class Proposal(NamedTuple):
    """Where each row's factors may lie, by a linear factor analysis. It only places the draws."""

    logged: Tensor  # (proxies,): whether it is read on a log scale
    moments: Tensor  # (2, proxies): what then standardises it
    direct: Tensor  # (inputs, proxies)
    loadings: Tensor  # (proxies, factors)
    noise: Tensor  # (proxies,): variances
    precision: Tensor  # (factors, factors), given the other covariates
    points: Tensor  # (factors, draws): the same for every row, in its standard deviations
    log_volume: Tensor  # (draws,): of the space that each point stands for

    def __call__(self, proxies: Tensor, index: Tensor, direct: Tensor) -> tuple[Tensor, Tensor]:
        """The draws, (..., rows, factors, draws), and their log volumes."""
        values = proxies.clamp_min(0).log1p().where(self.logged, proxies)
        values = (values - self.moments[0]) / self.moments[1] - direct @ self.direct
        seen = ~values.isnan() / self.noise
        precision = self.precision + (self.loadings.T * seen[..., None, :]) @ self.loadings
        pull = (values.nan_to_num() * seen) @ self.loadings + index @ self.precision
        root = torch.linalg.cholesky(torch.linalg.inv(precision))
        factors = root @ (root.mT @ pull[..., None] + self.points)
        return factors, self.log_volume + root.diagonal(0, -2, -1).log().sum(-1, keepdim=True)


class Curves(NamedTuple):
    """The features through which the factors act. Each has mean zero in training."""

    knots: Tensor  # (factors, bends, 1)
    pairs: Tensor  # (2, products): a factor, and the row of the versions that multiplies it
    mixing: Tensor  # (features, 1 + features): takes from each what simpler ones can do

    def kinds(self, factors: Tensor, index: Tensor, versions: Tensor) -> list[Tensor]:
        """Lines, indexes, squares and products of factors, bends, and products with sources."""
        first, second = torch.triu_indices(len(self.knots), len(self.knots))
        bends = ((factors[..., None, :] - self.knots).square() + SOFTNESS**2).sqrt()
        return [
            factors,
            index[..., None].expand_as(factors),
            factors[..., first, :] * factors[..., second, :] / 2,
            bends.flatten(-3, -2),
            factors[..., self.pairs[0], :] * versions[self.pairs[1]].T[..., None],
        ]

    def __call__(self, factors: Tensor, index: Tensor, versions: Tensor) -> Tensor:
        """(..., rows, features, draws)."""
        raw = torch.cat(self.kinds(factors, index, versions), -2)
        return self.mixing[:, 1:] @ raw + self.mixing[:, :1]


class Measurement(NamedTuple):
    columns: Tensor  # of x: the proxies
    loads: Tensor  # (proxies, factors): whether the proxy measures the factor
    direct: Tensor  # rows of the versions: inputs that move the proxies beside the factors
    indexes: list[Derived]  # each factor's expectation given the other covariates, if there are any
    spread: Tensor  # (factors,): what those and the earlier factors leave of each; it sets its unit
    grain: Tensor  # (factors,): the narrowest class that the draws resolve, in those spreads
    classes: int  # of each factor's default prior
    proposal: Proposal
    curves: Curves
    priors: dict[str, Tensor]  # by site, (2, size): the means and the scales of normals
    moments: Tensor  # (2, factors): the mean and the standard deviation over the training rows
    warps: dict[int, Warped]  # by proxy, in place of a normal likelihood
    dose: Warped | None = None  # likewise for the treatment


class Draws(NamedTuple):
    """Rows, each with its l draws of the factors along a last axis."""

    proxies: Tensor  # (..., rows, proxies)
    direct: Tensor  # (rows, inputs)
    indexes: Tensor  # (rows, factors)
    factors: Tensor  # (..., rows, factors, draws)
    log_volume: Tensor  # (..., rows, draws)
    features: Tensor  # (..., rows, features, draws)

    def take(self, rows: Tensor | slice) -> Draws:
        return Draws(*(part[rows] for part in self))
