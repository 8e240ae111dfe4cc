"""Constraints: penalties that are 0 on a set and infinite off it. `alpha` does not scale them."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from jaxreg import inputs
from jaxreg.arrays import Array, epsilon, pytree
from jaxreg.penalties.base import Penalty, Structured, as_array
from jaxreg.proximal import Strengths, Sum


@pytree
class Box(Penalty):
    """`lower <= coef <= upper`, in the units of the user's columns. None leaves a side open.

    >>> Box(-1, 1).prox(np.array([3.0, 0.5]), step=1.0)
    array([1. , 0.5])
    """

    lower: Array | None = None
    upper: Array | None = None
    _coefficient_fields: ClassVar = {"lower": -np.inf, "upper": np.inf}

    def as_sum(self) -> Sum:
        lower, upper = as_array(self.lower, -np.inf), as_array(self.upper, np.inf)
        return Sum(Strengths(lower=lower, upper=upper))


@pytree
class NonNegative(Penalty):
    """`coef >= 0`."""

    def as_sum(self) -> Sum:
        return Box(lower=0.0).as_sum()


@pytree
class Simplex(Structured):
    """`coef >= 0` and `sum(coef) == size`, along the last axis.

    >>> Simplex().prox([1.0, 0.5, -1.0], step=1.0)
    array([0.75, 0.25, 0.  ])
    """

    constraint: ClassVar[bool] = True
    size: Array = 1.0

    def bind(self, shape: tuple[int, ...], dtype: np.dtype) -> "Simplex":
        return Simplex(inputs.read_strengths(self.size, ()))

    def total(self, coef: Array) -> Array:
        slack = epsilon(coef) ** 0.5 * self.size
        inside = (coef >= -slack).all() & (jnp.abs(coef.sum(axis=-1) - self.size) <= slack).all()
        return jnp.where(inside, 0, jnp.inf)

    def solve(self, coef: Array, step: Array, factor: Array) -> Array:
        # All fall by `step * level` but stop at 0. The level is right for the true support, which
        # is a prefix in this order, and too low for every other prefix.
        order = jnp.argsort(-coef / step, axis=-1)
        sums, steps = (jnp.take_along_axis(a, order, -1).cumsum(axis=-1) for a in (coef, step))
        moved = coef - step * jnp.max((sums - self.size) / steps, axis=-1, keepdims=True)
        return jnp.where(moved > 0, moved, 0)

    @property
    def valid(self) -> Array:
        return self.size >= 0
