"""The TEDVAE model and guide (Zhang, Liu and Li 2021)."""

from dataclasses import dataclass
from typing import cast

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from tedvae.model.encoders import Encoder
from tedvae.model.heads import Decoder, Head
from tedvae.model.weights import WeightPosterior


@dataclass(eq=False, repr=False)
class Model(nn.Module):
    """Instruments z_t, confounders z_c and risk factors z_y cause the covariates x.

        z_t, z_c, z_y ~ their priors
        x ~ p(x | z_t, z_c, z_y)
        t ~ p(t | z_t, z_c)
        y ~ p(y | t, z_c, z_y)

    The guide infers z from x alone. The objective is the ELBO plus `alpha_t` times
    log q(t | z_t, z_c) and `alpha_y` times log q(y | t, z_c, z_y), from the auxiliary heads.
    Members are independent copies of the variational weights, trained side by side.
    """

    members: int
    alpha_t: float
    alpha_y: float
    features: nn.Module
    weight_prior: nn.Module
    weight_posterior: WeightPosterior
    prior_t: nn.Module
    prior_c: nn.Module
    prior_y: nn.Module
    encoder_t: Encoder
    encoder_c: Encoder
    encoder_y: Encoder
    decoder: Decoder
    t_head: Head
    y_head: Head
    aux_t_head: Head  # by default the same objects as t_head and y_head
    aux_y_head: Head

    def __new__(cls, *args: object, **kwargs: object) -> "Model":
        model = super().__new__(cls)
        nn.Module.__init__(model)  # a dataclass does not call it
        return model

    def model(
        self,
        x: Tensor | None = None,
        t: Tensor | None = None,
        y: Tensor | None = None,
        weight: Tensor | float = 1.0,
        rows: int = 1,
    ) -> None:
        """What is left out is simulated: `rows` rows of it, if x is left out too."""
        with pyro.plate("members", self.members, dim=-2):
            # The data counts 1 + alpha times, so the weights' prior must too.
            with poutine.scale(scale=1 + self.alpha_y):
                w = pyro.sample("weights", self.weight_prior())
            with (
                pyro.plate("rows", rows if x is None else len(x), dim=-1),
                poutine.scale(scale=weight),
            ):
                z_t = pyro.sample("z_t", self.prior_t())
                z_c = pyro.sample("z_c", self.prior_c())
                z_y = pyro.sample("z_y", self.prior_y())
                pyro.sample("x", self.decoder(z_t, z_c, z_y), obs=x)
                if t is not None and y is not None:
                    y = y.where(~t.isnan(), torch.nan)
                t = observe("t", t, self.t_head, self.aux_t_head, self.alpha_t, w, z_t, z_c)
                observe("y", y, self.y_head, self.aux_y_head, self.alpha_y, w, z_c, z_y, t)

    def guide(
        self,
        x: Tensor,
        t: Tensor | None = None,
        y: Tensor | None = None,
        weight: Tensor | float = 1.0,
        rows: int = 1,
    ) -> None:
        features = self.features(x)
        with pyro.plate("members", self.members, dim=-2):
            with poutine.scale(scale=1 + self.alpha_y):
                w = pyro.sample("weights", self.weight_posterior())
            with pyro.plate("rows", len(x), dim=-1), poutine.scale(scale=weight):
                pyro.sample("z_t", self.encoder_t(w, features))
                pyro.sample("z_c", self.encoder_c(w, features))
                pyro.sample("z_y", self.encoder_y(w, features))


def observe(
    name: str, value: Tensor | None, head: Head, auxiliary: Head, alpha: float, *causes: Tensor
) -> Tensor:
    """The sample site of t or y, and its auxiliary term. NaN in `value` is missing.

    Simulated values come from the auxiliary head, because that is the head that predicts.
    """
    q = auxiliary(*causes)
    if value is None:
        return pyro.sample(name, q)
    seen = ~value.isnan()
    value = value.where(seen, head.typical)
    with poutine.mask(mask=cast(torch.BoolTensor, seen)):
        pyro.factor(f"aux_{name}", alpha * q.log_prob(value))
        return pyro.sample(name, q if head is auxiliary else head(*causes), obs=value)
