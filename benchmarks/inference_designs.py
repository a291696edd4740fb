"""Small studies for the tests of heterogeneity. Each takes a generator, a row count and a folder.

The first three covariates are the ones that subgroups and projections ask about.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit


class Study(NamedTuple):
    x: pd.DataFrame
    t: np.ndarray
    y: np.ndarray
    effect: float = 0.0  # the average. As a rule's cost, it leaves only heterogeneity to gain from
    design: dict | None = None  # more arguments of `fit`


def simulated(rng, rows, effect, confounding=0.0):
    """`effect` is a function of the six covariates. The noise has a standard deviation of 1."""
    x = rng.normal(size=(rows, 6))
    t = rng.binomial(1, expit(confounding * (0.8 * x[:, 0] + 0.6 * x[:, 3])))
    untreated = x[:, 0] + np.sin(1.5 * x[:, 3]) + 0.5 * x[:, 1] * x[:, 4] + rng.normal(size=rows)
    effects = np.broadcast_to(effect(x), rows)
    return Study(pd.DataFrame(x).add_prefix("x"), t, untreated + t * effects, effects.mean())


def real(rng, rows, table, outcome, covariates, share=0.5):
    """Real covariates and outcomes, and a treatment that is given at random."""
    table = table[[outcome, *covariates.split()]].dropna()
    table = table.iloc[rng.permutation(len(table))[:rows]].reset_index(drop=True)
    y = table.pop(outcome).to_numpy(float)
    return Study(table, rng.permutation(np.arange(len(y)) < share * len(y)).astype(int), y)


# The effect is the same for every row.


def confounded(rng, rows, folder):
    return simulated(rng, rows, lambda x: 1.0, confounding=1.0)


def pure_noise(rng, rows, folder):
    """Nothing predicts the outcome, the small treated arm is noisier, and rows have weights."""
    x, t = pd.DataFrame(rng.normal(size=(rows, 6))).add_prefix("x"), rng.binomial(1, 0.25, rows)
    weights = np.where(x["x1"] > 0, 2.0, 1.0)
    return Study(x, t, t + (1 + t) * rng.normal(size=rows), 1.0, {"weights": weights})


def cluster_trial(rng, rows, folder):
    """Clusters of ten rows are assigned whole, and the first covariate describes the cluster."""
    cluster = np.arange(rows) // 10
    trait, level = rng.normal(size=(2, cluster.max() + 1))[:, cluster]
    x = pd.DataFrame(rng.normal(size=(rows, 4))).add_prefix("x").assign(x0=trait)
    t = rng.permutation(np.arange(cluster.max() + 1) % 2)[cluster]
    y = 0.5 * (trait + level) + x["x1"].to_numpy() + t + rng.normal(size=rows)
    return Study(x, t, y, 1.0, {"cluster": cluster})


def weight_gain(rng, rows, folder):
    """NHEFS."""
    covariates = "age wt71 sex race education smokeintensity smokeyrs exercise active"
    return real(rng, rows, pd.read_csv(folder / "real/NHEFS.csv"), "wt82_71", covariates, 0.3)


def assets(rng, rows, folder):
    """Very skewed money: the 401(k) table."""
    table = pd.read_stata(folder / "real/sipp1991.dta")
    return real(rng, rows, table, "net_tfa", "age inc educ fsize marr twoearn db pira hown")


def deaths(rng, rows, folder):
    """Binary: the right heart catheterisation study."""
    table = pd.read_csv(folder / "real/rhc.csv").assign(died=lambda d: d["dth30"] == "Yes")
    return real(rng, rows, table, "died", "age aps1 meanbp1 sex ca surv2md1 scoma1 dnr1", 0.4)


# The effect varies.


def line(rng, rows, folder):
    return simulated(rng, rows, lambda x: 1 + 0.4 * x[:, 0], confounding=0.7)


def subgroup(rng, rows, folder):
    return simulated(rng, rows, lambda x: 1.3 * ((x[:, 0] > 0) & (x[:, 2] > -0.3)))


def many_small(rng, rows, folder):
    return simulated(rng, rows, lambda x: 1 + 0.2 * x.sum(1))


def odds(rng, rows, folder):
    """Binary, with one odds ratio for all, so the difference in risks follows the risk."""
    x, t = rng.normal(size=(rows, 6)), rng.binomial(1, 0.5, rows)
    risks = expit(-2.8 + x[:, :4] @ [0.9, 0.6, 0.5, 0.5] + 1.7 * np.arange(2)[:, None])
    y = rng.binomial(1, risks[t, np.arange(rows)])
    return Study(pd.DataFrame(x).add_prefix("x"), t, y, np.diff(risks.mean(1))[0])


def weight_gain_by_age(rng, rows, folder):
    """NHEFS, with 6 kg added to the treated who are over 45."""
    study = weight_gain(rng, rows, folder)
    effect = 6.0 * (study.x["age"].to_numpy() > 45)
    return study._replace(y=study.y + study.t * effect, effect=effect.mean())


NULL = {d.__name__: d for d in (confounded, pure_noise, cluster_trial, weight_gain, assets, deaths)}
VARIED = {d.__name__: d for d in (line, subgroup, many_small, odds, weight_gain_by_age)}
