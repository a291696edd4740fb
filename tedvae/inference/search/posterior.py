"""The exact normal posterior of a linear regression, for each member's choice of terms."""

import numpy as np
import torch
from torch import Tensor

from tedvae.inference.search.algebra import inner_products, upper_inverse
from tedvae.inference.search.selection import Selection


class Posterior:
    """Weights are standardised: first the families' (basis-major), then one member's terms."""

    def __init__(self, gram: Tensor, root: Tensor):
        """`gram` is over the families' raw weights, the candidates and the response, in that order.

        The families are integrated out, which leaves `self.gram` for choosing among candidates.
        """
        products, arms, _ = root.shape
        size = products * arms

        def standardise(rows: Tensor) -> Tensor:
            rows = rows.contiguous().view(arms, products, -1)
            mixed = rows * root.diagonal(dim1=1, dim2=2).T[..., None]
            for arm in range(1, arms):  # `root` is lower triangular
                mixed[:arm].addcmul_(root[:, arm, :arm].T[..., None], rows[arm])
            return mixed.view(size, -1)

        top = standardise(gram[:size])
        precision = standardise(top[:, :size].T)
        precision.diagonal().add_(1)
        cholesky = torch.linalg.cholesky(precision.T)
        self.root, self.shared = root, upper_inverse(cholesky.T)
        self.whitened = torch.linalg.solve_triangular(cholesky, top[:, size:], upper=False)
        self.gram = (gram[size:, size:] - inner_products(self.whitened.T)).numpy()

    def condition(self, selections: list[Selection]) -> None:
        """Set `mean` and `own`, each member's part of the covariance's triangular root.

        Members with fewer terms are padded with weights that keep their prior.
        """
        size, width = len(self.shared), max(len(s.chosen) for s in selections)
        self.mean = self.shared.new_zeros(len(selections), size + width)
        self.own = self.shared.new_zeros(len(selections), size + width, width)
        self.own[:, size:] = torch.eye(width)
        used = [*sorted({term for s in selections for term in s.chosen}), len(self.gram) - 1]
        answers = self.shared @ self.whitened[:, used]  # the families' fit to each column
        for mean, own, selection in zip(self.mean, self.own, selections, strict=True):
            chosen, count = selection.chosen, len(selection.chosen)
            precision = torch.as_tensor(self.gram[np.ix_(chosen, chosen)]) + torch.eye(count)
            cholesky = torch.linalg.cholesky(precision)
            root = torch.linalg.solve_triangular(cholesky.T, torch.eye(count).double(), upper=True)
            weights = root @ (root.T @ torch.as_tensor(self.gram[chosen, -1]))
            overlap = answers[:, np.searchsorted(used, chosen)]
            mean[: size + count] = torch.cat([answers[:, -1] - overlap @ weights, weights])
            own[: size + count, :count] = torch.cat([-overlap @ root, root])

        # Averages over members, which the variances and the dispersion are learned from.
        products, arms, _ = self.root.shape
        own = self.own[:, :size].transpose(0, 1).flatten(1) / len(selections) ** 0.5
        wide, own = (p.reshape(arms, products, -1).transpose(0, 1) for p in (self.shared, own))
        self.covariance = wide @ wide.mT + own @ own.mT
        self.family_mean = self.mean[:, :size].view(-1, arms, products)
        self.freedom = 1 - self.covariance.diagonal(dim1=1, dim2=2)  # (products, basis)
        terms = width - self.own[:, size:].square().sum() / len(selections)
        self.total_freedom = float(self.freedom.sum() + terms)
        penalised = np.mean([selection.size[-1] for selection in selections])
        self.squared_error = float(penalised - self.mean.square().sum(1).mean())

    def family_weights(self) -> Tensor:
        """(basis, products): the families' raw weights, averaged over members."""
        return torch.einsum("fkl,lf->kf", self.root, self.family_mean.mean(0)).float()
