"""Each row's predicted outcomes and chances of the arms, out of fold for training rows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tedvae.data.study import Study
from tedvae.effects import leave_out, nuisance
from tedvae.effects.readings import in_model_units, readings
from tedvae.effects.rows import outcome_range
from tedvae.effects.sampling import assigned_whole
from tedvae.state import Fit
from tedvae.treatments import balance

KEPT_CELLS = 2**24  # of the draws, which later averages reuse
LEAST_KEPT_DRAWS = 16


class Outcomes(NamedTuple):
    mean: np.ndarray  # (arms, rows), in the user's units
    deviations: Tensor  # (arms, some draws, rows): centred draws, in the model's units
    pull: np.ndarray | float = 0.0  # like `mean`: how far each unit had moved its own, left in


class Chances(NamedTuple):
    """Each is (arms, rows)."""

    held_out: np.ndarray
    fitted: np.ndarray  # to sort rows by: where chances hardly differ, `held_out` sorts by arm


def sources(fit: Fit, study: Study) -> np.ndarray:
    """Each row's position among the training rows, or -1."""
    own = study is fit.training or study.source is None
    return np.arange(len(study.index)) if own else np.asarray(study.source)


def assignment(fit: Fit, study: Study) -> Tensor:
    """(arms, rows): whether the row was given the arm."""
    return study.rows.t == torch.arange(len(fit.schema.arms))[:, None]


def _kept(fit: Fit, name: str, compute: Callable[[], Any]) -> Any:
    if name not in fit.posterior.kept:
        fit.posterior.kept[name] = compute()
    return fit.posterior.kept[name]


def outcomes(fit: Fit, study: Study) -> Outcomes:
    if study is fit.training:
        return _kept(fit, "outcomes", lambda: _training_outcomes(fit))
    source = sources(fit, study)
    seen, arms, draws = source >= 0, len(fit.schema.arms), _kept_draws(fit, len(source))
    trained = outcomes(fit, fit.study) if seen.any() else None
    draws = min(draws, trained.deviations.shape[1]) if trained else draws
    mean, deviations = (
        np.empty((arms, len(source))),
        torch.empty(arms, draws, len(source), dtype=torch.float32),
    )
    if trained:
        mean[:, seen] = trained.mean[:, source[seen]]
        deviations[..., torch.from_numpy(seen)] = trained.deviations[:, :draws, source[seen]]
    new = np.flatnonzero(~seen)
    for chunk in _outcome_draws(fit, study.rows.x[new]) if len(new) else ():
        rows, new = np.split(new, [chunk.shape[-1]])
        centre = chunk.mean(1)
        mean[:, rows] = fit.schema.outcome.to_user(centre.double().numpy())
        deviations[..., rows] = chunk[:, :draws] - centre[:, None]
    pull = np.asarray(trained.pull)[:, source] * seen if trained else 0.0
    return Outcomes(mean, deviations, pull)


def _kept_draws(fit: Fit, rows: int) -> int:
    fitting = KEPT_CELLS // (len(fit.schema.arms) * max(rows, 1))
    return min(fit.posterior.size, max(fitting, LEAST_KEPT_DRAWS))


def _outcome_draws(
    fit: Fit, x: Tensor, causal: bool = False, own: Tensor | None = None
) -> Iterator[Tensor]:
    arms = torch.arange(len(fit.schema.arms)).float()[:, None]
    return fit.posterior.outcomes(x, arms, causal, own)


def bias(fit: Fit, study: Study, draws: int, own: Tensor | None = None) -> Outcomes | None:
    """What hidden factors and the user's biases add to `outcomes`, which rows are seen to have.

    Rows that got the treatments `own` differ in their hidden factors from others like them.
    """
    if not fit.model.confounded:
        return None
    x = study.rows.x
    pairs = zip(_outcome_draws(fit, x), _outcome_draws(fit, x, True, own), strict=True)
    parts = [(part.mean(1), part[:, :draws]) for part in (seen - caused for seen, caused in pairs)]
    mean, some = (torch.cat(part, -1) for part in zip(*parts, strict=True))
    return Outcomes(mean.double().numpy() * fit.schema.outcome.scale, some - mean[:, None])


def missed(fit: Fit, study: Study, own: bool) -> np.ndarray:
    """(2, arms, rows): what the site "missed_confounding" adds to `outcomes`, unless `bias` holds
    it: the mean, and one standard deviation, by which all rows are off together.
    With `own`, it is against what each row would have had, whose own arm tells of what was missed.

    This is its prior. No row informs it, and a prior on the effect acts on the scores later.
    """
    structure, arms = fit.blueprint.structure, torch.arange(len(fit.schema.arms)).float()
    if structure is None or fit.model.confounded or not structure.missed.numel():
        return np.zeros((2, len(arms), 1))
    mean, sd = structure.missed
    by_arm = torch.stack([mean, sd.copysign(mean)]) @ fit.blueprint.coding[1:]
    slopes = fit.draw(1, num_samples=1).slopes(study.rows.x, arms[:, None])
    shifts = (
        by_arm[..., None] - own * by_arm[:, None] @ assignment(fit, study).to(by_arm)
    ) * slopes
    return shifts.double().numpy() * fit.schema.outcome.scale


def _training_outcomes(fit: Fit) -> Outcomes:
    """A cluster that was assigned whole is left out whole.

    One that holds several arms stays in: its other rows are what adjusts for it.
    """
    rows, outcome = fit.study.rows, fit.schema.outcome
    if (variance := readings(fit, fit.study).variance) is None:
        noise = fit.draw(1, num_samples=1).noise_variance(rows).clamp_min(1e-9)
    else:
        noise = torch.from_numpy(variance / outcome.scale**2).float().nan_to_num(1).clamp_min(1e-30)
    y, draws = in_model_units(fit, fit.study), _kept_draws(fit, len(rows.x))
    mean, deviations = without_own(
        fit, lambda order: _outcome_draws(fit, rows.x[order]), y, noise, draws
    )
    fitted, held_out = outcome.to_user(mean.double().numpy()).clip(*outcome_range(fit))
    return Outcomes(held_out, deviations, fitted - held_out)


def without_own(
    fit: Fit,
    predict: Callable[[np.ndarray], Iterable[Tensor]],
    y: Tensor,
    noise: Tensor,
    draws: int,
) -> tuple[Tensor, Tensor]:
    """The training rows' means with and without their own `y`, whose variance is `noise`; and some
    centred draws. `predict` gives (arms, draws, rows) in chunks, for the rows in a given order."""
    rows, count, clusters = fit.study.rows, len(fit.study.index), assigned_whole(fit.study)
    order, sizes = leave_out.arrange(np.arange(count) if clusters is None else clusters)
    weight = rows.weight * rows.complete * fit.row_weight * balance(fit.schema.kind, rows.x, rows.t)
    precision, y = (weight / noise)[order], y.nan_to_num()[order]
    assigned = assignment(fit, fit.study)
    mean, deviations = (
        torch.empty(2, len(assigned), count, dtype=torch.float32),
        torch.empty(len(assigned), draws, count, dtype=torch.float32),
    )
    for own, without, centred in leave_out.held_out(
        predict(order),
        assigned[:, order],
        sizes,
        lambda some, own: (y[some] - own, precision[some]),
    ):
        places, order = np.split(order, [without.shape[-1]])
        mean[..., places], deviations[..., places] = torch.stack([own, without]), centred[:, :draws]
    return mean, deviations


def propensities(fit: Fit, study: Study, without: Collection[Any] = ()) -> Chances:
    """Each arm's chance given the covariates, apart from those named in `without`.

    The design may fix it. The model gives it for rows, from all covariates. Otherwise a regression
    does.
    """
    if known := fit.schema.kind.known:
        chances = known(study.rows.x).T.double().numpy()
        return Chances(chances, chances)
    source = sources(fit, study)
    if study is fit.training:
        return _kept(fit, f"chances without {without}", lambda: _chances(fit, study, without))
    if (source >= 0).all():
        return Chances(*(part[:, source] for part in propensities(fit, fit.study, without)))
    return _chances(fit, study, without)


def _chances(fit: Fit, study: Study, without: Collection[Any]) -> Chances:
    assigned, clusters = assignment(fit, study), assigned_whole(study)
    # Where most clusters are single rows, as with a few repeats, the model reads them better.
    if not without and (clusters is None or np.median(np.bincount(clusters)[clusters]) == 1):
        return _model_chances(fit, study, assigned)
    weight = study.rows.population.double().numpy()
    chances = np.stack(
        [
            nuisance.chance(fit, study.rows.x, event, weight, without=without, clusters=clusters)
            for event in assigned.numpy()[int(len(assigned) == 2) :]
        ]
    )
    chances = _normalised(np.concatenate([1 - chances, chances]) if len(chances) == 1 else chances)
    return Chances(chances, chances)


def _model_chances(fit: Fit, study: Study, assigned: Tensor) -> Chances:
    source = torch.from_numpy(sources(fit, study))
    weight = torch.zeros(len(source), dtype=torch.float32)
    if (source >= 0).any():
        worth = fit.row_weight * fit.model.treatment_worth
        weight = fit.study.rows.population[source] * worth * (source >= 0)

    def observe(rows: slice, own: Tensor) -> tuple[Tensor, Tensor]:
        own = own.clamp(1e-6, 1 - 1e-6)
        return 1 - own, weight[rows] / (own * (1 - own))

    # A mean and a variance need fewer draws than an interval does.
    posterior = fit.draw(max(fit.settings.num_draws // 4, 2), num_samples=1)
    chunks = posterior.treatment(study.rows.x, _arm_chances)
    parts = leave_out.held_out(chunks, assigned, np.ones(len(source), int), observe)
    fitted, held_out = torch.cat([torch.stack(part[:2]) for part in parts], -1).double().numpy()
    return Chances(_normalised(np.maximum(held_out, fitted / 3)), fitted)  # the shift is linear


def _normalised(chances: np.ndarray) -> np.ndarray:
    chances = chances.clip(1e-9)
    return chances / chances.sum(0)


def _arm_chances(distribution: Any) -> Tensor:
    chances = distribution.probs
    if chances.dim() > len(distribution.batch_shape):
        return chances
    return torch.stack([1 - chances, chances], -1)


def response_chances(fit: Fit, study: Study) -> np.ndarray:
    """Each row's chance that its outcome is observed, given its covariates and its own arm."""
    rows = study.rows
    chances, weight = np.ones(len(rows.x)), rows.weight.double().numpy()
    for members in assignment(fit, study).numpy():
        observed = rows.complete.numpy()[members]
        if not observed.all() and weight[members].any():
            chances[members] = nuisance.chance(fit, rows.x[members], observed, weight[members])
    return chances.clip(1e-9)
