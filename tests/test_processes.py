"""Long-running processes: threads, forks, recompilation and memory limits."""

import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import losses, memory
from jaxreg.callbacks import CallbackServer
from jaxreg.penalties import L1, L2

LOGISTIC = {"loss": losses.logistic, "penalty": L2(), "alpha": 0.1}


class RecordedStream:
    """One block, large enough for XLA to use its thread pool. A chosen pass raises `error`."""

    def __init__(self, data, failing_pass=None, error=None):
        self.block = np.tile(data[0], (50, 1)), np.tile(1.0 * (data[1] > 0), 50)
        self.failing_pass, self.error, self.threads = failing_pass, error, []

    def __iter__(self):
        self.threads.append(threading.current_thread())
        if len(self.threads) == self.failing_pass:
            raise self.error
        yield self.block


def test_stream_is_read_on_the_calling_thread(data):
    stream = RecordedStream(data)
    model = jaxreg.fit(stream, **LOGISTIC)
    assert len(stream.threads) > 10
    assert set(stream.threads) == {threading.current_thread()}
    assert_allclose(model.coef, jaxreg.fit(data[0], data[1] > 0, **LOGISTIC).coef, atol=1e-7)


@pytest.mark.parametrize(
    "error", [ConnectionError("reset"), ValueError("bad"), KeyboardInterrupt()]
)
@pytest.mark.parametrize("failing_pass", [1, 2, 10])
def test_exception_of_a_stream_arrives_unchanged(data, failing_pass, error):
    stream, thread_count = RecordedStream(data, failing_pass, error), threading.active_count()
    with pytest.raises(type(error)) as caught:
        jaxreg.fit(stream, **LOGISTIC)
    assert caught.value is error
    assert len(stream.threads) == failing_pass
    assert threading.active_count() == thread_count


def test_open_stream_leaves_other_fits_on_the_calling_thread(data, monkeypatch):
    """An interrupt could not end them on a worker thread."""
    monkeypatch.delattr(CallbackServer, "serve")

    def generate_blocks():
        yield data[0], jaxreg.fit(*data, penalty=L1(), alpha=0.1).predict(data[0])

    assert jaxreg.fit(generate_blocks()).converged


def test_forked_worker_fails_with_a_remedy():
    program = """
import multiprocessing, jax, numpy as np, jaxreg
from jaxreg.penalties import L1, L2, Custom, GroupL1
X = np.random.default_rng(0).normal(size=(60, 5))
JOBS = [
    lambda: jaxreg.fit(X, X[:, 0], penalty=L1(), alpha=0.1),
    lambda: jaxreg.fit(X, X[:, 0], loss=lambda p, y: (p - y.sort()) ** 2),
    lambda: jaxreg.fit(X, X[:, 0], penalty=Custom(None, lambda w, step: w.clip(0))),
    lambda: jaxreg.minimize(lambda w: (w - 1) ** 2, 0.0),
    lambda: jaxreg.Trainer(lambda w: (w - 1) ** 2).init(0.0),
    lambda: GroupL1([0, 0]).prox(np.ones(2), 0.1),
]
def run_job(index):
    try:
        JOBS[index]()
    except RuntimeError as error:
        return "spawn" in str(error)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(run_job, [0]).get(60) is None  # JAX has not started yet
jax.numpy.ones(2).sum()
def validate(metric):
    jaxreg.cross_validate(X, X[:, 0], penalty=L2(), alphas=[0.3, 0.1], metric=metric)
model = jax.device_put(jaxreg.fit(X, X[:, 0]))
JOBS += [
    lambda: model.predict(X),
    lambda: validate(jaxreg.losses.huber),
    lambda: validate(lambda p, y: float(jax.numpy.abs(p - y).mean())),
    lambda: validate(lambda p, y: np.abs(p - y)),
]
with multiprocessing.get_context("fork").Pool(1) as pool:
    print([pool.apply_async(run_job, [index]).get(60) for index in range(len(JOBS))])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == f"{[True] * 9 + [None]}\n", result.stderr


def test_sparse_fits_share_code_across_counts_of_nonzeros(data, compilations):
    counts = []
    for threshold in (0.5, 0.6, 0.7):
        X = scipy.sparse.csr_array(data[0] * (data[0] > threshold))
        jaxreg.path(X, data[1] > 0, loss=losses.logistic, penalty=L1(), alphas=3)
        counts.append(len(compilations))
    assert counts[0] > 0
    assert counts == [counts[0]] * 3


@pytest.mark.parametrize(
    ("membership", "directory", "names"),
    [
        ("0::/pod/job", "pod", "memory.max memory.current inactive_file"),
        ("0::/", "", "memory.max memory.current inactive_file"),
        (
            "5:cpu:/\n4:memory:/not/mounted",
            "memory",
            "memory.limit_in_bytes memory.usage_in_bytes total_inactive_file",
        ),
    ],
)
def test_memory_check_respects_a_container(tmp_path, monkeypatch, membership, directory, names):
    limit, usage, cache = names.split()
    files = {limit: "500000000\n", usage: "300000000\n", "memory.stat": f"a 1\n{cache} 100000000\n"}
    files = {f"{directory or '.'}/{name}": text for name, text in files.items()}
    for name, text in (files | {"pod/job/memory.max": "max\n", "cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    with pytest.raises(MemoryError, match=r"0\.3 GB is free"):
        jaxreg.path(np.eye(3, 2000), [1, 2, 3], penalty=L1(), alphas=10_000)


def test_stream_runs_in_the_callers_precision():
    def generate_blocks():
        X, y = (jax.random.normal(jax.random.key(seed), (60, 1)) for seed in (0, 1))
        yield np.asarray(X), np.asarray(y)

    expected = jaxreg.fit(*next(generate_blocks()))
    assert_allclose(jaxreg.fit(generate_blocks()).coef, expected.coef)


@pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
def test_repeated_cross_validation_of_jax_arrays_compiles_nothing(data, compilations):
    X, y = jax.device_put(data)
    counts = []
    for seed in (0, 1):
        jaxreg.cross_validate(X, y, penalty=L2(), alphas=[1e-9, 1e-4, 1], folds=2, seed=seed)
        counts.append(len(compilations))
    assert counts[1] == counts[0] > 0


def test_sparse_predictions_share_code_across_counts_of_nonzeros(data, compilations):
    model, counts = jax.device_put(jaxreg.fit(*data)), []
    for threshold in (0.5, 0.7):
        X = data[0] * (data[0] > threshold)
        prediction = model.predict(scipy.sparse.csr_array(X))
        assert_allclose(prediction, jaxreg.fit(*data).predict(X), atol=1e-5)
        counts.append(len(compilations))
    assert counts[1] == counts[0] > 0
