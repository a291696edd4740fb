"""Effects from noisy proxies of hidden confounders, beside peers and an oracle that sees them."""

import sys
import warnings
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import harness, methods
from benchmarks.proxies.designs import DESIGNS, SEMI_REAL, TUNED, UNSEEN
from tedvae import TEDVAE, DataError

TEST_ROWS = 1000


def _ours(train, test, **options):
    fit = TEDVAE(random_state=0, progress=False).fit(train.x, train.y, train.t, **options)
    estimate = fit.ate()
    return estimate.mean, estimate.lower, estimate.upper, fit.cate(test.x)["mean"].to_numpy()


def tedvae(study, train, test):
    return _ours(
        train,
        test,
        proxies=study.columns if study.listed else study.proxies,
        reliability=study.reliability,
    )


def undeclared(study, train, test):
    return _ours(train, test)


def oracle(study, train, test):
    """Our default fit, with the confounders in place of their proxies."""
    seeing = (replace(d, x=d.x.drop(columns=study.columns).join(d.factors)) for d in (train, test))
    return _ours(*seeing)


def _filled(x):
    gaps = x.loc[:, x.isna().any()].isna().add_suffix("_missing")
    return x.fillna(x.mean()).join(gaps.astype(float))


def _peer(method):
    """It predicts the test rows alone, so its average effect is judged on those."""

    def run(study, train, test):
        x = _filled(pd.concat([train.x, test.x]))
        effects = method(replace(train, x=x.loc[train.x.index]))(x.loc[test.x.index])["mean"]
        mean = effects.mean() - test.effect.mean() + train.effect.mean()
        return mean, np.nan, np.nan, effects.to_numpy()

    return run


def proximal(study, train, test):
    """Two-stage least squares, in which half of each factor's proxies instrument the others.

    It is run both ways round and averaged, with the treatment's product with each regressor, so
    that the effect may vary. The half that is instrumented is one score, since a second would be
    all but collinear with the first.
    """
    x = _filled(train.x)
    x = (x - x.mean()) / x.std().replace(0, 1)
    groups = study.proxies.values()
    if min(map(len, groups)) < 2:
        raise DataError("Proximal least squares needs two proxies of each factor.")
    others, t, y = x.drop(columns=study.columns).to_numpy(), train.t.to_numpy(), train.y.to_numpy()
    effects, influences = [], []
    for side in (0, 1):
        scores = [x[own[side::2]] @ np.linalg.eigh(x[own].corr())[1][side::2, -1] for own in groups]
        instruments = x[[name for own in groups for name in own[1 - side :: 2]]].to_numpy()

        def design(measures):
            return np.column_stack([t, np.ones(len(t)), others, measures, t[:, None] * measures])

        regressors, first = design(np.column_stack(scores)), design(instruments)
        fitted = first @ np.linalg.lstsq(first, regressors)[0]
        solver = np.linalg.pinv(fitted)
        effects.append(solver[0] @ y)
        influences.append(solver[0] * (y - regressors @ (solver @ y)))
    effect, margin = np.mean(effects), 1.96 * np.linalg.norm(np.mean(influences, 0))
    return effect, effect - margin, effect + margin, np.full(len(test.x), np.nan)


METHODS = {one.__name__: one for one in (tedvae, undeclared, oracle, proximal)}
METHODS |= {name: _peer(methods.METHODS[name]) for name in ("bart", "cevae")}


def evaluate(design, rows, seed, method, folder):
    rng = np.random.default_rng([seed, rows, zlib.crc32(design.encode())])
    study = DESIGNS[design](folder, rows + TEST_ROWS, rng)
    train, test = study.data.split(rows)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found, usage = harness.measured(lambda: METHODS[method](study, train, test))
    except ValueError as refusal:
        print(f"{method} refused {design}, seed {seed}: {refusal}", file=sys.stderr)
        found, usage = (np.nan,) * 4, {"seconds": np.nan}
    (mean, lower, upper, effects), truth = found, train.effect.mean()
    return {
        "error": mean - truth,
        "covered": np.nan if np.isnan(lower) else int(lower <= truth <= upper),
        "width": upper - lower,
        "pehe": np.sqrt(np.mean((effects - test.effect.to_numpy()) ** 2)),
        "seconds": usage["seconds"],
    }


def summary(results):
    """Means over the seeds that each method ran on. Slow peers need few: their errors are bias."""
    cases = results.assign(error=results["error"].abs()).groupby(
        ["rows", "design", "method"], sort=False
    )
    means = cases.mean().unstack("method", sort=False)

    def ratio(figure, peer):
        return means[figure, "tedvae"] / means[figure].get(peer, np.nan)

    figures = (
        means["error"]
        .reindex(columns=list(METHODS))
        .assign(
            **{f"error / {peer}": ratio("error", peer) for peer in ("bart", "proximal")},
            coverage=means["covered", "tedvae"],
            **{
                "PEHE / bart": ratio("pehe", "bart"),
                "time / default": ratio("seconds", "undeclared"),
            },
        )
    )
    cells = figures.map(lambda value: "" if np.isnan(value) else f"{value:.3g}")
    return cells.assign(seeds=cases.size().xs("tedvae", level="method")).reset_index()


def main():
    parser = harness.parser(__doc__)
    halves = {"tuned": TUNED, "unseen": UNSEEN, "semi-real": SEMI_REAL}
    parser.add_argument(
        "--designs", nargs="+", choices=[*halves, *DESIGNS], default=halves, metavar="NAME"
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--rows", nargs="+", type=int, default=[3000])
    parser.add_argument("--seeds", type=int, default=20, help="seeds for each design")
    parser.add_argument("--workers", type=int, default=1, help="processes to run jobs in")
    options = parser.parse_args()
    keys = [
        {"design": design, "rows": rows, "seed": seed, "method": method}
        for seed in range(options.seeds)
        for rows in options.rows
        for name in options.designs
        for design in halves.get(name, [name])
        for method in methods.runnable(options.methods)
    ]
    results = harness.run(
        options.out / "proxies.csv", evaluate, keys, options.workers, folder=options.data
    )
    if "tedvae" in set(results["method"]):
        print(harness.markdown(summary(results)))


if __name__ == "__main__":
    main()
