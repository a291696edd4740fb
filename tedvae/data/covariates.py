"""Which columns are adjusted for, and as what."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tedvae import likelihoods
from tedvae.data import cells, notation
from tedvae.data.arms import MOST_ARMS
from tedvae.data.cells import DataError, listed, nearest
from tedvae.data.columns import Column, Labels, Quantity, count_labels, read_quantity
from tedvae.data.table import Table, is_name
from tedvae.likelihoods import Likelihood
from tedvae.settings import Settings

MOST_CATEGORIES = 10_000
MOST_INPUTS = 5000
CATEGORY_INPUTS = 100  # the most that one category counts for
LEAST_CLUSTERS = 5
LEAST_MIXED = 0.1  # of an arm's rows in clusters with other treatments too
ROLES = ("instrument", "confounder", "risk", "none")
PLACEHOLDER = "(other)"  # the second level of a column that is one label or blank
IDENTIFIER = "an identifier or free text"
TREATED_WHOLE = "the cluster; the treatment is constant within nearly all"
ASSIGNED = "the treatment is assigned by cluster, and this only tells clusters apart"


class Useless(Exception):
    """A covariate that is left out. The message says why."""


@dataclass
class Declared:
    """What the user said about the columns."""

    categorical: list[Any]
    roles: dict[Any, str]
    likelihoods: Mapping[Any, Likelihood]
    letter_case: str | None

    @classmethod
    def check(cls, table: Table, settings: Settings, categorical: Any, roles: Any) -> Declared:
        if not isinstance(roles, Mapping | pd.Series | None):
            raise DataError(f"roles= takes a dict such as {{'age': 'confounder'}}, not {roles!r}.")
        roles = {} if roles is None else dict(roles)
        if categorical is None or is_name(categorical):
            categorical = [] if categorical is None else [categorical]
        chosen, names = settings.covariate_likelihoods or {}, list(table.covariates)
        cluster = [table.cluster_name] * (table.cluster_name is not None)
        for argument, given, allowed in (
            ("categorical", categorical, [*names, *cluster, *table.carried]),
            ("roles", roles, [*names, *cluster]),
            ("covariate_likelihoods", chosen, names),
        ):
            for name in (name for name in given if name not in allowed):
                hint = nearest(name, allowed)
                raise DataError(f"{argument} names {name!r}, which is no covariate. {hint}")
        for name, role in roles.items():
            if role not in ROLES:
                raise DataError(f"The role of {name!r} is {role!r}. Give one of {listed(ROLES)}.")
        labelled = [n for n, kind in chosen.items() if isinstance(kind, likelihoods.Categorical)]
        return cls([*categorical, *labelled], roles, chosen, settings.letter_case)

    def mentions(self, name: Any) -> bool:
        return name in self.categorical or name in self.roles or name in self.likelihoods


def learn_covariates(
    table: Table, t: np.ndarray, declared: Declared
) -> tuple[list[Column], list[list[Any]]]:
    """The covariates, with the cluster last if it is one; and the names left out, with reasons."""
    cluster, whole = _learn_cluster(table, t, declared)
    covariates, left_out = [], []
    for name in table.covariates:
        values = table.x[name]
        if isinstance(cluster, Labels) and name == cluster.name:
            continue
        try:
            if whole and name not in declared.roles and _is_cluster(values, table, declared):
                raise Useless(ASSIGNED)
            covariate = _learn_covariate(values, declared)
            if isinstance(covariate, Labels) and _names_copies(values, covariate, table, declared):
                raise Useless(IDENTIFIER)
            covariate.name = name
            covariates.append(covariate)
        except Useless as reason:
            if str(reason) == IDENTIFIER and (table.named or declared.mentions(name)):
                raise _identifier(values) from None
            left_out.append([name, str(reason)])
    if isinstance(cluster, Labels):
        covariates.append(cluster)
    elif cluster is not None and cluster[0] not in table.covariates:
        left_out.append(cluster)
    if not covariates:
        reasons = "; ".join(f"{name!r} ({reason})" for name, reason in left_out[:8])
        raise DataError(f"No covariate can be used: {reasons}.")
    if (size := sum(min(max(c.levels, 1), CATEGORY_INPUTS) for c in covariates)) > MOST_INPUTS:
        raise DataError(
            f"The covariates make {size:,} inputs, counting up to {CATEGORY_INPUTS} levels of each "
            f"category; the limit is {MOST_INPUTS:,}. Group categories, or use fewer covariates."
        )
    return covariates, left_out


def learn_carried(column: pd.Series, declared: Declared) -> Column:
    """A column that a term reads. Its numbers keep their units."""
    try:
        kind = _kind(column, declared)
        if kind == "label":
            return _learn_category(column, declared.letter_case)
    except Useless as reason:
        if str(reason) == IDENTIFIER:
            raise _identifier(column) from None
        raise DataError(
            f"An extension reads {column.name!r}, which is {reason}. Remove it."
        ) from None
    values, form = read_quantity(column, kind)
    gaps, whole = np.isnan(values), not np.nansum(values % 1)
    return Quantity(column.name, likelihoods.Normal(), whole=whole, gaps=bool(gaps.any()), **form)


def _kind(column: pd.Series, declared: Declared) -> str:
    """As `cells.kind_of`, but labels that hardly repeat are no categories unless declared so."""
    kind = "label" if column.name in declared.categorical else cells.kind_of(column)
    if kind != "label" or column.name in declared.categorical:
        return kind
    codes, labels = cells.distinct(column)
    texts = [str(label) for label in labels if label != ""]
    filled = np.isin(codes, [k for k, label in enumerate(labels) if label != ""]).sum()
    if len(texts) <= max(filled / 2, 15):
        return kind
    if (kind := cells.kind_of(column, codes=False)) != "label":
        return kind
    if notation.are_numeric(texts):
        raise DataError(
            f"Column {column.name!r} seems to hold amounts, dates or durations, but "
            f"{listed(texts, 3)} cannot be read with certainty. Write them as plain numbers, as "
            f"2024-01-31 or as 03:30:00, or leave the column out. {cells.AS_LABELS}"
        )
    raise Useless(IDENTIFIER)


def _learn_covariate(column: pd.Series, declared: Declared) -> Column:
    kind, likelihood = _kind(column, declared), declared.likelihoods.get(column.name)
    if kind == "label":
        binary = isinstance(likelihood, likelihoods.Bernoulli) and column.nunique() <= 2
        if not (binary or isinstance(likelihood, likelihoods.Categorical | None)):
            raise DataError(
                f"Column {column.name!r} holds labels, so {likelihood} does not fit it."
            )
        return _learn_category(column, declared.letter_case)
    values, form = read_quantity(column, kind)
    seen = values[~np.isnan(values)]
    if len(seen) == 0:
        raise Useless("empty")
    if seen.min() < seen.max():
        return Quantity.learn(column.name, values, likelihood, robust=True, **form)
    if len(seen) == len(values):
        raise Useless("constant")
    # A tick or a blank: all that it says is whether it is there.
    return Quantity(column.name, likelihoods.Normal(), float(seen[0]), gaps=True, **form)


def _learn_category(column: pd.Series, letter_case: str | None) -> Labels:
    counts = count_labels(column, letter_case)
    if len(counts) == 0 or list(counts.values()) == [len(column)]:
        raise Useless("constant" if counts else "empty")
    if len(counts) > MOST_CATEGORIES:
        raise DataError(
            f"Column {column.name!r} has {len(counts):,} categories; the limit is "
            f"{MOST_CATEGORIES:,}. Group them, or leave it out of the covariates."
        )
    if len(counts) == len(column):
        raise Useless(IDENTIFIER)
    return Labels.learn(
        column.name, counts | {PLACEHOLDER: 0} if len(counts) == 1 else counts, len(column)
    )


def _identifier(column: pd.Series) -> DataError:
    return DataError(
        f"Column {column.name!r} has {column.nunique():,} labels in {len(column):,} rows, "
        f"such as {listed(column.dropna().unique()[:2])}, so it looks like {IDENTIFIER}. Leave it "
        "out, or write it as numbers. If its labels are categories that several units share, "
        "name it in categorical= (--categorical)."
    )


def _determines(labels: pd.Series, other: pd.Series) -> bool:
    """Whether rows that share a label share the `other` value too."""
    return pd.Series(other.array).groupby(labels.array, observed=True).nunique().max() <= 1


def _names_copies(values: pd.Series, labels: Labels, table: Table, declared: Declared) -> bool:
    """Whether it is an identifier that repeats only because whole rows do."""
    if labels.levels <= 15 or declared.mentions(values.name):
        return False
    others = (table.y, table.t, *(other for _, other in table.x.items()))
    return all(_determines(values, other) for other in others)


def _is_cluster(values: pd.Series, table: Table, declared: Declared) -> bool:
    """Whether it is the cluster itself, or a category whose levels each lie in one cluster."""
    assert table.cluster is not None
    if values.name == table.cluster_name:
        return True
    labelled = values.name in declared.categorical or cells.kind_of(values) == "label"
    # An identifier lies in one cluster too, and a sparse label may by chance.
    covers = labelled and table.cluster.nunique() <= values.nunique() <= len(values) / 2
    return covers and _determines(values, table.cluster)


def _learn_cluster(
    table: Table, t: np.ndarray, declared: Declared
) -> tuple[Labels | list[Any] | None, bool]:
    """The cluster as a covariate, or its name and why not; and whether it is treated whole."""
    if table.cluster is None:
        return None, False
    name, (codes, labels) = table.cluster_name, pd.factorize(table.cluster)
    if name is None:
        name = table.cluster.name
        name = "(cluster)" if name == "cluster" or name in table.x else name
    if len(labels) < LEAST_CLUSTERS:
        raise DataError(
            f"The cluster {table.cluster.name!r} has {len(labels)} values; intervals need "
            f"{LEAST_CLUSTERS}. With so few, use it as a covariate instead."
        )
    # By arm, or a rare treatment would pass for one that whole clusters get.
    mixed = pd.Series(t).groupby(codes).transform("nunique") > 1
    by_arm = mixed.groupby(t).mean()
    whole = (by_arm.max() if len(by_arm) <= MOST_ARMS else mixed.mean()) < LEAST_MIXED
    if whole and name not in declared.roles:
        return [name, TREATED_WHOLE], True
    if len(labels) > MOST_CATEGORIES:
        return [name, f"the cluster; over {MOST_CATEGORIES:,} levels cannot be adjusted for"], whole
    cluster = Labels.learn(name, count_labels(table.cluster, "keep"), len(t))
    cluster.optional = True
    return cluster, whole
