"""For any loss: whether the features outside a working set may stay at zero."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, assign, epsilon, for_each, kernel, namespace, when
from jaxreg.design import Rows
from jaxreg.proximal import Sum
from jaxreg.solvers.base import Solution
from jaxreg.solvers.proximal_newton import objective_of
from jaxreg.solvers.working_sets import Attempt


def screen(
    rows: Rows,
    subset: Rows,
    penalty: Sum,
    alphas: Array,
    chosen: Array,
    inner: Solution,
    tol: Array,
) -> Attempt:
    """Judge on all the features what was solved on the `chosen` ones."""
    xp, gradients = namespace(inner.coef), _gradients(rows, subset, inner.coef)
    params = assign(xp.zeros(gradients.shape, alphas.dtype), np.s_[..., chosen], inner.coef)
    is_outside = assign(xp.ones(params.shape[-1], bool), chosen, False)
    outside = _worst_outside(penalty, alphas, params, gradients, is_outside)

    # Only the certificate can tell a slight violation from rounding. A gross one is plain.
    gross = (outside > 100 * xp.maximum(inner.residual, tol + epsilon(alphas))) & penalty.convex
    residual = when(
        ((outside > 0) & ~gross).any(),
        lambda _: _certify(rows, penalty, alphas, params),
        xp.where(gross, xp.inf, inner.residual),
    )
    return Attempt(
        inner._replace(coef=inner.coef.mT),
        xp.where(xp.isnan(inner.residual), xp.nan, residual),
        lambda at: _excess(penalty, alphas[at], params[at], gradients[at]),
    )


def excess_at(rows: Rows, penalty: Sum, alpha: Array, params: Array) -> Array:
    """Each feature's claim to a place in the working set."""
    return _excess(penalty, alpha, params, _gradients(rows, rows, params[None])[0])


def _gradients(rows: Rows, subset: Rows, params: Array) -> Array:
    """In all the features, for a stack of parameters on a subset of them."""
    moves = subset.moved_by(params.reshape(-1, params.shape[-1]))
    slopes = _slopes(rows._replace(columns=None), moves.reshape(len(moves), len(params), -1))
    return rows.gradient(slopes.reshape(moves.shape)).reshape(*params.shape[:2], -1)


@kernel
def _slopes(rows: Rows, moves: Array) -> Array:
    return jax.vmap(lambda move: rows.slopes(rows.baseline + move), 1, 1)(moves)


def _entering(penalty: Sum, alpha: Array, params: Array, gradient: Array) -> Array:
    """How far from zero a step of unit length would leave each feature."""
    given = (params - gradient)[:, :-1]
    return abs(penalty.at(alpha).prox(given, jnp.ones_like(given[0]))).max(axis=0)


@kernel
def _worst_outside(
    penalty: Sum, alphas: Array, params: Array, gradients: Array, is_outside: Array
) -> Array:
    def worst(case: tuple[Array, Array, Array]) -> Array:
        return _entering(penalty, *case).max(where=is_outside[:-1], initial=0)

    return jax.lax.map(worst, (alphas, params, gradients))


@kernel
def _excess(penalty: Sum, alpha: Array, params: Array, gradient: Array) -> Array:
    """A feature is due if a step would move it. Of the others, the nearest to that come first."""
    moved = _entering(penalty, alpha, params, gradient)
    resistance = jnp.atleast_2d(penalty.at(alpha).resistance(gradient[:, :-1])).min(axis=0)
    return jnp.append(jnp.where(moved > 0, moved, -resistance), 0)


@kernel
def _certify(rows: Rows, penalty: Sum, alphas: Array, params: Array) -> Array:
    def residual(case: tuple[Array, Array]) -> Array:
        objective = objective_of(rows, penalty.at(case[0]))
        point = objective.at(case[1])
        return objective.residual(point, objective.gauge(point))

    return for_each(residual, (alphas, params), at_once=not rows.is_lazy)
