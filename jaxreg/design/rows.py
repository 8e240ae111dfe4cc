"""Any loss over the rows of a design matrix: its value, derivatives and natural units."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon, positive_or, probe, pytree, static
from jaxreg.design.coupling import require_row_wise
from jaxreg.design.matrix import LazyColumns
from jaxreg.families import treats_rows_alike
from jaxreg.losses import Loss, half_squared_error
from jaxreg.optimality import Gauge
from jaxreg.optimality.expansion import Expansion
from jaxreg.traced import Traced

_LEAST_BEND = 0.01  # as a share of the secant


@pytree
class MeanLoss:
    """The weighted mean of a loss, and its gradient, in predictions of shape (rows, targets)."""

    traced: Traced | None = None  # None for half the squared error
    any_rows: bool = static(default=True)  # if so, what was traced is the loss of one row

    @classmethod
    def of(cls, loss: Loss, y: Array, flat_target: bool) -> "MeanLoss":
        if not callable(loss):
            raise TypeError(f"loss is {loss!r}. Pass a function loss(prediction, target).")
        any_rows = treats_rows_alike(loss)
        y = y[:1] if any_rows else y
        like = jax.ShapeDtypeStruct(y.shape[:1] if flat_target else y.shape, y.dtype)
        traced = Traced.for_gradients(loss, like, like)
        shapes, found = {y.shape[:1], y.shape}, traced.program.content.outvars[0].aval.shape
        if found not in shapes:
            raise ValueError(
                f"loss returned shape {found}. Return one value per row, of shape "
                f"{' or '.join(map(str, sorted(shapes)))}, and leave the mean to jaxreg."
            )
        require_row_wise(traced, y)
        return cls(traced, any_rows)

    def values(self, prediction: Array, y: Array) -> Array:
        """(rows, targets), or (rows, 1) if the loss has one value for all of them."""
        if self.traced is None:
            return half_squared_error(prediction, y)
        shape = self.traced.program.content.invars[-1].aval.shape
        traced = jax.vmap(self.traced) if self.any_rows else self.traced
        shape = (len(y), *shape) if self.any_rows else shape
        values = traced(prediction.reshape(shape), y.reshape(shape))[0]
        return values.reshape(len(y), -1).astype(y.dtype)

    def __call__(self, prediction: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        def mean(prediction: Array) -> Array:
            # A row of weight zero must not matter even if its loss overflows or is undefined.
            counts = weights[:, None] > 0
            values = self.values(jnp.where(counts, prediction, 0), y)
            return weights @ jnp.where(counts, values, 0).sum(axis=1)

        return jax.value_and_grad(mean)(prediction)

    def slopes_at_any_weight(self, prediction: Array, y: Array, weights: Array) -> Array:
        """The gradient alone, in a form whose derivative in a weight is right even at zero."""
        values = jax.lax.stop_gradient(self.values(prediction, y))
        counts = (weights[:, None] > 0) | jnp.isfinite(values)
        slopes = jax.grad(lambda at: self.values(at, y).sum())(jnp.where(counts, prediction, 0))
        return jnp.where(counts, slopes, 0) * weights[:, None]


class Rows(NamedTuple):
    """Predictions `baseline + unit * (params @ columns).T`, and their mean loss divided by `cost`.

    `columns` is (columns, rows), the faster layout. Each has about unit variance.
    """

    loss: MeanLoss
    y: Array
    weights: Array
    columns: Array
    baseline: Array
    unit: Array | float = 1.0
    cost: Array | float = 1.0

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.columns, LazyColumns)

    def predict(self, params: Array) -> Array:
        return self.baseline + self.moved_by(params)

    def moved_by(self, params: Array) -> Array:
        return (self.unit * params @ self.columns).T

    def gradient(self, slopes: Array) -> Array:
        return (self.columns @ slopes).T * (self.unit / self.cost)

    def slopes(self, prediction: Array) -> Array:
        """The gradient of the mean loss in the predictions."""
        return self.loss(prediction, self.y, self.weights)[1]

    def value_and_gradient(self, params: Array) -> tuple[Array, Array]:
        value, slopes = self.loss(self.predict(params), self.y, self.weights)
        return value / self.cost, self.gradient(slopes)

    def linearize(self, prediction: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The slopes, and the product with their Jacobian. An infinite curvature counts as 0."""
        slopes, pull_back = jax.vjp(self.slopes, prediction)

        def multiply(moves: Array) -> Array:
            products = pull_back(moves)[0]
            return jnp.where(jnp.isfinite(products), products, 0)

        return slopes, multiply

    def sum_squares(self, row_factors: Array) -> Array:
        """(targets, columns): the squared columns times `row_factors` (rows, targets)."""
        if self.is_lazy:
            return jax.lax.map(self.columns.sum_squares, row_factors.T)
        return (self.columns**2 @ row_factors).T

    def hessian(self, params: Array) -> Array:
        """(targets, columns, targets, columns). Rows where the loss is concave are left out."""
        targets = len(params)
        multiply = self.linearize(self.predict(params))[1]
        each_target = jnp.eye(targets, dtype=params.dtype)[:, None] * jnp.ones_like(self.y)
        curvature = jax.vmap(multiply)(each_target).transpose(0, 2, 1)  # (k, l, rows)
        convex = jnp.diagonal(curvature).T > 0
        curvature = jnp.where(convex[:, None] & convex, curvature, 0) * (self.unit**2 / self.cost)

        def block(row_curvature: Array) -> Array:
            if self.is_lazy:
                return self.columns.cross_product(row_curvature)
            return (self.columns * row_curvature) @ self.columns.T

        if targets == 1:
            return block(curvature[0, 0])[None, :, None]
        blocks = jax.lax.map(block, curvature.reshape(targets**2, -1))
        return blocks.reshape(targets, targets, *blocks.shape[1:]).transpose(0, 2, 1, 3)

    def hessian_root(self, params: Array) -> Array:
        """For one target: (rows, columns), whose Gram matrix is `hessian`."""
        curvature = self.linearize(self.predict(params))[1](jnp.ones_like(self.y))
        return jnp.sqrt(jnp.maximum(curvature, 0) / self.cost) * self.unit * self.columns.T

    def measure_entries(
        self, slopes: Array, multiply: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """For each prediction, times the row's weight: the squared slope, and the curvature."""
        # With equal signs, the terms of a loss that couples its targets would cancel.
        signs = jnp.sign(probe(self.y.shape, self.y.dtype)) if self.y.shape[1] > 1 else 1
        squares = slopes * (slopes / positive_or(self.weights, 1)[:, None])
        return squares, jnp.abs(multiply(signs * jnp.ones_like(slopes)))

    def compute_secant(self, prediction: Array, slope: Array) -> Array:
        """A loss that is straight here, as Huber's can be, still curves toward its target."""
        errors = jnp.where(self.weights[:, None] > 0, prediction - self.y, 0)
        return slope / positive_or(jnp.sqrt(self.weights @ errors**2), jnp.inf)

    def slope_and_curvature(self, prediction: Array) -> tuple[Array, Array]:
        """Per target: the loss's root-mean-square slope over the rows, and its mean curvature."""
        squares, curvatures = self.measure_entries(*self.linearize(prediction))
        slope = jnp.sqrt(squares.sum(axis=0))
        least = _LEAST_BEND * self.compute_secant(prediction, slope)
        return slope, jnp.maximum(curvatures.sum(axis=0), least)

    def gauge(self, params: Array) -> Gauge:
        """For the first-order test, which takes every row to have the mean curvature."""
        prediction = self.predict(params)
        slope, curvature = self.slope_and_curvature(prediction)
        root = jnp.sqrt(positive_or(curvature, self.cost / self.unit**2) / self.cost)
        misfit = slope / self.cost / root
        magnitude = misfit + root * jnp.sqrt(self.weights @ prediction**2)
        return Gauge((root * self.unit)[:, None] * jnp.ones_like(params), misfit, magnitude)

    def expand(self, params: Array, data_centre: Array) -> Expansion:
        """For the second-order test, with a `unit` and `cost` of 1.

        Each row counts by its own curvature, so an outlier on a row with none hides nothing.
        `data_centre` is what was subtracted from each column.
        """
        prediction = self.predict(params)
        value = self.loss(prediction, self.y, self.weights)[0]
        slopes, multiply = self.linearize(prediction)
        squares, curvatures = self.measure_entries(slopes, multiply)
        slope = jnp.sqrt(squares.sum(axis=0))
        curvature = jnp.maximum(curvatures.sum(axis=0), self.compute_secant(prediction, slope))
        misfits = slope / jnp.sqrt(positive_or(curvature, 1))
        fitted = jnp.linalg.vector_norm(jnp.sqrt(curvatures) * prediction, axis=0)
        # With the second term, `scale * misfit` bounds the sum of the gradient's absolute terms.
        row_factors = curvatures + squares / positive_or(misfits**2 + epsilon(slope) * fitted**2, 1)
        scale, misfit = jnp.sqrt(self.sum_squares(row_factors)), jnp.linalg.vector_norm(misfits)
        data_scale = jnp.hypot(scale, jnp.sqrt(row_factors.sum(axis=0))[:, None] * data_centre)
        # Where a few rows have all the slope, as with a rare class, the value is the lower measure.
        share = jnp.clip(jnp.sqrt(2 * abs(value)) / positive_or(misfit, jnp.inf), 0.03, 1)
        # A row of little weight can have a huge slope. Its own curvature tells what that is worth.
        own = jnp.maximum(curvatures / positive_or(self.weights, 1)[:, None], curvature)
        row_wise = jnp.sqrt(jnp.sum(squares / positive_or(own, 1)))
        share = jnp.minimum(share, positive_or(row_wise / positive_or(misfit, 1), 1))
        magnitude = misfit + jnp.linalg.vector_norm(fitted)
        return Expansion(
            value,
            self.gradient(slopes),
            lambda move: self.gradient(multiply(self.moved_by(move))),
            Gauge(scale, misfit * share, magnitude),
            data_scale / share,
        )
