"""Each method takes training data and returns a function from covariates to effects.

The effects are a table with "mean" and, where the method has intervals, "lower" and "upper".
"""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import torch
from econml.dml import CausalForestDML
from econml.metalearners import XLearner
from lightgbm import LGBMRegressor
from pyro.contrib.cevae import CEVAE
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from stochtree import BCFModel

from tedvae import TEDVAE

IN_R = ("bart", "grf")


def numeric(train):
    """A function that one-hot encodes and standardises covariates as `train` has them."""
    coded = pd.get_dummies(train.x, dtype=float)
    centre, spread = coded.mean(), coded.std().replace(0, 1)

    def encode(x):
        columns = pd.get_dummies(x, dtype=float).reindex(columns=coded.columns, fill_value=0)
        return np.ascontiguousarray((columns - centre) / spread)

    return encode


def propensity_model():
    return LogisticRegressionCV(
        Cs=5, cv=3, scoring="neg_log_loss", l1_ratios=(0,), use_legacy_attributes=False
    )


def table(mean, lower=np.nan, upper=np.nan):
    return pd.DataFrame({"mean": mean, "lower": lower, "upper": upper})


def is_binary(y):
    return y.isin([0, 1]).all()


def tedvae(train, paper=False, **settings):
    build = TEDVAE.paper if paper else TEDVAE
    return build(random_state=0, progress=False, **settings).fit(train.x, train.y, train.t).cate


def constant(train):
    """One effect for everyone: cross-fitted residuals of y on those of t."""
    x = numeric(train)(train.x)
    booster = HistGradientBoostingRegressor(max_depth=3, random_state=0)
    y = train.y - cross_val_predict(booster, x, train.y)
    t = train.t - cross_val_predict(propensity_model(), x, train.t, method="predict_proba")[:, 1]
    effect = t @ y / (t @ t)
    margin = 1.96 * np.linalg.norm(t * (y - effect * t)) / (t @ t)
    return lambda new: table(np.full(len(new), effect), effect - margin, effect + margin)


def x_learner(train):
    encode = numeric(train)
    booster = LGBMRegressor(n_jobs=1, random_state=0, verbose=-1)
    learner = XLearner(models=booster, propensity_model=propensity_model())
    learner.fit(train.y, train.t, X=encode(train.x))
    return lambda new: table(learner.effect(encode(new)))


def causal_forest(train):
    encode = numeric(train)
    forest = CausalForestDML(discrete_treatment=True, random_state=0, n_jobs=1)
    forest.fit(train.y, train.t, X=encode(train.x))

    def predict(new):
        inference = forest.effect_inference(encode(new))
        return table(inference.point_estimate, *inference.conf_int())

    return predict


def bcf(train):
    encode, model = numeric(train), BCFModel()
    model.sample(
        encode(train.x),
        train.t.to_numpy(float),
        train.y.to_numpy(float),
        num_gfr=10,
        num_burnin=100,
        num_mcmc=200,
        general_params={"random_seed": 0, "num_threads": 1},
    )

    def predict(new):
        draws = model.predict(encode(new), np.ones(len(new)), terms="cate")
        return table(draws.mean(1), *np.quantile(draws, [0.025, 0.975], axis=1))

    return predict


def run_in_r(script, train, design, new):
    """Fit and predict in one call of an R script, on the covariates as `design` codes them."""
    with tempfile.TemporaryDirectory() as folder:
        observed = design(train.x).assign(t=train.t.to_numpy(), y=train.y.to_numpy())
        observed.to_csv(f"{folder}/train.csv", index=False)
        design(new).to_csv(f"{folder}/query.csv", index=False)
        subprocess.run(["Rscript", Path(__file__).with_name(script), folder], check=True)
        return pd.read_csv(f"{folder}/effects.csv")


def bart(train):
    """R's dbarts. It predicts while it samples, so all the work is done in the returned call."""
    encode = numeric(train)
    propensity = propensity_model().fit(encode(train.x), train.t)

    def design(x):
        coded = encode(x)
        return pd.DataFrame(coded).add_prefix("x").assign(e=propensity.predict_proba(coded)[:, 1])

    return partial(run_in_r, "bart.R", train, design)


def grf(train):
    """R's causal forest. As with BART, all the work is done in the returned call."""
    encode = numeric(train)
    return partial(run_in_r, "grf.R", train, lambda x: pd.DataFrame(encode(x)).add_prefix("x"))


def cevae(train):
    encode, binary = numeric(train), is_binary(train.y)
    centre, spread = (0, 1) if binary else (train.y.mean(), train.y.std())
    x, t, y = (
        torch.tensor(np.asarray(values), dtype=torch.float32)
        for values in (encode(train.x), train.t, (train.y - centre) / spread)
    )
    pyro.set_rng_seed(0)
    pyro.clear_param_store()
    model = CEVAE(x.shape[1], outcome_dist="bernoulli" if binary else "normal")
    model.fit(x, t, y)

    def predict(new):
        rows = torch.tensor(encode(new), dtype=torch.float32)
        return table(spread * model.ite(rows, batch_size=500).numpy())

    return predict


def runnable(names):
    return [name for name in names if name not in IN_R or shutil.which("Rscript")]


METHODS = {
    "tedvae": tedvae,
    "paper": partial(tedvae, paper=True),
    **{f"no_z_{block}": partial(tedvae, **{f"dim_{block}": 0}) for block in "tcy"},
    **{peer.__name__: peer for peer in (constant, x_learner, causal_forest, bcf, bart, grf, cevae)},
}
