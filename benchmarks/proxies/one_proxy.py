"""The paper's one-confounder study: can a single proxy identify the effect?"""

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from benchmarks import harness
from tedvae import TEDVAE, datasets


def undeclared(data):
    return TEDVAE(random_state=0, progress=False).fit(data.x, data.y, data.t).ate().mean


def true_family(data):
    """Maximum likelihood for two classes in each of which x is normal, started at the truth."""
    x, t, y = data.x["x0"].to_numpy(), data.t.to_numpy(), data.y.to_numpy()
    second = expit(norm.logpdf(x, 1, 5) - norm.logpdf(x, 0, 3) + np.log(3) * (2 * t - 1))
    cells = 2 * t + y
    for _ in range(3000):
        logs, effect = [], 0
        for share in (1 - second, second):
            mean = np.average(x, weights=share)
            variance = np.average((x - mean) ** 2, weights=share)
            counts = np.bincount(cells, share, 4) + 1e-9
            logs.append(np.log(counts[cells]) - ((x - mean) ** 2 / variance + np.log(variance)) / 2)
            effect += share.mean() * np.diff(counts[1::2] / (counts[1::2] + counts[::2]))[0]
        second = expit(logs[1] - logs[0])
    return effect


METHODS = {method.__name__: method for method in (undeclared, true_family)}


def evaluate(rows, case, method):
    data = datasets.one_confounder(rows, seed=case)
    return {"error": abs(METHODS[method](data) - data.effect.mean())}


def main():
    out = harness.parser(__doc__).parse_args().out
    keys = [{"rows": 3000, "case": case, "method": name} for case in range(10) for name in METHODS]
    results = harness.run(out / "one_proxy.csv", evaluate, keys, 1)
    print(results.groupby("method")["error"].agg(harness.mean_and_error))


if __name__ == "__main__":
    main()
