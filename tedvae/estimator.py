"""The object that users hold. It resolves their arguments, and delegates the rest."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyro

from tedvae import arguments, pipeline
from tedvae.criticism import blocks, checks, comparison, density, diagnostics, placebo, r_loss
from tedvae.criticism.replicates import replicate
from tedvae.criticism.summary import summarise
from tedvae.data import streaming
from tedvae.data.loading import loaded
from tedvae.data.rows import Rows, known
from tedvae.data.table import column
from tedvae.effects import averages, decisions, headline
from tedvae.effects import rows as effects
from tedvae.model.program import Model
from tedvae.results import Checks, Elpd, Estimate, Replicates, Summary, critical_value
from tedvae.settings import PAPER, Settings
from tedvae.sklearn_protocol import ScikitLearn
from tedvae.state import Fit
from tedvae.storage import saving

Cost = float | Mapping[Any, float]


class NotFittedError(ValueError, AttributeError):
    """A result was asked for before `fit` had finished."""


class TEDVAE(Settings, ScikitLearn):
    """Treatment effects from observational data, with disentangled latent factors.

    Settings are keywords; docs/api.md lists them. Wherever `data` is optional, it defaults to
    the training rows.
    """

    _fit: Fit | None = None

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published architecture and settings. It has point weights, so no intervals."""
        return cls(**(PAPER | changes))

    def fit(
        self,
        data: Any,
        outcome: Any,
        treatment: Any,
        *,
        covariates: Sequence | str | None = None,
        control: Any = None,
        categorical: Sequence | None = None,
        roles: Mapping[Any, str] | None = None,
        weights: Any = None,
        cluster: Any = None,
        checkpoint: str | Path | None = None,
    ) -> Self:
        """Train on a DataFrame, an array of covariates, or a Parquet data set or its path.

        `outcome`, `treatment`, `weights` and `cluster` are column names or arrays. With names,
        `covariates` is a list or "all". `control` names the reference arm. A fit that is killed
        goes on from the file `checkpoint` when the same call is made again.
        """
        self.check_settings()
        settings, path = Settings(**self.get_params()), Path(checkpoint) if checkpoint else None
        given = {"outcome": outcome, "treatment": treatment, "weights": weights, "cluster": cluster}
        self._fit = None  # an interrupted refit must not answer with the previous data
        with loaded(settings, data, covariates, control, categorical, roles, **given) as found:
            self._fit = pipeline.fit_study(settings, *found, checkpoint=path)
        return self

    @property
    def state(self) -> Fit:
        """The trained model with its schema and rows, as the plots and the report read it."""
        if self._fit is None:
            raise NotFittedError("This TEDVAE is not fitted. Call fit(), and let it finish.")
        return self._fit

    # Effects

    def cate(
        self, data: Any = None, *, treated: Any = None, control: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Each row's effect: mean, sd, lower and upper. A Dask DataFrame gives a lazy one."""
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
        """Posterior draws of each row's effect: one line per draw, one column per row of `data`."""
        x, index, _ = arguments.covariates(self.state, data)
        return effects.cate_draws(self.state, x, index, self.state.schema.pair(treated, control)[1])

    def cate_batches(self, data: Any, **options: Any) -> Iterator[pd.DataFrame]:
        """`cate` of a Parquet data set, a batch at a time, indexed by row number."""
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
        """Each row's expected outcome, with one column per arm or per dose."""
        labels = self.state.schema.arms if doses is None else list(doses)
        x, index, _ = arguments.covariates(self.state, data)
        values = effects.expected_outcomes(self.state, x, self.state.schema.values(labels))
        return pd.DataFrame(values, index, pd.Index(labels, name=self.state.schema.treatment.name))

    def ate(
        self,
        data: Any = None,
        *,
        target: str = "all",
        by: Any = None,
        treated: Any = None,
        control: Any = None,
        measure: str = "difference",
        level: float = 0.95,
        **observed: Any,
    ) -> Any:
        """The doubly robust average effect: an `Estimate`, or with `by` a DataFrame by subgroup.

        `target` is "all", "treated", "control" or "overlap". `measure` is "difference",
        "risk_ratio" or "odds_ratio". Raises `OverlapError` where the data cannot answer.
        """
        study = arguments.study(self.state, data, **observed)
        if by is None:
            return averages.estimate(self.state, study, treated, control, target, measure, level)
        groups, index = arguments.subgroups(self.state, data, study, by)
        pair = self.state.schema.pair(treated, control)[1]
        averages.refuse_own_subgroups(self.state, study, pair, groups, index, by)
        return averages.by_subgroup(self.state, study, pair, groups, index, target, measure, level)

    def prior_sensitivity(
        self, priors: Any = None, *, treated: Any = None, control: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The average effect under each prior on it, with no refit: mean, sd, lower and upper.

        `priors` is a list or a dict of Pyro distributions. By default they are normals about zero,
        from sceptical to vague.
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
        """The rows' mean outcome at each dose. `by_row` gives each row's own curve instead.

        `weights` and `cluster` default to the fit's, and False does without.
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

    # Factors and roles

    def factors(self, data: Any = None, *, sd: bool = False) -> pd.DataFrame:
        """Posterior means of z_t, z_c and z_y. `attrs["meanings"]` says what each dimension is.

        With `sd`, the means are under "mean", and their standard deviations under "sd".
        """
        x, index, _ = arguments.covariates(self.state, data)
        return blocks.factors(self.state, x, index, sd)

    def dimensions(self) -> pd.DataFrame:
        """What each dimension of z_t, z_c and z_y is."""
        return blocks.dimensions(self.state)

    def columns(self) -> pd.DataFrame:
        """How each covariate was read, and why any was left out."""
        return self.state.schema.describe()

    def roles(self) -> pd.DataFrame:
        """Each covariate's role, how sure that is, and its links to treatment and outcome."""
        return blocks.role_table(self.state)

    def loadings(self) -> pd.DataFrame:
        """The correlation of each covariate with each factor."""
        return blocks.loadings(self.state)

    # Judging the fit

    def summary(self) -> Summary:
        """The answer, and what was fitted, left out and missing."""
        return summarise(self.state, headline.answer(self.state, 0.95))

    @property
    def history(self) -> pd.DataFrame:
        """The loss per row and its terms, by step, on a fixed batch."""
        return pd.DataFrame(self.state.history).set_index("step")

    def diagnose(
        self, data: Any = None, *, treated: Any = None, control: Any = None, **observed: Any
    ) -> pd.DataFrame:
        """A value, a verdict and a sentence for each diagnostic; by arm, if there are several."""
        fit, study = self.state, arguments.study(self.state, data, **observed)
        if not fit.schema.has_arms:
            pairs = {None: fit.facts.doses[[10, 90]]}
        else:
            labels = headline.default_pairs(fit, treated, control)
            pairs = {arm: fit.schema.pair(arm, base)[1] for base, arm in labels}
        return diagnostics.diagnose(fit, study, pairs)

    def score(self, data: Any, outcome: Any = None, treatment: Any = None) -> float:
        """How well the effects explain held-out rows. Higher is better; a constant effect has 0."""
        observed = {"outcome": outcome, "treatment": treatment}
        study = arguments.study(self.state, data, averaging=False, **observed)
        return r_loss.share_removed(self.state, study.rows)

    def placebo(self, **question: Any) -> Any:
        """`ate(**question)` after a refit with the treatment shuffled. It should be near zero."""
        fit, shuffled = self.state, type(self)(**self.get_params())
        shuffled._fit = pipeline.refit(fit, placebo.shuffled(fit.study, fit.seed))
        return shuffled.ate(**question)

    def prior_predictive(
        self, data: Any = None, *, draws: int = 200, treatment: Any = None, seed: int | None = None
    ) -> Replicates:
        """x, t and y from the prior, for as many rows as `data` has. `treatment` intervenes."""
        return self._replicate(data, draws, treatment, seed, posterior=False)

    def posterior_predictive(
        self, data: Any = None, *, draws: int = 200, treatment: Any = None, seed: int | None = None
    ) -> Replicates:
        """x, t and y, each drawn anew from the factors of `data`.

        `.table()` is one joint draw, while `.y` is drawn under each row's observed treatment, where
        there is one. `treatment`, an arm or a dose or one per row, intervenes on both instead.
        """
        return self._replicate(data, draws, treatment, seed, posterior=True)

    def check(
        self,
        statistics: Any = None,
        data: Any = None,
        *,
        of: Any = None,
        draws: int = 400,
        **observed: Any,
    ) -> Checks:
        """Posterior predictive checks of the outcome by arm. `statistics`: names or functions.

        `of` checks something else: "t", "x" for every covariate, a column's name, or a list of
        these. With "table", each function is given a whole DataFrame.
        """
        study = arguments.study(self.state, data, averaging=False, **observed)
        return checks.check(self.state, study, statistics, draws, of)

    def elpd(
        self, data: Any = None, *, folds: int = 5, n_jobs: int | None = None, **observed: Any
    ) -> Elpd:
        """Expected log predictive density of the outcome, on held-out `data` or by K folds."""
        if data is None:
            return comparison.cross_validated(self.state, folds, n_jobs)
        study = arguments.study(self.state, data, averaging=False, **observed)
        return Elpd(comparison.held_out(self.state, study), "held-out rows")

    def covariate_log_density(self, data: Any) -> pd.Series:
        """log p(x) of each row. On held-out rows, it ranks priors on the factors."""
        x, index, _ = arguments.covariates(self.state, data)
        return pd.Series(density.covariate_density(self.state, x), index, name="log_density")

    def to_arviz(self, data: Any = None, *, draws: int = 200, **observed: Any) -> Any:
        """Posterior, prior, both predictives, log likelihood and observed data, for ArviZ."""
        from tedvae.criticism.inference_data import to_arviz

        return to_arviz(
            self.state, arguments.study(self.state, data, averaging=False, **observed), draws
        )

    # Decisions

    def recommend(
        self, data: Any = None, *, cost: Cost = 0.0, minimise: bool = False
    ) -> pd.DataFrame:
        """Each row's best arm after `cost`, its gain over the control, and how sure that is."""
        costs, (x, index, _) = (
            decisions.arm_costs(self.state, cost),
            arguments.covariates(self.state, data),
        )
        return decisions.recommend(self.state, x, index, costs, -1 if minimise else 1)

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
        """The mean outcome of held-out rows under `policy`, after costs, less `baseline`'s.

        `policy` is one arm, or one per row. By default it is what `recommend` gives. A policy
        made from this fit is refused on its training rows.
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
        """The gain per held-out row from treating each share of them, best predicted first."""
        fit, study = self.state, arguments.study(self.state, data, **observed)
        _, pair = fit.schema.pair(treated, control)
        return decisions.qini(fit, study, pair, -1 if minimise else 1, level)

    def effect_drivers(
        self, data: Any = None, *, treated: Any = None, control: Any = None
    ) -> pd.DataFrame:
        """The standard deviation of the effect that each covariate accounts for, and its share."""
        return decisions.drivers(
            self.state,
            arguments.covariates(self.state, data)[0],
            self.state.schema.pair(treated, control)[1],
        )

    # Pyro

    @property
    def module(self) -> Model:
        """The torch module that holds every parameter."""
        return self.state.model

    @property
    def model(self) -> Callable:
        """The Pyro model: `model(x=None, t=None, y=None, weight=1.0, rows=1)`."""
        return self._registering(self.module.model)

    @property
    def guide(self) -> Callable:
        """The Pyro guide, with the same arguments. It reads x alone."""
        return self._registering(self.module.guide)

    def _registering(self, program: Callable) -> Callable:
        """Stock SVI trains only what is in Pyro's store, and only if its names are unique there."""
        fit = self.state
        name = vars(fit.model).setdefault("store_name", f"tedvae_{uuid.uuid4().hex[:8]}")

        def registered(*args: Any, **kwargs: Any) -> None:
            pyro.module(name, fit.model)
            vars(fit).pop("posterior", None)  # the caller may be training
            program(*args, **kwargs)

        return registered

    def tensors(self, data: Any = None, **observed: Any) -> Rows:
        """The arguments of `model` and `guide` for `data`: x, t, y and each row's weight."""
        if data is not None and not observed:  # what the table lacks is unobserved
            data, schema = self.state.schema.frame(data), self.state.schema
            parts = {"treatment": schema.treatment.name, "outcome": schema.outcome.name}
            observed = {
                role: np.full(len(data), np.nan) for role, name in parts.items() if name not in data
            }
        rows = arguments.study(self.state, data, **observed).rows
        rows = rows._replace(x=known(rows.x), t=rows.t.clone(), y=rows.y.clone())
        return rows.reweighted(self.state.row_weight).to(self.state.settings.device)

    # Saving

    def save(self, path: str | Path, *, rows: bool = True) -> None:
        """Write the fit to one file: whole, or not at all.

        With `rows=False` the training rows stay out, and calls that need them say so.
        """
        saving.save(self.state, Path(path), rows)

    @classmethod
    def load(cls, path: str | Path, *, device: str = "cpu", **custom: Any) -> Self:
        """Read a saved fit. Custom parts are passed again, as in `likelihood=Mine()`."""
        fit = saving.load(Path(path), device, custom)
        opened = cls(
            **{field.name: getattr(fit.settings, field.name) for field in fields(Settings)}
        )
        opened._fit = fit
        return opened

    def _replicate(
        self, data: Any, draws: int, treatment: Any, seed: int | None, posterior: bool
    ) -> Replicates:
        fit, (x, index, _) = self.state, arguments.covariates(self.state, data)
        schema, t = fit.schema, None
        if treatment is not None:
            t = arguments.treatments(fit, treatment, index)
            return replicate(fit, x, index, draws, seed, prior=not posterior, intervention=t)
        if posterior and data is None:
            t = fit.study.rows.t
        elif posterior and schema.treatment.name in (frame := schema.frame(data)):
            t = schema.encode_t(column(frame, schema.treatment.name, "treatment"))
        return replicate(fit, x, index, draws, seed, prior=not posterior, observed=t)

    def __repr__(self) -> str:
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != getattr(Settings, k))
        return f"TEDVAE({', '.join(changed)})"


def compare(
    fits: Mapping[str, TEDVAE], data: Any = None, *, folds: int = 5, n_jobs: int | None = None
) -> pd.DataFrame:
    """Rank fits of one outcome by `elpd`, the best first, with each one's gap to it."""
    return comparison.rank(
        {name: fit.elpd(data, folds=folds, n_jobs=n_jobs) for name, fit in fits.items()}
    )
