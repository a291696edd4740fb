"""Every call on a fit with proxies, and what is refused."""

import pickle

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from studies import PROXIES, fitted, holds, study

from tedvae import TEDVAE, DataError, likelihoods, priors


@pytest.fixture(scope="module")
def table():
    return study(2000, modifies=0.6)


@pytest.fixture(scope="module")
def fit(table):
    return fitted(table)


@pytest.fixture(scope="module")
def plain(table):
    return fitted(table, covariates=["age", *PROXIES], proxies=None)


def test_the_declared_fit_is_right_where_the_plain_one_is_confidently_wrong(fit, plain):
    assert plain.ate().lower > 1.25
    assert holds(fit.ate(), 1, 0.45)
    assert fit.ate().sd > plain.ate().sd
    assert fit.cate()["mean"].mean() == pytest.approx(fit.ate().mean, abs=0.5 * fit.ate().sd)


def test_the_treated_differ_in_the_factor_beyond_what_x_shows(fit, table):
    effect = 1 + 0.6 * table.h
    assert holds(fit.ate(target="treated"), effect[table.t == 1].mean(), 0.55)
    gap = fit.ate(target="treated").mean - fit.ate(target="control").mean
    assert gap == pytest.approx(effect.groupby(table.t).mean().diff()[1], abs=0.2)


def test_new_rows_get_their_effects_from_x_alone(fit):
    new = study(500, seed=1, modifies=0.6)
    effects = fit.cate(new[["age", *PROXIES]])["mean"]
    assert np.sqrt(((effects - 1 - 0.6 * new.h) ** 2).mean()) < 0.4
    assert fit.cate(new[:3])["mean"].to_numpy() == pytest.approx(effects[:3].to_numpy(), abs=1e-4)
    assert holds(fit.ate(study(2000, seed=2, modifies=0.6)), 1, 0.5)


def test_factors_have_honest_errors_that_grow_with_missing_proxies(fit):
    new = study(2000, seed=1)
    found = fit.factors(new, sd=True).xs("frailty", axis=1, level=1)
    assert ((found["mean"] - new.h) / found["sd"]).std() == pytest.approx(1, abs=0.08)
    blank = fit.factors(new.assign(w0=np.nan, w1=np.nan), sd=True)["sd", "frailty"]
    assert (blank > 1.15 * found["sd"]).all()
    assert fit.dimensions().loc["frailty", "kind"] == "hidden"
    assert fit.loadings().loc["w0", "frailty"] > 0.6


def test_loadings_and_reliabilities(fit):
    found = fit.proxies()
    assert (np.abs(found["loading"] - 1) < 3 * found["loading_sd"]).all()
    assert found["reliability"].to_numpy() == pytest.approx(1 / 2.44, abs=0.05)
    assert found.attrs["reliability"]["frailty"] == pytest.approx(0.72, abs=0.03)
    assert fit.columns().loc["w0", "note"] == "a proxy of 'frailty'"
    assert (fit.roles().loc[PROXIES, "role"] == "confounder").all()


def test_the_effect_as_a_curve_in_the_factor(fit):
    curve = fit.factor_effect()
    assert curve.index[[0, -1]].to_numpy() == pytest.approx([-1.96, 1.96], abs=0.25)
    assert (np.abs(curve["mean"] - 1 - 0.6 * curve.index) < 3 * curve["sd"]).all()
    assert curve["sd"].max() < 0.4


def test_heterogeneity_calls_see_the_true_effects_and_not_the_confounding(fit):
    assert fit.rate().p_value < 0.01
    slope = fit.projection(["w0"]).loc["w0"]
    assert abs(slope["mean"] - 0.6 / 2.44) < 3 * slope["sd"]
    assert fit.projection(["w0"]).loc["intercept", "sd"] == pytest.approx(fit.ate().sd, rel=0.2)
    assert fit.robustness().estimate.mean == pytest.approx(fit.ate().mean)


def test_replicates_are_confounded_like_the_data_unless_treatment_is_imposed(fit, table):
    drawn = fit.posterior_predictive(draws=8).table()
    for pair in (("w0", "w1"), ("w0", "t"), ("w0", "y"), ("t", "y")):
        assert drawn[pair[0]].corr(drawn[pair[1]]) == pytest.approx(
            table[pair[0]].corr(table[pair[1]]), abs=0.08
        )
    low, high = (fit.posterior_predictive(draws=16, treatment=t).y.mean(axis=None) for t in (0, 1))
    assert high - low == pytest.approx(fit.ate().mean, abs=0.1)
    assert (fit.check(["mean", "sd"], draws=100).table["verdict"] == "ok").all()
    prior = fit.prior_predictive(draws=50).y.to_numpy()
    assert (np.abs(prior - table.y.mean()) < 15 * table.y.std()).mean() > 0.95


def test_an_intervention_in_pyro_says_nothing_of_the_factor(fit):
    x = fit.tensors().x

    def mean(t, imposed):
        torch.manual_seed(0)
        guide, t = poutine.trace(fit.guide).get_trace(x), torch.full((len(x),), t)
        model = (poutine.do if imposed else poutine.condition)(
            poutine.replay(fit.model, guide), {"t": t}
        )
        return float(poutine.trace(model).get_trace(x).nodes["y"]["fn"].mean.mean().detach())

    with torch.random.fork_rng():
        caused, seen = (
            (mean(1.0, imposed) - mean(0.0, imposed)) * fit.state.schema.outcome.scale
            for imposed in (True, False)
        )
    assert caused == pytest.approx(1, abs=0.3)
    assert seen - caused == pytest.approx(0.55, abs=0.15)


def test_arviz_has_the_factor_in_prior_and_posterior(fit, table):
    data = fit.to_arviz(table[:200], draws=64)
    assert set(data.prior.data_vars) == set(data.posterior.data_vars)
    found = data.posterior["hidden_factors"].sel(factor="frailty").mean(["chain", "draw"])
    assert np.corrcoef(found, table.h[:200])[0, 1] > 0.8
    assert float(data.posterior["proxy_loadings"].sel(loading="w0 on frailty").mean()) > 0.5


def test_saving_changes_nothing(fit, table, tmp_path):
    learning = fitted(table[:400], {"prior_c": priors.Mixture(2), "steps": 5})
    for one in (fit, learning):
        one.save(tmp_path / "fit")
        for opened in (TEDVAE.load(tmp_path / "fit"), pickle.loads(pickle.dumps(one))):
            assert opened.cate(table[:50]).equals(one.cate(table[:50]))
            assert opened.proxies().equals(one.proxies())


def test_a_prior_on_the_effect_counts_once(fit, table):
    free, sceptical = fit.ate(), fitted(table, {"effect_prior": dist.Normal(0, 0.1)}).ate()
    assert sceptical.mean == pytest.approx(free.mean / (1 + (free.sd / 0.1) ** 2), abs=free.sd)


def test_diagnostics_pass_where_the_assumptions_hold(fit):
    assert not (fit.diagnose()["verdict"] == "warning").any()


def test_a_shared_error_is_found(table):
    shared = np.random.default_rng(1).normal(size=len(table))
    line = (
        fitted(table.assign(w2=table.w2 + shared, w3=table.w3 + shared))
        .diagnose()
        .loc["proxy independence"]
    )
    assert line["verdict"] == "warning"
    assert (
        "'w2' and 'w3'" in line["detail"] or "'w0' and 'w1'" in line["detail"]
    )  # four cannot say which


def test_a_proxy_that_acts_on_the_outcome_is_found(table):
    line = fitted(table.assign(y=table.y + 0.4 * table.w2)).diagnose().loc["proxy exclusion"]
    assert line["verdict"] == "warning"
    assert "'w2'" in line["detail"]


def test_undeclared_proxies_are_noticed_with_the_size_of_the_bias(fit, plain, table):
    line = plain.diagnose().loc["undeclared proxies"]
    assert line["verdict"] == "warning"
    assert line["value"] == pytest.approx(fit.ate().mean - plain.ate().mean, abs=0.1)
    exact = fitted(table, covariates=["age", "h"], proxies=None)
    assert exact.diagnose().loc["undeclared proxies", "verdict"] == "ok"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proxies": {"f": ["w0", "w1"]}}, "too few.*reliability="),
        ({"proxies": ["w0"]}, "too few"),
        ({"proxies": {"f": ["w0", "w1", "noise0"]}}, "barely correlate"),
        ({"proxies": {"f": ["noise0", "noise1", "noise2"]}}, "barely correlate"),
        ({"proxies": {"f": PROXIES, "g": PROXIES[:3]}}, "other factors"),
        ({"proxies": {"f": ["w0", "w1", "w22"]}}, "no column 'w22'"),
        ({"proxies": {"f": ["w0", "w1", "y"]}}, "outcome 'y'"),
        ({"proxies": {"f": ["w0", "w1", "colour"]}}, "'colour'.*order"),
        ({"proxies": {"f": ["w0", "w1", "twice"]}}, "'w1' and 'twice' are copies"),
        ({"reliability": {"age": 0.5}}, "'age', which is no proxy"),
        ({"reliability": {"w0": 80}}, "share above 0"),
        ({"proxies": None, "reliability": {"w0": 0.8}}, "Name them in proxies="),
        ({"roles": {"w0": "instrument"}}, "'w0' is a proxy"),
        ({"propensity": 0.5}, "randomised"),
    ],
)
def test_what_is_not_identified_is_refused(table, options, message):
    rng = np.random.default_rng(5)
    extra = {f"noise{j}": rng.normal(size=len(table)) for j in range(3)}
    extra["twice"] = 2 * table.w1
    with pytest.raises(DataError, match=message):
        fitted(
            table.assign(**extra, colour=rng.choice(["red", "green", "blue"], len(table))),
            **options,
        )


def test_what_cannot_be_combined_is_refused(table, plain):
    with pytest.raises(ValueError, match="default encoders"):
        fitted(table, {"dim_c": 0})
    with pytest.raises(DataError, match="censored"):
        fitted(table.assign(y=table.y.clip(0)), {"likelihood": likelihoods.Censored(lower=0)})
    with pytest.raises(DataError, match="no proxies="):
        plain.proxies()
