"""The search's shortcuts give what the plain matrix operations give."""

import pytest
import torch

from tedvae.inference.search import algebra


@pytest.mark.parametrize("size", [1, 5, algebra.BLOCK, 2 * algebra.BLOCK + 7])
def test_blocked_products_and_inverses(size):
    rows = torch.randn(size, 2 * size, generator=torch.Generator().manual_seed(size)).double()
    torch.testing.assert_close(algebra.inner_products(rows), rows @ rows.T)
    upper = torch.linalg.cholesky(rows @ rows.T).T
    torch.testing.assert_close(algebra.upper_inverse(upper), torch.linalg.inv(upper))


def test_rounding_does_not_grow_with_the_rows():
    rows = torch.linspace(0.1, 0.9, 50)[:, None].expand(50, 400_000).contiguous()
    exact = 400_000 * rows[:, :1].double() @ rows[:, :1].double().T
    torch.testing.assert_close(algebra.inner_products(rows), exact, rtol=1e-5, atol=0)
