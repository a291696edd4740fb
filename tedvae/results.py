"""What the estimator returns, where a DataFrame alone would not do."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INTERVAL = ["mean", "sd", "lower", "upper"]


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
    """One number with its interval. `sd`, `lower` and `upper` are NaN if there is none."""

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

    @property
    def p_value(self) -> float:
        """Two-sided, against no effect: a difference of 0, or a ratio of 1."""
        return 2 * min(self._tails(float(self.ratio)))

    def chance_above(self, threshold: float) -> float:
        """The chance that the true value exceeds `threshold`, as the interval has it."""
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


class Summary(dict[str, str]):
    """Facts about a fit, by heading."""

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
        """One joint draw of x, t and y, with the original names and index."""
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
    """Statistics of the data beside those of its replicates: by arm, or else by column."""

    table: pd.DataFrame
    replicated: pd.DataFrame = field(repr=False)  # draws by the lines of `table`

    @property
    def passed(self) -> bool:
        return bool((self.table["verdict"] == "ok").all())

    def plot(self) -> np.ndarray[Any, Any] | Axes:
        from tedvae import plots

        return plots.checks(self)

    def __repr__(self) -> str:
        return self.table.to_string(float_format=number)

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format=number)


@dataclass(frozen=True)
class Elpd:
    """The log predictive density of each outcome that the model had not seen."""

    pointwise: pd.Series = field(repr=False)
    method: str

    @property
    def total(self) -> float:
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return float(self.pointwise.std() * len(self.pointwise) ** 0.5)

    def __float__(self) -> float:
        return self.total

    def __repr__(self) -> str:
        rows = len(self.pointwise)
        return f"elpd {self.total:,.1f} ± {self.se:,.1f} over {rows:,} rows ({self.method})"
