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

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from torch import Tensor


class Category(NamedTuple):
    """A column of labels, as an extension receives it."""

    codes: Tensor  # per row: its level, from 0; or `size` if it is missing
    size: int

    def pick(self, values: Tensor) -> Tensor:
        """From one value per level, each row's own. A missing level has 0."""
        return values[self.codes.clamp_max(self.size - 1)] * (self.codes < self.size)


class Extension:
    """A part of the outcome. If it reads `t`, it is a part of the effect.

    `columns` maps arguments to the columns whose names are not valid in Python.
    """

    causal = True

    def __init__(self, function: Callable[..., Tensor], columns: Mapping[str, Hashable] = {}):
        names = list(inspect.signature(function).parameters)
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

    >>> import pyro
    >>> import pyro.distributions as dist
    >>> Bias(lambda t: t * pyro.sample("hidden_confounding", dist.Normal(0.0, 0.5))).causal
    False
    """

    causal = False


def listed(given: Any) -> list[Extension]:
    """The setting `extensions`, in which a plain function stands for an `Extension` of it."""
    parts = [given] if callable(given) else list(given or ())
    for part in parts:
        if not callable(part):
            raise TypeError(f"An extension is a function of columns, not {part!r}.")
    return [part if isinstance(part, Extension) else Extension(part) for part in parts]
