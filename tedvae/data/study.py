"""Encoded rows with their index and design."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.cells import DataError, listed
from tedvae.data.rows import Rows
from tedvae.data.schema import Schema
from tedvae.data.table import Table

LEAST_CLUSTERS = 5


@dataclass
class Study:
    """Encoded rows. For a streamed data set, a sample of its `total` rows."""

    rows: Rows
    index: pd.Index
    clusters: Tensor | None
    total: int

    def take(self, which: Tensor) -> Study:
        rows, clusters = self.rows.take(which), self.clusters
        clusters = None if clusters is None else clusters[which]
        return Study(rows, self.index[which.numpy()], clusters, len(rows.x))


def encode_study(schema: Schema, table: Table) -> Study:
    rows = schema.encode(table)
    return Study(rows, table.x.index, cluster_codes(table.cluster), len(rows.x))


def cluster_codes(cluster: pd.Series | None) -> Tensor | None:
    if cluster is None:
        return None
    codes, labels = pd.factorize(cluster)
    if (codes < 0).any():
        raise DataError(
            f"The cluster {cluster.name!r} is missing at rows {listed(cluster.index[codes < 0])}. "
            "Give every row a cluster."
        )
    if len(labels) < LEAST_CLUSTERS:
        raise DataError(
            f"The cluster {cluster.name!r} has {len(labels)} values; intervals need "
            f"{LEAST_CLUSTERS}. With so few, use it as a covariate instead."
        )
    return torch.as_tensor(codes.astype(np.int64))
