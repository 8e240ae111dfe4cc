"""Columns that are dependent to within the rounding of the dtype that X came in.

In float32, shares that should sum to 1 miss it by 1e-7. A fit in float64 could explain y by that
error, with huge coefficients. So each such column is replaced by its regression on the others,
which changes it by no more than its rounding did, and every solver sees an exact dependency.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from jaxreg.arrays import Array
from jaxreg.design import Blocks, Source, Sparse
from jaxreg.linear.problem import Problem

_MAX_EXACT_RESIDUAL = 1e-6  # as a share of the column's rounding error


class _Substitution(NamedTuple):
    """The affine map of rows `X @ matrix + shift`, which leaves most columns as they are."""

    matrix: Any  # (features, features), sparse
    shift: Array  # (features,)

    def apply(self, X: Array) -> Array:
        return X @ self.matrix + self.shift

    def translate(self, origin: Array) -> "_Substitution":
        """Return the same map for rows to which `origin` has been added."""
        return self._replace(shift=self.shift + origin - origin @ self.matrix)


def restore_dependencies(problem: Problem, source: Source | None) -> Problem:
    """Return the problem with exact dependencies, if X is tall and on the host.

    A `source` is modified in place.
    """
    if problem.input_eps is None or not (problem.placement.on_host and problem.has_gram):
        return problem
    substitution = _find_substitution(problem)
    if substitution is None:
        return problem
    X, blocks = problem.X, problem.blocks
    if source is not None:
        origin = problem.x_origin
        source.set_transform(
            (substitution if origin is None else substitution.translate(origin)).apply
        )
    elif isinstance(X, Sparse):
        ones = scipy.sparse.csc_array(np.ones((len(X), 1)))
        shifts = ones @ scipy.sparse.csc_array(substitution.shift[None])
        X = problem.placement.cast_floats(Sparse.read(X.scipy @ substitution.matrix + shifts))
    else:
        X = problem.placement.cast(substitution.apply(X))
    if blocks is None:
        return replace(problem, X=X)
    blocks = _substitute_in_blocks(blocks, substitution)
    return replace(problem, blocks=blocks, moments=blocks.merged(blocks.masses > 0))


def _find_substitution(problem: Problem) -> _Substitution | None:
    gram, x_mean, _ = problem.least_squares
    if gram.has_eigenvalues_above(4 * problem.relative_input_error**2):
        return None
    # In these units, every column has a rounding error of at most 1.
    errors, varying = problem.column_errors, np.flatnonzero(gram.spread)
    columns = problem.by_columns()[0].X[:, varying] / errors[varying]
    triangle, order = scipy.linalg.qr(columns, mode="economic", pivoting=True)[1:]
    rank = (scipy.linalg.svdvals(triangle) > 1).sum()
    is_inexact = np.linalg.norm(triangle[rank:, rank:], axis=0) > _MAX_EXACT_RESIDUAL
    if not is_inexact.any():
        return None
    basis, dependent = varying[order[:rank]], varying[order[rank:]][is_inexact]
    coef = scipy.linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    coef = coef[:, is_inexact] / errors[basis, None]
    coef *= abs(coef) * gram.spread[basis, None] > 1  # smaller terms only fit the rounding error
    matrix = scipy.sparse.eye_array(len(errors), format="lil")
    matrix[dependent, dependent] = 0
    matrix[np.ix_(basis, dependent)] = coef * errors[dependent]
    matrix = matrix.tocsc()
    return _Substitution(matrix, x_mean - x_mean @ matrix)


def _substitute_in_blocks(blocks: Blocks, substitution: _Substitution) -> Blocks:
    matrix, moments = substitution.matrix.toarray(), blocks.moments
    count = len(matrix)
    return blocks._replace(
        moments=moments._replace(
            x_mean=moments.x_mean @ matrix,
            xx=matrix.T @ moments.xx @ matrix,
            yx=moments.yx @ matrix,
        ),
        x_origin=substitution.apply(blocks.x_origin),
        roots=[
            r if r is None else np.c_[r[:, :count] @ matrix, r[:, count:]] for r in blocks.roots
        ],
    )
