"""The object that users hold. It resolves their arguments, and delegates the rest.

Fitting and saving are here. The other methods are beside this file, grouped by topic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import pandas as pd

from tedvae import pipeline
from tedvae.criticism import comparison, placebo
from tedvae.data.loading import loaded
from tedvae.estimator.by_row import ByRow
from tedvae.estimator.deciding import Deciding
from tedvae.estimator.describing import Describing
from tedvae.estimator.fitted import NotFittedError
from tedvae.estimator.heterogeneity import Heterogeneity
from tedvae.estimator.in_pyro import InPyro
from tedvae.estimator.judging import Judging
from tedvae.estimator.on_average import OnAverage
from tedvae.estimator.over_time import OverTime
from tedvae.estimator.with_proxies import WithProxies
from tedvae.settings import PAPER, Settings
from tedvae.sklearn_protocol import ScikitLearn
from tedvae.storage import saving

__all__ = ["TEDVAE", "NotFittedError", "compare"]


class TEDVAE(
    Settings,
    ByRow,
    OnAverage,
    OverTime,
    WithProxies,
    Heterogeneity,
    Deciding,
    Describing,
    Judging,
    InPyro,
    ScikitLearn,
):
    """Treatment effects from observational data or trials, with disentangled latent factors.

    The defaults are meant for any table, and every setting is a keyword. The examples of the
    methods use the `df`, `new` and `fit` that are made below.

    Args:
        dim_t: The most dimensions of the instruments' block, z_t. Any block may have 0.
        dim_c: The most of the confounders' block, z_c.
        dim_y: The most of the risk factors' block, z_y.
        prior_t: The prior on z_t, from `tedvae.priors` or Pyro. By default, a normal.
        prior_c: That on z_c.
        prior_y: That on z_y.
        weight_prior: That on standardised weights.
        effect_prior: A distribution for the site "average_effect". By default, a wide normal.
        heterogeneity_prior: One for "heterogeneity", the standard deviation of the rows' effects.
        noise_prior: One for "noise", the scale of the outcome's noise.
        likelihood: The outcome's, from `tedvae.likelihoods`. By default, it follows the column.
        covariate_likelihoods: A dict from covariate to likelihood.
        encoder: A function from the numbers of inputs and outputs to an encoder's network.
        extensions: Functions of columns, with sample sites of their own, that add to the outcome.
        treatment_kind: "arms" or "dose". By default, it follows the column.
        letter_case: "ignore" or "keep", for labels that differ only in case.
        architecture: "sparse", or "paper" as `paper()` sets it.
        hidden_dim: The width of the outcome head's network, where it has one; under `paper()`, of
            all networks.
        num_layers: The depth of the networks under `paper()`.
        members: Chains of the search for terms; with a custom encoder, copies of the networks.
        alpha_t: The weight of the auxiliary term that predicts the treatment.
        alpha_y: That of the one that predicts the outcome.
        num_samples: Draws of z in a prediction: the paper's l.
        num_draws: Posterior draws, per member.
        steps: Of training. By default, they follow the rows. It overrides `epochs`.
        epochs: Passes over the rows.
        batch_size: Rows in a step.
        learning_rate: Adam's highest rate.
        device: A torch device.
        progress: Whether to show a bar.
        random_state: An integer seed.

    Examples:
        >>> from tedvae import TEDVAE, datasets
        >>> df, new = datasets.coaching(), datasets.coaching(500, seed=1)
        >>> covariates = ["age", "bmi", "sex", "region", "distance"]
        >>> fit = TEDVAE(random_state=0).fit(df, "kg_lost", "coached", covariates=covariates)
        >>> fit.ate()
    """

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published architecture and settings. It has point weights, so no intervals.

        Args:
            **changes: Settings that differ from the paper's.

        Examples:
            >>> TEDVAE.paper(epochs=50).hidden_dim
            500
        """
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
        proxies: Mapping[Any, Sequence] | Sequence | None = None,
        reliability: Mapping[Any, float] | None = None,
        weights: Any = None,
        cluster: Any = None,
        propensity: Any = None,
        checkpoint: str | Path | None = None,
    ) -> Self:
        """Train the model.

        Args:
            data: A DataFrame, an array of covariates, or a Parquet data set or its path.
            outcome: A column's name, or an array.
            treatment: Likewise: two or more arms, or a dose.
            covariates: A list of names, or "all". It is required with names, because only what
                was measured before the treatment may be among them.
            control: The reference arm. It is required unless the arms are 0/1, False/True or
                no/yes.
            categorical: Covariates to read as labels, though they hold numbers.
            roles: What you know of some covariates: a dict from name to "instrument",
                "confounder", "risk" or "none".
            proxies: Noisy measures of hidden confounders: a dict from each one's name to three or
                more columns, which need not be among `covariates`. With a plain list of columns,
                the fit chooses the number of factors.
            reliability: For any proxy, the share of its variance that is not noise. With it, one
                or two proxies are enough.
            weights: Sampling weights, as a name or an array.
            cluster: What groups rows that are not independent, likewise. False says that rows
                which are equal are separate units.
            propensity: The chances of the arms, if they were randomised. The treated arm's, as a
                number, a column's name or an array; or a dict from arm to a number or a name, in
                which one arm may be left out.
            checkpoint: A file. A fit that is killed goes on from it when the call is made again.

        Returns:
            This object, fitted.

        Raises:
            DataError: If the table cannot be used as it is. The message gives the remedy.

        Examples:
            >>> covariates = ["age", "bmi", "sex", "region", "distance"]
            >>> fit = TEDVAE(random_state=0).fit(df, "kg_lost", "coached", covariates=covariates)
        """
        self.check_settings()
        settings, path = Settings(**self.get_params()), Path(checkpoint) if checkpoint else None
        given = {"outcome": outcome, "treatment": treatment, "weights": weights, "cluster": cluster}
        self._fit = None  # an interrupted refit must not answer with the previous data
        declared = categorical, roles, propensity, proxies, reliability
        with loaded(settings, data, covariates, control, *declared, **given) as found:
            self._fit = pipeline.fit_study(settings, *found, checkpoint=path)
        return self

    def placebo(self, **question: Any) -> Any:
        """The average effect after a refit with the treatment shuffled. It should be near zero.

        Args:
            **question: The arguments of `ate`.

        Returns:
            What `ate` does.

        Examples:
            >>> abs(fit.placebo().mean) < 1
            True
        """
        fit, shuffled = self.state, type(self)(**self.get_params())
        shuffled._fit = pipeline.refit(
            fit, placebo.shuffled(fit.study, fit.seed, fit.schema.kind.known)
        )
        return shuffled.ate(**question)

    def report(
        self,
        path: str | Path,
        *,
        by: Sequence | str | None = None,
        target: str | None = None,
        measure: str = "difference",
        level: float = 0.95,
        source: str | None = None,
    ) -> dict[str, pd.DataFrame]:
        """Write one HTML page that a colleague can read without the data or the code.

        It needs the `report` extra. An existing file is replaced, and only by a finished one.

        Args:
            path: The page's file.
            by: A covariate, or a list of them. Each gets a table of its own subgroups.
            target: Whom the answer is about, as in `ate`. By default everyone, or else the widest
                population that the data supports.
            measure: That of the answer and the subgroups, as in `ate`.
            level: Of the intervals.
            source: What the page calls the data, such as its file's name.

        Returns:
            The page's tables, unrounded, by name.

        Examples:
            >>> tables = fit.report("report.html", by=["sex", "age"])
            >>> tables["baseline"]
        """
        from tedvae import report

        question = {"by": by, "target": target, "measure": measure, "level": level}
        return report.write(self, Path(path), source, **question)

    def save(self, path: str | Path, *, rows: bool = True) -> None:
        """Write the fit to one file: whole, or not at all.

        Args:
            path: The file. One that exists is replaced.
            rows: Whether the training rows go in. Without them, calls that need them say so.

        Examples:
            >>> fit.save("coaching.tedvae", rows=False)
        """
        saving.save(self.state, Path(path), rows)

    @classmethod
    def load(cls, path: str | Path, *, device: str = "cpu", **custom: Any) -> Self:
        """Read a saved fit. No code from the file is run.

        Args:
            path: The file.
            device: The torch device to put the model on.
            **custom: Parts of your own that the fit had, again, as in `likelihood=Mine()`.

        Raises:
            FileFormatError: If the file is damaged, foreign or newer.

        Examples:
            >>> fit.save("coaching.tedvae")
            >>> TEDVAE.load("coaching.tedvae").cate(new).head()
        """
        fit = saving.load(Path(path), device, custom)
        opened = cls(
            **{field.name: getattr(fit.settings, field.name) for field in fields(Settings)}
        )
        opened._fit = fit
        return opened

    def __repr__(self) -> str:
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != getattr(Settings, k))
        return f"TEDVAE({', '.join(changed)})"


def compare(
    fits: Mapping[str, TEDVAE], data: Any = None, *, folds: int = 5, n_jobs: int | None = None
) -> pd.DataFrame:
    """Rank fits of one outcome by `elpd`, the density that they give to unseen outcomes.

    Args:
        fits: By name.
        data: Held-out rows. Without them, each model is refitted for each fold.
        folds: How many.
        n_jobs: Processes that share the folds, as in joblib.

    Returns:
        By name, the best first: `elpd` and its `se`, and the `difference` from the best with its
            `difference_se`.

    Examples:
        >>> by_age = TEDVAE(random_state=0).fit(df, "kg_lost", "coached", covariates=["age"])
        >>> compare({"age alone": by_age, "all": fit}, new).index[0]
        'all'
    """
    return comparison.rank(
        {name: fit.elpd(data, folds=folds, n_jobs=n_jobs) for name, fit in fits.items()}
    )
