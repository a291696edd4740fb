"""How strong a confounder that was not measured would have to be."""

from functools import partial

import numpy as np
import pandas as pd

from tedvae import plots
from tedvae.data.cells import DataError
from tedvae.report.findings import Findings, unclear
from tedvae.report.page import Figure, Section, Table
from tedvae.report.words import percent, quoted
from tedvae.results import Robustness

WEAK = 0.03  # of what is left of both treatment and outcome


def section(findings: Findings) -> Section:
    part, found = Section("Could an unmeasured confounder explain it?"), {}
    if findings.schema.randomised or not findings.fit.state.posterior.uncertain:
        return part
    answers = [answer for answer in findings.answers if not unclear(answer)]
    for answer in answers:
        try:
            result = found[answer.treated] = findings.fit.robustness(**findings.question(answer))
        except DataError:
            continue
        if len(found) == 1:
            part.add(
                "A confounder is something that moves both the treatment and the outcome. The data "
                "cannot rule out one that was not measured, but it shows how strong that would "
                "have to be."
            )
        part.add(findings.heading(answer))
        _robustness(findings, result, part)
    if not found:
        return part
    names = ["value", "interval_value", "e_value", "interval_e_value"]
    part.tables["robustness"] = pd.DataFrame(
        [{name: getattr(result, name) for name in names} for result in found.values()],
        pd.Index(found, name="treated"),
    )
    part.tables["robustness_benchmarks"] = findings.stacked(
        {arm: result.benchmarks for arm, result in found.items()}
    )
    weakest = min(found.values(), key=lambda result: result.interval_value)
    which = "the effect" if len(findings.answers) == 1 else "the weakest of the clear effects"
    part.gist = (
        f"To erase {which}, an unmeasured confounder would have to explain "
        f"{percent(weakest.value)} of what the covariates leave unexplained, in both the treatment "
        "and the outcome."
    )
    part.gist += _yardstick(weakest)
    if weakest.interval_value < WEAK:
        part.doubts.append(
            f"Even a weak confounder that was not measured would leave {which} unclear: it need "
            f"explain {percent(weakest.interval_value)} of what is left of the treatment and the "
            "outcome."
        )
    part.methods.append(
        "Sensitivity to an unmeasured confounder is given by the robustness value (Cinelli and "
        "Hazlett, 2020) and the E-value (VanderWeele and Ding, 2017)."
    )
    return part


def _robustness(findings: Findings, result: Robustness, part: Section) -> None:
    part.add(
        f"To erase the effect, it would have to explain {percent(result.value)} of what the "
        "covariates leave unexplained, in both the treatment and the outcome. With "
        f"{percent(result.interval_value)}, the effect would no longer be clear."
    )
    if np.isfinite([result.e_value, result.interval_e_value]).all():
        part.add(
            "Put another way, its link with each would have to be a risk ratio of at least "
            f"{result.e_value:.2f}, which is the E-value; or {result.interval_e_value:.2f}, to "
            "leave the effect unclear."
            + " These are rough, since the outcome is not a yes or no."
            * (findings.schema.outcome.levels != 2)
        )
    marks = result.benchmarks.dropna(subset="mean")
    write = findings.scale(result.estimate.sd)
    part.add(
        Figure(
            "The grey lines give the effect that would remain after adjusting for a confounder of "
            "each strength."
            + " The points are confounders once, twice or three times as strong as "
            "a measured covariate." * (not marks.empty),
            partial(plots.robustness, result, points=findings.is_chance),
        )
    )
    if len(marks):
        lines = [
            ["{1:g} \N{MULTIPLICATION SIGN} {0}".format(*line.Index), *write.with_range(line)]
            for line in marks.itertuples()
        ]
        header = ["A confounder as strong as", findings.difference_name, findings.interval]
        part.add(
            Table(
                "The effect after adjusting for such a confounder, if all of its bias favoured the "
                "estimate.",
                header,
                lines,
            )
        )


def _yardstick(result: Robustness) -> str:
    """What a confounder like the strongest measured one would do."""
    marks = result.benchmarks.dropna(subset="mean")
    marks = marks[marks.index.get_level_values(-1) == 1]
    if marks.empty:
        return ""
    sign = np.sign(result.estimate.mean)
    left = sign * marks[["mean", "lower", "upper"]]
    name, _ = key = left["mean"].idxmin()
    fate = "would not"
    if left.loc[key].min() <= 0:
        fate = "could do that" if left.loc[key, "mean"] <= 0 else "could leave it unclear"
    return f" One as strong as {quoted(name)} {fate}."
