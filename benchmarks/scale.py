"""Time, memory and error as the rows grow, with 30 covariates."""

import tempfile

from benchmarks import harness
from benchmarks.methods import METHODS
from benchmarks.simulations import simulate
from tedvae import TEDVAE, metrics

FILE_ROWS = 100_000
JOBS = [
    *((rows, "tedvae") for rows in (10**4, 10**5, 10**6)),
    (10**7, "tedvae, from Parquet"),
    *((rows, "causal_forest") for rows in (10**4, 10**5)),
]


def evaluate(rows, method):
    test = simulate("scale", 10_000, 99, 30)
    if method in METHODS:
        train = simulate("scale", rows, 100, 30)
        effects, cost = harness.measured(lambda: METHODS[method](train)(test.x))
    else:
        with tempfile.TemporaryDirectory() as folder:
            for part in range(rows // FILE_ROWS):
                simulate("scale", FILE_ROWS, 100 + part, 30).frame.to_parquet(
                    f"{folder}/{part}.parquet"
                )
            model = TEDVAE(random_state=0, progress=False)
            effects, cost = harness.measured(
                lambda: model.fit(folder, "y", "t", covariates="all").cate(test.x)
            )
    return {
        "test_pehe": metrics.pehe(effects["mean"], test.effect),
        "coverage": metrics.coverage(effects["lower"], effects["upper"], test.effect),
        **cost,
        "process_mb": harness.usage()[1],
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--most-rows", type=int, default=10**7)
    options = parser.parse_args()
    keys = [{"rows": rows, "method": method} for rows, method in JOBS if rows <= options.most_rows]
    results = harness.run(options.out / "scale.csv", evaluate, keys)
    harness.write_table(results, ["rows", "method"], options.out / "scale.md")


if __name__ == "__main__":
    main()
