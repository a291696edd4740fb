"""A regression to solve, and its reduction to weighted least squares."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from pyro.distributions import constraints
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.likelihoods import Likelihood
from tedvae.model.features import VERSIONS
from tedvae.treatments import Treatment


@dataclass(frozen=True)
class Problem:
    """A response on sources, with one output for the prognosis and one for each effect.

    Only the response's mean and variance are assumed, so one solver serves every likelihood
    (quasi-likelihood).
    """

    rows: Tensor  # positions in the table that it was posed from
    x: Tensor
    t: Tensor
    versions: Tensor  # (versions, rows)
    response: Tensor
    weight: Tensor
    coding: Tensor  # (outputs, rows): what each output is multiplied by
    contrasts: Tensor  # (contrasts, outputs); the first is the prognosis alone
    contrast_scale: Tensor
    moments: Callable[[Tensor], tuple[Tensor, Tensor]]  # location to mean and variance
    bounded: bool  # a bounded response has no outliers
    dispersed: bool  # false if the mean fixes the variance
    noise: Tensor | float = 1.0  # multiplies each row's standard deviation
    uneven: bool = False  # whether it does so by covariates too, and not only by treatment
    exact: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None  # in place of `linearise`
    step: float | None = None  # in place of `unit`
    events: int | None = None  # in place of `untied`

    @classmethod
    def pose(
        cls,
        versions: Tensor,
        response: Tensor,
        rows: Rows,
        likelihood: Likelihood,
        treatment: tuple[Treatment, Tensor] | None = None,
    ) -> Problem:
        """`treatment`, a kind with its coding, lets the response depend on t."""
        used = (~(response.isnan() | rows.t.isnan())).nonzero()[:, 0]
        coded, contrasts, scale = torch.ones(1, len(used)), torch.ones(1, 1), torch.ones(1)
        if treatment:
            kind, coding = treatment
            patterns, scale = kind.contrasts()
            coded, contrasts = coding @ kind.basis(rows.t[used]).T, patterns @ coding.inverse()
            contrasts[0] = torch.eye(1, kind.size)

        def moments(location: Tensor) -> tuple[Tensor, Tensor]:
            distribution = likelihood.at(location)
            return distribution.mean, distribution.variance

        data = (
            rows.x[used],
            rows.t[used],
            versions[:, used],
            response[used],
            rows.weight[used],
            coded,
        )
        dispersed = likelihood.support is not constraints.boolean
        return cls(used, *data, contrasts, scale, moments, likelihood.bounded, dispersed)

    def reading(self, versions: Tensor) -> Problem:
        """The same problem, with more sources after those that it had."""
        return replace(self, versions=versions[:, self.rows])

    @property
    def sources(self) -> Tensor:
        return self.versions[::VERSIONS]

    @cached_property
    def linear(self) -> bool:
        """Whether the location is the mean itself. If not, a full Newton step can overshoot."""
        probe = torch.tensor([-2.0, 2.0])
        same = torch.allclose(self.moments(probe)[0].diff(), probe.diff(), atol=1e-3)
        return same and self.exact is None

    def mean(self, values: Tensor) -> Tensor:
        return values @ self.weight / self.weight.sum()

    def _locate(self, mean: Tensor) -> float:
        grid = torch.linspace(-20, 20, 4001)
        return float(grid[(self.moments(grid)[0] - mean).abs().nan_to_num(torch.inf).argmin()])

    @cached_property
    def centre(self) -> float:
        """The constant location whose mean is the response's."""
        return self._locate(self.mean(self.response))

    @cached_property
    def unit(self) -> float:
        """The step in location that priors are stated in: a standard deviation of the response,
        or at most 1 on a log scale; on a logit scale, that of the logistic distribution."""
        if self.step:
            return self.step
        if self.bounded:
            return torch.pi / 3**0.5
        mean = self.mean(self.response)
        step = self._locate(mean + self.mean((self.response - mean).square()).sqrt()) - self.centre
        return min(max(step, 0.01), 1.0)

    @cached_property
    def untied(self) -> int:
        """How many rows lack the commonest response, such as zero."""
        if self.events is not None:
            return self.events
        return len(self.response) - int(self.response.unique(return_counts=True)[1].max())

    @cached_property
    def plain_dispersion(self) -> float:
        """Around a constant location."""
        residual = self.linearise(torch.full_like(self.response, self.centre))[0]
        return float(self.mean(residual.square()))

    def linearise(self, location: Tensor) -> tuple[Tensor, Tensor]:
        """Pearson residuals at `location`, and how fast each falls as the location rises."""
        if self.exact:
            return self.exact(location)
        with torch.enable_grad():
            location = location.detach().requires_grad_()
            mean, variance = self.moments(location)
            (slope,) = torch.autograd.grad(mean.sum(), location)
        deviation = (variance.detach().clamp_min(1e-20).sqrt() * self.noise).clamp_min(1e-3)
        return (self.response - mean.detach()) / deviation, slope / deviation
