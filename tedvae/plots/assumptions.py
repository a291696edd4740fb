"""What an average effect rests on: overlap, balance, no hidden confounder, and its prior."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tedvae.criticism import diagnostics
from tedvae.effects.scores import Scores
from tedvae.plots.drawing import (
    ARM_COLOURS,
    BLUE,
    GREY,
    MOST_NAMES,
    ORANGE,
    effect_label,
    labelled,
    per_cent,
    shown,
)
from tedvae.results import Robustness, number

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE


def overlap(
    fit: TEDVAE, *, treated: Any = None, control: Any = None, ax: Axes | None = None
) -> Axes:
    """The propensity in each of two arms. Where only one has rows, effects are extrapolated.

    Args:
        fit: A fitted `TEDVAE`.
        treated: An arm, as in `ate`.
        control: The arm to compare it with.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.overlap(fit)
    """
    labels, pair = fit.state.schema.pair(treated, control)
    scores, arms = Scores.of(fit.state, fit.state.study), pair.long().tolist()
    share = scores.propensity[arms[1]] / scores.propensity[arms].sum(0)
    ax = labelled(
        ax, f"chance of {shown(labels[1])} rather than {shown(labels[0])}", "share of the arm"
    )
    for arm, label, colour in zip(arms, labels, (BLUE, ORANGE), strict=True):
        values = share[scores.assigned[arm]]
        name = f"{shown(fit.state.schema.treatment.name)} = {shown(label)} ({len(values):,} rows)"
        ax.hist(
            values,
            bins=40,
            range=(0, 1),
            weights=np.full(len(values), 1 / len(values)),
            color=colour,
            alpha=0.55,
            label=name,
        )
    ax.yaxis.set_major_formatter(per_cent)
    ax.legend(frameon=False)
    return ax


def balance(
    fit: TEDVAE,
    *,
    target: str = "all",
    treated: Any = None,
    control: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """How far apart the arms are on each covariate, before and after weighting.

    Args:
        fit: A fitted `TEDVAE`.
        target: The population that the weights aim at, as in `ate`.
        treated: An arm, as in `ate`.
        control: The arm to compare it with.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.balance(fit)
    """
    control, treated = fit.state.schema.pair(treated, control)[1].long().tolist()
    table = diagnostics.balance_table(
        Scores.of(fit.state, fit.state.study), control, treated, target
    )
    table = table.nlargest(MOST_NAMES, "before").iloc[::-1]
    names = [
        shown(name) + " (instrument)" * declared for name, declared in table["instrument"].items()
    ]
    ax = labelled(
        ax, "difference between the arms, in standard deviations", "", 1.5 + 0.2 * len(table)
    )
    places = np.arange(len(table))
    ax.hlines(places, table["before"], table["after"], color=GREY, lw=0.7)
    ax.plot(table["before"], places, "o", color=ORANGE, label="unweighted")
    ax.plot(table["after"], places, "o", color=BLUE, label="weighted")
    ax.axvline(0.1, color=GREY, ls=":")
    ax.set_yticks(places, names)
    ax.legend(frameon=False, loc="lower right")
    return ax


def prior_sensitivity(
    fit: TEDVAE, priors: Any = None, *, ax: Axes | None = None, **question: Any
) -> Axes:
    """The average effect with its interval, under each prior.

    Args:
        fit: A fitted `TEDVAE`.
        priors: As in `fit.prior_sensitivity`.
        ax: Axes to draw on; by default a new figure's.
        **question: Other arguments of `fit.prior_sensitivity`.

    Examples:
        >>> ax = plots.prior_sensitivity(fit)
    """
    table = fit.prior_sensitivity(priors, **question)
    ax = labelled(ax, f"average {effect_label(fit)}", "prior", 1.3 + 0.35 * len(table))
    places = np.arange(len(table))[::-1]
    ax.hlines(places, table["lower"], table["upper"], color=BLUE)
    ax.plot(table["mean"], places, "o", color=BLUE)
    ax.axvline(0, color=GREY, lw=0.8)
    ax.set_yticks(places, map(shown, table.index))
    return ax


def robustness(result: Robustness, *, points: bool = False, ax: Axes | None = None) -> Axes:
    """What the estimate would be after adjusting for a hidden confounder of each strength.

    Beyond the solid line the effect is gone, and beyond the dashed one its interval holds zero.
    The points are confounders as strong as the benchmarks, or a multiple of that.

    Args:
        result: What `fit.robustness` returns.
        points: Label effects on a chance in percentage points.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.robustness(fit.robustness())
    """
    marks = result.benchmarks.dropna(subset=["treatment_share", "outcome_share"])
    ax = labelled(
        ax, "share of the treatment that it explains", "share of the outcome that it explains", 4.8
    )
    sides = (
        np.linspace(0, min(max(1.6 * result.value, 0.01, *1.2 * marks[name]), 0.98), 120)
        for name in ("treatment_share", "outcome_share")
    )
    across, up = np.meshgrid(*sides)
    mean, lower, upper = result.adjusted(across, up)
    levels = [
        x
        for x in MaxNLocator(7).tick_values(
            *np.quantile(mean, [0.1, 1] if mean[0, 0] > 0 else [0, 0.9])
        )
        if x
    ]
    ax.clabel(
        ax.contour(across, up, mean, levels, colors=GREY, linewidths=0.6, linestyles="-"),
        fmt=lambda value: number(value * (100 if points else 1)),
    )
    nearer = lower if result.estimate.mean > 0 else upper
    for values, style, label in ((mean, "-", "no effect"), (nearer, "--", "interval reaches zero")):
        if np.nanmin(values, initial=0) < 0 < np.nanmax(values, initial=0):
            ax.contour(across, up, values, [0], colors=ORANGE, linestyles=style)
            ax.plot([], [], style, color=ORANGE, label=f" {label}")
    colours = cycle([colour for colour in ARM_COLOURS if colour != ORANGE])
    for (name, marked), colour in zip(marks.groupby(level=0, sort=False), colours, strict=False):
        places = marked[["treatment_share", "outcome_share"]].to_numpy()
        ax.plot(*places.T, "o:", color=colour, label=f" {shown(name)}", clip_on=False)
        for (_, strength), place in zip(marked.index, places, strict=True):
            if np.hypot(*(place / [across.max(), up.max()])) > 0.06:  # or they would pile up
                offset: dict[str, Any] = {"xytext": (5, 3), "textcoords": "offset points"}
                ax.annotate(f"{strength:g}\N{MULTIPLICATION SIGN}", place, color=colour, **offset)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(
            major_locator=MaxNLocator(5, steps=[1, 2, 5]),
            major_formatter=per_cent,
        )
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax
