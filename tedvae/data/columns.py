"""One column's way from the user's values to the model's numbers, and back."""

from __future__ import annotations

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from tedvae import likelihoods
from tedvae.data import cells
from tedvae.data.cells import DataError, listed
from tedvae.data.inputs import robust_moments
from tedvae.likelihoods import Likelihood

MOST_CATEGORIES = 10_000
KEPT_CATEGORIES = 300  # rarer ones share one code
OTHER = "(other)"
COVARIATE_RANGE = 30.0  # standard deviations


class Useless(Exception):
    """A covariate that is left out. The message says why."""


@dataclass
class Quantity:
    """Numbers or dates. The model sees (value - centre) / scale."""

    name: Any
    likelihood: Likelihood
    centre: float = 0.0
    scale: float = 1.0
    resolution: float = 0.0  # the smallest gap between two values
    whole: bool = False
    dates: bool = False
    gaps: bool = False
    durations: bool = False  # in days
    unit: str = ""  # written beside each number, as in "70.2 kg"

    optional = False

    @property
    def read_as(self) -> str:
        if self.dates or self.durations:
            return "date" if self.dates else "duration"
        return "whole number" if self.whole else "number"

    @property
    def levels(self) -> int:
        return 2 * isinstance(self.likelihood, likelihoods.Bernoulli)

    @classmethod
    def learn(
        cls, name: Any, values: np.ndarray, likelihood: Likelihood | None, robust: bool = False
    ) -> Quantity:
        seen = values[~np.isnan(values)]
        levels = np.unique(seen)
        if likelihood is None:
            likelihood = likelihoods.Bernoulli() if len(levels) == 2 else likelihoods.Normal()
        try:
            likelihood = likelihood.adapt(seen)
        except ValueError as error:
            raise _unsupported(name, likelihood, str(error), seen) from error
        centre, scale = 0.0, 1.0
        if isinstance(likelihood, likelihoods.Bernoulli) and len(levels) == 2:
            centre, scale = levels[0], levels[1] - levels[0]
        elif likelihood.units == "standardised" and robust:
            centre, scale = map(float, robust_moments(torch.tensor(seen)))
        elif likelihood.units == "standardised":
            centre, scale = seen.mean(), seen.std()
        elif likelihood.units == "scaled":
            scale = np.abs(seen).mean()
        whole, gaps = not (levels % 1).any(), len(seen) < len(values)
        resolution = float(np.diff(levels).min())
        column = cls(name, likelihood, float(centre), float(scale), resolution, whole, gaps=gaps)
        column.check(seen)
        return column

    def check(self, values: np.ndarray) -> None:
        values = values[~np.isnan(values)]
        scaled = torch.tensor(self.to_model(values), dtype=torch.float32)
        outside = values[~self.likelihood.admits(scaled).numpy()]
        if len(outside):
            reason = (
                f"{len(outside)} values, such as {listed(np.unique(outside)[:3])}, are impossible"
            )
            raise _unsupported(self.name, self.likelihood, reason, values)

    def to_model(self, values: Any) -> Any:
        return (values - self.centre) / self.scale

    def to_user(self, values: Any) -> Any:
        return values * self.scale + self.centre

    def read(self, column: pd.Series) -> np.ndarray:
        return cells.days(column) if self.dates else cells.numbers(column)

    def encode(self, column: pd.Series) -> np.ndarray:
        return self.to_model(self.read(column))

    def decode(self, values: np.ndarray, observed: bool = False) -> np.ndarray:
        """Observed values are rounded, to undo single precision."""
        values = self.to_user(values.astype(float))
        if observed:
            values = values.round(0 if self.whole else 6 - int(np.log10(self.scale) // 1 + 1))
        if self.dates:
            return (values * 86400).round().astype("datetime64[s]")
        return values


@dataclass
class Labels:
    """Categories, coded by position. `rare` ones share the last code."""

    name: Any
    likelihood: Likelihood
    labels: list[Any]
    rare: list[str] = field(default_factory=list)
    match_case: bool = False
    gaps: bool = False
    optional: bool = False  # the cluster: later tables may lack it, or hold new ones

    centre, scale, resolution, whole, read_as = 0.0, 1.0, 1.0, True, "category"

    @property
    def levels(self) -> int:
        return len(self.labels)

    @classmethod
    def learn(cls, name: Any, counts: dict[Any, int], rows: int, match_case: bool) -> Labels:
        size = len(counts)
        kind = likelihoods.Bernoulli() if size == 2 else likelihoods.Categorical(size)
        return cls(name, kind, list(counts), [], match_case, sum(counts.values()) < rows)

    def codes_of(self, labels: list[Any]) -> np.ndarray:
        """NaN for a blank label, and infinity for an unknown one."""
        known = {cells.key(label): code for code, label in enumerate(self.labels)}
        known |= dict.fromkeys(self.rare, self.levels - 1)
        loose = {} if self.match_case else {key.casefold(): code for key, code in known.items()}
        truths = {cells.truth(label): code for code, label in enumerate(self.labels)}

        def find(label: Any) -> float:
            key = cells.key(label)
            code = known.get(key, loose.get(key.casefold()))
            if code is None and truths.keys() == {0, 1}:
                code = truths.get(cells.truth(label))
            return (np.inf if key else np.nan) if code is None else code

        return np.array([find(label) for label in labels], float)

    def encode(self, column: pd.Series) -> np.ndarray:
        codes, labels = cells.distinct(column)
        return np.append(self.codes_of(labels), np.nan)[codes]

    def decode(self, values: np.ndarray, observed: bool = False) -> np.ndarray:
        known = np.isfinite(values)
        labels = pd.Series(self.labels if known.all() else [*self.labels, None]).to_numpy()
        return labels[np.where(known, values, -1).astype(int)]

    def to_user(self, values: Any) -> Any:
        return values


Column = Quantity | Labels


def count_labels(column: pd.Series, letter_case: str | None) -> dict[Any, int]:
    """Rows per label, in the categories' own order or else sorted."""
    codes, labels = cells.distinct(column)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    plain = all(cells.truth(label) is not None for label in labels if label != "")
    sizes = np.bincount(codes[codes >= 0], minlength=len(labels))
    groups: dict[str, Counter] = {}
    for label, size in zip(labels, sizes.tolist(), strict=True):
        key = cells.key(label)
        if key:
            exact = letter_case == "keep" or (declared and letter_case is None and not plain)
            groups.setdefault(key if exact else key.casefold(), Counter())[label] += size
    order = sorted(groups, key=lambda key: (key.casefold(), key))
    if declared:
        rank = {cells.plain(label): number for number, label in enumerate(column.cat.categories)}
        order.sort(key=lambda key: rank[next(iter(groups[key]))])
    clashes = [group for group in groups.values() if len(set(map(cells.key, group))) > 1]
    if clashes and letter_case is None and not plain and len(groups) <= len(column) / 2:
        raise DataError(
            f"Column {column.name!r} has labels that differ only in letter case: "
            f"{listed(clashes[0])}. Pass letter_case='ignore' if they mean the same, or 'keep' "
            "if they do not (--letter-case)."
        )
    return {groups[key].most_common(1)[0][0]: groups[key].total() for key in order}


def learn_covariate(
    column: pd.Series, likelihood: Likelihood | None, letter_case: str | None
) -> Column:
    kind = cells.kind_of(column)
    binary = isinstance(likelihood, likelihoods.Bernoulli) and column.nunique() <= 2
    if kind == "label" and not (binary or isinstance(likelihood, likelihoods.Categorical | None)):
        raise DataError(f"Column {column.name!r} holds labels, so {likelihood} does not fit it.")
    if kind == "label" or isinstance(likelihood, likelihoods.Categorical):
        return _learn_category(column, letter_case)
    values = cells.days(column) if kind == "date" else cells.numbers(column)
    seen = values[~np.isnan(values)]
    if len(seen) == 0:
        raise Useless("empty")
    if seen.min() == seen.max():
        if len(seen) == len(values):
            raise Useless("constant")
        # A tick or a blank: all that it says is whether it is there.
        return Quantity(
            column.name, likelihoods.Normal(), float(seen[0]), dates=kind == "date", gaps=True
        )
    if kind == "number" and likelihood is None and cells.is_identifier(column.name, seen):
        raise Useless("an identifier or a row counter")
    quantity = Quantity.learn(column.name, values, likelihood, robust=True)
    quantity.dates = kind == "date"
    return quantity


def _learn_category(column: pd.Series, letter_case: str | None) -> Labels:
    counts = count_labels(column, letter_case)
    filled = sum(counts.values())
    if len(counts) == 0 or (len(counts) == 1 and filled == len(column)):
        raise Useless("constant" if counts else "empty")
    wordy = np.mean([str(label).count(" ") for label in counts]) >= 5
    if len(counts) > max(filled / 2, 15) or (wordy and len(counts) > 100):
        raise Useless("an identifier or free text")
    if len(counts) > MOST_CATEGORIES:
        raise DataError(
            f"Column {column.name!r} has {len(counts):,} categories; the limit is "
            f"{MOST_CATEGORIES:,}. Group them, or leave it out of the covariates."
        )
    common = sorted(counts, key=lambda label: -counts[label])[:KEPT_CATEGORIES]
    kept = {label for label in common if counts[label] >= 3 or len(counts) <= 20}
    rare = [cells.key(label) for label in counts if label not in kept]
    counts = {label: size for label, size in counts.items() if label in kept}
    if rare or len(counts) == 1:
        counts[OTHER] = filled - sum(counts.values())
    if len(counts) == 1:
        raise Useless("an identifier or free text")
    keys = [cells.key(label).casefold() for label in counts]
    labels = Labels.learn(column.name, counts, len(column), len(set(keys)) < len(keys))
    labels.rare = rare
    return labels


def learn_outcome(
    column: pd.Series, likelihood: Likelihood | None, letter_case: str | None
) -> Column:
    name, kind = column.name, cells.kind_of(column)
    if kind == "date":
        raise DataError(f"The outcome {name!r} holds dates. Give it a number, such as a duration.")
    if kind == "label":
        counts = count_labels(column, letter_case)
        plain = {cells.truth(label) for label in counts} == {0, 1}
        if plain or not all(isinstance(label, int | float) for label in counts):
            return _learn_labelled_outcome(column, counts, plain, likelihood)
        if getattr(column.dtype, "ordered", False) and len(counts) > 2:
            likelihood = likelihood or likelihoods.Ordinal()
    values = cells.numbers(column)
    _require_variation(name, np.unique(values[~np.isnan(values)]))
    if isinstance(likelihood, likelihoods.Categorical):
        raise DataError(
            f"Unordered categories of {name!r} have no mean. Try likelihoods.Ordinal()."
        )
    return Quantity.learn(name, values, likelihood)


def _learn_labelled_outcome(
    column: pd.Series, counts: dict[Any, int], plain: bool, likelihood: Likelihood | None
) -> Labels:
    _require_variation(column.name, list(counts))
    if plain:
        counts = {next(label for label in counts if cells.truth(label) == k): 1 for k in (0, 1)}
    elif not getattr(column.dtype, "ordered", False):
        raise DataError(
            f"The outcome {column.name!r} has labels {listed(counts)}, whose order is unclear. "
            "Code it as numbers or as no/yes, or make it an ordered categorical."
        )
    default = likelihoods.Bernoulli() if len(counts) == 2 else likelihoods.Ordinal()
    if likelihood is not None and not isinstance(likelihood, type(default)):
        raise DataError(f"The outcome {column.name!r} holds labels. Use {default}, or numbers.")
    return Labels(column.name, default.adapt(np.arange(len(counts), dtype=float)), list(counts))


def _require_variation(name: Any, levels: Any) -> None:
    if len(levels) < 2:
        state = f"is always {listed(levels)}" if len(levels) else "is empty"
        raise DataError(
            f"The outcome {name!r} {state}, so no effect can show. Choose another column."
        )


def absurd(column: pd.Series) -> np.ndarray:
    """The very few outcomes, if any, so far out that they would decide every mean alone."""
    values = cells.numbers(column) if cells.kind_of(column) == "number" else np.zeros(len(column))
    seen = values[~np.isnan(values)]
    if len(np.unique(seen)) < 20:
        return np.zeros(len(values), bool)
    centre, scale = map(float, robust_moments(torch.tensor(seen)))
    squares = np.nan_to_num((values - centre) / scale) ** 2
    far = squares > 50**2
    far &= far.sum() <= 1 + len(seen) // 2000 and squares[far].sum() > 0.8 * squares.sum()
    if far.any():
        warnings.warn(
            f"The outcome {column.name!r} is {listed(values[far])} at rows "
            f"{listed(column.index[far])}, over 50 standard deviations from the rest, and is "
            "treated as missing there. To keep such values, pass a likelihood.",
            stacklevel=5,
        )
    return far


def _unsupported(name: Any, likelihood: Likelihood, reason: str, values: np.ndarray) -> DataError:
    if len(np.unique(values)) == 2:
        fitting = "Bernoulli"
    elif values.min() < 0:
        fitting = "Normal"
    elif not (values % 1).any():
        fitting = "NegativeBinomial"
    else:
        fitting = "Hurdle" if values.min() == 0 else "Gamma"
    return DataError(
        f"Column {name!r} does not fit {likelihood}: {reason}. Try likelihoods.{fitting}()."
    )
