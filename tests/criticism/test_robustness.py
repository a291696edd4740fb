"""Robustness values, their benchmarks, and E-values."""

import numpy as np
import pandas as pd
import pytest
from conftest import fit_study, quick, study
from scipy.special import expit

from tedvae import DataError


def test_a_hidden_twin_of_a_covariate_has_the_bias_that_its_benchmark_gives():
    rng = np.random.default_rng(0)
    seen, hidden, other = rng.normal(size=(3, 5000))
    t = rng.binomial(1, expit(0.6 * (seen + hidden)))
    y = t + 0.7 * (seen + hidden) + other + rng.normal(size=5000)
    fit = fit_study(quick(), pd.DataFrame({"seen": seen, "other": other, "t": t, "y": y}))
    found = fit.robustness(["seen"], strengths=[1, 20])
    assert found.estimate.lower > 1.25
    assert found.benchmarks.loc[("seen", 1), "mean"] == pytest.approx(1, abs=0.1)
    assert "20 times as strong as 'seen' cannot exist" in repr(found)
    assert fit.robustness().benchmarks.index[0] == ("seen", 1)
    assert found.adjusted(found.value, found.value)[0] == pytest.approx(0, abs=1e-9)
    assert found.adjusted(*[found.interval_value] * 2)[1] == pytest.approx(0, abs=1e-9)

    # The formula is exact for least squares, whose estimate is near ours.
    def residual(values, *columns):
        design = np.column_stack([np.ones(5000), seen, other, *columns])
        return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]

    shares = [1 - residual(v, *c, hidden).var() / residual(v, *c).var() for v, *c in ([t], [y, t])]
    complete = residual(t, hidden) @ y / (residual(t, hidden) @ t)
    assert found.adjusted(*shares)[0] == pytest.approx(complete, abs=0.03)


def test_e_values_rest_on_the_risk_ratio(fit, table):
    binary = fit_study(quick(), table.assign(y=table.y < 1))
    ratio, found = binary.ate(measure="risk_ratio"), binary.robustness()
    for value, risk in ((found.e_value, 1 / ratio.mean), (found.interval_e_value, 1 / ratio.upper)):
        assert value == pytest.approx(risk + np.sqrt(risk * (risk - 1))) and risk > 1
    assert found.benchmarks.loc[("age", 1), "mean"] > found.estimate.mean  # towards zero
    approximate = np.exp(0.91 * fit.ate().mean / table.y.std(ddof=0))
    assert fit.robustness().ratio.mean == pytest.approx(approximate, rel=1e-4)


def test_no_effect_needs_no_confounder(fit):
    found = fit.robustness([["age", "region"]], study(1000, seed=1, effect=0))
    assert (found.interval_value, found.interval_e_value) == (0, 1)
    assert found.benchmarks.index[0] == ("age + region", 1) and "already" in repr(found)
    with pytest.raises(DataError, match="Did you mean 'age'"):
        fit.robustness("agee")
    with pytest.raises(DataError, match="too few"):
        fit.robustness("age", study(16, seed=1))
