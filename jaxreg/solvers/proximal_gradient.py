"""Accelerated proximal gradient descent with restart and backtracking."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp

from jaxreg.arrays import Array, pytree, select
from jaxreg.optimality import Gauge
from jaxreg.solvers.base import Objective, Point, Solver, step_is_safe

_GROWTH = 1.1  # lets the step recover once the iterates reach a flatter region
_PATIENCE = 3


class _State(NamedTuple):
    point: Point
    previous: Point
    momentum: Array
    step_length: Array
    failures: Array  # in a row


@pytree
class ProximalGradient(Solver):
    """FISTA (Beck and Teboulle, 2009) with gradient restart (O'Donoghue and Candès, 2015).

    There is nothing to tune. Each coordinate's step is divided by its curvature, and their common
    length is halved when a step proves unsafe. A rejected step counts as a step, so that lanes
    under `vmap` never wait in an inner loop.
    """

    name: ClassVar[str] = "proximal gradient"
    finds_its_step: ClassVar[bool] = True

    def init(self, objective: Objective, start: Point, gauge: Gauge) -> _State:
        one = jnp.ones_like(start.value)
        return _State(start, start, momentum=one, step_length=one, failures=jnp.int32(0))

    def step(self, objective: Objective, state: _State, gauge: Gauge) -> _State:
        current = state.point
        momentum = (1 + jnp.sqrt(1 + 4 * state.momentum**2)) / 2
        ahead = _extrapolate(state.previous, current, (state.momentum - 1) / momentum)
        step_size = objective.penalty.admissible(state.step_length / gauge.scale**2)
        landed = objective.at(objective.proximal_step(ahead, step_size))

        move = landed.params - current.params
        overshot = jnp.vdot((ahead.params - landed.params) / step_size, move) > 0
        momentum = jnp.where(overshot, 1, momentum)
        longer = state.step_length * jnp.where(move.any(), _GROWTH, 1)  # rest proves no step safe
        accepted = _State(landed, current, momentum, longer, jnp.int32(0))
        # If much shorter steps fail too, the extrapolation is to blame, and not their length.
        misled = (state.failures == _PATIENCE) & (state.momentum > 1)
        rejected = state._replace(
            momentum=jnp.where(misled, 1, state.momentum),
            step_length=state.step_length * jnp.where(misled, 2.0**_PATIENCE, 0.5),
            failures=state.failures + 1,
        )
        safe = step_is_safe(ahead, landed, step_size, gauge)
        return select(safe, accepted, rejected)


def _extrapolate(previous: Point, current: Point, share: Array) -> Point:
    """The point further along, as it would be for a quadratic. That spares a gradient a step."""
    move = share * (current.params - previous.params)
    gradient = current.gradient + share * (current.gradient - previous.gradient)
    value = current.value + jnp.vdot(move, current.gradient + gradient) / 2
    return Point(current.params + move, value, gradient)
