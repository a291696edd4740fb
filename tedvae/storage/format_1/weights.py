"""From the tensors of a format 1 model to those of today's."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tedvae.inference.search.factors import measurement_errors
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.summaries import side_by_side
from tedvae.model.encoders import Structured
from tedvae.model.features import VERSIONS, Sources
from tedvae.model.layers import Linear
from tedvae.model.structure import Blocks, Regression, Structure
from tedvae.state import Fit
from tedvae.storage.format_1.regressions import Normals, Pooled, gaussian, pool, reordered, restate

LOADING_STRIDE, ARM_SCALE, DOUBT = 0.02, 0.3, 0.4  # constants that its files left out

State = dict[str, Tensor]


class Stream:
    """Its one flat vector of weights, read in the order in which it was laid out."""

    def __init__(self, old: State):
        start = old["weight_posterior.start"][:, 0]
        shift, log_sd = (
            old.get(f"weight_posterior.{name}", start[:, None])[:, 0]
            for name in ("shift", "log_scale")
        )
        self.rest = Normals(start, shift, log_sd.exp())

    def take(self, count: int, stride: float = 1.0) -> Normals:
        start, mean, sd = (part[:, :count] for part in self.rest)
        self.rest = Normals(*(part[:, count:] for part in self.rest))
        return Normals(start, stride * mean, sd)


def take_over(fit: Fit, old: State, start: Any, sampled: float) -> None:
    """Build `fit.model`, to predict as the `old` tensors did."""
    stream, old = Stream(old), dict(old)
    if start:
        projections = _restate_search(fit, old, start, stream, 1.0 if sampled == 1 else 2.0)
    fit.build()
    model = fit.model
    if start:
        _place_scores(fit, old, projections)
    if "networks" in model.posterior:
        _place_networks(fit, old, stream)
    if "constants" in model.posterior:
        _place_constants(fit, old, stream)
    state = model.state_dict()
    same = {
        path: old[path] for path in state if path in old and old[path].shape == state[path].shape
    }
    model.load_state_dict(
        {path: value for path, value in same.items() if ".scores." not in path}, strict=False
    )
    if start:
        _mend_decoder(fit, start, projections)


def _restate_search(
    fit: Fit, old: State, start: Any, stream: Stream, stride: float
) -> dict[str, Any]:
    """Set the blueprint's structure and starts. Returns what `_place_scores` needs."""
    rows, blueprint, members = (
        fit.study.sample(20_000, fit.seed).rows,
        fit.blueprint,
        fit.settings.members,
    )
    sources = Sources(start.sources.tailed, start.sources.factors, start.sources.assignment, [])
    versions = sources(rows.x, fit.inputs(rows.x))
    count, block = len(versions) // VERSIONS, start.blocks.block
    change = torch.zeros_like(start.blocks.loadings)
    for side, name in enumerate("tcy"):
        loadings = start.blocks.loadings[block == side]
        if len(loadings):
            read = [*loadings[:, :-1].any(0).nonzero()[:, 0].tolist(), -1]
            own = torch.zeros_like(loadings)
            own[:, read] = (
                LOADING_STRIDE
                * old[f"encoder_{name}.body.factors.change"]
                * loadings[:, read].abs().clamp_max(1)
            )
            change[block == side] = own
    order = [*reordered(torch.arange(len(versions)), count).argsort().tolist(), -1]
    error = measurement_errors(sources, versions)[start.blocks.source]
    blocks = Blocks((start.blocks.loadings + change)[:, order], block, start.blocks.source, error)

    def pooled(regression: Any, path: str, given: Tensor, widen: float) -> Pooled:
        moved = old[f"{path}.projection"][:, :-1] @ change[given]
        return pool(regression, stream.take(regression.mean.shape[1], stride), moved, count, widen)

    assigned = [
        pooled(one, f"t_head.scores.{k}", block == 1, 1.0) for k, one in enumerate(start.propensity)
    ]
    widen = 1 + 2 / max(members - 1, 1)  # as its intervals did
    outcomes = [
        pooled(one, f"y_head.scores.{k}", block > 0, widen)
        for k, one in enumerate([start.outcome, start.noise])
        if one
    ]
    recode = blueprint.coding.inverse().T
    location, *noises = (
        one._replace(mean=recode @ one.mean, root=recode @ one.root) for one in outcomes
    )
    location = location._replace(
        mean=location.mean * old["y_head.gain"], root=location.root * old["y_head.gain"]
    )
    outcome, mean, covariance = restate(location, location.basis(versions), rows.population, True)

    # The site "average_effect" is in the user's units, and comes last.
    kind, unit = (
        fit.schema.kind,
        fit.schema.outcome.scale if fit.schema.outcome.likelihood.units == "standardised" else 1,
    )
    first = len(mean) - kind.size + 1
    places = [
        *range(first),
        *range(first + kind.effects, len(mean)),
        *range(first, first + kind.effects),
    ]
    units = pad(
        torch.full((kind.effects,), unit / fit.schema.treatment.scale),
        (len(mean) - kind.effects, 0),
        value=1,
    ).double()
    covariance = covariance[places][:, places] * units * units[:, None]
    blueprint.starts["outcome"] = gaussian(mean[places] * units, covariance, len(outcome.variation))

    treatment = None
    if assigned:
        parts = [restate(one, one.basis(versions), rows.population, False) for one in assigned]
        treatment = side_by_side([part[0] for part in parts])
        blueprint.starts["treatment"] = gaussian(
            torch.cat([p[1] for p in parts]), torch.block_diag(*(p[2] for p in parts)), 0
        )
    noise = None
    for one in noises:
        empty = torch.zeros(0, dtype=torch.long), torch.zeros(0, kind.size), torch.zeros(0, 0)
        noise = Regression(one.basis, torch.zeros(one.mean.shape[1], 1), one.mean, *empty, [])

    links = start.structure.link[:, : len(fit.inputs.code)]
    links = links.where((links.flip(0) <= 0.5) | (links <= DOUBT), links.clamp_min(0.501))
    homes = torch.tensor([1 if assigned else -1, int(start.outcome_home)])
    structure = Structure(
        sources, links, blocks, homes, treatment, outcome, noise, torch.zeros(0, dtype=torch.long)
    )
    dims = [len(old.get(f"encoder_{name}.frame.shift", ())) for name in "tcy"]
    step = Problem.pose(versions, rows.y, rows, fit.schema.outcome.likelihood).unit
    fit.blueprint = replace(
        blueprint, structure=structure, step=step, dims=dims, treatment_network=True
    )
    return {
        "rows": rows,
        "versions": versions,
        "assigned": assigned,
        "outcomes": outcomes,
        "old": old,
    }


def _place_scores(fit: Fit, old: State, known: dict[str, Any]) -> None:
    """The outcome's scores are standardised anew. The treatment's stay, for its network's sake."""
    model, structure = fit.model, fit.blueprint.structure
    assert structure is not None
    model.posterior["outcome"].weibull.copy_(torch.tensor([0.0, 10.0]))  # type: ignore[operator]
    sites, read = model.posterior.at(model.posterior.even_noise(8)), model.features(known["rows"].x)
    for encoder in (model.encoder_c, model.encoder_y):
        for scores, given in encoder.body.scores if isinstance(encoder.body, Structured) else ():
            scores.calibrate(sites, read, torch.cat([part(read) for part in given]))
    for scores, _, _ in model.t_head.routes:
        parts = [old[f"t_head.scores.{k}.projection"] for k in range(scores.size)]
        parts = [
            pad(part, (0, 0, 0, one.mean.shape[1] - len(part)))
            for part, one in zip(parts, known["assigned"], strict=True)
        ]
        projection = torch.cat(parts)
        regression = scores.regression.value
        # Constant features were folded into one, which the head adds.
        constant = (regression.basis(known["versions"]) == 1).all(1)
        projection[:, -1] -= regression.centre[:, 0]
        projection[constant] = torch.eye(projection.shape[1])[-1]
        scores.projection.copy_(
            pad(projection, (scores.projection.shape[1] - projection.shape[1], 0))
        )
        scores.spread.copy_(
            torch.cat([old[f"t_head.scores.{k}.spread"] for k in range(scores.size)])
        )


def _place_networks(fit: Fit, old: State, stream: Stream) -> None:
    """Its members had scales of their own; ours share theirs."""
    part: Any = fit.model.posterior["networks"]
    spans = {m.span.start: (path, m) for path, m in fit.model.named_modules() if hasattr(m, "span")}
    for _, (path, module) in sorted(spans.items()):
        count = module.span.stop - module.span.start
        if not isinstance(module, Linear):
            start, shift, sd = stream.take(count)
            part.start[:, module.span], part.log_scale[:, module.span] = start + shift, sd.log()
            continue
        by_input, by_output = (
            old.pop(f"{path}.log_input_scale"),
            old.pop(f"{path}.log_output_scale"),
        )
        start, shift, sd = (
            v.unflatten(1, (-1, by_input.shape[-1]))
            for v in stream.take(by_input.shape[-1] * by_output.shape[1])
        )
        log_ratio = by_input - by_input.mean(0) + by_output - by_output.mean(0)
        mean, log_sd = (start + shift) * log_ratio.exp(), sd.log() + log_ratio
        kept = list(range(by_input.shape[-1]))
        if (
            path == "t_head.network.first"
            and (structure := fit.blueprint.structure)
            and structure.homes[1] == 1
        ):
            # The outcome's scores, the last that it read, are others now.
            first = module.shape[1] - 1 - sum(scores.size for scores in fit.model.y_head.scores)  # type: ignore[misc]
            mean[..., first:-1], log_sd[..., first:-1] = 0, -10
            kept = [*range(module.shape[1] - 1), -1]
        part.start[:, module.span], part.log_scale[:, module.span] = (
            mean[..., kept].flatten(1),
            log_sd[..., kept].flatten(1),
        )
        module.log_input_scale.copy_(by_input.mean(0)[0, kept])
        module.log_output_scale.copy_(by_output.mean(0))


def _place_constants(fit: Fit, old: State, stream: Stream) -> None:
    """It had a point for each constant raw output, and a weight per basis function beside it."""
    part: Any = fit.model.posterior["constants"]
    head, size = fit.model.y_head, fit.schema.kind.size
    count, varying = head.likelihood.constant, head.likelihood.varying
    start, shift, sd = (
        v.unflatten(1, (count, size)) * ARM_SCALE for v in stream.take(count * size)
    )
    recode = fit.blueprint.coding.inverse()
    means = (start + shift + old.get("y_head.constants", torch.zeros(0))[:, None]) @ recode
    variances = (
        (sd.square() @ recode.square()).mean(0) + means.var(0, correction=0) if count else means[0]
    )
    found = torch.stack([means.mean(0), variances.sqrt()])  # (2, constants, outputs)
    fixed = torch.tensor([0, 1e-3])[:, None, None].expand(2, 1, size)
    noise = (
        fixed if head.noise is None or head.noise < varying else found[:, [head.noise - varying]]
    )
    values = {
        "noise": noise[..., 0] + torch.tensor([[head.units.noise], [1.0]]).log(),
        "shape": found[:, [j for j in range(count) if j + varying != head.noise], 0],
        "by_treatment": (torch.cat([fixed, found], 1) if head.noise == varying - 1 else found)[
            ..., 1:
        ].flatten(1),
    }
    mean, sd = torch.cat([values[site.name] for site in part.sites], 1)
    part.start[0], part.stride[0], part.log_scale[0] = mean, sd, sd.log()


def _mend_decoder(fit: Fit, start: Any, known: dict[str, Any]) -> None:
    """It read one score per arm, and the index. Those are close to linear in today's z."""
    model, old, structure = fit.model, known["old"], fit.blueprint.structure
    assert structure is not None
    rows, home = known["rows"], int(structure.homes[1])
    z = torch.cat([chunk.mean(1) for chunk in fit.draw(1, 1).factors(rows.x)], -1)
    factors = torch.cat(
        [
            encoder.body.factors(model.features(rows.x))
            for encoder in (model.encoder_c, model.encoder_y)
            if encoder.body
        ]
    )  # type: ignore[operator]
    design, scores = pad(factors, (0, 0, 0, 1), value=1), []
    for k, one in enumerate(known["outcomes"]):
        values = one.basis(known["versions"])
        plain = sum(terms.factors.shape[1] for terms in one.basis.terms)
        own = torch.cat([one.mean[:, :plain] @ values[:plain], values[plain : plain + 1]])
        scores.append((own - _explained(own, design)) / old[f"y_head.scores.{k}.spread"])
    standard, name = torch.cat(scores), "tcy"[home]
    frame = [
        old[f"encoder_{name}.frame.{part}"][-len(standard) :] for part in ("shift", "log_gain")
    ]
    encoder = getattr(model, f"encoder_{name}")
    first = (
        sum((fit.blueprint.dims or [])[:home])
        + encoder.frame.used
        - sum(s.size for s in model.y_head.scores)
    )  # type: ignore[misc]
    span = slice(first, first + len(standard))
    mixing = torch.eye(len(z))
    mixing[span] = _solved(frame[0] + standard * frame[1].exp(), z)
    network: Any = model.decoder.network
    network.first[:, :-1], network.second[:, : len(z)] = (
        network.first[:, :-1] @ mixing,
        network.second[:, : len(z)] @ mixing,
    )


def _solved(targets: Tensor, design: Tensor) -> Tensor:
    ridge = 1e-3 * design.shape[1] * torch.eye(len(design))
    return torch.linalg.solve(design @ design.T + ridge, design @ targets.T).T


def _explained(targets: Tensor, design: Tensor) -> Tensor:
    return _solved(targets, design) @ design
