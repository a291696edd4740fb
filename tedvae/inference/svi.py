"""Stochastic variational inference on the model and the guide."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO
from torch import Tensor
from tqdm import tqdm

from tedvae.data.rows import Rows
from tedvae.inference.adam import Adam
from tedvae.isolation import reseed
from tedvae.model.program import Model
from tedvae.settings import Preset, Settings

USUAL_STEPS = 40  # enough for a default fit of a small table
RECORDS = 10  # of the loss, over a fit
MONITORED_ROWS = 256
TERMS = ("x", "t", "y", "aux_t", "aux_y", "z_t", "z_c", "z_y", "weights")


class DivergenceError(RuntimeError):
    """Training blew up."""


class Shards(Protocol):
    """Training rows, in random parts that each fit in memory."""

    @property
    def sizes(self) -> Sequence[int]: ...

    def load(self, number: int) -> Rows: ...


@dataclass
class InMemory:
    rows: Rows

    @property
    def sizes(self) -> list[int]:
        return [len(self.rows.x)]

    def load(self, number: int) -> Rows:
        return self.rows


@dataclass
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    particles: int
    preset: Preset
    stride: float = 1.0  # multiplies the rate

    @classmethod
    def choose(cls, settings: Settings, rows: int, least_steps: int, particles: int) -> Schedule:
        """By default, batches grow with the table, and every row is seen."""
        batch = min(settings.batch_size or int(np.clip(rows // 100, 256, 2048)), rows)
        per_epoch = math.ceil(rows / batch)
        steps = settings.steps or per_epoch * (settings.epochs or 0)
        steps = steps or max(least_steps, min(4 * per_epoch, 600), per_epoch)
        return cls(steps, batch, settings.learning_rate, particles, settings.preset)


@dataclass
class Progress:
    """All that training needs, beside the model, to go on from where it stopped."""

    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    moments: list[list[Tensor]] = field(default_factory=list)


def batches(shards: Shards, row_weight: float, size: int, seed: int, skip: int) -> Iterator[Rows]:
    """Shuffled batches without end, weighted to stand for all rows, after the first `skip`."""
    rng, total = np.random.default_rng(seed), sum(shards.sizes)
    while True:
        for number in rng.permutation(len(shards.sizes)):
            count = shards.sizes[number]
            parts = torch.as_tensor(rng.permutation(count)).tensor_split(math.ceil(count / size))
            parts, skip = parts[skip:], max(skip - len(parts), 0)
            rows = shards.load(number) if parts else None
            for part in parts:
                assert rows is not None
                yield rows.take(part).reweighted(row_weight * total / len(part))


def loss_terms(model: Model, rows: Rows) -> dict[str, float]:
    """Each site's share of the loss. For a latent site that is its KL divergence.

    "weights" stands for all global sites.
    """
    guide = poutine.trace(model.guide).get_trace(*rows)
    joint = poutine.trace(poutine.replay(model.model, guide)).get_trace(*rows)
    terms = dict.fromkeys(TERMS, 0.0)
    for sign, trace in ((1, guide), (-1, joint)):
        trace.compute_log_prob()
        for name, node in trace.nodes.items():
            terms[name if name in TERMS else "weights"] += sign * float(node.get("log_prob_sum", 0))
    return terms


def train(
    model: Model,
    shards: Shards,
    row_weight: float,
    schedule: Schedule,
    seed: int,
    progress: Progress,
    bar: tqdm,
    after_step: Callable[[Progress], None],
) -> None:
    """Train `model` in place, from `progress` onwards. Each step has a seed of its own."""
    parameters: list[Tensor] = list(model.parameters())
    device, total = parameters[0].device, sum(shards.sizes)
    preset = schedule.preset
    # The paper's settings suit its own objective, which is ours times this.
    optimiser = Adam(
        parameters, (0.9, preset.beta2), preset.weight_decay, preset.clip, 1 / model.tempering
    )
    if progress.moments:
        optimiser.moments = [[part.to(device) for part in parts] for parts in progress.moments]
        optimiser.counts = [count + progress.step for count in optimiser.counts]
    progress.moments = optimiser.moments
    particles = {"num_particles": schedule.particles, "vectorize_particles": schedule.particles > 1}
    elbo = Trace_ELBO(max_plate_nesting=1 if schedule.particles > 1 else math.inf, **particles)
    svi = SVI(model.model, model.guide, optimiser, elbo.differentiable_loss)
    monitored = next(batches(shards, row_weight, MONITORED_ROWS, seed + 1, 0)).to(device)

    def record() -> None:
        reseed(seed, device)  # the same rows and noise each time, so that the curve is smooth
        terms = {name: value / total for name, value in loss_terms(model, monitored).items()}
        progress.history.append({"step": progress.step, "loss": sum(terms.values()), **terms})
        bar.set_postfix(loss=f"{progress.history[-1]['loss']:.4g}", refresh=False)

    if not progress.history:
        record()
    bar.reset(schedule.steps)
    bar.update(progress.step)
    stream = batches(shards, row_weight, schedule.batch_size, seed, progress.step)
    while progress.step < schedule.steps:
        share = schedule.stride * preset.rate(progress.step, schedule.steps)
        optimiser.rate = schedule.learning_rate * share
        reseed(seed + 1 + progress.step, device)
        with torch.enable_grad(), pyro.validation_enabled(progress.step == 0):
            loss = svi.step(*next(stream).to(device))
        progress.step += 1
        if not math.isfinite(loss):
            raise _diverged(f"the loss was {loss} at step {progress.step}", schedule)
        if (schedule.steps - progress.step) % math.ceil(schedule.steps / RECORDS) == 0:
            record()
        bar.update()
        after_step(progress)

    first, last = progress.history[0]["loss"], progress.history[-1]["loss"]
    if not last < first + 1:  # a nat per row worse
        raise _diverged(f"the loss rose from {first:.4g} to {last:.4g}", schedule)


def _diverged(symptom: str, schedule: Schedule) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: {symptom}. Try a lower learning_rate than {schedule.learning_rate}, "
        "a likelihood with heavier tails, or look for extreme values in the outcome."
    )
