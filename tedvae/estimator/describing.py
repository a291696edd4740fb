"""What the estimator read and found: columns, factors and roles."""

from typing import Any

import pandas as pd

from tedvae import arguments
from tedvae.criticism import blocks
from tedvae.criticism.summary import summarise
from tedvae.effects import headline
from tedvae.estimator.fitted import Fitted
from tedvae.results import Summary


class Describing(Fitted):
    def summary(self) -> Summary:
        """The answer, and what was fitted, left out and missing.

        Returns:
            A dict of sentences by heading, which prints as a table.

        Examples:
            >>> fit.summary()
        """
        return summarise(self.state, headline.answer(self.state, 0.95))

    def columns(self) -> pd.DataFrame:
        """How each covariate was read, and why any was left out.

        Returns:
            By covariate: `read_as`, `levels`, `missing` and a `note`.

        Examples:
            >>> fit.columns().loc["region", "read_as"]
            'category'
        """
        return self.state.schema.describe()

    def roles(self) -> pd.DataFrame:
        """What each covariate moves: the treatment, the outcome, both or neither.

        Returns:
            By covariate: its `role` ("instrument", "confounder", "risk" or "none"), how sure that
                is, and its links to the treatment and the outcome.

        Examples:
            >>> fit.roles().loc["age", "role"]
            'confounder'
        """
        return blocks.role_table(self.state)

    def factors(self, data: Any = None, *, sd: bool = False) -> pd.DataFrame:
        """Each row's latent factors: the posterior means of z_t, z_c and z_y.

        Args:
            data: Rows with the fit's covariates. By default, the training rows.
            sd: Whether to put the means under "mean", and their standard deviations under "sd".

        Returns:
            A column per dimension, such as `z_c0`. `attrs["meanings"]` says what each is.

        Examples:
            >>> fit.factors(new).head()
        """
        x, index, _ = arguments.covariates(self.state, data)
        return blocks.factors(self.state, x, index, sd)

    def dimensions(self) -> pd.DataFrame:
        """What each dimension of z_t, z_c and z_y is.

        Examples:
            >>> fit.dimensions()
        """
        return blocks.dimensions(self.state)

    def loadings(self) -> pd.DataFrame:
        """The correlation of each covariate with each factor.

        Examples:
            >>> fit.loadings()
        """
        return blocks.loadings(self.state)

    @property
    def history(self) -> pd.DataFrame:
        """The loss per row and its terms, by step of training, on a fixed batch.

        Examples:
            >>> fit.history["loss"].tail(3)
        """
        return pd.DataFrame(self.state.history).set_index("step")
