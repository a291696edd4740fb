"""A treatment rule of a few conditions, from a shallow tree, with a cross-fitted value."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from tedvae.data.cells import DataError, nearest
from tedvae.data.columns import Column, Labels
from tedvae.data.inputs import MISSING
from tedvae.data.rows import known
from tedvae.data.study import Study
from tedvae.effects import decisions, ranking
from tedvae.effects.overlap import OverlapError
from tedvae.results import Estimate, table_of
from tedvae.state import Fit

LEAST_SHARE = 0.05  # of the rows, in a leaf
WARM_UP = 0.25  # the share of the rows that only teach: rules learned from fewer would be poor
MOST_ROWS = 20_000  # that a tree is grown on


class Split(NamedTuple):
    """A test of one covariate, in the model's units. Each side is a `Split` or an arm's code."""

    column: int
    code: int  # of the category that fails the test; negative if it is one of `threshold`
    threshold: float
    missing_passes: bool
    passed: Any
    failed: Any

    def passes(self, x: Tensor) -> np.ndarray:
        values = x[:, self.column].numpy()
        if self.code >= 0:  # a category that training never saw is not that one either
            return np.where(np.isnan(values), self.missing_passes, values != self.code)
        return np.where(
            np.isfinite(values), values <= np.float32(self.threshold), self.missing_passes
        )


Tree = Split | int


def apply(tree: Tree, x: Tensor) -> np.ndarray:
    """Each row's arm, as its code."""
    if not isinstance(tree, Split):
        return np.full(len(x), tree)
    return np.where(tree.passes(x), apply(tree.passed, x), apply(tree.failed, x))


def rule(
    fit: Fit,
    study: Study,
    depth: int,
    names: Sequence[Any] | None,
    costs: np.ndarray,
    sign: int,
    level: float,
) -> tuple[Tree, pd.DataFrame, Estimate, pd.DataFrame]:
    """The tree of all rows and its leaves; and the value and gains of trees made in the same way.

    Each block of rows is judged under the tree of the blocks before it, as in `ranking.py`.
    """
    if not isinstance(depth, Integral) or not 1 <= depth <= 4:
        raise ValueError(f"depth must be 1, 2, 3 or 4, not {depth!r}.")
    scores, features = ranking.out_of_fold(fit, study, "rule"), _features(fit, names)
    sequence, count = ranking.Sequence(scores), len(study.index)

    def learned(seen: int) -> Tree:
        rows = sequence.order[: min(seen, MOST_ROWS)]
        effects = [sequence.effects(0, arm, seen, len(rows)) for arm in range(1, len(costs))]
        gains = sign * np.stack([np.zeros(len(rows)), *effects], 1) - costs
        return _grow(fit, study.rows.x[rows], features, gains, scores.weight[rows], depth)

    (_, warm), *blocks = sequence.blocks(int(WARM_UP * count))
    if not blocks or len(sequence.ends[sequence.ends > warm]) < 2:
        raise DataError(
            "There are too few rows or clusters to learn a rule on some and judge it on others."
        )
    policy, skipped = np.empty(count, np.int64), np.zeros(count, bool)
    for start, end in blocks:
        rows = sequence.order[start:end]
        policy[rows] = apply(learned(start), study.rows.x[rows])
    tree, early = learned(count), sequence.order[:warm]
    policy[early], skipped[early] = apply(tree, study.rows.x[early]), True

    def value(baseline: int | None) -> Estimate:
        return decisions.value_of(scores, policy, baseline, sign * costs, level, skipped)

    label = f"Mean {fit.schema.measured} under the rule{', after costs' * bool(costs.any())}"
    arms = pd.Index(fit.schema.arms, name=fit.schema.treatment.name)
    gains = table_of((_gain(value, arm, sign) for arm in range(len(arms))), arms)
    return tree, _leaves(fit, tree, study, scores.weight), replace(value(None), label=label), gains


def _gain(value: Any, arm: int, sign: int) -> Estimate | None:
    """Over giving everyone `arm`, if the data can tell. Higher is better, whatever `sign` is."""
    try:
        found = value(arm)
    except OverlapError:
        return None
    if sign < 0:
        cdf = None if found.cdf is None else np.stack([-found.cdf[0], 1 - found.cdf[1]])[:, ::-1]
        found = replace(found, mean=-found.mean, lower=-found.upper, upper=-found.lower, cdf=cdf)
    return replace(found, one_sided=True)


def _features(fit: Fit, names: Sequence[Any] | None) -> np.ndarray:
    """The inputs that a tree may test. By default, those of every covariate but the cluster."""
    schema = fit.schema
    names = (
        [name for name in schema.names if name not in schema.optional] if names is None else names
    )
    for name in names:
        if name not in schema.names:
            raise DataError(f"{name!r} is no covariate of the fit. {nearest(name, schema.names)}")
    if not len(names):
        raise DataError("A rule needs at least one covariate.")
    columns = [schema.names.index(name) for name in names]
    return np.flatnonzero(
        np.isin(fit.inputs.covariate, columns) & (fit.inputs.code != MISSING).numpy()
    )


def _grow(
    fit: Fit, x: Tensor, features: np.ndarray, gains: np.ndarray, weight: np.ndarray, depth: int
) -> Tree:
    """`gains` is (rows, arms). A row counts by how much its best arm beats the next."""
    try:
        from sklearn.tree import DecisionTreeClassifier
    except ImportError as error:
        raise ImportError("rule() needs scikit-learn: pip install 'tedvae[sklearn]'.") from error
    second, best = np.sort(gains)[:, -2:].T
    grown = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=LEAST_SHARE, random_state=0)
    values = fit.inputs.read(known(x))[features].T.numpy()
    nodes = grown.fit(
        values, gains.argmax(1), sample_weight=weight * (best - second) + 1e-100
    ).tree_

    def branch(node: int, rows: np.ndarray) -> Tree:
        if nodes.children_left[node] < 0:
            return int((weight[rows] @ gains[rows]).argmax())
        feature = features[nodes.feature[node]]
        column, code = int(fit.inputs.covariate[feature]), int(fit.inputs.code[feature])
        threshold = float(nodes.threshold[node])
        if threshold == np.inf:  # the test is whether the value is known
            code = -1
        elif code < 0:
            threshold = _rounded(fit.schema.covariates[column], threshold, x[:, column])
        split = Split(column, code, threshold, bool(nodes.missing_go_to_left[node]), 0, 0)
        passes = split.passes(x)
        passed = branch(nodes.children_left[node], rows & passes)
        failed = branch(nodes.children_right[node], rows & ~passes)
        return passed if passed == failed else split._replace(passed=passed, failed=failed)

    return branch(0, np.ones(len(x), bool))


def _rounded(column: Column, threshold: float, x: Tensor) -> float:
    """The nearest threshold that is short to write, so that the rule as printed is the rule."""
    if isinstance(column, Labels) or column.levels:
        return 0.5
    values, exact = column.to_user(known(x).double().numpy()), column.to_user(threshold)
    near = np.sort(abs(values - exact))[
        np.isfinite(values).sum() // 50
    ]  # moves a row in 50 at most
    digits = -int(np.floor(np.log10(max(2 * near, column.resolution, 1e-300))))
    if column.whole or column.dates:
        return column.to_model(np.floor(exact) if digits >= 0 else round(exact, digits))
    return column.to_model(round(exact, digits))


def _leaves(fit: Fit, tree: Tree, study: Study, weight: np.ndarray) -> pd.DataFrame:
    def walk(tree: Tree, rows: np.ndarray, conditions: list[str]) -> list[tuple]:
        if not isinstance(tree, Split):
            text, share = " and ".join(conditions) or "everyone", weight @ rows / weight.sum()
            return [(text, fit.schema.arms[tree], int(rows.sum()), share)]
        passes, column = tree.passes(study.rows.x), fit.schema.covariates[tree.column]
        yes, no = _conditions(tree, column)
        passed = walk(tree.passed, rows & passes, [*conditions, yes])
        return passed + walk(tree.failed, rows & ~passes, [*conditions, no])

    lines = walk(tree, np.ones(len(weight), bool), [])
    return pd.DataFrame(lines, columns=["condition", "arm", "rows", "share"]).rename_axis("leaf")


def _conditions(split: Split, column: Column) -> list[str]:
    """In words, for the rows that pass and for those that fail."""
    if split.threshold == np.inf:
        return [f"{column.name} is known", f"{column.name} is missing"]
    if split.code >= 0:
        label = column.decode(np.array([split.code]))[0]
        tests = [f"is not {label}", f"is {label}"]
    elif column.levels:
        tests = [f"is {_text(value)}" for value in column.decode(np.arange(2.0), observed=True)]
    else:
        value = _text(column.decode(np.array([split.threshold]))[0])
        tests = [f"<= {value}", f"> {value}"]
    texts = [f"{column.name} {test}" for test in tests]
    if column.gaps:
        side = int(not split.missing_passes)
        texts[side] = f"({texts[side]} or is missing)"
    return texts


def _text(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    return f"{round(value, 12) + 0.0:.10g}" if isinstance(value, float) else str(value)
