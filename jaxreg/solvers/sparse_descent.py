"""Coordinate descent on the stored entries of a sparse X, for supports too large to factorize.

A sweep costs only the entries of the columns that it visits. Every few sweeps, Anderson's
extrapolation combines their results (Bertrand and Massias, 2021).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import dynamic_update_index_in_dim as put

from jaxreg import optimality
from jaxreg.arrays import Array, epsilon, kernel, positive_or, select
from jaxreg.design import Products
from jaxreg.optimality import Gauge
from jaxreg.proximal import Strengths
from jaxreg.solvers.base import Solution, Stopping
from jaxreg.solvers.coordinate_descent import Trend

_SWEEPS_PER_ROUND = 5
_FORESIGHT = 1.15  # zeros whose slope is this near to moving them are swept at the next alpha too
_CHUNK = 1024  # columns; XLA makes no native loop of one that reads several long arrays


class _Column(NamedTuple):
    """Where its entries lie, and its moments. Or those of many columns, stacked."""

    start: Array
    end: Array
    mean: Array
    spread: Array


class _Errors(NamedTuple):
    """They are `uncentred - shift`, so that a move changes only the column's own rows."""

    uncentred: Array
    shift: Array


class _Entries(NamedTuple):
    values: Array
    rows: Array
    weights: Array  # by row

    def slope(self, column: _Column, errors: _Errors) -> Array:
        def add(entry: Array, total: Array) -> Array:
            row = self.rows[entry]
            return total + self.values[entry] * self.weights[row] * errors.uncentred[row]

        return jax.lax.fori_loop(column.start, column.end, add, -column.mean * errors.shift)

    def moved(self, column: _Column, errors: _Errors, move: Array) -> _Errors:
        def add(entry: Array, uncentred: Array) -> Array:
            row = self.rows[entry]
            return put(uncentred, uncentred[row] + move * self.values[entry], row, 0)

        end = jnp.where(move == 0, column.start, column.end)
        uncentred = jax.lax.fori_loop(column.start, end, add, errors.uncentred)
        return _Errors(uncentred, errors.shift + move * column.mean)


class _Model(NamedTuple):
    coef: Array
    errors: _Errors


def descend_sparse(
    products: Products,
    chosen: Array,
    penalty: Strengths,
    alphas: Array,
    guess: Array,
    stopping: Stopping,
) -> Solution:
    """On the host, for the chosen columns. Empty ones fill them up to one of a few counts."""
    capacity = 3 * _CHUNK
    while capacity < len(chosen):
        capacity *= 3

    def filled(values: Array) -> Array:
        return np.pad(values, (0, capacity - len(chosen)))

    X, spread = products.X, products.spread[chosen]
    start, end = (X.scipy.indptr[chosen + side].astype(np.uint32) for side in (0, 1))
    columns = _Column(*map(filled, (start, end, products.mean[chosen], spread)))
    X = X.padded()
    entries = _Entries(X.values, X.rows.astype(np.uint32), products.weights)
    found = _path(
        entries, columns, products.y, penalty.map(filled), alphas, filled(guess), stopping
    )
    return found._replace(coef=found.coef[:, : len(chosen)])


@kernel
def _path(
    X: _Entries,
    columns: _Column,
    y: Array,
    penalty: Strengths,
    alphas: Array,
    guess: Array,
    stopping: Stopping,
) -> Solution:
    varies = columns.spread > 0

    def errors_of(coef: Array) -> _Errors:
        def add(errors: _Errors, column: _Column, coef: Array) -> tuple[_Errors, Array]:
            return X.moved(column, errors, coef), coef

        return _visit(add, _Errors(-y, 0 * y[0]), varies & (coef != 0), columns, coef)[0]

    def gradient_at(errors: _Errors) -> Array:
        return _visit(
            lambda e, column, _: (e, X.slope(column, e)), errors, varies, columns, 0 * guess
        )[1]

    def gauge(errors: _Errors) -> Gauge:
        misfit, magnitude = (X.weights @ v**2 for v in (errors.uncentred - errors.shift, y))
        return Gauge(positive_or(columns.spread, 1), jnp.sqrt(misfit), jnp.sqrt(magnitude))

    def solve(last: tuple[Trend, Array, Array], alpha: Array) -> tuple[Any, Solution]:
        (trend, residual, due), scaled = last, penalty * alpha

        def improve(state: tuple[Solution, Array]) -> tuple[Solution, Array]:
            (coef, steps, _), due = state
            model = _Model(coef, errors_of(coef))
            slack = optimality.allowance(coef, scaled, gauge(model.errors), 0.3 * stopping.tol)

            def one_round(state: tuple[_Model, Array, Array]) -> tuple[_Model, Array, Array]:
                model, steps = state[0], state[1] + 1
                enough = jnp.where(steps < stopping.max_steps, slack, jnp.inf)
                model, is_last = _round(X, columns, scaled, model, due & varies, enough)
                return model, steps, is_last

            model, steps, _ = jax.lax.while_loop(lambda s: ~s[2], one_round, (model, steps, False))
            gradient = gradient_at(model.errors)
            residual = optimality.residual(model.coef, gradient, scaled, gauge(model.errors))
            due = (model.coef != 0) | (scaled.prox(-_FORESIGHT * gradient, 1) != 0)
            return Solution(model.coef, steps, residual), due

        def unfinished(state: tuple[Solution, Array]) -> Array:
            return (state[0].residual > stopping.tol) & (state[0].steps < stopping.max_steps)

        residual = jnp.where(alpha == trend.alpha, residual, jnp.inf)
        first = Solution(penalty.clip(trend.at(alpha) * varies), jnp.int32(0), residual)
        found, due = jax.lax.while_loop(unfinished, improve, (first, due))
        return (trend.after(alpha, found.coef), found.residual, due), found

    first = Trend(guess, alphas[0], 0 * guess), alphas[0] + jnp.inf, varies
    return jax.lax.scan(solve, first, alphas)[1]


def _round(
    X: _Entries, columns: _Column, penalty: Strengths, model: _Model, due: Array, slack: Array
) -> tuple[_Model, Array]:
    """A few sweeps, and whether the last moved nothing by more than `slack`."""

    def update(errors: _Errors, own: tuple[_Column, Strengths], coef: Array) -> Any:
        column, step = own[0], 1 / own[0].spread ** 2
        new = own[1].prox(coef - step * X.slope(column, errors), step)
        return X.moved(column, errors, new - coef), new

    def sweep(model: _Model, _: None) -> tuple[_Model, _Model]:
        errors, coef = _visit(update, model.errors, due, (columns, penalty), model.coef)
        return _Model(coef, errors), _Model(coef, errors)

    latest, models = jax.lax.scan(sweep, model, length=_SWEEPS_PER_ROUND)
    moves = jnp.diff(models.coef, axis=0, prepend=model.coef[None]) * columns.spread
    mixed, is_last = _mixed(models, moves), ~(abs(moves[-1]).max() > slack)

    def value(model: _Model) -> Array:
        errors = model.errors.uncentred - model.errors.shift
        return X.weights @ errors**2 / 2 + penalty.shares(model.coef).sum()

    is_no_worse = value(mixed) <= value(latest) * (1 + 16 * epsilon(moves))
    is_feasible = (penalty.clip(mixed.coef) == mixed.coef).all()
    # Only a sweep leaves exact zeros, so the last round ends with one.
    return select(is_no_worse & is_feasible & ~is_last, mixed, latest), is_last


def _mixed(models: _Model, moves: Array) -> _Model:
    """The affine combination of models whose combined moves are least."""
    gram = jax.lax.map(lambda move: moves @ move, moves)  # XLA is slow at products this thin
    gram += jnp.diag(gram.diagonal()) * epsilon(gram) ** 0.7
    shares = jnp.linalg.solve(gram, jnp.ones_like(gram[0]))
    shares /= shares.sum()
    return jax.tree.map(lambda a: sum(map(jnp.multiply, shares, a - a[-1]), a[-1]), models)


def _visit(
    function: Callable[..., Any], errors: _Errors, due: Array, facts: Any, numbers: Array
) -> tuple[_Errors, Array]:
    """`errors, number = function(errors, facts, number)` for each column that is due."""

    def of_column(errors: _Errors, own: Any) -> tuple[_Errors, Array]:
        return jax.lax.cond(own[0], function, lambda e, _, number: (e, number), errors, *own[1:])

    of_chunk = functools.partial(jax.lax.scan, of_column)
    chunks = jax.tree.map(lambda array: array.reshape(-1, _CHUNK), (due, facts, numbers))
    errors, numbers = jax.lax.scan(of_chunk, errors, chunks)
    return errors, numbers.ravel()
