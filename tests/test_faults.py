"""Interrupts, threads, worker processes and long loops."""

import gc
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
import pytest
import threadpoolctl
from numpy.testing import assert_allclose
from references import problem

import jaxreg
from jaxreg import linear_model, losses
from jaxreg.penalties import L1

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
X, y = problem(300, 20)
ENDLESS = {"solver": optax.lion(1e-3), "penalty": L1()}  # it never settles at a constant rate
JOBS = {
    "fit": lambda steps: jaxreg.fit(X, y, alpha=0.01, max_steps=steps, **ENDLESS),
    "JAX arrays": lambda steps: jaxreg.fit(jnp.array(X), y, alpha=0.01, max_steps=steps, **ENDLESS),
    "minimize": lambda steps: jaxreg.minimize(
        lambda w: ((X @ w - y) ** 2).mean(), X[0], alpha=0.01, max_steps=steps, **ENDLESS
    ),
}


def settings():
    threads = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
    return jax.enable_x64.value, jax.default_matmul_precision.value, threads, np.geterr()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator finishes its loop")
@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_an_interrupt_ends_the_work_and_leaves_the_settings(job):
    expected, before = job(5).residual, settings()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        job(10**8)  # many minutes
    signal.signal(signal.SIGINT, handler)
    assert settings() == before
    assert job(5).residual == expected
    time.sleep(0.2)
    start = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - start < 0.2


def logistic_path(seed):
    X, y = problem(300, 20, seed)
    return jaxreg.path(X, y > 1, loss=losses.logistic, penalty=L1(), alphas=[0.1, 0.01]).coef


def lasso(seed):
    return linear_model.LassoCV().fit(*problem(300, 20, seed, noise=3)).coef_


@pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
@pytest.mark.parametrize("job", [lasso, logistic_path])
def test_threads_get_the_same_answers(job):
    expected, before = [job(seed) for seed in range(16)], settings()
    with ThreadPoolExecutor(4) as pool:
        found = np.array(list(pool.map(job, range(16))))
    assert found.dtype == np.float64
    assert_allclose(found, expected, atol=1e-12)
    assert settings() == before


def test_worker_processes_get_the_same_answers():
    models = [linear_model.Lasso(alpha) for alpha in (0.3, 0.1, 0.01)]
    found = joblib.Parallel(2)(joblib.delayed(model.fit)(X, y) for model in models)
    assert_allclose([m.coef_ for m in found], [m.fit(X, y).coef_ for m in models], atol=1e-12)


def test_a_loop_of_fits_keeps_nothing():
    def loop(count):
        for alpha in np.geomspace(1, 0.01, count):
            jaxreg.fit(X, y, penalty=L1(), alpha=alpha)
            jaxreg.fit(X, y, loss=lambda p, t, a=alpha: a * (p - t) ** 2, penalty=L1(), alpha=0.1)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays())

    loop(20)
    tracemalloc.start()
    first, second = loop(50), loop(200)
    tracemalloc.stop()
    assert second[0] - first[0] < 100_000
    assert second[1] == first[1]
