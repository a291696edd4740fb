"""Hidden factors that were declared, and how well their proxies measure them."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from tedvae import plots
from tedvae.report.findings import Findings
from tedvae.report.page import Figure, Section, Table
from tedvae.report.subgroups import points
from tedvae.report.words import Scale, joined, quoted

POOR = 0.5  # a reliability: most of what the proxies say is noise


def section(findings: Findings) -> Section:
    part = Section("What do the proxies measure?")
    if not findings.schema.proxies:
        return part
    part.tables["proxies"] = table = findings.fit.proxies()
    part.add(
        "A proxy measures a hidden factor, with noise. To adjust for the proxies as they stand "
        "would leave some of the factor's confounding, so the model adjusts for the factor itself."
    )
    lines = []
    for factor, together in table.attrs["reliability"].items():
        part.add(
            f"Together, {joined(findings.schema.proxies[factor])} account for {together:.0%} of "
            f"what the other covariates leave unknown of {quoted(factor)}. "
            + _direction(factor, table)
        )
        if together < POOR:
            part.doubts.append(
                f"The proxies say little of {quoted(factor)} ({together:.0%}), so the answer leans "
                "heavily on the model of how they measure it."
            )
        lines.append([str(factor)])
        for proxy, line in table.loc[factor].iterrows():
            write = Scale.of(line["loading_sd"] or line["loading"] / 10)
            loading = f"{write(line['loading'])} ± {write(line['loading_sd'])}"
            lines.append([str(proxy), loading, f"{line['reliability']:.0%}"])
    caption = (
        "The loading is how far one standard deviation of the factor moves the proxy: in its own "
        "units; for grades and counts on a log scale, and for skewed values in normal scores. The "
        "reliability is the share of the proxy that is not noise."
    )
    part.add(Table(caption, ["Proxy", "Loading, with its error", "Reliability"], lines))
    _curves(findings, part)
    return part


def _direction(factor: Any, table: pd.DataFrame) -> str:
    """The first proxy sets it, and it may be the opposite of what the factor's name suggests."""
    loadings = table.loc[factor, "loading"]
    sides = {"higher": loadings.index[loadings > 0], "lower": loadings.index[loadings <= 0]}
    means = ", and ".join(
        f"{side} {joined(names, 3)}" for side, names in sides.items() if len(names)
    )
    return f"Here, higher {quoted(factor)} means {means}."


def _curves(findings: Findings, part: Section) -> None:
    """A curve is drawn only if two of its intervals lie apart."""
    curves, varying = {}, {}
    for answer in findings.answered:
        which = f" of {findings.comparison(answer)}" * (len(findings.answers) > 1)
        for factor in findings.schema.proxies:
            curve = findings.fit.factor_effect(
                factor, **findings.pair(answer), level=findings.level
            )
            curves[answer.treated, factor] = curve
            if not curve["lower"].max() > curve["upper"].min():
                part.add(f"The effect{which} does not clearly vary with {quoted(factor)}.")
                continue
            varying[factor] = True
            caption = (
                f"The effect{which} at each level of {quoted(factor)}, with its "
                f"{findings.interval}."
            )
            caption += " " + _direction(factor, part.tables["proxies"])
            part.add(Figure(caption, partial(_draw, findings, curve)))
    if curves:
        part.tables["factor_effects"] = pd.concat(curves, names=["treated", "factor", "value"])
    if varying:
        part.gist = f"By the model, the effect varies with the hidden {joined(varying)}."


def _draw(findings: Findings, curve: Any) -> Axes:
    ax = plots.factor_effect(curve)
    ax.set_ylabel(findings.difference_name)
    if findings.is_chance:
        ax.yaxis.set_major_formatter(points)
    return ax
