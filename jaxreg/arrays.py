"""One body of code for NumPy and JAX.

Host data is worked on where it lives, in NumPy, which spares a copy and a compilation per shape.
Under a trace the same functions stage JAX operations. These helpers cover what the two spell
differently.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg
from jax.extend.core import get_opaque_trace_state

from jaxreg import caches, progress
from jaxreg.callbacks import run_with_callbacks
from jaxreg.threads import require_jax_threads

type Array = Any  # NumPy or JAX: a union of the two types cannot express "the same kind"

_WORTH_PADDING = 2**21  # numbers; with more, a copy for each fit soon costs more than compiling

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def tracing() -> bool:
    """Whether a JAX transformation (jit, vmap, grad, ...) is in progress."""
    return get_opaque_trace_state() != _NO_TRACE


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any argument is a JAX array, otherwise `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):  # the latter is slow
            return jnp
    return np


def linalg(array: Array) -> Any:
    """`jax.scipy.linalg` for a JAX array, otherwise `scipy.linalg`."""
    return scipy.linalg if namespace(array) is np else jax.scipy.linalg


def static(**field_options: Any) -> Any:
    """A field of a `pytree` that is part of its structure, not a leaf."""
    return dataclasses.field(metadata={"static": True}, **field_options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[Tree](cls: type[Tree]) -> type[Tree]:
    """Make a class a frozen dataclass that JAX transformations can take and return."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def kernel[Tree](function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Compile a function. Outside a trace, its results come back as NumPy arrays."""

    @functools.wraps(function)
    def call(*args: Any) -> Tree:
        result = run_compiled(function, *args)
        return result if tracing() else jax.tree.map(_to_numpy, result)

    return call


def run_compiled[Tree](function: Callable[..., Tree], *args: Any) -> Tree:
    """Call `function` under `jit`. Outside a trace, wait for its result."""
    compiled = caches.jit_counted(function)
    if tracing():
        return compiled(*args)
    require_jax_threads()
    return run_with_callbacks(lambda: awaited(compiled(*args)), args)


def is_key(array: Array) -> bool:
    """Whether `array` holds `jax.random` keys, which NumPy cannot represent."""
    return isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _to_numpy(array: jax.Array) -> Array:
    return np.asarray(array) if isinstance(array.dtype, np.dtype) else array


def awaited[Tree](result: Tree) -> Tree:
    """A result of compiled code, once it is there. Unlike NumPy's wait, this one heeds Ctrl-C."""
    jax.tree.leaves(result)[0].block_until_ready()
    return result


def when[Tree](condition: Array, update: Callable[[Tree], Tree], value: Tree) -> Tree:
    """`update(value)` if the condition holds, otherwise `value`."""
    if isinstance(condition, jax.Array):
        return jax.lax.cond(condition, update, lambda same: same, value)
    return update(value) if condition else value


def update_if[Tree](condition: Array, update: Callable[[Tree], Tree], value: Tree) -> Tree:
    """`when` as a loop of at most one iteration, which `vmap` skips if no lane needs it."""
    return repeat(lambda s: s[0], lambda s: (s[0] & False, update(s[1])), (condition, value))[1]


def repeat[Tree](
    condition: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
) -> Tree:
    """Apply `step` to the state for as long as the condition holds."""
    if tracing():
        return jax.lax.while_loop(condition, step, state)
    while condition(state):
        state = step(state)
    return state


def for_each[Tree](
    function: Callable[[Any], Tree], stacked: Any, unit: str = "", at_once: bool = False
) -> Tree:
    """Apply a function along the first axis of a pytree. With a `unit`, progress may be shown.

    Under a trace the items take turns, unless `at_once`.
    """
    leaves, structure = jax.tree.flatten(stacked)
    count = len(leaves[0])
    if tracing() and count > 1:
        return jax.vmap(function)(stacked) if at_once else jax.lax.map(function, stacked)
    results = []
    with progress.bar(count if unit else 0, unit) as advance:
        for i in range(count):
            results.append(function(jax.tree.unflatten(structure, [leaf[i] for leaf in leaves])))
            advance(1)
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], results[0])
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def assign(array: Array, index: Any, value: Array) -> Array:
    """The array with `array[index] = value`. A NumPy array is changed in place."""
    if isinstance(array, jax.Array):
        return array.at[index].set(value)
    array[index] = value
    return array


def subtract_product(matrix: Array, left: Array, right: Array) -> Array:
    """`matrix - left @ right`. A NumPy matrix is changed in place, by parts that stay in cache."""
    if isinstance(matrix, jax.Array):
        return matrix - left @ right
    height = max(2**19 // matrix.shape[1], left.shape[1])
    for start in range(0, len(matrix), height):
        matrix[start : start + height] -= left[start : start + height] @ right
    return matrix


def spare_rows(X: Array) -> int:
    """How many rows to add to host data so that nearby row counts share their compiled code."""
    if tracing() or X.size > _WORTH_PADDING:
        return 0
    return -len(X) % max(16, 2 ** (len(X).bit_length() - 4))


def working_copy(array: Array) -> Array:
    """A copy to update in place."""
    if isinstance(array, jax.Array):
        return array
    return assign(aligned_empty(array.shape, array.dtype), ..., array)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A NumPy array that XLA can read where it lies."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)


def select[Tree](condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """One pytree or the other."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def probe(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Fixed numbers with mean 0, variance 1 and no pattern. Cheaper to compile than a PRNG."""
    index = jnp.arange(1, 1 + math.prod(shape), dtype=dtype).reshape(shape)
    return 2**0.5 * jnp.sin(1e4 * jnp.sin(index))


def positive_or(value: Array, substitute: Array) -> Array:
    """The value where it is above zero, and the substitute elsewhere."""
    return namespace(value, substitute).where(value > 0, value, substitute)


def root_or_zero(value: Array) -> Array:
    """The square root, with a derivative of 0 at 0."""
    xp = namespace(value)
    return xp.sqrt(value) if xp is np else xp.sqrt(xp.where(value == 0, 1, value)) * (value != 0)


def epsilon(array: Array) -> float:
    """The relative spacing of floats in the array's dtype."""
    return float(np.finfo(array.dtype).eps)
