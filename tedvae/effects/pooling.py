"""A user's prior on the heterogeneity, applied to the doubly robust effect in a part of the rows.

That effect differs from the overall one by heterogeneity * spread * r. Here spread is the standard
deviation of the rows' weights in the part, and r is their correlation with the rows' effects,
which is taken as uniform. So a vague prior leaves the estimate, and a tight one pools it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from tedvae.effects import priors
from tedvae.isolation import isolated
from tedvae.state import Fit

NUDGE = 0.01  # of the default priors' step: that by which a slope is taken


class Pooling:
    def __init__(self, fit: Fit, x: Tensor, pair: Tensor, everyone: np.ndarray):
        """`everyone` holds the rows' shares of the whole population."""
        assert fit.settings.heterogeneity_prior is not None
        self.everyone = everyone
        self.gaps = _gap_prior(fit.settings.heterogeneity_prior, fit.seed)
        control, treated = fit.schema.kind.basis(pair)[:, 1:]
        direction, self.nudge = treated - control, NUDGE * priors.site_step(fit)
        # The site is a root mean square over the arms, and one pair may have all of it.
        self.reach = len(direction) ** 0.5 * float(direction.norm())
        average = fit.posterior.sites["average_effect"].mean((0, 1)).cpu()
        nudged = average + self.nudge * (direction / direction.square().sum()).view_as(average)
        posterior, none = fit.draw(1, num_samples=1), {"heterogeneity": torch.zeros(()).float()}
        flat = [
            posterior.outcomes_with(none | {"average_effect": value}, x, pair).double().numpy()
            for value in (average, nudged)
        ]
        # Under a link function, effects differ between rows even without heterogeneity.
        self.flat = fit.schema.outcome.to_user(np.stack(flat))

    def __call__(
        self,
        part: priors.Evidence,
        overall: priors.Evidence,
        rows: np.ndarray | slice,
        share: np.ndarray,
        link: Callable,
    ) -> priors.Evidence:
        """`share` is that of each of `rows` in the part. Effects are differences of `link`."""
        error = part.error - overall.error
        spread = max(np.sum(share**2 / self.everyone[rows].clip(1e-300)) - 1, 0) ** 0.5
        if spread < 1e-6:  # the part is the whole
            return part
        own, nudged = np.diff(link(self.flat[..., rows] @ share))[:, 0]
        centre = own - np.diff(link(self.flat[0] @ self.everyone))[0]
        scale = spread * self.reach * (nudged - own) / self.nudge
        gap = priors.Evidence(part.mean - overall.mean, float(np.linalg.norm(error)), error)
        grid = self.gaps._replace(values=centre + scale * self.gaps.values)
        gap = priors.moved(gap, priors.Belief(gap, grid))
        error = overall.error + gap.error
        return priors.Evidence(overall.mean + gap.mean, float(np.linalg.norm(error)), error)


def _gap_prior(prior: Distribution, seed: int) -> priors.Grid:
    """That of h * r. Its density at a gap is the integral of p(h) / h over every larger h."""
    with isolated(seed):
        drawn = prior.sample(torch.Size([priors.POINTS])).double()
        sizes = torch.cat([drawn, drawn.median() * torch.logspace(-4, 3, priors.POINTS)]).unique()
        sizes = sizes[priors.admitted(prior, sizes) & (sizes > 0)]
        mass = prior.log_prob(sizes) + torch.gradient(sizes.log())[0].log()
    values, density = sizes.numpy(), mass.flip(0).logcumsumexp(0).flip(0).numpy()
    return priors.Grid(np.concatenate([-values, values]), np.tile(density, 2))
