"""Matrix work that torch does in full, though symmetry or zeros make half of it needless."""

from itertools import pairwise

import torch
from torch import Tensor

BLOCK = 192


def _blocks(size: int) -> list[tuple[int, int]]:
    return list(pairwise([*range(0, size, BLOCK), size]))


def inner_products(rows: Tensor) -> Tensor:
    """`rows @ rows.T`."""
    products = rows.new_empty(len(rows), len(rows))
    for first, end in _blocks(len(rows)):
        products[first:end, :end] = strip = rows[first:end] @ rows[:end].T
        products[:first, first:end] = strip[:, :first].T
    return products


def upper_inverse(upper: Tensor) -> Tensor:
    """The inverse of an upper triangular matrix."""
    inverse = torch.zeros_like(upper)
    for first, end in _blocks(len(upper)):
        identity = torch.eye(end - first, dtype=upper.dtype)
        corner = torch.linalg.solve_triangular(upper[first:end, first:end], identity, upper=True)
        inverse[first:end, first:end] = corner
        column = upper[:first, first:end] @ corner
        for top, bottom in _blocks(first):
            inverse[top:bottom, first:end] = -inverse[top:bottom, top:first] @ column[top:]
    return inverse
