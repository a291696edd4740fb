"""Everything that can be chosen about a fit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

from torch import nn
from torch.distributions import Distribution

from tedvae.extensions import listed
from tedvae.likelihoods import Likelihood
from tedvae.priors import Prior


@dataclass(frozen=True)
class Preset:
    """All that differs between the default architecture and the published one."""

    point_weights: bool  # plain perceptrons, with separate auxiliary heads and no search
    varying_noise: bool  # whether a normal outcome's noise always differs by row
    rate: Callable[[int, int], float]  # the share of the learning rate at a step, of so many
    beta2: float
    weight_decay: float = 0.0
    clip: float | None = None  # on each element of the gradient, in the paper's scale


PRESETS = {
    # A short run starts near its goal, and has too few steps to average out its own noise.
    "sparse": Preset(
        False, False, lambda i, n: min((i + 1) / 10, 1, (1 - i / n) / 0.6) * min(n / 200, 1), 0.99
    ),
    "paper": Preset(True, True, lambda i, n: 0.01 ** (i / n), 0.999, 1e-4, 10.0),
}
PAPER: dict[str, Any] = {
    "architecture": "paper",
    **{"dim_t": 10, "dim_c": 20, "dim_y": 10, "hidden_dim": 500, "members": 1},
    **{"alpha_t": 100.0, "alpha_y": 100.0, "num_samples": 10},
    **{"epochs": 200, "batch_size": 1000, "learning_rate": 1e-3},
}
NAMED_PRIORS = {
    "effect_prior": "average_effect",
    "heterogeneity_prior": "heterogeneity",
    "noise_prior": "noise",
}
LEAST = {
    **dict.fromkeys(["dim_t", "dim_c", "dim_y", "random_state"], 0),
    **dict.fromkeys(["members", "num_samples", "num_layers", "steps", "epochs", "batch_size"], 1),
    **{"hidden_dim": 4, "num_draws": 2},
}
CHOICES = {
    "architecture": ("sparse", "paper"),
    "treatment_kind": (None, "arms", "dose"),
    "letter_case": (None, "ignore", "keep"),
}


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """The constructor's arguments, stored unchanged. `TEDVAE`'s docstring describes each."""

    dim_t: int = 8
    dim_c: int = 16
    dim_y: int = 24
    prior_t: Prior | Distribution | None = None
    prior_c: Prior | Distribution | None = None
    prior_y: Prior | Distribution | None = None
    weight_prior: Prior | Distribution | None = None
    effect_prior: Distribution | None = None
    heterogeneity_prior: Distribution | None = None
    noise_prior: Distribution | None = None
    likelihood: Likelihood | None = None
    covariate_likelihoods: Mapping[Hashable, Likelihood] | None = None
    encoder: Callable[[int, int], nn.Module] | None = None
    extensions: Sequence[Callable] | None = None
    treatment_kind: Literal["arms", "dose"] | None = None
    letter_case: Literal["ignore", "keep"] | None = None
    architecture: Literal["sparse", "paper"] = "sparse"
    hidden_dim: int = 16
    num_layers: int = 4
    members: int = 8
    alpha_t: float = 1000.0
    alpha_y: float = 1000.0
    num_samples: int = 2
    num_draws: int = 16
    steps: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 0.03
    device: str = "cpu"
    progress: bool = True
    random_state: int | None = None

    @property
    def extension_columns(self) -> list[Hashable]:
        return list(dict.fromkeys(name for one in listed(self.extensions) for name in one.columns))

    @property
    def carried_columns(self) -> list[Hashable]:
        """The columns that the likelihood and the user's extensions read."""
        own = self.likelihood.columns.values() if self.likelihood else ()
        return list(dict.fromkeys([*own, *self.extension_columns]))

    @property
    def preset(self) -> Preset:
        return PRESETS[self.architecture]

    def check_settings(self) -> None:
        for name, least in LEAST.items():
            value = getattr(self, name)
            if value is None and getattr(Settings, name) is None:
                continue
            if not isinstance(value, Integral) or value < least:
                raise ValueError(
                    f"{name} must be a whole number of at least {least}, not {value!r}."
                )
        for name in ("alpha_t", "alpha_y", "learning_rate"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
                raise ValueError(f"{name} must be a number that is not negative, not {value!r}.")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        for part in (self.likelihood, *(self.covariate_likelihoods or {}).values()):
            if part is not None and not isinstance(part, Likelihood):
                raise TypeError(
                    f"A likelihood is an instance such as likelihoods.Poisson(), not {part!r}."
                )
        for column, part in (self.covariate_likelihoods or {}).items():
            if not part.direct:
                raise ValueError(f"{part} is for the outcome, and cannot serve {column!r}.")
        for name in NAMED_PRIORS:
            if not isinstance(getattr(self, name), Distribution | None):
                raise TypeError(f"{name} must be a distribution, such as dist.HalfNormal(1.0).")
        if self.preset.point_weights and self.members != 1:
            raise ValueError("The paper's networks have point weights, so members must be 1.")
