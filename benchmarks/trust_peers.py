"""Peers for the average effect. Each takes a study, and gives an estimate and its 95% bounds."""

import lightgbm
import numpy as np
import pandas as pd
from scipy import stats

FOLDS = 5
LEAST_CHANCE = 0.01
BOOSTING = {
    "learning_rate": 0.1,
    "num_leaves": 6,
    "min_data_in_leaf": 10,
    # LightGBM's defaults would not split on levels of a few rows each.
    "min_data_per_group": 5,
    "cat_smooth": 1,
    "num_threads": 1,
    "seed": 0,
    "verbose": -1,
}


def cross_fitted(objective, x, target, weights, folds, usable):
    """Predictions for every row, from the `usable` rows of the other folds."""
    rows = lightgbm.Dataset(x[usable], target[usable], weight=weights[usable], params=BOOSTING)
    own = folds[usable]
    boosters = lightgbm.cv(
        BOOSTING | {"objective": objective},
        rows,
        num_boost_round=500,
        folds=[(np.flatnonzero(own != k), np.flatnonzero(own == k)) for k in range(FOLDS)],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
        return_cvbooster=True,
    )["cvbooster"]
    return np.array(boosters.predict(x, num_threads=1))[folds, np.arange(len(x))]


def features_and_folds(study, clusters):
    """A cluster within which the treatment varies is a covariate; any other is held out whole."""
    table, rng = study.table, np.random.default_rng(0)
    x = table[study.covariates]
    varies = table["t"].groupby(clusters).nunique().max() > 1
    if varies:
        x = x.assign(cluster=clusters.astype(str))
    levels = [*x.select_dtypes(exclude="number"), *study.codes]
    units = np.arange(len(x)) if varies else clusters
    # Dealing the units out arm by arm gives every fold both arms.
    arms = table["t"].groupby(units).first()
    order = np.lexsort((rng.random(len(arms)), arms))
    return x.astype(dict.fromkeys(levels, "category")), (order.argsort() % FOLDS)[units]


def aipw(study):
    """Cross-fitted augmented inverse propensity weighting, with cluster-robust errors."""
    table = study.table
    t, y = table["t"].to_numpy(), table["y"].to_numpy(float)
    weights = table[study.weights].to_numpy(float) if study.weights else np.ones(len(t))
    weights = weights / weights.mean()
    clusters = pd.factorize(table[study.cluster])[0] if study.cluster else np.arange(len(t))
    x, folds = features_and_folds(study, clusters)
    seen = ~np.isnan(y)
    objective = "binary" if np.isin(y[seen], (0, 1)).all() else "regression"
    propensity = cross_fitted("binary", x, t, weights, folds, np.full(len(t), True))

    def pseudo_outcomes(arm, chance):
        if not seen[arm].all():
            chance = chance * cross_fitted("binary", x, seen.astype(int), weights, folds, arm)
        expected = cross_fitted(objective, x, y, weights, folds, arm & seen)
        return expected + np.where(arm & seen, y - expected, 0) / chance.clip(LEAST_CHANCE)

    scores = pseudo_outcomes(t == 1, propensity) - pseudo_outcomes(t == 0, 1 - propensity)
    mean = np.average(scores, weights=weights)
    influence = np.bincount(clusters, weights * (scores - mean)) / len(t)
    freedom = len(influence) - 1
    margin = stats.t.ppf(0.975, freedom) * np.sqrt(influence @ influence * (1 + 1 / freedom))
    return mean, mean - margin, mean + margin


def least_squares(study):
    """Adjusting for everything. In the weak-confounder sweep, this is the true model."""
    design = study.table[["t", *study.covariates]].assign(intercept=1).to_numpy(float)
    coefficients, (squares,), rank, _ = np.linalg.lstsq(design, study.table["y"].to_numpy())
    freedom = len(design) - rank
    error = np.sqrt(squares / freedom * np.linalg.inv(design.T @ design)[0, 0])
    return coefficients[0], *stats.t.interval(0.95, freedom, coefficients[0], error)
