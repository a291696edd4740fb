"""Randomised designs: `propensity=`."""

import numpy as np
import pandas as pd
import pytest
from conftest import fit_study, quick, small_paper, study
from scipy.special import expit

from tedvae import TEDVAE, DataError, DataWarning
from tedvae.effects.scores import Scores

pytestmark = pytest.mark.filterwarnings("error::tedvae.DataWarning")


def trial(rows=600, seed=0, chance=0.3):
    rng, table = np.random.default_rng(seed), study(rows, seed)
    t = rng.binomial(1, chance, rows)
    return table.assign(t=t, y=table.age / 5 + t * (2 + table.score) + rng.normal(size=rows))


def stratified(rows=1500):
    """The stratum sets the chance and moves the outcome, and it is no covariate."""
    high = np.random.default_rng(1).random(rows) < 0.5
    table = trial(rows, chance=np.where(high, 0.8, 0.2))
    return table.assign(p=np.where(high, 0.8, 0.2), y=table.y + 3 * high)


@pytest.fixture(scope="module")
def by_stratum():
    return fit_study(quick(steps=60), stratified(), propensity="p")


def test_a_known_chance_is_used_everywhere():
    table = trial().sort_values("t")
    fit = fit_study(quick(), table, propensity=0.3)
    np.testing.assert_allclose(Scores.of(fit.state, fit.state.study).propensity[1], 0.3, rtol=1e-6)
    assert fit.prior_predictive(draws=50).t.mean(axis=None) == pytest.approx(0.3, abs=0.01)
    assert fit.roles().role.to_dict() == {
        "age": "risk",
        "score": "risk",
        "region": "none",
        "sex": "none",
    }
    verdicts = fit.diagnose().verdict
    assert (
        verdicts["unmeasured confounding"] == "skipped" and "warning" not in verdicts[2:].tolist()
    )
    assert "randomised, with chances 0 0.7, 1 0.3" in fit.summary()["Design"]

    design = np.column_stack([table.t, np.ones(600), table.age, table.score, table.sex])
    inverse = np.linalg.pinv(design)
    regression = np.linalg.norm(inverse[0] * (table.y - design @ inverse @ table.y))
    assert abs(fit.ate().mean - 2) < 2.5 * fit.ate().sd and fit.ate().sd < regression


def test_what_set_the_chances_confounds_nothing_even_if_it_is_no_covariate(by_stratum):
    table = stratified()
    assert table.groupby("t").y.mean().diff()[1] > 3.5
    assert "p" not in by_stratum.columns().index
    assert abs(by_stratum.ate().mean - 2) < 2.5 * by_stratum.ate().sd < 0.4
    assert by_stratum.cate(table.drop(columns="p"))["mean"].mean() == pytest.approx(2, abs=0.3)
    placebo = by_stratum.placebo()
    assert abs(placebo.mean) < 3 * placebo.sd


def test_new_rows_need_their_chances_only_for_averages(by_stratum, tmp_path):
    new = stratified(400)
    by_stratum.save(tmp_path / "fit", rows=False)
    assert TEDVAE.load(tmp_path / "fit").ate(new) == by_stratum.ate(new)
    assert np.isfinite(by_stratum.elpd(new.drop(columns="p")).total)
    with pytest.raises(DataError, match="need the column 'p'"):
        by_stratum.ate(new.drop(columns="p"))


def test_a_covariate_that_set_the_chances_is_no_confounder():
    chance = expit((study(500).age - 50) / 10).to_numpy()
    table = trial(500, chance=chance)
    fit = quick().fit(table[["age", "score"]], table.y, table.t, propensity=chance)
    assert fit.roles().role.tolist() == ["risk", "risk"]
    assert fit.ate(table[["age", "score"]], outcome=table.y, treatment=table.t) == fit.ate()


@pytest.mark.parametrize("model", [quick, small_paper])
def test_a_dict_gives_the_chances_of_several_arms(model):
    rng, table = np.random.default_rng(0), trial(300)
    table = table.assign(t=rng.choice(["a", "b", "c"], 300, p=[0.5, 0.3, 0.2]), of_b=0.3)
    fit = fit_study(model(), table, control="c", propensity={"a": 0.5, "b": "of_b"})
    chances = Scores.of(fit.state, fit.state.study).propensity
    np.testing.assert_allclose(chances.mean(1), [0.2, 0.5, 0.3], rtol=1e-6)
    assert (fit.posterior_predictive(draws=30).t == "a").mean(axis=None) == pytest.approx(
        0.5, abs=0.02
    )


def test_arms_that_do_not_match_their_chances_are_reported():
    with pytest.warns(DataWarning, match="do not match the chances in propensity="):
        fit = fit_study(quick(), trial(300), propensity=0.7)
    assert fit.diagnose().verdict["propensity calibration"] == "warning"
    with pytest.warns(DataWarning, match="not the units with the higher chances"):
        fit_study(quick(), stratified(300).assign(p=lambda table: 1 - table.p), propensity="p")


def test_a_cluster_that_was_assigned_whole_counts_once():
    rng, table = np.random.default_rng(0), trial(800)
    site = rng.integers(0, 20, 800)
    table = table.assign(
        site=site,
        t=1 * (site < 7),
        y=table.age / 5 + rng.normal(size=20)[site] + rng.normal(size=800),
    )
    average = fit_study(quick(), table, cluster="site", propensity=0.5).ate()
    assert average.lower < 0 < average.upper and 0.3 < average.sd < 0.7


@pytest.mark.parametrize(
    ("propensity", "message"),
    [
        (1.0, "strictly between 0 and 1"),
        (50, "strictly between 0 and 1"),
        ("age", "not all strictly between 0 and 1 at rows"),
        ("gaps", "are missing at rows 3"),
        ("absent", "no column 'absent'"),
        ({0: 0.5, 1: 0.6}, "do not add up to 1"),
        ({2: 0.5}, "has no arm 2"),
        ({}, "needs the chance of every arm"),
    ],
)
def test_bad_chances_are_refused(propensity, message):
    table = trial(100).assign(gaps=pd.Series(0.3, range(100)).drop(3))
    with pytest.raises(DataError, match=message):
        fit_study(quick(), table, covariates=["score"], propensity=propensity)


def test_a_dose_has_no_chances():
    with pytest.raises(DataError, match="'t' is a dose"):
        fit_study(quick(), trial(100).assign(t=np.arange(100.0)), propensity=0.5)
