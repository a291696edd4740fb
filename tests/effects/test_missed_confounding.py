"""Effects allow for a prognosis that is too intricate to learn, if the treatment follows it."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from conftest import default, fit_study
from scipy.special import expit

ROWS = 700


def study(follows, dose=False):
    """The effect is 1. The prognosis is a line plus 40 waves; `follows` picks one, or a step."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 6))
    waves = np.cos(x @ rng.normal(0, 0.6, (6, 40)) + rng.uniform(0, 7, 40)).sum(1)
    parts = {"line": x[:, 0], "waves": 1.5 * (waves - waves.mean()) / waves.std()}
    parts["step"] = 3.0 * (abs(x[:, 1]) > 0.7) - 1.5 if follows == "step" else 0
    pull = 0.5 * parts[follows]
    t = pull + 2 * rng.normal(size=ROWS) if dose else rng.binomial(1, expit(pull))
    y = sum(parts.values()) + t + rng.normal(size=ROWS)
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y, chance=expit(pull))


def fitted(table, **options):
    return fit_study(default(), table, covariates=list(table.columns[:6]), **options)


def trial_sd(table):
    """What the standard error would be if none of the prognosis were learned."""
    return table.y.std() / (table.t.std() * ROWS**0.5)


@pytest.fixture(scope="module")
def intricate():
    return fitted(table := study("waves")), table


def test_the_bias_is_taken_out_of_the_average(intricate):
    fit, table = intricate
    effect, missed = fit.ate(), fit.state.posterior.sites["missed_confounding"].numpy()
    assert effect.mean + missed.mean() > 1.15 and effect.mean == pytest.approx(1, abs=0.15)
    assert effect.sd == pytest.approx(np.hypot(missed.std(), 0.09), rel=0.2)
    elsewhere = fit.ate(population=table[:400])
    assert elsewhere.mean == pytest.approx(effect.mean, abs=0.08)
    assert elsewhere.sd == pytest.approx(effect.sd, rel=0.3)


def test_every_call_allows_for_the_same_bias(intricate):
    fit, table = intricate
    effect, rows, line = fit.ate(), fit.cate(table), fit.projection(["x0"]).loc["intercept"]
    means = [rows["mean"].mean(), line["mean"], fit.scores()["score"].mean()]
    assert means == pytest.approx([effect.mean] * 3, abs=0.06)
    assert line["sd"] == pytest.approx(effect.sd, rel=0.2) and rows["sd"].min() > 0.8 * effect.sd


def test_an_arms_own_rows_keep_their_observed_mean(intricate):
    fit, table = intricate
    treated = fit.arm_means(target="treated")["mean"]
    assert treated[1] == pytest.approx(table.y[table.t == 1].mean(), abs=1e-4)
    assert treated[1] - treated[0] == pytest.approx(1, abs=0.2)


def test_a_prior_on_the_effect_counts_once(intricate):
    effect, weights = intricate[0].ate(), np.array([intricate[0].ate().sd, 0.2]) ** -2
    model = default(effect_prior=dist.Normal(0.0, 0.2))
    held = fit_study(model, intricate[1], covariates=list(intricate[1].columns[:6])).ate()
    assert held.mean == pytest.approx(effect.mean * weights[0] / weights.sum(), abs=0.05)


def test_subgroups_share_the_bias_so_their_differences_are_spared(intricate):
    fit, table = intricate
    halves = fit.ate(by=pd.Series(np.arange(ROWS) % 2, table.index))
    assert (halves["sd"] > fit.ate().sd).all() and (halves["sd"] < 1.3 * fit.ate().sd).all()


def test_a_treatment_that_follows_only_a_line_keeps_its_narrow_interval(intricate):
    effect = fitted(study("line")).ate()
    assert effect.lower < 1 < effect.upper and effect.sd < 0.7 * intricate[0].ate().sd


def test_a_treatment_that_shares_one_term_is_not_taken_to_follow_the_rest(intricate):
    effect = fitted(study("step")).ate()
    assert effect.lower < 1 < effect.upper and effect.sd < 0.7 * intricate[0].ate().sd


def test_known_chances_leave_nothing_to_miss():
    table = study("waves")
    effect = (fit := fitted(table, propensity="chance")).ate()
    assert "missed_confounding" not in fit.state.posterior.sites
    assert effect.lower < 1 < effect.upper and effect.sd < 0.75 * trial_sd(table)


def test_a_doses_interval_allows_for_it_too():
    effect = fitted(study("waves", dose=True)).ate(treated=1, control=-1)
    assert effect.lower < 2 < effect.upper
