"""Gaussian processes for the prognosis and the effects, with a length scale for each source."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.adam import Adam
from tedvae.inference.search.families import Family
from tedvae.inference.search.problem import Problem
from tedvae.model.features import Smooth, distances, matern, squash

SMOOTH = ("smooth prognosis", "smooth effect")
BATCH = 500  # rows in each exact evaluation of the evidence
POINTS = 300  # the most inducing points of the prognosis, for a few thousand rows


class Kernels(NamedTuple):
    """Logarithms. The first of each pair is the prognosis's, and the second the effects'."""

    sharpness: Tensor  # (2, sources, 1): inverse length scales
    size: Tensor  # (2,): standard deviations, in units
    slope: Tensor  # (2,): the same, of a linear part
    noise: Tensor  # multiplies the noise's standard deviation
    reads: Tensor  # the rows of the versions; not a logarithm

    @classmethod
    def first(cls, reads: Tensor) -> Kernels:
        sharpness = torch.full((2, len(reads), 1), 1.5 / len(reads) ** 0.5).log()
        sizes = torch.tensor([0.7, 0.3]).log()
        return cls(sharpness, sizes, sizes - 1, torch.zeros(()), reads)

    def log_prior(self) -> Tensor:
        """Its mode is at zero, so what is not needed vanishes. Effects are expected to be smaller
        than the prognosis, and to read fewer sources."""
        sharpness = self.sharpness.exp()
        in_use = (10 * sharpness).log1p().sum((1, 2))
        return (
            -sharpness.sum() / 2
            - in_use @ torch.tensor([0.5, 1.0])
            - self.size.exp() @ torch.tensor([0.5, 8.0])
        )


def learn_kernels(
    problem: Problem,
    target: Tensor,
    gain: Tensor,
    kernels: Kernels,
    steps: int,
    rng: np.random.Generator,
) -> Kernels:
    """Climb the evidence of random batches. `target` is `gain` times a function, plus noise."""
    places, gain = squash(problem.versions[kernels.reads]), gain * problem.unit
    coding = problem.contrasts[1:] @ problem.coding * problem.contrast_scale[1:, None]
    coding = coding - problem.mean(coding)[:, None]
    coding = coding / (2 * problem.mean(coding.square().sum(0)).sqrt())
    kernels = Kernels(*(part.clone().requires_grad_(part.is_floating_point()) for part in kernels))
    optimiser = Adam(list(kernels[:4]), (0.8, 0.95))
    for step in range(steps):
        optimiser.rate = 0.2 * min(1, 2.5 * (1 - step / steps))
        rows = torch.as_tensor(rng.choice(len(target), min(BATCH, len(target)), replace=False))
        slope = _evidence_slope(kernels, places[:, rows], coding[:, rows], target[rows], gain[rows])
        with torch.enable_grad():
            (-slope - kernels.log_prior() * len(rows) / len(target)).backward()
        optimiser()
    return Kernels(*(part.detach() for part in kernels))


def _evidence_slope(
    kernels: Kernels, places: Tensor, coding: Tensor, target: Tensor, gain: Tensor
) -> Tensor:
    """A cheap function of `kernels` with the gradient of the log evidence.

    Autograd through the kernel matrices themselves took three times as long.
    """
    scaled = places * kernels.sharpness.exp()
    sizes, slopes, noise = ((2 * part).exp() for part in kernels[1:4])
    masks = [torch.outer(gain, gain), (coding * gain).T @ (coding * gain)]
    linear = places.T @ places / len(places)
    covariance, parts = torch.eye(len(target)).mul_(noise), []
    for own, size, slope, mask in zip(scaled, sizes, slopes, masks, strict=True):
        distance = distances(own, own)
        decay = (-distance).exp_()
        fall = (distance + 1).mul_(decay)  # -6 times the derivative by the squared distance
        correlation = torch.addcmul(fall, distance.square_(), decay, value=1 / 3)
        covariance.addcmul_(mask, (linear * slope).add_(correlation, alpha=float(size)).add_(1))
        parts.append((correlation, fall))
    covariance.diagonal().mul_(1 + 2e-5)  # keeps it positive definite after rounding
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
    weights = inverse @ target
    change = inverse.addr_(weights, weights, beta=-0.5, alpha=0.5)  # by each covariance

    with torch.enable_grad():
        total = change.trace() * (2 * kernels.noise).exp()
        for side, (correlation, fall) in enumerate(parts):
            own = masks[side].mul_(change)
            total = total + own.flatten() @ correlation.flatten() * (2 * kernels.size[side]).exp()
            total = total + own.flatten() @ linear.flatten() * (2 * kernels.slope[side]).exp()
            fall *= own
            by_source = places.square() @ fall.sum(1) - (places @ fall * places).sum(1)
            squares = (2 * kernels.sharpness[side, :, 0]).exp()
            total = total - sizes[side] / 3 * by_source @ squares
    return total


def smooth_families(
    problem: Problem, kernels: Kernels, gain: Tensor, rng: np.random.Generator
) -> dict[str, Family]:
    outputs, found = list(range(len(problem.coding))), {}
    most = int(POINTS * max(len(gain) / 5000, 1) ** 0.25)
    for side, name in enumerate(SMOOTH):
        own = outputs[1:] if side else [0]
        sharpness, size = kernels.sharpness[side].exp(), kernels.size[side].exp() * problem.unit
        kept = sharpness[:, 0] > sharpness.max() / 30
        reads, sharpness = kernels.reads[kept], sharpness[kept]
        # What the points leave out should be worth less than one degree of freedom.
        enough = float(1 / (size * gain / kernels.noise.exp()).square().sum())
        count = max(most // (len(own) + side), 16)
        rows = torch.as_tensor(rng.permutation(len(gain))[: 6 * most])
        places = squash(problem.versions[reads][:, rows]) * sharpness
        points, mixing = _inducing_points(places, count, enough, rng)
        family = Family.of(problem, Smooth(reads, sharpness, points, mixing), outputs=own)
        assert family.expected is not None
        share = (family.expected / family.expected.max()).square()
        variance = size.double() ** 2 * share / (1 + side * (len(own) > 1))
        found[name] = replace(family, variance=variance)
    return found


def _inducing_points(
    places: Tensor, most: int, enough: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Points drawn by the variance that earlier ones leave (Chen et al. 2022), and the inverse
    root of their correlation.

    Each is the mean of a row and its neighbours, so that a saved fit gives no row away.
    """
    places, points = places.double(), places[:, :0].double()
    explained, root = places[:0], places.new_zeros(0, 0)
    while points.shape[1] < most:
        left = (1 - explained.square().sum(0)).clamp_min(1e-12).numpy()
        if points.shape[1] >= 16 and left.mean() < max(enough, 2e-5):
            break
        rows = np.unique(rng.choice(len(left), 16, p=left / left.sum()))
        new = places[:, distances(places[:, rows], places).topk(5, largest=False).indices].mean(-1)
        overlap = torch.linalg.solve_triangular(root, matern(distances(points, new)), upper=False).T
        own = matern(distances(new, new)) - overlap @ overlap.T + 1e-5 * torch.eye(len(rows))
        corner, block = (
            torch.linalg.cholesky(own),
            matern(distances(new, places)) - overlap @ explained,
        )
        explained = torch.cat(
            [explained, torch.linalg.solve_triangular(corner, block, upper=False)]
        )
        root = torch.block_diag(root, corner)
        root[-len(rows) :, : -len(rows)] = overlap
        points = torch.cat([points, new], 1)
    mixing = torch.linalg.solve_triangular(root, torch.eye(len(root)).double(), upper=False)
    return points.float(), mixing.float()
