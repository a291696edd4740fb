"""Effects on survival: against grf's causal survival forest, and real trials' Kaplan-Meier.

Run `python -m benchmarks.survival`. It needs R with the packages grf and survival.
"""

import io
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks import survival_processes as processes
from tedvae import TEDVAE, likelihoods

ROWS, TEST_ROWS, POPULATION = 2000, 1000, 20_000


def fitted(train, horizon, **options):
    likelihood = likelihoods.Survival(event="event", horizon=horizon)
    model = TEDVAE(likelihood=likelihood, random_state=0, progress=False)
    return model.fit(train, "time", "t", covariates="all", **options)


def tedvae(train, query, horizon):
    def work():
        fit = fitted(train, horizon)
        return fit, fit.cate(query), fit.ate()

    (fit, effects, average), cost = harness.measured(work)
    effects = effects.assign(ate=average.mean, ate_sd=average.sd, seconds=cost["seconds"])
    return effects, fit.at_time(horizon / 2).cate(query)


def grf(train, query, horizon, mode="default"):
    """Its seconds leave out R's start and the files."""
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv", index=False)
        query.to_csv(f"{folder}/query.csv", index=False)
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, folder, str(horizon), mode], check=True)
        return pd.read_csv(f"{folder}/effects.csv"), None


METHODS = {"tedvae": tedvae, "grf": grf, "grf_fast": partial(grf, mode="fast")}


def judged(effects, truth):
    if effects is None:
        return np.nan, np.nan
    covered = (effects["lower"] <= truth) & (truth <= effects["upper"])
    return np.sqrt(np.mean((effects["mean"] - truth) ** 2)), covered.mean()


def simulated(process, seed, method):
    train, horizon = processes.draw(process, ROWS, seed)
    query = processes.draw(process, TEST_ROWS, 1000 + seed)[0].filter(regex=r"^x\d")
    effects, halfway = METHODS[method](train, query, horizon)
    on_mean, on_survival = processes.truth(process, query, horizon / 2)
    everyone = processes.draw(process, POPULATION, 999)[0]
    average = processes.truth(process, everyone, horizon, points=100)[0].mean()
    figures = (*judged(effects, on_mean), *judged(halfway, on_survival))
    return {
        **dict(zip(["pehe", "coverage", "halfway_pehe", "halfway_coverage"], figures, strict=True)),
        "width": (effects["upper"] - effects["lower"]).mean(),
        "ate_error": effects["ate"][0] - average,
        "ate_sd": effects["ate_sd"][0],
        "censored": ((train.event == 0) & (train.time < horizon)).mean(),
        "seconds": effects["seconds"][0],
    }


# From R's survival package: the table, its treated rows, its events, a horizon and covariates.
TRIALS = {
    "colon": (
        "subset(colon, etype == 2 & rx != 'Lev')",
        "rx != 'Obs'",
        "status == 1",
        1826,
        "sex age obstruct perfor adhere nodes differ extent surg node4",
    ),
    "pbc": (
        "subset(pbc, !is.na(trt))",
        "trt == 1",
        "status > 0",
        2922,
        "age sex ascites hepato spiders edema bili albumin protime stage",
    ),
    "veteran": ("veteran", "trt == 2", "status == 1", 365, "celltype karno diagtime age prior"),
    "cgd": (
        "subset(cgd, enum == 1) |> transform(time = tstop)",
        "treat != 'placebo'",
        "status == 1",
        300,
        "sex age height weight inherit steroids propylac",
    ),
}


def real_trial(name):
    source, treated, event, horizon, covariates = TRIALS[name]
    program = (
        f"library(survival); table <- transform({source}, t = 1 * ({treated}));"
        f"write.csv(transform(table, event = 1 * ({event})), row.names = FALSE)"
    )
    text = subprocess.run(["Rscript", "-e", program], check=True, capture_output=True).stdout
    return pd.read_csv(io.BytesIO(text))[["t", "time", "event", *covariates.split()]], horizon


def restricted_mean(arm, horizon):
    """The area under the Kaplan-Meier curve, and Greenwood's variance of it."""
    times, deaths = np.unique(
        arm.time[(arm.event == 1) & (arm.time <= horizon)], return_counts=True
    )
    at_risk = (arm.time.to_numpy() >= times[:, None]).sum(1)
    areas = np.cumprod(1 - deaths / at_risk) * np.diff(times, append=horizon)
    later = areas[::-1].cumsum()[::-1]
    return times[0] + areas.sum(), later**2 @ (deaths / at_risk / (at_risk - deaths).clip(1))


def real(trial, method):
    table, horizon = real_trial(trial)
    if method == "kaplan_meier":
        control, treated = (restricted_mean(arm, horizon) for _, arm in table.groupby("t"))
        mean, width = treated[0] - control[0], 2 * 1.96 * (treated[1] + control[1]) ** 0.5
    else:
        average = fitted(table, horizon, propensity=0.5 if method == "tedvae" else None).ate()
        mean, width = average.mean, average.upper - average.lower
    return {"rows": len(table), "horizon": horizon, "ate": mean, "width": width}


def summary(results):
    results = results.assign(ate_covered=results.ate_error.abs() < 1.96 * results.ate_sd)
    shown = ["censored", "pehe", "coverage", "width", "halfway_coverage", "ate_covered", "seconds"]
    groups = results.groupby(["process", "method"], sort=False)
    table = groups[shown].mean().map(lambda value: "" if np.isnan(value) else f"{value:.3g}")
    return table.assign(seeds=groups.size()).reset_index()


def ratios(results):
    """Geometric means over the cases that both methods ran."""
    logs = np.log(results.set_index(["method", "process", "seed"])[["pehe", "seconds"]])
    for peer in sorted({*results.method} - {"tedvae"}) if "tedvae" in {*results.method} else ():
        gaps = (logs.loc["tedvae"] - logs.loc[peer]).dropna()
        by_process = np.exp(gaps.groupby("process", sort=False).mean())
        by_process.loc["all"] = np.exp(gaps.mean())
        yield by_process.round(2).add_suffix(f" / {peer}").reset_index()


def main():
    parser = harness.parser(__doc__)
    names = [*processes.JUDGED, *processes.TUNING]
    parser.add_argument("--processes", nargs="*", choices=names, default=[*processes.JUDGED])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS])
    parser.add_argument("--trials", nargs="*", choices=TRIALS, default=[*TRIALS])
    parser.add_argument("--seeds", type=int, default=2, help="seeds for each process")
    options = parser.parse_args()

    keys = [
        {"process": process, "seed": seed, "method": method}
        for seed in range(options.seeds)
        for process in options.processes
        for method in options.methods
    ]
    if keys:
        results = harness.run(options.out / "survival.csv", simulated, keys, workers=1)
        print(*map(harness.markdown, [summary(results), *ratios(results)]), sep="\n")
    methods = ("kaplan_meier", "tedvae", "tedvae_estimated_chances")
    if keys := [{"trial": trial, "method": m} for trial in options.trials for m in methods]:
        print(
            harness.markdown(
                harness.run(options.out / "survival_trials.csv", real, keys, workers=1)
            )
        )


if __name__ == "__main__":
    main()
