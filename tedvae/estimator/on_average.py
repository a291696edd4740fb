"""The estimator's average effects."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from tedvae import arguments
from tedvae.data.cells import DataError, listed
from tedvae.data.rows import Rows
from tedvae.data.study import Study
from tedvae.effects import arms, averages, headline, subgroups, transport
from tedvae.effects import rows as effects
from tedvae.estimator import columns
from tedvae.estimator.fitted import Fitted
from tedvae.results import Estimate
from tedvae.state import NoRowsError


class OnAverage(Fitted):
    def ate(
        self,
        data: Any = None,
        *,
        target: str = "all",
        by: Any = None,
        bins: Any = None,
        population: Any = None,
        treated: Any = None,
        control: Any = None,
        measure: str = "difference",
        level: float = 0.95,
        **observed: Any,
    ) -> Any:
        """The average effect. For arms it is doubly robust; for doses it is the model's.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            by: What makes subgroups: a covariate's name, a Series, or a list of these.
            bins: How numbers and dates in `by` are cut into bands: their count, a list of the
                values at which they end, or False for a subgroup per value. By default, a column
                with over 20 values is cut at its quartiles.
            population: Other rows to average over, of which only the covariates are known. The
                evidence is still the training rows'. `weights` and `cluster` are then theirs.
            treated: The arm or dose whose effect is wanted. With two arms, it need not be given.
            control: The arm or dose to compare it with. By default, the fit's control arm.
            measure: "difference"; "ratio" of the means of an outcome that is never negative; or
                "risk_ratio" or "odds_ratio" of a 0/1 outcome.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            An `Estimate`. With `by`, a DataFrame by subgroup of `mean`, `sd`, `lower`, `upper`,
                `p_value` and the `rows` averaged over. Its `attrs["p_value"]` tests whether the
                subgroups differ.

        Raises:
            OverlapError: If too many rows have no comparable row in the other arm.

        Examples:
            >>> fit.ate()
            >>> fit.ate(target="treated", level=0.9)
            >>> fit.ate(by="age")
            >>> fit.ate(population=new[new.bmi > 30])
        """
        fit = self.state
        if bins is not None and by is None:
            raise TypeError("bins= cuts the columns of by=, so pass that as well.")
        if population is not None:
            if data is not None or by is not None or target != "all":
                raise TypeError(
                    "population= says whom to average over, so leave out data, by= and target=. "
                    "For a subgroup, pass its rows as the population."
                )
            new = self._population(population, **observed)
            return transport.estimate(fit, new, treated, control, measure, level)
        self._refuse_covariates_alone(data, observed)
        study = arguments.study(fit, data, **observed)
        if by is None:
            return averages.estimate(fit, study, treated, control, target, measure, level)
        pair, members = fit.schema.pair(treated, control)[1], study.rows.population > 0
        if fit.schema.has_arms and target in ("control", "treated"):
            members &= study.rows.t == pair[int(target == "treated")]
        groups, index = columns.subgroups(fit, data, study, by, bins, members.numpy())
        subgroups.refuse_own(fit, study, pair, groups, index, by)
        return subgroups.by_subgroup(fit, study, pair, groups, index, target, measure, level)

    def _refuse_covariates_alone(self, data: Any, observed: dict[str, Any]) -> None:
        names = [self.state.schema.treatment.name, self.state.schema.outcome.name]
        given = observed.keys() & {"treatment", "outcome"}
        if isinstance(data, pd.DataFrame) and not given and not data.columns.isin(names).any():
            raise DataError(
                f"The data has no column {names[0]!r} or {names[1]!r}. For rows of which only the "
                "covariates are known, use ate(population=data)."
            )

    def _population(
        self, data: Any, weights: Any = None, cluster: Any = None, **rest: Any
    ) -> Study:
        fit = self.state
        if rest:
            raise TypeError(
                f"Only the covariates of a population are read, so leave out {listed(rest)}."
            )
        if fit.training is None:
            raise NoRowsError(
                "The evidence for another population is in the training rows, and the fit was "
                "saved with rows=False. The mean of cate_draws(population) is the model's alone."
            )
        x, index, _ = arguments.covariates(fit, data)
        weight = arguments.weights(fit, data, weights)
        if not weight.sum() > 0:
            raise DataError("The population has no rows, or none with a weight above 0.")
        rows = Rows(x, torch.zeros_like(weight), torch.full_like(weight, torch.nan), weight)
        unseen = torch.full((len(x),), -1)
        return Study(rows, index, arguments.clusters(fit, data, cluster), len(x), unseen)

    def arm_effects(
        self,
        data: Any = None,
        *,
        control: Any = None,
        target: str = "all",
        measure: str = "difference",
        level: float = 0.95,
        **observed: Any,
    ) -> pd.DataFrame:
        """Every arm's average effect against the control, in one table.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            control: The arm that the others are compared with. By default, the fit's.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            measure: "difference"; "ratio" of the means of an outcome that is never negative; or
                "risk_ratio" or "odds_ratio" of a 0/1 outcome.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            By arm: `mean`, `sd`, `lower`, `upper` and `p_value`, each as `ate` gives it. An arm
                with too little overlap has NaN, and a warning says why.

        Examples:
            >>> fit.arm_effects()
        """
        study = arguments.study(self.state, data, **observed)
        return arms.effects(self.state, study, control, target, measure, level)

    def arm_means(
        self,
        data: Any = None,
        *,
        target: str = "all",
        treated: Any = None,
        control: Any = None,
        level: float = 0.95,
        **observed: Any,
    ) -> pd.DataFrame:
        """The mean outcome had everyone been given each arm, beside the arm's plain mean.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            treated: With `control`, the only two arms to show. Any `target` but "all" needs two.
            control: The arm to show first. By default, the fit's control arm.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            By arm: the doubly robust `mean`, `sd`, `lower` and `upper`; the `unadjusted` mean;
                and how many `rows` have an outcome.

        Examples:
            >>> fit.arm_means()
        """
        study = arguments.study(self.state, data, **observed)
        return arms.means(self.state, study, treated, control, target, level)

    def unadjusted(
        self,
        data: Any = None,
        *,
        treated: Any = None,
        control: Any = None,
        measure: str = "difference",
        level: float = 0.95,
        **observed: Any,
    ) -> Estimate:
        """The plain comparison of two arms' outcomes, with weights and clusters but no covariates.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            treated: The arm whose effect is wanted. With two arms, it need not be given.
            control: The arm to compare it with. By default, the fit's control arm.
            measure: "difference"; "ratio" of the means of an outcome that is never negative; or
                "risk_ratio" or "odds_ratio" of a 0/1 outcome.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            An `Estimate`. It is an effect only if the arms were randomised.

        Examples:
            >>> fit.unadjusted().mean > fit.ate().mean
            True
        """
        study = arguments.study(self.state, data, **observed)
        return arms.unadjusted(self.state, study, treated, control, measure, level)

    def prior_sensitivity(
        self, priors: Any = None, *, treated: Any = None, control: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The average effect under each of several priors on it, with no refit.

        Args:
            priors: A list or a dict of Pyro distributions. By default they are normals about
                zero, from sceptical to vague.
            treated: The arm or dose whose effect is wanted. With two arms, it need not be given.
            control: The arm or dose to compare it with. By default, the fit's control arm.
            level: The chance that an interval holds the truth.

        Returns:
            By prior: `mean`, `sd`, `lower` and `upper`.

        Examples:
            >>> fit.prior_sensitivity({"sceptic": dist.Normal(0, 0.5)})
        """
        fit, (_, pair) = self.state, self.state.schema.pair(treated, control)
        return averages.prior_sensitivity(fit, fit.study, pair, priors, level)

    def dose_response(
        self,
        doses: Any = None,
        data: Any = None,
        *,
        by_row: bool = False,
        level: float = 0.95,
        weights: Any = None,
        cluster: Any = None,
    ) -> pd.DataFrame:
        """The mean outcome had every row been given each dose.

        Args:
            doses: Within the range of the training rows'. By default, 25 even steps.
            data: Rows with the fit's covariates. By default, the training rows.
            by_row: Whether to give each row's own curve in place of their mean.
            level: The chance that an interval holds the truth.
            weights: Of `data`, as a name or an array. By default the fit's; False does without.
            cluster: Likewise.

        Returns:
            By dose, or by row and dose: `mean`, `sd`, `lower` and `upper`.

        Examples:
            >>> study = datasets.coaching(300, treatment="hours")
            >>> hours = TEDVAE(random_state=0).fit(study, "kg_lost", "hours", covariates=["bmi"])
            >>> hours.dose_response([5, 10, 15])
        """
        fit = self.state
        if doses is None:
            doses = headline.default_doses(fit)
        t, labels = fit.schema.doses(doses), pd.Index(np.atleast_1d(doses), name="dose")
        x, index, _ = arguments.covariates(self.state, data)
        if by_row:
            pairs = pd.MultiIndex.from_product([index.to_flat_index(), labels])
            return effects.row_curves(fit, x, t, pairs, level)
        weight, clusters = (
            arguments.weights(fit, data, weights),
            arguments.clusters(fit, data, cluster),
        )
        return effects.average_curve(fit, x, weight, clusters, t, labels, level)
