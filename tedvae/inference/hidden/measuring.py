"""The measurement model's posterior: from the proxies alone, then with the treatment."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tedvae.data.rows import Rows
from tedvae.inference.hidden import placing
from tedvae.inference.hidden.analysis import (
    Analysis,
    analyse,
    choose,
    correlations,
    require_identified,
)
from tedvae.inference.hidden.mode import Mode, chunks, maximise
from tedvae.inference.search.question import Question
from tedvae.inference.search.regression import STRONG
from tedvae.inference.search.stages import Found
from tedvae.inference.search.summaries import derive
from tedvae.likelihoods import Likelihood
from tedvae.model.encoders import Features
from tedvae.model.features import IDENTITY, Sources, versions
from tedvae.model.hidden.belief import Belief
from tedvae.model.hidden.factors import Hidden, shape_count
from tedvae.model.hidden.measurement import ASSIGNING, Draws, Measurement, Proposal
from tedvae.model.hidden.prior import Given, class_sizes
from tedvae.model.sites import Sites

MOST_CLASSES = (3, 2)  # of one factor, and of each of several
CHOOSING_ROWS = 5000  # that the number of classes is chosen on
STATED = 1e-3  # the prior scale of what the user has stated
# The prior scales of the treatment's weights, by kind of feature.
ASSIGNING_SCALES = torch.tensor([2.0, 2.0, 0.25, 0.15, 0.15])


class Declared(NamedTuple):
    """What the user said of the proxies."""

    columns: list[int]
    names: list[Any]
    kinds: list[Likelihood]
    groups: dict[Any, list[Any]]  # by factor; the key None leaves the factors to the data
    stated: np.ndarray  # reliabilities, or NaN


class Measured(NamedTuple):
    hidden: Hidden
    groups: dict[Any, list[Any]]
    draws: Draws
    mode: Mode

    def belief(self, sites: Sites, rows: Tensor | slice) -> Belief:
        return self.hidden.belief(sites, self.draws.take(rows))

    def log_weights(self) -> Tensor:
        """(rows, draws), at the mode."""
        parts = chunks(len(self.draws.indexes))
        return torch.cat([self.belief(Sites(self.mode.values), rows).log_weights for rows in parts])

    def changed(self, **changes: Any) -> "Measured":
        return self._replace(hidden=self.hidden.changed(**changes))

    def with_curves(self, rows: Rows, pairs: Tensor) -> "Measured":
        """With its features settled, the products in `pairs` among them."""
        draws, read = self.draws, self.hidden.context(rows.x)[1]
        share = self.log_weights().exp() * (rows.weight / rows.weight.sum())[:, None]
        mean = torch.einsum("nkl,nl->k", draws.factors, share)
        spread = torch.einsum("nkl,nl->k", (draws.factors - mean[:, None]).square(), share).sqrt()
        curves = placing.fitted_curves(placing.plain_curves(len(mean), pairs), draws, read, share)
        draws = draws._replace(features=curves(draws.factors, draws.indexes, read))
        return self._replace(draws=draws).changed(
            curves=curves, moments=torch.stack([mean, spread])
        )


def measure(
    question: Question,
    declared: Declared,
    prior: Callable[[int], nn.Module] | None,
    times: float,
    rng: np.random.Generator,
) -> Measured:
    """`prior` builds the user's, for a number of factors; or is None.

    The posterior counts each row `times` over.
    """
    kinds = declared.kinds
    measurement, analysis, left, groups = _linear(question, declared, kinds, rng)
    priors, start = _proxy_sites(measurement, analysis, kinds, declared.stated)
    given = Given(measurement, prior(len(left))) if prior else None
    # Each factor's slope on its own index is 1, and those on the earlier ones are as `left` says.
    start["factor_slopes"] = torch.cat(
        [
            torch.tensor([1, *np.linalg.solve(left[:k, :k], left[:k, k])]).float()
            for k in range(len(left))
        ]
    )
    priors["factor_slopes"] = _normal(start["factor_slopes"] * 0, 1.0)
    none = torch.zeros(0, len(question.inputs.code))  # the search has found no sources yet
    plain = Hidden(
        measurement, Features(question.inputs, Sources(none, none, none, [])), kinds, given
    )
    draws, weight = plain.draws(question.rows.x), question.rows.weight * times
    some = torch.randperm(len(weight))[:CHOOSING_ROWS]
    sample = draws.take(some)

    def fit(classes: int, start: Mapping[str, Tensor]) -> Measured:
        own, first = _class_sites(classes, len(left), start)
        hidden = plain.changed(classes=classes, priors=priors | own)
        mode = maximise(
            lambda sites, rows: hidden.log_joint(sites, sample.take(rows)).logsumexp(-1),
            weight[some],
            priors | own,
            {name: value for name, value in (dict(start) | first).items() if len(value)},
            list(hidden.parameters()),
        )
        return Measured(hidden, groups, draws, mode)

    best = fit(1, start)
    for classes in range(2, 1 + MOST_CLASSES[len(left) > 1] * (given is None)):
        richer = fit(classes, best.mode.values)
        if richer.mode.evidence < best.mode.evidence + STRONG:
            break
        best = richer
    return best


def _linear(
    question: Question, declared: Declared, kinds: list[Likelihood], rng: np.random.Generator
) -> tuple[Measurement, Analysis, np.ndarray, dict[Any, list[Any]]]:
    """Also gives the factors' covariance given the other covariates, and their proxies by name."""
    x, weight, names = question.rows.x, question.rows.weight.double().numpy(), declared.names
    logged = torch.tensor([kind.units != "standardised" and not kind.bounded for kind in kinds])
    raw = x[:, declared.columns]
    raw = raw.clamp_min(0).log1p().where(logged, raw)
    moments = torch.stack(
        [raw.nanmean(0), (raw - raw.nanmean(0)).square().nanmean(0).sqrt() + 1e-9]
    )
    values = ((raw - moments[0]) / moments[1]).double().numpy()
    observed, groups = correlations(values, weight)[0], declared.groups
    if None in groups:
        analysis = choose(observed, weight.sum(), declared.stated)
        groups = {
            f"factor{k + 1}": [name for name, loads in zip(names, own, strict=True) if loads]
            for k, own in enumerate(analysis.loads.T)
        }
    else:
        loads = np.array([[name in own for own in groups.values()] for name in names])
        analysis = analyse(observed, loads, declared.stated)

    scores, indexes = analysis.scores(values), []
    index, read = np.zeros_like(scores), versions(question.inputs(x))
    if read.any() and not np.isnan(scores).all(0).any():
        indexes = [placing.index_of(question, torch.tensor(own).float(), rng) for own in scores.T]
        index = torch.cat([one(x, read) for one in indexes]).T.double().numpy()
    share, surprise = weight / weight.sum(), np.nan_to_num(scores - index)
    shared = (index.T * share) @ (index / 2 + surprise)
    spectrum, axes = np.linalg.eigh(analysis.correlation - shared - shared.T)
    left = (axes * spectrum.clip(1e-3)) @ axes.T
    residuals = values - index @ analysis.loadings.T
    require_identified(analysis, residuals, weight, left, declared.stated, names, groups)

    # The draws must reach further than the linear picture says: where the prior has long tails,
    # and where coarse proxies disagree.
    noise = analysis.noise * np.array([2.0 if kind.discrete else 1.0 for kind in kinds])
    precision = np.linalg.inv(left) / (2.0 if len(left) == 1 else 1.1)
    doubt = np.linalg.inv(precision + (analysis.loadings.T / noise) @ analysis.loadings).diagonal()
    (points, log_volume, finest), spread = (
        placing.points(len(left)),
        np.linalg.cholesky(left).diagonal(),
    )
    loadings, wider, inverse = (
        torch.tensor(v).float() for v in (analysis.loadings, noise, precision)
    )
    measurement = Measurement(
        torch.tensor(declared.columns),
        torch.tensor(analysis.loads),
        indexes,
        torch.tensor(spread).float(),
        torch.tensor(finest * doubt**0.5 / spread).float().clamp_max(0.9),
        1,
        Proposal(logged, moments, loadings, wider, inverse, points, log_volume),
        placing.plain_curves(len(left)),
        {},
        torch.zeros(2, len(left)),
    )
    return measurement, analysis, left, groups


def _normal(mean: Tensor, scale: Tensor | float) -> Tensor:
    return torch.stack([mean, torch.zeros_like(mean) + scale])


def _proxy_sites(
    measurement: Measurement, analysis: Analysis, kinds: list[Likelihood], stated: np.ndarray
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Priors and first values. A stated reliability fixes a proxy's noise, or else its loading."""
    proposal, loadings = measurement.proposal, torch.tensor(analysis.loadings).float()
    slopes, intercepts, shapes = [], [], []
    for j, kind in enumerate(kinds):
        centre, size = proposal.moments[:, j]
        explained = 1 - float(analysis.noise[j])
        intercept, slope = _line(kind, bool(proposal.logged[j]), centre, size * explained**0.5)
        own = (loadings[j] * slope / explained**0.5)[measurement.loads[j]]
        shape, is_stated = torch.zeros(3, shape_count(kind)), not np.isnan(stated[j])
        shape[2] = 2.0
        if kind.noise is not None:
            shape[0, kind.noise - 1] = (size * float(analysis.noise[j]) ** 0.5).log()
            if is_stated:
                shape[1:, kind.noise - 1] = torch.stack(
                    [shape[0, kind.noise - 1], torch.tensor(STATED)]
                )
        fixed = is_stated and kind.noise is None
        slopes.append(torch.cat([own[None], _normal(own * fixed, STATED if fixed else 2.5)]))
        intercepts.append(torch.tensor([[intercept], [0.0], [3.0]]))
        shapes.append(shape)
    parts = {"proxy_loadings": slopes, "proxy_intercepts": intercepts, "proxy_shapes": shapes}
    joined = {name: torch.cat(own, 1) for name, own in parts.items()}
    return {n: own[1:] for n, own in joined.items()}, {n: own[0] for n, own in joined.items()}


def _line(kind: Likelihood, logged: bool, mean: Tensor, spread: Tensor) -> tuple[float, float]:
    """The intercept and the slope with which a normal factor gives a proxy's expectation this
    `mean` and `spread`."""
    if kind.units == "standardised":
        return float(mean), float(spread)
    factor = torch.special.ndtri((torch.arange(41) + 0.5) / 41)
    slope = torch.logspace(-2, 1, 100)[:, None]
    low, high = torch.full_like(slope, -20.0), torch.full_like(slope, 20.0)
    for _ in range(16):
        intercept = (low + high) / 2
        values = kind.at(intercept + slope * factor).mean
        values = values.log1p() if logged else values
        over = values.mean(1, keepdim=True) > mean
        low, high = low.where(over, intercept), intercept.where(over, high)
    best = (values.std(1, correction=0) - spread).abs().argmin()
    return float(intercept[best]), float(slope[best])


def _class_sites(
    classes: int, factors: int, before: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The prior of "factor_classes", and its first value: a third class starts rare and wide."""
    scales, starts = [], []
    for k in range(factors):
        sizes = class_sizes(classes, k)
        scales.append(torch.tensor([1.5, 2.0, 2.0, 1.0]).repeat_interleave(torch.tensor(sizes)))
        starts.append(torch.zeros(sum(sizes)))
        if classes == 3:
            done = sum(sum(class_sizes(2, j)) for j in range(k))
            odds, slopes, _, log_scales = before["factor_classes"][done:][: k + 4].split(
                class_sizes(2, k)
            )
            side, rare = -odds.sign(), odds.clamp_max(0) - 2  # beyond the rarer class
            parts = [
                odds,
                rare,
                slopes,
                slopes * (side > 0),
                2.5 * side,
                log_scales,
                log_scales.max()[None],
            ]
            starts[-1] = torch.cat(parts)
    scale = torch.cat(scales)
    return {"factor_classes": _normal(scale * 0, scale)}, {"factor_classes": torch.cat(starts)}


def treatment_outputs(question: Question, found: Found) -> list[Tensor]:
    """The treatment's location by the other covariates: one for each of its regressions."""
    read, outputs = question.versions(found.structure.sources), []
    for solved in found.treatment:
        own = derive(*solved, [IDENTITY])
        outputs.append(own(question.rows.x, read)[0] * own.moments[1, 0] + own.moments[0, 0])
    return outputs


def with_treatment(
    measured: Measured, question: Question, outputs: list[Tensor], times: float
) -> Measured:
    """The treatment is one more witness of the factors."""
    kind, t = question.treatment.likelihood, question.rows.t
    scales = ASSIGNING_SCALES[placing.feature_kinds(measured.hidden.measurement.curves)]
    own = torch.cat([torch.tensor([[0.0, 1.0], [2.0, 0.5]]), _normal(scales * 0, scales)], 1)
    prior = torch.cat([own] * kind.varying + [_normal(torch.zeros(kind.constant), 1.5)], 1)
    measured = measured.changed(priors=measured.hidden.measurement.priors | {ASSIGNING: prior})

    def log_likelihood(sites: Sites, rows: slice) -> Tensor:
        draws = measured.draws.take(rows)
        joint = measured.hidden.log_joint(sites, draws)
        assigned = Belief(sites, draws, joint.log_softmax(-1)).treatment(
            kind, [o[rows] for o in outputs]
        )
        worth = question.treatment_worth * ~t[rows].isnan()
        return joint.logsumexp(-1) + worth * assigned.log_prob(t[rows].nan_to_num())

    mode = maximise(
        log_likelihood,
        question.rows.weight * times,
        measured.hidden.measurement.priors,
        dict(measured.mode.values) | {ASSIGNING: prior[0]},
    )
    return measured._replace(mode=mode)
