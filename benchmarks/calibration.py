"""Calibration of the named sites: `python -m benchmarks.calibration`.

Simulation-based calibration draws "average_effect", "heterogeneity" and "noise" from priors that
the fit is given too, so the truth's rank among the posterior's draws should be uniform. The shapes
of the effect and the prognosis come from outside the model, so this is a harder test than the
textbook one. A second table fixes the heterogeneity, and leaves the priors at their defaults.
"""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from scipy import stats
from scipy.special import expit

from benchmarks import harness
from tedvae import TEDVAE
from tedvae.settings import NAMED_PRIORS

ROWS = 500
PRIORS = {
    "effect_prior": dist.Normal(0.0, 1.0),
    "heterogeneity_prior": dist.HalfNormal(1.0),
    "noise_prior": dist.LogNormal(0.0, 0.3),
}
SHAPES = {
    "line": lambda a, b: a + b / 2,
    "step": lambda a, b: a > 0.5,
    "wave": lambda a, b: np.sin(2 * a),
    "product": lambda a, b: a * b,
}
SIZES = (0.25, 0.5, 1.0)  # of the heterogeneity, where the noise is 1


def simulate(rng, shape, average_effect, heterogeneity, noise):
    """Two of five covariates confound, and any two shape the effect."""
    x = rng.normal(size=(ROWS, 5))
    t = rng.binomial(1, expit(0.8 * x[:, 0] - 0.5 * x[:, 1]))
    varying = stats.zscore(SHAPES[shape](*x.T[rng.permutation(5)[:2]]).astype(float))
    effect = average_effect + heterogeneity * varying * rng.choice([-1, 1])
    prognosis = x[:, :3] @ rng.normal(size=3) + rng.normal(0, 0.5) * np.abs(x[:, 0])
    return x, prognosis + t * effect + noise * rng.normal(size=ROWS), t


def posterior(table, seed, **priors):
    """1,000 draws of each named site."""
    fit = TEDVAE(random_state=seed, progress=False, **priors).fit(*table)
    sites = fit.state.draw(1000 // fit.members, num_samples=1).sites
    return {name: sites[name].flatten().numpy() for name in NAMED_PRIORS.values()}


def ranks(case):
    rng = np.random.default_rng([0, case])
    torch.manual_seed(case)
    truth = {NAMED_PRIORS[setting]: float(prior.sample()) for setting, prior in PRIORS.items()}
    shape = list(SHAPES)[case % len(SHAPES)]
    drawn = posterior(simulate(rng, shape, **truth), case, **PRIORS)
    found = {f"{name}_rank": np.mean(drawn[name] < value) for name, value in truth.items()}
    return {"shape": shape, **truth, **found}


def heterogeneity(shape, size, case):
    rng = np.random.default_rng([1, case])
    drawn = posterior(simulate(rng, "line" if shape == "constant" else shape, 1, size, 1), case)
    lower, median, upper = np.quantile(drawn["heterogeneity"], [0.05, 0.5, 0.95])
    return {"lower": lower, "median": median, "upper": upper}


def rank_table(results):
    lines = []
    for name in NAMED_PRIORS.values():
        rank = results[f"{name}_rank"]
        counts = np.histogram(rank, 5, (0, 1))[0]
        line = {"site": name, "ranks by fifth": " ".join(map(str, counts))}
        line["uniformity p"] = f"{stats.kstest(rank, 'uniform').pvalue:.2g}"
        for level in (0.5, 0.9):
            held = ((rank - 0.5).abs() < level / 2).astype(float)
            line[f"{level:.0%} coverage"] = harness.mean_and_error(held)
        lines.append(line | {"cases": len(rank)})
    return harness.markdown(pd.DataFrame(lines))


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", type=int, default=400, help="draws from the priors")
    parser.add_argument("--repeats", type=int, default=40, help="tables of each shape and size")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()

    keys = [{"case": case} for case in range(options.cases)]
    text = rank_table(harness.run(options.out / "calibration.csv", ranks, keys, options.workers))
    (options.out / "calibration.md").write_text(text, encoding="utf-8")
    print(text)

    designs = [("constant", 0.0)] * len(SHAPES) + [(s, size) for s in SHAPES for size in SIZES]
    keys = [
        {"shape": shape, "size": size, "case": repeat * len(designs) + place}
        for repeat in range(options.repeats)
        for place, (shape, size) in enumerate(designs)
    ]
    results = harness.run(options.out / "heterogeneity.csv", heterogeneity, keys, options.workers)
    held = results["size"].between(results["lower"], results["upper"]).astype(float)
    results["90% coverage"] = held.where(results["size"] > 0)  # no interval holds a bound
    harness.write_table(results, ["shape", "size"], options.out / "heterogeneity.md")


if __name__ == "__main__":
    main()
