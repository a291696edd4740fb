"""Rank fits by their effects, without the truth."""

import torch

from tedvae.criticism.ridge import residuals_on
from tedvae.data.rows import Rows, known
from tedvae.effects.readings import yardstick
from tedvae.state import Fit


def share_removed(fit: Fit, rows: Rows) -> float:
    """The share of the R-loss (Nie and Wager 2021) of a constant effect that the fit removes.

    The outcome and the treatment are adjusted by regressions on these rows alone, so every
    candidate is judged by the same yardstick. For doses, predictions are judged directly.
    """
    rows, kind = rows.take(rows.complete), fit.schema.kind
    if len(rows.x) < 10:
        raise ValueError(
            f"Only {len(rows.x)} rows have a treatment and an outcome; a score needs 10."
        )
    if not fit.schema.outcome.likelihood.direct:
        rows = rows._replace(y=yardstick(fit, rows))
    inputs, basis = fit.inputs(known(rows.x)), kind.basis(rows.t).T
    adjusted = residuals_on(inputs, torch.cat([rows.y[None], basis[1:]]))
    y, exposure, root = adjusted[0], adjusted[1:], rows.weight.double().sqrt()
    constant = (
        torch.linalg.lstsq((exposure * root).T, (y * root)[:, None]).solution[:, 0] @ exposure
    )
    t = torch.arange(kind.size).float()[:, None] if fit.schema.has_arms else rows.t[None]
    means = torch.cat([chunk.mean(1) for chunk in fit.posterior.outcomes(rows.x, t)], -1)
    error = (
        y - ((means[1:] - means[0]) * exposure).sum(0) if fit.schema.has_arms else rows.y - means[0]
    )
    return float(1 - (error * root).square().sum() / ((y - constant) * root).square().sum())
