"""What the plots share: colours, axes, bands and safe labels."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#808080"
ARM_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MOST_POINTS = 3000
MOST_NAMES = 30


def shown(value: Any) -> str:
    """A user's name or label, short, and never read as mathematics."""
    if isinstance(value, float):
        value = f"{value + 0.0:.10g}".replace("nan", "missing")
    text = "missing" if pd.isna(value) is True else str(value)
    return (text if len(text) <= 32 else text[:31] + "…").replace("$", r"\$")


def labelled(ax: Axes | None, x: str, y: str, height: float = 3.8) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def band(
    ax: Axes, x: Any, table: pd.DataFrame, centre: str, label: str, level: float | None = None
) -> None:
    """A ready table does not say the `level` of its intervals."""
    name = f"{level * 100:g}% interval" if level else "interval"
    if table["lower"].notna().any():
        ax.fill_between(x, table["lower"], table["upper"], color=BLUE, alpha=0.2, lw=0, label=name)
    ax.plot(x, table[centre], color=BLUE, label=label)


def some_rows(fit: TEDVAE, data: Any = None) -> pd.DataFrame:
    """At most MOST_POINTS rows of `data`, or of the training data with its treatment."""
    state = fit.state
    if data is not None:
        frame = state.schema.frame(data)
        return frame.iloc[:: 1 + len(frame) // MOST_POINTS]
    some = slice(None, None, 1 + len(state.study.index) // MOST_POINTS)
    frame = state.schema.decode_x(state.study.rows.x[some], state.study.index[some])
    frame[state.schema.treatment.name] = state.schema.treatment.decode(
        state.study.rows.t[some].numpy()
    )
    return frame


def effect_label(fit: TEDVAE) -> str:
    return f"effect on {shown(fit.state.schema.measured)}"


def per_cent(share: float, _: float) -> str:
    """A tick's label."""
    return f"{round(100 * share, 9):zg}%"
