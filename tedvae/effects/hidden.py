"""The effect as a curve in a hidden factor."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.cells import DataError, nearest
from tedvae.effects.rows import intervals, outcome_range
from tedvae.effects.sampling import shares
from tedvae.model.hidden.belief import Belief
from tedvae.model.hidden.factors import Hidden
from tedvae.state import Fit

AVERAGED_ROWS = 200  # effects differ far less between them than between posterior draws
STEPS = 21


def require(fit: Fit, call: str) -> Hidden:
    if not fit.model.hidden:
        raise DataError(f"{call}() is about hidden factors, and the fit was given no proxies=.")
    return fit.model.hidden


def curve(fit: Fit, factor: Any, values: Any, pair: Tensor, level: float) -> pd.DataFrame:
    """The rows' average effect, were their `factor` at each of `values` and all else as it is."""
    hidden, names = require(fit, "factor_effect"), list(fit.schema.proxies)
    factor = names[0] if factor is None and len(names) == 1 else factor
    if factor not in names:
        raise DataError(f"Name a hidden factor, not {factor!r}. {nearest(factor, names)}")
    k = names.index(factor)
    centre, spread = hidden.measurement.moments[:, k].tolist()
    rows = fit.study.sample(5000, fit.seed).rows
    values = _usual_values(fit, rows.x, k) if values is None else np.atleast_1d(values)
    if not np.isfinite(values := values.astype(float)).all():
        raise DataError("values= takes numbers: standard deviations of the factor from its mean.")

    def averages(x: Tensor, weight: Tensor, at: float | None) -> Tensor:
        """Of the effects, by posterior draw."""

        def believe(x: Tensor) -> Belief:
            belief = fit.model.belief(fit.posterior.typical, x)
            draws = belief.draws
            if at is not None:
                factors = draws.factors.clone()
                factors[:, k] = centre + spread * at
                features = hidden.measurement.curves(factors, *hidden.context(x))
                draws = draws._replace(factors=factors, features=features)
            return Belief(fit.posterior.sites, draws, belief.log_weights)

        effects = torch.cat(
            [b - a for a, b in fit.posterior.believing(believe, x, pair[:, None])], -1
        )
        return effects.double() @ torch.from_numpy(shares(weight.double().numpy()))

    # A few rows give the curve's shape, and all of them its height.
    some = torch.from_numpy(
        np.random.default_rng(fit.seed).permutation(len(rows.x))[:AVERAGED_ROWS]
    )
    few = rows.x[some], rows.weight[some]
    height = averages(rows.x, rows.weight, None) - averages(*few, None)
    draws = torch.stack([averages(*few, at) + height for at in values]).numpy()
    draws, (low, high) = draws * fit.schema.outcome.scale, outcome_range(fit)
    table = intervals(draws.mean(1), draws.var(1), level, pd.Index(values, name=factor))
    return table.assign(
        **{end: table[end].clip(low - high, high - low) for end in ("lower", "upper")}
    )


def _usual_values(fit: Fit, x: Tensor, factor: int) -> np.ndarray:
    """Even steps over the middle 95%."""
    values = fit.posterior.hidden_factors(x, 8)[2:, factor]
    low, high = np.quantile(values.numpy(), [0.025, 0.975]).tolist()
    return np.linspace(low, high, STEPS).round(2)
