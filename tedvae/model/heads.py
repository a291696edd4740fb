"""p(t | z_t, z_c) and p(y | t, z_c, z_y)."""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from tedvae.likelihoods import Likelihood
from tedvae.model.encoders import Frame, NoFrame
from tedvae.model.hidden.belief import Belief
from tedvae.model.layers import join
from tedvae.model.scores import Scores
from tedvae.model.sites import Sites
from tedvae.treatments import Known, Treatment

MISSED = "missed_confounding"  # the site that goes with the treatment, but is not caused by it


class Route(NamedTuple):
    """Where a head finds one regression's scores, and the factors behind them, in its input."""

    scores: Scores
    residual: slice
    factors: list[int]


class Units(NamedTuple):
    """What 1 in the model's own numbers is in each of the named sites."""

    average_effect: float
    heterogeneity: float
    noise: float


class Head(nn.Module):
    """Scores that two blocks hold give the first raw outputs of a likelihood, and `network`, which
    sees the dimensions `reads`, adds to the last of those that vary by row."""

    offsets: Tensor
    typical: Tensor

    def __init__(
        self,
        likelihood: Likelihood,
        frames: Sequence[Frame | NoFrame],
        network: nn.Module | None,
        routes: Sequence[Route] = (),
        reads: list[int] | slice = slice(None),
        points: bool = True,
    ):
        """With `points`, the raw outputs that do not vary are parameters; else they are sites."""
        super().__init__()
        self.likelihood, self.network, self.reads = likelihood, network, reads
        self.frames = list(frames)  # the encoders own them
        self.routes, self.scores = routes, nn.ModuleList(route.scores for route in routes)
        count = likelihood.constant * points
        self.constants = nn.Parameter(torch.zeros(count)) if count else None
        self.register_buffer("offsets", torch.zeros(likelihood.varying))  # set before training
        self.register_buffer("typical", torch.zeros(()))  # stands in for a missing value

    def read(self, sites: Sites, first: Tensor, second: Tensor) -> tuple[list[Tensor], Any]:
        """Each route's scores and the network's outputs, as (..., outputs, rows)."""
        z = join(self.frames[0].undo(first), self.frames[1].undo(second))
        scores = [
            scores.restore(sites, z[..., residual, :], z[..., factors, :])
            for scores, residual, factors in self.routes
        ]
        return scores, None if self.network is None else self.network(sites, z[..., self.reads, :])

    def base(self) -> list[Any]:
        constants = [0.0] * self.likelihood.constant if self.constants is None else self.constants
        return [*self.offsets, *constants]


class TreatmentHead(Head):
    known: Known | None = None  # in a randomised design, t follows these chances and not z

    def forward(
        self,
        sites: Sites,
        z_t: Tensor,
        z_c: Tensor,
        x: Tensor | None = None,
        hidden: Belief | None = None,
    ) -> Distribution:
        if self.known:
            logs = self.known(x).to(z_t).log() + z_t.new_zeros(*z_t.shape[:-1], 1)
            return self.likelihood(*(logs[..., 1:] - logs[..., :1]).unbind(-1))
        scores, learned = self.read(sites, z_t, z_c)
        varying = reduce(add, scores + ([] if learned is None else [learned])).unbind(-2)
        base = self.base()
        raw = [*map(add, varying, base, strict=False), *base[len(varying) :]]
        return hidden.treatment(self.likelihood, raw) if hidden else self.likelihood(*raw)


class OutcomeHead(Head):
    """location = prognosis + coding(t) · (average_effect + heterogeneity * responsiveness)

    The site "missed_confounding" adds to the average effect here, and predictions of effects set
    it to zero. A network has instead a set of outputs for each basis function of the treatment.
    """

    coding: Tensor
    columns = slice(0)  # those of x that the likelihood reads

    def __init__(
        self, treatment: Treatment, coding: Tensor, units: Units, *args: Any, **kwargs: Any
    ):
        super().__init__(*args, **kwargs)
        self.treatment, self.units, self.noise = treatment, units, self.likelihood.noise
        self.register_buffer("coding", coding, persistent=False)

    def forward(
        self,
        sites: Sites,
        z_c: Tensor,
        z_y: Tensor,
        t: Tensor,
        offset: Any = 0.0,
        x: Tensor | None = None,
        hidden: Belief | None = None,
    ) -> Distribution:
        return self.given(self.raw(sites, z_c, z_y, t, offset, hidden), x)

    def given(self, raw: Sequence[Tensor], x: Tensor | None = None) -> Distribution:
        """That of the rows `x` as they were observed. Without them, that which effects are of:
        per unit of exposure, or per trial."""
        return self.likelihood.given(raw, None if x is None else x[:, self.columns])

    def raw(
        self,
        sites: Sites,
        z_c: Tensor,
        z_y: Tensor,
        t: Tensor,
        offset: Any,
        hidden: Belief | None = None,
    ) -> list[Tensor]:
        """The likelihood's arguments."""
        return self.combine(sites, *self.read(sites, z_c, z_y), t, offset, hidden)

    def combine(
        self,
        sites: Sites,
        scores: list[Tensor],
        learned: Any,
        t: Tensor,
        offset: Any,
        hidden: Belief | None = None,
    ) -> list[Tensor]:
        """The same, from what `read` gives."""
        basis = self.treatment.basis(torch.atleast_1d(t).nan_to_num())
        coded, raw = (basis @ self.coding.T).unbind(-1), self._base(sites)
        raw[0] = raw[0] + offset
        if scores:
            prognosis, *responsiveness = scores[0].unbind(-2)
            size = sites["heterogeneity"] / self.units.heterogeneity
            raw[0] = raw[0] + prognosis
            for code, average, own in zip(
                coded[1:], self._averages(sites), responsiveness, strict=True
            ):
                raw[0] = torch.addcmul(raw[0], code, torch.addcmul(average, size, own))
        for log_noise in scores[1:]:
            raw[1] = raw[1] + _mixed(log_noise.unbind(-2), coded)
        if learned is not None:
            parts = learned.split(self.treatment.size, -2)
            for place, part in enumerate(parts, self.likelihood.varying - len(parts)):
                raw[place] = raw[place] + _mixed(part.unbind(-2), basis.unbind(-1))
        if "by_treatment" in sites:
            parts = sites["by_treatment"].split(len(coded) - 1, -1)
            for place, part in enumerate(parts, len(raw) - len(parts)):
                raw[place] = raw[place] + _mixed(part.unbind(-1), coded[1:])
        if hidden:
            raw[0] = hidden.location(self.likelihood, raw[0], coded)
            if self.noise is not None:
                raw[self.noise] = ((2 * raw[self.noise]).exp() + hidden.doubt(coded)).log() / 2
        return raw

    def _averages(self, sites: Sites) -> list[Tensor]:
        average = sites["average_effect"]
        if MISSED in sites:
            average = average + sites[MISSED].squeeze(-1)
        average = average / self.units.average_effect
        curve = sites["dose_curve"].unbind(-1) if "dose_curve" in sites else ()
        return [*(average.unbind(-1) if self.treatment.effects > 1 else [average]), *curve]

    def _base(self, sites: Sites) -> list[Any]:
        raw = self.base()
        if self.noise is not None and "noise" in sites:
            raw[self.noise] = raw[self.noise] + (sites["noise"] / self.units.noise).log()
        if "shape" in sites:
            places = (j for j in range(self.likelihood.varying, len(raw)) if j != self.noise)
            for place, value in zip(places, sites["shape"].unbind(-1), strict=True):
                raw[place] = raw[place] + value
        return raw


def _mixed(parts: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    return reduce(add, map(mul, parts, weights, strict=False))
