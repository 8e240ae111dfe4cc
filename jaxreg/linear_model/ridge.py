"""Ridge regression. As in scikit-learn, alpha weighs the penalty against the *sum* of squares."""

from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np

import jaxreg
from jaxreg import frames, inputs
from jaxreg.arrays import Array
from jaxreg.linear_model.base import (
    Data,
    PenalizedLeastSquares,
    choose_by_errors,
    chosen_model,
    constrained,
    estimator,
    is_streamed,
    steps_for,
)
from jaxreg.linear_model.routing import RoutingMixin
from jaxreg.linear_model.scoring import Scoring
from jaxreg.penalties import L2
from jaxreg.result import Fit
from jaxreg.selection.cross_validation import validate
from jaxreg.selection.result import CrossValidation, choose_alphas, warn_about_choice

_TARGETS_AT_ONCE = 64
_SHARED_WITH_RIDGE = "fit_intercept", "standardize", "penalty_weights"


@estimator
class Ridge(PenalizedLeastSquares):
    """Minimizes `|y - X w - b|**2 + alpha * sum(penalty_weights * w**2)`.

    `alpha` may hold one value per target. `standardize` is as in `jaxreg.fit`. `copy_X`, `tol`,
    `solver` and `random_state` are accepted and have no effect.
    """

    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None
    standardize: bool = False
    penalty_weights: Any = None

    def _solve(self, data: Data) -> Fit:
        targets = self._target_names or range(data.y[0].size)
        alphas = inputs.read_numbers("alpha", frames.align("alpha", self.alpha, (targets,))).ravel()
        inputs.require_non_negative("alpha", alphas)
        alphas = alphas / data.total_weight
        options: dict[str, Any] = self._options(data) | {
            "penalty": constrained(L2(self.penalty_weights), self.positive),
            "max_steps": steps_for(self.max_iter),
        }
        if len(alphas) == 1:
            model = jaxreg.fit(data.X, data.y, alpha=alphas[0], **options)
        else:
            model = _fit_each_at_its_alpha(data, alphas, options)
        self.solver_ = model.solver
        self.n_iter_ = np.full(data.y.shape[1:] or 1, max(model.steps, 1))
        return model


@estimator
class RidgeCV(PenalizedLeastSquares, RoutingMixin):
    """`Ridge` at the best of `alphas`: by exact leave-one-out, or by the folds that `cv` names.

    `rule="1se"` takes the largest alpha within one standard error of the best. `progress` shows a
    bar over the folds. `gcv_mode` is accepted and has no effect.
    """

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    standardize: bool = False
    penalty_weights: Any = None
    rule: str = "min"
    progress: bool = False

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Choose alpha and fit. `groups` goes to the splitter, and `params` are routed."""
        return self._run(self._solve, X, y, sample_weight, groups=groups, **params)

    def _solve(self, data: Data) -> Fit:
        if self.store_cv_results and self.cv is not None:
            raise ValueError("store_cv_results=True needs leave-one-out. Pass cv=None.")
        alphas = inputs.read_alphas(np.atleast_1d(self.alphas))
        squared = self.scoring is None and self.cv is None
        result = self._cross_validate(data, alphas, squared)
        warn_about_choice(result, data.total_weight)
        model = chosen_model(result, self.rule)
        chosen = np.argmax(result.alphas == model.alpha[..., None], axis=-1)
        if self.rule == "min" and not squared:  # of equal scores, scikit-learn takes the first
            chosen = np.nanargmin(result.mean_error, axis=0)
            model = result.path.per_target(chosen) if chosen.ndim else result.path[chosen]
        self.alpha_ = alphas[chosen]
        self.best_score_ = -np.take_along_axis(result.mean_error, chosen[None], 0)[0]
        if squared:  # scikit-learn averages weighted squares over all rows and targets
            self.best_score_ *= 2 * data.total_weight * chosen.size / data.y.size
        if self.alpha_per_target and self.cv is None:
            self.best_score_ = self.best_score_.reshape(data.y.shape[1:])
        if self.store_cv_results:
            self.cv_results_ = _by_row(data, result.predictions, squared)
        return model

    def _cross_validate(self, data: Data, alphas: Array, squared: bool) -> CrossValidation:
        """Return the result for `alphas / data.total_weight`, with negated scores as errors."""
        routed, is_pooled = self._route_metadata(data), self.cv is None
        if is_pooled and routed.split.get("groups") is not None:
            raise ValueError("groups needs a splitter. Pass cv=GroupKFold(), from scikit-learn.")
        scoring = Scoring.read(self.scoring, routed.score, data, is_pooled)
        per_target = self.alpha_per_target and data.y[0].size > 1
        penalty, mean_alphas = L2(self.penalty_weights), alphas / data.total_weight
        options = self._options(data)

        if scoring.needs_estimator and not (is_pooled or per_target or is_streamed(data.X)):
            shared = {name: getattr(self, name) for name in _SHARED_WITH_RIDGE}
            candidates = [Ridge(alpha, **shared) for alpha in alphas]
            errors = [
                scoring.score_fold(candidates, data, *fold) for fold in self._split_rows(data)
            ]
            path = jaxreg.path(data.X, data.y, penalty=penalty, alphas=mean_alphas, **options)
            return choose_alphas(mean_alphas, np.array(errors), path.converged, path)

        result = validate(
            data.X,
            data.y,
            penalty,
            mean_alphas,
            folds="loo" if is_pooled else self._split_rows(data),
            metric=None if squared else scoring.compute_error,
            alpha_per_target=per_target,
            alpha_on_sum=True,
            whole_path=not squared,
            progress=self.progress,
            **options,
        )
        # R2 is undefined on one row, so it is always pooled.
        if is_pooled or per_target or result.predictions is None or self.scoring in (None, "r2"):
            return result
        return choose_by_errors(result, scoring.score_rows(data, result.predictions))


def _by_row(data: Data, predictions: Array, squared: bool) -> Array:
    """Weighted squared errors or predictions, with alphas last. Rows of weight 0 get 0."""
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    values = np.zeros((len(predictions), *data.y.shape))
    values[:, weights > 0] = (predictions - data.y[weights > 0]) ** 2 if squared else predictions
    values = np.moveaxis(values, 0, -1)
    return (values.T * weights).T if squared else values


def _fit_each_at_its_alpha(data: Data, alphas: Array, options: dict[str, Any]) -> Fit:
    if data.y.shape[1:] != alphas.shape:
        raise ValueError(
            f"alpha has {len(alphas)} values for {data.y[0].size} targets. Pass one, or one each."
        )
    parts = []
    for start in range(0, len(alphas), _TARGETS_AT_ONCE):
        some = slice(start, start + _TARGETS_AT_ONCE)
        path = jaxreg.path(data.X, data.y[:, some], alphas=alphas[some], **options)
        parts.append(path.per_target(np.arange(len(path))))
    coef, intercept = zip(*((part.coef, part.intercept) for part in parts), strict=True)
    return replace(parts[0], coef=np.concatenate(coef), intercept=np.concatenate(intercept))
