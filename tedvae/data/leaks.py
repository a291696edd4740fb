"""Refuse covariates that give the outcome or the treatment away.

A covariate may explain nearly all of the variance and still be a fair baseline. So a leak is a
fit that is exact but for rounding.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import Tensor

from tedvae.data.cells import DataError, listed
from tedvae.data.columns import Column

MOST_ROWS = 3000
MOST_LEVELS = 100  # of one category, in a combination
LEAST_EVIDENCE = 5  # rows; fewer can agree by chance
PRECISION = 1e-6  # of numbers that have been in single precision, or printed to six digits
COARSEST_ROUNDING = 1 / 30  # standard deviations; a wider step is how the thing is counted


class Variable(NamedTuple):
    owner: Column
    values: np.ndarray  # NaN where missing
    error: float = 0.0  # the variance that rounding may have added


def refuse_leak(x: Tensor, columns: list[Column], target: Tensor, own: Column, role: str) -> None:
    """`x` is (rows, columns), with NaN where missing. `own` is the column of the `target`."""
    seen = (~target.isnan()).nonzero()[:, 0]
    order = torch.randperm(len(seen), generator=torch.Generator().manual_seed(0))
    seen = seen[order[:MOST_ROWS]]
    y = target[seen].double().numpy()
    if not columns or not _varies(y):
        return
    pairs = list(zip(columns, x[seen].double().numpy().T, strict=True))
    response = _variable(own, y)
    amounts = [_variable(c, values) for c, values in pairs if c.levels <= 2]
    found = [v.owner for v in amounts if _is_copy(v, response)]
    found += [c for c, values in pairs if c.levels > 2 and _decides(values, y)]
    design = amounts + [v for c, values in pairs if c.levels > 2 for v in _indicators(c, values)]
    missing = np.array([np.isnan(v.values).mean() for v in design])
    for usable in {tuple(np.flatnonzero(missing <= most)): 0 for most in (0, 0.1, 0.6)}:
        found = found or _combination([design[k] for k in usable], response)
    if found:
        names = list(dict.fromkeys(c.name for c in found))
        raise DataError(
            f"The {role} {own.name!r} can be computed exactly from the covariates "
            f"{listed(names, 12)}. Remove the ones that repeat it or were measured after the "
            "treatment. To keep one that came before, declare its role with roles=."
        )


def _varies(y: np.ndarray) -> bool:
    return len(y) >= 20 and (y != np.median(y)).sum() >= LEAST_EVIDENCE


def _variable(column: Column, values: np.ndarray) -> Variable:
    seen = values[~np.isnan(values)]
    if column.levels or len(seen) < 2:
        return Variable(column, values)
    user = column.to_user(seen)
    slack = 2e-7 * np.abs(seen) * column.scale + 1e-14 * np.abs(user)
    steps = (10.0**-digits for digits in range(9))
    step = next((s for s in steps if (np.abs(user - (user / s).round() * s) <= slack).all()), 0)
    step = step / column.scale if step / column.scale < COARSEST_ROUNDING * seen.std() else 0
    size = np.square(np.abs(seen) + abs(column.centre / column.scale) / 10).mean()
    return Variable(column, values, step**2 / 12 + PRECISION**2 * size)


def _indicators(column: Column, codes: np.ndarray) -> list[Variable]:
    """A rare level gets none, as it would only fit its own few rows."""
    counts = pd.Series(codes).value_counts().iloc[:MOST_LEVELS]
    common = counts.index[counts >= LEAST_EVIDENCE]
    return [Variable(column, np.where(np.isnan(codes), np.nan, codes == k)) for k in common]


def _decides(codes: np.ndarray, y: np.ndarray) -> bool:
    """Whether the target is the same throughout each level, in levels large enough to tell."""
    levels = pd.Series(y).groupby(codes).agg(["min", "max", "size"])
    if (levels["min"] != levels["max"]).any():
        return False
    return _varies(np.repeat(levels["min"].to_numpy(), levels["size"].to_numpy() - 1))


def _is_copy(x: Variable, target: Variable) -> bool:
    """Whether it puts the rows in the target's order without exception, whatever its units."""
    seen = ~np.isnan(x.values)
    values, y = x.values[seen], target.values[seen]
    if not _varies(y) or np.ptp(values) == 0:
        return False
    agreement = np.corrcoef(rankdata(values), rankdata(y))[0, 1]
    if agreement**2 < 0.99:
        return False
    order = np.lexsort((y, values * np.sign(agreement)))
    # Rows far apart keep their order under a little noise too. That shows as scatter about a line.
    residual = (y - np.polynomial.Polynomial.fit(values, y, 1)(values))[order]
    scatter = residual.var() < min(1e-3 * y.var(), np.square(np.diff(residual)).mean())
    return ((np.diff(y[order]) >= 0).all() and not scatter) or bool(_combination([x], target))


def _combination(design: list[Variable], target: Variable) -> list[Column]:
    """The columns of which the target is a weighted sum, if it is one."""
    table = np.array([v.values for v in (*design, target)])
    table = table[:, ~np.isnan(table).any(0)]
    spare = table.shape[1] - len(table)
    if not design or spare < 14 or not _varies(table[-1]):
        return []
    sd = table.std(1).clip(1e-30)
    z = (table - table.mean(1, keepdims=True)) / sd[:, None]
    gram = z @ z.T / z.shape[1]
    weights = np.linalg.solve(gram[:-1, :-1] + 1e-10 * np.eye(len(design)), gram[:-1, -1])
    left = np.square(z[-1] - weights @ z[:-1]).sum() / spare
    errors = np.array([v.error for v in (*design, target)]) / sd**2 * np.append(weights, 1) ** 2
    # A step far wider than what is left was not rounded to: that column is exact.
    if left > 2 * errors[errors < 3 * left].sum() + PRECISION**2:
        return []
    used = np.flatnonzero(np.abs(weights) > max(10 * left**0.5, 1e-3))
    # Enough traits of a few clusters, or of a few repeated rows, add up to anything.
    traits = len(used) > 2 and any(not design[k].owner.levels for k in used)
    if traits and np.unique(table[used], axis=1).shape[1] <= len(used) + 1:
        return []
    owners = [design[k].owner for k in used]
    # One category alone is judged level by level, where its rare levels count for little.
    alone = len({c.name for c in owners}) == 1 and owners[0].levels > 2
    return [] if alone else owners
