"""The migration from format 1: its manifest is read as data, and restated in today's terms."""

from collections.abc import Callable
from typing import Any

import torch

from tedvae.data.facts import Facts
from tedvae.data.inputs import Inputs
from tedvae.isolation import isolated
from tedvae.model.blueprint import Blueprint
from tedvae.state import Fit
from tedvae.storage.archive import Arrays
from tedvae.storage.format_1 import records, weights


def migrate(manifest: dict[str, Any], arrays: Arrays) -> tuple[Fit, Callable[[Fit], None]]:
    """A fit with no model yet, and what builds that model once the user's parts are there."""
    old = records.read(manifest["state"], arrays)
    settings, schema, study = old["settings"], old["schema"], old["study"]
    seen = study.rows.take(~study.rows.t.isnan())
    with isolated(old["seed"]):
        coding = schema.kind.coding(seen.t, seen.weight / seen.weight.sum())
        facts = Facts.of(schema, study.rows, study.clusters is not None)
        inputs = Inputs(**vars(old["inputs"]), reach=torch.tensor(4.0))
    schema.count_missing(study.rows.x)
    blueprint = Blueprint(inputs, coding, {}, 1.0, 1.0, settings.members, own_units=False)
    history = [_record(line, 1 + settings.alpha_t, 1 + settings.alpha_y) for line in old["history"]]
    fit = Fit(settings, schema, study, old["seed"], blueprint, old["row_weight"], facts, history)

    def finish(fit: Fit) -> None:
        with isolated(fit.seed):
            weights.take_over(fit, old["model"], old["start"], old["sampled"])

    return fit, finish


def _record(line: dict[str, float], by_t: float, by_y: float) -> dict[str, float]:
    """Its loss counted t and y 1 + alpha times."""
    terms = {name: value / by_y for name, value in line.items() if name not in ("step", "loss")}
    terms |= {"t": (line["t"] + line["aux_t"]) / by_t, "y": terms["y"] + terms["aux_y"]}
    terms |= {"aux_t": 0.0, "aux_y": 0.0}
    return {"step": line["step"], "loss": sum(terms.values()), **terms}
