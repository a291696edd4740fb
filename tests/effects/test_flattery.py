"""Nothing that the fit chose is judged on the rows that it was chosen from."""

import numpy as np
import pandas as pd
import pytest
from conftest import fit_study, quick, study

from tedvae import DataError
from tedvae.effects import flattery, ranking, targeting


def posterior(rng, slopes, rows=600):
    """Covariates, and draws of a linear effect with these true slopes."""
    x = rng.normal(size=(rows, len(slopes)))
    error, noise = 2 / rows**0.5, rng.normal(size=(32, len(slopes)))
    draws = (slopes + error * (rng.normal(size=len(slopes)) + noise - noise.mean(0))) @ x.T
    return x, draws, draws.std(0)


@pytest.mark.parametrize("slope", [0, 0.5])
def test_own_subgroups_are_told_from_plain_ones(slope):
    rng, false_alarms = np.random.default_rng(0), []
    for _ in range(10):
        x, draws, sd = posterior(rng, slope * np.array([1, 1, 0, 0, 0, 0]))
        mean = draws.mean(0)
        own = [pd.qcut(np.exp(mean), 4).codes, mean > 0, np.abs(mean) > mean.std()]
        own.append(mean > 1.96 * sd if slope else mean > sd / 2)
        own += [(mean > 0) & (x[:, 5] > 0), 2 * pd.qcut(mean, 2).codes + (x[:, 4] > 0)]
        own = [np.asarray(labels, int) for labels in own if np.std(labels) > 0.2]
        assert all(flattery.tracks_noise(labels, draws, sd, x) for labels in own)
        plain = [x[:, 0] > 0, pd.qcut(x[:, 1], 5).codes, x[:, 0] + x[:, 1] > 0, x.sum(1) > 0]
        plain += [(x[:, 0] > 0) & (x[:, 1] > 0), x[:, 0] + rng.normal(size=600) > 0]
        false_alarms += [flattery.tracks_noise(np.asarray(g, int), draws, sd, x) for g in plain]
    assert not any(false_alarms)


def test_the_fits_own_choices_are_refused_on_training_rows_only(fit, table):
    new, effects = study(1000, seed=1), fit.cate()
    quartile, arm = pd.qcut(effects["mean"].rank(), 4), fit.recommend(cost=2)["arm"]
    for call in (
        lambda: fit.ate(by=quartile),
        lambda: fit.ate(by=["sex", effects["lower"] > 1.5]),
        lambda: fit.ate(table.iloc[::-2], by=quartile.iloc[::-2]),
        lambda: fit.policy_value(table),
        lambda: fit.policy_value(table, arm),
        lambda: fit.qini(pd.concat([table, new], ignore_index=True)),
    ):
        with pytest.raises(DataError, match=r"flatter itself.*held_out"):
            call()
    assert fit.ate(new, by=pd.qcut(fit.cate(new)["mean"], 4))["mean"].is_monotonic_increasing
    assert fit.ate(by=pd.qcut(table.score, 4))["mean"].is_monotonic_increasing
    rule = fit.policy_value(table, (table.score > 0).astype(int), baseline=0)
    assert abs(rule.mean - ((2 + table.score) * (table.score > 0)).mean()) < 3 * rule.sd


def test_new_rows_that_equal_training_rows_by_chance_are_held_out():
    def coarse(seed):
        table = study(500, seed)[["region", "sex", "t", "y"]]
        return table.assign(y=table.y > 1)

    assert len(fit_study(quick(), coarse(0)).qini(coarse(1))) == 21


@pytest.mark.parametrize(("effect", "slope"), [(0, 0), (5, 0), (5, 1)])
def test_the_sds_of_curves_and_areas_are_their_spread_over_samples(effect, slope):
    rng, share, curves = np.random.default_rng(0), np.full(500, 1 / 500), []
    for _ in range(200):
        priority, none = rng.normal(size=500), np.zeros((1, 20))
        scores = effect + slope * priority + 2 * rng.normal(size=500)
        steps = ranking.cut(-priority, share, 20)
        curve = targeting.Curve(scores, share, np.ones(500), steps, none, none)
        totals = [curve.total(curve.top(count), 0.95) for count in (5, 10, 20)]
        totals += [curve.above_average(w, 0.95) for w in targeting.WEIGHTINGS.values()]
        curves.append([(total.mean, total.sd) for total in totals])
    gain, sd = np.transpose(curves)
    np.testing.assert_allclose(sd.mean(1), gain.std(1), rtol=0.13)
    truth = effect * np.array([0.25, 0.5, 1, 0, 0])
    truth += slope * np.array([0.3178, 0.3989, 0, 0.875, 0.281])  # the areas, in 20 steps
    np.testing.assert_allclose(gain.mean(1), truth, atol=0.02)
