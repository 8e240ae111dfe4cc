"""Worked examples and certified answers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import train_test_split

import jaxreg
from jaxreg.linear_model import Lasso, LinearRegression, Ridge

# Correct digits in the exact solution of each problem as rounded to float64.
NIST_LIMITS = {
    "Norris": 14.1,
    "Pontius": 13.5,
    "NoInt1": 14.7,
    "NoInt2": 15,
    "Filip": 7.6,
    "Longley": 14.6,
    "Wampler1": 15,
    "Wampler2": 13.2,
    "Wampler3": 15,
    "Wampler4": 15,
    "Wampler5": 15,
}


def test_ols_in_one_variable():
    random = np.random.RandomState(42)
    x = random.normal(size=(10, 1))
    model = LinearRegression().fit(x, 2 * x - 3 + random.normal(size=(10, 1)) / 2)
    assert_array_equal(model.coef_.round(8), [[1.94227475]], strict=True)
    assert_array_equal(model.intercept_.round(8), [-3.36946468], strict=True)


def test_ols_in_two_variables():
    random = np.random.RandomState(42)
    X = random.normal(size=(15, 2))
    y = X @ [2, -3] - 1.5 + random.normal(size=15) / 2
    model = LinearRegression().fit(X, y)
    assert_allclose(model.intercept_, -1.587149889988845, rtol=1e-14)
    assert_array_equal(model.coef_.round(8), [2.22325845, -2.94948391])
    design = np.c_[np.ones(15), X]
    assert_allclose(
        np.r_[model.intercept_, model.coef_], np.linalg.inv(design.T @ design) @ design.T @ y
    )


@pytest.fixture(params=NIST_LIMITS)
def nist(request, shared_data):
    """X, y, the certified values, and the relative error that is one digit short of the limit."""
    name = request.param
    certified = json.loads((shared_data / "nist/certified.json").read_text())[name]
    table = np.loadtxt(shared_data / f"nist/{name}.csv", delimiter=",", skiprows=1)
    y, X = table[:, 0], table[:, 1:]
    if certified["degree"]:
        X = X ** np.arange(1, certified["degree"] + 1)
    return X, y, certified, 10.0 ** (1 - NIST_LIMITS[name])


def test_nist_to_within_a_digit_of_the_limit(nist):
    X, y, certified, error = nist
    model = jaxreg.fit(X, y, fit_intercept=certified["intercept"])
    found = np.r_[model.intercept, model.coef] if certified["intercept"] else model.coef
    assert_allclose(found, np.array(certified["coef"], float), rtol=error)
    assert model.converged
    assert model.rank == X.shape[1]


def test_nist_with_many_rows(nist):
    """The normal equations may be used, whose error is relative to the model's largest term."""
    X, y, certified, error = nist
    model = jaxreg.fit(np.tile(X, (500, 1)), np.tile(y, 500), fit_intercept=certified["intercept"])
    expected = np.r_[[0] * (not certified["intercept"]), np.array(certified["coef"], float)]
    sizes = np.r_[1, np.sqrt(np.mean(X**2, axis=0))]
    mistakes = np.abs(np.r_[model.intercept, model.coef] - expected) * sizes
    assert mistakes.max() < max(error, 1e-11) * np.abs(expected * sizes).max()
    assert model.converged
    assert model.rank == X.shape[1]


def test_prostate_tables_of_the_elements_of_statistical_learning(shared_data):
    table = np.loadtxt(shared_data / "prostate.csv", delimiter=",", skiprows=1)
    tables = json.loads((shared_data / "prostate_esl_tables.json").read_text())
    book = tables["table_3_3"]
    X, y, train = table[:, :8], table[:, 8], table[:, 9] == 1
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    summary = LinearRegression().fit(X[train], y[train]).summary(X[train], y[train])
    assert_array_equal(
        np.round([summary.estimate, summary.standard_error, summary.t], 2),
        [tables["table_3_2"][column] for column in ("coef", "stderr", "z")],
    )
    for name, model in {"ls": LinearRegression(), "lasso": Lasso(0.2092, standardize=True)}.items():
        model.fit(X[train], y[train])
        assert_array_equal(
            np.r_[model.intercept_, model.coef_].round(3), [c or 0 for c in book[name]["coef"]]
        )
        assert (
            np.mean((model.predict(X[~train]) - y[~train]) ** 2).round(3)
            == book[name]["test_error"]
        )


def test_nist_standard_errors(nist):
    X, y, certified, error = nist
    found = jaxreg.summary(jaxreg.fit(X, y, fit_intercept=certified["intercept"]), X, y)
    expected = np.array(certified["stderr"], float)
    # Two of the problems fit exactly, and their errors are rounding.
    floor = 0 if expected.any() else 1e-15 * np.abs(y).max()
    assert_allclose(found.standard_error, expected, rtol=max(error, 1e-11), atol=floor)
    assert_allclose(found.r_squared, float(certified["r_squared"]), rtol=max(error, 1e-11))


def test_the_wave():
    random = np.random.RandomState(42)
    x = random.uniform(-3, 3, size=40)
    y = (np.sin(4 * x) + x + random.normal(size=40)) / 2
    X_train, X_test, y_train, y_test = train_test_split(x[:, None], y, random_state=0)
    for model, scores in [(Ridge(), [0.69, 0.64]), (Lasso(), [0.40, 0.55])]:
        model.fit(X_train, y_train)
        assert (
            np.round([model.score(X_train, y_train), model.score(X_test, y_test)], 2).tolist()
            == scores
        )
