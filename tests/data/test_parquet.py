"""Parquet data sets are read as the table that was written."""

import numpy as np
import pandas as pd
import pytest
import torch
from tables import BASE, ROWS, N, U, decoded, read

from tedvae.data import streaming
from tedvae.data.cells import DataError
from tedvae.settings import Settings

pytest.importorskip("pyarrow")


def whole(path):
    return pd.concat(streaming.frames(streaming.open_dataset(path)))


def test_a_named_index_is_no_covariate(tmp_path):
    BASE.set_axis(pd.Index(U, name="person")).to_parquet(tmp_path / "in.parquet")
    assert read(tmp_path / "in.parquet").schema.names == ["a"]
    assert read(tmp_path / "in.parquet", ["person"]).schema.names == ["person"]


def test_partitions_keep_their_labels(tmp_path, monkeypatch):
    table = BASE.assign(site=np.array(["007", "7", "120"])[ROWS % 3])
    table.to_parquet(tmp_path / "run=1", partition_cols=["site", "t"])
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path / "run=1", "./run=1/"):
        fit = read(path)
        assert fit.schema.arms == [0, 1] and fit.schema.names == ["a", "site"]
        assert decoded(fit).site.value_counts().to_dict() == {"007": 200, "7": 200, "120": 200}


def test_files_come_in_order_and_in_one_type(tmp_path):
    for k in range(12):
        pd.DataFrame({"v": [k + 0.5 if k % 2 else k]}).to_parquet(tmp_path / f"part.{k}.parquet")
    assert whole(tmp_path).v.tolist() == [k + k % 2 / 2 for k in range(12)]
    pd.DataFrame({"v": ["a"]}).to_parquet(tmp_path / "part.12.parquet")
    with pytest.raises(DataError, match=r"disagree.* v "):
        whole(tmp_path)


def test_long_integers_with_gaps_stay_exact(tmp_path):
    ids = pd.array([None, *(2**60 + k % 50 for k in range(N - 1))], "Int64")
    BASE.assign(id=ids).to_parquet(tmp_path / "in.parquet")
    assert whole(tmp_path / "in.parquet").id.tolist() == ids.tolist()
    assert (
        decoded(read(tmp_path / "in.parquet", categorical=["id"])).id[1:].tolist()
        == ids[1:].tolist()
    )


def test_streaming_learns_what_its_sample_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr("tedvae.data.loading.KEPT_ROWS", 100)
    monkeypatch.setattr("tedvae.data.loading.SHARD_CELLS", 1000)
    monkeypatch.setattr("tedvae.data.streaming.BATCH_ROWS", 128)
    shop = np.where(ROWS % 30 == 0, [f"rare {k}" for k in ROWS], "main")
    table = BASE.assign(t=U, shop=shop, flag=1 * (ROWS == 501), a=BASE.a.mask(ROWS == 333), v=ROWS)
    table.to_parquet(tmp_path / "in.parquet")
    fit = read(tmp_path / "in.parquet", settings=Settings(extensions=[lambda v: v]))
    x = torch.cat([rows.x for rows in fit.stored])
    assert fit.study.total == N > len(fit.study.index) and fit.schema.missing["a"] == 1
    back = fit.schema.decode_x(x[x[:, -1].argsort()], table.index)
    pd.testing.assert_frame_equal(back, table[["a", "shop", "flag"]], check_dtype=False, atol=1e-4)
