"""A checked linear-model problem, short of its alphas."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.arrays import Array, epsilon, namespace, pytree, spare_rows, static, tracing
from jaxreg.design import (
    Blocks,
    Columns,
    Gram,
    Matrix,
    MeanLoss,
    Moments,
    Products,
    Sparse,
    Streamed,
    moments_of,
)
from jaxreg.design.roots import build_columns, compute_root
from jaxreg.families import Family
from jaxreg.optimality.duality_gap import Gap, compute_gap
from jaxreg.placement import Placement
from jaxreg.proximal import Strengths, Sum
from jaxreg.solvers.orthogonal import compute_rank_cutoff
from jaxreg.status import Status


class Estimate(NamedTuple):
    coef: Array  # (alphas, targets, features)
    intercept: Array  # (alphas, targets)
    steps: Array  # (alphas,)
    residual: Array  # (alphas,)
    rank: Array | None = None  # (alphas,)
    # From a solver to the certificate:
    gap: Any = None  # a `Gap`, or None if `residual` is final
    null_level: Array | None = None  # (alphas, targets): the best constant, unless least squares
    # From the certificate:
    cause: Array = None  # (alphas,): the `Cause` of a failure
    separating: Array | None = None  # (alphas, features): those that separate the rows

    @property
    def status(self) -> Status:
        return Status(self.residual, self.steps, self.cause, self.separating)


class Start(NamedTuple):
    coef: Array  # (targets, features)
    intercept: Array  # (targets,), or None


class LeastSquares(NamedTuple):
    """A problem's squared error once the intercept is eliminated."""

    quadratic: Any  # `Gram`, `Columns` or `Products`
    x_mean: Array
    y_mean: Array


@pytree
class Problem:
    """For squared error, `loss` and `offset` are None and y has the offset subtracted."""

    X: Array  # (rows, features): an array or a `Matrix`
    y: Array  # (rows, targets)
    weights: Array | None  # (rows,), summing to 1
    offset: Array | None  # (rows, 1 or targets)
    loss: MeanLoss | None
    penalty: Sum
    x_origin: Array | None  # taken from X before it was rounded to float32
    y_origin: Array | None
    relax: Array  # None if there is no refit
    fit_intercept: bool = static()
    standardize: bool = static()
    flat_target: bool = static()  # whether the user's y is 1-D
    has_offset: bool = static()
    joins_targets: bool = static()  # whether they must be solved together
    family: Family = static()
    placement: Placement = static()
    moments: Moments | None = None  # of tall data, if they are known already
    blocks: Blocks | None = None  # of the folds, if X was read in one pass
    input_eps: Array = None  # (features,): of the user's X, if that is above the dtype's

    @property
    def strengths(self) -> Strengths:
        return self.penalty.strengths

    @property
    def is_plain(self) -> bool:
        """Whether it is least squares with no more than L1 and L2 terms and bounds."""
        return self.loss is None and self.penalty.plain

    @property
    def is_direct(self) -> bool:
        """Whether it is OLS or ridge."""
        return self.is_plain and self.strengths.l1 is None and not self.strengths.bounded

    @property
    def is_lasso_like(self) -> bool:
        """Whether it is the lasso or the elastic net."""
        return self.is_plain and self.strengths.l1 is not None

    @property
    def is_dense(self) -> bool:
        return not isinstance(self.X, Matrix)

    @property
    def has_gram(self) -> bool:
        """Whether least squares goes by the Gram matrix of the features."""
        return self.X.shape[0] > self.X.shape[1] if self.is_dense else self.X.affords_gram

    @property
    def has_rows(self) -> bool:
        """Whether X can be factorized without densifying it, or gathering it from devices."""
        return self.is_dense and not (self.placement.spread and self.has_gram)

    @cached_property
    def least_squares(self) -> LeastSquares:
        """In the form of the smaller side."""
        if not self.has_gram:
            form: Any = Columns if self.is_dense else Products
            weights = self.weights if self.is_dense else self.row_weights
            return LeastSquares(*form.of(self.X, self.y, weights, self.fit_intercept))
        moments = self.measured_moments
        x_mean, y_mean = moments.x_mean * self.fit_intercept, moments.y_mean * self.fit_intercept
        return LeastSquares(Gram.of(moments, self.fit_intercept), x_mean, y_mean)

    @cached_property
    def measured_moments(self) -> Moments:
        measure = moments_of if self.is_dense else type(self.X).moments
        return self.moments or measure(self.X, self.y, self.weights)

    def by_columns(self) -> tuple[Columns, Array, Array]:
        """Least squares in a form that has all the digits of the rows, and the means."""
        if self.has_rows:
            return Columns.of(self.X, self.y, self.weights, self.fit_intercept)
        if not self.has_gram:
            raise ValueError(
                "For sparse X, this needs more rows than features, and at most 4,096 features."
            )
        moments = self.measured_moments
        if moments.root is None and not isinstance(self.X, Streamed):
            moments = moments._replace(root=compute_root(moments, self.X, self.y, self.row_weights))
        return build_columns(moments, self.fit_intercept), *self.least_squares[1:]

    def with_few_rows(self, columns: Columns | None = None) -> "Problem":
        """The same least squares, centred, in the rows of `columns` or else of the Gram matrix."""
        columns = columns or self.least_squares.quadratic.as_columns()
        X, y = (part * len(columns.X) ** 0.5 for part in (columns.X, columns.y.T))
        return replace(self, X=X, y=y, weights=None, fit_intercept=False, moments=None, blocks=None)

    def take_features(self, features: Array) -> "Problem":
        """On the host, for dense or sparse X and a `sparse` penalty."""
        X = self.X[:, features] if self.is_dense else self.X.take(features).padded()
        origin = None if self.x_origin is None else self.x_origin[features]
        penalty = self.penalty.map(lambda array: array[..., features])
        unused: Any = dict.fromkeys(["moments", "blocks", "input_eps"])
        return replace(self, X=X, penalty=penalty, x_origin=origin, **unused)

    @property
    def data_origin(self) -> Array:
        """`x_origin`, times the share of the dtype's rounding error that float64 data carries."""
        zeros = namespace(self.y).zeros(self.X.shape[1], self.y.dtype)
        return zeros if self.x_origin is None else self.x_origin * (2.0**-52 / epsilon(zeros))

    @property
    def input_errors(self) -> Array:
        """For least squares: a bound on the rounding error that each column came with.

        The cap keeps a column from counting as constant, however few digits of it vary.
        """
        quadratic, x_mean, _ = self.least_squares
        xp, mean = namespace(x_mean), x_mean + (0 if self.x_origin is None else self.x_origin)
        errors = 2 * self.input_eps * xp.hypot(quadratic.spread, mean)
        return xp.minimum(errors, quadratic.spread / 4)

    @property
    def relative_input_error(self) -> Array:
        """The largest of `input_errors`, as a share of its column's spread."""
        if self.input_eps is None:
            return 0.0
        return (self.input_errors / self.least_squares.quadratic.scale).max()

    @property
    def rounding_centre(self) -> Array:
        """For least squares: the means at which the columns would have their rounding errors."""
        centre = self.least_squares.x_mean + self.data_origin
        if self.input_eps is None:
            return centre
        return namespace(centre).hypot(centre, self.input_errors / compute_rank_cutoff(centre))

    @property
    def column_errors(self) -> Array:
        """For least squares: `input_errors`, with the rounding errors of the working dtype."""
        spread = self.least_squares.quadratic.spread
        return compute_rank_cutoff(spread) * namespace(spread).hypot(spread, self.rounding_centre)

    def padded(self) -> "Problem":
        """With the first row repeated at no weight, up to one of a few row counts.

        Sparse X is padded with stored zeros.
        """
        if isinstance(self.X, Sparse) and not tracing():
            return replace(self, X=self.X.padded(max_share=1 / 8))
        if not (
            self.is_dense and (self.loss is None or self.loss.any_rows) and self.placement.on_host
        ):
            return self
        spare, X, y, offset = spare_rows(self.X), self.X, self.y, self.offset
        if spare:
            X, y, offset = jax.tree.map(
                lambda a: np.concatenate([a, a[[0] * spare]]), (X, y, offset)
            )
        weights = np.append(self.row_weights, np.zeros(spare, y.dtype))
        return replace(self, X=X, y=y, offset=offset, weights=weights)

    @property
    def row_weights(self) -> Array:
        rows = len(self.X)
        return (
            namespace(self.y).full(rows, 1 / rows, self.y.dtype)
            if self.weights is None
            else self.weights
        )

    @property
    def centred_rows(self) -> Array | None:
        """The unit vector over the rows that centring takes out of X, if any."""
        return self.row_weights**0.5 if self.fit_intercept and not self.has_gram else None

    def penalty_given(self, scale: Array) -> Sum:
        """The penalty on coefficients in the user's units, given the columns' scale."""
        return self.penalty.standardized(scale) if self.standardize else self.penalty

    def strengths_given(self, scale: Array) -> Strengths:
        return self.strengths.standardized(scale) if self.standardize else self.strengths

    def compute_gap(self, residual: Array, coef: Array, alphas: Array, tol: Array) -> Gap:
        """For least squares, given the first-order residuals of a path."""
        quadratic = self.least_squares.quadratic
        penalty, magnitude = self.penalty_given(quadratic.scale), quadratic.power**0.5
        return compute_gap(residual, coef, alphas, penalty, quadratic.spread, magnitude, tol)

    def intercept_shift(self, coef: Array) -> Array:
        """The intercept for the user's X and y, less the intercept for this problem's."""
        shift = 0 if self.y_origin is None else self.y_origin
        return shift if self.x_origin is None else shift - coef @ self.x_origin
