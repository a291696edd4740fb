"""Tables read as `fit` reads them, without the training."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from tedvae.data.facts import Facts
from tedvae.data.loading import loaded
from tedvae.settings import Settings

N = 600
ROWS = np.arange(N)
RNG = np.random.default_rng(0)
U = RNG.uniform(-1.7, 1.7, N)
BASE = pd.DataFrame({"a": RNG.normal(size=N), "t": RNG.integers(0, 2, N), "y": RNG.normal(size=N)})


def read(data, covariates="all", categorical=None, roles=None, settings=None, **given):
    """Stands in for a fit wherever only its schema and rows matter."""
    given = {"outcome": "y", "treatment": "t", "weights": None, "cluster": None} | given
    settings = settings or Settings()
    with loaded(settings, data, covariates, None, categorical, roles, **given) as found:
        schema, study, shards = found
        schema.refuse_leaks(study.rows)
        stored = shards and [shards.load(k) for k in range(len(shards.sizes))]
    facts = Facts.of(schema, study.rows, study.clusters is not None and not study.copies)
    return SimpleNamespace(schema=schema, study=study, training=study, facts=facts, stored=stored)


def decoded(fit):
    return fit.schema.decode_x(fit.study.rows.x, fit.study.index)
