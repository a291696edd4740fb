"""Weights, clusters, missing outcomes and instruments in averages."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import fit_study, quick, study
from scipy.special import expit

from tedvae import DataError
from tedvae.criticism import placebo
from tedvae.effects import nuisance
from tedvae.effects.scores import Scores


def schools(seed, count=40, size=25):
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(count), size)
    table = pd.DataFrame(rng.normal(size=(count, 4))[school], columns=list("abcd"))
    table = table.assign(t=rng.permutation(np.arange(count) % 2)[school], school=school)
    noise = rng.normal(size=count)[school] / 2 + rng.normal(size=len(school))
    return table.assign(y=table.t + table.a / 2 + noise)


def test_the_logistic_regression_leaves_each_row_out():
    rng = np.random.default_rng(0)
    design, groups = torch.tensor(rng.normal(size=(5, 150))).float(), torch.zeros(5).long()
    event = rng.random(150) < expit(1.5 * design[0].numpy() - design[1].numpy())
    chances = nuisance.logistic(design, event, np.ones(150), groups)
    for row in range(0, 150, 15):
        without = nuisance.logistic(design, event, 1.0 * (np.arange(150) != row), groups)
        assert chances[row] == pytest.approx(without[row], abs=0.015)


def test_the_logistic_regression_honours_weights():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100_000)
    event = rng.random(len(x)) < expit(x - 3)
    kept = event | (rng.random(len(x)) < 0.1)
    design, weight = torch.tensor(x[None, kept]).float(), np.where(event[kept], 1.0, 10)
    chances = nuisance.logistic(design, event[kept], weight, torch.zeros(1).long())
    assert np.abs(chances / expit(x[kept] - 3) - 1).mean() < 0.05


def test_missing_outcomes_are_weighted_back_by_a_wide_category_too():
    rng = np.random.default_rng(0)

    def trial(rows):
        x, t, site = rng.normal(size=rows), rng.integers(0, 2, rows), rng.integers(0, 40, rows)
        shift = x + np.where(site % 2, 1, -1)
        y = t * (2 + shift) + rng.normal(size=rows)
        lost = (t == 1) & (rng.random(rows) < expit(shift))
        table = pd.DataFrame({"x": x, "site": [f"s{s}" for s in site], "t": t})
        return table.assign(y=np.where(lost, np.nan, y))

    useless, new = fit_study(quick(), trial(400).assign(y=rng.normal(size=400))), trial(10_000)
    assert new.groupby("t").y.mean().diff()[1] < 1.4
    assert useless.ate(new).mean == pytest.approx(2, abs=0.12)


def test_declared_instruments_leave_the_weights_but_not_the_robustness_value():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["distance", "age"])
    chance = expit(1.5 * x.distance + x.age / 2)
    table = x.assign(t=rng.binomial(1, chance))
    table["y"] = table.t / 2 + table.age + rng.normal(size=3000)
    declared = {"roles": {"distance": "instrument"}}
    fit = fit_study(quick(), table, **declared)
    propensity = Scores.of(fit.state, fit.state.study).propensity[1]
    assert abs(np.corrcoef(propensity, x.distance)[0, 1]) < 0.06
    # With the instrument in the weights, the efficient sd would be 0.055.
    assert fit.ate().sd < 0.042 and fit.ate().mean == pytest.approx(0.5, abs=0.11)
    assert fit.summary()["Declared"] == "instrument: 'distance'"

    design = np.column_stack([table.t, x, np.ones(3000)])
    slopes, squares = np.linalg.lstsq(design, table.y, rcond=None)[:2]
    f = slopes[0] / (squares[0] * np.linalg.inv(design.T @ design)[0, 0]) ** 0.5
    assert fit.diagnose().loc["unmeasured confounding", "value"] == pytest.approx(
        (np.sqrt(f**4 + 4 * f**2) - f**2) / 2, abs=0.015
    )


def test_a_cluster_trial_has_the_error_of_a_regression_on_its_clusters():
    table = schools(0)
    table.loc[3, "t"] = 1 - table.t[3]  # one pupil who crossed over changes nothing
    fit = fit_study(quick(), table, covariates=list("abcd"), cluster="school")
    means = table.groupby("school").mean()
    design = np.column_stack([means.t, means.a, np.ones(40)])
    slopes, squares = np.linalg.lstsq(design, means.y, rcond=None)[:2]
    sd = (squares[0] / 37 * np.linalg.inv(design.T @ design)[0, 0]) ** 0.5
    assert fit.ate().mean == pytest.approx(slopes[0], abs=sd)
    assert 0.9 * sd < fit.ate().sd < 1.5 * sd
    verdicts = fit.diagnose()["verdict"]
    assert verdicts[["overlap", "balance", "propensity calibration"]].eq("ok").all()
    assert "40 clusters by 'school', each assigned whole" in fit.summary()["Design"]

    with pytest.warns(UserWarning, match="clusters, which were assigned whole"):
        assert fit.ate(by=table.school)["mean"].isna().all()
    shuffled = pd.Series(placebo.shuffled(fit.state.study, 0).rows.t).groupby(table.school)
    assert (shuffled.nunique() == 1).all() and shuffled.mean().sum() in (20, 21)
    assert 10 < (shuffled.mean() != means.t).sum() < 30


def test_each_cluster_has_an_interval_where_it_holds_both_arms():
    table = study(1200, effect=1).assign(site=lambda d: [f"s{row % 6}" for row in d.index])
    by_site = fit_study(quick(), table, cluster="site").ate(by=table.site)
    assert 0.14 < by_site["sd"].median() < 0.18  # 2 / sqrt(200), and the weights' cost
    assert ((by_site["mean"] - 1).abs() < 3 * by_site["sd"]).all()


def test_dose_curves_honour_weights_and_clusters():
    rng = np.random.default_rng(0)
    town = np.repeat(np.arange(40), 20)
    table = pd.DataFrame({"x": rng.normal(size=40)[town], "t": rng.uniform(0, 1, 800)})
    table = table.assign(y=3 * table.x + table.t + rng.normal(size=800) / 5, town=town)
    table["w"] = np.where(table.x > 0, 3, 1)
    fit = fit_study(quick(), table, covariates=["x"], weights="w", cluster="town")
    curve, rows = fit.dose_response([0.5]).iloc[0], table.drop(columns=["t", "y"]).iloc[::-1]
    assert curve["mean"] == pytest.approx(np.average(3 * table.x + 0.5, weights=table.w), abs=0.1)
    assert curve["sd"] == pytest.approx(3 * table.x.std() / 40**0.5, rel=0.3)
    np.testing.assert_allclose(fit.dose_response([0.5], rows).iloc[0], curve, rtol=1e-4)
    plain = fit.dose_response([0.5], rows, weights=False, cluster=False).iloc[0]
    assert plain["mean"] == pytest.approx(3 * table.x.mean() + 0.5, abs=0.1)
    assert plain["sd"] < curve["sd"] / 2
    with pytest.raises(DataError, match="cluster='town'"):
        fit.dose_response([0.5], rows.drop(columns="town"))
    assert "-0.0" not in repr(fit.ate(treated=0.9, control=table.t.min())) + repr(fit.summary())


def test_risks_have_sensible_bounds_without_events():
    rng = np.random.default_rng(0)
    t, small = np.arange(600) % 2, np.arange(600) < 24
    y = np.where(small, t * (np.arange(600) > 1), rng.binomial(1, 0.05 * t))
    fit = quick().fit(pd.DataFrame({"x": rng.normal(size=600)}), y, t)
    for measure in ("risk_ratio", "odds_ratio"):
        ratio = fit.ate(measure=measure)
        assert 1 < ratio.lower < 10 and ratio.mean < ratio.upper < 1e4
        assert ratio.chance_above(ratio.lower) == pytest.approx(0.975)
        assert ratio.p_value == pytest.approx(2 * (1 - ratio.chance_above(1)))
    nearly_all = fit.ate(by=small).loc[True]  # 11 of 12 against 0 of 12; Newcombe: 0.55 to 0.99
    assert 0.55 < nearly_all["lower"] < 0.75 and nearly_all["upper"] == 1
    none = fit.ate(by=(y == 0) & (np.arange(600) > 540)).loc[True]
    assert -0.15 < none["lower"] < -0.04 and 0.04 < none["upper"] < 0.15
