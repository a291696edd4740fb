"""The cases of each suite. A case is a group and a number, and loads as (train, test)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import figures, simulations
from tedvae import datasets
from tedvae.datasets import Dataset

PEERS = ("constant", "x_learner", "causal_forest", "bcf", "bart", "cevae")
ACIC_TUNING = (7, 19, 31, 43, 55, 67)
ACIC_PUBLISHED = tuple(s for s in range(1, 78, 4) if s not in ACIC_TUNING)
SWEEPS = {
    "three_blocks": {
        "treated_share": (0.1, 0.25, 0.5, 0.75),
        "outcome_scale": (0.5, 1, 2, 4),
        "effect_scale": (0.5, 1, 2, 4),
    },
    "one_confounder": {
        "treated_share": (0.55, 0.65, 0.75, 0.85),
        "outcome_scale": (1, 2, 3, 5),
        "effect_scale": (0.25, 0.5, 1, 2),
    },
}


def ihdp(folder, setting, replication):
    return datasets.load_ihdp(int(replication), setting[-1], folder / "ihdp")


def acic(folder, _, setting):
    x = pd.read_csv(folder / "acic2016/covariates.csv")
    table = pd.read_parquet(folder / "acic2016/outcomes.parquet").query(f"setting == {setting}")
    table = table.set_index("row").sort_index().astype(float)
    data = Dataset.from_arrays(x, table.t.astype(int), table.y, table.mu1 - table.mu0)
    held_out = x.index % 5 == 4
    return data.rows(~held_out), data.rows(held_out)


def twins(folder, _, seed):
    """One twin of each pair is observed, chosen with a bias that depends on the covariates."""
    table = pd.read_csv(folder / "twins/twins_ganite.csv")
    x = table.loc[:, :"adequacy"]
    rng = np.random.default_rng(int(seed))
    score = ((x - x.mean()) / x.std()) @ rng.uniform(-0.1, 0.1, x.shape[1])
    t = rng.binomial(1, expit(score + rng.normal(0, 0.1, len(x))))
    data = Dataset.from_arrays(x, t, np.where(t, table.y1, table.y0), table.y1 - table.y0)
    held_out = rng.random(len(x)) < 0.2
    return data.rows(~held_out), data.rows(held_out)


def simulation(_, name, seed):
    rows = simulations.TRAIN_ROWS[name]
    return simulations.simulate(name, rows + simulations.TEST_ROWS, int(seed)).split(rows)


def sweep(simulator, _, setting, seed):
    parameter, value = setting.split("=")
    return simulator(1500, seed=int(seed), **{parameter: float(value)}).split(1000)


@dataclass(frozen=True)
class Suite:
    load: Callable
    groups: tuple
    published: tuple | range
    tuning: tuple | range = range(3)
    methods: tuple = ("tedvae", *PEERS)
    headline: str = "test_pehe"
    figure: Callable = figures.bars

    def cases(self, tuning):
        numbers = self.tuning if tuning else self.published
        return [(group, number) for number in numbers for group in self.groups]


def sweep_suite(simulator, grid, figure=figures.curves, seeds=2, **options):
    groups = tuple(f"{name}={value}" for name, values in grid.items() for value in values)
    return Suite(
        partial(sweep, simulator), groups, range(100, 100 + seeds), figure=figure, **options
    )


SUITES = {
    "ihdp": Suite(ihdp, ("IHDP A", "IHDP B"), range(11, 51), range(1, 11)),
    "acic": Suite(acic, ("ACIC",), ACIC_PUBLISHED, ACIC_TUNING),
    "twins": Suite(twins, ("Twins",), range(100, 110), headline="ate_error"),
    "simulations": Suite(simulation, tuple(simulations.TRAIN_ROWS), range(100, 105)),
    **{
        name: sweep_suite(getattr(datasets, name), grid, methods=("tedvae", "cevae"))
        for name, grid in SWEEPS.items()
    },
    "instruments": sweep_suite(
        datasets.three_blocks,
        {"instrument_strength": (0, 1, 2, 4)},
        methods=("tedvae", "no_z_t", "x_learner", "causal_forest", "bcf", "bart"),
    ),
    "ablation": sweep_suite(
        datasets.three_blocks,
        {"instrument_strength": (1, 4), "treated_share": (0.1,), "outcome_scale": (4,)},
        methods=("tedvae", "no_z_t", "no_z_c", "no_z_y"),
        figure=figures.radar,
        seeds=4,
    ),
}
