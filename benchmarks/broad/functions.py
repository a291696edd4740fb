"""Random functions of a matrix of standardised inputs. Each result has mean 0 and sd 1."""

import numpy as np


def standardised(values):
    return (values - values.mean(0)) / values.std(0)


def some_columns(x, count, rng):
    return x[:, rng.choice(x.shape[1], min(count, x.shape[1]), replace=False)]


def linear(x, rng):
    return standardised(x @ rng.normal(size=x.shape[1]))


def network(x, rng, activation=np.tanh, layers=(16,)):
    for units in layers:
        weights = rng.normal(0, 1.5 / np.sqrt(x.shape[1]), (x.shape[1], units))
        x = activation(x @ weights + rng.normal(0, 0.7, units))
    return linear(x, rng)


def process(x, rng, length, smoothness=None, features=500):
    """A Gaussian-process draw by random features: Matern, or squared-exponential by default."""
    lengths = length * rng.lognormal(0, 0.4, (x.shape[1], 1))
    frequencies = rng.normal(size=(x.shape[1], features)) / lengths
    if smoothness:  # a Matern kernel's spectrum is Student's t
        frequencies /= np.sqrt(rng.chisquare(2 * smoothness, features) / (2 * smoothness))
    return linear(np.cos(x @ frequencies + rng.uniform(0, 2 * np.pi, features)), rng)


def trees(x, rng, count, depth):
    """A sum of trees, each node cut at a random central quantile of a random column."""

    def grow(rows, levels):
        if not levels or len(rows) < 2:
            return rng.normal(size=1).repeat(len(rows))
        column = rows[:, rng.integers(rows.shape[1])]
        left = column <= np.quantile(column, rng.uniform(0.25, 0.75))
        values = np.empty(len(rows))
        values[left], values[~left] = grow(rows[left], levels - 1), grow(rows[~left], levels - 1)
        return values

    return standardised(sum(grow(x, depth) for _ in range(count)))
