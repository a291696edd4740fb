"""q(h | x) as weighted draws, and the distributions of t and y that it implies."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import Distribution

from tedvae.distributions import SCALAR, Derived
from tedvae.likelihoods import Likelihood, Ordinal
from tedvae.model.hidden.measurement import AFFECTING, ASSIGNING, Draws
from tedvae.model.hidden.warps import Warped
from tedvae.model.sites import Sites


class Mixed(Derived):
    """`each` has a last batch axis of draws, which are mixed with the given log weights."""

    def __init__(self, each: Any, log_weights: Tensor):
        self.each, self.log_weights = each, log_weights
        super().__init__(torch.broadcast_shapes(each.batch_shape, log_weights.shape)[:-1])

    support = property(lambda self: self.each.support)

    @property
    def probs(self) -> Tensor:
        if self.each.probs.dim() > len(self.each.batch_shape):
            return (self.each.probs * self.log_weights.exp()[..., None]).sum(-2)
        return self.mean

    @property
    def mean(self) -> Tensor:
        return (self.each.mean * self.log_weights.exp()).sum(-1)

    @property
    def variance(self) -> Tensor:
        squares = self.each.variance + (self.each.mean - self.mean[..., None]).square()
        return (squares * self.log_weights.exp()).sum(-1)

    def sample(self, sample_shape: Any = SCALAR) -> Tensor:
        shape = (*sample_shape, *self.batch_shape, self.log_weights.shape[-1])
        chosen = dist.Categorical(logits=self.log_weights.expand(shape)).sample()
        return self.each.expand(shape).sample().gather(-1, chosen[..., None])[..., 0]

    def joint(self, value: Tensor) -> Tensor:
        return self.log_weights + self.each.log_prob(value[..., None])

    def log_prob(self, value: Tensor) -> Tensor:
        return self.joint(value).logsumexp(-1)


def _weighted(weights: Tensor, features: Tensor) -> Tensor:
    """(..., outputs, features) and (..., features, draws) give (..., outputs, draws)."""
    return torch.einsum("...of,...fl->...ol", weights, features)


class Belief(Messenger):
    """What is known of some rows' factors.

    As a context it learns from the site "t". An intervention leaves that site its natural value,
    so an imposed treatment says nothing about the factors.
    """

    def __init__(self, sites: Sites, draws: Draws, log_weights: Tensor, dose: Warped | None = None):
        self.sites, self.draws, self.log_weights, self.dose = sites, draws, log_weights, dose

    def _pyro_post_sample(self, message: Any) -> None:
        if message["name"] == "t":
            self.log_weights = self.given(message["fn"], message["value"]).log_weights

    def given(self, treatment: Any, t: Tensor) -> Belief:
        """After seeing `t`, whose distribution is `treatment`. NaN tells nothing."""
        while not isinstance(treatment, Mixed):
            treatment = getattr(treatment, "base_dist", None) or treatment.base
        joint = treatment.joint(t.nan_to_num()).log_softmax(-1)
        log_weights = joint.where(~t.isnan()[..., None], self.log_weights)
        return Belief(self.sites, self.draws, log_weights, self.dose)

    def mean(self, values: Tensor) -> Tensor:
        """Of `values` that are (..., rows, any, draws)."""
        return torch.einsum("...vl,...l->...v", values, self.log_weights.exp())

    def treatment(self, likelihood: Likelihood, raw: Sequence[Tensor]) -> Distribution:
        """p(t | x). `raw` holds the likelihood's arguments as the other covariates give them.

        Those average over the factors, which flattens them; a gain undoes that.
        """
        if self.dose:
            likelihood, raw = self.dose, [self.dose.score(raw[0])]
        count, features = likelihood.varying, self.draws.features
        sizes = [count * (2 + features.shape[-2]), likelihood.constant]
        varying, constants = self.sites[ASSIGNING].split(sizes, -1)
        shift, gain, weights = varying.unflatten(-1, (count, -1)).split(
            [1, 1, features.shape[-2]], -1
        )
        own = torch.stack(torch.broadcast_tensors(*raw[:count]), -1)[..., None]
        each = (shift + gain * own + _weighted(weights, features)).unbind(-2)
        return Mixed(likelihood(*each, *constants[..., None, :].unbind(-1)), self.log_weights)

    def weights(self) -> Tensor:
        """(..., outputs, features): of the factors' part of the prognosis, then of each effect."""
        return self.sites[AFFECTING].unflatten(-1, (-1, self.draws.features.shape[-2]))

    def _added(self, coded: Sequence[Tensor]) -> Tensor:
        """(..., rows, draws): what each draw of the factors adds to the location."""
        curves = _weighted(self.weights(), self.draws.features).unbind(-2)
        return reduce(
            add, (one * code[..., None] for one, code in zip(curves, coded, strict=False))
        )

    @torch.no_grad()
    def doubt(self, coded: Sequence[Tensor]) -> Tensor:
        """The variance of the location over the factors. It adds to the noise, and like the noise
        it weighs the rows but teaches the curves nothing."""
        added, weights = self._added(coded), self.log_weights.exp()
        return ((added - (added * weights).sum(-1, keepdim=True)).square() * weights).sum(-1)

    def location(self, likelihood: Likelihood, own: Tensor, coded: Sequence[Tensor]) -> Tensor:
        """The location at which y has its mean over the factors, whose curves add to `own`.

        Only that mean is taken from the factors. If the shape of the noise came from them too, a
        skewed outcome would pull them away from their proxies.
        """
        # An ordinal outcome's location is the mean of the scale behind its grades.
        if likelihood.units == "standardised" or isinstance(likelihood, Ordinal):
            means = (self.weights() * self.mean(self.draws.features)[..., None, :]).sum(-1)
            return own + sum(map(torch.mul, means.unbind(-1), coded, strict=False))
        added = self._added(coded)
        if not likelihood.bounded:
            return own + (self.log_weights + added).logsumexp(-1)
        chances = (own[..., None] + added).sigmoid()
        return (chances * self.log_weights.exp()).sum(-1).logit(1e-6)
