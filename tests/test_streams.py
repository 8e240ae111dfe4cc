"""Memory maps and blocks of rows give the result of the array that they hold."""

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from references import problem

import jaxreg
from jaxreg import linear_model, losses
from jaxreg.penalties import L1, L2, ElasticNet, GroupL1

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")

X, y = problem(300, 6, correlation=0.3)
X[:, 1] += 1.7e9
X[:, 5] = np.arange(300) >= 200  # constant within each block
WEIGHTS = np.arange(300) % 3 * (np.arange(300) > 40)


def blocks(X=X, y=y):
    cuts = [1, 40, 40, 200]
    return zip(np.split(X, cuts), np.split(y, cuts), strict=True)


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxreg.design.source.LARGEST_LOADED", 0)
    monkeypatch.setattr("jaxreg.design.source._BLOCK_SIZE", 1)
    np.save(tmp_path / "X.npy", X)
    return np.load(tmp_path / "X.npy", mmap_mode="r")


def assert_same(found, expected):
    assert found.converged.all()
    assert_allclose(found.coef, expected.coef, atol=1e-7)
    assert_allclose(found.linear_predictor(X, y), expected.linear_predictor(X, y), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": L2()},
        {"penalty": L1(), "standardize": True, "sample_weight": WEIGHTS},
        {"penalty": ElasticNet(0.5), "offset": np.sin(y)},
        {"penalty": GroupL1([0, 0, 1, 1, 2, 2])},
    ],
    ids=["ridge", "lasso", "net", "group"],
)
def test_paths_in_one_pass(mapped, options):
    expected = jaxreg.path(X, y, alphas=6, **options)
    assert_same(jaxreg.path(blocks(), alphas=6, **options), expected)
    assert_same(jaxreg.path(mapped, y, alphas=6, **options), expected)


def test_ols_of_frames_with_dependent_columns_and_two_targets():
    frame, targets = pd.DataFrame(np.c_[X, X[:, 0]]).add_prefix("x"), np.c_[y, -y]
    found = jaxreg.fit((frame[at : at + 70], targets[at : at + 70]) for at in range(0, 300, 70))
    assert found.feature_names == tuple(frame)
    assert found.rank == 6
    assert_allclose(found.coef, jaxreg.fit(frame, targets).coef, atol=1e-10)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "zero weights"])
@pytest.mark.parametrize("target", [y, 1.0 * (y > 3)], ids=["continuous", "classes"])
@pytest.mark.parametrize("window_size", [47, 100, 307])
def test_folds_of_a_stream_equal_those_of_an_array(
    mapped, monkeypatch, window_size, target, weights
):
    for module in ("folds", "one_pass"):
        monkeypatch.setattr(f"jaxreg.selection.{module}.WINDOW_SIZE", window_size)
    options = {"penalty": L2(), "alphas": [1, 0.1], "standardize": True, "seed": 3}
    options |= {"sample_weight": weights, "offset": X[:, 0] / 10}
    expected = jaxreg.cross_validate(X, target, **options).errors
    results = [
        jaxreg.cross_validate(blocks(y=target), **options),
        jaxreg.cross_validate(mapped, target, **options),
        jaxreg.cross_validate(list(blocks(y=target)), metric=losses.half_squared_error, **options),
    ]
    for result in results:
        assert_allclose(result.errors, expected, rtol=1e-5)


def test_cross_validation_copies_a_reused_buffer():
    def refill_buffers():
        features, target = np.empty((50, 6)), np.empty(50)
        for start in range(0, 300, 50):
            features[:], target[:] = X[start : start + 50], y[start : start + 50]
            yield features, target

    options = {"penalty": L1(), "alphas": 6}
    expected = jaxreg.cross_validate(X, y, **options).errors
    assert_allclose(jaxreg.cross_validate(refill_buffers(), **options).errors, expected, rtol=1e-5)


@pytest.mark.parametrize("solver", [None, optax.sgd(0.5)], ids=["default", "sgd"])
def test_other_losses_read_it_again(mapped, solver):
    labels = 1.0 * (y > 1)
    options = {"loss": losses.logistic, "penalty": L1(), "alphas": [0.1, 0.03]}
    expected = jaxreg.path(X, labels, **options)
    assert_same(jaxreg.path(list(blocks(y=labels)), solver=solver, **options), expected)
    assert_same(jaxreg.path(mapped, labels, solver=solver, **options), expected)
    with pytest.raises(ValueError, match="can be read only once"):
        jaxreg.path(blocks(y=labels), **options)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "LassoCV"])
def test_estimators(mapped, name):
    make = getattr(linear_model, name)
    expected = make().fit(X, y).predict(X)
    assert_allclose(make().fit(list(blocks())).predict(mapped), expected, atol=1e-5)
    assert_allclose(make().fit(mapped, y).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ((X[:2] * [[1], [np.nan]], y[:2]), "X holds nan in row 1, column 0"),
        ((X[:2, :3], y[:2]), "columns differ"),
        ((X[:2], y[:3]), "y has 3 rows"),
        (X, "not a pair"),
    ],
)
def test_a_bad_block_is_placed(block, message):
    with pytest.raises(ValueError, match=f"block 5, from row 300: .*{message}"):
        jaxreg.fit([*blocks(), block])


def test_a_bad_value_in_a_map_is_placed(mapped):
    spoiled = np.load(mapped.filename, mmap_mode="c")
    spoiled[100, 2] = np.inf
    with pytest.raises(ValueError, match="from row 96: X holds inf in row 4, column 2"):
        jaxreg.fit(spoiled, y)


def test_a_source_that_shuffles_is_refused():
    class Shuffling:
        random = np.random.default_rng(0)

        def __iter__(self):
            order = self.random.permutation(300)
            return blocks(X[order], y[order])

    assert_same(jaxreg.fit(Shuffling()), jaxreg.fit(X, y))
    with pytest.raises(ValueError, match="changed between two passes"):
        linear_model.Ridge().fit(Shuffling())


def test_a_progress_bar_counts_the_rows(capsys):
    jaxreg.fit(blocks(), progress=True)
    assert "300row" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "alphas", "message"),
    [
        (([(np.ones((1, 10**6)), np.ones(1))],), 1, "Gram matrices would need 64,000.0 GB"),
        ((np.ones((2, 10**5)), np.ones((2, 10**4))), 10**3, "result and its copies would need"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(data, alphas, message):
    with pytest.raises(MemoryError, match=message):
        jaxreg.path(*data, penalty=L1(), alphas=alphas)


def test_labels_of_blocks_must_agree(data):
    X, y = pd.DataFrame(data[0]), pd.DataFrame({"a": data[1], "b": -data[1]})
    first = X[:30], y[:30]
    with pytest.raises(ValueError, match=r"block 1.*columns differ"):
        jaxreg.fit([first, (X[30:], y[30:][["b", "a"]])])
    with pytest.raises(ValueError, match=r"block 1.*index of y"):
        jaxreg.fit([first, (X[30:], y[30:][::-1])])
    with pytest.raises(ValueError, match=r"block 0.*index of sample_weight"):
        jaxreg.fit([first, (X[30:], y[30:])], sample_weight=abs(y["a"]).sort_values())


@pytest.mark.parametrize("classes", [("a", "b", "c"), (2, 5, 7)])
def test_blocks_keep_their_class_labels(classes):
    features, labels = X[:, 2:5], np.array(classes)[np.digitize(y, np.quantile(y, [0.3, 0.6]))]
    stream = list(blocks(features, labels))
    model = jaxreg.fit(stream, loss=losses.multinomial, penalty=L2(), alpha=0.01)
    classifier = linear_model.PenalizedClassifier().fit(stream)
    assert repr(model.classes) == repr(classes)
    assert classifier.classes_.dtype == labels.dtype
    probabilities = model.predict(features)
    assert_allclose(classifier.predict_proba(features), probabilities, atol=1e-6)
    residuals = (labels[:, None] == classes) - probabilities
    assert_allclose(residuals.T @ features / 300, 0.01 * model.coef, atol=1e-6)


def test_string_targets_in_blocks_raise_for_least_squares():
    with pytest.raises(TypeError, match=r"y holds 'a'.* not a number"):
        jaxreg.fit(blocks(X, np.full(300, "a")))


def test_predicting_blocks_raises():
    for model in jaxreg.fit(X, y), linear_model.Ridge().fit(X, y):
        for stream in blocks(), list(blocks()), np.split(X, 2):
            with pytest.raises(TypeError, match="Predict each block separately"):
                model.predict(stream)
