"""Each peer's path for a model: NumPy in and out, with an intercept, and no early exit.

A contender is `solve(X, y, alphas, tol)`. It returns a function that yields the coefficients as
(alphas, features), so that only the library's own work is timed. Each imports its library itself,
as they live in different environments.
"""

import numpy as np
from models import GROUP_SIZE

MANY_STEPS = 1_000_000


def sklearn(model):
    from sklearn.linear_model import ElasticNet, LinearRegression, Ridge

    def solve(X, y, alphas, tol):
        if model.l1_ratio:
            (alpha,) = alphas
            estimator = ElasticNet(alpha, l1_ratio=model.l1_ratio, tol=tol, max_iter=MANY_STEPS)
        elif len(alphas) > 1:  # one SVD serves an alpha for each copy of y
            estimator, y = Ridge(len(y) * alphas, solver="svd"), np.tile(y[:, None], len(alphas))
        else:
            estimator = Ridge(len(y) * alphas[0]) if alphas[0] else LinearRegression()
        estimator.fit(X, y)
        return lambda: estimator.coef_

    return solve


def lars_path(model):
    from sklearn.linear_model import lars_path

    def solve(X, y, alphas, tol):
        kinks, _, coef = lars_path(
            *_centred(X, y, order="F" if X.shape[1] > len(X) else "C"),  # its faster layout
            Gram="auto",
            method="lasso",
            alpha_min=alphas[-1],
            max_iter=10_000,
            copy_X=False,
        )
        return lambda: np.array([np.interp(-alphas, -kinks, row) for row in coef]).T

    return solve


def lasso_path(model):
    from sklearn.linear_model import lasso_path

    def solve(X, y, alphas, tol):
        found = lasso_path(
            *_centred(X, y, order="C"),
            alphas=alphas,
            tol=tol,
            max_iter=MANY_STEPS,
            copy_X=False,
            **_offsets(X),
        )
        return lambda: found[1].T

    return solve


def celer(model):
    from celer import celer_path

    def solve(X, y, alphas, tol):
        found = celer_path(
            *_centred(X, y), "lasso", alphas=alphas, tol=tol, max_iter=1000, **_offsets(X)
        )
        return lambda: found[1].T

    return solve


def skglm(model):
    from skglm import datafits, penalties, solvers
    from skglm.utils.data import grp_converter

    def solve(X, y, alphas, tol):
        # Its tolerance is in the units of alpha.
        effort = {
            "tol": tol * alphas[0],
            "max_iter": 1000,
            "fit_intercept": model.family != "gaussian",
        }
        if model.grouped:
            indices, pointers = grp_converter(GROUP_SIZE, X.shape[1])
            weights = np.full(len(pointers) - 1, GROUP_SIZE**0.5)
            datafit, solver = datafits.QuadraticGroup(pointers, indices), solvers.GroupBCD(**effort)
            each = [penalties.WeightedGroupL2(a, weights, pointers, indices) for a in alphas]
        elif model.family == "gaussian":
            penalty = (
                penalties.L1(1.0)
                if model.l1_ratio == 1
                else penalties.L1_plus_L2(1.0, model.l1_ratio)
            )
            found = solvers.AndersonCD(**effort).path(
                *_centred(X, y), datafits.Quadratic(), penalty, alphas
            )
            return lambda: found[1].T
        else:
            datafit = datafits.Logistic() if model.family == "binomial" else datafits.Poisson()
            solver, each = solvers.ProxNewton(**effort), [penalties.L1(a) for a in alphas]

        X, centred = _centred(X, y)
        y = {"gaussian": centred, "binomial": 2 * y - 1, "poisson": y}[model.family]
        features, path = X.shape[1], [np.zeros(X.shape[1] + effort["fit_intercept"])]
        for penalty in each:
            start = path[-1].copy()
            prediction = X @ start[:features] + start[features:].sum()
            path.append(solver.solve(X, y, datafit, penalty, start, prediction)[0])
        return lambda: np.array(path)[1:, :features]

    return solve


def adelie(model):
    import adelie

    def solve(X, y, alphas, tol):
        state = adelie.grpnet(
            np.asfortranarray(X),
            getattr(adelie.glm, model.family)(y),
            groups=np.arange(0, X.shape[1], GROUP_SIZE if model.grouped else 1),
            alpha=model.l1_ratio,
            lmda_path=alphas,
            tol=tol,
            irls_tol=tol,
            max_iters=10 * MANY_STEPS,
            early_exit=False,
            progress_bar=False,
        )
        return lambda: state.betas.toarray()

    return solve


def _centred(X, y, order="F"):
    is_dense = isinstance(X, np.ndarray)
    return np.subtract(X, X.mean(axis=0), order=order) if is_dense else X, y - y.mean()


def _offsets(X):
    """How scikit-learn and celer are told to centre a sparse X."""
    if isinstance(X, np.ndarray):
        return {}
    return {"X_offset": np.ravel(X.mean(axis=0)), "X_scale": np.ones(X.shape[1])}
