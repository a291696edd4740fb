"""The estimator's answers to "who benefits?"."""

from typing import Any

import pandas as pd

from tedvae import arguments
from tedvae.effects import decisions, projection, targeting
from tedvae.estimator import columns as named_columns
from tedvae.estimator.fitted import Fitted
from tedvae.results import EffectTable, Estimate


class Heterogeneity(Fitted):
    def scores(
        self, data: Any = None, *, treated: Any = None, control: Any = None, **observed: Any
    ) -> pd.DataFrame:
        """Each row's doubly robust score: a noisy, nearly unbiased reading of its effect.

        No row's own outcome or treatment is in the predictions that its score is made from. The
        weighted mean of `score` is `ate()`, but for any prior of yours on the effect.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            treated: The arm whose effect is wanted. With two arms, it need not be given.
            control: The arm to compare it with. By default, the fit's control arm.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            On the index of `data`: the `score`, which is `score_treated` less `score_control`,
                and NaN where the treatment is missing; the `propensity` of the treated arm; the
                `rank` from 0 to 1 that `ranked_groups` cuts up; the predicted `outcome_control`
                and `outcome_treated`; the row's `weight`; and a code for its `cluster`, if any.

        Examples:
            >>> scores = fit.scores()
            >>> scores["score"].groupby(df["region"]).agg(["mean", "sem"])
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        return projection.score_table(fit, study, targeting.arms(fit, treated, control, "scores"))

    def projection(
        self,
        columns: Any,
        data: Any = None,
        *,
        target: str = "all",
        treated: Any = None,
        control: Any = None,
        level: float = 0.95,
        **observed: Any,
    ) -> EffectTable:
        """The best linear summary of the effect: least squares of the scores on some columns.

        Errors are robust (HC3), or cluster-robust (CRV3) if there are clusters.

        Args:
            columns: A covariate's name, a Series, a list of these, or a DataFrame. A category
                gives a term for each level but its first. Missing values get a term of their own.
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            treated: The arm whose effect is wanted. With two arms, it need not be given.
            control: The arm to compare it with. By default, the fit's control arm.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            By term: `mean`, `sd`, `lower`, `upper` and `p_value`, per unit of the column.
                `attrs["p_value"]` tests all the slopes at once.

        Examples:
            >>> fit.projection(["bmi", "sex"])
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        pair = targeting.arms(fit, treated, control, "projection")
        found = named_columns.named(fit, data, study, columns, "columns")
        names = columns if isinstance(columns, list | tuple) else [columns]
        plain = {name for name in names if isinstance(name, str | int)} & set(fit.schema.names)
        terms, levels = named_columns.terms(fit, study, found)
        for values in found:
            if values.name not in plain:
                projection.refuse_own(fit, study, pair, values)
        return projection.project(fit, study, pair, terms, levels, target, level)

    def ranked_groups(
        self,
        groups: int = 4,
        data: Any = None,
        *,
        target: str = "all",
        treated: Any = None,
        control: Any = None,
        level: float = 0.95,
        **observed: Any,
    ) -> EffectTable:
        """The average effect in groups of equal size, from the lowest predicted effect up.

        It is valid on the training rows: they are put in a random order, and each is ranked by a
        small regression on those before it. New rows are ranked by `cate`.

        Args:
            groups: How many.
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            treated: The arm whose effect is wanted. With two arms, it need not be given.
            control: The arm to compare it with. By default, the fit's control arm.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            By group: `mean`, `sd`, `lower`, `upper`, `p_value` and `rows`. `attrs["difference"]`
                is the top group's effect less the bottom's, and `attrs["p_value"]` its one-sided
                test.

        Examples:
            >>> fit.ranked_groups(4).attrs["p_value"] < 0.05
            True
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        pair = targeting.arms(fit, treated, control, "ranked_groups")
        return targeting.ranked_groups(fit, study, pair, groups, target, level)

    def targeting(
        self,
        data: Any = None,
        *,
        target: str = "all",
        minimise: bool = False,
        treated: Any = None,
        control: Any = None,
        level: float = 0.95,
        **observed: Any,
    ) -> pd.DataFrame:
        """The targeting curve: how far the benefit in the most promising rows exceeds the average.

        The ranking is that of `ranked_groups`, so it is valid on the training rows.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            minimise: Whether a lower outcome is better.
            treated: The arm whose effect is wanted. With two arms, it need not be given.
            control: The arm to compare it with. By default, the fit's control arm.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            By the share treated, from 0.05 to 1: `mean`, `sd`, `lower` and `upper`.

        Examples:
            >>> fit.targeting().loc[[0.1, 0.25, 0.5]]
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        pair = targeting.arms(fit, treated, control, "targeting")
        return targeting.curve(fit, study, pair, target, -1 if minimise else 1, level)

    def rate(
        self,
        data: Any = None,
        *,
        weighting: str = "autoc",
        target: str = "all",
        minimise: bool = False,
        treated: Any = None,
        control: Any = None,
        level: float = 0.95,
        **observed: Any,
    ) -> Estimate:
        """The area under the targeting curve (RATE). It is zero if the effect does not vary.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            weighting: "autoc" suits effects that stand out in a few rows. "qini" weights the
                curve by the share treated, and suits effects that vary gradually.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            minimise: Whether a lower outcome is better.
            treated: The arm whose effect is wanted. With two arms, it need not be given.
            control: The arm to compare it with. By default, the fit's control arm.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            An `Estimate`, whose one-sided `p_value` tests for heterogeneity of any kind.

        Examples:
            >>> fit.rate().p_value < 0.05
            True
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        pair = targeting.arms(fit, treated, control, "rate")
        return targeting.area(fit, study, pair, weighting, target, -1 if minimise else 1, level)

    def effect_drivers(
        self, data: Any = None, *, treated: Any = None, control: Any = None
    ) -> pd.DataFrame:
        """How far the predicted effects move when each covariate is shuffled. It is no test.

        Args:
            data: Rows with the fit's covariates. By default, the training rows.
            treated: The arm or dose whose effect is wanted. With two arms, it need not be given.
            control: The arm or dose to compare it with. By default, the fit's control arm.

        Returns:
            By covariate: the `sd` of the effect that it accounts for, and its `share` of the
                variance.

        Examples:
            >>> fit.effect_drivers().index[0]
            'bmi'
        """
        return decisions.drivers(
            self.state,
            arguments.covariates(self.state, data)[0],
            self.state.schema.pair(treated, control)[1],
        )
