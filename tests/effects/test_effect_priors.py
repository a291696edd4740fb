"""Priors on the average effect, draws of effects, and what an estimate says of its tails."""

import numpy as np
import pyro.distributions as dist
import pytest
from conftest import study
from scipy import stats

from tedvae import Estimate
from tedvae.effects.priors import Evidence, Grid, update

OVERALL = Evidence(3.3, 0.5, np.array([1.0, 0]))


def conjugate(mean, sd, prior_mean, prior_sd):
    precision = sd**-2 + prior_sd**-2
    return (mean / sd**2 + prior_mean / prior_sd**2) / precision, precision**-0.5


def grid(prior):
    values = np.linspace(*prior.interval(1 - 1e-15), 4001)
    return Grid(values, prior.logpdf(values))


@pytest.mark.parametrize("prior", [(0, 0.5), (3, 0.001), (1, 100)])
def test_a_normal_prior_gives_the_conjugate_result(prior):
    mean, sd = conjugate(3.3, 0.5, *prior)
    result = update(OVERALL, OVERALL, grid(stats.norm(*prior)), 0.9)
    expected = (mean, sd, *stats.norm(mean, sd).interval(0.9))
    assert result[:4] == pytest.approx(expected, abs=0.003 * sd)


@pytest.mark.parametrize("correlation", [0, 0.6, -0.6])
def test_another_estimate_moves_by_its_regression_on_the_average(correlation):
    other = Evidence(5, 0.8, 7 * np.array([correlation, (1 - correlation**2) ** 0.5]))
    gain = correlation * 0.8 * 0.5 / (0.5**2 + 0.5**2)  # a Kalman update, by "the average is 0"
    mean, sd = 5 - gain * 3.3, (0.8**2 - gain * correlation * 0.8 * 0.5) ** 0.5
    result = update(other, OVERALL, grid(stats.norm(0, 0.5)), 0.95)
    assert result[:4] == pytest.approx((mean, sd, *stats.norm(mean, sd).interval(0.95)), abs=0.003)


def test_a_bounded_prior_bounds_the_interval():
    result = update(OVERALL, OVERALL, Grid(np.array([0.0, 3]), np.zeros(2)), 0.95)
    truth = stats.truncnorm(-6.6, -0.6, 3.3, 0.5)
    assert result[:4] == pytest.approx(
        (truth.mean(), truth.std(), *truth.interval(0.95)), abs=0.003
    )


def test_ate_honours_the_fits_prior(fit, monkeypatch):
    plain, by_sex = fit.ate(), fit.ate(by="sex")
    prior = grid(stats.norm(1.7, 0.08))
    monkeypatch.setattr(fit.state.posterior, "effect_prior_grid", lambda pair: prior, raising=False)
    mean, sd = conjugate(plain.mean, plain.sd, 1.7, 0.08)
    shrunk = fit.ate()
    assert (shrunk.mean, shrunk.sd) == pytest.approx((mean, sd), abs=0.05 * sd)
    assert shrunk.chance_above(shrunk.upper) == pytest.approx(0.025, abs=1e-4)
    moves = fit.ate(by="sex")["mean"] - by_sex["mean"]
    assert np.average(moves, weights=by_sex["rows"]) == pytest.approx(mean - plain.mean, rel=0.05)


def test_sensitivity_runs_from_the_prior_to_the_data(fit):
    plain, table = fit.ate(), fit.prior_sensitivity()
    assert table["mean"].is_monotonic_increasing and table["mean"].iloc[0] < plain.mean / 4
    assert table.iloc[-1].tolist() == pytest.approx(
        [plain.mean, plain.sd, plain.lower, plain.upper], abs=0.003
    )
    chosen = fit.prior_sensitivity([dist.Normal(1, 0.1), dist.Uniform(0, 1.9), dist.Cauchy(0, 1)])
    mean, sd = conjugate(plain.mean, plain.sd, 1, 0.1)
    assert chosen.loc["Normal(1, 0.1)"].tolist()[:2] == pytest.approx([mean, sd], abs=0.1 * sd)
    assert chosen.loc["Uniform(0, 1.9)", "upper"] <= 1.9
    assert chosen["mean"].iloc[2] == pytest.approx(plain.mean, abs=0.01)
    with pytest.raises(TypeError, match="distribution over one number"):
        fit.prior_sensitivity({"sceptic": 0.5})


def test_tails_follow_the_interval():
    margin = stats.t(4).ppf(0.975)
    few = Estimate(margin, 1, 0, 2 * margin, freedom=4)
    assert few.p_value == pytest.approx(0.05) and few.chance_above(margin) == 0.5
    ratio = Estimate(2, 2 * np.log(2) / 1.959964, 1, 4, ratio=True)
    assert ratio.p_value == pytest.approx(0.05, abs=1e-5)
    assert [ratio.chance_above(v) for v in (-1, 2, 4)] == pytest.approx([1, 0.5, 0.025], abs=1e-5)
    assert np.isnan(Estimate(1, np.nan, np.nan, np.nan).p_value)


def test_draws_of_effects_match_their_summary(fit):
    new = study(50, seed=1).set_axis(range(100, 150))
    draws, table = fit.cate_draws(new), fit.cate(new)
    assert draws.columns.equals(new.index) and len(draws) == fit.state.posterior.size
    np.testing.assert_allclose(draws.mean(), table["mean"], atol=1e-4)
    np.testing.assert_allclose(draws.std(), table["sd"], rtol=0.15)
    np.testing.assert_allclose(fit.cate_draws(new[:5], treated=0), -draws.iloc[:, :5], atol=1e-4)
