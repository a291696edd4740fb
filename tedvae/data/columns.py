"""One column's way from the user's values to the model's numbers, and back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from tedvae import likelihoods
from tedvae.data import cells, notation
from tedvae.data.cells import DataError, listed
from tedvae.data.inputs import robust_moments
from tedvae.likelihoods import Likelihood


@dataclass
class Quantity:
    """Numbers, dates or durations. The model sees (value - centre) / scale."""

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
    optional: bool = False  # only rows with an outcome need it

    @property
    def read_as(self) -> str:
        if self.dates or self.durations:
            return "date" if self.dates else "duration"
        return "whole number" if self.whole else "number"

    @property
    def note(self) -> str:
        if self.dates or self.durations:
            return "in days since 1970" if self.dates else "in days"
        return self.unit and f"in {self.unit}"

    @property
    def levels(self) -> int:
        return 2 * isinstance(self.likelihood, likelihoods.Bernoulli)

    @classmethod
    def learn(
        cls,
        name: Any,
        values: np.ndarray,
        likelihood: Likelihood | None,
        robust: bool = False,
        columns: Mapping[str, np.ndarray] = {},
        **form: Any,
    ) -> Quantity:
        seen = values[~np.isnan(values)]
        levels = np.unique(seen)
        if likelihood is None:
            likelihood = likelihoods.Bernoulli() if len(levels) == 2 else likelihoods.Normal()
        try:
            likelihood = likelihood.adapt(seen, **columns)
        except ValueError as error:
            raise _unsupported(name, likelihood, str(error), seen) from error
        centre, scale = 0.0, 1.0
        if isinstance(likelihood, likelihoods.Bernoulli) and len(levels) == 2:
            centre, scale = levels[0], levels[1] - levels[0]
        elif likelihood.units == "standardised" and robust:
            centre, scale = map(float, robust_moments(torch.tensor(seen)))
        elif likelihood.units == "standardised":
            centre, scale = _moments(seen)
        elif likelihood.units == "scaled":
            scale = np.abs(seen).mean()
        whole, gaps = not (levels % 1).any(), len(seen) < len(values)
        resolution = float(np.diff(levels).min())
        column = cls(
            name, likelihood, float(centre), float(scale), resolution, whole, gaps=gaps, **form
        )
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
        if self.dates:
            return cells.days(column)
        return cells.durations(column) if self.durations else cells.numbers(column, self.unit)

    def encode(self, column: pd.Series) -> np.ndarray:
        return self.to_model(self.read(column))

    def decode(self, values: np.ndarray, observed: bool = False) -> np.ndarray:
        """Observed values are rounded, to undo single precision."""
        values = self.to_user(values.astype(float))
        if observed:
            # What is held is the distance from the centre, to six digits.
            distance = np.abs(values - self.centre).clip(self.resolution or self.scale)
            digits = 5 - np.floor(np.log10(distance))
            shift = 1 if self.whole else 10 ** digits.clip(0)
            values = (values * shift).round() / shift + 0.0  # never -0.0
        if self.dates:
            return (values * 86400).round().astype("datetime64[s]")
        return values


@dataclass
class Labels:
    """Categories, coded by position. The labels with keys in `rare` share the last code."""

    name: Any
    likelihood: Likelihood
    labels: list[Any]
    rare: list[str] = field(default_factory=list)
    match_case: bool = False
    gaps: bool = False
    optional: bool = False  # later tables may lack it: the cluster, or a carried column

    centre, scale, resolution, whole, read_as = 0.0, 1.0, 1.0, True, "category"

    @property
    def note(self) -> str:
        if self.optional:
            return "the cluster, adjusted for because the treatment varies within it"
        return f"{len(self.rare):,} labels share one level" if self.rare else ""

    @property
    def levels(self) -> int:
        return len(self.labels)

    @classmethod
    def learn(cls, name: Any, counts: dict[Any, int], rows: int) -> Labels:
        size = len(counts)
        kind = likelihoods.Bernoulli() if size == 2 else likelihoods.Categorical(size)
        match_case = len({str(label).casefold() for label in counts}) < size
        return cls(name, kind, list(counts), [], match_case, sum(counts.values()) < rows)

    def codes_of(self, labels: list[Any]) -> np.ndarray:
        """NaN for a blank label, and infinity for an unknown one."""
        exact = {str(label): code for code, label in enumerate(self.labels)}
        folded = {} if self.match_case else {text.casefold(): c for text, c in exact.items()}
        shared = set(self.rare) if self.match_case else {key.casefold() for key in self.rare}
        truths = {cells.truth(label): code for code, label in enumerate(self.labels)}
        # The number 7 is the text "007", unless it could be "7" too. Two texts are never guessed.
        by_key: dict[tuple[str, bool], float] = {}
        for code, label in enumerate(self.labels):
            for asked_as_text in (False,) if isinstance(label, str) else (False, True):
                slot = cells.key(label), asked_as_text
                by_key[slot] = np.inf if slot in by_key else code

        def find(label: Any) -> float:
            text, key = str(label), cells.key(label)
            code: float | None = exact.get(text, folded.get(text.casefold()))
            if code is None:
                code = by_key.get((key, isinstance(label, str)))
            if code is None and (key if self.match_case else key.casefold()) in shared:
                code = self.levels - 1
            if code is None and self.levels == 2 and truths.keys() == {0, 1}:
                code = truths.get(cells.truth(label))
            return (np.inf if key else np.nan) if code is None else code

        return np.array([find(cells.plain(label)) for label in labels], float)

    def encode(self, column: pd.Series) -> np.ndarray:
        codes, labels = cells.distinct(column)
        return np.append(self.codes_of(labels), np.nan)[codes]

    def decode(self, values: np.ndarray, observed: bool = False) -> np.ndarray:
        known = np.isfinite(values)
        gapped = np.array([*self.labels, None], object)  # NaN would turn whole numbers to floats
        labels = pd.Series(self.labels).to_numpy() if known.all() else gapped
        return labels[np.where(known, values, -1).astype(int)]

    def to_user(self, values: Any) -> Any:
        return values


Column = Quantity | Labels


def count_labels(column: pd.Series, letter_case: str | None) -> dict[Any, int]:
    """Rows per label, in the categories' own order or else sorted."""
    codes, labels = cells.distinct(column)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    yes_no = all(
        cells.truth(label) is not None and not notation.PADDED.fullmatch(str(label))
        for label in labels
        if label != ""
    )
    exact = letter_case == "keep" or (declared and letter_case is None and not yes_no)
    sizes = np.bincount(codes[codes >= 0], minlength=len(labels))
    groups: dict[str, Counter] = {}
    for label, size in zip(labels, sizes.tolist(), strict=True):
        if key := cells.key(label) if yes_no else str(label):
            groups.setdefault(key if exact else key.casefold(), Counter())[label] += size
    order = sorted(groups, key=lambda key: (key.casefold(), key))
    if declared:
        rank = {cells.plain(label): number for number, label in enumerate(column.cat.categories)}
        order.sort(key=lambda key: rank[next(iter(groups[key]))])
    clashes = [group for group in groups.values() if len(set(map(str, group))) > 1]
    if clashes and letter_case is None and not yes_no:
        raise DataError(
            f"Column {column.name!r} has labels that differ only in letter case: "
            f"{listed(clashes[0])}. Pass letter_case='ignore' if they mean the same, or 'keep' "
            "if they do not (--letter-case)."
        )
    return {groups[key].most_common(1)[0][0]: groups[key].total() for key in order}


def read_quantity(column: pd.Series, kind: str) -> tuple[np.ndarray, dict[str, Any]]:
    """A column's numbers, and the fields with which a `Quantity` reads later tables alike."""
    timed: dict[str, Any] = {"dates": kind == "date", "durations": kind == "duration"}
    form: dict[str, Any] = timed | {"unit": "" if any(timed.values()) else cells.unit_of(column)}
    return Quantity(column.name, likelihoods.Normal(), **form).read(column), form


def _moments(values: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation, finite however large the values."""
    size = 2.0 ** np.floor(np.log2(np.abs(values).max()))
    mean, sd = (values / size).mean() * size, (values / size).std() * size
    # Centred on a mean that a few huge values set, the rest would be lost to single precision.
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    return (median if abs(mean - median) > 10 * (high - low) > 0 else mean), sd


def _unsupported(name: Any, likelihood: Likelihood, reason: str, values: np.ndarray) -> DataError:
    if likelihood.columns:
        return DataError(f"Column {name!r} does not fit {likelihood}: {reason}.")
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
