"""Sums of one function of each coefficient's magnitude, which need not be convex."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import inputs
from jaxreg.arrays import Array, epsilon, pytree, static
from jaxreg.derivatives import differentiated_as, implicit_roots
from jaxreg.penalties.base import Structured, as_array
from jaxreg.traced import Traced

_GRID = np.r_[0, np.geomspace(1e-6, 1 / 32, 8)[:-1], np.arange(1, 33) / 32]


class _OfMagnitudes(Structured):
    separable: ClassVar[bool] = True
    sparse: ClassVar[bool] = True
    _coefficient_fields: ClassVar = {"weights": None}
    weights: Array

    @abstractmethod
    def cost(self, size: Array) -> Array:
        """The value for each magnitude."""

    @abstractmethod
    def candidates(self, size: Array, step: Array) -> list[Array]:
        """Magnitudes among which, with 0, the prox is."""

    def total(self, coef: Array) -> Array:
        return self.cost(jnp.abs(coef)).sum()

    def solve(self, coef: Array, step: Array, factor: Array) -> Array:
        size, step = jnp.abs(coef), step * factor
        best = jnp.zeros_like(size)
        for other in self.candidates(size, step):
            costs = step * self.cost(other), step * self.cost(best)
            gain = (other - best) * (size - (other + best) / 2) - (costs[0] - costs[1])
            best = jnp.where(gain >= -4 * epsilon(size) * jnp.abs(costs[1]), other, best)
        return jnp.where(coef < 0, -best, best) + 0.0

    def map(self, function: Callable[[Array], Array]) -> Self:
        return replace(self, weights=function(self.weights))  # type: ignore[type-var]

    @property
    def threshold(self) -> Array:
        return self.weights

    @property
    def valid(self) -> Array:
        return (self.weights >= 0).all()

    def _read_weights(self, shape: tuple[int, ...]) -> Array:
        return inputs.read_strengths(as_array(self.weights), shape, allow_infinite=True)


@pytree
class _Tapered(_OfMagnitudes):
    """Its slope is the threshold `alpha * weights` up to a knee, and then falls evenly to 0."""

    convex: ClassVar[bool] = False
    knee: ClassVar[float]  # in thresholds, as is `gamma`, where the slope reaches 0
    gamma: Array
    weights: Array = None

    def bind(self, shape: tuple[int, ...], dtype: np.dtype) -> Self:
        gamma = inputs.read_numbers("gamma", self.gamma)
        if gamma.ndim or (inputs.is_known(gamma) and gamma <= self.knee + 1):
            raise ValueError(f"gamma is {gamma}. Pass one number above {self.knee + 1:g}.")
        return type(self)(gamma, self._read_weights(shape))

    def at(self, alpha: Array) -> tuple[Self, Array]:
        return replace(self, weights=alpha * self.weights), 1

    def cost(self, size: Array) -> Array:
        size = jnp.where(size < self.gamma * self.weights, size, self.gamma * self.weights)
        past_knee = jnp.where(size > self.knee * self.weights, size - self.knee * self.weights, 0)
        return self.weights * size - past_knee**2 / (2 * (self.gamma - self.knee))

    def candidates(self, size: Array, step: Array) -> list[Array]:
        knee, end = self.knee * self.weights, self.gamma * self.weights
        lowered, curvature = size - step * self.weights, 1 - step / (self.gamma - self.knee)
        tapered = knee + (lowered - knee) / jnp.where(curvature > 0, curvature, 1)
        # Each piece offers its stationary point, if it has one. That is 0 if it lies outside.
        return [
            jnp.where((lowered > 0) & (lowered <= knee), lowered, 0),
            jnp.where((curvature > 0) & (tapered > knee) & (tapered < end), tapered, 0),
            jnp.where(size >= end * (1 - 4 * epsilon(size)), size, 0),
        ]


@pytree
class MCP(_Tapered):
    """The minimax concave penalty (Zhang, 2010).

    With `t = alpha * weights`, it is `t * |coef| - coef**2 / (2 * gamma)` up to `gamma * t`, and
    flat beyond.

    >>> MCP(gamma=3.0).prox([0.5, 2.0, 4.0], step=1.0)
    array([0. , 1.5, 4. ])
    """

    knee: ClassVar[float] = 0
    gamma: Array = 3.0


@pytree
class SCAD(_Tapered):
    """The smoothly clipped absolute deviation (Fan and Li, 2001).

    With `t = alpha * weights`, it is `t * |coef|` up to `t`, and bends to be flat from `gamma * t`.

    >>> SCAD().prox([0.5, 1.5, 4.0], step=1.0)
    array([0. , 0.5, 4. ])
    """

    knee: ClassVar[float] = 1
    gamma: Array = 3.7


@pytree
class Separable(_OfMagnitudes):
    """`sum(weights * function(|coef|))`, for a JAX function of one number that never decreases.

    The prox is found numerically. Pass `convex=True`, if it is, to add it to any other penalty.

    >>> Separable(lambda size: size**2 / 2).prox([3.0, -1.0], step=1.0)
    array([ 1.5, -0.5])
    """

    function: Any = static()
    weights: Array = None
    convex: bool = static(default=False)  # type: ignore[misc]
    traced: Any = None

    def bind(self, shape: tuple[int, ...], dtype: np.dtype) -> "Separable":
        def cost(size: Array) -> Array:
            return jnp.asarray(self.function(size), size.dtype).reshape(())

        traced = Traced.of(jax.value_and_grad(cost), jax.ShapeDtypeStruct((), dtype))
        return Separable(None, self._read_weights(shape), self.convex, traced)

    def cost(self, size: Array) -> Array:
        # The value at 0 is kept out of derivatives, since the slope there may be infinite.
        at_zero = jax.lax.stop_gradient(self.traced)(jnp.zeros((), size.dtype))[0]
        inside = self._evaluate(jnp.where(size > 0, size, 1))[0]
        return self.weights * jnp.where(size > 0, inside, at_zero)

    def candidates(self, size: Array, step: Array) -> list[Array]:
        found = Separable._search(*jax.lax.stop_gradient((self, size, step)))
        return [differentiated_as(_stationary, found, None, self, size, step)]

    def _search(self, size: Array, step: Array) -> Array:
        """The best point of a grid up to `size`, refined by bisection on the slope."""
        shape = (-1,) + (1,) * size.ndim
        grid = size * _GRID.astype(size.dtype).reshape(shape)
        best = jnp.argmin(((grid - size) ** 2 / 2 + step * self.cost(grid))[1:], axis=0)[None]
        low, high = (jnp.take_along_axis(grid, at, 0, mode="clip")[0] for at in (best, best + 2))

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1]) / 2
            falls = middle - size + step * self.weights * self._evaluate(middle)[1] <= 0
            return jnp.where(falls, middle, bracket[0]), jnp.where(falls, bracket[1], middle)

        return jax.lax.fori_loop(0, jnp.finfo(size.dtype).nmant, halve, (low, high))[0]

    def _evaluate(self, sizes: Array) -> list[Array]:
        return [part.reshape(sizes.shape) for part in jax.vmap(self.traced)(sizes.ravel())]


def _stationary(found: Array, penalty: Separable, size: Array, step: Array) -> Array:
    """The slope is zero there. Or it rests on a kink, where the function's two pieces meet."""
    inside, margin = jnp.where(found > 0, found, 1), 64 * epsilon(found)

    def condition(at: Array) -> Array:
        (left, before), (right, after) = (penalty._evaluate(at * (1 + s * margin)) for s in (-1, 1))
        strength = step * penalty.weights
        is_kink = strength * (after - before) > epsilon(found) ** 0.5 * size
        return jnp.where(is_kink, right - left, at - size + strength * before)

    return implicit_roots(condition, inside) * (found > 0)
