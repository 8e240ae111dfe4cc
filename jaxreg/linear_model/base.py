"""What all the estimators share: scikit-learn's checks on the way in, and its attributes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, NamedTuple, Self, dataclass_transform

import numpy as np
import scipy.sparse
import sklearn.exceptions
import sklearn.linear_model
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from jaxreg import frames, inputs, status
from jaxreg.arrays import Array
from jaxreg.design import Source, is_streamed_map, read_for_products
from jaxreg.linear_model.alignment import require_aligned_rows
from jaxreg.penalties import NonNegative, Penalty
from jaxreg.result import Fit
from jaxreg.selection import CrossValidation
from jaxreg.selection.result import choose_alphas
from jaxreg.solvers.base import DEFAULT_MAX_STEPS


class ConvergenceWarning(status.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """Filters for either library's warning catch it."""


@dataclass_transform(eq_default=False)
def estimator[Estimator](cls: type[Estimator]) -> type[Estimator]:
    """Generate the constructor, which only stores the fields, and the parameter constraints.

    The constraints are those of scikit-learn's class of the same name, if there is one.
    """
    result: Any = dataclass(repr=False, eq=False)(cls)
    reference = getattr(sklearn.linear_model, cls.__name__, None)
    constraints = {field.name: ["boolean"] for field in fields(result) if field.type is bool}
    constraints |= getattr(reference, "_parameter_constraints", {})
    if "alpha" in constraints:  # jaxreg's results hold alpha as a 0-D array
        constraints["alpha"] = [*constraints["alpha"], "array-like"]
    result._parameter_constraints = constraints
    return result


class Data(NamedTuple):
    X: Array
    y: Array
    weights: Array | None
    metadata: dict[str, Any]  # the other arguments of `fit`, for the splitter and the scorer

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else self.weights.sum()


class LinearModel(BaseEstimator):
    """A subclass turns `Data` into a `Fit`. Only NumPy arrays and numbers are kept of it."""

    _column_names: tuple[str, ...] | None = None  # `feature_names_in_` omits non-string labels
    _target_names: tuple[str, ...] | None = None

    def _run(
        self, solve: Callable[[Data], Fit], X: Any, y: Any, sample_weight: Any, /, **metadata: Any
    ) -> Self:
        self._validate_params()
        if (rule := getattr(self, "rule", "min")) not in ("min", "1se"):
            raise ValueError(f'rule is {rule!r}. Choose "min" or "1se".')
        X, y = gather_targets(X, y)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        require_aligned_rows(X=X, y=y, sample_weight=sample_weight, **metadata)
        X = self._read_features(X, reset=True)
        self._target_names = frames.column_names(y)
        y = inputs.read_per_row("y", y, X.shape[0])
        if isinstance(sample_weight, Real):
            sample_weight = np.full(len(y), sample_weight)
        if sample_weight is not None:
            sample_weight = np.asarray(inputs.read_weights(sample_weight, len(y)), float)
        with status.reported_as(ConvergenceWarning):
            self._keep(solve(Data(X, np.asarray(y, float), sample_weight, metadata)))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _keep(self, model: Fit) -> None:
        self.coef_ = np.array(model.coef)
        self.intercept_ = np.array(model.intercept)[()] if model.has_intercept else 0.0

    def _read_features(self, X: Any, reset: bool) -> Any:
        """Record or check the columns of X. Its labels and float dtype are preserved."""
        if type(X) is np.ndarray:
            is_readable = X.ndim == 2 and X.dtype == float and X.size > 0
        else:
            is_readable = is_streamed(X) or scipy.sparse.issparse(X) or frames.is_frame(X)
        if not is_readable:
            dtypes = [np.float64, np.float32, np.float16]
            X = check_array(X, dtype=dtypes, ensure_all_finite=False, estimator=self)
        names = frames.column_names(X)
        if reset or names is None or names != self._column_names:
            validate_data(self, X, reset=reset, skip_check_array=True)
        if reset:
            self._column_names = names
        else:
            frames.require_same_columns(self._column_names, X, "map(str, X_train.columns)")
        if reset and isinstance(X, Source) and X.feature_names:
            self.feature_names_in_ = np.array(X.feature_names, object)
        return X

    def _linear_predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        inputs.require_single_block(X)
        require_aligned_rows(X=X)
        X = read_for_products(frames.convert_sparse_frame(self._read_features(X, reset=False)))
        return X @ self.coef_.T + self.intercept_


class AlignedScoreMixin:
    """Adds a check of the labels of y to the `score` of the next class in the MRO."""

    _target_names: tuple[str, ...] | None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R2 for a regressor, and the accuracy for a classifier."""
        require_aligned_rows(X=X, y=y, sample_weight=sample_weight)
        y = frames.align_columns("y", y, self._target_names)
        return super().score(X, y, sample_weight)  # type: ignore[misc]


class Regressor(AlignedScoreMixin, MultiOutputMixin, RegressorMixin, LinearModel):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X (rows, features) and y (rows,) or (rows, targets)."""
        return self._run(self._solve, X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """`X @ coef_.T + intercept_`."""
        return self._linear_predictor(X)

    def _solve(self, data: Data) -> Fit:
        raise NotImplementedError


class PenalizedLeastSquares(Regressor):
    """As in scikit-learn, these give a y of one column a 1-D `coef_`."""

    fit_intercept: bool
    standardize: bool

    def _options(self, data: Data) -> dict[str, Any]:
        return {
            "fit_intercept": self.fit_intercept,
            "standardize": self.standardize,
            "sample_weight": data.weights,
        }

    def _keep(self, model: Fit) -> None:
        super()._keep(model)
        if self.coef_.shape[:-1] == (1,):
            self.coef_ = self.coef_[0]


def is_streamed(X: Any) -> bool:
    return isinstance(X, Source) or is_streamed_map(X)


def gather_targets(X: Any, y: Any) -> tuple[Any, Any]:
    """Estimators look at all of y before they fit, so (X, y) blocks take a pass for it."""
    if y is not None or not _yields_blocks(X):
        return X, y
    source = Source(X)
    return source, source.targets(None)


def _yields_blocks(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return (
            bool(X) and isinstance(X[0], tuple | list) and len(X[0]) == 2 and np.ndim(X[0][0]) == 2
        )
    return isinstance(X, Iterable) and not hasattr(X, "shape")


def constrained(penalty: Penalty, positive: bool) -> Penalty:
    return penalty + NonNegative() if positive else penalty


def steps_for(max_iter: int | None) -> int | None:
    """scikit-learn's usual 1,000 sweeps stand for our own default, since a step can be smaller."""
    return None if max_iter is None or 1000 <= max_iter <= DEFAULT_MAX_STEPS else max_iter


def make_fit(coef: Array, intercept: Array, has_intercept: bool, link: str = "identity") -> Fit:
    """Return a converged `Fit` with the given parameters."""
    zero, true = np.zeros(()), np.ones((), bool)
    return Fit(coef, intercept, zero, true, zero, zero, None, "direct", has_intercept, False, link)


def choose_by_errors(result: CrossValidation, errors: Array) -> CrossValidation:
    """Choose alpha again from `errors` (folds, alphas), with equal weights on the folds.

    For a splitter that leaves one row out, `validate` pools and weights the rows. scikit-learn
    scores each fold separately.
    """
    return choose_alphas(result.alphas, errors, result.converged, result.path)


def chosen_model(result: CrossValidation, rule: str) -> Fit:
    return result.best if rule == "min" else result.best_1se
