"""Scores: what the terms of a regression add, beyond the part that the factors carry."""

from typing import Any

import torch
from torch import Tensor, nn

from tedvae.inference.search.regression import Regression
from tedvae.model.features import BENDS, bends
from tedvae.model.weights import Layout, Part


class Buffers(nn.Module):
    """Moves a named tuple of tensors between devices with the module that holds it."""

    def __init__(self, tensors: Any):
        super().__init__()
        self.kind = type(tensors)
        for name, tensor in zip(tensors._fields, tensors, strict=True):
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return self.kind(*self._buffers.values())(values)


class Scores(nn.Module):
    """One score per basis function of the treatment, and one more if there is an index.

    An encoder passes on only the residual of each score, after its regression on the factors. The
    head adds the rest back from z. So a score repeats nothing that another block holds.
    """

    limits: Tensor
    root: Tensor
    slots: Tensor
    contrasts: Tensor
    projection: Tensor
    spread: Tensor

    def __init__(self, layout: Layout, regression: Regression, factors: int, sampled: float):
        """`sampled` is the share of the rows that the start saw."""
        super().__init__()
        products, self.arms, _ = regression.root.shape
        self.indexed = int(regression.indexed)
        self.size = self.arms + bool(self.indexed)
        self.centre = float(regression.centre)
        self.terms = Buffers(regression.terms)
        features = regression.limits.shape[1]
        stride = 1.0 if sampled == 1 else 2.0
        self.span = layout.reserve(
            Part(regression.mean, sampled**0.5, stride, regression.shared, regression.own)
        )
        slots = regression.picks[..., None] == torch.arange(features - products)
        self.register_buffer("slots", slots.float(), persistent=False)
        self.register_buffer("contrasts", regression.contrasts.mT, persistent=False)
        self.register_buffer("limits", regression.limits, persistent=False)
        self.register_buffer("root", regression.root.permute(1, 2, 0).clone(), persistent=False)
        self.register_buffer("projection", torch.zeros(features, factors + 1))
        self.register_buffer("spread", torch.ones(self.size, 1))

    def features(self, versions: Tensor) -> Tensor:
        return self.terms(versions).clamp_(*self.limits)

    def coefficients(self, w: Tensor) -> tuple[Tensor, Tensor]:
        """(..., scores, features), and the index's curves, (..., basis, BENDS)."""
        wide, chosen = w[..., self.span].split([self.root[0].numel(), self.slots.shape[1]], -1)
        wide = (self.root * wide.unflatten(-1, self.root.shape[1:])).sum(-2)
        chosen = (self.contrasts * chosen) @ self.slots
        if not self.indexed:
            return torch.cat([wide, chosen], -1), wide[..., :0]
        plain, direction, curve = wide.tensor_split([-BENDS - self.indexed, -BENDS], -1)
        gap = wide.new_zeros(*wide.shape[:-1], self.indexed + BENDS)
        index = nn.functional.pad(
            direction[..., :1, :], (plain.shape[-1], BENDS + chosen.shape[-1])
        )
        return torch.cat([torch.cat([plain, gap, chosen], -1), index], -2), curve

    def residual(self, w: Tensor, versions: Tensor, factors: Tensor) -> Tensor:
        """The encoder's half: (..., scores, rows), of about unit variance."""
        explained = torch.addmm(self.projection[:, -1:], self.projection[:, :-1], factors)
        return (self.coefficients(w)[0] / self.spread) @ (self.features(versions) - explained)

    def restore(self, w: Tensor, residual: Tensor, factors: Tensor) -> Tensor:
        """The head's half: the location under each basis function, (..., basis, rows)."""
        coefficients, curve = self.coefficients(w)
        route = coefficients @ self.projection
        scores = torch.addcmul(route[..., :-1] @ factors + route[..., -1:], residual, self.spread)
        if self.indexed:
            scores = scores[..., :-1, :] + curve @ bends(scores[..., -1, :])
        return scores + self.centre

    def calibrate(self, w: Tensor, versions: Tensor, factors: Tensor) -> None:
        """Regress the features on the factors, and measure what the scores have left."""
        design = torch.cat([factors, factors.new_ones(1, factors.shape[1])]).double()
        gram = design @ design.T + 1e-6 * design.shape[1] * torch.eye(len(design))
        self.projection.copy_(
            torch.linalg.solve(gram, design @ self.features(versions).double().T).T
        )
        left = self.residual(w, versions, factors).square().mean(-1).flatten(0, -2).mean(0)
        self.spread *= left.sqrt().clamp_min(1e-3)[:, None]
