"""The lasso and the elastic net, with alpha chosen by cross-validation."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np

from jaxreg import inputs
from jaxreg.linear.grid import Grid
from jaxreg.linear_model.base import Data, choose_by_errors, chosen_model, estimator
from jaxreg.linear_model.lasso import SparseRegressor
from jaxreg.linear_model.routing import RoutingMixin
from jaxreg.result import Fit
from jaxreg.selection.cross_validation import validate
from jaxreg.selection.result import warn_about_choice


@estimator
class _CrossValidated(SparseRegressor, RoutingMixin):
    _: KW_ONLY
    eps: float = 1e-3
    alphas: Any = 100
    precompute: Any = "auto"
    cv: Any = None
    verbose: int = 0
    n_jobs: int | None = None
    rule: str = "min"
    alpha_per_target: bool = False

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Choose alpha and fit. `groups` and routed `params` go to the splitter."""
        return self._run(self._solve, X, y, sample_weight, groups=groups, **params)

    def _solve(self, data: Data) -> Fit:
        y = data.y[:, 0] if data.y.shape[1:] == (1,) else data.y
        if isinstance(self.alphas, int | np.integer):
            alphas = Grid.read(self.alphas, self.eps)
        else:
            alphas = np.sort(inputs.read_alphas(self.alphas))[::-1]
        folds = list(self._split_rows(data._replace(y=y)))
        ratios = np.atleast_1d(self.l1_ratio).tolist()
        options: dict[str, Any] = self._options(data) | {
            "alpha_per_target": self.alpha_per_target,
            "progress": bool(self.verbose),
        }
        results = [validate(data.X, y, self._penalty(r), alphas, folds, **options) for r in ratios]
        if results[0].predictions is not None:
            results = [choose_by_errors(result, result.errors) for result in results]
        winner = np.argmin([result.mean_error.min(axis=0).sum() for result in results])
        warn_about_choice(results[winner])
        model = chosen_model(results[winner], self.rule)

        # Errors are halved squares, summed over any targets that share an alpha.
        to_mse = 2 * model.alpha.size / y[0].size
        mse = np.stack([to_mse * result.errors.swapaxes(0, 1) for result in results])
        grids = np.stack([result.alphas for result in results])
        self.mse_path_ = np.squeeze(mse)
        self.alphas_ = grids if len(ratios) > 1 and isinstance(alphas, Grid) else grids[0]
        self.alpha_ = model.alpha
        if "l1_ratio" in vars(self):
            self.l1_ratio_ = ratios[winner]
        return model


@estimator
class ElasticNetCV(_CrossValidated):
    """`ElasticNet` at the alpha, and the `l1_ratio` of a list, with the least held-out error.

    `rule="1se"` takes the largest alpha within one standard error of that. Several targets share
    one alpha unless `alpha_per_target`. `verbose` shows a progress bar. `n_jobs` has no effect.
    """

    _: KW_ONLY
    l1_ratio: Any = 0.5


@estimator
class LassoCV(_CrossValidated):
    """`Lasso` at the alpha of least held-out error. The arguments are as in `ElasticNetCV`."""

    l1_ratio: ClassVar[float] = 1.0
