"""Reasons to trust or doubt a fit, one line each."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import chdtrc, ndtr
from torch import Tensor

from tedvae.criticism import blocks
from tedvae.criticism.comparison import residuals_on
from tedvae.data.study import Study
from tedvae.effects.scores import Robust, sampling_variance
from tedvae.inference.svi import USUAL_STEPS
from tedvae.results import number
from tedvae.state import Fit

MOST_ROWS = 100_000
SURPRISE = 0.01  # the p-value below which a test fires


class Line(NamedTuple):
    value: float
    verdict: str
    detail: str


def _judged(value: float, fires: bool, detail: str, advice: str) -> Line:
    return Line(value, "warning" if fires else "ok", f"{detail} {advice}" if fires else detail)


def diagnose(fit: Fit, study: Study, pair: Tensor) -> pd.DataFrame:
    seen, sampled = fit.trained_on(study), len(study.index) > MOST_ROWS
    if sampled:
        order = torch.randperm(len(study.index), generator=torch.Generator().manual_seed(fit.seed))
        study = study.take(order[:MOST_ROWS])
    lines = {"convergence": convergence(fit), "member agreement": agreement(fit, study, pair)}
    if fit.schema.has_arms:
        robust = Robust(fit, study, seen) if sampled else Robust.of(fit, study)
        control, treated = pair.long().tolist()
        lines |= {
            "overlap": overlap(robust, control, treated),
            "balance": balance(robust, control, treated),
            "propensity calibration": propensity_calibration(robust, treated),
        }
        y, t, effect = _partialled_out(robust, control, treated)
        lines["effect calibration"] = effect_calibration(robust, y, t, effect)
    else:
        study = study.take(study.rows.complete)
        y, t = residuals_on(_inputs(fit, study), torch.stack([study.rows.y, study.rows.t])).numpy()
        lines["overlap"] = dose_overlap(t, study.rows.t.numpy())
    lines["heterogeneity"] = heterogeneity(fit, study, y, t)
    lines["unmeasured confounding"] = sensitivity(study, y, t)
    return pd.DataFrame(lines.values(), pd.Index(lines, name="check"))


def _inputs(fit: Fit, study: Study) -> Tensor:
    return fit.inputs(study.rows.x.where(~study.rows.x.isinf(), torch.nan))


def convergence(fit: Fit) -> Line:
    history = pd.DataFrame(fit.history)
    loss = history["loss"].to_numpy() / (1 + max(fit.model.alpha_t, fit.model.alpha_y))
    # Against the earlier best, because rare large outcomes make the loss jitter.
    late = max(loss[: len(loss) * 2 // 3].min() - loss[-1], 0)
    detail = f"The last third of training lowered the loss by {late:.3f} nats per row."
    # A short fit has little time to fall.
    brevity = max(USUAL_STEPS / history["step"].iloc[-1], 1) ** 2
    return _judged(late, late * brevity > 0.03, detail, "Train for more steps.")


def agreement(fit: Fit, study: Study, pair: Tensor) -> Line:
    """Members choose their own terms, so they differ, but not by far more than their doubt."""
    if fit.model.members == 1:
        return Line(np.nan, "skipped", "There is only one member.")
    x = study.rows.x[:: 1 + len(study.index) // 2000]
    draws = sum((b - a).sum(1) for a, b in fit.posterior.outcomes(x, pair[:, None]))
    draws = torch.as_tensor(draws).view(-1, fit.model.members)
    ratio = float((1 + draws.mean(0).var() / draws.var(0).mean()).sqrt())
    detail = f"The members' average effects have an R-hat of {ratio:.2f}."
    return _judged(ratio, ratio > 2, detail, "They extrapolate differently: look at overlap.")


def overlap(robust: Robust, control: int, treated: int) -> Line:
    lacking = robust.unsupported[[control, treated]].any(0)
    supported = robust.supported_targets(control, treated)
    detail = f"{lacking.sum():,} of {lacking.size:,} rows have no comparable row in the other arm."
    advice = f"Supported targets: {', '.join(supported) or 'none'}."
    return _judged(float(lacking.mean()), "all" not in supported, detail, advice)


def dose_overlap(residual: np.ndarray, dose: np.ndarray) -> Line:
    free = float(residual.var() / dose.var())
    detail = f"The covariates leave {free:.0%} of the dose's variance unexplained."
    return _judged(free, free < 0.2, detail, "Distant doses are compared by extrapolation.")


def balance_table(robust: Robust, control: int, treated: int, target: str) -> pd.DataFrame:
    """Standardised differences between the arms' means: each covariate's largest."""
    inputs = _inputs(robust.fit, robust.study).double().numpy()
    spread = inputs.std(1).clip(1e-9)
    table = {}
    for name, weights in {
        "before": robust.observed[[control, treated]] * robust.weight,
        "after": robust.balancing_weights(target, control, treated),
    }.items():
        shares = weights / weights.sum(1, keepdims=True)
        gaps = np.abs(inputs @ (shares[1] - shares[0])) / spread
        table[name] = blocks.by_covariate(robust.fit, torch.from_numpy(gaps))
    chance = (shares**2).sum() ** 0.5  # the standard error of a gap, had the arms been randomised
    roles = blocks.role_table(robust.fit)["role"]
    return pd.DataFrame(table, roles.index).assign(chance=chance, role=roles)


def balance(robust: Robust, control: int, treated: int) -> Line:
    target = next(iter(robust.supported_targets(control, treated)), "all")
    table = balance_table(robust, control, treated, target)
    table = table[table["role"] != "instrument"]  # they are left unbalanced on purpose
    if table.empty:
        return Line(np.nan, "skipped", "Every covariate is an instrument.")
    worst = table["after"].idxmax()
    gap, before, chance = table.loc[worst, ["after", "before", "chance"]]
    detail = (
        f"Weighted for target {target!r}, the arms differ most in {worst!r}: by {gap:.2f} "
        f"standard deviations, against {before:.2f} unweighted."
    )
    return _judged(
        gap, gap > max(0.1, 3 * chance), detail, "The outcome model must bridge that gap."
    )


def propensity_calibration(robust: Robust, arm: int) -> Line:
    """Hosmer and Lemeshow's test, over ten groups of rows."""
    known = robust.assigned.any(0)
    chance, taken = robust.propensity[arm, known], robust.assigned[arm, known]
    # Where chances hardly differ, taking out a row's own pull would sort the rows by their arm.
    groups = np.array_split(np.argsort(robust.fitted_propensity[0][arm, known]), 10)
    gaps = np.array([(taken[rows] - chance[rows]).sum() for rows in groups])
    variances = np.array([chance[rows] @ (1 - chance[rows]) + 0.5 for rows in groups])
    error, p_value = np.abs(gaps).sum() / len(chance), chdtrc(10, (gaps**2 / variances).sum())
    detail = f"Predicted and actual shares of the arm differ by {error:.3f} (p = {p_value:.2g})."
    return _judged(error, p_value < SURPRISE and error > 0.06, detail, "The weights may be off.")


def _partialled_out(robust: Robust, control: int, treated: int) -> tuple[np.ndarray, ...]:
    """y and t, each less what the covariates predict, and the CATE. Rows in neither arm get 0."""
    low, high = robust.outcomes[[control, treated]]
    share = robust.propensity[treated] / robust.propensity[[control, treated]].sum(0)
    used = robust.observed[[control, treated]].any(0)
    y = (robust.y - low - share * (high - low)) * used
    return y, (robust.assigned[treated] - share) * used, high - low


def _slope(study: Study, y: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """The weighted slope of y on x through the origin, and its robust standard error."""
    weighted = x * study.rows.weight.numpy()
    size = max(weighted @ x, 1e-300)
    slope = weighted @ y / size
    return slope, sampling_variance(weighted * (y - slope * x) / size, study.clusters)[0] ** 0.5


def effect_calibration(robust: Robust, y: np.ndarray, t: np.ndarray, effect: np.ndarray) -> Line:
    """The best linear predictor test (Chernozhukov et al. 2018): the slope should be 1."""
    centred = effect - np.average(effect, weights=t**2 * robust.weight + 1e-300)
    slope, error = _slope(robust.study, y - _slope(robust.study, y, t)[0] * t, centred * t)
    detail = f"Per unit of predicted effect, the observed one rises by {slope:.2f} ± {error:.2f}."
    # On training rows, an effect that hardly varies is only the rows' own noise, taken out again.
    if not error < 0.5:
        return Line(slope, "ok", "The predicted effects vary too little to be tested.")
    fires = abs(slope - 1) > max(3 * error, 0.25)
    return _judged(slope, fires, detail, "Do not trust differences between rows.")


def heterogeneity(fit: Fit, study: Study, y: np.ndarray, t: np.ndarray) -> Line:
    """Whether any input, or its square, modifies the effect. It does not use the fitted CATE."""
    inputs = _inputs(fit, study).double().numpy()
    weight = t**2 * study.rows.weight.numpy() + 1e-300
    left = y - _slope(study, y, t)[0] * t
    scores: dict[tuple[int, int], float] = {}
    for owner, values in zip(fit.inputs.covariate.tolist(), inputs, strict=True):
        if np.count_nonzero((values != np.median(values)) & (t != 0)) >= 30:
            for power in (1, 2):
                x = (values**power - np.average(values**power, weights=weight)) * t
                influence = x * left * study.rows.weight.numpy()
                spread = sampling_variance(influence, study.clusters)[0] ** 0.5
                scores[owner, len(scores)] = abs(influence.sum()) / spread if spread > 1e-9 else 0
    if not scores:
        return Line(np.nan, "skipped", "There are too few rows to test.")
    (owner, _), largest = max(scores.items(), key=lambda item: item[1])
    p_value = min(2 * ndtr(-largest) * len(scores), 1)
    if p_value < SURPRISE:
        name = fit.schema.names[owner]
        return Line(
            p_value, "found", f"The effect varies, most clearly with {name!r} (p = {p_value:.2g})."
        )
    return Line(
        p_value, "not found", f"No covariate clearly changes the effect (p = {p_value:.2g})."
    )


def sensitivity(study: Study, y: np.ndarray, t: np.ndarray) -> Line:
    """The robustness value of Cinelli and Hazlett (2020), for the overlap-weighted effect."""
    slope, error = _slope(study, y, t)
    weight = study.rows.weight.numpy()
    ratio = (weight @ t**2 / max(weight @ (y - slope * t) ** 2, 1e-300)) ** 0.5

    def needed(effect: float) -> float:
        f = max(effect, 0) * ratio
        return 2 * f / (f + (f**2 + 4) ** 0.5)

    erase, unsettle = needed(abs(slope)), needed(abs(slope) - 1.96 * error)
    detail = (
        f"A confounder that explains {number(100 * erase)}% of what is left of both treatment and "
        f"outcome would erase the effect; {number(100 * unsettle)}% would bring zero into its "
        "interval."
    )
    return _judged(erase, unsettle < 0.03, detail, "Even a weak one could explain it.")
