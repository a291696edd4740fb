"""Exact copies are refused, and strong baselines are not."""

import numpy as np
import pytest
from tables import BASE, ROWS, N, U, read

from tedvae.data.cells import DataError

Y = 50 * BASE.y


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kilos": Y * 0.4536 + 70}, "outcome 'y'.*covariates 'kilos'"),
        ({"kilos": (Y * 0.4536).round(1), "y": Y.round(1)}, "covariates 'kilos'"),
        ({"grown": np.exp(BASE.y).where(ROWS % 5 > 0)}, "covariates 'grown'"),
        ({"logged": BASE.y, "y": np.exp(3 * BASE.y)}, "covariates 'logged'"),
        ({"before": U, "after": U + Y}, "covariates 'before', 'after'"),
        ({"p": (40 * U).round(1), "q": (40 * U + Y).round(1)}, "covariates 'p', 'q'"),
        ({"group": BASE.t.map({0: "a", 1: "b"})}, "treatment 't'.*covariates 'group'"),
        ({"ward": (ROWS % 60 * 2 + BASE.t).map("w{}".format)}, "treatment 't'.*covariates 'ward'"),
        ({"p": BASE.t * (ROWS % 2), "q": BASE.t * (1 - ROWS % 2)}, "covariates 'p', 'q'"),
    ],
)
def test_copies_and_exact_sums_are_refused_unless_declared(change, message):
    table = BASE.assign(y=Y).assign(**change)
    with pytest.raises(DataError, match=f"{message}\\. .*roles="):
        read(table)
    read(table, roles={name: "confounder" for name in change if name != "y"})


@pytest.mark.parametrize("size", [40, N])
@pytest.mark.parametrize(
    "baseline",
    [np.exp(10 + 1.5 * BASE.a), np.exp(14 + 2 * BASE.a).round(), 1e4 * (300 * U).round()],
)
def test_a_baseline_that_explains_nearly_everything_is_no_leak(baseline, size):
    table = BASE.assign(a=baseline, y=baseline + 200 * BASE.t + 100 * BASE.y)
    read(table[:size])
    read(table.assign(a=baseline / 1e4)[:size])


def test_rare_levels_are_no_leak():
    rare = ROWS < 8
    level = np.where(rare, [f"r{k}" for k in ROWS], np.where(ROWS % 2, "p", "q"))
    read(BASE.assign(level=level, y=rare))
    read(BASE.assign(level=level, t=rare))
