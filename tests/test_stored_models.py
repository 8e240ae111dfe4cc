"""Pickles written by release 15789c6 load, and give the outputs that the release recorded."""

import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from stored import DIRECTORY, compute_outputs

import jaxreg
from jaxreg.penalties import L1

pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxreg.GridWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)

ARCHIVE = pickle.loads(gzip.decompress((DIRECTORY / "15789c6.pickle.gz").read_bytes()))
X, y = ARCHIVE["X"], ARCHIVE["y"]


def load_model(kind, name):
    pickled, expected = ARCHIVE["entries"][kind, name]
    return pickle.loads(pickled), expected


def assert_outputs_equal(model, expected, tolerance):
    outputs = compute_outputs(model, X, y)
    assert outputs.keys() == expected.keys()
    for name, value in expected.items():
        if value.dtype.kind == "f":
            atol = max(tolerance, 100 * np.finfo(value.dtype).eps)
            assert_allclose(np.asarray(outputs[name]), value, atol, atol, err_msg=name, strict=True)
        else:
            assert_array_equal(outputs[name], value, err_msg=name)


@pytest.mark.parametrize(("kind", "name"), ARCHIVE["entries"])
def test_stored_object_gives_recorded_outputs(kind, name):
    model, expected = load_model(kind, name)
    assert_outputs_equal(model, expected, 1e-12)
    assert repr(pickle.loads(pickle.dumps(model))) == repr(model)


@pytest.mark.parametrize("name", ARCHIVE["fit_arguments"])
def test_stored_estimator_refits(name):
    model, expected = load_model("estimator", name)
    for estimator in (clone(model), model):
        assert_outputs_equal(estimator.fit(**ARCHIVE["fit_arguments"][name]), expected, 1e-6)


def test_stored_path_supports_indexing_and_warm_start():
    path, expected = load_model("result", "path")
    model = jaxreg.fit(X, y, penalty=L1(), alpha=path.alpha[1], init=path[0])
    assert_allclose(model.coef, expected["coef"][1], atol=1e-10)
