"""Matrix work in blocks, which saves memory, and the half that symmetry or zeros make needless."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

BLOCK = 192
SUMMED = 1024
ROWS = 9 * SUMMED


def _blocks(size: int) -> list[tuple[int, int]]:
    return list(pairwise([*range(0, size, BLOCK), size]))


def row_blocks(count: int) -> list[slice]:
    """Of a table's rows, which are the columns of the matrices here."""
    return [slice(first, first + ROWS) for first in range(0, count, ROWS)]


def by_columns(function: Callable[..., Tensor], *matrices: Tensor) -> Tensor:
    """`function(*matrices)`, if it treats each column alone, without its large temporary values."""
    pieces = zip(*(matrix.split(ROWS, 1) for matrix in matrices), strict=True)
    first, count = function(*next(pieces)), matrices[0].shape[1]
    if first.shape[1] == count:
        return first
    result = first.new_empty(len(first), count)
    places = iter(result.split(first.shape[1], 1))
    next(places).copy_(first)
    for place, piece in zip(places, pieces, strict=True):
        place.copy_(function(*piece))
    return result


def cross_products(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`, in double precision. Single precision sums only a few columns at a time,
    since over many its rounding would outweigh a prior."""
    products = left.new_zeros(len(left), len(right), dtype=torch.double)
    for one, other in zip(left.split(SUMMED, 1), right.split(SUMMED, 1), strict=True):
        products += one @ other.T
    return products


def inner_products(rows: Tensor) -> Tensor:
    """`cross_products(rows, rows)`."""
    products = rows.new_empty(len(rows), len(rows), dtype=torch.double)
    for first, end in _blocks(len(rows)):
        products[first:end, :end] = strip = cross_products(rows[first:end], rows[:end])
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
