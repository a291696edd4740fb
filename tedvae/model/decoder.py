"""p(x | z_t, z_c, z_y)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from tedvae.distributions import Columns, Frequencies
from tedvae.likelihoods import Likelihood
from tedvae.model.layers import join
from tedvae.model.structure import Fixed


class Decoder(nn.Module):
    """Columns that share a likelihood are decoded together."""

    order: Tensor
    typical: Tensor

    def __init__(
        self, likelihoods: Sequence[Likelihood], shares: Mapping[int, Tensor], network: nn.Module
    ):
        """The columns in `shares` have too many levels for an output each, and ignore z."""
        super().__init__()
        groups: dict[Likelihood, list[int]] = defaultdict(list)
        for column, likelihood in enumerate(likelihoods):
            if column not in shares:
                groups[likelihood].append(column)
        self.groups = [(kind, len(group)) for kind, group in groups.items()]
        self.network, self.shares = network, Fixed(list(shares.values()))
        self.offsets = nn.ParameterList(
            torch.zeros(kind.varying + kind.constant, len(group)) for kind, group in groups.items()
        )
        order = [*(column for group in groups.values() for column in group), *shares]
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.register_buffer("typical", torch.zeros(len(order)))

    def covariates(self, x: Tensor | None) -> Tensor | None:
        """Without the columns that only extensions read."""
        return None if x is None else x[..., : len(self.order)]

    def forward(self, z_t: Tensor, z_c: Tensor, z_y: Tensor) -> Distribution:
        return self.distribution(self.network(None, join(z_t.mT, z_c.mT, z_y.mT)).mT)

    def distribution(self, raw: Tensor) -> Distribution:
        sizes = [kind.varying * size for kind, size in self.groups]
        blocks, parts = raw.split(sizes, -1) if sizes else (), []
        for (kind, _), block, offsets in zip(self.groups, blocks, self.offsets, strict=True):
            varying = block.unflatten(-1, (kind.varying, -1)) + offsets[: kind.varying]
            parts.append(kind(*varying.unbind(-2), *offsets[kind.varying :]))
        parts += [Frequencies(shares, (*raw.shape[:-1], 1)) for shares in self.shares.value]
        columns = self.order.split([part.batch_shape[-1] for part in parts])
        return Columns(parts, list(columns), self.typical)
