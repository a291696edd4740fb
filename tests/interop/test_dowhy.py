"""Against the real DoWhy."""

import numpy as np
import pandas as pd
import pytest
from conftest import study
from dowhy import CausalModel

NUMERIC = ["age", "score", "sex"]
QUICK = {"members": 2, "steps": 5, "random_state": 7}
TABLE = study(600)
TABLE["y"] += TABLE.t * (TABLE.age - 50) / 10  # the treated gain more


def asker(table, init_params=QUICK, fit_params=None, **graph):
    model = CausalModel(table, "t", "y", **({"common_causes": NUMERIC} | graph))
    estimand = model.identify_effect(proceed_when_unidentifiable=True)

    def ask(**question):
        params = {"init_params": init_params, "fit_params": fit_params or {}}
        name = "backdoor.tedvae.interop.dowhy.TEDVAEEstimator"
        return model.estimate_effect(estimand, name, method_params=params, **question)

    return ask, model, estimand


@pytest.fixture(scope="module")
def ask():
    ask, _, _ = asker(TABLE, common_causes=["age", "sex"], effect_modifiers=["score"])
    ask()
    return lambda **question: ask(fit_estimator=False, **question)


@pytest.mark.parametrize("init_params", [QUICK, {"settings": QUICK}])
def test_the_options_reach_the_fit_and_its_refutations(init_params):
    table = TABLE.assign(ward=TABLE.index % 30)
    ask, model, estimand = asker(
        table, init_params | {"confidence_level": 0.5}, {"cluster": "ward"}
    )
    estimate = ask()
    fit = estimate.estimator.tedvae
    assert fit.get_params().items() >= QUICK.items() and fit.state.schema.cluster == "ward"
    half = fit.ate(level=0.5)
    assert estimate.get_confidence_intervals() == pytest.approx((half.lower, half.upper))
    options = {"placebo_type": "permute", "num_simulations": 2, "random_state": 0}
    refutation = model.refute_estimate(estimand, estimate, "placebo_treatment_refuter", **options)
    assert abs(refutation.new_effect) < 0.5


def test_a_misspelt_option_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'random_state'"):
        asker(TABLE, {"randomstate": 0})[0]()


def test_an_estimate_keeps_its_own_interval(ask):
    everyone = ask()
    lower, upper = everyone.get_confidence_intervals()
    assert lower < 2 < upper < lower + 0.7
    assert ask(target_units="att").value > everyone.value + 0.2
    assert everyone.get_confidence_intervals() == (lower, upper)


def test_effect_modifiers_give_conditional_effects(ask):
    estimate = ask()
    truth = (2 + TABLE.score + (TABLE.age - 50) / 10).groupby(
        pd.qcut(TABLE.score, 5), observed=True
    )
    np.testing.assert_allclose(estimate.conditional_estimates, truth.mean(), atol=0.4)
    assert estimate.conditional_estimates.index.name == "__categorical__score"
    assert len(estimate.estimate_conditional_effects(["score", "sex"], 3)) == 6


@pytest.mark.parametrize("columns", [["score"], NUMERIC, [*NUMERIC, "t", "y"]])
def test_target_units_may_be_a_table(ask, columns):
    units = TABLE[TABLE.score > 0.5]
    truth = (2 + units.score + (units.age - 50) / 10).mean()
    estimate = ask(target_units=units[columns])
    lower, upper = estimate.get_confidence_intervals()
    assert lower < truth < upper and estimate.value == pytest.approx(truth, abs=0.4)
    assert len(estimate.cate_estimates) == len(units)


def test_significance_with_text_arms():
    ask, _, _ = asker(TABLE.assign(t=TABLE.t.map({0: "placebo", 1: "drug"})))
    estimate = ask(control_value="placebo", treatment_value="drug", test_significance=True)
    assert estimate.value == pytest.approx(2, abs=0.4) and "p-value" in str(estimate)
    assert estimate.test_stat_significance()["p_value"] < 1e-6
    permuted = estimate.test_stat_significance("bootstrap", num_null_simulations=2)
    assert permuted["p_value"] == (0, 0.5)


def test_the_p_value_agrees_with_the_interval_of_few_clusters():
    ask, _, _ = asker(
        study(300, effect=0.2).assign(ward=np.arange(300) % 6), QUICK | {"cluster": "ward"}
    )
    estimate = ask()
    ends = estimate.get_confidence_intervals(1 - estimate.test_stat_significance()["p_value"])
    assert min(np.abs(ends)) < 1e-3
