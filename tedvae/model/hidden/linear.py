"""Beliefs under many posterior draws at about the cost of one.

The sites that weigh a row's draws of the factors are well determined, so predictions follow them
to first order. The outcome's own weights act exactly.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tedvae.likelihoods import Likelihood
from tedvae.model.hidden.belief import Belief
from tedvae.model.hidden.measurement import AFFECTING, SITES
from tedvae.model.sites import Sites


class Linearised(Belief):
    def __init__(self, sites: Sites, typical: Sites, believe: Callable[[Sites], Belief], rows: int):
        """`sites` hold a batch of draws, and `typical` their means."""
        names = [name for name in SITES if name in sites and name != AFFECTING]
        self.apart = torch.cat([sites.vector(name) - typical[name] for name in names], -1)
        with torch.enable_grad():
            # With a copy for each row, one backward pass gives every row's gradient.
            self.copies = {n: typical[n].expand(rows, -1).clone().requires_grad_() for n in names}
            self.central = believe(typical.replacing(self.copies))
        super().__init__(
            sites, self.central.draws, self.central.log_weights.detach(), self.central.dose
        )

    def doubt(self, coded: Sequence[Tensor]) -> Tensor:
        return self.central.doubt(coded)

    def location(self, likelihood: Likelihood, own: Tensor, coded: Sequence[Tensor]) -> Tensor:
        """`own` is (treatment values, z draws, posterior draws, rows)."""
        with torch.enable_grad():
            central = self.central.location(likelihood, own.mean((1, 2), keepdim=True), coded)
            totals, copies = central.flatten(1).sum(1).unbind(), list(self.copies.values())
        slopes = [
            torch.cat(
                torch.autograd.grad(one, copies, retain_graph=True, materialize_grads=True), -1
            )
            for one in totals
        ]
        moved = self.apart @ torch.stack(slopes).mT
        return super().location(likelihood, own, coded) + moved[:, None]
