"""Coverage and error of `ate()` with default settings, across study designs."""

import sys
import warnings
import zlib

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.trust_designs import DESIGNS, SWEEP
from benchmarks.trust_peers import aipw, least_squares
from tedvae import TEDVAE


def tedvae(study):
    fit = TEDVAE(random_state=0, progress=False).fit(
        study.table,
        "y",
        "t",
        covariates=study.covariates,
        weights=study.weights,
        cluster=study.cluster,
    )
    estimate = fit.ate(**study.contrast)
    return estimate.mean, estimate.lower, estimate.upper


METHODS = {method.__name__: method for method in (tedvae, aipw, least_squares)}


def applies(method, design):
    if method == "least_squares":
        return design in SWEEP
    return method != "aipw" or design != "dose_with_zeros"


def evaluate(design, seed, method):
    study = DESIGNS[design](np.random.default_rng([seed, zlib.crc32(design.encode())]))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a warning does not excuse a wrong interval
            mean, lower, upper = METHODS[method](study)
    except ValueError as refusal:
        print(f"{method} refused {design}, seed {seed}: {refusal}", file=sys.stderr)
        mean = lower = upper = np.nan
    covered = int(lower <= study.truth <= upper)
    return {"error": mean - study.truth, "covered": covered, "width": upper - lower}


def summary(results):
    """A refusal counts against coverage, and is left out of the errors and the width."""
    groups = results.groupby(["design", "method"], sort=False)
    errors = groups["error"]
    rms = errors.agg(lambda error: np.sqrt((error**2).mean()))
    everything = rms.unstack().reindex(columns=["least_squares"])["least_squares"]
    figures = pd.DataFrame(
        {
            "coverage": groups["covered"].mean(),
            "bias": errors.mean(),
            "mean absolute error": errors.agg(lambda error: error.abs().mean()),
            "RMS error": rms,
            "RMS / least squares": rms / rms.index.get_level_values("design").map(everything),
            "width": groups["width"].mean(),
        }
    )
    cells = figures.map(lambda value: "" if np.isnan(value) else f"{value:.3g}")
    return cells.assign(seeds=groups.size(), refused=groups.size() - errors.count()).reset_index()


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS, metavar="DESIGN")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=100, help="seeds for each design")
    parser.add_argument("--workers", type=int, default=1, help="processes to run jobs in")
    options = parser.parse_args()

    keys = [
        {"design": design, "seed": seed, "method": method}
        for seed in range(options.seeds)
        for design in options.designs
        for method in options.methods
        if applies(method, design)
    ]
    if not keys:
        parser.error("none of these methods applies to these designs")
    results = harness.run(options.out / "trust.csv", evaluate, keys, options.workers)
    print(harness.markdown(summary(pd.DataFrame(keys).merge(results))))


if __name__ == "__main__":
    main()
