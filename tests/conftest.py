import gc
import importlib.util
import os
import re
import sys
import time
import types
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

from jaxreg import caches

# cvxpy imports qdldl, which has no wheel for Python 3.15, but calls it only to factorize a sparse
# `quad_form`. No test has one, and one that did would raise AttributeError.
if importlib.util.find_spec("qdldl") is None:
    sys.modules["qdldl"] = types.ModuleType("qdldl")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.register_profile("long", deadline=None, database=None, max_examples=1000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
jax.config.update("jax_num_cpu_devices", 2)
# The problems are small, so compilation takes most of the time, and optimization adds 60% to it.
# Tests that use the `optimized` fixture compile as users do. Subprocesses read the variable.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
jax.config.update(
    "jax_compilation_cache_dir", str(Path(__file__).parent.parent / ".pytest_cache/jax")
)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
# Idle OpenBLAS threads spin for 2**26 cycles by default, on cores that other workers need. Workers
# inherit this variable before they import NumPy.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
gc.set_threshold(100_000)  # tracing allocates many objects that stay in the caches of JAX
# Tests share programs, so they use more of the limit of 65,530 memory maps than users do.
caches.MAX_TRACE_COUNT, caches.MAX_MAP_GROWTH = np.inf, 30_000


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 5))
    y = X[:, :2] @ [2, -1] + 0.1 * random.normal(size=60)
    X.flags.writeable = y.flags.writeable = False  # so any test would notice a change to its input
    return X, y


@pytest.fixture
def shared_data():
    if "JAXREG_DATA" not in os.environ:
        pytest.skip("JAXREG_DATA does not name the folder of published data")
    return Path(os.environ["JAXREG_DATA"])


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def shared_row_count(monkeypatch):
    """Pad host data to 80 rows or a multiple, so that data sets and their folds share programs."""
    monkeypatch.setattr("jaxreg.linear.problem.spare_rows", lambda X: -len(X) % 80)


@pytest.fixture
def optimized(monkeypatch, tmp_path_factory):
    """Compile with XLA's default optimization level, and fail if another level is in effect."""
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()  # the keys of in-memory caches omit the level; the persistent ones do not
    try:
        options = get_nondefault_xla_options(tmp_path_factory.mktemp("xla_dump"))
        assert "xla_dump_to" in options
        assert not re.search("optimization_level|disable_expensive|disable.*hlo_passes", options)
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", True)


def get_nondefault_xla_options(dump_directory):
    """Compile a program that no cache holds, and return the options that XLA dumps for it."""
    constant, options = time.time_ns() % 2**31, {"xla_dump_to": str(dump_directory)}
    jax.jit(lambda x: x + constant, compiler_options=options)(0)
    return "".join(path.read_text() for path in dump_directory.glob("*.debug_options"))


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    events = []
    jax.clear_caches()

    def listen(event, duration, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
