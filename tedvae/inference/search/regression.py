"""Choose a regression's terms, and find the normal posterior that its weights start from."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search import families
from tedvae.inference.search.algebra import inner_products
from tedvae.inference.search.dictionary import Dictionary, Term
from tedvae.inference.search.index import Index
from tedvae.inference.search.posterior import Posterior
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.selection import Selection
from tedvae.model.features import BENDS, Terms, versions

TERM_SCALE = 0.3  # prior standard deviation of a chosen term's weight
LOGIT_SCALE = 2.5  # a logit spreads this much more than a standardised response
OUTLIER = 2.8  # residuals beyond this many standard deviations count for less in the search
ONE_SIDED = 2.0  # standard errors of the sum of what lies beyond that
MOST_INDEX_INPUTS = 100
SWEEPS = 2
LEAST_PAIRS = 1.0  # of `interaction_evidence`
MARGIN = 0.1  # how far a term may go beyond the range where it was seen, as a share of that range


class Regression(NamedTuple):
    """Features, and a posterior over their standardised weights for each member."""

    terms: Terms  # the families' products, then every member's chosen terms
    limits: Tensor  # (2, features, 1): the least and the greatest value of each
    root: Tensor  # (products, basis, basis): from standardised weights to raw ones
    indexed: Tensor  # how many products make the index; its curves take the last BENDS
    picks: Tensor  # (members, slots): the chosen terms, counted from the last product
    contrasts: Tensor  # (members, slots, basis): zero in an empty slot
    centre: Tensor  # added to every score
    mean: Tensor  # (members, weights)
    shared: Tensor  # the first columns of the upper triangular root of the covariance
    own: Tensor  # (members, weights, slots): its last columns


class Search:
    """Alternates between choosing terms, solving for weights and learning variances."""

    def __init__(
        self, problem: Problem, allowed: Sequence[int], members: int, rng: np.random.Generator
    ):
        self.problem, self.rng = problem, rng
        self.dictionary = Dictionary(problem, allowed)
        self.families = families.intercepts(problem)
        self.chosen: list[list[Term]] = [[] for _ in range(members)]
        self.index: Index | None = None
        self.centre = problem.centre()
        self.score = torch.zeros_like(problem.response)  # the location, less centre and index
        self.absorbed = torch.zeros_like(self.score)  # the wide families' part of it
        residual, _ = problem.linearise(self.score + self.centre)
        self.dispersion = float(residual.square().mean()) if problem.dispersed else 1.0
        self.rounds, self.outlier = 0, OUTLIER
        self.term_scale = TERM_SCALE * (LOGIT_SCALE if problem.bounded else 1)

    def widen(self, pairs: bool) -> None:
        """Add the families of small terms, and give them two rounds before any term is chosen."""
        self.families |= families.wide_families(self.problem, self.dictionary)
        if not pairs:
            self.families.pop("pairs", None)
        for _ in range(2):
            self.round(choose=False)

    def try_index(self, inputs: list[int]) -> None:
        """Start again from a single index if, alone, it does about as well as the wide families."""
        few = 1 < len(inputs) <= min(MOST_INDEX_INPUTS, len(self.score) / 10)
        if not few or not self.problem.linear:  # a link function already bends the scores
            return
        index = Index(self.problem, inputs, self.score + self.centre)
        if index.determined and index.dispersion < 1.1 * self.dispersion:
            self.index, self.score = index, index.intercept @ self.problem.basis - self.centre
            self.absorbed = torch.zeros_like(self.score)
            for name, family in self.families.items():
                if name != "intercept":
                    family.variance = torch.full_like(family.variance, 1e-3 / len(family.products))
                    family.lasting /= 3  # the curves already allow for differences between arms
            slopes = self.dictionary.find("slope", inputs)
            self.families |= families.index_families(self.problem, slopes)

    def settle(self) -> None:
        """Discounting outliers that lie to one side biases the mean, so end by counting them."""
        residual, _ = self.problem.linearise(self.location())
        limit = OUTLIER * self.dispersion**0.5
        excess = (residual - residual.clamp(-limit, limit)) * self.problem.weight
        if not self.problem.bounded and excess.sum().abs() > ONE_SIDED * excess.norm():
            self.outlier = math.inf
            self.dispersion = float(residual.square().mean()) if self.problem.dispersed else 1.0
            for _ in range(2):
                self.round(choose=False)

    def round(self, choose: bool = True) -> None:
        """Without `choose`, each member keeps the terms that it has."""
        residual, gain, location = self._linearise()
        # In every other round, also look for single terms in what the families have absorbed.
        target = residual + gain * self.absorbed * (self.rounds % 2 == 0)
        if choose:
            pool = self.dictionary.propose(self.chosen, target, gain, self.rng)
        else:
            pool = self._chosen()[0]
        contrasts = self.problem.contrasts.double()
        root = torch.cat([family.root(contrasts) for family in self.families.values()])
        posterior = Posterior(self._gram(pool, gain, residual + gain * location), root)

        position = {term: number for number, term in enumerate(pool)}
        log_odds = self.dictionary.log_odds(pool, self.chosen)
        selections = [
            Selection(posterior.gram, log_odds, [position[term] for term in terms])
            for terms in self.chosen
        ]
        for _ in range(SWEEPS * choose):
            self.chances = [selection.sweep(self.rng) for selection in selections]
        self.chosen = [[pool[number] for number in s.chosen] for s in selections]
        posterior.condition(selections)
        self.pool, self.posterior, self.rounds = pool, posterior, self.rounds + 1
        self._learn()

    def products(self) -> list[tuple[int, ...]]:
        return [units for family in self.families.values() for units in family.products]

    def spans(self) -> dict[str, slice]:
        ends = np.cumsum([len(family.products) for family in self.families.values()]).tolist()
        return dict(zip(self.families, map(slice, [0, *ends], ends), strict=False))

    def location(self) -> Tensor:
        return self.centre + self.score + (self.index.evaluate()[2] if self.index else 0)

    def _linearise(self) -> tuple[Tensor, Tensor, Tensor]:
        """Weighted residuals, the weight of each row, and what the design must reproduce."""
        problem, location, offset = self.problem, self.location(), torch.tensor(-self.centre)
        if self.index:
            index, _, _, slope = self.index.evaluate()
            offset = offset + slope * index
        residual, gain = problem.linearise(location)
        weight = problem.weight
        if self.rounds and not problem.bounded:
            weight = weight * (self.outlier * self.dispersion**0.5 / residual.abs()).clamp_max(1)
            noise = problem.basis @ (weight * residual.square()) / self.dispersion
            noise = (noise + 20) / (problem.basis @ problem.weight + 20)
            weight = weight / (noise.clamp_min(1) @ problem.basis)  # a noisier arm counts for less
        scale = (weight / self.dispersion).sqrt()
        return residual * scale, gain * scale, location + offset

    def _gram(self, pool: list[Term], gain: Tensor, response: Tensor) -> Tensor:
        """Inner products of the design's columns, skipping those that an arm leaves at zero."""
        problem, products = self.problem, self.products()
        count, size = len(products), len(products) * len(problem.basis)
        contrasts = self.term_scale * problem.contrasts[[term.contrast for term in pool]]
        gram = torch.zeros(2 * [size + len(pool) + 1], dtype=torch.float64)
        if self.index:
            index, shapes, _, slope = self.index.evaluate()
            direction = self.spans()["direction"]
        for arms, chunks in problem.runs():
            live = contrasts[:, arms].any(1).nonzero()[:, 0]
            terms = self.dictionary.terms(products + [pool[i].units for i in live.tolist()])
            block = gram.new_zeros(())
            for rows in chunks:
                values = terms(versions(problem.inputs[:, rows])).mul_(gain[rows])
                if self.index:
                    values[direction] *= slope[rows]
                    values[count - BENDS : count] *= shapes[:, rows]
                parts = [values[:count] * problem.basis[arm, rows] for arm in arms]
                parts.append(values[count:] * (contrasts[live] @ problem.basis[:, rows]))
                design = torch.cat([*parts, response[None, rows]])
                block = block + inner_products(design).double()
            wide = (arms[:, None] * count + torch.arange(count)).flatten()
            columns = torch.cat([wide, size + live, torch.tensor([len(gram) - 1])])
            strip = gram.new_zeros(len(columns), len(gram))
            gram.index_add_(0, columns, strip.scatter_(1, columns.expand_as(block), block))
        # Keeps the matrix positive definite under single-precision rounding.
        gram.diagonal()[:-1] *= 1 + 1e-5
        if self.index:  # one precise pseudo-observation says that the index has unit variance
            row = gram.new_zeros(len(gram))
            row[direction], row[-1] = problem.inputs[self.index.inputs] @ index / len(index), 1
            gram.addr_(row, row, alpha=1e4)
        return gram

    def _learn(self) -> None:
        problem, posterior, spans = self.problem, self.posterior, self.spans()
        if problem.dispersed:
            spare = max(float(problem.weight.sum()) - posterior.total_freedom, 1)
            self.dispersion = max(self.dispersion * posterior.squared_error / spare, 1e-4)
        used = torch.tensor([term.contrast for terms in self.chosen for term in terms]).long()
        found = used.bincount(minlength=len(problem.contrasts)) / len(self.chosen)
        # Quiet rows say little about noisy ones, where effects are often larger.
        caution = 2 if isinstance(problem.noise, Tensor) else 1
        for name, family in self.families.items():
            mean, covariance = posterior.family_mean[..., spans[name]], posterior.covariance
            if name == "direction":  # a Student-t prior: few inputs make up the index
                square = mean[:, 0].square().mean(0) + covariance[spans[name], 0, 0]
                family.stretch = (family.stretch * square + 0.1) / 1.1
            elif name != "intercept":
                family.learn(
                    problem.contrasts.double(), mean, covariance[spans[name]], found, caution
                )

        weights = posterior.family_weights()
        if self.index:
            self.index.move(weights[0, spans["direction"]], weights[:, -BENDS:].clone(), 0.7)
            weights[:, spans["direction"].start :] = 0
        union, picks, contrasts = self._chosen()
        shares = contrasts * posterior.mean[:, len(posterior.shared) :, None].float()
        chosen = torch.zeros(len(union), len(weights)).index_add(
            0, picks.flatten(), shares.flatten(0, 1)
        )
        weights = torch.cat([weights, chosen.T / len(picks)], 1)
        terms = self.dictionary.terms(self.products() + [term.units for term in union])
        wide = torch.zeros_like(weights)
        wide[:, 1 : len(posterior.root)] = weights[:, 1 : len(posterior.root)]
        both = torch.stack([weights, wide])
        score, self.absorbed = torch.cat(
            [
                (both @ terms(versions(problem.inputs[:, rows])) * problem.basis[:, rows]).sum(1)
                for _, chunks in problem.runs()
                for rows in chunks
            ],
            1,
        )
        self.score = score if problem.linear else self.score + (score - self.score).clamp(-2, 2)

    def _chosen(self) -> tuple[list[Term], Tensor, Tensor]:
        """All members' terms; which of them fills each member's slots; and the slots' contrasts."""
        union = sorted({term for terms in self.chosen for term in terms})
        position = {term: number for number, term in enumerate(union)}
        picks = torch.zeros(len(self.chosen), max(map(len, self.chosen)), dtype=torch.long)
        contrasts = torch.zeros(*picks.shape, len(self.problem.basis))
        for member, terms in enumerate(self.chosen):
            picks[member, : len(terms)] = torch.tensor([position[term] for term in terms])
            contrasts[member, : len(terms)] = self.problem.contrasts[[t.contrast for t in terms]]
        return union, picks, self.term_scale * contrasts

    def interaction_evidence(self) -> float:
        """The effective parameters of the pairs, in units of what chance alone would give them."""
        if "pairs" not in self.families:
            return 0.0
        freedom = self.posterior.freedom[self.spans()["pairs"]]
        return float(freedom.sum()) / (2 * len(freedom)) ** 0.5

    def narrow(self, forbidden: list[int]) -> None:
        """Drop the `forbidden` inputs, and the pairs if the data has no use for them."""
        if self.interaction_evidence() < LEAST_PAIRS:
            self.families.pop("pairs", None)
        self.dictionary.forbid(forbidden)

        def allowed(units: tuple[int, ...]) -> bool:
            return all(self.dictionary.owner[unit] not in forbidden for unit in units)

        self.chosen = [[term for term in terms if allowed(term.units)] for terms in self.chosen]
        for name, family in list(self.families.items()):
            keep = [allowed(units) for units in family.products]
            family.stretch = family.stretch.expand(len(keep))[keep]
            family.products = list(filter(allowed, family.products))
            if not family.products:
                del self.families[name]
        if self.index and "direction" in self.families:
            self.index.keep(self.dictionary.allowed)
        elif self.index:
            self.index = None
            del self.families["line"], self.families["bends"]

    def inclusion(self) -> np.ndarray:
        """Per input: the probability that some chosen term reads it."""
        reads = np.zeros((len(self.pool), self.dictionary.count + 1))
        reads[np.arange(len(self.pool))[:, None], self.dictionary.inputs_of(self.pool)] = 1
        return np.mean([1 - (1 - visits @ reads).prod(0) for visits in self.chances], 0)[:-1]

    def result(self) -> Regression:
        problem, products, posterior = self.problem, self.products(), self.posterior
        union, picks, contrasts = self._chosen()
        # A term may not grow far beyond what its own arm's rows have shown.
        terms = self.dictionary.terms(term.units for term in union)
        low, high = torch.full((2, len(union)), torch.inf) * torch.tensor([[1], [-1]])
        for rows in (rows for _, chunks in problem.runs() for rows in chunks):
            values = terms(versions(problem.inputs[:, rows]))
            live = problem.contrast_values(rows)[[term.contrast for term in union]] != 0
            low = low.minimum(values.where(live, torch.inf).amin(1))
            high = high.maximum(values.where(live, -torch.inf).amax(1))
        limits = torch.stack([low - MARGIN * (high - low), high + MARGIN * (high - low)])
        free = torch.tensor([[-torch.inf], [torch.inf]])
        straight = [
            len(t.units) == 1 and self.dictionary.kind[t.units[0]] == "slope" for t in union
        ]
        limits = torch.where(torch.tensor(straight, dtype=torch.bool) | (low > high), free, limits)
        return Regression(
            self.dictionary.terms(products + [term.units for term in union]),
            torch.cat([free.expand(2, len(products)), limits], 1)[..., None],
            posterior.root.float(),
            torch.tensor(len(self.index.inputs) if self.index else 0),
            picks,
            contrasts,
            torch.tensor(self.centre),
            posterior.mean.float(),
            posterior.shared.float(),
            posterior.own.float(),
        )


def regress(
    problem: Problem, allowed: Sequence[int], members: int, rng: np.random.Generator
) -> Search:
    """A short search without pairs or an index, for what matters less than the outcome's mean."""
    search = Search(problem, allowed, members, rng)
    search.widen(pairs=False)
    for _ in range(4):
        search.round()
    return search
