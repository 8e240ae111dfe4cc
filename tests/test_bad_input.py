"""Refusals name the argument, the place and the remedy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse

import jaxreg
from jaxreg.penalties import L1, ElasticNet

X, y = np.arange(12.0).reshape(4, 3) ** 2, np.arange(4.0)


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


REFUSALS = {
    "X holds nan in row 2, column 1. Drop or replace": {"X": spoiled(X, (2, 1), np.nan)},
    "X holds -inf in row 0, column 2": {"X": jnp.asarray(spoiled(X, (0, 2), -np.inf))},
    "X holds nan in row 1, column 0": {"X": np.ma.masked_equal(X, 9)},
    "X holds 1e.200 .* too large to square .* Rescale": {"X": spoiled(X, (0, 0), 1e200)},
    "X column 0 .* too large to square in float32": {
        "X": spoiled(X, (0, 0), 1e30),
        "dtype": "float32",
    },
    "X column 1 .* too small to square .* Rescale": {"X": X * [1, 1e-200, 1]},
    "nan in row 3, column 'b'": {
        "X": pd.DataFrame(spoiled(X, (3, 1), np.nan), columns=list("abc"))
    },
    "column 'league'.* Encode": {"X": pd.DataFrame({"hits": y, "league": list("NANA")})},
    "X has dtype complex": {"X": X * 1j},
    "X is ragged": {"X": [[1, 2], [3]]},
    "y is sparse": {"y": scipy.sparse.csr_array(X[:, :1])},
    "X has no rows": {"X": X[:0], "y": y[:0]},
    "X has no columns": {"X": X[:, :0]},
    r"X has shape \(4, 3, 1\)": {"X": X[..., None]},
    "y holds inf at index 1": {"y": spoiled(y, 1, np.inf)},
    "y holds 'a' at index 0": {"y": list("abcd")},
    "y has 3 rows but X has 4": {"y": y[:3]},
    r"y has shape \(\)": {"y": 1.0},
    r"sample_weight is negative \(-1\) at index 2": {"sample_weight": spoiled(y, 2, -1)},
    "sample_weight is zero in every row": {"sample_weight": 0 * y},
    r"sample_weight has shape \(4, 3\). Pass shape \(4,\)\.": {"sample_weight": X},
    r"offset has shape \(4, 3\)": {"offset": X},
    "alpha is negative": {"penalty": L1(), "alpha": -1},
    "alpha holds nan": {"penalty": L1(), "alpha": np.nan},
    "use path or jax.vmap": {"penalty": L1(), "alpha": [1, 2]},
    "needs a strength": {"penalty": L1()},
    "alpha has no penalty": {"alpha": 1},
    "Pass an instance, such as jaxreg.penalties.L1": {"penalty": L1, "alpha": 1},
    "penalty is negative .* at index 1": {"penalty": L1([1, -1, 1]), "alpha": 1},
    r"weights of shape \(2,\) where it needs shape \(3,\)": {
        "penalty": L1([1, 1]),
        "alpha": 1,
    },
    "l1_ratio is 2": {"penalty": ElasticNet(2), "alpha": 1},
    "Pass an instance, such as optax.adam": {"solver": optax.adam},
    "loss is 'huber'": {"loss": "huber"},
    "one value per row": {"loss": lambda prediction, target: jnp.mean(prediction - target)},
    "max_steps is 1.5": {"max_steps": 1.5},
    "tol is negative": {"tol": -1},
    r"shape \(2,\). Pass those of one model, of shape \(3,\)": {"init": [0, 0]},
    "dtype is float16": {"dtype": "float16"},
    "limited to float32": {"X": jnp.asarray(X), "dtype": "float64"},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_fit(message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxreg.fit(**{"X": X, "y": y} | REFUSALS[message])


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("needs a penalty", lambda: jaxreg.path(X, y, penalty=None)),
        ("alphas is 0", lambda: jaxreg.path(X, y, penalty=L1(), alphas=0)),
        ("whole number of alphas", lambda: jaxreg.path(X, y, penalty=L1(), alphas=0.1)),
        ("alphas is negative", lambda: jaxreg.path(X, y, penalty=L1(), alphas=[1, -1])),
        ("min_ratio is 2", lambda: jaxreg.alpha_grid(X, y, penalty=L1(), min_ratio=2)),
        ("X has 2 columns but the model has 3", lambda: jaxreg.fit(X, y).predict(X[:, :2])),
        ("fitted with an offset", lambda: jaxreg.fit(X, y, offset=y).predict(X)),
        ("y has 3 rows", lambda: jax.jit(jaxreg.fit)(X, y[:3])),
        ("Return a scalar", lambda: jaxreg.minimize(jnp.square, y)),
        ("params holds nan", lambda: jaxreg.minimize(jnp.sum, y * np.nan)),
        ("params holds no numbers", lambda: jaxreg.minimize(jnp.sum, {})),
        (
            "structure of params",
            lambda: jaxreg.minimize(jnp.sum, {"a": y}, penalty={"b": L1()}, alpha=1),
        ),
    ],
)
def test_other_calls(message, call):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_keyword_of_another_function_is_refused():
    with pytest.raises(TypeError, match=r"no argument 'alpha'.*alphas="):
        jaxreg.path(X, y, penalty=L1(), alpha=1)
    with pytest.raises(TypeError, match="no argument 'folds'"):
        jaxreg.path(X, y, penalty=L1(), folds=3)
    with pytest.raises(TypeError, match="fit_intercept is 'False'"):
        jaxreg.fit(X, y, fit_intercept="False")
