"""Outcomes along a dose, through time, and along a hidden factor."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tedvae.effects.curves import kaplan_meier_table
from tedvae.effects.readings import readings
from tedvae.effects.rows import outcome_range
from tedvae.plots.drawing import (
    ARM_COLOURS,
    GREY,
    band,
    labelled,
    per_cent,
    shown,
    some_rows,
)
from tedvae.state import Fit

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE


LINE_STYLES = ("-", "--", "-.", ":")


def dose_response(
    fit: TEDVAE, doses: Any = None, data: Any = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The mean outcome at each dose, above a rug of the doses that were given.

    For the training rows, dots show the unadjusted means of rows with like doses.

    Args:
        fit: A fitted `TEDVAE`.
        doses: Where to draw the curve; by default over all but the most extreme doses.
        data: The rows to draw; by default the training rows. Large tables are thinned.
        level: Of the intervals.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> hours = datasets.coaching(300, treatment="hours")
        >>> dosed = TEDVAE().fit(hours, "kg_lost", "hours", covariates=["age", "bmi"])
        >>> ax = plots.dose_response(dosed)
    """
    schema, table = fit.state.schema, fit.dose_response(doses, data, level=level)
    ax = labelled(ax, shown(schema.treatment.name), f"mean {shown(schema.measured)}")
    band(ax, table.index, table, "mean", "estimate", level)
    if data is None:
        _unadjusted(fit.state, ax, table.index)
    if outcome_range(fit.state) == (0, 1):
        ax.yaxis.set_major_formatter(per_cent)
    given = some_rows(fit)[schema.treatment.name]
    ax.plot(
        given,
        np.full(len(given), 0.015),
        "|",
        color=GREY,
        alpha=0.3,
        transform=ax.get_xaxis_transform(),
    )
    ax.legend(frameon=False)
    return ax


def _unadjusted(fit: Fit, ax: Axes, doses: pd.Index) -> None:
    rows = fit.study.rows
    dose, weight = fit.schema.treatment.to_user(rows.t.double().numpy()), rows.weight.numpy()
    table = pd.DataFrame({"dose": dose, "y": readings(fit, fit.study).value})
    table = table[rows.complete.numpy() & (weight > 0)]
    groups = (table["dose"].rank(method="min") - 1) * 10 // len(table)  # ties stay together
    means = table.groupby(groups).apply(
        lambda some: pd.Series(np.average(some, 0, weight[some.index]), table.columns)
    )
    means = means[means["dose"].between(doses.min() - 1e-6, doses.max() + 1e-6)]
    ax.plot(means["dose"], means["y"], "o", color=GREY, ms=4, label="unadjusted")


def survival(
    fit: TEDVAE,
    data: Any = None,
    *,
    by_row: bool = False,
    doses: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The chance of being free of the event through time, in each arm, with bands.

    For the training rows, the unadjusted Kaplan-Meier curves are dotted.

    Args:
        fit: A `TEDVAE` that was fitted with `likelihoods.Survival`.
        data: The rows; by default the training rows.
        by_row: Draw each row's own curves, for up to four rows.
        doses: For a dose, those to draw.
        level: Of the bands.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> days = rng.exponential(200 + 100 * df["coached"])
        >>> followed = df.assign(days=days.clip(max=400), left=days < 400)
        >>> model = TEDVAE(likelihood=likelihoods.Survival(event="left", horizon=365))
        >>> ax = plots.survival(model.fit(followed, "days", "coached", covariates=["age", "bmi"]))
    """
    if by_row and (data is None or len(fit.state.schema.frame(data)) > len(LINE_STYLES)):
        raise ValueError(
            f"by_row draws up to {len(LINE_STYLES)} rows. Pass those, as in df.head(2)."
        )
    table, schema = (
        fit.survival_curves(data, by_row=by_row, doses=doses, level=level),
        fit.state.schema,
    )
    ax = labelled(
        ax,
        shown(schema.outcome.name),
        f"share without {shown(schema.require_survival('This plot').event)}",
    )
    colours = dict(zip(table.index.unique(-2), cycle(ARM_COLOURS), strict=False))
    rows = table.groupby(level=0, sort=False) if by_row else [(None, table)]
    for (row, curves), style in zip(rows, LINE_STYLES, strict=False):
        for arm, curve in curves.groupby(level=-2, sort=False):
            times, colour = curve.index.get_level_values(-1), colours[arm]
            label = (
                f"row {shown(row)}, " * by_row + f"{shown(schema.treatment.name)} = {shown(arm)}"
            )
            ax.fill_between(times, curve["lower"], curve["upper"], color=colour, alpha=0.18, lw=0)
            ax.plot(times, curve["mean"], style, color=colour, label=f" {label}")
    if data is None and schema.has_arms:
        for arm, curve in kaplan_meier_table(fit.state).groupby(level=0, sort=False):
            ax.plot(
                curve.index.get_level_values(-1),
                curve,
                ":",
                color=colours[arm],
                drawstyle="steps-post",
            )
        ax.plot([], [], ":", color=GREY, label=" unadjusted")
    ax.yaxis.set_major_formatter(per_cent)
    ax.margins(x=0)
    ax.legend(frameon=False)
    return ax


def factor_effect(curve: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The effect as a curve in a hidden factor, with its band.

    Args:
        curve: What `fit.factor_effect` returns.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> patients = datasets.frailty(500)
        >>> declared = TEDVAE(random_state=0).fit(
        ...     patients, "recovery", "operated", covariates=["age"],
        ...     proxies={"frailty": ["falls", "grip", "gait", "albumin"]},
        ... )
        >>> ax = plots.factor_effect(declared.factor_effect())
    """
    ax = labelled(ax, f"{shown(curve.index.name)}, in standard deviations from its mean", "effect")
    band(ax, curve.index, curve, "mean", "estimate")
    ax.axhline(0, color=GREY, lw=0.8)
    ax.legend(frameon=False)
    return ax
