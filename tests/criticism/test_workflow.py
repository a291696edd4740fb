"""Replicates, checks, model comparison and ArviZ."""

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pytest
from conftest import default, fit_study, quick, study
from scipy.stats import norm
from test_parts import DRAWS, outcome_study

from tedvae import compare, likelihoods


def test_replicates_are_in_the_users_terms_and_never_echo(fit, table):
    replicates = fit.posterior_predictive(draws=40)
    assert replicates.y.shape == (40, 1000) and replicates.y.columns.equals(table.index)
    assert set(replicates["region"].to_numpy().ravel()) == {"north", "south", "west"}
    for name in ("age", "sex", "t", "y"):
        values = replicates[name].to_numpy()
        # A confounder that is measured once is its own factor, and so comes back nearly as it was.
        assert name == "age" or (values != table[name].to_numpy()).mean() > 0.2
        assert values.mean() == pytest.approx(table[name].mean(), abs=0.1 * table[name].std())
        assert values.std() == pytest.approx(table[name].std(), rel=0.1)


def test_an_intervention_reproduces_the_cate(fit, table):
    rows = table.head(30).drop(columns=["t", "y"])
    treated, control = (fit.posterior_predictive(rows, draws=800, treatment=arm) for arm in (1, 0))
    assert (treated.t == 1).all(axis=None)
    np.testing.assert_allclose(
        treated.y.mean() - control.y.mean(), fit.cate(rows)["mean"], atol=0.1
    )


def test_the_prior_predictive_ignores_the_rows(fit, table):
    drawn = fit.prior_predictive(draws=40).y
    assert drawn.to_numpy().std() > 2 * table.y.std()
    assert abs(np.corrcoef(drawn.mean(), table.y)[0, 1]) < 0.15


def test_checks_take_a_users_statistic(fit, table):
    result = fit.check({"largest": np.max}, draws=50)
    assert result.table.loc[(1, "largest"), "observed"] == pytest.approx(
        table.y[table.t == 1].max(), rel=1e-5
    )
    assert result.passed and result.plot().shape == (2, 1)


@pytest.mark.parametrize(
    "right",
    [likelihoods.NegativeBinomial(), likelihoods.StudentT(), likelihoods.Hurdle()],
    ids=repr,
)
def test_the_wrong_likelihood_fails_its_check_and_ranks_last(right):
    table = outcome_study(DRAWS[right], 3000, seed=1)[0]
    fits = {
        name: fit_study(default(likelihood=kind, members=2, steps=100), table[:2000])
        for name, kind in {"normal": likelihoods.Normal(), "right": right}.items()
    }
    assert fits["right"].check().passed and not fits["normal"].check().passed
    ranking = compare(fits, table[2000:])
    assert ranking.index[0] == "right"
    assert ranking.loc["normal", "difference"] < -2 * ranking.loc["normal", "difference_se"]


def test_elpd_is_in_the_outcomes_units(fit):
    new = study(1000, seed=1)
    mean = (new.age - 50) / 5 + (new.region == "west") + new.t * (2 + new.score)
    assert fit.elpd(new).pointwise.mean() == pytest.approx(
        norm.logpdf(new.y, mean).mean(), abs=0.03
    )


def test_folds_are_scored_by_fits_that_never_saw_them():
    table = study(200).assign(y=lambda d: d.y.mask(d.index < 5))
    fit = fit_study(quick(), table)
    folded, seen = fit.elpd(folds=3), fit.elpd(table)
    assert folded.pointwise.index.equals(table.index[5:])
    assert folded.total < seen.total and folded.pointwise.corr(seen.pointwise) > 0.8


def test_arviz_gets_named_groups_that_it_can_plot(fit, table):
    data = fit.to_arviz(draws=32)
    for group in ("prior_predictive", "posterior_predictive", "log_likelihood"):
        assert dict(data[group]["y"].sizes) == {"chain": 8, "draw": 4, "row": 1000}
    assert data["prior"]["z_c"].dims == ("chain", "draw", "row", "z_c_factor")
    np.testing.assert_allclose(data["observed_data"]["y"], table.y, atol=1e-5)
    assert float(data["posterior"]["mean_cate"].mean()) == pytest.approx(
        fit.cate()["mean"].mean(), abs=0.02
    )
    plot = getattr(arviz, "plot_ppc_dist", None) or arviz.plot_ppc
    plot(data, var_names=["y"])
    assert sum(len(ax.lines) + len(ax.collections) for ax in plt.gcf().axes) > 5
    plt.close("all")


def test_arviz_has_the_same_names_in_prior_and_posterior_and_aligned_draws():
    fit = fit_study(quick(), study(60))  # so few rows that the draws differ
    new = study(300, seed=1)
    data = fit.to_arviz(new, draws=40)
    prior, posterior = data["prior"], data["posterior"]
    assert {"average_effect", "heterogeneity", "noise"} < {*prior} == {*posterior}
    assert all(prior[name].shape == posterior[name].shape for name in prior)
    replicated, density = data["posterior_predictive"]["y"], data["log_likelihood"]["y"]
    treated, control = (replicated[..., (new.t == arm).to_numpy()].mean("row") for arm in (1, 0))
    assert np.corrcoef(np.ravel(treated - control), np.ravel(posterior["mean_cate"]))[0, 1] > 0.6
    misses = ((replicated - data["observed_data"]["y"]) ** 2).mean("row")
    widths = posterior["noise"] ** 2
    assert np.corrcoef(np.ravel(misses / widths), np.ravel(density.mean("row")))[0, 1] < -0.6


def test_the_factors_standard_deviations_are_honest(blocks, blocks_fit):
    new = blocks[1]
    found, kinds = blocks_fit.factors(new.x, sd=True), blocks_fit.dimensions()["kind"]
    ratios = []
    for name in kinds.index[kinds == "factor"]:
        mean = found["mean"][name]
        truth = new.factors[new.factors.corrwith(mean).abs().idxmax()]
        error = mean - np.sign(mean.corr(truth)) * truth
        ratios.append((error / found["sd"][name]).std())
    assert len(ratios) == new.factors.shape[1]
    assert ratios == pytest.approx([1] * len(ratios), abs=0.25)


def test_a_replicated_table_is_one_joint_draw(fit, table):
    replicates = fit.posterior_predictive(draws=8)

    def effect(rows):
        design = np.column_stack([rows.t, rows.age, rows.region == "west", np.ones(len(rows))])
        return np.linalg.lstsq(design.astype(float), rows.y, rcond=None)[0][0]

    joint = [effect(replicates.table(draw)) for draw in range(8)]
    under_observed = [effect(table.assign(y=replicates.y.iloc[draw])) for draw in range(8)]
    assert [np.mean(joint), np.mean(under_observed)] == pytest.approx([2, 2], abs=0.25)


def test_replicated_covariates_keep_their_support():
    rng = np.random.default_rng(0)
    table = study(300).assign(visits=rng.poisson(1, 300), cost=rng.exponential(size=300))
    drawn = fit_study(quick(), table).posterior_predictive(draws=10)
    visits, cost, score = (drawn[name].to_numpy() for name in ("visits", "cost", "score"))
    assert not (visits % 1).any() and visits.min() == 0 and not np.signbit(visits).any()
    assert (cost % 1).any() and cost.min() >= 0 > score.min()
    assert visits.mean() == pytest.approx(1, abs=0.3)


def test_checks_cover_the_treatment_the_covariates_and_the_table(fit, table):
    result = fit.check(of=["t", "x"], draws=40)
    assert result.table.index.unique("column").tolist() == ["t", "age", "score", "region", "sex"]
    for line, value in {
        ("t", "share of 1"): table.t.mean(),
        ("age", "sd"): table.age.std(ddof=0),
        ("region", "share of west"): (table.region == "west").mean(),
    }.items():
        assert result.table.loc[line, "observed"] == pytest.approx(value)
        assert result.table.loc[line, "replicated"] == pytest.approx(value, rel=0.05)
    assert result.plot().shape == (5, 7)
    plt.close("all")

    link = fit.check({"link": lambda rows: rows.age.corr(rows.y)}, of="table", draws=40).table
    assert link["observed"].item() == pytest.approx(table.age.corr(table.y), abs=1e-5)
    assert link["replicated"].item() == pytest.approx(link["observed"].item(), abs=0.08)
    with pytest.raises(ValueError, match="Did you mean 'region'"):
        fit.check(of="regoin")
