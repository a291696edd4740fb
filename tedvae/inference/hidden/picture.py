"""The linear picture of the proxies, from which the measurement model is laid out."""

from typing import Any, NamedTuple

import numpy as np
import torch

from tedvae.inference.hidden import placing
from tedvae.inference.hidden.analysis import (
    Analysis,
    analyse,
    choose,
    correlations,
    refuse_copies,
    require_identified,
)
from tedvae.inference.search.question import Question
from tedvae.likelihoods import Likelihood
from tedvae.model.features import VERSIONS, versions
from tedvae.model.hidden.measurement import Measurement, Proposal
from tedvae.model.hidden.warps import Warped, scored

CLEAR, MOST_DIRECT = 4.0, 8  # standard errors with which an input must act on the proxies itself


class Declared(NamedTuple):
    """What the user said of the proxies."""

    columns: list[int]
    names: list[Any]
    kinds: list[Likelihood]
    groups: dict[Any, list[Any]]  # by factor; the key None leaves the factors to the data
    stated: np.ndarray  # reliabilities, or NaN


class Picture(NamedTuple):
    measurement: Measurement  # with no priors or curves yet
    analysis: Analysis
    left: np.ndarray  # the factors' covariance, given the other covariates
    groups: dict[Any, list[Any]]


def picture(
    question: Question, declared: Declared, warps: dict[int, Warped], rng: np.random.Generator
) -> Picture:
    x, weight, kinds = question.rows.x, question.rows.weight.double().numpy(), declared.kinds
    logged = torch.tensor([kind.units != "standardised" and not kind.bounded for kind in kinds])
    raw = scored(x[:, declared.columns], warps)
    raw = raw.clamp_min(0).log1p().where(logged, raw)
    centre = raw.nanmean(0)
    moments = torch.stack([centre, (raw - centre).square().nanmean(0).sqrt() + 1e-9])
    values, inputs = ((raw - moments[0]) / moments[1]).double().numpy(), question.inputs(x)
    refuse_copies(correlations(values, weight)[0], declared.names)
    analysis, groups = _factors(values, weight, declared)
    direct, slopes = _direct(values, inputs.T.double().numpy(), weight, analysis, declared.stated)
    if direct:
        values = values - inputs[direct].T.numpy() @ slopes
        analysis, groups = _factors(values, weight, declared)

    scores, indexes = analysis.scores(values), []
    index, read = np.zeros_like(scores), versions(inputs)
    if read.any() and not np.isnan(scores).all(0).any():
        indexes = [placing.index_of(question, torch.tensor(own).float(), rng) for own in scores.T]
        index = torch.cat([one(x, read) for one in indexes]).T.double().numpy()
    share, surprise = weight / weight.sum(), np.nan_to_num(scores - index)
    shared = (index.T * share) @ (index / 2 + surprise)
    spectrum, axes = np.linalg.eigh(analysis.correlation - shared - shared.T)
    left = (axes * spectrum.clip(1e-3)) @ axes.T
    residuals = values - index @ analysis.loadings.T
    require_identified(analysis, residuals, weight, left, declared.stated, declared.names, groups)

    # The draws must reach further than this picture says: where the prior has long tails, and
    # where coarse proxies disagree.
    limited = [j for j, warp in warps.items() if warp.floor or warp.ceiling]
    noise = analysis.noise * [1 + (kind.discrete or j in limited) for j, kind in enumerate(kinds)]
    precision = np.linalg.inv(left) / (2.0 if len(left) == 1 else 1.1)
    doubt = np.linalg.inv(precision + (analysis.loadings.T / noise) @ analysis.loadings).diagonal()
    points, log_volume, finest = placing.points(len(left))
    spread = np.linalg.cholesky(left).diagonal()
    arrays = (torch.tensor(one).float() for one in (slopes, analysis.loadings, noise, precision))
    measurement = Measurement(
        columns=torch.tensor(declared.columns),
        loads=torch.tensor(analysis.loads),
        direct=VERSIONS * torch.tensor(direct, dtype=torch.long),
        indexes=indexes,
        spread=torch.tensor(spread).float(),
        grain=torch.tensor(finest * doubt**0.5 / spread).float().clamp_max(0.9),
        classes=1,
        proposal=Proposal._make([logged, moments, *arrays, points, log_volume]),
        curves=placing.plain_curves(len(left)),
        priors={},
        moments=torch.zeros(2, len(left)),
        warps=warps,
    )
    return Picture(measurement, analysis, left, groups)


def _covariance(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    size = np.nanstd(values, 0)
    return correlations(values, weight)[0] * size * size[:, None]


def _factors(
    values: np.ndarray, weight: np.ndarray, declared: Declared
) -> tuple[Analysis, dict[Any, list[Any]]]:
    observed, groups, names = _covariance(values, weight), declared.groups, declared.names
    if None not in groups:
        loads = np.array([[name in own for own in groups.values()] for name in names])
        return analyse(observed, loads, declared.stated), groups
    found = choose(observed, weight.sum(), declared.stated)
    own = ([names[j] for j in np.flatnonzero(loads)] for loads in found.loads.T)
    return found, {f"factor{k}": columns for k, columns in enumerate(own, 1)}


def _direct(
    values: np.ndarray,
    inputs: np.ndarray,
    weight: np.ndarray,
    analysis: Analysis,
    stated: np.ndarray,
) -> tuple[list[int], np.ndarray]:
    """The inputs that move the proxies otherwise than the factors do, as sex moves grip strength;
    and those slopes, (inputs, proxies)."""
    root = weight[:, None] ** 0.5
    errors = np.nan_to_num(values - analysis.scores(values) @ analysis.loadings.T) * root
    alone = np.linalg.norm(errors, axis=0) < 1e-3 * weight.sum() ** 0.5  # a factor's only proxy
    errors[:, alone] = 0
    free = (inputs - weight @ inputs / weight.sum()) * root
    chosen: list[int] = []
    while len(chosen) < MOST_DIRECT:
        clearness = np.abs(free.T @ errors) / np.sqrt(
            (free**2 / weight[:, None]).T @ errors**2 + 1e-9
        )
        if clearness.max() < CLEAR:
            break
        chosen.append(int(clearness.max(1).argmax()))
        taken = free[:, chosen[-1]] / np.linalg.norm(free[:, chosen[-1]])
        free, errors = (one - np.outer(taken, taken @ one) for one in (free, errors))
    if not chosen:
        return [], np.zeros((0, values.shape[1]))
    design, slopes = np.column_stack([np.ones(len(values)), inputs[:, chosen]]), []
    for column in values.T:
        seen = ~np.isnan(column)
        slopes.append(
            np.linalg.lstsq((design * root)[seen], (column * root[:, 0])[seen], rcond=None)[0][1:]
        )
    every = np.transpose(slopes)
    given = analyse(_covariance(values - inputs[:, chosen] @ every, weight), analysis.loads, stated)
    # An input's slope on a factor is what most of its proxies show, and in a tie nearer to zero.
    ratios = every[..., None] / np.where(given.loads, given.loadings + 1e-9, np.nan)
    common = np.nanmedian(np.pad(ratios, [(0, 0), (1, 0), (0, 0)]), 1)
    return chosen, every - common @ given.loadings.T
