"""The table of scores, and their regression on a few columns."""

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from torch import Tensor

from tedvae.data.cells import DataError
from tedvae.data.study import Study
from tedvae.effects import flattery, overlap, ranking, wald
from tedvae.effects.averages import check_question
from tedvae.effects.scores import Scores
from tedvae.results import EffectTable, Estimate, critical_value, table_of, with_test
from tedvae.state import Fit


def score_table(fit: Fit, study: Study, pair: Tensor) -> pd.DataFrame:
    scores, (control, treated) = ranking.out_of_fold(fit, study, "scores"), pair.long().tolist()
    values = np.where(scores.assigned.any(0), scores.of_rows(scores.population()), np.nan)
    outcomes = scores.caused
    columns = {
        "score": values[treated] - values[control],
        "propensity": scores.propensity[treated],
        "rank": ranking.ranks(scores, control, treated),
        "score_control": values[control],
        "score_treated": values[treated],
        "outcome_control": outcomes[control],
        "outcome_treated": outcomes[treated],
        "weight": scores.weight,
    }
    if study.clusters is not None:
        columns["cluster"] = study.clusters.numpy()
    return pd.DataFrame(columns, study.index, copy=True)


def project(
    fit: Fit,
    study: Study,
    pair: Tensor,
    terms: pd.DataFrame,
    levels: dict[str, np.ndarray],
    target: str,
    level: float,
) -> EffectTable:
    """Least squares of the scores on `terms`. `levels` holds the rows of each category."""
    scores, (control, treated) = ranking.out_of_fold(fit, study, "projection"), pair.long().tolist()
    check_question(fit, study, target)
    _require_support(scores, levels, target, control, treated)
    population = scores.population(target, control, treated)
    used = population.share > 0
    effects = np.diff(scores.of_rows(population)[[control, treated]], axis=0)[0]
    clusters = None if study.clusters is None else study.clusters.numpy()[used]
    share, member = population.share[used], population.member[used]
    slopes, influence, freedom = regress(
        terms[used], share * effects[used], share * member, clusters
    )
    covariance = influence.T @ influence
    # The scores hold none of the doubt about a bias.
    doubt = (scores.missed[1, treated] - scores.missed[1, control]) * np.ones((1, len(used)))
    if scores.bias:
        draws = (scores.bias.deviations[treated] - scores.bias.deviations[control]).numpy()
        doubt = draws * fit.schema.outcome.scale / len(draws) ** 0.5
    design, root = np.column_stack([np.ones(len(share)), terms[used]]), np.sqrt(share * member)
    moves = np.linalg.lstsq(design * root[:, None], (doubt[:, used] * root).T)[0]
    covariance += moves @ moves.T
    sd = np.sqrt(covariance.diagonal())
    margin = critical_value(level, freedom) * sd
    lines = np.transpose([slopes, sd, slopes - margin, slopes + margin]).tolist()
    estimates = (Estimate(*line, freedom=freedom) for line in lines)  # type: ignore[misc]
    table = table_of(estimates, pd.Index(["intercept", *terms], name="term"))
    p_value = wald.p_value(slopes, covariance, np.eye(len(slopes))[1:], influence, len(influence))
    return with_test(table, "any slope is not zero", p_value, "there are too few rows or clusters")


def regress(
    terms: pd.DataFrame, pulls: np.ndarray, weight: np.ndarray, clusters: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """The intercept and slopes, how far they move without each unit, and the degrees of freedom.

    `pulls` are the responses times `weight`. The errors are those called HC3 and CRV3.
    """
    centre = weight @ terms.to_numpy(float) / weight.sum()
    centred = terms.to_numpy(float) - centre
    spread = np.sqrt(weight @ centred**2 / weight.sum()).clip(1e-9 * abs(centre) + 1e-100)
    design = np.column_stack([np.ones(len(terms)), centred / spread])
    pivots = abs(
        linalg.qr(design * np.sqrt(weight / weight.sum())[:, None], mode="r")[0].diagonal()
    )
    if len(design) <= design.shape[1]:
        raise DataError(f"{len(design):,} rows are too few for {terms.shape[1]:,} terms.")
    if pivots.min() < 1e-6:
        raise DataError(
            f"The term {terms.columns[(pivots < 1e-6).argmax() - 1]!r} is constant, or follows "
            "from the terms before it. Leave it out."
        )
    gram = design.T * weight @ design
    inverse = np.linalg.inv(gram)
    slopes = inverse @ (pulls @ design)
    gradients = design * (pulls - weight * (design @ slopes))[:, None]
    if clusters is None:
        leverage = weight * (design @ inverse * design).sum(1)
        moves, freedom = gradients @ inverse / (1 - leverage[:, None]), len(design) - len(slopes)
    else:
        codes = np.unique(clusters, return_inverse=True)[1]
        sums = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        own = np.stack([sums @ (design * (weight * column)[:, None]) for column in design.T], 1)
        others, freedom = gram - own, len(own) - 1
        if np.linalg.eigvalsh(others)[:, 0].min() < 1e-10 * weight.sum():
            raise DataError(
                "One cluster alone decides a term, so it has no cluster-robust error. Use "
                "ate(by=...) for the effects in single clusters, or pass cluster=False."
            )
        moves = np.linalg.solve(others, (sums @ gradients)[..., None])[..., 0]
        moves *= (freedom / len(own)) ** 0.5
    back = np.diag([1, *1 / spread])  # to the terms' own units
    back[0, 1:] = -centre / spread
    return back @ slopes, moves @ back.T, freedom


def _require_support(
    scores: Scores, levels: dict[str, np.ndarray], target: str, control: int, treated: int
) -> None:
    overlap.require(scores, target, control, treated)
    support = overlap.Overlap(scores, target, control, treated)
    for name, rows in levels.items():
        if lack := support.lack(rows):
            raise overlap.OverlapError(
                f"Overlap is too poor for the term {name!r}: {lack}. Merge that level with "
                "another, or leave the column out."
            )


def refuse_own(fit: Fit, study: Study, pair: Tensor, values: pd.Series) -> None:
    """Refuse a column that was made from the fit's predictions for these very rows."""
    few = values.nunique() <= flattery.MOST_LABELS or values.dtype.kind not in "iuf"
    labels = pd.factorize(values if few else pd.qcut(values, 4, duplicates="drop"))[0]
    if flattery.made_from_fit(fit, study, labels, pair):
        choice, call = f"The column {values.name!r} is made", "projection(columns, held_out)"
        flattery.require_held_out(fit, study, choice, call, "ranked_groups()")
