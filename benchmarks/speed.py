"""Seconds against the peers, for each call of our own, and by checkout and threads."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks import harness
from benchmarks.methods import METHODS, runnable
from benchmarks.simulations import simulate
from benchmarks.suites import PEERS, SUITES
from tedvae import TEDVAE

RACES = {
    "IHDP A, fit and predict": ("ihdp", "IHDP A", (11, 12, 13), PEERS[1:]),
    "IHDP B, fit and predict": ("ihdp", "IHDP B", (11, 12, 13), PEERS[1:]),
    "ACIC, fit and predict": ("acic", "ACIC", (1, 5), PEERS[1:-1]),
    "100,000 new rows, predict": ("ihdp", "IHDP A", (11,), ("bcf",)),
}
CALLS = {
    "cate": lambda fit, table: fit.cate(table),
    "ate": lambda fit, table: fit.ate(table),
    "ate by subgroup": lambda fit, table: fit.ate(table, by="x3"),
    "diagnose": lambda fit, table: fit.diagnose(table),
    "score": lambda fit, table: fit.score(table),
    "recommend": lambda fit, table: fit.recommend(table),
    "policy_value": lambda fit, table: fit.policy_value(table),
    "qini": lambda fit, table: fit.qini(table),
    "effect_drivers": lambda fit, table: fit.effect_drivers(table),
    "factors": lambda fit, table: fit.factors(table),
    "check": lambda fit, table: fit.check(data=table),
    "elpd": lambda fit, table: fit.elpd(table),
}

# For a fresh process, in any checkout: so it uses only what every release has.
LARGE = """
import json, sys, time
import pandas as pd
from tedvae import TEDVAE
train, test = (pd.read_parquet(f"{sys.argv[1]}/{name}") for name in ("train", "test"))
fit, times = TEDVAE(random_state=0, progress=False), {}
for name, call in {
    "fit": lambda: fit.fit(train, "y", "t", covariates="all"),
    "cate": lambda: fit.cate(test),
    "ate": lambda: fit.ate(test),
}.items():
    start = time.perf_counter()
    call()
    times[name] = time.perf_counter() - start
print(json.dumps(times))
"""


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def race(task, case, method, data):
    suite, group, *_ = RACES[task]
    train, test = SUITES[suite].load(data, group, case)
    if "new rows" in task:
        rows = train.x.sample(100_000, replace=True, random_state=0, ignore_index=True)
        return {"seconds": seconds(METHODS[method](train), rows)}
    return {"seconds": seconds(lambda: METHODS[method](train)(test.x))}


def calls(rows):
    """The model is fitted on 1,000 rows, and each call is given `rows` held-out ones."""
    train, test = simulate("speed", 1000 + rows, 100).split(1000)
    fit = TEDVAE(random_state=0, progress=False).fit(train.x, train.y, train.t)
    times = {name: seconds(call, fit, test.frame) for name, call in CALLS.items()}
    with tempfile.TemporaryDirectory() as folder:
        test.frame.to_csv(f"{folder}/rows.csv", index=False)
        for name, line in {
            "tedvae --help": "--help",
            "tedvae fit": "fit rows.csv --treatment t --outcome y --covariates all --out out",
            "tedvae predict": "predict out/fit.tedvae rows.csv --out effects.csv",
        }.items():
            command = [sys.executable, "-m", "tedvae", *line.split()]
            times[name] = seconds(
                lambda c: subprocess.run(c, cwd=folder, check=True, capture_output=True), command
            )
    return times


def large(package, threads, case, checkouts, rows=100_000):
    """Fit on 5,000 rows, then `cate` and `ate` on `rows` new ones."""
    train, test = simulate("speed", 5000 + rows, case).split(5000)
    limits = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS")}
    with tempfile.TemporaryDirectory() as folder:
        train.frame.to_parquet(f"{folder}/train")
        test.frame.to_parquet(f"{folder}/test")
        command = [sys.executable, "-c", LARGE, folder]  # -c imports from the working folder first
        output = subprocess.check_output(command, cwd=checkouts[package], env=os.environ | limits)
    return json.loads(output)


def time_races(options):
    keys = [
        {"task": task, "case": case, "method": method}
        for task, (*_, cases, peers) in RACES.items()
        for case in cases
        for method in runnable(("tedvae", *peers))
    ]
    results = harness.run(options.out / "speed.csv", race, keys, data=options.data)
    harness.write_table(results, ["task", "method"], options.out / "speed.md")


def time_calls(options):
    results = harness.run(options.out / "calls.csv", calls, [{"rows": 1000}, {"rows": 100_000}])
    by_call = pd.melt(results, "rows", var_name="call", value_name="seconds")
    harness.write_table(by_call, ["call", "rows"], options.out / "calls.md")


def time_large(options):
    checkouts = {"this": Path(__file__).parents[1]}
    if options.beside:
        if not (options.beside / "tedvae").is_dir():
            raise SystemExit(f"{options.beside} holds no package tedvae.")
        checkouts["other"] = options.beside
    keys = [
        {"package": package, "threads": threads, "case": case}
        for case in (100, 101, 102)
        for package in checkouts
        for threads in (1, 2)
    ]
    results = harness.run(options.out / "large.csv", large, keys, checkouts=checkouts)
    harness.write_table(results, ["package", "threads"], options.out / "large.md")


PARTS = {"races": time_races, "calls": time_calls, "large": time_large}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=PARTS, help="one part; by default, all")
    parser.add_argument("--beside", type=Path, help="another checkout of the package to time")
    options = parser.parse_args()
    for name in [options.only] if options.only else PARTS:
        PARTS[name](options)


if __name__ == "__main__":
    main()
