"""The gradient of least squares in more than working precision, for iterative refinement.

Each factor of a product is split into a head of few bits and a tail. Products of heads are exact
in any order of summation, so an ordinary matrix product computes them (Ozaki, Ogita, Oishi and
Rump, 2012), and rounding only touches the far smaller terms with a tail.
"""

import math
from collections.abc import Callable

import numpy as np

from jaxreg.arrays import Array, namespace, positive_or


def precise_gradient(X: Array, y: Array, weights: Array | None) -> Callable[[Array], Array]:
    """The gradient of the mean loss in coef (targets, features), for y (targets, rows)."""
    bits = max(0, np.finfo(X.dtype).nmant - math.ceil(math.log2(max(X.shape)))) // 2
    unit = _power_of_two_above(abs(X).max(axis=0))
    X = X / unit
    X_head = _head(X, 1.0, bits)
    X_tail = X - X_head

    def product(rows: Array, small: Array, transpose: bool) -> tuple[Array, Array]:
        """`(rows + small) @ X` as an exact part and a small rest."""
        head = _head(rows, _power_of_two_above(abs(rows).max(axis=1, keepdims=True)), bits)
        matrix_head, matrix_tail = (X_head.T, X_tail.T) if transpose else (X_head, X_tail)
        return head @ matrix_head, (rows - head + small) @ matrix_head + (
            rows + small
        ) @ matrix_tail

    def gradient(coef: Array) -> Array:
        exact, rest = product(coef * unit, 0.0, transpose=True)
        errors, lost = _two_sum(exact, -y)
        errors, lost = _two_sum(errors, rest + lost)
        if weights is not None:
            errors, lost = errors * weights, lost * weights
        exact, rest = product(errors, lost, transpose=False)
        return (exact + rest) * unit / (len(X) if weights is None else 1)

    return gradient


def _power_of_two_above(values: Array) -> Array:
    values = positive_or(values, 1)
    return values / namespace(values).frexp(values)[0]


def _head(values: Array, bound: Array, bits: int) -> Array:
    spacing = bound * 2.0**-bits
    return namespace(values).rint(values / spacing) * spacing


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)
