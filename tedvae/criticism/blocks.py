"""What the blocks hold: each covariate's role, and its loadings on the factors."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.cells import listed
from tedvae.data.inputs import MISSING, Inputs
from tedvae.data.rows import Rows
from tedvae.inference.readings import comparable
from tedvae.inference.search import roles
from tedvae.inference.search.blocks import link_strengths
from tedvae.inference.search.links import find_links
from tedvae.isolation import isolated
from tedvae.model.encoders import Structured
from tedvae.pipeline import pose
from tedvae.state import Fit

MOST_ROWS = 20_000


def sample_rows(fit: Fit) -> Rows:
    return fit.study.sample(MOST_ROWS, fit.seed).rows


def by_covariate(fit: Fit, values: Tensor, inputs: Inputs | None = None) -> np.ndarray:
    """The greatest of `values`, (..., inputs), over each covariate's inputs."""
    owners = (inputs or fit.inputs).covariate.expand_as(values)
    empty = values.new_zeros(*values.shape[:-1], len(fit.schema.covariates))
    return empty.scatter_reduce(-1, owners, values, "amax").double().numpy()


def role_table(fit: Fit) -> pd.DataFrame:
    rows, schema = sample_rows(fit), fit.schema
    with isolated(fit.seed):
        if fit.blueprint.structure:
            links = fit.blueprint.structure.links
        else:
            question = pose(
                schema, fit.inputs, fit.study.sample(MOST_ROWS, fit.seed), fit.row_weight
            )
            links = find_links(question, 4, np.random.default_rng(fit.seed))[1].total
        strength = by_covariate(
            fit, link_strengths(fit.inputs(rows.x), comparable(schema, fit.inputs, rows))
        )
    direct = fit.blueprint.direct_inputs
    link = by_covariate(fit, links[:, : len(direct.code)], direct)
    link[:, schema.proxy_columns] = 1  # they were declared to measure confounders
    role = roles.assign(torch.from_numpy(link)).numpy()
    linked = np.stack([role & roles.INSTRUMENT, role & roles.RISK]) > 0
    table = pd.DataFrame(
        {
            "role": np.array(roles.ROLES)[role],
            "confidence": np.where(linked, link, 1 - link).prod(0),
            "treatment_strength": strength[0],
            "outcome_strength": strength[1],
            "treatment_probability": link[0],
            "outcome_probability": link[1],
        },
        pd.Index(schema.names, name="covariate"),
    )
    return table


def factor_names(fit: Fit) -> list[str]:
    encoders = {block: getattr(fit.model, f"encoder_{block}") for block in "tcy"}
    names = [f"z_{block}{i}" for block, encoder in encoders.items() for i in range(encoder.dim)]
    return [*names, *fit.schema.proxies]


def dimensions(fit: Fit) -> pd.DataFrame:
    """Each one's `meaning` and `kind`: factor, score, idle, hidden, or free (not fixed)."""
    structure, lines = fit.blueprint.structure, []
    for side, block in enumerate("tcy"):
        encoder = getattr(fit.model, f"encoder_{block}")
        if structure is None or not isinstance(encoder.body, Structured):
            lines += [("free", "whatever the encoder learned")] * encoder.dim
            continue
        sources = structure.blocks.source[structure.blocks.block == side].tolist()
        lines += [("factor", _source(fit, structure.sources.factors, source)) for source in sources]
        for scores, _ in encoder.body.scores:
            lines += [
                ("score", f"{name}, beyond the factors")
                for name in _outputs(fit, scores.name)[: scores.size]
            ]
        lines += [("idle", "nothing: it follows the prior")] * encoder.body.idle
    lines += [
        ("hidden", f"in z_c: what {listed(own)} measure") for own in fit.schema.proxies.values()
    ]
    return pd.DataFrame(lines, pd.Index(factor_names(fit), name="dimension"), ["kind", "meaning"])


def _source(fit: Fit, factors: Tensor, source: int) -> str:
    inputs, count = fit.blueprint.direct_inputs, factors.shape[1]
    if source >= count:
        owners = inputs.covariate[factors[source - count] != 0].unique().tolist()
        return f"what {listed([fit.schema.names[j] for j in owners])} share"
    column, code = fit.schema.covariates[inputs.covariate[source]], int(inputs.code[source])
    if code >= 0:
        return f"{column.name!r} is {listed(column.decode(np.array([code])))}"
    return f"{column.name!r}{' is missing' * (code == MISSING)}"


def _outputs(fit: Fit, name: str) -> list[str]:
    schema = fit.schema
    labels = (
        [f"to {arm!r}" for arm in schema.arms[1:]]
        if schema.has_arms
        else ["to the dose", *(f"to bend {k} of the dose" for k in range(1, schema.kind.size - 1))]
    )
    if name == "treatment":
        return [f"propensity {label}" for label in labels]
    if name == "noise":
        return ["log noise", *(f"change of the log noise due {label}" for label in labels)]
    return ["prognosis", *(f"responsiveness {label}" for label in labels)]


def factors(fit: Fit, x: Tensor, index: pd.Index, sd: bool) -> pd.DataFrame:
    """Posterior means; with `sd`, columns under "mean" and under "sd".

    The guide's own spread is no measure of doubt, because the auxiliary terms narrow it. A common
    factor's doubt is the noise of its proxies, and a score's is that of the weights.
    """
    mean, variance = _moments(fit, x).mT.double().numpy()
    described = dimensions(fit)
    table = pd.DataFrame(mean, index, described.index.rename(None))
    if sd:
        spread = pd.DataFrame(np.sqrt(variance + _own_variance(fit)), index, table.columns)
        table = pd.concat({"mean": table, "sd": spread}, axis=1)
    table.attrs["meanings"] = described["meaning"].to_dict()
    return table


def _moments(fit: Fit, x: Tensor) -> Tensor:
    """(2, dimensions, rows): means, and variances over the posterior."""
    parts = [torch.stack([c.mean(1), c.var(1, correction=0)]) for c in fit.posterior.factors(x)]
    if not fit.model.hidden:
        return torch.cat(parts, -1)
    mean, sd = fit.posterior.hidden_factors(x)
    return torch.cat([torch.cat(parts, -1), torch.stack([mean, sd.square()])], 1)


def _own_variance(fit: Fit) -> np.ndarray:
    if not (structure := fit.blueprint.structure):
        raise ValueError("Only the default encoders fix what the factors are, and so their errors.")
    parts = []
    for side, block in enumerate("tcy"):
        if (encoder := getattr(fit.model, f"encoder_{block}")).dim:
            error = structure.blocks.error[structure.blocks.block == side]
            error = torch.cat(
                [
                    error,
                    error.new_zeros(encoder.frame.used - len(error)),
                    error.new_ones(encoder.body.idle),
                ]
            )
            parts.append(error * encoder.frame.log_gain.detach().cpu()[:, 0].exp())
    return torch.cat([*parts, torch.zeros(len(fit.schema.proxies))]).square().numpy()


def loadings(fit: Fit) -> pd.DataFrame:
    """Correlations of covariates with factors. For categories, that of the strongest level."""
    x = sample_rows(fit).x
    inputs, factors = fit.inputs(x), _moments(fit, x)[0]
    centred = [part - part.mean(1, keepdim=True) for part in (factors, inputs)]
    unit = [part / part.norm(dim=1, keepdim=True).clamp_min(1e-3) for part in centred]
    correlation = unit[0] @ unit[1].T
    highest, lowest = by_covariate(fit, correlation), by_covariate(fit, -correlation)
    strongest = np.where(highest >= lowest, highest, -lowest).T
    table = pd.DataFrame(strongest, pd.Index(fit.schema.names, name="covariate"), factor_names(fit))
    table.attrs["meanings"] = dimensions(fit)["meaning"].to_dict()
    return table
