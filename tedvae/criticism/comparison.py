"""Judge fits on rows that they have not seen."""

import math

import joblib
import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.data.study import Study
from tedvae.isolation import isolated
from tedvae.model.features import versions
from tedvae.pipeline import refit
from tedvae.results import Elpd
from tedvae.state import Fit

BIN_POINTS = 5
IMPORTANCE_DRAWS = 256
PROPOSAL_SCALES = (0.0, 0.1, 0.3, 1.0)
MOST_FEATURES = 600


def log_likelihood(fit: Fit, rows: Rows) -> Tensor:
    """(draws, rows), in the outcome's own units, so that likelihoods can be compared.

    A density is not a probability. So on whole numbers it is averaged over each unit bin, and
    where many outcomes are exactly zero it is taken over the finest step that the data records.
    """
    outcome, likelihood = fit.schema.outcome, fit.schema.outcome.likelihood
    if likelihood.discrete:
        return fit.posterior.log_density(rows)
    offsets = np.zeros(1)
    if outcome.whole and likelihood.units == "standardised" and outcome.scale < 20:
        offsets = (np.arange(BIN_POINTS) - BIN_POINTS // 2) / BIN_POINTS / outcome.scale
    scores = [
        fit.posterior.log_density(rows._replace(y=rows.y + float(shift))) for shift in offsets
    ]
    density = torch.stack(scores).logsumexp(0) - math.log(len(scores) * outcome.scale)

    def is_zero(y: Tensor) -> Tensor:
        return (y + outcome.centre / outcome.scale).abs() < 1e-6

    if likelihood.has_zeros:
        return density + is_zero(rows.y) * math.log(outcome.scale)
    heaped = is_zero(fit.study.rows.y).float().mean() > 0.01
    return density + heaped * is_zero(rows.y) * math.log(outcome.resolution)


def held_out(fit: Fit, study: Study) -> pd.Series:
    study = study.take(study.rows.complete)
    scores = log_likelihood(fit, study.rows).double()
    return pd.Series(
        (scores.logsumexp(0) - math.log(len(scores))).numpy(), study.index, name="elpd"
    )


def _fold(fit: Fit, out: Tensor) -> np.ndarray:
    return held_out(refit(fit, fit.study.take(~out)), fit.study.take(out)).to_numpy()


def cross_validated(fit: Fit, folds: int, n_jobs: int | None) -> Elpd:
    """Refit without each fold. Folds depend on the rows alone, so fits of a table share them."""
    study = fit.study
    units = torch.arange(len(study.index)) if study.clusters is None else study.clusters
    if not 2 <= folds <= units.max() + 1:
        raise ValueError(f"folds must lie between 2 and {int(units.max()) + 1}, not {folds}.")
    fold = torch.from_numpy(np.random.default_rng(0).permutation(int(units.max()) + 1) % folds)[
        units
    ]
    parts = joblib.Parallel(n_jobs)(joblib.delayed(_fold)(fit, fold == k) for k in range(folds))
    complete = study.rows.complete
    values = np.empty(int(complete.sum()))
    values[fold[complete].argsort(stable=True).numpy()] = np.concatenate(parts)
    return Elpd(pd.Series(values, study.index[complete.numpy()], name="elpd"), f"{folds} folds")


def rank(scores: dict[str, Elpd]) -> pd.DataFrame:
    best = max(scores.values(), key=float).pointwise
    if not all(score.pointwise.index.equals(best.index) for score in scores.values()):
        raise ValueError("The fits have outcomes on different rows. Compare fits of one table.")
    gaps = {name: Elpd(score.pointwise - best.to_numpy(), "") for name, score in scores.items()}
    lines = {name: [s.total, s.se, gaps[name].total, gaps[name].se] for name, s in scores.items()}
    table = pd.DataFrame(lines, ["elpd", "se", "difference", "difference_se"]).T
    return table.sort_values("elpd", ascending=False)


def covariate_density(fit: Fit, x: Tensor) -> np.ndarray:
    """log p(x) of each row in the covariates' own units, by importance sampling over z."""
    model, posterior, parts = fit.model, fit.posterior, []
    x = x.where(~x.isinf(), torch.nan)
    w = posterior.weights.mean(0)
    with isolated(fit.seed, posterior.device):
        for chunk in x.to(posterior.device).split(256):
            features, blocks, score = model.features(chunk), [], chunk.new_zeros(())
            for block in "tcy":
                encoder = getattr(model, f"encoder_{block}")
                loc, scale = (
                    part.expand(model.members, len(chunk), -1).mean(0)
                    for part in encoder.moments(w, features)
                )
                # The auxiliary terms make q(z | x) narrower than x alone would, so widen it.
                widths = (
                    scale[..., None].square() + loc.new_tensor(PROPOSAL_SCALES).square()
                ).sqrt()
                choice = torch.randint(
                    len(PROPOSAL_SCALES), (IMPORTANCE_DRAWS, *loc.shape, 1), device=loc.device
                )
                width = widths.expand(IMPORTANCE_DRAWS, *widths.shape).gather(-1, choice)[..., 0]
                z = loc + width * torch.randn_like(width)
                proposal = dist.Normal(loc[..., None], widths).log_prob(z[..., None]).logsumexp(-1)
                score = score - (proposal - math.log(len(PROPOSAL_SCALES))).sum(-1)
                score = score + getattr(model, f"prior_{block}")().log_prob(z)
                blocks.append(z)
            score = score + model.decoder(*blocks).log_prob(chunk)
            parts.append(score.logsumexp(0).cpu() - math.log(IMPORTANCE_DRAWS))
    columns = fit.schema.covariates
    stretch = [0 if c.likelihood.discrete else math.log(c.scale) for c in columns]
    return torch.cat(parts).double().numpy() - (~x.isnan()).numpy() @ stretch


def residuals_on(inputs: Tensor, targets: Tensor) -> Tensor:
    """Leave-one-out residuals of ridge regressions of `targets`, (targets, rows), on the inputs."""
    paired = len(inputs) if len(inputs) <= 30 else 0
    first, second = torch.triu_indices(paired, paired, 1)
    curved = versions(inputs)[len(inputs) :] / 2
    design = torch.cat(
        [inputs, torch.cat([curved, inputs[first] * inputs[second] / 3])[:MOST_FEATURES]]
    )
    design, targets = (
        part.double() - part.double().mean(1, keepdim=True) for part in (design, targets)
    )
    values, vectors = torch.linalg.eigh(design @ design.T)
    rotated = vectors.T @ design
    shrink = 1 / (values + torch.logspace(0, 5, 11)[:, None, None])  # (penalties, 1, features)
    leverage = shrink @ rotated.square() + 1 / design.shape[1]
    residuals = (targets - (shrink * (targets @ rotated.T)) @ rotated) / (1 - leverage)
    return residuals[residuals.square().sum(-1).argmin(0), torch.arange(len(targets))]


def effect_score(fit: Fit, rows: Rows) -> float:
    """The share of the R-loss (Nie and Wager 2021) of a constant effect that the fit removes.

    The outcome and the treatment are adjusted by regressions on these rows alone, so every
    candidate is judged by the same yardstick. For doses, predictions are judged directly.
    """
    rows, kind = rows.take(rows.complete), fit.schema.kind
    if len(rows.x) < 10:
        raise ValueError(
            f"Only {len(rows.x)} rows have a treatment and an outcome; a score needs 10."
        )
    inputs, basis = fit.inputs(rows.x.where(~rows.x.isinf(), torch.nan)), kind.basis(rows.t).T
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
