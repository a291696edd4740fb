"""Seconds against the peers in one run on one thread, and for each call of our own."""

import subprocess
import sys
import tempfile
import time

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
    """The model is fitted on 1,000 rows, and each call is given `rows` new ones."""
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


def main():
    options = harness.parser(__doc__).parse_args()
    keys = [
        {"task": task, "case": case, "method": method}
        for task, (*_, cases, peers) in RACES.items()
        for case in cases
        for method in runnable(("tedvae", *peers))
    ]
    results = harness.run(options.out / "speed.csv", race, keys, data=options.data)
    harness.write_table(results, ["task", "method"], options.out / "speed.md")
    results = harness.run(options.out / "calls.csv", calls, [{"rows": 1000}, {"rows": 100_000}])
    by_call = pd.melt(results, "rows", var_name="call", value_name="seconds")
    harness.write_table(by_call, ["call", "rows"], options.out / "calls.md")


if __name__ == "__main__":
    main()
