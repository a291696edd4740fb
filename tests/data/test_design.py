"""Weights, clusters and copies, at fit and in later tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from tables import BASE, ROWS, N, decoded, read

from tedvae import arguments
from tedvae.data.cells import DataError, DataWarning

pytestmark = pytest.mark.filterwarnings("error")
TABLE = BASE.assign(site=ROWS % 30 * 7, w=1.0 + ROWS % 4)
SITES, WEIGHTS = TABLE.site.to_numpy(), TABLE.w.to_numpy()


@pytest.mark.parametrize(
    ("table", "covariates", "cluster", "name"),
    [
        (TABLE, ["a"], "site", "site"),
        (TABLE, ["site", "a"], "site", "site"),
        (TABLE.drop(columns="w"), "all", "site", "site"),
        (TABLE.drop(columns="w"), "all", SITES, "site"),
        (BASE, "all", SITES, "(cluster)"),
    ],
)
def test_a_cluster_with_both_arms_is_adjusted_for(table, covariates, cluster, name):
    fit = read(table, covariates, cluster=cluster)
    assert fit.schema.names == ["a", name] and fit.schema.covariates[-1].levels == 30
    assert decoded(fit)[name].tolist() == SITES.tolist()
    assert torch.equal(arguments.covariates(fit, table)[0], fit.study.rows.x)
    for later in (BASE + 1, TABLE.assign(site=-1, a=0.0)):
        x, _, unknown = arguments.covariates(fit, later)
        assert x[:, 1].isinf().all() and not unknown


def test_bare_arrays_need_no_cluster_column():
    fit = read(BASE[["a"]].to_numpy(), None, outcome=BASE.y, treatment=BASE.t, cluster=SITES)
    assert arguments.covariates(fit, np.zeros((2, 1)))[0].shape == (2, 2)


def test_a_cluster_randomised_trial_is_not_refused():
    school = ROWS % 8
    traits = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 9))[school]).add_prefix("x")
    table = BASE.assign(school=school, t=school % 2).join(traits)
    assert read(table, cluster="school").schema.describe().read_as["school"] == "left out"
    table["name"] = [f"school {k}" for k in school]
    with pytest.warns(DataWarning, match="'school'.*'name'.*assigned by cluster"):
        assert read(table, ["a", "school", "name"], cluster="school").schema.names == ["a"]


def test_too_many_clusters_are_reported(monkeypatch):
    monkeypatch.setattr("tedvae.data.covariates.MOST_CATEGORIES", 20)
    with pytest.warns(DataWarning, match="'site'.*over 20 levels"):
        assert "over 20" in read(TABLE, ["a"], cluster="site").schema.describe().note["site"]


@pytest.mark.parametrize("named", [True, False])
def test_the_design_follows_the_rows(named):
    design = (
        {"weights": "w", "cluster": "site"} if named else {"weights": WEIGHTS, "cluster": SITES}
    )
    table = TABLE if named else BASE
    fit = read(table, ["a"], **design)
    assert (fit.schema.weights, fit.schema.cluster) == (("w", "site") if named else (None, None))
    order = np.random.default_rng(0).permutation(N)[:200]
    for later in (table.iloc[order], table.iloc[order].reset_index(drop=True)):
        study = arguments.study(fit, later)
        assert study.source.tolist() == order.tolist()
        assert study.rows.weight.tolist() == WEIGHTS[order].tolist()
        assert arguments.weights(fit, later).tolist() == WEIGHTS[order].tolist()
        assert (pd.factorize(study.clusters.numpy())[0] == pd.factorize(SITES[order])[0]).all()
        assert torch.equal(study.rows.x, fit.study.rows.x[order])
    new = BASE.assign(a=BASE.a + 1)
    with pytest.raises(DataError, match="weights=False"):
        arguments.weights(fit, new)
    with pytest.raises(DataError, match=f"{'site' * named}.*cluster=False"):
        arguments.study(fit, new, weights=False)
    for options in ({"weights": False, "cluster": False}, {"averaging": False}):
        study = arguments.study(fit, new, **options)
        assert study.clusters is None and (study.rows.weight == 1).all()
        assert (study.source == -1).all()


def test_five_clusters_are_needed_at_fit_only():
    fit = read(TABLE, ["a"], cluster="site")
    assert len(arguments.study(fit, TABLE[TABLE.site < 10]).clusters.unique()) == 2
    with pytest.raises(DataError, match="has 4 values"):
        read(TABLE, ["a"], cluster="w")


def test_tied_rows_get_their_own_weights_or_an_error():
    table = BASE.assign(a=ROWS % 3, y=ROWS // 3 % 2)
    fit = read(table, weights=WEIGHTS)
    assert arguments.study(fit, table[::-2]).rows.weight.tolist() == WEIGHTS[::-2].tolist()
    with pytest.raises(DataError, match="weights=False"):
        arguments.study(fit, table[::-2].reset_index(drop=True))


def test_samples_remember_their_rows():
    study = read(BASE).study
    some = study.sample(100, 1).sample(10, 2)
    assert some.source.tolist() == some.index.tolist() == sorted(some.index) and some.total == 10


@pytest.mark.parametrize(
    "table",
    [BASE, BASE.assign(y=BASE.y > 0), BASE.assign(a=ROWS % 3), BASE.round(2).assign(b=ROWS)],
)
@pytest.mark.parametrize("times", [5, 1 + ROWS % 3, 1 + (ROWS < 60)])
def test_rows_that_a_join_repeated_are_clusters(table, times):
    joined = table.loc[table.index.repeat(times)]
    with pytest.warns(DataWarning, match="repeat another row"):
        fit = read(joined)
    assert fit.study.clusters.tolist() == joined.index.tolist()
    assert fit.study.copies == len(joined) - N and fit.schema.names == list(
        table.drop(columns=["t", "y"])
    )
    assert arguments.study(fit, joined[:40]).clusters.tolist() == joined.index[:40].tolist()
    fit = read(joined, cluster=False)
    assert fit.study.clusters is None and arguments.study(fit, joined).clusters is None


def test_an_identifier_of_repeated_rows_is_no_category():
    with pytest.warns(DataWarning):
        fit = read(pd.concat([BASE.assign(id=[f"P{k}" for k in ROWS])] * 3))
    assert fit.schema.names == ["a"] and fit.study.copies == 2 * N


@pytest.mark.parametrize("columns", [1, 4, 12, 25])
@pytest.mark.parametrize("size", [200, 5000])
def test_chance_ties_are_no_copies(columns, size):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.binomial(1, 0.12, (size, columns))).add_prefix("x")
    t = rng.binomial(1, 0.05 + 0.8 * x.x0)
    zeros = rng.binomial(1, 0.2, size) * rng.lognormal(size=size)
    counts, rounded = rng.poisson(2, size), rng.normal(size=size).round(2)
    for y in (zeros, counts, rounded, rng.binomial(1, 0.03, size), rng.binomial(1, 0.5, size)):
        assert read(x.assign(t=t, y=y)).study.clusters is None
