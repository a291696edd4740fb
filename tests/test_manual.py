"""The manual's code blocks and the docstrings' examples run."""

import copy
import doctest
import functools
import inspect
import pkgutil
import re
from importlib import import_module

import joblib
import manual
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
FOR_LIBRARIES = ("check_settings", "get_metadata_routing")
FITS = {}


@pytest.fixture(autouse=True)
def shared_fits(as_in_a_notebook, monkeypatch):
    """One training for all the examples that ask for the same fit."""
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


def public_calls():
    """Those that the reference shows, by name."""
    pages = "".join(page.read_text("utf-8") for page in manual.ROOT.glob("docs/reference/*.md"))
    for path in re.findall(r"^::: (\S+)", pages, re.MULTILINE):
        found = pkgutil.resolve_name(path)
        for one in (
            [getattr(found, n) for n in found.__all__] if inspect.ismodule(found) else [found]
        ):
            if inspect.isclass(one) and issubclass(one, Exception):
                continue
            yield f"{one.__module__}.{one.__name__}", one
    for name, method in inspect.getmembers(TEDVAE, inspect.isroutine):
        if not name.startswith("_") and name not in FOR_LIBRARIES:
            yield f"TEDVAE.{name}", method


def test_every_public_call_names_its_arguments_and_has_an_example():
    lacks = {}
    for name, call in public_calls():
        text = inspect.getdoc(call) or ""
        returned = call.__module__ == "tedvae.results"  # users do not make these
        names = [] if returned else [n for n in inspect.signature(call).parameters if n != "self"]
        fields = getattr(call, "__dataclass_fields__", {})  # those not shown are set by the fit
        names = [name for name in names if name not in fields or fields[name].repr]
        missing = [one for one in names if not re.search(rf"^ +\**{one}:", text, re.MULTILINE)]
        if missing := missing + ["an example"] * (">>> " not in text):
            lacks[name] = missing
    assert not lacks, "\n".join(f"{name}: {missing}" for name, missing in lacks.items())
