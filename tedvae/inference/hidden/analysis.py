"""Linear factor analysis of the proxies' correlations, and what it can identify."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tedvae.data.cells import DataError, listed
from tedvae.data.proxies import LEAST_PROXIES, MOST_FACTORS

CLEAR = 3.0  # standard errors of a correlation
LEAST_RELIABILITY = 0.25  # of a factor's proxies together


class Analysis(NamedTuple):
    """Of standardised proxies, and factors of unit variance."""

    loads: np.ndarray  # (proxies, factors): which loadings are free
    loadings: np.ndarray
    noise: np.ndarray  # variances
    correlation: np.ndarray  # of the factors

    @property
    def implied(self) -> np.ndarray:
        return self.loadings @ self.correlation @ self.loadings.T + np.diag(self.noise)

    @property
    def information(self) -> np.ndarray:
        """The precision that all the proxies of a row add."""
        return (self.loadings.T / self.noise) @ self.loadings

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Unbiased measures of each row's factors (Bartlett's); NaN where no proxy shows one."""
        seen, count = ~np.isnan(values), self.loads.shape[1]
        precision = (self.loadings.T * (seen / self.noise)[:, None]) @ self.loadings
        pull = (np.nan_to_num(values) / self.noise) @ self.loadings
        inverse = np.linalg.inv(precision + 1e-6 * np.eye(count))
        scores = (inverse @ pull[..., None])[..., 0]
        return np.where(inverse.diagonal(0, 1, 2) < 10, scores, np.nan)


def correlations(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each pair of columns over the rows that have both; and the weight of those rows."""
    seen = ~np.isnan(values)
    filled = np.nan_to_num(values)
    filled = (filled - weight @ filled / (weight @ seen + 1e-12)) * seen
    squares = (filled.T**2 * weight) @ seen
    found = (filled.T * weight) @ filled / np.sqrt(squares * squares.T + 1e-24)
    return found, (seen.T * weight) @ seen


def analyse(observed: np.ndarray, loads: np.ndarray, stated: np.ndarray) -> Analysis:
    """Maximum likelihood, by expectation maximisation. `stated` reliabilities are NaN if free."""
    spectrum, axes = np.linalg.eigh(observed)
    observed = (axes * spectrum.clip(1e-5)) @ axes.T  # gaps can leave it indefinite
    count, first = loads.shape[1], _leaders(loads)
    loadings, correlation = 0.6 * loads * observed[:, first].clip(-0.5, 0.5) * 2, np.eye(count)
    noise = np.where(np.isnan(stated), 0.5, 1 - stated).clip(1e-4)
    free = loads[:, :, None] & loads[:, None, :]
    for _ in range(500):
        before = Analysis(loads, loadings, noise, correlation)
        regression = np.linalg.solve(before.implied, loadings @ correlation)
        cross = observed @ regression
        second = correlation - regression.T @ loadings @ correlation + regression.T @ cross
        normal = np.where(free, second, np.eye(count))
        loadings = np.linalg.solve(normal, (cross * loads)[..., None])[..., 0]
        left = observed.diagonal() - (loadings * cross).sum(1)
        noise, size = np.where(np.isnan(stated), left.clip(1e-4), noise), second.diagonal() ** 0.5
        loadings, correlation = loadings * size, second / size / size[:, None]
        if (
            np.abs(np.log(noise / before.noise)).max() + np.abs(loadings - before.loadings).max()
            < 1e-4
        ):
            break
    sign = np.where(loadings[first, np.arange(count)] < 0, -1, 1)
    return Analysis(loads, loadings * sign, noise, correlation * sign * sign[:, None])


def _leaders(loads: np.ndarray) -> np.ndarray:
    """Each factor's first proxy of its own, which gives it its direction."""
    return (loads & (loads.sum(1, keepdims=True) == 1)).argmax(0)


def choose(observed: np.ndarray, rows: float, stated: np.ndarray) -> Analysis:
    """The factors and loadings with the best BIC, among those that are measured well enough."""

    def criterion(one: Analysis) -> float:
        count = one.loads.shape[1]
        misfit = np.linalg.slogdet(one.implied)[1] + np.linalg.solve(one.implied, observed).trace()
        return rows * misfit + np.log(rows) * (one.loads.sum() + count * (count - 1) / 2)

    best = analyse(observed, np.ones((len(observed), 1), bool), stated)
    for count in range(2, min(len(observed) // LEAST_PROXIES, MOST_FACTORS) + 1):
        loads = np.ones((len(observed), count), bool)
        loads[_purest(observed, count)] = np.eye(count, dtype=bool)
        full = analyse(observed, loads, stated)
        size = np.abs(full.loadings)
        sparser = [size >= np.minimum(size.max(1, keepdims=True), cut) for cut in (0.1, 0.2, 1)]
        tried = [full, *(analyse(observed, one, stated) for one in sparser)]
        found = min([best, *filter(_is_measured, tried)], key=criterion)
        if found is best:
            break
        best = found
    return best


def _purest(observed: np.ndarray, count: int) -> list[int]:
    """The proxies that lie furthest apart in the space of the leading components."""
    spectrum, axes = np.linalg.eigh(observed)
    places, chosen = axes[:, -count:] * spectrum[-count:] ** 0.5, []
    for _ in range(count):
        chosen.append(int(np.square(places).sum(1).argmax()))
        direction = places[chosen[-1]] / np.linalg.norm(places[chosen[-1]])
        places = places - np.outer(places @ direction, direction)
    return sorted(chosen)


def _is_measured(one: Analysis) -> bool:
    """Skewed or coarse proxies of one factor mimic a faint second one, which this rules out."""
    faintest = np.linalg.eigvals(one.information @ one.correlation).real.min()
    enough = (one.loads.sum(0) >= LEAST_PROXIES).all()
    return bool(enough and faintest / (1 + faintest) > LEAST_RELIABILITY)


def refuse_copies(observed: np.ndarray, names: Sequence[Any]) -> None:
    for first, second in np.argwhere(np.triu(np.abs(observed), 1) > 1 - 1e-8):
        raise DataError(
            f"The proxies {names[first]!r} and {names[second]!r} are copies of each other, so they "
            "would pass for exact measures. Keep one. If it is exact, make it a plain covariate."
        )


def require_identified(
    analysis: Analysis,
    residuals: np.ndarray,
    weight: np.ndarray,
    left: np.ndarray,
    stated: np.ndarray,
    names: Sequence[Any],
    groups: Mapping[Any, Sequence[Any]],
) -> None:
    """`residuals` are the proxies, and `left` the factors' covariance, given the covariates."""
    doubt = np.linalg.inv(np.linalg.inv(left) + analysis.information).diagonal()
    for k, (factor, columns) in enumerate(groups.items()):
        own = np.flatnonzero(analysis.loads[:, k])
        problem = f"The proxies of {factor!r} do not identify it"
        if np.isnan(stated[own]).all():
            parts = np.nan_to_num(residuals[:, own]) * analysis.loadings[own, k]
            rest = parts.sum(1, keepdims=True) - parts
            found, rows = correlations(np.concatenate([residuals[:, own], rest], 1), weight)
            size = np.abs(found.diagonal(len(own))) * rows.diagonal(len(own)) ** 0.5
            if (size > CLEAR).sum() < LEAST_PROXIES:
                faint = [names[j] for j in own[size <= CLEAR]]
                raise DataError(
                    f"{problem}: given the other covariates, {listed(faint)} barely correlate with "
                    f"the rest of {listed(columns)}, and {LEAST_PROXIES} must. Add better proxies, "
                    "state one's reliability with reliability=, or use them as plain covariates."
                )
        if (reliability := 1 - doubt[k] / left[k, k]) < LEAST_RELIABILITY:
            raise DataError(
                f"{problem}: {listed(columns)} barely correlate, given the other covariates. "
                f"Together they have a reliability of {reliability:.2f}, and {LEAST_RELIABILITY} "
                "is needed. Add better proxies, or use them as plain covariates."
            )
