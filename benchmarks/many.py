"""Times many lasso paths at once, beside a loop over the faster of scikit-learn's two methods."""

import argparse
import time

import cases
import jax
import numpy as np
from models import MODELS
from race import ACCURACY, TOLERANCES, milliseconds
from sklearn.linear_model import lars_path, lasso_path

import jaxreg
from jaxreg.penalties import L1

SAMPLE = 10  # problems that a peer solves; its time is scaled up to all of them


def seconds(job) -> tuple[float, object]:
    """The best of three runs."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def peer_seconds(problems: list, alphas: np.ndarray, ours: np.ndarray, gram=None) -> float:
    """For each problem. `gram` is that of an X that they share, which is then centred already."""

    def centred(X, y):
        return X if gram is not None else X - X.mean(axis=0), y - y.mean()

    def accurate(coefs):
        for (X, y), found, best in zip(problems, coefs, ours, strict=False):
            found, best = (MODELS["lasso"].objectives(X, y, alphas, c) for c in (found.T, best))
            if (found > best + ACCURACY * y.var() / 2).any():
                return False
        return True

    shared = "auto" if gram is None or gram is False else gram
    options = {"Gram": shared, "method": "lasso", "alpha_min": alphas[-1], "max_iter": 10_000}
    lars = seconds(lambda: [lars_path(*centred(*problem), **options) for problem in problems])[0]
    for tol in TOLERANCES:
        options = {"alphas": alphas, "precompute": shared, "tol": tol, "max_iter": 10**6}
        descent, coefs = seconds(
            lambda o=options: [lasso_path(*centred(*p), **o)[1] for p in problems]
        )
        if descent > lars or accurate(coefs):
            return min(lars, descent) / len(problems)
    return lars / len(problems)


def targets(X: np.ndarray, y: np.ndarray, count: int = 1000) -> tuple[float, float]:
    Y = y[:, None] + y.std() / 3 * np.random.default_rng(0).normal(size=(len(y), count))
    alphas = MODELS["lasso"].alphas(X, y)
    ours, path = seconds(lambda: jaxreg.path(X, Y, penalty=L1(), alphas=alphas))
    assert path.converged.all()
    X = X - X.mean(axis=0)
    gram = X.T @ X if len(X) > X.shape[1] else False
    problems = [(X, y) for y in Y.T[:SAMPLE]]
    return ours, count * peer_seconds(problems, alphas, path.coef.swapaxes(0, 1), gram)


def resamples(X: np.ndarray, y: np.ndarray, count: int = 200) -> tuple[float, float]:
    counts = np.random.default_rng(0).multinomial(len(y), np.full(len(y), 1 / len(y)), count)
    alphas = MODELS["lasso"].alphas(X, y)

    def path(X, y, weights):
        return jaxreg.path(X, y, penalty=L1(), alphas=alphas, sample_weight=weights)

    paths = jax.jit(jax.vmap(path, (None, None, 0)))
    ours, found = seconds(lambda: jax.device_get(paths(X, y, 1.0 * counts)))
    assert found.converged.all()
    problems = [(X.repeat(row, axis=0), y.repeat(row)) for row in counts[:SAMPLE]]
    return ours, count * peer_seconds(problems, alphas, found.coef)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=["small", "california", "medium", "gasoline"])
    parser.add_argument("--seed", type=int, default=0, help="other seeds also change the shapes")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| ms, jaxreg / loop | 1,000 targets | 200 resamples |\n| --- | --- | --- |")
    for name in filter(cases.is_available, options.cases):
        times = [job(*cases.load(name, options.seed)) for job in (targets, resamples)]
        cells = (f"**{b / a:.1f}x** {milliseconds(a)} / {milliseconds(b)}" for a, b in times)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
