"""Saved fits, checkpoints and data sets on disk."""

import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import fit_study, quick, study
from pandas.testing import assert_frame_equal

from tedvae import TEDVAE, FileFormatError, pipeline
from tedvae.data import loading
from tedvae.inference import svi
from tedvae.storage import archive, checkpoints


def test_a_saved_fit_predicts_the_same_in_a_new_process(fit, table, tmp_path):
    fit.save(tmp_path / "fit")
    table.to_parquet(tmp_path / "rows")
    script = "import tedvae; tedvae.TEDVAE.load('fit').cate('rows').to_parquet('out')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_frame_equal(pd.read_parquet(tmp_path / "out"), fit.cate(table), atol=1e-5)


def test_damaged_foreign_and_newer_files_are_refused(fit, tmp_path):
    path = tmp_path / "fit"
    fit.save(path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        largest = max(archive.infolist(), key=lambda entry: entry.file_size)
    at = largest.header_offset + largest.file_size // 2
    for content in (
        b"",
        whole[:-500],
        pickle.dumps([1]),
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
    ):
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match="truncated or damaged"):
            TEDVAE.load(path)
    for change, message in [
        ({"version": 99}, "Upgrade tedvae"),
        ({"version": 1, "state": {"type": "os.system", "fields": {}}}, "not a saved"),
        ({"columns": {}}, "not a saved"),
        ({"format": "tedvae checkpoint"}, "not a tedvae fit"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("manifest.json", json.dumps(manifest | change))
        with pytest.raises(FileFormatError, match=message):
            TEDVAE.load(path)


def test_an_oversized_file_is_refused_before_it_is_read(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "fit")
    monkeypatch.setattr(archive, "MOST_BYTES", 1000)
    with pytest.raises(FileFormatError, match="beyond the limit"):
        TEDVAE.load(tmp_path / "fit")


def test_a_failed_save_leaves_the_old_file(fit, tmp_path, monkeypatch):
    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    (tmp_path / "fit").write_text("old")
    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(tmp_path / "fit")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_killed_fit_resumes_to_the_same_result(tmp_path, monkeypatch):
    path, calls, step = tmp_path / "checkpoint", [], svi.SVI.step
    expected = fit_study(quick(steps=12), study())

    def killed_once(*arguments):
        calls.append(1)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(svi.SVI, "step", killed_once)
    with pytest.raises(KeyboardInterrupt):
        fit_study(quick(steps=12), study(), checkpoint=path)
    with pytest.raises(ValueError, match="other data or settings"):
        fit_study(quick(steps=12), study(seed=1), checkpoint=path)
    resumed = fit_study(quick(steps=12), study(), checkpoint=path)
    assert len(calls) == 13 and not path.exists()
    assert_frame_equal(resumed.cate(), expected.cate(), check_exact=True)
    assert_frame_equal(resumed.history, expected.history)


def test_a_sorted_parquet_data_set_is_fitted_and_scored_in_batches(tmp_path, monkeypatch):
    table = study(20_000).sort_values(["t", "y"], ignore_index=True)
    for number in range(4):
        table[5000 * number : 5000 * (number + 1)].to_parquet(tmp_path / f"{number}.parquet")
    monkeypatch.setattr(loading, "SHARD_CELLS", 30_000)
    monkeypatch.setattr(loading, "KEPT_ROWS", 2000)
    monkeypatch.setattr(pipeline, "WHOLE_SEARCH", 100)
    fit = fit_study(quick(steps=200, batch_size=512), tmp_path)
    effects = fit.cate(tmp_path)
    assert "20,000; counts, averages and checks use a random" in fit.summary()["Rows"]
    assert effects.index.equals(table.index) and (effects["mean"] - 2 - table.score).std() < 0.1
    assert effects["mean"].mean() == pytest.approx(2 + table.score.mean(), abs=0.06)
