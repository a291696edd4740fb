"""One self-contained HTML page about a fit."""

import base64
import io
from collections.abc import Callable
from importlib import resources
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np

from tedvae import __version__, plots
from tedvae.criticism.summary import summarise
from tedvae.effects import headline
from tedvae.estimator import TEDVAE
from tedvae.results import number


class Findings:
    """What the report and the command line both show."""

    def __init__(self, fit: TEDVAE, level: float = 0.95):
        self.fit, self.level = fit, level
        self.answers = headline.answer(fit.state, level)
        self.summary = summarise(fit.state, self.answers)
        self.roles, self.diagnostics = fit.roles(), fit.diagnose()


def _image(plot: Callable, *args: Any, **kwargs: Any) -> str:
    with plt.ioff():
        figure = np.ravel(plot(*args, **kwargs))[0].figure
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    plt.close(figure)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"


def render(findings: Findings, source: str) -> str:
    """The page. Jinja escapes every name and label in it."""
    fit, schema, effects = findings.fit, findings.fit.state.schema, []
    for answer in findings.answers:
        pair = {"treated": answer.treated, "control": answer.control}
        drivers = fit.effect_drivers(**pair).head(5)
        images = {
            "Each row's effect, sorted": _image(plots.sorted_effects, fit, **pair),
            "The effect against the covariate that moves it most": _image(
                plots.effect_against, fit, drivers.index[0], **pair
            ),
        }
        comparable = {}
        if schema.has_arms:
            comparable = {
                "Overlap of the arms": _image(plots.overlap, fit, **pair),
                "Balance of the covariates": _image(
                    plots.balance, fit, target=answer.target or "all", **pair
                ),
            }
        else:
            images = {"Dose and response": _image(plots.dose_response, fit)} | images
        effects.append(
            {"answer": answer, "drivers": drivers, "images": images, "comparable": comparable}
        )

    checks = fit.check(["mean"] if schema.outcome.levels == 2 else None)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["number"] = number
    template = resources.files("tedvae.cli").joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        findings=findings,
        schema=schema,
        source=source,
        version=__version__,
        effects=effects,
        diagnostics=findings.diagnostics.reset_index().to_dict("records"),
        roles_image=_image(plots.roles, fit),
        checks=checks.table.reset_index().to_dict("records"),
        predictive_image=_image(plots.predictive, fit),
    )
