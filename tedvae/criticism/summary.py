"""A fit in words."""

from tedvae.criticism import blocks
from tedvae.data.cells import listed
from tedvae.data.columns import Labels
from tedvae.effects.headline import Answer
from tedvae.effects.sampling import assigned_whole
from tedvae.priors import describe
from tedvae.results import Summary, number
from tedvae.settings import NAMED_PRIORS
from tedvae.state import Fit

MOST_NAMES = 30


def summarise(fit: Fit, answers: list[Answer]) -> Summary:
    schema, rows = fit.schema, fit.study.rows
    lines = Summary({f"Answer{f' {i}' * (i > 1)}": str(a) for i, a in enumerate(answers, 1)})
    lines["Outcome"] = f"{schema.outcome.name}, with likelihood {schema.outcome.likelihood}"
    if isinstance(schema.outcome, Labels):
        lines["Outcome"] += f"; {listed(schema.outcome.labels)} count as 0, 1 and so on"
    if not schema.outcome.likelihood.direct:
        lines["Outcome"] += f"; effects are on the mean {schema.measured}"
    if survival := schema.survival:
        ended, early = schema.cells(rows.x)[:, 0] == 1, rows.y < survival.horizon
        events, lost = ended & (rows.y <= survival.horizon), ~ended & early
        lines["Follow-up"] = (
            f"{int(events.sum()):,} events up to the horizon, and {int(lost.sum()):,} rows "
            "censored before it"
        )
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
    if design := _design(fit):
        lines["Design"] = design
    missing = {
        "outcomes": rows.y,
        "treatments": rows.t,
        "covariate cells": rows.x[:, : len(schema.names)],
    }
    counts = [f"{int(v.isnan().sum()):,} {name}" for name, v in missing.items() if v.isnan().any()]
    lines["Missing"] = ", ".join(counts) or "nothing"
    lines["Covariates"] = _covariates(fit)
    if schema.left_out:
        lines["Left out"] = "; ".join(f"{name!r} ({reason})" for name, reason in schema.left_out)
    if schema.roles:
        lines["Declared"] = "; ".join(
            f"{role}: {listed([name for name, r in schema.roles.items() if r == role], 30)}"
            for role in dict.fromkeys(schema.roles.values())
        )
    if hidden := fit.blueprint.hidden:
        lines["Hidden"] = "; ".join(
            f"{f!r}, by {listed(own, MOST_NAMES)}" for f, own in schema.proxies.items()
        )
        shape = f"a mixture of {hidden.classes} normals" if hidden.classes > 1 else "normal"
        lines["Hidden"] += (
            f". Prior: {describe(fit.settings.prior_c) if fit.settings.prior_c else shape}"
        )
    if named := [name for name in NAMED_PRIORS.values() if name in fit.model.prior]:
        lines["Priors"] = "; ".join(f"{n} ~ {describe(fit.model.prior[n]())}" for n in named)
        lines["Priors"] += " (on the scale of the link)" * (
            schema.outcome.likelihood.units != "standardised"
        )
    if added := [repr(extension) for extension in fit.model.offset.extensions]:
        lines["Extensions"] = ", ".join(added)
    lines["Blocks"] = _blocks(fit)
    lines["Training"] = f"{fit.history[-1]['step']:,} SVI steps, seed: {fit.seed}"
    if not fit.posterior.uncertain:
        lines["Intervals"] = "none, because these networks have no uncertainty about their weights"
    return lines


def _design(fit: Fit) -> str:
    schema, study, parts = fit.schema, fit.study, []
    if known := schema.kind.known:
        usual = ", ".join(f"{a!r} {p:.3g}" for a, p in zip(schema.arms, known.shares, strict=True))
        by_row = f"from {listed(schema.chance_columns)}, on average " * known.varies
        parts.append(f"randomised, with chances {by_row}{usual}")
    if schema.weights is not None or (study.rows.weight != 1).any():
        parts.append("sampling weights" + f" {schema.weights!r}" * (schema.weights is not None))
    if study.clusters is not None:
        count = len(study.clusters.unique())
        if study.copies:
            parts.append(f"{study.copies:,} rows repeat another, so {count:,} count as clusters")
        else:
            name = f" by {schema.cluster!r}" * (schema.cluster is not None)
            within = assigned_whole(study) is None
            how = "the treatment varies within them" if within else "each assigned whole"
            parts.append(f"{count:,} clusters{name}, {how}")
    if parts and fit.row_weight != 1:
        worth = fit.row_weight * float(study.rows.weight.mean()) * study.total
        parts.append(f"per-row intervals count the rows as {worth:,.0f}")
    return "; ".join(parts)


def _covariates(fit: Fit) -> str:
    """The covariates, by how they were read."""
    kinds: dict[str, list[str]] = {}
    for column in fit.schema.covariates:
        levels = f" ({column.levels:,} levels)" * isinstance(column, Labels)
        kinds.setdefault(column.read_as, []).append(f"{column.name!r}{levels}")
    parts = (
        f"{kind}: {', '.join(names[:MOST_NAMES])}"
        + f" and {len(names) - MOST_NAMES:,} more" * (len(names) > MOST_NAMES)
        for kind, names in kinds.items()
    )
    return f"{len(fit.schema.names)}, read as {'; '.join(parts)}"


def _blocks(fit: Fit) -> str:
    contents = blocks.dimensions(fit)["kind"]
    lines = []
    for block in ("z_t", "z_c", "z_y"):
        kinds = contents[contents.index.astype(str).str.fullmatch(rf"{block}\d+")].value_counts(
            sort=False
        )
        parts = (
            f"{size} {kind}{'s' * (size > 1 and kind in ('factor', 'score'))}"
            for kind, size in kinds.items()
        )
        lines.append(f"{block}: {', '.join(parts) or 'empty'}")
    if fit.blueprint.structure is None:
        lines.append(
            "not disentangled, which takes the default encoders with room for their scores"
        )
    return "; ".join(lines)
