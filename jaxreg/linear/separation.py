"""Whether a linear model has a minimizer at all (Albert and Anderson, 1984), for any loss.

It has none if some *ray* moves a few predictions ever further along a tail of the loss and changes
nothing else. A solver follows the ray until those predictions are *saturated*: their slopes are
lost in rounding, and every test of optimality passes.

So the test is on the other, *live* predictions. A candidate direction is projected onto the
directions that move none of them. If it then moves a saturated prediction off its tail, that one
counts as live and the projection is repeated. What remains is a ray, unless the penalty grows along
it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon, positive_or, update_if
from jaxreg.design import Rows
from jaxreg.optimality.null_space import remove_range
from jaxreg.proximal import Parts

_TAIL_LENGTH = 30  # in units of the null model's slope over its curvature
_MAX_SATURATED_SLOPE = 1e-3  # as a share of the null model's
_MAX_ATTEMPTS = 8
_PROJECTIONS = 3  # each removes the rounding error of the one before


class _Tails(NamedTuple):
    """The saturated predictions of a model. Every row with weight counts alike in `rows`."""

    rows: Rows
    prediction: Array
    null_prediction: Array
    null_slope: Array  # (targets,)
    unit: Array  # (targets,): the null model's slope over its curvature
    slope_limit: Array  # up to which a prediction is saturated
    push: Array  # a long move along the tail, or 0 for a live prediction


def find_separating_columns(
    rows: Rows, penalty: Parts, params: Array, null_level: Array, is_due: Array, memory_size: int
) -> Array:
    """Which of the columns, the constant last, make up a ray, if there is one."""
    thresholds, l2 = penalty.get_growth(params)
    displacement = params.at[:, -1].add(-null_level)
    is_free = (thresholds == 0) & (l2 == 0)
    if not penalty.convex:  # such a penalty levels off, but not at zero
        is_free &= displacement != 0
    tails = _find_tails(rows, params, null_level)

    def find_columns(_: Array) -> Array:
        # The solver's own path is a ray under complete separation. The pull of the saturated
        # predictions finds one that it had no need to follow; projecting it may flip its sign.
        row_pulls = jnp.where(tails.push != 0, 1 / tails.push, 0)
        pull = tails.rows.gradient(row_pulls) / positive_or(tails.rows.sum_squares(row_pulls**2), 1)
        candidates = jnp.stack([displacement, pull, -pull]) * is_free
        task = tails, penalty, params, is_free, memory_size
        return jax.lax.map(lambda candidate: _search_ray(candidate, *task), candidates).any(axis=0)

    is_possible = is_due & tails.push.any() & is_free.any()
    return update_if(is_possible, find_columns, jnp.zeros(params.shape[1], bool))


def _find_tails(rows: Rows, params: Array, null_level: Array) -> _Tails:
    eps, weights, prediction = epsilon(params), rows.weights[:, None], rows.predict(params)
    null_prediction = rows.baseline + null_level + jnp.zeros_like(prediction)
    null_slope, null_curvature = rows.slope_and_curvature(null_prediction)
    unit, margins = null_slope / positive_or(null_curvature, jnp.inf), prediction - null_prediction
    rows = rows._replace(weights=(rows.weights > 0).astype(params.dtype))
    slopes = rows.slopes(prediction)
    # The more rows there are, the steeper the slope that one can have without showing in a sum.
    limit = jnp.minimum(100 * eps / weights + eps**0.4, _MAX_SATURATED_SLOPE) * null_slope
    outward = jnp.where(slopes == 0, jnp.sign(margins), -jnp.sign(slopes))
    push = outward * (_TAIL_LENGTH * unit + abs(margins))
    # A solver has no need to saturate a row of negligible weight, so that may be on a tail too.
    is_lost = (abs(slopes) <= limit) | (weights < eps**0.5 * weights.max())
    push = jnp.where(is_lost & (weights > 0) & (null_slope > 0), push, 0)
    # A prediction at the loss's own minimum is not on a tail: further on, the slope returns.
    returns = abs(rows.slopes(prediction + push)) > abs(slopes) / 100 + 4 * eps * null_slope
    push = jnp.where(returns, 0, push)
    return _Tails(rows, prediction, null_prediction, null_slope, unit, limit, push)


def _search_ray(
    candidate: Array, tails: _Tails, penalty: Parts, params: Array, is_free: Array, memory_size: int
) -> Array:
    """The columns of the ray that projecting `candidate` yields, if it does."""
    rows = tails.rows
    # The null model's curvature ignores moves that the loss ignores, as softmax does a shift.
    multiply_null = rows.linearize(tails.null_prediction)[1]

    def measure_move(direction: Array, is_tail: Array) -> Array:
        """The largest move of a saturated prediction, as a share of its push."""
        moves = multiply_null(rows.moved_by(direction)) * tails.unit / tails.null_slope
        return jnp.where(is_tail, abs(moves / tails.push), 0).max()

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, is_tail, attempts = state
        start = candidate / positive_or(measure_move(candidate, is_tail), 1)
        direction, is_null = _project(start, tails, is_tail, is_free, memory_size)
        share = measure_move(direction, is_tail)
        direction /= positive_or(share, 1)
        far_slopes = rows.slopes(tails.prediction + _TAIL_LENGTH * rows.moved_by(direction))
        is_blocking = is_tail & (abs(far_slopes) > tails.slope_limit)

        further = params + direction
        before, after = penalty.compute_value(params), penalty.compute_value(further)
        is_feasible = penalty.is_nearly_feasible(further)
        moves_tail = is_null & (share > 1e-3)
        is_ray = (
            moves_tail & ~is_blocking.any() & is_feasible & (after <= before + 1e-3 * abs(before))
        )
        effects = abs(direction) * jnp.sqrt(rows.sum_squares(is_tail.astype(params.dtype)))
        columns = is_ray & (effects > effects.max() / 100).any(axis=0)
        return columns, is_tail & ~is_blocking, (attempts - 1) * (moves_tail & is_blocking.any())

    first = jnp.zeros(params.shape[1], bool), tails.push != 0, jnp.int32(_MAX_ATTEMPTS)
    return jax.lax.while_loop(lambda state: state[2] > 0, attempt, first)[0]


def _project(
    direction: Array, tails: _Tails, is_tail: Array, is_free: Array, memory_size: int
) -> tuple[Array, Array]:
    """The part of `direction` that moves no live prediction, and whether that holds to rounding."""
    rows, eps = tails.rows, epsilon(direction)
    slopes, multiply = rows.linearize(tails.prediction + tails.push * is_tail)
    slopes = jnp.where(is_tail, 0, slopes) / jnp.sqrt(positive_or(tails.null_slope * tails.unit, 1))

    def multiply_live(moves: Array) -> Array:
        """By the curvature, and by the squared slope for rows where the loss is straight."""
        moves = jnp.where(is_tail, 0, moves)
        curved = jnp.where(is_tail, 0, multiply(moves))
        curved *= jnp.sign(jnp.vecdot(curved, moves))[:, None]
        return curved + slopes * jnp.vecdot(slopes, moves)[:, None]

    def multiply_hessian(move: Array) -> Array:
        return rows.gradient(multiply_live(rows.moved_by(move * is_free))) * is_free

    def project(_: Array, direction: Array) -> Array:
        return remove_range(
            multiply_hessian, direction, diagonal, lambda norm: 8 * eps * norm, memory_size
        )

    diagonal = rows.sum_squares(rows.measure_entries(slopes, multiply_live)[1])
    projected = jax.lax.fori_loop(0, _PROJECTIONS, project, direction)
    size = jnp.vdot(abs(direction) / 100 + abs(projected), jnp.sqrt(diagonal))
    moves = rows.moved_by(projected)
    return projected, jnp.vdot(moves, multiply_live(moves)) <= (4 * eps * size) ** 2
