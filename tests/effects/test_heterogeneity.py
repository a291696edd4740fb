"""Scores, projections, ranked groups, and tests that subgroups differ."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import fit_study, quick, small_paper, study
from scipy.stats import f_oneway

from tedvae import TEDVAE, DataError, OverlapError
from tedvae.effects import learner, ranking, wald
from tedvae.effects.sampling import total_variance, with_shared_noise
from tedvae.effects.scores import Scores
from tedvae.estimator.columns import bands

QUARTILES = 2 + np.array([-1.271, -0.325, 0.325, 1.271])  # of the effects in `study`


def messy(rows, seed):
    """Three arms, weights, clusters, and gaps in the outcome and the treatment."""
    table, rng = study(rows, seed), np.random.default_rng(seed + 100)
    arm = np.where(rng.random(rows) < 0.25, "other", np.where(table.t, "pill", "none"))
    y = table.y - (arm == "other") * table.t * (2 + table.score)
    table = table.assign(t=arm, y=y, w=rng.integers(1, 4, rows), site=np.arange(rows) % 40)
    return table.assign(y=y.mask(rng.random(rows) < 0.1), t=table.t.mask(rng.random(rows) < 0.03))


@pytest.fixture(scope="module")
def messy_fit():
    return fit_study(quick(), messy(900, 0), control="none", weights="w", cluster="site")


def test_the_scores_average_to_the_effect(fit, table, messy_fit):
    scores = fit.scores()
    assert scores.index.equals(table.index) and scores.score.mean() == pytest.approx(fit.ate().mean)
    assert scores.propensity.corr(table.age) > 0.95
    scores = messy_fit.scores(treated="pill").dropna()
    average = np.average(scores.score, weights=scores.weight)
    assert average == pytest.approx(messy_fit.ate(treated="pill").mean)


def test_the_projection_equals_statsmodels(fit, table, messy_fit):
    formula = "effect ~ score + age + region"
    rows = table.assign(effect=fit.scores().score)
    plain = smf.ols(formula, rows).fit(cov_type="HC3", use_t=True)
    rows = messy(900, 0).assign(effect=messy_fit.scores(treated="pill").score)
    rows = rows.dropna(subset="effect")
    options = {"cov_type": "cluster-crv3", "cov_kwds": {"groups": rows.site}, "use_t": True}
    clustered = smf.wls(formula, rows, weights=rows.w).fit(**options)
    for model, question, theirs in ((fit, {}, plain), (messy_fit, {"treated": "pill"}, clustered)):
        ours = model.projection(["region", "score", "age"], **question)
        assert list(ours.index) == ["intercept", "region[south]", "region[west]", "score", "age"]
        expected = np.column_stack([theirs.params, theirs.bse, theirs.conf_int(), theirs.pvalues])
        np.testing.assert_allclose(ours[1:], expected[1:], rtol=1e-3, atol=1e-5)
        # All rows share the missed confounding, so only the intercept has its doubt.
        missed = float(model.state.model.prior["missed_confounding"]().stddev[-1])
        intercept = [expected[0, 0], np.hypot(expected[0, 1], missed)]
        np.testing.assert_allclose(ours.iloc[0, :2], intercept, rtol=2e-3)
        assert abs(ours.loc["score", "mean"] - 1) < 3 * ours.loc["score", "sd"]
        assert ours.attrs["p_value"] < 1e-6 and "p < 0.001" in repr(ours)


def test_a_projection_keeps_gaps_and_names_what_it_cannot_use(fit, table):
    gapped = table.score.mask(table.index % 5 == 0)
    day = (pd.Timestamp("2020-01-01") + pd.to_timedelta(table.index, "D")).to_series(table.index)
    found = fit.projection([gapped, day.rename("day")], target="treated")
    assert list(found.index[1:]) == ["score", "score[missing]", "day (days since 2020-01-01)"]
    assert found.loc["score", "mean"] == pytest.approx(1, abs=0.25)
    for columns, error, words in (
        (["age", (2 * table.age).rename("twice")], DataError, "'twice' is constant, or follows"),
        (["agee"], DataError, "Did you mean 'age'"),
        (["y"], DataError, "outcome or the treatment"),
        (pd.Series(table.index < 2, name="first"), OverlapError, r"first\[True\]"),
        (fit.cate()["mean"], DataError, r"flatter itself.*ranked_groups"),
    ):
        with pytest.raises(error, match=words):
            fit.projection(columns)


def test_ranked_groups_and_areas_find_the_true_effects(fit, messy_fit):
    new = study(2000, seed=1)
    for model, question in ((fit, {}), (fit, {"data": new}), (messy_fit, {"treated": "pill"})):
        groups, area = model.ranked_groups(4, **question), model.rate(**question)
        assert ((groups["mean"] - QUARTILES).abs() < 3 * groups["sd"]).all()
        assert groups.attrs["p_value"] < 1e-4 and area.p_value < 1e-4
        assert groups.attrs["difference"]["mean"] == pytest.approx(np.ptp(groups["mean"]))
        assert abs(area.mean - 0.875) < 3 * area.sd
    assert fit.ranked_groups(5)["rows"].tolist() == [200] * 5
    assert fit.scores(new)["rank"].corr(fit.cate(new)["mean"], method="spearman") > 0.9999
    curve = fit.targeting(minimise=True)
    assert abs(curve.loc[0.25, "mean"] - 1.271) < 3 * curve.loc[0.25, "sd"]
    by_rank = fit.ate(by=pd.qcut(fit.scores()["rank"], 4))
    np.testing.assert_allclose(by_rank, fit.ranked_groups(4))


def test_no_rows_noise_is_in_its_own_rank_or_in_earlier_ones(fit):
    """That is what makes the usual standard errors right."""

    def ranks(change):
        scores = Scores(fit.state, fit.state.study)
        sequence = ranking.Sequence(scores)
        start, end = list(sequence.blocks())[-4]
        scores.residuals = scores.residuals.copy()
        scores.residuals[:, sequence.order[start:]] *= change
        return ranking.in_sequence(sequence, 0, 1)[sequence.order], end

    (before, end), (after, _) = ranks(1), ranks(-5)
    assert (before[:end] == after[:end]).all() and (before[end:] != after[end:]).mean() > 0.9


def test_clusters_are_ranked_whole(messy_fit):
    sequence = ranking.Sequence(Scores.of(messy_fit.state, messy_fit.state.study))
    sites = [set(sequence.order[start:end] % 40) for start, end in sequence.blocks()]
    assert len(sites) > 8 and sum(map(len, sites)) == 40


@pytest.mark.parametrize(
    "effect", [lambda x: x.sum(0) / 3, lambda x: 2.0 * (x[0] > 0.6), lambda x: x[1] * x[2]]
)
def test_the_learner_finds_sums_steps_and_products(effect):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(8, 3000)).astype("f4"), rng.integers(0, 2, 3000) - 0.5
    y = t * (5 + effect(x)) + rng.normal(size=3000)
    found = learner.learn(x, np.arange(8), y, t, np.ones(3000))(x)
    assert np.sqrt(np.mean((found - 5 - effect(x)) ** 2)) < 0.4


def test_the_joint_test_holds_its_size_for_small_uneven_groups():
    rng, p_values = np.random.default_rng(0), []
    sizes, spreads = np.array([6, 8, 40, 100]), [4, 3, 1, 1]
    for _ in range(1500):
        groups = [rng.normal(0, spread, size) for size, spread in zip(sizes, spreads, strict=True)]
        variances = np.array([group.var(ddof=1) for group in groups]) / sizes
        errors = np.diag(variances**0.5 * (3 / (sizes - 1)) ** 0.25)
        means, tested = np.array([group.mean() for group in groups]), np.diff(np.eye(4), axis=0)
        p_values.append(wald.p_value(means, np.diag(variances), tested, errors, sizes.sum()))
    assert 0.03 < np.mean(np.array(p_values) < 0.05) < 0.07


def test_subgroups_are_binned_and_tested(fit, table):
    by_score, by_region = fit.ate(by="score"), fit.ate(by="region")
    assert by_score["rows"].tolist() == [250] * 4 and by_score.attrs["p_value"] < 1e-6
    assert ((by_score["mean"] - QUARTILES).abs() < 3 * by_score["sd"]).all()
    plain = f_oneway(*(rows for _, rows in fit.scores().score.groupby(table.region))).pvalue
    assert by_region.attrs["p_value"] == pytest.approx(plain, abs=0.1)
    cut = fit.ate(by="age", bins=[45, 55])
    assert cut.index[1] == "46 to 55" and cut["rows"].iloc[1] == table.age.between(46, 55).sum()
    treated = fit.ate(by="score", bins=2, target="treated")["rows"]
    assert treated.sum() == table.t.sum() and np.ptp(treated) <= 1
    codes = pd.Series(table.index % 25, name="code")
    assert len(fit.ate(by=codes)) == 4 and len(fit.ate(by=codes, bins=False)) == 25


def test_bands_keep_every_row_and_have_distinct_labels():
    def labels(values, bins=4):
        found = bands(pd.Series(values), bins, np.ones(len(values), bool))
        assert found.isna().tolist() == pd.isna(values).tolist()
        return found.cat.categories.tolist()

    assert labels(np.r_[np.zeros(90), 1:11, np.nan]) == ["0", "1 to 10"]
    assert labels(np.r_[1:11, np.full(90, 50)]) == ["1 to 10", "50"]
    assert labels(1000 + np.arange(4) / 100, 2) == ["1000 to 1000.01", "1000.02 to 1000.03"]
    days = pd.date_range("2020-01-01", periods=4)
    assert labels(days, ["2020-01-01"]) == ["2020-01-01", "2020-01-02 to 2020-01-04"]
    with pytest.raises(ValueError, match="bins must be"):
        labels(np.arange(9), 1)


def test_a_subgroup_with_a_small_arm_has_welchs_variance():
    rng, arms = np.random.default_rng(0), np.stack([np.arange(44) >= 4, np.arange(44) < 4])
    few, many = rng.normal(0, 3, 4), rng.normal(size=40)
    influence = np.r_[(few - few.mean()) / 4, (many - many.mean()) / 40]
    variance, freedom = total_variance(influence, None, 0.0, arms)
    assert variance == pytest.approx(few.var(ddof=1) / 4 + many.var(ddof=1) / 40) and freedom < 4


@pytest.mark.parametrize("sign", [1, -1])
def test_shared_noise_adds_its_covariance_and_never_gives_a_negative_variance(sign):
    influence, deviations = np.tile([0.1, -0.1], 50), np.array([0.5, 0.2])
    relearned = sign * np.array([0.6, 0.0])
    rows, model = with_shared_noise(influence, deviations, relearned, None)
    assert total_variance(rows, None, model @ model)[0] == pytest.approx(
        1 / 0.99 + 0.29 + sign * 0.6
    )
    rows, model = with_shared_noise(influence / 1000, deviations, relearned, None)
    assert total_variance(rows, None, model @ model)[0] == pytest.approx(0.04, abs=1e-4)


def test_saved_fits_answer_alike_and_one_without_rows_trusts_no_ranking(fit, table, tmp_path):
    fit.save(tmp_path / "whole")
    fit.save(tmp_path / "bare", rows=False)
    whole, bare = (TEDVAE.load(tmp_path / name) for name in ("whole", "bare"))
    pd.testing.assert_frame_equal(whole.scores(), fit.scores())
    ranks = bare.scores(table)["rank"]
    assert ranks.corr(fit.scores()["rank"]) > 0.98 > ranks.corr(fit.cate()["mean"].rank())
    assert bare.rule(table, cost=2).table["arm"].tolist() == [0, 1]
    for call in (bare.rate, bare.balance, bare.robustness, lambda: bare.ate(population=table)):
        with pytest.raises(ValueError, match="rows=False"):
            call()


def test_doses_and_point_weights_are_refused_with_the_reason():
    table = study(150)
    dose = fit_study(quick(), table.assign(t=table.t + np.linspace(0, 1, 150)))
    paper = fit_study(small_paper(epochs=1), table)
    for name in ("scores", "ranked_groups", "targeting", "rate", "rule"):
        with pytest.raises(DataError, match=f"{name}.. is built on doubly robust scores"):
            getattr(dose, name)()
        with pytest.raises(DataError, match="point weights"):
            getattr(paper, name)()
    pair = {"treated": 1.5, "control": 0.5}
    assert "outcome model alone" in dose.ate(by="age", **pair).attrs["test"]
    assert dose.ate(population=table, **pair).mean == pytest.approx(dose.ate(**pair).mean)
    assert 0 < dose.robustness(**pair).interval_value < dose.robustness(**pair).value < 1
    assert "nan" not in repr(paper.robustness())
