"""An outcome that depends on other columns, as a noisy reading of the likelihood's location."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema
from tedvae.inference.censoring import FollowUp
from tedvae.likelihoods import Likelihood


class Reading(NamedTuple):
    """Each is (rows,). The mean is the one that effects are of, such as a rate."""

    mean: Tensor
    slope: Tensor  # of the mean in the location
    step: Tensor  # in the location, towards the outcome
    precision: Tensor  # of that step
    worth: Tensor  # the precision, against that of one unit of exposure or one trial


def _slope(total: Tensor, location: Tensor) -> Tensor:
    return torch.autograd.grad(total.sum(), location, create_graph=True)[0]


@torch.enable_grad()
def read(likelihood: Likelihood, raw: Sequence[Tensor], y: Tensor, cells: Tensor) -> Reading:
    """By the outcome's mean and variance, or if it is censored by its log likelihood."""
    location, *others = (part.detach().double().expand_as(y) for part in raw)
    location, y = location.clone().requires_grad_(), y.double()
    unit, seen = (likelihood.given([location, *others], own) for own in (None, cells.double()))
    mean = unit.mean
    slope = _slope(mean, location)
    if likelihood.censored:
        pull = _slope(seen.log_prob(y), location)
        bend = -_slope(pull, location)
        worth = precision = bend.clamp_min(1e-4 * bend.abs().mean())
        step = pull / precision
    else:
        rise = _slope(seen.mean, location).clamp_min(1e-30)
        step, precision = (y - seen.mean) / rise, rise.square() / seen.variance.clamp_min(1e-30)
        worth = precision * unit.variance / slope.square().clamp_min(1e-60)
    return Reading(*(part.detach() for part in (mean, slope, step, precision, worth)))


def comparable(schema: Schema, inputs: Inputs, rows: Rows) -> Rows:
    """`rows`, with outcomes that do not show how long each was followed. It needs no fit."""
    likelihood, seen = schema.outcome.likelihood, rows.take(rows.complete)
    if survival := schema.survival:
        times = FollowUp(survival, schema.kind, inputs, seen, schema.cells(seen.x)[:, 0])
        unit = survival.horizon if survival.time is None else 1
        y = torch.from_numpy(times.completed(times.rough_hazards(), survival.time)[0] * unit)
    elif likelihood.direct or likelihood.censored:
        return rows
    else:
        zeros = [torch.zeros(())] * (likelihood.varying + likelihood.constant)
        found = read(likelihood, zeros, seen.y, schema.cells(seen.x))
        own, worth = found.mean + found.slope * found.step, found.worth / found.worth.mean()
        rate = (worth * own).mean()
        y = rate + worth * (own - rate)
    return rows._replace(y=rows.y.masked_scatter(rows.complete, y.float()))
