"""Any optax optimizer with any penalty, through the forward-backward envelope.

Thresholding after an optimizer's step is wrong when the optimizer rescales gradients, as Adam
does. Instead, with `z` the proximal-gradient step of length `t` from `w`, the optimizer gets

    f(w) + grad f(w) . (z - w) + |z - w|**2 / 2t + penalty(z)

which is smooth in `w` and, for small `t`, has the minimizers of `f + penalty` (Stella, Themelis
and Patrinos, 2017). The answer is `z`, whose zeros are exact.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxreg.arrays import Array, pytree, select, static
from jaxreg.freezing import find_frozen_entries
from jaxreg.optimality import Gauge
from jaxreg.solvers.base import Objective, Point, Solver, step_is_safe
from jaxreg.solvers.layout import Layout
from jaxreg.traced import Keyed, fingerprint


class _State(NamedTuple):
    point: Point
    iterate: Array
    optimizer_state: Any
    step_size: Array


@pytree
class Envelope(Solver):
    """An optax optimizer as a `Solver`. With no penalty it sees the function itself."""

    name: ClassVar[str] = "optax"
    optimizer: Keyed = static()
    layout: Layout = static()  # the optimizer sees the pytree, on which masks and labels rely

    def init(self, objective: Objective, start: Point, gauge: Gauge) -> _State:
        optimizer_state = self.optimizer.content.init(self.layout.unflatten(start.params))
        return _State(start, start.params, optimizer_state, 0.5 / jnp.max(gauge.scale) ** 2)

    def step(self, objective: Objective, state: _State, gauge: Gauge) -> _State:
        step_size = objective.penalty.admissible(jnp.full_like(state.iterate, state.step_size))

        def envelope(params: Array) -> Array:
            point = objective.at(params)
            # The value gets its slope from `gradient`, which alone knows the present custom rules.
            here, value, gradient = jax.lax.stop_gradient(point)
            point = point._replace(value=value + jnp.vdot(gradient, params - here))
            if not objective.penalty.has_prox:
                return point.value
            target = objective.proximal_step(jax.lax.stop_gradient(point), step_size)
            move = target - params
            model = jnp.vdot(point.gradient, move) + jnp.vdot(move, move / (2 * step_size))
            return point.value + model + objective.penalty.shares(target).sum()

        iterate, optimizer_state = self._descend(envelope, state.iterate, state.optimizer_state)
        point = objective.at(iterate)
        if not objective.penalty.has_prox:
            return _State(point, iterate, optimizer_state, state.step_size)

        landed = objective.at(objective.proximal_step(point, step_size))
        accepted = _State(landed, iterate, optimizer_state, state.step_size)
        # A shorter step is a different envelope, so what the optimizer has learned is void.
        rejected = self.init(objective, state.point, gauge)._replace(step_size=state.step_size / 2)
        safe = step_is_safe(point, landed, 2 * step_size, gauge)
        return select(safe, accepted, rejected)

    def _descend(
        self, function: Callable[[Array], Array], params: Array, state: Any
    ) -> tuple[Array, Any]:
        def flatten(tree: Any) -> Array:
            return self.layout.flatten(tree).reshape(params.shape)

        value, gradient = jax.value_and_grad(function)(params)
        trees = map(self.layout.unflatten, (gradient, params))
        state, updates = _update(
            self.optimizer.content, lambda tree: function(flatten(tree)), state, value, *trees
        )
        return optax.apply_updates(params, flatten(updates)), state


def read_optimizer(optimizer: Any, params: Any) -> tuple[Envelope, list[np.ndarray]]:
    """Return the solver, and for each leaf of `params` a mask of the entries that it freezes."""
    optimizer = optax.with_extra_args_support(optimizer)
    leaves, layout = jax.tree.leaves(params), Layout.create(params)
    value = jax.ShapeDtypeStruct((), jax.typeof(leaves[0]).dtype)

    def update(state: Any, *args: Any) -> Any:
        return _update(optimizer, lambda tree: layout.flatten(tree).sum(), state, *args)

    try:
        init_jaxpr, state = jax.make_jaxpr(lambda p: optimizer.init(p), return_shape=True)(params)
        trace = jax.make_jaxpr(update, return_shape=True)
        update_jaxpr, (next_state, updates) = trace(state, value, params, params)
    except Exception as error:
        raise TypeError(
            f"solver failed on these parameters with {type(error).__name__}: {error}\nIts init and "
            "update must run under jit, and update may require only value, grad and value_fn."
        ) from error
    if _get_shapes((next_state, updates)) != _get_shapes((state, params)):
        raise TypeError(
            "solver must return updates with the structure and shapes of params, and a state with "
            f"those of its initial state. It maps {_get_shapes((state, params))[1]} to "
            f"{_get_shapes((next_state, updates))[1]}."
        )

    def init(params: Any) -> Any:  # a loop needs the dtypes that the state has after an update
        return jax.tree.map(_cast_like, optimizer.init(params), next_state)

    key = fingerprint(init_jaxpr), fingerprint(update_jaxpr), jax.tree.structure(state)
    envelope = Envelope(Keyed(key, optimizer._replace(init=init)), layout)
    return envelope, find_frozen_entries(init_jaxpr, update_jaxpr)


def _update(
    optimizer: Any, function: Any, state: Any, value: Array, gradient: Any, params: Any
) -> tuple[Any, Any]:
    """Return the next state and the updates."""
    extra_args = {"value": value, "grad": gradient, "value_fn": function}
    return optimizer.update(gradient, state, params, **extra_args)[::-1]


def _get_shapes(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    return jax.tree.structure(tree), [leaf.shape for leaf in jax.tree.leaves(tree)]


def _cast_like(value: Array, like: Any) -> Array:
    return value if jax.typeof(value).dtype == like.dtype else jnp.asarray(value, like.dtype)
