"""What happens when there is no certified answer."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.arrays import Array, namespace, tracing
from jaxreg.optimality import Cause
from jaxreg.solvers.base import Stopping

_MAX_COLUMNS = 10
_ADVICE = {
    Cause.UNKNOWN: "The cause is unknown.",
    Cause.MAX_STEPS: (
        "It reached max_steps={max_steps}. Raise max_steps, or try another solver or learning rate."
    ),
    Cause.EXCESS: (
        "It stopped at a small gradient above the minimum, since the problem is ill-conditioned. "
        "Leave out solver=, so that Newton steps can finish it."
    ),
    Cause.PRECISION: (
        "The problem is too ill-conditioned for this dtype: rounding errors exceed tol. Use "
        "float64 or a larger alpha, or drop or subtract nearly dependent columns."
    ),
    Cause.KINK: (
        "The loss has a kink, where no gradient can show that a fit is optimal. Use a smooth one: "
        "losses.smoothed_quantile for absolute or pinball error, losses.huber, or losses.logistic "
        "in place of a hinge."
    ),
    Cause.DIVERGED: "The steps diverged to values that are not finite. Lower any learning rate.",
    Cause.NO_MINIMUM: (
        "The objective has no minimum: it keeps falling as the parameters grow. Check its sign, "
        "or add a penalty or bounds."
    ),
    Cause.SEPARATION: (
        "The objective has no minimum because of separation by {columns}: the loss of some rows "
        "keeps falling as those coefficients grow. Penalize them with L1 or L2, or drop them."
    ),
    Cause.NONFINITE_GRADIENT: (
        "The gradient is NaN or infinite at a finite value. Usual sources are sqrt or a norm at 0, "
        "and an undefined branch of jnp.where."
    ),
    Cause.NONFINITE_VALUE: (
        "The objective is NaN or infinite at the start. Pass starting values at which it is "
        "defined."
    ),
    Cause.NONFINITE_DATA: "The data holds NaN or infinite values. Drop or replace them.",
}


class ConvergenceWarning(UserWarning):
    """The certificate did not accept a fit."""


_category: ContextVar[type[Warning]] = ContextVar("category", default=ConvergenceWarning)


@contextlib.contextmanager
def reported_as(category: type[ConvergenceWarning]) -> Iterator[None]:
    """Within this, non-convergence is a warning of that class."""
    token = _category.set(category)
    try:
        yield
    finally:
        _category.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxreg."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Status(NamedTuple):
    """The outcome of some fits. The arrays have the same leading axes."""

    residual: Array
    steps: Array
    cause: Array
    separating: Array | None = None  # a last axis over the features: those that separate the rows


def warn_if_unconverged(
    status: Status,
    stopping: Stopping,
    solver: str,
    where: str = "",
    feature_names: tuple[str, ...] | None = None,
    diagnose: Callable[[Cause], Cause] = lambda cause: cause,
) -> None:
    """Give the cause of a failure and its remedy. Under a trace, the status is only data.

    `diagnose` may look at the data to find a more specific cause.
    """
    if tracing():
        return
    residual, steps, causes = map(np.atleast_1d, status[:3])
    failed = ~(residual <= np.asarray(stopping.tol))
    if not failed.any():
        return
    cause = Cause(causes[failed].max())
    if cause == Cause.UNKNOWN and (steps[failed] >= stopping.max_steps).any():
        cause = Cause.MAX_STEPS
    cause = diagnose(cause)
    columns = "" if status.separating is None else _list_columns(status.separating, feature_names)
    advice = _ADVICE[cause].format(max_steps=stopping.max_steps, columns=columns)
    share = f" at {failed.sum()} of {failed.size} alphas" if failed.size > 1 else ""
    warn(
        f"The {solver} solver did not converge{share}{where}: the residual is "
        f"{residual.max():.2g} and tol is {float(stopping.tol):.2g}. {advice}",
        _category.get(),
    )


def find_nonfinite_data(cause: Cause, data: Any) -> Cause:
    """`NONFINITE_DATA` if that explains a failure to evaluate the objective, or else `cause`."""
    arrays = [
        leaf for leaf in jax.tree.leaves(data) if jax.dtypes.issubdtype(leaf.dtype, np.floating)
    ]
    is_undefined = cause in (Cause.DIVERGED, Cause.NONFINITE_GRADIENT, Cause.NONFINITE_VALUE)
    if is_undefined and not all(namespace(array).isfinite(array).all() for array in arrays):
        return Cause.NONFINITE_DATA
    return cause


def _list_columns(is_listed: Array, names: tuple[str, ...] | None) -> str:
    indices = np.flatnonzero(np.atleast_2d(is_listed).any(axis=0))
    if not len(indices):
        return "the intercept (y has only one class, or no positive count)"
    shown = ", ".join(str(i) if names is None else repr(names[i]) for i in indices[:_MAX_COLUMNS])
    others = f" and {len(indices) - _MAX_COLUMNS} more" if len(indices) > _MAX_COLUMNS else ""
    return f"column{'s' * (len(indices) > 1)} {shown}{others}"
