"""Against the real scikit-learn."""

import pytest
import sklearn
from conftest import fit_study, quick, study
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tedvae import NotFittedError, priors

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


def test_a_pipeline_routes_the_arguments_of_fit_and_score():
    table = study(300).assign(site=lambda table: table.index % 3)
    x, options = (
        table[[*NUMERIC, "site"]],
        {"categorical": ["site"], "roles": {"age": "confounder"}},
    )
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), quick())
        pipeline.fit(x, table.y, treatment=table.t, **options)
        score = pipeline.score(x, table.y, treatment=table.t)
        with pytest.raises(ValueError, match="sample_weight"):  # not dropped in silence
            pipeline.score(x, table.y, treatment=table.t, sample_weight=table.age)
    fit = pipeline[-1]
    assert score == fit.score(x, table.y, table.t)
    assert fit.columns().loc["site", "levels"] == 3
    assert fit.state.schema.roles == options["roles"]
