"""Cross-validation against explicit loops, information criteria, and the relaxed lasso."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from references import kkt_violation, problem, ridge
from scipy.special import xlogy
from sklearn import metrics
from sklearn.linear_model import LassoLarsIC
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit

import jaxreg
from jaxreg import losses
from jaxreg.design import MeanLoss
from jaxreg.penalties import L1, L2, MCP, ElasticNet, Smooth
from jaxreg.selection.folds import WINDOW_SIZE, make_shuffled_folds
from jaxreg.selection.saturation import compute_saturated_losses

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")

ALPHAS = np.array([0.3, 0.01, 3.0, 0.05, 1.0, 0.1])
PENALTIES = {"L1": L1(), "L2": L2(), "ElasticNet": ElasticNet(0.5)}
every_penalty = pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)


def by_loop(X, y, splitter, weights=None, offset=None, metric=None, alphas=ALPHAS, **options):
    weights = np.ones(len(y)) if weights is None else weights
    offset = np.zeros(len(y)) if offset is None else offset
    metric = metric or options.get("loss", jaxreg.losses.half_squared_error)
    errors = []
    for train, test in splitter.split(X):
        rows = {"sample_weight": weights[train], "offset": offset[train]}
        path = jaxreg.path(X[train], y[train], alphas=alphas, **rows, **options)
        values = metric(path.linear_predictor(X[test], offset[test]), y[test])
        errors.append(np.average(values, axis=1, weights=weights[test]))
    return np.array(errors)


@every_penalty
@pytest.mark.parametrize("shape", [(60, 5), (32, 30), (25, 600)], ids=str)
@pytest.mark.parametrize("folds", [KFold(4), ShuffleSplit(3, random_state=0)], ids=["K", "shuffle"])
def test_scaling_happens_inside_each_fold(penalty, shape, folds):
    X, y = problem(*shape)
    X[0, 0] = 1e9  # an outlier
    X[:, 3] = np.arange(len(y)) < 3  # all zero when the first rows are held out
    X[:, 4] += 1e9
    weights, offset = 1.0 + np.arange(len(y)) % 3, np.cos(y)
    options = {"penalty": penalty, "standardize": True, "offset": offset}
    found = jaxreg.cross_validate(
        X, y, alphas=ALPHAS, folds=folds, sample_weight=weights, **options
    )
    assert_allclose(found.errors, by_loop(X, y, folds, weights, **options), rtol=1e-6)
    path = jaxreg.path(X, y, alphas=ALPHAS, sample_weight=weights, **options)
    assert_allclose(found.path.coef, path.coef, atol=1e-7)


def test_the_chosen_alphas_follow_from_the_errors():
    X, y = problem(80, 20, noise=2)
    found = jaxreg.cross_validate(X, y, penalty=L1(), folds=10)
    mean, error = found.errors.mean(axis=0), found.errors.std(axis=0, ddof=1) / 10**0.5
    assert found.errors.shape == (10, 100)
    assert found.best_alpha == found.alphas[mean.argmin()] == found.best.alpha
    assert found.alpha_1se == found.alphas[mean <= (mean + error)[mean.argmin()]].max()
    assert found.alpha_1se == found.best_1se.alpha > found.best_alpha
    assert kkt_violation(X, y, found.best) < 1e-9


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("case", ["tall", "wide", "units", "free", "lone one-hot"])
def test_leave_one_out_for_ridge_is_exact(case, intercept, weighted):
    X, y = problem(20, 40 if case == "wide" else 5)
    X *= [1e6, 1, 1e-6, 1, 1] if case == "units" else 1
    X[:, 4] = np.arange(20) == 0 if case == "lone one-hot" else X[:, 4]
    strengths = np.r_[case != "free", np.ones(X.shape[1] - 1)]
    weights, alphas = np.linspace(1, 5, 20) if weighted else None, [1e-9, 0.1, 10]
    options = {"penalty": L2(strengths), "fit_intercept": intercept, "alphas": alphas}
    found = jaxreg.cross_validate(X, y, folds="loo", sample_weight=weights, **options)
    expected = by_loop(X, y, LeaveOneOut(), weights, **options)
    assert_allclose(found.errors, expected, rtol=1e-5)
    assert_allclose(found.mean_error, np.average(expected, axis=0, weights=weights), rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": L2(), "standardize": True},
        {"penalty": L1()},
        {"penalty": L2([1, 1, 0])},
        {"penalty": L2(), "alphas": [0.0, 1.0]},
    ],
    ids=["standardized", "lasso", "free lone feature", "alpha 0"],
)
def test_leave_one_out_where_no_formula_holds(options):
    X, y = problem(15, 3)
    X[:, 2], options = np.arange(15) == 4, {"alphas": ALPHAS} | options
    found = jaxreg.cross_validate(X, y, folds=LeaveOneOut(), **options)
    assert_allclose(found.errors, by_loop(X, y, LeaveOneOut(), **options), rtol=1e-6)


def test_leave_one_out_on_many_rows_refits_nothing(monkeypatch):
    monkeypatch.delattr("jaxreg.selection.refitting.Refitter.refit")
    found = jaxreg.cross_validate(*problem(50_000, 5), penalty=L2(), alphas=5, folds="loo")
    assert_allclose(found.mean_error.min(), 0.5**2 / 2, rtol=0.02)


@pytest.mark.parametrize(
    "metric", [lambda p, t: abs(p - t), lambda p, t: jnp.abs(p - t), metrics.mean_absolute_error]
)
def test_any_metric(data, metric):
    X, y = data
    options, weights = {"penalty": L1(), "offset": X[:, 0]}, np.linspace(1, 2, 60)
    found = jaxreg.cross_validate(
        X, y, alphas=ALPHAS, folds=KFold(3), metric=metric, sample_weight=weights, **options
    )
    expected = by_loop(X, y, KFold(3), weights, metric=lambda p, t: abs(p - t), **options)
    assert_allclose(found.errors, expected)


def test_a_users_loss_and_solver(x64, data):
    options = {"penalty": L1(), "loss": optax.losses.log_cosh}
    found = jaxreg.cross_validate(
        *data, alphas=ALPHAS, folds=KFold(3), solver=optax.lbfgs(), **options
    )
    assert_allclose(found.errors, by_loop(*data, KFold(3), **options), rtol=1e-4)


@every_penalty
def test_weights_equal_repeated_rows(data, penalty):
    X, y = data
    counts, fold = np.arange(60) % 4, np.arange(60) % 3

    def run(X, y, fold, **options):
        pairs = [(fold != k, fold == k) for k in range(3)]
        return jaxreg.cross_validate(
            X, y, penalty=penalty, folds=pairs, standardize=True, **options
        )

    weighted = run(X, y, fold, sample_weight=counts)
    repeated = run(*(np.repeat(a, counts, axis=0) for a in (X, y, fold)))
    assert_allclose(weighted.best.coef, repeated.best.coef, atol=1e-7)
    assert_allclose(weighted.alphas, repeated.alphas)
    assert_allclose(weighted.errors, repeated.errors, rtol=1e-6)


@pytest.mark.parametrize("folds", [4, "loo"])
@pytest.mark.parametrize("metric", [None, lambda p, t: np.median(abs(p - t))])
def test_each_target_its_own_alpha(data, folds, metric):
    X, y = data
    Y = np.c_[y, y + 5 * np.sin(np.arange(60))]
    options = {
        "penalty": L2(),
        "alphas": np.geomspace(10, 1e-4, 12),
        "folds": folds,
        "metric": metric,
    }
    found = jaxreg.cross_validate(X, Y, alpha_per_target=True, **options)
    assert found.best_alpha[0] < found.best_alpha[1]
    for target in range(2):
        alone = jaxreg.cross_validate(X, Y[:, target], **options)
        assert_allclose(found.errors[..., target], alone.errors)
        assert_allclose(found.best.predict(X)[:, target], alone.best.predict(X))
        assert found.alpha_1se[target] == alone.alpha_1se


@pytest.mark.parametrize(("penalty", "folds"), [(L1(), 4), (L2(), "loo"), (L1(), KFold(3))])
def test_under_jit_and_vmap(x64, data, penalty, folds):
    X, y = data

    def run(y):
        return jaxreg.cross_validate(X, y, penalty=penalty, alphas=6, folds=folds)

    traced = jax.jit(jax.vmap(run))(np.stack([y, y > 0]))
    for lane, host in enumerate([run(y), run(y > 0)]):
        assert_allclose(traced.errors[lane], host.errors, rtol=1e-6)
        assert_allclose(traced.best.coef[lane], host.best.coef, atol=1e-8)


def test_jax_arrays_give_jax_arrays(data):
    options = {"penalty": L1(), "alphas": ALPHAS}
    found = jaxreg.cross_validate(*map(jnp.asarray, data), **options)
    assert isinstance(found.errors, jax.Array)
    assert_allclose(found.errors, jaxreg.cross_validate(*data, **options).errors, rtol=1e-3)


def test_a_count_shuffles_by_seed_and_spreads_the_classes():
    y = (np.arange(100) < 10)[:, None] * 1.0
    tests = make_shuffled_folds(5, y, None, seed=0).tests
    assert_array_equal(np.sort(np.concatenate(tests)), np.arange(100))
    assert [y[test].sum() for test in tests] == [2] * 5
    assert_array_equal(tests, make_shuffled_folds(5, y, None, seed=0).tests)
    assert not np.array_equal(tests, make_shuffled_folds(5, y, None, seed=1).tests)


def test_rare_class_reaches_every_fold_across_windows():
    y = 1.0 * (np.arange(5 * WINDOW_SIZE + 3)[:, None] % WINDOW_SIZE == 7)
    tests = make_shuffled_folds(5, y, None, seed=0).tests
    assert_array_equal(np.sort(np.concatenate(tests)), np.arange(len(y)))
    assert [y[test].sum() for test in tests] == [1] * 5
    assert np.ptp([len(test) for test in tests]) == 1


@pytest.mark.parametrize("folds", [3, KFold(3), "loo"], ids=["count", "splitter", "loo"])
def test_zero_weights_give_the_same_folds_for_every_form_of_data(x64, data, folds):
    X, y = data[0], np.round(data[1] / 2)
    weights = np.arange(60) % 3 * (np.arange(60) >= 20.0)  # the splitter's first fold has none

    def summarize(X, y, weights):
        options = {"penalty": L2(), "alphas": ALPHAS, "folds": folds, "sample_weight": weights}
        result = jaxreg.cross_validate(X, y, **options)
        return result.mean_error, result.standard_error

    sharding = NamedSharding(jax.make_mesh((2,), ("rows",)), PartitionSpec("rows"))
    results = [
        summarize(X, np.where(weights > 0, y, np.arange(60)), weights),
        summarize(scipy.sparse.csr_array(X), y, weights),
        summarize([(X[:25], y[:25]), (X[25:], y[25:])], None, weights),
        jax.jit(summarize)(*jax.device_put((X, y, weights), sharding)),
    ]
    for result in results:
        assert_allclose(result, summarize(X, y, weights), rtol=1e-7)


def test_fold_without_weight_is_omitted(data):
    (X, y), options = data, {"penalty": L1(), "alphas": ALPHAS}
    weights = np.arange(60) >= 12
    result = jaxreg.cross_validate(X, y, folds=KFold(5), sample_weight=weights, **options)
    assert_allclose(result.errors, by_loop(X[12:], y[12:], KFold(4), **options), rtol=1e-6)


def test_fold_with_undefined_metric_is_ignored(data):
    def compute_error(prediction, target):
        return np.nan if data[1][0] in target else np.abs(prediction - target).mean()

    options = {"penalty": L2(), "alphas": ALPHAS, "folds": KFold(4), "metric": compute_error}
    result = jaxreg.cross_validate(*data, **options)
    assert np.isnan(result.errors[0]).all()
    assert_allclose(result.mean_error, result.errors[1:].mean(axis=0))
    assert_allclose(result.standard_error, result.errors[1:].std(axis=0, ddof=1) / 3**0.5)


def test_class_missing_from_training_rows_is_not_scored(data, shared_row_count):
    X, labels = data[0], np.array(["a", "b", "c"])[np.digitize(data[1], [-1, 1])]
    labels[0] = "d"
    options = {"loss": losses.multinomial, "penalty": L2(), "alphas": [0.01]}
    result = jaxreg.cross_validate(X, labels, folds=KFold(2), **options)
    probabilities = jaxreg.path(X[30:], labels[30:], **options)[0].predict(X[1:30])
    expected = -np.log(probabilities[labels[1:30, None] == ["a", "b", "c"]]).mean()
    assert result.converged.all()
    assert_allclose(result.errors[0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "common_value"), [(losses.logistic, 0), (losses.logistic, 1), (losses.poisson, 0)]
)
def test_training_rows_with_one_value_converge(data, shared_row_count, loss, common_value):
    y = np.where(np.arange(60) < 3, 1.0 - common_value, common_value)
    options = {"loss": loss, "penalty": L2(), "alphas": [0.01], "folds": KFold(2)}
    result = jaxreg.cross_validate(data[0], y, **options)
    assert result.converged.all()
    assert_allclose(result.errors[0], 0, atol=1e-7)


COUNTS = np.r_[0, 0, 1, 2, 7, 300, 1e6]
SHARES = np.r_[0, 1, 1, 0.5, 0.2, 0.999, 1e-4]


@pytest.mark.parametrize(
    ("loss", "y", "expected"),
    [
        (losses.poisson, COUNTS, COUNTS - xlogy(COUNTS, COUNTS)),
        (losses.gamma, COUNTS * 1e3 + 1e-6, 1 + np.log(COUNTS * 1e3 + 1e-6)),
        (losses.logistic, SHARES, -xlogy(SHARES, SHARES) - xlogy(1 - SHARES, 1 - SHARES)),
        (
            losses.multinomial,
            np.c_[SHARES, 1 - SHARES, 0 * SHARES],
            -xlogy(SHARES, SHARES) - xlogy(1 - SHARES, 1 - SHARES),
        ),
        (lambda p, t: p - t * jnp.log(p), COUNTS, COUNTS - xlogy(COUNTS, COUNTS)),
        (lambda p, t: p**2 / 2 - p * t, COUNTS, -(COUNTS**2) / 2),
        (lambda p, t: t**2 - jnp.exp(-((p - t) ** 2)), COUNTS, COUNTS**2 - 1),
        (lambda p, t: p + 0 * t, COUNTS, 0 * COUNTS),
    ],
    ids=["poisson", "gamma", "logit", "softmax", "domain", "square", "flat tails", "unbounded"],
)
def test_saturated_losses_match_closed_forms(x64, loss, y, expected):
    columns = y.reshape(len(y), -1)
    result = compute_saturated_losses(MeanLoss.of(loss, columns, y.ndim == 1), columns)
    assert_allclose(result[:, 0], expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("splitter", [KFold(4), LeaveOneOut()], ids=["folds", "loo"])
def test_standard_error_is_that_of_the_deviance(data, shared_row_count, splitter):
    X, offset = data[0], np.linspace(-1, 8, 60)
    counts = np.random.default_rng(0).poisson(np.exp(offset + X[:, 0] / 4))
    options = {"loss": losses.poisson, "penalty": L2(), "alphas": [0.01], "offset": offset}
    result = jaxreg.cross_validate(X, counts, folds=splitter, **options)

    def compute_half_deviance(prediction, target):
        return metrics.mean_poisson_deviance(target, np.exp(prediction)) / 2

    errors = by_loop(
        X,
        counts,
        splitter,
        metric=lambda p, t: [[compute_half_deviance(p[0], t)] * len(t)],
        **options,
    )
    assert_allclose(result.standard_error, errors.std(ddof=1) / len(errors) ** 0.5, rtol=1e-5)


@pytest.mark.parametrize(
    ("metric", "sign", "loss"),
    [
        (metrics.r2_score, -1, losses.half_squared_error),
        (metrics.mean_absolute_percentage_error, 1, losses.half_squared_error),
        (metrics.log_loss, 1, losses.logistic),
        (metrics.roc_auc_score, -1, losses.logistic),
    ],
)
def test_scikit_learn_metric_gets_its_own_convention(data, shared_row_count, metric, sign, loss):
    X, y = data[0], data[1] if loss is losses.half_squared_error else data[1] + data[0][:, 4] > 0
    options, weights = {"loss": loss, "penalty": L2(), "alphas": [0.01]}, np.linspace(1, 2, 60)
    result = jaxreg.cross_validate(
        X, y, folds=KFold(2), metric=metric, sample_weight=weights, **options
    )
    model = jaxreg.path(X[30:], y[30:], sample_weight=weights[30:], **options)[0]
    expected = sign * metric(y[:30], model.predict(X[:30]), sample_weight=weights[:30])
    assert_allclose(result.errors[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "metric", ["r2", metrics.get_scorer("r2"), metrics.matthews_corrcoef, metrics.rand_score]
)
def test_scorer_or_metric_of_unknown_direction_raises(data, metric):
    with pytest.raises(TypeError, match=r"metric.*prediction, target"):
        jaxreg.cross_validate(*data, penalty=L2(), metric=metric)


def test_groups_or_mask_with_another_index_raises(data):
    frame, mask = pd.DataFrame(data[0]), pd.Series(np.arange(60) < 20)[::-1]
    for options in ({"groups": mask, "folds": KFold(2)}, {"folds": [(~mask, mask)]}):
        with pytest.raises(ValueError, match="index"):
            jaxreg.cross_validate(frame, data[1], penalty=L2(), **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("penalty", [L1(), L2()], ids=["L1", "L2"])
def test_equal_errors_emit_no_grid_warning(data, penalty):
    X, y = data
    constant = jaxreg.cross_validate(X, y, penalty=penalty, metric=lambda p, t: 1.0)
    assert constant.best_alpha == constant.alphas.max()
    plateau = jaxreg.cross_validate(
        X, y, penalty=penalty, metric=lambda p, t: np.maximum(abs(p - t), 1)
    )
    assert plateau.mean_error[-1] == plateau.mean_error.min()
    assert not jaxreg.cross_validate(np.ones((60, 5)), y, penalty=penalty).path.coef.any()


@pytest.mark.filterwarnings("error")
def test_default_mcp_grid_ends_before_separation(data, shared_row_count):
    X, labels = data[0], data[0] @ [3, 2, 1.5, 1, 1] > 0
    options = {"loss": losses.logistic, "penalty": MCP()}
    path = jaxreg.path(X, labels, alphas=4, **options)
    assert path.converged.all()
    assert path.nonzero_count[0] == 0 < path.nonzero_count[-1]
    assert_allclose(jaxreg.alpha_grid(X, labels, count=4, **options), path.alpha)
    assert jaxreg.cross_validate(X, labels, alphas=4, folds=3, **options).converged.all()
    longer = jaxreg.alpha_grid(X, labels, count=4, min_ratio=1e-3, **options)
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation"):
        jaxreg.path(X, labels, alphas=longer, **options)


def test_default_mcp_path_converges_near_separation(data, shared_row_count):
    X, labels = data[0], data[0][:, 0] > 0
    labels[np.argsort(abs(X[:, 0]))[3]] ^= True
    path = jaxreg.path(X, labels, loss=losses.logistic, penalty=MCP(), alphas=4)
    assert path.converged.all()
    assert path.nonzero_count[-1] > 0
    assert path.steps.max() < 50


def compute_curvature_range(function, feature_count):
    """Return the penalty's extreme eigenvalues, from the ratio of its grid to that of L2."""
    X, y = problem(10, feature_count)
    grid, ridge_grid = (
        jaxreg.alpha_grid(X, y, penalty=penalty, count=2) for penalty in (Smooth(function), L2())
    )
    return ridge_grid / grid


@pytest.mark.parametrize("feature_count", [20, 100_000])
def test_smooth_grid_follows_the_spectrum_of_first_differences(feature_count):
    """At 100,000 features, a dense Hessian would need 80 GB."""
    result = compute_curvature_range(lambda w: jnp.sum(jnp.diff(w) ** 2) / 2, feature_count)
    expected = 4 * np.sin(np.array([1, feature_count - 1]) * np.pi / (2 * feature_count)) ** 2
    assert_allclose(result, expected, rtol=0.02)


def test_smooth_grid_ignores_the_null_space():
    weights = np.r_[np.zeros(150), np.linspace(1, 50, 150)]
    result = compute_curvature_range(lambda w: weights @ w**2 / 2, 300)
    assert_allclose(result, [1, 50], rtol=0.02)


@pytest.mark.parametrize(
    ("penalty", "alphas", "end"),
    [(L1(), [2, 1.5], "smallest"), (L1(), [90, 80], "smallest"), (L2(), [1e-3, 1e-4], "largest")],
)
def test_the_end_of_the_grid_is_a_warning(penalty, alphas, end):
    with pytest.warns(jaxreg.GridWarning, match=f"the {end} alpha.*alphas=np.geomspace"):
        jaxreg.cross_validate(*problem(40, 20, noise=3), penalty=penalty, alphas=alphas)


@pytest.mark.filterwarnings("error")
def test_no_warning_where_no_grid_would_do_better(data):
    X, y = data
    assert not jaxreg.cross_validate(X, 0 * y, penalty=L1()).best.coef.any()
    assert jaxreg.cross_validate(X, X[:, 0], penalty=L2(), alphas=[1, 0]).best_alpha == 0


def test_an_unconverged_fold_is_reported():
    X, y = problem(60, 50, correlation=0.9)
    with pytest.warns(jaxreg.ConvergenceWarning) as caught:
        found = jaxreg.cross_validate(X, y, penalty=L1(), alphas=[1e3, 1e-4], max_steps=1)
    assert any("in a fold" in str(warning.message) for warning in caught)
    assert_array_equal(found.converged, [True, False])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds is 1"),
        ({"folds": 61}, "for 60 rows"),
        ({"folds": "five"}, "folds is 'five'"),
        ({"folds": []}, "folds is empty"),
        ({"folds": [([0, 1], [])]}, "Fold 0 has an empty side"),
        ({"folds": [([0, 1], [60])]}, "indices from 0 to 59"),
        ({"folds": [([0], [1])], "sample_weight": np.arange(60)}, "No fold has positive"),
        ({"groups": np.arange(60)}, "needs a splitter"),
        ({"groups": np.ma.masked_equal(np.arange(60), 3)}, "groups has masked"),
        ({"metric": metrics.accuracy_score}, r"accuracy_score\(target, prediction > 0\)"),
        ({"metric": lambda p, t: np.nan}, "not finite at any alpha"),
        ({"metric": lambda p, t: p[:2]}, "metric returned shape"),
        ({"metric": lambda p, t: 1.0, "sample_weight": np.ones(60)}, "cannot be applied"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.cross_validate(*data, penalty=L1(), **options)


@pytest.mark.parametrize(
    ("function", "shape", "targets", "bar"),
    [
        (jaxreg.cross_validate, (60, 5), (), "5/5"),
        (jaxreg.path, (60, 5), (3,), "3/3"),
        (jaxreg.path, (20, 600), (), "100/100"),
    ],
)
def test_progress_shows_only_on_request(capsys, function, shape, targets, bar):
    X, y = problem(*shape)
    y = np.multiply.outer(y, np.ones(targets))
    function(X, y, penalty=L1())
    assert capsys.readouterr().err == ""
    function(X, y, penalty=L1(), progress=True)
    assert bar in capsys.readouterr().err


@pytest.mark.parametrize(("criterion", "per_df"), [("aic", 2), ("bic", np.log(80))])
def test_criteria_match_scikit_learn_up_to_the_intercepts_share(criterion, per_df):
    X, y = problem(80, 12, noise=2)
    theirs = LassoLarsIC(criterion).fit(X, y)
    ours = jaxreg.information_criteria(X, y, penalty=L1(), alphas=theirs.alphas_ * (1 + 1e-10))
    assert_allclose(getattr(ours, criterion), theirs.criterion_ + per_df)
    assert_allclose(getattr(ours, f"best_{criterion}").coef, theirs.coef_, atol=1e-8)


@pytest.mark.parametrize("penalty", [L2(), L2([0, 1, 2, 1, 1]), ElasticNet(0.5), L1()])
def test_degrees_of_freedom_are_the_divergence_of_the_fit(penalty):
    X, y = problem(12, 5)
    options = {"penalty": penalty, "alphas": ALPHAS, "standardize": True}
    nudged = jaxreg.path(X, y[:, None] + 1e-5 * np.eye(12), **options).predict(X)
    found = jaxreg.information_criteria(X, y, **options)
    divergence = (np.trace(nudged, axis1=1, axis2=2) - found.path.predict(X).sum(axis=1)) / 1e-5
    assert_allclose(found.degrees_of_freedom, divergence, atol=1e-3)


def test_criteria_on_wide_data_ask_for_the_noise():
    X, y = problem(20, 40)
    with pytest.raises(ValueError, match="noise_variance"):
        jaxreg.information_criteria(X, y, penalty=L1())
    assert jaxreg.information_criteria(X, y, penalty=L1(), noise_variance=0.25).best_bic.coef[0] > 1


@pytest.mark.parametrize("shape", [(60, 10), (30, 600)], ids=str)
def test_the_relaxed_lasso_refits_the_support(shape):
    X, y = problem(*shape, correlation=0.3)
    options = {"penalty": L1(), "alphas": [0.2, 9.0, 0.5]}
    lasso, half, full = (jaxreg.path(X, y, relax=relax, **options) for relax in (0, 0.5, 1))
    assert not full.coef[lasso.coef == 0].any()
    for index in (0, 2):
        chosen = lasso.coef[index] != 0
        assert_allclose(full.coef[index, chosen], ridge(X[:, chosen], y)[0], atol=1e-7)
        refit = jaxreg.fit(X[:, chosen], y, penalty=L1(), alpha=lasso.alpha[index] / 2)
        assert_allclose(half.coef[index, chosen], refit.coef, atol=1e-7)
    found = jaxreg.cross_validate(X, y, relax=1, folds=KFold(3), **options)
    assert_allclose(found.errors, by_loop(X, y, KFold(3), relax=1, **options), rtol=1e-6)


def test_class_missing_under_a_users_loss(data):
    X, labels = data[0], np.r_[2, data[1][1:] > 0]
    y, is_held_out = np.eye(3)[labels], np.arange(60) % 3 == 0
    options = {"penalty": L2(), "alphas": [0.1], "folds": [(~is_held_out, is_held_out)]}
    expected = jaxreg.cross_validate(X, y, loss=losses.multinomial, **options)
    result = jaxreg.cross_validate(X, y, loss=optax.softmax_cross_entropy, **options)
    assert_allclose(result.errors, expected.errors, rtol=1e-5)
    options = {"loss": optax.softmax_cross_entropy, "penalty": L2(), "alpha": 0.1}
    with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
        assert not jaxreg.fit(X, y, sample_weight=~is_held_out, **options).converged
