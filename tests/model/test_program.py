"""The model and the guide as Pyro programs."""

import copy

import pyro
import pytest
import torch
from conftest import fit_study, quick, small_paper, study
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceMeanField_ELBO
from pyro.infer.inspect import get_model_relations
from torch.distributions import MultivariateNormal, Normal
from torch.nn.functional import binary_cross_entropy_with_logits

from tedvae import datasets, pipeline

PRESETS = pytest.mark.parametrize("preset", [quick, small_paper])


@pytest.fixture(autouse=True)
def own_store():
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def normal_log_density(value, loc, scale):
    return (-(((value - loc) / scale) ** 2) / 2 - (scale * (2 * torch.pi) ** 0.5).log()).sum()


@PRESETS
def test_loss_and_gradient_equal_the_objective_written_by_hand(preset):
    table = study(60)[["age", "score", "t", "y"]]
    fit = fit_study(preset(alpha_t=3.0, alpha_y=7.0), table)
    model, (x, t, y, _) = fit.module, fit.tensors()
    torch.manual_seed(1)
    loss = Trace_ELBO().differentiable_loss(model.model, model.guide, x, t, y)

    torch.manual_seed(1)
    q_w, features = model.weight_posterior(), model.features(x)
    w = q_w.expand((model.members, 1)).rsample()
    objective = (1 + 7) * (normal_log_density(w, 0, torch.ones(())) - q_w.log_prob(w).sum())
    z = []
    for encoder in (model.encoder_t, model.encoder_c, model.encoder_y):
        loc, scale = encoder.moments(w, features)
        z.append(Normal(loc, scale).expand((model.members, 60, encoder.dim)).rsample())
        objective += normal_log_density(z[-1], 0, torch.ones(())) - normal_log_density(
            z[-1], loc, scale
        )
    (p_x,) = model.decoder(*z).parts
    objective += normal_log_density(x, p_x.loc, p_x.scale)
    for weight, head in ((1, model.t_head), (3, model.aux_t_head)):
        logits = head(w, z[0], z[1]).logits
        objective -= weight * binary_cross_entropy_with_logits(
            logits, t.expand_as(logits), reduction="sum"
        )
    for weight, head in ((1, model.y_head), (7, model.aux_y_head)):
        p_y = head(w, z[1], z[2], t)
        objective += weight * normal_log_density(y, p_y.loc, p_y.scale)

    assert loss.item() == pytest.approx(-objective.item(), rel=1e-4)
    parameters = list(model.parameters())
    ours, by_hand = (torch.autograd.grad(value, parameters) for value in (loss, -objective))
    torch.testing.assert_close(ours, by_hand, rtol=2e-3, atol=2e-2)


def test_the_weights_density_is_that_of_a_full_normal(fit):
    posterior = fit.module.weight_posterior
    with torch.no_grad():
        size = posterior.start.shape[-1]
        mean = posterior.at(torch.zeros_like(posterior.start))
        root = (posterior.at(torch.eye(size)[:, None, None].expand(-1, 8, 1, -1)) - mean)[
            :, 0, 0
        ].T.double()
        exact = MultivariateNormal(mean[0, 0].double(), root @ root.T)
        draw = posterior().sample().clone()  # a copy, so that no cached noise is used
        assert posterior().log_prob(draw)[0, 0].item() == pytest.approx(
            exact.log_prob(draw[0, 0].double()).item(), abs=0.5
        )


@PRESETS
def test_every_parameter_moves(preset, monkeypatch):
    before, train = {}, pipeline.train

    def spy(model, *arguments):
        before.update(copy.deepcopy(dict(model.named_parameters())))
        train(model, *arguments)

    monkeypatch.setattr(pipeline, "train", spy)
    fit = fit_study(preset(), datasets.three_blocks(500).frame)
    after = dict(fit.module.named_parameters())
    assert len(after) > 20
    assert [name for name in after if torch.equal(after[name], before[name])] == []


@pytest.mark.parametrize("published", [False, True])
def test_cate_agrees_with_do_and_ignores_z_t(published, blocks, blocks_fit):
    fit = (
        fit_study(small_paper(epochs=20, num_samples=4000), blocks[0].frame)
        if published
        else blocks_fit
    )
    rows = blocks[1].x.head(10)
    x = fit.tensors(rows).x

    def effect(guide, **fixed):
        means = [
            poutine.trace(
                poutine.do(poutine.replay(fit.model, guide), {"t": torch.tensor(arm), **fixed})
            )
            .get_trace(x)
            .nodes["y"]["fn"]
            .mean
            for arm in (0.0, 1.0)
        ]
        return (means[1] - means[0]) * fit.state.schema.outcome.scale

    with torch.no_grad(), pyro.plate("draws", 4000 if published else 400, dim=-3):
        guide = poutine.trace(fit.guide).get_trace(x)
        effects = effect(guide)
        shifted = effect(guide, z_t=guide.nodes["z_t"]["value"] + 5)
    assert effects.mean((0, 1)).numpy() == pytest.approx(
        fit.cate(rows)["mean"].to_numpy(), abs=0.03
    )
    assert torch.equal(effects, shifted)


@PRESETS
def test_the_graph_is_the_papers(preset):
    fit = fit_study(preset(), datasets.three_blocks(500).frame)
    relations = get_model_relations(fit.model, model_kwargs={"rows": 3})["sample_sample"]
    parents = {
        site: set(causes) - {"weights"} for site, causes in relations.items() if site != "weights"
    }
    assert parents == {
        **{block: set() for block in ("z_t", "z_c", "z_y")},
        "x": {"z_t", "z_c", "z_y"},
        "t": {"z_t", "z_c"},
        "y": {"t", "z_c", "z_y"},
    }
    assert "z_c -> y" in pyro.render_model(fit.model).source


def test_the_guide_reads_x_alone(fit):
    x, t, y, _ = fit.tensors()
    traces = [
        poutine.trace(poutine.seed(fit.guide, 0)).get_trace(x, *rest)
        for rest in ((t, y), (1 - t, -y))
    ]
    for site in ("z_t", "z_c", "z_y"):
        assert torch.equal(*(trace.nodes[site]["value"] for trace in traces))


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_simulates_what_is_left_out(fit, parallel):
    x, t, y, _ = fit.tensors()
    drawn = Predictive(fit.model, guide=fit.guide, num_samples=5, parallel=parallel)(x, t)["y"]
    assert drawn.shape == (5, 8, 1000)
    assert 0.8 < torch.corrcoef(torch.stack([drawn.mean((0, 1)), y]))[0, 1] < 0.99
    assert Predictive(fit.model, num_samples=2, parallel=parallel)(rows=7)["x"].shape == (
        2,
        8,
        7,
        4,
    )


def test_condition_fixes_a_site(fit):
    zeros = torch.zeros(8, 3, fit.module.encoder_c.dim)
    site = (
        poutine.trace(poutine.condition(fit.model, {"z_c": zeros})).get_trace(rows=3).nodes["z_c"]
    )
    assert site["is_observed"] and torch.equal(site["value"], zeros)


@pytest.mark.parametrize(
    "elbo",
    [
        TraceMeanField_ELBO(),
        Trace_ELBO(num_particles=2),
        Trace_ELBO(num_particles=3, vectorize_particles=True, max_plate_nesting=2),
    ],
)
def test_users_can_train_two_fits_in_their_own_loops(elbo):
    for fit in [fit_study(quick(steps=1), study(100)) for _ in range(2)]:
        before, rows = fit.cate()["mean"], fit.tensors()
        svi = SVI(fit.model, fit.guide, pyro.optim.Adam({"lr": 0.03}), elbo)
        losses = torch.tensor([svi.step(*rows) for _ in range(20)])
        assert losses[-5:].mean() < losses[:5].mean()
        assert not fit.cate()["mean"].equals(before)


@PRESETS
@pytest.mark.parametrize("empty", ["t", "c", "y", "cy", "tcy"])
def test_any_block_may_be_empty(preset, empty):
    fit = fit_study(preset(**{f"dim_{block}": 0 for block in empty}), study(100))
    assert {name[2] for name in fit.factors()} == set("tcy") - set(empty)
    assert fit.cate()["mean"].notna().all() and fit.posterior_predictive(draws=2).y.shape == (
        2,
        100,
    )
