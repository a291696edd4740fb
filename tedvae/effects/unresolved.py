"""The part of the responsiveness that no feature resolves: see docs/model.md.

It has mean zero and is unrelated between rows, so it widens the posterior of a single row's effect
and leaves every mean, and every average over rows, as it is. Under a link it acts to first order.
"""

import numpy as np
import torch
from torch import Tensor

from tedvae.data.rows import known
from tedvae.isolation import isolated
from tedvae.model.features import squash
from tedvae.model.posteriors import spread_of
from tedvae.state import Fit

FREQUENCY = 5.0  # of the waves that stand for it in draws, per standard deviation of an input


def _sizes(fit: Fit) -> tuple[Tensor, Tensor]:
    """(draws, effects): its weights, and the scales that multiply them."""
    structure, sites = fit.blueprint.structure, fit.posterior.sites
    if structure is None or not len(scales := structure.outcome.unresolved):
        return torch.zeros(1, 0, dtype=torch.float32), torch.zeros(1, 0, dtype=torch.float32)
    weights, size = sites.vector("effect_weights").cpu(), sites["heterogeneity"].cpu()
    spread = spread_of(weights, structure.outcome.variation)[:, None]
    return weights[:, -len(scales) :], size / fit.model.y_head.units.heterogeneity / spread * scales


def loadings(fit: Fit, x: Tensor, t: Tensor) -> Tensor:
    """(values of `t`, effects, rows): how one standard deviation of it moves expected outcomes."""
    sd = _sizes(fit)[1].square().mean(0).sqrt()  # the weights stay standard normal
    if not len(sd):
        return sd.new_zeros(len(t), 0, len(x))
    coded = fit.schema.kind.basis(t) @ fit.blueprint.coding[1 : 1 + len(sd)].T
    return (coded * sd)[..., None] * fit.draw(1, num_samples=1).slopes(x, t[:, None])[:, None]


def variance(loadings: Tensor) -> np.ndarray:
    return loadings.square().sum(-2).double().numpy()


def added(fit: Fit, x: Tensor, draws: Tensor, loadings: Tensor) -> Tensor:
    """`draws`, which are (contrasts, draws, rows), each with a fast random wave of the inputs.

    The result has exactly the means of `draws`, and the variances that intervals use.
    """
    if not loadings.shape[1]:
        return draws
    weights, scales = _sizes(fit)
    sizes = (weights * scales / scales.square().mean(0).sqrt().clamp_min(1e-30)).T[..., None]
    with isolated(fit.seed):
        directions = FREQUENCY * torch.randn(*sizes.shape[:2], len(fit.inputs.code))
        phases, parts = 2 * torch.pi * torch.rand(sizes.shape), []
        for rows in torch.arange(len(x)).split(2048):
            waves = 2**0.5 * (directions @ squash(fit.inputs(known(x[rows]))) + phases).cos()
            own, plain = loadings[..., rows], draws[..., rows]
            wide = plain + torch.einsum("cer,edr->cdr", own, sizes * waves)
            wide -= wide.mean(1, keepdim=True)
            wanted = plain.var(1, correction=0) + own.square().sum(1)
            stretch = (wanted / wide.square().mean(1).clamp_min(1e-30)).sqrt()
            parts.append(plain.mean(1, keepdim=True) + wide * stretch[:, None])
    return torch.cat(parts, -1)
