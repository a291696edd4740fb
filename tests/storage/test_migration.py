"""Every fit that format 1 saved opens whole, with the answers that its own release gave."""

import json
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kinds import ASKED, CUSTOM, kinds
from pandas.testing import assert_frame_equal

from tedvae import TEDVAE
from tedvae.storage.format_1 import records

SAVED = Path(__file__).parents[1] / "saved" / "format_1"
KINDS = kinds()
every_kind = pytest.mark.parametrize("name", KINDS)


@cache
def opened(name):
    """The fit, its table, and its old answers."""
    fit = TEDVAE.load(SAVED / f"{name}.zip", **CUSTOM.get(name, {}))
    return fit, KINDS[name][0], json.loads((SAVED / f"{name}.json").read_text())


def test_every_saved_file_is_tested():
    assert {path.stem for path in SAVED.glob("*.zip")} == {*KINDS, "first"}


@every_kind
def test_effects_and_outcomes_agree_within_the_noise_of_the_draws(name):
    fit, table, old = opened(name)
    many, rows = TEDVAE(), table.head(ASKED)
    many._fit = fit.state.with_draws(2000 // fit.members)
    many.state.settings.num_samples = 400 if name == "paper" else 4
    effects, exact = many.cate(rows, **old["pair"]), pd.DataFrame(old["exact"], rows.index)
    unit = exact["sd"].fillna(exact["mean"].std())  # the paper's networks give no sd
    assert ((effects["mean"] - exact["mean"]).abs() < 0.08 * unit).all()
    np.testing.assert_allclose(effects["sd"], exact["sd"], rtol=0.12)
    doses = None if fit.state.schema.has_arms else [*old["pair"].values()]
    gaps = (
        (many.potential_outcomes(rows, doses=doses) - np.array(old["outcomes"])).abs().max(axis=1)
    )
    assert (gaps < 0.3 * unit).all()  # the old ones come from 32 draws


@every_kind
def test_factors_and_roles_are_the_old_ones(name):
    fit, table, old = opened(name)
    factors, kind = fit.factors(table.head(8)), fit.dimensions()["kind"]
    assert list(factors) == list(old["factors"])
    for dimension in kind.index[kind.isin(["factor", "free"])]:  # scores mean other things now
        noise = 0.25 if kind[dimension] == "free" else 1e-3
        np.testing.assert_allclose(factors[dimension], old["factors"][dimension], atol=noise)
    assert fit.roles()["role"].tolist() == old["roles"]


@every_kind
def test_rows_checks_and_history_are_there(name):
    fit, table, old = opened(name)
    assert_frame_equal(fit.cate(**old["pair"]), fit.cate(table, **old["pair"]), atol=1e-4)
    assert fit.ate(**old["pair"]).mean == pytest.approx(
        old["ate"], abs=np.nan_to_num(old["ate_sd"], nan=0.5)
    )
    if name != "awkward":  # its absurd outcome was set aside, and a new table keeps it
        assert fit.elpd(table).total == pytest.approx(old["elpd"], abs=4)
    assert np.isfinite(fit.check(draws=20).table["observed"]).any()
    assert fit.summary()["Rows"].startswith(str(len(table)))
    with zipfile.ZipFile(SAVED / f"{name}.zip") as archive:
        steps = json.loads(archive.read("manifest.json"))["state"]
    assert len(fit.history) == len(dict(steps["dict"])["history"])
    assert np.isfinite(fit.history["loss"]).all()


@every_kind
def test_it_saves_again_as_format_2(name, tmp_path):
    fit, _, old = opened(name)
    fit.save(tmp_path / "fit")
    again = TEDVAE.load(tmp_path / "fit", **CUSTOM.get(name, {}))
    assert_frame_equal(again.cate(**old["pair"]), fit.cate(**old["pair"]), check_exact=True)
    assert_frame_equal(again.factors(), fit.factors(), check_exact=True)
    assert_frame_equal(again.history, fit.history)


def test_the_first_saved_fit_still_opens():
    expected, fit = pd.read_csv(SAVED / "first.csv"), TEDVAE.load(SAVED / "first.zip")
    outcomes = fit.potential_outcomes(expected)
    np.testing.assert_allclose(outcomes, expected[["untreated", "treated"]], atol=0.02)
    assert len(fit.roles()) == 4 and "Effect of t" in fit.summary()["Answer"]
    assert fit.diagnose()["verdict"].notna().all()


@pytest.mark.parametrize(
    ("zone", "hour"),
    [
        ("Europe/Paris", 2),
        ("tzfile('/usr/share/zoneinfo/Europe/Paris')", 2),
        ("tzoffset(None, -7200)", 22),
        ("UTC+03:00", 3),
        ("tzstr('unknown')", 0),
    ],
)
def test_an_index_keeps_its_zone_however_that_was_written(zone, hour):
    parts = {"levels": [{"array": 0}], "zones": [zone], "names": ["when"]}
    times = {"0": np.array(["2020-06-01"], "datetime64[s]")}
    (time,) = records.read({"index": {"dict": [*map(list, parts.items())]}}, times)
    assert time == pd.Timestamp("2020-06-01", tz="UTC") and time.hour == hour
