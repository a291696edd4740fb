"""Studies with hidden confounders. Each is a function of the data folder, rows and a generator."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from tedvae.datasets import Dataset


class Study(NamedTuple):
    data: Dataset  # `factors` holds the hidden confounders; `effect` is each row's own, given them
    proxies: dict
    reliability: dict | None = None
    listed: bool = False  # whether our fit gets the proxies as a plain list

    @property
    def columns(self):
        return [name for own in self.proxies.values() for name in own]


def standardised(values):
    return (values - values.mean(0)) / values.std(0)


# Confounders, from a standard normal that the covariates partly explain.
SHAPES = {
    "normal": lambda g: g,
    "skewed": lambda g: np.exp(0.6 * g),
    "classes": lambda g: 1.0 * (g > 0.25),
    "three classes": lambda g: np.digitize(g, [-0.6, 0.7]) + 0.0,
    "uniform": lambda g: expit(1.7 * g),
    "heavy": lambda g: np.sinh(0.8 * g),
}


def proxy(kind, h, reliability, rng):
    """`reliability` is that of the continuous value behind it."""
    sign, noise = rng.choice([-1, 1, 1]), rng.normal(size=len(h))
    value = sign * reliability**0.5 * h + (1 - reliability) ** 0.5 * noise
    if kind == "binary":
        return (value > rng.uniform(-0.6, 0.6)).astype(int)
    if kind == "graded":
        return np.digitize(value, np.array([-1.2, -0.4, 0.4, 1.2]) + rng.uniform(-0.3, 0.3)) + 1
    if kind == "count":
        return rng.poisson(np.exp(0.9 + 0.6 * value))
    if kind == "skewed noise":
        noise = standardised(rng.gamma(2, size=len(h)))
        value = sign * reliability**0.5 * h + (1 - reliability) ** 0.5 * noise
    return rng.uniform(0, 50) + rng.uniform(0.5, 10) * value


CURVES = {
    "line": lambda h: 1.5 * h,
    "bowl": lambda h: 1.3 * h + 0.35 * h**2,
    "saturating": lambda h: 2.2 * np.tanh(h),
    "hinge": lambda h: 2.4 * np.maximum(h, -0.2),
}


def simulated(
    folder,
    rows,
    rng,
    *,
    shapes=("normal",),
    kinds=("continuous",) * 4,
    reliability=0.4,
    curve="line",
    modifies=0.0,
    covariates=4,
    gaps=0.0,
    outcome="normal",
    listed=False,
):
    c = rng.normal(size=(rows, 5)) * (np.arange(5) < covariates)
    common, count = rng.normal(size=(rows, 1)), len(shapes)
    mixed = 0.3 * c[:, :1] + 0.2 * c[:, 1:2] + 0.6 * common + 0.7 * rng.normal(size=(rows, count))
    h = np.stack([SHAPES[s](g) for s, g in zip(shapes, standardised(mixed).T, strict=True)], 1)
    h = standardised(h)
    x, groups = pd.DataFrame(c[:, :covariates]).add_prefix("c"), {}
    for k, own in enumerate(h.T):
        groups[f"h{k}"] = [f"w{k}{j}" for j in range(len(kinds))]
        for name, kind in zip(groups[f"h{k}"], kinds, strict=True):
            x[name] = proxy(
                kind, own, reliability + rng.uniform(-0.1, 0.1) * (1 - reliability), rng
            )
            if gaps:
                x[name] = x[name].mask(rng.random(rows) < gaps)
    weights = np.array([1.0, 0.8, 0.6])[:count] / count**0.5
    t = rng.binomial(1, expit(1.2 * h @ weights + 0.4 * c[:, 0] - 0.4 * c[:, 2] - 0.2))
    base = CURVES[curve](h) @ weights + 0.5 * c[:, 0] + np.sin(1.5 * c[:, 2]) + 0.3 * c[:, 3]
    effect = 1 + modifies * h[:, 0] + 0.6 * modifies * c[:, 1]
    if outcome == "binary":
        risks = expit(base - base.mean() - 0.5), expit(base - base.mean() - 0.5 + effect)
        y, effect = rng.binomial(1, np.where(t, risks[1], risks[0])), risks[1] - risks[0]
    else:
        noise = (
            rng.normal(size=rows) if outcome == "normal" else standardised(rng.lognormal(size=rows))
        )
        y = base + t * effect + noise
    data = Dataset.from_arrays(x, t, y, effect, factors=pd.DataFrame(h, columns=list(groups)))
    return Study(data, groups, listed=listed)


def stated(folder, rows, rng):
    """One test score, whose reliability is known."""
    data, groups, *_ = simulated(folder, rows, rng, kinds=("continuous",), reliability=0.7)
    return Study(data, groups, {"w00": data.x["w00"].corr(data.factors["h0"]) ** 2})


def twins(folder, rows, rng, flips):
    """Louizos et al. 2017: gestation's ten grades as indicators, thrice, with bits flipped."""
    table = pd.read_csv(folder / "twins/twins_4821_reconstructed.csv")
    table = table.iloc[rng.permutation(len(table))[:rows]].reset_index(drop=True)
    grade, others = table["gestat10"].to_numpy(int), table.drop(columns=["gestat10", "y0", "y1"])
    others = others.loc[:, others.nunique() > 1]
    bits = np.tile(np.eye(10, dtype=bool)[grade], 3) ^ (rng.random((len(table), 30)) < flips)
    x = pd.DataFrame(bits.astype(int)).add_prefix("bit")
    score = standardised(others) @ rng.normal(0, 0.1, others.shape[1])
    t = rng.binomial(1, expit(score + rng.normal(5, 0.1) * (grade / 10 - 0.1)))
    y, effect = np.where(t, table.y1, table.y0), table.y1 - table.y0
    data = Dataset.from_arrays(others.join(x), t, y, effect, factors=pd.DataFrame({"grade": grade}))
    return Study(data, {"gestation": list(x)}, listed=True)


def pensions(folder, rows, rng):
    """The 401(k) table's assets, with income behind four noisy copies of its logarithm.

    The treatment is drawn from income and age, and adds 8,000 dollars.
    """
    table = pd.read_stata(folder / "real/sipp1991.dta").query("inc > 0")
    table = table.iloc[rng.permutation(len(table))[:rows]].reset_index(drop=True)
    h = standardised(np.log(table["inc"].to_numpy(float) + 5000))
    x = table[["age", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]].astype(float)
    copies = pd.DataFrame(h[:, None] + 1.2 * rng.normal(size=(len(h), 4))).add_prefix("income")
    t = rng.binomial(1, expit(1.3 * h + 0.2 * standardised(x["age"]) - 0.5))
    y, effect = table["net_tfa"].astype(float) + 8000 * t, np.full(len(h), 8000.0)
    data = Dataset.from_arrays(x.join(copies), t, y, effect, factors=pd.DataFrame({"income": h}))
    return Study(data, {"income": list(copies)})


def design(**options):
    return partial(simulated, **options)


GRADED, BINARY = ("graded",) * 5, ("binary",) * 6
MIXED = ("continuous", "graded", "binary", "count", "continuous")
TUNED = {
    "normal": design(),
    "skewed": design(shapes=["skewed"], curve="bowl", modifies=0.4),
    "classes": design(shapes=["classes"], covariates=0, reliability=0.35),
    "normal_graded": design(kinds=GRADED, curve="saturating", modifies=0.4),
    "normal_binary": design(kinds=BINARY, reliability=0.5, covariates=0),
    "classes_binary": design(shapes=["classes"], kinds=BINARY, reliability=0.3, modifies=0.4),
    "binary_outcome": design(kinds=MIXED, outcome="binary"),
    "three_factors": design(shapes=["normal", "skewed", "classes"], reliability=0.5, modifies=0.3),
}
UNSEEN = {
    "skewed_binary": design(shapes=["skewed"], kinds=BINARY, reliability=0.5),
    "skewed_graded": design(shapes=["skewed"], kinds=GRADED, covariates=2, modifies=0.3),
    "three_classes": design(shapes=["three classes"], kinds=MIXED, curve="bowl", gaps=0.2),
    "uniform_counts": design(
        shapes=["uniform"], kinds=("count",) * 5, reliability=0.6, curve="hinge"
    ),
    "weak_proxies": design(kinds=("continuous",) * 3, reliability=0.3, covariates=2),
    "skewed_noise": design(shapes=["heavy"], kinds=("skewed noise",) * 4, outcome="skewed"),
    "two_factors_listed": design(shapes=["normal", "uniform"], kinds=MIXED, listed=True),
    "one_stated_proxy": stated,
}
SEMI_REAL = {
    "twins_5%_flips": partial(twins, flips=0.05),
    "twins_20%_flips": partial(twins, flips=0.2),
    "pensions": pensions,
}
DESIGNS = TUNED | UNSEEN | SEMI_REAL
