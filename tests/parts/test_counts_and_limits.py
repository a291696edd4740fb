"""Likelihoods that read other columns: exposures, trials, limits, and a user's own."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from conftest import default, fit_study, quick
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.special import expit

from tedvae import TEDVAE, DataError
from tedvae import likelihoods as L
from tedvae.data import loading


class MeanOfSeveral(L.Likelihood):
    constant, columns = 1, {"size": "n"}

    def __call__(self, loc, log_scale, size=1.0):
        return dist.Normal(loc, log_scale.exp() / size.sqrt())


class Waiting(L.Likelihood):
    """An exponential time, which is cut short where "n" is 0."""

    censored, columns = True, {"ended": "n"}

    def __call__(self, log_mean, ended=1.0):
        class Cut(dist.Exponential):
            def log_prob(self, value):
                return ended * self.rate.log() - self.rate * value

        return Cut((-log_mean).exp())


def waited(rng, eta, n):
    time, end = rng.exponential(50 * np.exp(eta)), rng.exponential(40 * n)
    return np.minimum(time, end), time < end


def over(draw):
    return lambda rng, eta, n: (draw(rng, eta, n), n)


# Each likelihood's mean at eta; and a draw of the outcome and of the column "n".
CASES = {
    L.Poisson(exposure="n"): (
        lambda eta: np.exp(eta) / 1e4,
        lambda rng, eta, n: (rng.poisson(n * np.exp(eta)), n * 1e4),
    ),
    L.NegativeBinomial(exposure="n"): (
        np.exp,
        over(lambda rng, eta, n: rng.negative_binomial(3, 3 / (3 + n * np.exp(eta)))),
    ),
    L.ZeroInflated(L.Poisson(exposure="n")): (
        lambda eta: 0.7 * np.exp(eta),
        over(lambda rng, eta, n: rng.poisson(n * np.exp(eta)) * rng.binomial(1, 0.7, len(n))),
    ),
    L.Binomial(trials="n"): (expit, over(lambda rng, eta, n: rng.binomial(n, expit(eta)))),
    L.Binomial(trials=12): (expit, over(lambda rng, eta, n: rng.binomial(12, expit(eta)))),
    L.Censored(lower=1000, upper=1012.5): (
        lambda eta: 1000 + 10 * eta,
        over(lambda rng, eta, n: rng.normal(1000 + 10 * eta, 7).clip(1000, 1012.5)),
    ),
    L.Censored(L.LogNormal(), lower="n"): (
        lambda eta: 2 * np.exp(eta + 0.18),
        over(lambda rng, eta, n: (y := 2 * rng.lognormal(eta, 0.6)) * (y > n)),
    ),
    L.Censored(L.Poisson(), upper=5): (
        lambda eta: 3 * np.exp(eta),
        over(lambda rng, eta, n: rng.poisson(3 * np.exp(eta)).clip(max=5)),
    ),
    MeanOfSeveral(): (
        lambda eta: 100 * eta,
        over(lambda rng, eta, n: rng.normal(100 * eta, 150 / n**0.5)),
    ),
    Waiting(): (lambda eta: 50 * np.exp(eta), waited),
}


def observed(likelihood, rows, seed=0):
    """A table in which "n" goes with the treatment and with a confounder; and each row's effect."""
    rng, (mean, draw) = np.random.default_rng(seed), CASES[likelihood]
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    t, eta = rng.binomial(1, expit(table.a)), (0.4 * table.a + 0.2 * table.b).to_numpy()
    y, n = draw(rng, eta + 0.6 * t, 1 + rng.poisson(np.exp(0.8 * t + 0.3 * table.a)))
    table = table.assign(t=t, y=y, n=n)
    return table if likelihood.columns else table.drop(columns="n"), mean(eta + 0.6) - mean(eta)


@pytest.mark.parametrize("likelihood", CASES, ids=repr)
def test_each_recovers_a_known_effect(likelihood, tmp_path):
    table, truth = observed(likelihood, 1500)
    fit = fit_study(default(likelihood=likelihood, members=2, steps=25), table)
    average, found = fit.ate(), fit.cate(table[["a", "b", "c"]])
    assert fit.columns().index.tolist() == ["a", "b", "c"]
    assert abs(average.mean - truth.mean()) < 3 * average.sd < 0.55 * truth.mean()
    assert found["mean"].mean() == pytest.approx(truth.mean(), rel=0.25)
    assert_frame_equal(found, fit.cate(), check_exact=True)
    if not isinstance(likelihood, Waiting):  # whose own draws are not cut short
        assert fit.check(["mean", "sd"], draws=60).table.p_value.between(0.01, 0.99).all()

    fit.save(tmp_path / "fit")
    custom = {} if type(likelihood) in L.BUILT_IN else {"likelihood": likelihood}
    assert TEDVAE.load(tmp_path / "fit", **custom).ate() == average


def test_a_censored_row_is_scored_by_the_chance_of_its_tail():
    y, zero = torch.tensor([1.0, 2.0, 4.0]), torch.zeros(())
    for kind, own, raw in [
        (L.Normal(), stats.norm(0, 1.001), [zero, zero]),
        (L.LogNormal(), stats.lognorm(1, scale=np.exp(-0.5)), [zero, zero]),
        (L.NegativeBinomial(), stats.nbinom(1, 0.5), [zero, zero]),
    ]:
        middle = own.logpmf(2) if kind.discrete else own.logpdf(2)
        found = L.Censored(kind, lower=1, upper=4)(*raw).log_prob(y)
        np.testing.assert_allclose(
            found, [own.logcdf(1), middle, own.logsf(4 - kind.discrete)], rtol=1e-4
        )


def test_elpd_of_a_censored_outcome_is_in_its_own_units():
    likelihood = L.Censored(lower=1000, upper=1012.5)
    fit = fit_study(quick(likelihood=likelihood), observed(likelihood, 1000)[0])
    new = observed(likelihood, 1000, 1)[0]
    own = stats.norm(1000 + 4 * new.a + 2 * new.b + 6 * new.t, 7)
    best = np.select(
        [new.y == 1000, new.y == 1012.5], [own.logcdf(new.y), own.logsf(new.y)], own.logpdf(new.y)
    )
    assert fit.elpd(new).pointwise.mean() == pytest.approx(best.mean(), abs=0.03)


def test_short_exposures_do_not_swamp_the_average():
    rng = np.random.default_rng(0)
    table = observed(L.NegativeBinomial(exposure="n"), 1000)[0].assign(n=rng.lognormal(0, 2, 1000))
    table["y"] = rng.poisson(table.n * (1 + table.t))
    average = fit_study(quick(likelihood=L.Poisson(exposure="n")), table).ate()
    crude = (table.y / table.n).groupby(table.t).sem().pow(2).sum() ** 0.5
    assert abs(average.mean - 1) < 3 * average.sd and average.sd < crude / 2


def test_replicates_use_each_rows_trials_and_gaps_are_allowed_together():
    likelihood = L.Binomial(trials="n")
    table = observed(likelihood, 200)[0]
    fit = fit_study(
        quick(likelihood=likelihood),
        table.assign(y=table.y.mask(table.index < 20), n=table.n.mask(table.index < 10)),
    )
    assert fit.posterior_predictive(table.assign(n=500), draws=5).y.mean(axis=None) > 200
    assert fit.posterior_predictive(table.drop(columns="n"), draws=5).y.max(axis=None) == 1
    assert 0 < fit.ate().mean < 0.4 and np.isfinite(fit.score(table))


def test_the_columns_follow_their_rows_through_a_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "SHARD_CELLS", 4000)
    monkeypatch.setattr(loading, "KEPT_ROWS", 1500)
    likelihood = L.NegativeBinomial(exposure="n")
    table, truth = observed(likelihood, 5000)
    table.assign(p=expit(table.a)).to_parquet(tmp_path / "rows.parquet")
    table[["a", "b", "c"]].to_parquet(tmp_path / "new.parquet")
    fit = fit_study(quick(likelihood=likelihood), tmp_path / "rows.parquet", propensity="p")
    assert len(fit.state.study.index) < 2000 and fit.columns().index.tolist() == ["a", "b", "c"]
    assert fit.cate(tmp_path / "new.parquet")["mean"].mean() == pytest.approx(
        truth.mean(), rel=0.25
    )
    assert abs(fit.ate().mean - truth.mean()) < 3 * fit.ate().sd


@pytest.mark.parametrize(
    ("likelihood", "change", "message"),
    [
        (L.Poisson(exposure="n"), {"n": 0}, "the exposure 'n' is not positive"),
        (L.Poisson(exposure="n"), {"n": np.nan}, "'n', which is empty at rows"),
        (L.Poisson(exposure="m"), {}, "no column 'm'"),
        (L.Poisson(exposure="y"), {}, "reads the outcome 'y'"),
        (L.Poisson(exposure="t"), {}, "reads the treatment 't'"),
        (L.Binomial(trials="n"), {"n": 1}, "exceeds the trials 'n'"),
        (L.Binomial(trials="n"), {"n": 20.5}, "not a whole number above 0"),
        (L.Binomial(trials="n"), {"y": lambda d: d.y / d.n}, "count the successes"),
        (L.Censored(lower="n", upper=2), {}, "lower limit is not below the upper"),
        (L.Censored(L.Poisson(), upper=2.5), {}, "not a whole number from 0 to 100"),
    ],
)
def test_bad_columns_are_refused(likelihood, change, message):
    table = observed(L.Binomial(trials="n"), 100)[0].assign(**change)
    with pytest.raises(DataError, match=message):
        fit_study(quick(likelihood=likelihood), table)


def test_bad_likelihoods_are_refused():
    class NoDefault(MeanOfSeveral):
        def __call__(self, loc, log_scale, size):
            raise AssertionError

    table = observed(L.Binomial(trials="n"), 100)[0]
    with pytest.raises(TypeError, match="such as size=1"):
        fit_study(quick(likelihood=NoDefault()), table)
    with pytest.raises(ValueError, match="is for the outcome, and cannot serve 'a'"):
        fit_study(quick(covariate_likelihoods={"a": L.Poisson(exposure="n")}), table)
    with pytest.raises(ValueError, match="needs lower=, upper= or both"):
        L.Censored()
    with pytest.raises(ValueError, match="The base of Censored is one of"):
        L.Censored(L.Beta(), lower=0.1)
