"""Priors, likelihoods and encoders: one contract for all, and a known effect per likelihood."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import default, fit_study, quick, study
from pandas.testing import assert_frame_equal
from scipy.special import expit
from torch import nn

from tedvae import TEDVAE, DataError, datasets, likelihoods, metrics, priors


def run_cell():
    """Each call defines the classes anew, as running a notebook's cell again does."""

    class Gumbel(likelihoods.Likelihood):
        constant = 1

        def __call__(self, loc, log_scale):
            return dist.Gumbel(loc, log_scale.exp())

    class Correlated(priors.Prior):
        def parameters(self, dim):
            return {"factor": 0.1 * torch.randn(dim, 2)}

        def __call__(self, zeros, factor):
            return dist.LowRankMultivariateNormal(zeros, factor, zeros + 1)

    return Gumbel(), Correlated()


class Hierarchical(priors.Prior):
    def __call__(self, zeros):
        return dist.Normal(zeros, pyro.sample("spread", dist.LogNormal(0.0, 0.5)))


def perceptron(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


def ordinal(rng, eta):
    return np.array([1, 2, 3, 10])[np.digitize(2 * eta + rng.logistic(size=eta.shape), [0, 1, 2.5])]


DRAWS = {
    likelihoods.Normal(): lambda rng, eta: rng.normal(eta),
    likelihoods.Normal(varying_noise=True): lambda rng, eta: rng.normal(eta, np.exp(eta - 1)),
    likelihoods.StudentT(): lambda rng, eta: eta + rng.standard_t(3, eta.shape),
    likelihoods.Laplace(): lambda rng, eta: rng.laplace(eta),
    likelihoods.Bernoulli(): lambda rng, eta: rng.binomial(1, expit(2 * eta - 1)),
    likelihoods.Poisson(): lambda rng, eta: rng.poisson(20 * np.exp(eta)),
    likelihoods.NegativeBinomial(): lambda rng, eta: rng.negative_binomial(
        3, 3 / (3 + 2 * np.exp(eta))
    ),
    likelihoods.ZeroInflated(): lambda rng, eta: (
        rng.poisson(4 * np.exp(eta)) * rng.binomial(1, expit(eta))
    ),
    likelihoods.Gamma(): lambda rng, eta: rng.gamma(3, 100 * np.exp(eta)),
    likelihoods.LogNormal(): lambda rng, eta: rng.lognormal(eta + 5, 0.6),
    likelihoods.Beta(): lambda rng, eta: rng.beta(10 * expit(eta), 10 * expit(-eta)),
    likelihoods.Hurdle(): lambda rng, eta: (
        rng.gamma(3, 3000 * np.exp(eta)) * rng.binomial(1, expit(eta))
    ),
    likelihoods.Ordinal(): ordinal,
    run_cell()[0]: lambda rng, eta: rng.gumbel(eta),
}
PRIORS = [
    *(priors.Normal(), priors.Laplace(), priors.StudentT(), priors.Mixture(3), priors.Flow()),
    *(dist.Cauchy(0.0, 1.0), dist.MultivariateNormal(torch.zeros(6), torch.eye(6)), run_cell()[1]),
    Hierarchical(),
]


def outcome_study(draw, rows, seed=0):
    """A confounded table, and its true average effect."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    t, eta = rng.binomial(1, expit(table.a)), (0.4 * table.a + 0.2 * table.b).to_numpy()
    truth = draw(rng, np.tile(eta + 0.7, 100)).mean() - draw(rng, np.tile(eta, 100)).mean()
    return table.assign(t=t, y=draw(rng, eta + 0.7 * t)), truth


@pytest.mark.parametrize("likelihood", DRAWS, ids=repr)
def test_each_likelihood_recovers_an_effect_and_calibrated_outcomes(likelihood):
    table, truth = outcome_study(DRAWS[likelihood], 4500)
    train, test = table[:2000], table[2000:]
    fit = fit_study(default(likelihood=likelihood, members=2, steps=80), train)
    assert fit.cate()["mean"].mean() == pytest.approx(truth, rel=0.2)
    assert abs(fit.ate().mean - truth) < 3 * fit.ate().sd
    assert repr(likelihood).split("(")[0] in fit.summary()["Outcome"]

    distance = (fit.prior_predictive(train[:200]).y - train.y.mean()).abs() / train.y.std()
    assert (distance < 15).to_numpy().mean() == pytest.approx(1, abs=0.05)

    # The share of held-out outcomes in the central 90%, with ties broken at random.
    replicated, observed = fit.posterior_predictive(test, draws=200).y.to_numpy(), test.y.to_numpy()
    jitter = np.random.default_rng(0).random(len(test))
    rank = ((replicated < observed).sum(0) + jitter * ((replicated == observed).sum(0) + 1)) / 201
    assert 0.87 < np.mean((rank > 0.05) & (rank < 0.95)) < 0.93


@pytest.mark.parametrize("likelihood", DRAWS, ids=repr)
def test_likelihoods_agree_with_their_own_samples(likelihood):
    likelihood = likelihood.adapt(np.array([1.0, 2, 3, 10]))
    raw = torch.full((likelihood.varying + likelihood.constant,), -0.3, requires_grad=True)
    distribution = likelihood(*raw)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        draws = distribution.sample((40_000,))
    assert likelihood.admits(draws).float().mean() > 0.999
    assert draws.mean().item() == pytest.approx(distribution.mean.item(), abs=0.06)
    assert draws.var().item() == pytest.approx(distribution.variance.item(), rel=0.2)
    assert likelihood.at(torch.tensor([0.0, 1.0])).mean.diff() > 0
    # The score has mean zero only if log_prob is the normalised density of the samples.
    (score,) = torch.autograd.grad(distribution.log_prob(draws).mean(), raw)
    assert score.abs().max() < 0.04


CONTRACTS = [
    *({"likelihood": kind, "covariate_likelihoods": {"like": kind}} for kind in DRAWS),
    *({"prior_t": prior, "prior_c": prior, "prior_y": prior} for prior in PRIORS),
    {"weight_prior": priors.StudentT()},
    {"weight_prior": Hierarchical()},
    {"encoder": perceptron},
]


@pytest.mark.parametrize(
    "settings", CONTRACTS, ids=lambda settings: repr(next(iter(settings.values())))[:24]
)
def test_every_part_trains_predicts_checks_and_saves(settings, tmp_path):
    draw = DRAWS[settings.get("likelihood", likelihoods.Normal())]
    table = outcome_study(draw, 150)[0].assign(like=draw(np.random.default_rng(1), np.zeros(150)))
    fit = fit_study(quick(**settings), table)
    assert np.isfinite(fit.cate()).all(axis=None) and np.isfinite(fit.elpd(table).total)
    assert np.isfinite(fit.covariate_log_density(table.head(5))).all()
    assert fit.prior_predictive(draws=2).table().shape == table.shape
    assert fit.check(draws=10).table["p_value"].between(0, 1).all()

    fit.save(tmp_path / "fit")
    built_in = (*likelihoods.BUILT_IN, *priors.BUILT_IN)
    custom = {} if type(next(iter(settings.values()))) in built_in else settings
    assert_frame_equal(TEDVAE.load(tmp_path / "fit", **custom).cate(), fit.cate(), check_exact=True)


def test_custom_parts_load_after_their_cell_is_run_again(tmp_path):
    likelihood, prior = run_cell()
    fit = fit_study(quick(likelihood=likelihood, prior_c=prior), study())
    likelihood, prior = run_cell()
    fit.save(tmp_path / "fit")
    with pytest.raises(ValueError, match=r"custom prior_c.*Correlated.*prior_c=\.\.\."):
        TEDVAE.load(tmp_path / "fit", likelihood=likelihood)
    loaded = TEDVAE.load(tmp_path / "fit", likelihood=likelihood, prior_c=prior)
    assert_frame_equal(loaded.cate(), fit.cate())


@pytest.mark.parametrize(
    ("likelihood", "values", "advice"),
    [
        (likelihoods.Poisson(), [-1.5, 2, 3, 4], "Normal"),
        (likelihoods.Gamma(), [0, 0.5, 2, 3], "Hurdle"),
        (likelihoods.Beta(), [0.2, 0.5, 2, 3], "Gamma"),
        (likelihoods.Bernoulli(), [0, 1, 2, 3], "NegativeBinomial"),
    ],
)
def test_data_outside_the_support_names_the_column_and_a_remedy(likelihood, values, advice):
    table = study().assign(y=values * 100)
    with pytest.raises(DataError, match=rf"'y' does not fit.*likelihoods\.{advice}"):
        fit_study(quick(likelihood=likelihood), table)


def test_a_prior_must_cover_the_reals():
    with pytest.raises(ValueError, match="all real numbers"):
        fit_study(quick(prior_c=dist.Gamma(1.0, 1.0)), study())


def test_the_prior_is_not_drowned_by_the_auxiliary_terms(table):
    factors = fit_study(
        default(prior_c=dist.Normal(2.0, 0.5), members=2, steps=100), table
    ).factors()
    assert factors["z_c0"].mean() == pytest.approx(2, abs=0.2)
    assert factors["z_c0"].std() == pytest.approx(0.5, abs=0.1)


def test_a_mixture_prior_describes_clustered_factors_better():
    train, test = datasets.three_blocks(2000, clusters=3, factors_per_block=1).split(1500)
    densities = [
        default(prior_c=prior, members=2, steps=150)
        .fit(train.x, train.y, train.t)
        .covariate_log_density(test.x)
        for prior in (priors.Normal(), priors.Mixture(5))
    ]
    gain = densities[1] - densities[0]
    assert gain.mean() > max(3 * gain.sem(), 0.1)


def test_a_swapped_encoder_recovers_the_effect(table):
    fit = fit_study(default(encoder=perceptron, dim_t=1, dim_c=3, dim_y=3, members=2), table)
    assert metrics.pehe(fit.cate()["mean"], 2 + table.score) < 0.4
    assert "not disentangled" in fit.summary()["Blocks"]


def test_constants_of_a_custom_likelihood_are_in_the_columns_units():
    class Known(likelihoods.Likelihood):
        def __call__(self, loc):
            return dist.Normal(loc, 2.0)

    table = study(300).assign(y=lambda rows: 100 + 2 * rows.y + rows.age)
    fit = fit_study(quick(likelihood=Known()), table)
    assert fit.state.posterior.noise_variance(fit.tensors()).sqrt().mean() * table.y.std(
        ddof=0
    ) == pytest.approx(2, rel=0.005)
    assert fit.posterior_predictive().y.std().mean() == pytest.approx(2, rel=0.1)


def test_a_prior_may_hold_sample_statements():
    class Located(priors.Prior):
        def __call__(self, zeros):
            return dist.Normal(pyro.sample("centre", dist.Normal(3.0, 0.1)), zeros + 1)

    fit = fit_study(quick(prior_c=Located(), steps=150), study(200))
    centre = fit.to_arviz(draws=40)["posterior"]["centre"]
    assert float(centre.mean()) == pytest.approx(fit.factors()["z_c0"].mean(), abs=0.15)
    assert float(centre.mean()) == pytest.approx(3, abs=0.15) and 0.02 < centre.std() < 0.12
