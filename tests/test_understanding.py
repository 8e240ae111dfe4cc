"""Summaries, printed tables and figures."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from references import problem

import jaxreg
from jaxreg import plot
from jaxreg.linear_model import LinearRegression
from jaxreg.penalties import L1, L2, NonNegative

NAMES = ["price in $ or $", "_hidden", "1e3", "a\nb", "größe"]
ERRORS = ["classical", "HC0", "HC1", "HC2", "HC3"]


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 40)], ids=["OLS", "WLS"])
def test_the_summary_matches_statsmodels(errors, intercept, weights):
    X, y = problem(40, 5, correlation=0.5)
    X = X * [1, 100, 0.01, 1, 1] + 3
    model = jaxreg.fit(X, y, fit_intercept=intercept, sample_weight=weights)
    ours = jaxreg.summary(
        model, X, y, errors=errors, level=0.9, sample_weight=weights, weights_are="precisions"
    )
    theirs = sm.WLS(y, sm.add_constant(X) if intercept else X, 1 if weights is None else weights)
    theirs = theirs.fit(cov_type=errors.replace("classical", "nonrobust"), use_t=True)
    assert_allclose(
        [ours.estimate, ours.standard_error, ours.t, ours.p, ours.lower, ours.upper],
        [theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, *theirs.conf_int(0.1).T],
    )
    assert_allclose(
        [ours.r_squared, ours.adjusted_r_squared, ours.residual_std**2, ours.degrees_of_freedom],
        [theirs.rsquared, theirs.rsquared_adj, theirs.scale, theirs.df_resid],
    )


@pytest.mark.parametrize("errors", ERRORS)
def test_weights_in_a_summary_count_rows(data, errors):
    X, y = data
    counts, Y = np.arange(60) % 4, np.c_[y, y**2]
    model = LinearRegression().fit(X, Y, counts)
    weighted = model.summary(X, Y, sample_weight=counts, errors=errors)
    repeated = model.summary(X.repeat(counts, axis=0), Y.repeat(counts, axis=0), errors=errors)
    assert_allclose(weighted.standard_error, repeated.standard_error)
    assert str(weighted) == str(repeated)


def test_undetermined_coefficients_have_no_standard_error(data):
    X, y = data
    dummies = np.eye(3)[np.arange(60) % 3]
    full, reduced = (
        jaxreg.summary(jaxreg.fit(Z, y), Z, y)
        for Z in (np.c_[X, dummies], np.c_[X, dummies[:, 1:]])
    )
    assert_array_equal(np.isnan(full.standard_error), [1, 0, 0, 0, 0, 0, 1, 1, 1])
    assert_allclose(full.standard_error[1:6], reduced.standard_error[1:6])


def test_the_summary_refuses_what_it_is_not_valid_for(data):
    X, y = data
    halves = np.full(60, 0.5)
    for model, options, message in [
        (jaxreg.fit(X, y, penalty=L2(), alpha=1e-9), {}, "not valid for a penalized fit"),
        (jaxreg.fit(X, y, penalty=NonNegative()), {}, "not the OLS fit"),
        (jaxreg.fit(X, y, sample_weight=np.arange(60)), {}, "not the OLS fit"),
        (jaxreg.fit(X, y), {"sample_weight": halves}, "precisions"),
        (jaxreg.fit(X, y), {"errors": "robust"}, "HC3"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxreg.summary(model, X, y, **options)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names(data, library):
    X, y = data
    frame = library.DataFrame(dict(zip(NAMES, X.T, strict=True)))
    model = jaxreg.fit(frame, y)
    assert_allclose(model.predict(frame), jaxreg.fit(X, y).predict(X))
    for text in (str(model), str(jaxreg.summary(model, frame, y))):
        labels = [line.split("  ")[0] for line in text.splitlines()[3:9]]
        assert labels == ["intercept", "price in $ or $", "_hidden", "1e3", r"'a\nb'", "größe"]
    with pytest.raises(ValueError, match="Column 0 of X is 'größe'"):
        model.predict(frame[NAMES[::-1]])


def test_results_print_briefly_whatever_their_size():
    X, y = problem(40, 5000)
    found = jaxreg.cross_validate(X, y, penalty=L1(), alphas=[1, 0.3, 0.1, 0.01, 0])
    many = jaxreg.fit(X, X[:, :50], penalty=L2(), alpha=1)
    for result in (found, found.best, many, jaxreg.path(X, y, penalty=L1())):
        lines = repr(result).splitlines()
        assert 4 <= len(lines) <= 25
        assert max(map(len, lines)) <= 100
    assert f"{found.best.coef[0]:.4g}" in repr(found.best)
    assert "Fit(coef=" in repr(jax.eval_shape(lambda y: jaxreg.fit(X[:, :2], y), y))


@pytest.fixture
def ax():
    plt.switch_backend("agg")
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def test_the_path_plot_names_its_curves_literally(data, ax):
    names = [r"$\oops$", *NAMES[1:]]
    path = jaxreg.path(
        pd.DataFrame(data[0], columns=names), data[1], penalty=L1(), alphas=[0.1, 0, 1]
    )
    assert plot.path(path, ax=ax) is ax
    drawn = {text.get_text(): line for text, line in zip(ax.texts, ax.lines[1:], strict=True)}
    for name, coef in zip(names, path.coef.T, strict=True):
        assert_array_equal(drawn[name].get_xydata(), np.c_[path.alpha, coef][[2, 0, 1]])


def test_the_path_plot_stays_legible_with_thousands_of_features(ax):
    plot.path(jaxreg.path(*problem(30, 5000), penalty=L2(), alphas=10), ax=ax)
    heights = np.sort([text.xyann[1] for text in ax.texts])
    assert len(heights) == 10
    assert np.diff(heights).min() > 0.04
    assert len(ax.collections[0].get_segments()) == 4990


def test_the_cross_validation_plot_marks_both_alphas(ax):
    found = jaxreg.cross_validate(*problem(60, 10, noise=2), penalty=L1())
    assert plot.cross_validation(found, ax=ax) is ax
    assert_allclose(ax.lines[0].get_ydata().astype(float), found.errors.mean(axis=0))
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [found.best_alpha, found.alpha_1se]


def test_fitted_lines_and_residuals(data, ax):
    X, y = data
    model = jaxreg.fit(X, y[:, None])
    assert plot.fit({r"_$\oops$": model}, X, y, feature=1, ax=ax) is ax
    assert_allclose(np.polyfit(*ax.lines[0].get_xydata().T, 1)[0], model.coef[0, 1])
    assert plot.residuals(model, X, y, ax=ax) is ax
    assert_allclose(ax.collections[-1].get_offsets().sum(axis=1), y)


def test_plots_refuse_a_reordered_frame(data, ax):
    frame = pd.DataFrame(data[0], columns=NAMES)
    path = jaxreg.path(frame, data[1], penalty=L1(), alphas=3)
    with pytest.raises(ValueError, match="same order"):
        plot.fit(path[-1], frame[NAMES[::-1]], data[1], ax=ax)
    with pytest.raises(ValueError, match="same order"):
        plot.path(path, frame[NAMES[::-1]], ax=ax)


def test_residuals_of_a_class_are_about_its_indicator(data, ax):
    X, labels = data[0], np.digitize(data[1], [-1, 1])
    model = jaxreg.fit(X, labels, loss=jaxreg.losses.multinomial, penalty=L2(), alpha=0.1)
    points = plot.residuals(model, X, labels, target=2, ax=ax).collections[0].get_offsets()
    assert_allclose(points.sum(axis=1), labels == 2, atol=1e-12)
