"""A fit in words."""

from tedvae.criticism import blocks
from tedvae.data.cells import listed
from tedvae.data.columns import Labels
from tedvae.effects.headline import Answer
from tedvae.results import Summary, number
from tedvae.state import Fit


def summarise(fit: Fit, answers: list[Answer]) -> Summary:
    schema, rows = fit.schema, fit.study.rows
    lines = Summary({f"Answer{f' {i}' * (i > 1)}": str(a) for i, a in enumerate(answers, 1)})
    lines["Outcome"] = f"{schema.outcome.name}, with likelihood {schema.outcome.likelihood}"
    if isinstance(schema.outcome, Labels):
        lines["Outcome"] += f"; {listed(schema.outcome.labels)} count as 0, 1 and so on"
    if schema.has_arms:
        sizes = (
            f"{arm!r} in {int((rows.t == k).sum()):,} rows" for k, arm in enumerate(schema.arms)
        )
        lines["Treatment"] = f"{schema.treatment.name}: control {', '.join(sizes)}"
    else:
        known = schema.treatment.decode(rows.t[~rows.t.isnan()].numpy(), observed=True) + 0.0
        lines["Treatment"] = (
            f"{schema.treatment.name}: a dose from {number(known.min())} to {number(known.max())}"
        )
    lines["Rows"] = f"{fit.study.total:,}"
    if fit.study.total > len(rows.x):
        lines["Rows"] += f"; counts, averages and checks use a random {len(rows.x):,} of them"
    if fit.study.clusters is not None:
        lines["Rows"] += f" in {len(fit.study.clusters.unique()):,} clusters"
    if fit.row_weight != 1:
        worth = fit.row_weight * float(rows.weight.mean()) * fit.study.total
        lines["Rows"] += f"; per-row intervals count them as {worth:,.0f}"
    missing = {"outcomes": rows.y, "treatments": rows.t, "covariate cells": rows.x}
    counts = [f"{int(v.isnan().sum()):,} {name}" for name, v in missing.items() if v.isnan().any()]
    lines["Missing"] = ", ".join(counts) or "nothing"
    if schema.absurd:
        lines["Missing"] += f"; the extreme outcomes {listed(schema.absurd)} count as missing"
    lines["Covariates"] = f"{len(schema.names)}: {listed(schema.names, 30)}"
    if schema.left_out:
        lines["Left out"] = "; ".join(f"{name!r} ({reason})" for name, reason in schema.left_out)
    pooled = [
        f"{len(c.rare):,} of {c.name!r}"
        for c in schema.covariates
        if isinstance(c, Labels) and c.rare
    ]
    if pooled:
        lines["Pooled"] = f"rare categories: {', '.join(pooled)}"
    lines["Blocks"] = _blocks(fit)
    lines["Training"] = (
        f"{fit.history[-1]['step']:,} SVI steps, members: {fit.model.members}, seed: {fit.seed}"
    )
    if not fit.posterior.uncertain:
        lines["Intervals"] = "none, because these networks have no uncertainty about their weights"
    return lines


def _blocks(fit: Fit) -> str:
    contents = blocks.factor_contents(fit)
    lines = []
    for block in ("z_t", "z_c", "z_y"):
        kinds = contents[contents.index.str.startswith(block)].value_counts(sort=False)
        parts = (
            f"{size} {kind}{'s' * (size > 1 and kind in ('factor', 'score'))}"
            for kind, size in kinds.items()
        )
        lines.append(f"{block}: {', '.join(parts) or 'empty'}")
    if fit.start is None:
        lines.append(
            "not disentangled, which takes the default encoders with room for their scores"
        )
    return "; ".join(lines)
