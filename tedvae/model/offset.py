"""What adds to the outcome's location from outside z: leaks, and the user's extensions."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from pyro import poutine
from torch import Tensor, nn

from tedvae.extensions import Category, Extension
from tedvae.model.encoders import Features
from tedvae.model.sites import Sites


class Offset(nn.Module):
    """A leak is the part of the outcome that the likely instruments may explain after all.

    It is the same under every treatment, so it moves the average effect and nothing else.
    """

    leaks: Tensor

    def __init__(
        self,
        leaks: Tensor,
        extensions: Sequence[Extension],
        columns: Mapping[Hashable, int | None],
        unit: float,
        dose: tuple[float, float],
    ):
        """`columns` are the last ones of x, each with its levels if it holds labels. `unit` is
        the outcome's, and `dose` the centre and the scale of t."""
        super().__init__()
        self.extensions, self.columns, self.unit, self.dose = extensions, columns, unit, dose
        self.register_buffer("leaks", leaks, persistent=False)

    def forward(self, sites: Sites, features: Features, x: Tensor | None, t: Tensor) -> Any:
        leak = 0.0 if x is None else self.leak(sites, features, x)
        return leak + self.added(x, t, self.extensions)

    def sample(self) -> None:
        """Run the extensions' sample statements, on stand-ins for rows."""
        self.added(None, torch.zeros(2), self.extensions)

    def leak(self, sites: Sites, features: Features, x: Tensor) -> Any:
        if not len(self.leaks):
            return 0.0
        return sites.vector("leak") @ features(x).values[self.leaks]

    def drawn(self, sites: Sites, x: Tensor, t: Tensor, causal: bool | None = None) -> Any:
        """(draws, rows): the extensions under each of a batch of draws; or only those that are
        `causal`, or are not. Each runs as the user wrote it, for one draw."""
        chosen = [one for one in self.extensions if causal in (None, one.causal)]
        if not chosen:
            return 0.0
        t = t.expand(len(x))
        return torch.vmap(lambda one: poutine.condition(self.added, one)(x, t, chosen))(
            {name: value[:, 0] for name, value in sites.items()}
        )

    def added(self, x: Tensor | None, t: Tensor, extensions: Sequence[Extension]) -> Any:
        """The sum of some extensions, which sample their own sites."""
        if not extensions:
            return 0.0
        count = len(self.columns)
        cells = t.new_zeros(t.shape[-1], count) if x is None else x[:, x.shape[1] - count :]
        columns = {
            name: values if levels is None else Category(values.nan_to_num(levels).long(), levels)
            for (name, levels), values in zip(self.columns.items(), cells.T, strict=True)
        }
        t = t.nan_to_num() * self.dose[1] + self.dose[0]
        total = sum((extension(t, columns) for extension in extensions), torch.zeros_like(t))
        return total / self.unit
