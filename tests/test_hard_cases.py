"""Inputs that are easy to get wrong."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from references import SOLVERS, kkt_violation, problem

import jaxreg
from jaxreg import losses
from jaxreg.penalties import L1, L2, ElasticNet, Separable

PENALTIES = {"L1": L1(), "L2": L2(), "ElasticNet": ElasticNet(0.5)}
every_penalty = pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)


@pytest.mark.parametrize("rows", [60, 6000])
@pytest.mark.parametrize("unit", [1e7, 1e-12])
def test_rank_does_not_depend_on_units(rows, unit):
    X, y = problem(rows, 5)
    rescaled = X * [1, unit, 1, 1, 1]
    model = jaxreg.fit(rescaled, y)
    assert model.rank == 5
    assert_allclose(model.predict(rescaled), jaxreg.fit(X, y).predict(X), atol=1e-12)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_rank_does_not_depend_on_the_row_count(array):
    x = array(np.arange(5000, dtype=np.float32))
    model = jaxreg.fit(x, 50 + 2 * x)
    assert_allclose([model.intercept, model.coef[0]], [50, 2], rtol=1e-6)


def test_copies_share_their_weight_beside_a_column_of_timestamps(data):
    X, y = data
    expected = jaxreg.fit(X, y).coef[0] / 2
    found = jaxreg.fit(np.c_[X[:, 0], X + np.array([0, 1.7e9, 0, 0, 0])], y).coef
    assert_allclose(found[:2], expected, rtol=1e-6)


def test_copies_share_the_weight(data):
    X, y = data
    model = jaxreg.fit(np.c_[X, X[:, 0] + 1000], y)
    assert model.rank == 5
    assert_array_equal(model.coef[[0, 5]].round(3), 1.007)


def test_copies_share_the_weight_beside_a_column_in_tiny_units(data):
    X, y = data
    model = jaxreg.fit(np.c_[X * [1, 1e-12, 1, 1, 1], X[:, 0] + 1000], y)
    assert_array_equal(model.coef[[0, 5]].round(3), 1.007)


def dependent_columns(kind):
    X, y = problem(200_000 if kind == "many one-hot rows" else 60, 100 if kind == "wide" else 5)
    if "one-hot" in kind:
        return np.c_[X, np.eye(4)[np.arange(len(X)) % 4]], y + np.arange(len(X)) % 4, 8
    if kind == "wide":
        return X * np.linspace(1, 9, 100), y, 59
    return np.c_[X, X[:, 0] + 1000, 3 * X[:, 1] - X[:, 2]], y, 5


every_dependency = pytest.mark.parametrize(
    "kind", ["copies", "one-hot", "many one-hot rows", "wide"]
)


@every_dependency
def test_dependent_columns_get_the_minimum_norm(kind):
    X, y, rank = dependent_columns(kind)
    model = jaxreg.fit(X, y)
    assert model.rank == rank
    assert_allclose(
        model.coef, np.linalg.pinv(X - X.mean(axis=0), rcond=1e-9) @ (y - y.mean()), atol=1e-9
    )
    assert_allclose(jaxreg.fit(X, y, penalty=L2(), alpha=0).coef, model.coef, atol=1e-9)


@every_dependency
def test_dependent_columns_in_a_lasso_path(kind):
    X, y, _ = dependent_columns(kind)
    assert kkt_violation(X, y, jaxreg.path(X, y, penalty=L1())) < 1e-8


def test_a_large_mean_costs_no_precision(optimized):
    x, y = 1.7e9 + np.arange(60), 3.0 * np.arange(60)
    assert_allclose(jaxreg.fit(x, y).coef, 3, rtol=1e-14)
    assert_allclose(jaxreg.fit(x, y, penalty=L1(), alpha=1e-9).coef, 3, rtol=1e-9)
    assert_allclose(jaxreg.fit(x, y + 1e12, solver=SOLVERS["proximal"]).coef, 3, rtol=1e-9)
    assert_allclose(jaxreg.fit(x, jnp.asarray(y)).coef, 3, rtol=1e-6)
    traced = jax.jit(lambda alpha: jaxreg.fit(x, y + 1e9, penalty=L1(), alpha=alpha))(1e-6)
    assert_allclose([traced.coef[0], traced.intercept], [3, 1e9 - 5.1e9], rtol=1e-6)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, bool, np.float16])
def test_any_dtype_is_as_its_float_copy(data, dtype):
    X, y = data
    X = np.floor(np.abs(X) * (1 if dtype is bool else 40)).astype(dtype)
    assert_array_equal(jaxreg.fit(X, y).coef, jaxreg.fit(X.astype(float), y).coef)


@every_penalty
@pytest.mark.parametrize("name", ["default", "proximal"])
def test_a_constant_column_is_told_from_a_tiny_one(data, penalty, name):
    X, y = data
    options = {"penalty": penalty, "alpha": 0.1, "standardize": True}
    model = jaxreg.fit(np.c_[np.full(60, 0.1), X[:, 0] * 1e-12], y, solver=SOLVERS[name], **options)
    assert model.coef[0] == 0
    assert_allclose(model.coef[1] * 1e-12, jaxreg.fit(X[:, 0], y, **options).coef, rtol=1e-7)


@pytest.mark.parametrize("name", ["default", "proximal"])
def test_converged_means_optimal(name):
    X = np.random.default_rng(0).normal(size=(30, 60))
    options = {"alpha": 1e-5, "fit_intercept": False, "solver": SOLVERS[name]}
    model = jaxreg.fit(X, X[:, :2] @ [2, -1], penalty=L1(), **options)
    assert_array_equal(np.flatnonzero(model.coef), [0, 1])


@pytest.mark.parametrize(
    "penalty",
    [L1(), L2(), ElasticNet(0), ElasticNet(0.5)],
    ids=["L1", "L2", "ratio 0", "ratio 0.5"],
)
@pytest.mark.parametrize(
    "case", ["zero y", "constant y", "one row", "one column", "constant X", "exact"]
)
def test_no_false_alarms(data, penalty, case):
    X, y = data
    X, y = {
        "zero y": (X, 0 * y),
        "constant y": (X, 0 * y + 0.1),
        "one row": (X[:1], y[:1]),
        "one column": (X[:, :1], y),
        "constant X": (0 * X + 0.1, y),
        "exact": (X, X[:, 0] + 1),
    }[case]
    alphas = jaxreg.alpha_grid(X, y, penalty=penalty, count=5)
    assert (np.isfinite(alphas) & (alphas > 0)).all()
    ols = jaxreg.fit(X, y)
    for name in ("default", "proximal"):
        path = jaxreg.path(X, y, penalty=penalty, alphas=[*alphas, 0], solver=SOLVERS[name])
        assert path.converged.all()
        assert_allclose(path[-1].predict(X), ols.predict(X), atol=1e-7)


@every_penalty
@pytest.mark.parametrize("shape", [(60, 5), (30, 700)], ids=str)
def test_a_path_equals_separate_fits(penalty, shape):
    X, y = problem(*shape)
    X, y, alphas = X + 5, y + 10, [0.1, 3.0, 0.1, 0.0, 1e6, 0.01]
    path = jaxreg.path(X, y, penalty=penalty, alphas=alphas)
    assert_array_equal(path.alpha, alphas)
    for alpha, model in zip(alphas, path, strict=True):
        alone = jaxreg.fit(X, y, penalty=penalty, alpha=alpha)
        assert_allclose(model.predict(X), alone.predict(X), atol=1e-6)
        assert_allclose(model.predict(X).mean(), y.mean())
        if alpha > 0:
            assert_allclose(model.coef, alone.coef, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("weights", [[1, 1, 1, 1, 1], [0, 2, 1, 0.1, 0]])
def test_the_grid_starts_where_the_first_feature_enters(data, l1_ratio, weights):
    penalty, penalized = ElasticNet(l1_ratio, weights), np.array(weights) > 0
    alphas = jaxreg.alpha_grid(*data, penalty=penalty, count=6)
    assert_allclose(alphas, alphas[0] * np.geomspace(1, 1e-3, 6))
    path = jaxreg.path(*data, penalty=penalty, alphas=alphas[0] * np.geomspace(1, 0.9999**5, 6))
    assert_array_equal(np.count_nonzero(path.coef[:2, penalized], axis=1), [0, 1])
    assert_array_equal(jaxreg.path(*data, penalty=penalty, alphas=6).alpha, alphas)


@pytest.mark.parametrize("shape", [(60, 5), (20, 50)], ids=str)
def test_the_ridge_grid_spans_the_spectrum(shape):
    X, y = problem(*shape, correlation=0.9)
    path, ols = jaxreg.path(X, y, penalty=L2()), jaxreg.fit(X, y).coef
    assert np.linalg.norm(path.coef[0]) < 0.01 * np.linalg.norm(ols)
    assert 1e-4 < np.linalg.norm(path.coef[-1] - ols) / np.linalg.norm(ols) < 0.01


def test_a_column_for_y_gives_the_same_numbers(data):
    X, y = data
    for options in ({}, {"loss": lambda prediction, target: jnp.cosh(prediction - target)}):
        flat = jaxreg.fit(X, y, offset=X[:, 0], **options)
        column = jaxreg.fit(X, y[:, None], offset=X[:, 0], **options)
        assert_allclose(column.coef, flat.coef[None], atol=1e-9, strict=True)
        assert_allclose(
            column.predict(X, X[:, 0]), flat.predict(X, X[:, :1])[:, None], atol=1e-8, strict=True
        )


@every_penalty
@pytest.mark.parametrize("shape", [(50_000, 10), (50, 100_000)], ids=str)
def test_no_square_of_the_larger_side(penalty, shape):
    X, y = problem(*shape)
    tracemalloc.start()
    path = jaxreg.path(X, y, penalty=penalty, alphas=np.geomspace(2, 0.2, 30))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * (X.nbytes + path.coef.nbytes)
    traced = jax.make_jaxpr(lambda X, y: jaxreg.path(X, y, penalty=penalty, alphas=30))(X, y)
    assert f"{max(shape)},{max(shape)}]" not in str(traced)


def test_copies_share_the_weight_in_float32(optimized, data):
    X, y = data
    model = jaxreg.fit(jnp.asarray(np.c_[X, X[:, 0] + 1000]), jnp.asarray(y))
    assert_allclose(np.asarray(model.coef)[[0, -1]], 1.007, atol=0.01)


SEPARATING = {
    "default": (np.asarray, None),
    "float32": (jnp.asarray, None),
    "sparse": (scipy.sparse.csr_array, None),
    "lbfgs": (np.asarray, SOLVERS["lbfgs"]),
}


@pytest.mark.parametrize("partly", [False, True])
@pytest.mark.parametrize(("form", "solver"), SEPARATING.values(), ids=SEPARATING)
def test_separation_is_named(data, form, solver, partly):
    X, y = data
    labels = 1.0 * (np.sin(99 * y) > 0 if partly else y > 0)
    X = np.c_[X[:, :4], labels * (np.arange(60) < 12) if partly else X[:, 4]]
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation"):
        model = jaxreg.fit(form(X), labels, loss=losses.logistic, solver=solver)
    assert not model.converged


@pytest.mark.parametrize("loss", [losses.poisson, losses.multinomial], ids=["counts", "classes"])
def test_an_unpenalized_feature_that_singles_out_some_rows(data, loss):
    X, y = data
    labels, options = (
        np.arange(60) % 3,
        {"loss": loss, "penalty": L1([1, 1, 1, 1, 0]), "alpha": 0.1},
    )
    assert jaxreg.fit(X, labels, **options).converged
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation"):
        jaxreg.fit(np.c_[X[:, :4], (labels == 0) & (y > 1)], labels, **options)


def test_a_loss_that_is_straight_at_the_start_is_not_certified_there(data):
    X, y = data
    y, weights = np.r_[0, 100 * np.sign(y[1:])], np.r_[1, np.full(59, 1e10)]
    options = {
        "loss": losses.huber(delta=1.0),
        "penalty": L2(),
        "alpha": 0.1,
        "fit_intercept": False,
    }
    model = jaxreg.fit(X, y, sample_weight=weights, **options)
    assert_allclose(model.coef, np.sign(y[1:]) @ X[1:] / 59 / 0.1, rtol=1e-7)


def test_a_path_leaves_zero_when_neither_loss_nor_penalty_is_convex(data):
    options = {"loss": lambda p, t: jnp.log1p((p - t) ** 2), "penalty": Separable(jnp.sqrt)}
    assert_allclose(jaxreg.path(*data, alphas=10, **options).coef[-1, :2], [2, -1], atol=0.03)
