"""Each stage of the search alone, against a known answer."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import expit

from tedvae import likelihoods
from tedvae.data.inputs import Inputs
from tedvae.data.rows import Rows
from tedvae.inference import gaussian
from tedvae.inference.search import algebra, assignment, families, roles, smooth
from tedvae.inference.search.dictionary import Dictionary, Term
from tedvae.inference.search.factors import find_sources, measurement_errors
from tedvae.inference.search.index import fit_index
from tedvae.inference.search.levels import fit_intercepts, levels_of
from tedvae.inference.search.links import find_links
from tedvae.inference.search.noise import find_noise
from tedvae.inference.search.outcome import survey_outcome
from tedvae.inference.search.question import Question
from tedvae.inference.search.regression import Solution, Solved, evidence
from tedvae.inference.search.rounds import DRAW, SOLVE, Round, improve, next_chains
from tedvae.inference.search.selection import Selection
from tedvae.inference.search.summaries import summarise
from tedvae.inference.search.term_prior import TermPrior
from tedvae.isolation import isolated
from tedvae.model.features import VERSIONS, versions
from tedvae.treatments import Arms, Dose


@pytest.fixture(autouse=True)
def alone():
    with isolated():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ask(x, t, y, repeating=()):
    rows = Rows(*(torch.tensor(np.asarray(v), dtype=torch.float32) for v in (x, t, y, 1 + 0 * y)))
    count, arms = x.shape[1], Arms(2)
    inputs = Inputs.learn(rows.x, [0] * count, [False] * count)
    coding = arms.coding(rows.t, rows.weight / len(x))
    kinds = likelihoods.Normal(), list(repeating), torch.full((count,), -1)
    return Question(inputs, rows, rows, None, arms, coding, 1.0, *kinds)


def outcome_problem(x, t, y):
    question = ask(x, t, y)
    return question.of_outcome(versions(question.inputs(question.rows.x)))


def test_the_term_sampler_agrees_with_exact_enumeration(rng):
    design = rng.normal(size=(5, 30))
    design[1] += design[0]
    response = 0.35 * design[0] + 0.3 * design[3] + rng.normal(size=30)
    gram = np.cov(np.vstack([design, response]), bias=True) * 30
    log_odds = np.log([0.3, 0.3, 0.2, 0.4, 0.1])

    def log_posterior(chosen):
        precision, fit = gram[np.ix_(chosen, chosen)] + np.eye(len(chosen)), gram[chosen, -1]
        integrated = fit @ np.linalg.solve(precision, fit) - np.linalg.slogdet(precision)[1]
        return integrated / 2 + log_odds[chosen].sum()

    sets = np.array(list(product([0, 1], repeat=5)))
    mass = np.exp([log_posterior(np.flatnonzero(one)) for one in sets])
    chain, seen = Selection(gram, log_odds, np.zeros((5, 5)), []), np.zeros(5)
    for _ in range(6000):
        chain.sweep(rng)
        seen[chain.chosen] += 1
    np.testing.assert_allclose(seen / 6000, mass @ sets / mass.sum(), atol=0.025)
    chosen = chain.state().terms
    exact = np.linalg.solve(gram[np.ix_(chosen, chosen)] + np.eye(len(chosen)), gram[chosen, -1])
    np.testing.assert_allclose(chain.state().mean, exact, atol=1e-6)


@pytest.mark.parametrize(("size", "least", "most"), [(0, -1.5, 1), (0.6, 20, np.inf)])
def test_terms_speak_for_a_source_only_as_far_as_the_data_does(rng, size, least, most):
    """With two sources, the prior alone puts each of them in most chains."""
    x, t = rng.normal(size=(500, 2)), rng.integers(0, 2, 500)
    problem = outcome_problem(x, t, x[:, 0] + size * x[:, 0] * x[:, 1] + rng.normal(size=500))
    dictionary = Dictionary(problem, range(2))
    start = Solution.constant(problem, dictionary, 8)
    solution = improve(problem, dictionary, start, rng, [DRAW] * 4)
    assert least < next_chains(Solved(problem, dictionary, solution), rng).evidence(1) < most


def test_a_branch_pays_only_for_the_cuts_that_its_stem_lacks(rng):
    x, t = rng.normal(size=(200, 4)), rng.integers(0, 2, 200)
    problem = outcome_problem(x, t, rng.normal(size=200))
    dictionary = Dictionary(problem, range(4))
    a, b, c, d = (dictionary.find("step", [source])[10] for source in range(4))
    across = int(dictionary.opposite[b])
    sides = dictionary.terms([(b,), (across,)])(problem.versions)
    torch.testing.assert_close(sides.sum(0), torch.ones(200))

    prior, stem = TermPrior(dictionary, [[]]), Term((a, b), 0)
    terms = [Term((a, across, c), 0), Term((c, d), 0), Term((a, b, c), 1)]
    sibling, stranger, of_an_effect = prior.branching([stem], terms)[0]
    assert sibling == pytest.approx(np.exp(-prior.by_unit[[a, b]].sum()) / 4, rel=1e-3)
    assert stranger == of_an_effect == 0


def test_the_survey_learns_a_tree_of_five_levels(rng):
    x, t = rng.normal(size=(1500, 8)), rng.integers(0, 2, 1500)
    leaf = np.select([x[:, j] < -0.6 for j in range(5)], range(5), 5)  # each level splits one off
    mean = np.array([0.0, 0.4, -0.4, 0.3, -1.5, 0.9])[leaf]
    problem = outcome_problem(x, t, mean + 0.5 * rng.normal(size=1500))
    solution = survey_outcome(problem, 8, [], [], 4, rng).solution
    assert np.mean((solution.location.numpy() - mean) ** 2) < 0.03


def test_a_round_solves_the_ridge_regression_and_weighs_it_rightly(rng):
    x, t = rng.normal(size=(200, 3)), rng.integers(0, 2, 200)
    problem = outcome_problem(x, t, (0.4 * x[:, 0] + rng.uniform(-1, 1, 200)))
    dictionary = Dictionary(problem, range(3))
    slopes = families.Family.of(problem, dictionary.slopes([0, 1, 2]), 0.1, [0])
    first = Solution.constant(problem, dictionary, 1)
    solution = improve(problem, dictionary, first.adding({"s": slopes}), rng, [Round(0)])

    def covariance(*parts):
        total = first.dispersion * torch.eye(200).double()
        for family in parts:
            columns = (problem.coding[family.outputs, None] * family.values).double()
            total += torch.einsum("afn,ab,bfm->nm", columns, family.covariance, columns)
        return total

    y, level = (problem.response - problem.centre).double(), first.families["intercept"]
    both, without = covariance(level, slopes), covariance(level)
    exact = slopes.covariance * (slopes.values.double() @ torch.linalg.solve(both, y))
    torch.testing.assert_close(solution.means["s"], exact, atol=1e-4, rtol=1e-3)
    density = [
        torch.distributions.MultivariateNormal(0 * y, c).log_prob(y) for c in (both, without)
    ]
    assert evidence(solution, "s") == pytest.approx(float(density[0] - density[1]), abs=0.1)


def test_a_familys_scale_is_learned(rng):
    x, t = rng.normal(size=(1500, 60)), rng.integers(0, 2, 1500)
    weights = rng.normal(0, 0.08, 60)
    problem = outcome_problem(x, t, x @ weights + 0.7 * rng.normal(size=1500))
    dictionary = Dictionary(problem, range(60))
    slopes = families.Family.of(problem, dictionary.slopes(range(60)), 1e-3, [0])
    first = Solution.constant(problem, dictionary, 1).adding({"s": slopes})
    solution = improve(problem, dictionary, first, rng, [SOLVE] * 6)
    assert solution.families["s"].variance.sqrt() == pytest.approx(weights.std(), rel=0.15)
    assert solution.dispersion == pytest.approx(0.49, rel=0.1)


def test_common_factors_and_their_errors(rng):
    z = rng.normal(size=(2, 1, 3000))
    proxies = (z + 0.5 * rng.normal(size=(2, 4, 3000))).reshape(8, -1) / 1.25**0.5
    values = torch.tensor(np.vstack([proxies, rng.normal(size=(2, 3000))])).float()
    sources = find_sources(values, torch.arange(10))
    assert sorted(own.nonzero()[:, 0].tolist() for own in sources.factors) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
    ]
    errors = measurement_errors(sources, sources(values.T, values))
    np.testing.assert_allclose(errors, [0] * 10 + [17**-0.5] * 2, atol=0.02)


def test_links_and_the_propensities_that_follow_from_them():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(2000, 4))
    t = rng.binomial(1, expit(x[:, 0] + x[:, 1]))
    question = ask(x, t, (x[:, 1] + np.abs(x[:, 2]) + t + rng.normal(size=2000)) / 2)
    sources, links, survey = find_links(question, 8, rng)
    assert [roles.ROLES[role] for role in roles.assign(links.total)] == [
        "instrument",
        "confounder",
        "risk",
        "none",
    ]
    read = question.versions(sources)
    treatment = assignment.fit_treatment(question, read, links, survey, rng)
    (own,), (whole,) = assignment.propensities(question, treatment, [0])
    for derived, truth in ((own, x[:, 1]), (whole, x[:, 0] + x[:, 1])):
        assert np.corrcoef(derived(question.rows.x, read)[0], expit(truth))[0, 1] > 0.97


def test_an_index_finds_its_direction(rng):
    x, t = rng.normal(size=(800, 6)), rng.integers(0, 2, 800)
    direction = np.array([0.8, 0.6, 0, 0, 0, 0])
    y = np.where(t, x @ direction, np.exp(x @ direction / 2)) + 0.2 * rng.normal(size=800)
    problem = outcome_problem(x, t, y)
    index, dispersion = fit_index(problem, [*range(6)], problem.response, torch.ones(800))
    np.testing.assert_allclose(index.direction.abs(), direction, atol=0.04)
    assert dispersion == pytest.approx(0.04, rel=0.2)


@pytest.mark.parametrize("shape", ["additive", "line", "pairs"])
def test_the_survey_takes_only_the_parts_that_the_data_needs(shape, rng):
    x, t = rng.normal(size=(700, 12)), rng.integers(0, 2, 700)
    y = {
        "additive": x[:, 0] + (x[:, 1] > 0),
        "line": np.exp(x.sum(1) / 5),
        "pairs": (x @ np.triu(rng.normal(size=(12, 12)), 1) * x).sum(1) / 8,
    }[shape]
    problem = outcome_problem(x, t, y + 0.3 * rng.normal(size=700))
    found = survey_outcome(problem, 12, [], [], 2, rng).solution.families
    assert {"line", "pairs"} & found.keys() == {shape} - {"additive"}


@pytest.mark.parametrize("seed", range(3))
def test_many_terms_that_mimic_an_index_do_not_oust_it(seed):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(700, 6)), rng.integers(0, 2, 700)
    index = x[:, :4].sum(1)
    y = np.where(t, index, np.exp(0.35 * index + 1)) + 0.3 * rng.normal(size=700)
    assert "line" in survey_outcome(outcome_problem(x, t, y), 6, [], [], 4, rng).solution.families


def test_blocks_of_rows_give_what_all_rows_at_once_do(rng, monkeypatch):
    x, t = rng.normal(size=(500, 4)), rng.integers(0, 2, 500)
    problem = outcome_problem(x, t, x[:, 0] * t + (x[:, 1] > 0) + rng.standard_t(3, 500))
    _, dictionary, surveyed = survey_outcome(problem, 4, [], [], 2, rng)

    def results():
        solution = improve(problem, dictionary, surveyed, rng, [SOLVE])
        regression = summarise(problem, dictionary, solution)
        return solution.location, regression.centre, regression.variation

    at_once = results()
    monkeypatch.setattr(algebra, "ROWS", 130)
    torch.testing.assert_close(results(), at_once, atol=1e-4, rtol=1e-3)


def test_length_scales_single_out_what_each_part_reads(rng):
    x, t = rng.normal(size=(500, 5)), rng.integers(0, 2, 500)
    y = np.sin(2 * x[:, 0]) + 2 * (t - 0.5) * np.cos(2 * x[:, 3]) + 0.2 * rng.normal(size=500)
    problem, first = outcome_problem(x, t, y), smooth.Kernels.first(VERSIONS * torch.arange(5))
    gain = torch.full((500,), 5.0)
    kernels = smooth.learn_kernels(problem, gain * problem.response, gain, first, 40, rng)
    sharpness = kernels.sharpness.exp()[..., 0]
    assert sharpness.argmax(1).tolist() == [0, 3]
    assert (sharpness.sort().values[:, -2] < sharpness.amax(1) / 5).all()
    part = smooth.smooth_families(problem, kernels, gain, rng)["smooth effect"].part
    assert part(problem.versions).square().sum(0).mean() == pytest.approx(1, abs=0.01)


def test_intercepts_of_levels_are_shrunk_by_their_own_spread(rng):
    level, effect = rng.integers(0, 300, 1500), rng.normal(0, 0.5, 300)
    y = effect[level] + rng.normal(size=1500)
    problem = outcome_problem(level[:, None], level % 2, y / y.std())
    found = fit_intercepts(
        problem, levels_of(problem.x, 0), torch.tensor(y).float(), torch.ones(1500)
    )
    assert found.scale == pytest.approx(0.5, rel=0.2) and found.evidence > 20
    error = found.levels.numbers.numpy() - effect[np.unique(level)]
    assert (error / found.sd.numpy()).std() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("slope", [0, 0.6])
def test_noise_is_found_to_vary_only_if_it_does(slope, rng):
    x, t = rng.normal(size=(1500, 3)), rng.integers(0, 2, 1500)
    problem = outcome_problem(x, t, np.exp(slope * x[:, 1]) * (1 + t) * rng.normal(size=1500) / 2)
    dictionary = Dictionary(problem, [])
    survey = Solved(problem, dictionary, Solution.constant(problem, dictionary, 1))
    found = find_noise(survey, [0, 1, 2], False, rng)
    assert (found is not None) == bool(slope)
    if found:
        assert np.corrcoef(found(problem.x, problem.versions)[0], x[:, 1])[0, 1] > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_a_few_loud_rows_are_noticed_though_terms_have_fitted_them(seed):
    rng = np.random.default_rng(1)
    x, t = rng.normal(size=(2000, 4)), rng.integers(0, 2, 2000)
    y = x[:, 0] + rng.normal(size=2000) * np.where(x[:, 1] > 2.3, 15, 1)
    rng = np.random.default_rng(seed)
    survey = survey_outcome(outcome_problem(x, t, y), 4, [], [], 4, rng)
    assert find_noise(survey, [0, 1, 2, 3], False, rng) is not None


@pytest.mark.parametrize("scale", [0.3, 1.0, 2.0])
def test_the_start_is_the_exact_posterior_at_every_scale(scale):
    design, target = torch.randn(7, 40), torch.randn(40)
    gram, pull = gaussian.normal_equations(design, target)
    start = gaussian.approximate(gram, pull, 3, torch.zeros(4), torch.ones(4))
    scaled = design * torch.tensor([scale] * 3 + [1] * 4)[:, None]
    exact = torch.linalg.solve(scaled @ scaled.T + torch.eye(7), scaled @ target)
    turned = scale * start.pull / (1 + scale**2 * start.precision)
    found = torch.cat([start.rotation @ turned, start.mean - scale * start.coupling @ turned])
    torch.testing.assert_close(found, exact, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_any_doses_get_a_basis_that_sums_to_one_and_a_centred_coding(seed):
    rng = np.random.default_rng(seed)
    doses = [rng.normal(size=300), rng.lognormal(0, 2, 300), rng.integers(0, 3, 300)][seed % 3]
    doses = doses * (rng.random(300) > 0.4 * (seed > 2))
    t = torch.tensor((doses - doses.mean()) / doses.std()).float()
    kind = Dose.learn(t.numpy())
    basis = kind.basis(t)
    assert basis.min() >= 0 and torch.allclose(basis.sum(1), torch.ones(300), atol=1e-5)
    coded = basis @ kind.coding(t, torch.full((300,), 1 / 300)).T
    torch.testing.assert_close(coded.mean(0), torch.eye(kind.size)[0], atol=2e-3, rtol=0)
