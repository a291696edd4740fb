"""Families of many small features that are always in a regression, and share a learned scale."""

from dataclasses import dataclass, replace
from itertools import combinations

import torch
from torch import Tensor

from tedvae.inference.search.algebra import by_columns
from tedvae.inference.search.dictionary import Dictionary
from tedvae.inference.search.problem import Problem
from tedvae.model.features import Index, Smooth, Terms

# The hyperprior: the standard deviation that a family adds under one contrast is
# Gamma(SHAPE, rate 1 / unit). Its logarithm is set to its posterior mode.
SHAPE = 0.5
BUDGET = 1200  # the most weights of one family


@dataclass(frozen=True)
class Family:
    """Each feature has a weight per output, whose covariance is a sum over `contrasts`."""

    part: Terms | Smooth | Index
    values: Tensor  # (features, rows), less `centre`
    centre: Tensor
    outputs: list[int]
    contrasts: Tensor  # (contrasts, len(outputs))
    variance: Tensor  # per contrast
    expected: Tensor | None  # the hyperprior's scale for the root of each; None if they are fixed
    first: int = 0  # the position of its first feature among those of `part`
    curved: bool = True  # whether its features are more than constants and slopes

    @classmethod
    def of(
        cls,
        problem: Problem,
        part: Terms | Smooth | Index,
        share: float = 0.02,
        outputs: list[int] | None = None,
        features: slice = slice(0, None),
    ) -> Family:
        """At first it explains `share` of the response's variance under each contrast."""
        values = by_columns(lambda versions: part(versions)[features], problem.versions)
        centre = problem.mean(values)
        values -= centre[:, None]
        outputs = outputs or list(range(len(problem.coding)))
        contrasts, scale = problem.contrasts[:, outputs].double(), problem.contrast_scale.double()
        live = contrasts.abs().amax(1) > 1e-4
        contrasts, scale = contrasts[live], scale[live]
        if len(outputs) == 1:
            contrasts, scale = contrasts[:1] ** 0, scale[:1]
        expected = (
            scale * problem.unit / (float(problem.mean(values.square().sum(0))) + 1e-9) ** 0.5
        )
        variance = share * expected.square()
        return cls(part, values, centre, outputs, contrasts, variance, expected, features.start)

    @property
    def size(self) -> int:
        return len(self.outputs) * len(self.values)

    @property
    def covariance(self) -> Tensor:
        """Of one feature's weights, (outputs, outputs)."""
        return (self.contrasts.T * self.variance) @ self.contrasts

    def explaining(self, share: float) -> Family:
        """With this share of the response's variance under each contrast, unless it is fixed."""
        return self if self.expected is None else replace(self, variance=share * self.expected**2)

    def learn(self, mean: Tensor, covariance: Tensor) -> Family:
        """One fixed-point step towards the variances' posterior mode (MacKay 1992).

        `mean` (outputs, features) is the weights' posterior mean, and `covariance` their posterior
        covariance between outputs, summed over the features.
        """
        if self.expected is None:
            return self
        directions = torch.linalg.solve(self.covariance, self.contrasts.T) * self.variance.sqrt()
        seen = (directions.T @ mean).square().sum(1)
        learned = len(self.values) * self.covariance - covariance
        freedom = (directions * (learned @ directions)).sum(0).clamp_min(0)
        ratio = (seen + SHAPE) / (freedom + self.variance.sqrt() / self.expected)
        return replace(self, variance=self.variance * ratio.clamp(1 / 30, 10))


def intercepts(problem: Problem, dictionary: Dictionary) -> Family:
    """The level and the average effects, with broad priors."""
    family = Family.of(problem, dictionary.terms([()]))
    variance = 10 * (problem.unit * problem.contrast_scale.double()).square()
    ones, zero = torch.ones_like(family.values), torch.zeros(1)
    return replace(family, values=ones, centre=zero, variance=variance, expected=None, curved=False)


def guards(
    problem: Problem,
    dictionary: Dictionary,
    sources: list[int],
    outputs: list[int],
    sd: float = 0.5,
) -> Family:
    """Slopes that are not shrunk, because shrinking them would leave a bias. `sd` is in units."""
    family = Family.of(problem, dictionary.slopes(sources), outputs=outputs)
    variance = torch.full((len(outputs),), (sd * problem.unit) ** 2).double()
    return replace(
        family,
        contrasts=torch.eye(len(outputs)).double(),
        variance=variance,
        expected=None,
        curved=False,
    )


def additive(
    problem: Problem, dictionary: Dictionary, categories: list[list[int]]
) -> dict[str, Family]:
    """Slopes and ramps of as many sources as fit, the most relevant first.

    Each of `categories`, the indicators of one covariate, learns how much its own levels differ.
    """
    most = BUDGET // max(len(problem.coding), 2)
    ranked, grouped = dictionary.ranked[:most], {index for levels in categories for index in levels}
    units = {
        "slopes": dictionary.find("slope", [index for index in ranked if index not in grouped]),
        "ramps": [unit for index in ranked for unit in dictionary.find("ramp", [index])][
            : most // 5
        ],
    }
    for number, levels in enumerate(categories):
        units[f"category {number}"] = dictionary.find("slope", [*{*levels} & {*ranked}])
    return {
        name: replace(
            Family.of(problem, dictionary.terms((unit,) for unit in members)),
            curved=name == "ramps",
        )
        for name, members in units.items()
        if members
    }


def pairs(problem: Problem, dictionary: Dictionary) -> dict[str, Family]:
    """Products of two of the most relevant sources."""
    most = int((1.6 * BUDGET / max(len(problem.coding), 2)) ** 0.5)
    products = list(combinations(dictionary.find("slope", dictionary.ranked[:most]), 2))
    return {"pairs": Family.of(problem, dictionary.terms(products))} if products else {}
