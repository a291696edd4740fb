"""The manual's code blocks and the docstrings' examples run."""

import copy
import doctest
import functools
import inspect
import re
from importlib import import_module

import joblib
import manual
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pytest
import torch

import tedvae
from tedvae import TEDVAE, datasets

COVARIATES = ["age", "bmi", "sex", "region", "distance"]
MODULES = [
    import_module(".".join(path.relative_to(manual.ROOT).with_suffix("").parts).partition(".__")[0])
    for path in sorted(manual.ROOT.glob("tedvae/**/*.py"))
    if b">>> " in path.read_bytes()
]
EXAMPLES = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
]
FITS = {}


@pytest.fixture(autouse=True)
def notebook(tmp_path, monkeypatch):
    """An empty folder, and one training for all the examples that ask for the same fit."""
    train = TEDVAE.fit

    @functools.wraps(train)
    def fit(self, data, *args, **options):
        settings = self.set_params(progress=False).get_params()
        plain = isinstance(data, pd.DataFrame) and "checkpoint" not in options
        if not plain or not all(isinstance(v, str | int | float | None) for v in settings.values()):
            return train(self, data, *args, **options)
        call = inspect.signature(train).bind(None, data.to_csv(), *args, **options).arguments
        key = joblib.hash([settings, call, str(data.dtypes)])
        if key not in FITS:
            FITS[key] = train(self, data, *args, **options).state
        self._fit = copy.deepcopy(FITS[key])  # an example may train it further
        return self

    monkeypatch.setattr(TEDVAE, "fit", fit)
    monkeypatch.chdir(tmp_path)
    with pyro.get_param_store().scope(), torch.random.fork_rng([]):
        yield
    plt.close("all")


def form(output):
    """The first line's words. Its numbers differ a little between machines."""
    return re.sub(r"-?\d[\d.,]*(e[-+]\d+)?", "0", output.partition("\n")[0]).split()


@pytest.mark.parametrize(
    "page",
    [page for page in manual.PAGES if manual.BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.relative_to(manual.ROOT).as_posix(),
)
def test_page_runs_and_prints_what_it_shows(page):
    for block, output in manual.run(page):
        if block["output"] is not None:
            assert output and form(block["output"]) == form(output), block["code"]


@pytest.mark.parametrize("test", EXAMPLES, ids=lambda test: test.name)
def test_docstring_example(test):
    df, source = datasets.coaching(), "".join(example.source for example in test.examples)
    test.globs |= {name: getattr(tedvae, name) for name in dir(tedvae) if name not in test.globs}
    test.globs |= {"np": np, "pd": pd, "torch": torch, "pyro": pyro, "dist": pyro.distributions}
    test.globs |= {"df": df, "new": datasets.coaching(500, seed=1)}
    if re.search(r"\bfit\b", source):
        model = TEDVAE(random_state=0)
        test.globs["fit"] = model.fit(df, "kg_lost", "coached", covariates=COVARIATES)
    for example in test.examples:
        example.want = example.want or "..."  # one that shows nothing has only to run
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert not doctest.DocTestRunner(optionflags=flags).run(test).failed
