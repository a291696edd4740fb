"""The size, power and time of the tests of heterogeneity, beside grf's."""

import subprocess
import tempfile
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.inference_designs import NULL, VARIED
from tedvae import TEDVAE

ROWS = 500
TESTS = {
    "ranked_groups": lambda fit, names, cost: fit.ranked_groups(4).attrs["p_value"],
    "rate": lambda fit, names, cost: fit.rate().p_value,
    "by": lambda fit, names, cost: fit.ate(by=names[0], bins=4).attrs["p_value"],
    "slope": lambda fit, names, cost: fit.projection(names).loc[names[0], "p_value"],
    "slopes": lambda fit, names, cost: fit.projection(names).attrs["p_value"],
    "rule": lambda fit, names, cost: fit.rule(cost=cost).gains["p_value"].iloc[0],
}
ONLY_GRF = ["rate_out_of_bag", "calibration"]
CALLS = {
    "scores": lambda fit, x: fit.scores(),
    "ranked_groups": lambda fit, x: fit.ranked_groups(4),
    "rate": lambda fit, x: fit.rate(),
    "targeting": lambda fit, x: fit.targeting(),
    "projection": lambda fit, x: fit.projection(["x0", "x1", "x2"]),
    "by": lambda fit, x: fit.ate(by="x0"),
    "rule": lambda fit, x: fit.rule(cost=1),
    "population": lambda fit, x: fit.ate(population=x),
    "arm_means": lambda fit, x: fit.arm_means(),
    "balance": lambda fit, x: fit.balance(),
    "robustness": lambda fit, x: fit.robustness(),
}


def drawn(design, seed, rows, folder):
    """Fewer rows than `ROWS` are the first of the same table."""
    rng = np.random.default_rng([seed, zlib.crc32(design.encode())])
    study = (NULL | VARIED)[design](rng, max(rows, ROWS), folder)
    return study._replace(x=study.x[:rows], t=study.t[:rows], y=study.y[:rows])


def fitted(study):
    model = TEDVAE(random_state=0, progress=False)
    return model.fit(study.x, study.y, study.t, **(study.design or {}))


def in_r(study, task):
    x = pd.get_dummies(study.x, dtype=float)
    table = x.set_axis([f"x{j}" for j in range(x.shape[1])], axis=1).assign(t=study.t, y=study.y)
    with tempfile.TemporaryDirectory() as folder:
        table.assign(**(study.design or {})).to_csv(f"{folder}/study.csv", index=False)
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, folder, task], check=True)
        return pd.read_csv(f"{folder}/result.csv").iloc[0].to_dict()


def p_values(design, rows, method, seed, folder):
    study = drawn(design, seed, rows, folder)
    if method == "grf":
        found = in_r(study, "tests")
    else:
        warnings.simplefilter("ignore")  # a test that is not given counts as not rejecting
        fit, names = fitted(study), list(study.x)[:3]
        found = {name: test(fit, names, study.effect) for name, test in TESTS.items()}
    return {name: found.get(name, np.nan) for name in [*TESTS, *ONLY_GRF]}


def seconds(rows, method, folder):
    """CPU time of each call on a fitted model. The first makes the scores, which grf's fit does."""
    study = drawn("line", 0, rows, folder)
    if method == "grf":
        found = in_r(study, "times")
    else:
        start, fit = time.process_time(), fitted(study)
        found = {"fit": time.process_time() - start}
        fit.rule(study.x[:400], outcome=study.y[:400], treatment=study.t[:400])  # imports
        for name, call in CALLS.items():
            kept = fit.state.posterior.kept
            for key in [key for key in kept if name == "scores" or key.startswith("ranks")]:
                del kept[key]
            start = time.process_time()
            call(fit, study.x)
            found[name] = time.process_time() - start
    return {name: found.get(name, np.nan) for name in ["fit", *CALLS]}


def rejections(results):
    """The share of p-values below 0.05, by design and over all of them."""
    tests = results[[*TESTS, *ONLY_GRF]]
    given = tests.notna().groupby(results["method"]).transform("any")
    rejected = (tests < 0.05).astype(float).where(given)
    keys = results[["design", "method", "rows"]]
    both = pd.concat([keys.join(rejected), keys.assign(design="all").join(rejected)])
    groups = both.groupby(list(keys), sort=False)
    cells = groups.mean().map(lambda share: "" if np.isnan(share) else f"{share:.3f}")
    return cells.assign(seeds=groups.size()).reset_index()


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("task", choices=["size", "power", "times"])
    parser.add_argument("--designs", nargs="+", choices=NULL | VARIED, metavar="DESIGN")
    parser.add_argument(
        "--methods", nargs="+", choices=["tedvae", "grf"], default=["tedvae", "grf"]
    )
    parser.add_argument("--seeds", type=int, default=100, help="seeds for each design")
    parser.add_argument("--workers", type=int, default=1, help="processes to run jobs in")
    options = parser.parse_args()

    path = options.out / f"inference_{options.task}.csv"
    if options.task == "times":
        keys = [
            {"rows": n, "method": method} for n in (1000, 100_000) for method in options.methods
        ]
        results = harness.run(path, seconds, keys, folder=options.data)
        print(results.set_index(["rows", "method"]).T.round(3).to_string())
        return
    halved = {"tedvae": [ROWS // 2]} if options.task == "power" else {}
    keys = [
        {"design": design, "rows": rows, "method": method, "seed": seed}
        for seed in range(options.seeds)
        for design in options.designs or (NULL if options.task == "size" else VARIED)
        for method in options.methods
        for rows in [ROWS, *halved.get(method, [])]
    ]
    results = harness.run(path, p_values, keys, options.workers, folder=options.data)
    print(harness.markdown(rejections(pd.DataFrame(keys).merge(results))))


if __name__ == "__main__":
    main()
