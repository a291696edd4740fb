"""The outcome's regression, where its likelihood reads other columns or is censored."""

from dataclasses import replace

import torch
from torch import Tensor

from tedvae.inference.censoring import FollowUp
from tedvae.inference.optimise import maximise
from tedvae.inference.readings import read
from tedvae.inference.search.problem import Problem
from tedvae.likelihoods import Likelihood


def of_times(problem: Problem, follow_up: FollowUp) -> Problem:
    """On pseudo-outcomes of the mean survival time, so that hazards need not be proportional."""
    hazards = follow_up.rough_hazards()
    value, variance = (torch.from_numpy(part).float() for part in follow_up.completed(hazards))
    share = hazards.area().float().clamp(1e-4, 1 - 1e-4)
    noise = (variance / (share * (1 - share))).sqrt()
    events = int((follow_up.event & (follow_up.time < 1)).sum())
    # A row that outlasts heavy censoring has a huge pseudo-outcome, so there can be outliers.
    problem = replace(problem, bounded=False, step=problem.unit, events=events)
    return replace(problem, response=value, noise=noise, moments=_share_moments)


def _share_moments(logit: Tensor) -> tuple[Tensor, Tensor]:
    return logit.sigmoid(), logit.sigmoid() * (-logit).sigmoid()


def of_rates(problem: Problem, likelihood: Likelihood, cells: Tensor) -> Problem:
    """On the outcome per unit of exposure or per trial, which is noisier in rows that had less."""
    y, zeros = problem.response, [torch.zeros(())] * (likelihood.varying + likelihood.constant)
    first = read(likelihood, zeros, y, cells)
    problem = replace(problem, response=(first.mean + first.slope * first.step).float())
    centre = torch.tensor(problem.centre)
    usual = read(likelihood, [centre, *zeros[1:]], y, cells)
    variance = usual.slope.square() / usual.precision / problem.moments(centre)[1]
    return replace(problem, noise=variance.sqrt().float())


class Censoring:
    """Newton's steps on a censored likelihood. How far a hidden outcome lies beyond its limit
    depends on the noise, so the likelihood's other arguments are fitted anew at each location."""

    def __init__(self, problem: Problem, likelihood: Likelihood, cells: Tensor):
        self.problem, self.likelihood, self.cells = problem, likelihood, cells
        others = likelihood.varying + likelihood.constant - 1
        self.others = torch.zeros(others, len(problem.coding))
        self.last: tuple[Tensor, tuple[Tensor, Tensor]] | None = None

    def __call__(self, location: Tensor) -> tuple[Tensor, Tensor]:
        if self.last is None or not torch.equal(self.last[0], location):
            self.last = location.clone(), self._linearise(location)
        return self.last[1]

    def _linearise(self, location: Tensor) -> tuple[Tensor, Tensor]:
        problem, y = self.problem, self.problem.response

        def log_prob() -> Tensor:
            given = self.likelihood.given([location, *self.others @ problem.coding], self.cells)
            prior = -self.others[:, 1:].square().sum() * 2  # as of the site "by_treatment"
            return problem.mean(given.log_prob(y)) + prior / problem.weight.sum()

        maximise(log_prob, [self.others] if len(self.others) else [], steps=3)
        reading = read(self.likelihood, [location, *self.others @ problem.coding], y, self.cells)
        gain = reading.precision.sqrt()
        return (reading.step * gain).float(), gain.float()


def of_censored(problem: Problem, likelihood: Likelihood, cells: Tensor) -> Problem:
    return replace(problem, exact=Censoring(problem, likelihood, cells), dispersed=False)
