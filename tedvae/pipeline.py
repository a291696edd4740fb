"""From a table to a trained model."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from tedvae import likelihoods
from tedvae.data.schema import Schema
from tedvae.data.study import Study
from tedvae.inference import weighting
from tedvae.inference.offsets import initialise
from tedvae.inference.search import find_start
from tedvae.inference.svi import USUAL_STEPS, InMemory, Progress, Schedule, Shards, train
from tedvae.isolation import isolated
from tedvae.model import architectures
from tedvae.settings import Settings
from tedvae.state import Fit
from tedvae.storage.checkpoints import Checkpoints

WHOLE_START = 20_000  # rows; beyond them the start's sample grows with the root of the rows
LARGEST_START = 150_000
MOST_GAIN = 3  # the posterior counts at most this many rows for each that the start saw


def refit(fit: Fit, study: Study) -> Fit:
    """The same settings and schema, on other rows."""
    return fit_study(
        replace(fit.settings, progress=False, random_state=fit.seed), fit.schema, study
    )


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
    checkpoints = Checkpoints(checkpoint, settings, study)
    fit, progress = checkpoints.resume() or (_begin(settings, schema, study), Progress())
    fit.history = progress.history
    checkpoints.write(fit, progress)
    schedule = Schedule.choose(settings, study.total, _least_steps(fit))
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
        sample = study.take(_start_rows(schema, study))
        inputs = schema.learn_inputs(sample.rows.x)
        schema.refuse_leaks(sample.rows, inputs)
        row_weight = weighting.row_weight(study.rows.weight)
        if study.clusters is not None:
            row_weight /= weighting.design_effect(inputs, study.rows, study.clusters, schema.kind)
        rows, start = sample.rows.reweighted(row_weight), None
        if architectures.uses_start(settings, schema.kind):
            dims, outcome = architectures.block_sizes(settings), schema.outcome.likelihood
            with _bar(settings, "Choosing terms", bar_format="{desc}"):
                free_noise = settings.likelihood is None
                start = find_start(
                    inputs, rows, schema.kind, outcome, settings.members, dims, seed, free_noise
                )
            if start.noise:
                varying = likelihoods.Normal(varying_noise=True)
                schema = replace(schema, outcome=replace(schema.outcome, likelihood=varying))
        # More rows sharpen the weights but not the choice of terms, so intervals stop narrowing.
        counted = min(study.total, MOST_GAIN * sample.total) if start else study.total
        row_weight *= counted / study.total
        fit = Fit(settings, schema, study, seed, inputs, start, sample.total / counted, row_weight)
        fit.model = architectures.assemble(settings, fit.blueprint)
        order = torch.randperm(sample.total)
        order = order[(~rows.complete[order]).int().argsort(stable=True)]
        initialise(fit.model, rows.take(order[:4000]), rows.x)
    return fit


def _start_rows(schema: Schema, study: Study) -> torch.Tensor:
    """All rows of a small table. Of a large one, a sample in which no arm is tiny."""
    count = len(study.index)
    size = min(int((WHOLE_START * study.total) ** 0.5), LARGEST_START)
    if size >= count:
        return torch.arange(count)
    order, usable = torch.randperm(count), study.rows.complete
    arms = range(schema.kind.size * schema.has_arms)
    some = [order[(usable & (study.rows.t == arm))[order]][:200] for arm in arms]
    return torch.cat([order[:size], *some]).unique()


def _least_steps(fit: Fit) -> int:
    """The start nearly solves the default model. The further from it, the more steps are needed."""
    if fit.start is None:
        return 1000
    settings = fit.settings
    priors = (settings.prior_t, settings.prior_c, settings.prior_y, settings.weight_prior)
    usual = fit.schema.outcome.likelihood in (likelihoods.Normal(), likelihoods.Bernoulli())
    usual |= fit.start.noise is not None
    return USUAL_STEPS if usual and all(prior is None for prior in priors) else 500


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"device={name!r} is not available here ({error}). Use 'cpu'.") from error
