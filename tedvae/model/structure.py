"""What the search hands to the model: plain arrays, which a saved fit holds as they are."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from tedvae.model.features import Basis, Levels, Sources


class Regression(NamedTuple):
    """Outputs that are sums of features. Weight i adds `pattern[i]` times feature `feature[i]`."""

    basis: Basis
    centre: Tensor  # (features, 1): each one's mean over the training rows
    fixed: Tensor  # (outputs, features): coefficients that are not inferred
    feature: Tensor
    pattern: Tensor  # (weights, outputs): the prior's scale for a standard normal weight
    # The first len(variation) weights shape the effects. This quadratic form of them is the
    # variance of the effects between the training rows.
    variation: Tensor
    levels: list[Levels]  # their numbers, (1, outputs), are the prior scale of a level's weight

    @property
    def unresolved(self) -> Tensor:
        """The scale of each effect's unresolved part: that of a weight that reads no feature."""
        return self.variation.diagonal()[~self.pattern[: len(self.variation)].any(1)].sqrt()


class Gaussian(NamedTuple):
    """A normal likelihood of weights, in the form that gives their posterior at any scale s.

    Effect weights are `rotation` times independent normals with precision 1 + s² `precision` and
    mean s `pull` over that. The others are `mean`, less `coupling` times s times those normals,
    plus `root` times standard normal noise.
    """

    rotation: Tensor
    precision: Tensor
    pull: Tensor
    coupling: Tensor
    mean: Tensor
    root: Tensor  # upper triangular


class Blocks(NamedTuple):
    """The factors of z_t, z_c and z_y, as linear maps of the versions of the sources."""

    loadings: Tensor  # (factors, versions + 1); the last column is the intercept
    block: Tensor  # 0, 1 or 2 for z_t, z_c or z_y
    source: Tensor  # the input or common factor that each factor is
    error: Tensor  # the standard deviation of each, given its proxies


class Structure(NamedTuple):
    sources: Sources
    links: Tensor  # (2, inputs): the probability of a link to the treatment, and to the outcome
    blocks: Blocks
    homes: Tensor  # the blocks that hold the treatment's scores and the outcome's; -1 for none
    treatment: Regression | None
    outcome: Regression
    noise: Regression | None  # of the log scale of a normal outcome, if that differs by row
    leaks: Tensor  # rows of the versions: propensities that read the likely instruments too
    missed: Tensor  # (2, effects or none): the mean and the sd of the site "missed_confounding"


def map_tensors(function: Any, tree: Any) -> Any:
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, list | tuple):
        parts = [map_tensors(function, part) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else parts
    return tree


class Fixed(nn.Module):
    """Moves nested tuples of tensors between devices with the module that holds them."""

    def __init__(self, value: Any):
        super().__init__()
        self.value = value

    def _apply(self, function: Any, recurse: bool = True) -> Fixed:
        self.value = map_tensors(function, self.value)
        return self
