"""The simulated half. Each kind takes a number of rows and a generator, and gives a Dataset."""

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

from benchmarks.broad.functions import linear, network, process, some_columns, standardised, trees
from tedvae.datasets import Dataset
from tedvae.datasets.simulators import assign


def observe(x, t, untreated, effect, rng, noise=1.0):
    effect = np.zeros(len(t)) + effect
    y = untreated + t * effect + noise * rng.normal(size=len(t))
    return Dataset.from_arrays(pd.DataFrame(x).add_prefix("x"), t, y, effect)


def correlated(rows, width, rng, neighbours=0.5):
    """Standard normal columns whose correlation falls geometrically with their distance."""
    distance = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
    return rng.normal(size=(rows, width)) @ np.linalg.cholesky(neighbours**distance).T


def as_recorded(z):
    """Every third column becomes binary, and every third skewed."""
    x = z.copy()
    x[:, 1::3] = z[:, 1::3] > 0.3
    x[:, 2::3] = np.exp(0.6 * z[:, 2::3])
    return x


def confounded(prognosis, x, rng, strength=1.0, share=0.5):
    """A treatment that follows the prognosis and, as strongly, three other covariates."""
    score = standardised(standardised(prognosis) + linear(some_columns(x, 3, rng), rng))
    return assign(strength * score, share, rng)


def friedman(x):
    x0, x1, x2, x3, x4 = x.T[:5]
    return 10 * np.sin(np.pi * x0 * x1) + 20 * (x2 - 0.5) ** 2 + 10 * x3 + 5 * x4


def relu(values):
    return np.maximum(values, 0)


def nie_wager_a_faint(rows, rng):
    """Nie and Wager 2021, setup A: hard nuisances, and an effect whose sd is 0.2 of the noise."""
    x = rng.uniform(size=(rows, 6))
    t = rng.binomial(1, np.sin(np.pi * x[:, 0] * x[:, 1]).clip(0.1, 0.9))
    effect = (x[:, 0] + x[:, 1]) / 2
    return observe(x, t, friedman(x) / 10 - effect / 2, effect, rng)


def nie_wager_c_constant(rows, rng):
    """Nie and Wager 2021, setup C: strong confounding."""
    x = rng.normal(size=(rows, 12))
    t = rng.binomial(1, expit(-x[:, 1] - x[:, 2]))
    return observe(x, t, 2 * np.logaddexp(0, x[:, :3].sum(1)) - 0.5, 1, rng)


def hahn_small(rows, rng):
    """After Hahn, Murray and Carvalho 2020: the treatment follows a nonlinear prognosis."""
    x1, x2, x3 = rng.normal(size=(3, rows))
    binary, level = rng.binomial(1, 0.5, rows), rng.integers(3, size=rows)
    untreated = -6 + np.array([2, -1, -4])[level] + 6 * np.abs(x3 - 1)
    chance = 0.8 * norm.cdf(3 * untreated / untreated.std() - x1 / 2) + 0.05
    t = rng.binomial(1, chance + rng.uniform(size=rows) / 10)
    x = np.column_stack([x1, x2, x3, binary, level])
    return observe(x, t, untreated, 1 + 2 * x2 * binary, rng)


def tanh_network_rare(rows, rng):
    """5% are treated."""
    x = correlated(rows, 10, rng)
    untreated, effect = 1.5 * network(x, rng), 1 + 0.8 * network(some_columns(x, 3, rng), rng)
    return observe(x, confounded(untreated, x, rng, 0.7, share=0.05), untreated, effect, rng)


def smooth_process(rows, rng):
    x = rng.normal(size=(rows, 15))
    untreated, effect = 2 * process(x[:, :6], rng, 2.5), 0.5 + 0.7 * process(x[:, 4:8], rng, 2)
    return observe(x, confounded(untreated, x, rng), untreated, effect, rng)


def shallow_trees(rows, rng):
    """Overlap is weak."""
    x = as_recorded(correlated(rows, 30, rng))
    untreated = 1.5 * trees(x[:, :12], rng, count=15, depth=2)
    effect = 1 + 0.7 * trees(x[:, 8:16], rng, count=3, depth=2)
    return observe(x, confounded(untreated, x, rng, 2), untreated, effect, rng)


def wide_mixture_null(rows, rng):
    """A dense linear part, a network and trees, under heavy-tailed noise."""
    x = correlated(rows, 100, rng)
    untreated = linear(x[:, :40], rng) + network(some_columns(x, 5, rng), rng)
    untreated += trees(some_columns(x, 6, rng), rng, count=4, depth=2)
    noise = np.sqrt(4 / rng.chisquare(4, rows))
    return observe(x, confounded(untreated, x, rng), untreated, 0, rng, noise)


def nie_wager_d(rows, rng):
    """Nie and Wager 2021, setup D: the two arms are unrelated."""
    x = rng.normal(size=(rows, 12))
    t = rng.binomial(1, 1 / (1 + np.exp(-x[:, 0]) + np.exp(-x[:, 1])))
    treated, untreated = relu(x[:, :3].sum(1)), relu(x[:, 3:5].sum(1))
    return observe(x, t, untreated, treated - untreated, rng)


def friedman_constant(rows, rng):
    """Friedman's 1991 surface as the prognosis. Overlap is weak."""
    x = rng.uniform(size=(rows, 10))
    untreated = friedman(x) / 2.5
    return observe(x, confounded(untreated, x, rng, 2), untreated, 1, rng)


def wager_athey_small(rows, rng):
    """Wager and Athey 2018: a trial whose effect is a product of two soft steps."""
    x = rng.uniform(size=(rows, 5))
    effect = (1 + expit(20 * (x[:, :2] - 1 / 3))).prod(1)
    return observe(x, rng.binomial(1, 0.5, rows), -effect / 2, effect, rng)


def rough_process_rare(rows, rng):
    """5% are treated."""
    x = rng.uniform(-1.7, 1.7, (rows, 8))
    untreated = 1.5 * process(x[:, :5], rng, 3, smoothness=1.5)
    effect = 1 + 0.8 * process(x[:, 3:6], rng, 3, smoothness=1.5)
    return observe(x, confounded(untreated, x, rng, 0.7, share=0.05), untreated, effect, rng)


def relu_network_large(rows, rng):
    x = as_recorded(correlated(rows, 15, rng))
    z = standardised(x)
    untreated = 2 * network(z[:, :10], rng, relu, layers=(24, 24))
    effect = 0.5 + 0.7 * network(z[:, 7:12], rng, relu, layers=(12, 12))
    return observe(x, confounded(untreated, z, rng), untreated, effect, rng)


def deep_trees_faint(rows, rng):
    x = correlated(rows, 25, rng, neighbours=0.3)
    untreated = 1.5 * trees(x[:, :8], rng, count=3, depth=4)
    effect = 0.5 + 0.2 * trees(x[:, 5:10], rng, count=1, depth=3)
    return observe(x, confounded(untreated, x, rng), untreated, effect, rng)


def wide_factors_null(rows, rng):
    """Columns share five factors. A linear part and a process, under noise of varying size."""
    shared = rng.normal(size=(rows, 5)) @ rng.normal(0, 0.4, (5, 80))
    x = as_recorded(standardised(shared + rng.normal(size=(rows, 80))))
    z = standardised(x)
    untreated = linear(z[:, :20], rng) + 1.4 * process(z[:, 18:30:3], rng, 2, smoothness=2.5)
    noise = np.exp(0.4 * z[:, 0])
    return observe(x, confounded(untreated, z, rng), untreated, 0, rng, noise)


# Each kind with its training rows.
TUNING = {
    nie_wager_a_faint: 1000,
    nie_wager_c_constant: 1000,
    hahn_small: 200,
    tanh_network_rare: 2000,
    smooth_process: 5000,
    shallow_trees: 1500,
    wide_mixture_null: 1000,
}
UNSEEN = {
    nie_wager_d: 1000,
    friedman_constant: 1000,
    wager_athey_small: 200,
    rough_process_rare: 2000,
    relu_network_large: 20_000,
    deep_trees_faint: 1500,
    wide_factors_null: 1000,
}
