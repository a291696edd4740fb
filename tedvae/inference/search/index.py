"""A single index: one combination of the inputs, bent by a curve of each arm's own."""

from dataclasses import replace

import torch
from torch import Tensor

from tedvae.inference.search.families import Family
from tedvae.inference.search.problem import Problem
from tedvae.model.features import VERSIONS, Index


def fit_index(
    problem: Problem, inputs: list[int], target: Tensor, gain: Tensor
) -> tuple[Index, float]:
    """The index that best explains `target` over `gain`, and the dispersion that it leaves.

    The direction's weights have a Student-t prior, so few inputs make it up. The dispersion is
    infinite where the data does not fix the direction: its posterior is then far from normal.
    """
    values, coding, count = problem.sources[inputs], problem.coding, len(inputs)
    curves = torch.zeros(len(coding), 4)
    curves[0, 0] = 0.5
    knots = torch.tensor([[-2.5], [0.0], [2.5]])
    index = Index(
        VERSIONS * torch.tensor(inputs), torch.zeros(count), torch.zeros(()), knots, curves
    )
    by_arm = ((problem.contrasts.T * problem.contrast_scale.square()) @ problem.contrasts).inverse()
    of_curves = torch.kron(by_arm.contiguous(), torch.tensor([0.1, 3, 15, 15, 15]).diag())
    variance, dispersion = torch.full((count,), 1 / count), 1.0
    for step in range(12):  # Gauss-Newton
        bends, slopes = index.bends(problem.versions)
        slope, line = (slopes * coding).sum(0), bends[0]
        shapes = (coding[:, None] * torch.cat([coding[:1], bends])).flatten(0, 1)
        design = (torch.cat([values * slope, shapes]) * gain).double()
        response = (target + slope * line * gain).double()
        prior = torch.block_diag((1 / variance).diag(), of_curves)
        gram, pull = design @ design.T / dispersion, design @ response / dispersion
        if step:  # one precise observation says that the index keeps unit variance
            along = torch.cat([values @ line / len(line), torch.zeros(len(shapes))]).double()
            gram, pull = gram + 1e5 * along.outer(along), pull + 1e5 * along
        covariance = (gram + prior).inverse()
        mean = covariance @ pull
        spare = float(problem.weight.sum() - len(mean) + (covariance * prior).sum())
        dispersion = max(float((response - mean @ design).square().sum()) / max(spare, 1), 1e-5)
        direction = mean[:count].float()
        if step > 2:
            variance = (
                (direction.square() + covariance.diagonal()[:count].float()) + 0.1 / count
            ) / (1 + 0.1)
        curves = mean[count:].float().view(len(coding), -1)[:, 1:] if step else index.curves
        index = index._replace(
            direction=direction / (direction @ values).std().add(1e-9), curves=curves
        )
    determined = float((slope * gain).square().sum()) > 4 * count * dispersion
    return index, dispersion if determined else torch.inf


def index_families(problem: Problem, index: Index) -> dict[str, Family]:
    """The curves, and for each output the doubt about the direction."""
    bends, count = index.curves.shape[1], len(index.reads)
    found = {"line": Family.of(problem, index, 0.3, features=slice(0, 1))}
    found["bends"] = Family.of(problem, index, 0.3, features=slice(1, bends))
    for output in range(len(index.curves)):
        span = slice(bends + output * count, bends + (output + 1) * count)
        family = Family.of(problem, index, 1e-3, [output], span)
        found[f"direction {output}"] = replace(
            family, variance=family.variance.clamp_max(0.01 / count)
        )
    return found
