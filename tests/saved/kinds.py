"""The tables and settings behind the saved fits in this folder.

Each folder was written once, by the release that it is named for, with `python kinds.py FOLDER`.
Never write one again: the files stand for those on users' disks.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from scipy.special import expit
from torch import nn

from tedvae import TEDVAE, likelihoods, priors

ROWS, ASKED = 240, 40


class Gumbel(likelihoods.Likelihood):
    constant = 1

    def __call__(self, loc, log_scale):
        return dist.Gumbel(loc, log_scale.exp())


class Correlated(priors.Prior):
    def parameters(self, dim):
        return {"factor": 0.1 * torch.randn(dim, 2)}

    def __call__(self, zeros, factor):
        return dist.LowRankMultivariateNormal(zeros, factor, zeros + 1)


def perceptron(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


CUSTOM = {
    "custom_encoder": {"encoder": perceptron},
    "custom_parts": {
        "likelihood": Gumbel(),
        "prior_c": Correlated(),
        "prior_y": dist.Laplace(0.0, 1.0),
    },
}


def kinds():
    """By name: the table, the settings, the arguments of `fit`, and the two treatments compared."""
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, ROWS))
    t, noise = rng.binomial(1, expit(a)), rng.normal(size=ROWS)
    eta = 0.4 * a + 0.3 * b + t * (0.6 + 0.4 * (b > 0))
    base = pd.DataFrame({"a": a, "b": b, "t": t, "y": 3 * eta + noise})
    found = {}

    def add(name, table=base, options=None, pair=(0, 1), **settings):
        found[name] = table, {"members": 2} | settings, options or {}, pair

    labelled = base.assign(site=rng.choice(list("uvwxyz"), ROWS), sex=rng.integers(0, 2, ROWS))
    add("default", labelled.set_axis([f"r{i}" for i in range(ROWS)]), members=8)
    arm = rng.integers(0, 3, ROWS)
    arms = base.assign(t=np.array(["none", "pill", "diet"])[arm], y=a + arm * (1 + b) + noise)
    add("arms", arms, {"control": "none"}, ("none", "pill"))
    dose = (5 + a + 1.5 * c).round(3)
    add("doses", base.assign(t=dose, y=a + np.sin(dose / 2) * (2 + b) + noise / 2), pair=(4, 6))
    wide = pd.DataFrame(rng.normal(size=(ROWS, 5))).add_prefix("x")
    index = wide @ [0.5, 0.4, 0.3, 0.3, 0.2]
    add("index", wide.assign(t=t, y=np.where(t, index + 3, np.exp(index)) + noise / 4), members=4)
    add("varying_noise", base.assign(y=3 * eta + np.exp(b) * noise))
    proxies = {
        f"{name}{i}": factor + rng.normal(0, 0.4, ROWS)
        for name, factor in (("c", a), ("i", c))
        for i in range(3)
    }
    pushed = rng.binomial(1, expit(a + 2.5 * c))
    add("factors", pd.DataFrame(proxies).assign(b=b, t=pushed, y=2 * (a + b) + pushed + noise / 2))
    add("weights", base.assign(w=rng.uniform(1, 5, ROWS)), {"weights": "w"})
    add("clusters", base.assign(school=np.arange(ROWS) // 8), {"cluster": "school"})
    add("missing", labelled.mask(rng.random(labelled.shape) < 0.08))
    rare = np.where(rng.random(ROWS) < 0.3, rng.integers(5, 60, ROWS), rng.integers(0, 5, ROWS))
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, ROWS), "D")
    awkward = base.assign(shop=[f"s{k}" for k in rare], day=days, patient_id=np.arange(ROWS))
    add("awkward", awkward.assign(y=awkward.y.mask(awkward.index == 200, 1e9)))

    present = rng.binomial(1, expit(eta))
    outcomes = {
        likelihoods.Normal(varying_noise=True): 3 * eta + noise,
        likelihoods.StudentT(): 3 * eta + rng.standard_t(3, ROWS),
        likelihoods.Laplace(): rng.laplace(3 * eta),
        likelihoods.Bernoulli(): np.where(rng.random(ROWS) < expit(2 * eta - 1), "yes", "no"),
        likelihoods.Poisson(): rng.poisson(5 * np.exp(eta)),
        likelihoods.NegativeBinomial(): rng.negative_binomial(3, 3 / (3 + 2 * np.exp(eta))),
        likelihoods.ZeroInflated(): rng.poisson(4 * np.exp(eta)) * present,
        likelihoods.Gamma(): rng.gamma(3, 100 * np.exp(eta)),
        likelihoods.LogNormal(): rng.lognormal(eta + 5, 0.6),
        likelihoods.Beta(): rng.beta(10 * expit(eta), 10 * expit(-eta)),
        likelihoods.Hurdle(): rng.gamma(3, 3000 * np.exp(eta)) * present,
        likelihoods.Ordinal(): np.digitize(2 * eta + rng.logistic(size=ROWS), [0, 1, 2.5]),
    }
    for kind, y in outcomes.items():
        add(f"likelihood_{type(kind).__name__}", base.assign(y=y), likelihood=kind, steps=120)
    counted = base.assign(visits=rng.poisson(np.exp(a / 2)))
    add("covariate_likelihoods", counted, covariate_likelihoods={"visits": likelihoods.Poisson()})
    for prior in (priors.Laplace(), priors.StudentT(), priors.Mixture(3), priors.Flow()):
        add(f"prior_{type(prior).__name__}", prior_c=prior, prior_y=prior, steps=120)
    add("weight_prior", weight_prior=priors.StudentT(), steps=120)
    add("custom_parts", steps=120, **CUSTOM["custom_parts"])
    add("custom_encoder", dim_t=1, dim_c=2, dim_y=2, members=3, steps=300, encoder=perceptron)
    add("no_room", dim_t=0, dim_c=1, dim_y=1, steps=300)
    add("no_z_c", dim_c=0)
    add("no_z_y", dim_y=0)
    small = {"hidden_dim": 8, "num_layers": 2, "dim_t": 2, "dim_c": 3, "dim_y": 2, "members": 1}
    add("paper", architecture="paper", epochs=200, learning_rate=0.03, **small)
    visits = rng.poisson(np.exp(1 + 0.3 * a + np.sin(dose / 2) * (1 + 0.3 * b)))
    counts = {"likelihood": likelihoods.Poisson(), "pair": (4, 6)}
    add("doses_with_link", base.assign(t=dose, y=visits), **counts)
    return found


def write(folder):
    for name, (table, settings, options, (control, treated)) in kinds().items():
        if (folder / f"{name}.zip").exists():
            continue
        build = TEDVAE.paper if name == "paper" else TEDVAE
        fit = build(random_state=0, progress=False, **settings)
        fit.fit(table, "y", "t", covariates="all", **options).save(folder / f"{name}.zip")
        pair, rows = {"control": control, "treated": treated}, table.head(ASKED)
        doses = {"doses": [control, treated]} if name.startswith("doses") else {}
        answers = {"ate": fit.ate(**pair).mean, "roles": fit.roles()["role"].tolist()}
        answers |= {"pair": pair, "ate_sd": fit.ate(**pair).sd, "elpd": fit.elpd(table).total}
        answers["cate"] = fit.cate(rows, **pair)[["mean", "sd"]].round(5).to_dict("list")
        answers["outcomes"] = fit.potential_outcomes(rows, **doses).round(5).to_numpy().tolist()
        answers["factors"] = fit.factors(rows.head(8)).round(4).to_dict("list")
        # The same model with many draws: what the answers above are noisy copies of.
        many = fit.state.with_draws(2000)
        many.settings.num_samples = 400 if name == "paper" else 4
        fit._fit = many
        answers["exact"] = fit.cate(rows, **pair)[["mean", "sd"]].round(5).to_dict("list")
        (folder / f"{name}.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
