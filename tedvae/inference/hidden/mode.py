"""The normal approximation to a posterior whose likelihood is a sum over rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tedvae.model.sites import Sites

CHUNK_ROWS = 1024
PRECISE = 0.1  # posterior standard deviations

# From the sites' values and some of the rows, to one number for each of those rows.
ByRow = Callable[[Sites, slice], Tensor]


class Mode(NamedTuple):
    values: dict[str, Tensor]
    precision: Tensor  # of the values, side by side
    evidence: float  # the log marginal likelihood, by Laplace's method


def as_sites(flat: Tensor, like: Mapping[str, Tensor]) -> Sites:
    parts = flat.split([value.shape[-1] for value in like.values()], -1)
    return Sites(zip(like, parts, strict=True))


def chunks(count: int) -> list[slice]:
    return [slice(first, min(first + CHUNK_ROWS, count)) for first in range(0, count, CHUNK_ROWS)]


@torch.enable_grad()
def row_slopes(function: ByRow, values: Mapping[str, Tensor], count: int) -> tuple[Tensor, Tensor]:
    """Each row's result, and its gradient, (rows, values): every row gets a copy of the values."""
    flat, results, slopes = torch.cat(list(values.values())), [], []
    for rows in chunks(count):
        copies = flat.expand(rows.stop - rows.start, -1).clone().requires_grad_()
        results.append(function(as_sites(copies, values), rows))
        slopes.append(torch.autograd.grad(results[-1].sum(), copies)[0])
    return torch.cat(results).detach(), torch.cat(slopes)


def maximise(
    log_likelihood: ByRow,
    weight: Tensor,
    priors: Mapping[str, Tensor],
    start: Mapping[str, Tensor],
    learned: Sequence[Tensor] = (),
) -> Mode:
    """`priors` hold the means and the scales of normals. `learned` tensors move too, as points.

    The rows' gradients give the information (Berndt et al. 1974), in whose units L-BFGS runs.
    """
    centre, scale = torch.cat([priors[name] for name in start], 1).double()
    flat, weight = torch.cat(list(start.values())).double(), weight.double()
    stride, moved = float(weight.sum()) ** -0.5 * 2, np.inf  # about a learned tensor's error

    def information() -> tuple[Tensor, float]:
        each, slopes = row_slopes(log_likelihood, as_sites(flat.float(), start), len(weight))
        precision = (slopes.double().T * weight) @ slopes.double() + scale.pow(-2).diag()
        log_prior = -((flat - centre) / scale).square().sum() / 2 - scale.log().sum()
        return precision, float(each.double() @ weight + log_prior - precision.logdet() / 2)

    @torch.enable_grad()
    def loss(step: np.ndarray, root: Tensor, points: Tensor) -> tuple[float, np.ndarray]:
        own, others = torch.from_numpy(step).split([len(flat), len(points)])
        vector_to_parameters((points + stride * others).float(), learned)
        at = flat + root @ own
        total, slope = ((at - centre) / scale).square().sum() / 2, (at - centre) / scale**2
        slope = torch.cat([slope, torch.zeros_like(points)])
        for rows in chunks(len(weight)):
            leaf = at.float().requires_grad_()
            part = -log_likelihood(as_sites(leaf, start), rows).double() @ weight[rows]
            found = torch.autograd.grad(part, [leaf, *learned], materialize_grads=True)
            total, slope = total + part.detach(), slope + parameters_to_vector(found)
        slope = torch.cat([root.T @ slope[: len(flat)], stride * slope[len(flat) :]])
        return float(total.nan_to_num(1e30, 1e30)), slope.nan_to_num().numpy()

    for _ in range(6):
        precision, evidence = information()
        if moved < 3:  # standard deviations: the information has hardly changed
            break
        root = torch.linalg.cholesky(torch.linalg.inv(precision))
        points = parameters_to_vector([torch.zeros(0), *learned]).detach().double()
        options = {"maxiter": 12, "gtol": PRECISE, "ftol": 0.01 / (1 + abs(evidence))}
        zero = np.zeros(len(flat) + len(points))
        found = minimize(loss, zero, (root, points), "L-BFGS-B", jac=True, options=options)
        own, others = torch.from_numpy(found.x).split([len(flat), len(points)])
        vector_to_parameters((points + stride * others).float(), learned)
        flat, moved = flat + root @ own, 0 if found.success else float(np.linalg.norm(found.x))
    return Mode(as_sites(flat.float(), start), precision, evidence)
