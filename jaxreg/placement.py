"""Where a call computes, and in which dtype."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg import devices
from jaxreg.arrays import Array, is_key, namespace, run_compiled, tracing
from jaxreg.caches import limit_caches
from jaxreg.retyping import call_retyped, get_varying_axes, set_varying_axes
from jaxreg.settings import override_x64, use_standard_settings
from jaxreg.threads import one_pool, require_jax_threads
from jaxreg.traced import Traced


@dataclass(frozen=True)
class Placement:
    """Host data outside any trace is computed in float64 and comes back as NumPy arrays.

    Anything else follows JAX's ambient dtype, since switching x64 inside a trace breaks it.
    """

    on_host: bool
    dtype: np.dtype
    accelerated: bool = False  # whether the device is a GPU or TPU
    spread: bool = False  # whether the data may lie on several devices

    @classmethod
    def of(cls, *data: Any, dtype: Any = None) -> "Placement":
        on_host = namespace(*data) is np and not tracing()
        widest = np.dtype(
            np.float64 if on_host or jax.config.read("jax_enable_x64") else np.float32
        )
        dtype = widest if dtype is None else np.dtype(dtype)
        if dtype not in (np.float32, np.float64):
            raise ValueError(f"dtype is {dtype}. Choose float32 or float64.")
        if dtype.itemsize > widest.itemsize:
            raise ValueError(
                "dtype is float64, but JAX arrays are limited to float32. Pass NumPy arrays "
                "outside jit and vmap, or call jax.config.update('jax_enable_x64', True)."
            )
        if on_host:
            return cls(True, dtype)
        require_jax_threads()
        arrays = [array for array in data if isinstance(array, jax.Array)]
        spread = any(map(devices.is_spread, arrays))
        return cls(False, dtype, devices.platform(arrays) != "cpu", spread)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """The settings for the call. Overflow and NaN are left for the certificate to report."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(limit_caches())
            if self.on_host:
                for context in override_x64, one_pool, devices.on_the_cpu, devices.without_mesh:
                    stack.enter_context(context())
            with use_standard_settings(self.dtype), np.errstate(all="ignore"):
                yield

    def cast(self, array: Array) -> Array:
        """The array in the working dtype."""
        return (np if self.on_host else namespace(array)).asarray(array, self.dtype)

    def cast_floats[Tree](self, tree: Tree) -> Tree:
        """`cast` for each leaf of real numbers. What a trace captured must stay as it is."""
        return jax.tree.map(
            lambda leaf: self.cast(leaf) if _is_float(leaf) else leaf,
            tree,
            is_leaf=lambda node: isinstance(node, Traced),
        )

    def loses_digits(self, array: Array) -> bool:
        """Whether `cast` would round host data."""
        return isinstance(array, np.ndarray) and array.dtype.itemsize > self.dtype.itemsize

    def run[Tree](self, function: Callable[..., Tree], *args: Any) -> Tree:
        """Call a function that works on either NumPy or traced arrays."""
        if self.on_host:
            return jax.tree.map(_writable, function(*args))
        nodes = jax.tree.leaves(args, lambda node: isinstance(node, Traced))
        is_collective = any(isinstance(node, Traced) and node.is_collective for node in nodes)
        if get_varying_axes(args) and not is_collective:
            return run_compiled(_run_per_shard, jax.tree_util.Partial(function), *args)
        return run_compiled(function, *args)


def _run_per_shard[Tree](function: Callable[..., Tree], *args: Any) -> Tree:
    """Call `function` inside `shard_map`, on arguments that differ between devices.

    There the initial state of a loop must already vary over the same axes as its result. So the
    function is traced as if no value varied, and evaluated as if all did.
    """
    types = jax.tree.map(lambda leaf: set_varying_axes(frozenset(), jax.typeof(leaf)), args)
    return call_retyped(function, types, args, partial(set_varying_axes, get_varying_axes(args)))


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or getattr(getattr(leaf, "dtype", None), "kind", "") == "f"


def _writable(array: Array) -> Array:
    """What compiled code returns is a read-only view of its buffer."""
    is_writable = isinstance(array, np.ndarray) and array.flags.writeable
    return array if is_writable or is_key(array) else np.array(array)[()]
