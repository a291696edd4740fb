"""Simulated studies whose true effects are known."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import norm

from tedvae.datasets.dataset import Dataset

BLOCK_ROLES = {"z_t": "instrument", "z_c": "confounder", "z_y": "risk"}
PROXIES_PER_FACTOR = 4
PROXY_NOISE = 0.5


def assign(logit: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a treatment, with the intercept that treats `share` of the rows on average."""
    intercept = brentq(lambda shift: expit(logit + shift).mean() - share, -50, 50)
    return rng.binomial(1, expit(logit + intercept))


def three_blocks(
    rows: int = 3000,
    *,
    covariates: Literal["linear", "mixed", "direct"] = "linear",
    factors_per_block: int = 2,
    noise_columns: int = 6,
    treated_share: float = 0.5,
    instrument_strength: float = 1.0,
    outcome_scale: float = 1.0,
    effect_scale: float = 1.0,
    clusters: int = 1,
    seed: int = 0,
) -> Dataset:
    """Instruments move t, risk factors move y, and confounders move both.

    Each factor has four noisy proxies: "linear" ones, or "mixed" ones (skewed, saturating, cubic
    and binary). With "direct", the covariates are the factors themselves. The effect varies with
    one confounder and one risk factor; `effect` is its expectation given the proxies' readings.
    With several `clusters`, the confounders form tight groups and `effect` is approximate.

    Args:
        rows: How many.
        covariates: "linear", "mixed" or "direct".
        factors_per_block: How many instruments, confounders and risk factors there are.
        noise_columns: How many further covariates do nothing.
        treated_share: Of the rows, on average.
        instrument_strength: Their pull on the treatment, where the confounders' is 1.
        outcome_scale: Multiplies the outcome without the treatment, but not its noise.
        effect_scale: The average effect, which scales its variation too.
        clusters: How many groups the confounders form.
        seed: The same seed gives the same data.

    Examples:
        >>> train, test = datasets.three_blocks(1000).split(800)
        >>> train.x.shape
        (800, 30)
    """
    rng = np.random.default_rng(seed)
    names = [f"{block}{i}" for block in BLOCK_ROLES for i in range(factors_per_block)]
    z = rng.normal(size=(rows, len(names)))
    if clusters > 1:
        centres = np.linspace(-1.5, 1.5, clusters)[rng.integers(clusters, size=(rows, 1))]
        confounders = slice(factors_per_block, 2 * factors_per_block)
        z[:, confounders] = centres + 0.1 * z[:, confounders]
    if covariates == "direct":
        x, seen, copies = z, z, 1
    else:
        copies = PROXIES_PER_FACTOR
        proxies = z[..., None] + PROXY_NOISE * rng.normal(size=(*z.shape, copies))
        seen = proxies.mean(-1) / (1 + PROXY_NOISE**2 / copies)  # E[z | proxies]
        if covariates == "mixed":
            a, b, c, d = np.moveaxis(proxies, -1, 0)
            proxies = np.stack([np.exp(a), np.tanh(b), c**3, d > 0], -1)
        x = proxies.reshape(rows, -1)

    # Treatment is decided on what was measured, so no confounding is left unmeasured.
    weights = np.full(factors_per_block, factors_per_block**-0.5)
    seen_t, seen_c, seen_y = np.split(seen, 3, axis=1)
    t = assign((instrument_strength * seen_t + seen_c) @ weights, treated_share, rng)

    def effect(confounders: np.ndarray, risks: np.ndarray) -> np.ndarray:
        return effect_scale * (1 + 0.5 * confounders[:, 0] + 0.5 * risks[:, 0])

    _, z_c, z_y = np.split(z, 3, axis=1)
    baseline = outcome_scale * ((z_c + z_y) @ weights + 0.3 * z_c[:, -1] * z_y[:, -1])
    y = baseline + t * effect(z_c, z_y) + rng.normal(size=rows)

    roles = [role for role in BLOCK_ROLES.values() for _ in range(factors_per_block * copies)]
    roles += ["none"] * noise_columns
    table = pd.DataFrame(np.hstack([x, rng.normal(size=(rows, noise_columns))])).add_prefix("x")
    return Dataset.from_arrays(
        table,
        t,
        y,
        effect(seen_c, seen_y),
        factors=pd.DataFrame(z, columns=names),
        roles=pd.Series(roles, index=table.columns, name="role"),
    )


def one_confounder(
    rows: int = 3000,
    *,
    treated_share: float = 0.75,
    outcome_scale: float = 3.0,
    effect_scale: float = 1.0,
    seed: int = 0,
) -> Dataset:
    """CEVAE's process (Louizos et al. 2017): a hidden binary confounder with one weak proxy.

    `treated_share` of the rows with z = 1 are treated, and that share of the others are not.

    Args:
        rows: How many.
        treated_share: The further from 0.5, the stronger the confounding.
        outcome_scale: Multiplies the log odds of the outcome.
        effect_scale: Multiplies the effect on them.
        seed: The same seed gives the same data.

    Examples:
        >>> list(datasets.one_confounder(100).frame)
        ['x0', 't', 'y']
    """
    rng = np.random.default_rng(seed)
    z = rng.binomial(1, 0.5, rows)
    x = rng.normal(z, 3 + 2 * z)
    t = rng.binomial(1, np.where(z, treated_share, 1 - treated_share))

    def risk(z: np.ndarray | int, t: np.ndarray | int) -> np.ndarray:
        return expit(outcome_scale * (z + effect_scale * (2 * t - 2)))

    share_one = expit(norm.logpdf(x, 1, 5) - norm.logpdf(x, 0, 3))  # P(z = 1 | x)
    effect = share_one * (risk(1, 1) - risk(1, 0)) + (1 - share_one) * (risk(0, 1) - risk(0, 0))
    return Dataset.from_arrays(pd.DataFrame({"x0": x}), t, rng.binomial(1, risk(z, t)), effect)


def dose_curve(x: pd.DataFrame, dose: np.ndarray | float) -> np.ndarray:
    """The true expected outcome of each row of `doses()` at `dose`.

    Args:
        x: The covariates of `doses()`.
        dose: One for all rows, or one for each.

    Examples:
        >>> datasets.dose_curve(datasets.doses(100).x, 0.5).shape
        (100,)
    """
    x1, _, x3, x4, _, x6 = x.to_numpy().T
    modifier = 4 * np.maximum(x1, x6) ** 3 * np.sin(x4) / (1 + 2 * x3**2)
    return np.cos(2 * np.pi * (dose - 0.5)) * (dose**2 + modifier)


def doses(rows: int = 500, *, seed: int = 0) -> Dataset:
    """A dose between 0 and 1 (Nie, Ye, Liu and Nicolae 2021). `effect` is of 0.5 against 0.25.

    Args:
        rows: How many.
        seed: The same seed gives the same data.

    Examples:
        >>> bool(datasets.doses(100).t.between(0, 1).all())
        True
    """
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(size=(rows, 6)), columns=[f"x{i}" for i in range(1, 7)])
    x1, x2, x3, x4, x5, _ = x.to_numpy().T
    peaks = 10 * np.sin(np.max([x1, x2, x3], 0)) + np.max([x3, x4, x5], 0) ** 3
    score = peaks / (1 + (x1 + x5) ** 2) + np.sin(0.5 * x3) * (1 + np.exp(x4 - 0.5 * x3))
    score += x3**2 + 2 * np.sin(x4) + 2 * x5 - 6.5
    t = expit(score + rng.normal(0, 0.5, rows))
    y = dose_curve(x, t) + rng.normal(0, 0.5, rows)
    return Dataset.from_arrays(x, t, y, dose_curve(x, 0.5) - dose_curve(x, 0.25))
