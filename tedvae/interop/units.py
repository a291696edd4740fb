"""Effects for units of which only some covariates are given, as DoWhy's target units are."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from tedvae.data.cells import DataError, listed
from tedvae.estimator import TEDVAE


def effects_given(
    fit: TEDVAE, units: pd.DataFrame, training: pd.DataFrame, **pair: Any
) -> pd.DataFrame:
    """The mean and sd of each unit's effect.

    The covariates that `units` lacks are averaged over the training rows most like each unit, and
    not over all rows, because they may depend on those that it has.
    """
    names = fit.state.schema.needed(units)
    given = [name for name in names if name in units]
    if len(given) == len(names):
        return fit.cate(units, **pair)[["mean", "sd"]]
    if not given:
        raise DataError(f"The target units have none of the covariates {listed(names)}.")
    training = training.sample(frac=1, random_state=0)  # so that ties do not follow its order
    both = pd.get_dummies(pd.concat([training[given], units[given]]), dtype=float)
    both = both.apply(pd.to_numeric).astype(float)
    points = ((both - both.mean()) / both.std()).fillna(0).to_numpy()
    count = min(math.isqrt(len(training)), 100)
    _, near = KDTree(points[: len(training)]).query(points[len(training) :], count)
    rows = training.iloc[near.ravel()].reset_index(drop=True)
    rows[given] = units[given].iloc[np.arange(len(units)).repeat(count)].reset_index(drop=True)
    effects = fit.cate(rows, **pair)
    means, sds = (effects[name].to_numpy().reshape(near.shape) for name in ("mean", "sd"))
    weights = fit.state.schema.weights
    share = (rows[weights].to_numpy(float) if weights else np.ones(len(rows))).reshape(near.shape)
    share = share / share.sum(1, keepdims=True)
    mean = (share * means).sum(1)
    sampling = np.square(share * (means - mean[:, None])).sum(1)
    sd = np.sqrt((share * sds).sum(1) ** 2 + sampling)
    return pd.DataFrame({"mean": mean, "sd": sd}, units.index)
