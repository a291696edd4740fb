"""What the report says, and what it leaves out."""

import base64
import html
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from conftest import default, fit_study, quick, small_paper, study

from tedvae import DataError, OverlapError, datasets, report
from tedvae.report.page import Figure, Table, Text
from tedvae.report.words import Scale


def compose(fit, **question):
    page = report.compose(report.Findings(fit, **question))
    assert set(page.tables) <= set(report.TABLES)
    assert not re.search(r"\b(nan|None|inf)\b", text(page))
    return page


def parts(page, kind, section=None):
    sections = [one for one in page.sections if section is None or section in one.title]
    return [part for one in sections for part in one.parts if isinstance(part, kind)]


def text(page, section=None):
    cells = [cell for table in parts(page, Table, section) for line in table.lines for cell in line]
    return plain(" ".join([part.text for part in parts(page, Text, section)] + cells))


def plain(words):
    return words.replace("\xa0", " ").replace("\N{MINUS SIGN}", "-")


def opening(page):
    return plain(page.sections[0].parts[0].text)


def numbers(sentence):
    """Those from the estimate on, but for the level."""
    return [
        float(n)
        for n in re.findall(r"-?\d+\.?\d*", sentence.split("estimated")[1].replace("95%", ""))
    ]


def test_it_opens_with_the_answer_beside_the_raw_difference(fit, table, tmp_path):
    figures = plt.get_fignums()
    tables = fit.report(tmp_path / "page.html", by=["sex", "age"], source="study.csv")
    page, effect = plain(html.unescape((tmp_path / "page.html").read_text("utf-8"))), fit.ate()
    first = re.search(r'<p class="answer">(.*?)</p>', page)[1]
    assert first.startswith("Setting “t” to 1 rather than 0 raises the mean of “y”")
    assert numbers(first) == pytest.approx([effect.mean, effect.lower, effect.upper], abs=0.01)
    means = table.groupby("t")["y"].mean()
    assert tables["answers"].loc[1, "unadjusted"] == pytest.approx(means[1] - means[0], abs=1e-4)
    assert tables["arm_means"]["mean"].diff()[1] == pytest.approx(effect.mean)
    ages = tables["baseline"].loc[(1, "age", "mean"), ["before_control", "before_treated"]]
    np.testing.assert_allclose(ages, table.groupby("t")["age"].mean(), rtol=1e-4)
    np.testing.assert_allclose(
        tables["subgroups"].loc[1].loc["sex", "mean"], fit.ate(by="sex")["mean"]
    )
    assert "varies most with “score”" in page and "ranked_groups" in tables
    assert page.count("<img") == page.count('src="data:image/png') > 0 and "://" not in page
    assert plt.get_fignums() == figures


def test_a_constant_effect_gets_no_plots_of_noise():
    page = compose(fit_study(quick(), study(effect=-2)))
    assert "No clear differences" in text(page, "differ") and not parts(page, Figure, "differ")
    assert "lowers" in opening(page) and "ranked_groups" not in page.tables
    size, low, high = numbers(opening(page))
    assert 0 < low < size < high and low < 2 < high


def test_no_effect_is_not_called_one_nor_explained_away():
    page = compose(fit_study(quick(), study(effect=0)))
    assert opening(page).startswith("It is not clear whether")
    assert "robustness" not in page.tables and "erase" not in text(page)


def test_a_binary_outcome_is_told_in_points_or_as_a_ratio():
    table = study()
    fit = fit_study(quick(), table.assign(y=np.where(table.y > 1, "yes", "no")))
    page = compose(fit)
    assert "raises the chance that “y” is yes" in opening(page) and "percentage points" in opening(
        page
    )
    assert numbers(opening(page))[0] == pytest.approx(100 * fit.ate().mean, abs=0.06)
    ax = parts(page, Figure, "suit")[0].draw()
    assert "predicted chance" in ax.get_xlabel() and not ax.patches
    plt.close(ax.figure)
    odds = opening(compose(fit, measure="odds_ratio", target="treated", by="sex"))
    assert odds.startswith("Among the rows with t = 1") and "multiplies the odds that" in odds
    expected = fit.ate(measure="odds_ratio", target="treated").mean
    assert numbers(odds)[0] == pytest.approx(expected, rel=0.03)


def test_poor_overlap_narrows_the_answer_and_says_so(tmp_path):
    table = study(1000)
    fit = fit_study(quick(), table[(table.t == 0) | (table.age > 50)])
    page = compose(fit)
    assert opening(page).startswith("Among the rows")
    assert "cannot be given for everyone" in page.warnings[0]
    with pytest.raises(OverlapError):
        fit.report(tmp_path / "page.html", target="all")
    assert not list(tmp_path.iterdir())


def test_wrong_questions_are_refused(fit, tmp_path):
    with pytest.raises(DataError, match="Did you mean 'age'"):
        fit.report(tmp_path / "page.html", by="Age")
    with pytest.raises(DataError, match="0/1 outcome"):
        fit.report(tmp_path / "page.html", measure="odds_ratio")
    with pytest.raises(TypeError, match="name of a covariate"):
        fit.report(tmp_path / "page.html", by=pd.Series([1, 2]))


def test_methods_follow_the_fit(fit):
    methods = text(compose(fit), "Methods")
    assert "are doubly robust" in methods and "stochastic search" in methods
    assert not re.search("missing|cluster|weights from “|priors:|spline", methods)

    table = study().assign(site=np.arange(400) % 20)
    table.loc[:39, "y"] = np.nan
    page = compose(fit_study(quick(effect_prior=dist.Normal(0, 3)), table, cluster="site"))
    for fact in ("20 clusters by “site”", "missing in 40 rows", "effect_prior = Normal(0, 3)"):
        assert fact in text(page, "Methods")
    assert "missing in 40 rows (10%)" in text(page, "answer")

    page = compose(fit_study(small_paper(), study()))
    assert "no interval" in opening(page) and not re.search(
        "search|leave-out", text(page, "Methods")
    )


def test_a_dose_leads_with_its_curve_and_is_not_called_doubly_robust():
    page = compose(
        quick().fit(
            datasets.coaching(300, treatment="hours"), "kg_lost", "hours", covariates=["age", "sex"]
        ),
        by="sex",
    )
    assert parts(page, Figure, "answer") and "baseline" not in page.tables
    assert "not doubly robust" in text(page, "Methods") and "RATE" not in text(page, "Methods")


def test_each_arm_gets_its_answer():
    table = datasets.coaching(400, treatment="programme")
    fit = quick().fit(table, "kg_lost", "programme", covariates=["age", "bmi"], control="none")
    answers = compose(fit).tables["answers"]
    assert answers["mean"].to_dict() == {arm: fit.ate(treated=arm).mean for arm in ("app", "coach")}


def test_labels_that_matplotlib_cannot_draw_are_left_to_the_browser(recwarn):
    def draw():
        axes = plt.subplots()[1]
        axes.set_xlabel("年齢")
        return axes

    kind, picture = Figure("", draw).image().split(";base64,")
    assert kind == "data:image/svg+xml" and "年齢</text>" in base64.b64decode(picture).decode()
    assert not recwarn.list


@pytest.mark.parametrize(
    ("sd", "value", "written"),
    [
        (0.15, 1.954, "1.95"),
        (671, 1794.3, "1,794"),
        (0.15, -0.001, "0.00"),
        (2e-12, 3.14e-11, "3.14e-11"),
    ],
)
def test_numbers_stop_where_noise_begins(sd, value, written):
    assert plain(Scale.of(sd)(value)) == written


def test_the_baseline_table_shows_dates_and_codes_as_they_are():
    table = study().assign(
        seen=pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(400) % 9, "D")
    )
    page = compose(fit_study(quick(), table.assign(sex=table.sex + 1)))
    lines = {line[0]: line[1:] for line in parts(page, Table, "alike")[0].lines}
    assert lines["seen"][:2] == ["2024-03-05", "2024-03-05"]
    assert lines["sex = 2"][:2] == [f"{share:.1%}" for share in table.groupby("t")["sex"].mean()]


def test_a_vague_ratio_does_not_hide_a_clear_effect():
    table = study(300)
    fit = fit_study(quick(), table.assign(y=((table.y > 4) & (table.t == 1)).astype(int)))
    said = opening(compose(fit, measure="risk_ratio"))
    assert "raises the chance" in said and "risk ratio is less certain" in said


def test_proxies_are_named_as_a_premise_and_their_correction_as_the_models():
    tests = {"frailty": ["falls", "grip", "gait", "albumin"]}
    fit = default().fit(
        datasets.frailty(800), "recovery", "operated", covariates=["age"], proxies=tests
    )
    page = compose(fit)
    assert "hidden common cause, “frailty”" in text(page, "answer")
    assert "That part is not doubly robust" in text(page, "Methods")
    assert "means higher “falls”, and lower “grip”, “gait” and “albumin”" in text(page, "proxies")
    assert text(page, "proxies").count("%") == 5
    pd.testing.assert_frame_equal(page.tables["proxies"], fit.proxies())


def test_a_trial_has_no_confounders_and_no_weights_to_show():
    table = datasets.coaching(300, randomised=True).rename(columns={"coached": "mean"})
    page = compose(quick().fit(table, "kg_lost", "mean", covariates=["age", "bmi"], propensity=0.5))
    assert "given at random" in text(page, "answer") and "confounder" not in text(page)
    assert "known chances" in text(page, "Methods") and "robustness" not in page.tables
    assert parts(page, Table, "alike")[0].header == ["mean:", "0", "1", "Gap"]
    assert page.tables["arm_means"].reset_index()["arm"].tolist() == [0, 1]
