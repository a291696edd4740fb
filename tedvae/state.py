"""A trained model with the data and the choices that it came from."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from tedvae import likelihoods
from tedvae.data.columns import Column, Labels
from tedvae.data.facts import Facts
from tedvae.data.inputs import Inputs
from tedvae.data.schema import Schema
from tedvae.data.study import Study
from tedvae.isolation import isolated
from tedvae.likelihoods.survival import as_time
from tedvae.model.assembly import assemble
from tedvae.model.blueprint import Blueprint, Variables
from tedvae.model.program import Model
from tedvae.predictive import Posterior
from tedvae.settings import Settings


class NoRowsError(ValueError):
    """The call needs the training rows, and the fit was saved without them."""


@dataclass
class Fit:
    settings: Settings
    schema: Schema
    training: Study | None  # None if it was saved without its rows
    seed: int
    blueprint: Blueprint
    row_weight: float  # turns the user's weights into the likelihood's
    facts: Facts
    history: list[dict[str, float]] = field(default_factory=list)
    model: Model = field(init=False)

    @property
    def study(self) -> Study:
        if self.training is None:
            raise NoRowsError(
                "This needs the training rows, and the fit was saved with rows=False. Pass a "
                "table to cate, potential_outcomes, dose_response, recommend or ate, which "
                "work without them."
            )
        return self.training

    @property
    def inputs(self) -> Inputs:
        return self.blueprint.inputs

    @cached_property
    def posterior(self) -> Posterior:
        return self.draw(self.settings.num_draws, self.settings.num_samples)

    def draw(self, num_draws: int, num_samples: int) -> Posterior:
        """`num_draws` is per member, as in the settings."""
        draws = num_draws * self.settings.members
        members = 1 if self.blueprint.structure else self.blueprint.members  # a search pools them
        return Posterior(self.model, draws, members, num_samples, self.facts.stand_ins, self.seed)

    def with_draws(self, num_draws: int) -> Fit:
        """The same model, summarised by another number of posterior draws."""
        other = replace(self, settings=replace(self.settings, num_draws=num_draws))
        other.model = self.model
        return other

    def at_time(self, time: Any) -> Fit:
        """The same model, whose mean outcome is the chance of surviving beyond `time`."""
        survival = self.schema.require_survival("at_time")
        if not 0 < as_time(time) <= survival.horizon:
            raise ValueError(
                f"The time must lie above 0 and within the horizon of {survival.horizon:g}, and "
                f"{time!r} does not."
            )
        outcome = replace(self.schema.outcome, likelihood=replace(survival, time=as_time(time)))
        other = replace(self, schema=replace(self.schema, outcome=outcome))
        other.build(self.model.state_dict())
        return other

    def build(self, arrays: dict[str, Tensor] | None = None) -> None:
        """Make `model` from the blueprint, untrained or with the given `arrays`."""
        with isolated(self.seed):
            kinds = variables(self.schema, self.blueprint.own_units)
            self.model = assemble(self.settings, kinds, self.blueprint)
        if arrays is not None:
            self.model.load_state_dict(arrays)
            self.model.to(self.settings.device)

    def __getstate__(self) -> dict[str, Any]:
        """Plain data and tensors. The model is rebuilt from them."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"model": {k: v.cpu() for k, v in self.model.state_dict().items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.build(state["model"])


def variables(schema: Schema, own_units: bool = True) -> Variables:
    """What the model needs to know of the table."""

    def likelihood(column: Column) -> likelihoods.Likelihood:
        kind = column.likelihood
        return likelihoods.in_units(kind, column.centre, column.scale) if own_units else kind

    outcome, treatment = schema.outcome, schema.treatment
    return Variables(
        [likelihood(column) for column in schema.covariates],
        schema.kind,
        likelihood(outcome),
        outcome.scale if outcome.likelihood.units == "standardised" else 1.0,
        (treatment.centre, treatment.scale),
        {
            c.name: c.levels if isinstance(c, Labels) else None
            for c in schema.carried
            if not c.optional
        },
    )
