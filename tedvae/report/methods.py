"""What was fitted, in the words of a paper. Each sentence is read off the fit."""

import re

import pandas as pd

from tedvae import __version__, likelihoods
from tedvae.effects.averages import Question
from tedvae.effects.sampling import assigned_whole
from tedvae.priors import describe
from tedvae.report.findings import Findings
from tedvae.report.page import Section, Table
from tedvae.report.words import counted, joined, label, quoted
from tedvae.settings import NAMED_PRIORS

LINKS = {"instrument": "treatment", "risk": "outcome", "confounder": "both", "none": "neither"}


def section(findings: Findings, others: list[Section]) -> Section:
    part = Section("Methods")
    tests = [sentence for other in others for sentence in other.methods]
    for sentences in (_data(findings), _model(findings), [*_averages(findings), *tests]):
        part.add(" ".join(sentences))
    return part


def _data(findings: Findings) -> list[str]:
    schema, study = findings.schema, findings.fit.state.study
    rows, text = study.rows, []
    text.append(
        f"We estimated the effect of {quoted(schema.treatment.name)} on {findings.outcome} from "
        f"{counted(study.total, 'row')}, adjusting for {counted(len(schema.names), 'covariate')}: "
        f"{joined(schema.names)}."
    )
    if study.total > len(rows.x):
        text.append(f"Counts, averages and checks use a random {len(rows.x):,} of the rows.")
    if schema.left_out:
        reasons = "; ".join(f"{quoted(name)} ({reason})" for name, reason in schema.left_out)
        text.append(f"These columns were left out: {reasons}.")
    for role in dict.fromkeys(schema.roles.values()):
        names = joined(name for name, declared in schema.roles.items() if declared == role)
        text.append(f"The role {quoted(role)} was declared for {names}.")
    if gaps := int(rows.x[:, : len(schema.names)].isnan().any(1).sum()):
        text.append(
            f"A covariate was missing in {counted(gaps, 'row')}; such cells were flagged as "
            "missing, and the rows kept."
        )
    if gaps := int(rows.t.isnan().sum()):
        text.append(f"The averages leave out {counted(gaps, 'row')} with no treatment.")
    if gaps := int((rows.y.isnan() & ~rows.t.isnan()).sum()):
        text.append(
            f"The outcome was missing in {counted(gaps, 'row')} with a known treatment, and was "
            "taken to be missing at random, given the covariates and the treatment."
        )
    if findings.fit.state.facts.weighted:
        source = "" if schema.weights is None else f" from {quoted(schema.weights)}"
        text.append(f"Rows had sampling weights{source}.")
    if study.clusters is not None:
        count = f"{len(study.clusters.unique()):,} clusters"
        if study.copies:
            text.append(
                f"Rows that repeat each other exactly counted as one cluster, giving {count}."
            )
        else:
            name = f" by {quoted(schema.cluster)}" * (schema.cluster is not None)
            how = (
                "within which the treatment varied"
                if assigned_whole(study) is None
                else "each of which had one treatment"
            )
            text.append(f"The rows formed {count}{name}, {how}.")
    return text


def _model(findings: Findings) -> list[str]:
    state, settings = findings.fit.state, findings.fit.state.settings
    text = [
        f"The model was TEDVAE (Zhang, Liu and Li, 2021), as implemented in tedvae {__version__}, "
        f"with the likelihood {_likelihood(findings.schema.outcome.likelihood)} for the outcome."
    ]
    structure = state.blueprint.structure
    if structure is None:
        kind = "the analyst's own" if settings.encoder else "neural networks"
        text.append(f"Its encoders were {kind}, trained from random weights.")
    else:
        basis = structure.outcome.basis
        parts = {
            "slopes, thresholds and interactions": basis.terms,
            "smooth functions (Gaussian processes)": basis.smooths,
            "a curve in one combination of the covariates": basis.indexes,
            "an intercept for each level of some codes": structure.outcome.levels,
        }
        text.append(
            "In place of the published neural encoders, a stochastic search chose the outcome's "
            "regression from the same rows. Its features were "
            f"{'; '.join(k for k, held in parts.items() if held) or 'none'}."
        )
    if getattr(findings.schema.outcome.likelihood, "varying_noise", False):
        text.append("The noise was allowed to differ between rows.")
    if not findings.schema.has_arms:
        text.append("The dose entered through a cubic spline.")
    if findings.schema.survival:
        text.append(
            "The hazard was piecewise constant, and was not assumed to be proportional. Censoring "
            "was taken to be unrelated to the event, given the covariates and the treatment."
        )
    for factor, names in findings.schema.proxies.items():
        text.append(
            f"{joined(names)} were modelled as proxies of a hidden factor, {quoted(factor)}."
        )
    if findings.schema.proxies:
        prior = "a mixture of normals" if settings.prior_c is None else "the analyst's"
        text.append(
            "Their errors were taken to be independent, and to bear on neither the treatment nor "
            f"the outcome. The prior of a hidden factor was {prior}, and depended on the other "
            "covariates."
        )
    if added := state.model.offset.extensions:
        text.append(f"The analyst added the terms {', '.join(map(repr, added))}.")
    chosen = [*NAMED_PRIORS, "prior_t", "prior_c", "prior_y", "weight_prior"]
    if own := [
        f"{name} = {describe(prior)}"
        for name in chosen
        if (prior := getattr(settings, name)) is not None
    ]:
        text.append(f"The analyst set these priors: {'; '.join(own)}.")
    text.append(
        f"The model was trained by {state.history[-1]['step']:,} steps of stochastic variational "
        f"inference, with the seed {state.seed}."
    )
    return text


def _likelihood(likelihood: likelihoods.Likelihood) -> str:
    """Its name, and those of its arguments that say something."""
    text = re.sub(r"(, )?(\w+=(None|False)|varying_noise=True)\b", "", repr(likelihood))
    return text.replace("(, ", "(").replace("()", "")


def _averages(findings: Findings) -> list[str]:
    state, schema, study = findings.fit.state, findings.schema, findings.fit.state.study
    first = findings.answers[0]
    question = Question(state, study, schema.pair(first.treated, first.control)[1])
    if question.modelled:
        text = [
            "Average effects are means of the model's predictions. They are not doubly robust, so "
            "they rest on that model's form."
        ]
    else:
        source = "the known chances of the arms" if schema.randomised else "estimated propensities"
        text = [
            "Average effects are doubly robust (augmented inverse-probability weighting), with "
            f"normalised weights from {source}."
        ]
        if state.posterior.uncertain:
            text.append(
                "Each row's influence on its own predictions was removed by a leave-out "
                "approximation, in place of cross-fitting."
            )
        if state.model.confounded:
            cause = "the hidden factors" if schema.proxies else "the analyst's bias terms"
            text.append(
                f"The confounding that the model ascribes to {cause} was then subtracted. That "
                "part is not doubly robust."
            )
        if state.settings.effect_prior is not None:
            text.append("That estimate was then combined with the prior on the effect.")
    if not state.posterior.uncertain:
        return [
            *text,
            "The networks have no uncertainty about their weights, so there are no intervals.",
        ]
    units = "rows" if study.clusters is None else "clusters"
    return [
        *text,
        f"Intervals allow for the sampling of {units} and for the model's posterior uncertainty.",
    ]


def appendix(findings: Findings) -> Section:
    part, columns = Section("The covariates"), findings.fit.columns()
    part.tables["covariates"] = table = columns.join(findings.fit.roles())
    lines = []
    for name, line in table.iterrows():
        levels = "" if pd.isna(line["levels"]) else f", {counted(int(line['levels']), 'level')}"
        note = f" ({line['note']})" if line["note"] else ""
        role = "" if pd.isna(line["role"]) else LINKS.get(line["role"], line["role"])
        role += (
            " (declared)"
            if name in findings.schema.roles
            else " (unsure)" * bool(line["confidence"] < 0.8)
        )
        for factor in (f for f, names in findings.schema.proxies.items() if name in names):
            role = f"a proxy of {factor}"
        missing = "" if pd.isna(line["missing"]) else f"{int(line['missing']):,}"
        lines.append([label(name), f"{line['read_as']}{levels}{note}", role, missing])
    caption = (
        "How each was read, and whether the fit found it linked to the treatment or the "
        "outcome, given the others."
    )
    part.add(Table(caption, ["Covariate", "Read as", "Linked to", "Missing"], lines, (0, 1, 2)))
    return part
