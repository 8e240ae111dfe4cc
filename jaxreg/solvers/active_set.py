"""Newton steps on the coefficients that a sparse penalty leaves free."""

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon
from jaxreg.design import Gram, Quadratic
from jaxreg.proximal import Sum
from jaxreg.solvers.newton_systems import solve_grouped, solve_separable

_LENGTHS = (1.0, 0.5, 0.25, 0.125)


def newton(quadratic: Quadratic, penalty: Sum, coef: Array, wanted: Array) -> Array:
    """Minimize over the support with the signs fixed, dropping those that reach a stop."""
    strengths, zeros = penalty.strengths, jnp.zeros_like(coef)
    l1, l2 = (zeros if term is None else term for term in (strengths.l1, strengths.l2))
    has_kink = (l1 > 0) | bool(penalty.rough)
    has_own_kink = has_kink if penalty.separable else l1 > 0

    def others(coef: Array) -> Array:
        return sum((term.value(coef) for term in penalty.rough), jnp.zeros((), coef.dtype))

    def is_free(coef: Array) -> Array:
        return strengths.is_free(coef) & ((coef != 0) | ~has_kink) & (quadratic.spread > 0)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, _ = state
        support = is_free(coef)
        slope = (quadratic.evaluate(coef)[0] + l2 * coef + l1 * jnp.sign(coef)) * support
        pull = jax.grad(others)(coef) * support
        right = slope + pull
        if penalty.separable:
            bend = jax.jvp(jax.grad(others), (coef,), (jnp.ones_like(coef),))[1]
            ridge = None if strengths.l2 is None and not penalty.rough else (l2 + bend) * support
            direction = -solve_separable(quadratic, ridge, support, right)
        else:
            groups = penalty.rough[0].operator
            direction = -solve_grouped(quadratic, groups, coef, pull, l2, support, right)

        # Halting at the first stop always descends. A longer step may drop many at once.
        crosses_zero = (coef * direction < 0) & has_own_kink
        stops = strengths.clip(jnp.where(crosses_zero, 0, jnp.copysign(jnp.inf, direction)))
        reach = jnp.where(direction != 0, (stops - coef) / direction, jnp.inf)
        if not penalty.separable:  # a group stops where it passes closest to zero
            inward, size = map(groups.pooled, (-coef * direction, coef**2))
            reach = jnp.minimum(reach, jnp.where(inward > 0, size / inward, jnp.inf))
            stops = zeros
        lengths = jnp.array([jnp.minimum(reach.min(), 1), *_LENGTHS], coef.dtype)[:, None]
        if not penalty.separable:  # that step need not descend, so try parts of it too
            lengths = jnp.concatenate([lengths, lengths[:1] * lengths[2:] ** 2])
        landings = jnp.where(reach <= lengths, stops, strengths.clip(coef + lengths * direction))
        moves = landings - coef
        changes = moves @ slope + (_curvature(quadratic, moves) + moves**2 @ l2) / 2
        if penalty.rough:
            changes += jax.vmap(others)(landings) - others(coef) * (1 + 8 * epsilon(coef))
        best = jnp.nanargmin(changes)
        new = jnp.where(changes[best] <= 0, landings[best], coef)
        return new, (support & ~is_free(new)).any()

    return jax.lax.while_loop(lambda state: state[1], step, (coef, wanted))[0]


def _curvature(quadratic: Quadratic, moves: Array) -> Array:
    if isinstance(quadratic, Gram):
        return jnp.vecdot(moves @ quadratic.gram, moves)
    return jnp.sum((quadratic.X @ moves.T) ** 2, axis=0)
