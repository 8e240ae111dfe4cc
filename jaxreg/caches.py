"""The bound on what JAX caches for the package: traces, compiled programs and eager primitives.

Each new shape adds entries to many caches of JAX. A compiled program holds hundreds of memory
maps, and XLA aborts the process at Linux's limit of 65,530. JAX evicts too late for that, and its
only public control is `jax.clear_caches`.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

MAX_TRACE_COUNT: float = 512
MAX_MAP_GROWTH: float = 16_000

_MAPS_PATH = Path("/proc/self/maps")
_is_in_call: ContextVar[bool] = ContextVar("is_in_call", default=False)


@dataclass
class _Usage:
    trace_count: int = 0  # since the last eviction
    min_map_count: float = float("inf")  # the same
    has_grown: bool = True  # since the last check


_usage = _Usage()


@contextlib.contextmanager
def limit_caches() -> Iterator[None]:
    """Clear the caches if earlier calls have filled them, and record this call's compilations."""
    if _usage.has_grown and not _is_in_call.get():
        _evict_if_full()
    token = _is_in_call.set(True)
    try:
        yield
    finally:
        _is_in_call.reset(token)


@functools.lru_cache(maxsize=128)
def jit_counted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `jax.jit(function)`, whose traces count toward `MAX_TRACE_COUNT`."""

    @functools.wraps(function)
    def counted(*args: Any) -> Any:
        _usage.trace_count += 1
        _usage.has_grown = True
        return function(*args)

    return jax.jit(counted)


def count_memory_maps() -> int:
    """Return the number of memory maps of the process, or 0 outside Linux."""
    try:
        return _MAPS_PATH.read_bytes().count(b"\n")
    except OSError:
        return 0


def _evict_if_full() -> None:
    map_count = count_memory_maps()
    _usage.has_grown, _usage.min_map_count = False, min(_usage.min_map_count, map_count)
    if _usage.trace_count > MAX_TRACE_COUNT or map_count - _usage.min_map_count > MAX_MAP_GROWTH:
        jax.clear_caches()
        gc.collect()  # reference cycles hold some programs
        _usage.trace_count, _usage.min_map_count = 0, count_memory_maps()


def _record_compilation(event: str, duration_secs: float, **_: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration" and _is_in_call.get():
        _usage.has_grown = True


jax.monitoring.register_event_duration_secs_listener(_record_compilation)
