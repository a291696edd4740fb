"""Predicted effects that owe nothing to the rows that they are judged on.

The fit cannot give them for its training rows, because its search chose terms from all of them.
Folds that predict each other cannot either: each fold's noise is then in every other's ranking,
and tests reject too often. So the rows are put in a random order, and each block of them is
predicted from the blocks before it. Every row's noise is then new to its own ranking and to all
earlier ones, and the usual standard errors hold.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tedvae.data.cells import DataError
from tedvae.data.rows import known
from tedvae.data.study import Study
from tedvae.effects import flattery, learner
from tedvae.effects.scores import Scores
from tedvae.state import Fit

FIRST_BLOCK = 16  # rows
GROWTH = 1.2  # of the rows seen, with each block
MOST_CELLS = 2**21  # inputs times rows that one regression learns from


def out_of_fold(fit: Fit, study: Study, call: str) -> Scores:
    """The rows' scores, if they can stand alone as the evidence."""
    if not fit.posterior.uncertain and fit.training and flattery.trained_rows(fit, study):
        raise DataError(
            f"{call}() needs predictions that leave each row out, and a fit with point weights "
            "has none for its training rows. Pass rows that it has not seen."
        )
    return Scores.of(fit, study)


class Sequence:
    """The rows in a random order that keeps clusters together, and regressions on the first."""

    def __init__(self, scores: Scores):
        fit, study = scores.fit, scores.study
        self.scores = scores
        self.rng = np.random.default_rng([fit.seed, 16])  # unlike any that shuffled the user's data
        units = np.arange(len(scores.y)) if study.clusters is None else study.clusters.numpy()
        places = self.rng.permutation(units.max() + 1)[units]
        self.order = np.argsort(places, kind="stable")
        self.ends = np.flatnonzero(np.diff(places[self.order], append=-1)) + 1  # of the units
        inputs = fit.inputs(known(study.rows.x)).numpy()
        # Effects often follow the prognosis. Pooled over the arms, it holds none of their contrast.
        prognosis = (scores.assigned @ scores.weight) @ scores.caused
        prognosis = ((prognosis - prognosis.mean()) / (prognosis.std() + 1e-100)).clip(-4, 4)
        self.inputs = np.vstack([inputs, prognosis], dtype=np.float32)[:, self.order]
        low, high = self.inputs.min(1, keepdims=True), self.inputs.max(1, keepdims=True)
        self.curved = np.flatnonzero(((self.inputs > low) & (self.inputs < high)).any(1))
        self.most = max(MOST_CELLS // len(self.inputs), 4000)

    def blocks(self, first: int = 0) -> Iterator[tuple[int, int]]:
        """Where each block starts and ends in `order`. None but the first starts before `first`."""
        cuts, count = [0], len(self.order)
        while cuts[-1] < count:
            wanted = max(cuts[-1] * GROWTH, cuts[-1] + FIRST_BLOCK, first)
            wanted = count if cuts[-1] >= self.most else min(wanted, count)
            cuts.append(int(self.ends[self.ends.searchsorted(wanted)]))
        return pairwise(cuts)

    def effects(self, control: int, treated: int, seen: int, asked: int) -> np.ndarray:
        """The effects of the first `asked` rows in `order`, learned from the first `seen`."""
        scores, rows = self.scores, self.order[: min(seen, self.most)]
        arms = np.array([[control], [treated]]), rows
        chances, (low, high) = scores.propensity[arms], scores.caused[arms]
        t = (scores.assigned[treated, rows] - chances[1] / chances.sum(0)) * scores.observed[
            arms
        ].any(0)
        y = scores.residuals[arms].sum(0) + t * (high - low)
        found = learner.learn(self.inputs[:, : len(rows)], self.curved, y, t, scores.weight[rows])
        return found(self.inputs[:, :asked])


def by_fit(scores: Scores) -> bool:
    """Whether the fit's own effects may rank the rows. Without its rows, it cannot tell."""
    return scores.fit.training is not None and not flattery.trained_rows(scores.fit, scores.study)


def ranks(scores: Scores, control: int, treated: int) -> np.ndarray:
    """Each row's place from 0 to 1 by its predicted effect. Ties fall at random."""
    kept = scores.fit.posterior.kept if scores.study is scores.fit.training else {}
    name = f"ranks of {treated} against {control}"
    if name not in kept:
        effects = np.diff(scores.caused[[control, treated]], axis=0)[0]
        values = effects if by_fit(scores) else in_sequence(Sequence(scores), control, treated)
        kept[name] = places(values, scores.weight, np.random.default_rng([scores.fit.seed, 17]))
    return kept[name]


def in_sequence(sequence: Sequence, control: int, treated: int) -> np.ndarray:
    found = np.empty(len(sequence.order))
    for start, end in sequence.blocks():
        rows, effects = sequence.order[:end], sequence.effects(control, treated, start, end)
        found[rows[start:]] = places(effects, sequence.scores.weight[rows], sequence.rng)[start:]
    return found


def places(values: np.ndarray, weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The share of the `weight` that lies below each row's value, counting half of its own."""
    shuffled = rng.permutation(len(values))  # a table may be sorted by its outcome
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    found = np.empty(len(order))
    found[order] = (weight[order].cumsum() - weight[order] / 2) / max(weight.sum(), 1e-100)
    return found


def cut(rank: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """Each row's group among `count` of equal `weight`, from the lowest `rank`."""
    return (
        (places(rank, weight, np.random.default_rng(0)) * count)
        .astype(np.int64)
        .clip(max=count - 1)
    )
