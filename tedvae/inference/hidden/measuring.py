"""The measurement model's posterior: from the proxies alone, then with the treatment."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tedvae.data.rows import Rows
from tedvae.inference.hidden import first_values, placing
from tedvae.inference.hidden.first_values import normal
from tedvae.inference.hidden.mode import Mode, chunks, maximise
from tedvae.inference.hidden.picture import Declared, picture
from tedvae.inference.search.question import Question
from tedvae.inference.search.regression import STRONG
from tedvae.inference.search.stages import Found
from tedvae.inference.search.summaries import derive
from tedvae.model.encoders import Features
from tedvae.model.features import IDENTITY, Sources
from tedvae.model.hidden.belief import Belief
from tedvae.model.hidden.factors import Hidden
from tedvae.model.hidden.measurement import ASSIGNING, Draws
from tedvae.model.hidden.prior import Given
from tedvae.model.sites import Sites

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
    rng: np.random.Generator,
) -> Measured:
    """`prior` builds the user's, for a number of factors."""
    linear = picture(question, declared, rng)
    measurement, _, left, groups = linear
    priors, start = first_values.of_measurement(linear, declared)
    given = Given(measurement, prior(len(left))) if prior else None
    none = torch.zeros(0, len(question.inputs.code))  # the search has found no sources yet
    features = Features(question.inputs, Sources(none, none, none, []))
    plain = Hidden(measurement, features, declared.kinds, given)
    draws, weight = plain.draws(question.rows.x), question.rows.weight
    cells = len(declared.kinds) * draws.factors.shape[-1]
    some = torch.randperm(len(weight))[: min(CHOOSING_ROWS, max(CHOOSING_CELLS // cells, 1000))]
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
    kind, t = question.treatment.likelihood, question.rows.t
    scales = ASSIGNING_SCALES[placing.feature_kinds(measured.hidden.measurement.curves)]
    own = torch.cat([torch.tensor([[0.0, 1.0], [2.0, 0.5]]), normal(scales * 0, scales)], 1)
    prior = torch.cat([own] * kind.varying + [normal(torch.zeros(kind.constant), 1.5)], 1)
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
