"""Times to an event: the hazards' algebra, the pseudo-outcomes, and the calls on a fit."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import default, quick, small_paper
from pandas.testing import assert_frame_equal
from scipy.special import expit
from scipy.stats import CensoredData, ecdf

from tedvae import TEDVAE, DataError, compare, likelihoods
from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.effects.curves import kaplan_meier_table
from tedvae.hazards import Hazards, KaplanMeier
from tedvae.inference.censoring import FollowUp
from tedvae.treatments import Arms

HORIZON = 300
SURVIVAL = likelihoods.Survival(event="died", horizon=HORIZON)


def rate(table, t):
    return np.exp(0.7 * table.a - t * (0.6 + 0.5 * table.b)) / 250


def mean_time(table, t):
    return -np.expm1(-rate(table, t) * HORIZON) / rate(table, t)


def cohort(rows, seed=0):
    """ "a" confounds, and it hastens censoring, as the treatment does."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    t = rng.binomial(1, expit(0.7 * table.a))
    days, end = (
        rng.exponential(1 / rate(table, t)),
        rng.exponential(700 / np.exp(table.a * 0.8 + t / 2)),
    )
    return table.assign(t=t, days=np.minimum(days, end), died=days <= end)


def fitted(table, model=quick, likelihood=SURVIVAL, **options):
    return model(likelihood=likelihood).fit(table, "days", "t", **{"covariates": "all"} | options)


@pytest.fixture(scope="module")
def followed():
    return fitted(cohort(2000), default)


def test_effects_on_the_mean_time_and_on_survival_are_recovered(followed):
    new = cohort(5000, 1)[["a", "b", "c"]]
    truth, found, average = (
        mean_time(new, 1) - mean_time(new, 0),
        followed.cate(new),
        followed.ate(),
    )
    assert followed.columns().index.tolist() == ["a", "b", "c"]
    assert abs(average.mean - truth.mean()) < 2.5 * average.sd < 15
    assert (found["mean"] - truth).pow(2).mean() ** 0.5 < 0.45 * truth.std()
    assert truth.between(found.lower, found.upper).mean() > 0.88

    chance = np.exp(-rate(new, 1) * 100) - np.exp(-rate(new, 0) * 100)
    at = followed.at_time(100)
    assert (at.cate(new[:300])["mean"] - chance[:300]).pow(2).mean() ** 0.5 < 0.5 * chance.std()
    assert abs(at.ate().mean - chance.mean()) < 2.5 * at.ate().sd
    curves = followed.survival_curves(times=[100])["mean"]
    assert curves[1, 100] - curves[0, 100] == pytest.approx(at.ate().mean, abs=0.002)


def test_the_event_column_of_new_rows_changes_no_effect(followed):
    new = cohort(20, 2)
    for other in (
        new.drop(columns=["died", "days"]),
        new.assign(died="unknown"),
        new[["a", "b", "c"]].to_numpy(),
    ):
        assert_frame_equal(followed.cate(other), followed.cate(new), check_exact=True)
    with pytest.raises(DataError, match="no column 'died'"):
        followed.ate(new.drop(columns="died"))


def test_curves_fall_from_one_and_hold_the_truth(followed):
    table, curves = cohort(20_000, 3), followed.survival_curves()
    for arm in (0, 1):
        curve = curves.loc[arm]
        truth = [np.exp(-rate(table, arm) * time).mean() for time in curve.index]
        assert curve["mean"].iloc[0] == pytest.approx(1) and curve["mean"].is_monotonic_decreasing
        assert (abs(curve["mean"] - truth) <= 3 * curve.sd + 1e-6).all()
    rows = followed.survival_curves(table[:3], by_row=True, times=np.linspace(0, HORIZON, 301))
    areas = rows["mean"].groupby(level=[0, 1]).apply(lambda curve: np.trapezoid(curve)).unstack()
    np.testing.assert_allclose(areas, followed.potential_outcomes(table[:3]), rtol=0.005)


def test_checks_are_of_kaplan_meier_curves(followed):
    table, checks = cohort(2000), followed.check(draws=60)
    own = table[table.t == 1]
    curve = ecdf(CensoredData.right_censored(own.days, ~own.died)).sf
    assert checks.table.observed[1, "survival at 150"] == pytest.approx(curve.evaluate(150))
    assert kaplan_meier_table(followed.state)[1].iloc[-1] == pytest.approx(curve.evaluate(HORIZON))
    assert checks.passed and followed.check(["median"], draws=60).passed


def test_elpd_is_that_of_the_censored_likelihood(followed):
    new = cohort(2000, 4)
    own, event = rate(new, new.t), new.died & (new.days <= HORIZON)
    best = event * np.log(own) - own * new.days.clip(upper=HORIZON)
    assert followed.elpd(new).pointwise.mean() == pytest.approx(best.mean(), abs=0.02)
    with pytest.raises(ValueError, match="differ in their censoring"):
        compare({"plain": fitted(new[:100], likelihood=None), "survival": followed}, new)


def test_curves_may_cross_and_level_off():
    rng, table = np.random.default_rng(0), cohort(1500)
    t = rng.binomial(1, 0.5, len(table))
    soon = np.where(rng.random(len(t)) < 0.5, rng.exponential(20, len(t)), 1e4)
    days = np.where(t, soon, rng.exponential(150, len(t)))
    fit = fitted(table.assign(t=t, days=days.clip(max=400), died=days < 400), default)
    curves = fit.survival_curves(table[:50], by_row=True, times=[30, 200, 300])["mean"]
    truth = [*np.exp(-np.array([30, 200, 300]) / 150), 0.5 + 0.5 * np.exp(-1.5), 0.5, 0.5]
    np.testing.assert_allclose(curves.groupby(level=[1, 2]).mean(), truth, atol=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_the_distribution_agrees_with_its_own_samples(seed):
    table, generator = cohort(400), torch.Generator().manual_seed(seed)
    kind = SURVIVAL.adapt(table.days.to_numpy(), event=table.died.to_numpy())
    raw = torch.randn(kind.varying + kind.constant, generator=generator) * 0.7
    raw[0] *= 3
    given, grid = kind(*raw), torch.linspace(0, HORIZON, 20_001)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        draws = given.sample((40_000,))
    assert given.hazards.area() * HORIZON == pytest.approx(float(given.mean), rel=1e-3)
    assert draws.mean() == pytest.approx(float(given.mean), rel=0.03)
    assert draws.var() == pytest.approx(float(given.variance), rel=0.1)
    outlives = kind(*raw, event=torch.tensor(0.0)).log_prob(grid[-1]).exp()
    assert torch.trapezoid(given.log_prob(grid).exp(), grid) + outlives == pytest.approx(
        1, abs=0.005
    )


def pseudo_outcomes(table, x, hazards, time=None):
    x, columns = torch.tensor(x).float(), table[["t", "days", "died"]].to_numpy(np.float32).T
    t, y, event = torch.from_numpy(columns)
    rows, inputs = Rows(x, t, y, torch.ones_like(y)), Inputs.learn(x, [0], [False])
    hazards = Hazards(
        torch.tensor(np.asarray(hazards))[:, None] * HORIZON, torch.tensor([0.0, 1.0])
    )
    return FollowUp(SURVIVAL, Arms(2), inputs, rows, event).completed(hazards, time)


@pytest.mark.parametrize("right", ["censoring", "hazards"])
def test_pseudo_outcomes_need_only_one_model_to_be_right(right):
    table = cohort(40_000)
    truth, wrong = mean_time(table, table.t).mean() / HORIZON, np.full(len(table), 1 / 250)
    x, hazards = (
        (table[["a"]], wrong) if right == "censoring" else (table[["c"]], rate(table, table.t))
    )
    value, variance = pseudo_outcomes(table, x.to_numpy(), hazards)
    assert value.mean() == pytest.approx(truth, abs=0.006)
    assert pseudo_outcomes(table, table[["c"]].to_numpy(), wrong)[0].mean() > truth + 0.012
    if right == "hazards":
        residual = value - mean_time(table, table.t) / HORIZON
        assert variance.mean() == pytest.approx(residual.var(), rel=0.1)


@pytest.mark.parametrize("step", [1e-3, 50])
def test_without_covariates_pseudo_outcomes_give_kaplan_meier_even_with_ties(step):
    table = cohort(5000).assign(t=0)
    table["days"] = np.ceil(table.days / step) * step
    curve = KaplanMeier.of(table.days.to_numpy(), table.died.to_numpy())
    given = table, np.zeros((len(table), 1)), np.full(len(table), 1 / 250)
    assert pseudo_outcomes(*given)[0].mean() == pytest.approx(
        curve.area(HORIZON) / HORIZON, abs=0.001
    )
    assert pseudo_outcomes(*given, 200)[0].mean() == pytest.approx(curve.at(200), abs=0.001)
    whole = table.assign(died=True)
    np.testing.assert_allclose(
        pseudo_outcomes(whole, *given[1:])[0], (whole.days / HORIZON).clip(upper=1), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda d: d.assign(days=d.days.clip(upper=200)),
            "beyond the follow-up: the longest 'days' is 200",
        ),
        (
            lambda d: d[(d.t == 0) | (d.days < 150)].assign(died=lambda d: d.died & (d.days < 100)),
            "follow-up of arm 1",
        ),
        (lambda d: d.assign(days=d.days - 5), "the time is negative"),
        (lambda d: d.assign(died=d.died + 1), "'died' is not 0 or 1"),
        (lambda d: d.assign(died=np.where(d.died, "dead", "alive")), "'died' holds the labels"),
        (lambda d: d.assign(died=d.died.where(d.index != 7)), "'died', which is empty at rows 7"),
        (lambda d: d.assign(died=0), "no event up to the horizon"),
        (lambda d: d.drop(columns="died"), "no column 'died'"),
    ],
)
def test_bad_times_and_events_are_refused(change, message):
    with pytest.raises(DataError, match=message):
        fitted(change(cohort(300)))


def test_bad_questions_are_refused(followed, fit):
    with pytest.raises(DataError, match="part of the outcome"):
        fitted(cohort(100), covariates=["a", "died"])
    with pytest.raises(ValueError, match="horizon must be a time above 0"):
        likelihoods.Survival("died", -1)
    with pytest.raises(ValueError, match="within the horizon of 300"):
        followed.at_time(301)
    with pytest.raises(ValueError, match="from 0 to the horizon"):
        followed.survival_curves(times=[400])
    with pytest.raises(DataError, match="needs a time to an event"):
        fit.survival_curves()


def test_arms_weights_clusters_gaps_and_durations_survive_saving(tmp_path):
    rng, table = np.random.default_rng(0), cohort(360)
    table = table.assign(
        t=np.where(table.t, rng.choice(["low", "high"], 360), "none"),
        days=pd.to_timedelta(table.days.mask(table.index < 9), unit="D"),
        died=table.died.map({True: "Yes", False: "No"}).mask(table.index < 5),
        w=rng.uniform(0.5, 2, 360),
        site=rng.integers(0, 12, 360),
    )
    kind = likelihoods.Survival("died", pd.Timedelta(days=200))
    fit = fitted(table, likelihood=kind, control="none", weights="w", cluster="site")
    fit.save(tmp_path / "whole")
    fit.at_time(50).save(tmp_path / "bare", rows=False)
    whole, bare = TEDVAE.load(tmp_path / "whole"), TEDVAE.load(tmp_path / "bare")
    assert whole.ate(treated="low") == fit.ate(treated="low") == fit.ate(table, treated="low")
    assert_frame_equal(
        bare.cate(table[:9], treated="low"), fit.at_time(50).cate(table[:9], treated="low")
    )
    assert bare.survival_curves(table, times=[50, 100]).sd.between(0.01, 0.15).all()
    placebo = fit.placebo(treated="high")
    assert abs(placebo.mean) < 3 * placebo.sd
    assert len(fit.elpd(folds=2).pointwise) == 351
    assert fit.to_arviz(draws=4).constant_data["died"].sum() == (table.died[9:] == "Yes").sum()


def test_doses_and_the_published_networks_have_curves():
    rng, table = np.random.default_rng(0), cohort(600)
    dose = rng.uniform(0, 2, 600)
    days = rng.exponential(100 * np.exp(dose))
    fit = fitted(table.assign(t=dose, days=days.clip(max=350), died=days < 350))
    curves = fit.survival_curves(times=[150], doses=[0.3, 1.7])["mean"]
    np.testing.assert_allclose(curves, np.exp(-1.5 / np.exp([0.3, 1.7])), atol=0.08)
    assert "warning" not in fit.diagnose().verdict["overlap"]
    published = fitted(table[:200], small_paper).survival_curves(times=[0, 150])["mean"]
    assert published.between(0.3, 1).all()
