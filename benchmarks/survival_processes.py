"""Times to an event whose true effects are known.

Each process draws, for covariates x, the chance of treatment, a function from an arm to event
times, and one from an arm to censoring times. True effects are means over quantiles of the times.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import beta, norm, poisson


class Process(NamedTuple):
    chance: np.ndarray
    quantile: object  # (arm, share) to each row's time of the event
    censoring: object  # the same, of censoring
    horizon: float


def weibull(u, log_rate, shape=1.0):
    return (-np.log1p(-u) * np.exp(-log_rate)) ** (1 / shape)


def cured(u, share, time):
    """`time` takes a share of those who are not cured."""
    return np.where(u < 1 - share, time((u / (1 - share)).clip(max=1 - 1e-12)), np.inf)


# Those on which the design was chosen.


def tuning_proportional(x):
    return Process(
        expit(0.6 * x[0] - 0.4 * x[1]),
        lambda a, u: weibull(u, -0.5 + 0.5 * x[0] + 0.4 * x[2] + a * (-0.5 + 0.5 * x[1]), 1.3),
        lambda a, u: weibull(u, -1.5 + 0.4 * x[0]),
        2.0,
    )


def tuning_crossing(x):
    return Process(
        expit(0.5 * x[0]),
        lambda a, u: weibull(
            u, -0.4 + 0.4 * x[0] + 0.5 * a * x[2], 1.8 - a * (0.7 + 0.5 * (x[1] > 0))
        ),
        lambda a, u: 6 * u,
        2.5,
    )


def tuning_cure(x):
    return Process(
        expit(0.5 * x[1]),
        lambda a, u: cured(
            u,
            expit(-0.8 + 0.7 * x[0] + a * (0.5 + x[2])),
            lambda v: weibull(v, 0.6 * x[1] - 0.5 * a * x[3], 1.5),
        ),
        lambda a, u: weibull(u, -2 + 0.5 * a),
        4.0,
    )


def tuning_accelerated(x):
    return Process(
        expit(0.7 * x[0]),
        lambda a, u: np.exp(
            0.6 * np.sin(2 * x[0]) + 0.4 * x[1] + a * 0.6 * (x[2] > 0) + 0.4 * norm.ppf(u)
        ),
        lambda a, u: weibull(u, -0.9 + 0.5 * x[1] + 0.4 * a),
        2.5,
    )


# Those on which it is judged.


def proportional(x):
    rate = -1 + 0.4 * x[0] + 0.3 * x[1] ** 2 - 0.4 * (x[2] > 0.5)
    return Process(
        expit(-0.3 + 0.5 * x[0] + 0.4 * x[2]),
        lambda a, u: weibull(u, rate + a * (-0.3 - 0.4 * x[0] + 0.4 * (x[3] > 0)), 0.9),
        lambda a, u: 8 * u,
        3.0,
    )


def crossing(x):
    """Surgery: an early hazard that grows with x0, and a later benefit that grows with x1."""

    def quantile(a, u):
        early = np.exp(-1.2 + 0.3 * x[2] + a * (1 + 0.5 * x[0]))
        late = np.exp(-1 + 0.4 * x[2] - a * (0.9 + 0.6 * np.tanh(x[1])))
        spent = -np.log1p(-u)
        return np.where(spent < early / 2, spent / early, 0.5 + (spent - early / 2) / late)

    return Process(
        expit(0.6 * x[2] - 0.3 * x[0]), quantile, lambda a, u: weibull(u, -2.2 + 0.3 * x[2]), 5.0
    )


def cured_share(x):
    def quantile(a, u):
        share = expit(-0.5 - 0.6 * x[0] + 0.4 * x[1] * x[2] + a * 1.2 * (x[1] > -0.3))
        return cured(u, share, lambda v: np.exp(-0.4 * x[3] + 0.3 * a + 0.7 * norm.ppf(v)))

    return Process(expit(0.5 * x[0] + 0.3 * x[3]), quantile, lambda a, u: 2 + 8 * u, 6.0)


def heavy_censoring(x):
    """Sicker rows and treated ones leave sooner."""
    return Process(
        expit(0.4 * x[0] - 0.4 * x[3]),
        lambda a, u: weibull(u, -1 + 0.6 * x[0] + 0.3 * np.abs(x[1]) - a * (0.4 + 0.5 * x[2]), 1.2),
        lambda a, u: weibull(u, -0.2 + 0.4 * x[0] + 0.4 * a, 1.1),
        1.8,
    )


def constant_ratio(x):
    """Few events, and one hazard ratio for all."""
    return Process(
        np.full_like(x[0], 0.5),
        lambda a, u: weibull(u, -3.3 + 0.6 * x[0] + 0.4 * x[1] - 0.4 * a, 1.4),
        lambda a, u: 2 + 4 * u,
        4.0,
    )


def accelerated(x):
    v = norm.cdf(x)
    centre = -1.85 - 0.8 * (v[0] < 0.5) + 0.7 * v[1] ** 0.5 + 0.2 * v[2]
    effect = 0.7 - 0.4 * (v[0] < 0.5) - 0.4 * v[1] ** 0.5
    return Process(
        (1 + beta.pdf(v[0], 2, 4)) / 4,
        lambda a, u: np.exp(centre + a * effect + norm.ppf(u)),
        lambda a, u: weibull(
            u, -1.75 - 0.5 * v[1] ** 0.5 + 0.2 * v[2] + a * (1.15 + 0.5 * (v[0] < 0.5)), 2
        ),
        1.5,
    )


def whole_months(x):
    """Times are counts, with many ties."""
    v = norm.cdf(x)
    return Process(
        (1 + beta.pdf(v[0], 2, 4)) / 4,
        lambda a, u: poisson.ppf(u, v[1] ** 2 + v[2] + 6 + 2 * (v[0] ** 0.5 - 0.3) * a),
        lambda a, u: poisson.ppf(u, 10 + np.log1p(np.exp(v[2]))),
        12.0,
    )


def interactions(x):
    rate = -0.8 + 0.5 * x[0] * x[1] + 0.5 * np.cos(2 * x[2]) + 0.2 * x[4:8].sum(0)
    effect = -1.2 * (x[0] > 0) * (x[3] > 0) + 0.3 * np.sin(2 * x[1])
    return Process(
        expit(0.6 * np.cos(2 * x[2]) + 0.4 * x[4]),
        lambda a, u: weibull(u, rate + a * effect, 1.1),
        lambda a, u: weibull(u, -1.8 + 0.5 * (x[0] * x[1] > 0)),
        3.0,
    )


TUNING = {
    one.__name__: one
    for one in (tuning_proportional, tuning_crossing, tuning_cure, tuning_accelerated)
}
JUDGED = {
    one.__name__: one
    for one in (
        proportional,
        crossing,
        cured_share,
        heavy_censoring,
        constant_ratio,
        accelerated,
        whole_months,
        interactions,
    )
}


def draw(name, rows, seed, covariates=10):
    """A table, and its horizon."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(covariates, rows))
    process = (TUNING | JUDGED)[name](x)
    t = rng.binomial(1, process.chance)
    time, end = process.quantile(t, rng.random(rows)), process.censoring(t, rng.random(rows))
    table = pd.DataFrame(x.T).add_prefix("x")
    return table.assign(t=t, time=np.minimum(time, end), event=1 * (time <= end)), process.horizon


def truth(name, table, at, points=1000):
    """Each row's effect on the mean time up to the horizon, and on the chance of outliving `at`."""
    process = (TUNING | JUDGED)[name](table.filter(regex=r"^x\d").to_numpy().T)
    shares = (np.arange(points)[:, None] + 0.5) / points
    control, treated = (process.quantile(arm, shares) for arm in (0, 1))
    gained = treated.clip(max=process.horizon) - control.clip(max=process.horizon)
    return gained.mean(0), (treated > at).mean(0) - (control > at).mean(0)
