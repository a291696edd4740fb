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
    x, typical = known(x), {name: value.mean((0, 1)) for name, value in posterior.sites.items()}
    with isolated(fit.seed, posterior.device):
        for chunk in x.to(posterior.device).split(256):
            features, blocks, score = model.features(chunk), [], chunk.new_zeros(())
            for block in "tcy":
                encoder = getattr(model, f"encoder_{block}")
                loc, scale = (
                    part.expand(posterior.size, len(chunk), -1).mean(0)
                    for part in encoder.moments(posterior.sites, features)
                )
                # The auxiliary terms make q(z | x) narrower than x alone would, so widen it.
                widths = (
                    scale[..., None].square() + loc.new_tensor(PROPOSAL_SCALES).square()
                ).sqrt()
                choice = torch.randint(
                    len(PROPOSAL_SCALES), (IMPORTANCE_DRAWS, *loc.shape, 1), device=loc.device
                )
                width = widths.expand(IMPORTANCE_DRAWS, *widths.shape).gather(-1, choice)[..., 0]
                z = loc + width * torch.randn_like(width)
                proposal = dist.Normal(loc[..., None], widths).log_prob(z[..., None]).logsumexp(-1)
                score = score - (proposal - math.log(len(PROPOSAL_SCALES))).sum(-1)
                score = score + poutine.condition(
                    getattr(model, f"prior_{block}"), typical
                )().log_prob(z)
                blocks.append(z)
            score = score + model.decoder(*blocks).log_prob(model.decoder.covariates(chunk))
            parts.append(score.logsumexp(0).cpu() - math.log(IMPORTANCE_DRAWS))
    columns = fit.schema.covariates
    stretch = [0 if c.likelihood.discrete else math.log(c.scale) for c in columns]
    return torch.cat(parts).double().numpy() - (~x[:, : len(columns)].isnan()).numpy() @ stretch
