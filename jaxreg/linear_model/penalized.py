"""Estimators for any loss and penalty, with the objective of `jaxreg.fit`."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.optimize
import scipy.special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

import jaxreg
from jaxreg import frames, inputs, losses
from jaxreg.arrays import Array
from jaxreg.families import COUNTS, POSITIVE, family_of, inverse_link
from jaxreg.linear_model.alignment import require_aligned_rows
from jaxreg.linear_model.base import (
    AlignedScoreMixin,
    Data,
    LinearModel,
    chosen_model,
    estimator,
    gather_targets,
    make_fit,
)
from jaxreg.linear_model.parameters import ComponentMixin
from jaxreg.linear_model.routing import RoutingMixin
from jaxreg.penalties import L2, Penalty
from jaxreg.penalties.base import needs_alpha
from jaxreg.result import Fit

_NEGLIGIBLE_LOG_ODDS = np.log(np.finfo(float).eps)


@estimator
class _Penalized(LinearModel, ComponentMixin):
    loss: Any = None
    penalty: Penalty | None = None
    _: KW_ONLY
    fit_intercept: bool = True
    standardize: bool = False
    solver: Any = None
    tol: float | None = None
    max_steps: int | None = None

    def _options(self, data: Data, default_loss: losses.Loss) -> dict[str, Any]:
        names = "fit_intercept", "standardize", "solver", "tol", "max_steps"
        return {name: getattr(self, name) for name in names} | {
            "loss": self.loss or default_loss,
            "penalty": L2() if self.penalty is None else self.penalty,
            "sample_weight": data.weights,
        }

    def _solve(self, data: Data, options: dict[str, Any]) -> Fit:
        raise NotImplementedError


@estimator
class _AtOneAlpha(_Penalized):
    alpha: float = 0.01

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def _solve(self, data: Data, options: dict[str, Any]) -> Fit:
        if unused := [name for name, value in data.metadata.items() if value is not None]:
            raise ValueError(
                f"{type(self).__name__}.fit does not use {unused}. Remove them, or use the CV "
                "class if they are metadata for a splitter."
            )
        alpha = self.alpha if needs_alpha(options["penalty"]) else None
        return jaxreg.fit(data.X, data.y, alpha=alpha, **options)


@estimator
class _CrossValidated(_Penalized, RoutingMixin):
    alphas: Any = 100
    _: KW_ONLY
    cv: Any = None
    metric: Any = None
    rule: str = "min"
    progress: bool = False

    def _solve(self, data: Data, options: dict[str, Any]) -> Fit:
        is_classifier = isinstance(self, ClassifierMixin)
        labels = data.y.argmax(axis=1) if is_classifier and data.y.ndim == 2 else data.y
        result = jaxreg.cross_validate(
            data.X,
            data.y,
            alphas=self.alphas,
            folds=self._split_rows(data._replace(y=labels)),
            metric=self.metric,
            progress=self.progress,
            **options,
        )
        model = chosen_model(result, self.rule)
        self.alpha_, self.alphas_, self.errors_ = model.alpha, result.alphas, result.errors
        return model


class _Regressor(RegressorMixin, _Penalized):
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"offset": True}

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Fit to X (rows, features) and y. `groups` and routed `params` go to the splitter."""

        def solve(data: Data) -> Fit:
            options = self._options(data, losses.half_squared_error)
            model = self._solve(data, options | {"offset": self._read_offset(offset, len(data.y))})
            self.link_, self.has_offset_ = model.link, model.has_offset
            return model

        require_aligned_rows(X=X, y=y, offset=offset)
        return self._run(solve, X, y, sample_weight, groups=groups, **params)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return R2 of `predict(X, offset)`."""
        require_aligned_rows(X=X, y=y, sample_weight=sample_weight, offset=offset)
        y = frames.align_columns("y", y, self._target_names)
        return r2_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean for a built-in loss, and otherwise the linear predictor."""
        require_aligned_rows(X=X, offset=offset)
        prediction = self._linear_predictor(X)
        if offset is not None:
            rows, targets = len(prediction), prediction[0].size
            offset = inputs.read_per_row(
                "offset", self._read_offset(offset, rows), rows, targets
            ).reshape(rows, -1)
            prediction = prediction + (offset if prediction.ndim == 2 else offset[:, 0])
        elif self.has_offset_:
            raise ValueError("The model was fitted with an offset. Pass offset= for these rows.")
        return inverse_link(self.link_, prediction)

    def _read_offset(self, offset: Any, row_count: int) -> Any:
        """Broadcast a scalar, and order the columns of a frame as those of y."""
        if offset is None:
            return None
        offset = inputs.to_array(
            "offset", frames.align_columns("offset", offset, self._target_names)
        )
        return offset if offset.ndim else np.full(row_count, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = family_of(self.loss) in (COUNTS, POSITIVE)
        return tags


class _Classifier(AlignedScoreMixin, ClassifierMixin, _Penalized):
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Fit to labels of any kind. `groups` and routed `params` go to the splitter."""
        require_aligned_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        X, y = gather_targets(X, y)
        if y is not None:
            y = column_or_1d(y, warn=True)
            check_classification_targets(inputs.read_numbers("y", y) if y.dtype.kind == "f" else y)
            self.classes_, y = np.unique(y, return_inverse=True)
        return self._run(self._fit_classes, X, y, sample_weight, groups=groups, **params)

    def decision_function(self, X: Any) -> Array:
        """The linear predictor: of the second class if there are two, and otherwise of each."""
        scores = self._linear_predictor(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1]

    @available_if(
        lambda self: self.loss is None or family_of(self.loss).link in ("logit", "softmax")
    )
    def predict_proba(self, X: Any) -> Array:
        """(rows, classes). Only the logistic and multinomial losses give probabilities."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return scipy.special.expit(np.c_[-scores, scores])
        is_one_against_rest = family_of(self.loss).link == "logit"
        return inverse_link(
            "softmax", scipy.special.log_expit(scores) if is_one_against_rest else scores
        )

    def _fit_classes(self, data: Data) -> Fit:
        class_count, labels = len(self.classes_), data.y.astype(int)
        if class_count < 2:
            raise ValueError("y has only one class. Pass rows of at least two.")
        is_binary = class_count == 2 and family_of(self.loss).link != "softmax"
        options = self._options(data, losses.logistic if is_binary else losses.multinomial)
        link = family_of(options["loss"]).link
        # The optimal intercept of a class with no weight is -inf, so it is left out of the fit.
        is_fitted = np.ones(class_count, bool)
        if link in ("logit", "softmax") and self.fit_intercept:
            is_fitted = np.bincount(labels, data.weights) > 0
        if is_fitted.sum() == 1:
            if isinstance(self, _CrossValidated):
                raise ValueError(
                    "sample_weight is positive in only one class. Weight at least two."
                )
            model = make_fit(np.zeros((1, data.X.shape[1])), np.zeros(1), True, link)
            return _insert_classes(model, is_fitted)
        if not is_binary:
            y = np.eye(class_count)[labels][:, is_fitted]
            y[~y.any(axis=1), 0] = 1  # rows of zero weight must still be one-hot
            return _insert_classes(self._solve(data._replace(y=y), options), is_fitted)
        model = self._solve(data, options)
        if link == "identity":
            return replace(model, intercept=model.intercept - _boundary(self.loss, len(data.y)))
        return model

    def _keep(self, model: Fit) -> None:
        self.coef_, self.intercept_ = np.atleast_2d(model.coef), np.atleast_1d(model.intercept)
        if len(self.coef_) == 2:  # two softmax scores carry no more than their difference
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)


def _insert_classes(model: Fit, is_fitted: Array) -> Fit:
    """Add the classes where `is_fitted` is False to `model`, which has a row for each other one.

    Their score is the mean of the other scores plus log(eps). So it is finite for every X, and
    their softmax probability is at most eps.
    """
    coef = np.tile(model.coef.mean(axis=0), (len(is_fitted), 1))
    intercept = np.full(len(is_fitted), model.intercept.mean() + _NEGLIGIBLE_LOG_ODDS)
    coef[is_fitted], intercept[is_fitted] = model.coef, model.intercept
    return replace(model, coef=coef, intercept=intercept)


def _boundary(loss: losses.Loss, rows: int) -> float:
    """The score at which both classes cost the same: 0 for a margin, 1/2 for squared error."""

    def preference(score: float) -> float:
        scores = np.full(rows, score, np.float32)
        return float(np.mean(loss(scores, 0 * scores) - loss(scores, 0 * scores + 1)))

    return scipy.optimize.brentq(preference, 0, 1) if preference(0) < 0 < preference(1) else 0.0


@estimator
class PenalizedRegressor(_Regressor, _AtOneAlpha):
    """`jaxreg.fit` as an estimator. The defaults are half the squared error and `L2()`."""


@estimator
class PenalizedRegressorCV(_Regressor, _CrossValidated):
    """`PenalizedRegressor` with alpha chosen by `jaxreg.cross_validate`."""


@estimator
class PenalizedClassifier(_Classifier, _AtOneAlpha):
    """By default the logistic or multinomial loss and `L2()`.

    A loss of your own gets targets of 0 and 1: one column for two classes, and else one per class.
    """


@estimator
class PenalizedClassifierCV(_Classifier, _CrossValidated):
    """`PenalizedClassifier` with alpha chosen by `jaxreg.cross_validate`, on stratified folds."""
