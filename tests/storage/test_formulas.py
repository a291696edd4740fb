"""The formulas of docs/format.md, in NumPy, give the model's effects from a file's own arrays."""

import numpy as np
import pandas as pd
import pytest
from conftest import fit_study, quick
from scipy.special import expit

from tedvae.storage import archive


def with_arrays(value, arrays):
    if isinstance(value, dict):
        return {key: with_arrays(part, arrays) for key, part in value.items()}
    if isinstance(value, list):
        return [with_arrays(part, arrays) for part in value]
    return arrays.get(value, value)


def compress(s):
    return np.sign(s) * np.log1p(2 * abs(s))


def versions(s):
    return np.stack([s, compress(s), s**2 / 2, s**3 / 6], 1).reshape(-1, s.shape[1])


def features(basis, v):
    parts = [v[:0]]
    for terms in basis["terms"]:
        a, b, low, high = terms["shape"]
        product = (a * v[terms["reads"]] + b).clip(low, high)[terms["factors"]].prod(0)
        parts.append(product if terms["limits"] is None else product.clip(*terms["limits"]))
    for smooth in basis["smooths"]:
        places = 3 * np.arcsinh(v[smooth["reads"]] / 3) * smooth["sharpness"]
        d = np.linalg.norm(smooth["points"][:, :, None] - places[:, None], axis=0)
        parts.append(smooth["mixing"] @ ((1 + d + d**2 / 3) * np.exp(-d)))
    for index in basis["indexes"]:
        read = v[index["reads"]]
        u = index["direction"] @ read + index["origin"]
        r = np.sqrt((u - index["knots"]) ** 2 + 2)
        slopes = index["curves"] @ np.vstack([np.ones_like(u), 2 * (u - index["knots"]) / r])
        parts += [u, 2 * r - 4, *(slope * read for slope in slopes)]
    return np.vstack(parts)


def sources(saved, table):
    """The versions of every source, for covariates that are numbers without gaps."""
    inputs, found = saved["blueprint"]["inputs"], saved["blueprint"]["structure"]["sources"]
    x = [(table[c["name"]] - c["centre"]) / c["scale"] for c in saved["columns"]["covariates"]]
    s = (np.array(x)[inputs["covariate"]] - inputs["centre"]) / inputs["spread"]
    inner = s.clip(-inputs["reach"], inputs["reach"])
    s = inner + np.sign(s) * np.log1p(abs(s - inner))
    common = found["factors"] @ np.where(found["tailed"], compress(s), s)
    v = versions(np.vstack([s, common, found["combinations"] @ s]))
    parts = [v]
    for one in found["derived"]:
        u = one["coefficients"] @ features(one["basis"], v) + one["constant"]
        held = np.broadcast_to(u.clip(*one["limits"]), (len(one["links"]), len(u)))
        links = [lambda u: u, expit, np.exp, lambda u: np.exp(2 * u)]
        linked = np.stack([links[k](u) for k, u in zip(one["links"], held, strict=True)])
        parts.append(versions((linked - one["moments"][0]) / one["moments"][1]))
    return np.vstack(parts)


@pytest.mark.parametrize("shape", ["smooth", "index"])
def test_the_documented_formulas_give_each_draw_of_the_effects(shape, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(500, 5))).add_prefix("x")
    t, index = rng.binomial(1, expit(x.x0)), x @ [0.5, 0.4, 0.3, 0.3, 0.2]
    y = {
        "smooth": x.x0 + t * (3 * np.sin(2 * x.x1) * np.cos(x.x2) + (x.x3 > 0)),
        "index": np.where(t, index + 3, np.exp(index)),
    }[shape]
    fit = fit_study(quick(), x.assign(t=t, y=y + rng.normal(size=500) / 4))
    fit.save(tmp_path / "fit", rows=False)
    saved, new = with_arrays(*archive.read(tmp_path / "fit", "fit")), 2 * x.head(50)

    outcome = saved["blueprint"]["structure"]["outcome"]
    assert outcome["basis"][{"smooth": "smooths", "index": "indexes"}[shape]]
    centred = features(outcome["basis"], sources(saved, new)) - outcome["centre"]
    sites = {name: value[:, 0].numpy() for name, value in fit.state.posterior.sites.items()}
    weights, count = sites["effect_weights"], len(outcome["variation"])
    size = sites["heterogeneity"] / np.sqrt((weights @ outcome["variation"] * weights).sum(1))
    shaped = outcome["pattern"][:count, 1:] * centred[outcome["feature"][:count]]
    effects = sites["average_effect"][:, None] + size[:, None] * weights @ shaped
    x, arms = fit.state.schema.encode_x(new), fit.state.schema.values([0, 1])[:, None]
    ((control, treated),) = fit.state.posterior.outcomes(x, arms)
    resolved = (treated - control).numpy() * fit.state.schema.outcome.scale
    np.testing.assert_allclose(effects, resolved, rtol=1e-3, atol=0.01)
    np.testing.assert_allclose(effects.mean(0), fit.cate(new)["mean"], rtol=1e-3, atol=0.01)
