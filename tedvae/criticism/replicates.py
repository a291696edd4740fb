"""Replicated data from the model, in the user's terms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro import poutine
from torch import Tensor

from tedvae.data.columns import Quantity
from tedvae.data.rows import known
from tedvae.isolation import isolated
from tedvae.results import Replicates
from tedvae.state import Fit

MOST_CELLS = 5e8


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
        given = None if x is None else known(x).to(device)
        for _ in range(math.ceil(draws / model.members)):
            program = model.model
            if given is not None:
                program = poutine.replay(program, poutine.trace(model.guide).get_trace(given))
            observed = None if "x" in sites else given  # observing x only saves drawing it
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


def replicate(
    fit: Fit,
    x: Tensor | None,
    index: pd.Index,
    draws: int,
    seed: int | None = None,
    *,
    intervention: Tensor | None = None,
    observed: Tensor | None = None,
) -> Replicates:
    """From the prior, or the posterior given `x`. `observed` treatments bear on `.y` alone."""
    schema = fit.schema
    values = simulate(fit, x, len(index), draws, "xty", intervention, seed)
    t = values["t"] if intervention is None else intervention.expand(draws, -1)
    y = values["y"]
    if intervention is None and observed is not None:
        y = simulate(fit, x, len(index), draws, "y", observed, seed)["y"]

    def table(cells: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(cells, columns=index).rename_axis("draw")

    return Replicates(
        {
            name: table(_covariate(fit, j, values["x"][..., j]))
            for j, name in enumerate(schema.names)
        },
        table(schema.treatment.decode(t.numpy())),
        table(schema.outcome.decode(y.numpy())),
        schema.treatment.name,
        schema.outcome.name,
        table(schema.outcome.decode(values["y"].numpy())),
    )


def _covariate(fit: Fit, position: int, drawn: Tensor) -> np.ndarray:
    """A column that was whole in training stays whole, and one that was never negative stays so."""
    column = fit.schema.covariates[position]
    if not isinstance(column, Quantity):
        return column.decode(drawn.numpy())
    least = column.to_user(float(np.nanmin(known(fit.study.rows.x[:, position]).numpy())))
    if least > -1e-5 * column.scale and not column.dates:
        drawn = drawn.double().clamp_min(column.to_model(0.0))
        values = column.decode(drawn.numpy(), observed=column.whole)
        return np.abs(values) if values.dtype.kind == "f" else values  # rounding leaves -1e-17
    return column.decode(drawn.numpy(), observed=column.whole)
