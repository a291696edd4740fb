"""What the table and the search decide about a model. With the settings, it fixes every shape."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from torch import Tensor

from tedvae.data.inputs import Inputs
from tedvae.likelihoods import Likelihood
from tedvae.model.hidden.measurement import Measurement
from tedvae.model.structure import Gaussian, Structure
from tedvae.treatments import Treatment


@dataclass
class Variables:
    """The kinds and the units of x, t and y."""

    covariates: list[Likelihood]
    treatment: Treatment
    outcome: Likelihood
    unit: float  # of the outcome's location: the column's scale, or 1 under a link function
    dose: tuple[float, float]  # the centre and the scale of t
    carried: dict[Hashable, int | None]  # the levels of each column that extensions read


@dataclass
class Blueprint:
    inputs: Inputs
    coding: Tensor  # see `treatments`
    shares: dict[int, Tensor]  # of the levels, for each covariate too wide for the decoder
    step: float  # the size of location that the default priors are stated in
    treatment_worth: float
    members: int  # of the networks' weights
    structure: Structure | None = None
    starts: dict[str, Gaussian] = field(default_factory=dict)  # of the guide's correlated parts
    dims: list[int] | None = None  # of the blocks, if they are not to be as small as can be
    treatment_network: bool = False  # whether one adds to the treatment's scores
    decoder_width: int = 32
    treatment_width: int = 8
    own_units: bool = True  # whether the user's likelihoods are called in their columns' units
    hidden: Measurement | None = None

    @property
    def direct_inputs(self) -> Inputs:
        """Those that the encoders read. Proxies act only through their factors."""
        return self.inputs.without(self.hidden.columns.tolist()) if self.hidden else self.inputs
