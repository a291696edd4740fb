"""The broad suite's Markdown tables. A refused or missing run leaves a blank, also in the means."""

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.broad import KINDS

OURS = "tedvae"
RIVALS = ["bart", "bcf", "grf"]


def mean(values):
    return values.mean(skipna=False)


def geometric_mean(values):
    return np.exp(mean(np.log(values)))


def over_seeds(results, measure, average):
    """One row for each kind, and one column for each method."""
    runs = results.pivot(index=["kind", "seed"], columns="method", values=measure)
    methods = list(dict.fromkeys([OURS, *RIVALS, *runs.columns]))
    kinds = [name for name in KINDS if name in runs.index]
    return runs.reindex(columns=methods).groupby("kind").agg(average).loc[kinds]


def by_kind(results):
    pehe, width, seconds = (
        over_seeds(results, measure, geometric_mean)
        for measure in ("test_pehe", "width", "seconds")
    )
    coverage = over_seeds(results, "coverage", mean)
    errors = pehe.div(pehe["bart"], axis=0).drop(columns="bart")
    errors["ours / best rival"] = pehe[OURS] / pehe[RIVALS].min(axis=1, skipna=False)
    intervals = pd.DataFrame(
        {
            "our coverage": coverage[OURS],
            "bart's coverage": coverage["bart"],
            "our width / bart's": width[OURS] / width["bart"],
        }
    )
    speed = seconds[RIVALS].div(seconds[OURS], axis=0).add_suffix("'s seconds / ours")
    return errors, intervals, speed.assign(**{"our seconds": seconds[OURS]})


def by_half(errors, intervals, speed):
    halves = [KINDS[name].half for name in errors.index]
    means = errors.join([intervals["our width / bart's"], speed]).groupby(halves, sort=False)
    means = means.agg(geometric_mean)
    worst = errors["ours / best rival"].groupby(halves).max(skipna=False)
    lowest = intervals["our coverage"].groupby(halves).min(skipna=False)
    means = means.assign(**{"worst kind, ours / best rival": worst, "our lowest coverage": lowest})
    return means.T.rename_axis("geometric mean over kinds")


def formatted(table):
    cells = table.map(lambda value: "" if np.isnan(value) else f"{value:.2f}")
    return harness.markdown(cells.reset_index())


def report(results):
    sections = []
    for title, tuning in (("Tuning kinds", True), ("Unseen kinds", False)):
        side = results[[KINDS[name].tuning == tuning for name in results["kind"]]]
        if len(side):
            errors, intervals, speed = by_kind(side)
            sections += [
                f"## {title}\n\nA method's name stands for its test PEHE as a ratio of BART's.\n",
                formatted(errors.join(intervals)),
                formatted(by_half(errors, intervals, speed)),
            ]
    return "\n".join(sections)
