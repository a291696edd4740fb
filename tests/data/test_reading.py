"""No column is lost or coarsened."""

import numpy as np
import pandas as pd
import pytest
import torch
from tables import BASE, ROWS, N, U, decoded, read

from tedvae import arguments, likelihoods
from tedvae.data.cells import DataError, DataWarning
from tedvae.data.columns import Labels
from tedvae.settings import Settings

pytestmark = pytest.mark.filterwarnings("error")
KILOS = (70 + 10 * U).round(2)
DATES = pd.Timestamp("2020") + pd.to_timedelta((900 * U).round(), "D")
DAYS = (DATES - pd.Timestamp(0)).days
MONTHS = pd.date_range("1970", periods=N, freq="MS")
SECONDS = (9000 + 5000 * U).round().astype(int)
SPANS = pd.to_timedelta(SECONDS, "s")


@pytest.mark.parametrize("covariates", ["all", ["a", "patient_id"]])
@pytest.mark.parametrize(
    ("cells", "read_as", "values"),
    [
        (ROWS + 1, "whole number", ROWS + 1),
        ([f"{k:05}" for k in ROWS], "whole number", ROWS),
        (pd.Categorical(KILOS), "number", KILOS),
        ([f"{v} kg" for v in KILOS], "number", KILOS),
        ([f"{v}kg/m2" for v in KILOS], "number", KILOS),
        ([f"{'-' * bool(v < 0)}${abs(v):.2f}" for v in U], "number", U.round(2)),
        ([f"{v}%" for v in KILOS], "number", KILOS),
        ([f"{k % 40} year{'s' * bool(k % 40 != 1)}" for k in ROWS], "whole number", ROWS % 40),
        (DATES.strftime("%b %d, %Y"), "date", DAYS),
        (DATES.strftime("%A %d %B %Y"), "date", DAYS),
        (DATES.strftime("%d-%b-%Y"), "date", DAYS),
        (DATES.strftime("%d%b%Y").str.lower(), "date", DAYS),
        (MONTHS.strftime("%Y-%m"), "date", (MONTHS - pd.Timestamp(0)).days),
        (SPANS, "duration", SECONDS / 86400),
        (SPANS.astype(str), "duration", SECONDS / 86400),
        (SPANS.astype(str).str[7:], "duration", SECONDS / 86400),
        (SPANS.map(pd.Timedelta.isoformat), "duration", SECONDS / 86400),
        ([f"{s // 3600}h {s % 3600}s" for s in SECONDS], "duration", SECONDS / 86400),
    ],
)
def test_amounts_are_read_however_they_are_written(cells, read_as, values, covariates):
    table = BASE.assign(patient_id=cells)
    fit = read(table, covariates)
    assert fit.schema.describe().read_as["patient_id"] == read_as
    np.testing.assert_allclose(fit.schema.covariates[1].read(table.patient_id), values)
    assert torch.equal(fit.schema.encode_x(table[:1]), fit.study.rows.x[:1])


@pytest.mark.parametrize(
    "cells",
    [
        [f"{v} {'kg' if k % 2 else 'lb'}" for k, v in enumerate(KILOS)],
        [f"{v} kg".replace(".", ",") for v in KILOS],
        [f"{s:,} €".replace(",", ".") for s in SECONDS],
        [f"{s // 60}:{s % 60:02}" for s in SECONDS],
        [f"{s % 200}/{s % 97}" for s in SECONDS],
        [f"{k % 50},5 kg" for k in ROWS],
        [f"about {v}" for v in KILOS],
        DATES.strftime("%d-%b-%y"),
        DATES.strftime("%b %d, %y"),
    ],
)
def test_unclear_amounts_are_refused_and_never_dropped(cells):
    with pytest.raises(DataError, match=r"'v'.*(Write|decimal=)"):
        read(BASE.assign(v=cells))


def test_a_later_table_must_keep_the_unit():
    schema = read(BASE.assign(v=[f"{v} kg" for v in KILOS])).schema
    assert schema.describe().note["v"] == "in kg"
    with pytest.raises(DataError, match="'v' should hold numbers in kg"):
        schema.encode_x(BASE.assign(v="150 lb"))


def test_what_is_left_out_gets_one_warning_and_a_named_identifier_an_error():
    table = BASE.assign(id=[f"P-{k}" for k in ROWS], same=1, empty=np.nan, a=BASE.a.mask(ROWS < 3))
    with pytest.warns(DataWarning, match="'id'.*'same'.*'empty'") as caught:
        columns = read(table).schema.describe()
    assert len(caught) == 1 and columns.missing["a"] == 3
    assert columns.read_as.tolist() == ["number", *["left out"] * 3]
    with pytest.warns(DataWarning, match="'same'"):
        read(table, ["a", "same"])
    with pytest.raises(DataError, match=r"'id'.*categorical="):
        read(table, ["a", "id"])


def test_every_level_keeps_its_code():
    rng = np.random.default_rng(0)
    store = [f"s{k}" for k in rng.integers(0, 9000, 20_000)]
    table = BASE.sample(20_000, replace=True, random_state=0).assign(store=store)
    fit = read(table.assign(y=rng.normal(size=20_000)))
    assert decoded(fit).store.tolist() == store
    assert fit.schema.describe().levels["store"] == len(set(store))


def test_labels_are_not_merged_on_a_guess():
    codes = np.array(["007", "7", "1.1", "1.10", "08"])[ROWS % 5]
    fit = read(BASE.assign(code=codes), categorical=["code"])
    assert decoded(fit).code.tolist() == codes.tolist()
    labels = fit.schema.covariates[1]
    found = labels.codes_of([8, "8", 7])
    assert found.tolist() == [labels.labels.index("08"), np.inf, labels.labels.index("7")]


def test_labels_can_share_a_code():
    labels = Labels("c", likelihoods.Categorical(3), ["a", "b", "(other)"], ["z", "7"])
    assert labels.codes_of(["b", "Z", "007", "q"]).tolist() == [1, 2, 2, np.inf]


def test_declarations_are_checked():
    fit = read(BASE.assign(site=ROWS % 9), categorical="site", roles={"a": "risk"})
    assert fit.schema.describe().levels["site"] == 9 and fit.schema.roles == {"a": "risk"}
    for options, message in [
        ({"categorical": ["aa"]}, "categorical names 'aa'.*Did you mean 'a'"),
        ({"roles": {"y": "risk"}}, "roles names 'y'"),
        ({"roles": {"a": "mediator"}}, "'a' is 'mediator'.*'instrument'"),
        ({"roles": ["a"]}, "takes a dict"),
    ]:
        with pytest.raises(DataError, match=message):
            read(BASE, **options)


@pytest.mark.parametrize("huge", [3e4, 1e9, 1e25])
def test_huge_outcomes_are_kept(huge):
    y = BASE.y.round(3).mask(ROWS == 4, huge)
    fit = read(BASE.assign(y=y))
    assert fit.study.rows.y.abs().max() < N**0.5 + 1
    back = fit.schema.outcome.decode(fit.study.rows.y.numpy(), observed=True)
    np.testing.assert_allclose(back, y, rtol=1e-5, atol=1e-3)


def test_a_dose_of_zero_has_no_sign():
    for seed in range(8):
        dose = np.random.default_rng(seed).lognormal(size=N) * BASE.t
        fit = read(BASE.assign(t=dose))
        lowest = fit.schema.treatment.decode(fit.study.rows.t.numpy(), observed=True).min()
        assert str(lowest) == "0.0"


def test_carried_columns_follow_the_covariates_in_their_own_units():
    settings = Settings(extensions=[lambda years, t, ward: years])
    table = BASE.assign(years=100 + ROWS, ward=ROWS % 3)
    fit = read(table, categorical=["ward"], settings=settings)
    assert fit.schema.names == list(decoded(fit)) == ["a"]
    np.testing.assert_array_equal(fit.study.rows.x[:, 1:], table[["years", "ward"]])
    with pytest.warns(arguments.UnknownValueWarning, match="600 of 'ward'"):
        x, _, unknown = arguments.covariates(fit, table.assign(ward=9))
    assert x[:, 2].isinf().all() and unknown == {"ward": 600}
    assert read(table, ["a", "years"], settings=settings).study.rows.x.shape == (N, 4)


def test_other_containers():
    table = BASE.assign(scanner=np.where(ROWS % 2, "GE", "Siemens"))
    fit = read(table)
    x = fit.study.rows.x
    assert torch.equal(read(table.to_records(index=False)).study.rows.x, x)
    for row in (table.iloc[3], table.iloc[3].to_dict()):
        assert torch.equal(arguments.covariates(fit, row)[0], x[3:4])
    with pytest.raises(DataError, match="2 levels"):
        read(pd.concat({"x": table}, axis=1))
    for outcomes in (["y", "a"], table[["y", "a"]]):
        with pytest.raises(DataError, match="outcome must be one column"):
            read(table, outcome=outcomes)


@pytest.mark.parametrize("values", [U.round(2), ROWS % 5 / 4, ROWS % 2], ids=["many", "5", "2"])
@pytest.mark.parametrize(
    ("cell", "places"),
    [
        *((cell, [5, 77, 200]) for cell in ["(0.75)", "0.75-", "#DIV/0!", "\uff10\uff0e\uff17"]),
        *((unit, [0]) for unit in ["kg", "(years)"]),
    ],
)
def test_stray_cells_do_not_turn_numbers_into_labels(values, cell, places):
    column = pd.Series(values.astype(str), dtype=object).mask(np.isin(ROWS, places), cell)
    with pytest.raises(DataError, match=f"'v' should hold numbers.*first at row {places[0]}"):
        read(BASE.assign(v=column))
    assert read(BASE.assign(v=column), categorical=["v"]).schema.covariates[1].levels > 2
