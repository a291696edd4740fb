"""What the search and SVI each contribute, under four likelihoods."""

import numpy as np
from scipy.special import expit
from torch import nn

from benchmarks import harness
from benchmarks.broad.functions import network, trees
from benchmarks.broad.simulated import confounded, correlated
from tedvae import TEDVAE, likelihoods, metrics

ROWS = 1500
# The likelihood, the mean at a location, and a draw around a mean.
OUTCOMES = {
    "Normal": (None, lambda v: v, lambda mean, rng: rng.normal(mean)),
    "StudentT": (
        likelihoods.StudentT(),
        lambda v: v,
        lambda mean, rng: mean + rng.standard_t(2.5, len(mean)),
    ),
    "Bernoulli": (None, expit, lambda mean, rng: rng.binomial(1, mean)),
    "NegativeBinomial": (
        likelihoods.NegativeBinomial(),
        lambda v: np.exp(v / 2),
        lambda mean, rng: rng.poisson(mean * rng.gamma(2, 0.5, len(mean))),
    ),
}


def encoder(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.ELU(), nn.Linear(32, outputs))


STAGES = {
    "search alone": {"steps": 1, "learning_rate": 0.0},
    "SVI alone": {"encoder": encoder},  # a custom encoder has no search
    "both": {},
}


def evaluate(outcome, stages, case):
    (likelihood, mean, draw), rng = OUTCOMES[outcome], np.random.default_rng([2, case])
    x = correlated(ROWS + 1000, 10, rng)
    untreated = network(x[:, :6], rng) + trees(x[:, 3:8], rng, 3, 2) / 2
    effect = 0.7 + 0.7 * network(x[:, 4:7], rng)
    t = confounded(untreated, x, rng)
    y, truth = draw(mean(untreated + t * effect), rng), mean(untreated + effect) - mean(untreated)
    model = TEDVAE(random_state=0, progress=False, likelihood=likelihood, **STAGES[stages])
    found, cost = harness.measured(lambda: model.fit(x[:ROWS], y[:ROWS], t[:ROWS]).cate(x[ROWS:]))
    return {
        "test_pehe": metrics.pehe(found["mean"], truth[ROWS:]),
        "coverage": metrics.coverage(found["lower"], found["upper"], truth[ROWS:]),
        "seconds": cost["seconds"],
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", type=int, default=3, help="tables of each likelihood")
    options = parser.parse_args()
    keys = [
        {"outcome": outcome, "stages": stages, "case": case}
        for case in range(options.cases)
        for outcome in OUTCOMES
        for stages in STAGES
    ]
    results = harness.run(options.out / "stages.csv", evaluate, keys, 1)
    harness.write_table(results, ["outcome", "stages"], options.out / "stages.md")


if __name__ == "__main__":
    main()
