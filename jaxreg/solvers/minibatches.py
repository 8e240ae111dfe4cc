"""Any solver on minibatches, with the noise taken out (SVRG: Johnson and Zhang, 2013).

A step is one pass over the shuffled rows. At its start, the *anchor*, the gradient on all rows is
known. Each batch's function is tilted to have that gradient there, so the noise vanishes as the
passes settle, and zeros stay exact at any learning rate.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon, pytree, select, static
from jaxreg.optimality import Gauge
from jaxreg.solvers.base import Objective, Point, Solver


class _State(NamedTuple):
    point: Point
    inner: Any
    leash: Array  # the strength of a pull back to the anchor
    passes: Array


@pytree
class Minibatches(Solver):
    inner: Solver
    key: Array
    rows: int = static()
    size: int = static()

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    def init(self, objective: Objective, start: Point, gauge: Gauge) -> _State:
        inner = self.inner.init(objective, start, gauge)
        return _State(start, inner, jnp.zeros_like(start.value), jnp.int32(0))

    def step(self, objective: Objective, state: _State, gauge: Gauge) -> _State:
        anchor, stiffness = state.point, state.leash * gauge.scale**2

        def on_batch(inner: Any, rows: Array) -> tuple[Any, None]:
            batch = objective._replace(value_and_gradient=lambda at: objective.on_rows(at, rows))
            there = batch.at(anchor.params)
            tilt = anchor.gradient - there.gradient

            def tilted(params: Array) -> tuple[Array, Array]:
                (value, gradient), move = batch.value_and_gradient(params), params - anchor.params
                value += anchor.value - there.value + jnp.vdot(tilt + stiffness * move / 2, move)
                return value, gradient + tilt + stiffness * move

            tilted_batch = objective._replace(value_and_gradient=tilted)
            inner = inner._replace(point=tilted_batch.at(inner.point.params))
            return self.inner.step(tilted_batch, inner, gauge), None

        order = jax.random.permutation(jax.random.fold_in(self.key, state.passes), self.rows)
        batches = order[: self.rows - self.rows % self.size].reshape(-1, self.size)
        inner = jax.lax.scan(on_batch, state.inner, batches)[0]
        point = objective.at(inner.point.params)
        accepted = _State(point, inner, state.leash / 2, state.passes + 1)
        if not self.inner.finds_its_step:
            return accepted

        # A step that suits each batch can be too long for all the rows. Near a minimum, the fall
        # in value is lost in rounding, and the residual decides.
        rise = objective.total(point) - objective.total(anchor)
        rounding = 8 * epsilon(rise) * (jnp.abs(anchor.value) + jnp.sum(gauge.magnitude**2))
        rejected = self.init(objective, anchor, gauge)._replace(
            leash=4 * state.leash + 0.01, passes=accepted.passes
        )
        closer = objective.residual(point, gauge) <= objective.residual(anchor, gauge)
        return select(rise <= jnp.where(closer, rounding, -rounding), accepted, rejected)
