"""Out-of-fold predictions, against real refits."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import fit_study, quick, study

from tedvae import arguments
from tedvae.effects import leave_out
from tedvae.effects.scores import Scores


@pytest.mark.parametrize("sizes", [[1] * 120, [1, 2, 3, 4] * 12, [20] * 12])
def test_it_is_exact_for_a_linear_model(sizes):
    rng = np.random.default_rng(0)
    units = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    count, precision = len(units), rng.uniform(0.5, 2, len(units))
    x, t, y = rng.normal(size=count), rng.integers(0, 2, count), rng.normal(size=count)
    designs = np.stack([np.column_stack([x**0, x, x**0 * arm, x * arm]) for arm in (0, 1)])
    own = designs[t, np.arange(count)]

    def posterior(rows):
        covariance = np.linalg.inv(np.eye(4) + own[rows].T * precision[rows] @ own[rows])
        return covariance @ own[rows].T @ (precision * y)[rows], covariance

    mean, covariance = posterior(units >= 0)
    spread = 2 * np.linalg.cholesky(covariance)  # eight draws with exactly that covariance
    draws = torch.tensor(designs @ (mean[:, None] + np.hstack([spread, -spread]))).mT
    order, arranged = leave_out.arrange(units)
    observed, precisions = torch.tensor(y[order]), torch.tensor(precision[order])
    parts = leave_out.held_out(
        draws[..., order].split(7, -1),
        torch.tensor(t[order] == np.arange(2)[:, None]),
        arranged,
        lambda rows, fitted: (observed[rows] - fitted, precisions[rows]),
    )
    refitted = [designs[:, row] @ posterior(units != units[row])[0] for row in order]
    np.testing.assert_allclose(torch.cat([part[1] for part in parts], -1).T, refitted, atol=1e-8)


def test_it_follows_real_refits_without_a_cluster():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(30), 10)
    table = pd.DataFrame({"a": rng.normal(size=30)[school], "b": rng.normal(size=300)})
    table["t"], table["school"] = school % 2, school
    noise = rng.normal(size=30)[school] + rng.normal(size=300) / 3
    table["y"] = 2 * table.a + 2 * table.b + table.t + noise

    def fitted(rows):
        return fit_study(quick(steps=100), rows, covariates=["a", "b"], cluster="school")

    fit = fitted(table)
    inside = fit.potential_outcomes().to_numpy()[table.index, table.t]
    approximate = Scores.of(fit.state, fit.state.study).outcomes.mean[table.t, table.index]
    worst = (table.y - inside).groupby(school).mean().abs().nlargest(4).index
    moves = []
    for rows in (school == left_out for left_out in worst):
        real = fitted(table[~rows]).potential_outcomes(table[rows]).to_numpy()
        real = real[np.arange(10), table.t[rows]]
        moves.append([(real - inside[rows]).mean(), (approximate - inside)[rows].mean()])
    real, approximated = np.transpose(moves)
    assert (np.sign(real) == np.sign(approximated)).all()
    assert real @ approximated / (real @ real) == pytest.approx(1, abs=0.5)


def test_training_rows_are_out_of_fold_in_any_order_and_among_others(fit, table):
    whole = Scores.of(fit.state, fit.state.study)
    some, new = table.sample(300, random_state=0), study(200, seed=1)
    mixed = Scores.of(fit.state, arguments.study(fit.state, pd.concat([some, new])))
    np.testing.assert_allclose(mixed.outcomes.mean[:, :300], whole.outcomes.mean[:, some.index])
    np.testing.assert_allclose(mixed.propensity[:, :300], whole.propensity[:, some.index], 1e-4)
    np.testing.assert_allclose(mixed.caused[:, 300:].T, fit.potential_outcomes(new), atol=1e-3)
    own, resorted = fit.ate(), fit.ate(table.sort_values("y"))
    assert (resorted.mean, resorted.sd) == pytest.approx((own.mean, own.sd), rel=1e-5)
