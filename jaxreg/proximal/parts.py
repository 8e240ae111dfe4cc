"""A different penalty on each stretch of the parameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, pytree, static
from jaxreg.proximal.sums import Sum


@pytree
class Parts:
    """Consecutive stretches of the last axis. The methods are those of `Sum`."""

    sums: tuple[Sum, ...]
    sizes: tuple[int, ...] = static()

    def at(self, alpha: Array) -> "Parts":
        return replace(self, sums=tuple(part.at(alpha) for part in self.sums))

    def smooth_value(self, params: Array) -> Array:
        return sum(self._each(Sum.smooth_value, params))

    def shares(self, params: Array) -> Array:
        return _join(self._each(Sum.shares, params))

    def compute_value(self, params: Array) -> Array:
        """The whole penalty, smooth terms included."""
        return self.shares(params).sum() + self.smooth_value(params)

    def feasible(self, params: Array) -> Array:
        return _join(self._each(Sum.feasible, params))

    def is_nearly_feasible(self, params: Array) -> Array:
        """Whether the constraints move no parameter by more than 0.1%."""
        return (abs(self.feasible(params) - params) <= 1e-3 * abs(params)).all()

    def admissible(self, step: Array) -> Array:
        return _join(self._each(lambda part, own: part.admissible(own) + 0 * own, step))

    def prox(self, params: Array, step: Array) -> Array:
        return self.prox_and_error(params, step)[0]

    def hold(self, params: Array, moved: Array) -> Array:
        return _join(self._each(lambda part, *own: part.strengths.hold(*own), params, moved))

    def prox_and_error(self, params: Array, step: Array) -> tuple[Array, Array]:
        results = self._each(Sum.prox_and_error, params, jnp.broadcast_to(step, params.shape))
        moved = _join([moved for moved, _ in results])
        if all(error is None for _, error in results):
            return moved, None
        return moved, _join([0 * moved if error is None else error for moved, error in results])

    def get_growth(self, params: Array) -> tuple[Array, Array]:
        """`Sum.thresholds` and `Sum.l2`, in the shape of `params`."""
        zeros = jnp.zeros_like(params)
        thresholds = _join(self._each(lambda part, own: own + part.thresholds, zeros))
        return thresholds, _join(self._each(lambda part, own: own + part.l2, zeros))

    def remove_l2(self) -> "Parts":
        return replace(self, sums=tuple(part.remove_l2() for part in self.sums))

    @property
    def convex(self) -> bool:
        return all(part.convex for part in self.sums)

    @property
    def has_smooth(self) -> bool:
        return any(part.has_smooth for part in self.sums)

    @property
    def has_terms(self) -> bool:
        """Whether the prox has more than L1 and L2 terms and bounds."""
        return any(part.rough for part in self.sums)

    @property
    def has_prox(self) -> bool:
        return any(part.rough or not part.strengths.absent for part in self.sums)

    def _each(self, method: Callable[..., Any], *arrays: Array) -> list[Any]:
        pieces = (jnp.split(array, np.cumsum(self.sizes)[:-1], axis=-1) for array in arrays)
        return [method(*case) for case in zip(self.sums, *pieces, strict=True)]


def _join(pieces: list[Array]) -> Array:
    return jnp.concatenate(pieces, axis=-1)
