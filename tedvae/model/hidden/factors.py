"""The measurement model: p(proxies | h), with h summed out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from tedvae.likelihoods import Likelihood
from tedvae.model.encoders import Features
from tedvae.model.hidden.belief import Belief
from tedvae.model.hidden.measurement import Draws, Measurement
from tedvae.model.hidden.prior import Classes, FactorPrior, Given
from tedvae.model.hidden.warps import scored
from tedvae.model.sites import Sites
from tedvae.model.structure import Fixed


def shape_count(kind: Likelihood) -> int:
    """A proxy's stretch of "proxy_shapes": its raw outputs but for the location."""
    return kind.varying + kind.constant - 1


class Hidden(nn.Module):
    """A proxy's location is linear in the factors. Those that share a likelihood go together."""

    typical: Tensor

    def __init__(
        self,
        measurement: Measurement,
        features: Features,
        kinds: Sequence[Likelihood],
        prior: Given | None = None,
    ):
        """`features` read the other covariates, and `kinds` are the proxies' likelihoods."""
        super().__init__()
        self.fixed, self.features = Fixed(measurement), features
        self.kinds = [measurement.warps.get(proxy, kind) for proxy, kind in enumerate(kinds)]
        self.prior: FactorPrior = prior or Classes(measurement)
        self.groups: dict[Likelihood, list[int]] = defaultdict(list)
        for proxy, kind in enumerate(self.kinds):
            self.groups[kind].append(proxy)
        typical = torch.stack([kind.at(torch.zeros(())).sample() for kind in self.kinds])
        self.register_buffer("typical", typical, persistent=False)  # stands in for a missing cell

    @property
    def measurement(self) -> Measurement:
        return self.fixed.value

    @property
    def priors(self) -> dict[str, Distribution]:
        given = self.measurement.priors.items()
        return {name: dist.Normal(*own).to_event(1) for name, own in given if own.numel()}

    def changed(self, features: Features | None = None, **changes: Any) -> Hidden:
        given = self.prior if isinstance(self.prior, Given) else None
        return Hidden(
            self.measurement._replace(**changes), features or self.features, self.kinds, given
        )

    def forward(self, sites: Sites, x: Tensor | None, like: Tensor | None, rows: int) -> Belief:
        """Score the proxies in `x`; or else simulate factors and proxies, for rows `like` those
        given or for `rows` typical ones."""
        if x is not None:
            draws = self.draws(x)
            joint = self.log_joint(sites, draws)
            pyro.factor("proxies", joint.logsumexp(-1))
            return Belief(sites, draws, joint.log_softmax(-1), self.measurement.dose)
        if like is None:
            width = 1 + int(self.features.parts.value[0].covariate.max())
            like = self.typical.new_full((rows, width), torch.nan)
        index, read = self.context(like)
        shape = torch.broadcast_shapes(sites["proxy_loadings"].shape[:-1], (rows,))
        factors = self.prior.sample(sites, index, shape)
        proxies = factors.new_empty(*shape, len(self.kinds))
        direct = read[self.measurement.direct].T
        for group, distribution in self.measured(sites, factors, direct):
            proxies[..., group] = distribution.sample()[..., 0]
        pyro.deterministic("hidden_factors", self.standardised(factors)[..., 0], 1)
        pyro.deterministic("proxies", proxies, 1)
        features = self.measurement.curves(factors, index, read)
        certain = factors.new_zeros(*shape, 1)
        return Belief(
            sites,
            Draws(proxies, direct, index, factors, certain, features),
            certain,
            self.measurement.dose,
        )

    def standardised(self, factors: Tensor) -> Tensor:
        """In standard deviations from their means over the training rows."""
        centre, spread = self.measurement.moments[..., None]
        return (factors - centre) / spread

    def others(self, x: Tensor | None) -> Tensor | None:
        """`x` with the proxies as unobserved."""
        return None if x is None else x.index_fill(-1, self.measurement.columns, torch.nan)

    def context(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The factors' indexes, (rows, factors), and the versions of the other covariates."""
        measurement, read = self.measurement, self.features(x).values
        if not measurement.indexes:
            return x.new_zeros(len(x), len(measurement.spread)), read
        return torch.cat([index(x, read) for index in measurement.indexes]).T, read

    def draws(self, x: Tensor) -> Draws:
        measurement, (index, read) = self.measurement, self.context(x)
        proxies, direct = x[:, measurement.columns], read[measurement.direct].T
        factors, log_volume = measurement.proposal(
            scored(proxies, measurement.warps), index, direct
        )
        features = measurement.curves(factors, index, read)
        return Draws(proxies, direct, index, factors, log_volume, features)

    def loadings(self, sites: Sites) -> Tensor:
        """(..., proxies, factors)."""
        loads, values = self.measurement.loads, sites["proxy_loadings"]
        empty = values.new_zeros(*values.shape[:-1], loads.numel())
        return empty.index_copy(-1, loads.flatten().nonzero()[:, 0], values).unflatten(
            -1, loads.shape
        )

    def measured(
        self, sites: Sites, factors: Tensor, direct: Tensor
    ) -> list[tuple[list[int], Distribution]]:
        """Groups of proxies, each with their distribution, of batch (..., rows, proxies, draws)."""
        loadings, found = self.loadings(sites), []
        counts = [shape_count(kind) for kind in self.kinds]
        shapes = sites["proxy_shapes"].split(counts, -1) if any(counts) else ()
        level = sites["proxy_intercepts"]
        if "proxy_direct" in sites:
            slopes = sites["proxy_direct"].unflatten(-1, (len(self.kinds), -1))
            level = level + (slopes * direct[:, None]).sum(-1)
        for kind, group in self.groups.items():
            location = torch.einsum("...jk,...kl->...jl", loadings[..., group, :], factors)
            location = location + level[..., group, None]
            others = (
                torch.stack([shapes[j] for j in group], -2).split(1, -1)
                if shape_count(kind)
                else ()
            )
            found.append((group, kind(location, *others)))
        return found

    def log_joint(self, sites: Sites, draws: Draws) -> Tensor:
        """(..., rows, draws): summed over the draws, its exponential is p(proxies | the others)."""
        total = draws.log_volume + self.prior.log_prob(sites, draws.indexes, draws.factors)
        seen = ~draws.proxies.isnan()
        values = draws.proxies.where(seen, self.typical)
        for group, distribution in self.measured(sites, draws.factors, draws.direct):
            each = distribution.log_prob(values[..., group, None])
            total = total + (each * seen[..., group, None]).sum(-2)
        return total

    def belief(self, sites: Sites, draws: Draws) -> Belief:
        return Belief(
            sites, draws, self.log_joint(sites, draws).log_softmax(-1), self.measurement.dose
        )
