"""The numbers beside the answer: the outcome in each arm, along a dose, and through time."""

from functools import partial

import numpy as np
import pandas as pd

from tedvae import plots
from tedvae.effects.headline import Answer
from tedvae.report.findings import Findings
from tedvae.report.page import Figure, Section, Table
from tedvae.report.words import Scale, capital, quoted


def add(findings: Findings, part: Section) -> None:
    (_arms if findings.schema.has_arms else _doses)(findings, part)
    if findings.schema.survival:
        _survival(findings, part)


def _arms(findings: Findings, part: Section) -> None:
    """Arms that were compared in different populations get a table each."""
    fit, tables = findings.fit, {}
    if all(answer.target == "all" for answer in findings.answers):
        part.tables["arm_means"] = means = fit.arm_means(level=findings.level).rename_axis("arm")
        part.add(_table(findings, means, findings.answers))
        return
    for answer in findings.answered:
        means = fit.arm_means(**findings.question(answer)).loc[[answer.control, answer.treated]]
        part.add(_table(findings, means, [answer]))
        tables[answer.treated] = means.rename_axis("arm")
    if tables:
        part.tables["arm_means"] = findings.stacked(tables)


def _scale(findings: Findings, means: pd.DataFrame) -> Scale:
    write = findings.scale(means["sd"].fillna(means["mean"] / 100))
    return write._replace(suffix="%" * findings.is_chance)


def _table(findings: Findings, means: pd.DataFrame, answers: list[Answer]) -> Table:
    write, lines = _scale(findings, means), []
    for line in means.itertuples():
        numbers = [write(line.unadjusted), *write.with_range(line)]
        lines.append([findings.arm(line.Index), f"{line.rows:,}", *numbers])
    several, name = len(answers) > 1, findings.effect_name.replace("Effect", "Difference")
    lines += [[name]] * several
    for answer in answers:
        write = findings.scale_of(answer)
        numbers = [
            write(findings.unadjusted[answer.treated].mean),
            *write.with_range(answer.estimate),
        ]
        lines.append([findings.comparison(answer) if several else name, "", *numbers])
    caption = (
        f"{capital(findings.outcome)}. Unadjusted is what each arm's rows with an outcome showed. "
        f"Adjusted is what would be seen {findings.population(answers[0]) or 'among all rows'}, "
        "had they all been in that arm."
    )
    return Table(caption, ["", "Rows", "Unadjusted", "Adjusted", findings.interval], lines)


def _doses(findings: Findings, part: Section) -> None:
    fit, treatment = findings.fit, quoted(findings.schema.treatment.name)
    part.tables["dose_response"] = curve = fit.dose_response(level=findings.level)
    some = curve.iloc[:: max(len(curve) // 4, 1)]
    write, dose = _scale(findings, some), Scale.of(np.diff(some.index))
    part.add(
        f"{treatment} is a dose, so the sentence above compares just two of its values. The curve "
        "gives the rest.",
        Figure(
            f"What to expect on average if all rows had each value of {treatment}. The dots are "
            "what rows with like values showed. The ticks are the values that rows had.",
            partial(plots.dose_response, fit, level=findings.level),
        ),
        Table(
            f"{capital(findings.outcome)}, at some points of the curve.",
            [str(findings.schema.treatment.name), "Adjusted", findings.interval],
            [[dose(line.Index), *write.with_range(line)] for line in some.itertuples()],
        ),
    )


def _survival(findings: Findings, part: Section) -> None:
    if any(answer.target != "all" for answer in findings.answers):
        return  # the curves are everyone's, and so would answer another question
    answer, fit = findings.answers[0], findings.fit
    doses = None if findings.schema.has_arms else [answer.control, answer.treated]
    part.tables["survival_curves"] = fit.survival_curves(doses=doses, level=findings.level)
    part.add(
        Figure(
            "The share that would still be free of the event, had all rows been given each "
            f"treatment, with {findings.interval}s.",
            partial(plots.survival, fit, doses=doses, level=findings.level),
        )
    )
