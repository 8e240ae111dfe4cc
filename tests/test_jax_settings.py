"""The package's JAX settings and the caller's do not affect each other."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import ridge

import jaxreg
from jaxreg import caches, losses
from jaxreg.penalties import L1, L2, Custom, Separable, Smooth
from jaxreg.placement import Placement
from jaxreg.traced import Traced

KEY = jax.random.key(3)
WEIGHTS = np.array([0.0, 0.1, -0.7, 1.3, 2.1])


def draw_normal(*shape):
    return jax.random.normal(KEY, shape)


def accumulate_in_scan(w):
    def add_draw(total, key):
        return total + jax.random.uniform(key, w.shape) * w, None

    return jax.lax.scan(add_draw, jnp.zeros(5), jax.random.split(KEY, 3))[0]


@jax.custom_vjp
def triple_gradient(w):
    return w


triple_gradient.defvjp(lambda w: (w, None), lambda _, cotangent: (3 * cotangent,))

X64_DEPENDENT = {
    "normal": lambda w: w * draw_normal(5),
    "bernoulli": lambda w: jnp.where(jax.random.bernoulli(KEY, 0.5, (5,)), w, 0),
    "randint": lambda w: w[jax.random.randint(jax.random.key(-1), (9,), 0, 5)],
    "scan": accumulate_in_scan,
    "custom_jvp": lambda w: jax.nn.softplus(w * draw_normal(5)) + jax.nn.relu(w),
    "custom_vjp": lambda w: triple_gradient(w) * draw_normal(5),
    "linear solve": lambda w: jnp.linalg.solve(draw_normal(5, 5), w),
    "overflow": lambda w: w[(jnp.arange(9) * 1103515245 + 12345) % 5] * jnp.arange(9),
    "overflow in jit": jax.jit(lambda w: w[(jnp.arange(9) << 30) % 5] * jnp.arange(9)),
    "callback": lambda w: (
        w * jax.pure_callback(np.sin, jax.ShapeDtypeStruct((5,), "float32"), jnp.arange(5.0))
    ),
    "cast": lambda w: w.astype(jnp.float32) ** 2,
    "float32 branch": lambda w: jax.lax.cond(w[1] > 0, lambda: w, lambda: jnp.ones(5, "float32")),
}


@pytest.mark.parametrize("function", X64_DEPENDENT.values(), ids=X64_DEPENDENT)
def test_traced_function_matches_the_callers_in_float64(function):
    def compute_sum(w):
        return function(w).sum()

    value, gradient = jax.jit(jax.value_and_grad(compute_sum))(WEIGHTS)
    with Placement.of().scope():
        traced = Traced.for_gradients(compute_sum, WEIGHTS)
        evaluate = jax.jit(jax.value_and_grad(lambda w: traced(w)[0]))
        result, shifted = jax.device_get([evaluate(w) for w in (WEIGHTS, WEIGHTS * (1 + 1e-10))])
    assert_allclose(result[0], value, rtol=1e-5)
    assert_allclose(result[1], gradient, rtol=1e-5, atol=1e-6)
    assert 0 < abs(shifted[0] - result[0]) < 1e-7  # float32 cannot resolve the shift


def test_random_draws_in_minimize_and_trainer():
    def compute_distance(w):
        return jnp.sum((w - draw_normal(5)) ** 2)

    result = jaxreg.minimize(compute_distance, np.zeros(5))
    assert_allclose(result.params, draw_normal(5), atol=1e-5)
    assert jaxreg.Trainer(compute_distance).init(result.params).value < 1e-15


def test_random_draws_in_a_loss(data):
    X, y = data
    model = jaxreg.fit(X, y, loss=lambda p, t: (p - t - draw_normal(60)) ** 2)
    assert_allclose(model.coef, ridge(X, y + np.asarray(draw_normal(60)))[0], atol=1e-6)


@pytest.mark.parametrize(
    "penalty",
    [
        Smooth(lambda w: jnp.sum(w**2) * jax.random.uniform(KEY)),
        Separable(lambda size: size**2 * jax.random.uniform(KEY)),
        Custom(
            lambda w: jnp.sum(w**2) * jax.random.uniform(KEY),
            lambda w, step: w / (1 + 2 * step * jax.random.uniform(KEY)),
        ),
    ],
    ids=["Smooth", "Separable", "Custom"],
)
def test_random_draws_in_a_penalty(penalty):
    expected = WEIGHTS @ WEIGHTS * float(jax.random.uniform(KEY))
    assert_allclose(penalty.value(WEIGHTS), expected, rtol=1e-6)


def test_captured_float64_data_keeps_its_digits():
    with Placement.of().scope():
        traced = Traced.of(lambda w: w[jnp.arange(5) * 6 % 5] + WEIGHTS, WEIGHTS)
        assert_allclose(traced(WEIGHTS)[0], 2 * WEIGHTS, rtol=1e-15)


@contextlib.contextmanager
def use_strict_settings():
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.debug_infs(True),
    ):
        yield


def compute_coef_sum(X):
    return jaxreg.fit(X, X[:, 0] ** 2, penalty=L1(), alpha=0.1).coef.sum()


def test_custom_rules_keep_the_settings_of_the_fit(data):
    stack = jax.ShapeDtypeStruct((2, *data[0].shape), np.float32)
    with use_strict_settings(), jax.default_matmul_precision("bfloat16"):
        nested = jax.vmap(jax.jit(jax.value_and_grad(jax.jit(compute_coef_sum))))
        lines = jax.jit(nested).lower(stack).as_text().splitlines()
    products = [line for line in lines if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("setting", [use_strict_settings, jax.disable_jit])
def test_debugging_settings_do_not_change_a_fit(data, setting):
    X, y = data

    def compute_coefs():
        model = jaxreg.fit(X, y > 0, loss=losses.logistic, penalty=L2(), alpha=0.1)
        result = jaxreg.minimize(lambda w: jnp.sum((w - WEIGHTS) ** 2), np.zeros(5), history=True)
        return model.coef, result.params

    expected = compute_coefs()
    with setting():
        assert_allclose(compute_coefs(), expected)


@pytest.mark.parametrize("limit", ["MAX_TRACE_COUNT", "MAX_MAP_GROWTH"])
def test_full_caches_are_cleared(monkeypatch, limit):
    sizes = iter(range(1, 100))
    clearings = []
    monkeypatch.setattr(caches, "_usage", caches._Usage())
    monkeypatch.setattr(caches, limit, 1)
    monkeypatch.setattr(jax, "clear_caches", lambda: clearings.append(True))
    monkeypatch.setattr(caches, "count_memory_maps", lambda: next(sizes))
    placement = Placement(False, np.dtype(np.float32))

    def add_one(values):
        return values + 1

    def run(size):
        with placement.scope():
            placement.run(add_one, np.ones(size))
        return len(clearings)

    assert [run(size) for size in (1, 1, 1, 1, 2, 3)] == [0, 0, 0, 0, 0, 1]
