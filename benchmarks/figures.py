"""A plot of one suite's results."""

import math

import matplotlib.pyplot as plt
import numpy as np

LABELS = {"test_pehe": "test PEHE", "ate_error": "ATE error"}


def panels(count, width=3.4, **options):
    columns = count if count <= 3 else 4
    rows = math.ceil(count / columns)
    size = (max(width * columns, 5), 2.7 * rows)
    figure, grid = plt.subplots(
        rows, columns, figsize=size, squeeze=False, layout="constrained", **options
    )
    return figure, grid.ravel()


def bars(results, measure):
    """Each method's mean error with its standard error, a panel per group."""
    groups = results.groupby("group", sort=False)
    figure, axes = panels(len(groups))
    for ax, (group, rows) in zip(axes, groups, strict=False):
        table = (
            rows.groupby("method")[measure]
            .agg(["mean", "sem"])
            .sort_values("mean", ascending=False)
        )
        colours = np.where(table.index == "tedvae", "#0072b2", "#b5bcc3")
        ax.barh(table.index, table["mean"], xerr=table["sem"].fillna(0), color=colours)
        ax.set(title=group, xlabel=LABELS[measure])
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def curves(results, measure):
    """Groups named "parameter=value": a panel per parameter, and a curve per method."""
    parts = results["group"].str.split("=", expand=True)
    parameters = results.assign(value=parts[1].astype(float)).groupby(parts[0], sort=False)
    figure, axes = panels(len(parameters))
    for ax, (parameter, rows) in zip(axes, parameters, strict=False):
        for method, own in rows.groupby("method"):
            table = own.groupby("value")[measure].agg(["mean", "sem"])
            style = {"color": "black", "lw": 2} if method == "tedvae" else {}
            ax.errorbar(
                table.index, table["mean"], table["sem"], marker="o", ms=4, label=method, **style
            )
        ax.set(xlabel=parameter.replace("_", " "), ylabel=LABELS[measure], ylim=(0, None))
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def radar(results, measure):
    """A spoke per group. Each method's distance from the centre is the least error over its own."""
    errors = results.pivot_table(measure, "group", "method")
    figure, ax = plt.subplots(figsize=(6.4, 4.2), subplot_kw={"polar": True}, layout="constrained")
    angles = np.linspace(0, 2 * np.pi, len(errors) + 1) + np.pi / 4
    for method, values in errors.rdiv(errors.min(axis=1), axis=0).items():
        style = {"color": "black", "lw": 2} if method == "tedvae" else {}
        ax.plot(angles, [*values, values.iloc[0]], marker="o", ms=4, label=method, **style)
    ax.set_xticks(angles[:-1], errors.index.str.replace("_", " ").str.replace("=", "\n= "))
    ax.tick_params(axis="x", pad=22)
    ax.set(ylim=(0, 1.05), title=f"lowest {LABELS[measure]} over each model's own")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
