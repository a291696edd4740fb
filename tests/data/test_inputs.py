"""Tables as people have them."""

import numpy as np
import pandas as pd
import pytest
from conftest import fit_study, quick, study
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from tedvae import DataError, UnknownValueWarning
from tedvae.data.schema import Schema
from tedvae.data.table import resolve
from tedvae.settings import Settings

TABLE = study()
ROWS = np.arange(400)
NOISE = np.random.default_rng(1).normal(size=400)


@pytest.fixture(scope="module")
def clean():
    return fit_study(quick(), TABLE)


@pytest.mark.parametrize(
    "change",
    [
        {"age": TABLE.age.astype("Int64"), "score": TABLE.score.astype("Float64")},
        {"age": TABLE.age.map(" {:.0f} ".format), "score": TABLE.score.map(repr)},
        {"region": TABLE.region.astype("category"), "sex": TABLE.sex.astype("boolean")},
        {"region": TABLE.region.where(ROWS % 2 == 0, " " + TABLE.region + "\u00a0")},
        {
            "t": TABLE.t.map({0: "no", 1: "Yes"}).where(
                ROWS % 3 > 0, TABLE.t.map({0: "NO ", 1: "yes"})
            )
        },
        {"t": TABLE.t == 1},
        {"code": [f"P-{i}" for i in ROWS], "note": [f"seen on day {i} and well" for i in ROWS]},
        {"constant": 3, "empty": np.nan, "blank": ""},
    ],
    ids=lambda change: ",".join(change),
)
@pytest.mark.filterwarnings("ignore:Not adjusted for")
def test_the_same_table_in_another_form_gives_the_same_answer(change, clean):
    fit = fit_study(quick(), TABLE.assign(**change))
    assert_frame_equal(fit.cate(TABLE), clean.cate(), atol=1e-3)
    for name in change.keys() - set(TABLE):
        assert fit.columns().read_as[name] == "left out"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kilos": TABLE.y * 0.4536 + 70}, "outcome 'y'.*'kilos'"),
        ({"t": 1}, "all 400 rows are 1"),
        ({"t": (ROWS < 3) * 1}, "397 in arm 0, 3 in arm 1"),
        ({"y": TABLE.y.where(TABLE.t == 0)}, "0 in arm 1"),
        ({"t": TABLE.t + 1}, "labels 1, 2.*control="),
        ({"t": TABLE.t.map({0: "old", 1: "new"})}, "labels 'new', 'old'.*control="),
        ({"y": 5.0}, "'y' is always 5"),
        ({"y": TABLE.region}, "'y' has labels"),
        ({"score": TABLE.score.mask(ROWS == 7, np.inf)}, "'score' is infinite at rows 7"),
        ({"y": TABLE.y.mask(ROWS == 7, -np.inf)}, "'y' is infinite"),
        (
            {"score": TABLE.score.astype(object).mask(ROWS == 9, "refused")},
            "'score'.*'refused'.*row 9",
        ),
        ({"score": TABLE.score.map("{:.2f}".format).str.replace(".", ",")}, "'score'.*decimal="),
        ({"region": TABLE.region.mask(ROWS == 0, "NORTH")}, "'region'.*letter_case="),
        ({"seen": [f"{1 + i % 12:02}/03/2024" for i in ROWS]}, "'seen'.*day and month"),
        ({"tags": [[1]] * 400}, "'tags' holds lists"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(change, message):
    with pytest.raises(DataError, match=message):
        fit_study(quick(), TABLE.assign(**change))


def test_bad_calls_are_named(clean):
    wide = pd.DataFrame(np.zeros((30, 2001)))
    for message, call in {
        "no column 'agee'. Did you mean 'age'": lambda: fit_study(
            quick(), TABLE, covariates=["agee"]
        ),
        "covariates='all'": lambda: quick().fit(TABLE, "y", "t"),
        "outcome 'y' is among": lambda: fit_study(quick(), TABLE, covariates=["age", "y"]),
        "called 'age'": lambda: fit_study(quick(), pd.concat([TABLE, TABLE.age], axis=1)),
        "has 8 rows": lambda: fit_study(quick(), TABLE.head(8)),
        "no arm 'x'": lambda: fit_study(quick(), TABLE, control="x"),
        "weights.*negative": lambda: fit_study(quick(), TABLE, weights=NOISE),
        "2,001 covariates": lambda: quick().fit(wide, NOISE[:30], ROWS[:30] % 2),
        "no column 'score'": lambda: clean.cate(TABLE.drop(columns="score")),
        "'age' should hold numbers": lambda: clean.cate(TABLE.assign(age="old")),
        "array has 2 columns": lambda: clean.cate(np.zeros((3, 2))),
    }.items():
        with pytest.raises(DataError, match=message):
            call()


def test_columns_are_matched_by_name_and_series_by_index(clean):
    assert_frame_equal(clean.cate(TABLE.iloc[:, ::-1].assign(extra=1)), clean.cate(TABLE))
    x = TABLE.drop(columns=["t", "y"])
    assert_frame_equal(quick().fit(x, TABLE.y[::-1], TABLE.t.sort_values()).cate(), clean.cate())
    with pytest.raises(DataError, match="cannot be aligned"):
        quick().fit(x, TABLE.y.set_axis(ROWS + 1), TABLE.t)


def test_letter_case_can_be_ignored_or_kept(clean):
    table = TABLE.assign(region=TABLE.region.mask(ROWS % 4 == 0, TABLE.region.str.upper()))
    assert_frame_equal(fit_study(quick(letter_case="ignore"), table).cate(), clean.cate())
    assert fit_study(quick(letter_case="keep"), table).state.schema.covariates[2].levels == 6
    assert_frame_equal(clean.cate(table), clean.cate())


def test_accents_match_however_they_are_encoded():
    table = TABLE.replace("west", "\u00c9vora")
    fit = fit_study(quick(), table)
    assert_frame_equal(fit.cate(table.replace("\u00c9vora", "E\u0301vora")), fit.cate(table))


def test_missing_values_are_used_and_counted():
    table = study(1000)
    gaps = {
        name: table[name].mask(table.index % step == 1)
        for name, step in {"y": 10, "t": 25, "sex": 4, "region": 20}.items()
    }
    fit = fit_study(quick(steps=40), table.assign(**gaps))
    assert fit.summary()["Missing"] == "100 outcomes, 40 treatments, 300 covariate cells"
    assert fit.ate().lower < 2 < fit.ate().upper and np.isfinite(fit.cate()).all(axis=None)


@pytest.mark.parametrize("change", [{"region": "mars"}, {"score": np.nan}, {"sex": None}])
def test_unknown_values_widen_the_interval_and_are_counted(change, fit, table):
    rows = table.head(50)
    with pytest.warns(UnknownValueWarning, match=f"50 of '{next(iter(change))}'"):
        unknown = fit.cate(rows.assign(**change))
        assert_frame_equal(fit.cate(rows.assign(**change).head(1)), unknown.head(1), atol=1e-4)
    assert unknown.attrs["unknown_values"] == dict.fromkeys(change, 50) and np.isfinite(
        unknown
    ).all(axis=None)
    assert unknown["sd"].mean() > 1.05 * fit.cate(rows)["sd"].mean()


def test_awkward_columns_give_a_sensible_fit():
    table, rng = study(3000), np.random.default_rng(2)
    effect = 2 + table.score
    awkward = table.assign(
        day=pd.Timestamp("2020-01-01", tz="Europe/Paris")
        + pd.to_timedelta(rng.integers(0, 900, 3000), "D"),
        written=[f"2021-0{1 + i % 9}-15" for i in range(3000)],
        clinic=[f"c{i}" for i in rng.integers(0, 30, 3000)],
        age=table.age.mask(table.index == 3, 1e12),
        ticked=np.where(rng.random(3000) < 0.3, "x", None),
    )
    fit = fit_study(quick(steps=30), awkward)
    assert fit.ate().lower < 2 < fit.ate().upper < 2.3
    assert (fit.cate(awkward)["mean"] - effect).abs().mean() < 0.2


LABELS = st.lists(
    st.text("abcé<=' ", min_size=1, max_size=5).map(
        lambda text: "k" + text.strip().replace(" ", "_")
    ),
    min_size=2,
    max_size=6,
    unique=True,
)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(LABELS, st.floats(-1e9, 1e9), st.floats(1e-3, 1e9), st.floats(0, 0.5), st.integers(0, 99))
def test_encoding_round_trips_whatever_the_units_labels_and_order(
    labels, centre, scale, missing, seed
):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {"amount": centre + scale * rng.normal(size=80), "kind": rng.choice(labels, 80)}
    )
    x = x.mask(rng.random(x.shape) < missing)
    schema = Schema.learn(resolve(x, NOISE[:80], ROWS[:80] % 2, None, None, None), None, Settings())
    decoded = schema.decode_x(schema.encode_x(x), x.index)
    np.testing.assert_allclose(decoded.amount, x.amount, atol=1e-4 * scale)
    assert decoded.kind.fillna("").tolist() == x.kind.fillna("").tolist()
    order = rng.permutation(80)
    np.testing.assert_array_equal(schema.encode_x(x.iloc[order, ::-1]), schema.encode_x(x)[order])
