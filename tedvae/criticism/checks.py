"""Posterior predictive checks: statistics of the data beside those of its replicates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.criticism import times
from tedvae.criticism.replicates import replicate, simulate
from tedvae.data.cells import DataError, nearest
from tedvae.data.columns import Labels
from tedvae.data.study import Study
from tedvae.hazards import KaplanMeier
from tedvae.results import Checks
from tedvae.state import Fit

CHECKED_ROWS = 10_000
CHECKED_CELLS = 5e7  # draws times rows times covariates
CHECKED_LABELS = 7
EXTREME = 0.0025  # a tail this small fails a check; a dozen or so are made at once


def _tail_weight(values: np.ndarray) -> float:
    """The standard deviation over the mean absolute deviation: 1.25 for a normal."""
    return float(values.std() / max(np.abs(values - np.median(values)).mean(), 1e-300))


STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    "mean": np.mean,
    "sd": np.std,
    "q05": partial(np.quantile, q=0.05),
    "median": np.median,
    "q95": partial(np.quantile, q=0.95),
    "zeros": lambda values: float(np.mean(values == 0)),
    "tails": _tail_weight,
}


Statistics = Sequence[str | Callable] | Mapping[str, Callable] | None


def check(fit: Fit, study: Study, statistics: Statistics, draws: int, of: Any = None) -> Checks:
    """`of` is "t", "x", "table", a column's name or a list of these; by default the outcome."""
    study = study.take(study.rows.complete)
    if of is None or of == fit.schema.outcome.name or (of == "y" and "y" not in fit.schema.names):
        values = _outcome_by_arm(fit, study.sample(CHECKED_ROWS, fit.seed), statistics, draws)
        return _compared(values, "arm")
    size = min(CHECKED_ROWS, int(CHECKED_CELLS / max(draws * len(fit.schema.names), 1)))
    study, names = study.sample(max(size, 100), fit.seed), _columns(fit, of)
    if None in names and statistics is None:
        raise ValueError(
            "Checks of the whole table need functions of a DataFrame, such as "
            "statistics=lambda table: table['a'].corr(table['b'])."
        )
    tables, values = _tables(fit, study, draws), {}
    functions = {name: _column_functions(fit, name, study, statistics) for name in names}
    for table in tables:
        for name in names:
            data = table if name is None else table[name].dropna().to_numpy()
            if name is not None and data.dtype.kind in "mM":
                data = (data - np.zeros((), data.dtype)) / np.timedelta64(1, "D")
            for label, function in functions[name].items() if len(data) else ():
                line = values.setdefault(("table" if name is None else name, label), [])
                line.append(float(function(data)))
    return _compared(values, "column")


def _outcome_by_arm(fit: Fit, study: Study, statistics: Statistics, draws: int) -> dict:
    rows, outcome, survival = study.rows, fit.schema.outcome, fit.schema.survival
    simulated, functions = simulate(fit, rows.x, draws, ["y"], rows.t)["y"], _functions(statistics)
    if survival:
        y, events = times.censored_alike(fit, rows, simulated)
    else:
        y = outcome.to_user(torch.cat([rows.y[None], simulated]).double().numpy())
        y = np.where(np.abs(y) < 1e-6 * outcome.scale, 0, y)  # zeros survive standardising
        if statistics is None:
            functions["zeros"] = partial(_zeros, outcome.resolution)
    found, curves = {}, survival is not None and statistics is None
    for arm, members in _arms(fit, rows.t).items():
        lines: Any = y[:, members] if members.any() else []
        if survival and curves:
            lines = list(map(KaplanMeier.of, lines, events[:, members], strict=True))
            functions = times.statistics(survival.horizon)
        for name, function in functions.items() if len(lines) else ():
            found[arm, name] = [float(function(line)) for line in lines]
    return found


def _zeros(resolution: float, values: np.ndarray) -> float:
    """The share that would be recorded as zero."""
    return float(np.mean(np.abs(values) < resolution / 2))


def _columns(fit: Fit, of: Any) -> list[Any]:
    """The columns' own names. None stands for the whole table."""
    schema = fit.schema
    names = [*schema.names, schema.treatment.name, schema.outcome.name]
    meanings = {"x": schema.names, "t": names[-2:-1], "y": names[-1:], "table": [None]}
    meanings |= {name: [name] for name in names}
    items = of if isinstance(of, list) else [of]
    for item in items:
        if item not in meanings:
            raise DataError(
                f"of={item!r} is no column of the fit, nor 'x', 't', 'y' or 'table'. "
                f"{nearest(item, names)}"
            )
    return list(dict.fromkeys(name for item in items for name in meanings[item]))


def _tables(fit: Fit, study: Study, draws: int) -> Iterator[pd.DataFrame]:
    """The observed table, then its replicates, which have its empty cells."""
    schema, rows = fit.schema, study.rows
    observed = schema.decode_x(rows.x, study.index)[schema.names]
    for column, values in ((schema.treatment, rows.t), (schema.outcome, rows.y)):
        observed[column.name] = column.decode(values.numpy(), observed=True)
    drawn, empty = replicate(fit, rows.x, study.index, draws), observed.isna().to_numpy()
    if schema.survival:
        y = times.censored_alike(fit, rows, torch.tensor(drawn.joint_y.to_numpy()))[0]
        observed[schema.outcome.name] = y[0]
        drawn = replace(drawn, joint_y=pd.DataFrame(y[1:], columns=study.index))
    yield observed
    for draw in range(draws):
        yield drawn.table(draw).mask(empty) if empty.any() else drawn.table(draw)


def _column_functions(
    fit: Fit, name: Any, study: Study, statistics: Statistics
) -> dict[str, Callable]:
    """By default, a category is checked by the shares of its commonest labels."""
    schema = fit.schema
    columns = [*schema.covariates, schema.treatment, schema.outcome]
    cells = [*study.rows.x.T[: len(schema.names)], study.rows.t, study.rows.y]
    for column, codes in zip(columns, cells, strict=True):
        if column.name == name and isinstance(column, Labels) and statistics is None:
            common = pd.Series(column.decode(codes.numpy())).value_counts().index[:CHECKED_LABELS]
            return {f"share of {label}": partial(_share, label) for label in common}
    return _functions(statistics)


def _share(label: Any, values: np.ndarray) -> float:
    return float(np.mean(values == label))


def _compared(values: dict, by: str) -> Checks:
    """Each of `values` holds the observed statistic, then its replicates."""
    table = pd.DataFrame(values).rename_axis(columns=[by, "statistic"])
    observed, replicated = table.iloc[0], table.iloc[1:].reset_index(drop=True)
    tied = np.isclose(replicated, observed, rtol=1e-6, atol=0)
    above = ((replicated > observed) & ~tied).mean() + tied.mean(0) / 2
    lower, upper = replicated.quantile([0.025, 0.975]).to_numpy()
    summary = {
        "observed": observed,
        "replicated": replicated.mean(),
        "lower": lower,
        "upper": upper,
    }
    verdict = np.where(np.minimum(above, 1 - above) < EXTREME, "fails", "ok")
    return Checks(pd.DataFrame(summary | {"p_value": above, "verdict": verdict}), replicated)


def _functions(statistics: Statistics) -> dict[str, Callable]:
    if statistics is None or isinstance(statistics, Mapping):
        return dict(statistics or STATISTICS)
    functions = {}
    for item in [statistics] if isinstance(statistics, str) or callable(statistics) else statistics:
        if isinstance(item, str) and item not in STATISTICS:
            raise ValueError(
                f"There is no statistic {item!r}. Pass a function, or one of {list(STATISTICS)}."
            )
        name = item if isinstance(item, str) else getattr(item, "__name__", "statistic")
        functions[name + "'" * (name in functions)] = (
            STATISTICS[item] if isinstance(item, str) else item
        )
    return functions


def _arms(fit: Fit, t: Tensor) -> dict[object, np.ndarray]:
    if fit.schema.has_arms:
        return {label: (t == code).numpy() for code, label in enumerate(fit.schema.arms)}
    low = (t <= t.median()).numpy()
    return {"lower doses": low, "higher doses": ~low}
