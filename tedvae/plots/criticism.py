"""Training, and replicates beside the data."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tedvae.criticism.replicates import simulate
from tedvae.data.columns import Column
from tedvae.plots.drawing import (
    BLUE,
    GREY,
    MOST_POINTS,
    ORANGE,
    labelled,
    per_cent,
    shown,
)
from tedvae.results import Checks

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE


def history(fit: TEDVAE, ax: Axes | None = None) -> Axes:
    """Each term of the loss, less its final value.

    Args:
        fit: A fitted `TEDVAE`.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.history(fit)
    """
    terms = fit.history.drop(columns=["loss", "aux_t", "aux_y"])
    ax = labelled(ax, "step", "nats per row above the final value")
    ax.plot(terms - terms.iloc[-1], label=list(terms.columns))
    ax.legend(frameon=False, ncols=2)
    return ax


def checks(result: Checks) -> np.ndarray:
    """Each statistic over the replicates, with the observed value as a line: orange if it fails.

    Args:
        result: What `fit.check` returns.

    Examples:
        >>> grid = plots.checks(fit.check(["mean", "sd"]))
    """
    parts = result.table.index.unique(0)
    lines = [result.table.loc[part] for part in parts]
    width = max(map(len, lines))
    size = (0.5 + 1.5 * width, 0.5 + 1.4 * len(parts))
    grid = plt.subplots(len(parts), width, figsize=size, squeeze=False, layout="constrained")[1]
    for axes, table in zip(grid, lines, strict=True):
        for ax in axes[len(table) :]:
            ax.set_axis_off()
    for (part, name), line in result.table.iterrows():
        row = parts.get_loc(part)
        place = lines[row].index.get_loc(name)
        ax = labelled(grid[row, place], "", "" if place else shown(part))
        ax.hist(result.replicated[part, name], 20, color=BLUE, alpha=0.45)
        ax.axvline(line["observed"], color="black" if line["verdict"] == "ok" else ORANGE, lw=2)
        titled = row == 0 or not lines[row].index.equals(lines[row - 1].index)
        ax.set(yticks=[], title=shown(name) if titled else "")
        ax.xaxis.set_major_locator(MaxNLocator(2))
        ax.tick_params(labelsize=8)
    return grid


def predictive(fit: TEDVAE, ax: Axes | None = None) -> Axes:
    """The observed outcome's histogram, under those of its posterior replicates.

    An outcome with two values has no shape to show. So its rows are grouped by their predicted
    chance, and each group's observed share is drawn over the range of its replicates.

    Args:
        fit: A fitted `TEDVAE`.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.predictive(fit)
    """
    state = fit.state
    some = state.study.rows.take(slice(None, None, 1 + len(state.study.index) // MOST_POINTS))
    some, outcome = some.take(some.complete), state.schema.outcome
    if outcome.levels == 2:
        drawn = simulate(state, some.x, 240, ["y"], some.t)["y"]
        return _calibration(some.y.numpy(), drawn.float().numpy(), outcome, ax)
    drawn = simulate(state, some.x, 24, ["y"], some.t)["y"]
    y, replicated = (outcome.to_user(values.double().numpy()) for values in (some.y, drawn))
    low, high = np.quantile(np.append(y, replicated[0]), [0.002, 0.995])
    edges = (
        np.arange(np.floor(low), high + 1.5) - 0.5
        if outcome.whole and high - low < 50
        else np.linspace(low, high, 41)
    )
    ax = labelled(ax, shown(outcome.name), "rows")
    ax.xaxis.set_major_locator(MaxNLocator(6))
    ax.hist(y, edges.tolist(), color=GREY, alpha=0.4, label="observed")
    for number, line in enumerate(replicated):
        ax.stairs(
            np.histogram(line, edges)[0],
            edges,
            color=BLUE,
            alpha=0.25,
            label=None if number else "replicated",
        )
    ax.legend(frameon=False)
    return ax


def _calibration(y: np.ndarray, drawn: np.ndarray, outcome: Column, ax: Axes | None) -> Axes:
    # Half of the draws sort the rows, so that the other half's range is not bent by the sorting.
    ranking, drawn = np.array_split(drawn, 2)
    groups = np.array_split(np.argsort(ranking.mean(0)), np.clip(len(y) // 50, 2, 10))
    shares = np.stack([drawn[:, rows].mean(1) for rows in groups])
    event = f"{shown(outcome.name)} = {shown(outcome.decode(np.ones(1), observed=True)[0])}"
    ax, chance = labelled(ax, f"predicted chance of {event}", "share of the group"), shares.mean(1)
    low, high = np.quantile(shares, [0.025, 0.975], axis=1)
    ax.vlines(chance, low, high, color=BLUE, alpha=0.35, lw=7, label="95% of replicates")
    ax.plot(chance, [y[rows].mean() for rows in groups], "o", color="black", label="observed")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(per_cent)
    ax.legend(frameon=False)
    return ax
