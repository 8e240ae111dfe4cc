"""Proximal Newton (Lee, Sun and Saunders, 2014) for any loss over rows, plus any penalty.

Each step minimizes the penalty plus a quadratic model of the loss, whose curvature comes from
autodiff. A step that does not descend is cut back by a line search, and failing that, tried again
with more damping. That deals with overflow and with curvature that is zero or negative. Where the
Hessian is costly, BFGS updates carry it along the path until progress slows.

The parameters are (targets, features + 1), and the last column is the intercept.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon, kernel, select, when
from jaxreg.design import Rows
from jaxreg.optimality import Gauge
from jaxreg.proximal import Parts, Sum
from jaxreg.proximal.operator import Term
from jaxreg.solvers.base import Objective, Point, Solution, Stopping
from jaxreg.solvers.quadratic_model import Model, hessian_times, minimize_model

_MOST_STEPS = 100  # least squares gets a fifth, since its model is exact
# Where ADMM keeps reaching its iteration limit, the certificate's Newton steps finish sooner. They
# need a start near the minimum.
_MAX_UNSOLVED_MODELS, _MAX_HANDOVER_RESIDUAL = 5, 0.1
_FEW_ROWS = 200  # up to here, a Hessian costs less than solving with it
_GOOD_PROGRESS = 0.05  # the residual's ratio from one step to the next
_LONG_MOVE = 0.1  # of one row's prediction, in units of the first misfit


class _Iterate(NamedTuple):
    point: Point
    gauge: Gauge
    total: Array  # with the penalty
    residual: Array


class _State(NamedTuple):
    """What lasts from one alpha to the next."""

    at: _Iterate
    hessian: Array  # of the loss alone
    outdated: Array
    stiffness: Array  # ADMM's
    surprise: Array  # the gradient after an alpha's first step, less what the model foretold
    earlier: Array  # the solutions at the two alphas before the latest


class _Search(NamedTuple):
    """What starts afresh at each alpha."""

    damping: Array
    move: Array  # the last one tried; at first, a guess
    cut_back: Array  # whether the next step searches along it
    unsettled: Array  # whether to go on even if the residual is small
    steps: Array
    unsolved_count: Array  # of the models on which ADMM reached its iteration limit


def objective_of(rows: Rows, penalty: Sum) -> Objective:
    parts = Parts((penalty, Sum()), (len(rows.columns) - 1, 1))
    return Objective(rows.value_and_gradient, parts, lambda point, *_: rows.gauge(point.params))


def goes_by_rows(rows: Rows, penalty: Sum) -> bool:
    """Groups can make the support outgrow the rows. Systems of their size are then smaller."""
    has_groups = penalty.chains and penalty.sparse and not penalty.separable
    is_wide = rows.y.shape[1] == 1 and len(rows.y) < len(rows.columns) and not rows.is_lazy
    return has_groups and is_wide


@kernel
def newton_path(
    rows: Rows, penalty: Sum, alphas: Array, start: Array, stopping: Stopping
) -> Solution:
    """Solve at each alpha in turn, starting from the one before."""

    step_limit = _MOST_STEPS // (5 if rows.loss.traced is None and penalty.convex else 1)

    def solve(state: _State, case: tuple[Array, Array]) -> tuple[_State, Solution]:
        alpha, is_even = case
        scaled = penalty.at(alpha)
        objective = objective_of(rows, scaled)

        def unfinished(carry: tuple[_State, _Search]) -> Array:
            state, search = carry
            allowed = (search.steps < stopping.max_steps) & (search.steps < step_limit)
            is_slow = scaled.convex & (search.unsolved_count >= _MAX_UNSOLVED_MODELS)
            allowed &= ~(is_slow & (state.at.residual < _MAX_HANDOVER_RESIDUAL))
            hopeful = search.damping < 1e30
            return ((state.at.residual > stopping.tol) | search.unsettled) & allowed & hopeful

        point = objective.at(state.at.point.params) if scaled.has_smooth else state.at.point
        at = _judge(objective, point, state.at.gauge)
        state = state._replace(at=at, surprise=jnp.where(is_even, state.surprise, 0))
        # A stationary start may be a poor one if the penalty is not convex, so it is unsettled.
        flags, zero = (jnp.array(False), jnp.array(not scaled.convex)), jnp.int32(0)
        trail = jnp.stack([point.params, *state.earlier])
        move = _foreseen(trail) * (is_even & scaled.convex)
        search = _Search(0 * alpha, move, *flags, zero, zero)
        state, search = jax.lax.while_loop(
            unfinished, lambda carry: _step(rows, scaled, stopping.tol, *carry), (state, search)
        )
        found = Solution(state.at.point.params, search.steps, state.at.residual)
        return state._replace(earlier=trail[:2]), found

    objective = objective_of(rows, penalty.at(alphas[0]))
    point = objective.at(objective.penalty.feasible(start))
    first = _Iterate(point, objective.gauge(point), point.value, point.value)
    shape = rows.columns.shape[::-1] if goes_by_rows(rows, penalty) else 2 * start.shape
    hessian, stiffness = jnp.zeros(shape, start.dtype), jnp.full_like(point.value, 0.3)
    zeros = jnp.zeros((2, *start.shape), start.dtype)
    state = _State(first, hessian, jnp.array(True), stiffness, zeros[0], zeros)
    # Along an even grid, each first step is about as wrong as the last one, which can be foreseen.
    spacing = jnp.diff(alphas, prepend=jnp.full(2, alphas[0]))
    is_even = jnp.abs(spacing[1:] - spacing[:-1]) < 0.3 * jnp.abs(spacing[:-1])
    return jax.lax.scan(solve, state, (alphas, is_even))[1]


def _foreseen(trail: Array) -> Array:
    """The next move along an even grid, given the last three solutions, latest first."""
    last, before = trail[0] - trail[1], trail[1] - trail[2]
    is_steady = (trail != 0).all(axis=0) & (abs(last - before) < abs(last))
    move = last + is_steady * (last - before)
    return jnp.where((trail[0] + move) * trail[0] > 0, move, -trail[0])


def _step(
    rows: Rows, penalty: Sum, tol: Array, state: _State, search: _Search
) -> tuple[_State, _Search]:
    objective, before, eps = objective_of(rows, penalty), state.at, epsilon(search.move)
    params, _, gradient = before.point
    is_first = search.steps == 0
    is_cheap = len(rows.y) <= max(_FEW_ROWS, 2 * params.size) or penalty.has_smooth

    is_exact = rows.loss.traced is None and penalty.sparse and penalty.convex

    def newton_step() -> tuple[Array, ...]:
        is_due = is_cheap or state.outdated
        measure = rows.hessian_root if goes_by_rows(rows, penalty) else rows.hessian
        hessian = when(is_due, lambda _: measure(params), state.hessian)
        model = Model(
            params,
            gradient + state.surprise * is_first,
            hessian,
            (search.damping + eps**0.8) * before.gauge.scale**2,
        )
        # The model is worth solving only as accurately as it stands for the loss.
        accuracy = 0 if is_exact else 1e-4 if is_cheap else 1e-2
        goal = jnp.maximum(0.3 * tol, accuracy * jnp.minimum(before.residual, 1))
        goal *= ~search.unsettled | (before.residual > tol)  # a step for its own sake is exact
        guess = objective.penalty.feasible(params + search.move * is_first)
        local = _release_flat_coefficients(penalty, params[:, :-1], search.damping > 0)
        return hessian, *minimize_model(model, guess, before.gauge, local, goal, state.stiffness)

    def line_search() -> tuple[Array, ...]:
        proposal = _least_along(rows, objective, params, search.move)
        return state.hessian, proposal, state.stiffness, jnp.array(False)

    hessian, proposal, stiffness, is_unsolved = jax.lax.cond(
        search.cut_back, line_search, newton_step
    )
    point, move = objective.at(proposal), proposal - params
    after = _judge(objective, point, objective.gauge(point))

    # Near a minimum, the fall in value is lost in rounding, and the residual decides.
    rounding = eps**0.5 * (abs(before.total) + jnp.sum(before.gauge.magnitude**2))
    closer = (after.residual < before.residual) & (after.total <= before.total + rounding)
    accepted = ((after.total < before.total) | closer) & (after.residual >= 0)
    surprise = point.gradient - gradient - hessian_times(hessian, move)
    is_smooth = accepted & (not penalty.has_smooth)
    surprise = jnp.where(is_first, jnp.where(is_smooth, surprise, 0), state.surprise)
    if not is_cheap:
        hessian = jnp.where(
            accepted & ~is_first, _bfgs(hessian, move, point.gradient - gradient), hessian
        )
    slow = (after.residual > jnp.maximum(tol, _GOOD_PROGRESS * before.residual)) & ~is_first

    # A point part of the way along a step lacks the exact zeros of its end, so it is not final.
    unsettled = accepted & search.cut_back
    if not penalty.convex:  # the way out of a poor stationary point may only have been too long
        moved_far = abs(rows.moved_by(move)).max() > _LONG_MOVE * rows.unit
        unsettled |= moved_far & (
            accepted & (before.residual > tol) | ~accepted & (search.damping < 1)
        )
    cut_back = ~accepted & ~search.cut_back & penalty.convex
    raised = jnp.maximum(
        search.damping * jnp.where(cut_back, 1, 10), 1e-6 if penalty.convex else 1e-2
    )
    damping = jnp.where(accepted, search.damping / jnp.where(search.cut_back, 1, 10), raised)
    return (
        _State(
            select(accepted, after, before),
            hessian,
            slow | ~accepted | search.cut_back,
            stiffness,
            surprise,
            state.earlier,
        ),
        _Search(
            damping,
            move,
            cut_back,
            unsettled,
            search.steps + 1,
            search.unsolved_count + is_unsolved,
        ),
    )


def _release_flat_coefficients(penalty: Sum, coef: Array, is_due: Array) -> Sum:
    """If `is_due`, remove separable non-convex terms from the coefficients where they are flat.

    On a tail of the loss, a quadratic model underestimates the cost of zeroing a large coefficient.
    It would propose that in every step, and the damping that prevents it stalls the iteration.
    """

    def release(term: Term) -> Term:
        if term.operator.convex or not term.operator.separable:
            return term
        is_flat = is_due & (coef != 0) & (jax.grad(term.value)(coef) == 0)
        operator = term.operator.map(lambda w: jnp.where(is_flat.reshape(w.shape), 0, w))
        return replace(term, operator=operator)

    return replace(penalty, terms=tuple(map(release, penalty.terms)))


def _judge(objective: Objective, point: Point, gauge: Gauge) -> _Iterate:
    return _Iterate(point, gauge, objective.total(point), objective.residual(point, gauge))


def _least_along(rows: Rows, objective: Objective, params: Array, move: Array) -> Array:
    """Bisection on the slope, which can find the narrow bend of a loss such as Huber's."""
    base, shift = rows.predict(params), rows.moved_by(move)

    def penalty(length: Array) -> Array:
        moved = params + length * move
        return objective.penalty.compute_value(moved)

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.sqrt(low * high)
        slope = jnp.vdot(rows.slopes(base + middle * shift), shift) / rows.cost
        falls = slope + jax.grad(penalty)(middle) < 0
        return jnp.where(falls, middle, low), jnp.where(falls, high, middle)

    one = jnp.ones((), move.dtype)
    return params + jax.lax.fori_loop(0, 40, halve, (epsilon(move) * one, one))[0] * move


def _bfgs(hessian: Array, move: Array, change: Array) -> Array:
    """The nearest Hessian that explains a change in the gradient."""
    expected = jnp.tensordot(hessian, move)
    seen, predicted = jnp.vdot(change, move), jnp.vdot(expected, move)
    update = jnp.tensordot(change / seen, change, 0) - jnp.tensordot(
        expected / predicted, expected, 0
    )
    is_signal = (seen > 0.2 * predicted) & (seen < 5 * predicted)
    return jnp.where(is_signal, hessian + update, hessian)
