"""The columns that a call names, as subgroups or as the terms of a regression."""

from typing import Any

import numpy as np
import pandas as pd

from tedvae.data.cells import DataError, nearest
from tedvae.data.columns import Labels
from tedvae.data.study import Study
from tedvae.data.table import column, is_name
from tedvae.state import Fit

MOST_VALUES = 20  # a number with more is cut into bands
BANDS = 4
MOST_TERMS = 200


def named(fit: Fit, data: Any, rows: Study, given: Any, argument: str) -> list[pd.Series]:
    """`given` is a name or a column's values, a list of these, or a DataFrame."""
    frame = fit.schema.decode_x(rows.rows.x, rows.index) if data is None else fit.schema.frame(data)
    if isinstance(given, pd.DataFrame):
        given = [values.rename(str(name)) for name, values in given.items()]
    keys = given if isinstance(given, list | tuple) and len(given) != len(frame) else [given]
    if not keys:
        raise DataError(f"{argument}= names no column.")
    for name in filter(is_name, keys):
        if name in (fit.schema.outcome.name, fit.schema.treatment.name):
            raise DataError(
                f"{argument}={name!r} is the outcome or the treatment. Use only what was measured "
                "before the treatment."
            )
        if name not in frame:
            raise DataError(
                f"{argument}={name!r} is no covariate. {nearest(name, frame.columns)} "
                "For another column, pass the Series itself."
            )
    return [column(frame, key, "subgroup" if argument == "by" else "column") for key in keys]


def _is_amount(fit: Fit, rows: Study, values: pd.Series) -> bool:
    """Numbers that the fit read as labels, or that name its clusters, are no amounts."""
    if any(isinstance(c, Labels) and c.name == values.name for c in fit.schema.covariates):
        return False
    if rows.clusters is not None and not rows.copies and values.dtype.kind in "iu":
        codes = pd.factorize(rows.clusters.numpy())[0]
        return not np.array_equal(pd.factorize(values)[0], codes)
    return values.dtype.kind in "iufmM"


def subgroups(
    fit: Fit, data: Any, rows: Study, by: Any, bins: Any, members: np.ndarray
) -> tuple[np.ndarray, pd.Index]:
    """Each row's subgroup as a code, and the subgroups' labels. Bands divide the `members`."""
    columns = named(fit, data, rows, by, "by")
    for place, values in enumerate(columns):
        many = values.nunique() > (MOST_VALUES if bins is None else 2)
        if bins is not False and many and _is_amount(fit, rows, values):
            columns[place] = bands(values, BANDS if bins is None else bins, members)
    grouped = pd.DataFrame(index=rows.index).groupby(columns, dropna=False, observed=True)
    return grouped.ngroup().to_numpy(copy=True), grouped.size().index


def bands(values: pd.Series, bins: Any, members: np.ndarray) -> pd.Series:
    """`bins` counts bands of equal size, or lists where they end. Labels give each one's range."""
    seen, sample = values.dropna(), values[members].dropna()
    if isinstance(bins, int | np.integer) and bins > 1:
        cuts = sample.quantile(np.arange(1, int(bins)) / int(bins), interpolation="lower")
        # Where most rows have the highest value, a cut there would leave a single band.
        cuts = cuts.where(cuts < sample.max(), sample[sample < sample.max()].max())
    elif np.ndim(bins) == 1 and len(bins):
        cuts = pd.Series(pd.to_datetime(bins) if values.dtype.kind == "M" else list(bins))
    else:
        raise ValueError(f"bins must be a count above 1, a list of cuts or False, not {bins!r}.")
    places = pd.Index(cuts).dropna().unique().sort_values().searchsorted(seen)
    codes = np.full(len(values), -1)
    codes[values.notna().to_numpy()] = np.unique(places, return_inverse=True)[1]
    ranges = seen.groupby(places).agg(["min", "max"]).to_numpy(object)
    for digits in range(3, 18):
        ends = [list(dict.fromkeys(_short(end, digits) for end in pair)) for pair in ranges]
        if len({end for pair in ends for end in pair}) == sum(map(len, ends)):
            break
    labelled = pd.Categorical.from_codes(codes, [" to ".join(pair) for pair in ends], ordered=True)
    return pd.Series(labelled, values.index, name=values.name)


def _short(value: Any, digits: int) -> str:
    if isinstance(value, float | np.floating):
        digits = max(digits, len(f"{abs(value):.0f}"))
        return f"{value + 0.0:.{digits}g}"
    return str(value).removesuffix(" 00:00:00")


def terms(
    fit: Fit, rows: Study, columns: list[pd.Series]
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Numbers for a regression; and the rows of each level, the first included, and of each gap."""
    numbers: list[tuple[str, Any]] = []
    levels: dict[str, np.ndarray] = {}
    for values in columns:
        name, missing = str(values.name), values.isna().to_numpy()
        if _is_amount(fit, rows, values):
            if values.dtype.kind in "mM":
                start = values.min() if values.dtype.kind == "M" else pd.Timedelta(0)
                since = f" since {_short(start, 0)}" * (values.dtype.kind == "M")
                name, values = f"{name} (days{since})", (values - start) / pd.Timedelta(days=1)
            values = values.astype(float)
            if np.isinf(values).any() or missing.all():
                raise DataError(f"The column {name!r} is empty, or has infinite values.")
            numbers.append((name, values.fillna(values.mean()).to_numpy()))
            parts = values if values.nunique() == 2 else values[:0]
        else:
            parts = values
        kinds = pd.Categorical(parts).remove_unused_categories()
        if len(kinds.categories) + len(numbers) > MOST_TERMS:
            raise DataError(f"{name!r} makes over {MOST_TERMS} terms. Merge its levels.")
        own = {f"{name}[{label}]": kinds.codes == k for k, label in enumerate(kinds.categories)}
        if not _is_amount(fit, rows, values):
            numbers += list(own.items())[len(own) > 1 :]
        gaps = {f"{name}[missing]": missing} if missing.any() else {}
        numbers += gaps.items()
        levels |= own | gaps
    names, arrays = zip(*numbers, strict=True)
    return pd.DataFrame(np.column_stack(arrays).astype(float), columns=names), levels
