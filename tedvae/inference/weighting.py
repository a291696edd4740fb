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


def treatment_worth(rows: Rows, clusters: Tensor) -> float:
    """Where clusters were assigned whole, each is one piece of evidence about the assignment."""
    return len(clusters.unique()) / len(clusters) if _mixed_share(rows.t, clusters) < 0.1 else 1.0


def _mixed_share(t: Tensor, clusters: Tensor) -> float:
    """The share of rows whose cluster holds several treatments."""
    t, clusters = t[~t.isnan()], clusters[~t.isnan()]
    empty = t.new_zeros(int(clusters.max()) + 1)
    low, high = (
        empty.scatter_reduce(0, clusters, t, end, include_self=False) for end in ("amin", "amax")
    )
    return float((low < high)[clusters].float().mean())


def design_effect(read: Inputs, rows: Rows, clusters: Tensor, treatment: Treatment) -> float:
    """How much clustering inflates the variance of an effect, and of its slopes on the inputs."""
    # Of a large table, take some whole clusters.
    every = min(len(clusters) // MOST_ROWS, int(clusters.max()) // 50) + 1
    usable = rows.complete & (clusters % every == 0)
    inputs, y = read(rows.x[usable])[:100].double(), rows.y[usable].double()
    basis, clusters = treatment.basis(rows.t[usable]).T.double(), clusters[usable]

    if _mixed_share(rows.t[usable], clusters) >= 0.1:  # the model gives each cluster an intercept
        sizes = clusters.bincount()[clusters]
        inputs, y, basis = (
            part
            - part.new_zeros(*part.shape[:-1], int(clusters.max()) + 1).index_add(
                -1, clusters, part
            )[..., clusters]
            / sizes
            for part in (inputs, y, basis)
        )

    def residual(values: Tensor, design: Tensor) -> Tensor:
        gram = design @ design.T + 1e-3 * torch.eye(len(design))
        return values - torch.linalg.solve(gram, design @ values.T).T @ design

    error = residual(y[None], torch.cat([inputs, basis])) * rows.weight[usable]
    exposure = residual(basis[1:], torch.cat([inputs, torch.ones_like(y)[None]]))

    def inflation(scores: Tensor) -> float:
        sums = scores.new_zeros(len(scores), int(clusters.max()) + 1).index_add(1, clusters, scores)
        return float((sums.square().sum(1) / scores.square().sum(1)).nanmean())

    return max(1.0, inflation(exposure * error), inflation(exposure.sum(0) * inputs * error))
