"""Which factors and scores each block holds."""

from typing import NamedTuple

import torch
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.inference.search import roles
from tedvae.inference.search.roles import Structure
from tedvae.model.features import VERSIONS, compress


class Blocks(NamedTuple):
    """The factors of z_t, z_c and z_y, as linear maps of the versions of the sources."""

    loadings: Tensor  # (factors, versions + 1); the last column is the intercept
    block: Tensor  # 0, 1 or 2 for z_t, z_c or z_y
    source: Tensor  # the input or common factor that each factor is


def fill(structure: Structure, sources: Tensor, rows: Rows, room: list[int]) -> Blocks:
    """Give each block the sources of its role, the strongest first, as far as its `room` goes."""
    shared, role = structure.sources.factors, structure.roles
    count, linked = shared.shape[1], len(role)
    wanted = structure.direct.amax(0) > 0.5
    wanted[:count] &= ~shared[wanted[count:]].any(0)  # a proxy is held by its factor
    block = torch.tensor([-1, 0, 2, 1])[role].where(wanted, -1)
    # A factor is only as pure as what it reads.
    for factor, weights in enumerate(shared, count):
        if role[factor] == roles.INSTRUMENT and (role[:count][weights != 0] != role[factor]).any():
            block[factor] = 1 if wanted[factor] else -1
    for side in (0, 2):
        if room[side] == 0:
            block[block == side] = 1

    strength = link_strengths(sources[:linked], rows).amax(0)
    order = strength.argsort(descending=True, stable=True)
    chosen = torch.cat([order[block[order] == side][: room[side]] for side in range(3)])
    values = sources[chosen]
    standardise = torch.eye(len(chosen)) / (values.square().mean(1) - values.mean(1) ** 2).sqrt()
    # The model has z_t independent of z_c, so the instruments give up what they share with it.
    instruments, confounders = block[chosen] == 0, block[chosen] == 1
    if instruments.any() and confounders.any():
        covariance = torch.cov(standardise @ values)
        within = covariance[confounders][:, confounders] + 0.01 * torch.eye(int(confounders.sum()))
        overlap = torch.linalg.solve(within, covariance[confounders][:, instruments]).T
        standardise[instruments] -= overlap.where(overlap.abs() > 0.1, 0) @ standardise[confounders]

    reads = torch.zeros(linked, VERSIONS * len(sources))
    reads[:count, :count] = torch.eye(count)
    tailed = structure.sources.tailed.T
    reads[count:, :count] = shared * ~tailed
    reads[count:, len(sources) : len(sources) + count] = shared * tailed
    intercept = -standardise @ values.mean(1, keepdim=True)
    return Blocks(torch.cat([standardise @ reads[chosen], intercept], 1), block[chosen], chosen)


def link_strengths(sources: Tensor, rows: Rows) -> Tensor:
    """(2, sources): the size of each one's correlation with t, and with y given t."""
    t, y = rows.t[rows.complete], rows.y[rows.complete]
    levels = t.unique()
    arms = (t == levels[:, None]).float() if len(levels) <= 12 else torch.stack([t, t**2, t**0])
    values = torch.cat([compress(sources[:, rows.complete]), y[None]])

    def without(design: Tensor) -> Tensor:
        return values - torch.linalg.lstsq(design.T, values.T).solution.T @ design

    centred, left = without(torch.ones_like(t)[None]), without(arms)
    explained = 1 - left.square().sum(1) / centred.square().sum(1)
    partial = torch.cosine_similarity(left, left[-1], 1)
    return torch.stack([explained.clamp_min(0).sqrt(), partial.abs()])[:, :-1].nan_to_num()
