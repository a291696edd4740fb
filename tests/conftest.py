import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy.special import expit
from threadpoolctl import threadpool_limits

from tedvae import TEDVAE, datasets, pipeline

plt.switch_backend("Agg")
torch.set_num_threads(1)  # the tests run in parallel
threadpool_limits(1)


def default(**settings):
    return TEDVAE(**({"random_state": 0, "progress": False} | settings))


def quick(**settings):
    """For tests of behaviour that accuracy does not bear on."""
    return default(**({"members": 2, "steps": 5} | settings))


def small_paper(**settings):
    sizes = {"hidden_dim": 16, "num_layers": 2, "epochs": 5, "random_state": 0, "progress": False}
    return TEDVAE.paper(**(sizes | settings))


def study(rows=400, seed=0, effect=None):
    """ "age" confounds. The effect is 2 + "score", unless `effect` gives a constant one."""
    rng = np.random.default_rng(seed)
    age, score = rng.normal(50, 10, rows).round(), rng.normal(size=rows)
    region = rng.choice(["north", "south", "west"], rows)
    t = rng.binomial(1, expit((age - 50) / 10))
    effect = 2 + score if effect is None else effect
    y = (age - 50) / 5 + (region == "west") + t * effect + rng.normal(size=rows)
    sex = rng.integers(0, 2, rows)
    return pd.DataFrame({"age": age, "score": score, "region": region, "sex": sex, "t": t, "y": y})


def fit_study(model, table, **options):
    return model.fit(table, "y", "t", **({"covariates": "all"} | options))


@pytest.fixture(scope="session")
def table():
    return study(1000)


@pytest.fixture(scope="session")
def fit(table):
    return fit_study(default(), table)


@pytest.fixture(scope="session")
def blocks():
    return datasets.three_blocks(4000, seed=10).split(3000)


@pytest.fixture(scope="session")
def blocks_fit(blocks):
    return fit_study(default(), blocks[0].frame)


@pytest.fixture
def as_in_a_notebook(tmp_path, monkeypatch):
    """An empty folder, fits of a few steps, and global state that is put back afterwards."""
    effort = pipeline._effort
    monkeypatch.setattr(pipeline, "_effort", lambda fit: (10, effort(fit)[1]))
    monkeypatch.chdir(tmp_path)
    with pyro.get_param_store().scope(), torch.random.fork_rng([]), plt.rc_context():
        yield
    plt.close("all")
