"""The plots draw the numbers that they are given."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from conftest import fit_study, quick, study

from tedvae import likelihoods, plots, report


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def ticks(labels):
    return [label.get_text() for label in labels]


def test_a_forest_has_a_line_for_each_subgroup_and_ratios_a_log_axis():
    bounds = {"mean": [2.0, np.nan], "lower": [1.0, np.nan], "upper": [4.0, np.nan]}
    table = pd.DataFrame(bounds, [0.0, np.nan])
    ax = plots.forest({"$x$": table})
    assert ticks(ax.get_yticklabels()) == [r"\$x\$", "0", "missing"]
    assert ax.collections[0].get_segments()[0].tolist() == [[1, 1], [4, 1]]
    assert ticks(ax.texts) == ["no estimate"] and ax.get_xscale() == "linear"
    table.attrs["ratio"] = True
    assert plots.forest(table).get_xscale() == "log"


def test_the_contour_of_no_effect_passes_through_the_robustness_value(fit):
    result = fit.robustness(["age"])
    line = plots.robustness(result).collections[1].get_paths()[0].vertices
    assert np.hypot(*(line - result.value).T).min() < 0.01


def test_survival_curves_by_arm_and_by_row():
    table, rng = study(), np.random.default_rng(0)
    days = rng.exponential(10 + 20 * table.t)
    table = table.assign(y=days.clip(max=25), died=days < 25)
    fit = fit_study(quick(likelihood=likelihoods.Survival(event="died", horizon=20)), table)
    ax, curves = plots.survival(fit), fit.survival_curves()
    np.testing.assert_allclose(ax.lines[1].get_ydata(), curves.loc[1, "mean"])
    assert len(ax.collections) == 2 and len(plots.survival(fit, table[:2], by_row=True).lines) == 4
    with pytest.raises(ValueError, match="up to 4 rows"):
        plots.survival(fit, table, by_row=True)
    page = report.compose(report.Findings(fit))
    assert "raises the mean time without “died”" in page.sections[0].parts[0].text
    pd.testing.assert_frame_equal(page.tables["survival_curves"], curves)
