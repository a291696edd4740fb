"""Each kind of fit trains on a GPU, and answers there as it does once moved to the CPU."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import study

from tedvae import TEDVAE, Estimate, datasets, likelihoods, priors
from tedvae.extensions import Bias

DEVICE = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def by_region(region):

    with pyro.plate("regions", region.size):
        return region.pick(pyro.sample("region_effect", dist.Normal(0.0, 1.0)))


def keenness(t):
    return t * pyro.sample("keenness", dist.Normal(0.0, 0.5))


def kinds():
    """By name: a table, the settings, and the options of `fit`."""
    base, rng = study(600), np.random.default_rng(1)
    days = rng.exponential(200 * np.exp(base.y / 8))
    patients = datasets.frailty(600).rename(columns={"recovery": "y", "operated": "t"})
    hidden = {"covariates": ["age"], "proxies": {"frailty": ["falls", "grip", "gait", "albumin"]}}
    few = {"covariates": ["age", "score"]}
    counts = base.assign(y=rng.poisson(np.exp(base.y / 4)), years=rng.uniform(1, 2, 600))
    shops = base.assign(shop=rng.integers(0, 40, 600).astype(str), w=rng.uniform(1, 2, 600))
    return {
        "default": (base.assign(score=base.score.mask(rng.random(600) < 0.1)), {}, {}),
        "varying noise": (base.assign(y=np.exp(base.y / 3)), {}, {}),
        "binary": (base.assign(y=base.y > 1), {}, {}),
        "arms": (base.assign(t=base.t + base.sex), {}, {"control": 0} | few),
        "dose": (base.assign(t=base.t + rng.normal(size=600)), {}, {}),
        "design": (shops, {}, {"cluster": "shop", "weights": "w"}),
        "trial": (base.assign(t=rng.integers(0, 2, 600)), {}, {"propensity": 0.5}),
        "exposure": (counts, {"likelihood": likelihoods.ZeroInflated(exposure="years")}, {}),
        "trials": (counts.assign(n=40), {"likelihood": likelihoods.Binomial(trials="n")}, {}),
        "ordinal": (base.assign(y=(base.y / 3).round()), {"likelihood": likelihoods.Ordinal()}, {}),
        "limit": (base.assign(y=base.y.clip(0)), {"likelihood": likelihoods.Censored(lower=0)}, {}),
        "survival": (
            base.assign(y=days.clip(max=400), died=days < 400),
            {"likelihood": likelihoods.Survival(event="died", horizon=365)},
            {},
        ),
        "proxies": (patients, {}, hidden),
        "proxies and prior": (
            patients.assign(y=patients.y > 5),
            {"prior_c": priors.Mixture(2)},
            hidden,
        ),
        "priors": (
            base,
            {
                "prior_c": priors.Flow(),
                "prior_y": dist.Laplace(0, 1),
                "effect_prior": dist.StudentT(4, 0, 1),
                "heterogeneity_prior": dist.HalfNormal(1.0),
            },
            {},
        ),
        "extensions": (base, {"extensions": [by_region, Bias(keenness)]}, few),
        "encoder": (base, {"encoder": torch.nn.Linear}, {}),
        "paper": (base, {"architecture": "paper", "members": 1}, {}),
    }


KINDS = kinds()
# These depend only on draws that are made on the CPU.
EQUAL = {
    "cate": lambda fit, table, pair: fit.cate(table, **pair),
    "cate of unknowns": lambda fit, table, pair: fit.cate(table.assign(age=np.nan), **pair),
    "cate_draws": lambda fit, table, pair: fit.cate_draws(table[:20], **pair),
    "ate": lambda fit, table, pair: fit.ate(**pair),
    "ate by": lambda fit, table, pair: fit.ate(by="age", **pair),
    "ate elsewhere": lambda fit, table, pair: fit.ate(population=table[:300], **pair),
    "factors": lambda fit, table, pair: fit.factors(sd=True),
    "loadings": lambda fit, table, pair: fit.loadings(),
    "projection": lambda fit, table, pair: fit.projection(["age"], **pair),
    "prior_sensitivity": lambda fit, table, pair: fit.prior_sensitivity(**pair),
    "dose_response": lambda fit, table, pair: fit.dose_response(),
    "survival_curves": lambda fit, table, pair: fit.survival_curves(),
    "row curves": lambda fit, table, pair: fit.survival_curves(table[:3], by_row=True),
    "at_time": lambda fit, table, pair: fit.at_time(90).ate(),
    "proxies": lambda fit, table, pair: fit.proxies(),
    "factor_effect": lambda fit, table, pair: fit.factor_effect(values=[-1, 1]),
}
OTHERS = {
    "summary": lambda fit, table, pair: fit.summary(),
    "roles": lambda fit, table, pair: fit.roles(),
    "diagnose": lambda fit, table, pair: fit.diagnose(),
    "ranked_groups": lambda fit, table, pair: fit.ranked_groups(**pair),
    "rule": lambda fit, table, pair: fit.rule(),
    "recommend": lambda fit, table, pair: fit.recommend(table),
    "effect_drivers": lambda fit, table, pair: fit.effect_drivers(**pair),
    "robustness": lambda fit, table, pair: fit.robustness(**pair),
    "check": lambda fit, table, pair: fit.check(draws=8),
    "prior_predictive": lambda fit, table, pair: fit.prior_predictive(draws=3),
    "posterior_predictive": lambda fit, table, pair: fit.posterior_predictive(draws=3),
    "elpd": lambda fit, table, pair: fit.elpd(table),
    "score": lambda fit, table, pair: fit.score(table),
    "covariate_log_density": lambda fit, table, pair: fit.covariate_log_density(table[:20]),
    "model": lambda fit, table, pair: pyro.infer.Trace_ELBO().loss(
        fit.model, fit.guide, *fit.tensors()
    ),
}


@pytest.fixture(scope="module", params=KINDS)
def fits(request, tmp_path_factory):
    table, settings, options = KINDS[request.param]
    model = TEDVAE(device=DEVICE, random_state=0, progress=False, steps=10, **settings)
    model.fit(table, "y", "t", **{"covariates": "all"} | options)
    model.save(path := tmp_path_factory.mktemp("gpu") / "fit")
    code = {name: settings[name] for name in ("extensions", "encoder") if name in settings}
    return table, model, TEDVAE.load(path, **code)


def numbers(result):
    if isinstance(result, Estimate):
        result = pd.DataFrame([[result.mean, result.sd]])
    return result.select_dtypes("number").drop(columns="p_value", errors="ignore").to_numpy(float)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", EQUAL | OTHERS)
def test_a_gpu_answers_as_the_cpu_does(fits, name):
    (table, on_gpu, on_cpu), call = fits, (EQUAL | OTHERS)[name]
    pair = {"treated": 1, "control": 0}
    try:
        with pyro.get_param_store().scope():
            expected = call(on_cpu, table, pair)
    except ValueError as refusal:  # the call is not for this kind of fit
        with pytest.raises(type(refusal)):
            call(on_gpu, table, pair)
        return
    with pyro.get_param_store().scope():
        found = call(on_gpu, table, pair)
    assert type(found) is type(expected)
    if name in EQUAL:
        np.testing.assert_allclose(
            numbers(found), numbers(expected), 0.01, 0.01 * np.nanstd(table.y.astype(float))
        )
