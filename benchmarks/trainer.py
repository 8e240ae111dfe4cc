"""Times `minimize` on a user's function beside jaxopt, both under jit and vmap over the alphas."""

import argparse
import statistics
import time
import warnings

import cases
import jax
import jax.numpy as jnp
import numpy as np
from models import MODELS
from ours import LOSSES
from race import ACCURACY, milliseconds

import jaxreg
from jaxreg.penalties import L1

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import jaxopt

CASES = (
    ("lasso", "small"),
    ("lasso", "california"),
    ("lasso", "gasoline"),
    ("logistic", "small"),
    ("poisson", "small"),
    ("logistic", "riboflavin"),
)
GIVE_UP = 10  # on jaxopt, if it is still inaccurate at this many times our own time


def solvers(model: str, features: int) -> dict:
    """Each is `solve(alpha, X, y, tol, steps)`, and returns the coefficients."""
    start = jnp.zeros(features), jnp.zeros(())

    def error(params, X, y):
        return LOSSES[MODELS[model].family](X @ params[0] + params[1], y).mean()

    def ours(alpha, X, y, tol, steps):
        options = {"penalty": (L1(), None), "alpha": alpha, "max_steps": 10**5}
        return jaxreg.minimize(error, start, X, y, **options).params[0]

    def prox(params, alpha, step=1.0):
        return jaxopt.prox.prox_lasso(params[0], alpha, step), params[1]

    def theirs(alpha, X, y, tol, steps):
        solver = jaxopt.ProximalGradient(error, prox, tol=tol, maxiter=steps)
        return solver.run(start, alpha, X, y).params[0]

    return {"jaxreg": ours, "jaxopt": theirs}


def timed(function, *args) -> tuple[float, np.ndarray]:
    """The median over half a second of calls, or one if it is longer. Compilation is left out."""
    function, times = function.lower(*args).compile(), []
    while sum(times) < 0.5:
        start = time.perf_counter()
        result = np.asarray(function(*args))
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def race(model: str, X: np.ndarray, y: np.ndarray, count: int) -> tuple[list[str], list[float]]:
    alphas, contenders = MODELS[model].alphas(X, y)[:: -100 // count], solvers(model, X.shape[1])

    def fits(name):
        return jax.jit(jax.vmap(contenders[name], (0, None, None, None, None)))

    def gradients(name):
        slope = jax.grad(lambda *args: jnp.sum(contenders[name](*args) ** 2))
        return jax.jit(jax.vmap(slope, (0, None, None, None, None)))

    def objectives(coef):
        return MODELS[model].objectives(X, y, alphas, coef)

    data = jax.device_put((alphas, X, y))
    ours, coef = timed(fits("jaxreg"), *data, 0.0, 0)
    goal = objectives(coef) + ACCURACY * abs(objectives(0 * coef))
    # Its loosest tolerance that is accurate enough, within a limit on the steps that keeps growing.
    peer, steps, tol = fits("jaxopt"), 100, 1e-3 * alphas.max()
    while True:
        theirs, coef = timed(peer, *data, tol, steps)
        accurate = (objectives(coef) <= goal).all()
        if accurate or theirs > GIVE_UP * ours:
            break
        steps, tol = 2 * steps, tol / 3
    our_gradient, slopes = timed(gradients("jaxreg"), *data, 0.0, 0)
    assert np.isfinite(slopes).all()
    their_gradient, _ = timed(gradients("jaxopt"), *data, tol, steps)

    pairs, bound = [(ours, theirs), (our_gradient, their_gradient)], "" if accurate else ">"
    cells = [
        f"**{bound}{b / a:.1f}x** {milliseconds(a)} / {bound}{milliseconds(b)}" for a, b in pairs
    ]
    return cells, [b / a for a, b in pairs]


def gradient_costs(seed: int) -> None:
    """`fit` with a weight for each feature, and the gradient in all of them, under jit."""
    print("\n| gradient / fit, ms | lasso | ridge | logistic lasso |\n| --- | --- | --- | --- |")
    models = [("lasso", L1), ("lasso", jaxreg.penalties.L2), ("logistic", L1)]
    for case in filter(cases.is_available, ("small", "medium", "square", "leukemia", "wide")):
        cells = []
        for model, penalty in models:
            X, y = cases.load(case, seed, MODELS[model].family)
            loss = LOSSES[MODELS[model].family]
            options = {"loss": loss, "alpha": MODELS[model].alphas(X, y)[50]}

            def size(weights, X, y, penalty=penalty, options=options):
                return jnp.sum(jaxreg.fit(X, y, penalty=penalty(weights), **options).coef ** 2)

            data = jax.device_put((np.ones(X.shape[1]), X, y))
            (fit, _), (both, slopes) = (timed(jax.jit(f), *data) for f in (size, jax.grad(size)))
            assert np.isfinite(slopes).all()
            cells.append(f"**{both / fit:.1f}** {milliseconds(both)} / {milliseconds(fit)}")
        print(f"| {case} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alphas", type=int, default=20, help="how many at once")
    parser.add_argument("--seed", type=int, default=0, help="other seeds also change the shapes")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    print("| ms, jaxreg / jaxopt | fits | fits and gradients |\n| --- | --- | --- |")
    speedups = []
    for model, case in CASES:
        if cases.is_available(case):
            X, y = cases.load(case, options.seed, MODELS[model].family)
            cells, ratios = race(model, X, y, options.alphas)
            speedups.append(ratios)
            print(f"| {model}, {case} |", " | ".join(cells), "|", flush=True)
    means = (f"{statistics.geometric_mean(ratios):.1f}x" for ratios in zip(*speedups, strict=True))
    print("| geometric mean |", " | ".join(means), "|")
    gradient_costs(options.seed)
