"""The default widths of losses, which follow the scale of the residuals."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax

from jaxreg.arrays import Array, epsilon, for_each, namespace, positive_or, tracing
from jaxreg.families import REAL, family_of, treats_rows_alike
from jaxreg.linear.problem import Problem
from jaxreg.linear.solve import solve
from jaxreg.proximal import Strengths, Sum
from jaxreg.solvers.base import Stopping

_NORMAL_MAD = 0.6744897501960817  # the median absolute deviation of a standard normal variable
_PILOT_FIT_COUNT = 4


def bind_default_width(
    loss: Any, problem: Problem, reduce: Callable[..., Array] | None = None
) -> Any:
    """Return the loss with its width set, if it has one that is not.

    Each target has its own width, unless `reduce` makes one number of their scales.
    """
    is_partial = isinstance(loss, functools.partial)
    defaults = getattr(loss.func if is_partial else loss, "relative_widths", {})
    given = loss.keywords if is_partial else {}
    missing = {name: width for name, width in defaults.items() if given.get(name) is None}
    if not missing:
        return loss
    stopping = Stopping.read(None, None, problem.placement.dtype)
    scale = problem.placement.run(_estimate_scales, replace(problem, loss=None), stopping)
    scale = scale if reduce is None else reduce(scale)

    def bound(prediction: Array, target: Array) -> Array:
        return loss(prediction, target, **{name: w * scale for name, w in missing.items()})

    if treats_rows_alike(loss):
        bound.family = family_of(loss)  # type: ignore[attr-defined]
    return bound


def _estimate_scales(problem: Problem, stopping: Stopping) -> Array:
    """Return (targets,). Each has its own pilot, so that the others' outliers do not affect it."""
    y = problem.y if problem.offset is None else problem.y - problem.offset
    return for_each(lambda target: _estimate_scale(problem, target[:, None], stopping), y.T)[:, 0]


def _estimate_scale(problem: Problem, y: Array, stopping: Stopping) -> Array:
    """Return (1,): the robust scale of a pilot fit's residuals, or if X is wide, that of y.

    The pilot is a few steps of iteratively reweighted least squares, with Huber's weights.
    """
    xp, eps, weights = namespace(y), epsilon(y), problem.row_weights
    largest = compute_robust_scale(y, weights)
    if len(problem.X) <= 2 * problem.X.shape[1] or not (problem.has_gram or tracing()):
        return largest
    # A slight ridge keeps the derivatives finite if columns are dependent.
    ridge, alphas = Sum(Strengths(l2=xp.ones(problem.X.shape[1], y.dtype))), xp.full(1, eps**0.75)
    unused: Any = dict.fromkeys(["offset", "x_origin", "y_origin", "relax", "moments"])
    pilot = replace(
        problem, y=y, penalty=ridge, standardize=True, joins_targets=False, family=REAL, **unused
    )

    def reweight(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        weighted = replace(pilot, weights=state[0] / state[0].sum())
        model = solve(weighted, alphas.astype(y.dtype), None, stopping, None, is_certified=False)
        residuals = y - problem.X @ model.coef[0].T - model.intercept
        scale = xp.clip(compute_robust_scale(residuals, weights, 0), eps**0.4 * largest, largest)
        return weights / xp.maximum(abs(residuals[:, 0]) / scale, 1), scale

    state = weights, largest
    if tracing():
        return jax.lax.fori_loop(0, _PILOT_FIT_COUNT, reweight, state)[1]
    for index in range(_PILOT_FIT_COUNT):
        state = reweight(index, state)
    return state[1]


def compute_robust_scale(y: Array, weights: Array, default: float = 1) -> Array:
    """Return each column's median absolute deviation, as a normal standard deviation.

    If most values are equal, it is the mean absolute deviation, and if all are, `default`.
    """
    deviations = abs(y - _compute_median(y, weights))
    mean = positive_or(weights @ deviations, default)
    return positive_or(_compute_median(deviations, weights) / _NORMAL_MAD, mean)


def _compute_median(values: Array, weights: Array) -> Array:
    """Return each column's median, under weights that sum to 1. A tie takes the midpoint."""
    xp = namespace(values, weights)
    order = xp.argsort(values, axis=0)
    cumulative, rounding = xp.cumsum(xp.asarray(weights)[order], axis=0), epsilon(values) ** 0.75
    ends = [(cumulative < cumulative[-1] / 2 + side * rounding).sum(axis=0) for side in (-1, 1)]
    rows = xp.take_along_axis(order, xp.stack(ends), axis=0)
    return xp.take_along_axis(values, rows, axis=0).mean(axis=0)
