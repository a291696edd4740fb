"""Other populations, ratios of means, and tables of arms."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import fit_study, quick, study
from scipy.special import expit
from scipy.stats import ttest_ind

from tedvae import DataError, OverlapError


def shifted(rows=3000):
    table = study(rows, seed=2).drop(columns=["t", "y"])
    return table[np.random.default_rng(0).random(rows) < expit(1.5 * table.score)]


def test_another_population_has_its_own_effect(fit, table):
    new = shifted()
    found = fit.ate(population=new)
    assert abs(found.mean - 2 - new.score.mean()) < 3 * found.sd and found.lower > fit.ate().upper
    own = fit.ate(population=table)
    assert (own.mean, own.sd) == pytest.approx((fit.ate().mean, fit.ate().sd), abs=0.01)
    weighted = fit.ate(population=table, weights=expit(1.5 * table.score))
    assert weighted.mean == pytest.approx(found.mean, abs=0.1)
    with pytest.raises(DataError, match=r"ate\(population=data\)"):
        fit.ate(new)
    with pytest.raises(OverlapError, match="unlike any in the study, most often in 'age'"):
        fit.ate(population=new.assign(age=new.age + 40))
    with pytest.raises(TypeError, match="leave out data, by= and target="):
        fit.ate(population=new, by="sex")


def test_the_weights_repair_a_wrong_model_of_another_population(table):
    fit, new = fit_study(quick(), table), shifted()
    with torch.no_grad():
        fit.module.posterior["outcome"].gain *= 0.3
    assert fit.cate(new)["mean"].mean() < 1.2
    assert fit.ate(population=new).mean == pytest.approx(2 + new.score.mean(), abs=0.35)


@pytest.fixture(scope="module")
def spending():
    """Most spend nothing. The arms multiply the rest by 1, 2 and 3, and nobody in "x" spends."""
    rng = np.random.default_rng(0)
    x, town = rng.normal(size=1500), rng.choice(list("xyz"), 1500, p=[0.1, 0.45, 0.45])
    code = (np.outer(x, [0, 0.4, 0.8]) + rng.gumbel(size=(1500, 3))).argmax(1)
    y = rng.binomial(1, expit(x)) * rng.gamma(6, 5, 1500) * (1 + code) * (town != "x")
    table = pd.DataFrame({"x": x, "town": town, "t": np.array(list("abc"))[code], "y": y})
    return table, fit_study(quick(), table, control="a")


def test_a_ratio_of_means_needs_only_an_outcome_that_is_never_negative(spending, fit):
    ratios = spending[1].arm_effects(measure="ratio")
    assert ((ratios["mean"] - [2, 3]).abs() < 3 * ratios["sd"]).all() and ratios.attrs["ratio"]
    assert ratios.loc["c", "upper"] == spending[1].ate(treated="c", measure="ratio").upper
    with pytest.warns(UserWarning, match="not above zero in the subgroups 'x'"):
        by_town = spending[1].ate(treated="c", measure="ratio", by="town")
    assert by_town["mean"].isna().tolist() == [True, False, False]
    assert by_town.attrs["p_value"] > 0.01
    with pytest.raises(DataError, match="never negative, and 'y' goes down to"):
        fit.ate(measure="ratio")


def test_each_arm_has_its_adjusted_and_its_plain_mean(spending):
    table, fit = spending
    means, effects = fit.arm_means(), fit.arm_effects(control="b")
    assert ((means["mean"] - 13.5 * np.arange(1, 4)).abs() < 3 * means["sd"]).all()
    np.testing.assert_allclose(means["unadjusted"], table.groupby("t").y.mean(), rtol=1e-5)
    np.testing.assert_allclose(effects["mean"], means["mean"][["a", "c"]] - means["mean"]["b"])
    treated = fit.arm_means(target="treated", treated="c")
    assert treated.loc["c", "mean"] == pytest.approx(treated.loc["c", "unadjusted"])
    plain = fit.unadjusted(treated="c")
    welch = ttest_ind(table.y[table.t == "c"], table.y[table.t == "a"], equal_var=False)
    assert (plain.lower, plain.upper) == pytest.approx(welch.confidence_interval(), rel=1e-3)


def test_the_balance_table_is_in_the_users_units(fit, table, spending):
    found, arms = fit.balance(), table.groupby("t")
    np.testing.assert_allclose(found.loc[("age", "mean"), "before"][:2], arms.age.mean(), 1e-5)
    west = (table.region == "west").groupby(table.t).mean()
    np.testing.assert_allclose(found.loc[("region", "west"), "before"][:2], west)
    gap = np.diff(arms.age.mean())[0] / arms.age.var(ddof=0).mean() ** 0.5
    before, after = found.xs("smd", axis=1, level=1).loc["age", "mean"]
    assert before == pytest.approx(gap, rel=1e-4) and abs(after) < gap / 4
    treated = fit.balance(target="treated")
    np.testing.assert_allclose(treated["after", 1], treated["before", 1], atol=0.02)
    assert list(spending[1].balance()["after"]) == ["a", "b", "c", "smd"]


def test_the_balance_table_keeps_labels_that_are_its_own_words():
    table = study(200)
    region = table.region.replace("west", "missing").mask(table.index < 20)
    table = table.assign(region=region, t=np.where(table.t, "smd", "none"))
    found = fit_study(quick(), table, control="none").balance()["before"]
    assert list(found) == ["none", "smd", "(smd)"]
    assert list(found.loc["region"].index) == ["missing", "north", "south", "(missing)"]


def test_a_ratio_stays_within_reason_where_an_arm_has_no_events_and_the_model_is_unsure():
    table = study(300)
    ratio = fit_study(quick(), table.assign(y=(table.y > 4) & (table.t == 1))).ate(measure="ratio")
    assert 1 < ratio.mean < ratio.upper < 30 * ratio.mean
