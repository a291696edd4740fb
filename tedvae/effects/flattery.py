"""Refuse to judge the fit's own choices on the rows that it chose them from.

Rows that the fit ranks high are those whose noise was high, so their scores are high too. Ranking
by leave-one-out effects is no cure: with no true differences, those ranks are made of the
residuals alone, and intervals miss in the other direction. `ranking.py` has the cure.
"""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from tedvae.data.cells import DataError
from tedvae.data.identity import fingerprints
from tedvae.data.study import Study
from tedvae.effects import unresolved
from tedvae.effects.predictions import sources
from tedvae.effects.rows import variance_over_draws
from tedvae.state import Fit

MOST_ROWS = 4000
BOUNDS = (0.0, -1.96, 1.96, -1.645, 1.645, -1.0, 1.0)  # standard deviations above the mean
SHARPER = 8  # how many times fewer runs than a posterior draw, to count as made from the mean
PLAIN_COVARIATES = 3
MOST_LABELS = 8


def trained_rows(fit: Fit, study: Study) -> int:
    """How many of the rows the fit was trained on. Matches that chance explains count as none."""
    source = sources(fit, study)
    if np.array_equal(source, np.arange(len(fit.study.index))):
        return len(source)
    seen = source >= 0
    if not seen.any():
        return 0
    _, kind, count = np.unique(
        fingerprints(*fit.study.rows[:3]), return_inverse=True, return_counts=True
    )
    alone = count[kind] == 1
    labels = (
        index.to_numpy(object) for index in (study.index[seen], fit.study.index[source[seen]])
    )
    sure = alone[source[seen]] | np.equal(*labels)
    # A new row equals a training row about as often as one training row equals another, and it
    # equals exactly one of them at most 1 / e of the time.
    by_chance = np.clip(2 * (1 - alone.mean()), 0.05, 0.5)
    return int(seen.sum()) if sure.sum() > by_chance * len(source) else 0


def require_held_out(fit: Fit, study: Study, choice: str, call: str, instead: str) -> None:
    if count := trained_rows(fit, study):
        raise DataError(
            f"{choice} from this fit's own predictions, and the fit was trained on {count:,} of "
            f"these {len(study.index):,} rows, so the result would flatter itself. Use {instead}, "
            f"which is valid on these rows. Or fit on one part of the table, and pass the rest, as "
            f"in {call}."
        )


def made_from_fit(fit: Fit, study: Study, labels: np.ndarray, pair: Tensor | None = None) -> bool:
    """Whether `labels`, one code per row, cut up the fit's predictions for its training rows.

    If so, sorting by the posterior mean leaves them in a few runs, however they were binned. Labels
    that follow a real difference are in runs too, but about as well when sorted by a posterior
    draw, for the truth is such a draw. Labels that a few covariates decide are always plain.
    """
    if not fit.posterior.uncertain or len(np.unique(labels)) < 2 or not trained_rows(fit, study):
        return False
    some = np.flatnonzero(sources(fit, study) >= 0)
    some = np.random.default_rng(0).permutation(some)[:MOST_ROWS]
    some = some[np.unique(fingerprints(study.rows.x[some]), return_index=True)[1]]  # no ties
    x, labels = study.rows.x[some], labels[some]
    # Of doses, only the `pair` that is being compared is looked at.
    t = torch.arange(len(fit.schema.arms)).float() if pair is None or fit.schema.has_arms else pair
    draws = torch.cat(list(fit.posterior.outcomes(x, t[:, None])), -1)
    arms = list(zip(draws, unresolved.loadings(fit, x, t), strict=True))
    contrasts = [(b[0] - a[0], b[1] - a[1]) for a, b in combinations(arms, 2)]
    for values, loadings in contrasts + arms:
        sd = np.sqrt(variance_over_draws(fit, values).numpy() + unresolved.variance(loadings))
        if tracks_noise(labels, values.numpy(), sd, x.nan_to_num(-3e38).numpy()):
            return True
    return False


def tracks_noise(labels: np.ndarray, draws: np.ndarray, sd: np.ndarray, x: np.ndarray) -> bool:
    """`draws` is (draws, rows) of one prediction, and `x` is (rows, covariates).

    A label may be a condition on the prediction and on covariates at once. So each is also tried
    alone, among the rows that its covariates do not rule out.
    """
    kinds, sizes = np.unique(labels, return_counts=True)
    members = [labels == kind for kind in kinds[np.argsort(-sizes)[:MOST_LABELS]]]
    trials = [(labels, np.ones(len(x), bool)), *((m, _within_reach(x, m)) for m in members)]
    return any(_cut_from(cut[rows], draws[:, rows], sd[rows], x[rows]) for cut, rows in trials)


def _within_reach(x: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The rows whose every covariate lies in the range that it has among `members`."""
    return ((x >= x[members].min(0)) & (x <= x[members].max(0))).all(1)


def _cut_from(labels: np.ndarray, draws: np.ndarray, sd: np.ndarray, x: np.ndarray) -> bool:
    def rankings(values: np.ndarray) -> list[np.ndarray]:
        return [*(values + bound * sd for bound in BOUNDS), values / (sd + 1e-30)]

    cuts = [_cuts(labels, key) for key in rankings(draws.mean(0))]
    best = int(np.argmin(cuts))
    limit = SHARPER * max(cuts[best], 1)
    usual = np.median([_cuts(labels, rankings(draw)[best]) for draw in draws[:16]])
    return bool(usual > limit and _cuts_by_covariates(labels, x) > limit)


def _cuts(labels: np.ndarray, *keys: np.ndarray) -> int:
    """How often the label changes along the rows, once they are sorted by `keys`."""
    return int(np.count_nonzero(np.diff(labels[np.lexsort(keys)])))


def _cuts_by_covariates(labels: np.ndarray, x: np.ndarray) -> int:
    """The fewest cuts that a few covariates give, chosen one at a time."""
    keys: list[np.ndarray] = []
    for _ in range(PLAIN_COVARIATES):
        options = [nested for column in x.T for nested in ([column, *keys], [*keys, column])]
        keys = min(options, key=lambda option: _cuts(labels, *option))
    return _cuts(labels, *keys)
