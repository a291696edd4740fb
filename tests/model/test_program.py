"""The model and the guide as Pyro programs."""

import copy

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import default, fit_study, quick, small_paper, study
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceMeanField_ELBO
from pyro.infer.inspect import get_model_relations
from torch.distributions import Normal
from torch.nn.functional import binary_cross_entropy_with_logits

from tedvae import datasets, pipeline, priors
from tedvae.model.sites import Sites
from tedvae.model.structure import Fixed, map_tensors

PRESETS = pytest.mark.parametrize("preset", [quick, small_paper])


@pytest.fixture(autouse=True)
def own_store():
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def normal_log_density(value, loc, scale):
    return (-(((value - loc) / scale) ** 2) / 2 - (scale * (2 * torch.pi) ** 0.5).log()).sum()


def bernoulli_log_density(value, logits):
    return -binary_cross_entropy_with_logits(logits, value, reduction="sum")


@PRESETS
@pytest.mark.parametrize(("alpha_t", "alpha_y"), [(3.0, 7.0), (7.0, 0.0), (5.0, 5.0)])
def test_loss_and_gradient_equal_the_objective_written_by_hand(preset, alpha_t, alpha_y):
    table = study(60)[["age", "score", "t", "y"]]
    fit = fit_study(preset(alpha_t=alpha_t, alpha_y=alpha_y), table)
    model, (x, t, y, _), one = fit.module, fit.tensors(), torch.ones(())
    torch.manual_seed(1)
    loss = Trace_ELBO().differentiable_loss(model.model, model.guide, x, t, y)

    torch.manual_seed(1)
    sites, objective = Sites(), 0
    if model.posterior:
        noise = torch.randn(model.posterior.size)
        parts = model.posterior.values()
        for part, piece in zip(parts, noise.split([part.size for part in parts]), strict=True):
            values, stretch = part(piece)
            sites.update(values)
            objective += stretch - normal_log_density(piece, 0, one)
        objective += sum(model.prior[name]().log_prob(value) for name, value in sites.items())
    z, tempered = [], 0
    for encoder in model.encoders:
        loc, scale = encoder.moments(sites, model.features(x))
        z.append(Normal(loc, scale).expand((60, encoder.dim)).rsample())
        tempered += normal_log_density(z[-1], 0, one) - normal_log_density(z[-1], loc, scale)
    (p_x,) = model.decoder(*z).parts
    tempered += normal_log_density(x, p_x.loc, p_x.scale)
    objective += tempered / (1 + max(alpha_t, alpha_y))
    for weight, head in ((1, model.t_head), (alpha_t, model.aux_t_head)):
        objective += weight / (1 + alpha_t) * bernoulli_log_density(t, head(sites, *z[:2]).logits)
    leak = model.offset.leak(sites, model.features, x)
    for weight, head in ((1, model.y_head), (alpha_y, model.aux_y_head)):
        p_y = head(sites, *z[1:], t, leak)
        objective += weight / (1 + alpha_y) * normal_log_density(y, p_y.loc, p_y.scale)

    assert loss.item() == pytest.approx(-objective.item(), rel=1e-5)
    parameters = list(model.parameters())
    ours, by_hand = (torch.autograd.grad(value, parameters) for value in (loss, -objective))
    torch.testing.assert_close(ours, by_hand, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("prior", [None, dist.Uniform(0.5, 3.0)], ids=repr)
def test_the_guide_knows_how_much_it_stretches_its_noise(prior):
    fit = fit_study(quick(heterogeneity_prior=prior, effect_prior=dist.HalfNormal(3.0)), study(200))
    for label, skipped in (("outcome", 0), ("treatment", 1), ("constants", 1)):
        part = fit.module.posterior[label]

        def flat(noise, part=part):
            return torch.cat([value.flatten() for value in part(noise)[0].values()])

        noise = torch.randn(part.size)
        slopes = torch.autograd.functional.jacobian(flat, noise, vectorize=True)[:, skipped:]
        assert part(noise)[1].item() == pytest.approx(slopes.double().slogdet()[1].item(), abs=0.01)


@PRESETS
def test_conditioning_from_outside_equals_passing_the_data(preset):
    table = study(100)
    table.loc[:4, "t"] = table.loc[3:9, "y"] = table.loc[8:14, "age"] = np.nan
    fit = fit_study(preset(alpha_t=3.0), table)
    x, t, y, _ = fit.tensors()
    found = []
    for model, data in ((fit.model, (t, y)), (poutine.condition(fit.model, {"t": t, "y": y}), ())):
        torch.manual_seed(1)
        loss = Trace_ELBO().differentiable_loss(model, fit.guide, x, *data)
        found.append([loss, *torch.autograd.grad(loss, list(fit.module.parameters()))])
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_factor_on_the_average_effect_has_its_right_weight():
    fit = fit_study(default(), study(300))
    rows = fit.tensors()

    def moments():
        drawn = fit.module.posterior.at(fit.module.posterior.even_noise(2000))["average_effect"]
        return drawn.mean().item(), drawn.std().item()

    def model(*rows):
        effect = poutine.trace(fit.model).get_trace(*rows).nodes["average_effect"]["value"]
        pyro.factor("belief", Normal(mean - 4 * sd, sd).log_prob(effect))

    mean, sd = moments()
    options = {"lr": 0.1, "lrd": 0.98, "clip_norm": 1e9}
    elbo = Trace_ELBO(8, max_plate_nesting=1, vectorize_particles=True)
    svi = SVI(model, fit.guide, pyro.optim.ClippedAdam(options), elbo)
    for _ in range(200):
        svi.step(*rows)
    assert (moments()[0] - mean) / sd == pytest.approx(-2, abs=0.25)  # halfway
    assert moments()[1] / sd == pytest.approx(0.5**0.5, rel=0.15)


@PRESETS
def test_every_parameter_moves(preset, monkeypatch):
    before, train = {}, pipeline.train

    def spy(model, *arguments):
        before.update(copy.deepcopy(dict(model.named_parameters())))
        train(model, *arguments)

    monkeypatch.setattr(pipeline, "train", spy)
    fit = fit_study(preset(), datasets.three_blocks(500).frame)
    after = dict(fit.module.named_parameters())
    assert len(after) > 15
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

    with torch.no_grad(), pyro.plate("draws", 4000 if published else 2000, dim=-2):
        guide = poutine.trace(fit.guide).get_trace(x)
        effects = effect(guide)
        shifted = effect(guide, z_t=guide.nodes["z_t"]["value"] + 5)
    assert effects.mean(0).numpy() == pytest.approx(fit.cate(rows)["mean"].to_numpy(), abs=0.03)
    assert torch.equal(effects, shifted)


@PRESETS
def test_the_graph_is_the_papers(preset):
    fit = fit_study(preset(), datasets.three_blocks(500).frame)
    relations = get_model_relations(fit.model, model_kwargs={"rows": 3})["sample_sample"]
    local = set(relations) - {*fit.module.prior, "aux_t", "aux_y"}
    parents = {site: local & set(relations[site]) for site in local}
    parents.pop("optimism", None)  # a factor, and only after a search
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
    assert drawn.shape == (5, 1000)
    assert 0.8 < torch.corrcoef(torch.stack([drawn.mean(0), y]))[0, 1] < 0.99
    assert Predictive(fit.model, num_samples=2, parallel=parallel)(rows=7)["x"].shape == (
        2,
        7,
        4,
    )


def test_condition_fixes_a_site(fit):
    zeros = torch.zeros(3, fit.module.encoder_c.dim)
    site = (
        poutine.trace(poutine.condition(fit.model, {"z_c": zeros})).get_trace(rows=3).nodes["z_c"]
    )
    assert site["is_observed"] and torch.equal(site["value"], zeros)


@pytest.mark.parametrize(
    "elbo",
    [
        TraceMeanField_ELBO(),
        Trace_ELBO(num_particles=2),
        Trace_ELBO(num_particles=3, vectorize_particles=True, max_plate_nesting=1),
    ],
)
def test_users_can_train_two_fits_in_their_own_loops(elbo):
    for fit in [fit_study(quick(steps=1), study(100)) for _ in range(2)]:
        fit.module.posterior["outcome"].shift.data += 1  # or it would have nothing left to learn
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


@pytest.mark.filterwarnings("error:Failed to verify mean field")
@pytest.mark.parametrize("elbo", [Trace_ELBO(), TraceMeanField_ELBO()])
@pytest.mark.parametrize("kind", ["arms", "dose", "paper", "encoder"])
def test_stock_pyro_runs_every_kind_of_fit(kind, elbo):
    table = study(150)
    table["t"] = {"arms": table.t * (1 + table.index % 2), "dose": table.t + table.y / 9}.get(
        kind, table.t
    )
    settings = {"encoder": torch.nn.Linear} if kind == "encoder" else {}
    preset = small_paper if kind == "paper" else quick
    fit = fit_study(preset(**settings), table, **{"control": 0} if kind == "arms" else {})
    rows, before = fit.tensors(), copy.deepcopy(fit.module.state_dict())
    assert np.isfinite(SVI(fit.model, fit.guide, pyro.optim.Adam({}), elbo).step(*rows))
    assert not any(value.equal(before[name]) for name, value in fit.module.named_parameters())
    for parallel in (False, True):
        drawn = Predictive(fit.model, guide=fit.guide, num_samples=3, parallel=parallel)(rows.x)
        assert drawn["y"].shape == drawn["t"].shape == (3, 150)
    assert "t -> y" in pyro.render_model(fit.model).source


@pytest.mark.parametrize("context", [lambda: pyro.plate("mine", 3), torch.inference_mode])
def test_a_fit_ignores_its_callers_context(context):
    expected = fit_study(quick(), study(100)).cate()
    with context():
        fit = fit_study(quick(), study(100))
        assert fit.cate().equals(expected) and fit.posterior_predictive(draws=2).y.shape == (2, 100)


@pytest.mark.parametrize(
    "settings",
    [
        {"dim_c": 0, "prior_y": priors.Mixture(), "noise_prior": dist.LogNormal(0.0, 1.0)},
        {"dim_y": 0, "prior_c": dist.Laplace(0.0, 1.0), "effect_prior": dist.Cauchy(0.0, 1.0)},
        {"encoder": torch.nn.Linear, "weight_prior": dist.StudentT(4.0)},
    ],
    ids=["dim_c", "dim_y", "encoder"],
)
def test_every_tensor_moves_with_the_module(settings):
    fit = fit_study(quick(**settings), study(100))
    rows, model, devices = fit.tensors().to("meta"), fit.module.to("meta"), set()
    for module in model.modules():
        held = module.value if isinstance(module, Fixed) else list(vars(module).values())
        if module is not model.features:  # it remembers its last rows, and checks their device
            map_tensors(lambda tensor: devices.add(tensor.device.type), held)
    with pyro.validation_enabled(False):
        guide = poutine.trace(model.guide).get_trace(*rows)
        joint = poutine.trace(poutine.replay(model.model, guide)).get_trace(*rows)
        for node in joint.nodes.values():
            if node["type"] == "sample" and node["name"] != "rows":
                devices.add(node["fn"].log_prob(node["value"]).device.type)
    assert devices == {"meta"}
