"""The factors, and the roles of the covariates."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from tedvae.criticism import blocks
from tedvae.data.table import column
from tedvae.plots.drawing import (
    BLUE,
    GREY,
    MOST_NAMES,
    effect_label,
    labelled,
    shown,
    some_rows,
)

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE

ROLE_COLOURS = {"instrument": "#e69f00", "confounder": BLUE, "risk": "#009e73", "none": GREY}


def loadings(fit: TEDVAE, ax: Axes | None = None) -> Axes:
    """Correlations of covariates with factors. Scores and idle dimensions are left out.

    Args:
        fit: A fitted `TEDVAE`.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.loadings(fit)
    """
    table = fit.loadings()
    named = blocks.dimensions(fit.state)["kind"].isin(["factor", "free"])
    table = table.loc[:, named] if named.any() else table
    table = table[table.abs().max(axis=1).rank(ascending=False, method="first") <= MOST_NAMES]
    ax = labelled(ax, "", "", 1.5 + 0.17 * len(table))
    image = ax.imshow(table, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    ax.set_xticks(range(table.shape[1]), table.columns, rotation=90 * (table.shape[1] > 10))
    ax.set_yticks(range(len(table)), map(shown, table.index))
    ax.figure.colorbar(image, ax=ax, label="correlation")
    return ax


def roles(fit: TEDVAE, ax: Axes | None = None) -> Axes:
    """Each covariate's links: to the treatment on the left, to the outcome on the right.

    Args:
        fit: A fitted `TEDVAE`.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.roles(fit)
    """
    table = fit.roles()
    order = table["role"].map(list(ROLE_COLOURS).index)
    table = table.assign(order=order, size=table["treatment_strength"] + table["outcome_strength"])
    table = table.loc[(table["size"] + (table["role"] != "none")).nlargest(MOST_NAMES).index]
    table = table.sort_values(["order", "size"], ascending=[False, True])
    ax = labelled(ax, "← correlation with treatment | with outcome →", "", 1.7 + 0.19 * len(table))
    for role, colour in ROLE_COLOURS.items():
        places = np.flatnonzero(table["role"] == role)
        if len(places):
            part = table.iloc[places]
            ax.barh(
                places, part["size"], left=-part["treatment_strength"], color=colour, label=role
            )
    ax.axvline(0, color="black", lw=0.8)
    reach = 1.05 * table[["treatment_strength", "outcome_strength"]].to_numpy().max()
    ax.set(xlim=(-reach, reach), ylim=(-0.7, len(table) - 0.3))
    ax.set_yticks(range(len(table)), map(shown, table.index))
    ax.xaxis.set_major_formatter(lambda value, _: f"{abs(value):.2g}")
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def factors(
    fit: TEDVAE,
    x: str = "z_c0",
    y: str = "z_y0",
    *,
    colour: str = "effect",
    ax: Axes | None = None,
    **pair: Any,
) -> Axes:
    """Two factors of the training rows, coloured by "effect" or by "treatment".

    Args:
        fit: A fitted `TEDVAE`.
        x: The dimension across, as `fit.dimensions()` names it.
        y: The dimension upwards.
        colour: "effect" or "treatment".
        ax: Axes to draw on; by default a new figure's.
        **pair: `treated` and `control`, as in `cate`.

    Examples:
        >>> ax = plots.factors(fit)
    """
    if colour not in ("effect", "treatment"):
        raise ValueError(f"colour must be 'effect' or 'treatment', not {colour!r}.")
    frame, schema = some_rows(fit), fit.state.schema
    points = fit.factors(frame)
    across, up = column(points, x, "factor"), column(points, y, "factor")
    ax, given = labelled(ax, x, y), frame[schema.treatment.name]
    if colour == "treatment" and schema.has_arms:
        for arm in schema.arms:
            ax.scatter(
                across[given == arm], up[given == arm], s=6, alpha=0.6, label=f" {shown(arm)}"
            )
        ax.legend(title=shown(given.name), frameon=False, markerscale=2)
    else:
        values, label = (
            (given, shown(given.name))
            if colour == "treatment"
            else (fit.cate(frame, **pair)["mean"], effect_label(fit))
        )
        ax.figure.colorbar(ax.scatter(across, up, s=6, c=values), ax=ax, label=label)
    return ax
