"""Ridge regressions with a link, whose values for each row leave that row out."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tedvae.data.inputs import VALUE, Inputs
from tedvae.data.rows import known

PENALTIES = (0.25, 1e6)
CHUNK_CELLS = 2**22

# From the linear predictor to each row's slope and curvature of the log likelihood.
Derivatives = Callable[[Tensor], tuple[Tensor, Tensor]]


def features(inputs: Inputs, x: Tensor, extra: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """(features, rows), and each one's kind: a value, an indicator, a curvature or an `extra`."""
    values = torch.cat([inputs(p) for p in known(x).split(CHUNK_CELLS // len(inputs.code))], 1)
    amounts = inputs.code == VALUE
    kinds = [values[amounts], values[~amounts], (1 + values[amounts].square()).sqrt() * 2]
    kinds += [] if extra is None else [extra]
    return torch.cat(kinds), torch.repeat_interleave(torch.tensor([len(k) for k in kinds]))


def left_out(
    design: Tensor, groups: Tensor, weight: np.ndarray, derivatives: Derivatives
) -> Tensor:
    """The linear predictor on `design`, (features, rows).

    Each of the `groups` of features has the penalty that maximises the evidence (MacKay 1992).
    A row is left out by one Newton step (Rad and Maleki 2020).
    """
    w = torch.from_numpy(weight * weight.sum() / (weight @ weight)).float()  # Kish's count
    design = design - (design @ w / w.sum())[:, None]
    design = torch.cat([design.new_ones(1, len(w)), design])
    penalty, slopes = torch.ones(len(design)).double(), torch.zeros(len(design)).double()
    penalty[0] = 0.01  # the intercept is all but free
    linear = design.new_zeros(len(w))
    for _ in range(30):
        pull, bend = derivatives(linear)
        covariance = torch.linalg.inv(((design * (w * bend)) @ design.T).double() + penalty.diag())
        step = covariance @ ((design @ (w * pull)).double() - penalty * slopes)
        moved = (step.float() @ design).square().mean().sqrt()
        slopes += step / moved.clamp_min(1)  # under a log link, a long step overshoots
        linear = slopes.float() @ design
        if moved < 0.002:
            break
        for group in groups.unique():
            at = (groups == group).nonzero()[:, 0] + 1
            determined = (1 - penalty[at] * covariance.diagonal()[at]).sum()
            penalty[at] = (determined / (slopes[at].square().sum() + 1e-12)).clamp(*PENALTIES)
    pull, bend = derivatives(linear)
    reach = ((covariance.float() @ design) * design).sum(0) * w
    return linear - reach * pull / (1 - reach * bend).clamp_min(0.05)


def positive_mean(
    design: Tensor, groups: Tensor, weight: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The expectation of `values`, which are not negative, under a log link."""
    mean = np.average(values, weights=weight)
    variance = np.average((values / mean - 1) ** 2, weights=weight) + 1e-6
    ratio = torch.from_numpy(values / mean).float()

    def derivatives(log: Tensor) -> tuple[Tensor, Tensor]:
        expected = log.clamp(-10, 10).exp()
        return (ratio - expected) / variance, expected / variance

    return (
        left_out(design, groups, weight, derivatives).clamp(-10, 10).double().exp().numpy() * mean
    )
