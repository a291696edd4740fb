"""What the search is given."""

from dataclasses import dataclass

from torch import Tensor

from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.inference.censoring import FollowUp
from tedvae.inference.search import responses
from tedvae.inference.search.problem import Problem
from tedvae.likelihoods import Likelihood, Survival
from tedvae.model.features import Sources
from tedvae.treatments import Treatment, balance

MANY_LEVELS = 5  # a column with this many values learns how much they differ


@dataclass(frozen=True)
class Question:
    inputs: Inputs
    rows: Rows
    everyone: Rows  # those that `rows` are a sample of
    clusters: Tensor | None
    treatment: Treatment
    coding: Tensor
    treatment_worth: float  # of a row, as evidence of how the treatment was assigned
    likelihood: Likelihood
    repeating: list[int]  # the columns of categories and of whole numbers
    declared: Tensor  # per covariate: a position in ROLES, or -1

    @property
    def categories(self) -> list[list[int]]:
        return self.inputs.categories(MANY_LEVELS)

    def of_treatment(self, versions: Tensor) -> list[Problem]:
        rows = self.rows.reweighted(self.treatment_worth)
        pairs = self.treatment.comparisons(rows.t)
        return [Problem.pose(versions, response, rows, kind) for kind, response in pairs]

    def of_outcome(self, versions: Tensor) -> Problem:
        rows, likelihood = self.rows, self.likelihood
        rows = rows._replace(weight=rows.weight * balance(self.treatment, rows.x, rows.t))
        problem = Problem.pose(versions, rows.y, rows, likelihood, (self.treatment, self.coding))
        if likelihood.direct:
            return problem
        cells = problem.x[:, len(self.declared) :][:, : len(likelihood.columns)]
        if isinstance(likelihood, Survival):
            seen = self.rows.take(problem.rows)
            follow_up = FollowUp(likelihood, self.treatment, self.inputs, seen, cells[:, 0])
            return responses.of_times(problem, follow_up)
        posed = responses.of_censored if likelihood.censored else responses.of_rates
        return posed(problem, likelihood, cells)

    def versions(self, sources: Sources) -> Tensor:
        return sources(self.rows.x, self.inputs(self.rows.x))

    def declared_as(self, role: int) -> list[int]:
        """The inputs that the user gave this role."""
        return (self.declared[self.inputs.covariate] == role).nonzero()[:, 0].tolist()
