"""The factors' part of the outcome, and its posterior jointly with the measurement model."""

from dataclasses import replace

import torch
from torch import Tensor

from tedvae.inference.gaussian import Tangent, least_squares, normal_equations, weight_columns
from tedvae.inference.hidden import placing
from tedvae.inference.hidden.measuring import Measured
from tedvae.inference.hidden.mode import as_sites, row_slopes
from tedvae.inference.search.algebra import upper_inverse
from tedvae.inference.search.problem import Problem
from tedvae.inference.search.question import Question
from tedvae.inference.search.regression import Solution, working
from tedvae.inference.search.stages import Found
from tedvae.model.features import VERSIONS
from tedvae.model.hidden.measurement import AFFECTING, SITES
from tedvae.model.sites import Sites

# Prior scales in steps, by kind of feature: in the prognosis, and in an effect. Those that are
# learned have an exponential hyperprior with this mean. An effect has next to no squares: far out,
# where one arm is absent, they would run wild.
SCALES = torch.tensor([[2.0, 2.0, 0.25, 0.25, 0.5], [0.5, 0.1, 0.001, 0.1, 0.25]])
LEARNED = torch.tensor([[0, 0, 1, 1, 0], [1, 1, 0, 1, 1]], dtype=torch.bool)
CLEAR, MOST_PAIRS = 4.0, 6  # standard errors that the product of a factor and an input needs


def _scales(kinds: Tensor, outputs: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each weight: its prior scale, whether that is learned, and the code of its group."""
    side = torch.arange(outputs).clamp_max(1)[:, None]
    codes = torch.arange(outputs)[:, None] * len(placing.KINDS) + kinds
    return SCALES[side, kinds].flatten(), LEARNED[side, kinds].flatten(), codes.flatten()


def survey(measured: Measured, question: Question) -> tuple[Measured, Tensor]:
    """Settle the features, by a plain regression on their expectations given x.

    Also gives their part of each outcome, or zeros under a link function.
    """
    rows, draws = question.rows, measured.draws
    weights, inputs = measured.log_weights().exp(), question.inputs(rows.x)
    root = (rows.weight * rows.complete).sqrt()
    y = rows.y.nan_to_num() - rows.y.nanmean()
    size = float((y * root).norm() / root.norm()) + 1e-9
    basis = question.treatment.basis(rows.t.nan_to_num())
    coding = (question.coding @ basis.T)[: 1 + question.treatment.effects]

    def regress(pairs: Tensor) -> tuple[Measured, Tensor, Tensor]:
        fitted = measured.with_curves(rows, pairs)
        curves, features = fitted.hidden.measurement.curves, fitted.draws.features
        scale = _scales(placing.feature_kinds(curves), len(coding))[0]
        own = (coding[:, None] * torch.einsum("nfl,nl->fn", features, weights)).flatten(0, 1)
        design = torch.cat([own * scale[:, None], coding, inputs * 0.3])
        gram, pull = normal_equations(design * root, y / size * root)
        solution = torch.linalg.solve(gram + torch.eye(len(gram)), pull).float() * size
        return fitted, solution[: len(own)] @ design[: len(own)], (y - solution @ design) * root**2

    fitted, offset, residual = regress(measured.hidden.measurement.curves.pairs)
    own = torch.einsum("nkl,nl->kn", draws.factors, weights) - draws.indexes.T
    parts, centred = own[:, None] * coding * residual, inputs - inputs.mean(1, keepdim=True)
    clearness = (
        (parts @ centred.T).abs() / (parts.square() @ centred.T.square() + 1e-12).sqrt()
    ).amax(1)
    best, at = clearness.flatten().topk(min(MOST_PAIRS, clearness.numel()))
    if (best > CLEAR).any():
        factor, source = torch.unravel_index(at[best > CLEAR], clearness.shape)
        fitted, offset, _ = regress(torch.stack([factor, VERSIONS * source]))
    return fitted, offset * (question.likelihood.units == "standardised")


def linearise(
    measured: Measured,
    question: Question,
    found: Found,
    outputs: list[Tensor],
    offset: Tensor,
    times: float,
) -> tuple[Measured, Tangent]:
    """Gauss-Newton steps on the outcome's mean given x and t, with the scales learned on the way.

    The search saw the outcome less `offset`. `outputs` are the treatment's, by the covariates.
    """
    (problem, _, solution), structure = found.outcome, found.structure
    used, hidden, count = problem.rows, measured.hidden, 1 + question.treatment.effects
    scale, learned, codes = _scales(placing.feature_kinds(hidden.measurement.curves), count)
    expected = scale = scale * problem.unit
    others = [problem.versions[structure.leaks], problem.coding[1:]]
    design = torch.cat(
        [weight_columns(structure.outcome, problem), 2 * problem.unit * torch.cat(others)]
    )
    known = {name: measured.mode.values[name] for name in SITES if name in measured.mode.values}
    # The last value moves each row's own location, which a link function flattens.
    values = known | {AFFECTING: torch.zeros(len(scale)), "own": torch.zeros(1)}
    centre = torch.cat(list(values.values()))[:-1]
    known_root = upper_inverse(torch.linalg.cholesky(measured.mode.precision).T).float()
    constant, own = solution.offset(problem), solution.location
    squares = working(problem, solution)[0].square().sum()

    doubt = torch.zeros(len(used))

    def location(sites: Sites, rows: slice) -> Tensor:
        belief = measured.belief(sites, used[rows])
        assigned = belief.treatment(question.treatment.likelihood, [o[used[rows]] for o in outputs])
        belief, start = belief.given(assigned, problem.t[rows]), own[rows] + sites["own"][..., 0]
        doubt[rows] = belief.doubt(list(problem.coding[:, rows]))
        return belief.location(question.likelihood, start, list(problem.coding[:, rows]))

    for _ in range(12):
        at, slopes = row_slopes(location, values, len(used))
        flat, slopes, flatten = torch.cat(list(values.values()))[:-1], slopes[:, :-1], slopes[:, -1]
        now = replace(solution, location=at - offset[used])
        weighed = problem if question.likelihood.noise is None else _with_doubt(problem, now, doubt)
        misfit = (
            float(working(weighed, now)[0].square().sum() / squares) if problem.dispersed else 1
        )
        target, gain = least_squares(weighed, replace(now, dispersion=solution.dispersion * misfit))
        target += gain * (
            flatten * (own - constant) + slopes @ (flat - centre) - now.location + constant
        )

        root = torch.block_diag(known_root, scale.diag())
        columns = torch.cat([design * flatten, (slopes @ root).T]) * gain * times**0.5
        gram, pull = normal_equations(columns, target * times**0.5)
        covariance = torch.cholesky_inverse(torch.linalg.cholesky(gram + torch.eye(len(gram))))
        mean, last = covariance @ pull, slice(len(gram) - len(scale), None)
        change = _rescaling(mean[last], covariance[last, last], expected / scale, learned, codes)
        scale = scale * change

        weights, standard = mean.float().split([len(design), len(root)])
        step, before = centre + root @ standard - flat, own
        moved = flatten * (constant + weights @ design - own) + slopes @ step
        pace = min(1, 2 / float(moved.abs().quantile(0.99) + 1e-9)) if not problem.linear else 1
        own = before + pace * (constant + weights @ design - before)
        values = dict(as_sites(torch.cat([flat + pace * step, torch.zeros(1)]), values))
        if (moved * gain).norm() * times**0.5 < 1 and change.log().abs().max() < 0.2:
            break

    prior = torch.stack([torch.zeros_like(scale), scale])
    measured = measured.changed(priors=hidden.measurement.priors | {AFFECTING: prior})
    root = torch.block_diag(known_root, scale.diag())
    flatten = flatten.clamp_min(1e-6)
    return measured, Tangent(target, gain * flatten, (slopes @ root).T / flatten, centre, root)


def _with_doubt(problem: Problem, solution: Solution, doubt: Tensor) -> Problem:
    """The rows' variances are their `doubt` plus the share of the search's that fits best."""
    before = solution.dispersion * problem.noise**2
    variances = torch.logspace(-2, 0.3, 40)[:, None] * before + doubt
    misfit = (
        (problem.response - solution.location).square() / variances + variances.log()
    ) @ problem.weight
    return replace(problem, noise=(variances[misfit.argmin()] / solution.dispersion).sqrt())


def _rescaling(
    mean: Tensor, covariance: Tensor, expected: Tensor, learned: Tensor, codes: Tensor
) -> Tensor:
    """For standardised weights with this posterior: each group's root mean square scale.

    Its most probable scale is often zero, which would deny that a curve can be there at all.
    """
    change = torch.ones(len(mean))
    for code in codes[learned].unique():
        own = (codes == code).nonzero()[:, 0]
        precision = covariance[own][:, own].inverse()
        information, axes = torch.linalg.eigh(precision - torch.eye(len(own)))
        pull, typical = axes.T @ precision @ mean[own], float(expected[own[0]])
        scale = typical * torch.logspace(-3, 1.5, 60, dtype=torch.float64)
        ratio = 1 + scale[:, None] ** 2 * information.clamp_min(0)
        evidence = ((scale[:, None] * pull) ** 2 / ratio - ratio.log()).sum(1) / 2
        chance = (evidence - scale / typical + scale.log()).softmax(0)
        change[own] = float(chance @ scale**2) ** 0.5
    return change
