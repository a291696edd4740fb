"""What the cells of a file become, without any fit."""

import numpy as np
import pandas as pd
import pytest
from conftest import study
from pandas.testing import assert_frame_equal

from tedvae import DataError
from tedvae.cli import files
from tedvae.cli.spelling import Spelling
from tedvae.data import cells

TABLE = study(60).round(3)[["region", "age", "score", "t", "y"]]
SUMS = TABLE.sum(numeric_only=True).round(2).to_dict()


def read(path, **spelling):
    return files.Source(path, sep=";", spelling=Spelling(**spelling)).whole([], [], []).values


def save(table, path):
    if path.suffix == ".xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False, sep=";")
    return path


def column(folder, values, suffix=".csv", **spelling):
    table = pd.DataFrame({"a": values, "b": "x"})
    return read(save(table, folder / f"a{suffix}"), **spelling)["a"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    ("written", "spelling", "meant"),
    [
        (["00501", "10001"], {}, ["00501", "10001"]),
        (["00501", "10001"], {"thousands": "."}, ["00501", "10001"]),
        ([f"{2**62 + 1}", "1"], {}, [f"{2**62 + 1}", "1"]),
        (["-1.5e-07", " 2 ", "NA"], {}, [-1.5e-7, 2, np.nan]),
        (["1.234,5", "-0,25", "7", "NA"], {"thousands": "."}, [1234.5, -0.25, 7, np.nan]),
        (["1,234.5", "12,34,567"], {"thousands": ","}, [1234.5, 1234567]),
        (["1\xa0234,5", "2 000"], {"thousands": " ", "decimal": ","}, [1234.5, 2000]),
        (["1.2.3", "28.11.2023"], {"thousands": "."}, ["1.2.3", "28.11.2023"]),
        (["TRUE", "FALSE"], {}, [True, False]),
        (
            ["28.11.2023", "01.02.2024"],
            {"thousands": ".", "date_format": "%d.%m.%Y"},
            pd.to_datetime(["2023-11-28", "2024-02-01"]),
        ),
        (["20231128"], {"date_format": "%Y%m%d"}, pd.to_datetime(["2023-11-28"])),
    ],
)
def test_cells_mean_what_was_written(tmp_path, suffix, written, spelling, meant):
    got = column(tmp_path, written, suffix, **spelling)
    assert list(map(str, got)) == list(map(str, pd.Series(meant)))


def test_a_padded_code_is_a_label_as_in_python(tmp_path):
    codes = [f"{code:05d}" for code in range(500, 20_000, 500)]
    assert cells.kind_of(column(tmp_path, codes)) == cells.kind_of(pd.Series(codes)) == "label"


def test_a_spreadsheets_own_numbers_are_not_respelled(tmp_path):
    assert column(tmp_path, [1.234, "1.234"], ".xlsx", thousands=".").tolist() == [1.234, 1234]


@pytest.mark.parametrize(
    ("written", "spelling", "message"),
    [
        (["1.234", "12.5"], {"thousands": "."}, "'12.5' at row 2"),
        (
            ["1/2/2024", "3/2/2024", "31/2/2024"],
            {"date_format": "%d/%m/%Y"},
            "'31/2/2024' at row 3",
        ),
    ],
)
def test_a_cell_against_the_options_is_named(tmp_path, written, spelling, message):
    with pytest.raises(DataError, match=f"Column 'a' has {message}"):
        column(tmp_path, written, **spelling)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    ("line", "place"),
    [
        (SUMS | {"region": "Total"}, 60),
        (SUMS | {"region": "Insgesamt"}, 60),
        (SUMS, 60),
        ({"y": SUMS["y"]}, 60),
        (SUMS | {"region": "TOTAL"}, 0),
        ({"region": "Grand total", "y": 5}, 60),
        ({"region": "North total", "age": TABLE.age[:5].sum()}, 5),
        (TABLE.mean(numeric_only=True).round(4).to_dict() | {"region": "Average"}, 60),
    ],
)
def test_a_row_of_totals_is_refused(tmp_path, suffix, line, place):
    table = pd.concat([TABLE[:place], pd.DataFrame([line]), TABLE[place:]])
    with pytest.raises(DataError, match=f"Row {place + 1} .* Delete that line"):
        read(save(table, tmp_path / f"a{suffix}"))


def test_a_total_is_found_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_ROWS", 20)
    path = save(pd.concat([TABLE, pd.DataFrame([SUMS])]), tmp_path / "a.csv")
    with pytest.raises(DataError, match="Row 61"):
        list(files.Source(path, sep=";").chunks(["age", "y"]))


@pytest.mark.parametrize("labels", [["partial", "total"] * 30, ["good"] * 59 + ["average"]])
def test_the_word_alone_is_no_total(tmp_path, labels):
    table = TABLE.assign(region=labels)
    got = read(save(table, tmp_path / "a.csv")).reset_index(drop=True)
    assert_frame_equal(got, table, check_dtype=False)


def test_stata_labels_stand_only_for_columns_that_are_all_labelled(tmp_path):
    table = pd.DataFrame({"income": [10, 20, 30], "pain": [0, 4, 10], "site": [3, 1, 2]})
    labels = {
        "income": {999: "Refused"},
        "pain": {0: "None", 10: "Worst"},
        "site": {1: "Oslo", 2: "Rome", 3: "Rome"},
    }
    table.to_stata(tmp_path / "a.dta", write_index=False, value_labels=labels)
    with pytest.warns(UserWarning, match="'pain' is read as numbers.*10 = Worst"):
        got = read(tmp_path / "a.dta")
    assert got.to_dict("list") == table.to_dict("list") | {"site": ["Rome (3)", "Oslo", "Rome (2)"]}


@pytest.mark.parametrize(
    "content",
    [
        'a;b\n1;x\n\n2.;"y;\n""z"\n;\n-.5;""\n',
        "\ufeff\r\na;b;\r\n007;NA;\r\n8;é ;\r\n",
        'a;b\n1; "x"\n2\n',
        "a;b\n-0;1e+400\n999999999999999;0.1234567890123456789\n",
    ],
)
def test_arrow_and_pandas_read_the_same_cells(content, tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_bytes(content.encode())
    fast = files.Source(path, sep=";").whole([], ["a", "b"], [])
    monkeypatch.setattr(files.tidy_text, "MOST_BYTES", 0)
    for one, other in zip(fast, files.Source(path, sep=";").whole([], ["a", "b"], []), strict=True):
        assert_frame_equal(one, other, check_exact=True)
