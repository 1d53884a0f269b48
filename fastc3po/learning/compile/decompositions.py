"""Operations of a small network, rewritten so that Inductor can fuse them with their neighbours."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

_THIN = 4  # A product over this few terms is cheaper than a pass over its result.
_TANH_DEPTH, _TANH_LIMIT = 11, 8.0  # Everywhere within 5e-7 of tanh.


def _addmm(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The library would first copy the bias into every row."""
    return left @ right + bias


def _mm(left: Tensor, right: Tensor) -> Tensor:
    if len(right) > _THIN:
        return NotImplemented
    first, *others = (left[:, term, None] * right[term] for term in range(len(right)))
    return sum(others, first)


def _sigmoid_(values: Tensor) -> Tensor:
    """By Lambert's tanh x = x / (1 + x² / (3 + x² / (5 + ...))), which needs no exponential."""
    above, below = Polynomial([0]), Polynomial([1])  # in x², from the innermost fraction out
    for odd in range(2 * _TANH_DEPTH + 1, 1, -2):
        above, below = Polynomial([0, 1]) * below, odd * below + above
    above, below = below / below.coef[0], (below + above) / below.coef[0]
    x = (values / 2).clamp(-_TANH_LIMIT, _TANH_LIMIT)
    return values.copy_(0.5 + 0.5 * x * _horner(above, x * x) / _horner(below, x * x))


def _horner(polynomial: Polynomial, points: Tensor) -> Any:
    *others, total = polynomial.coef.tolist()
    for coefficient in reversed(others):
        total = total * points + coefficient
    return total


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.addmm.default: _addmm,
    torch.ops.aten.mm.default: _mm,
    torch.ops.aten.sigmoid_.default: _sigmoid_,  # of a CPU's tanh
}
