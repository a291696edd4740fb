"""The density that the model gives to covariates."""

import math

import numpy as np
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from tedvae.data.rows import known
from tedvae.isolation import isolated
from tedvae.state import Fit

IMPORTANCE_DRAWS = 256
PROPOSAL_SCALES = (0.0, 0.1, 0.3, 1.0)


def covariate_density(fit: Fit, x: Tensor) -> np.ndarray:
    """log p(x) of each row in the covariates' own units, by importance sampling over z."""
    model, posterior, parts = fit.model, fit.posterior, []
    x, typical = known(x), posterior.typical
    with isolated(fit.seed, posterior.device):
        programs = (model.prior_t, model.prior_c, model.prior_y)
        priors = [poutine.condition(program, typical)() for program in programs]
        for chunk in x.to(posterior.device).split(256):
            blocks, score = [], chunk.new_zeros(())
            for encoder, prior in zip(model.encoders, priors, strict=True):
                moments = encoder.moments(posterior.sites, model.features(chunk))
                loc, scale = (m.expand(posterior.size, len(chunk), -1).mean(0) for m in moments)
                z, proposal = _propose(loc, scale)
                blocks.append(z)
                score = score + prior.log_prob(z) - proposal
            score = score + model.decoder(*blocks).log_prob(model.decoded(chunk))
            if hidden := model.hidden:
                score = score + hidden.log_joint(typical, hidden.draws(chunk)).logsumexp(-1)
            parts.append(score.logsumexp(0).cpu() - math.log(IMPORTANCE_DRAWS))
    columns = fit.schema.covariates
    stretch = [0 if c.likelihood.discrete else math.log(c.scale) for c in columns]
    return torch.cat(parts).double().numpy() - (~x[:, : len(columns)].isnan()).numpy() @ stretch


def _propose(loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Draws and their log density. The auxiliary terms make q(z | x) narrower than x alone would,
    so this is a mixture of wider normals."""
    widths = (scale[..., None].square() + loc.new_tensor(PROPOSAL_SCALES).square()).sqrt()
    choice = torch.randint(widths.shape[-1], (IMPORTANCE_DRAWS, *loc.shape, 1), device=loc.device)
    width = widths.expand(IMPORTANCE_DRAWS, *widths.shape).gather(-1, choice)[..., 0]
    z = loc + width * torch.randn_like(width)
    each = dist.Normal(loc[..., None], widths).log_prob(z[..., None])
    return z, (each.logsumexp(-1) - math.log(widths.shape[-1])).sum(-1)
