"""The regressions of format 1, as features and one normal posterior of their coefficients.

Each member had terms of its own, and normal weights. Pooling the members keeps the mean and the
variance of every row's location.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from tedvae.inference.search.summaries import arrange
from tedvae.model.features import VERSIONS, Basis, Index, Terms
from tedvae.model.structure import Gaussian, Regression
from tedvae.storage.format_1.stream import Normals

BENDS, KNOTS = 4, (-2.5, 0.0, 2.5)


class Pooled(NamedTuple):
    basis: Basis
    mean: Tensor  # (outputs, features)
    root: Tensor  # (any, outputs, features): the covariance is the sum of their outer products

    def mixed(self, matrix: Tensor) -> Pooled:
        """With `matrix` times the outputs."""
        return Pooled(self.basis, matrix @ self.mean, matrix @ self.root)

    def scaled(self, gain: Tensor) -> Pooled:
        return Pooled(self.basis, self.mean * gain, self.root * gain)


def reordered(rows: Tensor, sources: int) -> Tensor:
    """Its versions came kind by kind; ours come source by source."""
    return rows % sources * VERSIONS + rows // sources


def pool(old: Any, weights: Normals, moved: Tensor, sources: int, widen: float) -> Pooled:
    """`moved`, (features, versions + 1), is what training the factors added to each feature.

    `widen` multiplies the variance between members.
    """
    size, members = len(old.shared), len(weights.start)
    roots = torch.cat(
        [pad(old.shared, (0, 0, 0, old.own.shape[-1])).expand(members, -1, -1), old.own], -1
    )
    centre = weights.start + (roots @ weights.mean[..., None])[..., 0]
    # (members, 1 + any, weights): the mean, then a root of the covariance
    vectors = torch.cat([centre[:, None], roots.mT * weights.sd[..., None]], 1)

    products, outputs, _ = old.root.shape
    wide = torch.einsum(
        "pkj,mvjp->mvkp", old.root, vectors[..., :size].unflatten(-1, (outputs, products))
    )
    slots = (old.picks[..., None] == torch.arange(len(moved) - products)).float()
    chosen = torch.einsum("mvs,msk,msf->mvkf", vectors[..., size:], old.contrasts, slots)
    every = torch.cat([wide, chosen], -1)

    # Slopes on the versions that `moved` reads, and a constant, come after the old features.
    extra = moved[:, :-1].any(0).nonzero()[:, 0]
    moved, count = moved[:, [*extra.tolist(), -1]], int(old.indexed)
    shape = torch.tensor([[1.0, 0, -1e30, 1e30]] * len(extra) + [[0.0, 1, 1, 1]]).T[..., None]
    slopes = Terms(
        pad(reordered(extra, sources), (0, 1)), shape, torch.arange(len(extra) + 1)[None]
    )
    terms = Terms(
        reordered(old.terms.source, sources), old.terms.shape, old.terms.factors, old.limits
    )
    indexes, parts = [], []
    if count:
        turned, bent = (
            slice(products - BENDS - count, products - BENDS),
            slice(products - BENDS, products),
        )
        direction, curves = every[..., 0, turned].clone(), every[..., bent].clone()
        every[..., turned.start : bent.stop] = 0
        direction = torch.cat([direction, direction @ moved[turned]], -1)
        reads = torch.cat([terms.reads[terms.factors[0, turned]], slopes.reads[:-1]])
        typical = direction[:, 0].mean(0)
        knots = torch.tensor(KNOTS)[:, None]
        indexes = [Index(reads, typical[:-1], typical[-1], knots, curves[:, 0].mean(0))]
        direction[:, 0] -= typical  # to first order, around the mean direction
        parts = [
            curves,
            (torch.eye(outputs)[..., None] * direction[..., None, None, :-1]).flatten(-2),
        ]
    every = torch.cat([every, every @ moved, *parts], -1)
    mean = every[:, 0].mean(0)
    root = torch.cat([every[:, 1:].flatten(0, 1), (every[:, 0] - mean) * widen**0.5]) / members**0.5
    mean[:, len(moved) + len(extra)] += old.centre
    return Pooled(Basis([terms, slopes], [], indexes), mean, root)


def restate(
    pooled: Pooled, versions: Tensor, weight: Tensor, effects: bool
) -> tuple[Regression, Tensor, Tensor]:
    """A regression with one weight per coefficient, and the mean and the covariance of those
    weights. With `effects`, the intercepts of the outputs after the first follow them."""
    mean, root, values = pooled.mean.double(), pooled.root.double(), pooled.basis(versions)
    outputs, constant = len(mean), int((values == 1).all(1).nonzero()[0])
    centre, varies = (values @ (weight / weight.sum())).double(), (values != values[:, :1]).any(1)
    level, level_root = mean @ centre, root @ centre
    mean, root = mean * varies, root * varies
    mean[:, constant], root[..., constant] = level, level_root
    scale = (mean.square() + root.square().sum(0)).sqrt()
    wanted = scale > 0
    wanted[1:, constant] &= not effects
    output, feature = wanted.nonzero().T
    order = (output == 0).int().argsort(stable=True) if effects else torch.arange(len(output))
    output, feature = output[order], feature[order]
    scale, count = scale[output, feature], int((output > 0).sum()) * effects
    if count:  # the prior must be wider than the posterior in every direction
        scale[:count] *= torch.linalg.matrix_norm(
            root[:, output[:count], feature[:count]] / scale[:count], 2
        ).clamp_min(1)
    mean, root = mean[output, feature] / scale, root[:, output, feature] / scale
    if effects:
        mean, root = torch.cat([mean, level[1:]]), torch.cat([root, level_root[:, 1:]], 1)
    pattern = torch.eye(outputs)[output] * scale.float()[:, None]
    return arrange(pooled.basis, versions, weight, feature, pattern), mean, root.T @ root


def gaussian(mean: Tensor, covariance: Tensor, effects: int) -> Gaussian:
    """The start whose posterior, at a scale of 1, is this normal."""
    covariance = covariance + 1e-6 * covariance.diagonal().clamp_min(1e-6).diag()
    variance, rotation = torch.linalg.eigh(covariance[:effects, :effects])
    cross, turned = covariance[effects:, :effects] @ rotation, mean[:effects] @ rotation
    left = covariance[effects:, effects:] - cross / variance @ cross.T
    root = torch.linalg.cholesky(left.flip(0, 1)).flip(0, 1)
    coupling = -cross / variance
    parts = (
        rotation,
        (1 / variance - 1).clamp_min(0),
        turned / variance,
        coupling,
        mean[effects:] + coupling @ turned,
        root,
    )
    return Gaussian(*(part.float() for part in parts))
