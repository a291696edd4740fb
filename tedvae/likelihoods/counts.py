"""Counts, and amounts with many zeros. Each may be observed over an exposure, or out of trials."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from tedvae import distributions
from tedvae.likelihoods.base import Likelihood, positive, require
from tedvae.likelihoods.plain import Gamma


class Exposed(Likelihood):
    """Its mean is in proportion to the column `exposure`, if that is named."""

    exposure: Hashable | None

    @property
    def columns(self) -> dict[str, Hashable]:  # type: ignore[override]
        return {} if self.exposure is None else {"exposure": self.exposure}

    def recorded(self, values: np.ndarray, **columns: np.ndarray) -> np.ndarray:
        if (exposure := columns.get("exposure")) is not None:
            problem = f"the exposure {self.columns['exposure']!r} is not positive"
            remedy = "Give the exposure itself, not its logarithm, and drop rows that have none"
            require(exposure > 0, exposure, problem, remedy)
        return values


def _over(log_rate: Tensor, exposure: Any) -> Tensor:
    return log_rate + torch.as_tensor(exposure).log()


@dataclass(frozen=True, repr=False)
class Poisson(Exposed):
    """Counts whose variance equals their mean.

    Args:
        exposure: The column that holds each row's time at risk, area or the like. Effects are then
            per unit of it.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Poisson(exposure="years"))
    """

    exposure: Hashable | None = None

    def __call__(self, log_rate: Tensor, exposure: Any = 1.0) -> Distribution:
        return dist.Poisson(positive(_over(log_rate, exposure)))


@dataclass(frozen=True, repr=False)
class NegativeBinomial(Exposed):
    """Counts that vary more than their mean.

    Args:
        exposure: As for `Poisson`.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.NegativeBinomial(exposure="years"))
    """

    exposure: Hashable | None = None

    constant = 1

    def __call__(self, log_rate: Tensor, log_count: Tensor, exposure: Any = 1.0) -> Distribution:
        log_mean, log_count = _over(log_rate, exposure).clamp(-20, 20), log_count.clamp(-8, 8)
        return distributions.Overdispersed(log_count.exp(), logits=log_mean - log_count)


@dataclass(frozen=True, repr=False)
class ZeroInflated(Exposed):
    """Counts with extra zeros, whose chance depends on the row.

    Args:
        base: The likelihood of the other values.
        exposure: As for `Poisson`. It scales the other values, and not the chance of an extra zero.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.ZeroInflated(likelihoods.Poisson()))
    """

    base: Likelihood = NegativeBinomial()
    exposure: Hashable | None = None

    has_zeros = True
    varying = property(lambda self: self.base.varying + 1)  # type: ignore[assignment]
    constant = property(lambda self: self.base.constant)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.exposure is None:
            object.__setattr__(self, "exposure", getattr(self.base, "exposure", None))
        base = self.base if isinstance(self.base, Likelihood) else Likelihood()
        if (
            base.censored
            or isinstance(base, Binomial)
            or base.columns.items() - self.columns.items()
        ):
            raise ValueError(f"{type(self).__name__} cannot have the base {base}.")

    def __call__(
        self, log_rate: Tensor, zero_logit: Tensor, *others: Tensor, exposure: Any = 1.0
    ) -> Distribution:
        # The location is the overall mean, zeros included, so it alone carries the effect.
        log_mean = _over(log_rate, exposure) + torch.nn.functional.softplus(zero_logit)
        return distributions.WithZeros(self.base(log_mean, *others), zero_logit)


@dataclass(frozen=True, repr=False)
class Hurdle(ZeroInflated):
    """Amounts such as earnings: zero, or else a positive draw.

    Args:
        base: The likelihood of the positive values.
        exposure: As for `ZeroInflated`.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Hurdle(likelihoods.LogNormal()))
    """

    base: Likelihood = Gamma()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True, repr=False)
class Binomial(Likelihood):
    """Successes out of some trials. Effects are per trial: differences in the chance of success.

    Args:
        trials: The name of the column that counts them, or their number if it is always the same.

    Examples:
        >>> model = TEDVAE(likelihood=likelihoods.Binomial(trials="emails_sent"))
    """

    trials: str | int

    per_trial = True

    def __post_init__(self) -> None:
        number = isinstance(self.trials, int | np.integer) and self.trials > 0
        if not (number or isinstance(self.trials, str)):
            raise ValueError(f"trials is a column's name or a whole number, not {self.trials!r}.")

    @property
    def columns(self) -> dict[str, Hashable]:  # type: ignore[override]
        return {"trials": self.trials} if isinstance(self.trials, str) else {}

    def __call__(self, logit: Tensor, trials: Any = 1.0) -> Distribution:
        # Unchecked, because the stand-in for a missing outcome may exceed its row's trials.
        return dist.Binomial(trials, logits=logit, validate_args=False)

    def given(self, raw: Any, cells: Tensor | None = None) -> Distribution:
        if cells is None or self.columns:
            return super().given(raw, cells)
        return self(raw[0], raw[0].new_tensor(self.trials))

    def admits(self, values: Tensor) -> Tensor:
        return (values >= 0) & (values % 1 == 0)

    def recorded(self, values: np.ndarray, **columns: np.ndarray) -> np.ndarray:
        trials = columns["trials"] if self.columns else np.full(len(values), self.trials)
        problem = f"the trials {self.trials!r} are not a whole number above 0"
        require((trials > 0) & (trials % 1 == 0), trials, problem, "Correct or drop those rows")
        remedy = "The outcome must count the successes, and not be their share"
        require(values % 1 == 0, values, "it is not a whole number", remedy)
        problem = f"it is negative or exceeds the trials {self.trials!r}"
        require((values >= 0) & (values <= trials), values, problem, "Correct those rows")
        return values
