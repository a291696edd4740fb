"""Format 2 loses nothing, and its names do not follow those of the code."""

import copy
import dataclasses
import inspect
import json
import pickle
import pkgutil
import re
import zipfile
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from conftest import fit_study, quick, study
from kinds import CUSTOM, Gumbel, kinds
from pandas.testing import assert_frame_equal

import tedvae
from tedvae import TEDVAE, likelihoods, priors
from tedvae.extensions import Bias
from tedvae.storage import codecs, saving
from tedvae.storage.format import FIT, LIKELIHOOD, PRIOR

PINNED = set(Path(__file__).with_name("format_2.txt").read_text().splitlines())


def by_ward(ward):
    with pyro.plate("wards", ward.size):
        return ward.pick(pyro.sample("ward_effect", dist.Normal(0.0, 1.0)))


def hidden(t):
    return t * pyro.sample("hidden", dist.Normal(0.0, 0.5))


def newer_kinds():
    """What format 1 could not hold, in the form of `kinds`."""
    base, rng = study(600), np.random.default_rng(0)
    shop = rng.integers(0, 120, len(base))
    wide = base.assign(shop=[f"s{k}" for k in shop], y=base.y + 3 * np.sin(shop))
    wards = base.assign(ward=rng.choice(list("abcd"), len(base)))
    odd = base.rename(columns={"age": 7, "score": "é≥1"})
    named = {"effect_prior": dist.Normal(0.1, 2), "noise_prior": dist.HalfNormal(3.0)}
    tests = {f"test{j}": base.score + rng.normal(size=len(base)) for j in range(3)}
    measured = {
        "covariates": ["age"],
        "proxies": {"skill": list(tests)},
        "reliability": {"test0": 0.5},
    }
    return {
        "proxies": (base.assign(**tests), {"prior_c": priors.Mixture(2)}, measured, (0, 1)),
        "warps": (
            base.assign(**{name: v.clip(0) for name, v in tests.items()}, t=base.t + base.score),
            {},
            {"covariates": ["age"], "proxies": list(tests)},
            (0, 1),
        ),
        "wide": (wide, {}, {}, (0, 1)),
        "extensions": (wards, CODE["extensions"], {"covariates": ["age", "score"]}, (0, 1)),
        "named_priors": (base, named | {"heterogeneity_prior": dist.Gamma(2, 1)}, {}, (0, 1)),
        "odd_names": (odd, {}, {"roles": {7: "confounder"}}, (0, 1)),
    }


CODE = {
    "custom_encoder": CUSTOM["custom_encoder"],
    "custom_parts": {name: CUSTOM["custom_parts"][name] for name in ("likelihood", "prior_c")},
    "extensions": {"extensions": [by_ward, Bias(hidden)]},
}
KINDS = kinds() | newer_kinds()
every_kind = pytest.mark.parametrize("name", KINDS)


@cache
def fitted(name):
    table, settings, options, _ = KINDS[name]
    build = TEDVAE.paper if name == "paper" else TEDVAE
    cheap = {"random_state": 0, "progress": False, "steps": 3, "members": 2 - (name == "paper")}
    return fit_study(build(**settings | cheap), table, **options)


@every_kind
@pytest.mark.filterwarnings("ignore::tedvae.DataWarning")
def test_every_kind_of_fit_comes_back_exactly(name, tmp_path):
    fit, (table, *_, (control, treated)) = fitted(name), KINDS[name]
    pair, code = {"treated": treated, "control": control}, CODE.get(name, {})
    fit.save(tmp_path / "whole")
    fit.save(tmp_path / "bare", rows=False)
    whole, bare = (TEDVAE.load(tmp_path / file, **code) for file in ("whole", "bare"))
    for other in (whole, bare, pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert_frame_equal(other.cate(table, **pair), fit.cate(table, **pair), check_exact=True)
        assert_frame_equal(other.history, fit.history)
        assert_frame_equal(other.columns(), fit.columns())
    assert whole.summary() == fit.summary()
    assert_frame_equal(whole.factors(), fit.factors(), check_exact=True)
    first, again = (one.posterior_predictive(draws=1, seed=0).table() for one in (fit, whole))
    assert_frame_equal(again, first, check_exact=True)


def records(codec, seen):
    """Every record that `codec` can reach, once."""
    if any(codec is other for other in seen):
        return
    seen.append(codec)
    if isinstance(codec, codecs.Record):
        yield codec
    parts = {**getattr(codec, "fields", {}), **getattr(codec, "records", {})}.values()
    for part in [*parts, *([codec.item] if hasattr(codec, "item") else [])]:
        yield from records(part, seen)


def keys(codec, path):
    """The path of every key. Likelihoods, priors and bases, which recur, are listed apart."""
    if hasattr(codec, "item"):
        codec = codec.item
    parts = {**getattr(codec, "fields", {}), **getattr(codec, "records", {})}
    for key, part in parts.items():
        yield f"{path}.{key}"
        if getattr(part, "item", part) not in (LIKELIHOOD, PRIOR):
            yield from keys(part, f"{path}.{key}")


def test_the_keys_are_pinned():
    found = {*keys(FIT, "manifest"), *keys(LIKELIHOOD, "likelihood"), *keys(PRIOR, "prior")}
    beside = saving.pack(fitted("weights").state, rows=True)[0].keys() - FIT.fields.keys()
    assert beside == {"adapted", "sites"}
    assert found == {line for line in PINNED if not line.startswith("trained/")}


def trained_names(name):
    """Every other array is named for the key that points to it."""
    arrays = saving.pack(fitted(name).state, rows=False)[1]
    return {re.sub(r"/\d+", "/#", array) for array in arrays if array.startswith("trained/")}


@every_kind
def test_the_names_of_trained_arrays_are_pinned(name):
    assert trained_names(name) - PINNED == set()


def test_no_field_is_left_out_of_the_format():
    rebuilt = {"Fit": {"model"}, "Study": {"source"}}
    for record in records(FIT, []):
        kind = record.kind
        if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            names = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind)]
            assert set(names) - {*record.attributes.values()} == rebuilt.get(kind.__name__, set())
    assert {record.kind for record in LIKELIHOOD.records.values()} == {*likelihoods.BUILT_IN}
    assert {record.kind for record in PRIOR.records.values()} >= {*priors.BUILT_IN}


def test_the_manifest_is_strict_json_and_names_no_class_of_ours(tmp_path):
    parts = pkgutil.walk_packages(tedvae.__path__, "tedvae.")
    modules = [import_module(part.name) for part in parts if not re.search("main|interop", part[1])]
    classes = {
        name
        for module in modules
        for name, kind in inspect.getmembers(module, inspect.isclass)
        if kind.__module__.startswith("tedvae")
    }
    for name in KINDS:
        fitted(name).save(tmp_path / "fit")
        with zipfile.ZipFile(tmp_path / "fit") as archive:
            manifest = json.loads(archive.read("manifest.json"), parse_constant=pytest.fail)
        words = set(re.findall(r"\w+", json.dumps(manifest)))
        assert words & classes <= {"Correlated"} and manifest["version"] == 2  # the user's prior


def test_a_distribution_need_not_be_passed_again_but_may_be(tmp_path):
    fitted("named_priors").save(path := tmp_path / "fit")
    for parts in ({}, {"effect_prior": dist.Normal(0.1, 2)}):
        prior = TEDVAE.load(path, **parts).effect_prior
        assert (type(prior), prior.loc, prior.scale) == (dist.Normal, 0.1, 2)
    with pytest.raises(ValueError, match="Leave out effect_prior="):
        TEDVAE.load(path, effect_prior=dist.Normal(0, 5))


@pytest.mark.parametrize(
    ("name", "parts", "message"),
    [
        ("extensions", {}, r"load\(path, extensions=...\)"),
        ("extensions", {"extensions": [by_ward, hidden]}, r"\[extension, bias\]"),
        ("extensions", {"extensions": [hidden, Bias(by_ward)]}, "extensions differs"),
        ("custom_parts", {"likelihood": Gumbel()}, r"load\(path, prior_c=...\)"),
        ("weights", {"likelihood": Gumbel()}, "has no custom likelihood"),
        ("weights", {"likelyhood": Gumbel()}, "no setting 'likelyhood'"),
    ],
)
def test_missing_and_wrong_parts_are_named(name, parts, message, tmp_path):
    fitted(name).save(tmp_path / "fit")
    with pytest.raises(ValueError, match=message):
        TEDVAE.load(tmp_path / "fit", **parts)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-03-01", periods=60, tz="dateutil/Europe/Paris"),
        pd.MultiIndex.from_product([["a", "é"], range(30)], names=["site", None]),
    ],
)
def test_the_index_and_a_design_given_as_arrays_come_back(index, tmp_path):
    design = {"weights": np.linspace(1, 2, 60), "cluster": np.arange(60) // 2}
    fit = fit_study(quick(), study(60).set_axis(index), **design)
    fit.save(tmp_path / "fit")
    again = TEDVAE.load(tmp_path / "fit")
    assert_frame_equal(again.cate(), fit.cate(), check_exact=True)
    assert again.ate() == fit.ate() and again.get_params() == fit.get_params()
