"""ADMM (Boyd et al., 2011) for a quadratic plus any penalty with a prox.

It alternates an exact solve of the quadratic with the prox, so correlated columns slow it far less
than they slow gradient steps. One eigendecomposition serves every stiffness.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, positive_or
from jaxreg.design import Gram
from jaxreg.proximal import Sum

_STEPS_PER_ROUND = 10
_OVERSHOOT = 1.6


class Spectrum(NamedTuple):
    """The eigenvalues and eigenvectors of a Gram matrix, in the units of the prox's steps."""

    steps: Array
    values: Array
    vectors: Array

    @classmethod
    def of(cls, gram: Array, penalty: Sum) -> "Spectrum":
        steps = penalty.admissible(1 / positive_or(gram.diagonal(), 1))
        values, vectors = jnp.linalg.eigh(gram * jnp.sqrt(jnp.outer(steps, steps)))
        return cls(steps, values, vectors * jnp.sqrt(steps)[:, None])


class _State(NamedTuple):
    coef: Array
    pressure: Array  # the penalty's subgradient at `coef`
    stiffness: Array
    rounds: Array


def admm(
    quadratic: Gram,
    spectrum: Spectrum,
    penalty: Sum,
    coef: Array,
    stiffness: Array,
    unfinished: Callable[[Array, Array], Array],
) -> tuple[Array, Array, Array]:
    """Go on while `unfinished(coef, rounds)`. Returns both, and the last stiffness."""
    steps, values, vectors = spectrum

    def size(moves: Array) -> Array:
        return jnp.sqrt(jnp.sum(moves**2 / steps))

    def step(state: _State, _: None) -> tuple[_State, Array]:
        coef, pressure, stiffness, rounds = state
        # As a correction to `coef`, the solve's own rounding does not limit the accuracy.
        imbalance = quadratic.evaluate(coef)[0] + pressure
        free = coef - vectors @ (imbalance @ vectors / (values + stiffness))
        given = coef + _OVERSHOOT * (free - coef) + pressure * steps / stiffness
        new = penalty.prox(given, steps / stiffness)
        state = _State(new, (given - new) * stiffness / steps, stiffness, rounds)
        return state, jnp.stack([size(free - new), size(new - coef)])

    def one_round(state: _State) -> _State:
        state, sizes = jax.lax.scan(step, state, length=_STEPS_PER_ROUND)
        # Stiffen if the two halves disagree by more than they move, and soften if by less.
        gap, move = sizes[_STEPS_PER_ROUND // 2 :].sum(axis=0)
        change = jnp.clip(jnp.sqrt(positive_or(gap, 1e-3 * move) / move), 0.3, 3)
        stiffness = jnp.clip(state.stiffness * jnp.nan_to_num(change, nan=1), 1e-9, 1e4)
        return state._replace(stiffness=stiffness, rounds=state.rounds + 1)

    gradient = quadratic.evaluate(coef)[0]
    short = steps / jnp.maximum(values[-1], 1)
    given = coef - short * gradient
    coef = penalty.prox(given, short)
    start = _State(coef, (given - coef) / short, stiffness, jnp.int32(0))
    last = jax.lax.while_loop(lambda s: unfinished(s.coef, s.rounds), one_round, start)
    return last.coef, last.rounds, last.stiffness
