"""Error, coverage, time and memory of TEDVAE and its peers on one suite."""

import pandas as pd

from benchmarks import harness
from benchmarks.methods import METHODS, runnable
from benchmarks.suites import SUITES
from tedvae import metrics


def evaluate(group, case, method, suite, data):
    train, test = SUITES[suite].load(data, group, case)
    rows = pd.concat([train.x, test.x], ignore_index=True)
    effects, cost = harness.measured(lambda: METHODS[method](train)(rows))
    if "peak_mb" in effects:  # a peer that ran in a process of its own
        cost["peak_mb"] = effects["peak_mb"].iloc[0]
    seen, new = effects.iloc[: len(train.x)], effects.iloc[len(train.x) :]
    return {
        "train_pehe": metrics.pehe(seen["mean"], train.effect),
        "test_pehe": metrics.pehe(new["mean"], test.effect),
        "ate_error": metrics.ate_error(effects["mean"], pd.concat([train.effect, test.effect])),
        "coverage": metrics.coverage(new["lower"], new["upper"], test.effect),
        "width": (new["upper"] - new["lower"]).mean(),
        **cost,
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="default: the suite's own")
    parser.add_argument("--tuning", action="store_true", help="run the tuning cases instead")
    parser.add_argument("--first", type=int, help="run only this many cases")
    options = parser.parse_args()

    suite = SUITES[options.suite]
    methods = options.methods or runnable(suite.methods)
    path = options.out / f"{options.suite}{'_tuning' * options.tuning}.csv"
    keys = [
        {"group": group, "case": case, "method": method}
        for group, case in suite.cases(options.tuning)[: options.first]
        for method in methods
    ]
    results = harness.run(path, evaluate, keys, suite=options.suite, data=options.data)
    harness.write_table(results, ["group", "method"], path.with_suffix(".md"))
    suite.figure(results, suite.headline).savefig(path.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
