"""From the tensors of a format 1 model to those of today's.

Modules are typed `Any` here, because torch's types do not know a module's own attributes.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tedvae.model.encoders import Structured
from tedvae.model.layers import Linear
from tedvae.state import Fit
from tedvae.storage.format_1.decoder import mend_decoder
from tedvae.storage.format_1.search import Restated, restate_search
from tedvae.storage.format_1.stream import State, Stream

ARM_SCALE = 0.3  # a constant that its files left out
KNOWN = (0.0, 1e-3)  # the mean and the sd of a weight that it did not have


def take_over(fit: Fit, old: State, start: Any, sampled: float) -> None:
    """Build `fit.model`, to predict as the `old` tensors did.

    `start` is the record of its search, if it had one, which saw the share `sampled` of the rows.
    """
    stream, old, found = Stream(old), dict(old), None
    if start:
        found = restate_search(fit, old, start, stream, stride=1.0 if sampled == 1 else 2.0)
        fit.blueprint = found.blueprint
    fit.build()
    if found:
        _standardise_outcome_scores(fit.model, found)
        _keep_treatment_scores(fit.model, old, found)
    if "networks" in fit.model.posterior:
        outcome_in_z_c = bool(found and found.structure.homes[1] == 1)
        _place_networks(fit.model, old, stream, outcome_in_z_c)
    if "constants" in fit.model.posterior:
        _place_constants(fit.model, old, stream)
    _copy_the_rest(fit.model, old)
    if found:
        _recode_score_noise(fit.model, old, found)
        mend_decoder(fit, old, found)


def _standardise_outcome_scores(model: Any, found: Restated) -> None:
    model.posterior["outcome"].weibull.copy_(torch.tensor([0.0, 10.0]))  # holds the scale at 1
    sites, read = model.posterior.at(model.posterior.even_noise(8)), model.features(found.rows.x)
    for encoder in (model.encoder_c, model.encoder_y):
        for scores, given in encoder.body.scores if isinstance(encoder.body, Structured) else ():
            scores.calibrate(sites, read, torch.cat([part(read) for part in given]))


def _recode_score_noise(model: Any, old: State, found: Restated) -> None:
    """Keep the variance that the noise of z adds to the location. Under a link it moves the mean.

    Its scores were one per basis function of the treatment, and the rarely used ones were noisy.
    """
    name, head = f"encoder_{'tcy'[found.structure.homes[1]]}", model.y_head
    encoder, sites = getattr(model, name), model.posterior.at(model.posterior.even_noise(8))
    first = old_first = encoder.frame.used - sum(scores.size for scores in head.scores)
    for k, scores in enumerate(head.scores):
        spread = old[f"y_head.scores.{k}.spread"]  # any index comes last
        sd = old[f"{name}.body.log_scale"][old_first : old_first + len(spread)].exp() * spread
        sd = (head.coding.inverse().T.square() @ sd[: scores.size].square()).sqrt() / scores.spread
        if k == 0:
            sd[1:] /= (sites["heterogeneity"].mean() / head.units.heterogeneity).clamp_min(1e-6)
        encoder.body.log_scale[first : first + scores.size] = sd.log().clamp(-12, 0)
        first, old_first = first + scores.size, old_first + len(spread)


def _keep_treatment_scores(model: Any, old: State, found: Restated) -> None:
    """They stay as they were, because the treatment's network was trained on them."""
    for scores in model.t_head.scores:
        projections, spreads = [], []
        for k, one in enumerate(found.treatments):
            part = old[f"t_head.scores.{k}.projection"]
            projections.append(pad(part, (0, 0, 0, one.mean.shape[1] - len(part))))
            spreads.append(old[f"t_head.scores.{k}.spread"])
        projection, regression = torch.cat(projections), scores.regression.value
        projection[:, -1] -= regression.centre[:, 0]
        # Constant features were folded into one, which the head adds.
        constant = (regression.basis(found.versions) == 1).all(1)
        projection[constant] = torch.eye(projection.shape[1])[-1]
        unread = scores.projection.shape[1] - projection.shape[1]
        scores.projection.copy_(pad(projection, (unread, 0)))
        scores.spread.copy_(torch.cat(spreads))


def _place_networks(model: Any, old: State, stream: Stream, outcome_in_z_c: bool) -> None:
    guide = model.posterior["networks"]
    layers = {m.span.start: (path, m) for path, m in model.named_modules() if hasattr(m, "span")}
    for _, (path, layer) in sorted(layers.items()):
        if isinstance(layer, Linear):
            # The outcome's scores, the last that this layer read, are others now.
            reads_them = outcome_in_z_c and path == "t_head.network.first"
            changed = sum(scores.size for scores in model.y_head.scores) if reads_them else 0
            mean, log_sd = _linear(layer, path, old, stream, changed)
        else:
            start, shift, sd = stream.take(layer.span.stop - layer.span.start)
            mean, log_sd = start + shift, sd.log()
        guide.start[:, layer.span], guide.log_scale[:, layer.span] = mean, log_sd


def _linear(
    layer: Any, path: str, old: State, stream: Stream, changed: int
) -> tuple[Tensor, Tensor]:
    """Set the layer's scales, and give the mean and the log sd of its weights.

    Its members had scales of their own; ours share theirs, and the weights take the difference.
    The last `changed` inputs, before the bias, go unread.
    """
    by_input, by_output = old.pop(f"{path}.log_input_scale"), old.pop(f"{path}.log_output_scale")
    outputs, inputs = by_output.shape[1], by_input.shape[-1]
    start, shift, sd = stream.take(outputs * inputs).shaped(outputs, inputs)
    log_ratio = by_input - by_input.mean(0) + by_output - by_output.mean(0)
    mean, log_sd = (start + shift) * log_ratio.exp(), sd.log() + log_ratio
    kept = list(range(inputs))
    if changed:
        unread = slice(layer.shape[1] - 1 - changed, -1)
        mean[..., unread], log_sd[..., unread] = 0, -10
        kept = [*range(layer.shape[1] - 1), -1]
    layer.log_input_scale.copy_(by_input.mean(0)[0, kept])
    layer.log_output_scale.copy_(by_output.mean(0))
    return mean[..., kept].flatten(1), log_sd[..., kept].flatten(1)


def _place_constants(model: Any, old: State, stream: Stream) -> None:
    """Share out the raw outputs that do not vary by row among today's sites."""
    guide, head = model.posterior["constants"], model.y_head
    found, varying = _constants(head, old, stream), head.likelihood.varying
    absent = torch.tensor(KNOWN)[:, None, None].expand(2, 1, head.treatment.size)
    constant_noise = head.noise is not None and head.noise >= varying
    noise = found[:, [head.noise - varying]] if constant_noise else absent
    shapes = [j for j in range(found.shape[1]) if j + varying != head.noise]
    by_treatment = torch.cat([absent, found], 1) if head.noise == varying - 1 else found
    values = {
        "noise": noise[..., 0] + torch.tensor([[head.units.noise], [1.0]]).log(),
        "shape": found[:, shapes, 0],
        "by_treatment": by_treatment[..., 1:].flatten(1),
    }
    mean, sd = torch.cat([values[site.name] for site in guide.sites], 1)
    guide.start[0], guide.stride[0], guide.log_scale[0] = mean, sd, sd.log()


def _constants(head: Any, old: State, stream: Stream) -> Tensor:
    """(2, constants, codes of the treatment): means and sds, pooled over the members.

    It had a point for each constant, and beside it a weight per basis function.
    """
    count, size = head.likelihood.constant, head.treatment.size
    if not count:
        return torch.zeros(2, 0, size)
    start, shift, sd = (ARM_SCALE * part for part in stream.take(count * size).shaped(count, size))
    recode = head.coding.inverse()
    means = (start + shift + old["y_head.constants"][:, None]) @ recode
    variances = (sd.square() @ recode.square()).mean(0) + means.var(0, correction=0)
    return torch.stack([means.mean(0), variances.sqrt()])


def _copy_the_rest(model: Any, old: State) -> None:
    """Priors, frames, the decoder and plain networks have kept their paths."""
    same = {
        path: old[path]
        for path, tensor in model.state_dict().items()
        if path in old and old[path].shape == tensor.shape and ".scores." not in path
    }
    model.load_state_dict(same, strict=False)
