"""Wall-clock seconds on the CPU and on a GPU of the same machine."""

import time

import pandas as pd

from benchmarks import harness
from benchmarks.simulations import simulate
from tedvae import TEDVAE, metrics

JOBS = {
    "default, 3,000 rows": (3000, TEDVAE),
    "default, 300,000 rows": (300_000, TEDVAE),
    "paper, 3,000 rows": (3000, TEDVAE.paper),
}


def evaluate(job, device):
    rows, build = JOBS[job]
    train, test = simulate("speed", rows + 100_000, 100).split(rows)
    start = time.perf_counter()
    fit = build(random_state=0, progress=False, device=device).fit(train.x, train.y, train.t)
    fitted = time.perf_counter()
    effects = fit.cate(test.x)["mean"]
    times = {"fit": fitted - start, "cate": time.perf_counter() - fitted}
    return {"job": job, "device": device, **times, "PEHE": metrics.pehe(effects, test.effect)}


def main():
    harness.parser(__doc__).parse_args()
    small = simulate("speed", 200, 0)
    for device in ("cpu", "cuda"):  # imports and kernels are loaded once
        TEDVAE(progress=False, device=device, steps=2).fit(small.x, small.y, small.t).cate()
    table = pd.DataFrame([evaluate(job, device) for job in JOBS for device in ("cpu", "cuda")])
    print(harness.markdown(table.round(3)))


if __name__ == "__main__":
    main()
