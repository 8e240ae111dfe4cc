"""AIC and BIC along a least-squares path."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxreg import inputs, tables
from jaxreg.arrays import Array
from jaxreg.linear.problem import Problem
from jaxreg.linear.request import Request, read_path_alphas, read_request, require_options
from jaxreg.penalties import Penalty
from jaxreg.proximal import Sum
from jaxreg.result import Fit
from jaxreg.solvers.orthogonal import compress, ridge_directions


@dataclass(frozen=True)
class Criteria:
    """What `information_criteria` returns. Arrays are over the alphas, and lower is better."""

    path: Fit
    degrees_of_freedom: Array  # with the intercept's
    aic: Array
    bic: Array

    @property
    def best_aic(self) -> Fit:
        return self.path[np.argmin(self.aic)]

    @property
    def best_bic(self) -> Fit:
        return self.path[np.argmin(self.bic)]

    def __repr__(self) -> str:
        rows = np.array([np.argmin(self.aic), np.argmin(self.bic)])
        columns = {"alpha": self.path.alpha[rows], "df": self.degrees_of_freedom[rows]}
        scores = {"AIC": self.aic[rows], "BIC": self.bic[rows]}
        return tables.table({"choice": ["best_aic", "best_bic"]} | columns | scores)


def information_criteria(
    X: Any,
    y: Any = None,
    *,
    penalty: Penalty,
    alphas: Any = 100,
    noise_variance: Any = None,
    **options: Any,
) -> Criteria:
    """`-2 log-likelihood` under Gaussian noise, plus 2 (AIC) or `log(rows)` (BIC) per df.

    The degrees of freedom are the trace of the hat matrix on the support, which for the lasso is
    the number of non-zeros (Zou, Hastie and Tibshirani, 2007). `noise_variance` is by default that
    of OLS. Weights count rows. `options` are those of `fit`. It does not run under a trace.
    """
    require_options(options)
    alphas = read_path_alphas(alphas, penalty)

    with read_request(X, y, penalty=penalty, **options) as request:
        problem = request.problem
        if not problem.is_plain or problem.relax is not None or problem.y.shape[1] > 1:
            raise ValueError(
                "AIC and BIC need squared error, L1 and L2 terms, one target and no relax. "
                "Use cross_validate instead."
            )
        weights = options.get("sample_weight")
        rows = (
            len(problem.X)
            if weights is None
            else inputs.read_numbers("sample_weight", weights).sum()
        )
        path = request.fit(alphas)
        if noise_variance is None:
            noise_variance = _ols_variance(request, rows)
        noise_variance = inputs.read_numbers("noise_variance", noise_variance)
        if not noise_variance > 0:
            raise ValueError(f"The noise variance is {noise_variance}. Pass noise_variance > 0.")
        squares = rows * _mean_squared_error(problem, path)
        freedom = _degrees_of_freedom(problem, path) + problem.fit_intercept
    deviance = rows * np.log(2 * np.pi * noise_variance) + squares / noise_variance
    return Criteria(path, freedom, deviance + 2 * freedom, deviance + np.log(rows) * freedom)


def _mean_squared_error(problem: Problem, path: Fit) -> Array:
    form = problem.by_columns()[0] if problem.is_dense else problem.least_squares.quadratic
    return form.evaluate(path.coef.reshape(len(path), -1))[1] ** 2


def _ols_variance(request: Request, rows: float) -> Array:
    problem = replace(request.problem, penalty=Sum())
    ols: Any = replace(request, problem=problem, solver=None).fit(np.zeros(1))
    spare = 0 if ols.rank is None else rows - ols.rank[0] - problem.fit_intercept
    if spare <= 0:
        raise ValueError(
            "OLS fits these rows exactly or has no known rank, so the noise cannot be estimated. "
            "Pass noise_variance=, or use cross_validate."
        )
    return rows * _mean_squared_error(problem, ols)[0] / spare


def _degrees_of_freedom(problem: Problem, path: Fit) -> Array:
    coef = np.asarray(path.coef).reshape(len(path), -1)
    free = problem.strengths.is_free(coef)
    if problem.strengths.l2 is None:
        return np.sum(free & (coef != 0), axis=1, dtype=float)
    columns, x_mean, _ = problem.by_columns()
    columns, ridge = compress(columns), problem.strengths_given(columns.scale).l2

    @functools.lru_cache(maxsize=1)  # neighbouring alphas mostly share a support
    def roughness_on(support: tuple[int, ...]) -> Array:
        if not support:
            return np.zeros(0)
        chosen = np.array(support)
        found = ridge_directions(
            compress(columns.restricted_to(chosen)), x_mean[chosen], ridge[chosen]
        )
        return found.roughness[np.vecdot(found.fitted, found.fitted) > 0.5]

    return np.array(
        [
            np.sum(1 / (1 + alpha * roughness_on(tuple(np.flatnonzero(mask)))))
            for alpha, mask in zip(path.alpha, free, strict=True)
        ]
    )
