"""The question that a report answers, and the results that several of its sections share."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from tedvae.criticism.summary import summarise
from tedvae.data.cells import DataError, nearest
from tedvae.effects import averages, headline
from tedvae.effects.headline import Answer
from tedvae.effects.rows import outcome_range
from tedvae.report.page import Text
from tedvae.report.words import Scale, label, quoted
from tedvae.results import Estimate, Summary

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE


def unclear(answer: Answer) -> bool:
    """Whether the data leaves the sign of the effect open."""
    found = answer.estimate
    return found is None or found.lower <= found.ratio <= found.upper


class Findings:
    """`target` is None for the widest population that the data supports."""

    def __init__(
        self,
        fit: TEDVAE,
        *,
        by: Sequence | str | None = None,
        target: str | None = None,
        measure: str = "difference",
        level: float = 0.95,
    ):
        self.fit, self.schema = fit, fit.state.schema
        self.target, self.measure, self.level = target, measure, level
        self.by = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        averages.check_question(fit.state, fit.state.study, target or "all", measure)
        for name in self.by:
            if not pd.api.types.is_hashable(name):
                raise TypeError(
                    "In a report, by= takes the name of a covariate, or a list of them."
                )
            if name not in self.schema.names:
                raise DataError(
                    f"Subgroups are made from covariates, and {name!r} is not one. "
                    + nearest(name, self.schema.names)
                )
        self.answers = [self._asked(answer) for answer in headline.answer(fit.state, level)]
        self.answered = [answer for answer in self.answers if answer.estimate]

    def _asked(self, answer: Answer) -> Answer:
        if self.target:
            answer = answer._replace(target=self.target, refusal="")
        if not answer.target:
            return answer
        return answer._replace(estimate=self.fit.ate(**self.question(answer), measure=self.measure))

    def question(self, answer: Answer) -> dict[str, Any]:
        """The arguments that make another call compare the same arms in the same population."""
        return {**self.pair(answer), "target": answer.target, "level": self.level}

    def pair(self, answer: Answer) -> dict[str, Any]:
        return {"treated": answer.treated, "control": answer.control}

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.fit.state, self.answers)

    @cached_property
    def unadjusted(self) -> dict[Any, Estimate]:
        """By treated arm. A dose has none."""
        options: dict[str, Any] = {"measure": self.measure, "level": self.level}
        answers = self.answered if self.schema.has_arms else []
        return {one.treated: self.fit.unadjusted(**self.pair(one), **options) for one in answers}

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        return self.fit.diagnose()

    def diagnostic(self, check: str, answer: Answer) -> pd.Series:
        several = self.diagnostics.index.nlevels > 1
        return self.diagnostics.loc[(answer.treated, check) if several else check]

    def stacked(self, tables: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
        """One table from that of each treated arm."""
        return pd.concat(tables, names=["treated"])

    # Words

    @property
    def is_chance(self) -> bool:
        """Whether the expected outcome is a chance or a share, which people read in per cent."""
        return outcome_range(self.fit.state) == (0, 1)

    @property
    def outcome(self) -> str:
        """What effects are on."""
        outcome, survival = self.schema.outcome, self.schema.survival
        name, likelihood = quoted(outcome.name), outcome.likelihood
        if survival:
            free = f"without {quoted(survival.event)}"
            if survival.time is not None:
                return f"the chance that {name} passes {label(survival.time)} {free}"
            return f"the mean time {free} ({name}, counted up to {label(survival.horizon)})"
        if likelihood.per_trial:
            return f"the chance of {name} in each trial"
        if outcome.levels == 2 and self.is_chance:
            return f"the chance that {name} is {label(getattr(outcome, 'labels', [0, 1])[1])}"
        exposure = likelihood.columns.get("exposure")
        per = "" if exposure is None else f" per unit of {quoted(exposure)}"
        return f"the mean of {'the uncensored ' * likelihood.censored}{name}{per}"

    @property
    def interval(self) -> str:
        return f"{self.level * 100:g}% interval"

    @property
    def effect_name(self) -> str:
        if self.measure != "difference":
            return averages.MEASURES[self.measure].title
        return self.difference_name

    @property
    def difference_name(self) -> str:
        return "Effect, in percentage points" if self.is_chance else "Effect"

    def scale(self, spreads: Any, ratio: bool = False) -> Scale:
        """For effects with these standard errors: to two digits of an interval's margin."""
        return Scale.of(2 * spreads, 100 if self.is_chance and not ratio else 1)

    def scale_of(self, answer: Answer) -> Scale:
        found = answer.estimate
        assert found is not None
        return self.scale(found.mean / 10 if pd.isna(found.sd) else found.sd, found.ratio)

    def population(self, answer: Answer) -> str:
        """Empty for everyone."""
        if answer.target == "overlap":
            return "among the rows that could well have been in either arm"
        arm = {"treated": answer.treated, "control": answer.control}.get(answer.target or "")
        return "" if arm is None else f"among the rows with {self.arm(arm)}"

    def arm(self, value: Any) -> str:
        return f"{self.schema.treatment.name} = {label(value)}"

    def heading(self, answer: Answer) -> Text:
        """Empty if there is only one comparison."""
        return Text(self.comparison(answer) if len(self.answers) > 1 else "", "heading")

    def comparison(self, answer: Answer) -> str:
        return f"{label(answer.treated)} against {label(answer.control)}"
