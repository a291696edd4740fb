"""Columns that the user declared as noisy measures of hidden factors."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tedvae import likelihoods
from tedvae.data.cells import DataError, listed, nearest
from tedvae.data.columns import Column, Labels, Quantity
from tedvae.data.table import is_name, takes_all
from tedvae.likelihoods import Likelihood

LEAST_PROXIES = 3
MOST_FACTORS = 6
MOST_GRADES = 11  # whole numbers with more values are counts or amounts


def declared_groups(proxies: Any, reliability: Any) -> tuple[dict[Any, list], dict[Any, float]]:
    """The columns by factor, and the stated reliabilities. A plain list has the key None."""
    if proxies is None:
        if reliability is not None:
            raise DataError("reliability= describes proxies. Name them in proxies= too.")
        return {}, {}
    given = proxies if isinstance(proxies, Mapping) else {None: proxies}
    groups = {
        factor: list(dict.fromkeys([own] if is_name(own) else np.asarray(own, object).tolist()))
        for factor, own in given.items()
    }
    if not 0 < len(groups) <= MOST_FACTORS:
        raise DataError(f"proxies= has {len(groups)} factors; give 1 to {MOST_FACTORS}.")
    stated = _stated(reliability, proxy_names(groups))
    for factor, own in groups.items():
        others = proxy_names({name: rest for name, rest in groups.items() if name != factor})
        alone = [name for name in own if name not in others]
        which = "The proxies" if factor is None else f"The proxies of {factor!r}"
        if stated.keys() & alone:
            continue
        if len(own) < LEAST_PROXIES:
            raise DataError(
                f"{which}, {listed(own)}, are too few to tell their noise from the factor: that "
                f"takes {LEAST_PROXIES}. Add more, or state the share of one's variance that is "
                f"not noise, as in reliability={{{own[0] if own else 'test'!r}: 0.8}}."
            )
        if len(alone) < LEAST_PROXIES - 1:
            raise DataError(
                f"{which} measure other factors too, so it cannot be told from those. It needs "
                f"{LEAST_PROXIES - 1} proxies of its own, and has {len(alone)}."
            )
    return groups, stated


def _stated(reliability: Any, names: list) -> dict[Any, float]:
    if isinstance(reliability, Real):
        reliability = dict.fromkeys(names, reliability)
    if not isinstance(reliability, Mapping | pd.Series | None):
        raise DataError(f"reliability= takes a dict such as {{'test': 0.8}}, not {reliability!r}.")
    stated = {} if reliability is None else dict(reliability)
    for name, share in stated.items():
        if name not in names:
            raise DataError(
                f"reliability= names {name!r}, which is no proxy. {nearest(name, names)}"
            )
        if not isinstance(share, Real) or not 0 < float(share) <= 1:
            raise DataError(
                f"The reliability of {name!r} is {share!r}. Give a share above 0, up to 1."
            )
    return {name: float(share) for name, share in stated.items()}


def proxy_names(groups: Mapping[Any, list]) -> list:
    return list(dict.fromkeys(name for own in groups.values() for name in own))


def among(covariates: Any, groups: Mapping[Any, list]) -> Any:
    """The covariates, with any proxies that they leave out."""
    if not groups or takes_all(covariates):
        return covariates
    return [*([covariates] if is_name(covariates) else covariates), *proxy_names(groups)]


def as_proxy(column: Column, given: pd.Series, chosen: Likelihood | None) -> Column:
    """The column with a likelihood that suits its values, unless the user has `chosen` one."""
    if isinstance(column, Labels):
        if column.levels == 2:
            return column
        if not getattr(given.dtype, "ordered", False):
            raise DataError(
                f"The proxy {column.name!r} has the labels {listed(column.labels)}, whose order is "
                "unknown. Code them as numbers, or make it an ordered pandas Categorical."
            )
        return replace(column, likelihood=likelihoods.Ordinal(tuple(range(column.levels))))
    values = column.read(given)
    seen = values[~np.isnan(values)]
    if seen.min() == seen.max():
        raise DataError(
            f"The proxy {column.name!r} has one value, so it measures nothing. Remove it."
        )
    if chosen is not None or column.levels or not column.whole or column.dates:
        return column
    if len(np.unique(seen)) <= MOST_GRADES:
        kind: Likelihood = likelihoods.Ordinal()
    elif 0 <= seen.min() < seen.std() and np.median(seen) < seen.mean():  # it piles up near zero
        kind = likelihoods.ZeroInflated()
    else:
        return column
    return Quantity.learn(column.name, values, kind, durations=column.durations, unit=column.unit)
