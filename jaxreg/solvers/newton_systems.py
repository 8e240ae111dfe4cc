"""Solving with the Hessian of a quadratic plus a penalty, on the coefficients that are free."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve

from jaxreg.arrays import Array, epsilon, positive_or
from jaxreg.design import Columns, ColumnsAndGram, Gram, Quadratic


def solve_separable(
    quadratic: Quadratic, ridge: Array | None, support: Array, right: Array
) -> Array:
    """The penalty's Hessian is `diag(ridge)`. The system is nudged away from singular."""
    eps, unit = epsilon(right), support / quadratic.scale
    # Only an L2 term lets the support far outgrow the rows.
    is_wide = isinstance(quadratic, Columns) and not isinstance(quadratic, ColumnsAndGram)
    if ridge is not None and is_wide:
        ease = support / jnp.maximum(ridge, eps**0.5 * quadratic.scale**2)
        return _by_rows(quadratic, lambda vector: ease * vector, right)

    ridge, right = 0 * unit if ridge is None else ridge * unit**2, right * unit
    gram, diagonal = quadratic.gram, ridge + ~support + 4 * eps * support.sum(dtype=right.dtype)
    scaled = gram * jnp.outer(unit, unit) + jnp.diag(diagonal)
    return unit * cho_solve((jax.lax.linalg.cholesky(scaled, symmetrize_input=False), True), right)


def solve_grouped(
    quadratic: Quadratic,
    groups: Any,
    coef: Array,
    pull: Array,
    ridge: Array,
    support: Array,
    right: Array,
) -> Array:
    """`pull` is the gradient of the groups' norms.

    A norm bends in all directions but its own: its Hessian is `diag(pull / coef)`, less
    `outer(pull, pull) / (pull @ coef)`.
    """
    bend = jnp.where(support, pull / coef, 0)
    if isinstance(quadratic, Gram):
        together = groups.numbers[:, None] == groups.numbers
        straight = together * jnp.outer(pull / positive_or(groups.pooled(pull * coef), 1), pull)
        gram = quadratic.gram + (jnp.diag(bend) - straight)
        return solve_separable(Gram(gram, jnp.sqrt(gram.diagonal()), 0, 0), ridge, support, right)

    ridge = jnp.maximum(ridge, epsilon(coef) ** 0.5 * quadratic.scale**2)
    ease = support / (bend + ridge)
    along = ease * pull
    gain = along / positive_or(groups.pooled(along * coef * ridge), jnp.inf)  # Sherman and Morrison
    return _by_rows(quadratic, lambda v: ease * v + gain * groups.pooled(along * v), right)


def _by_rows(quadratic: Any, inverse: Callable[[Array], Array], right: Array) -> Array:
    """Woodbury's identity, given the inverse of the penalty's Hessian. It costs half the digits."""
    X, eased = quadratic.X, jax.vmap(inverse)(quadratic.X)
    factor = cho_factor(jnp.eye(len(X), dtype=X.dtype) + eased @ X.T)
    return inverse(right - cho_solve(factor, X @ inverse(right)) @ X)
