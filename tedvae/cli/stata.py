"""Read Stata files, whose columns hold numbers that may also have labels."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import pandas as pd

from tedvae.data.cells import listed

# Whether a column stands for its labels, given its name and the label of each value, or None.
Choice = Callable[[str, list[str | None]], bool]


def all_labelled(name: str, labels: list[str | None]) -> bool:
    return None not in labels


def read(path: Path, used: Collection[Any] | None, use_labels: Choice) -> pd.DataFrame:
    with pd.read_stata(path, convert_categoricals=False, iterator=True) as reader:
        frame, tables = reader.read(), reader.value_labels()
        # pandas offers no public way from a column to its table of labels.
        chosen = dict(zip(frame.columns, reader._lbllist, strict=True))
    for name in frame.columns:
        table = tables.get(chosen[name])
        if not table or frame[name].dtype.kind not in "iuf":
            continue
        repeats = Counter(table.values())
        table = {k: text if repeats[text] == 1 else f"{text} ({k})" for k, text in table.items()}
        values = sorted(frame[name].dropna().unique().tolist())
        labels = [table.get(value) for value in values]
        if use_labels(name, labels):
            shown = {value: table.get(value, value) for value in values}
            frame[name] = pd.Categorical(frame[name].map(shown), list(shown.values()), ordered=True)
        elif any(labels) and None in labels and (used is None or name in used):
            codes = listed(f"{value:.15g} = {table[value]}" for value in values if value in table)
            warnings.warn(
                f"Column {name!r} is read as numbers, and so are its labelled values {codes}. "
                "If those mean missing, recode them first (mvdecode).",
                stacklevel=2,
            )
    return frame
