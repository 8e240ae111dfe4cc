"""The lasso and the elastic net, whose alpha is that of `jaxreg.fit`."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
import sklearn

import jaxreg
from jaxreg import penalties
from jaxreg.linear_model.base import Data, PenalizedLeastSquares, constrained, estimator, steps_for
from jaxreg.result import Fit


@estimator
class SparseRegressor(PenalizedLeastSquares):
    """The arguments that the lasso, the elastic net and their cross-validated forms share."""

    _: KW_ONLY
    fit_intercept: bool = True
    max_iter: int = 1000
    copy_X: bool = True
    tol: float = 1e-4
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"
    standardize: bool = False
    penalty_weights: Any = None
    relax: float = 0.0

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` in CSR format, of the type that scikit-learn's `sparse_interface` selects."""
        is_array = sklearn.get_config()["sparse_interface"] == "sparray"
        container = scipy.sparse.csr_array if is_array else scipy.sparse.csr_matrix
        return container(np.atleast_2d(self.coef_))

    def _penalty(self, l1_ratio: float) -> penalties.Penalty:
        return constrained(penalties.ElasticNet(l1_ratio, self.penalty_weights), self.positive)

    def _options(self, data: Data) -> dict[str, Any]:
        return super()._options(data) | {"max_steps": steps_for(self.max_iter), "relax": self.relax}

    def _keep(self, model: Fit) -> None:
        super()._keep(model)
        targets = self.coef_.shape[:-1]
        self.n_iter_ = np.full(targets, max(model.steps, 1)).tolist()
        self.dual_gap_ = np.full(targets, model.residual)[()]


@estimator
class _AtOneAlpha(SparseRegressor):
    alpha: float = 1.0
    _: KW_ONLY
    precompute: Any = False
    warm_start: bool = False

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, check_input: bool = True
    ) -> Self:
        """Fit to X (rows, features) and y (rows,) or (rows, targets). Input is always checked."""
        return super().fit(X, y, sample_weight)

    def _solve(self, data: Data) -> Fit:
        shape, init = (*data.y.shape[1:], data.X.shape[1]), None
        if self.warm_start and hasattr(self, "coef_") and self.coef_.size == np.prod(shape):
            init = self.coef_.reshape(shape)
        options: dict[str, Any] = self._options(data) | {"penalty": self._penalty(self.l1_ratio)}
        return jaxreg.fit(data.X, data.y, alpha=self.alpha, init=init, **options)


@estimator
class ElasticNet(_AtOneAlpha):
    """Minimizes `|y - X w - b|**2 / 2n + alpha * (l1_ratio |w|_1 + (1 - l1_ratio) |w|**2 / 2)`.

    `penalty_weights` scales each feature's penalty. `standardize` and `relax` are as in
    `jaxreg.fit`. `dual_gap_` holds the certificate's residual. `precompute`, `copy_X`, `tol`,
    `random_state` and `selection` are accepted and have no effect.
    """

    _: KW_ONLY
    l1_ratio: float = 0.5


@estimator
class Lasso(_AtOneAlpha):
    """Minimizes `|y - X w - b|**2 / 2n + alpha * |w|_1`. The arguments are as in `ElasticNet`."""

    l1_ratio: ClassVar[float] = 1.0
