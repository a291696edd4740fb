"""How well proxies measure their factors, and tests of what that measurement assumes."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr
from torch import Tensor

from tedvae.criticism.lines import SURPRISE, Line, judged
from tedvae.data.rows import Rows, known
from tedvae.data.study import Study
from tedvae.effects import hidden as effects
from tedvae.effects.readings import in_model_units
from tedvae.effects.sampling import unit_sums
from tedvae.inference.hidden.mode import chunks, row_slopes
from tedvae.isolation import isolated
from tedvae.model.hidden.measurement import MEASURING
from tedvae.model.hidden.warps import Bent
from tedvae.model.sites import Sites
from tedvae.state import Fit

MOST_ROWS = 10_000
NOTABLE = 0.1  # a correlation of two proxies' errors; a smaller one hardly moves the effect


class Expected(NamedTuple):
    """What the model expects of each row, given x and its treatment. The first axis is rows."""

    means: Tensor  # of the proxies
    squares: Tensor  # of those means
    noise: Tensor  # their variances
    errors: Tensor  # standardised; 0 where missing
    products: Tensor  # (rows, proxies, proxies): of those errors
    features: Tensor


def _moments(one: Any, values: Tensor) -> Tensor:
    """Means, variances and errors. Those of a warped proxy are on its normal scale."""
    if isinstance(one, Bent):
        parts = one.location, one.scale.square(), one.error(values.nan_to_num())
    else:
        parts = one.mean, one.variance, values - one.mean
    mean, variance, error = torch.broadcast_tensors(*parts)
    return torch.stack([mean, variance, error.where(~values.isnan(), 0)])


def _expected(fit: Fit, rows: Rows) -> Expected:
    hidden, sites, parts = fit.model.hidden, fit.posterior.typical, []
    assert hidden is not None
    with isolated(fit.seed, fit.posterior.device):
        for some in chunks(len(rows.x)):
            x, t, *_ = rows.take(some).to(fit.posterior.device)
            belief = fit.model.belief(sites, known(x), t)
            draws = belief.draws
            each = draws.factors.new_empty(3, *draws.proxies.shape, draws.factors.shape[-1])
            for group, one in hidden.measured(sites, draws.factors, draws.direct):
                each[:, :, group] = _moments(one, draws.proxies[:, group, None])
            mean, noise, errors = each
            errors = errors / belief.mean(noise).sqrt()[..., None]
            products = (errors * belief.log_weights.exp()[:, None]) @ errors.mT
            moments = [belief.mean(part) for part in (mean, mean.square(), noise)]
            parts.append([*moments, belief.mean(errors), products, belief.mean(draws.features)])
    return Expected(*(torch.cat(part).double().cpu() for part in zip(*parts, strict=True)))


def table(fit: Fit) -> pd.DataFrame:
    hidden, schema = effects.require(fit, "proxies"), fit.schema
    rows = fit.study.sample(MOST_ROWS, fit.seed).rows
    expected, share = _expected(fit, rows), (rows.weight / rows.weight.sum()).double()
    signal = share @ expected.squares - (share @ expected.means).square()
    reliability = (signal / (signal + share @ expected.noise)).tolist()
    spread = hidden.measurement.moments[1]
    loadings = (hidden.loadings(fit.posterior.sites)[:, 0] * spread).cpu()
    lines: dict[tuple, Any] = {}
    for k, (factor, names) in enumerate(schema.proxies.items()):
        for name in names:
            j = schema.proxy_columns.index(schema.names.index(name))
            column = schema.covariates[schema.proxy_columns[j]]
            in_units = (
                column.likelihood.units == "standardised" and j not in hidden.measurement.warps
            )
            own = loadings[:, j, k] * (column.scale if in_units else 1)
            kind = type(
                hidden.kinds[j] if j in hidden.measurement.warps else column.likelihood
            ).__name__
            lines[factor, name] = kind, float(own.mean()), float(own.std()), reliability[j]
    index = pd.MultiIndex.from_tuples(lines, names=["factor", "proxy"])
    found = pd.DataFrame(
        lines.values(), index, ["likelihood", "loading", "loading_sd", "reliability"]
    )
    doubt = fit.posterior.hidden_factors(rows.x)[1].square() @ share.float()
    with isolated(fit.seed):
        told = hidden.context(known(rows.x).to(spread.device))[0].var(0) / spread.square()
    together = (1 - doubt / (1 - told.cpu())).clamp(0, 1).tolist()
    found.attrs["reliability"] = dict(zip(schema.proxies, together, strict=True))
    return found


def _clearest(influences: np.ndarray, study: Study) -> tuple[int, float]:
    """The column whose sum is furthest from zero, and its p-value among them all (Bonferroni)."""
    sums = np.stack([unit_sums(one, study.clusters) for one in influences.T])
    size = np.abs(sums.sum(1)) / np.linalg.norm(sums, axis=1).clip(1e-100)
    return int(size.argmax()), min(2 * ndtr(-size.max()) * len(size), 1)


def _beyond(values: np.ndarray, controls: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """What a weighted regression on `controls` leaves of `values`. Both have a line per row."""
    root = weight[:, None] ** 0.5
    controls = controls / np.linalg.norm(controls * root, axis=0).clip(1e-100)
    return values - controls @ np.linalg.lstsq(controls * root, values * root, rcond=1e-4)[0]


def assumptions(fit: Fit, study: Study) -> dict[str, Line]:
    study = study.take(study.rows.complete).sample(MOST_ROWS, fit.seed)
    expected = _expected(fit, study.rows)
    return {
        "proxy independence": independence(fit, study, expected),
        "proxy exclusion": exclusion(fit, study, expected),
    }


def independence(fit: Fit, study: Study, expected: Expected) -> Line:
    """A score test, for each pair of proxies, that their errors are unrelated."""
    hidden, typical, rows = fit.model.hidden, fit.posterior.typical, study.rows
    assert hidden is not None
    x, weight = known(rows.x).to(fit.posterior.device), rows.weight.double().numpy()
    pairs = np.array([*combinations(range(len(hidden.kinds)), 2)], int).reshape(-1, 2)
    with isolated(fit.seed, x.device):
        values = {name: typical[name] for name in MEASURING if name in typical}

        def log_likelihood(sites: Sites, some: slice) -> Tensor:
            return hidden.log_joint(sites, hidden.draws(x[some])).logsumexp(-1)

        fitted = row_slopes(log_likelihood, values, len(x))[1].double().cpu().numpy()
    products = expected.products.numpy()[:, pairs[:, 0], pairs[:, 1]]
    free = _beyond(products, fitted, weight)
    information = weight @ free**2
    testable = information > 0.05 * (weight @ products**2)  # the loadings can mimic the others
    if not testable.any():
        return Line(np.nan, "skipped", "There are too few proxies to test their errors.")
    at, p_value = _clearest(free[:, testable] * weight[:, None], study)
    size = float((weight @ free / information.clip(1e-100))[testable][at].clip(-1, 1))
    first, second = (fit.schema.names[fit.schema.proxy_columns[j]] for j in pairs[testable][at])
    detail = (
        f"Given the factors, {first!r} and {second!r} stay most clearly correlated: by about "
        f"{size:.2f} (p = {p_value:.2g})."
    )
    advice = "They seem to share an error, which biases the effect. Keep one of them."
    return judged(p_value, p_value < SURPRISE and abs(size) > NOTABLE, detail, advice)


def exclusion(fit: Fit, study: Study, expected: Expected) -> Line:
    """Whether a proxy's error predicts the outcome, beyond the factors and the other covariates."""
    rows, columns = study.rows, fit.schema.proxy_columns
    x, weight = known(rows.x), rows.weight.double().numpy()
    predicted = torch.cat([c[0].mean(0) for c in fit.posterior.outcomes(x, rows.t[None], False)])
    coding = fit.schema.kind.basis(rows.t) @ fit.blueprint.coding.T
    curves = (coding[:, : 1 + fit.schema.kind.effects, None] * expected.features[:, None]).flatten(
        1
    )
    parts = coding, curves, predicted[:, None], fit.blueprint.direct_inputs(x).T
    controls = torch.cat([part.double() for part in parts], 1).numpy()
    errors = expected.errors.numpy()
    y = in_model_units(fit, study).double().numpy()
    free = _beyond(np.column_stack([errors, y]), controls, weight)
    testable = weight @ free[:, :-1] ** 2 > 0.05 * (weight @ errors**2)
    if not testable.any():
        return Line(np.nan, "skipped", "There are too few proxies to tell one from its factor.")
    at, p_value = _clearest(free[:, :-1][:, testable] * (free[:, -1] * weight)[:, None], study)
    name = fit.schema.names[np.array(columns)[testable][at]]
    detail = f"Beyond the factors, {name!r} predicts the outcome most clearly (p = {p_value:.2g})."
    advice = "If it acts on the outcome itself, make it a plain covariate and not a proxy."
    return judged(p_value, p_value < SURPRISE, detail, advice)
