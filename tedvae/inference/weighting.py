"""How much each row counts, given sampling weights and clusters."""

import torch
from torch import Tensor

from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.treatments import Treatment

MOST_ROWS = 100_000


def row_weight(weight: Tensor) -> float:
    """The factor that makes weights sum to the rows that they are worth (Kish 1965)."""
    return float(weight.double().sum() / weight.double().square().sum())


def design_effect(read: Inputs, rows: Rows, clusters: Tensor, treatment: Treatment) -> float:
    """How much clustering inflates the variance of an effect, and of its slopes on the inputs."""
    # Of a large table, take some whole clusters.
    every = min(len(clusters) // MOST_ROWS, int(clusters.max()) // 50) + 1
    usable = rows.complete & (clusters % every == 0)
    inputs, y = read(rows.x[usable])[:100].double(), rows.y[usable].double()
    basis, clusters = treatment.basis(rows.t[usable]).T.double(), clusters[usable]

    def residual(values: Tensor, design: Tensor) -> Tensor:
        gram = design @ design.T + 1e-3 * torch.eye(len(design))
        return values - torch.linalg.solve(gram, design @ values.T).T @ design

    error = residual(y[None], torch.cat([inputs, basis])) * rows.weight[usable]
    exposure = residual(basis[1:], torch.cat([inputs, basis.sum(0, keepdim=True)]))

    def inflation(scores: Tensor) -> float:
        sums = scores.new_zeros(len(scores), int(clusters.max()) + 1).index_add(1, clusters, scores)
        return float((sums.square().sum(1) / scores.square().sum(1)).nanmean())

    return max(1.0, inflation(exposure * error), inflation(exposure.sum(0) * inputs * error))
