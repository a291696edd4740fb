"""The TEDVAE model and guide (Zhang, Liu and Li 2021)."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import cast

import pyro
from pyro import poutine
from torch import BoolTensor, Tensor, nn

from tedvae.distributions import Gaps
from tedvae.model.decoder import Decoder
from tedvae.model.encoders import Encoder, Features
from tedvae.model.heads import Head, OutcomeHead, TreatmentHead
from tedvae.model.hidden.belief import Belief
from tedvae.model.hidden.factors import Hidden
from tedvae.model.offset import Offset
from tedvae.model.optimism import Optimism
from tedvae.model.posteriors import GlobalPosterior
from tedvae.model.sites import GlobalPrior, Sites
from tedvae.treatments import balance


@dataclass(eq=False, repr=False)
class Model(nn.Module):
    """Instruments z_t, confounders z_c and risk factors z_y cause the covariates x.

        average_effect, heterogeneity, noise, weights ~ their priors
        z_t, z_c, z_y ~ their priors
        x ~ p(x | z_t, z_c, z_y)
        t ~ p(t | z_t, z_c)
        y ~ p(y | t, z_c, z_y)

    The guide infers z from x alone. The paper's objective is the ELBO plus `alpha_t` times
    log q(t | z_t, z_c) and `alpha_y` times log q(y | t, z_c, z_y), from the auxiliary heads.
    Here it is divided by 1 + alpha, so that t, y and every global site count once.
    """

    alpha_t: float
    alpha_y: float
    treatment_worth: float  # of a row: below 1 where whole clusters were assigned
    features: Features
    prior: GlobalPrior
    optimism: Optimism
    posterior: GlobalPosterior
    prior_t: nn.Module
    prior_c: nn.Module
    prior_y: nn.Module
    encoder_t: Encoder
    encoder_c: Encoder
    encoder_y: Encoder
    decoder: Decoder
    hidden: Hidden | None  # dimensions of z_c that proxies measure, which are summed out
    offset: Offset
    t_head: TreatmentHead
    y_head: OutcomeHead
    aux_t_head: TreatmentHead  # by default the same objects as t_head and y_head
    aux_y_head: OutcomeHead

    def __new__(cls, *args: object, **kwargs: object) -> Model:
        model = super().__new__(cls)
        nn.Module.__init__(model)  # a dataclass does not call it
        return model

    @property
    def tempering(self) -> float:
        """How much x and z count."""
        return 1 / (1 + max(self.alpha_t, self.alpha_y))

    @property
    def encoders(self) -> tuple[Encoder, Encoder, Encoder]:
        return self.encoder_t, self.encoder_c, self.encoder_y

    @property
    def has_users_sites(self) -> bool:
        return bool(self.offset.extensions or {"priors", "weight_priors"} & {*self.posterior})

    @property
    def confounded(self) -> bool:
        """Whether the outcomes that are seen given x differ from those that t would cause."""
        return bool(self.hidden) or not all(one.causal for one in self.offset.extensions)

    def decoded(self, x: Tensor | None) -> Tensor | None:
        """The value of the site "x". Proxies have a site of their own."""
        x = self.decoder.covariates(x)
        return self.hidden.others(x) if self.hidden else x

    def belief(self, sites: Sites, x: Tensor, t: Tensor | None = None) -> Belief:
        """q(h | x) of the hidden factors; or q(h | x, t), for rows that were seen to get `t`."""
        assert self.hidden is not None
        belief = self.hidden.belief(sites, self.hidden.draws(x))
        if t is None:
            return belief
        z = (one.moments(sites, self.features(x))[0] for one in (self.encoder_t, self.encoder_c))
        return belief.given(self.aux_t_head(sites, *z, hidden=belief), t)

    def model(
        self,
        x: Tensor | None = None,
        t: Tensor | None = None,
        y: Tensor | None = None,
        weight: Tensor | float = 1.0,
        rows: int = 1,
        like: Tensor | None = None,
    ) -> None:
        """What is left out is simulated: without x, `rows` rows, or ones `like` those given."""
        like = like if x is None else x
        plate = pyro.plate("rows", rows if like is None else len(like), dim=-1)
        sites = self.prior()
        self.optimism(sites)
        with poutine.scale(scale=self.tempering):
            p_t, p_c, p_y = self.prior_t(), self.prior_c(), self.prior_y()
        with plate, poutine.scale(scale=weight * self.tempering):
            z_t = pyro.sample("z_t", p_t)
            z_c = pyro.sample("z_c", p_c)
            z_y = pyro.sample("z_y", p_y)
            pyro.sample("x", self.decoder(z_t, z_c, z_y), obs=self.decoded(x))
        with plate, poutine.scale(scale=weight):
            hidden = self.hidden and self.hidden(sites, x, like, plate.size)
        causes: tuple = sites, z_t, z_c, like, hidden
        with plate, poutine.scale(scale=weight * self.treatment_worth), hidden or nullcontext():
            t = observe("t", t, self.t_head, self.aux_t_head, self.alpha_t, *causes)
        causes = sites, z_c, z_y, t, self.offset(sites, self.features, like, t), like, hidden
        weight = weight * balance(self.y_head.treatment, like, t)
        with plate, poutine.scale(scale=weight), poutine.mask(mask=cast(BoolTensor, ~t.isnan())):
            observe("y", y, self.y_head, self.aux_y_head, self.alpha_y, *causes)

    def guide(
        self,
        x: Tensor,
        t: Tensor | None = None,
        y: Tensor | None = None,
        weight: Tensor | float = 1.0,
        rows: int = 1,
        like: Tensor | None = None,
    ) -> None:
        sites, features = self.posterior(self.tempering, self.prior.keys()), self.features(x)
        with pyro.plate("rows", len(x), dim=-1), poutine.scale(scale=weight * self.tempering):
            pyro.sample("z_t", self.encoder_t(sites, features))
            pyro.sample("z_c", self.encoder_c(sites, features))
            pyro.sample("z_y", self.encoder_y(sites, features))


def observe(
    name: str,
    value: Tensor | None,
    head: Head,
    auxiliary: Head,
    alpha: float,
    *causes: object,
) -> Tensor:
    """The site of t or y, and its auxiliary term: (log p + alpha log q) / (1 + alpha) together.

    The site has q, the head that predicts, at full weight; so whatever a user does to the site
    counts once. Where one head serves as both, the rest is zero. NaN is unobserved.
    """
    q = Gaps(auxiliary(*causes), auxiliary.typical)
    value = pyro.sample(name, q, obs=value)
    if head is not auxiliary:
        p = Gaps(head(*causes), head.typical)
        pyro.factor(f"aux_{name}", (p.log_prob(value) - q.log_prob(value)) / (1 + alpha))
    return value
