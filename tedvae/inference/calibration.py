"""Set a new model's offsets and scales from data, so that training starts near its goal."""

import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import Distribution

from tedvae.data.rows import Rows
from tedvae.distributions import Gaps
from tedvae.inference.heterogeneity import effect_scale
from tedvae.inference.optimise import maximise
from tedvae.inference.search.stages import Found
from tedvae.model.decoder import Decoder
from tedvae.model.encoders import Frame, Structured
from tedvae.model.heads import OutcomeHead, TreatmentHead
from tedvae.model.layers import Shallow, join
from tedvae.model.posteriors import Correlated, Diagonal
from tedvae.model.program import Model
from tedvae.model.sites import Sites
from tedvae.treatments import balance

MOST_ROWS = 20_000
Causes = tuple[Tensor, Tensor]  # the means of the two blocks that a head reads


@torch.no_grad()
def calibrate(model: Model, rows: Rows, found: Found | None, times: float) -> None:
    """`rows` are those that the search saw; the posterior counts each `times` over."""
    if found:
        _take_over(model, found, times)
    model.decoder.typical.copy_(rows.x[:, : len(model.decoder.order)].nanmedian(0)[0].nan_to_num())
    for head in (model.t_head, model.aux_t_head):
        head.typical.copy_(rows.t.nanmedian())
    for outcome in (model.y_head, model.aux_y_head):
        outcome.typical.copy_(rows.y.nanmedian())
    evidence = float(rows.weight[rows.complete].sum()) * times
    order = torch.randperm(len(rows.x))
    complete_first = order[(~rows.complete[order]).int().argsort(stable=True)]
    rows = rows.take(complete_first[: MOST_ROWS if found else 2000])

    noise = model.posterior.even_noise(8)
    set_frames(model, model.posterior.at(noise), rows.x[:2000])
    _fit_decoder(model, model.posterior.at(noise), rows.x[:1000])

    sites = model.posterior.at(noise[:4] - noise[:4].mean(0))
    z_t, z_c, z_y = (one.moments(sites, model.features(rows.x))[0] for one in model.encoders)
    for head in dict.fromkeys([model.t_head, model.aux_t_head]):
        _fit_treatment_head(head, sites, (z_t, z_c), rows)
    if "constants" in model.posterior:
        _start_constants(model.posterior.parts["constants"], model.y_head.units.noise, evidence)
    for outcome in dict.fromkeys([model.y_head, model.aux_y_head]):
        _fit_outcome_head(model, outcome, sites, (z_c, z_y), rows, evidence)


def _take_over(model: Model, found: Found, times: float) -> None:
    """What the search has estimated already."""
    model.y_head.offsets[0] = found.outcome.problem.centre
    for output, one in enumerate(found.treatment):
        model.t_head.offsets[output] = one.problem.centre
    outcome = model.posterior["outcome"]
    assert isinstance(outcome, Correlated) and outcome.weibull is not None
    prior = model.prior["heterogeneity"]()

    def log_prior(size: Tensor) -> Tensor:
        heterogeneity, stretch = outcome.limits(size)
        return prior.log_prob(heterogeneity) + stretch

    start, variation = outcome.start.value
    outcome.weibull.copy_(effect_scale(start, variation, log_prior))
    solved = [found.outcome, *(found.treatment if found.structure.treatment else [])]
    if intercepts := [one for _, _, solution in solved for one in solution.levels]:
        sd = torch.cat([one.sd / one.scale for one in intercepts])
        start = torch.cat([one.levels.numbers / one.scale for one in intercepts])
        _place(model.posterior.parts["levels"], start, (1 + times * (sd**-2 - 1)).rsqrt())


def _place(part: Diagonal, start: Tensor, sd: Tensor) -> None:
    part.start[0], part.stride[0], part.log_scale[0] = start, sd, sd.log()


def set_frames(model: Model, sites: Sites, x: Tensor) -> None:
    """Standardise the scores, and give each block its prior's centre and spread."""
    priors, read = (model.prior_t, model.prior_c, model.prior_y), model.features(x)
    for encoder, prior in zip(model.encoders, priors, strict=True):
        if isinstance(encoder.frame, Frame):
            _match(encoder.frame, poutine.condition(prior, sites.draw(0))())
        if isinstance(encoder.body, Structured):
            for scores, given in encoder.body.scores:
                scores.calibrate(sites, read, torch.cat([part(read) for part in given]))


def _match(frame: Frame, prior: Distribution) -> None:
    """Quantiles exist for every prior."""
    low, middle, high = prior.sample((2000,)).quantile(torch.tensor([0.159, 0.5, 0.841]), 0)
    frame.shift.copy_(middle[:, None])
    frame.log_gain.copy_(((high - low) / 2).log()[:, None])


def _fit_decoder(model: Model, sites: Sites, x: Tensor) -> None:
    """Its offsets; and after a search its linear path, which would else take the first steps."""
    decoder, rows = model.decoder, torch.arange(len(x))
    draws = [encoder(sites, model.features(x)).sample() for encoder in model.encoders]
    z = join(*(draw.mT for draw in draws))
    z = z.reshape(z.shape[:-2].numel(), *z.shape[-2:])
    z, x = z[rows % len(z), :, rows], x[:, : len(decoder.order)]  # each row has a draw of its own
    slopes = torch.zeros(sum(kind.varying * size for kind, size in decoder.groups), z.shape[1])
    if not len(slopes):
        return

    def log_prob() -> Tensor:
        penalty = slopes.square().sum() / (4 * len(x))
        return decoder.distribution(z @ slopes.T).log_prob(x).mean() - penalty

    if isinstance(decoder.network, Shallow) and "outcome" in model.posterior:
        _regress(decoder, z, x, slopes)
        maximise(log_prob, [*decoder.offsets, slopes])
        decoder.network.second[:, : z.shape[1]] = slopes
    else:
        maximise(log_prob, [*decoder.offsets])


def _regress(decoder: Decoder, z: Tensor, x: Tensor, slopes: Tensor) -> None:
    """Least squares, for the columns whose location is their mean."""
    done, column = 0, 0
    design = torch.cat([z, torch.ones(len(z), 1)], 1)
    for (kind, size), offsets in zip(decoder.groups, decoder.offsets, strict=True):
        if kind.units == "standardised":
            values = x[:, decoder.order[column : column + size]].nan_to_num()
            solution = torch.linalg.solve(
                design.T @ design + torch.eye(design.shape[1]), design.T @ values
            )
            slopes[done : done + size], offsets[0] = solution[:-1].T, solution[-1]
            if (noise := kind.noise) is not None:
                offsets[noise] = (values - design @ solution).std(0).add(0.03).log()
        done, column = done + kind.varying * size, column + size


def _mean_log_prob(given: Distribution, typical: Tensor, values: Tensor, weight: Tensor) -> Tensor:
    return (Gaps(given, typical).log_prob(values) @ (weight / weight.sum())).mean()


def _fit_treatment_head(head: TreatmentHead, sites: Sites, z: Causes, rows: Rows) -> None:
    """Its constants, and its offsets unless the search gave them."""
    if head.known:
        return
    free = [] if head.routes else [head.offsets]
    free += [] if head.constants is None else [head.constants]
    maximise(lambda: _mean_log_prob(head(sites, *z), head.typical, rows.t, rows.weight), free)


def _start_constants(part: Diagonal, unit: float, evidence: float) -> None:
    """A first guess, with the spread that `evidence` rows leave to the logarithm of a scale."""
    starts, variances = [], []
    for site in part.sites:
        is_noise = site.name == "noise"
        value = torch.full((site.shape.numel(),), unit / 2 * is_noise)
        starts.append(site.transform.inv(value).nan_to_num(0, 0, 0) if site.transform else value)
        variances.append(torch.full_like(value, (1 if is_noise else 4) / (2 * evidence + 4)))
    _place(part, torch.cat(starts), torch.cat(variances).sqrt())


def _fit_outcome_head(
    model: Model, head: OutcomeHead, sites: Sites, z: Causes, rows: Rows, evidence: float
) -> None:
    """Its constants, which are points or sites; and its offsets unless the search gave them."""
    constants = model.posterior.parts.get("constants")
    y, t = rows.y.where(rows.complete, torch.nan), rows.t.nan_to_num()
    offset = model.offset.leak(sites, model.features, rows.x) + model.offset.drawn(sites, rows.x, t)
    hidden = model.belief(sites, rows.x, t) if model.hidden else None
    # The search guessed the other raw outputs. Where they bend the mean, its location must adapt.
    settled = bool(head.routes) and head.likelihood.location_fixes_mean
    weight = rows.weight * balance(head.treatment, rows.x, t)
    gain, centre = torch.ones(()), head.offsets[0].clone()

    def log_prob() -> Tensor:
        values, stretch = constants(torch.zeros(constants.size)) if constants else ({}, 0.0)
        prior = sum((model.prior[name]().log_prob(v) for name, v in values.items()), stretch)
        location, *others = head.raw(sites.replacing(values), *z, t, offset, hidden)
        location = (centre if settled else head.offsets[0]) + gain * (location - head.offsets[0])
        given = head.given([location, *others], rows.x)
        return _mean_log_prob(given, head.typical, y, weight) + prior / evidence

    free = [head.offsets, head.constants, constants.start if constants else None]
    free += [gain] if head.routes and not settled else []
    maximise(log_prob, [tensor for tensor in free if tensor is not None])
    if head.routes:
        model.posterior.parts["outcome"].gain.copy_(gain)
