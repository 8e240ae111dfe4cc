"""Times the estimators beside scikit-learn's, at equal accuracy."""

import argparse
import statistics
import time
import warnings

import cases
import numpy as np
import sklearn.linear_model
from models import MODELS
from race import ACCURACY, TOLERANCES, milliseconds

import jaxreg
from jaxreg import linear_model

SINGLE = ("LinearRegression", "Ridge", "Lasso", "ElasticNet")
VALIDATED = ("RidgeCV", "LassoCV", "ElasticNetCV")
CASES = ("small", "california", "tall", "square", "gasoline", "leukemia")


def options_for(name: str, X: np.ndarray, y: np.ndarray) -> dict:
    alphas = MODELS["elastic-net" if name.startswith("ElasticNet") else "lasso"].alphas(X, y)
    if name in ("Lasso", "ElasticNet"):
        return {"alpha": alphas[50]}
    if name == "RidgeCV":
        return {"alphas": np.geomspace(1e-2, 1e4, 100)}
    return {"alphas": alphas, "cv": 10} if name in VALIDATED else {}


def loosest_tolerance(name: str, options: dict, X: np.ndarray, y: np.ndarray) -> dict:
    """What scikit-learn's coordinate descent needs, on all rows, to match our objectives."""
    if not name.startswith(("Lasso", "ElasticNet")):
        return {}
    X, y, ratio = X - X.mean(axis=0), y - y.mean(), 1 if name.startswith("Lasso") else 0.5
    alphas = np.atleast_1d(options.get("alphas", options.get("alpha")))

    def objectives(coef: np.ndarray) -> np.ndarray:
        penalty = ratio * abs(coef).sum(axis=1) + (1 - ratio) * (coef**2).sum(axis=1) / 2
        return ((coef @ X.T - y) ** 2).mean(axis=1) / 2 + alphas * penalty

    best = jaxreg.path(X, y, penalty=jaxreg.penalties.ElasticNet(ratio), alphas=alphas).coef
    for tol in TOLERANCES:
        effort = {"tol": tol, "max_iter": 1_000_000}
        coef = sklearn.linear_model.enet_path(X, y, l1_ratio=ratio, alphas=alphas, **effort)[1]
        if (objectives(coef.T) <= objectives(best) + ACCURACY * y.var() / 2).all():
            break
    return effort


def seconds(model: object, X: np.ndarray, y: np.ndarray) -> float:
    """The median over a second of fits, or over one if it is longer."""
    time.sleep(0.15)  # the last contender's BLAS threads spin for a while
    times = []
    while sum(times) < 1:
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(name: str, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    options = options_for(name, X, y)
    ours = getattr(linear_model, name)(**options).fit(X, y)
    theirs = getattr(sklearn.linear_model, name)(**options | loosest_tolerance(name, options, X, y))
    jobs = [{"n_jobs": 1}, {"n_jobs": -1}] if "cv" in options else [{}]
    return seconds(ours, X, y), min(seconds(theirs.set_params(**job), X, y) for job in jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases.NAMES, default=CASES)
    parser.add_argument("--models", nargs="+", default=SINGLE + VALIDATED)
    parser.add_argument("--seed", type=int, default=0, help="other seeds also change the shapes")
    options = parser.parse_args()
    warnings.simplefilter("ignore", jaxreg.GridWarning)

    data = {
        name: cases.load(name, options.seed) for name in options.cases if cases.is_available(name)
    }
    print(
        "| ms, jaxreg / scikit-learn |", " | ".join(data), "|\n" + "| --- " * (len(data) + 1) + "|"
    )
    speedups = {}
    for name in options.models:
        times = [race(name, X, y) for X, y in data.values()]
        speedups[name] = [theirs / ours for ours, theirs in times]
        cells = (f"**{b / a:.1f}x** {milliseconds(a)} / {milliseconds(b)}" for a, b in times)
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
    print()
    for title, names in {"cross-validation": VALIDATED, "all": SINGLE + VALIDATED}.items():
        if ratios := [ratio for name in names for ratio in speedups.get(name, [])]:
            print(f"Geometric mean speed-up, {title}: {statistics.geometric_mean(ratios):.1f}x")
