"""Answers against known truth, and what a fit leaves untouched."""

import random
from copy import deepcopy

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from conftest import default, fit_study, quick, small_paper, study
from pandas.testing import assert_frame_equal

from tedvae import TEDVAE, DivergenceError, NotFittedError, datasets, likelihoods, metrics
from tedvae.inference import adam


def test_a_confounded_effect_is_recovered(blocks, blocks_fit):
    train, test = blocks
    naive = train.y[train.t == 1].mean() - train.y[train.t == 0].mean()
    average, rows = blocks_fit.ate(), blocks_fit.cate(test.x)
    assert naive - train.effect.mean() > 0.6
    assert average.lower < train.effect.mean() < average.upper and average.sd < 0.07
    assert metrics.pehe(rows["mean"], test.effect) < 0.2
    assert metrics.coverage(rows["lower"], rows["upper"], test.effect) > 0.88


def test_thresholds_and_interactions_are_found():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(2000, 8)), rng.integers(0, 2, 2000)
    effect = 2 * (x[:, 0] > 0.4) * x[:, 1] + np.abs(x[:, 2])
    y = 3 * (x[:, 3] > 0) + t * effect + rng.normal(size=2000)
    rows = default().fit(x[:1500], y[:1500], t[:1500]).cate(x[1500:])
    assert metrics.pehe(rows["mean"], effect[1500:]) < 0.35 < 0.3 * effect.std()


def test_a_zero_effect_is_reported_as_such_with_intervals_that_do_not_collapse():
    fit = fit_study(default(), study(1000, effect=0))
    average, rows = fit.ate(), fit.cate()
    assert average.lower < 0 < average.upper and abs(average.mean) < 0.15
    assert ((rows["lower"] < 0) & (rows["upper"] > 0)).mean() > 0.95
    assert rows["sd"].median() > 0.9 * average.sd and rows["mean"].std() < average.sd


def test_intervals_widen_away_from_the_data_and_where_an_arm_is_absent():
    table = study(1500).query("not (score > 0.8 and t == 1)")
    probe = (
        table.head(1)
        .loc[lambda row: row.index.repeat(3)]
        .assign(age=[50, 50, 120], score=[-0.5, 1.8, -0.5])
    )
    inside, absent, far = fit_study(default(), table).cate(probe)["sd"]
    assert absent > 1.3 * inside and far > 1.3 * inside


def test_results_use_the_users_index_and_labels():
    table = (
        study()
        .set_axis([f"r{i}" for i in range(400)])
        .assign(t=lambda d: d.t.map({0: "usual", 1: "new"}))
    )
    fit = fit_study(quick(), table, control="usual")
    rows, outcomes = fit.cate(table), fit.potential_outcomes(table)
    assert list(rows) == ["mean", "sd", "lower", "upper"] and rows.index.equals(table.index)
    assert list(outcomes) == ["usual", "new"] and fit.factors(table).index.equals(table.index)
    np.testing.assert_allclose(outcomes["new"] - outcomes["usual"], rows["mean"], atol=1e-4)
    assert fit.cate(table.head(0)).shape == (0, 4)
    assert (fit.cate(level=0.5)["upper"] < rows["upper"]).all()


def test_rescaling_the_outcome_rescales_the_answer(table, fit):
    scaled = fit_study(default(), table.assign(y=1e6 * table.y + 3e8))
    assert_frame_equal(scaled.cate() / 1e6, fit.cate(), atol=0.02)
    assert scaled.ate().mean / 1e6 == pytest.approx(fit.ate().mean, abs=0.005)


def test_swapping_the_arms_flips_the_sign(table, fit):
    swapped = fit_study(default(), table.assign(t=1 - table.t))
    assert swapped.ate().mean == pytest.approx(-fit.ate().mean, abs=0.04)
    assert metrics.pehe(swapped.cate()["mean"], -fit.cate()["mean"]) < 0.12
    assert_frame_equal(fit.cate(treated=0)[["mean"]], -fit.cate()[["mean"]])


def test_a_prediction_depends_on_its_row_alone(table, fit):
    whole = fit.cate(table)
    assert_frame_equal(fit.cate(table), whole, check_exact=True)
    for part in (table.iloc[::-1], table.iloc[[7]], table.iloc[300:650]):
        assert_frame_equal(fit.cate(part), whole.loc[part.index], atol=1e-4)


@pytest.mark.parametrize("preset", [quick, small_paper])
def test_fits_repeat_and_leave_each_other_and_global_state_alone(preset):
    def state():
        return (
            *(torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
            *(list(pyro.get_param_store()), pyro.infer.is_validation_enabled()),
            *(torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
        )

    before = state()
    first = fit_study(preset(), study())
    answer = first.cate()
    other = fit_study(preset(random_state=None), study())
    other.summary(), other.diagnose(), other.posterior_predictive(draws=2)
    assert state() == before
    assert_frame_equal(first.cate(), answer, check_exact=True)
    assert_frame_equal(fit_study(preset(), study()).cate(), answer, check_exact=True)
    assert not other.cate().equals(answer)


def test_a_double_precision_default_changes_nothing():
    expected = fit_study(quick(), study())
    torch.set_default_dtype(torch.float64)
    try:
        fit = fit_study(quick(), study())
        assert_frame_equal(fit.cate(), expected.cate())
        assert fit.ate().mean == pytest.approx(expected.ate().mean)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_published_preset_gives_no_interval(table):
    fit = fit_study(small_paper(epochs=300, learning_rate=0.02), table)
    assert fit.cate()[["sd", "lower", "upper"]].isna().all(axis=None)
    assert fit.cate()["mean"].mean() == pytest.approx(2, abs=0.35)
    assert np.isnan(fit.ate().lower) and "no interval" in repr(fit.summary())
    assert fit.module.aux_y_head is not fit.module.y_head and len(fit.module.y_head.network) == 4


def test_history_holds_each_term(fit):
    history = fit.history
    assert history["loss"].iloc[-1] < history["loss"].iloc[0] + 0.005
    np.testing.assert_allclose(history.drop(columns="loss").sum(axis=1), history["loss"])
    assert (history["aux_y"] == 0).all()  # one head serves both terms


@pytest.mark.parametrize("preset", [quick, small_paper])
def test_divergence_says_what_to_try(preset):
    with pytest.raises(DivergenceError, match="lower learning_rate"):
        fit_study(preset(learning_rate=1e3), study())


def test_an_interrupted_fit_does_not_answer(monkeypatch):
    model = fit_study(quick(), study())

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(adam.Adam, "__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit_study(model, study(seed=1))
    with pytest.raises(NotFittedError):
        model.cate()


@pytest.mark.parametrize(
    "setting", [{"dim_c": -1}, {"steps": 0}, {"device": "nowhere"}, {"treatment_kind": "x"}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fit_study(quick(**setting), study())


def test_progress_goes_to_standard_error(capsys):
    fit_study(quick(progress=True), study())
    printed = capsys.readouterr()
    assert "Training" in printed.err and printed.out == ""


def test_ihdp_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    import hashlib

    from tedvae.datasets import ihdp

    text = pd.DataFrame(
        {"treatment": [0, 1], "y_factual": 1.0, "mu0": 1.0, "mu1": [3.0, 4.0], "x1": 0.5}
    ).to_csv()
    names = [f"IHDP/ihdp_npci_{part}_1.csv" for part in ("train", "test")]
    assert set(names) < ihdp._checksums().keys()
    (tmp_path / "remote/IHDP").mkdir(parents=True)
    for name in names:
        (tmp_path / "remote" / name).write_text(text)
    monkeypatch.setattr(
        ihdp, "_checksums", lambda: dict.fromkeys(names, hashlib.sha256(text.encode()).hexdigest())
    )
    monkeypatch.setattr(ihdp, "URL", (tmp_path / "remote").as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    assert datasets.load_ihdp()[0].effect.tolist() == [2, 3]
    (tmp_path / "remote" / names[0]).write_text("changed")
    assert datasets.load_ihdp()[1].x.columns.tolist() == ["x1"]
    with pytest.raises(ValueError, match="differs from the published"):
        datasets.load_ihdp(folder=tmp_path / "remote")


def test_metrics():
    assert metrics.pehe([1, 1], [4, 5]) == pytest.approx(12.5**0.5)
    assert metrics.ate_error([1, 3], 2.5) == 0.5
    assert metrics.coverage([0, 0], [1, 1], [0.5, 2]) == 0.5
    with pytest.raises(ValueError, match="shapes"):
        metrics.pehe(np.zeros((3, 1)), np.zeros(3))


def test_noisy_rows_count_for_less(table):
    noise = np.exp(table.score) * np.random.default_rng(5).normal(size=len(table))
    uneven = table.assign(y=table.age / 5 + table.t * (2 + table.score) + noise)
    chosen, constant = (
        fit_study(default(likelihood=likelihood), uneven)
        for likelihood in (None, likelihoods.Normal())
    )
    assert "varying_noise=True" in chosen.summary()["Outcome"]
    misses = [(fit.cate()["mean"] - 2 - table.score) ** 2 for fit in (chosen, constant)]
    quiet = [miss[table.score < 0].mean() ** 0.5 for miss in misses]
    assert quiet[0] < min(0.15, quiet[1] / 2)
    sd = chosen.posterior_predictive().y.std()
    assert np.corrcoef(np.log(sd), table.score)[0, 1] > 0.95
    assert_frame_equal(deepcopy(chosen).cate(), chosen.cate())


def test_even_noise_stays_constant(fit):
    assert "varying_noise=False" in fit.summary()["Outcome"]


def test_a_smooth_effect_of_two_covariates_is_recovered():
    rng = np.random.default_rng(3)
    x, t = rng.normal(size=(1500, 6)), rng.integers(0, 2, 1500)
    effect = 3 * np.exp(-(x[:, 0] ** 2) - x[:, 1] ** 2)
    y = np.sin(2 * x[:, 2]) + t * effect + 0.3 * rng.normal(size=1500)
    assert metrics.pehe(default().fit(x, y, t).cate()["mean"], effect) < 0.25 * effect.std()


def test_effects_that_differ_by_site_are_covered():
    rng = np.random.default_rng(4)
    site, t = rng.integers(0, 40, 2000), rng.integers(0, 2, 2000)
    x = pd.DataFrame(rng.normal(size=(2000, 5))).assign(site=[f"s{i}" for i in site])
    effect = rng.normal(1, 0.5, 40)[site]
    cate = default().fit(x, x[0] + t * effect + rng.normal(size=2000), t).cate()
    assert metrics.pehe(cate["mean"], effect) < 0.7 * effect.std()
    assert metrics.coverage(cate["lower"], cate["upper"], effect) > 0.85


def test_rare_large_outcomes_count_in_full():
    rng = np.random.default_rng(6)
    x, t = rng.normal(size=(12_000, 2)), rng.integers(0, 3, 12_000)
    buys = rng.random(12_000) < 0.01 * (1 + t) * (1 + (x[:, 0] > 0))
    spend = pd.Series(buys * rng.gamma(3, 30, 12_000))
    fit = default(members=4).fit(x, spend, t, control=0)
    np.testing.assert_allclose(fit.potential_outcomes().mean(), spend.groupby(t).mean(), atol=0.35)
    assert (fit.diagnose().xs("propensity calibration", level="check")["verdict"] == "ok").all()


@pytest.mark.parametrize("role", ["none", "instrument", "risk"])
def test_a_declared_role_holds_against_the_covariates_common_factor(role):
    study = datasets.three_blocks(600)
    proxy = study.roles.index[study.roles == "confounder"][0]
    fit = TEDVAE(random_state=0, progress=False).fit(study.x, study.y, study.t, roles={proxy: role})
    assert fit.roles().loc[proxy, ["role", "confidence"]].tolist() == [role, 1]
