"""Ordinary least squares."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import sklearn.linear_model
from sklearn.utils.validation import check_is_fitted

import jaxreg
from jaxreg.arrays import Array
from jaxreg.design import Gram
from jaxreg.linear.problem import Problem
from jaxreg.linear.request import read_request
from jaxreg.linear_model.base import Data, Regressor, estimator, make_fit
from jaxreg.penalties import NonNegative
from jaxreg.result import Fit


@sklearn.linear_model.LinearRegression.register  # RANSACRegressor checks `isinstance`
@estimator
class LinearRegression(Regressor):
    """Minimizes `|y - X w - b|**2`. Dependent columns get the solution of least norm.

    `copy_X`, `tol` and `n_jobs` are accepted and have no effect.
    """

    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = False

    def summary(self, X: Any, y: Any, **options: Any) -> jaxreg.Summary:
        """`jaxreg.summary`, given the data that was passed to `fit`."""
        check_is_fitted(self)
        self._read_features(X, reset=False)
        model = make_fit(self.coef_, self.intercept_, self.fit_intercept)
        return jaxreg.summary(model, X, y, **options)

    def _solve(self, data: Data) -> Fit:
        for stale in ("rank_", "singular_"):  # not every solver finds them
            self.__dict__.pop(stale, None)
        with read_request(
            data.X,
            data.y,
            penalty=NonNegative() if self.positive else None,
            fit_intercept=self.fit_intercept,
            sample_weight=data.weights,
        ) as request:
            model = request.fit(np.zeros(()))
            if model.rank is not None:
                self.rank_ = int(model.rank)
                found = _singular_values(request.problem, self.rank_) * data.total_weight**0.5
                self.singular_ = np.pad(found, (0, min(data.X.shape) - len(found)))
        return model


def _singular_values(problem: Problem, rank: int) -> Array:
    """The positive ones. They come from the smaller Gram matrix if that leaves eight digits."""
    quadratic = problem.least_squares.quadratic
    gram = quadratic.gram if isinstance(quadratic, Gram) else quadratic.row_gram(quadratic.scale**0)
    squares = np.linalg.eigvalsh(gram)[::-1][:rank]
    if (squares > 1e-8 * squares[:1]).all() or not problem.is_dense:
        return np.sqrt(squares.clip(0))
    return np.linalg.svdvals(problem.by_columns()[0].X)[:rank]
