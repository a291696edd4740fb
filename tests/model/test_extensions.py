"""Terms of the user's own, from `fit` to a saved file; and SVI against NUTS."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import default, fit_study, quick, small_paper, study
from pandas.testing import assert_frame_equal
from pyro import poutine
from pyro.infer import MCMC, NUTS
from torch.nn.functional import pad

from tedvae import TEDVAE
from tedvae.extensions import Bias
from tedvae.model.sites import Sites

COVARIATES = ["age", "score", "region"]
INTERCEPTS = np.random.default_rng(5).normal(0, 2, 12)


def by_school(school):
    spread = pyro.sample("school_sd", dist.HalfNormal(5.0))
    with pyro.plate("schools", school.size):
        return school.pick(pyro.sample("school_effect", dist.Normal(0.0, spread)))


def hidden(t):
    return t * pyro.sample("hidden_confounding", dist.Normal(0.5, 0.3))


def schools(rows, seed=0):
    table, school = study(rows, seed), np.arange(rows) % len(INTERCEPTS)
    return table.assign(school=[f"s{j:02}" for j in school], y=table.y + INTERCEPTS[school])


@pytest.fixture(scope="module")
def extended():
    return fit_study(default(extensions=[by_school]), schools(360), covariates=COVARIATES)


def test_a_random_intercept_is_recovered_and_sharpens_the_answers(extended):
    plain, new = fit_study(default(), schools(360), covariates=COVARIATES), schools(360, seed=1)
    data = extended.to_arviz(draws=48)
    posterior = data["posterior"].mean(["chain", "draw"])
    assert np.std(posterior["school_effect"].to_numpy() - INTERCEPTS) < 0.3
    assert float(posterior["school_sd"]) == pytest.approx(INTERCEPTS.std(), rel=0.3)
    assert float(posterior["noise"]) == pytest.approx(1, abs=0.15)
    assert data["prior"]["school_effect"].shape == (8, 6, 12)
    assert abs(extended.ate().mean - 2) < 3 * extended.ate().sd < 3 * 0.7 * plain.ate().sd
    assert (extended.cate(new)["mean"] - 2 - new.score).std() < 0.35
    assert extended.elpd(new).total > plain.elpd(new).total + 100
    assert extended.check(["mean", "sd"], draws=100).passed
    assert "by_school" in extended.summary()["Extensions"]


def test_the_guide_starts_with_the_noise_that_an_extension_leaves(extended):
    start = fit_study(default(extensions=[by_school], steps=1), schools(360), covariates=COVARIATES)
    first, last = (fit.state.posterior.sites["average_effect"].std() for fit in (start, extended))
    assert float(first / last) == pytest.approx(1, abs=0.15)


def test_a_new_level_is_a_typical_one_with_more_doubt(extended):
    rows = schools(12, seed=1).assign(age=50, score=0.0, region="west")
    unseen = extended.potential_outcomes(rows.assign(school="new"))
    seen = extended.potential_outcomes(rows)
    assert (seen[0] - INTERCEPTS).std() < 0.3
    np.testing.assert_allclose(unseen.iloc[0], seen.mean(), atol=0.6)
    spread = extended.posterior_predictive(rows.assign(school="new", t=0), draws=60).y.std()
    assert spread.mean() == pytest.approx((1 + INTERCEPTS.var()) ** 0.5, rel=0.25)


def test_an_extension_is_saved_and_passed_again(extended, tmp_path):
    extended.save(tmp_path / "fit")
    with pytest.raises(ValueError, match="extensions"):
        TEDVAE.load(tmp_path / "fit")
    loaded, new = TEDVAE.load(tmp_path / "fit", extensions=[by_school]), schools(24, seed=1)
    assert_frame_equal(loaded.potential_outcomes(new), extended.potential_outcomes(new))
    assert loaded.ate() == extended.ate()


def test_a_bias_shifts_and_widens_the_effect_but_not_the_predictions(tmp_path):
    table, new = study(400), study(200, seed=1)
    plain = fit_study(default(), table)
    fit = fit_study(default(extensions=[Bias(hidden)], steps=150), table)
    assert fit.ate().mean == pytest.approx(plain.ate().mean - 0.5, abs=0.06)
    assert fit.ate().sd == pytest.approx(np.hypot(plain.ate().sd, 0.3), rel=0.15)
    assert (plain.cate(new) - fit.cate(new))["mean"].mean() == pytest.approx(0.5, abs=0.08)
    assert (fit.cate(new)["sd"] > plain.cate(new)["sd"]).mean() > 0.95
    assert fit.elpd(new).total == pytest.approx(plain.elpd(new).total, abs=3)
    assert fit.check("mean", draws=40).passed
    assert "hidden_confounding" in fit.to_arviz(new[:20], draws=16)["posterior"]
    fit.save(tmp_path / "fit")
    assert TEDVAE.load(tmp_path / "fit", extensions=[Bias(hidden)]).ate() == fit.ate()

    # Both priors are as sure, so each gives way by half; and neither counts twice.
    seen, prior = plain.ate().mean, dist.Normal(plain.ate().mean - 1.5, 0.3)
    both = fit_study(default(extensions=[Bias(hidden)], effect_prior=prior, steps=150), table)
    assert both.ate().mean == pytest.approx(seen - 1, abs=0.12)


@pytest.mark.parametrize("kind", ["paper", "encoder", "dose"])
def test_an_extension_that_reads_t_is_part_of_the_effect(kind):
    def tilt(t, sex):
        return t * sex * pyro.sample("tilt", dist.Normal(3.0, 0.01))

    table = study(150).assign(sex=lambda rows: rows.sex + rows.age / 100)
    table["t"] += (kind == "dose") * table.score / 3
    table["y"] += 3 * table.t * table.sex
    settings = {"extensions": [tilt]} | ({"encoder": torch.nn.Linear} if kind == "encoder" else {})
    preset = small_paper if kind == "paper" else quick
    fit, pair = (
        fit_study(preset(**settings), table, covariates=COVARIATES),
        {"treated": 1, "control": 0},
    )
    low, high = (fit.cate(table.assign(sex=value), **pair)["mean"] for value in (0.5, 1.5))
    np.testing.assert_allclose(high - low, 3, atol=0.05)
    assert fit.prior_predictive(draws=2).y.notna().all(axis=None)


def test_a_name_of_the_models_own_is_refused():
    with pytest.raises(ValueError, match="site 'shape' of its own"):
        bias = Bias(lambda t: t * pyro.sample("shape", dist.Normal(0.0, 1.0)))
        fit_study(quick(extensions=[bias]), study(100))


def nuts(fit, draws, warmup):
    """Draws of all of the outcome's global sites, weights included, with z at its mean given them.

    NUTS moves in the guide's coordinates, which only speeds it: its target is the model's density.
    """
    model, rows = fit.module, fit.tensors()
    outcome, constants = model.posterior["outcome"], model.posterior["constants"]
    fixed = model.posterior.at(torch.zeros(model.posterior.size))

    def drawn(noise):
        (values, stretch), (others, more) = outcome(noise[0]), constants(pad(noise[1], (1, 0)))
        return values | others, stretch + more

    def potential(position):
        values, stretch = drawn(position["noise"].split(sizes))
        sites, read = Sites(fixed | values), model.features(rows.x)
        z = {f"z_{b}": getattr(model, f"encoder_{b}").moments(sites, read)[0] for b in "tcy"}
        nodes = poutine.trace(poutine.condition(model.model, sites | z)).get_trace(*rows).nodes
        names = [*values, "y", "optimism"]
        scores = (nodes[name]["fn"].log_prob(nodes[name]["value"]).sum() for name in names)
        return -stretch - sum(scores)

    sizes = [outcome.size, constants.size - 1]
    model.requires_grad_(False)
    with torch.random.fork_rng(), pyro.validation_enabled(False):
        torch.manual_seed(0)
        fixed = {name: value.detach() for name, value in fixed.items()}
        kernel = NUTS(potential_fn=potential, adapt_mass_matrix=False, max_tree_depth=3)
        start = {"noise": torch.randn(sum(sizes))}
        sampler = MCMC(kernel, draws, warmup, start, disable_progbar=True)
        sampler.run()
    return drawn(sampler.get_samples()["noise"].split(sizes, -1))[0]


def test_nuts_agrees_with_svi():
    def line(distance):
        return distance * pyro.sample("slope", dist.Laplace(0.0, 1.0))

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "distance"])
    table["t"] = rng.binomial(1, 1 / (1 + np.exp(-table.a)))
    table["y"] = table.a + table.t * (1 + table.b) + 0.5 * table.distance + rng.normal(size=200)
    fit = fit_study(default(extensions=[line]), table, covariates=["a", "b"])
    sites, sampled = fit.state.draw(200, 1).sites, nuts(fit, 400, 40)
    for name in ("average_effect", "heterogeneity", "noise", "slope"):
        ours, exact = sites[name], sampled[name]
        assert float((ours.mean() - exact.mean()) / exact.std()) == pytest.approx(0, abs=0.25), name
        assert float(ours.std() / exact.std()) == pytest.approx(1, abs=0.25), name
