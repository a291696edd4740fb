"""From encoded rows to a trained model: the search, the guide's start, then SVI."""

import secrets
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from tedvae import likelihoods, priors
from tedvae.data.cells import DataError
from tedvae.data.columns import Labels
from tedvae.data.covariates import MOST_CATEGORIES
from tedvae.data.facts import Facts
from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema
from tedvae.data.study import Study
from tedvae.inference import gaussian, weighting
from tedvae.inference.calibration import calibrate
from tedvae.inference.heterogeneity import with_unresolved
from tedvae.inference.hidden.picture import Declared
from tedvae.inference.hidden.stages import Begun, begin
from tedvae.inference.readings import comparable
from tedvae.inference.search.question import Question
from tedvae.inference.search.roles import ROLES
from tedvae.inference.search.stages import search
from tedvae.inference.svi import USUAL_STEPS, InMemory, Progress, Schedule, Shards, train
from tedvae.isolation import isolated
from tedvae.model import architectures
from tedvae.model.blueprint import Blueprint
from tedvae.settings import Settings
from tedvae.state import Fit, variables
from tedvae.storage.checkpoints import Checkpoints

WHOLE_SEARCH = 20_000  # rows; beyond them the search's sample grows with the root of the rows
LARGEST_SEARCH = 100_000
DECODED_LEVELS = 30  # a covariate with more is replicated from its frequencies alone


def refit(fit: Fit, study: Study) -> Fit:
    """The same settings and schema, on other rows."""
    settings = replace(fit.settings, progress=False, random_state=fit.seed)
    schema = fit.schema
    if fit.blueprint.structure and fit.blueprint.structure.noise and not settings.likelihood:
        schema = _with_noise(schema, varying=False)
    return fit_study(settings, schema, replace(study, source=None))


def fit_study(
    settings: Settings,
    schema: Schema,
    study: Study,
    shards: Shards | None = None,
    checkpoint: Path | None = None,
) -> Fit:
    """Train on `shards`, or else on the rows of `study`."""
    schema.require_counts(*study.rows[1:])
    device = _device(settings.device)
    declared = schema.roles, schema.kind, schema.proxies, schema.reliability
    checkpoints = Checkpoints(checkpoint, settings, study, declared)
    fit, progress = checkpoints.resume() or (_begin(settings, schema, study), Progress())
    fit.history = progress.history
    checkpoints.write(fit, progress)
    schedule = Schedule.choose(settings, study.total, *_effort(fit))
    if fit.blueprint.structure:  # the start, from a sample, lies some standard deviations off
        schedule.stride = float(np.clip((study.total / WHOLE_SEARCH) ** 0.25, 1, 3))
    with _bar(settings, "Training", unit="step") as bar, isolated(fit.seed, device):
        train(
            fit.model.to(device),
            shards or InMemory(study.rows),
            fit.row_weight,
            schedule,
            fit.seed,
            progress,
            bar,
            lambda progress: checkpoints.write(fit, progress),
        )
    checkpoints.finish()
    return fit


def _bar(settings: Settings, text: str, **options: Any) -> tqdm:
    return tqdm(desc=text, leave=False, disable=not settings.progress, **options)


def _begin(settings: Settings, schema: Schema, study: Study) -> Fit:
    """An untrained model, set up from a sample of the rows."""
    seed = secrets.randbits(32) if settings.random_state is None else int(settings.random_state)
    with isolated(seed):
        sample = study.take(_search_rows(schema, study))
        inputs = schema.learn_inputs(sample.rows.x)
        schema.refuse_leaks(sample.rows)
        _require_carried(schema, study.rows.x)
        row_weight = weighting.row_weight(study.rows.weight)
        if study.clusters is not None:
            rows = comparable(schema, inputs, study.rows)
            row_weight /= weighting.design_effect(inputs, rows, study.clusters, schema.kind)
        question = pose(schema, inputs, sample, row_weight, study.rows)
        blueprint = Blueprint(
            inputs,
            question.coding,
            _shares(schema, study.rows.x),
            1.0,
            question.treatment_worth,
            settings.members,
        )
        found, begun, tangent, times = None, None, None, study.total / sample.total
        blocks = replace(settings, prior_c=None) if schema.proxies else settings
        if schema.proxies:
            _require_room(blocks, schema)
        if architectures.is_searched(blocks, variables(schema)):
            dims, rng = architectures.block_sizes(blocks), np.random.default_rng(seed)
            with _bar(settings, "Choosing terms", bar_format="{desc}"):
                if schema.proxies:
                    begun = _measure(settings, schema, question, times, rng)
                    question = begun.rest
                found = search(
                    question, dims, settings.members, _noise_varies(settings, schema), rng
                )
                if begun:
                    found, (hidden, groups, *_), tangent = begun.finish(found)
                    schema, blueprint.hidden = replace(schema, proxies=groups), hidden.measurement
            schema = _with_noise(schema, varying=True) if found.structure.noise else schema
            step = found.outcome.problem.unit
            blueprint = replace(blueprint, structure=found.structure, step=step, members=1)
        fit = Fit(
            settings,
            schema,
            study,
            seed,
            blueprint,
            row_weight,
            Facts.of(schema, study.rows, study.clusters is not None and not study.copies),
        )
        fit.build()
        if found:
            start = gaussian.outcome_start(
                fit.model, found.structure, found.outcome, times, tangent
            )
            outcome, blueprint.starts["outcome"] = with_unresolved(
                found.structure.outcome, start, found.outcome, schema.kind.effects, times
            )
            blueprint.structure = found.structure._replace(outcome=outcome)
            if regression := found.structure.treatment:
                blueprint.starts["treatment"] = gaussian.treatment_start(
                    regression, found.treatment, times
                )
            fit.build()
        if begun and fit.model.hidden:
            fit.model.hidden.load_state_dict(begun.measured.hidden.state_dict())
        calibrate(fit.model, (begun.question if begun else question).rows, found, times)
    return fit


def _require_room(settings: Settings, schema: Schema) -> None:
    """What a fit with proxies needs of the other settings."""
    sizes, needed = architectures.block_sizes(settings), schema.kind.size
    if not architectures.is_searched(settings, variables(schema)) or min(sizes[1:]) < needed:
        raise ValueError(
            "Proxies need the default encoders, with room in z_c and z_y for their scores. Leave "
            "out paper(), encoder=, dim_c= and dim_y=."
        )
    if schema.randomised:
        raise DataError(
            "The arms were randomised (propensity=), so no hidden factor confounds them. Leave out "
            "proxies=, and list those columns as covariates."
        )
    if schema.outcome.likelihood.censored:
        raise DataError(
            f"Proxies correct the mean of an outcome, and {schema.outcome.name!r} is censored. "
            "Use an outcome that is seen in full, such as whether the event came within a year."
        )


def _measure(
    settings: Settings, schema: Schema, question: Question, times: float, rng: np.random.Generator
) -> Begun:
    columns, kinds = schema.proxy_columns, variables(schema).covariates
    names = [schema.names[j] for j in columns]
    stated = np.array([schema.reliability.get(name, np.nan) for name in names])
    declared = Declared(columns, names, [kinds[j] for j in columns], schema.proxies, stated)
    prior = None if settings.prior_c is None else partial(priors.build, settings.prior_c)
    return begin(question, declared, prior, times, rng)


def pose(
    schema: Schema, inputs: Inputs, study: Study, row_weight: float, everyone: Rows | None = None
) -> Question:
    """What the search is asked about `study`, which may be a sample of `everyone`."""
    rows, columns = study.rows.reweighted(row_weight), schema.covariates
    seen = rows.take(~rows.t.isnan())
    coding = schema.kind.coding(seen.t, seen.weight / seen.weight.sum())
    worth = 1.0
    if study.clusters is not None:
        worth = min(
            weighting.treatment_worth(rows, study.clusters) / float(rows.weight.mean()), 1.0
        )
    proxies = schema.proxy_columns
    repeating = [j for j, column in enumerate(columns) if column.whole and j not in proxies]
    declared = torch.tensor(
        [ROLES.index(schema.roles[c.name]) if c.name in schema.roles else -1 for c in columns]
    )
    outcome = variables(schema).outcome
    return Question(
        inputs.without(proxies),
        rows,
        everyone or rows,
        study.clusters,
        schema.kind,
        coding,
        worth,
        outcome,
        repeating,
        declared,
    )


def _noise_varies(settings: Settings, schema: Schema) -> bool | None:
    """None leaves it to the data."""
    if settings.likelihood is None and schema.outcome.likelihood == likelihoods.Normal():
        return None
    return schema.outcome.likelihood == likelihoods.Normal(varying_noise=True)


def _with_noise(schema: Schema, varying: bool) -> Schema:
    return replace(schema, outcome=replace(schema.outcome, likelihood=likelihoods.Normal(varying)))


def _shares(schema: Schema, x: Tensor) -> dict[int, Tensor]:
    wide = {j: c for j, c in enumerate(schema.covariates) if c.levels > DECODED_LEVELS}
    counts = {
        j: x[:, j][x[:, j].isfinite()].long().bincount(minlength=c.levels) for j, c in wide.items()
    }
    return {j: (sizes + 0.5) / (sizes + 0.5).sum() for j, sizes in counts.items()}


def _require_carried(schema: Schema, x: Tensor) -> None:
    for column, values in zip(schema.carried, x[:, len(schema.covariates) :].T, strict=True):
        if not (isinstance(column, Labels) or column.optional) and values.isnan().any():
            raise DataError(
                f"An extension reads {column.name!r}, which has empty cells. Fill them in."
            )


def _search_rows(schema: Schema, study: Study) -> Tensor:
    """All rows of a small table. Of a large one, a sample in which no arm is tiny."""
    count = len(study.index)
    size = min(int((WHOLE_SEARCH * study.total) ** 0.5), LARGEST_SEARCH)
    # Where levels have few rows each, a sample would miss some, and SVI is slow to learn them.
    values = (study.rows.x[:size, j].unique() for j, c in enumerate(schema.covariates) if c.whole)
    if size < count and any(size / 50 < len(found) <= MOST_CATEGORIES for found in values):
        size = LARGEST_SEARCH
    if size >= count:
        return torch.arange(count)
    order, usable = torch.randperm(count), study.rows.complete
    arms = range(schema.kind.size * schema.has_arms)
    some = [order[(usable & (study.rows.t == arm))[order]][:200] for arm in arms]
    return torch.cat([order[:size], *some]).unique()


def _effort(fit: Fit) -> tuple[int, int]:
    """The least steps, and the draws in each. The further from the start, the more are needed."""
    settings, structure = fit.settings, fit.blueprint.structure
    # A user's sample statements are written for one draw at a time.
    own_sites = fit.model.has_users_sites
    if structure is None:
        return 1000, 1 if own_sites else fit.blueprint.members
    chosen = (settings.prior_t, settings.prior_c, settings.prior_y, settings.weight_prior)
    chosen += (settings.heterogeneity_prior, settings.noise_prior)  # type: ignore[assignment]
    usual = fit.schema.outcome.likelihood in (likelihoods.Normal(), likelihoods.Bernoulli())
    usual = usual or fit.schema.survival is not None
    usual = (usual or structure.noise is not None) and all(prior is None for prior in chosen)
    return USUAL_STEPS if usual and not own_sites else 400, 1 if own_sites else 4


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"device={name!r} is not available here ({error}). Use 'cpu'.") from error
