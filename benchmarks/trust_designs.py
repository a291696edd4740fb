"""Small studies whose population average effect is known. Each takes a random generator."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

from benchmarks.broad.functions import network, process, trees
from benchmarks.broad.simulated import confounded, correlated


@dataclass(frozen=True)
class Study:
    table: pd.DataFrame  # the covariates, "t", "y", and the columns named below
    truth: float
    weights: str | None = None
    cluster: str | None = None
    contrast: dict = field(default_factory=dict)  # the doses to compare
    codes: tuple = ()  # numbers that stand for levels; only the peers are told

    @property
    def covariates(self):
        return [name for name in self.table if name not in ("t", "y", self.weights, self.cluster)]


def frame(x, **columns):
    return pd.DataFrame(x).add_prefix("x").assign(**columns)


def confounding(rng, rows=500, strength=0.8):
    x = rng.normal(size=(rows, 4))
    t = rng.binomial(1, expit(strength * (0.8 * x[:, 0] + 0.6 * x[:, 1])))
    untreated = x[:, 0] + np.sin(x[:, 1]) + 0.5 * x[:, 2] ** 2 + rng.normal(size=rows)
    return Study(frame(x, t=t, y=untreated + t * (1 + 0.5 * x[:, 1])), 1)


def weak_overlap(rng):
    """One row in seven has a propensity outside 0.05 to 0.95."""
    return confounding(rng, rows=1000, strength=2)


def confounded_by_site(rng, rows, sites):
    site, x = rng.integers(sites, size=rows), rng.normal(size=(rows, 2))
    level = rng.normal(size=sites)[site]
    t = rng.binomial(1, expit(level + 0.3 * x[:, 0]))
    return frame(x, site=site, t=t, y=2 * level + 0.5 * x[:, 0] + t + rng.normal(size=rows))


def many_levels(rng):
    table = confounded_by_site(rng, 1000, sites=100)
    return Study(table.assign(site=table["site"].map("site {}".format)), 1)


def numbered_sites(rng):
    return Study(confounded_by_site(rng, 1000, sites=40), 1, codes=("site",))


def confounding_clusters(rng):
    """The site is named as the cluster, and not as a covariate."""
    return Study(confounded_by_site(rng, 800, sites=40), 1, cluster="site")


def cluster_trial(rng, schools=40, pupils=20):
    school = np.arange(schools).repeat(pupils)
    traits, own = rng.normal(size=(schools, 4))[school], rng.normal(size=len(school))
    t = rng.permutation(np.arange(schools) % 2)[school]
    level = 0.5 * traits[:, 0] + 0.5 * rng.normal(size=schools)[school]
    y = level + own + t + rng.normal(size=len(school))
    return Study(frame(traits, own=own, school=school, t=t, y=y), 1, cluster="school")


def sampling_weights(rng, rows=800):
    """A tenth of the population is half of the sample, and gains more."""
    x, rare = rng.normal(size=(rows, 2)), rng.binomial(1, 0.5, rows)
    t = rng.binomial(1, expit(0.6 * x[:, 0] + rare - 0.5))
    y = x[:, 0] + rare + t * (1 + 3 * rare) + rng.normal(size=rows)
    return Study(frame(x, rare=rare, t=t, y=y, w=np.where(rare, 1, 9)), 1.3, weights="w")


def case_control_weights(rng, population=40_000):
    def risk(x, t):
        return expit(-4.5 + x + 0.7 * t)

    x = rng.normal(size=(population, 2))
    t = rng.binomial(1, expit(x[:, 0] / 2))
    y = rng.binomial(1, risk(x[:, 0], t))
    chance = np.where(y, 0.3, 0.015)
    sample = frame(x, t=t, y=y, w=1 / chance)[rng.random(population) < chance]
    truth = norm.expect(lambda value: risk(value, 1) - risk(value, 0))
    return Study(sample.reset_index(drop=True), truth, weights="w")


def missing_outcomes(rng, rows=1000):
    """The treated who gain most are the likeliest to be lost."""
    x = rng.normal(size=(rows, 3))
    t = rng.binomial(1, expit(0.5 * x[:, 0]))
    y = x[:, 0] + t * (2 + x[:, 1]) + rng.normal(size=rows)
    lost = rng.random(rows) < expit(-1.5 + t * (0.7 + x[:, 1]))
    return Study(frame(x, t=t, y=np.where(lost, np.nan, y)), 2)


def repeated_rows(rng, people=200):
    table = confounding(rng, people).table.assign(person=range(people))
    return Study(pd.concat([table] * 4, ignore_index=True), 1, cluster="person")


def skewed_spending(rng, rows=1000):
    """Most spend nothing, and the treatment doubles what the others spend."""
    x = rng.normal(size=(rows, 3))
    t = rng.binomial(1, expit(0.5 * x[:, 0] + 0.3 * x[:, 1]))
    amount = np.exp(4 + 0.5 * x[:, 1] + 0.8 * rng.normal(size=rows))
    y = rng.binomial(1, expit(x[:, 0] - 0.5)) * amount * (1 + t)
    buyers = norm.expect(lambda value: expit(value - 0.5))
    return Study(frame(x, t=t, y=y), buyers * np.exp(4 + (0.5**2 + 0.8**2) / 2))


def huge_outcomes(rng, rows=1000):
    """A trial in which about ten huge outcomes carry most of the effect, so trimming fails."""
    x, t = rng.normal(size=(rows, 2)), rng.binomial(1, 0.5, rows)
    windfall = rng.binomial(1, 0.004 + 0.012 * t) * rng.uniform(2000, 6000, rows)
    y = np.exp(3 + 0.4 * x[:, 0] + 0.6 * rng.normal(size=rows)) + 5 * t + windfall
    return Study(frame(x, t=t, y=y), 5 + 0.012 * 4000)


def huge_confounder(rng, rows=1000):
    """One row in 200 has a huge value of a confounder whose influence levels off."""
    x = rng.normal(size=(rows, 3))
    x[:, 0] = np.where(rng.random(rows) < 0.005, rng.lognormal(6, 1, rows), x[:, 0])
    influence = x[:, 0].clip(-2.5, 2.5)
    t = rng.binomial(1, expit(0.8 * influence))
    return Study(frame(x, t=t, y=2 * influence + x[:, 1] + t + rng.normal(size=rows)), 1)


def dose_with_zeros(rng, rows=1000):
    """Any dose adds 2, and each unit 0.01."""
    x = rng.normal(size=(rows, 2))
    t = rng.binomial(1, expit(x[:, 0])) * rng.lognormal(3, 1, rows)
    y = 2 * (t > 0) + 0.01 * t + x[:, 0] + rng.normal(size=rows)
    return Study(frame(x, t=t, y=y), 2.1, contrast={"treated": 10, "control": 0})


def follows_prognosis(rng, surface, rows=1000):
    """The treatment follows a prognosis that `rows` cannot teach in full."""
    x = correlated(rows, 12, rng, neighbours=0.3)
    untreated = 1.5 * surface(x[:, :8], rng)
    t = confounded(untreated, x, rng)
    return Study(frame(x, t=t, y=untreated + t + rng.normal(size=rows)), 1)


def weak_confounders(rng, count, link, rows=1000):
    """`count` covariates move the treatment; together they move y by `link` sds of its noise."""
    x = rng.normal(size=(rows, count + 3))
    total = x[:, :count].sum(1) / np.sqrt(count)
    t = rng.binomial(1, expit(1.2 * total))
    return Study(frame(x, t=t, y=link * total + x[:, -1] + t + rng.normal(size=rows)), 1)


# Leaving the covariates out biases by about one standard error at a link of 0.08. At 0.8, each of
# twenty has a z-score near 5.
SWEEP = {
    f"{count}_linked_{link}": partial(weak_confounders, count=count, link=link)
    for count in (1, 5, 20)
    for link in (0, 0.08, 0.2, 0.8)
}
INTRICATE = {
    f"follows_{name}": partial(follows_prognosis, surface=surface)
    for name, surface in {
        "deep_trees": partial(trees, count=2, depth=4),
        "shallow_trees": partial(trees, count=10, depth=2),
        "network": partial(network, layers=(16, 16)),
        "process": partial(process, length=2.5, smoothness=2.5),
    }.items()
}
DESIGNS = (
    {
        design.__name__: design
        for design in (
            confounding,
            many_levels,
            numbered_sites,
            confounding_clusters,
            cluster_trial,
            sampling_weights,
            case_control_weights,
            missing_outcomes,
            repeated_rows,
            skewed_spending,
            huge_outcomes,
            huge_confounder,
            weak_overlap,
            dose_with_zeros,
        )
    }
    | INTRICATE
    | SWEEP
)
