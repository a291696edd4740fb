"""The priors of the measurement model's sites, and the values that fitting starts from."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.hidden.picture import Declared, Picture
from tedvae.likelihoods import Likelihood
from tedvae.model.hidden.factors import shape_count
from tedvae.model.hidden.prior import class_sizes

STATED = 1e-3  # the prior scale of what the user has stated
Arrays = dict[str, Tensor]  # by site


def normal(mean: Tensor, scale: Tensor | float) -> Tensor:
    return torch.stack([mean, torch.zeros_like(mean) + scale])


def of_measurement(picture: Picture, declared: Declared) -> tuple[Arrays, Arrays]:
    """Priors and first values. A stated reliability fixes a proxy's noise, or else its loading."""
    measurement, analysis, left, _ = picture
    proposal, loadings = measurement.proposal, torch.tensor(analysis.loadings).float()
    explained = (analysis.implied.diagonal() - analysis.noise).clip(1e-6) ** 0.5
    # Each line holds first values, then the prior's means and its scales.
    lines: dict[str, list[Tensor]] = {
        name: [] for name in ("loadings", "intercepts", "direct", "shapes")
    }
    for j, given in enumerate(declared.kinds):
        kind = measurement.warps.get(j, given)
        (centre, size), stated = proposal.moments[:, j], not np.isnan(declared.stated[j])
        intercept, slope = _line(kind, bool(proposal.logged[j]), centre, size * explained[j])
        slope /= float(explained[j])
        own, direct = slope * loadings[j, measurement.loads[j]], slope * proposal.direct[:, j]
        shape = torch.tensor([[0.0], [0.0], [1.0 if j in measurement.warps else 2.0]]).repeat(
            1, shape_count(kind)
        )
        if kind.noise is not None:
            noise = float(size * analysis.noise[j] ** 0.5)
            prior = [np.log(noise), STATED] if stated else [0, 2]
            shape[:, kind.noise - 1] = torch.tensor([np.log(noise), *prior])
        fixed = stated and kind.noise is None
        lines["loadings"].append(
            torch.cat([own[None], normal(own * fixed, STATED if fixed else 2.5)])
        )
        lines["intercepts"].append(torch.tensor([[intercept], [0.0], [3.0]]))
        lines["direct"].append(torch.cat([direct[None], normal(direct * 0, 2.5)]))
        lines["shapes"].append(shape)
    sites = {f"proxy_{name}": torch.cat(own, 1) for name, own in lines.items()}
    # A factor's slope on its own index is 1, and those on the earlier ones are as `left` says.
    earlier = (np.linalg.solve(left[:k, :k], left[:k, k]) for k in range(len(left)))
    slopes = torch.tensor([value for own in earlier for value in (1, *own)]).float()
    sites["factor_slopes"] = torch.cat([slopes[None], normal(slopes * 0, 1.0)])
    return {n: own[1:] for n, own in sites.items()}, {n: own[0] for n, own in sites.items()}


def _line(kind: Likelihood, logged: bool, mean: Tensor, spread: Tensor) -> tuple[float, float]:
    """The intercept and the slope with which a normal factor gives a proxy's expectation this
    `mean` and `spread`."""
    if kind.units == "standardised":
        return float(mean), float(spread)
    factor = torch.special.ndtri((torch.arange(41) + 0.5) / 41)
    slope = torch.logspace(-2, 1, 100)[:, None]
    low, high = torch.full_like(slope, -20.0), torch.full_like(slope, 20.0)
    for _ in range(16):
        intercept = (low + high) / 2
        values = kind.at(intercept + slope * factor).mean
        values = values.log1p() if logged else values
        over = values.mean(1, keepdim=True) > mean
        low, high = low.where(over, intercept), intercept.where(over, high)
    best = (values.std(1, correction=0) - spread).abs().argmin()
    return float(intercept[best]), float(slope[best])


def of_classes(classes: int, factors: int, before: Mapping[str, Tensor]) -> tuple[Arrays, Arrays]:
    """The prior of "factor_classes", and its first value: a third class starts rare and wide."""
    scales, starts = [], []
    for k in range(factors):
        sizes = class_sizes(classes, k)
        scales.append(torch.tensor([1.5, 2.0, 2.0, 1.0]).repeat_interleave(torch.tensor(sizes)))
        starts.append(torch.zeros(sum(sizes)))
        if classes == 3:
            done = sum(sum(class_sizes(2, j)) for j in range(k))
            odds, slopes, _, log_scales = before["factor_classes"][done:][: k + 4].split(
                class_sizes(2, k)
            )
            side, rare = -odds.sign(), odds.clamp_max(0) - 2  # beyond the rarer class
            parts = [
                odds,
                rare,
                slopes,
                slopes * (side > 0),
                2.5 * side,
                log_scales,
                log_scales.max()[None],
            ]
            starts[-1] = torch.cat(parts)
    scale = torch.cat(scales)
    return {"factor_classes": normal(scale * 0, scale)}, {"factor_classes": torch.cat(starts)}
