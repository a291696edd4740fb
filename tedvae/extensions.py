"""Terms of the user's own, with sample sites of their own, that add to the outcome's location.

An extension is a function whose arguments name columns. `t` is the treatment: the arm's number,
counted from the control, or the dose. It returns one number per row, in the outcome's units.

>>> import pyro
>>> import pyro.distributions as dist
>>> def by_school(school):
...     spread = pyro.sample("school_sd", dist.HalfNormal(5.0))
...     with pyro.plate("schools", school.size):
...         return school.pick(pyro.sample("school_effect", dist.Normal(0.0, spread)))
>>> Extension(by_school).columns
('school',)
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

__all__ = ["Bias", "Category", "Extension"]


class Category(NamedTuple):
    """A column of labels, as an extension receives it.

    Attributes:
        codes: Each row's level, from 0; or `size` if it is missing.
        size: The number of levels.

    Examples:
        >>> def by_region(region):
        ...     prior = dist.Normal(0.0, 1.0).expand([region.size]).to_event(1)
        ...     return region.pick(pyro.sample("region_effect", prior))
        >>> model = TEDVAE(extensions=[by_region])
    """

    codes: Tensor
    size: int

    def pick(self, values: Tensor) -> Tensor:
        """From one value per level, each row's own. A missing level has 0.

        Args:
            values: A vector of length `size`.

        Examples:
            >>> Category(torch.tensor([1, 0, 2]), size=2).pick(torch.tensor([5.0, 7.0]))
            tensor([7., 5., 0.])
        """
        return values[self.codes.clamp_max(self.size - 1)] * (self.codes < self.size)


class Extension:
    """A part of the outcome. If it reads `t`, it is a part of the effect.

    Args:
        function: Its arguments name columns, and it returns one number per row.
        columns: Maps arguments to the columns whose names are not valid in Python.

    Examples:
        >>> def by_income(income):
        ...     return income * pyro.sample("slope", dist.Normal(0.0, 1.0))
        >>> model = TEDVAE(extensions=[Extension(by_income, {"income": "Income (USD)"})])
    """

    causal = True

    def __init__(self, function: Callable[..., Tensor], columns: Mapping[str, Hashable] = {}):
        names = list(inspect.signature(function, annotation_format=Format.STRING).parameters)
        self.function, self.reads_t = function, "t" in names
        self.reads = {name: columns.get(name, name) for name in names if name != "t"}

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return tuple(self.reads.values())

    def __call__(self, t: Tensor, columns: Mapping[Hashable, Any]) -> Tensor:
        given = {name: columns[column] for name, column in self.reads.items()}
        return self.function(**given, **{"t": t} if self.reads_t else {})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self.function, '__name__', 'function')})"


class Bias(Extension):
    """A part of the observed outcome that goes with the treatment, but is not caused by it.

    Checks include it. `cate` and `ate` leave it out, and widen by its uncertainty.

    Args:
        function: As for `Extension`.
        columns: As for `Extension`.

    Examples:
        >>> hidden = Bias(lambda t: t * pyro.sample("hidden_confounding", dist.Normal(0.0, 0.5)))
        >>> model = TEDVAE(extensions=[hidden])
    """

    causal = False


def listed(given: Any) -> list[Extension]:
    """The setting `extensions`, in which a plain function stands for an `Extension` of it."""
    parts = [given] if callable(given) else list(given or ())
    for part in parts:
        if not callable(part):
            raise TypeError(f"An extension is a function of columns, not {part!r}.")
    return [part if isinstance(part, Extension) else Extension(part) for part in parts]
