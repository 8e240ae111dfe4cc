"""The exact lasso path (Osborne, Presnell and Turlach, 2000), by the sweep operator.

The solution is piecewise linear in alpha. Between two kinks, every active coefficient and every
inactive feature's correlation with the residuals is a line, `level - alpha * slope`. At a kink a
correlation reaches its bound `alpha * weight` and the feature enters, or a coefficient reaches
zero and it leaves. Either is one sweep (Goodnight, 1979) of a symmetric tableau that starts as
the Gram matrix:

    tableau -= outer(column, column) / pivot

so no array changes its shape. A kink needs only one column of the tableau, so sweeps are queued
by compiled code and applied many at a time, as one matrix product.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import dynamic_update_index_in_dim as put  # unlike `.at`, it checks no bounds

from jaxreg.arrays import (
    Array,
    assign,
    epsilon,
    kernel,
    namespace,
    repeat,
    subtract_product,
    tracing,
    when,
)
from jaxreg.design import Quadratic

_QUEUE_LENGTH = 64


class _Segment(NamedTuple):
    """The path between two kinks. Each field has one entry per feature."""

    level: Array
    slope: Array
    sign: Array  # of the coefficient; 0 for an inactive feature
    pivot: Array  # the tableau's diagonal: if inactive, the variance that the active leave over

    def coef_line(self) -> Array:
        return jnp.where(self.sign == 0, 0, jnp.stack([self.level, self.slope]))


class _Walk(NamedTuple):
    segment: Array  # stacked, since every array that crosses into compiled code costs time
    alpha: Array  # where the segment begins
    kinks: Array
    finished: Array
    coef: Array  # (alphas, features); final above `alpha`
    kinks_before: Array  # (alphas,)


class _Queue(NamedTuple):
    """The kinks whose sweeps the tableau has not had yet."""

    length: Array
    alphas: Array
    columns: Array
    inverse_pivots: Array  # 0 in a free slot
    lines: Array  # `coef_line` before the first kink and after each


def lasso_path(
    quadratic: Quadratic, weights: Array, alphas: Array, max_kinks: Array, passed: Array | None
) -> tuple[Array, Array]:
    """The coefficients at descending alphas, and the number of kinks before each.

    The walk begins at zero, or at `passed`: the solution for some larger alpha. Only the tableau
    is in the user's units; all else is for columns of norm 1.
    """
    xp, scale = namespace(quadratic.spread), quadratic.scale
    tableau, weights, zeros = quadratic.working_gram(), weights / scale, xp.zeros_like(scale)
    segment = _Segment(quadratic.correlation / scale, zeros, zeros, tableau.diagonal() / scale**2)
    if passed is not None:
        tableau, segment = _sweep_all(tableau, segment, xp.sign(passed), scale, weights)

    def advance(state: tuple[Array, _Walk]) -> tuple[Array, _Walk]:
        tableau, walk = state
        walk, columns, inverse_pivots = _fill_queue(
            tableau, walk, scale, weights, alphas, max_kinks
        )

        left = columns.T * inverse_pivots
        return when(~walk.finished, lambda old: subtract_product(old, left, columns), tableau), walk

    walk = _Walk(
        xp.array(segment),
        alpha=xp.asarray(xp.inf, scale.dtype),
        kinks=xp.zeros((), xp.int32),
        finished=xp.asarray(False),
        coef=xp.zeros((len(alphas), len(scale)), scale.dtype),
        kinks_before=xp.zeros(len(alphas), xp.int32),
    )
    _, walk = repeat(lambda state: ~state[1].finished, advance, (tableau, walk))
    return walk.coef, walk.kinks_before


@kernel
def _fill_queue(
    tableau: Array, walk: _Walk, scale: Array, weights: Array, alphas: Array, max_kinks: Array
) -> tuple[_Walk, Array, Array]:
    """Pass kinks until the queue is full or the last alpha is reached."""
    inverse_scale = 1 / scale

    def finished(queue: _Queue, next_alpha: Array) -> Array:
        return ~(next_alpha > alphas[-1]) | (walk.kinks + queue.length >= max_kinks)

    def has_next(state: tuple[_Segment, _Queue, Array, Array]) -> Array:
        _, queue, _, alpha = state
        return (queue.length < _QUEUE_LENGTH) & ~finished(queue, alpha)

    def pass_kink(state: tuple[_Segment, _Queue, Array, Array]) -> Any:
        before, queue, feature, alpha = state
        column = tableau[feature] * inverse_scale[feature] * inverse_scale
        column -= (queue.inverse_pivots * queue.columns[:, feature]) @ queue.columns
        segment, column = _sweep(before, column, feature, weights)
        slot = queue.length
        queue = _Queue(
            slot + 1,
            put(queue.alphas, alpha, slot, axis=0),
            put(queue.columns, column, slot, axis=0),
            put(queue.inverse_pivots, 1 / before.pivot[feature], slot, axis=0),
            put(queue.lines, segment.coef_line(), slot + 1, axis=0),
        )
        return segment, queue, *_next_kink(segment, weights, alpha)

    segment = _Segment(*walk.segment)
    free = jnp.zeros(_QUEUE_LENGTH, scale.dtype)
    columns = jnp.zeros((_QUEUE_LENGTH, len(scale)), scale.dtype)
    lines = jnp.broadcast_to(segment.coef_line(), (_QUEUE_LENGTH + 1, 2, len(scale)))
    queue = _Queue(jnp.int32(0), free, columns, free, lines)
    start = segment, queue, *_next_kink(segment, weights, walk.alpha)
    segment, queue, _, next_alpha = jax.lax.while_loop(has_next, pass_kink, start)

    passed = jnp.sum(queue.alphas > alphas[:, None], axis=1, dtype=jnp.int32)
    coef = (queue.lines[passed, 0] - alphas[:, None] * queue.lines[passed, 1]) * inverse_scale
    reached = alphas < walk.alpha
    walk = _Walk(
        jnp.stack(segment),
        queue.alphas[-1],
        walk.kinks + queue.length,
        finished(queue, next_alpha),
        jnp.where(reached[:, None], coef, walk.coef),
        jnp.where(reached, walk.kinks + passed, walk.kinks_before),
    )
    return walk, queue.columns * scale, queue.inverse_pivots


def _next_kink(segment: _Segment, weights: Array, alpha: Array) -> tuple[Array, Array]:
    """The feature that next enters or leaves as alpha falls, and where. 0 if none does."""
    level, slope, sign, pivot = segment
    eps = epsilon(level)
    closing_speed = weights + jnp.sign(level) * slope
    # Copies and sums of active features ride on their bound for good, and must stay out.
    can_enter = (pivot > 1e3 * eps) & (closing_speed > eps**0.6 * weights)
    enters = jnp.where(can_enter, jnp.abs(level) / closing_speed, 0)
    enters = jnp.where((weights == 0) & (pivot > 1e3 * eps), jnp.inf, enters)
    leaves = jnp.where((sign * level < 0) & (weights > 0), level / slope, 0)
    kinks = jnp.where(sign == 0, enters, leaves)
    feature = jnp.argmax(kinks)
    return feature, jnp.minimum(kinks[feature], alpha)  # rounding can make a kink overdue


def _sweep(
    segment: _Segment, column: Array, feature: Array, weights: Array
) -> tuple[_Segment, Array]:
    """The segment after a feature enters or leaves, and the column to queue for the tableau."""
    level, slope, sign, pivot = (field[feature] for field in segment)
    entering = sign == 0
    direction = jnp.where(entering, 1, -1)
    new_sign = jnp.where(entering, jnp.where(level < 0, -1, 1), 0).astype(sign.dtype)
    # While a feature is active, its correlation is pinned to `alpha * sign * weight`.
    level, slope = level / pivot, (slope + new_sign * weights[feature]) / pivot
    own = (direction * level, direction * slope - sign * weights[feature], new_sign, -1 / pivot)
    others = (
        segment.level - column * level,
        segment.slope - column * slope,
        segment.sign,
        segment.pivot - column**2 / pivot,
    )
    here = jnp.arange(len(column)) == feature
    swept = _Segment(*(jnp.where(here, a, b) for a, b in zip(own, others, strict=True)))
    # With this entry, the rank-one update also turns the feature's row into `+-column / pivot`.
    return swept, jnp.where(here, pivot - direction, column)


def _sweep_all(
    gram: Array, segment: _Segment, sign: Array, scale: Array, weights: Array
) -> tuple[Array, _Segment]:
    """Let every feature with a sign enter at once: `_sweep` with a block for a pivot."""
    xp = namespace(gram, sign)
    # Under a trace, the block has room for all features and a mask picks the active ones.
    slots = xp.arange(len(sign)) if tracing() else xp.flatnonzero(sign)
    used = xp.abs(sign[slots])
    rows = gram[slots] * (used / scale[slots])[:, None] / scale
    block = rows[:, slots] * used + xp.diag(1 - used + 4 * epsilon(gram))
    rows = assign(rows, (xp.arange(len(slots)), slots), 0)
    solved = xp.linalg.inv(block) @ rows
    level, slope = (line - line[slots] @ solved for line in (segment.level, sign * weights))
    pivot = segment.pivot - xp.einsum("kp,kp->p", rows, solved) - 2 * xp.abs(sign)
    return subtract_product(gram, (rows * scale).T, solved * scale), _Segment(
        level, slope, sign, pivot
    )
