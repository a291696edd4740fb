"""The weights of a format 1 model: one flat vector per member, read in the order of its layout."""

from typing import NamedTuple

from torch import Tensor

State = dict[str, Tensor]  # its tensors, by their paths


class Normals(NamedTuple):
    """The members' weights: `start` plus a root times normals of this `mean` and `sd`."""

    start: Tensor
    mean: Tensor
    sd: Tensor

    def shaped(self, *shape: int) -> Normals:
        """(members, *shape)."""
        return Normals(*(part.unflatten(1, shape) for part in self))


class Stream:
    """Regressions come first, then networks, then the constants of each arm."""

    def __init__(self, old: State):
        start = old["weight_posterior.start"]
        shift = old.get("weight_posterior.shift", start)  # point weights have neither
        log_sd = old.get("weight_posterior.log_scale", start)
        self.rest = Normals(start[:, 0], shift[:, 0], log_sd[:, 0].exp())

    def take(self, count: int, stride: float = 1.0) -> Normals:
        start, mean, sd = (part[:, :count] for part in self.rest)
        self.rest = Normals(*(part[:, count:] for part in self.rest))
        return Normals(start, stride * mean, sd)
