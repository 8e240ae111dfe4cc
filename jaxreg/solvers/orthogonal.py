"""Ridge and OLS by orthogonal factorizations: for any conditioning, any rank and any units.

The result is a basis of coefficient vectors whose fitted values are orthonormal and in which the
penalty is diagonal. Every alpha is then a shrinkage of each direction.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.arrays import Array, epsilon, linalg, namespace, positive_or, when
from jaxreg.design import Columns


class Directions(NamedTuple):
    """Those past the rank are all zero."""

    basis: Array  # (directions, features)
    fitted: Array  # (directions, rows): basis @ X.T
    roughness: Array  # (directions,): twice the penalty of each

    def solve(self, y: Array, alphas: Array) -> Array:
        return self._shrink(y @ self.fitted.T, alphas)

    def newton_step(self, gradient: Array, alphas: Array) -> Array:
        return self._shrink(gradient @ self.basis.T, alphas)

    def _shrink(self, amounts: Array, alphas: Array) -> Array:
        return (amounts / (1 + alphas[:, None, None] * self.roughness)) @ self.basis


class _Span(NamedTuple):
    """The SVD of X with its columns in units of their rounding error."""

    right: Array  # (features, directions)
    singular: Array  # inf past the rank
    fitted: Array
    unit: Array
    dependence: Array  # (features,): the squared length of each one's part in the null space

    @property
    def kept(self) -> Array:
        return namespace(self.singular).isfinite(self.singular)


def compress(columns: Columns) -> Columns:
    """The same problem, up to a constant, in no more rows than features."""
    reduced, features = columns.reduce_rows(), columns.X.shape[1]
    return Columns(reduced.X[:features], columns.spread, reduced.y[:, :features])


def least_norm_directions(
    columns: Columns, centre: Array, norm: Array
) -> tuple[Directions, Array, Array]:
    """For OLS, with the rank and the condition number.

    Of all solutions it picks the one of least `sum(norm * coef**2)`. `centre` is what was taken
    from each column.
    """
    xp = namespace(columns.X)
    span = _span(columns, centre)
    rank = span.kept.sum(dtype=xp.int32)

    def least_norm(right: Array) -> Array:
        # A feature that is part of no dependency has no say in the matter. Were its cost counted,
        # rounding errors in the others would pass for a cheap way to replace it.
        ease = 1 / xp.sqrt(positive_or(span.unit**2 * norm, xp.inf))
        leaks = 64 * epsilon(right) * right / span.singular
        involved = span.dependence > xp.vecdot(leaks, leaks)
        free_ride = positive_or((ease * involved).max(), 1) / positive_or(
            columns.spread * span.unit, 1
        )
        ease = xp.where(involved, ease, free_ride)
        orthonormal, triangle, order = _graded_qr(right * ease[:, None])
        triangle += xp.diag(~span.kept)
        lift = linalg(triangle).solve_triangular(triangle, orthonormal.T, check_finite=False)
        return lift[xp.argsort(order)].T * ease[:, None]

    right = when(rank < len(norm), least_norm, span.right)
    basis = right.T / span.singular[:, None] * span.unit
    directions = Directions(basis, span.fitted, xp.zeros_like(span.singular))
    return directions, rank, 1 / span.singular.min()


def ridge_directions(columns: Columns, centre: Array, ridge: Array) -> Directions:
    """For the penalty `sum(ridge * coef**2) / 2`. Features where `ridge` is 0 are fitted first."""
    xp = namespace(columns.X)
    X, is_free = columns.X, ridge == 0

    def fit_free(_: Directions) -> Directions:
        only_free = replace(columns, spread=columns.spread * is_free)
        return least_norm_directions(only_free, centre, xp.ones_like(ridge))[0]

    nothing = Directions(
        xp.zeros_like(X), xp.zeros((len(X), len(X)), X.dtype), xp.zeros_like(X[:, 0])
    )
    free = when(is_free.any(), fit_free, nothing)
    explained = free.fitted @ X
    rest = Columns(X - free.fitted.T @ explained, columns.spread * ~is_free, columns.y)
    span = _span(rest, centre)

    # With every feature at strength 1, the penalty is diagonal in the singular vectors.
    unit = (span.unit > 0) / xp.sqrt(positive_or(ridge, 1))
    orthonormal, triangle, order = _graded_qr((span.fitted @ rest.X * unit).T)
    left, singular, right = xp.linalg.svd(triangle.T)
    singular = positive_or(singular * span.kept, xp.inf)
    basis = right @ orthonormal.T * unit / singular[:, None]
    basis -= basis @ explained.T @ free.basis
    penalized = Directions(basis, left.T @ span.fitted[order], singular**-2)
    return Directions(*(xp.concatenate(parts) for parts in zip(free, penalized, strict=True)))


def compute_rank_cutoff(per_column: Array) -> float:
    """Return the singular value that rounding can cause, in columns of unit root mean square."""
    return 8 * epsilon(per_column) * len(per_column) ** 0.5


def _span(columns: Columns, centre: Array) -> _Span:
    # Rounding moved each column in proportion to its size before centring. In these units that
    # noise is the same for all, so one cutoff gives a rank that depends on no unit or row count.
    xp = namespace(columns.X)
    unit = (columns.spread > 0) / positive_or(xp.hypot(columns.spread, centre), 1)
    right, singular, fitted = xp.linalg.svd((columns.X * unit).T, full_matrices=False)
    kept = singular > compute_rank_cutoff(unit) + 64 * epsilon(singular) * singular[0]
    unseen = 1 - xp.vecdot(right, right) - 1e3 * epsilon(right)  # if there are fewer rows
    dependence = right**2 @ ~kept + xp.maximum(unseen, 0)
    singular = xp.where(kept, singular, xp.inf)
    return _Span(right * kept, singular, fitted * kept[:, None], unit, dependence)


def _graded_qr(matrix: Array) -> tuple[Array, Array, Array]:
    """Q, R and `order` with `Q @ R = matrix[:, order]`, accurate in rows of any size.

    That takes sorted rows and pivoted columns (Cox and Higham, 1998). Only a CPU pivots.
    """
    xp = namespace(matrix)
    rows = xp.argsort(-xp.abs(matrix).max(axis=1))

    def pivoted(matrix: Array) -> tuple[Array, ...]:
        return tuple(linalg(matrix).qr(matrix, mode="economic", pivoting=True, check_finite=False))

    def plain(matrix: Array) -> tuple[Array, ...]:
        return *xp.linalg.qr(matrix), xp.arange(matrix.shape[1], dtype=xp.int32)

    if xp is np:
        orthonormal, triangle, order = pivoted(matrix[rows])
    else:
        orthonormal, triangle, order = jax.lax.platform_dependent(
            matrix[rows], cpu=pivoted, default=plain
        )
    return orthonormal[xp.argsort(rows)], triangle, order
