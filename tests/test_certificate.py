"""`converged` is true only for right answers, and a warning names the true cause."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from references import kkt_violation, ridge
from scipy.special import expit

import jaxreg
from jaxreg import linear_model, losses
from jaxreg.penalties import L1, L2, MCP, GroupL1, NonNegative, TotalVariation
from jaxreg.solvers import ProximalGradient

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")

RANDOM = np.random.default_rng(0)
Z, NOISE = RANDOM.normal(size=(60, 5)), RANDOM.normal(size=60)
Y = Z[:, 1] + 0.1 * NOISE
LABELS = 1.0 * (Z[:, 0] + 1.5 * NOISE > 0)
COUNTS = 1.0 * RANDOM.poisson(np.exp(0.8 * Z[:, 0]))
IS_RARE = np.arange(60) < 4
SEPARATED = np.c_[Z[:, :4], IS_RARE], np.where(IS_RARE, 1, LABELS)
FORMS = {
    "dense": lambda X, y: (X, y),
    "sparse": lambda X, y: (scipy.sparse.csr_array(X), y),
    "generator": lambda X, y: (((X[i : i + 7], y[i : i + 7]) for i in range(0, 60, 7)),),
}


def make_collinear(condition):
    """Return X whose first two columns differ by the signal, and the map from Z's coefficients."""
    mixing = np.eye(5)
    mixing[0, :2] = condition
    return Z @ mixing, np.linalg.inv(mixing)


def solve_collinear_lasso(condition, alpha):
    """Return the lasso's solution, from its optimality conditions in the coordinates of Z."""
    inverse, centred = make_collinear(condition)[1], Z - Z.mean(axis=0)
    signs = np.sign(inverse @ ridge(Z, Y)[0])
    right = centred.T @ Y / 60 - alpha * inverse.T @ signs
    coef = inverse @ np.linalg.solve(centred.T @ centred / 60, right)
    assert_array_equal(np.sign(coef), signs)
    return coef


def compute_squared_error(w, X, y):
    return jnp.mean((X @ w[:5] + w[5] - y) ** 2) / 2


@pytest.mark.parametrize("condition", [1e4, 1e7, 1e9])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_least_squares_finds_the_weak_direction(form, condition):
    X, inverse = make_collinear(condition)
    ols = jaxreg.fit(*form(X, Y))
    assert ols.rank == 5
    assert_allclose(ols.coef, inverse @ ridge(Z, Y)[0], atol=1e-6)
    shrunk = jaxreg.fit(*form(X, Y), penalty=L2(), alpha=0.01)
    assert_allclose(shrunk.coef, ridge(X, Y, 0.01)[0], atol=1e-6)
    lasso = jaxreg.fit(*form(X, Y), penalty=L1(), alpha=1e-4)
    assert_allclose(lasso.coef, solve_collinear_lasso(condition, 1e-4), atol=1e-6)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_shifted_copy_of_a_column_is_dependent_in_every_form(form):
    model = jaxreg.fit(*form(np.c_[Z[:, :4], Z[:, 1] + 1000], Y))
    assert model.rank == 4
    assert_allclose(model.coef[[1, 4]], ridge(Z[:, :4], Y)[0][1] / 2, rtol=1e-6)


def test_rounding_of_shifted_dependent_columns_is_not_fitted():
    expected = jaxreg.fit(Z[:, :3], COUNTS, loss=losses.poisson).predict(Z[:, :3])
    for seed in range(100):
        random = np.random.default_rng(seed)
        X = Z[:, :3] @ random.normal(size=(3, 5)) + 1e4 * random.normal(size=5)
        model = jaxreg.fit(X, COUNTS, loss=losses.poisson)
        assert_allclose(model.predict(X), expected, rtol=1e-6, err_msg=f"seed {seed}")


def test_sharded_ridge_finds_the_weak_direction(x64):
    X, mesh = make_collinear(1e8)[0], jax.make_mesh((2,), ("all",), axis_types=(AxisType.Auto,))
    sharded = jax.device_put((X, Y), NamedSharding(mesh, PartitionSpec("all")))
    model = jaxreg.fit(*sharded, penalty=L2(), alpha=0.01)
    assert_allclose(model.coef, ridge(X, Y, 0.01)[0], atol=1e-6)


def test_float32_lasso_finds_the_weak_direction_or_names_the_precision():
    options = {"penalty": L1(), "alpha": 1e-4}
    model = jaxreg.fit(jnp.asarray(make_collinear(1e3)[0]), Y, **options)
    assert_allclose(model.coef, solve_collinear_lasso(1e3, 1e-4), atol=2e-3)
    with pytest.warns(jaxreg.ConvergenceWarning, match="ill-conditioned for this dtype"):
        assert not jaxreg.fit(jnp.asarray(make_collinear(1e5)[0]), Y, **options).converged


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_folds_find_the_weak_direction(form):
    alphas, X = [1e-4, 1e-5], make_collinear(1e8)[0]
    result = jaxreg.cross_validate(*form(X, Y), penalty=L1(), alphas=alphas)
    assert result.converged.all()
    assert_allclose(result.mean_error, 0.1**2 / 2, rtol=0.4)


def test_estimator_and_relaxed_lasso_find_the_weak_direction():
    X, inverse = make_collinear(1e8)
    assert_allclose(
        linear_model.Lasso(1e-4).fit(X, Y).coef_, solve_collinear_lasso(1e8, 1e-4), atol=1e-6
    )
    relaxed = jaxreg.fit(X, Y, penalty=L1(), alpha=1e-4, relax=1)
    assert_allclose(relaxed.coef, inverse @ ridge(Z, Y)[0], atol=1e-6)


@pytest.mark.parametrize(
    "penalty", [GroupL1([0, 0, 1, 1, 2]), TotalVariation()], ids=["groups", "variation"]
)
def test_structured_penalties_find_the_weak_direction(penalty):
    X, inverse = make_collinear(1e8)
    model = jaxreg.fit(X, Y, penalty=penalty, alpha=1e-7)
    assert_allclose(model.coef, inverse @ ridge(Z, Y)[0], atol=1e-5)


def test_named_solver_is_judged_but_not_finished():
    X, options = make_collinear(1e9)[0], {"penalty": L1(), "alpha": 1e-4}
    with pytest.warns(jaxreg.ConvergenceWarning):
        model = jaxreg.fit(X, Y, solver=ProximalGradient(), **options)
    assert not model.converged
    assert abs(model.coef[1]) < 0.1


@pytest.mark.parametrize("condition", [1e4, 1e9])
def test_minimize_finds_the_weak_direction(condition):
    X, inverse = make_collinear(condition)
    result = jaxreg.minimize(compute_squared_error, np.zeros(6), X, Y)
    assert_allclose(result.params[:5], inverse @ ridge(Z, Y)[0], atol=1e-6)


def test_trainer_state_is_not_converged_above_the_minimum():
    X, trainer = make_collinear(1e10)[0], jaxreg.Trainer(compute_squared_error)
    coef, intercept = ridge(Z[:, [0, 2, 3, 4]], Y)  # the best fit without the weak direction
    state = trainer.init(np.r_[coef[0] / 1e10, 0, coef[1:], intercept], X, Y)
    assert not state.converged


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray], ids=["float64", "float32"])
@pytest.mark.parametrize("outlier", [99_999, 999_999_999])
def test_outlier_on_a_correctly_classified_row_changes_nothing(convert, outlier):
    X, row = Z.copy(), LABELS.argmax()
    expected = jaxreg.fit(np.delete(Z, row, 0), np.delete(LABELS, row), loss=losses.logistic)
    X[row, 0] = outlier
    model = jaxreg.fit(convert(X), LABELS, loss=losses.logistic)
    assert_allclose(model.coef, expected.coef, atol=1e-6 if convert is np.asarray else 2e-3)


def test_outlier_with_a_traced_weight_of_zero_changes_nothing():
    X, expected = Z.copy(), jaxreg.fit(Z[1:], COUNTS[1:], loss=losses.poisson)
    X[0, 0] = 999_999_999
    fit = jax.jit(lambda weights: jaxreg.fit(X, COUNTS, loss=losses.poisson, sample_weight=weights))
    assert_allclose(fit(1.0 * (np.arange(60) > 0)).coef, expected.coef, atol=1e-3)


def test_unpenalized_features_on_wide_data_meet_kkt():
    X, weights = np.c_[Z, RANDOM.normal(size=(60, 400))], np.r_[0, 0, np.ones(403)]
    path = jaxreg.path(X, LABELS, loss=losses.logistic, penalty=L1(weights), alphas=[0.2, 0.1])
    assert kkt_violation(X, LABELS, path, weights, slope=lambda p, t: expit(p) - t) < 1e-7


def test_separation_is_rejected_under_vmap_and_only_in_its_lane():
    def fit(y):
        return jaxreg.fit(SEPARATED[0], y, loss=losses.logistic).converged

    overlapping = np.r_[0, SEPARATED[1][1:]]
    assert_array_equal(jax.vmap(fit)(np.stack([SEPARATED[1], overlapping])), [False, True])


@pytest.mark.parametrize("base_level", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray], ids=["float64", "float32"])
def test_separation_under_a_users_loss_names_the_column(convert, base_level):
    X = np.c_[Z[:, :4], base_level != IS_RARE]
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation by column 4:"):
        model = jaxreg.fit(convert(X), SEPARATED[1], loss=lambda p, t: jnp.logaddexp(0, p) - t * p)
    assert not model.converged


def test_separation_is_rejected_from_a_start_where_the_slopes_underflow():
    frame = pd.DataFrame(SEPARATED[0], columns=[*"abcd", "rare"])
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation by column 'rare':"):
        jaxreg.fit(frame, SEPARATED[1], loss=losses.logistic, init=[0, 0, 0, 0, 1000])


def test_separation_in_one_fold_is_rejected():
    y, options = np.r_[0, SEPARATED[1][1:]], {"penalty": L1([1, 1, 1, 1, 0]), "alphas": [0.05]}
    folds = [(np.arange(1, 60), [0]), (np.arange(50), np.arange(50, 60))]
    with pytest.warns(jaxreg.ConvergenceWarning, match="in a fold.*separation by column 4:"):
        result = jaxreg.cross_validate(
            SEPARATED[0], y, loss=losses.logistic, folds=folds, **options
        )
    assert result.path.converged.all()
    assert not result.converged.any()


def test_separation_under_a_penalty_that_levels_off_is_rejected():
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation by column 4:"):
        jaxreg.fit(*SEPARATED, loss=losses.logistic, penalty=MCP(), alpha=0.01)


def test_one_class_under_a_users_loss_names_the_intercept():
    loss = optax.losses.sigmoid_binary_cross_entropy
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation by the intercept"):
        jaxreg.fit(Z, np.ones(60), loss=loss, penalty=L2(), alpha=0.1)


def test_separation_in_minimize_is_rejected():
    def compute_loss(w, X, y):
        return losses.logistic(X @ w[:5] + w[5], y).mean()

    assert jaxreg.minimize(compute_loss, np.zeros(6), Z, LABELS).converged
    with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
        assert not jaxreg.minimize(compute_loss, np.zeros(6), *SEPARATED).converged


@pytest.mark.parametrize(
    ("fun", "data", "message"),
    [
        (compute_squared_error, (Z, np.r_[np.nan, Y[1:]]), "data holds NaN"),
        (lambda w: jnp.linalg.norm(w) + jnp.sum((w - 1) ** 2), (), "gradient is NaN"),
        (lambda w: -jnp.log(w).sum() + w.sum(), (), "NaN or infinite at the start"),
        (lambda w: jnp.sum(w[1:] ** 2) - w[0], (), "no minimum"),
    ],
    ids=["NaN data", "NaN gradient", "undefined start", "unbounded"],
)
def test_minimize_names_the_cause(fun, data, message):
    with pytest.warns(jaxreg.ConvergenceWarning, match=message):
        assert not jaxreg.minimize(fun, np.zeros(6), *data).converged


@pytest.mark.parametrize(
    ("curvature", "offset", "edge", "message"),
    [
        (1.0, 0.0, 1e9, "gradient is NaN"),
        (1.0, np.nan, -np.inf, "NaN or infinite at the start"),
        (0.0, 0.0, -np.inf, "no minimum"),
    ],
    ids=["NaN gradient", "undefined", "unbounded"],
)
def test_fit_names_the_cause(curvature, offset, edge, message):
    def loss(p, t):
        return (curvature * p - t) * p + offset + jnp.where(t < 0, jnp.sqrt(p - edge), 0)

    with pytest.warns(jaxreg.ConvergenceWarning, match=message):
        assert not jaxreg.fit(Z, COUNTS, loss=loss, fit_intercept=False).converged


def test_far_start_does_not_excuse_a_gradient_in_float32():
    result = jaxreg.minimize(lambda w: jnp.sum(jnp.exp(w) - 3 * w), jnp.array([0.0, 40]))
    assert_allclose(result.params, np.log(3), atol=1e-3)


def test_loss_that_is_undefined_at_zero_is_solved():
    X = abs(Z)
    counts = np.random.default_rng(1).poisson(X @ [7, 2, 1, 1, 3])
    options = {"penalty": NonNegative(), "fit_intercept": False}
    model = jaxreg.fit(X, counts, loss=lambda p, t: p - jax.scipy.special.xlogy(t, p), **options)
    assert_allclose((1 - counts / model.predict(X)) @ X / 60, 0, atol=1e-7)


def test_loss_with_infinite_curvature_at_zero_is_solved():
    y = np.r_[0, Y[1:]]
    model = jaxreg.fit(Z, y, loss=lambda p, t: jnp.abs(p - t) ** 1.5, fit_intercept=False)
    errors = model.predict(Z) - y
    assert_allclose(np.sign(errors) * abs(errors) ** 0.5 @ Z / 60, 0, atol=1e-7)


def test_output_that_the_loss_ignores_stays_at_zero():
    options = {"penalty": L1(), "alpha": 0.05}
    model = jaxreg.fit(
        Z, np.c_[Y, LABELS], loss=lambda p, t: (p[:, 0] - t[:, 0]) ** 2 / 2, **options
    )
    assert_allclose(model.coef, [jaxreg.fit(Z, Y, **options).coef, np.zeros(5)], atol=1e-7)


def test_huber_interpolates_near_collinear_wide_data_under_extreme_weights():
    for seed in range(3):
        random = np.random.default_rng(seed)
        X = 0.01 * random.normal(size=(16, 540)) + random.normal(size=(16, 1))
        y, weights = 3 * random.normal(size=16), 1e10 ** (random.random(16) < 0.5)
        model = jaxreg.fit(X, y, loss=losses.huber(delta=1.0), sample_weight=weights)
        assert_allclose(model.predict(X), y, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_fused_lasso_on_mixed_units_matches_cvxpy(seed):
    units, scaled = 10 ** np.random.default_rng(seed).uniform(-4, 4, 5), cp.Variable(5)
    model = jaxreg.fit(Z * units, Y, penalty=L1() + TotalVariation(), alpha=1e-3)
    coef, errors = scaled / units, (Z - Z.mean(axis=0)) @ scaled - (Y - Y.mean())
    objective = cp.sum_squares(errors) / 120 + 1e-3 * (cp.norm1(coef) + cp.norm1(cp.diff(coef)))
    expected = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    scaled.value = model.coef * units
    assert objective.value <= expected + 1e-8


def test_well_conditioned_likelihood_is_certified_by_its_curvature(data, monkeypatch):
    monkeypatch.delattr("jaxreg.linear.certification._certify_cases")
    X, labels = data[0], data[1] + np.random.default_rng(1).logistic(size=60) > 0
    model = jaxreg.fit(X, labels, loss=losses.logistic)
    assert model.converged
    expected = sm.Logit(labels, sm.add_constant(X)).fit(disp=False).params
    np.testing.assert_allclose(np.r_[model.intercept, model.coef], expected, rtol=1e-6)


def test_curvature_that_ends_at_the_answer_proves_nothing(data):
    """The squared hinge of the outlying row curves at zero, but not beyond a slope of 1e-12."""
    X, signs = data[0].copy(), np.sign(data[1] + np.random.default_rng(1).logistic(size=60))
    X[0, 0] = 1e12 * signs[0]

    def squared_hinge(prediction, target):
        return jnp.maximum(1 - prediction * target, 0) ** 2

    model = jaxreg.fit(X, signs, loss=squared_hinge)
    assert model.converged
    expected = jaxreg.fit(X[1:], signs[1:], loss=squared_hinge)
    np.testing.assert_allclose(model.coef, expected.coef, atol=1e-5)
