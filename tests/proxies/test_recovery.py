"""The effect is recovered from noisy proxies, in each kind of study."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from scipy.special import expit
from studies import PROXIES, fitted, holds, study

from tedvae import likelihoods
from tedvae.inference.hidden import placing


def test_a_skewed_confounder_that_acts_through_a_curve():
    table = study(shape=lambda g: np.exp(0.6 * g))
    fit = fitted(table.assign(y=table.y + 0.3 * table.h**2))
    assert holds(fit.ate(), 1, 0.5)
    assert "mixture" in fit.summary()["Hidden"]


def test_classes_seen_through_binary_proxies_and_nothing_else():
    table = study(shape=np.sign, noise=1.5)
    table[PROXIES] = table[PROXIES] > 0
    table["y"] -= 0.5 * table["age"]
    assert holds(fitted(table, covariates=[]).ate(), 1, 0.8)


def test_grades_counts_and_labels_with_missing_cells():
    table, rng = study(noise=0.9), np.random.default_rng(1)
    grades = ["low", "middle", "high"]
    table["w0"] = pd.cut(table.w0, [-99, -0.7, 0.7, 99], labels=grades)
    table["w1"] = rng.poisson(np.exp(1 + 0.6 * table.h))
    table["w2"] = np.where(table.w2 > 0, "yes", "no")
    table[PROXIES] = table[PROXIES].mask(rng.random((len(table), 4)) < 0.2)
    fit = fitted(table)
    assert holds(fit.ate(), 1, 0.6)
    assert [*fit.proxies()["likelihood"]] == ["Ordinal", "ZeroInflated", "Bernoulli", "Normal"]


def test_a_plain_list_finds_three_correlated_factors():
    rng = np.random.default_rng(0)
    h = 0.6 * rng.normal(size=(1200, 1)) + 0.8 * rng.normal(size=(1200, 3))
    table = pd.DataFrame(h.repeat(3, 1) + 0.9 * rng.normal(size=(1200, 9))).add_prefix("w")
    t = rng.binomial(1, expit(h.sum(1) * 0.7))
    fit = fitted(
        table.assign(t=t, y=h.sum(1) + t + rng.normal(size=1200)),
        covariates=[],
        proxies=list(table),
    )
    found = {tuple(own.droplevel(0).index) for _, own in fit.proxies().groupby("factor")}
    assert found == {("w0", "w1", "w2"), ("w3", "w4", "w5"), ("w6", "w7", "w8")}
    assert holds(fit.ate(), 1, 0.6)


def test_one_proxy_is_enough_with_its_reliability():
    fit = fitted(study(noise=0.75), proxies={"frailty": ["w0"]}, reliability={"w0": 0.64})
    assert holds(fit.ate(), 1, 0.6)
    assert fit.proxies()["reliability"].item() == pytest.approx(0.64, abs=0.02)


def test_nearly_exact_proxies_give_the_defaults_answer():
    table = study(800, noise=0.03, modifies=0.5)
    table["y"] += table.t * table.h * table.age * 0.8 + np.abs(table.h)
    declared, plain = fitted(table), fitted(table, covariates=["age", *PROXIES], proxies=None)
    assert declared.ate().mean == pytest.approx(plain.ate().mean, abs=0.7 * plain.ate().sd)
    assert declared.ate().sd == pytest.approx(plain.ate().sd, rel=0.25)
    assert declared.cate()["mean"].corr(plain.cate()["mean"]) > 0.9


def test_a_covariate_may_move_some_proxies_itself():
    table = study()
    male = np.random.default_rng(1).integers(0, 2, len(table))
    moved = table.assign(male=male, w0=table.w0 + 3 * male, w1=table.w1 + 2 * male)
    fit, clean = fitted(moved, covariates=["age", "male"]), fitted(table)
    assert fit.ate().mean == pytest.approx(clean.ate().mean, abs=0.3 * clean.ate().sd)
    assert fit.factors()["frailty"].corr(clean.factors()["frailty"]) > 0.99


def test_a_binary_outcome():
    table = study(3000)
    risks = expit(1.6 * table.h.to_numpy()[:, None] + [-0.5, 0.5])
    table["y"] = np.random.default_rng(1).binomial(1, risks[table.index, table.t])
    assert holds(fitted(table).ate(), np.diff(risks).mean(), 0.11)


def test_counts_per_unit_of_exposure():
    table, rng = study(), np.random.default_rng(1)
    table["years"] = rng.uniform(0.5, 2, len(table))
    table["y"] = rng.poisson(table.years * np.exp(1 + 0.6 * table.h + 0.3 * table.t))
    fit = fitted(table, {"likelihood": likelihoods.NegativeBinomial(exposure="years"), "steps": 60})
    assert holds(fit.ate(measure="ratio"), np.exp(0.3), 0.35)


def test_three_arms():
    table, rng = study(), np.random.default_rng(1)
    t = (np.outer(table.h, [0, 1.3, -1]) + rng.gumbel(size=(len(table), 3))).argmax(1)
    fit = fitted(table.assign(t=t, y=table.y - table.t + t), control=0)
    assert holds(fit.ate(treated=1), 1, 0.6)
    assert holds(fit.ate(treated=2), 2, 0.6)


@pytest.mark.parametrize(
    "shape",
    [np.positive, lambda v: np.exp(v / 2) - 0.5, lambda v: v.clip(0)],
    ids=["plain", "skewed", "zeros"],
)
def test_a_dose(shape):
    table = study()
    dose = shape(table.h + np.random.default_rng(1).normal(size=len(table)))
    fit = fitted(table.assign(t=dose, y=table.y - table.t + dose))
    assert holds(fit.ate(treated=1, control=0), 1, 0.6)
    assert (fit.check(["median", "q95"], of="t", draws=40).table["p_value"] > 0).all()


@pytest.mark.parametrize("shape", [np.exp, lambda w: w.clip(0, 3)], ids=["log-normal", "limits"])
def test_a_proxys_own_scale_does_not_matter(shape):
    table = study()
    bent, plain = fitted(table.assign(**shape(table[PROXIES]))), fitted(table)
    assert holds(bent.ate(), plain.ate().mean, 0.55)
    assert abs(bent.ate().mean - plain.ate().mean) < plain.ate().sd
    assert bent.proxies()["reliability"].to_numpy() == pytest.approx(1 / 2.44, abs=0.07)
    assert bent.diagnose().loc["proxy exclusion", "verdict"] == "ok"
    drawn = bent.posterior_predictive(draws=20).x["w0"].stack()
    assert drawn.quantile(0.75) == pytest.approx(shape(table.w0).quantile(0.75), rel=0.2)


@pytest.mark.parametrize("whole", [True, False], ids=["counts", "amounts"])
def test_zeros_that_say_nothing_of_the_factor(whole):
    table, rng = study(noise=0.8), np.random.default_rng(1)
    amounts = np.exp(1.5 + 0.6 * table[PROXIES])
    table[PROXIES] = (rng.poisson(amounts) if whole else amounts) * (
        rng.random(amounts.shape) < 0.7
    )
    assert holds(fitted(table).ate(), 1, 0.6)


def test_an_ordinal_outcome():
    table = study()
    grades = [(table.y + t - table.t).round().clip(-4, 5) for t in (0, 1)]
    fit = fitted(
        table.assign(y=np.where(table.t, *grades[::-1])),
        {"likelihood": likelihoods.Ordinal(), "steps": 40},
    )
    assert holds(fit.ate(), (grades[1] - grades[0]).mean(), 0.45)


def test_weights_restore_the_population():
    table = study(4000, modifies=0.8)
    chance = expit(1.2 * table.w0)
    sample = table.assign(weight=1 / chance)[np.random.default_rng(1).random(len(table)) < chance]
    assert holds(fitted(sample, weights="weight").ate(), 1, 1.2)


def test_copies_in_clusters_are_no_new_evidence():
    table = study(400)
    once, thrice = (
        fitted(table).ate(),
        fitted(table.loc[table.index.repeat(3)].reset_index(), cluster="index").ate(),
    )
    assert thrice.sd == pytest.approx(once.sd, rel=0.25)
    assert holds(thrice, 1, 1.2)


def test_the_users_prior_is_the_factors():
    table = study(shape=np.sign, noise=1.5)
    classes = dist.MixtureSameFamily(
        dist.Categorical(torch.ones(2)), dist.Normal(torch.tensor([-1.0, 1.0]), 0.2)
    )
    fits = [
        fitted(table, {"prior_c": prior, "steps": 20}, covariates=[])
        for prior in (classes, dist.Normal(0, 1))
    ]
    sure = [(fit.factors()["frailty"].abs().between(0.8, 1.2)).mean() for fit in fits]
    assert sure[0] > 0.6 > 0.4 > sure[1]
    densities = [fit.covariate_log_density(table).mean() for fit in fits]
    assert densities[0] > densities[1]


def test_the_number_of_draws_does_not_matter(monkeypatch):
    table = study(600, modifies=0.5)
    usual = fitted(table)
    monkeypatch.setattr(placing, "DRAWS", (96,))
    many = fitted(table)
    assert many.ate().mean == pytest.approx(usual.ate().mean, abs=0.1 * usual.ate().sd)
    assert np.abs(many.factors()["frailty"] - usual.factors()["frailty"]).max() < 0.02
