"""Set a new model's offsets and scales from data, so that training starts near its goal."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.utils import parameters_to_vector

from tedvae.data.rows import Rows
from tedvae.model.encoders import Frame, Structured
from tedvae.model.heads import Head
from tedvae.model.program import Model


@torch.no_grad()
def initialise(model: Model, rows: Rows, all_x: Tensor) -> None:
    """`rows` are a few of the rows, complete ones first; `all_x` has a value in every column."""
    features = model.features(rows.x)
    w = model.weight_posterior().sample()
    encoders = (model.encoder_t, model.encoder_c, model.encoder_y)
    for encoder, prior in zip(encoders, (model.prior_t, model.prior_c, model.prior_y), strict=True):
        if isinstance(encoder.frame, Frame):
            _match(encoder.frame, prior())
    for body in (encoder.body for encoder in encoders):
        if isinstance(body, Structured):
            for scores, given in body.scores:
                scores.calibrate(w, features, torch.cat([part(features) for part in given]))
    z_t, z_c, z_y = (encoder.moments(w, features)[0] for encoder in encoders)

    model.decoder.typical.copy_(all_x.nanmedian(0).values.nan_to_num())
    x = rows.x[:1000]
    silent = x.new_zeros(1, sum(kind.varying * size for kind, size in model.decoder.groups))
    _maximise(lambda: model.decoder.distribution(silent).log_prob(x), list(model.decoder.offsets))

    for head in dict.fromkeys([model.t_head, model.aux_t_head]):
        _fit_offsets(head, rows.t, ~rows.t.isnan(), head.raw(w, z_t, z_c, None))
    for head in dict.fromkeys([model.y_head, model.aux_y_head]):
        _fit_offsets(head, rows.y, rows.complete, head.raw(w, z_c, z_y, rows.t.nan_to_num()))


def _match(frame: Frame, prior: Distribution) -> None:
    """Give standardised factors the prior's centre and spread. Quantiles exist for every prior."""
    low, middle, high = prior.sample((4000,)).quantile(torch.tensor([0.159, 0.5, 0.841]), 0)
    frame.shift.copy_(middle[:, None])
    frame.log_gain.copy_(((high - low) / 2).log()[:, None])


def _fit_offsets(head: Head, value: Tensor, seen: Tensor, raw: list[Tensor]) -> None:
    head.typical.copy_(value[seen].median())
    raw = [part.expand(*part.shape[:-1], len(value))[..., seen] for part in raw]
    free = [head.offsets, *([] if head.constants is None else [head.constants])]
    # The start guessed the other raw outputs. Where they bend the mean, the location must adapt.
    if head.treatment and head.routes and not head.likelihood.location_fixes_mean:
        free.append(head.gain)
    _maximise(lambda: head.distribution(raw).log_prob(value[seen]), free)


def _maximise(log_prob: Callable[[], Tensor], tensors: list[Tensor]) -> None:
    """Move `tensors`, in place, to about where the mean of `log_prob()` is highest."""
    sizes, was_trained = [t.numel() for t in tensors], [t.requires_grad for t in tensors]
    first = parameters_to_vector(tensors).double().numpy()

    def place(vector: np.ndarray) -> None:
        for tensor, part in zip(tensors, torch.as_tensor(vector).split(sizes), strict=True):
            tensor.copy_(part.view_as(tensor))

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        place(vector)
        with torch.enable_grad():
            value = -log_prob().mean()
            gradient = torch.cat([part.flatten() for part in torch.autograd.grad(value, tensors)])
        return float(value.nan_to_num(1e30, 1e30)), gradient.nan_to_num().double().numpy()

    for tensor in tensors:
        tensor.requires_grad_()
    bounds = np.stack([first - 12, first + 12], 1)
    place(minimize(loss, first, jac=True, bounds=bounds, tol=1e-5, options={"maxiter": 20}).x)
    for tensor, trained in zip(tensors, was_trained, strict=True):
        tensor.requires_grad_(trained).grad = None
