"""Error, coverage and time on the broad suite. The peers keep a results file of their own."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.broad import KINDS, load, tables
from benchmarks.methods import IN_R, METHODS
from tedvae import metrics

PEERS = ("bart", "bcf", "grf", "constant")
MEASURES = ("test_pehe", "ate_error", "coverage", "width", "seconds")


@cache
def warm_up(method):
    """A first fit imports modules, which is no part of a method's time."""
    if method not in IN_R:
        train, test = load("hahn_small", 0)
        METHODS[method](train)(test.x)


def evaluate(kind, seed, method, data):
    warm_up(method)
    train, test = load(kind, seed, data)
    try:
        effects, cost = harness.measured(lambda: METHODS[method](train)(test.x))
    except ValueError as refusal:
        print(f"{method} refused {kind}, seed {seed}: {refusal}", file=sys.stderr)
        return dict.fromkeys(MEASURES, np.nan)
    startup = effects["startup_seconds"].iloc[0] if method in IN_R else 0
    return {
        "test_pehe": metrics.pehe(effects["mean"], test.effect),
        "ate_error": metrics.ate_error(effects["mean"], test.effect),
        "coverage": metrics.coverage(effects["lower"], effects["upper"], test.effect),
        "width": (effects["upper"] - effects["lower"]).mean(),
        "seconds": cost["seconds"] - startup,
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--tuning", action="store_true", help="only the tuning kinds")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND")
    parser.add_argument(
        "--methods", nargs="*", choices=METHODS, default=["tedvae"], help="none: only tabulate"
    )
    parser.add_argument("--results", type=Path, help="our own results; default: OUT/broad.csv")
    parser.add_argument("--workers", type=int, default=1, help="processes to run jobs in")
    options = parser.parse_args()

    kinds = [name for name in options.kinds if KINDS[name].tuning or not options.tuning]
    peers, ours = options.out / "broad_peers.csv", options.results or options.out / "broad.csv"
    for path in (peers, ours):
        keys = [
            {"kind": kind, "seed": seed, "method": method}
            for kind in kinds
            for seed in KINDS[kind].seeds
            for method in options.methods
            if (method in PEERS) == (path == peers)
        ]
        if keys:
            harness.run(path, evaluate, keys, options.workers, data=options.data)
    results = pd.concat(pd.read_csv(path) for path in (peers, ours) if path.exists())
    print(tables.report(results[results["kind"].isin(kinds)]))


if __name__ == "__main__":
    main()
