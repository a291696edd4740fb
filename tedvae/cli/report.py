"""One self-contained HTML page about a fit."""

import base64
import io
import re
import warnings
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

NO_GLYPH = r"Glyph \d+ .*missing from|Matplotlib currently does not support \w+ natively"


class Findings:
    """What the report and the command line both show."""

    def __init__(self, fit: TEDVAE, level: float = 0.95):
        self.fit, self.level = fit, level
        self.answers = headline.answer(fit.state, level)
        self.summary = summarise(fit.state, self.answers)
        self.roles, self.diagnostics = fit.roles(), fit.diagnose()
        self.columns = fit.columns()


def _image(plot: Callable, *args: Any, **kwargs: Any) -> str:
    """A PNG; or, if matplotlib's fonts lack a label's letters, an SVG that uses the browser's."""
    with plt.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", NO_GLYPH)
        figure = np.ravel(plot(*args, **kwargs))[0].figure
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.filterwarnings("always", NO_GLYPH)
                figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
            kind = "png"
            if any(re.match(NO_GLYPH, str(warning.message)) for warning in caught):
                with plt.rc_context({"svg.fonttype": "none"}):
                    figure.savefig(picture := io.BytesIO(), format="svg", dpi=130)
                kind = "svg+xml"
        finally:
            plt.close(figure)
    return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"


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
        columns=findings.columns.astype(object).where(findings.columns.notna(), ""),
        diagnostics=findings.diagnostics.reset_index().to_dict("records"),
        roles_image=_image(plots.roles, fit),
        checks=checks.table.reset_index().to_dict("records"),
        predictive_image=_image(plots.predictive, fit),
    )
