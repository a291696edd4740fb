"""A fit as ArviZ's InferenceData (0.23) or DataTree (1.x)."""

from typing import Any

import arviz
import numpy as np
import torch

from tedvae.criticism import checks, comparison
from tedvae.state import Fit


def to_arviz(fit: Fit, draws: int) -> Any:
    """Members are the chains. Only rows with a treatment and an outcome are included."""
    study, schema, chains = fit.study.take(fit.study.rows.complete), fit.schema, fit.model.members
    rows, each = study.rows, max(draws // chains, 2)
    if fit.posterior.uncertain:  # every group then has the same draws
        fit = fit.with_draws(each)
    t_name, y_name = str(schema.treatment.name), str(schema.outcome.name)
    sites = ["z_t", "z_c", "z_y", "t", "y"]

    def by_chain(values: torch.Tensor) -> np.ndarray:
        """From (draws, ...), in which members alternate, to (chain, draw, ...)."""
        values = values.expand(each * chains, *values.shape[1:])
        return values.unflatten(0, (each, chains)).transpose(0, 1).double().numpy()

    def groups(x: torch.Tensor | None, t: torch.Tensor | None) -> tuple[dict, dict]:
        drawn = checks.simulate(fit, x, len(rows.x), each * chains, sites, t)
        values = {site: by_chain(value) for site, value in drawn.items()}
        latent = {site: values[site] for site in sites[:3] if values[site].size}
        return latent, {
            t_name: schema.treatment.to_user(values["t"]),
            y_name: schema.outcome.to_user(values["y"]),
        }

    prior, prior_predictive = groups(None, None)
    posterior, posterior_predictive = groups(rows.x, rows.t)
    coords: dict[str, Any] = {
        "row": study.index.to_flat_index() if study.index.is_unique else np.arange(len(rows.x))
    }
    dims = {name: ["row"] for name in (t_name, y_name)}
    dims |= {site: ["row", f"{site}_factor"] for site in posterior}
    if schema.has_arms:
        arms = torch.arange(len(schema.arms)).float()[:, None]
        outcomes = torch.cat(list(fit.posterior.outcomes(rows.x, arms)), -1)
        effects = by_chain((outcomes[1:] - outcomes[0]).permute(1, 2, 0)) * schema.outcome.scale
        posterior |= {"cate": effects, "mean_cate": np.average(effects, 2, rows.weight.numpy())}
        dims |= {"cate": ["row", "arm"], "mean_cate": ["arm"]}
        coords["arm"] = schema.arms[1:]
    observed = {t_name: (schema.treatment, rows.t), y_name: (schema.outcome, rows.y)}
    data: dict[str, Any] = {
        "posterior": posterior,
        "prior": prior,
        "prior_predictive": prior_predictive,
        "posterior_predictive": posterior_predictive,
        "log_likelihood": {y_name: by_chain(comparison.log_likelihood(fit, rows))},
        "observed_data": {name: c.to_user(v.double().numpy()) for name, (c, v) in observed.items()},
    }
    if int(arviz.__version__.split(".")[0]) >= 1:
        return arviz.from_dict(data, coords=coords, dims=dims)
    return arviz.from_dict(**data, coords=coords, dims=dims)
