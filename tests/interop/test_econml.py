"""Against the real EconML."""

import numpy as np
import pytest
from conftest import fit_study, quick, study
from econml.cate_interpreter import SingleTreeCateInterpreter, SingleTreePolicyInterpreter
from econml.validate import DRTester
from sklearn.linear_model import LinearRegression, LogisticRegression

from tedvae.interop.econml import EconML

NUMERIC = ["age", "score", "sex"]


@pytest.fixture(scope="module")
def estimator(table):
    return EconML(fit_study(quick(), table, covariates=NUMERIC))


def test_econml_validates_and_interprets_a_fit(table, estimator):
    new = study(1000, seed=1)
    (x, t, y), (x_new, t_new, y_new) = (
        (d[NUMERIC].to_numpy(), d.t.to_numpy(), d.y.to_numpy()) for d in (table, new)
    )
    tester = DRTester(
        model_regression=LinearRegression(), model_propensity=LogisticRegression(), cate=estimator
    )
    results = tester.fit_nuisance(x_new, t_new, y_new, x, t, y).evaluate_all(
        x_new, x, n_bootstrap=20
    )
    assert results.blp.params[0] == pytest.approx(1, abs=0.25)
    tree = SingleTreeCateInterpreter(max_depth=1).interpret(estimator, x)
    assert NUMERIC[tree.tree_model_.tree_.feature[0]] == "score"
    lower, upper = estimator.effect_interval(x)
    assert (lower < estimator.effect(x)).all() and (estimator.effect(x) < upper).all()
    np.testing.assert_allclose(
        estimator.effect(x, T0=t, T1=1), (1 - t) * estimator.effect(x), atol=1e-4
    )


def test_treatments_default_to_0_and_1(table, estimator):
    x = table[NUMERIC].to_numpy()[:20]
    assert (estimator.effect(x, T0=1) == 0).all() and (estimator.effect(x, T1=0) == 0).all()
    np.testing.assert_allclose(estimator.effect(x), estimator.fit.cate(x)["mean"])


@pytest.mark.parametrize("risk_level", [None, 0.05])
def test_the_policy_tree_treats_where_the_effect_exceeds_the_cost(table, estimator, risk_level):
    tree = SingleTreePolicyInterpreter(
        max_depth=1, risk_level=risk_level, include_model_uncertainty=True
    )
    tree.interpret(estimator, table[NUMERIC].to_numpy(), sample_treatment_costs=2)
    assert tree.treat(np.array([[50, -1.5, 0], [50, 1.5, 0]])).tolist() == [0, 1]


def test_the_leaves_intervals_hold_their_true_effects(table, estimator):
    x = table[NUMERIC].to_numpy()
    tree = SingleTreeCateInterpreter(max_depth=1, include_model_uncertainty=True)
    leaves = tree.interpret(estimator, x).tree_model_.apply(x)
    for leaf in set(leaves):
        lower, upper = tree.node_dict_[leaf]["ci"]
        assert lower < 2 + table.score[leaves == leaf].mean() < upper < lower + 1.5
    assert "CATE mean" in tree.export_graphviz()


def test_text_arms_are_numbered_from_the_control():
    table = study(300)
    table["t"] = table.t.map({0: "placebo", 1: "drug"})
    estimator = EconML(fit_study(quick(), table, covariates=NUMERIC, control="placebo"))
    lower, upper = estimator.ate_interval(table)
    assert lower < 2 < upper and estimator.ate(table) == estimator.ate(
        table, T0="placebo", T1="drug"
    )
    assert (estimator.effect(table, T0="drug") == 0).all()
    with pytest.raises(ValueError, match="no arm -1"):
        estimator.effect(table, T1=-1)


def test_the_marginal_effect_of_a_dose_is_per_unit():
    table = study(500, effect=0)
    table["t"] = np.random.default_rng(1).uniform(0, 20, 500)
    table["y"] += 0.5 * table.t
    estimator, x = EconML(fit_study(quick(), table, covariates=NUMERIC)), table[NUMERIC][:10]
    np.testing.assert_allclose(estimator.const_marginal_effect(x), np.full(10, 0.5), atol=0.1)
    assert estimator.marginal_effect(table.t[:10], x).mean() == pytest.approx(0.5, abs=0.1)
    lower, upper = estimator.const_marginal_ate_interval(x)
    assert lower < 0.5 < upper
