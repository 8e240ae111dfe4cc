"""Ridge and OLS from the Gram matrix of the smaller side: fast, for well-conditioned problems."""

import numpy as np

from jaxreg.arrays import Array, linalg, namespace, positive_or
from jaxreg.design import Columns, Gram, Quadratic


def solve_normal_equations(
    quadratic: Quadratic, ridge: Array, alphas: Array, centred_rows: Array | None
) -> tuple[Array, Array]:
    """The coefficients (alphas, targets, features), and an estimate of the condition number.

    `ridge` is each feature's L2 strength. `centred_rows` is the unit vector over the rows that
    centring has taken out of X, if any. The condition is inf or NaN where the method fails.
    """
    xp = namespace(quadratic.spread, ridge, alphas)
    if isinstance(quadratic, Gram) and len(alphas) == 1:
        diagonal = alphas[0] * ridge + (quadratic.spread == 0) * quadratic.scale**2
        coef, condition = _solve_positive(quadratic.gram, diagonal, quadratic.correlation)
        return coef[None], condition

    matrix, unit = _at_unit_strength(quadratic, ridge, centred_rows)
    if isinstance(quadratic, Gram):
        coef, condition = _solve_shifted(matrix, alphas, quadratic.correlation * unit)
    else:
        dual, condition = _solve_shifted(matrix, alphas, quadratic.y)
        coef = (dual.reshape(-1, len(matrix)) @ quadratic.X * unit).reshape(*dual.shape[:2], -1)
    coef *= unit
    return coef, xp.where((ridge > 0).all(), condition, xp.inf)


def eigen_directions(
    quadratic: Quadratic, columns: Columns, ridge: Array, centred_rows: Array | None
) -> tuple[Array, Array, Array]:
    """`fitted` and `roughness` as in `orthogonal.Directions`, and the condition number."""
    matrix, unit = _at_unit_strength(quadratic, ridge, centred_rows)
    eigenvalues, basis = np.linalg.eigh(matrix)
    if isinstance(quadratic, Gram):
        fitted = (basis.T * unit / np.sqrt(eigenvalues)[:, None]) @ columns.X.T
    else:
        fitted = basis.T
        if centred_rows is not None:
            fitted -= np.outer(fitted @ centred_rows, centred_rows)
    condition = eigenvalues[-1] / np.maximum(eigenvalues[0], 0) if (ridge > 0).all() else np.inf
    return fitted, 1 / eigenvalues, condition


def _at_unit_strength(
    quadratic: Quadratic, ridge: Array, centred_rows: Array | None
) -> tuple[Array, Array]:
    """The smaller Gram matrix, in units where alpha only shifts its eigenvalues, and the units.

    Null directions in which y has no part are filled in, so that they cost no conditioning.
    """
    xp = namespace(quadratic.spread, ridge)
    unit = (quadratic.spread > 0) / xp.sqrt(positive_or(ridge, 1))
    if isinstance(quadratic, Gram):
        matrix = quadratic.gram * xp.outer(unit, unit)
    else:
        matrix = quadratic.row_gram(unit)
    largest = matrix.diagonal().max()
    if isinstance(quadratic, Gram):
        empty = quadratic.spread == 0
    elif centred_rows is None:
        empty = (matrix.diagonal() == 0) & ~quadratic.y.any(axis=0)
    else:
        empty = centred_rows == 0
        matrix += xp.outer(centred_rows, centred_rows) * largest
    matrix += xp.diag(empty * largest)
    return matrix, unit


def _solve_shifted(matrix: Array, shifts: Array, right: Array) -> tuple[Array, Array]:
    """Solve with `matrix + shift * I` for each shift and row of `right`, by one factorization."""
    xp = namespace(matrix, shifts)
    if len(shifts) == 1:
        solution, condition = _solve_positive(matrix, shifts[0] + 0 * matrix[0], right)
        return solution[None], condition
    eigenvalues, basis = xp.linalg.eigh(matrix)
    rotated = (right @ basis) / (eigenvalues + shifts[:, None, None])
    solution = (rotated.reshape(-1, len(basis)) @ basis.T).reshape(rotated.shape)
    extremes = eigenvalues[-1] + shifts.min(), eigenvalues[0] + shifts.min()
    return solution, extremes[0] / xp.maximum(extremes[1], 0)


def _solve_positive(matrix: Array, diagonal: Array, right: Array) -> tuple[Array, Array]:
    """Solve with `matrix + diag(diagonal)` by Cholesky. The condition is that at unit diagonal."""
    xp = namespace(matrix, diagonal)
    matrix = matrix + xp.diag(diagonal)
    scale = xp.sqrt(matrix.diagonal())
    # Two steps of inverse iteration from an arbitrary vector reveal the smallest eigenvalue.
    probe = xp.sin(1e4 * xp.sin(xp.arange(1, len(scale) + 1, dtype=scale.dtype)))
    try:
        factor = linalg(matrix).cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:  # where JAX returns NaN
        return right * np.nan, np.asarray(np.inf)

    def solve(rows: Array) -> Array:
        return linalg(matrix).cho_solve(factor, rows.T, check_finite=False).T

    first = solve(xp.concatenate([right, probe[None] * scale]))
    once = first[-1] * scale
    twice = solve(once * scale) * scale
    return first[:-1], xp.linalg.norm(twice) / xp.linalg.norm(once)
