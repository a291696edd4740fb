"""The estimator's calls for a time to an event."""

from copy import copy
from typing import Any, Self

import pandas as pd

from tedvae import arguments
from tedvae.effects import curves
from tedvae.estimator.fitted import Fitted


class OverTime(Fitted):
    def at_time(self, time: float) -> Self:
        """The same survival fit, with effects on the chance of surviving beyond `time`.

        Nothing is refitted, and every call works on the result as it does on the fit.

        Args:
            time: In the outcome's units, above 0 and at most the horizon.

        Examples:
            >>> rng = np.random.default_rng(0)
            >>> days = rng.exponential(200 + 100 * df["coached"])
            >>> followed = df.assign(days=days.clip(max=400), left=days < 400)
            >>> model = TEDVAE(likelihood=likelihoods.Survival(event="left", horizon=365))
            >>> staying = model.fit(followed, "days", "coached", covariates=["age", "bmi"])
            >>> effect = staying.at_time(90).ate()
        """
        other = copy(self)
        other._fit = self.state.at_time(time)
        return other

    def survival_curves(
        self,
        data: Any = None,
        *,
        times: Any = None,
        by_row: bool = False,
        doses: Any = None,
        level: float = 0.95,
        **observed: Any,
    ) -> pd.DataFrame:
        """The chance of surviving beyond each time, had all rows been in each arm.

        The curves are doubly robust, as `ate` is, and their bands hold at each time apart.

        Args:
            data: Rows with their treatment, time and event; with `by_row`, covariates alone.
            times: From 0 to the horizon. By default, 20 even steps.
            by_row: Give each row's own curves, which come from the model alone.
            doses: For a dose, those to draw curves for. By default, its quartiles.
            level: That of the bands.
            **observed: As for `ate`.

        Returns:
            mean, sd, lower and upper, by arm or dose and time; with `by_row`, by row first.

        Examples:
            >>> rng = np.random.default_rng(0)
            >>> days = rng.exponential(200 + 100 * df["coached"])
            >>> followed = df.assign(days=days.clip(max=400), left=days < 400)
            >>> model = TEDVAE(likelihood=likelihoods.Survival(event="left", horizon=365))
            >>> staying = model.fit(followed, "days", "coached", covariates=["age", "bmi"])
            >>> staying.survival_curves(times=[90, 365]).shape
            (4, 4)
        """
        if by_row:
            x, index, _ = arguments.covariates(self.state, data)
            return curves.by_row(self.state, x, index, times, doses, level)
        study = arguments.study(self.state, data, **observed)
        return curves.on_average(self.state, study, times, doses, level)
