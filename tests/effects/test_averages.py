"""Average effects, arms and doses."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import default, fit_study, quick, study
from scipy.special import expit

from tedvae import DataError, OverlapError, arguments, datasets
from tedvae.effects.averages import Question


def near(estimate, truth):
    return abs(estimate.mean - truth) < 3 * estimate.sd


def test_each_target_has_its_own_truth():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    chance = expit(x[:, 0] - 1)
    t, effect = rng.binomial(1, chance), 1 + 2 * x[:, 0]
    fit = quick(steps=60).fit(x, x[:, 0] + t * effect + rng.normal(size=4000), t)
    for target, weights in {
        "all": None,
        "treated": t,
        "control": 1 - t,
        "overlap": chance * (1 - chance),
    }.items():
        estimate = fit.ate(target=target)
        assert near(estimate, np.average(effect, weights=weights)) and estimate.sd < 0.1


def test_a_wrong_outcome_model_is_repaired_by_the_propensity(table):
    fit = fit_study(default(), table)
    with torch.no_grad():
        fit.module.posterior["outcome"].gain *= 0.3
    assert fit.cate()["mean"].mean() < 1
    assert near(fit.ate(), 2 + table.score.mean()) and fit.ate().sd < 0.2


def test_subgroups(fit, table):
    by_sign = fit.ate(by=(table.score > 0).iloc[::-1])
    truth = (2 + table.score).groupby(table.score > 0).mean()
    assert ((by_sign["mean"] - truth).abs() < 3 * by_sign["sd"]).all()
    assert fit.ate(by="region")["rows"].to_dict() == table.region.value_counts().to_dict()
    assert fit.ate(by=["sex", "region"]).index[0] == (0, "north")
    with pytest.raises(DataError, match="Did you mean 'region'"):
        fit.ate(by="regoin")


def test_held_out_rows(fit):
    new = study(2000, seed=1)
    assert near(fit.ate(new), 2 + new.score.mean())


def test_ratios_of_a_binary_outcome(fit):
    table, rng = study(4000), np.random.default_rng(1)
    risks = [expit((table.age - 50) / 15 - 1 + 0.8 * arm) for arm in (0, 1)]
    binary = fit_study(
        quick(steps=60),
        table.assign(y=np.where(rng.random(4000) < np.where(table.t, *risks[::-1]), "Yes", "No")),
    )
    low, high = (risk.mean() for risk in risks)
    assert near(binary.ate(), high - low) and near(binary.ate(measure="risk_ratio"), high / low)
    assert near(binary.ate(measure="odds_ratio"), high / (1 - high) * (1 - low) / low)
    with pytest.raises(DataError, match="0/1 outcome"):
        fit.ate(measure="risk_ratio")


def test_weights_set_the_population_and_their_scale_does_not_matter(table):
    weights = np.where(table.score > 0, 5.0, 1.0)
    one, other = (fit_study(quick(), table, weights=weights * scale) for scale in (1, 1024))
    assert near(one.ate(), np.average(2 + table.score, weights=weights)) and one.ate().mean > 2.3
    assert (other.ate().mean, other.ate().sd) == pytest.approx(
        (one.ate().mean, one.ate().sd), rel=1e-3
    )


def test_copies_of_a_row_in_one_cluster_add_no_certainty():
    table = study(300)
    copies = pd.concat([table.assign(person=table.index)] * 6, ignore_index=True)
    once, clustered = fit_study(default(), table), fit_study(default(), copies, cluster="person")
    assert clustered.ate().sd == pytest.approx(once.ate().sd, rel=0.25)
    assert clustered.cate()["sd"].mean() == pytest.approx(once.cate()["sd"].mean(), rel=0.35)


def test_poor_overlap_gets_counts_and_a_target_instead_of_a_number():
    table = study(3000, effect=1).query("t == 0 or score > 0.3")
    fit = fit_study(default(members=4), table)
    with pytest.raises(OverlapError, match=r"[\d,]+ of its [\d,]+ rows.*supports target='treated'"):
        fit.ate()
    assert near(fit.ate(target="treated"), 1) and "among the treated" in fit.summary()["Answer"]
    assert fit.diagnose().loc["overlap", "verdict"] == "warning"
    with pytest.warns(UserWarning, match="subgroups False"):
        assert fit.ate(by=table.score > 0.3)["mean"].isna().tolist() == [True, False]


def test_several_arms():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.normal(size=3000), "b": rng.normal(size=3000)})
    code = (np.outer(x.a, [0, 0.7, -0.7]) + rng.gumbel(size=(3000, 3))).argmax(1)
    y = 2 * x.a + np.choose(code, [0, 1 + x.b, -1]) + rng.normal(size=3000)
    fit = default(members=4).fit(x, y, np.array(["none", "pill", "diet"])[code], control="none")
    assert near(fit.ate(treated="pill"), 1) and near(fit.ate(treated="pill", control="diet"), 2)
    assert fit.ate(treated="diet").sd < 0.07
    assert fit.cate(treated="pill")["mean"].corr(x.b) > 0.97
    assert list(fit.potential_outcomes()) == ["none", "diet", "pill"]
    assert fit.diagnose().index.unique("arm").tolist() == ["diet", "pill"]
    with pytest.raises(DataError, match="treated="):
        fit.ate()


def test_doses():
    data = datasets.doses(1500)
    fit = default(members=4).fit(data.x, data.y, 100 * data.t)
    grid = np.linspace(10, 90, 9)
    curve, truth = (
        fit.dose_response(grid),
        [datasets.dose_curve(data.x, dose / 100).mean() for dose in grid],
    )
    assert (
        curve.index.tolist() == grid.tolist()
        and ((curve["mean"] - truth).abs() < 3.5 * curve["sd"]).all()
    )
    assert curve["sd"].max() < 0.12

    rows = fit.cate(data.x, treated=50, control=25)
    assert rows["mean"].corr(data.effect) > 0.8 and near(
        fit.ate(treated=50, control=25), data.effect.mean()
    )
    own = fit.dose_response([25, 50], data.x.head(3), by_row=True)["mean"].unstack()
    np.testing.assert_allclose(own[50] - own[25], rows["mean"].head(3), atol=1e-4)
    assert fit.diagnose().loc["heterogeneity", "verdict"] in ("found", "not found")
    with pytest.raises(DataError, match="outside the data"):
        fit.dose_response([50, 120])
    with pytest.raises(DataError, match="treated= and control="):
        fit.cate()


def test_a_few_numeric_levels_get_a_question():
    table = study().assign(t=np.arange(400) % 4)
    with pytest.raises(DataError, match=r"arms or a dose\?"):
        fit_study(quick(), table)
    assert list(fit_study(quick(), table, control=2).potential_outcomes()) == [2, 0, 1, 3]
    assert len(fit_study(quick(treatment_kind="dose"), table).dose_response([0, 1.5, 3])) == 3


def test_the_variance_counts_noise_that_the_residuals_and_the_outcome_model_share():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    t = rng.binomial(1, expit(2 * x))
    rows = pd.DataFrame({"x": x, "t": t, "y": x + t + rng.normal(size=1000)})
    fit = fit_study(quick(), rows)
    design = np.column_stack([t, x, np.ones(1000)])
    # Under this model, no unbiased estimate is steadier than least squares.
    assert 1 < fit.ate().sd / np.linalg.inv(design.T @ design)[0, 0] ** 0.5 < 1.35
    for table, shared in ((rows, True), (rows.assign(x=x + 0.001), False)):
        given = arguments.study(fit.state, table)
        means = Question(fit.state, given, torch.tensor([0.0, 1.0])).means("all")
        assert means.relearned.any() == shared
