"""Exposures, trials and limits: the ATE's error and coverage, and the error of ignoring them.

Run `python -m benchmarks.counts`.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import harness
from tedvae import TEDVAE, likelihoods

ROWS = 1000

# The likelihood; the mean at a location; a draw given that and a size n; and a naive outcome.
DESIGNS = {
    "exposure": (
        likelihoods.NegativeBinomial(exposure="n"),
        np.exp,
        lambda rng, eta, n: rng.negative_binomial(2, 2 / (2 + n * np.exp(eta))),
        lambda table: table.y / table.n,
    ),
    "trials": (
        likelihoods.Binomial(trials="trials"),
        expit,
        lambda rng, eta, n: rng.binomial(np.ceil(n).astype(int), expit(eta)),
        lambda table: table.y / table.trials,
    ),
    "top_code": (
        likelihoods.Censored(upper=0.8),
        lambda eta: eta,
        lambda rng, eta, n: rng.normal(eta).clip(max=0.8),
        lambda table: table.y,
    ),
    "detection": (
        likelihoods.Censored(likelihoods.LogNormal(), lower=1.0),
        np.exp,
        lambda rng, eta, n: (y := rng.lognormal(eta - 0.18, 0.6)) * (y > 1),
        lambda table: table.y,
    ),
}


def locations(x):
    control = 0.5 * x[0] + 0.3 * np.abs(x[1]) - 0.3
    return control, control + 0.4 + 0.25 * np.tanh(x[2])


def evaluate(design, seed):
    likelihood, mean, draw, naive = DESIGNS[design]
    rng = np.random.default_rng([seed, [*DESIGNS].index(design)])
    x = rng.normal(size=(5, ROWS))
    t = rng.binomial(1, expit(0.7 * x[0]))
    n = rng.lognormal(0.5 * t + 0.3 * x[0], 1.2)
    covariates = pd.DataFrame(x.T).add_prefix("x")
    y = draw(rng, np.choose(t, locations(x)), n)
    table = covariates.assign(t=t, y=y, n=n, trials=np.ceil(n))
    truth = np.diff(mean(np.array(locations(rng.normal(size=(3, 10**6))))).mean(1))[0]

    model = TEDVAE(likelihood=likelihood, random_state=0, progress=False)
    average = model.fit(table, "y", "t", covariates=[*covariates]).ate()
    plain = TEDVAE(random_state=0, progress=False).fit(covariates, naive(table), t).ate()
    return {
        f"{name}{figure}": value
        for name, one in (("", average), ("naive_", plain))
        for figure, value in {
            "error": one.mean / truth - 1,
            "width": (one.upper - one.lower) / truth,
            "covered": int(one.lower <= truth <= one.upper),
        }.items()
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="seeds for each design")
    options = parser.parse_args()
    keys = [{"design": name, "seed": seed} for seed in range(options.seeds) for name in DESIGNS]
    results = harness.run(options.out / "counts.csv", evaluate, keys, workers=1)
    means = results.drop(columns="seed").groupby("design", sort=False).mean()
    print(harness.markdown(means.round(2).reset_index()))


if __name__ == "__main__":
    main()
