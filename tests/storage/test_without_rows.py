"""A fit that is handed on without its data."""

import zipfile
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from conftest import fit_study, quick, study
from pandas.testing import assert_frame_equal

from tedvae import TEDVAE, NoRowsError, likelihoods
from tedvae.cli import main
from tedvae.storage import archive

ROWS = 300
NEW = study(400, seed=1).assign(weight=np.linspace(50, 90, 400))


def people(dose):
    """Smooth in two covariates, so that the fit holds inducing points."""
    rng = np.random.default_rng(2)
    table = study(ROWS).assign(
        weight=rng.normal(70, 9, ROWS), t=lambda d: d.t + dose * rng.random(ROWS)
    )
    table["y"] += 4 * np.sin(2 * table.score) * np.cos(table.weight / 9)
    return table.set_axis([f"person {k}" for k in range(ROWS)])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """By whether the treatment is a dose: the fit, and its file."""
    found = {}
    for dose in (False, True):
        fit, path = fit_study(quick(), people(dose)), tmp_path_factory.mktemp("bare") / "fit"
        fit.save(path, rows=False)
        found[dose] = fit, path
    return found


@pytest.mark.filterwarnings("ignore::tedvae.UnknownValueWarning")
@pytest.mark.parametrize(
    "call", ["cate", "cate_draws", "potential_outcomes", "recommend", "factors", "effect_drivers"]
)
def test_it_predicts_the_same(call, saved):
    (fit, path), table = saved[False], NEW.assign(region=NEW.region.mask(NEW.index < 9, "east"))
    assert_frame_equal(getattr(TEDVAE.load(path), call)(table), getattr(fit, call)(table))


def test_it_averages_over_a_new_table(saved):
    fit, path = saved[False]
    assert TEDVAE.load(path).ate(NEW) == fit.ate(NEW)
    fit, path = saved[True]
    assert_frame_equal(TEDVAE.load(path).dose_response(data=NEW), fit.dose_response(data=NEW))


@pytest.mark.parametrize("dose", [False, True])
def test_the_command_line_predicts_from_it(dose, saved, tmp_path):
    (fit, path), rows, out = saved[dose], tmp_path / "new.csv", tmp_path / "out.csv"
    NEW.to_csv(rows, index=False)
    assert main(["predict", str(path), str(rows), "--out", str(out), "--quiet"]) == 0
    effects = pd.read_csv(out)
    expected = fit.cate(NEW, treated=effects["treated"][0], control=effects["control"][0])
    np.testing.assert_allclose(effects["mean"], expected["mean"], atol=1e-4)


@pytest.mark.parametrize(
    "call", ["cate", "ate", "summary", "diagnose", "check", "elpd", "placebo", "prior_sensitivity"]
)
def test_calls_that_need_the_rows_say_so(call, saved):
    with pytest.raises(NoRowsError, match="saved with rows=False"):
        getattr(TEDVAE.load(saved[False][1]), call)()


@pytest.mark.parametrize("call", ["policy_value", "qini"])
def test_it_cannot_tell_that_rows_were_held_out(call, saved):
    with pytest.raises(NoRowsError):
        getattr(TEDVAE.load(saved[False][1]), call)(NEW)


@pytest.mark.parametrize("dose", [False, True])
def test_the_file_holds_no_row_and_no_label(dose, saved):
    (fit, path), table = saved[dose], people(dose)
    with zipfile.ZipFile(path) as file:
        assert not any(b"person" in file.read(name) for name in file.namelist())
    manifest, arrays = archive.read(path, "fit")
    assert manifest["training"] is None
    held = np.concatenate([array.ravel() for array in arrays.values()]).astype(np.float32)
    rows, names = fit.state.study.rows, fit.state.schema.names
    own = [rows.y, *(rows.x[:, names.index(name)] for name in ("score", "weight"))]
    own += [table[name].to_numpy() for name in ("y", "score", "weight")] + [rows.t] * dose
    for column in own:  # but for its median, and the range of a dose
        ordered = np.sort(np.asarray(column, np.float32))
        assert not np.isin(np.delete(ordered, [0, ROWS // 2 - 1, ROWS - 1]), held).any()


def test_no_inducing_point_is_a_row(saved):
    fit = saved[False][0].state
    smooths = fit.blueprint.structure.outcome.basis.smooths
    versions = fit.model.features(fit.study.rows.x).values
    assert smooths
    for smooth in smooths:
        places = 3 * (versions[smooth.reads] / 3).asinh() * smooth.sharpness
        own = (smooth.points[:, :, None] - places[:, None]).abs().amax(0)
        assert own.min() > 1e-5


@dataclass(frozen=True)
class Capped(likelihoods.Likelihood):
    """Counts out of the most that was seen."""

    most: int = 1
    notes: dict = field(default_factory=dict, compare=False)

    def adapt(self, values):
        notes = {"mean": values.mean(), "ends": (torch.tensor(values.min()), values[:0])}
        return Capped(int(values.max()), notes)

    def __call__(self, logit):
        return dist.Binomial(self.most, logits=logit)


class Hoarding(Capped):
    def adapt(self, values):
        return Hoarding(int(values.max()), {"all": values})


class Closing(Capped):
    def adapt(self, values):
        return Closing(int(values.max()), {"rank": lambda value: (values < value).mean()})


def counted(likelihood):
    table = study(100)
    return fit_study(quick(likelihood=likelihood), table.assign(y=table.y.clip(0, 7).round()))


def test_what_a_likelihood_learned_outlives_the_rows(tmp_path):
    fit = counted(Capped())
    fit.save(tmp_path / "fit", rows=False)
    bare = TEDVAE.load(tmp_path / "fit", likelihood=(given := Capped()))
    assert_frame_equal(bare.cate(NEW), fit.cate(NEW), check_exact=True)
    learned, first = (one.state.schema.outcome.likelihood for one in (bare, fit))
    assert (learned.most, given.most) == (7, 1) and repr(learned) == repr(first)


@pytest.mark.parametrize(
    ("kind", "message"), [(Hoarding, "a value for most rows"), (Closing, "not numbers")]
)
def test_a_likelihood_that_needs_the_rows_is_saved_only_with_them(kind, message, tmp_path):
    fit = counted(kind())
    with pytest.raises(ValueError, match=message):
        fit.save(tmp_path / "fit", rows=False)
    fit.save(tmp_path / "fit")
    assert_frame_equal(TEDVAE.load(tmp_path / "fit", likelihood=kind()).cate(), fit.cate())
