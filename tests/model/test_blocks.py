"""The sample sites hold their own blocks, and each covariate gets its role."""

import numpy as np
import pytest
import torch
from conftest import default, fit_study, quick
from pyro import poutine

from tedvae import datasets, metrics, priors


@pytest.mark.parametrize(
    ("covariates", "settings", "own"),
    [
        ("linear", {}, 0.9),
        ("mixed", {}, 0.8),
        ("direct", {}, 0.95),
        ("linear", {"prior_c": priors.Mixture(3), "prior_y": priors.Laplace(), "steps": 100}, 0.9),
    ],
)
def test_blocks_and_roles_are_recovered(covariates, settings, own):
    data = datasets.three_blocks(covariates=covariates, seed=11)
    fit = default(members=4, **settings).fit(data.x, data.y, data.t)
    explained = metrics.block_recovery(fit.factors(), data.factors).to_numpy()
    assert explained.diagonal().min() > own
    assert (explained - np.diag(explained.diagonal())).max() < 0.05
    assert (fit.roles()["role"] == data.roles).mean() > 0.95


def test_each_members_sample_sites_are_in_one_frame(blocks, blocks_fit):
    with torch.no_grad():
        sites = (
            poutine.trace(poutine.seed(blocks_fit.module.guide, 0))
            .get_trace(*blocks_fit.tensors())
            .nodes
        )
    factors = blocks_fit.factors()
    for name in ("z_t0", "z_t1", "z_c0", "z_c1", "z_y0", "z_y1"):
        draws = sites[name[:3]]["value"][..., int(name[3])].numpy()
        assert np.corrcoef(factors[name], draws)[0, 1:].min() > 0.9


def test_blocks_take_what_they_need_and_leave_other_factors_out(blocks):
    train, rng = blocks[0], np.random.default_rng(0)
    bystander = rng.normal(size=3000)
    extra = {f"b{i}": bystander + 0.5 * rng.normal(size=3000) for i in range(4)}
    fit = fit_study(quick(), train.frame.assign(**extra))
    assert (fit.dimensions()["kind"] == "factor").sum() == 6
    held = fit.factors().loc[:, fit.dimensions()["kind"] == "factor"]
    assert held.corrwith(train.y * 0 + bystander).abs().max() < 0.35
    assert (fit.roles().loc[list(extra), "role"] == "none").all()


@pytest.mark.parametrize("size", [2, 4])
def test_small_blocks_keep_to_their_sizes_and_still_give_the_effect(blocks, size):
    train, test = blocks
    fit = fit_study(quick(dim_t=size, dim_c=size, dim_y=size), train.frame)
    assert max(fit.factors().filter(like=block).shape[1] for block in ("z_t", "z_c", "z_y")) == size
    assert metrics.pehe(fit.cate(test.x)["mean"], test.effect) < 0.3


def test_a_covariate_that_only_correlates_with_a_cause_has_no_role():
    data = datasets.three_blocks(covariates="direct", seed=3)
    noise = np.random.default_rng(0).normal(size=3000)
    roles = fit_study(quick(), data.frame.assign(neighbour=0.7 * data.x.x2 + 0.7 * noise)).roles()
    assert roles.loc[["x2", "neighbour"], "role"].tolist() == ["confounder", "none"]


def test_the_table_of_roles_and_the_loadings(blocks_fit):
    roles, loadings = blocks_fit.roles(), blocks_fit.loadings()
    assert roles.loc["x8", "confidence"] > 0.9 and roles["confidence"].between(0, 1).all()
    assert roles.loc["x0", "treatment_strength"] > 0.15 > roles.loc["x16", "treatment_strength"]
    assert (
        loadings.loc["x0"].abs().idxmax().startswith("z_t")
        and loadings.loc["x0"].abs().max() > 0.85
    )
