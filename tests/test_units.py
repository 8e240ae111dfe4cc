"""Defaults follow the scale of y, and the precision that X came in."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import linear_model, losses
from jaxreg.linear.widths import compute_robust_scale
from jaxreg.penalties import L1, L2, NonNegative

RANDOM = np.random.default_rng(0)
Z, NOISE = RANDOM.normal(size=(60, 5)), RANDOM.standard_t(2, size=60)
Y = Z[:, 0] - Z[:, 1] + NOISE
SHARES = RANDOM.dirichlet(np.ones(3), size=60)
DEPENDENT = {
    "shifted copy": np.c_[Z[:, :4], Z[:, 0] + 1000],
    "copy with three digits left": np.c_[Z[:, :4], Z[:, 0] + 3e4],
    "sum": np.c_[Z[:, :4], Z[:, 0] + Z[:, 1]],
    "shares": np.c_[Z[:, :2], SHARES],
}
FORMS = {
    "array": lambda X, y: (X, y),
    "frame": lambda X, y: (pd.DataFrame(X).astype({1: float}), y),
    "sparse": lambda X, y: (scipy.sparse.csr_array(X), y),
    "blocks": lambda X, y: ([(X[i : i + 20], y[i : i + 20]) for i in (0, 20, 40)],),
}


@pytest.mark.parametrize("row_count", [59, 60])
def test_robust_scale_counts_weights_as_repeats(row_count):
    y, counts = Z[:row_count], np.arange(row_count) % 3
    expected = scipy.stats.median_abs_deviation(y.repeat(counts, axis=0), scale="normal")
    assert_allclose(compute_robust_scale(y, counts / counts.sum()), expected)
    expected = scipy.stats.median_abs_deviation(y, scale="normal")
    assert_allclose(compute_robust_scale(y, np.full(row_count, 1 / row_count)), expected)


def test_robust_scale_of_mostly_equal_values():
    assert_allclose(compute_robust_scale(np.c_[[0.0, 0, 0, 8], np.ones(4)], np.ones(4) / 4), [2, 1])


@pytest.mark.parametrize("loss", [losses.huber, losses.smoothed_quantile(level=0.1)])
def test_default_width_follows_the_units_of_y(loss):
    expected = jaxreg.path(Z, Y, loss=loss, penalty=L1(), alphas=3).coef
    for unit in (1e-6, 1e6):
        path = jaxreg.path(Z, unit * (Y + 50), loss=loss, penalty=L1(), alphas=3)
        assert_allclose(path.coef / unit, expected, atol=1e-5)


def test_default_delta_on_wide_data_is_the_scale_of_y_less_the_offset():
    X, y, options = Z[:10], Y[:10], {"penalty": L1(), "alpha": 0.1}
    delta = scipy.stats.median_abs_deviation(y, scale="normal")
    expected = jaxreg.fit(X, y, loss=losses.huber(delta=delta), **options)
    model = jaxreg.fit(X, y + 100 * X[:, 2], loss=losses.huber, offset=100 * X[:, 2], **options)
    assert_allclose(model.coef, expected.coef, atol=1e-6)


@pytest.mark.parametrize("signal", [1, 1e4])
def test_default_widths_follow_the_noise_and_not_the_signal(signal):
    y = signal * Z[:, 0] + NOISE
    model = jaxreg.fit(Z, y, loss=losses.smoothed_quantile(level=0.25))
    assert np.mean(model.predict(Z) > y) == pytest.approx(0.25, abs=0.05)
    model = jaxreg.fit(Z, y + 500 * (np.arange(60) < 6), loss=losses.huber)
    assert_allclose(np.r_[model.intercept, model.coef], [0, signal, 0, 0, 0, 0], atol=0.8)


@pytest.mark.parametrize("loss", [losses.huber, losses.smoothed_quantile])
def test_default_width_for_an_exact_fit(loss):
    assert_allclose(jaxreg.fit(Z, Z[:, 0] + 3, loss=loss).coef, np.eye(5)[0], atol=1e-9)


@pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
def test_default_width_of_a_metric_is_that_of_the_loss():
    options = {"loss": losses.huber, "penalty": L1(), "alphas": 3, "folds": 2}
    expected = jaxreg.cross_validate(Z, 1e-4 * Y, **options).errors
    assert_allclose(
        jaxreg.cross_validate(Z, 1e-4 * Y, metric=losses.huber, **options).errors, expected
    )


def test_derivative_includes_the_default_width(x64):
    """The coefficients are proportional to y, so they are their own derivative in its unit."""
    coef, derivative = jax.jvp(
        lambda unit: jaxreg.fit(Z, unit * jnp.asarray(Y), loss=losses.huber).coef, (1.0,), (1.0,)
    )
    assert_allclose(derivative, coef, atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", DEPENDENT)
def test_rank_of_float32_input(name, form):
    X = DEPENDENT[name]
    model = jaxreg.fit(*FORMS[form](X.astype(np.float32), Y))
    assert model.rank == 4
    expected = np.linalg.lstsq(X - X.mean(axis=0), Y, rcond=1e-9)[0]
    assert_allclose(model.coef, expected, atol=2e-3)


def test_rank_of_float32_input_in_an_estimator_and_a_summary():
    X = DEPENDENT["shares"].astype(np.float32)
    assert linear_model.LinearRegression().fit(X, Y).rank_ == 4
    assert np.isnan(jaxreg.summary(jaxreg.fit(X, Y), X, Y).standard_error[3:]).all()


def test_float32_column_with_few_varying_digits_is_kept():
    steps = np.arange(60) % 3
    model = jaxreg.fit(np.c_[Z[:, :4], 2.0**24 + 2 * steps].astype(np.float32), Z[:, 0] + 6 * steps)
    assert_allclose(model.coef, [1, 0, 0, 0, 3], atol=1e-6)


@pytest.mark.parametrize("name", DEPENDENT)
def test_logistic_loss_does_not_fit_the_rounding_of_float32_input(name):
    X = DEPENDENT[name]
    model = jaxreg.fit(X.astype(np.float32), Y > 0, loss=losses.logistic)
    expected = jaxreg.fit(X[:, :4], Y > 0, loss=losses.logistic)
    assert_allclose(model.predict(X), expected.predict(X[:, :4]), atol=2e-3)
    assert abs(model.coef).max() < 3 * abs(expected.coef).max()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", [losses.half_squared_error, losses.logistic])
def test_unpenalized_float32_shares_beside_a_penalty(form, loss):
    X, y = DEPENDENT["shares"], 1.0 * (Y > 0)
    options = {"loss": loss, "penalty": L1([1, 1, 0, 0, 0]), "alphas": [0.05, 0]}
    path = jaxreg.path(*FORMS[form](X.astype(np.float32), y), **options)
    assert_allclose(path.predict(X), jaxreg.path(X, y, **options).predict(X), atol=1e-5)
    assert abs(path.coef).max() < 100


def test_bounds_grid_and_degrees_of_freedom_for_float32_input():
    X = DEPENDENT["shares"]
    single = X.astype(np.float32)
    for y in (Y, -Y):
        assert jaxreg.fit(single, y, penalty=NonNegative()).coef.max() < 100
    grids = (jaxreg.alpha_grid(data, Y, penalty=L2()) for data in (single, X))
    assert_allclose(*grids, rtol=1e-5)
    criteria = jaxreg.information_criteria(single, Y, penalty=L2(), alphas=[0.0])
    assert_allclose(criteria.degrees_of_freedom, 5)
