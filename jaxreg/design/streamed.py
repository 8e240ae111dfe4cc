"""X that is larger than memory. Each product is a pass over it, which compiled code calls for."""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from jaxreg.arrays import Array, namespace, pytree, static
from jaxreg.design.matrix import Matrix
from jaxreg.design.moments import Moments
from jaxreg.design.source import Source

_sources: weakref.WeakValueDictionary[int, Source] = weakref.WeakValueDictionary()
_numbers = itertools.count()


@pytree
class Streamed(Matrix):
    """The source goes by its number, so that compiled code neither keeps it nor depends on it."""

    has_callbacks: ClassVar[bool] = True
    number: Array
    shape: tuple[int, int] = static()
    about_origin: bool = static()  # whether the source's origin is taken from every row

    @classmethod
    def of(cls, source: Source, about_origin: bool) -> "Streamed":
        """Valid for as long as the caller keeps `source`."""
        number = next(_numbers)
        _sources[number] = source
        return cls(np.int32(number), source.shape, about_origin)

    def __matmul__(self, stack: Array) -> Array:
        return _times(self, stack)

    def __rmatmul__(self, stack: Array) -> Array:
        return _transposed_times(self, stack.T).T

    def cross_product(self, row_factors: Array) -> Array:
        return self._pass(lambda X, f: (X.T * f) @ X, row_factors, 2 * self.shape[1:])

    def mean_and_square(self, weights: Array) -> tuple[Array, Array]:
        both = self._pass(lambda X, w: np.stack([w @ X, w @ X**2]), weights, (2, self.shape[1]))
        return both[0], both[1]

    def moments(self, y: Array, weights: Array | None) -> Moments:
        source = _sources[int(self.number)]
        blocks = source.summarize(y, weights)
        if self.about_origin:
            blocks = blocks._replace(x_origin=blocks.x_origin - source.origin)
        return blocks.merged(np.ones(1, bool))

    @property
    def affords_gram(self) -> bool:
        return True

    def _pass(
        self,
        function: Callable[..., Array],
        operand: Array,
        shape: tuple[int, ...],
        by_row: bool = False,
    ) -> Array:
        """The sum of `function(X, operand)` over blocks of both, or `by_row` its stack over X's."""
        dtype, about_origin = operand.dtype, self.about_origin

        def on_host(number: Array, operand: Array) -> Array:
            source, result = _sources[int(number)], np.zeros(shape, dtype)
            for rows, X, _ in source:
                X = X - source.origin if about_origin else X
                if by_row:
                    result[rows] = function(X, operand)
                else:
                    result += function(X, operand[rows])
            return result

        if namespace(self.number, operand) is np:
            return on_host(self.number, operand)

        # The callback's thread does not have x64 switched on, so numbers cross as their bytes.
        def callback(number: Array, raw: Array) -> Array:
            number, operand = int(number), np.asarray(raw).view(dtype)[..., 0]
            result = _sources[number].server.submit(lambda: on_host(number, operand))
            # After an exception, which the caller gets, NaN ends the compiled loops.
            result = np.full(shape, np.nan, dtype) if result is None else result
            return result[..., None].view(np.uint8)

        raw = jax.lax.bitcast_convert_type(operand, np.uint8)
        like = jax.ShapeDtypeStruct((*shape, dtype.itemsize), np.uint8)
        raw = jax.pure_callback(callback, like, self.number, raw, vmap_method="sequential")
        return jax.lax.bitcast_convert_type(raw, dtype)


@jax.custom_vjp
def _times(X: Streamed, stack: Array) -> Array:
    return X._pass(np.matmul, stack, (len(X), *stack.shape[1:]), by_row=True)


@jax.custom_vjp
def _transposed_times(X: Streamed, stack: Array) -> Array:
    return X._pass(lambda X, part: X.T @ part, stack, (X.shape[1], *stack.shape[1:]))


def _forward(product: Any, X: Streamed, stack: Array) -> tuple[Array, Streamed]:
    return product(X, stack), X


_times.defvjp(
    functools.partial(_forward, _times), lambda X, pull: (None, _transposed_times(X, pull))
)
_transposed_times.defvjp(
    functools.partial(_forward, _transposed_times), lambda X, pull: (None, _times(X, pull))
)
