"""Encoded rows with their index and design."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.cells import DataError, DataWarning, listed
from tedvae.data.identity import copies
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema
from tedvae.data.table import Table


@dataclass
class Study:
    """Encoded rows. For a streamed data set, a sample of its `total` rows."""

    rows: Rows
    index: pd.Index
    clusters: Tensor | None
    total: int
    # The position of each row's identical training row, or -1. None for the training rows.
    source: Tensor | None = None
    copies: int = 0  # rows that repeat another; if any, `clusters` are the sets of copies

    def take(self, which: Tensor) -> Study:
        """Some rows, by position or by a mask."""
        rows = self.rows.take(which)
        clusters = None if self.clusters is None else self.clusters[which]
        source = torch.arange(len(self.index)) if self.source is None else self.source
        repeats = (
            len(rows.x) - len(clusters.unique()) if self.copies and clusters is not None else 0
        )
        if self.copies and not repeats:
            clusters = None
        return Study(rows, self.index[which.numpy()], clusters, len(rows.x), source[which], repeats)

    def sample(self, size: int, seed: int) -> Study:
        """At most `size` rows, chosen at random and kept in their order."""
        if len(self.index) <= size:
            return self
        order = torch.randperm(len(self.index), generator=torch.Generator().manual_seed(seed))
        return self.take(order[:size].sort().values)


def encode_study(schema: Schema, table: Table) -> Study:
    rows = schema.encode(table)
    return Study(rows, table.x.index, cluster_codes(table.cluster), len(rows.x))


def with_copies(study: Study, expected: bool = False) -> Study:
    """Rows that a join has repeated are no new evidence, so each set of them is a cluster."""
    clusters = copies(*study.rows[:3], expected) if study.clusters is None else None
    if clusters is None:
        return study
    count = len(clusters) - len(clusters.unique())
    if not expected:
        warnings.warn(
            f"{count:,} of {len(clusters):,} rows repeat another row exactly, far more than chance "
            "explains. Each set of copies counts as one cluster. If a join made them, drop the "
            "duplicates; if they are separate units, pass cluster=False.",
            DataWarning,
            stacklevel=3,
        )
    return replace(study, clusters=clusters, copies=count)


def cluster_codes(cluster: pd.Series | None) -> Tensor | None:
    if cluster is None:
        return None
    codes, _ = pd.factorize(cluster)
    if (codes < 0).any():
        raise DataError(
            f"The cluster {cluster.name!r} is missing at rows {listed(cluster.index[codes < 0])}. "
            "Give every row a cluster."
        )
    return torch.as_tensor(codes.astype(np.int64))
