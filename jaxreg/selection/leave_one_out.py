"""Exact leave-one-out for ridge, from one factorization (Golub, Heath and Wahba, 1979).

A row's residual when it is held out is its residual in the full fit over `1 - leverage`. Ridge
shrinks each of some orthonormal directions by `1 / (1 + alpha * roughness)`. Both terms are built
from what that shrinkage leaves *unfitted*, so that neither is a difference of near-equal numbers.
"""

import jax

from jaxreg import memory
from jaxreg.arrays import Array, epsilon, for_each, namespace, positive_or, tracing
from jaxreg.derivatives import differentiated_as
from jaxreg.design import Columns
from jaxreg.design.sparse import LARGEST_GRAM
from jaxreg.linear.problem import Problem
from jaxreg.selection.folds import Folds
from jaxreg.selection.refitting import Refitter
from jaxreg.solvers.base import Stopping
from jaxreg.solvers.normal_equations import eigen_directions
from jaxreg.solvers.orthogonal import compress, ridge_directions


def has_shortcut(problem: Problem) -> bool:
    """Standardizing inside each fold changes the penalty, and no formula covers that."""
    if not problem.is_direct or problem.standardize:
        return False
    if problem.is_dense or not problem.placement.on_host:
        return problem.is_dense
    return problem.has_gram or (len(problem.X) <= LARGEST_GRAM and problem.strengths.l2.all())


def held_out_residuals(
    problem: Problem, alphas: Array, alpha_on_sum: Array, stopping: Stopping
) -> Array:
    """(alphas, targets, rows). NaN where only a refit can tell: at leverage 1 with no penalty."""
    if not tracing():
        return _by_formula(problem, alphas, alpha_on_sum)
    # Singular vectors have no derivative where singular values repeat.
    residuals = _by_formula(*jax.lax.stop_gradient((problem, alphas)), alpha_on_sum)
    return differentiated_as(
        _by_refitting, residuals, None, problem, alphas, alpha_on_sum, stopping
    )


def _by_refitting(
    _: Array, problem: Problem, alphas: Array, alpha_on_sum: Array, stopping: Stopping
) -> Array:
    rows = jax.numpy.arange(len(problem.X))
    refitter = Refitter(problem, Folds([], labels=rows), None, stopping, None)

    @jax.checkpoint  # or each row would keep a copy of X
    def held_out(row: Array) -> Array:
        path = refitter.refit(row, alphas, alpha_on_sum)
        return problem.y[row] - path.coef @ problem.X[row] - path.intercept

    return jax.lax.map(held_out, rows).transpose(1, 2, 0)


def _by_formula(problem: Problem, alphas: Array, alpha_on_sum: Array) -> Array:
    xp, weights = namespace(problem.y, alphas), problem.row_weights
    y, fitted, roughness = (_directions if problem.is_dense else _by_products)(problem)
    amounts, squares = y @ fitted.T, fitted**2

    # What lies outside all the directions is unfitted at any alpha, unless it is only rounding.
    norms = squares.sum(axis=1)
    noise = 4 * abs(norms - norms.round()).max() + 64 * epsilon(norms)
    outside = 1 - weights * problem.fit_intercept - squares.sum(axis=0)
    is_real = outside > xp.minimum(noise, epsilon(norms) ** 0.5)

    # The objective is a mean, so without a row the same alpha weighs less against the others.
    share = xp.where(alpha_on_sum, 1, 1 - weights)
    if problem.weights is None or alpha_on_sum is True:
        unfitted = _unfitted(alphas[:, None] * share[0] * roughness)
        residuals = (unfitted[:, None] * amounts).reshape(-1, len(fitted)) @ fitted
        residuals, divisors = residuals.reshape(len(alphas), len(amounts), -1), unfitted @ squares
    else:

        def at_alpha(alpha: Array) -> tuple[Array, Array]:
            unfitted = _unfitted(alpha * xp.outer(roughness, share))
            return amounts @ (unfitted * fitted), xp.einsum("kn,kn->n", unfitted, squares)

        residuals, divisors = for_each(at_alpha, alphas)

    residuals += (y - amounts @ fitted) * is_real
    divisors += outside * is_real
    is_shrunk = (roughness > 0) @ squares > noise
    divisors *= xp.where(is_real | is_shrunk, xp.sqrt(positive_or(weights, 1)), xp.nan)
    residuals /= divisors[:, None]
    return residuals


def _unfitted(shrinkage: Array) -> Array:
    return shrinkage / (1 + shrinkage)


def _directions(problem: Problem) -> tuple[Array, Array, Array]:
    """The centred and weighted y, orthonormal rows that span X, and the roughness of each."""
    quadratic, x_mean, _ = problem.least_squares
    data = problem.X, problem.y, problem.weights, problem.fit_intercept
    columns = quadratic if isinstance(quadratic, Columns) else Columns.of(*data)[0]
    ridge = problem.strengths.l2
    if not tracing():
        fitted, roughness, condition = eigen_directions(
            quadratic, columns, ridge, problem.centred_rows
        )
        if condition < epsilon(ridge) ** -0.4:
            return columns.y, fitted, roughness
    basis, fitted, roughness = ridge_directions(compress(columns), x_mean, ridge)
    return columns.y, fitted if quadratic is columns else basis @ columns.X.T, roughness


def _by_products(problem: Problem) -> tuple[Array, Array, Array]:
    """`_directions` for sparse or streamed X, from the smaller Gram matrix."""
    (quadratic, x_mean, y_mean), ridge = problem.least_squares, problem.strengths.l2
    root, (rows, features) = problem.row_weights**0.5, problem.X.shape
    remedy = "Use K-fold cross-validation: folds=5, or for an estimator cv=5."
    memory.require(32 * rows * min(rows, features), "Leave-one-out", remedy)
    if problem.has_gram:
        basis, _, roughness = ridge_directions(
            compress(problem.by_columns()[0]), x_mean + problem.data_origin, ridge
        )
        basis, roughness = basis[basis.any(axis=1)], roughness[basis.any(axis=1)]
        fitted = ((problem.X - x_mean) @ basis.T).T * root
    else:
        values, vectors = quadratic.row_spectrum(ridge**-0.5)
        fitted, roughness = vectors.T, 1 / values
    return (problem.y - y_mean).T * root, fitted, roughness
