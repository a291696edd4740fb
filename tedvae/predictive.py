"""Posterior predictions, by (posterior draw, row), in chunks of bounded size.

A posterior draw is one draw of the global sites. For each, predictions are averaged over
`num_samples` draws of z (the paper's l). The spread over z is no uncertainty about the effect, so
it is averaged away; the spread over posterior draws is.

All rows share the same noise, so a row's prediction does not depend on the rows beside it.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from tedvae.data.rows import Rows, known
from tedvae.isolation import isolated
from tedvae.likelihoods import Laplace, Normal, StudentT
from tedvae.model.encoders import Encoder
from tedvae.model.heads import MISSED
from tedvae.model.hidden.belief import Belief
from tedvae.model.hidden.linear import Linearised
from tedvae.model.program import Model
from tedvae.model.scores import Read
from tedvae.model.sites import Sites

CHUNK_CELLS = 2**17  # draws times rows in one pass
STEP = 0.05  # of the location, in a finite difference
UNKNOWN_SPREAD = 1.25  # an unknown value need not act like any that was seen


def centred_noise(count: int, *shape: int) -> Tensor:
    """Standard normal noise whose mean over the first axis is exactly zero."""
    noise = torch.randn(count, *shape)
    return (noise - noise.mean(0)) * (count / max(count - 1, 1)) ** 0.5


def _of_rows(column: Tensor, rows: Tensor | slice) -> Tensor:
    """A last axis of length 1 stands for every row."""
    return column if column.shape[-1] == 1 else column[..., rows]


class Posterior:
    """Fixed draws from a trained model. In `x`, infinity marks a value unlike any in training."""

    def __init__(
        self, model: Model, draws: int, members: int, num_samples: int, stand_ins: Tensor, seed: int
    ):
        """Draws take the `members` in turn."""
        self.members = members
        self.model, self.seed, self.stand_ins = model, seed, stand_ins
        self.device, self.uncertain = model.decoder.typical.device, len(model.posterior) > 0
        self.size = draws if self.uncertain else 1
        with isolated(seed, self.device):
            noise = model.posterior.even_noise(self.size, members)
            self.sites = model.posterior.at(noise.to(self.device))
            self.noise = {
                encoder: centred_noise(num_samples, self.size, encoder.dim, 1).to(self.device)
                for encoder in (model.encoder_c, model.encoder_y)
            }
        likelihood = model.aux_y_head.likelihood
        self.linear = type(likelihood) in (Normal, StudentT, Laplace)  # the mean is the location
        self.kept: dict[str, Any] = {}  # results that hold as long as these draws do
        cells = self.size * num_samples * (1 if self.uncertain else 4)
        self.chunk_rows = min(max(CHUNK_CELLS // cells, 16), 2048)

    def _sample(self, encoder: Encoder, read: Read) -> Tensor:
        loc, scale = encoder.moments(self.sites, read)
        return torch.addcmul(loc.mT, scale.mT, self.noise[encoder]).mT

    def _scores(self, read: Read, at_mean: bool) -> tuple[list[Tensor], Any]:
        """What the outcome's head reads from draws of z, or `at_mean` from their mean.

        Where no network reads z, the head only undoes what the encoders did. So the scores go
        straight to it, with the noise that z would add, which is the same in every row.
        """
        model, head = self.model, self.model.aux_y_head

        def through_z(read: Read) -> tuple[list[Tensor], Any]:
            blocks = (self._sample(encoder, read) for encoder in (model.encoder_c, model.encoder_y))
            return head.read(self.sites, *blocks)

        if head.network is not None:
            return through_z(read)
        scores = [one(self.sites, read)[None] for one in head.scores]
        if at_mean:
            return scores, None
        if "score noise" not in self.kept:
            blank = Read(read.x.sum(0, True).zero_(), read.values.sum(1, True).zero_())
            self.kept["score noise"] = [one - one.mean(0) for one in through_z(blank)[0]]
        return list(map(torch.add, scores, self.kept["score noise"], strict=True)), None

    def _belief(self, x: Tensor, t: Tensor | None = None) -> Belief | None:
        """Of any hidden factors, for rows that were seen to get `t`."""
        if not self.model.hidden:
            return None
        return Linearised(self.sites, self.typical, partial(self.model.belief, x=x, t=t), len(x))

    @cached_property
    def typical(self) -> Sites:
        return Sites({name: value.mean((0, 1)) for name, value in self.sites.items()})

    def _raw(
        self,
        x: Tensor,
        t: Tensor,
        causal: bool | None,
        sites: Sites | None = None,
        shift: Tensor | float = 0.0,
        at_mean: bool = False,
        hidden: Belief | None = None,
    ) -> list[Tensor]:
        """The likelihood's arguments, (treatment values, z draws, posterior draws, rows). `shift`
        moves the location."""
        model, head = self.model, self.model.aux_y_head
        scores = self._scores(model.features(x), at_mean)
        offset = model.offset.leak(self.sites, model.features, x) + shift
        if any(causal in (None, one.causal) for one in model.offset.extensions):
            added = [model.offset.drawn(self.sites, x, values, causal) for values in t]
            offset = offset + torch.stack(added)[:, None]
        hidden = hidden or self._belief(x, None if causal else t[:, None, None])
        sites = sites or self.sites
        if causal and MISSED in sites:
            sites = sites.replacing({MISSED: torch.zeros_like(sites[MISSED])})
        return head.combine(sites, *scores, t[:, None, None], offset, hidden)

    def _outcome(self, *args: Any, **options: Any) -> Distribution:
        """That which effects are of: per unit of any exposure, or per trial."""
        return self.model.aux_y_head.given(self._raw(*args, **options))

    def _by_chunk(
        self, predict: Callable[..., Tensor], x: Tensor, *columns: Tensor, passes: int = 1
    ) -> Iterator[Tensor]:
        """`predict` gives (..., draws, rows). `columns` run over the rows along their last axis."""
        size = max(self.chunk_rows // passes, 16)
        for first in range(0, max(len(x), 1), size):
            rows = slice(first, first + size)
            with isolated(self.seed, self.device):
                rest = [_of_rows(column, rows).to(self.device) for column in columns]
                result = self._with_unknowns(predict, x[rows].to(self.device), rest).cpu()
            yield result

    def _with_unknowns(
        self, predict: Callable[..., Tensor], x: Tensor, rest: list[Tensor]
    ) -> Tensor:
        """Each posterior draw tries another stand-in, around the mean over all of them."""
        unknown = x.isinf()
        result = predict(known(x), *rest)
        rows = unknown.any(1)
        if rows.any():
            rest = [_of_rows(column, rows) for column in rest]
            tries = torch.stack(
                [predict(x[rows].where(~unknown[rows], row), *rest) for row in self.stand_ins.to(x)]
            )
            draws = torch.arange(self.size)
            mixed = tries[draws % len(tries), ..., draws, :].movedim(0, -2)
            spread = mixed - mixed.mean(-2, keepdim=True)
            result[..., rows] = tries.mean(0).mean(-2, keepdim=True) + UNKNOWN_SPREAD * spread
        return result

    def outcomes(
        self, x: Tensor, t: Tensor, causal: bool = True, own: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Expected outcomes, (treatment values, draws, rows), a chunk of rows at a time.

        `t` is (treatment values, 1), or (treatment values, rows) for each row's own. Unless
        `causal`, they are those of rows that happened to get `t`, with any of the user's biases.
        `own` holds the treatments that the rows really got, which tell of hidden factors.
        """

        def expected(x: Tensor, t: Tensor, own: Tensor | None = None) -> Tensor:
            hidden = None if own is None else self._belief(x, own)
            return self._outcome(
                x, t, causal or None, at_mean=self.linear, hidden=hidden
            ).mean.mean(1)

        columns = [t] if own is None else [t, own]
        return self._by_chunk(expected, x, *columns, passes=1 + len(t) // 8)

    def believing(
        self, believe: Callable[[Tensor], Belief], x: Tensor, t: Tensor
    ) -> Iterator[Tensor]:
        """`outcomes`, if the hidden factors of some rows were as `believe` says."""

        def expected(x: Tensor, t: Tensor) -> Tensor:
            return self._outcome(x, t, True, at_mean=self.linear, hidden=believe(x)).mean.mean(1)

        return self._by_chunk(expected, x, t)

    def hidden_factors(self, x: Tensor, draws: int = 0) -> Tensor:
        """(2 + `draws`, factors, rows): the means and the standard deviations of q(h | x), then
        some draws of it. Each factor is standardised."""
        model, parts = self.model, []
        assert model.hidden is not None
        with isolated(self.seed, self.device):
            for rows in known(x).split(2048):
                belief = model.belief(self.typical, rows.to(self.device))
                values = model.hidden.standardised(belief.draws.factors)
                mean = belief.mean(values)[..., None]
                sd = belief.mean((values - mean).square()).sqrt()[..., None]
                chosen = belief.log_weights.exp().multinomial(draws + 1, True)[:, None, :draws]
                parts.append(torch.cat([mean, sd, values.take_along_dim(chosen, -1)], -1).cpu())
        return torch.cat(parts).permute(2, 1, 0)

    def arguments(self, x: Tensor, t: Tensor, causal: bool = True) -> Iterator[Tensor]:
        """Like `outcomes`, the likelihood's: (arguments, treatment values, draws, rows)."""

        def averaged(x: Tensor, t: Tensor) -> Tensor:
            return torch.stack(torch.broadcast_tensors(*self._raw(x, t, causal or None))).mean(2)

        return self._by_chunk(averaged, x, t, passes=1 + len(t) // 2)

    def slopes(self, x: Tensor, t: Tensor) -> Tensor:
        """(treatment values, rows): how fast each expected outcome rises with the location."""
        if self.linear:
            return torch.ones(len(t), len(x), dtype=torch.float32)

        def slope(x: Tensor, t: Tensor) -> Tensor:
            shift = t.new_tensor([-STEP, STEP]).repeat_interleave(len(t)).view(-1, 1, 1, 1)
            low, high = self._outcome(x, t.repeat(2, 1), True, shift=shift).mean.mean(1).chunk(2)
            return (high - low) / (2 * STEP)

        chunks = self._by_chunk(slope, x, t, passes=1 + len(t) // 4)
        return torch.cat([chunk.mean(1) for chunk in chunks], -1)

    def outcomes_with(self, values: dict[str, Tensor], x: Tensor, t: Tensor) -> Tensor:
        """(treatment values, rows): mean outcomes, if the head reads `values` for some sites."""
        sites = self.sites.replacing({name: v.to(self.device) for name, v in values.items()})

        def expected(x: Tensor, t: Tensor) -> Tensor:
            return self._outcome(x, t, True, sites).mean.mean(1)

        return torch.cat([c.mean(1) for c in self._by_chunk(expected, x, t[:, None])], -1)

    def log_density(self, rows: Rows) -> Tensor:
        """(draws, rows): log q(y | t, x), with z averaged out."""

        def averaged(x: Tensor, t: Tensor, y: Tensor) -> Tensor:
            each = self.model.aux_y_head.given(self._raw(x, t, None), x).log_prob(y)[0]
            return each.logsumexp(0) - math.log(len(each))

        return torch.cat(list(self._by_chunk(averaged, rows.x, rows.t[None], rows.y)), -1)

    def noise_variance(self, rows: Rows) -> Tensor:
        """Each row's variance of y about its expectation, under its own treatment."""

        def variance(x: Tensor, t: Tensor) -> Tensor:
            return self._outcome(x, t, None).variance[0].mean(0)

        chunks = self._by_chunk(variance, rows.x, rows.t.nan_to_num()[None])
        return torch.cat([chunk.mean(0) for chunk in chunks])

    def _means(self, x: Tensor, blocks: str) -> list[Tensor]:
        read = self.model.features(x)
        encoders = (getattr(self.model, f"encoder_{block}") for block in blocks)
        return [one.moments(self.sites, read)[0].expand(self.size, len(x), -1) for one in encoders]

    def treatment(self, x: Tensor, read: Callable[[Distribution], Tensor]) -> Iterator[Tensor]:
        """`read` of q(t | z_t, z_c) at the means of z, as (outputs, draws, rows).

        `read` puts its outputs along a last axis.
        """

        def given(x: Tensor) -> Tensor:
            z, hidden = self._means(x, "tc"), self._belief(x)
            return read(self.model.aux_t_head(self.sites, *z, hidden=hidden)).movedim(-1, 0)

        return self._by_chunk(given, x)

    def factors(self, x: Tensor) -> Iterator[Tensor]:
        """(dimensions, draws, rows): the means of z_t, z_c and z_y, side by side."""
        return self._by_chunk(lambda x: torch.cat(self._means(x, "tcy"), -1).movedim(-1, 0), x)
