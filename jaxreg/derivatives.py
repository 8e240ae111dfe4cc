"""The one rule by which every minimizer is differentiated. No iteration is ever unrolled.

Whatever solver found it, a minimizer is left where it is by a proximal-gradient step:

    params = prox(params - step * gradient(params))

Let J be the Jacobian of the prox and H that of `step * gradient`. If a change of the inputs moves
the right side by `push`, the minimizer moves by the solution of

    (I - J + J H) move = push

J is zero where a coefficient is held, and averages those that are tied, so the penalty itself says
what is free (Bertrand et al., 2022; Blondel et al., 2022).
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxreg.arrays import Array, epsilon, probe
from jaxreg.krylov import conjugate_residuals
from jaxreg.settings import use_standard_settings

type Map = Callable[[Array], Array]


def implicit(
    params: Array,
    gradient: Map,
    prox: Map,
    step: Array,
    must_be_unique: Array = False,
) -> Array:
    """The minimizer `params`, as a function of all that `gradient` and `prox` close over.

    Where the minimizer is one of many, the move is the shortest, or NaN if `must_be_unique`.
    """

    def displacement(params: Array) -> Array:
        return params - prox(params - step * gradient(params))

    def solve_for_move(matrix: Map, push: Array) -> Array:
        # In units of the root of the step, J and H are symmetric.
        unit = jnp.sqrt(step)
        jacobian = jax.linearize(prox, params - step * gradient(params))[1]
        hessian = jax.vjp(gradient, params)[1]

        def J(vector: Array) -> Array:
            return jacobian(unit * vector) / unit

        def rest(vector: Array) -> Array:  # I - H
            return vector - unit * hessian(unit * vector)[0]

        # The inverse is I + J A^-1 J (I - H), where A = J - J (I - H) J is symmetric too.
        def core(vector: Array) -> Array:
            return J(_solve(lambda z: J(z - rest(J(z))), J(vector), vector))

        def forward(_: Map, push: Array) -> Array:
            return push + unit * core(rest(push / unit))

        def backward(_: Map, pull: Array) -> Array:
            return pull + rest(core(unit * pull)) / unit

        move = jax.lax.custom_linear_solve(matrix, push, forward, backward)
        if must_be_unique is False:
            return move
        # A singular system has no solution for an arbitrary right side.
        trial = probe(params.shape, params.dtype) * must_be_unique
        return move * (1 + 0 * jax.lax.custom_linear_solve(matrix, trial, forward, backward).sum())

    return jax.lax.custom_root(displacement, params, lambda _, found: found, solve_for_move)


def implicit_roots(function: Map, roots: Array) -> Array:
    """Like `implicit`, for the roots of a function that treats each entry by itself."""
    return jax.lax.custom_root(
        function, roots, lambda _, found: found, lambda slope, push: push / slope(1 + 0 * roots)
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiated_as(
    stand_in: Callable[..., Any], value: Any, is_valid: Array, *inputs: Any
) -> Any:
    """`value`, with the derivatives of `stand_in(value, *inputs)`, or NaN where it is not valid.

    `stand_in` returns the same value, closes over no tracer, and is traced only when needed.
    """
    return value


@functools.partial(differentiated_as.defjvp, symbolic_zeros=True)
def _tangent(stand_in: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    value, is_valid, *inputs = primals
    leaves, structure = jax.tree.flatten(inputs)
    changes = {
        index: change
        for index, change in enumerate(jax.tree.leaves(tangents[2:]))
        if not isinstance(change, SymbolicZero) and change.dtype != jax.dtypes.float0
    }

    def of_changed(changed: dict[int, Array]) -> Any:
        given = (changed.get(index, leaf) for index, leaf in enumerate(leaves))
        return stand_in(jax.lax.stop_gradient(value), *jax.tree.unflatten(structure, given))

    dtype = jax.tree.leaves(value)[0].dtype
    with use_standard_settings(dtype):
        _, moves = jax.jvp(of_changed, ({index: leaves[index] for index in changes},), (changes,))
        if is_valid is not None:  # every output then depends on every input, even a constant one
            nan_mask = jnp.where(is_valid, 0, jnp.nan) * sum(map(jnp.sum, changes.values()))
            moves = jax.tree.map(lambda move: (move.T + nan_mask.astype(dtype)).T, moves)
    return differentiated_as(stand_in, *primals), moves


def _solve(multiply: Map, right: Array, source: Array) -> Array:
    """NaN unless the answer checks out. `right` has the rounding error of `source`."""
    eps, size = epsilon(right), jnp.abs(source).max()
    size = jnp.where(size == 0, 1, size)
    right, most_steps = right / size, min(100 + 100 * right.size, 50_000)
    norm = jnp.linalg.vector_norm(right)
    noise = 8 * eps * jnp.linalg.vector_norm(source / size)
    found, _ = conjugate_residuals(multiply, right, eps**0.75 * norm + noise, most_steps)
    error = jnp.linalg.vector_norm(multiply(found) - right)
    return jnp.where(error <= eps**0.35 * norm + 8 * noise, found * size, jnp.nan)
