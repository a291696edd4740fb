"""Names and numbers as a reader would say them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tedvae.results import number

NBSP = "\N{NO-BREAK SPACE}"


def quoted(name: Any) -> str:
    """Quotation marks keep a column called "any" or "got" apart from the sentence around it."""
    return f"“{name}”"


def label(value: Any) -> str:
    """An arm, a dose or a level."""
    if isinstance(value, float | np.floating):
        return "missing" if np.isnan(value) else f"{value + 0.0:,.10g}"
    return "missing" if pd.isna(value) is True else str(value)


def joined(names: Iterable[Any], most: int = 40) -> str:
    texts = [quoted(name) for name in names]
    if len(texts) > most:
        texts[most:] = [f"{len(texts) - most:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def p_value(value: float) -> str:
    return f"p{NBSP}<{NBSP}0.001" if value < 0.001 else f"p{NBSP}={NBSP}{value:.2g}"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{float(f'{100 * share:.2g}'):g}%"


class Scale(NamedTuple):
    """How to write numbers that are compared: all to the same place."""

    decimals: int
    factor: float = 1.0
    suffix: str = ""

    @classmethod
    def of(cls, spreads: Any, factor: float = 1.0, suffix: str = "") -> Scale:
        """To two digits of the typical one of `spreads`, since further digits are noise."""
        sizes = np.abs(np.ravel(np.asarray(spreads, float))) * factor
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        digits = 1 - np.floor(np.log10(np.median(sizes))) if len(sizes) else 2
        return cls(max(int(digits), 0), factor, suffix)

    def __call__(self, value: float) -> str:
        if pd.isna(value):
            return ""
        value *= self.factor
        usual = self.decimals <= 8 and abs(value) < 1e15
        text = f"{value:z,.{self.decimals}f}" if usual else number(value)
        return text.replace("-", "\N{MINUS SIGN}") + self.suffix

    def range(self, lower: float, upper: float) -> str:
        return "" if pd.isna(lower) else f"{self(lower)} to{NBSP}{self(upper)}"

    def with_range(self, found: Any) -> list[str]:
        """Two cells, for anything with `mean`, `lower` and `upper`, such as a table's tuples."""
        return [self(found.mean) or "none", self.range(found.lower, found.upper)]
