"""What the estimator returns, where a DataFrame alone would not do."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INTERVAL = ["mean", "sd", "lower", "upper"]
TESTED = [*INTERVAL, "p_value"]


def critical_value(level: float, freedom: Any = np.inf) -> Any:
    """How many standard deviations a central interval reaches to each side."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return special.stdtrit(np.minimum(freedom, 1e7), (1 + level) / 2)


def number(value: float) -> str:
    """Three significant digits, or whole units with separators."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value + 0.0:.3g}"


@dataclass(frozen=True)
class Estimate:
    """One number with its interval. `sd`, `lower` and `upper` are NaN if there is none.

    Attributes:
        mean: The estimate. `float(estimate)` gives it too.
        sd: Its standard error.
        lower: The interval's lower bound.
        upper: Its upper bound.
        level: The chance that such an interval holds the truth.
        label: What was estimated, in words.

    Examples:
        >>> effect = fit.ate()
        >>> effect.lower < effect.mean < effect.upper
        True
    """

    mean: float
    sd: float
    lower: float
    upper: float
    level: float = 0.95
    label: str = "Estimate"
    freedom: float = np.inf  # of the Student's t that gave the interval
    ratio: bool = False  # if so, the interval is symmetric in the logarithm
    # Under a prior on the effect: values (logarithms, of a ratio), and the chance below each.
    cdf: np.ndarray | None = field(default=None, compare=False)
    one_sided: bool = False  # if so, only a value above 0 speaks against "no effect"

    @property
    def p_value(self) -> float:
        """Against no effect: a difference of 0, or a ratio of 1. Two-sided, except for `rate`.

        Examples:
            >>> fit.ate().p_value < 0.05
            True
        """
        tails = self._tails(float(self.ratio))
        return tails[0] if self.one_sided else 2 * min(tails)

    def chance_above(self, threshold: float) -> float:
        """The chance that the true value exceeds `threshold`, as the interval has it.

        Args:
            threshold: In the estimate's units, such as the least effect that would matter.

        Examples:
            >>> fit.ate().chance_above(1.0) > 0.99
            True
        """
        return self._tails(threshold)[1]

    def _tails(self, threshold: float) -> tuple[float, float]:
        centre, sd = self.mean, np.float64(self.sd)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.ratio:
                centre, sd, threshold = np.log(centre), sd / centre, np.log(max(threshold, 0))
            distance = (threshold - centre) / sd
        if self.cdf is not None:
            below = min(float(np.interp(threshold, self.cdf[0], self.cdf[1], 0, 1)), 1.0)
            return below, 1 - below
        below, above = special.stdtr(min(self.freedom, 1e7), [distance, -distance]).tolist()
        return below, above

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        if np.isnan(self.sd):
            return f"{self.label}: {number(self.mean)} (no interval)"
        interval = f"{self.level * 100:g}% interval {number(self.lower)} to {number(self.upper)}"
        return f"{self.label}: {number(self.mean)} ({interval})"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>"


class EffectTable(pd.DataFrame):
    """A DataFrame of estimates that prints the test of their differences below itself.

    `attrs["p_value"]` holds that test's p-value, and `attrs["test"]` the sentence.

    Examples:
        >>> fit.ate(by="bmi").attrs["p_value"] < 0.05
        True
    """

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.attrs.get('test', '')}".rstrip()

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and f"{table}<p>{html.escape(self.attrs.get('test', ''))}</p>"


def table_of(estimates: Iterable[Estimate | None], index: pd.Index) -> pd.DataFrame:
    """A line for each estimate; NaN where there is none."""
    lines = list(estimates)
    values = [[getattr(line, name, np.nan) for name in TESTED] for line in lines]
    table = pd.DataFrame(values, index, TESTED)
    if any(line and line.ratio for line in lines):
        table.attrs["ratio"] = True
    return table


def with_test(table: pd.DataFrame, hypothesis: str, p_value: float, why_not: str) -> EffectTable:
    """`why_not` stands in for a p-value that is NaN."""
    found = f"p = {p_value:.2g}" if p_value >= 0.001 else "p < 0.001"
    sentence = f"Test that {hypothesis}: {f'none, as {why_not}' if np.isnan(p_value) else found}."
    tested = EffectTable(table)
    tested.attrs = table.attrs | {"p_value": float(p_value), "test": sentence}
    return tested


@dataclass(frozen=True)
class Rule:
    """A treatment rule of a few conditions, and what it is worth.

    Attributes:
        table: A line for each group of rows: its `condition`, `arm`, `rows` and weighted `share`.
        value: The mean outcome under the rule, after costs. It is cross-fitted.
        gains: By arm, how much better the rule does than giving everyone that arm. Its p-values
            are one-sided.

    Examples:
        >>> rule = fit.rule(cost=2)
        >>> rule.table[["condition", "arm"]]
        >>> rule.gains
    """

    table: pd.DataFrame
    value: Estimate
    gains: pd.DataFrame
    _arms: Callable[[Any], pd.Series] = field(repr=False, compare=False)

    def assign(self, data: Any) -> pd.Series:
        """The arm that the rule gives each row.

        Args:
            data: A table with the fit's covariates.

        Examples:
            >>> fit.policy_value(new, fit.rule(cost=2).assign(new), cost=2)
        """
        return self._arms(data)

    def __repr__(self) -> str:
        lines = [
            f"{leaf.condition}: give {leaf.arm!r} ({leaf.share:.0%} of rows)"
            for leaf in self.table.itertuples()
        ]
        gains = [
            replace(self.value, **line[INTERVAL], label=f"Gain over {arm!r} for all")
            for arm, line in self.gains.iterrows()
            if self.table["arm"].tolist() != [arm]
        ]
        return "\n".join([*lines, *map(repr, [self.value, *gains])])


@dataclass(frozen=True)
class Robustness:
    """How strong a confounder that was not measured must be to change the conclusion.

    A confounder's strength is a pair of shares: of the variance of the treatment, and of the
    outcome, that it explains beyond the covariates.

    Attributes:
        estimate: The effect in question.
        bias_scale: The residual standard deviation of the outcome over that of the treatment.
        ratio: The ratio of means behind the E-values, or an approximation of one.
        benchmarks: By covariate and strength, the two shares of a confounder that is so many times
            as strong as the covariate, and the effect with its bias taken out.

    Examples:
        >>> robustness = fit.robustness(["age"])
        >>> robustness.benchmarks
    """

    estimate: Estimate
    bias_scale: float
    ratio: Estimate
    benchmarks: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def value(self) -> float:
        """The robustness value: the share of both that would erase the effect.

        Examples:
            >>> 0 < fit.robustness().value < 1
            True
        """
        return self._needed(abs(self.estimate.mean))

    @property
    def interval_value(self) -> float:
        """The share of both that would bring zero into the interval; 0 if it is there already.

        Examples:
            >>> fit.robustness().interval_value
        """
        return self._needed(np.max([self.estimate.lower, -self.estimate.upper, 0]))

    @property
    def e_value(self) -> float:
        """The risk ratio with both treatment and outcome that would erase the effect.

        Examples:
            >>> fit.robustness().e_value > 1
            True
        """
        return _e_value(max(self.ratio.mean, 1 / self.ratio.mean))

    @property
    def interval_e_value(self) -> float:
        """The risk ratio with both that would bring "no effect" into the interval.

        Examples:
            >>> fit.robustness().interval_e_value
        """
        return _e_value(np.max([self.ratio.lower, 1 / self.ratio.upper, 1]))

    @property
    def sentence(self) -> str:
        """The two robustness values, in words.

        Examples:
            >>> fit.robustness().sentence
        """
        doubt = "; zero is in its interval already" * (self.interval_value == 0)
        if self.interval_value > 0:
            doubt = f"; {number(100 * self.interval_value)}% would bring zero into its interval"
        return (
            f"A confounder that explains {number(100 * self.value)}% of what is left of both "
            f"treatment and outcome would erase the effect{doubt}."
        )

    def adjusted(self, treatment_share: Any, outcome_share: Any) -> tuple[Any, Any, Any]:
        """The effect and its bounds, had a confounder of this strength inflated it.

        Args:
            treatment_share: Of the treatment's residual variance, from 0 to below 1.
            outcome_share: Of the outcome's, from 0 to 1. Arrays broadcast.

        Returns:
            The mean, the lower bound and the upper bound.

        Examples:
            >>> mean, lower, upper = fit.robustness().adjusted(0.1, 0.2)
        """
        t, y = np.asarray(treatment_share, float), np.asarray(outcome_share, float)
        if (t < 0).any() or (t >= 1).any() or (y < 0).any() or (y > 1).any():
            raise ValueError("Shares lie between 0 and 1, such as 0.05 for 5%.")
        effect = self.estimate
        bias = np.sign(effect.mean) * self.bias_scale * np.sqrt(y * t / (1 - t))
        return effect.mean - bias, effect.lower - bias, effect.upper - bias

    def _needed(self, bias: float) -> float:
        f = bias / self.bias_scale
        return float(2 * f / (f + np.sqrt(f**2 + 4)))

    def __repr__(self) -> str:
        lines = [f"{self.estimate}.", self.sentence, f"The E-value is {number(self.e_value)}"]
        if not np.isnan(self.interval_e_value):
            lines[-1] += f", and {number(self.interval_e_value)} for the interval"
        lines[-1] += f". {self.ratio}."
        for (name, strength), line in self.benchmarks.iterrows():
            times = {1: "", 2: "twice "}.get(strength, f"{strength:g} times ")
            label = f"A confounder {times}as strong as {name!r}"
            left = replace(self.estimate, **line[["mean", "lower", "upper"]], label="would leave")
            fate = "cannot exist" if np.isnan(left.mean) else repr(left).replace(":", "", 1)
            lines.append(f"{label} {fate}.")
        return "\n".join(lines)


def _e_value(ratio: float) -> float:
    return float(ratio + np.sqrt(ratio * (ratio - 1)))


class Summary(dict[str, str]):
    """Facts about a fit, by heading. It is a dict of sentences that prints as a table.

    Examples:
        >>> fit.summary()["Answer"]
    """

    def __repr__(self) -> str:
        width = max(map(len, self))
        return "\n".join(f"{heading:<{width}}  {text}" for heading, text in self.items())

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (cell("th", html.escape(k)) + cell("td", html.escape(v)) for k, v in self.items())
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


@dataclass(frozen=True)
class Replicates:
    """Simulated data. Each table has one row per draw, and one column per row of the data.

    `x` holds a table for each covariate. Indexing takes "x", "t", "y" or a column's own name.
    `y` may be drawn under the observed treatment; `joint_y` always goes with `x` and `t`.

    Attributes:
        x: A table for each covariate, by name.
        t: The treatments.
        y: The outcomes.

    Examples:
        >>> fit.posterior_predictive(draws=20)["age"].shape
        (20, 1000)
    """

    x: dict[Any, pd.DataFrame]
    t: pd.DataFrame
    y: pd.DataFrame
    treatment: Any
    outcome: Any
    joint_y: pd.DataFrame

    def __getitem__(self, name: Any) -> Any:
        sites = {"x": self.x, "t": self.t, "y": self.y}
        return (sites | self.x | {self.treatment: self.t, self.outcome: self.y})[name]

    def table(self, draw: int = 0) -> pd.DataFrame:
        """One joint draw of x, t and y, with the original names and index.

        Args:
            draw: Its number, from 0.

        Examples:
            >>> fit.posterior_predictive(draws=5).table(3).head()
        """
        columns = self.x | {self.treatment: self.t, self.outcome: self.joint_y}
        return pd.DataFrame({name: values.iloc[draw] for name, values in columns.items()})

    def __repr__(self) -> str:
        draws, rows = self.y.shape
        return (
            f"{draws} replicates of {rows} rows: outcome {self.outcome!r}, "
            f"treatment {self.treatment!r} and {len(self.x)} covariates"
        )

    def _repr_html_(self) -> str:
        head = self.table().head().to_html(float_format=number)
        return f"<p>{html.escape(repr(self))}. The first begins:</p>{head}"


@dataclass(frozen=True)
class Checks:
    """Statistics of the data beside those of its replicates: by arm, or else by column.

    Attributes:
        table: Each statistic, its range over the replicates, and a verdict.
        replicated: The replicates' statistics: draws by the lines of `table`.

    Examples:
        >>> fit.check(draws=50).table
    """

    table: pd.DataFrame
    replicated: pd.DataFrame = field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether every verdict is "ok".

        Examples:
            >>> fit.check(draws=50).passed
        """
        return bool((self.table["verdict"] == "ok").all())

    def plot(self) -> np.ndarray[Any, Any] | Axes:
        """Draw each statistic against its replicates. It needs matplotlib.

        Examples:
            >>> axes = fit.check(draws=50).plot()
        """
        from tedvae import plots

        return plots.checks(self)

    def __repr__(self) -> str:
        return self.table.to_string(float_format=number)

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format=number)


@dataclass(frozen=True)
class Elpd:
    """The log predictive density of each outcome that the model had not seen.

    Attributes:
        pointwise: By row.
        method: How the rows were held out.

    Examples:
        >>> fit.elpd(new).pointwise.head()
    """

    pointwise: pd.Series = field(repr=False)
    method: str

    @property
    def total(self) -> float:
        """The sum over the rows. Higher is better.

        Examples:
            >>> fit.elpd(new).total
        """
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        """The standard error of `total`.

        Examples:
            >>> fit.elpd(new).se
        """
        return float(self.pointwise.std() * len(self.pointwise) ** 0.5)

    def __float__(self) -> float:
        return self.total

    def __repr__(self) -> str:
        rows = len(self.pointwise)
        return f"elpd {self.total:,.1f} ± {self.se:,.1f} over {rows:,} rows ({self.method})"
