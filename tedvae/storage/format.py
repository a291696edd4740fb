"""Format 2: every key of a manifest, and the name of every array. docs/format.md explains them.

The keys are the format. When an attribute is renamed, map it here and leave the key alone.
"""

import re
from typing import Any

import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution

from tedvae import likelihoods, priors
from tedvae.data.columns import Labels, Quantity
from tedvae.data.facts import Facts
from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema
from tedvae.data.study import Study
from tedvae.model.blueprint import Blueprint
from tedvae.model.features import Basis, Derived, Index, Levels, Smooth, Sources, Terms
from tedvae.model.hidden.measurement import Curves, Measurement, Proposal
from tedvae.model.hidden.warps import Warped
from tedvae.model.program import Model
from tedvae.model.structure import Blocks, Gaussian, Regression, Structure
from tedvae.settings import Settings
from tedvae.state import Fit
from tedvae.storage.codecs import (
    ARRAY,
    PLAIN,
    Codec,
    Each,
    Extensions,
    Numbers,
    OneOf,
    Pairs,
    Record,
    RowIndex,
    Scalar,
    Text,
)
from tedvae.treatments import Arms, Dose, Known


def _all(codec: Codec, keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys.split(), codec)


LIKELIHOOD = OneOf({})
LIKELIHOOD.records |= {
    "normal": Record(likelihoods.Normal, varying_noise=PLAIN),
    "student-t": Record(likelihoods.StudentT),
    "laplace": Record(likelihoods.Laplace),
    "bernoulli": Record(likelihoods.Bernoulli),
    "categorical": Record(likelihoods.Categorical, levels=PLAIN),
    "poisson": Record(likelihoods.Poisson, exposure=PLAIN),
    "negative-binomial": Record(likelihoods.NegativeBinomial, exposure=PLAIN),
    "binomial": Record(likelihoods.Binomial, trials=PLAIN),
    "gamma": Record(likelihoods.Gamma),
    "log-normal": Record(likelihoods.LogNormal),
    "beta": Record(likelihoods.Beta),
    "zero-inflated": Record(likelihoods.ZeroInflated, base=LIKELIHOOD, exposure=PLAIN),
    "hurdle": Record(likelihoods.Hurdle, base=LIKELIHOOD, exposure=PLAIN),
    "ordinal": Record(likelihoods.Ordinal, levels=Numbers()),
    "censored": Record(likelihoods.Censored, base=LIKELIHOOD, lower=PLAIN, upper=PLAIN),
    "survival": Record(
        likelihoods.Survival, **_all(PLAIN, "event horizon time"), **_all(Numbers(), "edges pooled")
    ),
}
DISTRIBUTIONS = {
    name: Record(kind, **_all(Scalar(), keys))
    for name, kind, keys in [
        ("normal", dist.Normal, "loc scale"),
        ("student-t", dist.StudentT, "df loc scale"),
        ("laplace", dist.Laplace, "loc scale"),
        ("cauchy", dist.Cauchy, "loc scale"),
        ("half-normal", dist.HalfNormal, "scale"),
        ("half-cauchy", dist.HalfCauchy, "scale"),
        ("exponential", dist.Exponential, "rate"),
        ("gamma", dist.Gamma, "concentration rate"),
        ("log-normal", dist.LogNormal, "loc scale"),
        ("uniform", dist.Uniform, "low high"),
    ]
}
PRIOR = OneOf(
    {
        "standard normal": Record(priors.Normal, scale=PLAIN),
        "standard laplace": Record(priors.Laplace, scale=PLAIN),
        "standard student-t": Record(priors.StudentT, df=PLAIN, scale=PLAIN),
        "mixture": Record(priors.Mixture, components=PLAIN),
        "flow": Record(priors.Flow, layers=PLAIN, bins=PLAIN),
        **DISTRIBUTIONS,
    },
    lambda prior: not (isinstance(prior, Distribution) and prior.batch_shape),
)
SETTINGS = Record(
    Settings,
    **_all(
        PLAIN, "dim_t dim_c dim_y treatment_kind letter_case architecture hidden_dim num_layers"
    ),
    **_all(PLAIN, "members alpha_t alpha_y num_samples num_draws steps epochs batch_size"),
    **_all(PLAIN, "learning_rate progress random_state"),
    **_all(
        PRIOR, "prior_t prior_c prior_y weight_prior effect_prior heterogeneity_prior noise_prior"
    ),
    encoder=OneOf({}),
    extensions=Extensions(),
    likelihood=LIKELIHOOD,
    covariate_likelihoods=Pairs(LIKELIHOOD),
    device=Text(),
)

COLUMN = OneOf(
    {
        "quantity": Record(
            Quantity,
            likelihood=LIKELIHOOD,
            **_all(PLAIN, "name centre scale resolution whole dates gaps durations unit optional"),
        ),
        "labels": Record(
            Labels,
            likelihood=LIKELIHOOD,
            **_all(PLAIN, "name labels rare match_case gaps optional"),
        ),
    }
)
KNOWN = Record(Known, **_all(Numbers(), "numbers places shares"), **_all(PLAIN, "rest worth"))
TREATMENT = OneOf(
    {
        "arms": Record(Arms, size=PLAIN, known=KNOWN),
        "dose": Record(Dose, knots=Numbers(), **_all(PLAIN, "low high centre reach mass")),
    }
)
COLUMNS = Record(
    Schema,
    {"treatment_kind": "kind"},
    **_all(Each(COLUMN), "covariates carried"),
    **_all(COLUMN, "treatment outcome"),
    **_all(PLAIN, "given left_out weights cluster independent reach"),
    **_all(Pairs(PLAIN), "roles missing proxies reliability"),
    treatment_kind=TREATMENT,
)
TRAINING = Record(
    Study,
    rows=Record(Rows, **_all(ARRAY, "x t y weight")),
    index=RowIndex(),
    clusters=ARRAY,
    **_all(PLAIN, "total copies"),
)
FACTS = Record(
    Facts,
    **_all(ARRAY, "stand_ins doses"),
    **_all(PLAIN, "never_negative zeros weighted clustered"),
)

BASIS = Record(
    Basis,
    terms=Each(Record(Terms, **_all(ARRAY, "reads shape factors limits"))),
    smooths=Each(Record(Smooth, **_all(ARRAY, "reads sharpness points mixing"))),
    indexes=Each(Record(Index, **_all(ARRAY, "reads direction origin knots curves"))),
)
LEVELS = Each(Record(Levels, **_all(ARRAY, "column values numbers")))
DERIVED = Record(
    Derived, basis=BASIS, levels=LEVELS, **_all(ARRAY, "coefficients constant limits links moments")
)
REGRESSION = Record(
    Regression, basis=BASIS, levels=LEVELS, **_all(ARRAY, "centre fixed feature pattern variation")
)
STRUCTURE = Record(
    Structure,
    sources=Record(Sources, derived=Each(DERIVED), **_all(ARRAY, "tailed factors combinations")),
    blocks=Record(Blocks, **_all(ARRAY, "loadings block source error")),
    **_all(REGRESSION, "treatment outcome noise"),
    **_all(ARRAY, "links homes leaks missed"),
)
WARPED = Record(Warped, **_all(Numbers(), "knots scores"), **_all(PLAIN, "floor ceiling"))
MEASUREMENT = Record(
    Measurement,
    warps=Pairs(WARPED),
    dose=WARPED,
    indexes=Each(DERIVED),
    classes=PLAIN,
    proposal=Record(
        Proposal, **_all(ARRAY, "logged moments direct loadings noise precision points log_volume")
    ),
    curves=Record(Curves, **_all(ARRAY, "knots pairs mixing")),
    priors=Pairs(ARRAY),
    **_all(ARRAY, "columns loads direct spread grain moments"),
)
BLUEPRINT = Record(
    Blueprint,
    inputs=Record(Inputs, **_all(ARRAY, "covariate code centre spread reach")),
    coding=ARRAY,
    shares=Pairs(ARRAY),
    structure=STRUCTURE,
    hidden=MEASUREMENT,
    starts=Pairs(Record(Gaussian, **_all(ARRAY, "rotation precision pull coupling mean root"))),
    **_all(PLAIN, "step treatment_worth members dims own_units"),
    **_all(PLAIN, "treatment_network decoder_width treatment_width"),
)
FIT = Record(
    Fit,
    {"columns": "schema"},
    settings=SETTINGS,
    columns=COLUMNS,
    training=TRAINING,
    facts=FACTS,
    blueprint=BLUEPRINT,
    **_all(PLAIN, "seed row_weight history"),
)

# From the path of a trained tensor in the model to the name of its array.
TRAINED = {
    r"posterior\.": "guide/",
    r"prior\.": "prior/",
    r"prior_(\w)\.": r"prior/z_\1/",
    r"encoder_(\w)\.(body\.)?": r"z_\1/",
    r"decoder\.": "x/",
    r"hidden\.prior\.": "prior/hidden/",
    r"(t|y)_head\.": r"\1/",
    r"aux_(t|y)_head\.": r"auxiliary_\1/",
}


def guide_sites(model: Model) -> dict[str, list[list[Any]]]:
    """For each part of the guide, the names and shapes of the sites along its vector."""
    parts: Any = model.posterior
    return {name: [[site.name, [*site.shape]] for site in parts[name].sites] for name in parts}


def trained_names(model: Model) -> dict[str, str]:
    """The name of each trained tensor's array, by its path. A tensor with two paths has one."""
    names: dict[str, str] = {}
    first: dict[int, str] = {}
    state: dict[str, Tensor] = model.state_dict(keep_vars=True)
    for path, tensor in state.items():
        pattern = next(pattern for pattern in TRAINED if re.match(pattern, path))
        name = re.sub(pattern, TRAINED[pattern], path, count=1).replace(".", "/")
        names[path] = first.setdefault(id(tensor), f"trained/{name}")
    return names
