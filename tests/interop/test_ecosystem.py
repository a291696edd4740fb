"""Against the real libraries."""

import dask.dataframe
import joblib
import numpy as np
import pytest
import sklearn
from conftest import fit_study, quick, study
from dask.distributed import Client
from dowhy import CausalModel
from econml.cate_interpreter import SingleTreeCateInterpreter
from econml.validate import DRTester
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV

from tedvae import NotFittedError, priors
from tedvae.interop.econml import EconML

NUMERIC = ["age", "score", "sex"]
GRID = {"dim_y": [0, 8], "dim_c": [0]}  # without either block, the effect is a constant


def test_clone_copies_the_settings_and_not_the_fit():
    fit = fit_study(quick(prior_c=priors.Mixture(2)), study())
    clone = sklearn.clone(fit)
    assert clone.get_params() == fit.get_params()
    with pytest.raises(NotFittedError):
        clone.cate()


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_picks_the_better_setting(table, routing):
    search = GridSearchCV(quick(), GRID, cv=2, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            search.fit(table[NUMERIC], table.y, treatment=table.t)
        else:
            search.fit(table, table.y, treatment="t", covariates=NUMERIC)
    assert search.best_params_["dim_y"] == 8 and search.best_score_ > 0.05


def test_econml_validates_and_interprets_a_fit(table):
    new = study(1000, seed=1)
    estimator = EconML(fit_study(quick(), table, covariates=NUMERIC))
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


def test_dowhy_estimates_and_refutes(table):
    table = table.assign(y=table.y + table.t * (table.age - 50) / 10)  # the treated gain more
    model = CausalModel(table, "t", "y", common_causes=NUMERIC)
    estimand = model.identify_effect(proceed_when_unidentifiable=True)
    options = {
        "method_name": "backdoor.tedvae.interop.dowhy.TEDVAEEstimator",
        "method_params": {
            "init_params": {"settings": {"members": 2, "steps": 5, "random_state": 0}}
        },
    }
    estimate = model.estimate_effect(estimand, **options)
    lower, upper = estimate.get_confidence_intervals()
    assert lower < 2 < upper and upper - lower < 0.5
    assert (
        model.estimate_effect(estimand, target_units="att", **options).value > estimate.value + 0.25
    )
    refutation = model.refute_estimate(
        estimand,
        estimate,
        "placebo_treatment_refuter",
        placebo_type="permute",
        num_simulations=3,
        random_state=0,
    )
    assert abs(refutation.new_effect) < 0.3


def test_folds_searches_and_scoring_run_on_a_dask_cluster(table):
    fit = fit_study(quick(), table)
    options = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(**options), joblib.parallel_config("dask"):
        folded = fit.elpd(folds=2, n_jobs=2)
        search = GridSearchCV(quick(), GRID, cv=2, n_jobs=2, refit=False, error_score="raise")
        search.fit(table, table.y, treatment="t", covariates=NUMERIC)
        scored = fit.cate(dask.dataframe.from_pandas(table, npartitions=3)).compute()
    assert folded.total == pytest.approx(fit.elpd(folds=2).total, rel=1e-3)
    assert search.best_params_["dim_y"] == 8
    assert_frame_equal(scored, fit.cate(table), atol=1e-4)
