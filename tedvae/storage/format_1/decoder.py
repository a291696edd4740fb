"""Let the decoder of format 1 read today's z.

It read the outcome's old scores: one per arm, and the index. Those are close to linear in today's
z, so its input weights take in that regression.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tedvae.state import Fit
from tedvae.storage.format_1.search import Restated
from tedvae.storage.format_1.stream import State


def mend_decoder(fit: Fit, old: State, found: Restated) -> None:
    model: Any = fit.model
    encoders, home = (model.encoder_t, model.encoder_c, model.encoder_y), found.structure.homes[1]
    scores = _old_scores(model, old, found)
    frame = f"encoder_{'tcy'[home]}.frame"
    shift, log_gain = (old[f"{frame}.{part}"][-len(scores) :] for part in ("shift", "log_gain"))

    z = torch.cat([chunk.mean(1) for chunk in fit.draw(1, 1).factors(found.rows.x)], -1)
    end = sum(encoder.dim for encoder in encoders[:home]) + encoders[home].frame.used
    first = end - sum(part.size for part in model.y_head.scores)
    mixing = torch.eye(len(z))
    mixing[first : first + len(scores)] = _regressed(shift + scores * log_gain.exp(), z)

    network = model.decoder.network
    network.first[:, :-1] = network.first[:, :-1] @ mixing
    network.second[:, : len(z)] = network.second[:, : len(z)] @ mixing


def _old_scores(model: Any, old: State, found: Restated) -> Tensor:
    """(scores, rows): each less its regression on the factors, and standardised."""
    read = model.features(found.rows.x)
    bodies = [encoder.body for encoder in (model.encoder_c, model.encoder_y) if encoder.body]
    design = pad(torch.cat([body.factors(read) for body in bodies]), (0, 0, 0, 1), value=1)
    scores = []
    for k, one in enumerate(found.outcomes):
        values = one.basis(found.versions)
        plain = sum(terms.factors.shape[1] for terms in one.basis.terms)  # any index comes next
        own = torch.cat([one.mean[:, :plain] @ values[:plain], values[plain : plain + 1]])
        scores.append((own - _regressed(own, design) @ design) / old[f"y_head.scores.{k}.spread"])
    return torch.cat(scores)


def _regressed(targets: Tensor, design: Tensor) -> Tensor:
    ridge = 1e-3 * design.shape[1] * torch.eye(len(design))
    return torch.linalg.solve(design @ design.T + ridge, design @ targets.T).T
