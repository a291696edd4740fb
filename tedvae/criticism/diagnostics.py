"""Reasons to trust or doubt a fit, one line each."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import chdtrc, ndtr, ndtri
from torch import Tensor

from tedvae.criticism import blocks, proxies, robustness
from tedvae.criticism.lines import SURPRISE, Line, judged
from tedvae.criticism.ridge import residuals_on
from tedvae.criticism.undeclared import undeclared
from tedvae.data.cells import listed
from tedvae.data.propensity import MISMATCH
from tedvae.data.rows import known
from tedvae.data.study import Study
from tedvae.effects import predictions
from tedvae.effects.averages import Question
from tedvae.effects.overlap import supported_targets, unsupported
from tedvae.effects.readings import in_model_units
from tedvae.effects.sampling import sampling_variance
from tedvae.effects.scores import Scores
from tedvae.inference.svi import USUAL_STEPS
from tedvae.state import Fit

MOST_ROWS = 100_000
OF_THE_FIT = ("convergence", "proxy independence", "proxy exclusion")  # and not of one arm
RANDOMISED = Line(np.nan, "skipped", "The arms were randomised, so nothing confounds them.")


def diagnose(fit: Fit, study: Study, pairs: dict[Any, Tensor]) -> pd.DataFrame:
    """`pairs` holds the control and the treated value by the treated's label."""
    study = study.sample(MOST_ROWS, fit.seed)
    scores = Scores.of(fit, study) if fit.schema.has_arms else None
    shared = proxies.assumptions(fit, study) if fit.schema.proxies else {}
    by_arm = {arm: _lines(fit, study, scores, pair) | shared for arm, pair in pairs.items()}
    if len(by_arm) > 1:
        _warn_once(by_arm)
    tables = {
        arm: pd.DataFrame(lines.values(), pd.Index(lines, name="check"))
        for arm, lines in by_arm.items()
    }
    return pd.concat(tables, names=["arm"]) if len(tables) > 1 else tables.popitem()[1]


def _warn_once(by_arm: dict[Any, dict[str, Line]]) -> None:
    """Each check warns for one arm, which it names. Other arms that share the doubt refer to it."""
    for check in next(iter(by_arm.values())):
        arms = [arm for arm, lines in by_arm.items() if lines[check].verdict == "warning"]
        if check == "unmeasured confounding":
            arms.sort(key=lambda arm: by_arm[arm][check].value)
        elif check not in OF_THE_FIT:  # the others say something different for each arm
            for arm in arms:
                line = by_arm[arm][check]
                by_arm[arm][check] = line._replace(detail=f"Arm {arm!r}: {line.detail}")
            continue
        for arm in arms[1:]:
            by_arm[arm][check] = by_arm[arm][check]._replace(verdict=f"see {arms[0]!r}")
        if arms and check not in OF_THE_FIT:
            line = by_arm[arms[0]][check]
            others = f" The same goes for {listed(arms[1:], 20)}." * (len(arms) > 1)
            by_arm[arms[0]][check] = line._replace(detail=f"Arm {arms[0]!r}: {line.detail}{others}")


def _lines(fit: Fit, study: Study, scores: Scores | None, pair: Tensor) -> dict[str, Line]:
    lines = {"convergence": convergence(fit), "member agreement": agreement(fit, study, pair)}
    if scores:
        control, treated = pair.long().tolist()
        lines |= {
            "overlap": overlap(scores, control, treated),
            "balance": balance(scores, control, treated),
            "propensity calibration": propensity_calibration(scores, treated),
        }
        y, t, effect = _partialled_out(scores, control, treated)
        lines["effect calibration"] = effect_calibration(scores, y, t, effect)
    else:
        study = study.take(study.rows.complete)
        y, t = residuals_on(
            _inputs(fit, study), torch.stack([in_model_units(fit, study), study.rows.t])
        ).numpy()
        lines["overlap"] = dose_overlap(t, study.rows.t.numpy())
    lines["heterogeneity"] = heterogeneity(fit, study, y, t)
    lines["unmeasured confounding"] = (
        RANDOMISED if fit.schema.randomised else sensitivity(Question(fit, study, pair, scores))
    )
    if fit.blueprint.structure and not (fit.schema.proxies or fit.schema.randomised):
        lines["undeclared proxies"] = undeclared(fit, study, pair)
    return lines


def _inputs(fit: Fit, study: Study) -> Tensor:
    return fit.inputs(known(study.rows.x))


def convergence(fit: Fit) -> Line:
    history = pd.DataFrame(fit.history)
    loss = history["loss"].to_numpy()
    # Against the earlier best, because rare large outcomes make the loss jitter.
    late = max(loss[: len(loss) * 2 // 3].min() - loss[-1], 0)
    detail = f"The last third of training lowered the loss by {late:.3f} nats per row."
    # A short fit has little time to fall.
    brevity = max(USUAL_STEPS / history["step"].iloc[-1], 1) ** 2
    return judged(late, late * brevity > 0.03, detail, "Train for more steps.")


def agreement(fit: Fit, study: Study, pair: Tensor) -> Line:
    """Members have networks of their own, so they differ, but not by far more than their doubt."""
    if fit.posterior.members == 1:
        return Line(np.nan, "skipped", "The fit has one posterior, so no members can differ.")
    x = study.rows.x[:: 1 + len(study.index) // 2000]
    draws = sum((b - a).sum(1) for a, b in fit.posterior.outcomes(x, pair[:, None]))
    draws = torch.as_tensor(draws).view(-1, fit.posterior.members)
    ratio = float((1 + draws.mean(0).var() / draws.var(0).mean()).sqrt())
    detail = f"The members' average effects have an R-hat of {ratio:.2f}."
    return judged(ratio, ratio > 2, detail, "They extrapolate differently: look at overlap.")


def overlap(scores: Scores, control: int, treated: int) -> Line:
    lacking = unsupported(scores)[[control, treated]].any(0)
    supported = supported_targets(scores, control, treated)
    detail = f"{lacking.sum():,} of {lacking.size:,} rows have no comparable row in the other arm."
    advice = f"Supported targets: {', '.join(supported) or 'none'}."
    return judged(float(lacking.mean()), "all" not in supported, detail, advice)


def dose_overlap(residual: np.ndarray, dose: np.ndarray) -> Line:
    free = float(residual.var() / dose.var())
    detail = f"The covariates leave {free:.0%} of the dose's variance unexplained."
    return judged(free, free < 0.2, detail, "Distant doses are compared by extrapolation.")


def balance_table(scores: Scores, control: int, treated: int, target: str) -> pd.DataFrame:
    """Standardised differences between the arms' means: each covariate's largest."""
    inputs = _inputs(scores.fit, scores.study).double().numpy()
    spread = inputs.std(1).clip(1e-9)
    table = {}
    for name, weights in {
        "before": scores.observed[[control, treated]] * scores.weight,
        "after": scores.population(target, control, treated).ratio[[control, treated]]
        * scores.weight,
    }.items():
        shares = weights / weights.sum(1, keepdims=True)
        gaps = np.abs(inputs @ (shares[1] - shares[0])) / spread
        table[name] = blocks.by_covariate(scores.fit, torch.from_numpy(gaps))
    # The standard error of a gap, had the arms been randomised.
    chance = np.linalg.norm(np.bincount(scores.units, shares[1] - shares[0]))
    schema = scores.fit.schema
    instrument = [schema.roles.get(name) == "instrument" for name in schema.names]
    index = pd.Index(schema.names, name="covariate")
    return pd.DataFrame(table, index).assign(chance=chance, instrument=instrument)


def balance(scores: Scores, control: int, treated: int) -> Line:
    target = next(iter(supported_targets(scores, control, treated)), "all")
    table = balance_table(scores, control, treated, target)
    table = table[~table["instrument"]]  # declared ones are left unbalanced on purpose
    if table.empty:
        return Line(np.nan, "skipped", "Every covariate is a declared instrument.")
    worst = table["after"].idxmax()
    gap, before, chance = table.loc[worst, ["after", "before", "chance"]]
    detail = (
        f"Weighted for target {target!r}, the arms differ most in {worst!r}: by {gap:.2f} "
        f"standard deviations, against {before:.2f} unweighted."
    )
    if scores.fit.schema.randomised:  # some of many covariates differ by chance
        most = -ndtri(MISMATCH / (2 * len(scores.fit.inputs.code))) * chance
        return judged(gap, gap > max(0.1, most), detail, "Randomisation seldom leaves such a gap.")
    return judged(
        gap, gap > max(0.1, 3 * chance), detail, "The outcome model must bridge that gap."
    )


def propensity_calibration(scores: Scores, arm: int) -> Line:
    """Hosmer and Lemeshow's test, over ten groups of the units that were assigned."""
    used = np.flatnonzero(scores.assigned.any(0))
    used = used[np.unique(scores.units[used], return_index=True)[1]]
    chance, taken = scores.propensity[arm, used], scores.assigned[arm, used]
    # Equal chances are in no order, or a table that is sorted by arm would fail.
    ties = np.random.default_rng(0).random(len(used))
    groups = np.array_split(np.lexsort([ties, scores.chances.fitted[arm, used]]), 10)
    gaps = np.array([(taken[rows] - chance[rows]).sum() for rows in groups])
    variances = np.array([chance[rows] @ (1 - chance[rows]) + 0.5 for rows in groups])
    error, p_value = np.abs(gaps).sum() / len(chance), chdtrc(10, (gaps**2 / variances).sum())
    detail = f"Predicted and actual shares of the arm differ by {error:.3f} (p = {p_value:.2g})."
    if scores.fit.schema.randomised:
        advice = "The arms do not match the chances in propensity=."
        return judged(error, p_value < MISMATCH, detail, advice)
    return judged(error, p_value < SURPRISE and error > 0.06, detail, "The weights may be off.")


def _partialled_out(scores: Scores, control: int, treated: int) -> tuple[np.ndarray, ...]:
    """y and t, each less what the covariates predict, and the CATE. Rows in neither arm get 0."""
    low, high = scores.caused[[control, treated]]
    chance = predictions.propensities(scores.fit, scores.study).held_out  # instruments and all
    share = chance[treated] / chance[[control, treated]].sum(0)
    used = scores.observed[[control, treated]].any(0)
    t = (scores.assigned[treated] - share) * used
    return scores.residuals[[control, treated]].sum(0) + t * (high - low), t, high - low


def _slope(study: Study, y: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """The weighted slope of y on x through the origin, and its robust standard error."""
    weighted = x * study.rows.weight.numpy()
    size = max(weighted @ x, 1e-300)
    slope = weighted @ y / size
    return slope, sampling_variance(weighted * (y - slope * x) / size, study.clusters)[0] ** 0.5


def effect_calibration(scores: Scores, y: np.ndarray, t: np.ndarray, effect: np.ndarray) -> Line:
    """The best linear predictor test (Chernozhukov et al. 2018): the slope should be 1."""
    centred = effect - np.average(effect, weights=t**2 * scores.weight + 1e-300)
    slope, error = _slope(scores.study, y - _slope(scores.study, y, t)[0] * t, centred * t)
    detail = f"Per unit of predicted effect, the observed one rises by {slope:.2f} ± {error:.2f}."
    # On training rows, an effect that hardly varies is only the rows' own noise, taken out again.
    if not error < 0.5:
        return Line(slope, "ok", "The predicted effects vary too little to be tested.")
    fires = abs(slope - 1) > max(3 * error, 0.25)
    return judged(slope, fires, detail, "Do not trust differences between rows.")


def heterogeneity(fit: Fit, study: Study, y: np.ndarray, t: np.ndarray) -> Line:
    """Whether any input, or its square, modifies the effect. It does not use the fitted CATE."""
    inputs = _inputs(fit, study).double().numpy()
    weight = t**2 * study.rows.weight.numpy() + 1e-300
    left = y - _slope(study, y, t)[0] * t
    sizes: dict[tuple[int, int], float] = {}
    for owner, values in zip(fit.inputs.covariate.tolist(), inputs, strict=True):
        if np.count_nonzero((values != np.median(values)) & (t != 0)) >= 30:
            for power in (1, 2):
                x = (values**power - np.average(values**power, weights=weight)) * t
                influence = x * left * study.rows.weight.numpy()
                spread = sampling_variance(influence, study.clusters)[0] ** 0.5
                sizes[owner, len(sizes)] = abs(influence.sum()) / spread if spread > 1e-9 else 0
    if not sizes:
        return Line(np.nan, "skipped", "There are too few rows to test.")
    (owner, _), largest = max(sizes.items(), key=lambda item: item[1])
    p_value = min(2 * ndtr(-largest) * len(sizes), 1)
    if p_value < SURPRISE:
        name = fit.schema.names[owner]
        return Line(
            p_value, "found", f"The effect varies, most clearly with {name!r} (p = {p_value:.2g})."
        )
    return Line(
        p_value, "not found", f"No covariate clearly changes the effect (p = {p_value:.2g})."
    )


def sensitivity(question: Question) -> Line:
    """The robustness value of `TEDVAE.robustness`, for the widest population that is supported."""
    scores = question.scores
    target = [*supported_targets(scores, *question.arms), "overlap"][0] if scores else "all"
    found = robustness.without_benchmarks(question, robustness.Compared.of(question), target, 0.95)
    fragile = np.fmin(found.value, found.interval_value) < 0.03
    return judged(found.value, fragile, found.sentence, "Even a weak one could explain it.")
