"""Score a Dask DataFrame, partition by partition."""

from typing import Any

import dask
import pandas as pd

from tedvae.data.table import select
from tedvae.results import INTERVAL


def _cate(partition: pd.DataFrame, fit: Any, options: dict[str, Any]) -> pd.DataFrame:
    return fit.cate(partition, **options)


def cate_by_partition(fit: Any, data: Any, options: dict[str, Any]) -> Any:
    names = fit.state.schema.needed(data.columns)
    select(pd.DataFrame(columns=data.columns), names)  # fail now, not on compute()
    shared = dask.delayed(fit, traverse=False)  # sent once, not with every partition
    meta = dict.fromkeys(INTERVAL, float)
    return data[names].map_partitions(_cate, shared, options, meta=meta)
