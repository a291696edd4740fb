"""Rules that a person can read."""

import numpy as np
import pandas as pd
import pytest
from conftest import fit_study, quick, study

from tedvae import DataError


def test_the_rule_treats_those_whose_effect_exceeds_its_cost(fit, table):
    rule, new = fit.rule(cost=2), study(2000, seed=1)
    assert (rule.assign(new) == (new.score > 0)).mean() > 0.9
    assert ((rule.gains["mean"] - 0.399).abs() < 3 * rule.gains["sd"]).all()
    assert abs(rule.value.mean - (1 / 3 + 0.399)) < 3 * rule.value.sd
    for leaf in rule.table.itertuples():  # the rule as printed is the rule
        rows = table.query(leaf.condition)
        assert len(rows) == leaf.rows and (rule.assign(rows) == leaf.arm).all()
    assert repr(fit.rule(cost=-5)).startswith("everyone: give 1")
    assert "score" not in repr(fit.rule(cost=2, covariates=["age", "region"]))


def test_a_lower_outcome_may_be_better(fit):
    rule = fit.rule(cost=-2, minimise=True, depth=1)
    assert rule.table["arm"].tolist() == [1, 0] and (rule.gains["lower"] > 0).all()
    assert (rule.gains["p_value"] < 0.01).all()


def test_labels_dates_gaps_and_several_arms_read_as_they_were_given():
    rng = np.random.default_rng(0)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 20, 900), "D")
    table = pd.DataFrame({"day": day, "ward": rng.choice(list("abc"), 900)})
    table["day"] = table.day.mask(rng.random(900) < 0.1)
    best = np.where(table.ward == "b", "pill", np.where(table.day <= "2020-01-10", "none", "diet"))
    table["t"] = rng.choice(["none", "pill", "diet"], 900)
    table["y"] = 3 * (table.t == best) + rng.normal(size=900)
    rule = fit_study(quick(), table, control="none").rule()
    assert (rule.assign(table) == best).mean() > 0.9 and abs(rule.value.mean - 3) < 0.6
    assert "ward is b: give 'pill'" in repr(rule) and "or is missing" in repr(rule)
    assert "ward is not b and " in repr(rule) and "day <= 2020-01-1" in repr(rule)


def test_bad_arguments(fit):
    with pytest.raises(ValueError, match="depth must be"):
        fit.rule(depth=0)
    with pytest.raises(DataError, match="Did you mean 'score'"):
        fit.rule(covariates=["scor"])
    with pytest.raises(DataError, match="too few rows"):
        fit.rule(study(15, seed=1))
