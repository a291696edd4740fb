"""The estimator's calls for hidden confounders."""

from typing import Any

import pandas as pd

from tedvae.criticism import proxies
from tedvae.effects import hidden
from tedvae.estimator.fitted import Fitted


class WithProxies(Fitted):
    def proxies(self) -> pd.DataFrame:
        """How well each proxy measures its hidden factor.

        Returns:
            By factor and proxy: the `likelihood`; the `loading`, which is how far one standard
                deviation of the factor moves the proxy (in its own units, its normal scores, its
                log odds or its log mean), with `loading_sd`; and the `reliability`, the share of
                its variance that is not noise. `attrs["reliability"]` holds that of each factor's
                proxies together, given the other covariates.

        Examples:
            >>> patients = datasets.frailty(500)
            >>> declared = TEDVAE(random_state=0).fit(
            ...     patients, "recovery", "operated", covariates=["age"],
            ...     proxies={"frailty": ["falls", "grip", "gait", "albumin"]},
            ... )
            >>> declared.proxies()
        """
        return proxies.table(self.state)

    def factor_effect(
        self,
        factor: Any = None,
        values: Any = None,
        *,
        treated: Any = None,
        control: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The effect as a curve in a hidden factor, averaged over all else.

        Args:
            factor: Its name. With one factor, it may be left out.
            values: In standard deviations from its mean. By default, over its middle 95%.
            treated: The treated arm or dose.
            control: The control arm or dose.
            level: That of the intervals.

        Returns:
            By value: `mean`, `sd`, `lower` and `upper`.

        Examples:
            >>> patients = datasets.frailty(500)
            >>> declared = TEDVAE(random_state=0).fit(
            ...     patients, "recovery", "operated", covariates=["age"],
            ...     proxies={"frailty": ["falls", "grip", "gait", "albumin"]},
            ... )
            >>> declared.factor_effect(values=[-1, 0, 1])
        """
        _, pair = self.state.schema.pair(treated, control)
        return hidden.curve(self.state, factor, values, pair, level)
