"""The prox of a sum from those of its terms (Bauschke and Combettes, 2008).

Each term in turn takes what it wants off the coefficients, given what the others have taken.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon
from jaxreg.derivatives import differentiated_as, implicit

_MOST_CYCLES = 2000


def dykstra(terms: list[Any], coef: Array, step: Array) -> tuple[Array, Array, Array]:
    """The prox, each term's version of it, and for each coefficient how far off it may be."""
    taken, points, error = _iterate(*jax.lax.stop_gradient((terms, coef, step)))
    moved = differentiated_as(_what_is_left, points[-1], None, taken, terms, coef, step)
    return jnp.where((points == 0).any(axis=0), 0, moved), points, error


def _iterate(terms: list[Any], coef: Array, step: Array) -> tuple[Array, Array, Array]:
    rounding = 2 * epsilon(coef) * jnp.max(jnp.abs(coef) / jnp.sqrt(step)) * jnp.sqrt(step)

    def cycle(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        taken, _, cycles = state
        points = []
        for index, term in enumerate(terms):
            given = coef - taken.at[index].set(0).sum(axis=0)
            points.append(term.prox(given, step))
            taken = taken.at[index].set(given - points[-1])
        return taken, jnp.stack(points), cycles + 1

    def disagreement(points: Array) -> Array:  # none is the condition for a minimum
        return jnp.maximum(jnp.abs(points - points[-1]).max(axis=0) - rounding, 0)

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        _, points, cycles = state
        return (cycles == 0) | ((disagreement(points) > 0).any() & (cycles < _MOST_CYCLES))

    zeros = jnp.zeros((len(terms), *coef.shape), coef.dtype)
    taken, points, _ = jax.lax.while_loop(unfinished, cycle, (zeros, zeros, 0))
    return taken, points, disagreement(points)


def _what_is_left(_: Array, taken: Array, terms: list[Any], coef: Array, step: Array) -> Array:
    """What the terms take minimizes the dual problem, so the implicit rule applies to it."""

    def dual_gradient(taken: Array) -> Array:
        return (taken.sum(axis=0) - coef) / step * jnp.ones_like(taken)

    def dual_prox(given: Array) -> Array:
        return given - jnp.stack([term.prox(given[i], step) for i, term in enumerate(terms)])

    return coef - implicit(taken, dual_gradient, dual_prox, step).sum(axis=0)
