"""The start's shortcuts give what the plain matrix operations give."""

import pytest
import torch

from tedvae.inference.search import algebra
from tedvae.inference.search.posterior import Posterior


@pytest.mark.parametrize("size", [1, 5, algebra.BLOCK, 2 * algebra.BLOCK + 7])
def test_blocked_products_and_inverses(size):
    rows = torch.randn(size, 2 * size, generator=torch.Generator().manual_seed(size)).double()
    torch.testing.assert_close(algebra.inner_products(rows), rows @ rows.T)
    upper = torch.linalg.cholesky(rows @ rows.T).T
    torch.testing.assert_close(algebra.upper_inverse(upper), torch.linalg.inv(upper))


@pytest.mark.parametrize("arms", [1, 3])
def test_the_posterior_integrates_out_the_families(arms):
    generator, products = torch.Generator().manual_seed(arms), 4
    design = torch.randn(arms * products + 3, 30, generator=generator).double()
    root = torch.randn(products, arms, arms, generator=generator).double().tril()
    wide, rest = design[:-3].view(arms, products, -1), design[-3:]
    wide = torch.einsum("pab,apn->bpn", root, wide).flatten(0, 1)
    posterior = Posterior(design @ design.T, root)
    covariance = torch.linalg.inv(wide @ wide.T + torch.eye(len(wide)))
    torch.testing.assert_close(posterior.shared @ posterior.shared.T, covariance)
    left = rest @ torch.linalg.solve(wide.T @ wide + torch.eye(30), rest.T)
    torch.testing.assert_close(torch.as_tensor(posterior.gram), left)
