"""Which factors and scores each block holds."""

import torch
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.inference.search import roles
from tedvae.inference.search.factors import measurement_errors
from tedvae.model.features import VERSIONS, Sources, compress
from tedvae.model.structure import Blocks


def fill(
    found: Sources, versions: Tensor, direct: Tensor, link: Tensor, rows: Rows, room: list[int]
) -> Blocks:
    """Give each block the sources of its role, the strongest first, as far as its `room` goes.

    `direct` holds each source's own links, and `link` those through a factor too.
    """
    sources, shared, role = versions[::VERSIONS], found.factors, roles.assign(link)
    count, linked = shared.shape[1], len(role)
    wanted = direct.amax(0) > 0.5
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
    standardise = (
        torch.eye(len(chosen)) / (values.square().mean(1) - values.mean(1) ** 2 + 1e-9).sqrt()
    )
    # The model has z_t independent of z_c, so the instruments give up what they share with it.
    instruments, confounders = block[chosen] == 0, block[chosen] == 1
    if instruments.any() and confounders.any():
        covariance = torch.cov(standardise @ values)
        within = covariance[confounders][:, confounders] + 0.01 * torch.eye(int(confounders.sum()))
        overlap = torch.linalg.solve(within, covariance[confounders][:, instruments]).T
        standardise[instruments] -= overlap.where(overlap.abs() > 0.1, 0) @ standardise[confounders]

    reads = torch.zeros(linked, len(sources), VERSIONS)
    reads[:count, :count, 0] = torch.eye(count)
    reads[count:, :count, 0], reads[count:, :count, 1] = (
        shared * ~found.tailed.T,
        shared * found.tailed.T,
    )
    intercept = -standardise @ values.mean(1, keepdim=True)
    loadings = torch.cat([standardise @ reads[chosen].flatten(1), intercept], 1)
    return Blocks(loadings, block[chosen], chosen, measurement_errors(found, versions)[chosen])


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
