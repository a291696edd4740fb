"""p(h | the other covariates). Each factor is a regression on its index and on the earlier ones."""

import functools
import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from tedvae.model.hidden.measurement import Measurement
from tedvae.model.sites import Sites, latent_sites
from tedvae.model.structure import Fixed


def class_sizes(classes: int, factor: int) -> list[int]:
    """A factor's stretch of "factor_classes": log odds, their slopes, means and log scales.

    The first two classes lie at -1 and 1 before all are standardised, so those have no number.
    """
    return [classes - 1, (classes - 1) * (factor + 1), max(classes - 2, 0), classes * (classes > 1)]


def _sloped(slopes: Tensor, regressors: list[Tensor]) -> Tensor:
    return sum(slopes[..., j, None] * one for j, one in enumerate(regressors))  # type: ignore[return-value]


class FactorPrior(nn.Module):
    """What is left of each factor after its regression is standardised, and has a shape.

    Factors and residuals are lists of tensors, (..., rows, draws).
    """

    def __init__(self, measurement: Measurement):
        super().__init__()
        self.fixed, self.count = (
            Fixed((measurement.spread, measurement.grain)),
            len(measurement.spread),
        )

    def _line(self, sites: Sites, index: Tensor, earlier: list[Tensor]) -> tuple[Tensor, list]:
        """The next factor's regression, and its regressors."""
        k = len(earlier)
        regressors = [
            index[..., k, None],
            *(h - index[..., j, None] for j, h in enumerate(earlier)),
        ]
        return _sloped(sites["factor_slopes"][..., k * (k + 1) // 2 :], regressors), regressors

    def log_prob(self, sites: Sites, index: Tensor, factors: Tensor) -> Tensor:
        each, spread = list(factors.unbind(-2)), self.fixed.value[0]
        lines, regressors = zip(
            *(self._line(sites, index, each[:k]) for k in range(self.count)), strict=True
        )
        residuals = [(h - line) / size for h, line, size in zip(each, lines, spread, strict=True)]
        return self._log_shape(sites, residuals, list(regressors)) - spread.log().sum()

    def sample(self, sites: Sites, index: Tensor, shape: torch.Size) -> Tensor:
        """(..., rows, factors, 1), for a batch `shape` that ends with the rows."""
        factors: list[Tensor] = []
        noise = self._noise(index, shape)
        for k, size in enumerate(self.fixed.value[0]):
            line, regressors = self._line(sites, index, factors)
            factors.append(line + size * self._residual(sites, regressors, noise[..., k, None]))
        return torch.stack(factors, -2)

    def _log_shape(self, sites: Sites, residuals: list[Tensor], regressors: list) -> Tensor:
        raise NotImplementedError

    def _noise(self, like: Tensor, shape: torch.Size) -> Tensor:
        return torch.randn(*shape, self.count, device=like.device)

    def _residual(self, sites: Sites, regressors: list[Tensor], noise: Tensor) -> Tensor:
        return noise


class Classes(FactorPrior):
    """The default: a mixture of normals, whose shares follow the regressors.

    It can be normal, skewed or heavy-tailed, or fall into classes of which the covariates give
    the odds.
    """

    def __init__(self, measurement: Measurement):
        super().__init__(measurement)
        self.classes = measurement.classes

    def mixture(self, sites: Sites, regressors: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Log shares, means and scales, each (classes, ..., rows, draws)."""
        k, values = len(regressors) - 1, sites["factor_classes"]
        first = sum(sum(class_sizes(self.classes, j)) for j in range(k))
        sizes = class_sizes(self.classes, k)
        odds, slopes, means, log_scales = values[..., first : first + sum(sizes)].split(sizes, -1)
        odds, means = pad(odds, (1, 0)), pad(pad(means, (1, 0), value=1.0), (1, 0), value=-1.0)
        share, variances = odds.softmax(-1), (2 * log_scales).exp()
        means = means - (share * means).sum(-1, keepdim=True)
        grain = self.fixed.value[1][k].square()
        stretch = (1 - grain) / (share * (means.square() + variances)).sum(-1, keepdim=True)
        slopes = pad(slopes, (k + 1, 0)).split(k + 1, -1)
        logits = [odds[..., c, None] + _sloped(own, regressors) for c, own in enumerate(slopes)]
        moments = means * stretch.sqrt(), (variances * stretch + grain).sqrt()
        loc, scale = (
            part.reshape(*part.shape[:-2], -1, self.classes).movedim(-1, 0) for part in moments
        )
        return torch.stack(logits).log_softmax(0), loc[..., None], scale[..., None]

    def _log_shape(self, sites: Sites, residuals: list[Tensor], regressors: list) -> Tensor:
        total: Any = -self.count * math.log(2 * math.pi) / 2
        for residual, own in zip(residuals, regressors, strict=True):
            if self.classes == 1:
                total = total - residual.square() / 2
                continue
            parts = [
                torch.addcmul(log_share - scale.log(), (residual - loc).square(), -0.5 / scale**2)
                for log_share, loc, scale in zip(*self.mixture(sites, own), strict=True)
            ]
            total = total + functools.reduce(torch.logaddexp, parts)
        return total

    def _residual(self, sites: Sites, regressors: list[Tensor], noise: Tensor) -> Tensor:
        if self.classes == 1:
            return noise
        log_shares, loc, scale = self.mixture(sites, regressors)
        logits = log_shares.movedim(0, -1).expand(*noise.shape, -1)
        chosen = dist.OneHotCategorical(logits=logits).sample()
        return (chosen * (loc.movedim(0, -1) + scale.movedim(0, -1) * noise[..., None])).sum(-1)


class Given(FactorPrior):
    """The user's `prior_c`, moved and scaled to the residuals."""

    frame: Tensor

    def __init__(self, measurement: Measurement, prior: nn.Module):
        super().__init__(measurement)
        if latent_sites(prior):
            raise ValueError("With proxies, prior_c may have parameters but no sample statements.")
        self.prior = prior
        low, high = prior().sample((4000,)).quantile(torch.tensor([0.159, 0.841]), 0)
        self.register_buffer("frame", torch.stack([(low + high) / 2, (high - low) / 2]))

    def _log_shape(self, sites: Sites, residuals: list[Tensor], regressors: list) -> Tensor:
        values = (
            torch.stack(torch.broadcast_tensors(*residuals), -1) * self.frame[1] + self.frame[0]
        )
        density = self.prior().log_prob(values) + self.frame[1].log().sum()
        # A prior that learns could else gain without bound, from a spike on one of the draws.
        return density.clamp_max(-self.fixed.value[1].log().sum())

    def _noise(self, like: Tensor, shape: torch.Size) -> Tensor:
        return (self.prior().sample(shape) - self.frame[0]) / self.frame[1]
