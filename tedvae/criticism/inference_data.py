"""A fit as a DataTree for ArviZ."""

from typing import Any

import arviz
import numpy as np
import torch
from torch import Tensor

from tedvae.criticism import comparison
from tedvae.criticism.replicates import simulate
from tedvae.criticism.times import censored_alike
from tedvae.data.study import Study
from tedvae.effects.rows import effect_draws
from tedvae.model.heads import MISSED
from tedvae.state import Fit


def to_arviz(fit: Fit, study: Study, draws: int) -> Any:
    """Only rows with a treatment and an outcome are included. Draw k is the same in every group
    of the posterior. Draws come from the guide, and are dealt into one chain per member."""
    study, schema, chains = study.take(study.rows.complete), fit.schema, fit.settings.members
    rows, each = study.rows, max(draws // chains, 2)
    fit, draws = fit.with_draws(each), each * chains
    t_name, y_name = str(schema.treatment.name), str(schema.outcome.name)
    weights = [name for name in fit.model.prior if name.endswith(("_weights", "_levels"))]
    named = [name for name in fit.posterior.sites if name not in weights]
    named.sort(key=lambda name: name not in ("average_effect", "heterogeneity", "noise"))
    blocks = [f"z_{block}" for block in "tcy" if getattr(fit.model, f"encoder_{block}").dim]
    arms = torch.arange(schema.kind.size).float()[:, None]

    def by_chain(values: Tensor) -> np.ndarray:
        """From (draws, ...), in which members alternate, to (chain, draw, ...)."""
        values = values.expand(draws, *values.shape[1:])
        return values.unflatten(0, (each, chains)).transpose(0, 1).double().numpy()

    def groups(prior: bool) -> tuple[dict, dict]:
        def run(names: list[str], t: Tensor | None) -> dict[str, Tensor]:
            return simulate(fit, rows.x, draws, names, t, None, fit.posterior, prior, prior)

        drawn = run([*named, *blocks, "t", "y"], None if prior else rows.t)
        if schema.survival:
            drawn["y"] = torch.from_numpy(censored_alike(fit, rows, drawn["y"])[0][1:])
        values = {name: by_chain(value) for name, value in drawn.items()}
        latent = {name: values[name] for name in named}
        if schema.proxies:
            if prior:
                hidden = run(["hidden_factors", "x"], None)["hidden_factors"]
            else:
                hidden = fit.posterior.hidden_factors(rows.x, draws)[2:].mT
            latent["hidden_factors"] = by_chain(hidden)
        if schema.has_arms:
            if prior:  # one seed gives every arm the same draws
                treated = arms.expand(-1, len(rows.x))
                outcomes = torch.stack([run(["mean"], t)["mean"] for t in treated])
            else:
                outcomes = torch.cat(list(fit.posterior.outcomes(rows.x, arms)), -1)
            effects = by_chain((outcomes[1:] - outcomes[0]).permute(1, 2, 0)) * schema.outcome.scale
            latent |= {"mean_cate": np.average(effects, 2, rows.weight.numpy()), "cate": effects}
            if not prior:  # with what no feature resolves, as in `cate`
                whole = effect_draws(fit, rows.x, arms[:, 0]).permute(1, 2, 0)
                latent["cate"] = by_chain(whole) * schema.outcome.scale
        observable = {
            t_name: schema.treatment.to_user(values["t"]),
            y_name: schema.outcome.to_user(values["y"]),
        }
        return latent | {name: values[name] for name in blocks}, observable

    (prior, prior_predictive), (posterior, posterior_predictive) = groups(True), groups(False)
    coords: dict[str, Any] = {
        "row": study.index.to_flat_index() if study.index.is_unique else np.arange(len(rows.x))
    }
    dims = {name: ["row"] for name in (t_name, y_name)}
    dims |= {site: ["row", f"{site}_factor"] for site in blocks}
    if schema.has_arms:
        dims |= {"cate": ["row", "arm"], "mean_cate": ["arm"], MISSED: ["arm"]}
        dims |= {"average_effect": ["arm"]} if schema.kind.effects > 1 else {}
        coords["arm"] = schema.arms[1:]
    y = rows.y.clamp_max(schema.survival.horizon) if schema.survival else rows.y
    if schema.proxies:
        names = [schema.names[j] for j in schema.proxy_columns]
        pairs = [f"{p} on {f}" for p in names for f, own in schema.proxies.items() if p in own]
        coords |= {"factor": list(schema.proxies), "proxy": names, "loading": pairs}
        dims |= {"hidden_factors": ["row", "factor"], "proxy_intercepts": ["proxy"]}
        dims |= {"proxy_loadings": ["loading"]}
    observed = {t_name: (schema.treatment, rows.t), y_name: (schema.outcome, y)}
    data: dict[str, Any] = {
        "posterior": posterior,
        "prior": prior,
        "prior_predictive": prior_predictive,
        "posterior_predictive": posterior_predictive,
        "log_likelihood": {y_name: by_chain(comparison.log_likelihood(fit, rows))},
        "observed_data": {name: c.to_user(v.double().numpy()) for name, (c, v) in observed.items()},
    }
    if columns := schema.outcome.likelihood.columns.values():
        cells = zip(map(str, columns), schema.cells(rows.x).T.double().numpy(), strict=True)
        data["constant_data"] = dict(cells)
        dims |= {name: ["row"] for name in data["constant_data"]}
    return arviz.from_dict(data, coords=coords, dims=dims)
