"""Each diagnostic where it must fire and where it must not; decisions; plots."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from conftest import default, fit_study, quick, small_paper, study
from matplotlib.axes import Axes
from scipy.stats import norm

from tedvae import datasets, plots


def verdict(fit, check, data=None):
    return fit.diagnose(data).loc[check, "verdict"]


def test_nothing_fires_on_a_sound_fit(fit):
    for table in (fit.diagnose(), fit.diagnose(study(2000, seed=1))):
        assert table["verdict"].drop(["heterogeneity", "member agreement"]).eq("ok").all(), (
            table.to_string()
        )
        assert table.loc["heterogeneity", "verdict"] == "found"
        assert "'score'" in table.loc["heterogeneity", "detail"]


def test_no_effect_shows_no_heterogeneity_and_no_robustness():
    verdicts = fit_study(default(), study(1000, effect=0)).diagnose()["verdict"]
    assert (
        verdicts["heterogeneity"] == "not found" and verdicts["unmeasured confounding"] == "warning"
    )


def test_convergence_fires_on_a_short_fit():
    assert (
        verdict(fit_study(quick(steps=3, encoder=torch.nn.Linear), study()), "convergence")
        == "warning"
    )


def test_agreement_fires_when_a_member_strays(fit):
    assert verdict(fit, "member agreement") == "skipped"  # a search pools its members
    mixed = fit_study(quick(encoder=torch.nn.Linear), study())
    networks = mixed.module.posterior["networks"]
    networks.start[0] += 0.3
    networks.log_scale.data -= 5  # after so few steps, each member's own doubt would hide it
    assert verdict(mixed, "member agreement") == "warning"


def test_balance_and_calibration_fire_when_the_assignment_changes(fit):
    new = study(2000, seed=1)
    verdicts = fit.diagnose(new.assign(t=1 - new.t))["verdict"]
    assert verdicts["balance"] == verdicts["propensity calibration"] == "warning"


def test_effect_calibration_fires_when_the_effect_is_otherwise(fit):
    assert verdict(fit, "effect calibration", study(2000, seed=1, effect=2)) == "warning"


def test_the_robustness_value_matches_its_formula(fit, table):
    chance = 1 / (1 + np.exp((50 - table.age) / 10))
    variance = (chance * (1 - chance)).mean()
    f = 2 * variance**0.5  # the noise has unit variance
    expected = (np.sqrt(f**4 + 4 * f**2) - f**2) / 2
    assert fit.diagnose().loc["unmeasured confounding", "value"] == pytest.approx(
        expected, abs=0.04
    )


def test_score_ranks_fits_without_the_truth(fit, table):
    new = study(1500, seed=1)
    blind = fit_study(quick(), table, covariates=["age", "region", "sex"])
    assert fit.score(new) > 0.1 > max(blind.score(new), fit_study(small_paper(), table).score(new))


def test_a_placebo_finds_nothing(table):
    fit = fit_study(quick(), table)
    placebo = fit.placebo()
    assert abs(placebo.mean) < 3 * placebo.sd < fit.ate().mean


def test_recommendations_and_their_value(fit):
    new = study(4000, seed=1)
    advice = fit.recommend(new, cost=2)
    assert (advice["arm"] == (new.score > 0)).mean() > 0.93
    assert advice["probability"][new.score.abs() > 1].min() > 0.9 and advice["gain"].min() == 0
    assert (fit.recommend(new, minimise=True)["arm"] == 0).mean() > 0.95

    gain = fit.policy_value(new, cost=2, baseline=0)
    assert abs(gain.mean - norm.pdf(0)) < 3 * gain.sd < 0.15  # E[score; score > 0]
    everyone = fit.policy_value(new, policy=1)
    assert abs(everyone.mean - (2 + 1 / 3)) < 3 * everyone.sd


def test_qini_and_drivers(fit):
    curve = fit.qini(study(4000, seed=1))
    assert curve["gain"].iloc[0] == 0 and curve["gain"].iloc[-1] == pytest.approx(2, abs=0.15)
    assert (curve["gain"] - curve["random"]).loc[0.5] == pytest.approx(norm.pdf(0), abs=0.1)
    drivers = fit.effect_drivers()
    assert drivers.index[0] == "score" and drivers["sd"].iloc[0] == pytest.approx(1, abs=0.15)


def test_plots_draw_on_axes(fit, table):
    data = datasets.doses(200)
    drawn = [
        *(plot(fit) for plot in (plots.history, plots.overlap, plots.balance, plots.loadings)),
        *(plot(fit) for plot in (plots.roles, plots.factors, plots.predictive)),
        *(plots.effect_against(fit, name) for name in ("score", "region")),
        plots.factors(fit, colour="treatment"),
        plots.qini(fit.qini(study(500, seed=1))),
        plots.prior_sensitivity(fit),
        plots.dose_response(quick().fit(data.x, data.y, data.t)),
    ]
    assert all(isinstance(ax, Axes) and ax.has_data() for ax in drawn)
    own = plt.subplots()[1]
    assert plots.sorted_effects(fit, table, ax=own) is own
    np.testing.assert_allclose(own.lines[0].get_ydata(), np.sort(fit.cate(table)["mean"]))
    plt.close("all")


def test_several_arms_get_one_warning_of_confounding_that_names_them():
    table = study(600, effect=0).assign(t=np.array(["none", "a", "b", "c"])[np.arange(600) % 4])
    table["y"] += 3 * (table.t == "c")
    lines = fit_study(quick(), table, control="none").diagnose()
    lines = lines.xs("unmeasured confounding", level="check")
    (warning,) = lines["detail"][lines["verdict"] == "warning"]
    assert "'a'" in warning and "'b'" in warning and lines.loc["c", "verdict"] == "ok"


def test_the_summary_says_how_columns_were_read(fit):
    assert "category: 'region' (3 levels)" in fit.summary()["Covariates"]
    assert "Design" not in fit.summary()
