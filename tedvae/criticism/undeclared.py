"""Confounders that look like proxies of one factor, and what it would mean if they were."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.criticism.lines import Line, judged
from tedvae.data.cells import listed
from tedvae.data.inputs import VALUE
from tedvae.data.proxies import LEAST_PROXIES
from tedvae.data.rows import known
from tedvae.data.study import Study
from tedvae.effects.readings import in_model_units
from tedvae.inference.hidden.analysis import LEAST_RELIABILITY, analyse, choose
from tedvae.results import number
from tedvae.state import Fit

MOST_ROWS, MOST_CANDIDATES = 20_000, 24
LEAST_LOADING = 0.3
MISFIT = 0.1  # a correlation that one factor leaves unexplained


class Shift(NamedTuple):
    columns: list[int]
    size: float  # per unit of the treatment, in the model's units
    error: float  # the standard error of the effect


def _candidates(fit: Fit) -> list[int]:
    """One input for each confounder that is a number or has two values: the surest ones."""
    assert fit.blueprint.structure is not None
    inputs, links = fit.inputs, fit.blueprint.structure.links[:, : len(fit.inputs.code)].amin(0)
    found: dict[int, int] = {}
    for at in links.argsort(descending=True, stable=True).tolist():
        if links[at] > 0.5 and inputs.code[at] == VALUE:
            found.setdefault(int(inputs.covariate[at]), at)
    return sorted(list(found.values())[:MOST_CANDIDATES])


def _correlation(covariance: np.ndarray) -> np.ndarray:
    size = covariance.diagonal().clip(1e-12) ** 0.5
    return covariance / size / size[:, None]


def _shifts(fit: Fit, inputs: Tensor, t: Tensor, y: Tensor, weight: Tensor) -> Iterator[Shift]:
    """By a linear regression with errors in its variables, beside the plain one."""
    chosen, share = _candidates(fit), (weight / weight.sum()).double()
    if len(chosen) < LEAST_PROXIES:
        return
    values = torch.cat([inputs, t[None], y[None]]).double()
    values = values - (values @ share)[:, None]
    moments, rows = ((values * share) @ values.T).numpy(), float(1 / (share @ share))
    free = np.full(len(chosen), np.nan)
    for loadings in choose(_correlation(moments[np.ix_(chosen, chosen)]), rows, free).loadings.T:
        own = np.array(chosen)[np.abs(loadings) > LEAST_LOADING]
        if len(own) < LEAST_PROXIES:
            continue
        columns = fit.inputs.covariate[own]
        others, kept = (~torch.isin(fit.inputs.covariate, columns)).nonzero()[:, 0], [*own, -2, -1]
        cross = moments[np.ix_(others.tolist(), kept)]
        gram = moments[np.ix_(others.tolist(), others.tolist())] + 1e-6 * np.eye(len(others))
        left = moments[np.ix_(kept, kept)] - cross.T @ np.linalg.solve(gram, cross)
        observed = _correlation(left[:-2, :-2])
        one = analyse(observed, np.ones((len(own), 1), bool), free[: len(own)])
        information = float(one.information[0, 0])
        misfit = np.abs(observed - one.implied).max() > MISFIT + 3 / rows**0.5
        if misfit or information / (1 + information) < LEAST_RELIABILITY:
            continue
        mixing = np.zeros((3, len(kept)))  # gives the factor's unbiased score, t and y
        mixing[0, :-2] = one.loadings[:, 0] / one.noise / information / left.diagonal()[:-2] ** 0.5
        mixing[1:, -2:] = np.eye(2)
        seen = mixing @ left @ mixing.T
        true = seen - np.diag([1 / information, 0, 0])
        if np.linalg.eigvalsh(true)[0] > 0:  # or no factor could explain them
            plain, corrected = (np.linalg.solve(m[:2, :2], m[:2, 2])[1] for m in (seen, true))
            precision = np.linalg.inv(seen)
            variance = np.linalg.inv(seen[:2, :2])[1, 1] / precision[2, 2] / rows
            yield Shift(columns.tolist(), float(corrected - plain), float(variance**0.5))


def undeclared(fit: Fit, study: Study, pair: Tensor) -> Line:
    compared = study.rows.complete
    if fit.schema.has_arms:
        compared = compared & torch.isin(study.rows.t, pair)
    study = study.take(compared).sample(MOST_ROWS, fit.seed)
    x, t, _, weight = study.rows
    shifts = _shifts(fit, fit.inputs(known(x)), t / pair.diff(), in_model_units(fit, study), weight)
    found = max(shifts, key=lambda one: abs(one.size), default=None)
    if found is None:
        return Line(np.nan, "ok", "No confounders look like noisy measures of one hidden factor.")
    names, size = (
        [fit.schema.names[j] for j in found.columns],
        found.size * fit.schema.outcome.scale,
    )
    side = "higher" if size > 0 else "lower"
    detail = (
        f"{listed(names)} look like noisy measures of one hidden confounder. If they are, and do "
        f"not act themselves, the effect is about {number(abs(size))} {side}."
    )
    advice = "The data cannot tell which is so. If they are measures, declare them in proxies=."
    return judged(size, abs(found.size) > 2 * found.error, detail, advice)
