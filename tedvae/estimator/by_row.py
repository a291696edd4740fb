"""The estimator's predictions for single rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from tedvae import arguments
from tedvae.data import streaming
from tedvae.effects import rows as effects
from tedvae.estimator.fitted import Fitted
from tedvae.results import critical_value


class ByRow(Fitted):
    def cate(
        self, data: Any = None, *, treated: Any = None, control: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Each row's effect: how much the treatment changes its expected outcome.

        Args:
            data: Rows with the fit's covariates. By default, the training rows. It may be a
                Parquet data set, or a Dask DataFrame, which gives a lazy result.
            treated: The arm or dose whose effect is wanted. With two arms, it need not be given.
            control: The arm or dose to compare it with. By default, the fit's control arm.
            level: The chance that an interval holds the truth.

        Returns:
            `mean`, `sd`, `lower` and `upper`, on the index of `data`.

        Examples:
            >>> fit.cate(new).head()
        """
        _, pair = self.state.schema.pair(treated, control)
        critical_value(level)
        options = {"treated": treated, "control": control, "level": level}
        if hasattr(data, "map_partitions"):
            from tedvae.data.partitions import cate_by_partition

            return cate_by_partition(self, data, options)
        if streaming.is_dataset(data):
            return pd.concat(self.cate_batches(data, **options))
        x, index, unknown = arguments.covariates(self.state, data)
        table = effects.cate(self.state, x, index, pair, level)
        table.attrs = {"unknown_values": unknown} if unknown else {}
        return table

    def cate_draws(
        self, data: Any = None, *, treated: Any = None, control: Any = None
    ) -> pd.DataFrame:
        """Posterior draws of each row's effect.

        Args:
            data: Rows with the fit's covariates. By default, the training rows.
            treated: The arm or dose whose effect is wanted. With two arms, it need not be given.
            control: The arm or dose to compare it with. By default, the fit's control arm.

        Returns:
            One line per draw, and one column per row of `data`.

        Examples:
            >>> chance_above_2 = (fit.cate_draws(new) > 2).mean()
        """
        x, index, _ = arguments.covariates(self.state, data)
        return effects.cate_draws(self.state, x, index, self.state.schema.pair(treated, control)[1])

    def cate_batches(self, data: Any, **options: Any) -> Iterator[pd.DataFrame]:
        """`cate` of a Parquet data set, a batch at a time, so that it need not fit in memory.

        Args:
            data: The data set, or its path.
            **options: `treated`, `control` and `level`, as in `cate`.

        Returns:
            Tables like that of `cate`, indexed by row number.

        Examples:
            >>> new.to_parquet("new.parquet")
            >>> sum(len(batch) for batch in fit.cate_batches("new.parquet"))
            500
        """
        dataset = streaming.open_dataset(data)
        columns = self.state.schema.needed(dataset.schema.names)
        whole = set(columns) <= set(dataset.schema.names)
        return (
            self.cate(part, **options)
            for part in streaming.frames(dataset, columns if whole else None)
        )

    def potential_outcomes(
        self, data: Any = None, *, doses: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """Each row's expected outcome under each treatment.

        Args:
            data: Rows with the fit's covariates. By default, the training rows.
            doses: Those to predict at, if the treatment is a dose.

        Returns:
            One column per arm or per dose, on the index of `data`.

        Examples:
            >>> fit.potential_outcomes(new).head()
        """
        labels = self.state.schema.arms if doses is None else list(doses)
        x, index, _ = arguments.covariates(self.state, data)
        values = effects.expected_outcomes(self.state, x, self.state.schema.values(labels))
        return pd.DataFrame(values, index, pd.Index(labels, name=self.state.schema.treatment.name))
