"""A trained model with the data and the choices that it came from."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import torch

from tedvae.data.inputs import Inputs
from tedvae.data.schema import Schema
from tedvae.data.study import Study
from tedvae.inference.search import Start
from tedvae.isolation import isolated
from tedvae.model.architectures import Blueprint, assemble
from tedvae.model.program import Model
from tedvae.predictive import Posterior
from tedvae.settings import Settings


@dataclass
class Fit:
    settings: Settings
    schema: Schema
    study: Study
    seed: int
    inputs: Inputs
    start: Start | None
    sampled: float  # of the rows that the posterior counts, the share that the start saw
    row_weight: float  # turns the user's weights into the likelihood's
    history: list[dict[str, float]] = field(default_factory=list)
    model: Model = field(init=False)

    @property
    def blueprint(self) -> Blueprint:
        schema = self.schema
        covariates = [covariate.likelihood for covariate in schema.covariates]
        return Blueprint(
            covariates,
            schema.kind,
            schema.outcome.likelihood,
            self.inputs,
            self.start,
            self.sampled,
        )

    @cached_property
    def posterior(self) -> Posterior:
        return self.draw(self.settings.num_draws, self.settings.num_samples)

    def draw(self, num_draws: int, num_samples: int) -> Posterior:
        return Posterior(self.model, num_draws, num_samples, self.study.rows.x, self.seed)

    def trained_on(self, study: Study) -> bool:
        own, other = self.study.rows.x, study.rows.x
        return own is other or torch.equal(own.nan_to_num(), other.nan_to_num())

    def with_draws(self, num_draws: int) -> Fit:
        """The same model, summarised by another number of posterior draws."""
        other = replace(self, settings=replace(self.settings, num_draws=num_draws))
        other.model = self.model
        return other

    def __getstate__(self) -> dict[str, Any]:
        """Plain data and tensors. The model is rebuilt from them."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"model": {k: v.cpu() for k, v in self.model.state_dict().items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with isolated():
            self.model = assemble(self.settings, self.blueprint)
        self.model.load_state_dict(state["model"])
        self.model.to(self.settings.device)
