"""A small Bayesian regression of effects on covariates, quick enough to refit many times.

It is a sum of single effects (Wang, Sarkar, Carbonetto and Stephens 2020): each of a few
components is one feature of a dictionary, and is averaged over which. With weak evidence that acts
like a ridge regression, and with strong evidence like a selection. It only ranks rows and shapes
rules, so a poor fit costs power and never validity.
"""

from typing import NamedTuple

import numpy as np

COMPONENTS = 16
SWEEPS = 2
SIZES = np.array([0.025, 0.07, 0.2, 0.6])  # of one effect, in standard deviations of a score
ABSENT = 0.87  # the prior chance that a component is zero
KNOTS = np.array([-1.1, -0.55, 0.0, 0.55, 1.1], np.float32)
KINDS = {"slope": 0.5, "step": 0.25, "bend": 0.1, "product": 0.15}  # prior chances
MOST_PAIRED = 32
MOST_FEATURES = 120


class Dictionary(NamedTuple):
    """Slopes of all inputs, steps and bends of the `curved` ones, and products of `pairs`."""

    curved: np.ndarray
    pairs: np.ndarray  # (2, pairs)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(inputs, rows) to (features, rows)."""
        curved, held = inputs[self.curved], inputs.clip(-1.5, 1.5)
        steps = (3 * (curved - KNOTS[:, None, None])).clip(-1, 1).reshape(-1, inputs.shape[1])
        return np.concatenate(
            [inputs, steps, abs(curved), held[self.pairs[0]] * held[self.pairs[1]]]
        )

    def prior(self, inputs: int) -> np.ndarray:
        counts = [inputs, len(KNOTS) * len(self.curved), len(self.curved), self.pairs.shape[1]]
        return np.repeat(np.array([*KINDS.values()]) / np.maximum(counts, 1), counts)


class Effects(NamedTuple):
    """A fitted function from inputs, (inputs, rows), to effects."""

    dictionary: Dictionary
    intercept: float
    slopes: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        parts = np.array_split(inputs, 1 + inputs.shape[1] * len(self.slopes) // 2**22, axis=1)
        return self.intercept + np.concatenate([self.slopes @ self.dictionary(p) for p in parts])


def learn(
    inputs: np.ndarray, curved: np.ndarray, y: np.ndarray, t: np.ndarray, weight: np.ndarray
) -> Effects:
    """Fit y = t * effect + noise, where y and t are each less what the covariates predict.

    `curved` lists the inputs that take more than two values.
    """
    dictionary = Dictionary(curved, np.empty((2, 0), int))
    precision = weight * t**2
    if np.count_nonzero(precision) < 4:
        return Effects(dictionary, 0.0, np.zeros(len(dictionary.prior(len(inputs)))))
    average = (weight * t) @ y / precision.sum()
    left = y - average * t
    reach = 3 * np.sqrt(precision @ left**2 / precision.sum())  # huge outcomes choose nothing
    pulls = weight * t * left.clip(-reach, reach)
    pulls = pulls - precision * pulls.sum() / precision.sum()
    noise = max(float(np.linalg.norm(pulls)), 1e-100)
    share, pulls = (precision / precision.sum()).astype(np.float32), (pulls / noise).astype("f4")
    count = precision.sum() ** 2 / (precision @ precision)  # Kish's

    def standardised(features: np.ndarray) -> tuple[np.ndarray, ...]:
        """The features, their means and spreads, and each one's z-score on its own."""
        centre = features @ share
        features = features - centre[:, None]
        spread = np.sqrt(np.square(features) @ share + 1e-4)
        return features, centre, spread, features @ pulls / spread

    likeliest = np.argsort(-abs(standardised(inputs)[3]))[:MOST_PAIRED]
    dictionary = Dictionary(curved, likeliest[np.stack(np.triu_indices(len(likeliest), 1))])
    features, centre, spread, z = standardised(dictionary(inputs))
    log_prior = np.log(dictionary.prior(len(inputs)))
    kept = np.argsort(-(log_prior + z**2 / 2))[:MOST_FEATURES]
    design = features[kept] * np.sqrt(share) / spread[kept, None]
    found = _single_effects(z[kept], design @ design.T, log_prior[kept], count * SIZES**2)
    slopes = np.zeros(len(z), np.float32)
    slopes[kept] = found / spread[kept] * noise / precision.sum()
    return Effects(dictionary, float(average - slopes @ centre), slopes)


def _single_effects(
    z: np.ndarray, correlation: np.ndarray, log_prior: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Posterior mean coefficients, in the units of z-scores, as are the prior's `variances`."""
    shrink = (variances / (1 + variances))[:, None]
    base = log_prior + np.log((1 - ABSENT) / len(variances) * np.sqrt(1 - shrink))
    components, left = np.zeros((COMPONENTS, len(z))), z.astype(float)
    for component in [*components] * SWEEPS:
        left += correlation @ component
        evidence = base + shrink * left**2 / 2
        chance = np.exp(evidence - np.logaddexp.reduce(evidence, None, initial=np.log(ABSENT)))
        component[:] = (chance * shrink).sum(0) * left
        left -= correlation @ component
    return components.sum(0)
