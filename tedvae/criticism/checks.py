"""Replicated data from the model, and predictive checks on it."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro import poutine
from torch import Tensor

from tedvae.data.study import Study
from tedvae.isolation import isolated
from tedvae.results import Checks, Replicates
from tedvae.state import Fit

MOST_CELLS = 5e8
CHECKED_ROWS = 10_000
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


def simulate(
    fit: Fit,
    x: Tensor | None,
    rows: int,
    draws: int,
    sites: Sequence[str],
    t: Tensor | None = None,
    seed: int | None = None,
) -> dict[str, Tensor]:
    """Values of `sites`, (draws, rows, ...): from the prior, or from the posterior given `x`.

    y is drawn under `t` where that is given and not NaN. The site "t" is simulated all the same.
    """
    model, device = fit.model, fit.posterior.device
    cells = draws * rows * (len(fit.schema.covariates) if "x" in sites else 1)
    if not 0 < cells <= MOST_CELLS:
        raise ValueError(
            f"{draws} draws of {rows:,} rows make {cells:,} cells. Ask for 1 to {MOST_CELLS:,.0f}."
        )
    parts: dict[str, list[Tensor]] = {site: [] for site in sites}
    with isolated(fit.seed if seed is None else seed, device):
        known = None if x is None else x.where(~x.isinf(), torch.nan).to(device)
        for _ in range(math.ceil(draws / model.members)):
            program = model.model
            if known is not None:
                program = poutine.replay(program, poutine.trace(model.guide).get_trace(known))
            observed = None if "x" in sites else known  # observing x only saves drawing it
            if t is not None:
                program = _under(program, t.to(device), observed, rows)
            trace: Any = poutine.trace(program).get_trace(observed, rows=rows)
            for site in sites:
                parts[site].append(trace.nodes[site]["value"].cpu())
    return {site: torch.cat(values)[:draws] for site, values in parts.items()}


def _under(program: Callable, t: Tensor, x: Tensor | None, rows: int) -> Callable:
    if t.isnan().any():
        trace: Any = poutine.trace(program).get_trace(x, rows=rows)
        t = t.where(~t.isnan(), trace.nodes["t"]["value"])
    return poutine.do(program, {"t": t})


def replicates(fit: Fit, values: dict[str, Tensor], index: pd.Index) -> Replicates:
    def table(decode: Callable, draws: Tensor) -> pd.DataFrame:
        return pd.DataFrame(decode(draws.numpy()), columns=index).rename_axis("draw")

    schema = fit.schema
    return Replicates(
        {c.name: table(c.decode, values["x"][..., j]) for j, c in enumerate(schema.covariates)},
        table(schema.treatment.decode, values["t"]),
        table(schema.outcome.decode, values["y"]),
        schema.treatment.name,
        schema.outcome.name,
    )


def check(
    fit: Fit,
    study: Study,
    statistics: Sequence[str | Callable] | Mapping[str, Callable] | None,
    draws: int,
) -> Checks:
    functions = _functions(statistics)
    usable = study.rows.complete.nonzero()[:, 0]
    order = torch.randperm(len(usable), generator=torch.Generator().manual_seed(fit.seed))
    rows, outcome = study.rows.take(usable[order[:CHECKED_ROWS].sort().values]), fit.schema.outcome
    simulated = simulate(fit, rows.x, len(rows.x), draws, ["y"], rows.t)["y"]
    y = outcome.to_user(torch.cat([rows.y[None], simulated]).double().numpy())
    y[0] = np.where(np.abs(y[0]) < 1e-6 * outcome.scale, 0, y[0])  # zeros survive standardising

    values = {
        (arm, name): [float(function(line)) for line in y[:, members]]
        for arm, members in _arms(fit, rows.t).items()
        for name, function in functions.items()
        if members.any()
    }
    table = pd.DataFrame(values).rename_axis(columns=["arm", "statistic"])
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


def _functions(
    statistics: Sequence[str | Callable] | Mapping[str, Callable] | None,
) -> dict[str, Callable]:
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
