"""Priors on the average effect, draws of effects, and what an estimate says of its tails."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from conftest import default, fit_study, quick, study
from scipy import stats

from tedvae import Estimate, likelihoods
from tedvae.effects.priors import Belief, Evidence, Grid, under, update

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


def test_priors_on_arms_that_share_a_control_act_jointly():
    errors = np.array([[0.4, 0.3, 0], [0.4, 0, 0.3]])
    first, second = (Evidence(mean, 0.5, e) for mean, e in zip([1, 3], errors, strict=True))
    covariance = np.linalg.inv(np.linalg.inv(errors @ errors.T) + 4 * np.eye(2))
    mean = covariance @ np.linalg.solve(errors @ errors.T, [1, 3])
    beliefs = [Belief(one, grid(stats.norm(0, 0.5))) for one in (second, first)]
    result = under(first, beliefs, 0.95)
    assert result[:2] == pytest.approx((mean[0], covariance[0, 0] ** 0.5), abs=0.002)


def site(fit, name="average_effect"):
    return fit.state.draw(100, 1).sites[name].flatten(1).double().numpy().squeeze()


def by_quadrature(mean, sd, prior):
    values = torch.linspace(mean - 14 * sd, mean + 14 * sd, 40_001)
    values = values[prior.support.check(values)].double()
    mass = (prior.log_prob(values) - ((values - mean) / sd) ** 2 / 2).softmax(0)
    return float(mass @ values), float(mass @ (values - mass @ values) ** 2) ** 0.5


@pytest.fixture(scope="module")
def small():
    """The guide starts at the normal posterior. More steps would add their noise to it."""
    return fit_study(default(steps=1), study(500))


PRIORS = {
    "sceptical": lambda mean, sd: dist.Normal(0.0, 5 * sd),
    "conflicting": lambda mean, sd: dist.Normal(mean - 6 * sd, sd),
    "tight": lambda mean, sd: dist.Normal(mean - 2 * sd, sd / 20),
    "half-normal": lambda mean, sd: dist.HalfNormal(5 * sd),
    "student": lambda mean, sd: dist.StudentT(3.0, mean - 3 * sd, sd),
}


@pytest.mark.parametrize("kind", PRIORS)
def test_every_answer_honours_the_fits_prior(small, kind):
    plain, drawn = small.ate(), site(small)
    prior = PRIORS[kind](plain.mean, plain.sd)
    fit = fit_study(default(effect_prior=prior), study(500))
    shrunk, (mean, sd) = fit.ate(), by_quadrature(plain.mean, plain.sd, prior)
    assert (shrunk.mean - mean) / plain.sd == pytest.approx(0, abs=0.2)
    assert shrunk.sd / sd == pytest.approx(1, abs=0.1)
    assert shrunk.chance_above(shrunk.upper) == pytest.approx(0.025, abs=1e-3)
    by_sex = fit.ate(by="sex")
    assert np.average(by_sex["mean"], weights=by_sex["rows"]) == pytest.approx(
        shrunk.mean, abs=0.2 * plain.sd
    )

    mean, sd = by_quadrature(drawn.mean(), drawn.std(), prior)
    assert (site(fit).mean() - mean) / drawn.std() == pytest.approx(0, abs=0.2)
    assert site(fit).std() / sd == pytest.approx(1, abs=0.2)
    assert (fit.cate()["mean"].mean() - mean) / drawn.std() == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("kind", ["link", "arms", "dose"])
def test_the_prior_acts_under_a_link_on_each_arm_and_on_a_dose(kind):
    table, rng, options = study(600), np.random.default_rng(1), {}
    if kind == "link":
        table["y"] = (table.y + 3 * rng.logistic(size=600) > 1).astype(int)
    elif kind == "arms":
        table["t"], options = table.t * rng.integers(1, 3, 600), {"control": 0}
    else:
        dose = 10 * rng.normal(size=600) + table.age / 2
        table = table.assign(t=dose, y=table.age / 5 + 0.1 * dose + rng.normal(size=600))
    plain = fit_study(default(), table, **options)
    drawn = site(plain).reshape(800, -1)
    centre, covariance = drawn.mean(0), np.atleast_2d(np.cov(drawn.T))
    sd = covariance.diagonal() ** 0.5
    loc, scale = (torch.tensor(part).float().squeeze() for part in (centre - 3 * sd, sd))
    fit = fit_study(default(effect_prior=dist.Normal(loc, scale)), table, **options)
    mean = centre - covariance @ np.linalg.solve(covariance + np.diag(sd**2), 3 * sd)
    assert (site(fit).mean(0) - mean) / sd == pytest.approx(0 * sd, abs=0.2)
    pair = {"treated": 35, "control": 15} if kind == "dose" else {"treated": 1}
    before, after = plain.ate(**pair), fit.ate(**pair)
    if kind == "arms":  # the scores' own errors, which share a control
        other, gap = plain.ate(treated=2), plain.ate(treated=2, control=1)
        shared = (before.sd**2 + other.sd**2 - gap.sd**2) / 2
        errors = np.array([[before.sd**2, shared], [shared, other.sd**2]])
        misses = loc.numpy() - [before.mean, other.mean]
        expected = errors[0] @ np.linalg.solve(errors + np.diag(sd**2), misses)
    else:
        expected = (mean - centre).item() * (20 if kind == "dose" else before.sd / sd.item())
    assert (after.mean - before.mean - expected) / before.sd == pytest.approx(0, abs=0.2)
    assert (fit.cate(**pair)["mean"].mean() - after.mean) / before.sd == pytest.approx(0, abs=0.5)


def test_decisions_honour_the_prior():
    fit, new = fit_study(quick(effect_prior=dist.Normal(1.8, 0.01)), study(300)), study(500, seed=1)
    overall = fit.ate(new)
    value, last = fit.policy_value(new, policy=1, baseline=0), fit.qini(new).iloc[-1]
    assert (overall.mean, overall.sd) == pytest.approx((1.8, 0.01), abs=0.005)
    assert [value.mean, last["gain"]] == pytest.approx([overall.mean] * 2, abs=0.005)
    assert max(value.sd, last["sd"]) < 0.02


def test_a_prior_on_the_heterogeneity_pools_subgroups_and_targets(small):
    table, high = study(500), study(500).score > 0
    plain = small.ate(by=high)
    tight = fit_study(default(heterogeneity_prior=dist.HalfNormal(0.002), steps=60), table)
    assert site(tight, "heterogeneity").max() < 0.02 and tight.cate()["mean"].std() < 0.02
    pooled, overall = tight.ate(by=high), tight.ate()
    assert [*pooled["mean"], tight.ate(target="treated").mean] == pytest.approx(
        [overall.mean] * 3, abs=0.01
    )
    assert pooled["sd"].tolist() == pytest.approx([overall.sd] * 2, rel=0.02)
    vague = fit_study(default(heterogeneity_prior=dist.HalfNormal(10.0), steps=60), table)
    assert np.diff(plain["mean"]) > 1.2
    np.testing.assert_allclose(vague.ate(by=high), plain, atol=0.2 * plain["sd"].min())


def test_under_a_link_pooled_subgroups_share_a_ratio():
    table = study(500).assign(y=lambda rows: np.random.default_rng(0).poisson(np.exp(rows.y / 4)))
    settings = {"likelihood": likelihoods.Poisson(), "heterogeneity_prior": dist.HalfNormal(1e-3)}
    fit, old = fit_study(quick(**settings), table), table.age > 50
    expected = fit.cate()["mean"].groupby(old).mean()
    assert np.diff(fit.ate(by=old)["mean"]) == pytest.approx(np.diff(expected), abs=0.02)
    assert np.diff(expected) > 0.3


def test_a_prior_on_the_noise_acts_in_the_outcomes_units(small):
    plain = np.log(site(small, "noise"))
    assert np.exp(plain.mean()) == pytest.approx(1, abs=0.1)
    prior = dist.LogNormal(plain.mean() + 3 * plain.std(), plain.std())
    fit = fit_study(default(noise_prior=prior, steps=150), study(500))
    moved = (np.log(site(fit, "noise")).mean() - plain.mean()) / plain.std()
    assert moved == pytest.approx(1.5, abs=0.4)
    assert "noise ~ LogNormal" in fit.summary()["Priors"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"effect_prior": dist.Poisson(1.0)}, "must be continuous"),
        ({"effect_prior": dist.Normal(torch.zeros(2), 1.0)}, "over one number"),
        ({"noise_prior": dist.Normal(1.0, 1.0)}, "must not allow negative"),
        ({"effect_prior": dist.Normal(0.0, 1.0), "encoder": torch.nn.Linear}, "default encoders"),
    ],
)
def test_a_prior_that_cannot_act_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        fit_study(quick(**settings), study(100))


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
    np.testing.assert_allclose(fit.cate_draws(new[:5], treated=0), -draws.iloc[:, :5], atol=1e-3)
