"""The chances of the arms, where the design fixed them."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr
from torch import Tensor

from tedvae.data.arms import arm_code
from tedvae.data.cells import DataError, DataWarning, listed
from tedvae.data.columns import Column, Labels
from tedvae.data.rows import Rows
from tedvae.treatments import Known

ROUNDING = 0.011  # by which chances may miss a sum of 1, as three of 0.33 do
MISMATCH = 0.001  # the p-value below which the arms are not those of the stated chances


def column_names(propensity: Any) -> list[str]:
    given = propensity.values() if isinstance(propensity, Mapping) else [propensity]
    return list(dict.fromkeys(value for value in given if isinstance(value, str)))


def learn_known(propensity: Any, treatment: Column, first: int) -> Known:
    """The columns that `propensity` names are in x from the position `first`."""
    if not isinstance(treatment, Labels):
        raise DataError(
            f"propensity= gives the chances of arms, and {treatment.name!r} is a dose. Leave it "
            "out, or fit the doses as arms (treatment_kind='arms')."
        )
    size, names = treatment.levels, column_names(propensity)
    if isinstance(propensity, Mapping):
        given = {arm_code(treatment, arm): value for arm, value in propensity.items()}
    elif size == 2:
        given = {1: propensity}
    elif isinstance(propensity, Real) and abs(float(propensity) * size - 1) <= ROUNDING * size / 2:
        given = dict.fromkeys(range(size), 1 / size)
    else:
        given = {}
    if len(rest := [arm for arm in range(size) if arm not in given]) > 1:
        raise DataError(
            f"propensity= needs the chance of every arm, or of all but one, as a dict with the "
            f"keys {listed(treatment.labels, 20)}. Each value is a number or a column's name."
        )
    for value in given.values():
        if not isinstance(value, str) and not (isinstance(value, Real) and 0 < float(value) < 1):
            raise DataError(
                f"propensity= holds {value!r}. Give a chance strictly between 0 and 1, or the name "
                "of a column."
            )
    values = [given.get(arm, 0.0) for arm in range(size)]
    numbers = tuple(0.0 if isinstance(value, str) else float(value) for value in values)
    places = tuple(first + names.index(value) if value in names else -1 for value in values)
    return Known(numbers, places, rest[0] if rest else -1)


def require_chances(known: Known, x: Tensor, t: Tensor, index: pd.Index) -> None:
    """Refuse rows with a treatment whose chances are missing, 0, 1 or no distribution."""
    stated, treated = known.stated(x), ~t.isnan()
    problems = {
        "are missing": stated.isnan().any(1),
        "are not all strictly between 0 and 1": ((stated <= 0) | (stated >= 1)).any(1),
        "do not add up to 1": (stated.sum(1) - 1).abs() > ROUNDING,
    }
    for problem, found in problems.items():
        if (rows := (found & treated).numpy()).any():
            where = f" at rows {listed(index[rows])}" * known.varies
            raise DataError(
                f"The chances in propensity= {problem}{where}. Every row needs a chance of every "
                "arm; leave out rows that were not randomised."
            )


def with_shares(known: Known, x: Tensor, t: Tensor) -> Known:
    """`known`, with what it learns from the training rows."""
    stated = known.stated(x[~t.isnan()]).double()
    shares = (stated / stated.sum(1, keepdim=True)).mean(0)
    worth = 1 / float((shares.square() / stated).sum(1).mean())  # Kish's
    return replace(known, shares=tuple(shares.tolist()), worth=worth)


def warn_of_mismatch(known: Known, arms: list[Any], rows: Rows, clusters: Tensor | None) -> None:
    """Test each arm's size, and whether its rows have the chances that they should."""
    used = rows.population > 0
    if clusters is not None:
        # A cluster that got one arm may have been one draw, and is counted so.
        by_cluster = pd.Series(rows.t[used].numpy()).groupby(clusters[used].numpy())
        if (by_cluster.transform("nunique") == 1).mean() > 0.9:
            used[used.clone()] = torch.tensor((by_cluster.cumcount() == 0).to_numpy())
    rows, found = rows.take(used), []
    chances, t, weight = known(rows.x).double().numpy(), rows.t.numpy(), rows.weight.numpy()
    for arm, chance in enumerate(chances.T):
        surprise, variance = (t == arm) - chance, chance * (1 - chance)
        slopes = [weight * (chance - chance.mean())] * bool(np.ptp(chance) > 1e-6)
        for counted in [weight, *slopes]:
            gap = abs(counted @ surprise) - np.abs(counted).min() / 2
            found.append((2 * ndtr(-gap / (counted**2 @ variance) ** 0.5), -arm))
    p_value, arm = min(found)
    if (p_value := p_value * len(found) / (2 if len(chances.T) == 2 else 1)) < MISMATCH:
        warnings.warn(
            f"The arms do not match the chances in propensity= (p = {p_value:.1g}): "
            f"{(t == -arm).sum():,} of {len(t):,} units are in arm {arms[-arm]!r}, "
            f"where {chances[:, -arm].sum():,.0f} were expected"
            f"{', or they are not the units with the higher chances' * known.varies}. Check which "
            "arm the chance is of, whether rows were lost after randomisation, and whether whole "
            "groups were assigned (cluster=). Without propensity=, the chances are estimated.",
            DataWarning,
            stacklevel=6,
        )
