"""What the blocks hold: each covariate's role, and its loadings on the factors."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae.data.rows import Rows
from tedvae.inference.search import find_structure, roles
from tedvae.inference.search.blocks import link_strengths
from tedvae.isolation import isolated
from tedvae.state import Fit

MOST_ROWS = 20_000


def sample_rows(fit: Fit) -> Rows:
    rows = fit.study.rows
    order = torch.randperm(len(rows.x), generator=torch.Generator().manual_seed(fit.seed))
    return rows.take(order[:MOST_ROWS].sort().values).reweighted(fit.row_weight)


def by_covariate(fit: Fit, values: Tensor) -> np.ndarray:
    """The greatest of `values`, (..., inputs), over each covariate's inputs."""
    owners = fit.inputs.covariate.expand_as(values)
    empty = values.new_zeros(*values.shape[:-1], len(fit.schema.covariates))
    return empty.scatter_reduce(-1, owners, values, "amax").double().numpy()


def role_table(fit: Fit) -> pd.DataFrame:
    rows, schema = sample_rows(fit), fit.schema
    with isolated(fit.seed):
        if fit.start:
            structure = fit.start.structure
        else:
            structure = find_structure(
                fit.inputs, rows, schema.kind, schema.outcome.likelihood, fit.seed
            )
        strength = by_covariate(fit, link_strengths(fit.inputs(rows.x), rows))
    link = by_covariate(fit, structure.link[:, : len(fit.inputs.code)])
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
    return [f"z_{block}{i}" for block, encoder in encoders.items() for i in range(encoder.dim)]


def factor_contents(fit: Fit) -> pd.Series:
    """Whether each dimension is a "factor", a "score" or "idle"; "free" where nothing is fixed."""
    kinds: list[str] = []
    for side, block in enumerate("tcy"):
        encoder = getattr(fit.model, f"encoder_{block}")
        if fit.start is None:
            kinds += ["free"] * encoder.dim
        else:
            count, used = int((fit.start.blocks.block == side).sum()), encoder.frame.used
            kinds += (
                ["factor"] * count + ["score"] * (used - count) + ["idle"] * (encoder.dim - used)
            )
    return pd.Series(kinds, factor_names(fit))


def loadings(fit: Fit) -> pd.DataFrame:
    """Correlations of covariates with factors. For categories, that of the strongest level."""
    x = sample_rows(fit).x
    inputs, factors = fit.inputs(x), fit.posterior.factors(x).T
    centred = [part - part.mean(1, keepdim=True) for part in (factors, inputs)]
    unit = [part / part.norm(dim=1, keepdim=True).clamp_min(1e-3) for part in centred]
    correlation = unit[0] @ unit[1].T
    highest, lowest = by_covariate(fit, correlation), by_covariate(fit, -correlation)
    strongest = np.where(highest >= lowest, highest, -lowest).T
    return pd.DataFrame(strongest, pd.Index(fit.schema.names, name="covariate"), factor_names(fit))
