"""Wall-clock seconds against the peers, against another checkout, and with a second thread.

Run it on a quiet machine. `--calls` times each of our own calls and commands instead.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import pandas as pd

from benchmarks import broad, harness
from benchmarks.broad.tables import geometric_mean
from benchmarks.methods import IN_R, METHODS, runnable
from benchmarks.simulations import simulate
from benchmarks.suites import SUITES
from tedvae import TEDVAE

RACES = {
    "broad": ([name for name, kind in broad.KINDS.items() if kind.tuning], ("bart", "grf")),
    "IHDP A": (["replication 11", "replication 12"], ("cevae",)),
    "IHDP B": (["replication 11", "replication 12"], ("cevae",)),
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


@cache
def warm_up():
    """A first fit imports modules, which is no part of a method's time."""
    METHODS["tedvae"](broad.load("hahn_small", 0)[0])


def race(task, case, method, data):
    """Fit and predict, less the time that R takes to start."""
    warm_up()
    load = partial(SUITES["ihdp"].load, data, task)
    train, test = broad.load(case, 0, data) if task == "broad" else load(int(case.split()[1]))
    start = time.perf_counter()
    effects = METHODS[method](train)(test.x)
    startup = effects["startup_seconds"].iloc[0] if method in IN_R else 0
    return {"seconds": time.perf_counter() - start - startup}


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


def against_peers(options):
    keys = [
        {"task": task, "case": case, "method": method}
        for task, (cases, peers) in RACES.items()
        for case in cases
        for method in runnable(("tedvae", *peers))
    ]
    results = harness.run(options.out / "speed.csv", race, keys, 1, data=options.data)
    means = results.groupby(["task", "method"], sort=False)["seconds"].agg(geometric_mean)
    return [
        (f"{task}, fit and predict", method, means[task, "tedvae"], theirs)
        for (task, method), theirs in means.items()
        if method != "tedvae"
    ]


def against_ourselves(options):
    checkouts, rivals = {"this": Path(__file__).parents[1]}, [("this", 1), ("this", 2)]
    if options.beside:
        checkouts["other"], rivals = options.beside, [*rivals, ("other", 1)]
    keys = [
        {"package": package, "threads": threads, "case": case}
        for case in (100, 101)
        for package, threads in rivals
    ]
    results = harness.run(options.out / "large.csv", large, keys, checkouts=checkouts)
    means, lines = results.groupby(["package", "threads"]).mean(), []
    for call, rows in {"fit": "5,000", "cate": "100,000", "ate": "100,000"}.items():
        task, times = f"`{call}` on {rows} rows", means[call]
        if options.beside:
            lines.append((task, "the other checkout", times["this", 1], times["other", 1]))
        lines.append((f"{task}, two threads", "one thread", times["this", 2], times["this", 1]))
    return lines


def time_calls(options):
    results = harness.run(options.out / "calls.csv", calls, [{"rows": 1000}, {"rows": 100_000}])
    by_call = pd.melt(results, "rows", var_name="call", value_name="seconds")
    harness.write_table(by_call, ["call", "rows"], options.out / "calls.md")


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--calls", action="store_true", help="time each call instead")
    parser.add_argument("--beside", type=Path, help="another checkout of the package to time")
    options = parser.parse_args()
    if options.beside and not (options.beside / "tedvae").is_dir():
        raise SystemExit(f"{options.beside} holds no package tedvae.")
    if options.calls:
        return time_calls(options)
    lines = against_peers(options) + against_ourselves(options)
    table = pd.DataFrame(lines, columns=["task", "against", "our seconds", "theirs"])
    print(harness.markdown(table.assign(ratio=table["theirs"] / table["our seconds"]).round(2)))


if __name__ == "__main__":
    main()
