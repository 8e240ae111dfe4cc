"""Labelled arguments are aligned by their labels or refused, and masks are never dropped."""

import pickle
import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import jaxreg
from jaxreg import linear_model, losses
from jaxreg.linear.request import read_request
from jaxreg.penalties import (
    L1,
    L2,
    MCP,
    SLOPE,
    Box,
    ElasticNet,
    Fixed,
    GroupL1,
    NonNegative,
    Quadratic,
    TotalVariation,
)

NAMES, PERMUTATION = list("abcde"), [3, 0, 4, 1, 2]
WEIGHTS = np.array([0.5, 4.0, 1.0, 0.0, 2.0])
MATRIX = np.diag(WEIGHTS) + np.outer(WEIGHTS, WEIGHTS)
COEF = pd.Series([0.3, -1.0, 2.0, 0.7, -0.2], NAMES)


def make_shuffled_series(values, labels=NAMES):
    return pd.Series(values, labels).iloc[PERMUTATION]


def get_error_message(function, *args, **kwargs):
    with pytest.raises(ValueError, match=r"[Pp]ass") as error:
        function(*args, **kwargs)
    return str(error.value)


@pytest.fixture
def frame(data):
    return pd.DataFrame(data[0], columns=NAMES)


ROW_ENTRY_POINTS = {
    "fit": jaxreg.fit,
    "path": lambda X, y, **rows: jaxreg.path(X, y, penalty=L2(), alphas=2, **rows),
    "cross_validate": lambda X, y, **rows: jaxreg.cross_validate(X, y, penalty=L2(), **rows),
    "criteria": lambda X, y, **rows: jaxreg.information_criteria(X, y, penalty=L2(), **rows),
    "objective": lambda X, y, **rows: jaxreg.objective(X, y, **rows)(np.zeros(5)),
    "summary": lambda X, y, **rows: jaxreg.summary(jaxreg.fit(X, y.to_numpy()), X, y, **rows),
}


@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("entry_point", ROW_ENTRY_POINTS)
def test_different_row_indexes_raise(frame, data, entry_point, argument):
    arguments = {"y": pd.Series(data[1]), argument: pd.Series(np.ones(60))[::-1]}
    with pytest.raises(ValueError, match=f"index of {argument} differs from the index of X"):
        ROW_ENTRY_POINTS[entry_point](frame, **arguments)


def test_row_indexes_are_compared_in_predict_and_without_a_frame(frame, data):
    X, y = data
    offset = pd.Series(y)[::-1]
    with pytest.raises(ValueError, match="offset differs from the index of X"):
        jaxreg.fit(X, y, offset=y).predict(frame, offset)
    with pytest.raises(ValueError, match="offset differs from the index of y"):
        jaxreg.fit(X, pd.Series(y), offset=offset)


def test_streamed_blocks_are_compared_with_the_index_of_the_weights(frame, data):
    with pytest.raises(ValueError, match="index of sample_weight"):
        jaxreg.fit([(frame, data[1])], sample_weight=pd.Series(np.ones(60))[::-1])


def test_row_alignment_advice_works(frame, data):
    y = pd.Series(data[1]).sort_values()
    advice = re.search(r"To align them, pass (\S+)\. ", get_error_message(jaxreg.fit, frame, y))
    aligned = eval(advice[1], {"X": frame, "y": y})
    assert_allclose(jaxreg.fit(frame, aligned).coef, jaxreg.fit(*data).coef)


FRAME_TYPES = {
    "string names": lambda frame: frame,
    "integer names": lambda frame: frame.rename(columns=NAMES.index),
    "tuple names": lambda frame: pd.concat({1: frame}, axis=1),
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "table": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
}


@pytest.mark.parametrize("frame_type", FRAME_TYPES)
def test_column_order_advice_works(frame, data, frame_type):
    convert = FRAME_TYPES[frame_type]
    model, X = jaxreg.fit(convert(frame), data[1]), convert(frame.iloc[:, PERMUTATION])
    advice = get_error_message(model.predict, X).split("same order: ")[1].removesuffix(".")
    prediction = model.predict(eval(advice, {"X": X, "model": model}))
    assert_allclose(prediction, jaxreg.fit(*data).predict(data[0]))


LABELLED_PENALTIES = {  # each with its positional equivalent
    "series": (L1(make_shuffled_series(WEIGHTS)), L1(WEIGHTS)),
    "dict": (L2(make_shuffled_series(WEIGHTS).to_dict()), L2(WEIGHTS)),
    "extra label": (L2(dict(zip("zabcde", [9, *WEIGHTS], strict=True))), L2(WEIGHTS)),
    "default index": (L2(pd.Series(WEIGHTS)), L2(WEIGHTS)),
    "elastic net": (ElasticNet(0.3, make_shuffled_series(WEIGHTS)), ElasticNet(0.3, WEIGHTS)),
    "l1_ratio": (ElasticNet(make_shuffled_series(WEIGHTS / 4)), ElasticNet(WEIGHTS / 4)),
    "factor": (make_shuffled_series(WEIGHTS) * L1(), L1(WEIGHTS)),
    "series plus array": (
        2 * (Fixed(L1(make_shuffled_series(WEIGHTS))) + L1(WEIGHTS[::-1])),
        2 * (Fixed(L1(WEIGHTS)) + L1(WEIGHTS[::-1])),
    ),
    "partial bounds": (
        L2() + Box(pd.Series({"c": -1.0}), {"a": 0.1, "e": None}) + NonNegative(),
        L2() + Box(0.0, [0.1, None, None, None, np.inf]),
    ),
    "MCP": (MCP(weights=make_shuffled_series(WEIGHTS)), MCP(weights=WEIGHTS)),
    "groups": (
        GroupL1(make_shuffled_series(list("xxyzy")), weights={"z": 3, "x": 1, "y": 2}),
        GroupL1([0, 0, 1, 2, 1], weights=[1, 2, 3]),
    ),
    "matrix": (
        Quadratic(pd.DataFrame(MATRIX, NAMES, NAMES).iloc[PERMUTATION, ::-1]),
        Quadratic(MATRIX),
    ),
    "matrix with only column names": (
        Quadratic(pd.DataFrame(MATRIX[::-1, ::-1], columns=NAMES[::-1])),
        Quadratic(MATRIX),
    ),
}


@pytest.mark.parametrize("name", LABELLED_PENALTIES)
def test_labelled_penalty_equals_positional_penalty(frame, data, name):
    labelled, positional = LABELLED_PENALTIES[name]
    labelled, coef = pickle.loads(pickle.dumps(labelled)), np.array([0.05, 1.0, 2.0, 0.7, 0.2])
    expected = jaxreg.objective(*data, penalty=positional, alpha=0.5)(coef)
    objective = jaxreg.objective(frame, data[1], penalty=labelled, alpha=0.5)
    assert np.isfinite(expected)
    assert objective(make_shuffled_series(coef)) == pytest.approx(expected)
    assert labelled.value(COEF) == pytest.approx(positional.value(COEF.to_numpy()))


@pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")
def test_labelled_weights_in_every_entry_point(frame, data):
    X, y = data
    weights, options = make_shuffled_series(WEIGHTS), {"alphas": [10, 0.01, 1e-5]}
    expected = jaxreg.path(X, y, penalty=L2(WEIGHTS), **options).coef
    blocks = [(frame[:25], y[:25]), (frame[25:], y[25:])]
    assert_allclose(jaxreg.path(frame, y, penalty=L2(weights), **options).coef, expected)
    assert_allclose(jaxreg.path(iter(blocks), penalty=L2(weights), **options).coef, expected)
    result = jaxreg.cross_validate(frame, y, penalty=L2(weights), **options)
    assert_allclose(result.path.coef, expected)
    ridge = linear_model.Ridge(10 * len(y), penalty_weights=weights).fit(frame, y)
    assert_allclose(ridge.coef_, expected[0])


def test_integer_labels_match_integer_columns_and_array_positions(data):
    X, y = data
    expected = jaxreg.fit(X, y, penalty=L2(WEIGHTS), alpha=1).coef
    shuffled = make_shuffled_series(WEIGHTS, range(5))
    assert_allclose(jaxreg.fit(X, y, penalty=L2(shuffled), alpha=1).coef, expected)
    frame = pd.DataFrame(X)[PERMUTATION]
    model = jaxreg.fit(frame, y, penalty=L2(pd.Series(WEIGHTS)), alpha=1)
    assert_allclose(model.coef, expected[PERMUTATION])


def test_weights_of_several_targets_are_aligned():
    coef = pd.DataFrame([COEF, COEF**2], ["u", "v"])
    weights = pd.DataFrame([WEIGHTS, WEIGHTS[::-1]], ["u", "v"], NAMES)
    expected = (weights * coef.abs()).to_numpy().sum()
    assert L1(weights.iloc[::-1, PERMUTATION]).value(coef) == pytest.approx(expected)
    groups = GroupL1(axis=0, weights=make_shuffled_series(WEIGHTS))
    assert groups.value(coef) == pytest.approx(2**0.5 * WEIGHTS @ np.linalg.norm(coef, axis=0))


def test_dict_of_traced_weights_is_differentiable():
    compute_value = lambda weights: L1(weights).value(COEF)  # noqa: E731
    gradient = jax.grad(compute_value)(make_shuffled_series(WEIGHTS).to_dict())
    assert_allclose([gradient[name] for name in NAMES], abs(COEF), rtol=1e-6)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (L1({"a": 1}), "L1.weights has no entry for the label 'b'"),
        (L1() + Box({"A": 0}), "Box.lower has the unknown label 'A'"),
        (L1(pd.Series(1.0, list("abcdea"))), "the label 'a' twice"),
        (GroupL1([0, 0, 1, 1, 2], weights={0: 1, 1: 1}), "no entry for the label '2'"),
        (SLOPE(COEF.abs().sort_values(ascending=False)), "no labels apply"),
        (TotalVariation(COEF.abs()[1:]), "no labels apply"),
        (L1(np.ma.masked_equal(WEIGHTS, 4)), "masked"),
        (L1() + Box(np.ma.masked_equal(WEIGHTS, 4)), "masked"),
        (Quadratic(list(np.ma.masked_equal(MATRIX, 0))), "masked"),
    ],
)
def test_unmatched_labels_and_masked_weights_raise(frame, data, penalty, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(frame, data[1], penalty=penalty, alpha=1)


def test_named_weights_without_named_coefficients_raise(data):
    with pytest.raises(ValueError, match="unknown label 'a'"):
        jaxreg.fit(*data, penalty=L1(COEF.abs()), alpha=1)
    with pytest.raises(ValueError, match="unknown label 'a'"):
        jaxreg.minimize(jax.numpy.sum, np.zeros(5), penalty=L1(COEF.abs()), alpha=1)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("argument", ["sample_weight", "offset"])
def test_masked_rows_raise(data, argument, is_streamed):
    masked = np.ma.masked_equal(np.arange(60), 7)
    with pytest.raises(ValueError, match=f"{argument} holds nan at index 7.*masked"):
        jaxreg.fit(*([[data]] if is_streamed else data), **{argument: masked})


def test_targets_are_aligned_in_offset_and_init(frame, data):
    y = pd.DataFrame({"u": data[1], "v": data[1] ** 2})
    offset = pd.DataFrame({"v": frame["c"] ** 2, "u": frame["d"] ** 3})
    model, expected = jaxreg.fit(frame, y, offset=offset), jaxreg.fit(frame, y - offset)
    assert model.target_names == ("u", "v")
    assert_allclose(model.coef, expected.coef)
    assert_allclose(model.predict(frame, offset), expected.predict(frame) + offset[["u", "v"]])

    reordered = jaxreg.fit(frame.iloc[:, PERMUTATION], y[["v", "u"]])
    table = pd.DataFrame(reordered.coef, reordered.target_names, reordered.feature_names)
    expected = jaxreg.fit(frame, y)
    with read_request(frame, y, penalty=None) as request:
        assert_allclose(request.start(reordered).coef, expected.coef)
        assert_allclose(request.start(reordered).intercept, expected.intercept)
        assert_allclose(request.start(table).coef, expected.coef)
    with pytest.raises(ValueError, match="init has no entry for the label 'A'"):
        jaxreg.fit(frame.rename(columns=str.upper), y, init=reordered)


@pytest.mark.parametrize("classes", [(1, 2, 3), (-1, 0, 2**60 + 1), ("high", "low", "mid")])
def test_class_labels_of_any_value(data, classes):
    X, y = data
    labels = np.array(classes)[np.digitize(y, [-1, 1]) - 1]
    reference = LogisticRegression(alpha=0.1 * len(y), tol=1e-10).fit(X, labels)
    model = jaxreg.fit(X, pd.Series(labels), loss=losses.multinomial, penalty=L2(), alpha=0.1)
    assert model.classes == classes == tuple(reference.classes_)
    assert_allclose(model.predict(X), reference.predict_proba(X), atol=1e-6)
    assert f"class {classes[2]}" in repr(model)


def test_missing_string_label_is_located(data):
    with pytest.raises(ValueError, match="y holds nan at index 2"):
        jaxreg.fit(data[0], pd.Series(["a", "b", None] * 20), loss=losses.multinomial)


def test_class_of_zero_weight_has_no_column(data):
    X, y = data
    labels, weights = np.r_[9, np.digitize(y[1:], [-1, 1])], np.r_[0, np.ones(59)]
    options = {"loss": losses.multinomial, "penalty": L2(), "alpha": 0.1}
    model = jaxreg.fit(X, labels, sample_weight=weights, **options)
    assert model.classes == (0, 1, 2)
    assert_allclose(model.coef, jaxreg.fit(X[1:], labels[1:], **options).coef, atol=1e-8)


CONVERSIONS = {
    "NaN label": lambda X: pd.DataFrame(X, columns=[0.5, np.nan, 1, 2, 3]),
    "duplicate labels": lambda X: pd.DataFrame(X, columns=list("aabbc")),
    "big-endian": lambda X: pd.DataFrame(X.astype(">i4")).astype({0: ">f8"}),
    "nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float64", 2: object}),
    "arrow dtypes": lambda X: pd.DataFrame(X).convert_dtypes(dtype_backend="pyarrow"),
    "sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(int, 0)),
    "one sparse column": lambda X: pd.DataFrame(X).astype({1: pd.SparseDtype(float, 0)}),
    "sparse with fill value 1": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 1)),
    "sparse with fill value NaN": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float)),
    "record batch": lambda X: pa.RecordBatch.from_arrays(list(X.T), NAMES),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_frame_gives_the_same_model_as_an_array(data, name):
    X, y = data[0].round(), data[1]
    frame, expected = CONVERSIONS[name](X), jaxreg.fit(X, y)
    model = jaxreg.fit(frame, y)
    assert len(model.feature_names) == 5
    assert_allclose(model.predict(frame), expected.predict(X))
    assert_allclose(jaxreg.summary(model, frame, y).t, jaxreg.summary(expected, X, y).t)


def test_sparse_frame_stays_sparse(data):
    X = scipy.sparse.csr_array(data[0].round())
    with read_request(pd.DataFrame.sparse.from_spmatrix(X), data[1], penalty=None) as request:
        assert not request.problem.is_dense


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "double[pyarrow]", object])
def test_missing_value_is_located_by_column_name(frame, data, dtype):
    frame["c"] = pd.array([1, 0, None] * 20, dtype)
    with pytest.raises(ValueError, match="nan in row 2, column 'c'"):
        jaxreg.fit(frame, data[1])


@pytest.mark.parametrize(
    "make_penalty",
    [L1, L2, Box, SLOPE, lambda w: MCP(weights=w), lambda w: GroupL1(range(5), weights=w)],
)
@pytest.mark.parametrize("container", [np.array, list, pd.Series, pl.Series])
def test_penalty_is_independent_of_later_changes_to_its_argument(make_penalty, container):
    values = container([5.0, 4, 3, 2, 1])
    penalty = make_penalty(values)
    values[0] = 7.0
    stored = penalty.lower if isinstance(penalty, Box) else penalty.weights
    assert_array_equal(stored, [5, 4, 3, 2, 1])


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (pd.Series(1.0, list("cba")), "different orders"),
        (pd.DataFrame(np.eye(4, 3), columns=list("cba")), "different orders"),
        (pl.DataFrame(np.eye(4, 3), schema=list("cba")), "different orders"),
        (pd.Series(1.0, list("abd")), "index of params differs"),
    ],
)
def test_params_with_misaligned_labels_raise(argument, message):
    params = pd.Series(0.0, list("abc"))
    with pytest.raises(ValueError, match=message):
        jaxreg.minimize(jax.numpy.vdot, params, argument)
    with pytest.raises(ValueError, match=message):
        jaxreg.Trainer(jax.numpy.vdot).init(params, argument)


def test_params_that_match_the_columns_of_a_square_frame_are_accepted():
    X, y = pd.DataFrame(np.eye(3), columns=list("abc")), pd.Series([1.0, 2, 3])
    trainer = jaxreg.Trainer(lambda w, X, y: ((X @ w - y) ** 2).sum())
    assert trainer.init(pd.Series(0.0, list("abc")), X, y).value == 14
