"""Held-out predictions, and their errors."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxreg.arrays import Array, for_each, kernel, namespace, positive_or, tracing
from jaxreg.design import MeanLoss
from jaxreg.linear.problem import Estimate, Problem
from jaxreg.selection.metrics import Metric
from jaxreg.selection.saturation import compute_saturated_losses
from jaxreg.threads import require_jax_threads


def predict(problem: Problem, rows: Array, path: Estimate) -> Array:
    """(alphas, targets, rows), in the problem's own coordinates."""
    coef = path.coef.reshape(-1, path.coef.shape[-1])
    products = coef @ problem.X[rows].T if problem.has_rows else (problem.X @ coef.T)[rows].T
    prediction = products.reshape(*path.intercept.shape, -1)
    prediction += path.intercept[..., None]
    return prediction if problem.offset is None else prediction + problem.offset[rows].T


def average_rows(values: Array, weights: Array) -> Array:
    """Return the weighted mean over the last axis, or NaN if all the weights are 0.

    That axis has length 1 if a metric gave one value for all the rows.
    """
    xp, total = namespace(values, weights), weights.sum()
    if values.shape[-1] == 1:
        return xp.where(total > 0, values[..., 0], xp.nan)
    values = xp.where(weights > 0, values, 0) if tracing() or not weights.all() else values
    return xp.where(total > 0, values @ (weights / positive_or(total, 1)), xp.nan)


@dataclass(frozen=True)
class Scorer:
    problem: Problem
    y: Array  # as the user gave it, but with two axes
    sample_weight: Array | None  # as the user gave it
    metric: Metric | None
    per_target: bool

    def compute_errors(self, rows: Any, prediction: Array) -> Array:
        """Return (alphas, rows), with an axis over the targets in between if `per_target`.

        The last axis has length 1 if the metric returns one value for all the rows.
        """
        if self.metric is None:
            values = self._losses(rows, prediction)
            return values if self.per_target else _sum_over_targets(values)
        if self.per_target:
            indices = range(prediction.shape[1])
            return namespace(prediction).stack(
                [self._apply(self.metric, rows, prediction, target) for target in indices], axis=1
            )
        targets = 0 if self.problem.flat_target else np.s_[:]
        return self._apply(self.metric, rows, prediction, targets)

    def compute_baselines(self) -> Array | None:
        """Return each row's least possible error, shaped as the errors at one alpha.

        None stands for 0, which is exact for squared error and is assumed for a metric.
        """
        if self.metric is not None or self.problem.loss is None:
            return None
        values = compute_saturated_losses(self.problem.loss, self.problem.y).T[None]
        values = namespace(values).nan_to_num(values, posinf=0, neginf=0)
        return values if self.per_target else _sum_over_targets(values)

    def in_users_units(self, rows: Any, prediction: Array) -> Array:
        """(alphas, rows, targets). Squared error is solved with the offset taken from y."""
        is_shifted = self.problem.has_offset or self.problem.y_origin is not None
        if self.problem.loss is None and is_shifted:
            return prediction.mT + (self.y[rows] - self.problem.y[rows])
        return prediction.mT

    def _losses(self, rows: Any, prediction: Array) -> Array:
        """(alphas, targets or 1, rows)."""
        if self.problem.loss is None:
            values = prediction - self.problem.y[rows].T
            values *= values
            values *= 0.5
            return values
        rows = namespace(prediction).arange(len(self.y))[rows]
        values = _losses_at(self.problem.loss, self.problem.y, rows, prediction)
        if self.per_target and values.shape != prediction.shape:
            raise ValueError("The loss has one value for all targets. Drop alpha_per_target.")
        return values

    def _apply(self, metric: Metric, rows: Any, prediction: Array, targets: Any) -> Array:
        """The metric as (alphas, rows), or as (alphas, 1) if it returns one number."""
        has_labels = self.y.shape[1] < prediction.shape[1]
        xp, y = namespace(prediction), self.y[rows][:, 0 if has_labels else targets]
        prediction = self.in_users_units(rows, prediction)[..., targets]
        function, weighted = metric.function, self.sample_weight is None
        if self.sample_weight is not None and metric.accepts_weights:
            function = functools.partial(function, sample_weight=self.sample_weight[rows])
            weighted = True
        _require_threads_if_jax(lambda: function(prediction[0], y))
        values = for_each(lambda one: xp.asarray(function(one, y), prediction.dtype), prediction)
        if values.shape[1:] in ((len(y),), y.shape):
            return values.reshape(len(prediction), len(y), -1).sum(axis=2)
        if values.ndim > 1:
            raise ValueError(
                f"metric returned shape {values.shape[1:]}. Return one number, or one per row."
            )
        if not weighted:
            raise ValueError(
                "metric returns one number, so sample_weight cannot be applied to it. Give it a "
                "sample_weight argument, or return one value per row."
            )
        return values[:, None]


def _require_threads_if_jax(function: Callable[[], Any]) -> None:
    """Apply `require_jax_threads`, unless a trace of `function` has no JAX operation."""
    try:
        require_jax_threads()
    except RuntimeError as error:
        try:
            jaxpr = jax.make_jaxpr(function)()
        except jax.errors.JAXTypeError:  # it converts the result of a JAX operation
            raise error from None
        if jaxpr.eqns:
            raise


@kernel
def _losses_at(loss: MeanLoss, y: Array, rows: Array, predictions: Array) -> Array:
    """The loss sees every row, since it may read arrays of its own with an entry for each."""

    def at_alpha(prediction: Array) -> Array:
        return loss.values(jax.numpy.zeros_like(y).at[rows].set(prediction.T), y)[rows].T

    return jax.lax.map(at_alpha, predictions)


def _sum_over_targets(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)
