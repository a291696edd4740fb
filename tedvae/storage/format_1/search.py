"""What the search of format 1 found, and training then moved, as a structure and guide starts."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.inference.search.factors import measurement_errors
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.summaries import side_by_side
from tedvae.model.blueprint import Blueprint
from tedvae.model.features import VERSIONS, Sources
from tedvae.model.structure import Blocks, Gaussian, Regression, Structure
from tedvae.state import Fit, variables
from tedvae.storage.format_1.regressions import Pooled, gaussian, pool, reordered, restate
from tedvae.storage.format_1.stream import State, Stream

LOADING_STRIDE, DOUBT = 0.02, 0.4  # constants that its files left out
MOST_ROWS = 20_000


class Restated(NamedTuple):
    blueprint: Blueprint
    structure: Structure
    rows: Rows  # a sample of the training rows
    versions: Tensor  # of their sources
    treatments: list[Pooled]  # one regression per score of the treatment
    outcomes: list[Pooled]  # the location, then any log noise; an output per basis function


def restate_search(fit: Fit, old: State, start: Any, stream: Stream, stride: float) -> Restated:
    """`start` is the old search's record. `stride` scales what training added to its weights."""
    rows = fit.study.sample(MOST_ROWS, fit.seed).rows
    sources = Sources(start.sources.tailed, start.sources.factors, start.sources.assignment, [])
    versions = sources(rows.x, fit.inputs(rows.x))
    change, block = _loading_change(old, start.blocks), start.blocks.block

    def pooled(regression: Any, path: str, factors: Tensor, widen: float) -> Pooled:
        weights = stream.take(regression.mean.shape[1], stride)
        moved = old[f"{path}.projection"][:, :-1] @ change[factors]
        return pool(regression, weights, moved, len(versions) // VERSIONS, widen)

    widen = 1 + 2 / max(fit.settings.members - 1, 1)  # as its intervals did
    treatments = [
        pooled(one, f"t_head.scores.{k}", block == 1, 1.0) for k, one in enumerate(start.propensity)
    ]
    outcomes = [
        pooled(one, f"y_head.scores.{k}", block > 0, widen)
        for k, one in enumerate([start.outcome, start.noise])
        if one
    ]

    recode = fit.blueprint.coding.inverse().T  # from basis functions to a prognosis and effects
    location = outcomes[0].mixed(recode).scaled(old["y_head.gain"])
    outcome, outcome_start = _outcome(fit, location, versions, rows)
    starts, treatment = {"outcome": outcome_start}, None
    if treatments:
        treatment, starts["treatment"] = _treatment(treatments, versions, rows)
    structure = Structure(
        sources=sources,
        links=_links(start.structure.link[:, : len(fit.inputs.code)]),
        blocks=_blocks(start.blocks, change, sources, versions),
        homes=torch.tensor([1 if treatments else -1, int(start.outcome_home)]),
        treatment=treatment,
        outcome=outcome,
        noise=_fixed(outcomes[1].mixed(recode)) if start.noise else None,
        leaks=torch.zeros(0, dtype=torch.long),
        missed=torch.zeros(2, 0),
    )
    blueprint = replace(
        fit.blueprint,
        structure=structure,
        starts=starts,
        step=Problem.pose(versions, rows.y, rows, fit.schema.outcome.likelihood).unit,
        dims=[len(old.get(f"encoder_{name}.frame.shift", ())) for name in "tcy"],
        treatment_network=True,
    )
    return Restated(blueprint, structure, rows, versions, treatments, outcomes)


def _loading_change(old: State, blocks: Any) -> Tensor:
    """What training added to the loadings, whose steps were in proportion to their size."""
    change = torch.zeros_like(blocks.loadings)
    for side, name in enumerate("tcy"):
        loadings = blocks.loadings[blocks.block == side]
        if len(loadings):
            read = [*loadings[:, :-1].any(0).nonzero()[:, 0].tolist(), -1]
            steps, own = old[f"encoder_{name}.body.factors.change"], torch.zeros_like(loadings)
            own[:, read] = LOADING_STRIDE * steps * loadings[:, read].abs().clamp_max(1)
            change[blocks.block == side] = own
    return change


def _blocks(old: Any, change: Tensor, sources: Sources, versions: Tensor) -> Blocks:
    places = reordered(torch.arange(len(versions)), len(versions) // VERSIONS)
    loadings = (old.loadings + change)[:, [*places.argsort().tolist(), -1]]
    error = measurement_errors(sources, versions)[old.source]
    return Blocks(loadings, old.block, old.source, error)


def _links(links: Tensor) -> Tensor:
    """Beside a likely link, one above `DOUBT` counted too. Raised past a half, it still does."""
    return links.where((links.flip(0) <= 0.5) | (links <= DOUBT), links.clamp_min(0.501))


def _outcome(
    fit: Fit, location: Pooled, versions: Tensor, rows: Rows
) -> tuple[Regression, Gaussian]:
    """In the guide, the site "average_effect" comes last, and is in the user's units."""
    regression, mean, covariance = restate(location, versions, rows.population, effects=True)
    kind, size = fit.schema.kind, len(mean)
    first = size - kind.size + 1  # the intercepts of the effects, then those of a dose's bends
    bends = first + kind.effects
    places = [*range(first), *range(bends, size), *range(first, bends)]
    units = torch.ones(size)
    units[-kind.effects :] = variables(fit.schema, False).unit / fit.schema.treatment.scale
    covariance = covariance[places][:, places] * units * units[:, None]
    return regression, gaussian(mean[places] * units, covariance, len(regression.variation))


def _treatment(scores: list[Pooled], versions: Tensor, rows: Rows) -> tuple[Regression, Gaussian]:
    parts = [restate(one, versions, rows.population, effects=False) for one in scores]
    regressions, means, covariances = zip(*parts, strict=True)
    start = gaussian(torch.cat(means), torch.block_diag(*covariances), 0)
    return side_by_side(list(regressions)), start


def _fixed(pooled: Pooled) -> Regression:
    """A regression with no weights to infer."""
    outputs, features = pooled.mean.shape
    return Regression(
        basis=pooled.basis,
        centre=torch.zeros(features, 1),
        fixed=pooled.mean,
        feature=torch.zeros(0, dtype=torch.long),
        pattern=torch.zeros(0, outputs),
        variation=torch.zeros(0, 0),
        levels=[],
    )
