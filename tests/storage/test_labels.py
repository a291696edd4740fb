"""Every kind of index comes back as it was."""

import datetime as dt
import io
import json
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from pandas.testing import assert_index_equal

from tedvae.storage.labels import pack_index, unpack_index

# Across the hour that the clocks in Paris repeat.
HOURS = pd.date_range("2023-10-28 23:00", periods=4, freq="h", tz="UTC")
ZONES = {
    "zoneinfo": ZoneInfo("Europe/Paris"),
    "dateutil": tz.gettz("Europe/Paris"),
    "dateutil UTC": tz.UTC,
    "dateutil offset": tz.tzoffset("IST", 19800),
    "local": tz.tzlocal(),
    "offset": dt.timezone(-dt.timedelta(hours=3, minutes=30)),
    "UTC": dt.UTC,
}
MIXED = [
    *(1, "1", 1.0, True, None, np.nan, -np.inf, pd.NA, pd.NaT, 10**30, b"\0", (1, ("a", None))),
    *(Decimal("1.10"), UUID(int=7), dt.date(2024, 2, 29), dt.time(9, 30), dt.timedelta(1, 2, 3)),
    *(dt.datetime(2024, 1, 1, tzinfo=ZONES["zoneinfo"]), HOURS.tz_convert(ZONES["dateutil"])[2]),
    *(pd.Timestamp(1), pd.Timedelta(1), pd.Period("2024Q1"), pd.Interval(0, 1, "both")),
]
FLAT = {
    "range": pd.RangeIndex(10, 2, -2),
    "integers": pd.Index([2**63 + 1, 0, 0, 5], "uint64"),
    "floats": pd.Index([0.1, np.nan, 1, np.inf], "float32"),
    "truths": pd.Index([True, False, True, True]),
    "nullable": pd.Index([2**62 + 1, None, 3, 4], "Int64"),
    "nullable truths": pd.Index([True, None, False, True], "boolean"),
    "text": pd.Index([" a  b ", "007", np.nan, "年齢\0"]),
    "nullable text": pd.Index(["a", None, "", "nan"], "string"),
    "objects": pd.Index(["a", "\ud800", "c", "d"], object),
    "categories": pd.CategoricalIndex(["b", None, "a", "b"], ["b", "unused", "a"], ordered=True),
    "bins": pd.CategoricalIndex(pd.cut([1, 2, 3, 9], [0, 2, 4])),
    "intervals": pd.IntervalIndex.from_tuples([(0, 1), None, (1, 2.5), (3, 4)], "left"),
    "time intervals": pd.IntervalIndex.from_arrays(HOURS, HOURS + pd.Timedelta("1D")),
    "dates": pd.DatetimeIndex(["1500-01-01", None, "2024-01-01", "2024-01-01"], dtype="M8[s]"),
    "month ends": pd.date_range("2024", periods=4, freq="ME"),
    "durations": pd.timedelta_range("1ns", periods=4, freq="2h"),
    "periods": pd.PeriodIndex(["2024Q1", None, "2025Q3", "1999Q4"], freq="Q-MAR"),
    **{name: HOURS.tz_convert(zone) for name, zone in ZONES.items()},
}
INDEXES = FLAT | {
    "empty": pd.Index([]),
    "tuples": pd.Index([(1, 2), (3, 4)], tupleize_cols=False),
    "one level": pd.MultiIndex.from_arrays([["a", "b"]]),
    "levels": pd.MultiIndex.from_arrays([v for k, v in FLAT.items() if k != "objects"])[1:],
}


def saved_and_loaded(index):
    packed, arrays = pack_index(index)
    file = io.BytesIO()
    for array in arrays.values():
        np.save(file, array, allow_pickle=False)
    file.seek(0)
    arrays = {name: np.load(file, allow_pickle=False) for name in arrays}
    return unpack_index(json.loads(json.dumps(packed, allow_nan=False)), arrays)


@pytest.mark.parametrize("kind", INDEXES)
def test_an_index_comes_back_exactly(kind):
    index = INDEXES[kind]
    index = index.set_names([("id", 1), None, *range(index.nlevels)][: index.nlevels])
    loaded = saved_and_loaded(index)
    assert_index_equal(loaded, index, exact=True)
    assert list(map(str, loaded)) == list(map(str, index))
    assert getattr(loaded, "freq", None) == getattr(index, "freq", None)


def test_mixed_labels_keep_their_types():
    loaded = saved_and_loaded(pd.Index(MIXED, object, tupleize_cols=False))
    assert list(map(repr, loaded)) == list(map(repr, MIXED))


def test_pytz_zones_keep_their_clock_times():
    pytz = pytest.importorskip("pytz")
    for zone in (pytz.timezone("Europe/Paris"), pytz.FixedOffset(330), pytz.UTC):
        index = HOURS.tz_convert(zone)
        assert list(map(str, saved_and_loaded(index))) == list(map(str, index))


def test_the_description_does_not_grow_with_the_rows():
    assert len(json.dumps(pack_index(pd.Index([f"id{i}" for i in range(1000)]))[0])) < 100


def test_an_unknown_type_is_saved_as_text_with_a_warning():
    with pytest.warns(UserWarning, match="frozenset are saved as text"):
        assert saved_and_loaded(pd.Index([frozenset(), 1])).tolist() == ["frozenset()", 1]


def test_a_time_zone_is_never_read_from_a_path():
    packed, arrays = pack_index(FLAT["dateutil"])
    packed["zone"]["place"] = "/some/file"
    with pytest.raises(ValueError, match="absolute"):
        unpack_index(packed, arrays)
