"""The command line, files as people save them, and the report."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import study
from pandas.testing import assert_frame_equal

from tedvae import TEDVAE
from tedvae.cli import main

TABLE = study(300).round(4)
FIT = ["--treatment", "t", "--outcome", "y", "--covariates", "age,score,region,sex", "--quiet"]


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    TABLE.to_csv(folder / "study.csv", index=False)
    assert run("fit", folder / "study.csv", *FIT, "--out", folder / "out") == 0
    return folder


def predict(folder, path, *options):
    return run(
        "predict",
        folder / "out/fit.tedvae",
        path,
        "--out",
        path.with_name("effects.csv"),
        "--quiet",
        *options,
    )


def test_demo_beats_the_naive_estimate(capsys):
    assert run("demo", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["lower"] < result["true"] < result["upper"] < result["naive"] - 0.4


def test_help_does_not_import_torch():
    words = [sys.executable, "-X", "importtime", "-m", "tedvae", "fit", "--help"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert "--roles" in done.stdout and "torch" not in done.stderr and "pandas" not in done.stderr


def test_fit_writes_the_model_the_effects_and_a_report(folder):
    effects, page = (
        pd.read_csv(folder / "out/effects.csv"),
        (folder / "out/report.html").read_text(),
    )
    fit = TEDVAE.load(folder / "out/fit.tedvae")
    np.testing.assert_allclose(effects["mean"], fit.cate(TABLE)["mean"], atol=1e-5)
    assert effects["row"].tolist() == list(range(1, 301))
    assert f"{fit.ate().mean:.2f}" in page and "300 rows of study.csv" in page
    assert "<td>region</td><td>category, 3 levels</td>" in page
    answers = pd.read_csv(folder / "out/tables/answers.csv")
    assert answers["mean"].tolist() == pytest.approx([fit.ate().mean])
    assert sorted(path.name for path in (folder / "out").iterdir()) == [
        "effects.csv",
        "fit.tedvae",
        "report.html",
        "tables",
    ]


def text(content, encoding="utf-8"):
    return lambda path: path.write_text(content, encoding)


CSV = TABLE.to_csv(index=False)
EUROPEAN = TABLE.to_csv(index=False, sep=";", decimal=",")
FORMS = {
    "tabs.tsv": (text(TABLE.to_csv(index=False, sep="\t")), [], None),
    "table.parquet": (TABLE.to_parquet, [], None),
    "table.xlsx": (lambda path: TABLE.to_excel(path, index=False), [], None),
    "table.dta": (TABLE.to_stata, [], None),
    "mark.csv": (text(CSV, "utf-8-sig"), [], None),
    "gaps.csv": (text(CSV.replace("\n", "\n\n,,,,,\n", 5)), [], None),
    "spaces.csv": (text(CSV.replace(",", " , ").replace("north", "North")), [], None),
    "european.csv": (text(EUROPEAN), ["--sep", ";", "--decimal", ","], "--sep ';'"),
    "title.csv": (text(f"Study of 2024\n\n{CSV}"), ["--skip-rows", "2"], "--skip-rows"),
    "title.xlsx": (
        lambda path: TABLE.to_excel(path, index=False, startrow=2),
        ["--skip-rows", "2"],
        "--skip-rows",
    ),
    "wide.csv": (text(CSV, "utf-16"), ["--encoding", "utf-16"], "--encoding"),
}


@pytest.mark.parametrize("name", FORMS)
def test_files_give_the_clean_result_or_name_the_option(name, folder, tmp_path, capsys):
    write, options, hint = FORMS[name]
    write(tmp_path / name)
    if hint:
        assert predict(folder, tmp_path / name) == 1
        assert hint in capsys.readouterr().err and not (tmp_path / "effects.csv").exists()
    assert predict(folder, tmp_path / name, *options) == 0
    result, clean = (
        pd.read_csv(path / "effects.csv", index_col="row") for path in (tmp_path, folder / "out")
    )
    np.testing.assert_allclose(result, clean, atol=1e-4)


def test_na_is_missing_and_none_is_a_label(tmp_path, capsys):
    arms = TABLE.t.map({0: "None", 1: "Drug"}).mask(TABLE.index < 6)
    TABLE.assign(t=arms).to_csv(tmp_path / "rows.csv", na_rep="NA")
    options = ["--control", "None", "--out", tmp_path, "--json"]
    assert run("fit", tmp_path / "rows.csv", *FIT, *options) == 0
    assert json.loads(capsys.readouterr().out)["summary"]["Missing"] == "6 treatments"


def test_a_point_among_decimal_commas_is_not_guessed_at(folder, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("age;score;region;sex\n1.200;0,5;west;1\n")
    assert predict(folder, tmp_path / "rows.csv", "--sep", ";", "--decimal", ",") == 1
    assert "--thousands" in capsys.readouterr().err


def test_errors_are_one_line_and_leave_nothing_behind(folder, tmp_path, capsys):
    (tmp_path / "ragged.csv").write_text(CSV + "1,2,north,0,1,3,4,5\n")
    (tmp_path / "twice.csv").write_text(pd.concat([TABLE, TABLE.age], axis=1).to_csv(index=False))
    for file, options, message in [
        (tmp_path / "absent.csv", [], "no file"),
        (tmp_path / "ragged.csv", [], "same cells on each line"),
        (tmp_path / "twice.csv", [], "called 'age'"),
        (folder / "study.csv", ["--outcome", "Y"], "Did you mean 'y'"),
        (folder / "study.csv", ["--likelihood", "poisson"], "does not fit Poisson"),
    ]:
        assert run("fit", file, *FIT, *options, "--out", tmp_path / "out") == 1
        printed = capsys.readouterr()
        assert message in printed.err and printed.err.count("\n") == 1 and printed.out == ""
        assert not (tmp_path / "out").exists()


def test_output_is_not_overwritten_unasked(folder, tmp_path, capsys):
    assert run("fit", folder / "study.csv", *FIT, "--out", folder / "out") == 1
    assert "--overwrite" in capsys.readouterr().err
    TABLE.to_csv(tmp_path / "effects.csv")
    assert predict(folder, tmp_path / "effects.csv", "--overwrite") == 1
    assert "also the input" in capsys.readouterr().err


def test_kept_cells_are_copied_as_written_and_change_no_effect(folder, tmp_path):
    cells = ["12,50", "-0,132", "007", "NA", "", "+1", "-", "1e5", "9" * 20, "=A1", "-1+A1"]
    table = TABLE[:11].assign(note=cells, age=TABLE.age.mask(TABLE.index == 3), region="NA")
    table.to_csv(tmp_path / "new.csv", sep=";", decimal=",", na_rep="NA", index=False)
    effects, keep = [], ["note", "age", "score", "region"]
    for more in ([], ["--keep", ",".join(keep), "--overwrite"]):
        assert predict(folder, tmp_path / "new.csv", "--sep", ";", "--decimal", ",", *more) == 0
        effects.append(pd.read_csv(tmp_path / "effects.csv", dtype=str, na_filter=False))
    written = pd.read_csv(tmp_path / "new.csv", sep=";", dtype=str, na_filter=False)
    written.loc[9:, "note"] = ["'=A1", "'-1+A1"]
    assert_frame_equal(effects[1][keep], written[keep])
    assert_frame_equal(effects[1].drop(columns=keep), effects[0])


@pytest.mark.parametrize("out", ["effects.csv", "effects.parquet"])
def test_large_kept_ids_survive_a_gap(folder, tmp_path, monkeypatch, out):
    monkeypatch.setattr("tedvae.data.streaming.BATCH_ROWS", 70)
    ids = [None if row == 100 else 2**62 + row for row in range(300)]
    table = TABLE.assign(id=pd.array(ids, "Int64"), name=[None] * 299 + ["-x"]).set_index("id")
    table.to_parquet(tmp_path / "new.parquet", row_group_size=120)
    assert (
        predict(folder, tmp_path / "new.parquet", "--keep", "id,name", "--out", tmp_path / out) == 0
    )
    read = pd.read_csv if out.endswith("csv") else pd.read_parquet
    effects = read(tmp_path / out, dtype_backend="numpy_nullable")
    assert effects["id"].array.equals(table.index.array)
    assert effects["row"].tolist() == list(range(1, 301))
    assert effects["name"].dropna().tolist() == ["'-x" if out.endswith("csv") else "-x"]


def test_predict_counts_unknown_values_across_chunks(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tedvae.data.streaming.BATCH_ROWS", 100)
    TABLE.assign(
        region=TABLE.region.mask(TABLE.index % 100 == 0, "mars"), key=TABLE.index
    ).to_parquet(tmp_path / "new.parquet")
    assert predict(folder, tmp_path / "new.parquet", "--json", "--keep", "key") == 0
    assert json.loads(capsys.readouterr().out)["unknown_values"] == {"region": 3}
    assert_frame_equal(
        pd.read_csv(tmp_path / "effects.csv")[["key"]], pd.DataFrame({"key": range(300)})
    )


def test_names_and_labels_stay_text(tmp_path, capsys):
    names = {
        "age": "<script>alert(1)</script>",
        "score": "$\\frac{$",
        "sex": "=A1",
        "y": "<b>y</b>",
    }
    table = TABLE.assign(
        t=TABLE.t.map({0: "<i>none", 1: "=1+1"}),
        region="@" + TABLE.region,
        **{"@id": [f"00{i}" for i in range(300)]},
    )
    table.rename(columns=names).to_csv(tmp_path / "odd.csv", index=False)
    options = [
        "--treatment",
        "t",
        "--outcome",
        names["y"],
        "--covariates",
        "all",
        "--control",
        "<i>none",
        "--keep",
        "@id",
        "--by",
        "=A1,region",
    ]
    assert (
        run("fit", tmp_path / "odd.csv", *options, "--exclude", "@id", "--out", tmp_path, "--json")
        == 0
    )
    (effect,) = json.loads(capsys.readouterr().out)["effects"]
    assert effect["treated"] == "=1+1" and effect["lower"] < 2 < effect["upper"]
    page, effects = (
        (tmp_path / "report.html").read_text(),
        pd.read_csv(tmp_path / "effects.csv", dtype=str),
    )
    assert "&lt;script&gt;" in page and not any(tag in page for tag in ("<script", "<b>", "<i>"))
    assert effects.loc[7, ["'@id", "treated"]].tolist() == ["007", "'=1+1"]
    for path in (tmp_path / "tables").iterdir():
        cells = pd.read_csv(path, header=None, dtype=str).stack().dropna()
        assert not cells.str.match("[=@]").any(), path.name
    assert "'=1+1,'=A1," in (tmp_path / "tables/subgroups.csv").read_text()
