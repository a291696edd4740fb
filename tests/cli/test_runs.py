"""The options of `tedvae fit`, and runs that clash, fail or are stopped. The page is not drawn."""

import errno
import functools
import inspect
import io
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import quick, study

from tedvae import TEDVAE, datasets, likelihoods
from tedvae.cli import commands, folder, main, output, parser, question
from tedvae.effects import averages
from tedvae.report.page import Page
from tedvae.storage.atomic import replacing

TABLE = study(200).round(4)
FILES = ["effects.csv", "fit.tedvae", "report.html", "tables/answers.csv"]
FINISHED = [*FILES[:3], "tables"]


@pytest.fixture(autouse=True)
def calls(monkeypatch, tmp_path):
    """The arguments of each call of `fit`."""
    seen, train = [], TEDVAE.fit

    @functools.wraps(train)
    def fit(self, data, **arguments):
        seen.append(arguments | {"data": data, "progress": self.progress})
        return train(self.set_params(members=2, steps=5), data, **arguments)

    monkeypatch.setattr(TEDVAE, "fit", fit)
    monkeypatch.setattr(Page, "html", lambda *_: "page")
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("study.csv", index=False)
    return seen


def fit(*options, file="study.csv", covariates="age,score"):
    words = ["--treatment", "t", "--outcome", "y", "--covariates", covariates, "--out", "out"]
    return main(["fit", file, *words, *options])


def listing():
    return sorted(os.listdir("out"))


@pytest.mark.parametrize("file", ["study.csv", "study.parquet"])
def test_all_stays_all_and_the_other_arguments_arrive(calls, file):
    table = TABLE.assign(site=TABLE.index % 3, after=TABLE.y * 2)
    table.to_csv(file, index=False) if file.endswith("csv") else table.to_parquet(file)
    known = ["--categorical", "site", "--roles", "age=confounder, sex=instrument"]
    assert fit("--exclude", "after", "--keep", "after", *known, file=file, covariates="all") == 0
    assert calls[0]["covariates"] == "all"
    assert calls[0]["roles"] == {"age": "confounder", "sex": "instrument"}
    columns = TEDVAE.load("out/fit.tedvae").columns()
    assert set(columns.index) == {"age", "score", "region", "sex", "site"}
    assert columns.loc["site", "levels"] == 3
    np.testing.assert_allclose(pd.read_csv("out/effects.csv")["after"], table["after"])


def parsed(options):
    return parser.parse(f"fit f --treatment t --outcome y --covariates a --out o {options}".split())


def test_every_argument_of_fit_and_of_ate_has_its_option():
    passed = {"self", "data", "checkpoint", "covariates", *question.PASSED_ON}
    assert set(inspect.signature(TEDVAE.fit).parameters) == passed
    assert (tuple(averages.TARGETS), tuple(averages.MEASURES)) == (parser.TARGETS, parser.MEASURES)


@pytest.mark.parametrize(
    ("options", "name", "value"),
    [
        ("--propensity 0.5", "propensity", 0.5),
        ("--propensity nan", "propensity", "nan"),
        ("--propensity a=0.2,b=p_b", "propensity", {"a": 0.2, "b": "p_b"}),
        ("--proxies a,b,c", "proxies", ["a", "b", "c"]),
        ("--proxies f=a,b --proxies g=c", "proxies", {"f": ["a", "b"], "g": ["c"]}),
        ("--proxies f=a --reliability a=0.8", "reliability", {"a": 0.8}),
        ("--no-cluster", "cluster", False),
        ("--exposure e", "likelihood", likelihoods.NegativeBinomial(exposure="e")),
        ("--trials 20", "likelihood", likelihoods.Binomial(trials=20)),
        (
            "--likelihood log-normal --lower-limit 0.5 --upper-limit cap",
            "likelihood",
            likelihoods.Censored(likelihoods.LogNormal(), lower=0.5, upper="cap"),
        ),
    ],
)
def test_options_become_arguments(options, name, value):
    given = parsed(options)
    assert (question.arguments(given) | {"likelihood": question.likelihood(given)})[name] == value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--roles confounder", "NAME=ROLE"),
        ("--event died", "needs --horizon"),
        ("--at-time 5", "needs --event"),
        ("--event died --horizon 4 --at-time 5", "not beyond --horizon"),
        ("--trials n --likelihood poisson", "cannot go with"),
        ("--exposure e --likelihood gamma", "for counts"),
        ("--proxies f=a,b,g=c", "of its own"),
        ("--proxies f=a,b --proxies c,d", "name of its own"),
        ("--proxies f=a --reliability a=high", "must be a number"),
    ],
)
def test_options_that_make_no_sense_are_refused_at_once(options, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parsed(options)
    assert message in capsys.readouterr().err


def test_subgroups_target_and_measure_reach_the_tables_and_old_tables_go(calls, capsys):
    TABLE.assign(y=(TABLE.y > 1).astype(int)).to_csv("study.csv", index=False)
    assert fit("--by", "region") == 1 and not calls and "--by takes" in capsys.readouterr().err
    asked = ["--by", "sex,age", "--target", "treated", "--measure", "risk-ratio"]
    assert fit(*asked, covariates="age,sex") == 0
    model, question = TEDVAE.load("out/fit.tedvae"), {"target": "treated", "measure": "risk_ratio"}
    assert pd.read_csv("out/tables/answers.csv")["mean"][0] == pytest.approx(
        model.ate(**question).mean
    )
    written = pd.read_csv("out/tables/subgroups.csv").query("covariate == 'sex'")
    np.testing.assert_allclose(written["mean"], model.ate(by="sex", **question)["mean"], rtol=1e-5)
    Path("out/tables/mine.csv").touch()
    assert fit("--overwrite") == 0
    assert "subgroups.csv" not in os.listdir("out/tables") and Path("out/tables/mine.csv").exists()


@pytest.mark.parametrize("file", ["study.csv", "study.parquet"])
def test_a_trial_of_survival_reads_its_columns_and_predicts_without_them(file):
    rng = np.random.default_rng(0)
    table = TABLE.assign(t=TABLE.index % 2, chance=0.5)
    days = rng.exponential(np.where(table.t, 30, 10))
    table = table.assign(y=days.clip(max=25), died=np.where(days < 25, "yes", "no"))
    table.to_csv(file, index=False) if file.endswith("csv") else table.to_parquet(file)
    design = ["--event", "died", "--horizon", "20", "--at-time", "10", "--propensity", "1=chance"]
    assert fit(*design, file=file, covariates="all" if file.endswith("csv") else "age") == 0
    answer = pd.read_csv("out/tables/answers.csv").iloc[0]
    assert answer["lower"] < np.exp(-1 / 3) - np.exp(-1) < answer["upper"] < 1
    assert not {"died", "chance"} & set(pd.read_csv("out/tables/covariates.csv")["covariate"])
    table.drop(columns=["t", "y", "died", "chance"]).to_csv("new.csv", index=False)
    assert main(["predict", "out/fit.tedvae", "new.csv", "--out", "new_effects.csv"]) == 0
    effects = (pd.read_csv(name)["mean"] for name in ("new_effects.csv", "out/effects.csv"))
    np.testing.assert_allclose(*effects, atol=1e-4)


def test_proxies_need_no_covariates_and_predict_reads_them():
    datasets.frailty(300).rename(columns={"operated": "t", "recovery": "y"}).to_csv("study.csv")
    proxies = ["--proxies", "frailty=grip,albumin", "--reliability", "grip=0.4,albumin=0.3"]
    assert (
        main(["fit", "study.csv", "--treatment", "t", "--outcome", "y", "--out", "out", *proxies])
        == 0
    )
    table = pd.read_csv("out/tables/proxies.csv")
    assert table["proxy"].tolist() == ["grip", "albumin"]
    np.testing.assert_allclose(table["reliability"], [0.4, 0.3], atol=0.05)
    assert main(["predict", "out/fit.tedvae", "study.csv", "--out", "new.csv"]) == 0


def test_without_rows_bears_only_on_the_file_that_stays(monkeypatch):
    saves, save = [], TEDVAE.save
    monkeypatch.setattr(
        TEDVAE, "save", lambda fit, path, **how: saves.append(how) or save(fit, path)
    )
    assert fit("--without-rows") == 0
    assert saves == [{}, {"rows": False}] and listing() == FINISHED


def test_a_stata_outcome_keeps_its_numbers_and_predict_reads_as_the_fit_did():
    y = np.array([0, 10, 50])[(TABLE.y > 0).astype(int) + (TABLE.y > 2)]
    table = TABLE.assign(y=y, level=TABLE.index % 3)
    labels = {"y": {0: "a", 10: "b", 50: "c"}, "level": {0: "low"}, "sex": {0: "f", 1: "m"}}
    table.to_stata("all.dta", value_labels=labels)
    table[table.level == 0].to_stata("low.dta", value_labels=labels)
    assert fit(file="all.dta", covariates="age,score,level,sex") == 0
    expected = quick().fit(
        table, outcome="y", treatment="t", covariates=["age", "score", "level", "sex"]
    )
    effects = pd.read_csv("out/effects.csv")["mean"]
    assert effects.mean() == pytest.approx(expected.cate()["mean"].mean(), rel=0.05)
    assert main(["predict", "out/fit.tedvae", "low.dta", "--out", "low.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("low.csv")["mean"], effects[::3], atol=1e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="folders cannot be locked")
def test_a_second_run_into_one_folder_is_refused_before_it_trains(calls, tmp_path, capsys):
    with folder.claimed(tmp_path / "out"):
        assert fit("--overwrite") == 1
    assert "Another run" in capsys.readouterr().err and not calls


def test_a_stopped_run_keeps_its_training_and_the_old_results(calls, monkeypatch, capsys, tmp_path):
    assert fit() == 0
    before = [(tmp_path / "out" / name).read_bytes() for name in FILES]
    with monkeypatch.context() as patch:
        patch.setattr(commands, "tqdm", lambda **_: signal.raise_signal(signal.SIGTERM))
        assert fit("--seed", "1", "--overwrite") == 143
    *finished, kept = listing()
    assert finished == FINISHED and kept in capsys.readouterr().err
    assert [(tmp_path / "out" / name).read_bytes() for name in FILES] == before
    (tmp_path / "out/.0123abcd.fit.tedvae").touch()  # as after SIGKILL
    assert fit("--seed", "1", "--overwrite") == 0
    assert len(calls) == 2 and listing() == FINISHED
    assert TEDVAE.load("out/fit.tedvae").random_state == 1


def test_a_write_error_names_the_file_and_new_data_is_trained_anew(calls, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(output, "write", full)
        assert fit() == 1
    assert f"error: {os.path.join('out', 'effects.csv')}: No space" in capsys.readouterr().err
    TABLE.assign(y=-TABLE.y).to_csv("study.csv", index=False)
    assert fit() == 1 and "--overwrite" in capsys.readouterr().err
    assert fit("--overwrite") == 0 and listing() == FINISHED
    assert pd.read_csv("out/effects.csv")["mean"].mean() == pytest.approx(-2, abs=0.5)


def test_overwrite_discards_a_stale_checkpoint(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("tedvae.storage.checkpoints.Checkpoints.finish", lambda _: None)
        os.mkdir("out")
        quick().fit(
            TABLE,
            outcome="y",
            treatment="t",
            covariates=["age"],
            checkpoint="out/checkpoint.tedvae",
        )
    assert fit() == 1 and "--overwrite" in capsys.readouterr().err
    assert fit("--overwrite") == 0 and listing() == FINISHED


def test_a_narrow_terminal_gets_escapes_and_a_pipe_no_progress(calls, monkeypatch, capsys):
    TABLE.rename(columns={"y": "y≥0"}).to_csv("study.csv", index=False)
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert fit("--outcome", "y≥0") == 0
    terminal.seek(0)
    assert "y\\u22650" in terminal.read()
    assert not calls[0]["progress"] and "\r" not in capsys.readouterr().err


def test_json_says_how_the_columns_were_read(capsys):
    assert fit("--json") == 0
    columns = json.loads(capsys.readouterr().out)["columns"]
    assert [column["covariate"] for column in columns] == ["age", "score"]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, mode):
    path, link = tmp_path / "fit.tedvae", tmp_path / "latest.tedvae"
    path.touch()
    path.chmod(mode)
    link.symlink_to(path)
    with replacing(link) as partial:
        assert partial.stat().st_mode & 0o077 == mode & 0o077
        partial.write_text("new")
    assert path.stat().st_mode & 0o777 == mode and path.read_text() == "new" and link.is_symlink()


def test_of_two_writers_the_slower_fails(tmp_path):
    path = tmp_path / "effects.csv"
    with pytest.raises(FileExistsError, match="effects"), replacing(path, overwrite=False):
        path.write_text("first")
    assert path.read_text() == "first" and sorted(os.listdir()) == ["effects.csv", "study.csv"]
