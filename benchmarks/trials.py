"""Randomised trials: the ATE's interval, against that of regression adjustment.

Run `python -m benchmarks.trials`. Every design has a true average effect of `EFFECT`, or as stated.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit, ndtr, stdtrit

from benchmarks import harness
from tedvae import TEDVAE

EFFECT = 0.5


class Trial(NamedTuple):
    table: pd.DataFrame
    options: dict  # of `fit`
    truth: float = EFFECT


def covariates(rng, rows, count):
    x = rng.normal(size=(count, rows))
    return x, pd.DataFrame(x.T).add_prefix("x")


def simple(rng, rows, count, chance, prognosis, varying=lambda x: 0, noise=None):
    x, table = covariates(rng, rows, count)
    t, noise = rng.binomial(1, chance, rows), rng.normal(size=rows) if noise is None else noise
    return Trial(
        table.assign(t=t, y=prognosis(x) + t * (EFFECT + varying(x)) + noise),
        {"propensity": chance},
    )


def linear(rng):
    """Regression adjustment is exactly right, and every covariate matters."""
    return simple(rng, 500, 5, 0.5, lambda x: [0.8, 0.6, 0.4, 0.3, 0.2] @ x)


def small(rng):
    return simple(rng, 100, 8, 0.5, lambda x: 0.9 * x[0] + 0.4 * x[1])


def curved(rng):
    return simple(
        rng, 600, 6, 0.5, lambda x: x[0] + np.abs(x[1]) + 0.7 * x[2] * x[3], lambda x: 0.6 * x[0]
    )


def uneven(rng):
    """One in five is treated, and the noise is skewed."""
    return simple(
        rng,
        600,
        6,
        0.2,
        lambda x: 0.7 * x[0] + 0.5 * (x[1] > 0),
        lambda x: 0.4 * x[2],
        rng.gamma(2, 0.7, 600),
    )


def binary(rng):
    x, table = covariates(rng, 600, 6)
    t = rng.binomial(1, 0.5, 600)
    y = 1 * (rng.normal(size=600) < -0.5 + 0.8 * x[0] + 0.6 * x[1] + 0.5 * t)
    return Trial(table.assign(t=t, y=y), {"propensity": 0.5}, 0.5 - ndtr(-0.5 / 2**0.5))


def in_blocks(rng, strata, chances):
    """Exactly each stratum's share is treated."""
    x, table = covariates(rng, 30 * strata, 4)
    stratum, p = np.repeat(np.arange(strata), 30), np.repeat(np.resize(chances, strata), 30)
    t = 1 * (rng.permuted(np.tile(np.arange(30), (strata, 1)), axis=1).ravel() < (30 * p).round())
    y = rng.normal(0, 0.7, strata)[stratum] + p + 0.7 * x[0] + 0.3 * x[1] + t * EFFECT
    table = table.assign(
        stratum=[f"s{k}" for k in stratum], p=p, t=t, y=y + rng.normal(size=len(t))
    )
    return Trial(table, {"propensity": "p"})


def stratified(rng):
    return in_blocks(rng, 16, [0.5])


def stratified_unevenly(rng):
    return in_blocks(rng, 12, [1 / 3, 1 / 2, 2 / 3])


def in_clusters(rng, clusters, mean_size):
    site = np.repeat(
        np.arange(clusters), 2 + rng.poisson(rng.gamma(4, (mean_size - 2) / 4, clusters))
    )
    x, table = covariates(rng, len(site), 4)
    level, t = rng.normal(size=clusters)[site], rng.permutation(np.arange(clusters) % 2)[site]
    y = (
        0.4 * level
        + 0.8 * x[0]
        + expit(3 * x[1])
        + t * EFFECT
        + rng.normal(0, 0.35, clusters)[site]
    )
    table = table.assign(level=level, site=site, t=t, y=y + rng.normal(size=len(t)))
    return Trial(table, {"propensity": 0.5, "cluster": "site"})


def clustered(rng):
    return in_clusters(rng, 50, 15)


def few_clusters(rng):
    return in_clusters(rng, 16, 30)


DESIGNS = {
    design.__name__: design
    for design in (
        linear,
        small,
        curved,
        uneven,
        binary,
        stratified,
        stratified_unevenly,
        clustered,
        few_clusters,
    )
}


def tedvae(trial):
    model = TEDVAE(random_state=0, progress=False)
    average = model.fit(trial.table, "y", "t", covariates="all", **trial.options).ate()
    return average.lower, average.upper


def regression(trial):
    """Least squares on the treatment, the covariates and any strata. Errors are HC2, or with
    clusters CR1, on Student's t."""
    table = trial.table
    x = pd.get_dummies(
        table.drop(columns=["y", "p", "site"], errors="ignore"), drop_first=True, dtype=float
    )
    errors = (
        {"cov_type": "cluster", "cov_kwds": {"groups": table.site}}
        if "site" in table
        else {"cov_type": "HC2"}
    )
    return tuple(sm.OLS(table.y, sm.add_constant(x)).fit(use_t=True, **errors).conf_int().loc["t"])


def regression_cr2(trial):
    """With clusters, CR1 is too narrow. These are Bell and McCaffrey's errors and freedom."""
    table = trial.table
    x = sm.add_constant(table.drop(columns=["y", "site"]))
    design, inverse = x.to_numpy(), np.linalg.pinv(x)
    own, leaves = inverse[x.columns.get_loc("t")], np.eye(len(x)) - design @ inverse
    parts = []
    for rows in table.groupby("site").indices.values():
        values, vectors = np.linalg.eigh(leaves[np.ix_(rows, rows)])
        parts.append(leaves[:, rows] @ (vectors / values**0.5 @ vectors.T @ own[rows]))
    parts, y = np.array(parts), table.y.to_numpy()
    gram = parts @ parts.T
    margin = stdtrit(gram.trace() ** 2 / (gram**2).sum(), 0.975) * np.linalg.norm(parts @ y)
    return own @ y - margin, own @ y + margin


METHODS = {"tedvae": tedvae, "regression": regression, "regression_cr2": regression_cr2}


def evaluate(design, seed, method):
    trial = DESIGNS[design](np.random.default_rng([seed, [*DESIGNS].index(design)]))
    lower, upper = METHODS[method](trial)
    return {"error": (lower + upper) / 2 - trial.truth, "width": upper - lower}


def summary(results):
    results = results.assign(
        covered=results.error.abs() <= results.width / 2, square=results.error**2
    )
    means = results.groupby(["design", "method"], sort=False)[["covered", "width", "square"]].mean()
    own, other = (means.xs(method, level="method") for method in ("tedvae", "regression"))
    table = {
        "coverage": own.covered,
        "regression's coverage": other.covered,
        "width / regression's": own.width / other.width,
        "RMS error / regression's": (own.square / other.square) ** 0.5,
        "seeds": results.groupby("design").seed.nunique(),
    }
    if "regression_cr2" in {*results.method}:
        exact = means.xs("regression_cr2", level="method")
        table |= {"CR2's coverage": exact.covered, "width / CR2's": own.width / exact.width}
    return pd.DataFrame(table, own.index).round(3).reset_index()


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=[*DESIGNS])
    parser.add_argument("--seeds", type=int, default=40, help="seeds for each design")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--workers", type=int, default=1, help="processes to run jobs in")
    options = parser.parse_args()

    keys = [
        {"design": design, "seed": seed, "method": method}
        for seed in range(options.first, options.first + options.seeds)
        for design in options.designs
        for method in METHODS
        if method != "regression_cr2" or "cluster" in design
    ]
    results = harness.run(options.out / "trials.csv", evaluate, keys, options.workers)
    print(harness.markdown(summary(pd.DataFrame(keys).merge(results))))


if __name__ == "__main__":
    main()
