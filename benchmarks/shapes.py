"""Fits JAX arrays of many shapes in one process, and prints its memory as it goes."""

import argparse
import time

import jax.numpy as jnp
import numpy as np
import psutil

import jaxreg
from jaxreg.caches import count_memory_maps
from jaxreg.penalties import L1, L2

MODELS = {
    "ridge": {"penalty": L2(), "alpha": 0.1},
    "lasso": {"penalty": L1(), "alpha": 0.1},
    "logistic": {"penalty": L1(), "alpha": 0.01, "loss": jaxreg.losses.logistic},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of shapes")
    parser.add_argument("--interval", type=int, default=100, help="the shapes per printed row")
    parser.add_argument("--model", choices=MODELS, default="ridge")
    arguments = parser.parse_args()

    random, process, samples = np.random.default_rng(0), psutil.Process(), []
    print("| shapes | peak RSS, MB | peak memory maps | CPU, s |\n| --- | --- | --- | --- |")
    for index in range(1, arguments.count + 1):
        X = jnp.asarray(random.normal(size=(50 + index, 5)), np.float32)
        y = jnp.asarray(random.integers(2, size=len(X)).astype(np.float32))
        if not jaxreg.fit(X, y, **MODELS[arguments.model]).converged:
            raise RuntimeError(f"The fit of shape {X.shape} did not converge.")
        samples.append((process.memory_info().rss // 10**6, count_memory_maps()))
        if index % arguments.interval == 0 or index == arguments.count:
            rss, map_count = np.max(samples, axis=0)  # since the previous row
            print(
                f"| {index:,} | {rss:,} | {map_count:,} | {time.process_time():.0f} |", flush=True
            )
            samples.clear()
