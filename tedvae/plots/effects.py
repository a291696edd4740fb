"""Effects by row, by subgroup and by rank."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from tedvae.data.table import column
from tedvae.plots.drawing import (
    BLUE,
    GREY,
    ORANGE,
    band,
    effect_label,
    labelled,
    per_cent,
    shown,
    some_rows,
)
from tedvae.results import Estimate

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE


def sorted_effects(fit: TEDVAE, data: Any = None, *, ax: Axes | None = None, **pair: Any) -> Axes:
    """Every row's effect with its interval, from the lowest to the highest.

    Args:
        fit: A fitted `TEDVAE`.
        data: The rows to draw; by default the training rows. Large tables are thinned.
        ax: Axes to draw on; by default a new figure's.
        **pair: `treated` and `control`, as in `cate`.

    Examples:
        >>> ax = plots.sorted_effects(fit)
    """
    table = fit.cate(some_rows(fit, data), **pair).sort_values("mean")
    ax = labelled(ax, "rows, sorted by effect", effect_label(fit))
    band(ax, np.linspace(0, 1, len(table)), table, "mean", "estimate", pair.get("level", 0.95))
    ax.axhline(0, color=GREY, lw=0.8)
    ax.xaxis.set_major_formatter(per_cent)
    ax.legend(frameon=False)
    return ax


def effect_against(
    fit: TEDVAE, covariate: Any, data: Any = None, *, ax: Axes | None = None, **pair: Any
) -> Axes:
    """Each row's effect, with its interval, against one covariate.

    Args:
        fit: A fitted `TEDVAE`.
        covariate: Its name.
        data: The rows to draw; by default the training rows. Large tables are thinned.
        ax: Axes to draw on; by default a new figure's.
        **pair: `treated` and `control`, as in `cate`.

    Examples:
        >>> ax = plots.effect_against(fit, "bmi")
    """
    frame = some_rows(fit, data)
    table, values = fit.cate(frame, **pair), column(frame, covariate, "covariate")
    ax = labelled(ax, shown(covariate), effect_label(fit))
    x, gaps = values.to_numpy(), int(values.isna().sum())
    if values.nunique() <= 8 or values.dtype.kind not in "iufM":
        codes, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
        x = codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
        ax.set_xticks(range(len(labels)), map(shown, labels), rotation=30 * (len(labels) > 4))
    elif gaps:
        ax.set_xlabel(f"{shown(covariate)} (missing in {gaps / len(x):.0%} of the rows)")
    ax.vlines(x, table["lower"], table["upper"], color=BLUE, alpha=min(0.3, 60 / len(x)), lw=1)
    ax.plot(x, table["mean"], ".", color=BLUE, ms=3)
    ax.axhline(0, color=GREY, lw=0.8)
    return ax


def qini(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table that `fit.qini` returns.

    Args:
        curve: What `fit.qini` returns.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.qini(fit.qini(new))
    """
    ax = labelled(ax, "share treated", "gain per row")
    band(ax, curve.index, curve, "gain", "best predicted first")
    ax.plot(curve.index, curve["random"], color=GREY, ls="--", label="in random order")
    ax.xaxis.set_major_formatter(per_cent)
    ax.legend(frameon=False)
    return ax


def forest(
    table: pd.DataFrame | Mapping[Any, pd.DataFrame],
    *,
    overall: Estimate | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A line for each estimate, with its interval. Ratios are drawn on a log scale.

    Args:
        table: One with `mean`, `lower` and `upper`, such as `ate(by=...)`, `ranked_groups` and
            `projection` return; or a dict of them, by heading.
        overall: An estimate to draw behind the others.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> subgroups = {name: fit.ate(by=name) for name in ["sex", "bmi"]}
        >>> ax = plots.forest(subgroups, overall=fit.ate())
    """
    parts = {None: table} if isinstance(table, pd.DataFrame) else dict(table)
    ratio = any(part.attrs.get("ratio") for part in parts.values())
    size = sum(len(part) + (heading is not None) for heading, part in parts.items())
    side = "" if None not in parts else ", ".join(map(shown, filter(None, parts[None].index.names)))
    ax = labelled(ax, "ratio" if ratio else "effect", side, 1.2 + 0.3 * size)
    labels: list[str] = []
    headings = []
    for heading, part in parts.items():
        if heading is not None:
            headings.append(len(labels))
            labels.append(shown(heading))
        places = len(labels) + np.arange(len(part))
        labels += [
            ", ".join(map(shown, key)) if isinstance(key, tuple) else shown(key)
            for key in part.index
        ]
        ax.hlines(places, part["lower"], part["upper"], color=BLUE)
        ax.plot(part["mean"], places, "o", color=BLUE)
        for place in places[part["mean"].isna()]:
            ax.text(
                0.02,
                place,
                "no estimate",
                color=GREY,
                va="center",
                transform=ax.get_yaxis_transform(),
            )
    ax.axvline(int(ratio), color=GREY, lw=0.8)
    if overall is not None:
        ax.axvspan(overall.lower, overall.upper, color=ORANGE, alpha=0.12, lw=0)
        ax.axvline(overall.mean, color=ORANGE, ls="--", lw=1, label="overall")
        ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
    if ratio:
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        steps = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        ax.xaxis.set_major_locator(MaxNLocator(6) if high < 5 * low else steps)
        ax.xaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.set_yticks(range(size), labels)
    ax.set_ylim(size - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    for place in headings:
        ax.get_yticklabels()[place].set_fontweight("bold")
    return ax


def targeting(curve: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """How far the effect among the rows ranked first exceeds the average. Its area is the RATE.

    Args:
        curve: What `fit.targeting` returns.
        ax: Axes to draw on; by default a new figure's.

    Examples:
        >>> ax = plots.targeting(fit.targeting())
    """
    ax = labelled(ax, "share of the rows, from the first ranked", "their effect, less the average")
    band(ax, curve.index, curve, "mean", "estimate")
    ax.axhline(0, color=GREY, lw=0.8)
    ax.xaxis.set_major_formatter(per_cent)
    ax.legend(frameon=False)
    return ax
