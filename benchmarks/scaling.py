"""Time and peak memory of lasso paths as the problem grows. Each runs in a process of its own."""

import argparse
import multiprocessing
import os
import re
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cases
import jax
import numpy as np

import jaxreg
from jaxreg.penalties import L1

SHAPES = {  # rows, features and alphas
    "dense": [(10**4, 100, 100), (10**5, 100, 100), (10**6, 100, 100), (10**4, 1000, 100),
              (100, 10**4, 100), (100, 10**5, 100), (10**4, 100, 1000), (10**4, 100, 10**4)],
    "sparse": [(10**4, 1000, 100), (10**5, 1000, 100), (10**6, 1000, 100), (1000, 10**4, 100),
               (1000, 10**5, 100), (1000, 10**4, 1000)],
}  # fmt: skip


def own_megabytes() -> float:
    """Pages of a mapped file are left out: they are the kernel's cache, which it can drop."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(job, runs: int = 2) -> tuple[float, float, float]:
    """The seconds of the first run and of the last, and the peak megabytes of the process."""
    warnings.simplefilter("ignore", jaxreg.GridWarning)
    peak, done, times = [own_megabytes()], threading.Event(), []

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], own_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    for _ in range(runs):
        start = time.perf_counter()
        assert job().converged.all()
        times.append(time.perf_counter() - start)
    done.set()
    return times[0], times[-1], peak[0]


def dense_problem(rows: int, features: int, seed: int = 0, dtype=float) -> tuple:
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, features), dtype)
    return X, X[:, :20] @ np.linspace(-1, 1, 20, dtype=dtype) + random.standard_normal(rows, dtype)


def growth(kind: str, rows: int, features: int, alphas: int) -> str:
    sparse = kind == "sparse"
    X, y = cases.sparse_problem(rows, features, 0.01) if sparse else dense_problem(rows, features)
    grid = jaxreg.alpha_grid(X, y, penalty=L1(), count=alphas, min_ratio=0.01)
    before = own_megabytes()
    first, last, peak = measure(lambda: jaxreg.path(X, y, penalty=L1(), alphas=grid))
    shape = f"{kind} | {rows:,} | {features:,} | {alphas:,}"
    return f"| {shape} | {last:.3f} | {first:.1f} | {peak - before:.0f} |"


def huge_sparse() -> str:
    X, y = cases.sparse_problem(50_000, 500_000, 2e-4)
    grid = jaxreg.alpha_grid(X, y, penalty=L1(), min_ratio=0.01)
    seconds, _, peak = measure(lambda: jaxreg.path(X, y, penalty=L1(), alphas=grid), runs=1)
    return f"Sparse, 50,000 x 500,000 with {X.nnz:,} entries: {seconds:.0f} s, {peak:.0f} MB in all"


def from_disk(gigabytes: float) -> str:
    features, block = 100, 125_000  # a tenth of a gigabyte
    with tempfile.NamedTemporaryFile(dir=".") as file:
        targets = []
        for seed in range(round(10 * gigabytes)):
            X, y = dense_problem(block, features, seed)
            file.write(X + 100)
            targets.append(y)
        file.flush()
        os.fsync(file.fileno())
        y = np.concatenate(targets)
        jaxreg.path(X, y[:block], penalty=L1())  # compiles

        def forget():
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        def mapped():
            return np.memmap(file.name, float, "r", shape=(len(y), features))

        forget()
        start, buffer = time.perf_counter(), bytearray(2**22)
        with open(file.name, "rb", buffering=0) as reader:
            while reader.readinto(buffer):
                pass
        lines = [f"Reading {gigabytes:g} GB: {time.perf_counter() - start:.1f} s"]
        for job in (jaxreg.path, jaxreg.cross_validate):
            forget()
            seconds, _, peak = measure(lambda job=job: job(mapped(), y, penalty=L1()), runs=1)
            lines.append(f"`{job.__name__}`: {seconds:.1f} s, {peak:.0f} MB in all")
    return "\n".join(lines)


def on_device(rows: int) -> str:
    X, y = jax.device_put(dense_problem(rows, 1000, dtype=np.float32))
    first, last, _ = measure(lambda: jaxreg.cross_validate(X, y, penalty=L1(), folds=10))
    return (
        f"10 folds of {rows:,} x 1,000 on {X.device.device_kind}: {last:.2f} s, first {first:.1f} s"
    )


def alone(job, *args) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(job, *args).result(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", choices=["growth", "sparse", "disk", "device"], default="growth"
    )
    parser.add_argument("--gigabytes", type=float, default=10, help="of the file, for disk")
    parser.add_argument("--rows", type=int, default=10**6, help="for device")
    options = parser.parse_args()
    jobs = {
        "sparse": (huge_sparse,),
        "disk": (from_disk, options.gigabytes),
        "device": (on_device, options.rows),
    }
    if options.part in jobs:
        return alone(*jobs[options.part])
    print("| X | rows | features | alphas | s | first call, s | MB |\n" + "| --- " * 7 + "|")
    for kind, shapes in SHAPES.items():
        for shape in shapes:
            alone(growth, kind, *shape)
