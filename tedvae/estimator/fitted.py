"""What every group of the estimator's methods stands on."""

from collections.abc import Mapping
from typing import Any

from tedvae.state import Fit

Cost = float | Mapping[Any, float]


class NotFittedError(ValueError, AttributeError):
    """A result was asked for before `fit` had finished."""


class Fitted:
    _fit: Fit | None = None

    @property
    def state(self) -> Fit:
        """The trained model with its schema and rows, as the plots and the report read it.

        Examples:
            >>> fit.state.schema.arms
            [0, 1]
        """
        if self._fit is None:
            raise NotFittedError("This TEDVAE is not fitted. Call fit(), and let it finish.")
        return self._fit
