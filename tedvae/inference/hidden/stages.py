"""What comes before the search for terms, and after it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tedvae.inference.gaussian import Tangent
from tedvae.inference.hidden import measuring, outcome
from tedvae.inference.hidden.measuring import Measured
from tedvae.inference.hidden.picture import Declared
from tedvae.inference.search.question import Question
from tedvae.inference.search.regression import Solved
from tedvae.inference.search.stages import Found
from tedvae.model.encoders import Features
from tedvae.model.features import VERSIONS, Basis
from tedvae.model.structure import Regression


class Begun(NamedTuple):
    measured: Measured
    question: Question
    offset: Tensor  # the factors' part of each outcome, if the treatment said nothing of them
    times: float  # how many rows the posterior counts for each of the question's

    @property
    def rest(self) -> Question:
        """What the search is to explain by the other covariates."""
        rows = self.question.rows
        return replace(self.question, rows=rows._replace(y=rows.y - self.offset))

    def finish(self, found: Found) -> tuple[Found, Measured, Tangent]:
        if self.question.inputs.spread.isinf().all():
            found = found._replace(
                structure=found.structure._replace(outcome=_level(found.outcome))
            )
        measured = self.measured.changed(
            features=Features(self.question.inputs, found.structure.sources)
        )
        if found.structure.noise:
            # Noisy rows count for less, and a factor often moves them more. Slopes that grow with
            # the noise and its square keep the plain mean of the slopes right.
            curves, last = measured.hidden.measurement.curves, len(found.outcome.problem.sources)
            pairs = torch.cartesian_prod(
                torch.arange(len(curves.knots)), VERSIONS * torch.arange(last - 2, last)
            )
            measured = measured.with_curves(
                self.question.rows, torch.cat([curves.pairs, pairs.T], 1)
            )
        outputs = measuring.treatment_outputs(self.question, found)
        measured = measuring.with_treatment(measured, self.question, outputs, self.times)
        rest = outputs, self.offset, self.times
        return found, *outcome.linearise(measured, self.question, found, *rest)


def _level(solved: Solved) -> Regression:
    """Where all covariates are proxies: an intercept. The effects' weights read a zero."""
    problem, dictionary, _ = solved
    outputs = len(problem.coding)
    basis = Basis([dictionary.slopes([0]), dictionary.terms([()])], [], [])
    pattern = torch.eye(outputs).roll(-1, 0) * problem.unit
    feature, variation = torch.eye(outputs)[-1].long(), torch.eye(outputs - 1) * problem.unit**2
    return Regression(
        basis, torch.zeros(2, 1), torch.zeros(outputs, 2), feature, pattern, variation, []
    )


def begin(
    question: Question,
    declared: Declared,
    prior: Callable[[int], nn.Module] | None,
    times: float,
    rng: np.random.Generator,
) -> Begun:
    """`prior` builds the user's, for a number of factors."""
    measured, offset = outcome.survey(measuring.measure(question, declared, prior, rng), question)
    return Begun(measured, question, offset, times)
