"""The use of threads on the host.

BLAS spreads a product over threads poorly unless it is large in every dimension, and the rest of
NumPy not at all. Giving each core a piece of its own uses all of them.
"""

import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax._src import xla_bridge
from threadpoolctl import ThreadpoolController

_in_use = threading.Lock()
_limiter = threading.RLock()
_has_lost_threads = False
_JAX_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_matmul_precision,
    jax.default_device,
    jax.numpy_rank_promotion,
    jax.numpy_dtype_promotion,
    jax.debug_nans,
    jax.debug_infs,
)


@contextlib.contextmanager
def _held_to_one(libraries: ThreadpoolController) -> Iterator[None]:
    """The limit is the process's, so only the first thread to ask sets and restores it."""
    if not _limiter.acquire(blocking=False):
        yield
        return
    # This is `libraries.limit`, which takes 50 microseconds more to describe each library.
    counts = [(library, library.num_threads) for library in libraries.lib_controllers]
    try:
        for library, _ in counts:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in counts:
            library.set_num_threads(count)
        _limiter.release()


def one_pool() -> Any:
    """A context in which only NumPy's BLAS has threads.

    SciPy's wheels bring a second BLAS, which XLA also calls. Idle threads of each spin on the
    cores that the other needs, which made a factorization after a product ten times slower.
    """
    return _held_to_one(_scipy_blas())


def side_by_side[Result](
    function: Callable[[Any], Result], pieces: Sequence[Any], threads: int
) -> list[Result]:
    """`[function(piece) for piece in pieces]`, with BLAS held to one thread in each."""
    if min(len(pieces), threads) < 2 or not _in_use.acquire(blocking=False):
        return [function(piece) for piece in pieces]
    pool = ThreadPoolExecutor(threads)
    try:
        with serial_blas():
            return list(pool.map(bind_settings(function), pieces))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # an interrupt waits for no piece
        _in_use.release()


def bind_settings[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Return a function that runs under the current thread's JAX and NumPy settings, on any."""
    settings = [(setting, setting.value) for setting in _JAX_SETTINGS]
    settings.append((jax.disable_jit, jax.config.jax_disable_jit))
    context = contextvars.copy_context()

    def run(*args: Any) -> Result:
        with contextlib.ExitStack() as stack:
            for setting, value in settings:
                stack.enter_context(setting(value))
            return context.copy().run(function, *args)

    return run


def require_jax_threads() -> None:
    """Raise RuntimeError where compiled code would wait forever for threads that do not exist."""
    if _has_lost_threads:
        raise RuntimeError(
            "This process was forked after JAX had started, and lacks JAX's threads. Start workers "
            'with multiprocessing.get_context("spawn") or "forkserver", or with joblib.'
        )


def _record_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = bool(xla_bridge._backends)  # no public function tells without starting them


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_record_fork)


def serial_blas() -> Any:
    """A context for products that take turns with compiled code, which has threads of its own."""
    return _held_to_one(_blas())


def core_count() -> int:
    """How many threads BLAS is allowed, which is 1 inside `side_by_side`."""
    return max((library.num_threads for library in _blas().lib_controllers), default=1)


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _scipy_blas() -> ThreadpoolController:
    paths = [library.filepath for library in _blas().lib_controllers]
    return _blas().select(filepath=[path for path in paths if "scipy.libs" in path])
