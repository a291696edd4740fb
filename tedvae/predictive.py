"""Posterior predictions, by (posterior draw, row), in chunks of bounded size.

A posterior draw is one draw of the weights of one member. For each, predictions are averaged over
`num_samples` draws of z (the paper's l). The spread over z is no uncertainty about the effect, so
it is averaged away; the spread over posterior draws is.

All rows share the same noise, so a row's prediction does not depend on the rows beside it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from tedvae.data.rows import Rows
from tedvae.isolation import isolated
from tedvae.model.encoders import Encoder
from tedvae.model.program import Model

CHUNK_CELLS = 2**17  # draws times rows in one pass
STAND_INS = 8  # training values tried in place of an unknown one
UNKNOWN_SPREAD = 1.25  # an unknown value need not act like any that was seen


def centred_noise(count: int, *shape: int) -> Tensor:
    """Standard normal noise whose mean over the first axis is exactly zero."""
    noise = torch.randn(count, *shape)
    return (noise - noise.mean(0)) * (count / max(count - 1, 1)) ** 0.5


class Posterior:
    """Fixed draws from a trained model. In `x`, infinity marks a value unlike any in training."""

    def __init__(self, model: Model, num_draws: int, num_samples: int, x: Tensor, seed: int):
        """`x` holds training rows, to stand in for unknown values."""
        self.model, self.seed = model, seed
        start = model.weight_posterior.start
        self.device, self.uncertain = start.device, start.numel() > 0
        with isolated(seed, self.device):
            draws = num_draws if self.uncertain else 1
            noise = centred_noise(draws, *start.shape).to(self.device)
            self.weights = model.weight_posterior.at(noise)  # (draws, members, 1, weights)
            self.noise = {
                encoder: centred_noise(num_samples, draws, model.members, encoder.dim, 1).to(
                    self.device
                )
                for encoder in (model.encoder_c, model.encoder_y)
            }
            self.instruments = self._spread_instruments()
            levels = (torch.arange(STAND_INS) + 0.5) / STAND_INS
            values = x[:10_000].nanquantile(levels, 0, interpolation="nearest")
            self.stand_ins = values.gather(0, torch.rand(values.shape).argsort(0))
        self.size = draws * model.members
        self.kept: dict[str, Any] = {}  # results that hold as long as these draws do
        self.chunk_rows = max(
            CHUNK_CELLS // (self.size * num_samples * (1 if self.uncertain else 4)), 16
        )

    def _spread_instruments(self) -> Tensor:
        """A few values of z_t, (values, 1, 1, 1, dim), with a factor's exact mean and variance."""
        encoder = self.model.encoder_t
        count = max(encoder.dim, 4)
        half = count**0.5 * torch.linalg.qr(torch.randn(count, count)).Q[: encoder.dim]
        points = torch.cat([half, -half], 1) if encoder.frame.used else torch.zeros(encoder.dim, 1)
        points = points.to(self.device)
        return encoder.frame(points, points)[0].T[:, None, None, None]

    def _sample(self, encoder: Encoder, features: Tensor) -> Tensor:
        loc, scale = encoder.moments(self.weights, features)
        return torch.addcmul(loc.mT, scale.mT, self.noise[encoder]).mT

    def _outcome(self, x: Tensor, t: Tensor) -> Distribution:
        """Batch shape (treatment values, z draws, weight draws, members, rows)."""
        model, features = self.model, self.model.features(x)
        z_c, z_y = self._sample(model.encoder_c, features), self._sample(model.encoder_y, features)
        return model.aux_y_head(self.weights, z_c, z_y, t[:, None, None, None])

    def _by_chunk(
        self, predict: Callable[..., Tensor], x: Tensor, *columns: Tensor, passes: int = 1
    ) -> Iterator[Tensor]:
        """`predict` gives (..., draws, rows). `columns` run over the rows along their last axis."""
        size = max(self.chunk_rows // passes, 16)
        for first in range(0, max(len(x), 1), size):
            with isolated(self.seed, self.device):
                rows = x[first : first + size].to(self.device)
                rest = [
                    (column if column.shape[-1] == 1 else column[..., first : first + size]).to(
                        self.device
                    )
                    for column in columns
                ]
                result = self._with_unknowns(predict, rows, rest).cpu()
            yield result

    def _with_unknowns(
        self, predict: Callable[..., Tensor], x: Tensor, rest: list[Tensor]
    ) -> Tensor:
        """Each posterior draw tries another stand-in, around the mean over all of them."""
        unknown = x.isinf()
        result = predict(x.where(~unknown, torch.nan), *rest)
        rows = unknown.any(1)
        if rows.any():
            rest = [column if column.shape[-1] == 1 else column[..., rows] for column in rest]
            tries = torch.stack(
                [predict(x[rows].where(~unknown[rows], row), *rest) for row in self.stand_ins.to(x)]
            )
            draws = torch.arange(self.size)
            mixed = tries[draws % STAND_INS, ..., draws, :].movedim(0, -2)
            spread = mixed - mixed.mean(-2, keepdim=True)
            result[..., rows] = tries.mean(0).mean(-2, keepdim=True) + UNKNOWN_SPREAD * spread
        return result

    def outcomes(self, x: Tensor, t: Tensor) -> Iterator[Tensor]:
        """Expected outcomes, (treatment values, draws, rows), a chunk of rows at a time.

        `t` is (treatment values, 1), or (treatment values, rows) for each row's own.
        """

        def expected(x: Tensor, t: Tensor) -> Tensor:
            return self._outcome(x, t).mean.mean(1).flatten(1, 2)

        return self._by_chunk(expected, x, t, passes=1 + len(t) // 8)

    def log_density(self, rows: Rows) -> Tensor:
        """(draws, rows): log q(y | t, x), with z averaged out."""

        def score(x: Tensor, t: Tensor, y: Tensor) -> Tensor:
            scores = self._outcome(x, t).log_prob(y)[0]
            return (scores.logsumexp(0) - scores.new_tensor(len(scores)).log()).flatten(0, 1)

        return torch.cat(list(self._by_chunk(score, rows.x, rows.t[None], rows.y)), -1)

    def noise_variance(self, rows: Rows) -> Tensor:
        """Each row's variance of y about its expectation, under its own treatment."""

        def variance(x: Tensor, t: Tensor) -> Tensor:
            return self._outcome(x, t).variance[0].mean(0).flatten(0, 1)

        chunks = self._by_chunk(variance, rows.x, rows.t.nan_to_num()[None])
        return torch.cat([chunk.mean(0) for chunk in chunks])

    def treatment(self, x: Tensor, read: Callable[[Distribution], Tensor]) -> Iterator[Tensor]:
        """`read` of q(t | z_c), as (outputs, draws, rows): z_t is averaged out.

        `read` puts its outputs along a last axis.
        """

        def marginal(x: Tensor) -> Tensor:
            z_c, _ = self.model.encoder_c.moments(self.weights, self.model.features(x))
            z_t = self.instruments.expand(*self.instruments.shape[:-2], len(x), -1)
            return (
                read(self.model.aux_t_head(self.weights, z_t, z_c))
                .mean(0)
                .flatten(0, 1)
                .movedim(-1, 0)
            )

        return self._by_chunk(marginal, x, passes=2)

    def factors(self, x: Tensor) -> Tensor:
        """(rows, dimensions): the posterior means of z_t, z_c and z_y, side by side."""
        model = self.model

        def means(x: Tensor) -> Tensor:
            features = model.features(x)
            blocks = [
                encoder.moments(self.weights, features)[0].expand(
                    *self.weights.shape[:2], len(x), -1
                )
                for encoder in (model.encoder_t, model.encoder_c, model.encoder_y)
            ]
            return torch.cat(blocks, -1).flatten(0, 1).movedim(-1, 0)

        return torch.cat([chunk.mean(1) for chunk in self._by_chunk(means, x)], -1).T
