"""A scikit-learn `scoring` argument as held-out errors, which are negated scores."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, indexable

from jaxreg import status
from jaxreg.arrays import Array
from jaxreg.linear_model.base import Data


class _Predictions(RegressorMixin, BaseEstimator):
    """An identity estimator, through which a scorer evaluates existing predictions."""

    def fit(self, X: Any, y: Any) -> Self:
        return self

    def predict(self, predictions: Array) -> Array:
        return predictions


@dataclass(frozen=True)
class Scoring:
    scorer: Callable[..., float]
    uses_fit_weights: bool  # whether the scorer gets the `sample_weight` of `fit`
    metadata: dict[str, Any]  # its other keyword arguments, for all rows
    needs_estimator: bool  # whether it may read more of a fold than the predictions

    @classmethod
    def read(cls, scoring: Any, routed: dict[str, Any] | None, data: Data, is_pooled: bool) -> Self:
        """`routed` is the scorer's metadata, or None if metadata routing does not apply to it."""
        scorer = _Predictions.score if scoring is None else get_scorer(scoring)
        metadata = dict(routed or {})
        if data.weights is None:
            uses_fit_weights = False
        elif routed is None:
            uses_fit_weights = _accepts_sample_weight(scorer, is_pooled)
            if not uses_fit_weights:
                status.warn(
                    f"scoring={scoring!r} has no sample_weight argument, so the held-out scores "
                    "are unweighted. Add that argument to weight them.",
                    UserWarning,
                )
        elif uses_fit_weights := metadata.get("sample_weight") is data.weights:
            del metadata["sample_weight"]
        is_function = callable(scoring) and not hasattr(scoring, "get_metadata_routing")
        # `validate` drops the rows of weight 0, which a scorer that ignores the weights counts.
        needs_all_rows = not (data.weights is None or uses_fit_weights or data.weights.all())
        if is_pooled and data.weights is not None:
            rows = np.flatnonzero(data.weights)
            metadata = {name: _select_rows(data, value, rows) for name, value in metadata.items()}
        return cls(
            scorer, uses_fit_weights, metadata, is_function or needs_all_rows or bool(metadata)
        )

    def compute_error(
        self, prediction: Array, target: Array, sample_weight: Array | None = None
    ) -> float:
        """A `metric` for `cross_validate`."""
        weights = {"sample_weight": sample_weight} if self.uses_fit_weights else {}
        return -self.scorer(_Predictions(), prediction, target, **weights, **self.metadata)

    def score_rows(self, data: Data, predictions: Array) -> Array:
        """Return errors (rows, alphas) of `predictions` (alphas, rows of positive weight, ...)."""
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        errors = [
            [self.compute_error(value[None], data.y[[row]], weights[[row]]) for value in values]
            for row, values in zip(np.flatnonzero(weights), predictions.swapaxes(0, 1), strict=True)
        ]
        return np.array(errors)

    def score_fold(self, estimators: list[Any], data: Data, train: Array, test: Array) -> Array:
        """Fit each estimator on the rows `train`, and return its error on the rows `test`.

        The errors are NaN if either side of the fold has no weight.
        """
        sides = (train, test) if self.uses_fit_weights else (train,)
        if data.weights is not None and not all(data.weights[rows].any() for rows in sides):
            return np.full(len(estimators), np.nan)
        metadata = self.metadata | (
            {"sample_weight": data.weights} if self.uses_fit_weights else {}
        )
        metadata = {name: _select_rows(data, values, test) for name, values in metadata.items()}
        training = [_select_rows(data, values, train) for values in (data.X, data.y, data.weights)]
        X, y = _select_rows(data, data.X, test), data.y[test]
        return -np.array([self.scorer(e.fit(*training), X, y, **metadata) for e in estimators])


def _select_rows(data: Data, values: Any, rows: Array) -> Any:
    """Index `values` by `rows` if they have an entry for each row of `data`."""
    is_per_row = np.shape(values)[:1] == data.y.shape[:1]
    return _safe_indexing(indexable(values)[0], rows) if is_per_row else values


def _accepts_sample_weight(scorer: Any, is_pooled: bool) -> bool:
    """As in scikit-learn, `**kwargs` receives the weights only in pooled leave-one-out."""
    arguments = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    is_variadic = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    return "sample_weight" in arguments or (is_pooled and is_variadic)
