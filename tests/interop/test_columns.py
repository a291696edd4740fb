"""The cluster, and the columns of extensions, reach the model by every way in."""

import dask.dataframe
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from conftest import fit_study, quick, study

from tedvae import TEDVAE, likelihoods
from tedvae.cli import main
from tedvae.interop.econml import EconML
from tedvae.interop.units import effects_given

RNG = np.random.default_rng(0)
SITE = np.arange(600) % 12
TABLE = study(600).round(3).assign(site=SITE, years=RNG.uniform(size=600).round(3))
# Under a link, a site's level moves its effects too.
TABLE["y"] = RNG.poisson(np.exp(SITE / 4 + TABLE.t / 2 + TABLE.years * TABLE.t))
NEW = TABLE.assign(score=TABLE.score + 0.5)  # so that no row is known from training
DESIGN = {"covariates": ["age", "score"], "cluster": "site"}


def by_years(t, years):
    return t * years * pyro.sample("per_year", dist.Normal(0.0, 1.0))


@pytest.fixture(scope="module")
def extended():
    fit = fit_study(quick(likelihood=likelihoods.Poisson(), extensions=[by_years]), TABLE, **DESIGN)
    for other in (NEW.drop(columns="site"), NEW.assign(years=0.0)):
        assert (fit.cate(other) - fit.cate(NEW))["mean"].abs().max() > 0.5
    return fit


def from_parquet(fit, table, folder):
    table.to_parquet(folder / "new.parquet")
    return fit.cate(folder / "new.parquet")["mean"]


WAYS = {
    "parquet": from_parquet,
    "dask": lambda fit, table, _: fit.cate(dask.dataframe.from_pandas(table, 2)).compute()["mean"],
    "econml": lambda fit, table, _: EconML(fit).effect(table),
    "dowhy": lambda fit, table, _: effects_given(fit, table, TABLE)["mean"],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("table", [NEW, NEW.drop(columns="site")], ids=["with", "without"])
def test_libraries_pass_them_on(way, table, extended, tmp_path):
    effects = WAYS[way](extended, table, tmp_path)
    np.testing.assert_allclose(effects, extended.cate(table)["mean"], rtol=1e-3, atol=1e-4)


def test_the_command_line_passes_the_cluster_on(tmp_path):
    TABLE.to_parquet(tmp_path / "in.parquet")
    words = "--outcome y --treatment t --covariates age,score --cluster site --likelihood poisson"
    words += " --without-rows --quiet --out"
    assert main(["fit", str(tmp_path / "in.parquet"), *words.split(), str(tmp_path)]) == 0
    fit = TEDVAE.load(model := str(tmp_path / "fit.tedvae"))
    written = pd.read_csv(tmp_path / "effects.csv")["mean"]
    np.testing.assert_allclose(written, fit.cate(TABLE)["mean"], rtol=1e-3)
    for table in (NEW, NEW.drop(columns="site")):
        for kind in ("csv", "parquet", "stata"):
            path, out = str(tmp_path / f"new.{kind.replace('stata', 'dta')}"), tmp_path / "out.csv"
            getattr(table, f"to_{kind}")(path)
            assert main(["predict", model, path, "--out", str(out), "--overwrite"]) == 0
            np.testing.assert_allclose(pd.read_csv(out)["mean"], fit.cate(table)["mean"], rtol=1e-3)
