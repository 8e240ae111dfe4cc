"""An infinite penalty weight gives the model that lacks the feature."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.penalties import L1, L2, MCP, SCAD, Box, ElasticNet, Fixed, GroupL1

WEIGHTS = np.array([1.0, np.inf, 0.5, 2.0, 1.0])
PENALTIES = {
    "L1": L1,
    "L2": L2,
    "elastic net": lambda weights: ElasticNet(0.4, weights),
    "fixed": lambda weights: L1() + Fixed(0.1 * L2(weights)),
    "zero factor": lambda weights: L2(weights) + 0 * L1(weights),
    "groups": lambda weights: GroupL1(range(len(weights)), weights=weights),
    "MCP": lambda weights: MCP(weights=weights),
    "SCAD": lambda weights: SCAD(weights=weights),
}


@pytest.mark.parametrize("name", ["L1", "L2", "elastic net", "zero factor"])
def test_path_equals_path_without_the_feature(data, name):
    (X, y), make_penalty = data, PENALTIES[name]
    path = jaxreg.path(X, y, penalty=make_penalty(WEIGHTS), alphas=4)
    reduced_penalty = make_penalty(np.delete(WEIGHTS, 1))
    expected = jaxreg.path(np.delete(X, 1, axis=1), y, penalty=reduced_penalty, alphas=4)
    assert not path.coef[:, 1].any()
    assert_allclose(path.alpha, expected.alpha, rtol=1e-6)
    assert_allclose(np.delete(path.coef, 1, axis=1), expected.coef, atol=1e-6)


@pytest.mark.parametrize("folds", [3, "loo"])
def test_cross_validation_equals_that_without_the_feature(data, folds):
    (X, y), options = data, {"alphas": [10, 0.1, 0], "folds": folds}
    result = jaxreg.cross_validate(X, y, penalty=L2(WEIGHTS), **options)
    penalty = L2(np.delete(WEIGHTS, 1))
    expected = jaxreg.cross_validate(np.delete(X, 1, axis=1), y, penalty=penalty, **options)
    assert_allclose(result.errors, expected.errors, atol=1e-6)


@pytest.mark.parametrize("name", PENALTIES)
def test_prox_with_concrete_and_traced_weights(name):
    make_penalty, point = PENALTIES[name], np.array([3.0, 1e3, -2.0, 0.5, 5.0])
    expected = np.insert(
        make_penalty(np.nan_to_num(WEIGHTS, posinf=1)).prox(point, 0.5)[[0, 2, 3, 4]], 1, 0
    )
    assert_allclose(make_penalty(WEIGHTS).prox(point, 0.5), expected)
    traced = jax.jit(lambda weights: make_penalty(weights).prox(point, 0.5))(WEIGHTS)
    assert_allclose(traced, expected, atol=1e-6)


def test_ridge_path_with_traced_weights_equals_the_host_path(data):
    fit_path = lambda weights: jaxreg.path(*data, penalty=L2(weights), alphas=4)  # noqa: E731
    traced, expected = jax.jit(fit_path)(WEIGHTS), fit_path(WEIGHTS)
    assert_allclose(traced.alpha, expected.alpha, rtol=1e-4)
    assert_allclose(traced.coef, expected.coef, atol=1e-4)


def test_value_is_infinite_unless_the_coefficient_is_zero():
    assert L1(WEIGHTS).value([1, 0, 2, 0, 0]) == 2
    assert L1(WEIGHTS).value([1, 1e-9, 2, 0, 0]) == np.inf


def test_bound_that_excludes_zero_raises(data):
    with pytest.raises(ValueError, match="Infeasible bounds at index 1"):
        jaxreg.fit(*data, penalty=L1(WEIGHTS) + Box(lower=0.1), alpha=0.1)
