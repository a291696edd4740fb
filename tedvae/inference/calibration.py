"""Set a new model's offsets and scales from data, so that training starts near its goal."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.utils import parameters_to_vector

from tedvae.data.rows import Rows
from tedvae.distributions import Gaps
from tedvae.inference.gaussian import effect_scale
from tedvae.inference.search.stages import Found
from tedvae.model.encoders import Frame, Structured
from tedvae.model.layers import Shallow, join
from tedvae.model.posteriors import Correlated, Diagonal
from tedvae.model.program import Model
from tedvae.model.sites import Sites

MOST_ROWS = 20_000


@torch.no_grad()
def calibrate(model: Model, rows: Rows, found: Found | None, times: float) -> None:
    """`rows` are those that the search saw; the posterior counts each `times` over."""
    if found:
        _take_over(model, found, times)
    model.decoder.typical.copy_(model.decoder.covariates(rows.x).nanmedian(0).values.nan_to_num())  # type: ignore[union-attr]
    for head in (model.t_head, model.aux_t_head):
        head.typical.copy_(rows.t.nanmedian())
    for head in (model.y_head, model.aux_y_head):  # type: ignore[assignment]
        head.typical.copy_(rows.y.nanmedian())
    evidence = float(rows.weight[rows.complete].sum()) * times
    order = torch.randperm(len(rows.x))
    rows = rows.take(
        order[(~rows.complete[order]).int().argsort(stable=True)][: MOST_ROWS if found else 2000]
    )

    noise = model.posterior.even_noise(8)
    set_frames(model, model.posterior.at(noise), rows.x[:2000])
    _fit_decoder(model, model.posterior.at(noise), rows.x[:1000])
    _fit_heads(model, noise[:4] - noise[:4].mean(0), rows, evidence, searched=found is not None)


def _take_over(model: Model, found: Found, times: float) -> None:
    """What the search has estimated already."""
    model.y_head.offsets[0] = found.outcome.problem.centre
    model.t_head.offsets.copy_(torch.tensor([one.problem.centre for one in found.treatment]))
    outcome = model.posterior["outcome"]
    assert isinstance(outcome, Correlated) and outcome.weibull is not None
    prior = model.prior["heterogeneity"]()
    outcome.weibull.copy_(
        effect_scale(
            *outcome.start.value,
            lambda size: (
                prior.log_prob(outcome.within_limits(size)[0]) + outcome.within_limits(size)[1]
            ),
        )
    )
    solved = [found.outcome, *(found.treatment if found.structure.treatment else [])]
    if intercepts := [one for _, _, solution in solved for one in solution.levels]:
        sd = torch.cat([one.sd / one.scale for one in intercepts])
        start = torch.cat([one.levels.numbers / one.scale for one in intercepts])
        _place(model.posterior["levels"], start, (1 + times * (sd**-2 - 1)).rsqrt())


def _place(part: torch.nn.Module, start: Tensor, sd: Tensor) -> None:
    assert isinstance(part, Diagonal)
    part.start[0], part.stride[0], part.log_scale[0] = start, sd, sd.log()


def set_frames(model: Model, sites: Sites, x: Tensor) -> None:
    """Standardise the scores, and give each block its prior's centre and spread."""
    encoders, read = (model.encoder_t, model.encoder_c, model.encoder_y), model.features(x)
    for encoder, prior in zip(encoders, (model.prior_t, model.prior_c, model.prior_y), strict=True):
        if isinstance(encoder.frame, Frame):
            _match(encoder.frame, prior())
        if isinstance(encoder.body, Structured):
            for scores, given in encoder.body.scores:
                scores.calibrate(sites, read, torch.cat([part(read) for part in given]))


def _match(frame: Frame, prior: Distribution) -> None:
    """Quantiles exist for every prior."""
    low, middle, high = prior.sample((2000,)).quantile(torch.tensor([0.159, 0.5, 0.841]), 0)
    frame.shift.copy_(middle[:, None])
    frame.log_gain.copy_(((high - low) / 2).log()[:, None])


def _fit_decoder(model: Model, sites: Sites, x: Tensor) -> None:
    """Its offsets, and after a search its linear path, which the first steps would else be spent on."""
    encoders, decoder = (model.encoder_t, model.encoder_c, model.encoder_y), model.decoder
    draws = [encoder(sites, model.features(x)).sample() for encoder in encoders]
    z = join(*(draw.mT for draw in draws)).reshape(-1, sum(e.dim for e in encoders), len(x))
    z = z[torch.arange(len(x)) % len(z), :, torch.arange(len(x))]  # each row has a draw of its own
    x, outputs = (
        x[:, : len(decoder.order)],
        sum(kind.varying * size for kind, size in decoder.groups),
    )
    if not outputs:
        return
    slopes = torch.zeros(outputs, z.shape[1])
    linear = isinstance(decoder.network, Shallow) and "outcome" in model.posterior
    if linear:
        _regress(model, z, x, slopes)

    def log_prob() -> Tensor:
        return decoder.distribution(z @ slopes.T).log_prob(x).mean() - slopes.square().sum() / (
            4 * len(x)
        )

    _maximise(log_prob, [*decoder.offsets, *[slopes] * linear])
    if linear:
        decoder.network.second[:, : z.shape[1]] = slopes  # type: ignore[index]


def _regress(model: Model, z: Tensor, x: Tensor, slopes: Tensor) -> None:
    """Least squares, for the columns whose location is their mean."""
    decoder, done, column = model.decoder, 0, 0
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


def _fit_heads(model: Model, noise: Tensor, rows: Rows, evidence: float, searched: bool) -> None:
    """What the search does not give: the likelihoods' constants, or without it their offsets."""
    read, share = model.features(rows.x), rows.weight / rows.weight.sum()
    encoders = (model.encoder_t, model.encoder_c, model.encoder_y)
    sites = model.posterior.at(noise)
    z_t, z_c, z_y = (encoder.moments(sites, read)[0] for encoder in encoders)
    for head in dict.fromkeys([model.t_head, model.aux_t_head]):
        free = [head.offsets] * (not (searched and head.routes)) + (
            [] if head.constants is None else [head.constants]
        )
        _maximise(
            lambda head=head: (
                Gaps(head(sites, z_t, z_c), head.typical).log_prob(rows.t) @ share
            ).mean(),
            free,
        )  # type: ignore[misc]

    constants = model.posterior["constants"] if "constants" in model.posterior else None
    y, t = rows.y.where(rows.complete, torch.nan), rows.t.nan_to_num()
    offset = model.offset.leak(sites, model.features, rows.x) + model.offset.drawn(sites, rows.x, t)
    if isinstance(constants, Diagonal):
        first = [
            model.y_head.units.noise / 2 if site.name == "noise" else 0.0
            for site in constants.sites
        ]
        start = [
            torch.full((s.shape.numel(),), v) for s, v in zip(constants.sites, first, strict=True)
        ]
        start = [
            (s.transform.inv(v).nan_to_num(0, 0, 0) if s.transform else v)
            for s, v in zip(constants.sites, start, strict=True)
        ]
        sd = [
            torch.full_like(v, (1 if s.name == "noise" else 4) / (2 * evidence + 4)).sqrt()
            for s, v in zip(constants.sites, start, strict=True)
        ]
        _place(constants, torch.cat(start), torch.cat(sd))
    for outcome in dict.fromkeys([model.y_head, model.aux_y_head]):
        # The search guessed the other raw outputs. Where they bend the mean, the location must adapt.
        bends = not outcome.likelihood.location_fixes_mean
        gain, kept = torch.ones(()), outcome.offsets[0].clone()
        free = [outcome.offsets, *([] if outcome.constants is None else [outcome.constants])]
        free += [constants.start] if isinstance(constants, Diagonal) else []

        def log_prob(outcome: torch.nn.Module = outcome, gain: Tensor = gain) -> Tensor:
            drawn, prior = sites, torch.zeros(())
            if isinstance(constants, Diagonal):
                values, stretch = constants(torch.zeros(constants.size))
                drawn = sites.replacing(values)
                prior = sum((model.prior[n]().log_prob(v) for n, v in values.items()), stretch)
            raw = outcome.raw(drawn, z_c, z_y, t, offset)  # type: ignore[operator]
            centre = outcome.offsets[0]  # type: ignore[index]
            location = (
                raw[0] if not searched else (centre if bends else kept) + gain * (raw[0] - centre)
            )
            scores = Gaps(outcome.likelihood(location, *raw[1:]), outcome.typical).log_prob(y)  # type: ignore[operator,arg-type]
            return (scores @ share).mean() + prior / evidence

        _maximise(log_prob, free + [gain] * (searched and bends))
        if searched:
            model.posterior["outcome"].gain.copy_(gain)  # type: ignore[operator]


def _maximise(log_prob: Callable[[], Tensor], tensors: list[Tensor]) -> None:
    """Move `tensors`, in place, to about where `log_prob()` is highest."""
    if not tensors:
        return
    sizes, was_trained = [t.numel() for t in tensors], [t.requires_grad for t in tensors]
    first = parameters_to_vector(tensors).double().numpy()

    def place(vector: np.ndarray) -> None:
        for tensor, part in zip(tensors, torch.as_tensor(vector).split(sizes), strict=True):
            tensor.copy_(part.view_as(tensor))

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        place(vector)
        with torch.enable_grad():
            value = -log_prob()
            parts = torch.autograd.grad(value, tensors, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts])
        return float(value.nan_to_num(1e30, 1e30)), gradient.nan_to_num().double().numpy()

    for tensor in tensors:
        tensor.requires_grad_()
    bounds = np.stack([first - 12, first + 12], 1)
    place(minimize(loss, first, jac=True, bounds=bounds, tol=1e-6, options={"maxiter": 20}).x)
    for tensor, trained in zip(tensors, was_trained, strict=True):
        tensor.requires_grad_(trained).grad = None
