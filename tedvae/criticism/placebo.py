"""The training rows with a treatment that cannot have had an effect."""

from dataclasses import replace

import numpy as np
import torch

from tedvae.data.study import Study
from tedvae.effects.sampling import assigned_whole
from tedvae.treatments import Known


def shuffled(study: Study, seed: int, known: Known | None = None) -> Study:
    """Treatments change places between the units that they were assigned to. Where their `known`
    chances differ, they are drawn again from those."""
    t, clusters = study.rows.t.numpy(), assigned_whole(study)
    units = np.arange(len(t)) if clusters is None else clusters
    given = np.full(units.max() + 1, np.nan, t.dtype)
    np.fmax.at(given, units, t)
    treated = np.flatnonzero(~np.isnan(given))
    rng = np.random.default_rng(seed)
    given[treated] = given[rng.permutation(treated)]
    if known and known.varies:
        below = known(study.rows.x).cumsum(1)[:, :-1].numpy()
        given[units] = (below < rng.random(len(given))[units, None]).sum(1)
    new = torch.from_numpy(np.where(np.isnan(t), t, given[units]))
    return replace(study, rows=study.rows._replace(t=new), total=len(t))
