"""Small studies with a hidden confounder, whose true effect is 1."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tedvae import TEDVAE

PROXIES = ["w0", "w1", "w2", "w3"]


def study(rows=1500, seed=0, noise=1.2, shape=np.positive, modifies=0.0):
    """Adjusting for the proxies as they are gives about 1.5."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=rows)
    h = shape(0.3 * age + 0.95 * rng.normal(size=rows))
    h = (h - h.mean()) / h.std()
    table = pd.DataFrame(h[:, None] + noise * rng.normal(size=(rows, 4)), columns=PROXIES)
    t = rng.binomial(1, expit(1.3 * h))
    y = 1.6 * h + 0.5 * age + t * (1 + modifies * h) + rng.normal(size=rows)
    return table.assign(age=age, h=h, t=t, y=y)


def fitted(table, settings=None, **options):
    options = {"covariates": ["age"], "proxies": {"frailty": PROXIES}} | options
    return TEDVAE(random_state=0, progress=False, **settings or {}).fit(table, "y", "t", **options)


def holds(estimate, truth, width):
    """Within three standard errors, of an interval that is no wider than `width`."""
    return abs(estimate.mean - truth) < 3 * estimate.sd and estimate.upper - estimate.lower < width
