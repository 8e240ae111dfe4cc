"""Minibatches, the history, and the trainer in a user's own loop."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import problem

import jaxreg
from jaxreg import losses, plot
from jaxreg.penalties import L1

X, y = problem(330, 12, correlation=0.3)
START, LASSO = np.zeros(12), {"penalty": L1(), "alpha": 0.1}
EXACT = jaxreg.fit(X, y, fit_intercept=False, **LASSO).coef


def error(w, X, y):
    return jnp.mean((X @ w - y) ** 2) / 2


@pytest.mark.parametrize(
    ("solver", "size"), [(None, 1), (None, 100), (None, 999), (optax.adam(1e-2), 32)]
)
def test_minibatches_end_with_the_exact_support(solver, size):
    found = jaxreg.minimize(error, START, X, y, **LASSO, solver=solver, batch_size=size)
    assert found.converged
    assert_array_equal(found.params == 0, EXACT == 0)
    assert_allclose(found.params, EXACT, atol=1e-7)


def test_each_key_takes_its_own_way_to_the_same_answer():
    labels = 1.0 * (y > 1)

    def logistic(w, scale, data):
        return losses.logistic(data["X"] @ (w * scale), data["y"]).mean()

    def run(key):
        data = {"X": X, "y": labels}
        options = {"batch_size": 30, "key": key, "history": True, "max_steps": 99}
        return jaxreg.minimize(logistic, START, 1.0, data, **LASSO, **options)

    found = jax.vmap(run)(jax.random.split(jax.random.key(0), 2))
    exact = jaxreg.fit(X, labels, loss=losses.logistic, fit_intercept=False, **LASSO).coef
    assert_allclose(found.params, [exact, exact], atol=1e-3)
    assert found.history.residual[0, 1] != found.history.residual[1, 1]
    assert_array_equal(np.isfinite(found.history.value).sum(axis=1), found.steps + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 5}, "no rows to pick"),
        ({"key": jax.random.key(0)}, "no batches"),
        ({"history": True, "max_steps": 10**9}, "Lower max_steps"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.minimize(lambda w: error(w, X, y), START, **options)


def test_the_history_runs_from_the_start_to_the_answer():
    found = jaxreg.minimize(error, START, X, y, **LASSO, history=True)
    values, residuals = found.history
    assert len(values) == found.steps + 1
    assert_allclose(values[[0, -1]], [np.mean(y**2) / 2, found.value])
    assert residuals[-1] == found.residual
    ax = plot.history({"$a_": found})
    ax.figure.draw_without_rendering()
    assert_array_equal(ax.lines[0].get_ydata(), residuals)
    plt.close(ax.figure)


@pytest.mark.parametrize("solver", [None, optax.sgd(0.1)], ids=["default", "sgd"])
def test_own_loop_follows_a_change_of_alpha(x64, compilations, solver):
    trainer = jaxreg.Trainer(error, penalty=L1(), alpha=1.0, solver=solver)
    state, step = trainer.init(START, X, y), jax.jit(trainer.step)
    compilations.clear()
    for alpha in [10.0] * 8000 + [0.1] * 400:
        state = step(state, X, y, alpha=alpha)
    assert len(compilations) == 1
    assert state.converged
    assert_allclose(state.params, EXACT, atol=1e-7)
