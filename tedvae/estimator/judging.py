"""The estimator's reasons to trust or doubt itself."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tedvae import arguments
from tedvae.criticism import baseline, checks, comparison, density, diagnostics, r_loss, robustness
from tedvae.effects import headline
from tedvae.estimator.fitted import Fitted
from tedvae.results import Checks, Elpd, Robustness


class Judging(Fitted):
    def diagnose(
        self, data: Any = None, *, treated: Any = None, control: Any = None, **observed: Any
    ) -> pd.DataFrame:
        """Convergence, overlap, balance, calibration and the other checks, a line each.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            treated: The only arm to check. By default, each against the control.
            control: The arm to compare it with. By default, the fit's control arm.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            By check, and by arm if there are several: a `value`, a `verdict` and the `detail`.

        Examples:
            >>> fit.diagnose()[["value", "verdict"]]
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        if not fit.schema.has_arms:
            pairs = {None: fit.facts.doses[[10, 90]]}
        else:
            labels = headline.default_pairs(fit, treated, control)
            pairs = {arm: fit.schema.pair(arm, base)[1] for base, arm in labels}
        return diagnostics.diagnose(fit, study, pairs)

    def balance(
        self,
        data: Any = None,
        *,
        target: str = "all",
        treated: Any = None,
        control: Any = None,
        **observed: Any,
    ) -> pd.DataFrame:
        """Baseline characteristics by arm, before and after the weighting that `ate` uses.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            treated: With `control`, the only two arms to show. Any `target` but "all" needs two.
            control: The arm that the others are compared with. By default, the fit's.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            By covariate and statistic: a number's mean and sd, each level's share, and the share
                missing. Under "before" and "after" are a column per arm, and "smd": the largest
                difference from the control, in standard deviations.

        Examples:
            >>> fit.balance().loc[["age", "sex"]]
        """
        study = arguments.study(self.state, data, **observed)
        return baseline.table(self.state, study, treated, control, target)

    def robustness(
        self,
        benchmarks: Sequence | str | None = None,
        data: Any = None,
        *,
        strengths: Sequence[float] = (1, 2, 3),
        target: str = "all",
        treated: Any = None,
        control: Any = None,
        level: float = 0.95,
        **observed: Any,
    ) -> Robustness:
        """How strong a confounder that was not measured must be to explain the average effect.

        Args:
            benchmarks: Covariates to compare such a confounder with. A list among them counts as
                one. By default, the three strongest confounders.
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            strengths: How many times as strong as each benchmark it might be.
            target: Whom to average over: "all", "treated", "control", or "overlap" for the rows
                that could well have had either arm.
            treated: The arm or dose whose effect is wanted. With two arms, it need not be given.
            control: The arm or dose to compare it with. By default, the fit's control arm.
            level: The chance that an interval holds the truth.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            A `Robustness`, with the robustness `value`, the `e_value`, and a table of the
                `benchmarks`. It prints as sentences.

        Examples:
            >>> fit.robustness(["age"], strengths=[1, 2])
        """
        fit, study = self.state, arguments.study(self.state, data, **observed)
        names = [benchmarks] if isinstance(benchmarks, str) else benchmarks
        return robustness.assess(fit, study, names, strengths, treated, control, target, level)

    def score(self, data: Any, outcome: Any = None, treatment: Any = None) -> float:
        """How well the effects explain held-out rows, for choosing between fits.

        This is scikit-learn's name. The rows' doubly robust scores are in `scores`.

        Args:
            data: Held-out rows.
            outcome: Their outcome, as a name or an array, if it is not in the fit's column.
            treatment: Likewise.

        Returns:
            The share of the R-loss that the fit removes. Higher is better; a constant effect has 0.

        Examples:
            >>> fit.score(new) > 0
            True
        """
        observed = {"outcome": outcome, "treatment": treatment}
        study = arguments.study(self.state, data, averaging=False, **observed)
        return r_loss.share_removed(self.state, study.rows)

    def check(
        self,
        statistics: Any = None,
        data: Any = None,
        *,
        of: Any = None,
        draws: int = 400,
        **observed: Any,
    ) -> Checks:
        """Posterior predictive checks: does data simulated from the fit look like the real data?

        Args:
            statistics: Names or functions, in a list or a dict. By default, the usual ones.
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            of: What to check in place of the outcome by arm: "t", "x" for every covariate, a
                column's name, or a list of these. With "table", each function is given a whole
                DataFrame.
            draws: How many replicates.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            `Checks`, with a `table`, `passed` and `plot()`.

        Examples:
            >>> fit.check(draws=100)
        """
        study = arguments.study(self.state, data, averaging=False, **observed)
        return checks.check(self.state, study, statistics, draws, of)

    def elpd(
        self, data: Any = None, *, folds: int = 5, n_jobs: int | None = None, **observed: Any
    ) -> Elpd:
        """The expected log predictive density of outcomes that the model has not seen.

        Args:
            data: Held-out rows. Without them, the model is refitted for each fold.
            folds: How many.
            n_jobs: Processes that share the folds, as in joblib.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            An `Elpd`, with its `total`, `se` and `pointwise` values.

        Examples:
            >>> fit.elpd(new)
        """
        if data is None:
            return comparison.cross_validated(self.state, folds, n_jobs)
        study = arguments.study(self.state, data, averaging=False, **observed)
        return Elpd(comparison.held_out(self.state, study), "held-out rows")

    def covariate_log_density(self, data: Any) -> pd.Series:
        """log p(x) of each row. On held-out rows, it ranks priors on the factors.

        Args:
            data: Rows with the fit's covariates.

        Examples:
            >>> fit.covariate_log_density(new.head())
        """
        x, index, _ = arguments.covariates(self.state, data)
        return pd.Series(density.covariate_density(self.state, x), index, name="log_density")
