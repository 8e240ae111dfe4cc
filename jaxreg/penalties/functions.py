"""Penalties made from a user's functions, and the quadratic form."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import frames, inputs
from jaxreg.arrays import Array, epsilon, pytree, static
from jaxreg.derivatives import differentiated_as, implicit
from jaxreg.penalties.base import Structured
from jaxreg.penalties.consistency import check_prox
from jaxreg.traced import Traced


class _Differentiable(Structured):
    smooth: ClassVar[bool] = True

    def solve(self, coef: Array, step: Array, factor: Array) -> Array:
        """Only `prox` needs this, since solvers use the gradient."""
        found = _Differentiable._descend(*jax.lax.stop_gradient((self, coef, step, factor)))
        return differentiated_as(_balanced, found, None, self, coef, step, factor)

    def _descend(self, coef: Array, step: Array, factor: Array) -> Array:
        """Newton's method, with steps halved until they descend."""

        def objective(flat: Array) -> Array:
            moved = flat.reshape(coef.shape)
            return factor * self.total(moved) + jnp.sum((moved - coef) ** 2 / (2 * step))

        def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            flat, _, count = state
            value, gradient = jax.value_and_grad(objective)(flat)
            move = jnp.linalg.solve(jax.hessian(objective)(flat), gradient)
            move = jnp.where(move @ gradient > 0, move, gradient * step.ravel())
            moves = 0.5 ** jnp.arange(40, dtype=flat.dtype)[:, None] * move
            descends = jax.vmap(objective)(flat - moves) <= value + 8 * epsilon(flat) * abs(value)
            return flat - moves[descends.argmax()], jnp.abs(move).max(), count + 1

        def unfinished(state: tuple[Array, Array, Array]) -> Array:
            flat, moved, count = state
            return (moved > epsilon(flat) ** 0.7 * jnp.abs(flat).max()) & (count < 100)

        start = coef.ravel(), jnp.array(jnp.inf, coef.dtype), 0
        return jax.lax.while_loop(unfinished, improve, start)[0].reshape(coef.shape)


def _balanced(found: Array, penalty: Structured, coef: Array, step: Array, factor: Array) -> Array:
    def gradient(moved: Array) -> Array:
        return factor * jax.grad(penalty.total)(moved) + (moved - coef) / step

    return implicit(found, gradient, lambda same: same, step)


@pytree
class Smooth(_Differentiable):
    """Any differentiable JAX function from the coefficients to a number.

    >>> float(Smooth(lambda coef: jnp.sum(jnp.diff(coef) ** 2)).value([1.0, 3.0, 4.0]))
    5.0
    """

    function: Any = static()
    traced: Any = None

    def bind(self, shape: tuple[int, ...], dtype: np.dtype) -> "Smooth":
        like = jax.ShapeDtypeStruct(shape, dtype)
        return Smooth(None, Traced.for_gradients(_scalar(self.function), like))

    def total(self, coef: Array) -> Array:
        return self.traced(coef)[0]

    def joins_targets(self, targets: int) -> bool:
        return targets > 1


@pytree
class Quadratic(_Differentiable):
    """`coef @ matrix @ coef / 2` for each target: generalized ridge.

    >>> Quadratic([[1.0, 0.0], [0.0, 3.0]]).prox([2.0, 2.0], step=1.0)
    array([1. , 0.5])
    """

    matrix: Array

    def align(self, axes: frames.Axes) -> "Quadratic":
        matrix, given = frames.split_labels("Quadratic.matrix", self.matrix)
        # If only one axis is labelled, the other is in the same order.
        labelled = [labels for labels in given if not frames.is_default_index(labels)]
        is_positional = set(map(str, given[0])) != set(map(str, given[-1]))
        if len(labelled) == 1 and is_positional and matrix.shape == 2 * (len(labelled[0]),):
            given = labelled[0], labelled[0]
        if len(given) != 2:
            raise ValueError("Quadratic.matrix has labels on one axis. Pass a frame or an array.")
        return Quadratic(frames.reorder("Quadratic.matrix", matrix, given, 2 * axes[-1:]))

    def bind(self, shape: tuple[int, ...], dtype: np.dtype) -> "Quadratic":
        matrix = inputs.read_numbers("matrix", self.matrix)
        if matrix.shape != 2 * shape[-1:]:
            raise ValueError(f"matrix has shape {matrix.shape}. Pass shape {2 * shape[-1:]}.")
        return Quadratic(matrix)

    def total(self, coef: Array) -> Array:
        return jnp.vdot(coef @ self.matrix, coef) / 2


@pytree
class Custom(Structured):
    """A penalty given by two JAX functions, of `coef` and of `(coef, step)`.

    `step` is one number. With no value function it is a constraint, and the prox its projection.
    Pass `convex=False` if it is not convex. A prox that contradicts the value on a fixed set of
    inputs and steps raises ValueError when the penalty is used.

    >>> ball = Custom(None, lambda coef, step: coef / jnp.maximum(1, jnp.linalg.norm(coef)))
    >>> ball.prox([3.0, 4.0], step=1.0)
    array([0.6, 0.8])
    """

    uniform_step: ClassVar[bool] = True
    value_function: Any = static()
    prox_function: Any = static()
    convex: bool = static(default=True)  # type: ignore[misc]
    traced: Any = None  # once bound: the value, the prox, and the result of `check_prox`

    def bind(self, shape: tuple[int, ...], dtype: np.dtype) -> "Custom":
        def prox(coef: Array, step: Array) -> Array:
            moved = self.prox_function(coef, step)
            if jnp.shape(moved) != shape:
                raise ValueError(f"The prox returned shape {jnp.shape(moved)}. Return {shape}.")
            return moved.astype(coef.dtype)

        coef, step = (jax.ShapeDtypeStruct(size, dtype) for size in (shape, ()))
        value = None if self.constraint else Traced.of(_scalar(self.value_function), coef)
        traced = value, Traced.of(prox, coef, step)
        return Custom(None, None, self.convex, (*traced, check_prox(*traced, self.convex)))

    def total(self, coef: Array) -> Array:
        if not self.constraint:
            return self.traced[0](coef)[0]
        distance = jnp.abs(self.solve(coef, jnp.ones((), coef.dtype), 1) - coef).max()
        return jnp.where(distance <= epsilon(coef) ** 0.5 * jnp.abs(coef).max(), 0, jnp.inf)

    def solve(self, coef: Array, step: Array, factor: Array) -> Array:
        return self.traced[1](coef, step * factor)[0]

    def joins_targets(self, targets: int) -> bool:
        return targets > 1

    @property
    def constraint(self) -> bool:  # type: ignore[override]
        return (self.value_function if self.traced is None else self.traced[0]) is None

    @property
    def valid(self) -> Array:
        return True if self.traced[2] is None else self.traced[2]


def _scalar(function: Any) -> Any:
    def checked(coef: Array) -> Array:
        value = function(coef)
        if jnp.shape(value) != ():
            raise ValueError(f"The penalty returned shape {jnp.shape(value)}. Return one number.")
        return jnp.asarray(value, coef.dtype)

    return checked
