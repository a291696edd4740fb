"""The measurement model's posterior: from the proxies alone, then with the treatment."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from tedvae.data.rows import Rows
from tedvae.inference.hidden import first_values, placing
from tedvae.inference.hidden.first_values import normal
from tedvae.inference.hidden.mode import Mode, chunks, maximise
from tedvae.inference.hidden.picture import CLEAR, Declared, Picture, picture
from tedvae.inference.search.question import Question
from tedvae.inference.search.regression import STRONG
from tedvae.inference.search.stages import Found
from tedvae.inference.search.summaries import derive
from tedvae.likelihoods import Normal
from tedvae.model.encoders import Features
from tedvae.model.features import IDENTITY, Sources
from tedvae.model.hidden.belief import Belief
from tedvae.model.hidden.factors import Hidden
from tedvae.model.hidden.measurement import ASSIGNING, Draws
from tedvae.model.hidden.prior import Given
from tedvae.model.hidden.warps import Warped
from tedvae.model.sites import Sites
from tedvae.treatments import Dose

MOST_CLASSES = (3, 2)  # of one factor, and of each of several
CHOOSING_ROWS, CHOOSING_CELLS = 5000, 2**22  # the most that the classes are chosen on
# The prior scales of the treatment's weights, by kind of feature.
ASSIGNING_SCALES = torch.tensor([2.0, 2.0, 0.25, 0.15, 0.15])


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

    def changed(self, **changes: Any) -> Measured:
        return self._replace(hidden=self.hidden.changed(**changes))

    def with_curves(self, rows: Rows, pairs: Tensor) -> Measured:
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
    rng: np.random.Generator,
) -> Measured:
    """`prior` builds the user's, for a number of factors.

    A normal proxy is warped if it heaps at a limit, or if the evidence is for it.
    """
    x, order = question.rows.x, torch.randperm(len(question.rows.x))
    free = [
        j
        for j, kind in enumerate(declared.kinds)
        if kind == Normal() and np.isnan(declared.stated[j])
    ]
    warps = {j: Warped.learn(x[:, declared.columns[j]].numpy()) for j in free}
    heaped = {j: warp for j, warp in warps.items() if warp.floor or warp.ceiling}
    plain = _fit(question, declared, picture(question, declared, heaped, rng), prior, order)
    misfits = {j: warps[j] for j in _misshapen(plain, question.rows.weight, order) if j in warps}
    if not misfits:
        return plain
    warped = _fit(
        question, declared, picture(question, declared, heaped | misfits, rng), prior, order
    )
    return warped if warped.mode.evidence > plain.mode.evidence else plain


def _misshapen(measured: Measured, weight: Tensor, order: Tensor) -> list[int]:
    """The normal proxies whose errors are clearly skewed, long-tailed, or grow with the factor."""
    sites, some = Sites(measured.mode.values), order[:CHOOSING_ROWS]
    belief, found = measured.belief(sites, some), []
    draws = belief.draws
    for group, one in measured.hidden.measured(sites, draws.factors, draws.direct):
        if isinstance(one, dist.Normal):
            error = (draws.proxies[:, group, None] - one.loc) / one.scale
            skew, tails = error**3 - 3 * error, error**4 - 6 * error**2 + 3  # Hermite's polynomials
            shapes = skew / 6**0.5, tails / 24**0.5, (error**2 - 1) * one.loc / 2**0.5
            means = torch.stack([belief.mean(shape).nanmean(0) for shape in shapes])
            clear = means.abs().amax(0) * weight[some].sum().sqrt() > CLEAR
            found += torch.tensor(group)[clear].tolist()
    return found


def _fit(
    question: Question,
    declared: Declared,
    linear: Picture,
    prior: Callable[[int], nn.Module] | None,
    order: Tensor,
) -> Measured:
    """On the first rows in `order`, with as many classes as the evidence is for."""
    measurement, _, left, groups = linear
    priors, start = first_values.of_measurement(linear, declared)
    given = Given(measurement, prior(len(left))) if prior else None
    none = torch.zeros(0, len(question.inputs.code))  # the search has found no sources yet
    features = Features(question.inputs, Sources(none, none, none, []))
    plain = Hidden(measurement, features, declared.kinds, given)
    draws, weight = plain.draws(question.rows.x), question.rows.weight
    cells = len(declared.kinds) * draws.factors.shape[-1]
    some = order[: min(CHOOSING_ROWS, max(CHOOSING_CELLS // cells, 1000))]
    sample = draws.take(some)

    def fit(classes: int, start: Mapping[str, Tensor]) -> Measured:
        own, first = first_values.of_classes(classes, len(left), start)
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
    t = question.rows.t
    dose = Warped.learn(t.numpy()) if isinstance(question.treatment, Dose) else None
    kind = dose or question.treatment.likelihood
    scales = ASSIGNING_SCALES[placing.feature_kinds(measured.hidden.measurement.curves)]
    own = torch.cat([torch.tensor([[0.0, 1.0], [2.0, 0.5]]), normal(scales * 0, scales)], 1)
    prior = torch.cat([own] * kind.varying + [normal(torch.zeros(kind.constant), 1.0)], 1)
    measured = measured.changed(
        dose=dose, priors=measured.hidden.measurement.priors | {ASSIGNING: prior}
    )

    def log_likelihood(sites: Sites, rows: slice) -> Tensor:
        draws = measured.draws.take(rows)
        joint = measured.hidden.log_joint(sites, draws)
        assigned = Belief(sites, draws, joint.log_softmax(-1), dose).treatment(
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
