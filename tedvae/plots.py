"""Plots of a fit. Each draws on `ax`, or on a new figure, and returns the axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tedvae.criticism import blocks, diagnostics
from tedvae.criticism.replicates import simulate
from tedvae.data.table import column
from tedvae.effects.scores import Scores
from tedvae.results import Checks

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#808080"
ROLE_COLOURS = {"instrument": "#e69f00", "confounder": BLUE, "risk": "#009e73", "none": GREY}
MOST_POINTS = 3000
MOST_NAMES = 30


def _text(value: Any) -> str:
    """A user's name or label, short, and never read as mathematics."""
    text = str(value)
    return (text if len(text) <= 32 else text[:31] + "…").replace("$", r"\$")


def _axes(ax: Axes | None, x: str, y: str, height: float = 3.8) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _band(ax: Axes, x: Any, table: pd.DataFrame, centre: str, label: str) -> None:
    if table["lower"].notna().any():
        ax.fill_between(
            x, table["lower"], table["upper"], color=BLUE, alpha=0.2, lw=0, label="95% interval"
        )
    ax.plot(x, table[centre], color=BLUE, label=label)


def _rows(fit: TEDVAE, data: Any = None) -> pd.DataFrame:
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


def _effect_label(fit: TEDVAE) -> str:
    return f"effect on {_text(fit.state.schema.outcome.name)}"


def history(fit: TEDVAE, ax: Axes | None = None) -> Axes:
    """Each term of the loss, less its final value."""
    terms = fit.history.drop(columns=["loss", "aux_t", "aux_y"])
    ax = _axes(ax, "step", "nats per row above the final value")
    ax.plot(terms - terms.iloc[-1], label=list(terms.columns))
    ax.legend(frameon=False, ncols=2)
    return ax


def overlap(
    fit: TEDVAE, *, treated: Any = None, control: Any = None, ax: Axes | None = None
) -> Axes:
    """The propensity in each of two arms. Where only one has rows, effects are extrapolated."""
    labels, pair = fit.state.schema.pair(treated, control)
    scores, arms = Scores.of(fit.state, fit.state.study), pair.long().tolist()
    share = scores.propensity[arms[1]] / scores.propensity[arms].sum(0)
    ax = _axes(
        ax, f"chance of {_text(labels[1])} rather than {_text(labels[0])}", "share of the arm"
    )
    for arm, label, colour in zip(arms, labels, (BLUE, ORANGE), strict=True):
        values = share[scores.assigned[arm]]
        name = f"{_text(fit.state.schema.treatment.name)} = {_text(label)} ({len(values):,} rows)"
        ax.hist(
            values,
            bins=40,
            range=(0, 1),
            weights=np.full(len(values), 1 / len(values)),
            color=colour,
            alpha=0.55,
            label=name,
        )
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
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
    """How far apart the arms are on each covariate, before and after weighting."""
    control, treated = fit.state.schema.pair(treated, control)[1].long().tolist()
    table = diagnostics.balance_table(
        Scores.of(fit.state, fit.state.study), control, treated, target
    )
    table = table.nlargest(MOST_NAMES, "before").iloc[::-1]
    names = [
        _text(name) + " (instrument)" * declared for name, declared in table["instrument"].items()
    ]
    ax = _axes(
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


def sorted_effects(fit: TEDVAE, data: Any = None, *, ax: Axes | None = None, **pair: Any) -> Axes:
    """Every row's effect with its interval, from the lowest to the highest."""
    table = fit.cate(_rows(fit, data), **pair).sort_values("mean")
    ax = _axes(ax, "rows, sorted by effect", _effect_label(fit))
    _band(ax, np.linspace(0, 1, len(table)), table, "mean", "estimate")
    ax.axhline(0, color=GREY, lw=0.8)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax


def effect_against(
    fit: TEDVAE, covariate: Any, data: Any = None, *, ax: Axes | None = None, **pair: Any
) -> Axes:
    """Each row's effect, with its interval, against one covariate."""
    frame = _rows(fit, data)
    table, values = fit.cate(frame, **pair), column(frame, covariate, "covariate")
    ax = _axes(ax, _text(covariate), _effect_label(fit))
    x = values.to_numpy()
    if values.nunique() <= 8 or values.dtype.kind not in "iufM":
        codes, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
        x = codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
        ax.set_xticks(range(len(labels)), map(_text, labels), rotation=30 * (len(labels) > 4))
    ax.vlines(x, table["lower"], table["upper"], color=BLUE, alpha=min(0.3, 60 / len(x)), lw=1)
    ax.plot(x, table["mean"], ".", color=BLUE, ms=3)
    ax.axhline(0, color=GREY, lw=0.8)
    return ax


def dose_response(
    fit: TEDVAE, doses: Any = None, data: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The mean outcome at each dose, above a rug of the doses that were given."""
    schema, table = fit.state.schema, fit.dose_response(doses, data)
    ax = _axes(ax, _text(schema.treatment.name), f"mean {_text(schema.outcome.name)}")
    _band(ax, table.index, table, "mean", "estimate")
    given = _rows(fit)[schema.treatment.name]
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


def qini(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table that `fit.qini` returns."""
    ax = _axes(ax, "share treated", "gain per row")
    _band(ax, curve.index, curve, "gain", "best predicted first")
    ax.plot(curve.index, curve["random"], color=GREY, ls="--", label="in random order")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax


def prior_sensitivity(
    fit: TEDVAE, priors: Any = None, *, ax: Axes | None = None, **question: Any
) -> Axes:
    """The average effect with its interval, under each prior."""
    table = fit.prior_sensitivity(priors, **question)
    ax = _axes(ax, f"average {_effect_label(fit)}", "prior", 1.3 + 0.35 * len(table))
    places = np.arange(len(table))[::-1]
    ax.hlines(places, table["lower"], table["upper"], color=BLUE)
    ax.plot(table["mean"], places, "o", color=BLUE)
    ax.axvline(0, color=GREY, lw=0.8)
    ax.set_yticks(places, map(_text, table.index))
    return ax


def loadings(fit: TEDVAE, ax: Axes | None = None) -> Axes:
    """Correlations of covariates with factors. Scores and idle dimensions are left out."""
    table = fit.loadings()
    named = blocks.dimensions(fit.state)["kind"].isin(["factor", "free"])
    table = table.loc[:, named] if named.any() else table
    table = table[table.abs().max(axis=1).rank(ascending=False, method="first") <= MOST_NAMES]
    ax = _axes(ax, "", "", 1.5 + 0.17 * len(table))
    image = ax.imshow(table, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    ax.set_xticks(range(table.shape[1]), table.columns, rotation=90 * (table.shape[1] > 10))
    ax.set_yticks(range(len(table)), map(_text, table.index))
    ax.figure.colorbar(image, ax=ax, label="correlation")
    return ax


def roles(fit: TEDVAE, ax: Axes | None = None) -> Axes:
    """Each covariate's links: to the treatment on the left, to the outcome on the right."""
    table = fit.roles()
    order = table["role"].map(list(ROLE_COLOURS).index)
    table = table.assign(order=order, size=table["treatment_strength"] + table["outcome_strength"])
    table = table.loc[(table["size"] + (table["role"] != "none")).nlargest(MOST_NAMES).index]
    table = table.sort_values(["order", "size"], ascending=[False, True])
    ax = _axes(ax, "← correlation with treatment | with outcome →", "", 1.7 + 0.19 * len(table))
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
    ax.set_yticks(range(len(table)), map(_text, table.index))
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
    """Two factors of the training rows, coloured by "effect" or by "treatment"."""
    if colour not in ("effect", "treatment"):
        raise ValueError(f"colour must be 'effect' or 'treatment', not {colour!r}.")
    frame, schema = _rows(fit), fit.state.schema
    points = fit.factors(frame)
    across, up = column(points, x, "factor"), column(points, y, "factor")
    ax, given = _axes(ax, x, y), frame[schema.treatment.name]
    if colour == "treatment" and schema.has_arms:
        for arm in schema.arms:
            ax.scatter(
                across[given == arm], up[given == arm], s=6, alpha=0.6, label=f" {_text(arm)}"
            )
        ax.legend(title=_text(given.name), frameon=False, markerscale=2)
    else:
        values, label = (
            (given, _text(given.name))
            if colour == "treatment"
            else (fit.cate(frame, **pair)["mean"], _effect_label(fit))
        )
        ax.figure.colorbar(ax.scatter(across, up, s=6, c=values), ax=ax, label=label)
    return ax


def checks(result: Checks) -> np.ndarray:
    """Each statistic over the replicates, with the observed value as a line: orange if it fails."""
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
        ax = _axes(grid[row, place], "", "" if place else _text(part))
        ax.hist(result.replicated[part, name], 20, color=BLUE, alpha=0.45)
        ax.axvline(line["observed"], color="black" if line["verdict"] == "ok" else ORANGE, lw=2)
        titled = row == 0 or not lines[row].index.equals(lines[row - 1].index)
        ax.set(yticks=[], title=_text(name) if titled else "")
        ax.xaxis.set_major_locator(MaxNLocator(2))
        ax.tick_params(labelsize=8)
    return grid


def predictive(fit: TEDVAE, ax: Axes | None = None) -> Axes:
    """The observed outcome's histogram, under those of its posterior replicates."""
    state = fit.state
    some = state.study.rows.take(slice(None, None, 1 + len(state.study.index) // MOST_POINTS))
    some, outcome = some.take(some.complete), state.schema.outcome
    drawn = simulate(state, some.x, 24, ["y"], some.t)["y"]
    y, replicated = (outcome.to_user(values.double().numpy()) for values in (some.y, drawn))
    low, high = np.quantile(np.append(y, replicated[0]), [0.002, 0.995])
    edges = (
        np.arange(np.floor(low), high + 1.5) - 0.5
        if outcome.whole and high - low < 50
        else np.linspace(low, high, 41)
    )
    ax = _axes(ax, _text(outcome.name), "rows")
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
