"""What the covariates leave of a column, by a regression that owes nothing to the fit."""

import torch
from torch import Tensor

from tedvae.model.features import versions

MOST_FEATURES = 600


def residuals_on(inputs: Tensor, targets: Tensor) -> Tensor:
    """Leave-one-out residuals of ridge regressions of `targets`, (targets, rows), on the inputs."""
    paired = len(inputs) if len(inputs) <= 30 else 0
    first, second = torch.triu_indices(paired, paired, 1)
    curved = versions(inputs)[len(inputs) :] / 2
    design = torch.cat(
        [inputs, torch.cat([curved, inputs[first] * inputs[second] / 3])[:MOST_FEATURES]]
    )
    design, targets = (
        part.double() - part.double().mean(1, keepdim=True) for part in (design, targets)
    )
    values, vectors = torch.linalg.eigh(design @ design.T)
    rotated = vectors.T @ design
    shrink = 1 / (values + torch.logspace(0, 5, 11)[:, None, None])  # (penalties, 1, features)
    leverage = shrink @ rotated.square() + 1 / design.shape[1]
    residuals = (targets - (shrink * (targets @ rotated.T)) @ rotated) / (1 - leverage)
    return residuals[residuals.square().sum(-1).argmin(0), torch.arange(len(targets))]
