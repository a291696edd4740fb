"""Against a real Dask cluster."""

import dask.dataframe
import joblib
import pytest
from conftest import fit_study, quick
from dask.distributed import Client
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV

NUMERIC = ["age", "score", "sex"]
GRID = {"dim_y": [0, 8], "dim_c": [0]}  # without either block, the effect is a constant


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
