"""Tables on which a shortcut would give a confident wrong answer, with default settings."""

import numpy as np
import pandas as pd
import pytest
from conftest import default, fit_study
from scipy.special import expit

from tedvae import likelihoods


def table(x, **columns):
    return pd.DataFrame(x).add_prefix("x").assign(**columns)


def holds(estimate, truth):
    return abs(estimate.mean - truth) < 2.5 * estimate.sd


def test_many_faint_confounders_are_adjusted_for_and_no_role_is_sure():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 20))
    total = x.sum(1)
    t = rng.binomial(1, expit(0.4 * total))
    fit = fit_study(default(), table(x, t=t, y=0.025 * total + rng.normal(size=4000)))
    assert holds(fit.ate(), 0) and fit.ate().sd < 0.06  # leaving them out would give 0.13
    assert fit.cate()["mean"].mean() == pytest.approx(fit.ate().mean, abs=fit.ate().sd)
    assert fit.roles().query("role == 'instrument'")["confidence"].max() < 0.95


def test_declared_roles_are_obeyed_and_an_instrument_narrows_the_interval():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 2))
    t = rng.binomial(1, expit(2 * x[:, 0] + x[:, 1] / 2))
    rows = table(x, t=t, y=x[:, 1] + t + rng.normal(size=2000))
    fits = {
        role: fit_study(default(), rows, roles={"x0": role})
        for role in ("instrument", "confounder")
    }
    assert all(
        fit.roles().loc["x0", "role"] == role and holds(fit.ate(), 1) for role, fit in fits.items()
    )
    assert fits["instrument"].ate().sd < 0.85 * fits["confounder"].ate().sd
    moved = fits["instrument"].potential_outcomes(rows.assign(x0=3.0))
    np.testing.assert_allclose(moved, fits["instrument"].potential_outcomes(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("levels", "label", "options"),
    [
        (700, "store {}".format, {}),
        (60, int, {}),
        (60, int, {"covariates": ["x0"], "cluster": "site"}),
    ],
    ids=["many levels", "numbered", "the cluster"],
)
def test_sites_that_confound_are_adjusted_for(levels, label, options):
    rng = np.random.default_rng(2)
    site = rng.integers(0, levels, 3000)
    level = rng.normal(size=levels)[site]
    t = rng.binomial(1, expit(level))
    rows = table(rng.normal(size=(3000, 1)), site=list(map(label, site)), t=t)
    fit = fit_study(default(), rows.assign(y=2 * level + t + rng.normal(size=3000)), **options)
    assert holds(fit.ate(), 1) and fit.ate().sd < 0.07
    assert fit.cate()["mean"].mean() == pytest.approx(1, abs=0.13)
    assert fit.roles().loc["site", "role"] == "confounder"


def test_a_clear_link_is_found_in_a_cluster_trial():
    rng, school = np.random.default_rng(3), np.arange(1000) // 25
    x, t = rng.normal(size=(1000, 2)), school % 2
    y = t + 0.3 * x[:, 0] + rng.normal(size=40)[school] + rng.normal(size=1000)
    fit = fit_study(default(), table(x, t=t, y=y, school=school), cluster="school")
    assert fit.roles()["role"].tolist() == ["risk", "none"]


def test_skewed_spending_keeps_its_level_in_each_arm():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(4000, 3))
    t = rng.binomial(1, expit(x[:, 0] / 2))
    usual = rng.binomial(1, expit(x[:, 1] - 0.5)) * rng.lognormal(5 + 0.7 * x[:, 0])
    rows = table(x, t=t, y=usual * (1 + t))
    fit = fit_study(default(), rows)
    own = pd.Series(fit.potential_outcomes().to_numpy()[np.arange(4000), t])
    np.testing.assert_allclose(own.groupby(t).mean(), rows.groupby("t").y.mean(), rtol=0.04)
    assert fit.cate()["mean"].mean() == pytest.approx(fit.ate().mean, abs=fit.ate().sd * 0.7)


@pytest.mark.parametrize("power", [0, 2], ids=["even noise", "noise that grows"])
def test_one_rich_row_does_not_invent_an_effect_but_counts_in_the_average(power):
    rng = np.random.default_rng(4)
    income, t = rng.lognormal(0, 0.7, 2000), rng.integers(0, 2, 2000)
    y = income**power * rng.standard_t(3, 2000) + income
    richest = income.argmax()
    t[richest], y[richest] = 1, 1000
    fit = fit_study(default(), table(rng.normal(size=(2000, 2)), income=income, t=t, y=y))
    assert fit.cate()["mean"].abs().max() < 10
    assert fit.ate().mean == pytest.approx(y[t == 1].mean() - y[t == 0].mean(), abs=0.25)


@pytest.mark.parametrize("seed", [1, 5])
def test_the_loudest_rows_get_no_sure_effect_from_their_noise(seed):
    rng = np.random.default_rng(seed)
    income, x = rng.lognormal(size=2000), rng.normal(size=(2000, 3))
    t = rng.binomial(1, expit(np.log(income) / 2))
    rows = table(x, income=income, t=t, y=income * rng.normal(1, size=2000))
    effects = fit_study(default(), rows).cate()
    assert (effects["mean"] / effects["sd"]).abs().max() < 3


@pytest.mark.parametrize("seed", [0, 1])
def test_a_small_loud_group_gets_no_sure_effect(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2000, 4))
    t = rng.binomial(1, expit(x[:, 0] / 2))
    y = x[:, 0] + rng.normal(size=2000) * np.where(x[:, 1] > 2.3, 15, 1)
    effects = fit_study(default(), table(x, t=t, y=y)).cate()
    assert (effects["mean"] / effects["sd"]).abs().max() < 3


def test_faint_heterogeneity_is_allowed_for_though_it_is_not_found():
    rng = np.random.default_rng(8)
    x, t = rng.normal(size=(1000, 8)), rng.integers(0, 2, 1000)
    effect = 1 + 0.15 * np.sign(x[:, 1] * x[:, 2] * x[:, 3])
    fit = fit_study(default(), table(x, t=t, y=x[:, 0] + t * effect + rng.normal(size=1000)))
    found = fit.cate()
    assert found["mean"].std() < 0.05
    assert np.mean((found["lower"] < effect) & (effect < found["upper"])) > 0.9
    heterogeneity = fit.state.posterior.sites["heterogeneity"].numpy()
    assert np.median(heterogeneity) < 0.1 and np.quantile(heterogeneity, 0.95) > 0.15


def test_two_kinds_of_row_leave_nothing_unresolved():
    rng = np.random.default_rng(9)
    x, t = rng.integers(0, 2, (2000, 1)), rng.integers(0, 2, 2000)
    fit = fit_study(default(), table(x, t=t, y=t * x[:, 0] + rng.normal(size=2000)))
    np.testing.assert_allclose(fit.cate()["sd"], (4 / 1000) ** 0.5, rtol=0.2)


def test_a_few_huge_values_of_a_confounder():
    rng = np.random.default_rng(5)
    u = rng.normal(size=1500)
    t = rng.binomial(1, expit(u))
    u[:6], t[:6] = rng.uniform(200, 900, 6), [1, 1, 1, 1, 1, 0]
    fit = fit_study(default(), table(u[:, None], t=t, y=u + t + rng.normal(size=1500)))
    assert holds(fit.ate(), 1) and fit.ate().sd < 0.15


def test_case_control_weights_give_the_populations_risk():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(40_000, 1))
    t = rng.binomial(1, expit(x[:, 0] / 2))
    y = rng.binomial(1, expit(-4.5 + x[:, 0] + 0.7 * t))
    rows = table(x, t=t, y=y, w=np.where(y, 2, 80))[rng.random(40_000) < np.where(y, 1 / 2, 1 / 80)]
    expected = fit_study(default(), rows, weights="w").potential_outcomes().to_numpy()
    own = expected[np.arange(len(rows)), rows.t]
    assert np.average(own, weights=rows.w) == pytest.approx(
        np.average(rows.y, weights=rows.w), rel=0.15
    )


@pytest.mark.parametrize("stray", [False, True])
def test_a_dose_with_a_mass_at_zero_a_long_tail_and_a_stray_value(stray):
    rng = np.random.default_rng(7)
    x = rng.normal(size=(1500, 1))
    t = rng.binomial(1, expit(x[:, 0])) * rng.lognormal(3, 1, 1500)
    y = 2 * (t > 0) + np.log1p(t) / 2 + x[:, 0] + rng.normal(size=1500)
    t[0] = 99_999 if stray else t[0]
    fit = fit_study(default(), table(x, t=t, y=y))
    for treated, control, truth in ((10, 0, 2 + np.log(11) / 2), (60, 10, np.log(61 / 11) / 2)):
        estimate = fit.ate(treated=treated, control=control)
        assert holds(estimate, truth) and estimate.sd < 0.2


@pytest.mark.parametrize("kind", ["count", "cost", "time"])
def test_rare_events_are_not_outliers(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    t = rng.binomial(1, expit(x[:, 0]))
    wait = rng.exponential(40 * np.exp(x[:, 0] / 2))
    y, likelihood = {
        "count": (rng.poisson(0.025 * np.exp(-x[:, 0] / 2)), likelihoods.Poisson()),
        "cost": ((wait < 1) * rng.gamma(2, 500, 3000), likelihoods.Hurdle()),
        "time": (wait.clip(max=1), likelihoods.Survival(event="died", horizon=1)),
    }[kind]
    rows = table(x, t=t, y=y, died=wait < 1)
    fit = default(likelihood=likelihood, steps=40).fit(rows, "y", "t", covariates=["x0", "x1"])
    expected = fit.potential_outcomes().to_numpy()[np.arange(3000), t]
    assert abs(expected.mean() - y.mean()) < 2 * y.std() / 3000**0.5


def test_a_handful_of_deaths_leaves_the_others_alive():
    rng = np.random.default_rng(0)
    x, t, days = rng.normal(size=(2000, 4)), rng.integers(0, 2, 2000), np.full(2000, 200.0)
    days[:8] = rng.uniform(0, 150, 8)
    model = default(likelihood=likelihoods.Survival(event="died", horizon=150))
    fit = fit_study(model, table(x, t=t, y=days, died=days < 200))
    np.testing.assert_allclose(fit.potential_outcomes().mean(), days.clip(max=150).mean(), atol=2)


def test_one_huge_outcome_under_a_link_gives_no_row_an_effect():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(3000, 2)), rng.integers(0, 2, 3000)
    y = np.exp(x[:, 0] / 2) * rng.gamma(2, 0.5, 3000)
    y[np.argmax(x[:, 1] * t)] = 600
    fit = fit_study(default(likelihood=likelihoods.Gamma(), steps=40), table(x, t=t, y=y))
    assert fit.cate()["mean"].abs().max() < 10


def test_an_instruments_proxy_that_acts_only_with_others_is_kept():
    rng = np.random.default_rng(0)
    factor, x = rng.normal(size=1200), rng.normal(size=(1200, 6))
    x[:, :4] = 0.8 * factor[:, None] + 0.6 * x[:, :4]
    t = rng.binomial(1, expit(factor))
    y = x[:, 4] + t + x[:, 0] * np.sign(x[:, 4]) * np.sign(x[:, 5]) + rng.normal(size=1200)
    roles = fit_study(default(steps=1), table(x, t=t, y=y)).roles()["role"]
    assert roles["x0"] == "confounder" and (roles[["x1", "x2", "x3"]] == "instrument").all()
