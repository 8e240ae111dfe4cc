"""Metadata routing, scorers, parameters, labels, pickling and meta-estimators."""

import copy
import pickle

import numpy as np
import optax
import pandas as pd
import pytest
import sklearn
import sklearn.linear_model as reference
from numpy.testing import assert_allclose, assert_array_equal
from references import logistic_regression
from sklearn import ensemble
from sklearn.base import clone
from sklearn.metrics import make_scorer, mean_absolute_error, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    cross_val_score,
    permutation_test_score,
)
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from jaxreg import linear_model, losses
from jaxreg.linear_model import (
    Lasso,
    LassoCV,
    LinearRegression,
    PenalizedClassifier,
    PenalizedClassifierCV,
    PenalizedRegressor,
    PenalizedRegressorCV,
    Ridge,
    RidgeCV,
)
from jaxreg.penalties import L1, L2, ElasticNet, Fixed

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")

ESTIMATORS = [getattr(linear_model, name) for name in linear_model.__all__[1:]]
ALPHAS = np.geomspace(0.1, 100, 6)
GROUPS = np.arange(60) % 7
WEIGHTS = np.geomspace(0.1, 10, 60)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture
def noisy_data(data):
    return data[0], data[1] + np.random.default_rng(3).standard_t(2, 60)


def assert_same_choice(options, X, y, **metadata):
    result, expected = (
        cls(ALPHAS, **options).fit(X, y, **metadata) for cls in (RidgeCV, reference.RidgeCV)
    )
    assert result.alpha_ == expected.alpha_
    assert_allclose(result.best_score_, expected.best_score_)
    assert_allclose(result.coef_, expected.coef_)


def compute_cubic_error(y_true, y_pred):
    return np.mean(np.abs(y_true - y_pred) ** 3)


def score_coefficients(estimator, X, y, sample_weight=None):
    error = np.average((X @ estimator.coef_ - y) ** 2, weights=sample_weight)
    return -error - np.abs(estimator.coef_).sum()


@pytest.mark.parametrize("weights", [None, WEIGHTS[::3]], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "options",
    [
        {"cv": LeaveOneOut(), "scoring": "neg_root_mean_squared_error"},
        {"cv": KFold(20, shuffle=True, random_state=0), "scoring": "neg_median_absolute_error"},
        {"cv": 3, "scoring": score_coefficients},
        {"scoring": make_scorer(lambda y_true, y_pred, **_: 0.0)},
    ],
    ids=["leave_one_out", "one_row_folds", "function_of_estimator", "tied_scores"],
)
def test_ridge_cv_chooses_scikit_learns_alpha(noisy_data, options, weights):
    X, y = noisy_data
    assert_same_choice(options, X[:20], y[:20], sample_weight=weights)


@pytest.mark.parametrize("scoring", [None, score_coefficients], ids=["r2", "function"])
def test_ridge_cv_ignores_a_fold_of_zero_weight(noisy_data, scoring):
    weights, folds = WEIGHTS * (np.arange(60) >= 20), list(KFold(3).split(WEIGHTS))
    result = RidgeCV(cv=folds, scoring=scoring).fit(*noisy_data, weights)
    expected = reference.RidgeCV(cv=folds[1:], scoring=scoring).fit(*noisy_data, weights)
    assert_allclose(result.best_score_, expected.best_score_)


def test_lasso_cv_weights_one_row_folds_equally(noisy_data):
    options = {"alphas": np.geomspace(1, 0.01, 12), "cv": LeaveOneOut(), "tol": 1e-12}
    result, expected = (
        cls(**options).fit(*noisy_data, WEIGHTS) for cls in (LassoCV, reference.LassoCV)
    )
    assert result.alpha_ == expected.alpha_
    assert_allclose(result.mse_path_, expected.mse_path_, atol=1e-8)


@pytest.mark.parametrize(
    "scoring", ["neg_max_error", make_scorer(compute_cubic_error)], ids=["name", "custom"]
)
@pytest.mark.parametrize("weights", [WEIGHTS, np.arange(60) % 2], ids=["positive", "zeros"])
def test_scorer_without_sample_weight_warns(noisy_data, scoring, weights):
    with pytest.warns(UserWarning, match="sample_weight"):
        assert_same_choice({"cv": 3, "scoring": scoring}, *noisy_data, sample_weight=weights)
    with pytest.warns(UserWarning, match="scores are unweighted"):
        RidgeCV(scoring=scoring).fit(*noisy_data, weights)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("request_value", [True, False, "score_weight"])
def test_sample_weight_is_routed_as_the_scorer_requests(routing, noisy_data, cv, request_value):
    scorer = make_scorer(mean_absolute_error, greater_is_better=False)
    options = {"cv": cv, "scoring": scorer.set_score_request(sample_weight=request_value)}
    alias = {"score_weight": WEIGHTS[::-1]} if request_value == "score_weight" else {}
    assert_same_choice(options, *noisy_data, sample_weight=WEIGHTS, **alias)


def test_scorer_metadata_omits_rows_of_zero_weight_in_leave_one_out(routing, noisy_data):
    (X, y), is_weighted = noisy_data, GROUPS > 0
    scorer = make_scorer(r2_score).set_score_request(sample_weight="score_weight")
    result = RidgeCV(scoring=scorer).fit(X, y, is_weighted, score_weight=WEIGHTS)
    expected = reference.RidgeCV(scoring=scorer)
    expected.fit(X[is_weighted], y[is_weighted], score_weight=WEIGHTS[is_weighted])
    assert_allclose(result.best_score_, expected.best_score_)


@pytest.mark.parametrize("name", ["groups", "site"])
@pytest.mark.parametrize("cls", [RidgeCV, LassoCV, PenalizedRegressorCV])
def test_groups_are_routed_through_a_pipeline(routing, noisy_data, cls, name):
    splitter = GroupKFold(3).set_split_request(groups=name)
    pipeline = make_pipeline(FunctionTransformer(), cls(alphas=ALPHAS / 100, cv=splitter))
    result = pipeline.fit(*noisy_data, **{name: GROUPS})[-1]
    expected = cls(alphas=ALPHAS / 100, cv=list(splitter.split(*noisy_data, GROUPS)))
    attribute = {RidgeCV: "best_score_", LassoCV: "mse_path_"}.get(cls, "errors_")
    assert_array_equal(getattr(result, attribute), getattr(expected.fit(*noisy_data), attribute))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_groups_are_requested_only_by_a_group_splitter(routing, cls):
    assert not cls().get_metadata_routing().consumes("fit", ["groups"])
    if "cv" in cls().get_params():
        assert cls(cv=GroupKFold()).get_metadata_routing().consumes("fit", ["groups"])


@pytest.mark.parametrize("cls", [RidgeCV, LassoCV, PenalizedRegressor, PenalizedClassifierCV])
def test_unknown_fit_argument_raises(data, cls):
    with pytest.raises(ValueError, match="weights"):
        cls().fit(data[0], data[1] > 0, weights=WEIGHTS)


def test_offset_is_routed_to_fit_and_score(routing, data):
    (X, y), offset = data, np.sin(np.arange(60))
    scores = cross_val_score(PenalizedRegressor(), X, y, cv=2, params={"offset": offset})
    model = PenalizedRegressor().fit(X[30:], y[30:] - offset[30:])
    assert_allclose(scores[0], r2_score(y[:30], model.predict(X[:30]) + offset[:30]))


def test_scalar_offset_is_broadcast(data):
    X, y = data
    model, expected = PenalizedRegressor().fit(X, y, offset=2), PenalizedRegressor().fit(X, y)
    assert_allclose(model.predict(X, offset=0), expected.predict(X) - 2)
    assert_allclose(model.score(X, y, WEIGHTS, offset=2), expected.score(X, y, WEIGHTS))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_boolean_parameters_are_validated(data, cls):
    for name, default in cls().get_params().items():
        if isinstance(default, bool):
            with pytest.raises(ValueError, match=name):
                cls(**{name: "False"}).fit(data[0], data[1] > 0)


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [(Ridge, "solver", "qr"), (Lasso, "tol", -1), (LassoCV, "eps", 0), (RidgeCV, "scoring", "mse")],
)
def test_invalid_parameter_raises(data, cls, name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter of {cls.__name__}"):
        cls(**{name: value}).fit(*data)


def test_alpha_may_be_a_0d_array(data):
    assert_array_equal(Lasso(np.array(0.1)).fit(*data).coef_, Lasso(0.1).fit(*data).coef_)


def test_search_over_nested_parameter_matches_scikit_learn(data):
    model, ratios = PenalizedRegressor(penalty=ElasticNet(), alpha=0.1), [0.2, 0.9]
    result = GridSearchCV(model, {"penalty__l1_ratio": ratios}, cv=2).fit(*data)
    expected = GridSearchCV(reference.ElasticNet(0.1, tol=1e-12), {"l1_ratio": ratios}, cv=2)
    assert_allclose(
        result.cv_results_["mean_test_score"], expected.fit(*data).cv_results_["mean_test_score"]
    )


def test_nested_parameters_round_trip():
    penalty = Fixed(ElasticNet(0.5))
    model = PenalizedRegressor(losses.tweedie(power=1.2), penalty)
    assert model.set_params(**model.get_params()).penalty is penalty
    changes = {"loss__power": 1.7, "penalty__penalty__l1_ratio": 0.9}
    assert changes.items() <= clone(model.set_params(**changes)).get_params().items()
    assert penalty.penalty.l1_ratio == 0.5
    assert model.loss(1.0, 2.0) == losses.tweedie(1.0, 2.0, power=1.7)
    assert sklearn.utils.get_tags(model).target_tags.positive_only  # the family is preserved
    assert model.set_params(penalty__l1_ratio=0.1, penalty=ElasticNet()).penalty.l1_ratio == 0.1


@pytest.mark.parametrize("penalty", [None, L1(), L1() + L2()], ids=["default", "L1", "sum"])
def test_unknown_nested_parameter_raises(penalty):
    with pytest.raises(ValueError, match="penalty__l1_ratio"):
        PenalizedRegressor(penalty=penalty).set_params(penalty__l1_ratio=0.5)


@pytest.mark.parametrize("make_copy", [copy.copy, lambda model: pickle.loads(pickle.dumps(model))])
def test_closures_survive_serialization(make_copy):
    solver, scale = optax.sgd(0.25), 3
    model = PenalizedRegressor(lambda prediction, target: scale * prediction, solver=solver)
    restored = make_copy(model)
    assert model.solver is solver
    assert restored.loss(2, 0) == 6
    assert restored.solver.update(4.0, restored.solver.init(0.0))[0] == -1


def test_pickle_from_another_python_version_predicts(data, monkeypatch):
    model = PenalizedRegressor().fit(*data).set_params(solver=optax.adam(0.1))
    pickled = pickle.dumps(model)
    monkeypatch.setattr("jaxreg.linear_model.parameters._get_python_tag", lambda: "cpython 4.0")
    with pytest.warns(UserWarning, match=r"set_params\(solver="):
        restored = pickle.loads(pickled)
    assert_array_equal(restored.predict(data[0]), model.predict(data[0]))
    with pytest.raises(TypeError, match="solver"):
        restored.fit(*data)
    assert_array_equal(restored.set_params(solver=None).fit(*data).coef_, model.coef_)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_fit_refuses_misaligned_index_and_masks(data, cls):
    X, y = pd.DataFrame(data[0]), pd.Series(data[1] > 0)
    for name in {"y", "sample_weight", "offset", "groups"} & set(cls.fit.__code__.co_varnames):
        with pytest.raises(ValueError, match=f"index of {name}"):
            cls().fit(**{"X": X, "y": y, name: y[::-1]})
    for name, values in {"X": X, "y": y}.items():
        with pytest.raises(ValueError, match=f"{name} has masked"):
            cls().fit(**{"X": X, "y": y, name: np.ma.masked_greater(values.to_numpy(), 0)})


@pytest.mark.parametrize("cls", [Ridge, PenalizedRegressor])
def test_predict_and_score_refuse_misaligned_labels(data, cls):
    X, y = pd.DataFrame(data[0]), pd.Series(data[1])
    model = cls().fit(X, y)
    with pytest.raises(ValueError, match="index of y"):
        model.score(X, y[::-1])
    with pytest.raises(ValueError, match="same order") as error:
        model.predict(X[X.columns[::-1]])
    advice = str(error.value).split("order: ")[1].removesuffix(".")
    reordered = eval(advice, {"X": X[X.columns[::-1]].copy(), "X_train": X})
    assert_allclose(model.predict(reordered), model.predict(X))
    with pytest.raises(ValueError, match="masked"):
        model.predict(np.ma.masked_greater(data[0], 0))
    if cls is PenalizedRegressor:
        with pytest.raises(ValueError, match="index of offset"):
            model.predict(X, offset=y[::-1])


def test_permutation_test_may_shuffle_a_series(data):
    X, y = pd.DataFrame(data[0]), pd.Series(data[1])
    result, expected = (
        permutation_test_score(cls(), X, y, cv=2, n_permutations=2)[1]
        for cls in (Ridge, reference.Ridge)
    )
    assert_allclose(result, expected)
    with pytest.raises(ValueError, match="index of y"):
        cross_val_score(Ridge(), X, y[::-1], error_score="raise")


def test_index_generated_by_a_transformer_is_ignored(data):
    X, y = data[0], pd.Series(data[1], np.arange(60) * 2)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), PenalizedRegressor())
    offset = {"penalizedregressor__offset": y / 2}
    expected = clone(pipeline).fit(X, data[1] / 2)
    assert_allclose(pipeline.fit(X, y, **offset)[-1].coef_, expected[-1].coef_)
    with pytest.raises(ValueError, match="index of y"):
        pipeline.fit(pd.DataFrame(X), pd.Series(data[1]).sort_values())
    with pytest.raises(ValueError, match="index of y"):
        pipeline[-1].fit(pd.DataFrame(X), y)


def test_labelled_arguments_are_aligned_to_columns(data):
    X = pd.DataFrame(data[0], columns=list("abcde"))
    Y, offset = pd.DataFrame({"u": data[1], "v": X.c}), pd.DataFrame({"v": X.a, "u": X.b})
    weights = pd.Series(np.arange(1.0, 6), X.columns)
    ridge = Ridge(pd.Series({"v": 50.0, "u": 1.0}), penalty_weights=weights[::-1]).fit(X, Y)
    expected = Ridge([1.0, 50.0], penalty_weights=weights.to_numpy()).fit(X, Y)
    assert_array_equal(ridge.coef_, expected.coef_)
    assert ridge.score(X, Y[["v", "u"]]) == expected.score(X, Y)
    model = PenalizedRegressor(penalty=L2(weights[::-1])).fit(X, Y, offset=offset)
    expected = PenalizedRegressor(penalty=L2(weights.to_numpy())).fit(X, (Y - offset)[["u", "v"]])
    assert_allclose(model.predict(X, offset), expected.predict(X) + offset[["u", "v"]])


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_rank_follows_float32_input(data, convert):
    X = np.c_[data[0], data[0][:, 0] + 1000].astype(np.float32)
    assert LinearRegression().fit(convert(X), data[1]).rank_ == 5


def test_class_of_zero_weight_has_zero_probability(data):
    X, labels = data[0], np.digitize(data[1], [-1, 1])
    is_weighted = labels != 1
    model = PenalizedClassifier().fit(X, labels, is_weighted)
    # Two softmax columns under L2 equal one logistic column at half of alpha.
    expected = logistic_regression(0.01 / 2 * is_weighted.sum())
    expected.fit(X[is_weighted], labels[is_weighted])
    for rows in (X, 1e3 * X):
        probabilities = np.insert(expected.predict_proba(rows), 1, 0, axis=1)
        assert_allclose(model.predict_proba(rows), probabilities, atol=1e-6)
        assert np.isfinite(model.decision_function(rows)).all()


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("label", [0, 1])
def test_single_weighted_class_is_always_predicted(data, class_count, label):
    X, labels = data[0], np.arange(60) % class_count
    model = PenalizedClassifier().fit(X, labels, labels == label)
    assert_array_equal(model.predict(X), label)
    assert_allclose(model.predict_proba(X)[:, label], 1)
    with pytest.raises(ValueError, match="only one class"):
        PenalizedClassifierCV().fit(X, labels, labels == label)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: reference.RANSACRegressor(model, random_state=0),
        lambda model: ensemble.BaggingRegressor(model, 3, random_state=0),
        lambda model: ensemble.AdaBoostRegressor(model, n_estimators=3, random_state=0),
        lambda model: ensemble.StackingRegressor([("base", model)], model),
        MultiOutputRegressor,
    ],
    ids=["ransac", "bagging", "boosting", "stacking", "multioutput"],
)
def test_meta_estimators_match_scikit_learn(noisy_data, wrap):
    X, y = noisy_data
    y = np.c_[y, -y] if wrap is MultiOutputRegressor else y
    result, expected = (
        wrap(cls()).fit(X, y) for cls in (LinearRegression, reference.LinearRegression)
    )
    assert_allclose(result.predict(X), expected.predict(X), atol=1e-9)


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
def test_sparse_coef_follows_sparse_interface(data, interface):
    with sklearn.config_context(sparse_interface=interface):
        result, expected = (
            cls(tol=1e-12).fit(*data).sparse_coef_ for cls in (Lasso, reference.Lasso)
        )
    assert type(result) is type(expected)
    assert_allclose(result.toarray(), expected.toarray())
