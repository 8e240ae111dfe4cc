"""The JAX settings under which the package's code is traced, whatever the caller's are."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

_STANDARD_SETTINGS: tuple[tuple[Any, Any], ...] = (
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    # NaN and infinity are valid values, such as an open bound or the padding of a history.
    (jax.debug_nans, False),
    (jax.debug_infs, False),
)
_overrides_x64: ContextVar[bool] = ContextVar("overrides_x64", default=False)


@contextlib.contextmanager
def use_standard_settings(dtype: np.dtype) -> Iterator[None]:
    """Apply the settings that the solvers assume when they compute in `dtype`.

    JAX runs a custom batching or derivative rule after the scope that defined it has exited, so
    each rule enters this context again.
    """
    # Accelerators round float32 products by default. Float64 is never rounded, and requesting a
    # precision for it selects slower CPU kernels.
    precision = jax.default_matmul_precision, "highest" if dtype == np.float32 else None
    with contextlib.ExitStack() as stack:
        for setting, value in (precision, *_STANDARD_SETTINGS):
            if setting.value != value:  # entering a context is slower than this test
                stack.enter_context(setting(value))
        if jax.config.jax_disable_jit:  # `arrays.tracing` selects between JAX and NumPy code
            stack.enter_context(jax.disable_jit(False))
        yield


@contextlib.contextmanager
def override_x64() -> Iterator[None]:
    """Enable x64, and record whether the caller had it disabled."""
    token = _overrides_x64.set(is_x64_overridden() or not jax.enable_x64.value)
    try:
        with jax.enable_x64(True):
            yield
    finally:
        _overrides_x64.reset(token)


def is_x64_overridden() -> bool:
    """Whether x64 is enabled only because of `override_x64`."""
    return _overrides_x64.get() and jax.enable_x64.value


def restore_x64() -> contextlib.AbstractContextManager[None]:
    """Return a context with the caller's x64 setting, in which to run the caller's code."""
    return jax.enable_x64(False) if is_x64_overridden() else contextlib.nullcontext()
