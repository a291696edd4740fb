"""The estimator's decisions: whom to treat, and what that is worth."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from tedvae import arguments
from tedvae.effects import decisions, rules, targeting
from tedvae.estimator.fitted import Cost, Fitted
from tedvae.results import Estimate, Rule
from tedvae.state import Fit


class Deciding(Fitted):
    def recommend(
        self, data: Any = None, *, cost: Cost = 0.0, minimise: bool = False
    ) -> pd.DataFrame:
        """Each row's best arm.

        Args:
            data: Rows with the fit's covariates. By default, the training rows.
            cost: Of treating a row, in the outcome's units: one number for every arm but the
                control, or a dict by arm.
            minimise: Whether a lower outcome is better.

        Returns:
            On the index of `data`: the `arm`, its expected `gain` over the control after costs,
                and the `probability` that it is the best.

        Examples:
            >>> fit.recommend(new, cost=2).head()
        """
        costs = decisions.arm_costs(self.state, cost)
        x, index, _ = arguments.covariates(self.state, data)
        return decisions.recommend(self.state, x, index, costs, -1 if minimise else 1)

    def rule(
        self,
        data: Any = None,
        *,
        depth: int = 2,
        covariates: Sequence | str | None = None,
        cost: Cost = 0.0,
        minimise: bool = False,
        level: float = 0.95,
        **observed: Any,
    ) -> Rule:
        """A treatment rule that a person can read, and its value. It needs scikit-learn.

        The value is valid on the training rows: each is judged under a rule made from others.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            depth: The most conditions on one row, from 1 to 4.
            covariates: Those that the rule may ask about. By default, all.
            cost: Of treating a row, in the outcome's units: one number for every arm but the
                control, or a dict by arm.
            minimise: Whether a lower outcome is better.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            A `Rule`, with its `table` of conditions, its `value`, its `gains` over giving everyone
                one arm, and `assign(data)`.

        Examples:
            >>> fit.rule(cost=2, covariates=["age", "bmi"])
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        targeting.require_arms(fit, "rule")
        names = [covariates] if isinstance(covariates, str) else covariates
        costs, sign = decisions.arm_costs(fit, cost), -1 if minimise else 1
        tree, table, value, gains = rules.rule(fit, study, depth, names, costs, sign, level)
        return Rule(table, value, gains, partial(_assign, fit, tree))

    def policy_value(
        self,
        data: Any,
        policy: Any = None,
        *,
        baseline: Any = None,
        cost: Cost = 0.0,
        minimise: bool = False,
        level: float = 0.95,
        **observed: Any,
    ) -> Estimate:
        """The doubly robust mean outcome under a policy, after costs.

        A policy made from this fit is refused on its training rows, where `rule` is valid.

        Args:
            data: Rows with their covariates, treatment and outcome.
            policy: One arm, or one per row. By default, what `recommend` gives.
            baseline: An arm. The value of giving it to everyone is subtracted.
            cost: Of treating a row, in the outcome's units: one number for every arm but the
                control, or a dict by arm.
            minimise: Whether a lower outcome is better.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            An `Estimate`.

        Examples:
            >>> fit.policy_value(new, cost=2, baseline=1)
            >>> fit.policy_value(df, (df["age"] > 50).astype(int))
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        if policy is not None:
            policy = arguments.treatments(fit, policy, study.index).long().numpy()
        against = None if baseline is None else int(fit.schema.values([baseline]))
        costs, sign = decisions.arm_costs(fit, cost), -1 if minimise else 1
        return decisions.policy_value(fit, study, policy, against, costs, sign, level)

    def qini(
        self,
        data: Any,
        *,
        treated: Any = None,
        control: Any = None,
        minimise: bool = False,
        level: float = 0.95,
        **observed: Any,
    ) -> pd.DataFrame:
        """The gain per row from treating each share of new rows, the best by `cate` first.

        It is refused on the training rows, where `targeting` is valid.

        Args:
            data: Held-out rows with their covariates, treatment and outcome.
            treated: The arm whose effect is wanted. With two arms, it need not be given.
            control: The arm to compare it with. By default, the fit's control arm.
            minimise: Whether a lower outcome is better.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            By the share treated: `gain`, `sd`, `lower`, `upper`, and the gain of treating that
                share at `random`.

        Examples:
            >>> fit.qini(new).loc[0.5]
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        pair = targeting.arms(fit, treated, control, "qini")
        return targeting.qini(fit, study, pair, -1 if minimise else 1, level)


def _assign(fit: Fit, tree: rules.Tree, data: Any) -> pd.Series:
    x, index, _ = arguments.covariates(fit, data)
    treatment = fit.schema.treatment
    return pd.Series(treatment.decode(rules.apply(tree, x)), index, name=treatment.name)
