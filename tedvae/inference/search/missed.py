"""The confounding that may be left by the part of the prognosis that the search did not find.

A function that takes L nats to single out is learned from n rows with a squared error of the order
of L / n times the noise's variance (Barron and Cover 1991). What is missed may follow the treatment
as the curved part that was found does. Slopes and levels play no part: the treatment's regression
has them too, so the guards make up for their errors.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tedvae.inference.search.regression import Solved, working
from tedvae.inference.search.smooth import SMOOTH
from tedvae.inference.search.term_prior import TermPrior

ERROR_PER_NAT = 4.0  # set by the coverage of average effects in simulations


def missed_confounding(solved: Solved, inputs: int) -> Tensor:
    """(outputs,): one standard deviation of the bias in each. All are off together.

    The first `inputs` sources are the covariates' own.
    """
    problem, dictionary, solution = solved
    precision, rows = working(problem, solution)[1].square(), problem.weight.sum()
    unlearned = -torch.expm1(-ERROR_PER_NAT * _nats(solved) / rows)
    missed = unlearned * solution.dispersion * rows / precision.sum()

    share, found = precision / precision.sum(), _curved_prognosis(solved)
    lines = problem.sources[[source for source in dictionary.curved if source < inputs]]
    design = torch.cat([problem.coding, lines]).double()
    gram = (design * share) @ design.T + 1e-6 * torch.eye(len(design))
    slopes = torch.linalg.solve(gram, design @ (share * found).double()).float()
    level, by_treatment, by_line = slopes.split([1, len(problem.coding) - 1, len(lines)])
    curved = (found - level - by_line @ lines).square() @ share
    return pad(by_treatment, (1, 0)) * missed / (missed + curved + 1e-12)


def _nats(solved: Solved) -> float:
    """The prior cost of a chain's terms, and one for each direction of the smooth prognosis that
    the rows have determined."""
    _, dictionary, solution = solved
    prior = TermPrior(dictionary, solution.chains)
    of_terms = -prior.fresh(prior.current).clip(max=0).sum() / len(prior.chains)
    root = solution.roots[SMOOTH[0]]
    return float(of_terms + len(root) - root.square().sum() / solution.priors[SMOOTH[0]].sum())


def _curved_prognosis(solved: Solved) -> Tensor:
    """Without the levels, the families of slopes and the guards."""
    problem, dictionary, solution = solved
    terms, _, mean = solution.chosen
    weights = mean.float() * problem.contrasts[[term.contrast for term in terms], 0]
    total = weights @ dictionary.terms(term.units for term in terms)(problem.versions)
    for name, family in solution.families.items():
        if family.outputs[0] == 0 and not name.startswith(("slopes", "category", "guards")):
            total += solution.means[name][0].float() @ family.values
    return total
