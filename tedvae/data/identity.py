"""Which rows are the same row: between two tables, and within one."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

LEAST_SHARE = 0.01  # of rows that are copies; fewer move no interval
BEYOND_CHANCE = 5


def fingerprints(*parts: Tensor) -> np.ndarray:
    """One hash for each row of the parts side by side."""
    values = torch.column_stack(parts).nan_to_num(-3e38) + 0.0  # one NaN, and one zero
    return _hashed(pd.DataFrame(values.numpy()))


def _hashed(values: pd.DataFrame | pd.Series) -> np.ndarray:
    return pd.util.hash_pandas_object(values, index=False).to_numpy()


def _occurrence(keys: np.ndarray) -> np.ndarray:
    """How many earlier rows have each row's key."""
    return pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy()


def _find(keys: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A position in `among` for each key, or -1; and how many it had to choose from."""
    order = among.argsort(kind="stable")
    first, last = (among[order].searchsorted(keys, side) for side in ("left", "right"))
    count = last - first
    chosen = first + _occurrence(keys) % count.clip(1)  # equal rows pair off in order
    return np.where(count > 0, np.append(order, -1)[chosen], -1), count


def match(
    keys: np.ndarray, index: pd.Index, own_keys: np.ndarray, own_index: pd.Index
) -> tuple[Tensor, bool]:
    """Each row's position among the own rows, or -1; and whether every one is beyond doubt."""
    if np.array_equal(keys, own_keys) and not index.isin(own_index).all():
        return torch.arange(len(keys)), True
    by_content, count = _find(keys, own_keys)
    if not count.any():
        return torch.from_numpy(by_content), False
    labels = pd.factorize(own_index.to_flat_index().append(index.to_flat_index()))[0]
    both = _hashed(pd.DataFrame({"key": np.append(own_keys, keys), "label": labels}))
    by_label, labelled = _find(both[len(own_keys) :], both[: len(own_keys)])
    if (labelled > 0).all():
        sure = (labelled == 1).all() or np.array_equal(keys, own_keys)
        return torch.from_numpy(by_label), bool(sure)
    # The index is another one, so its agreeing here and there means nothing.
    return torch.from_numpy(by_content), bool((count == 1).all() or np.array_equal(keys, own_keys))


def copies(x: Tensor, t: Tensor, y: Tensor, expected: bool = False) -> Tensor | None:
    """A code that the copies of a row share, if there are far more than chance explains.

    Chance makes near misses too: rows that share the outcome, or the covariates, and differ in
    the rest. A join makes none. If copies are `expected`, any without a near miss will do.
    """
    sets = pd.factorize(fingerprints(x, t, y))[0]
    _, first, size = np.unique(sets, return_index=True, return_counts=True)
    if len(size) >= len(sets) * (1 if expected else 1 - LEAST_SHARE):
        return None
    copied = np.zeros(len(size), bool)  # the sets that are told apart by values that never tie
    for part, rest in (((y,), (x, t)), ((x,), (y,))):
        _, value, sharing = np.unique(
            fingerprints(*part)[first], return_inverse=True, return_counts=True
        )
        alone = sharing[value] == 1
        agree = np.square(np.unique(fingerprints(*rest), return_counts=True)[1] / len(sets)).sum()
        chance = ((sharing > 1).sum() + 1) * max(agree / max(1 - agree, 1e-9), 1)
        if (alone & (size > 1)).sum() > (0 if expected else BEYOND_CHANCE * chance):
            copied |= alone
    if not copied.any():
        return None
    # Other sets, as of zero outcomes, hold chance ties as well. They are cut to the usual size.
    group = np.where(copied[sets], 0, _occurrence(sets) // round(size[copied].mean()))
    return torch.from_numpy(pd.factorize(sets * len(sets) + group)[0].astype(np.int64))
