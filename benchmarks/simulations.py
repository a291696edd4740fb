"""Hard cases that IHDP and ACIC do not cover. The covariates are the causes themselves."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tedvae.datasets import Dataset
from tedvae.datasets.simulators import assign

TRAIN_ROWS = {
    "no_effect": 1000,
    "constant_effect": 1000,
    "weak_confounders": 1000,
    "few_treated": 2000,
    "few_rows": 200,
    "many_covariates": 1000,
    "heavy_tails": 1000,
    "rare_outcome": 3000,
}
TEST_ROWS = 500


def covariates(rows, columns, rng):
    """Neighbours correlate at 0.3, and every fourth column is binary."""
    x = rng.normal(size=(rows, columns))
    for j in range(1, columns):
        x[:, j] = 0.3 * x[:, j - 1] + np.sqrt(1 - 0.3**2) * x[:, j]
    x[:, 3::4] = x[:, 3::4] > 0.3
    return x


def simulate(name, rows, seed, columns=None):
    """One process of thresholds, waves and products; `name` picks what is made hard."""
    rng = np.random.default_rng(seed)
    columns = columns or {"many_covariates": 500, "weak_confounders": 60}.get(name, 20)
    x = covariates(rows, columns, rng)
    logit = 0.7 * x[:, 0] - 0.5 * x[:, 1] + 0.6 * (x[:, 2] > 0) + 0.6 * x[:, 8]
    baseline = x[:, 0] + np.sin(1.5 * x[:, 1]) + (x[:, 2] > 0.5) + x[:, 3]
    baseline += 0.5 * x[:, 4] * x[:, 5] + 0.5 * np.abs(x[:, 6])
    effect = 1 + 0.7 * np.tanh(2 * x[:, 0]) + (x[:, 4] > 0) - 0.5 * x[:, 7]
    noise = rng.normal(size=rows)

    if name in ("no_effect", "constant_effect"):
        effect = np.full(rows, float(name == "constant_effect"))
    elif name == "weak_confounders":
        weak = x[:, 10:] @ rng.choice([-1, 1], columns - 10)
        logit, baseline = 0.5 * logit + 0.12 * weak, baseline + 0.12 * weak
    elif name == "heavy_tails":
        noise = rng.standard_t(2.5, rows)
        x[:, 0::4] = np.sinh(1.5 * x[:, 0::4])

    t = assign(logit, 0.05 if name == "few_treated" else 0.4, rng)
    if name == "rare_outcome":
        untreated, treated = (expit(0.6 * (baseline + arm * effect) - 4.8) for arm in (0, 1))
        y, effect = rng.binomial(1, np.where(t, treated, untreated)), treated - untreated
    else:
        y = baseline + t * effect + noise
    return Dataset.from_arrays(pd.DataFrame(x).add_prefix("x"), t, y, effect)
