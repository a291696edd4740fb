"""The estimator as a Pyro model: its programs, its tensors, and draws from it."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro

from tedvae import arguments
from tedvae.criticism.replicates import replicate
from tedvae.data.rows import Rows, known
from tedvae.data.table import column
from tedvae.estimator.fitted import Fitted
from tedvae.model.program import Model
from tedvae.results import Replicates


class InPyro(Fitted):
    @property
    def module(self) -> Model:
        """The torch module that holds every parameter.

        Examples:
            >>> sum(part.numel() for part in fit.module.parameters())
        """
        return self.state.model

    @property
    def model(self) -> Callable:
        """The Pyro model: `model(x=None, t=None, y=None, weight=1.0, rows=1)`.

        Examples:
            >>> "z_c" in pyro.poutine.trace(fit.model).get_trace(*fit.tensors())
            True
        """
        return self._registering(self.module.model)

    @property
    def guide(self) -> Callable:
        """The Pyro guide, with the model's arguments. It reads x alone.

        Examples:
            >>> pyro.infer.Trace_ELBO().loss(fit.model, fit.guide, *fit.tensors())
        """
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
        """The arguments of `model` and `guide`, in the model's units.

        Args:
            data: By default, the training rows. A treatment or outcome that it lacks is unobserved.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            A named tuple of `x`, `t`, `y` and each row's `weight`.

        Examples:
            >>> fit.tensors(new).x.shape
            torch.Size([500, 5])
        """
        if data is not None and not observed:  # what the table lacks is unobserved
            data, schema = self.state.schema.frame(data), self.state.schema
            parts = {"treatment": schema.treatment.name, "outcome": schema.outcome.name}
            observed = {
                role: np.full(len(data), np.nan) for role, name in parts.items() if name not in data
            }
        rows = arguments.study(self.state, data, **observed).rows
        rows = rows._replace(x=known(rows.x), t=rows.t.clone(), y=rows.y.clone())
        return rows.reweighted(self.state.row_weight).to(self.state.settings.device)

    def prior_predictive(
        self, data: Any = None, *, draws: int = 200, treatment: Any = None, seed: int | None = None
    ) -> Replicates:
        """Covariates, treatments and outcomes simulated from the prior.

        Args:
            data: As many rows are simulated as it has. By default, the training rows.
            draws: How many replicates.
            treatment: An arm or a dose, or one per row, to give in place of the simulated one.
            seed: Of the draws. By default, the fit's own.

        Returns:
            `Replicates`, with `x`, `t`, `y` and `table(draw)`.

        Examples:
            >>> fit.prior_predictive(draws=20).y.std(axis=1).median()
        """
        return self._replicate(data, draws, treatment, seed, posterior=False)

    def posterior_predictive(
        self, data: Any = None, *, draws: int = 200, treatment: Any = None, seed: int | None = None
    ) -> Replicates:
        """Covariates, treatments and outcomes, each drawn anew from the rows' factors.

        Args:
            data: Rows with the fit's covariates. By default, the training rows.
            draws: How many replicates.
            treatment: An arm or a dose, or one per row, to give in place of the observed and the
                simulated one.
            seed: Of the draws. By default, the fit's own.

        Returns:
            `Replicates`. Its `table()` is one joint draw, while `y` is drawn under each row's
                observed treatment, where there is one.

        Examples:
            >>> fit.posterior_predictive(new, draws=20, treatment=1).y.mean(axis=None)
        """
        return self._replicate(data, draws, treatment, seed, posterior=True)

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

    def to_arviz(self, data: Any = None, *, draws: int = 200, **observed: Any) -> Any:
        """Posterior, prior, both predictives, log likelihood and observed data, for ArviZ.

        Args:
            data: Rows with their covariates, treatment and outcome. By default, the training rows.
            draws: How many from the posterior and from the prior.
            **observed: The `outcome`, `treatment`, `weights` or `cluster` of `data`, as names or
                arrays, if they are not in the columns that the fit used. False does without either
                of the last two.

        Returns:
            A DataTree.

        Examples:
            >>> fit.to_arviz(new).posterior["average_effect"].mean()
        """
        from tedvae.criticism.inference_data import to_arviz

        study = arguments.study(self.state, data, averaging=False, **observed)
        return to_arviz(self.state, study, draws)
