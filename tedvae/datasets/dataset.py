"""The container that every simulator and loader returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Dataset:
    """What an analyst sees (`x`, `t`, `y`), and the truth that they do not.

    Attributes:
        x: The covariates.
        t: The treatment.
        y: The outcome.
        effect: Each row's true effect.
        factors: The true factors, where they are known.
        roles: Each covariate's true role, where it is known.

    Examples:
        >>> data = datasets.three_blocks(100)
        >>> data.frame.shape
        (100, 32)
    """

    x: pd.DataFrame
    t: pd.Series
    y: pd.Series
    effect: pd.Series
    factors: pd.DataFrame | None = None
    roles: pd.Series | None = None

    @classmethod
    def from_arrays(
        cls, x: pd.DataFrame, t: ArrayLike, y: ArrayLike, effect: ArrayLike, **truth: Any
    ) -> Dataset:
        """Put the arrays on the index of `x`."""
        columns = {"t": t, "y": y, "effect": effect}
        series = {name: pd.Series(v, index=x.index, name=name) for name, v in columns.items()}
        return cls(x, **series, **truth)

    @property
    def frame(self) -> pd.DataFrame:
        """One table of the covariates, "t" and "y"."""
        return self.x.assign(t=self.t, y=self.y)

    def rows(self, keep: np.ndarray) -> Dataset:
        """The rows where `keep` is true."""
        factors = None if self.factors is None else self.factors[keep]
        return Dataset(
            self.x[keep], self.t[keep], self.y[keep], self.effect[keep], factors, self.roles
        )

    def split(self, train_rows: int) -> tuple[Dataset, Dataset]:
        """The first `train_rows` rows, and the rest."""
        first = np.arange(len(self.x)) < train_rows
        return self.rows(first), self.rows(~first)
