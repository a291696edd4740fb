"""Averages allow for a prognosis that is too intricate to learn, if the treatment follows it."""

import numpy as np
import pandas as pd
import pytest
from conftest import default, fit_study
from scipy.special import expit

ROWS = 700


def study(follows, dose=False):
    """The effect is 1. The prognosis is a line plus 40 waves, and `follows` picks from the two."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 6))
    waves = np.cos(x @ rng.normal(0, 0.6, (6, 40)) + rng.uniform(0, 7, 40)).sum(1)
    parts = {"line": x[:, 0], "waves": 1.5 * (waves - waves.mean()) / waves.std()}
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


def test_the_interval_holds_the_truth_though_the_estimate_is_biased(intricate):
    fit, table = intricate
    effect = fit.ate()
    assert effect.mean > 1.15 and effect.lower < 1
    elsewhere = fit.ate(population=table[:400])
    assert elsewhere.lower < 1 and elsewhere.sd == pytest.approx(effect.sd, rel=0.3)


def test_subgroups_share_the_bias_so_their_differences_are_spared(intricate):
    fit, table = intricate
    halves = fit.ate(by=pd.Series(np.arange(ROWS) % 2, table.index))
    assert (halves["sd"] > fit.ate().sd).all() and (halves["sd"] < 1.3 * fit.ate().sd).all()


def test_a_treatment_that_follows_only_a_line_keeps_its_narrow_interval(intricate):
    effect = fitted(study("line")).ate()
    assert effect.lower < 1 < effect.upper and effect.sd < 0.7 * intricate[0].ate().sd


def test_known_chances_leave_nothing_to_miss():
    table = study("waves")
    effect = fitted(table, propensity="chance").ate()
    assert effect.lower < 1 < effect.upper and effect.sd < 0.75 * trial_sd(table)


def test_a_doses_interval_allows_for_it_too():
    effect = fitted(study("waves", dose=True)).ate(treated=1, control=-1)
    assert effect.lower < 2 < effect.upper
