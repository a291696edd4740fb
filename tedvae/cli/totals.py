"""Refuse the rows of totals that spreadsheets add to a table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tedvae.data.cells import DataError

TOTAL = (
    r"(?:.+ |sub-?)?total(?:s|e|es)?(?: .+)?:?|(?:sum|summe|somme|suma|gesamt|totaal|合計|合计):?"
)
MEAN = r"(?:mean|average|avg|mittelwert|moyenne):?"


class Totals:
    """Watches a file's chunks for a row that sums up the others.

    A word alone proves little: "total" is also a kind of surgery, and "average" a rating. So the
    word must be unique in its column, and the row's numbers or its place must agree.
    """

    def __init__(self, path: Path):
        self.path = path
        self.above: Any = 0.0  # by column: the sum, the cells filled and the cells not zero
        self.first: tuple[pd.Series, np.ndarray, bool] | None = None

    def check(self, written: pd.DataFrame, values: pd.DataFrame) -> None:
        if written.empty or values.empty:
            return
        cells = np.column_stack([_numbers(values[name]) for name in values])
        totals, means = _labelled(written, TOTAL), _labelled(written, MEAN)
        filled, sums, averages = np.zeros((3, len(cells)), int)
        sure, before = np.zeros(len(cells), int), self.above + np.zeros((3, cells.shape[1]))
        for number, column in enumerate(cells.T):
            parts = np.stack([np.nan_to_num(column), ~np.isnan(column), np.nan_to_num(column) != 0])
            total, count, terms = before[:, [number]] + parts.cumsum(1) - parts
            before[:, number] += parts.sum(1)
            adds_up = _close(column, total)
            filled += ~np.isnan(column)
            sums += adds_up & (terms >= 2)
            sure += adds_up & (terms >= 10)
            averages += _close(column, total / count.clip(1)) & (terms >= 10)
        self.above = before

        present = written.notna().sum(axis=1).to_numpy()
        last = np.arange(len(cells)) == len(cells) - 1
        sparse = present < present.max()
        found = (
            (totals & ((sums > 0) | (last & (len(cells) >= 30 or sparse))))
            | (means & (averages > 0) & (2 * averages >= filled))
            | ((sure >= np.minimum(2, present)) & (2 * sure >= filled))
        )
        if found.any():
            raise self._refusal(written.iloc[found.argmax()])
        self.first = self.first or (written.iloc[0], cells[0], bool(totals[0]))

    def finish(self) -> None:
        """A total at the top can only be told once all the rows below it are known."""
        if self.first:
            row, cells, labelled = self.first
            sums = (_close(cells, self.above[0] - cells) & (self.above[2] > 10)).sum()
            if sums >= (1 if labelled else max(2, np.isfinite(cells).sum() / 2)):
                raise self._refusal(row)

    def _refusal(self, row: pd.Series) -> DataError:
        line = ", ".join(map(str, row.dropna().iloc[:6]))
        return DataError(
            f"Row {row.name} below the header of {self.path} ({line}) sums up other rows, and "
            "would be read as one of them. Delete that line, and any subtotals."
        )


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "mM":
        return np.full(len(column), np.nan)
    if column.dtype.kind == "O":  # parsing is slow, and labels repeat
        codes, labels = column.factorize(use_na_sentinel=False)
        column = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce").take(codes)
    numbers = column.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _close(cells: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """With room for the rounding of what a spreadsheet shows."""
    return (np.abs(cells - expected) <= 1e-3 * np.abs(expected)) & (cells != 0)


def _labelled(written: pd.DataFrame, pattern: str) -> np.ndarray:
    """Rows that begin with such a word, which its column holds nowhere else."""
    found, begun = np.zeros((2, len(written)), bool)
    for name in written:
        text = written[name].astype("string").str.strip()
        match = text.str.fullmatch(f"(?:{pattern})", case=False).to_numpy(bool, na_value=False)
        if match.sum() == 1:
            found |= match & ~begun
        begun |= text.notna().to_numpy()
        if begun.all():
            break
    return found
