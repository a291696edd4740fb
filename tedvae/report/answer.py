"""The opening: the answer in a sentence, what qualifies it, and what it rests on."""

from typing import Any

import pandas as pd

from tedvae.data.columns import Labels
from tedvae.effects.headline import Answer
from tedvae.priors import describe
from tedvae.report import means
from tedvae.report.findings import Findings, unclear
from tedvae.report.page import Section, Text
from tedvae.report.words import capital, counted, joined, label, percent, quoted


def section(findings: Findings, others: list[Section]) -> Section:
    part = Section("The answer")
    part.add(*(Text(sentence(findings, answer), "answer") for answer in findings.answers))
    doubts = [*_doubts(findings), *(doubt for other in others for doubt in other.doubts)]
    part.add(*(Text(doubt, "warning") for doubt in doubts))
    records = [_record(findings, answer) for answer in findings.answers]
    part.tables["answers"] = pd.DataFrame(records).set_index("treated")
    means.add(findings, part)
    if findings.answered:
        part.add(*_premises(findings), *(other.gist for other in others))
    return part


def sentence(findings: Findings, answer: Answer) -> str:
    estimate, treatment = answer.estimate, quoted(findings.schema.treatment.name)
    change = f"setting {treatment} to {label(answer.treated)} rather than {label(answer.control)}"
    if estimate is None:
        return f"The data cannot say what {change} does: the arms hold too few comparable rows."
    outcome, ratio = findings.outcome, estimate.ratio
    write = findings.scale_of(answer)
    unit = " percentage points" * (findings.is_chance and not ratio)
    sign = -1 if estimate.mean < 0 else 1

    def amount(sign: int) -> str:
        bounds = write.range(*sorted([sign * estimate.lower, sign * estimate.upper]))
        doubt = f"{findings.interval} {bounds}" if bounds else "this fit gives no interval"
        return f"{write(sign * estimate.mean)}{unit} ({doubt})"

    if ratio and unclear(answer):  # with few events, a ratio is vague where a difference is not
        difference = answer._replace(estimate=findings.fit.ate(**findings.question(answer)))
        if not unclear(difference):
            less = f"The {findings.effect_name.lower()} is less certain: {amount(1)}."
            return f"{sentence(findings, difference)} {less}"
    if unclear(answer):
        name = findings.effect_name.lower() if ratio else "effect"
        text = f"it is not clear whether {change} raises or lowers {outcome}. "
        text += f"The estimated {name} is {amount(1)}."
    elif ratio:
        if findings.measure == "odds_ratio":
            outcome = outcome.replace("the chance", "the odds", 1)
        text = f"{change} multiplies {outcome} by an estimated {amount(1)}."
    else:
        verb = "raises" if sign > 0 else "lowers"
        text = f"{change} {verb} {outcome} by an estimated {amount(sign)}."
    return capital(f"{findings.population(answer)}, {text}".removeprefix(", "))


def _doubts(findings: Findings) -> list[str]:
    """Those of the rows. Other sections have their own."""
    found, rows = [], findings.fit.state.study.rows
    for answer in (answer for answer in findings.answers if answer.refusal):
        share = findings.diagnostic("overlap", answer)["value"]
        found.append(
            f"The effect of {findings.arm(answer.treated)} cannot be given for everyone: "
            f"{percent(share)} of the rows have no comparable row in the other arm."
        )
    for name, values in (("treatment", rows.t), ("outcome", rows.y[~rows.t.isnan()])):
        if (count := int(values.isnan().sum())) >= 0.05 * len(values):
            fate = {
                "treatment": "The answer is about the other rows.",
                "outcome": "The answer assumes that they are like the rows with the same "
                "covariates and treatment that have one.",
            }[name]
            share = f"{count / len(values):.0%}"
            found.append(f"The {name} is missing in {counted(count, 'row')} ({share}). {fate}")
    return found


def _premises(findings: Findings) -> list[str]:
    design = (
        "This is an observational analysis. Its answer holds if the covariates include every "
        "common cause of the treatment and the outcome, and nothing that the treatment itself "
        "changed."
    )
    if findings.schema.randomised:
        design = (
            "The analysis takes the treatment to have been given at random, with known chances. So "
            "nothing but the treatment and chance can have set the arms apart."
        )
    found, outcome = [design], findings.schema.outcome
    for factor, names in findings.schema.proxies.items():
        found.append(
            f"It also takes {joined(names)} to be noisy measures of a hidden common cause, "
            f"{quoted(factor)}, with no effect of their own."
        )
    if isinstance(outcome, Labels) and outcome.levels > 2:
        found.append(f"The outcome's levels {joined(outcome.labels)} count as 0, 1, 2 and so on.")
    if (prior := findings.fit.effect_prior) is not None:
        found.append(f"The answer includes the analyst's prior on the effect, {describe(prior)}.")
    return found


def _record(findings: Findings, answer: Answer) -> dict[str, Any]:
    record = answer.record() | {"measure": findings.measure}
    if raw := findings.unadjusted.get(answer.treated):
        record |= {
            "unadjusted": raw.mean,
            "unadjusted_lower": raw.lower,
            "unadjusted_upper": raw.upper,
        }
    return record
