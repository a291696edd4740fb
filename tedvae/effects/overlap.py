"""Which rows have comparable rows in an arm, and so which questions the data can answer."""

import numpy as np

from tedvae.effects.scores import Scores

UNLIKELY = 0.025
MOST_UNSUPPORTED = 0.15  # of a population, for one arm


class OverlapError(ValueError):
    """The data holds too few comparable rows for the population that was asked about."""


def unsupported(scores: Scores) -> np.ndarray:
    """(arms, rows): very unlikely to be in the arm, and less likely than nearly all who are."""
    units, edges = scores.units, []
    for chance, seen in zip(scores.propensity, scores.observed, strict=True):
        share = np.count_nonzero(np.bincount(units, seen)) / (units.max() + 1)
        least = np.quantile(chance[seen], 0.002) if seen.any() else None
        edges.append(np.inf if least is None else min(least, share / 5, UNLIKELY))
    return (scores.propensity < np.array(edges)[:, None]) & ~scores.observed


class Overlap:
    """The support for comparing two arms in one target population."""

    def __init__(self, scores: Scores, target: str, control: int, treated: int):
        self.scores, self.target, self.arms = scores, target, [treated, control]
        self.members = scores.weight * scores.membership(target, control, treated)[0]
        self.unsupported = unsupported(scores)

    def lack(self, rows: np.ndarray | slice = slice(None)) -> str:
        """What the data lacks among `rows`, in words. Empty if it lacks nothing."""
        scores, members = self.scores, self.members[rows]
        units = scores.units[rows]
        for arm in self.arms:
            label, observed = scores.fit.schema.arms[arm], scores.observed[arm][rows]
            if (count := np.count_nonzero(np.bincount(units, observed))) < 2:
                total = len(np.unique(units))
                kind = "rows" if total == len(units) else "clusters, which were assigned whole,"
                return f"only {count} of {total:,} {kind} are in arm {label!r}"
            lacking = self.unsupported[arm][rows] & (members > 0)
            if members @ lacking > MOST_UNSUPPORTED * members.sum():
                return (
                    f"{lacking.sum():,} of its {(members > 0).sum():,} rows have no comparable "
                    f"row among the {scores.observed[arm].sum():,} in arm {label!r}"
                )
        if self.target == "overlap" and self.unsupported[:, rows][self.arms].any(0).mean() > 0.99:
            return "the covariates all but decide the treatment"
        return ""


def supported_targets(scores: Scores, control: int, treated: int) -> list[str]:
    targets = ("all", "treated", "control", "overlap")
    return [name for name in targets if not Overlap(scores, name, control, treated).lack()]


def require(scores: Scores, target: str, control: int, treated: int) -> None:
    if lack := Overlap(scores, target, control, treated).lack():
        supported = [f"target={name!r}" for name in supported_targets(scores, control, treated)]
        raise OverlapError(
            f"Overlap is too poor for target={target!r}: {lack}. "
            f"The data supports {' or '.join(supported) or 'no target'}."
        )


def require_for_policy(scores: Scores, counted: np.ndarray) -> None:
    """`counted`, (arms, rows), is zero where the policy's value does not need the score."""
    lacking = (unsupported(scores) & (counted != 0)).any(0)
    if scores.weight @ lacking > MOST_UNSUPPORTED * scores.weight.sum():
        raise OverlapError(
            f"Overlap is too poor to value this policy: it gives {lacking.sum():,} of "
            f"{len(lacking):,} rows an arm that no comparable row received."
        )
