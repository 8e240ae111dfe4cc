"""A linear problem in the units that iterative solvers see.

They see parameters of shape (targets, features + 1): a coefficient per centred column of unit
variance, and the intercept. They start from the best constant model, whose misfit is their unit.
So a learning rate means the same whatever the units of X and y.

The loss and the columns have separate kernels, so that neither is compiled again for the other.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, kernel, namespace, positive_or, tracing, when
from jaxreg.design import LazyColumns, Matrix, MeanLoss, Rows, mean_and_variance
from jaxreg.design.moments import centre_columns, varies
from jaxreg.linear.problem import Problem, Start
from jaxreg.proximal import Strengths, Sum
from jaxreg.solvers import ProximalGradient
from jaxreg.solvers.base import Stopping
from jaxreg.solvers.proximal_newton import objective_of
from jaxreg.solvers.trainer import train

_MAX_DOMAIN_STEPS = 1000
_MAX_UNCOMPILED_SIZE = 2**16  # numbers in X, which NumPy scales sooner than a kernel is dispatched


class Setup(NamedTuple):
    """A problem in the solvers' units, and the way back."""

    rows: Rows
    penalty: Sum
    start: Array
    level: Array  # (targets,): the best constant
    x_mean: Array
    to_coef: Array
    varies: Array  # (features,): false for a constant column
    has_level: Array  # whether a best constant was found; if not, `level` is only a start


class _NullModel(NamedTuple):
    level: Array
    is_found: Array
    is_defined: Array  # whether the loss and its slopes are finite there
    unit: Array  # the loss's slope over its curvature
    cost: Array


def set_up(problem: Problem, start: Start | None, stopping: Stopping) -> Setup:
    is_summarized = problem.loss is None and problem.has_gram and not problem.is_dense
    problem = (problem.with_few_rows() if is_summarized else problem).padded()
    xp, y, weights = jnp if tracing() else np, problem.y, problem.row_weights
    y_mean = centre_columns(y, weights)[1] * problem.fit_intercept
    offset = xp.zeros_like(y) + (0 if problem.offset is None else problem.offset)
    constant = xp.full((1, len(y)), problem.fit_intercept, y.dtype)
    has_intercept = start is not None and start.intercept is not None and problem.fit_intercept
    given = 0 * y_mean  # the start's prediction at the mean of X
    if start and has_intercept:
        given = start.intercept + start.coef @ (weights @ problem.X)

    if problem.loss is None:
        rows = Rows(MeanLoss(), y - y_mean, weights, None, offset)
        unit = positive_or(xp.sqrt(weights @ rows.y**2).mean(), 1).astype(y.dtype)
        null = _NullModel(y_mean, True, True, unit, unit**2)
    else:
        rows = Rows(problem.loss, y, weights, constant, offset)
        guesses = xp.stack([given, y_mean - weights @ offset * problem.fit_intercept])
        null = _fit_null_model(rows, guesses, stopping)
        rows = rows._replace(baseline=offset + null.level)

    flags = xp.asarray([problem.fit_intercept, bool(problem.penalty.terms)])
    is_small = problem.is_dense and problem.X.size <= _MAX_UNCOMPILED_SIZE
    scale_columns = _scale_columns if is_small else _compiled_scale_columns
    columns, x_mean, scale, to_coef, varying = scale_columns(problem.X, weights, null.unit, flags)
    rows = rows._replace(columns=columns, unit=null.unit, cost=null.cost)
    penalty = problem.penalty_given(scale).of_scaled(to_coef) * (1 / null.cost)

    params = xp.zeros((y.shape[1], len(columns)), y.dtype)
    if start is not None:
        level = (given - null.level) / null.unit * has_intercept
        params = xp.c_[start.coef / to_coef * varying, level]
    if problem.loss is not None and not problem.loss.any_rows:
        params = when(~null.is_defined, lambda p: _enter_domain(rows, penalty.strengths, p), params)
    return Setup(rows, penalty, params, null.level, x_mean, to_coef, varying, null.is_found)


@kernel
def _fit_null_model(rows: Rows, guesses: Array, stopping: Stopping) -> _NullModel:
    # Far from y, a robust loss is flat, and one with an identity link may be undefined.
    values = jax.vmap(rows.value_and_gradient)(guesses[..., None])[0]
    guess = guesses[jnp.argmin(jnp.where(jnp.isfinite(values), values, jnp.inf))]
    best = train(ProximalGradient(), objective_of(rows, Sum()), guess[:, None], stopping)
    # A constant with no slope in any row may have run along a tail, as it does for one class.
    is_sloped = (best.gauge.misfit > 0) & ~_is_on_tail(rows, best.point.params, guess[:, None])
    level = jnp.where(is_sloped, best.point.params[:, 0], guess)
    is_defined = jnp.isfinite(best.point.value + best.point.gradient.sum())
    prediction = jnp.where(is_defined, rows.baseline + level, rows.weights @ rows.y)
    slope, curvature = (part.mean() for part in rows.slope_and_curvature(prediction))
    curvature = positive_or(jnp.nan_to_num(curvature, posinf=0), 1)
    unit = positive_or(jnp.nan_to_num(slope / curvature, posinf=0), 1)
    is_found = is_sloped.all() & (best.residual <= stopping.tol)
    return _NullModel(level, is_found, is_defined, unit, curvature * unit**2)


def _is_on_tail(rows: Rows, level: Array, start: Array) -> Array:
    """Per target: whether all rows pull `level` away from `start`, also at twice the distance."""
    slopes, far_slopes = (rows.slopes(rows.predict(at)) for at in (level, 2 * level - start))
    direction = jnp.sign(level - start).T
    is_pulled = (slopes * direction <= 0) & (far_slopes * direction <= 0)
    return is_pulled.all(axis=0) & (direction[0] != 0)


def _scale_columns(X: Any, weights: Array, unit: Array, flags: Array) -> tuple[Array, ...]:
    """The solvers' columns; and the means, spreads, units of the coefficients, and which vary."""
    xp, (is_centred, has_ties) = namespace(weights, unit, flags), flags
    x_mean, variance = mean_and_variance(X, weights, is_centred)
    varying = varies(variance, x_mean)
    scale = positive_or(xp.sqrt(variance) * varying, 1)
    # Powers of two keep tied coefficients exactly equal.
    rounded = xp.ldexp(xp.ones_like(scale), xp.frexp(unit / scale * 2**-0.5)[1])
    to_coef = xp.where(has_ties, rounded, unit / scale)
    factor, constant = to_coef / unit * varying, is_centred.astype(unit.dtype)
    columns: Array
    if isinstance(X, Matrix):
        columns = LazyColumns(X - x_mean, factor, constant)
    else:
        columns = xp.concatenate([((X - x_mean) * factor).T, xp.full((1, len(X)), constant)])
    return columns, x_mean, scale, to_coef, varying


_compiled_scale_columns = kernel(_scale_columns)


@kernel
def _enter_domain(rows: Rows, bounds: Strengths, params: Array) -> Array:
    """Parameters at which a user's loss is finite, if `params` are not and some can be found.

    Each step moves the predictions whose loss is undefined toward the mean of y, as far as is best
    for them in the least-squares sense (Agmon, 1954).
    """
    target = rows.weights @ rows.y

    def measure_errors(params: Array) -> Array:
        prediction = rows.predict(params)
        is_finite = jnp.isfinite(rows.loss.values(prediction, rows.y) + rows.slopes(prediction))
        return jnp.where(is_finite | (rows.weights[:, None] == 0), 0, target - prediction)

    def take_step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        params, _, count = state
        errors = measure_errors(params)
        direction = rows.gradient(errors)
        moves = rows.moved_by(direction) * (errors != 0)
        length = jnp.vdot(moves, errors) / positive_or(jnp.vdot(moves, moves), 1)
        params += length * direction
        return params.at[:, :-1].set(bounds.clip(params[:, :-1])), errors.any(), count + 1

    first = params, jnp.array(True), 0
    return jax.lax.while_loop(lambda s: s[1] & (s[2] < _MAX_DOMAIN_STEPS), take_step, first)[0]
