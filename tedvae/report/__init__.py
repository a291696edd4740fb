"""One self-contained HTML page about a fit, for a reader who has neither the data nor the code.

Each section's module turns `Findings` into the plain parts of `page`, which alone knows HTML.
"""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tedvae import __version__
from tedvae.report import answer, checks, comparability, methods, proxies, unmeasured, variation
from tedvae.report.findings import Findings
from tedvae.report.page import Page
from tedvae.storage.atomic import replacing

if TYPE_CHECKING:
    from tedvae.estimator import TEDVAE

__all__ = ["TABLES", "Findings", "compose", "write"]
TOPICS = (variation, proxies, comparability, unmeasured, checks)
TABLES = (  # all that a page may have
    *("answers", "arm_means", "dose_response", "survival_curves"),
    *("heterogeneity_tests", "ranked_groups", "targeting", "subgroups", "subgroups_found"),
    *("baseline", "proxies", "factor_effects", "robustness", "robustness_benchmarks"),
    *("diagnostics", "predictive_checks", "covariates"),
)


def compose(findings: Findings, source: str | None = None) -> Page:
    """`source` is what to call the data."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Overlap is too poor")  # the page says where
        details = [topic.section(findings) for topic in TOPICS]
    details = [section for section in details if section.parts]
    sections = [answer.section(findings, details), *details]
    sections += [methods.section(findings, sections), methods.appendix(findings)]
    schema, rows = findings.schema, f"{findings.fit.state.study.total:,} rows"
    return Page(
        f"The effect of {schema.treatment.name} on {schema.outcome.name}",
        f"{rows}{f' of {source}' * bool(source)}, analysed with tedvae {__version__}",
        sections,
    )


def write(fit: TEDVAE, path: Path, source: str | None, **question: Any) -> dict[str, pd.DataFrame]:
    with replacing(path) as partial:
        page = compose(Findings(fit, **question), source)
        partial.write_text(page.html(), encoding="utf-8")
    return page.tables
