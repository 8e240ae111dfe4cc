"""jit, vmap, dtypes and other platforms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import SOLVERS, kkt_violation, problem

import jaxreg
from jaxreg.penalties import L1, L2, ElasticNet

MODELS = {
    "ols": {},
    "ridge": {"penalty": L2(), "alpha": 0.1},
    "lasso": {"penalty": L1(), "alpha": 0.1},
    "elastic net": {"penalty": ElasticNet(0.5), "alpha": 0.1},
}


@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("shape", [(1500, 5), (20, 600)], ids=str)
def test_jax_arrays_give_the_host_answer_in_float32(options, shape):
    X, y = problem(*shape)
    model = jaxreg.fit(jnp.asarray(X), jnp.asarray(y), **options)
    assert isinstance(model.coef, jax.Array)
    assert model.coef.dtype == model.predict(X).dtype == np.float32
    assert_allclose(model.coef, jaxreg.fit(X, y, **options).coef, atol=1e-3)


@pytest.mark.parametrize("penalty", [L1, L2])
@pytest.mark.parametrize("shape", [(150, 100), (20, 600)], ids=str)
def test_a_jitted_path_with_traced_options_equals_the_host_path(x64, penalty, shape):
    X, y = problem(*shape, correlation=0.5)
    X[:, 1] = X[:, 0]

    def path(X, y, weights, strengths):
        return jaxreg.path(
            X, y, penalty=penalty(strengths), alphas=30, sample_weight=weights, standardize=True
        )

    args = X, y, np.arange(len(y)) % 4 * 1.0, np.r_[1, 1, 0, np.ones(shape[1] - 3)]
    traced, host = jax.jit(path)(*args), path(*args)
    assert traced.converged.all()
    assert_allclose(traced.alpha, host.alpha)
    assert_allclose(traced.predict(X), host.predict(X), atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)
def test_vmap_over_data_sets_targets_weights_and_alphas(x64, solver):
    X, y = (
        np.stack(part) for part in zip(*(problem(40, 5, seed) for seed in range(3)), strict=True)
    )
    weights, alphas = (
        np.random.default_rng(0).integers(0, 3, y.shape) * 1.0,
        np.array([0.3, 0.01, 0.1]),
    )
    y[2, 0] = np.nan

    def fit(X, y, weights, alpha):
        return jaxreg.fit(X, y, penalty=L1(), alpha=alpha, sample_weight=weights, solver=solver)

    models = jax.jit(jax.vmap(fit))(X, y, weights, alphas)
    assert_array_equal(models.converged, [True, True, False])
    for lane in range(2):
        assert kkt_violation(X[lane], y[lane], models[lane], weights=weights[lane]) < 1e-7


@pytest.mark.parametrize("name", ["lasso", "ridge"])
def test_nested_vmaps_over_targets_and_alphas(data, name):
    X, y = data
    targets, alphas, penalty = np.c_[y, -2 * y], np.array([0.1, 1.0, 0.01]), MODELS[name]["penalty"]
    fit = jax.jit(lambda y, alpha: jaxreg.fit(X, y, penalty=penalty, alpha=alpha))
    expected = jaxreg.path(X, targets, penalty=penalty, alphas=alphas)
    models = jax.vmap(jax.vmap(fit, (None, 0)), (1, None), 1)(targets, alphas)
    assert_allclose(models.coef, expected.coef, atol=1e-5)
    models = jax.vmap(jax.vmap(fit, (1, None)), (None, 0))(targets, alphas)
    assert_allclose(models.coef, expected.coef, atol=1e-5)
    assert models.predict(X).shape == (3, 2, 60)


def test_vmap_over_alphas_is_one_path():
    X, y = problem(50, 7)
    fits = jax.vmap(lambda alpha: jaxreg.fit(X, y, penalty=L1(), alpha=alpha))
    program = jax.jit(fits).lower(jnp.ones(13)).as_text()
    assert "tensor<7x7xf32>" in program
    assert "13x7x7x" not in program  # a tableau per alpha


@pytest.mark.parametrize("name", ["default", "proximal"])
def test_a_bad_alpha_under_a_trace_spoils_only_its_own_lane(data, name):
    fits = jax.vmap(
        lambda alpha: jaxreg.fit(*data, penalty=L1(), alpha=alpha, solver=SOLVERS[name])
    )
    models = fits(jnp.array([0.1, -1, jnp.nan, 0.5]))
    assert_array_equal(models.converged, [True, False, False, True])
    assert np.isnan(models.coef[1:3]).all()


@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
def test_bad_values_under_a_trace_are_never_converged(data, options):
    X, y = data
    fit = jax.jit(lambda X, weights: jaxreg.fit(X, y, sample_weight=weights, **options))
    ones = jnp.ones(60)
    assert fit(X, ones).converged
    for weights in (ones.at[3].set(-1), -ones, 0 * ones):
        assert not fit(X, weights).converged
    for value in (np.nan, np.inf):
        assert not fit(jnp.asarray(X).at[2, 4].set(value), ones).converged


def test_vmap_over_learning_rates_gives_each_its_own_status(data):
    def fit(rate):
        return jaxreg.fit(*data, penalty=L1(), alpha=0.1, solver=optax.sgd(rate), max_steps=500)

    assert_array_equal(jax.vmap(fit)(jnp.array([0.1, 1e-6])).converged, [True, False])


def test_host_data_gives_float64_numpy_and_leaves_jax_alone(data):
    for solver in (None, SOLVERS["proximal"]):
        model = jaxreg.path(*data, penalty=L1(), alphas=3, solver=solver)
        assert all(
            type(leaf) is np.ndarray and leaf.flags.writeable for leaf in jax.tree.leaves(model)
        )
        assert model.coef.dtype == np.float64
    assert jnp.ones(1).dtype == np.float32


def test_new_alphas_and_row_counts_compile_nothing(compilations):
    jaxreg.fit(*problem(40, 11), penalty=L1(), alpha=1.0)
    assert len(compilations) == 1
    for rows in range(41, 91):
        jaxreg.fit(*problem(rows, 11), penalty=L1(), alpha=1 / rows)
    assert len(compilations) == 1


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", [*MODELS, "adam"])
def test_lowers_for_accelerators_with_exact_products(platform, name):
    options = MODELS.get(name, MODELS["lasso"]) | {"solver": SOLVERS.get(name)}
    fit = jax.jit(lambda X, y: jaxreg.fit(X, y, **options).coef)
    shapes = jax.ShapeDtypeStruct((2000, 8), np.float32), jax.ShapeDtypeStruct((2000,), np.float32)
    program = jax.export.export(fit, platforms=[platform])(*shapes).mlir_module()
    products = [
        line for line in program.splitlines() if "dot_general" in line and "precision" in line
    ]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_the_objective_is_differentiable(data):
    X, y = data
    objective = jaxreg.objective(X + 5, y, penalty=L2(), alpha=0.5)
    coef = np.arange(5.0)
    errors = (X + 5) @ coef + 2 - y
    gradient, slope = jax.jit(jax.grad(objective, (0, 1)))(coef, 2.0)
    assert_allclose(gradient, errors @ (X + 5) / 60 + 0.5 * coef, rtol=1e-5)
    assert_allclose(slope, errors.mean(), rtol=1e-5)


def test_nearby_row_counts_compile_nothing(compilations):
    def fit_all(rows):
        X, y = problem(rows, 5)
        jaxreg.path(X, y, penalty=L1())
        jaxreg.fit(X, y > 1, loss=jaxreg.losses.logistic, penalty=L1(), alpha=0.1)

    fit_all(400)
    compilations.clear()
    fit_all(399)
    fit_all(390)
    assert not compilations
