"""Stochastic variational inference on the model and the guide."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroOptim
from torch import Tensor
from torch.optim.adam import adam
from tqdm import tqdm

from tedvae.data.rows import Rows
from tedvae.isolation import reseed
from tedvae.model.program import Model
from tedvae.settings import Settings

USUAL_STEPS = 120  # enough for a default fit of a small table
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
    paper: bool

    @classmethod
    def choose(cls, settings: Settings, rows: int, least_steps: int) -> "Schedule":
        """By default, batches grow with the table, and every row is seen about twice or more."""
        batch = min(settings.batch_size or int(np.clip(rows // 100, 128, 2048)), rows)
        per_epoch = math.ceil(rows / batch)
        steps = settings.steps or per_epoch * (settings.epochs or 0)
        steps = steps or max(least_steps, min(4 * per_epoch, 600), 2 * per_epoch)
        return cls(steps, batch, settings.learning_rate, settings.architecture == "paper")

    def rate(self, step: int) -> float:
        done = step / self.steps
        if self.paper:
            return self.learning_rate * 0.01**done
        return self.learning_rate * min((step + 1) / 10, 1, (1 - done) / 0.6)


class Adam(PyroOptim):
    """One fused Adam over a model's own parameters, so that Pyro's store is never involved."""

    def __init__(self, parameters: list[Tensor], paper: bool):
        self.parameters, self.paper, self.rate = parameters, paper, 0.0
        self.moments = [[torch.zeros_like(p) for p in parameters] for _ in range(2)]
        self.counts = [p.new_zeros(()) for p in parameters]

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        if self.paper:  # the authors' clipped Adam
            torch.nn.utils.clip_grad_value_(self.parameters, 10.0)
        with torch.no_grad():
            adam(
                self.parameters,
                gradients,
                self.moments[0],
                self.moments[1],
                [],
                self.counts,
                fused=True,
                amsgrad=False,
                maximize=False,
                eps=1e-8,
                lr=self.rate,
                beta1=0.9,
                beta2=0.999 if self.paper else 0.99,
                weight_decay=1e-4 if self.paper else 0.0,
            )
        for parameter in self.parameters:
            parameter.grad = None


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
    """Each site's share of the loss, per member. For a latent site that is its KL divergence."""
    guide = poutine.trace(model.guide).get_trace(*rows)
    joint = poutine.trace(poutine.replay(model.model, guide)).get_trace(*rows)
    guide.compute_log_prob()
    joint.compute_log_prob()
    terms = {name: -joint.nodes[name]["log_prob_sum"] for name in TERMS}
    for name in guide.nodes.keys() & terms:
        terms[name] += guide.nodes[name]["log_prob_sum"]
    return {name: float(value) / model.members for name, value in terms.items()}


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
    optimiser = Adam(parameters, schedule.paper)
    if progress.moments:
        optimiser.moments = [[part.to(device) for part in parts] for parts in progress.moments]
        optimiser.counts = [count + progress.step for count in optimiser.counts]
    progress.moments = optimiser.moments
    svi = SVI(
        model.model, model.guide, optimiser, Trace_ELBO(max_plate_nesting=2).differentiable_loss
    )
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
        optimiser.rate = schedule.rate(progress.step)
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
    if not last < first + 1 + max(model.alpha_t, model.alpha_y):  # a nat per row worse
        raise _diverged(f"the loss rose from {first:.4g} to {last:.4g}", schedule)


def _diverged(symptom: str, schedule: Schedule) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: {symptom}. Try a lower learning_rate than {schedule.learning_rate}, "
        "a likelihood with heavier tails, or look for extreme values in the outcome."
    )
