"""Families of many small terms that are always in a regression, and share a learned variance."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from tedvae.inference.search.dictionary import Dictionary
from tedvae.inference.search.problem import Problem

MOST_SLOPES = 1200  # weights, over all basis functions of the treatment
MOST_RAMPS = 240
MOST_PAIRS = 940
FIRST_VARIANCE = 0.02  # that a family explains at first, of a standardised response
SCEPTICISM = (0.5, 0.5)  # standard errors of evidence discounted: shared terms, and effects
MISSED = 0.8  # effective parameters that each family keeps, per chosen term
LEAST_FREEDOM = (0.5, 2.2)  # effective parameters that a lasting family keeps: likewise


@dataclass
class Family:
    """`variance` holds one prior variance per contrast of the treatment."""

    products: list[tuple[int, ...]]
    variance: Tensor
    lasting: float = 0.05  # its share of LEAST_FREEDOM, so that intervals allow for what it may do
    missed: float = 1.0  # its share of MISSED
    scepticism: float = 1.0  # its multiple of SCEPTICISM
    exclusive: bool = False  # each row has just one of the products
    stretch: Tensor = field(default_factory=lambda: torch.ones(1).double())  # per product

    def root(self, contrasts: Tensor) -> Tensor:
        """(products, basis, basis): turns standard normal weights into weights of this family."""
        covariance = (contrasts.T * self.variance) @ contrasts
        root = torch.linalg.cholesky(covariance) * self.stretch.sqrt()[:, None, None]
        return root.expand(len(self.products), -1, -1)

    def learn(
        self, contrasts: Tensor, mean: Tensor, covariance: Tensor, found: Tensor, caution: float
    ) -> None:
        """One fixed-point step towards the variances of highest evidence (MacKay 1992).

        `mean` (members, basis, products) and `covariance` (products, basis, basis) are the
        posterior of the standardised weights. `found` counts the chosen terms of each contrast:
        where the search found many, it will have missed some. `caution` scales LEAST_FREEDOM.
        """
        count = len(self.products)
        directions = torch.linalg.solve(self.root(contrasts)[0], contrasts.T)
        seen = (directions.T @ mean).square().mean(0).sum(1)
        learned = (torch.eye(len(directions)) - covariance).sum(0)
        expected = (directions * (learned @ directions)).sum(0).clamp_min(1e-12)
        is_effect = (torch.arange(len(contrasts)) > 0).long()
        doubt = 1 + self.scepticism * torch.tensor(SCEPTICISM)[is_effect] * (2 / count) ** 0.5
        least = torch.tensor(LEAST_FREEDOM)[is_effect] * self.lasting * caution
        least = least + MISSED * found * self.missed
        variance = torch.maximum(self.variance * seen / doubt, least) / expected
        variance = variance.clamp(self.variance / 30, self.variance * 10)
        self.variance = variance.clamp(1e-10, 2 if self.exclusive else 2 / count)


def intercepts(problem: Problem) -> dict[str, Family]:
    return {"intercept": Family([()], 10 * problem.contrast_scale.double().square())}


def wide_families(problem: Problem, dictionary: Dictionary) -> dict[str, Family]:
    """Slopes, ramps and pairwise products of as many inputs as fit, the most relevant first."""
    if not dictionary.allowed:
        return {}
    values = problem.inputs[dictionary.allowed]
    values = values / values.std(1, keepdim=True).add(1e-6)
    gram = values @ values.T + 0.3 * values.shape[1] * torch.eye(len(values))
    relevance = torch.linalg.solve(gram, values @ (problem.response - problem.response.mean()))
    ranked = [dictionary.allowed[i] for i in relevance.abs().argsort(descending=True, stable=True)]

    arms = max(len(problem.basis), 2)
    slope = dict(zip(dictionary.allowed, dictionary.find("slope", ranked), strict=True))
    ramps = {index: dictionary.find("ramp", [index]) for index in ranked}
    paired = ranked[: int((2 * MOST_PAIRS / arms) ** 0.5)]
    sloped = ranked[: MOST_SLOPES // arms]
    categories = [[index for index in levels if index in sloped] for levels in problem.categories]
    in_category = {index for levels in categories for index in levels}
    products: dict[str, list] = {
        "slopes": [(slope[index],) for index in sloped if index not in in_category],
        "ramps": [(unit,) for index in ranked for unit in ramps[index]][: MOST_RAMPS // arms],
        "pairs": [
            (slope[a], slope[b]) for a in paired for b in paired if a < b or (a == b and ramps[a])
        ],
    }
    variance = FIRST_VARIANCE * problem.contrast_scale.double().square()
    found = {
        name: Family(members, variance / len(members), 0.05 if name == "pairs" else 1.0)
        for name, members in products.items()
        if members
    }
    for number, levels in enumerate(filter(None, categories)):
        share = len(levels) / len(sloped) / 2
        found[f"category {number}"] = Family(
            [(slope[index],) for index in levels], variance, share, share, exclusive=True
        )
    return found


def index_families(problem: Problem, slopes: list[int]) -> dict[str, Family]:
    """The direction of an index, which all arms share, and the line and bends of its curves."""
    scale = problem.contrast_scale.double().square()
    shared = torch.full_like(scale, 1e-9).index_fill(0, torch.tensor(0), 1) / len(slopes)
    stretch = torch.ones(len(slopes)).double()
    return {
        "direction": Family([(unit,) for unit in slopes], shared, stretch=stretch),
        "line": Family([()], 0.3 * scale, missed=0, scepticism=0),
        "bends": Family([()] * 3, 0.1 * scale, missed=0, scepticism=0),
    }
