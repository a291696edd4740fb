"""Replicated data from the model, in the user's terms."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from pyro import poutine
from torch import Tensor

from tedvae.data.columns import Quantity
from tedvae.isolation import isolated
from tedvae.model.program import Model
from tedvae.model.sites import Sites, traced
from tedvae.predictive import Posterior
from tedvae.results import Replicates
from tedvae.state import Fit

MOST_CELLS = 5e8


def simulate(
    fit: Fit,
    x: Tensor,
    draws: int,
    names: Sequence[str],
    t: Tensor | None = None,
    seed: int | None = None,
    posterior: Posterior | None = None,
    prior: bool = False,
    imposed: bool = False,
) -> dict[str, Tensor]:
    """Values of the sites `names`, (draws, ...), for rows like `x`; "mean" is that of y.

    They come from the `prior`, or else from the posterior given `x`: by default from new draws.
    y is drawn under `t` where that is given and not NaN. The site "t" is simulated all the same.
    Unless `t` is `imposed`, it is what the rows were seen to get, which tells of hidden factors.
    """
    model, device = fit.model, fit.posterior.device
    cells = draws * len(x) * (len(fit.schema.covariates) if "x" in names else 1)
    if not 0 < cells <= MOST_CELLS:
        asked = f"{draws} draws of {len(x):,} rows make {cells:,} cells"
        raise ValueError(f"{asked}. Ask for 1 to {MOST_CELLS:,.0f}.")
    # A user's sample statements are written for one draw at a time.
    size = 1 if model.has_users_sites else max(min(2**16 // len(x), 16), 1)
    parts: dict[str, list[Tensor]] = {name: [] for name in names}
    with isolated(fit.seed if seed is None else seed, device):
        x, t = x.to(device), None if t is None else t.to(device)
        noise = torch.randn(draws, 1, model.posterior.size, device=device)
        every = posterior.sites if posterior else model.posterior.at(noise)
        for first in range(0, draws, size):
            count = min(size, draws - first)
            some: Any = (first, 0) if size == 1 else slice(first, first + count)
            sites = None if prior else Sites({name: value[some] for name, value in every.items()})
            with nullcontext() if size == 1 else pyro.plate("draws", count, dim=-2):
                nodes = _run(model, sites, _filled(fit, x, first), t, "x" in names, imposed)
            for name in names:
                value = nodes["y"]["fn"].mean if name == "mean" else nodes[name]["value"]
                if size == 1:
                    value = value[None]
                elif name in every:
                    value = value[:, 0]
                elif name.startswith("z_"):
                    value = value.expand(count, -1, -1)
                parts[name].append(value.cpu())
    return {name: torch.cat(values) for name, values in parts.items()}


def _filled(fit: Fit, x: Tensor, draw: int) -> Tensor:
    """Unknown covariates count as missing. In the columns that extensions read, such as a new
    school, each draw tries another value from training."""
    stand_in = fit.facts.stand_ins[draw % len(fit.facts.stand_ins)].to(x, copy=True)
    stand_in[: len(fit.schema.covariates)] = torch.nan
    return x.where(~x.isinf(), stand_in)


def _run(
    model: Model, sites: Sites | None, x: Tensor, t: Tensor | None, new_x: bool, imposed: bool
) -> Any:
    program: Callable = model.model
    if sites is not None:
        encoders, read = zip(("z_t", "z_c", "z_y"), model.encoders, strict=True), model.features(x)
        with pyro.plate("rows", len(x), dim=-1):
            z = {name: pyro.sample(name, encoder(sites, read)) for name, encoder in encoders}
        program = poutine.condition(program, sites | z)
    given = {"like": x} if new_x else {"x": x}  # observing x only saves drawing it
    if t is not None and t.isnan().any():
        t = t.where(~t.isnan(), traced(program, **given)["t"]["value"])
    if t is not None and model.hidden and not imposed:
        nodes = traced(program, **given, t=t)
        return nodes | {"t": {"value": nodes["t"]["fn"].sample()}}
    nodes = traced(program if t is None else poutine.do(program, {"t": t}), **given)
    if new_x and model.hidden:
        nodes["x"]["value"][..., model.hidden.measurement.columns] = nodes["proxies"]["value"]
    return nodes


def replicate(
    fit: Fit,
    x: Tensor,
    index: pd.Index,
    draws: int,
    seed: int | None = None,
    *,
    prior: bool = False,
    intervention: Tensor | None = None,
    observed: Tensor | None = None,
) -> Replicates:
    """From the prior, or the posterior given `x`. `observed` treatments bear on `.y` alone."""
    schema = fit.schema
    values = simulate(fit, x, draws, "xty", intervention, seed, prior=prior, imposed=True)
    t = values["t"] if intervention is None else intervention.expand(draws, -1)
    y = values["y"]
    if intervention is None and observed is not None:
        y = simulate(fit, x, draws, "y", observed, seed)["y"]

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
    if position in fit.facts.never_negative:
        drawn = drawn.double().clamp_min(column.to_model(0.0))
        values = column.decode(drawn.numpy(), observed=column.whole)
        return np.abs(values) if values.dtype.kind == "f" else values  # rounding leaves -1e-17
    return column.decode(drawn.numpy(), observed=column.whole)
