"""OLS and ridge: the normal equations where they are accurate, and factorizations elsewhere."""

from typing import NamedTuple

import numpy as np

from jaxreg.arrays import Array, epsilon, namespace, positive_or, when
from jaxreg.design import Columns, Products, Quadratic, TooManyFeatures
from jaxreg.design.sparse import LARGEST_GRAM
from jaxreg.linear.problem import Estimate, Problem
from jaxreg.optimality import Cause, default_tolerance
from jaxreg.optimality.duality_gap import NOISE_FACTOR, compute_rounding
from jaxreg.solvers.base import Stopping
from jaxreg.solvers.compensated import precise_gradient
from jaxreg.solvers.least_squares import certify
from jaxreg.solvers.normal_equations import solve_normal_equations
from jaxreg.solvers.orthogonal import Directions, compress, least_norm_directions, ridge_directions

_REFINEMENTS = 2
_CHEAP_SIZE = 5000  # up to this many numbers in X, the last digits cost next to nothing


class _Answer(NamedTuple):
    coef: Array  # (alphas, targets, features)
    intercept: Array
    residual: Array
    rank: Array  # meaningful for OLS


def solve_directly(problem: Problem, alphas: Array, stopping: Stopping) -> Estimate:
    ordinary, gap = problem.penalty.absent, None
    if isinstance(problem.least_squares.quadratic, Products):
        answer = _in_row_space(problem, alphas, stopping)
        gap = problem.compute_gap(answer.residual.max(axis=1), answer.coef, alphas, stopping.tol)
    elif ordinary and problem.has_rows and problem.X.size <= _CHEAP_SIZE:
        answer = _by_factorization(problem, alphas)
    else:
        answer, condition = _by_normal_equations(problem, alphas)
        accurate = (condition < epsilon(answer.coef) ** -0.3) & (
            answer.residual <= stopping.tol
        ).all()
        accurate &= 4 * condition * problem.relative_input_error**2 < 1
        answer = when(~accurate, lambda _: _by_factorization(problem, alphas), answer)
    xp = namespace(answer.coef)
    steps = xp.ones(len(alphas), xp.int32)
    rank = answer.rank * steps if ordinary else None
    residual = answer.residual.max(axis=1)
    cause = xp.where(residual > stopping.tol, Cause.PRECISION, Cause.UNKNOWN).astype(xp.int32)
    return Estimate(answer.coef, answer.intercept, steps, residual, rank, gap, cause=cause)


def _ridge_strengths(problem: Problem) -> Array:
    """OLS is the limit of plain ridge: of all its solutions, the one of least norm."""
    scale = problem.least_squares.quadratic.scale
    if problem.penalty.absent:
        return scale ** (2 if problem.standardize else 0)
    return problem.strengths_given(scale).l2


def _certify(
    problem: Problem, quadratic: Quadratic, alphas: Array, coef: Array, extra_magnitude: Array = 0.0
) -> Array:
    penalty = problem.strengths_given(quadratic.scale)
    return certify(quadratic, penalty, alphas[:, None], coef, extra_magnitude=extra_magnitude)


def _by_normal_equations(problem: Problem, alphas: Array) -> tuple[_Answer, Array]:
    quadratic, x_mean, y_mean = problem.least_squares
    xp = namespace(quadratic.spread, alphas)
    coef, condition = solve_normal_equations(
        quadratic, _ridge_strengths(problem), alphas, problem.centred_rows
    )
    rank = xp.minimum(
        (quadratic.spread > 0).sum(dtype=xp.int32), len(problem.X) - problem.fit_intercept
    )
    residual = _certify(problem, quadratic, alphas, coef)
    return _Answer(coef, y_mean - coef @ x_mean, residual, rank), condition


def _in_row_space(problem: Problem, alphas: Array, stopping: Stopping) -> _Answer:
    """For wide sparse X, from the Gram matrix of its rows."""
    quadratic, x_mean, y_mean = problem.least_squares
    ridge = _ridge_strengths(problem)
    if len(problem.X) > LARGEST_GRAM or not ridge.all():
        raise TooManyFeatures
    values, vectors = quadratic.row_spectrum(ridge**-0.5)
    vectors = vectors * quadratic.weights[:, None] ** 0.5
    dual = quadratic.y @ vectors / (values + alphas[:, None, None]) @ vectors.T
    coef = quadratic.transposed_times(dual) / ridge
    residual = _certify(problem, quadratic, alphas, coef)
    if not (residual <= stopping.tol).all():
        raise TooManyFeatures
    return _Answer(coef, y_mean - coef @ x_mean, residual, np.int32(len(values)))


def _by_factorization(problem: Problem, alphas: Array) -> _Answer:
    quadratic, x_mean, y_mean = problem.least_squares
    xp = namespace(quadratic.spread, alphas)
    if not isinstance(quadratic, Columns):  # a Gram matrix's rounding grows with the rows
        quadratic = problem.by_columns()[0]
    columns, ridge, centre = compress(quadratic), _ridge_strengths(problem), problem.rounding_centre
    if problem.penalty.absent:
        directions, rank, condition = least_norm_directions(columns, centre, ridge)
    else:
        directions, rank = ridge_directions(columns, centre, ridge), xp.zeros((), xp.int32)
        condition = xp.inf
    coef = directions.solve(columns.y, alphas)
    if problem.penalty.absent and problem.has_rows:
        coef, intercept = when(
            (problem.X.size <= _CHEAP_SIZE) | (condition > 100),
            lambda rough: _refine(problem, directions, alphas, *rough),
            (coef, y_mean - coef @ x_mean),
        )
    else:
        for _ in range(_REFINEMENTS):
            gradient = columns.evaluate(coef)[0] + alphas[:, None, None] * ridge * coef
            coef = coef - directions.newton_step(gradient, alphas)
        intercept = y_mean - coef @ x_mean

    # This method is backward stable, so its gradient is judged against the rounding of X itself,
    # however large the coefficients.
    size = xp.abs(coef) @ xp.hypot(quadratic.spread, centre)
    offcentre = xp.max(xp.abs(centre) * (quadratic.spread > 0) / quadratic.scale)
    rounding = 4 * (size + (1 + offcentre) * quadratic.power**0.5)

    def add_excess(residual: Array) -> Array:
        strengths = alphas[:, None, None] * ridge * (not problem.penalty.absent)
        objective = quadratic.evaluate(coef)[1] ** 2 + xp.vecdot(coef * strengths, coef) / 2
        task = columns, centre, directions, strengths, coef, objective, quadratic.power**0.5
        return xp.maximum(residual, _estimate_excess(*task))

    residual = _certify(problem, quadratic, alphas, coef, rounding)
    is_doubtful = (condition > 100) | (rank < len(ridge))
    return _Answer(coef, intercept, when(is_doubtful, add_excess, residual), rank)


def _estimate_excess(
    columns: Columns,
    centre: Array,
    directions: Directions,
    strengths: Array,
    coef: Array,
    objective: Array,
    magnitude: Array,
) -> Array:
    """The second-order test, from the factorization: (alphas, targets), relative to `objective`.

    Within the rank, the excess is the rounding error of the fitted values, or what moving one
    coefficient would gain. Beyond it, the excess is infinite if y has a part that the dropped
    directions could fit, and that rounding cannot explain.
    """
    xp, eps = namespace(coef), epsilon(coef)
    rounding, floor = compute_rounding(abs(coef) @ columns.spread, magnitude)
    unfitted = columns.y
    for _ in range(2):  # the second projection removes the rounding error of the first
        unfitted = unfitted - unfitted @ directions.fitted.T @ directions.fitted
    level = xp.sqrt(objective + floor / default_tolerance(coef.dtype))[..., None]
    noise = NOISE_FACTOR * eps * level * xp.hypot(columns.spread, centre)
    has_dropped = xp.sum(directions.fitted**2) < (columns.spread > 0).sum() - 0.5
    gradient = xp.maximum(abs(unfitted @ columns.X) - noise, 0) * has_dropped
    dropped = xp.where(gradient > 0, gradient**2 / strengths, 0).sum(axis=-1)
    # The compressed columns carry the rounding of their factorization, which a refined coef lacks.
    slope_noise = NOISE_FACTOR * xp.sqrt(floor)[..., None] * columns.scale + noise * has_dropped
    slopes = xp.maximum(abs(columns.evaluate(coef)[0] + strengths * coef) - slope_noise, 0)
    by_coordinate = (slopes**2 / (columns.scale**2 + strengths)).max(axis=-1) / 2
    return (
        xp.maximum(xp.maximum(rounding**2 / 16, by_coordinate) - floor, 0) + dropped
    ) / positive_or(objective, 1)


def _refine(
    problem: Problem, directions: Directions, alphas: Array, coef: Array, intercept: Array
) -> tuple[Array, Array]:
    """Newton steps on the data as given, which undo the rounding of centring and factorizing."""
    xp = namespace(coef)
    x_mean = problem.least_squares.x_mean
    constant = xp.full((len(problem.X), 1), problem.fit_intercept, coef.dtype)
    gradient_at = precise_gradient(
        xp.concatenate([problem.X, constant], axis=1), problem.y.T, problem.weights
    )
    coef, intercept = coef[0], intercept[0]
    for _ in range(_REFINEMENTS):
        gradient = gradient_at(xp.concatenate([coef, intercept[:, None]], axis=1))
        mean_error = gradient[:, -1]
        centred_gradient = gradient[:, :-1] - xp.outer(mean_error, x_mean)
        step = directions.newton_step(centred_gradient, alphas)[0]
        coef, intercept = coef - step, intercept - (mean_error - step @ x_mean)
    return coef[None], intercept[None]
