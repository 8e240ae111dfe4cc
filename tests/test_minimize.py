"""The generic trainer."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import ITERATIVE, ridge

import jaxreg
from jaxreg.penalties import L1, L2

every_solver = pytest.mark.parametrize("solver", ITERATIVE.values(), ids=ITERATIVE)
START = {"w": np.zeros(5), "b": 0.0}


def squared_error(params, X, y):
    return jnp.mean((X @ params["w"] + params["b"] - y) ** 2) / 2


@every_solver
def test_ridge_on_a_pytree(data, solver):
    X, y = data
    found = jaxreg.minimize(
        squared_error, START, X, y + 3, penalty={"w": L2(), "b": None}, alpha=0.5, solver=solver
    )
    coef, intercept = ridge(X, y + 3, 0.5)
    assert_allclose(np.r_[found.params["w"], found.params["b"]], np.r_[coef, intercept], atol=1e-6)
    assert_allclose(found.value, np.mean((X @ coef + intercept - y - 3) ** 2) / 2 + coef @ coef / 4)
    assert found.params["w"].dtype == np.float64


@every_solver
def test_lasso_under_jit_and_vmap_in_float32(data, solver):
    X, y = data
    alphas = np.array([0.1, 1.5, -1])

    def run(alpha):
        return jaxreg.minimize(
            squared_error, START, X, y, penalty={"w": L1(), "b": None}, alpha=alpha, solver=solver
        )

    found = jax.jit(jax.vmap(run))(alphas)
    expected = jaxreg.path(X, y, penalty=L1(), alphas=alphas[:2]).coef
    assert_array_equal(found.converged, [True, True, False])
    assert_allclose(found.params["w"][:2], expected, atol=1e-3)
    assert_array_equal(found.params["w"][:2] == 0, expected == 0)


@pytest.mark.parametrize("units", [[1, 1e7, 1, 1, 1], [1e-6, 1e6, 1, 1e3, 1e-3], [1e-9] * 5])
@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_units_do_not_matter(data, units, size):
    X, y = data
    found = jaxreg.minimize(squared_error, START, X * units, y * size)
    assert_allclose(found.params["w"] * units / size, ridge(X, y)[0], atol=1e-7)


def test_a_badly_scaled_run_is_not_passed_off_as_converged(data):
    X, y = data
    with pytest.warns(jaxreg.ConvergenceWarning):
        jaxreg.minimize(squared_error, START, X * [1, 1e7, 1, 1, 1], y, solver=optax.sgd(1e-14))


@pytest.mark.parametrize("constant", [0.0, 1e9, -1e9])
def test_a_constant_does_not_loosen_the_answer(data, constant):
    found = jaxreg.minimize(lambda params, c: squared_error(params, *data) + c, START, constant)
    assert_allclose(found.params["w"], ridge(*data)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("fun", "start", "expected"),
    [
        (lambda w: jnp.sum(w**2), [1.0, -2.0], [0, 0]),
        (lambda w: jnp.sum(w**2), [0, 0], [0, 0]),
        (lambda w: (1 - w[0]) ** 2 + 100 * (w[1] - w[0] ** 2) ** 2, [-1.2, 1], [1, 1]),
        (lambda w: jnp.sum(jnp.exp(w) - 1e4 * w), [0, 30], [np.log(1e4)] * 2),
        (lambda w: jnp.sum(w - 3 * jnp.log(w)), [100, 1e-3], [3, 3]),
        (lambda w: jnp.sum(optax.losses.huber_loss(w - 1e3)), [0, 0], [1e3, 1e3]),
        (lambda w: (w[0] - 2) ** 2, [0, 7], [2, 7]),
    ],
    ids=["zero", "at the answer", "Rosenbrock", "exp", "log", "no curvature", "unused"],
)
def test_awkward_functions(fun, start, expected):
    assert_allclose(jaxreg.minimize(fun, np.array(start)).params, expected, atol=1e-6)


def test_a_function_with_no_minimum_is_not_converged():
    with pytest.warns(jaxreg.ConvergenceWarning) as caught:
        assert not jaxreg.minimize(jnp.sum, np.ones(2)).converged
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", ["proximal", "lbfgs"])
def test_a_sparse_network_reaches_a_stationary_point(x64, data, name):
    X, y = data
    random = np.random.default_rng(0)
    start = [random.normal(size=(5, 3)) / 2, random.normal(size=3)]

    def fun(params):
        return jnp.mean((jnp.tanh(X @ params[0]) @ params[1] - y) ** 2)

    found = jaxreg.minimize(fun, start, penalty=[L1(), L2()], alpha=0.05, solver=ITERATIVE[name])
    (first, second), slopes = found.params, jax.grad(fun)(found.params)
    assert_allclose(slopes[1], -0.05 * second, atol=1e-6)
    assert_allclose(slopes[0][first != 0], -0.05 * np.sign(first[first != 0]), atol=1e-6)
    assert np.abs(slopes[0][first == 0]).max() <= 0.05


def test_an_optimizer_sees_the_pytree(data):
    optimizer = optax.partition(
        {"fast": optax.adam(1e-2), "slow": optax.sgd(0.1)}, {"w": "fast", "b": "slow"}
    )
    assert_allclose(
        jaxreg.minimize(squared_error, START, *data, solver=optimizer).params["w"],
        ridge(*data)[0],
        atol=1e-6,
    )


def test_with_no_penalty_the_steps_are_plain_optax(x64, data):
    optimizer, params = optax.adam(0.1), START
    state = optimizer.init(params)
    for _ in range(20):
        updates, state = optimizer.update(jax.grad(squared_error)(params, *data), state)
        params = optax.apply_updates(params, updates)
    with pytest.warns(jaxreg.ConvergenceWarning):
        found = jaxreg.minimize(squared_error, START, *data, solver=optimizer, max_steps=20)
    assert_allclose(found.params["w"], params["w"], rtol=1e-10)


def test_arguments_of_any_kind():
    def fun(w, indices, mode, power):
        return jnp.sum((w[indices] - {"up": 1, "down": -1}[mode]) ** power)

    for mode, target in {"up": 1, "down": -1}.items():
        assert_allclose(
            jaxreg.minimize(fun, np.zeros(3), np.array([0, 2]), mode, 2).params, [target, 0, target]
        )


def test_a_changed_derivative_rule_is_noticed():
    def fun(shift):
        @jax.custom_vjp
        def square(w):
            return jnp.sum(w**2)

        square.defvjp(lambda w: (square(w), w), lambda w, cotangent: (2 * cotangent * (w - shift),))
        return square

    for shift in (1.0, 2.0):
        assert_allclose(
            jaxreg.minimize(fun(shift), np.zeros(2), solver=optax.sgd(0.25)).params, shift
        )


def test_masked_argument_raises(data):
    X, y = data
    with pytest.raises(ValueError, match=r"args\[1\] has masked entries"):
        jaxreg.minimize(squared_error, START, X, np.ma.masked_greater(y, 2))
    with pytest.raises(ValueError, match=r"args\[0\]\['y'\] has masked entries"):
        jaxreg.Trainer(squared_error).init(START, {"y": np.ma.masked_greater(y, 2)})


def test_misaligned_pandas_arguments_raise(data):
    X, y = pd.DataFrame(data[0]), pd.Series(data[1]).sort_values()
    with pytest.raises(ValueError, match=r"index of args\[1\] differs"):
        jaxreg.minimize(squared_error, START, X, y)
    result = jaxreg.minimize(squared_error, START, X, y.loc[X.index])
    assert_allclose(result.params["w"], ridge(*data)[0], atol=1e-7)
