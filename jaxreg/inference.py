"""Standard errors, tests and confidence intervals for OLS."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import scipy.special

from jaxreg import frames, inputs, tables
from jaxreg.arrays import Array, positive_or
from jaxreg.design import Columns
from jaxreg.linear.request import read_request
from jaxreg.result import Fit
from jaxreg.solvers.orthogonal import compress, least_norm_directions

_LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@dataclass(frozen=True)
class Summary:
    """Arrays are over `names`, the intercept first, after an axis over targets if y is 2-D.

    A coefficient that dependent columns leave undetermined has NaN for all but its estimate.
    """

    names: tuple[str, ...]
    degrees_of_freedom: float  # of the residuals
    errors: str
    level: float
    estimate: Array
    standard_error: Array
    t: Array
    p: Array  # two-sided
    lower: Array  # of the confidence interval
    upper: Array
    r_squared: Array  # about zero if there is no intercept
    adjusted_r_squared: Array
    residual_std: Array

    def __repr__(self) -> str:
        return "\n\n".join(self._table(index) for index in np.ndindex(self.r_squared.shape))

    def _table(self, target: tuple[int, ...]) -> str:
        columns = {
            "estimate": self.estimate,
            "standard error": self.standard_error,
            "t": self.t,
            "p": self.p,
            f"{50 - 50 * self.level:g}%": self.lower,
            f"{50 + 50 * self.level:g}%": self.upper,
        }
        body = tables.table({"": self.names} | {k: v[target] for k, v in columns.items()})
        return (
            f"OLS{f' of target {target[0]}' if target else ''}, {self.errors} standard errors\n"
            f"{body}\nR2 {self.r_squared[target]:.4f}, adjusted "
            f"{self.adjusted_r_squared[target]:.4f}. Residual standard deviation "
            f"{self.residual_std[target]:.4g} on {self.degrees_of_freedom:g} degrees of freedom."
        )


def summary(
    model: Fit,
    X: Any,
    y: Any,
    *,
    errors: str = "classical",
    level: float = 0.95,
    sample_weight: Any = None,
    weights_are: str = "counts",
    offset: Any = None,
) -> Summary:
    """Inference for an OLS `model`, given the data that it was fitted on.

    Args:
        errors: "classical", or "HC0" to "HC3", which allow for heteroskedasticity (MacKinnon and
            White, 1985). Tests and intervals use Student's t.
        level: Of the confidence intervals.
        weights_are: "counts" of repeated rows, or "precisions": inverse variances up to a factor.

    >>> import jaxreg
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 1.0, 3.0]
    >>> summary(jaxreg.fit(X, y), X, y).standard_error.round(3)
    array([0.794, 0.424])
    """
    _require_choices(model, errors, level, weights_are)
    frames.require_same_columns(model.feature_names, X)
    given = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
    frames.require_same_index(given)
    given["offset"] = frames.align_columns("offset", offset, frames.column_names(y))
    data: dict[str, Any] = {
        k: np.asarray(inputs.read_numbers(k, v)) for k, v in given.items() if v is not None
    }
    if frames.is_frame(X) or isinstance(X, np.ndarray):  # the rank depends on the dtype of X
        data["X"] = X
    elif isinstance(X, jax.Array):
        data["X"] = np.asarray(X)
    with read_request(**data, penalty=None, fit_intercept=model.has_intercept) as request:
        problem, ols = request.problem, request.fit(np.zeros(()))
        columns, x_mean, _ = problem.by_columns()
        _require_same_fit(model, ols, columns)
        counts = _row_counts(data.get("sample_weight"), weights_are, len(problem.X))
        rows, rank = counts.sum(), int(np.asarray(ols.rank)) + model.has_intercept
        if rows <= rank:
            raise ValueError(f"{rows:g} rows leave nothing to estimate the noise from. Add rows.")
        residuals = columns.errors(np.atleast_2d(ols.coef))
        mean_square = np.vecdot(residuals, residuals)

        # Each estimate is a combination, `effects`, of y's parts along orthonormal directions.
        basis, effects = _directions(columns, x_mean, problem.rounding_centre, model.has_intercept)
        if errors == "classical":
            variance = np.outer(mean_square / (rows - rank), np.sum(effects**2, axis=0))
        else:
            constant = np.sqrt(problem.row_weights)[None][: int(model.has_intercept)]
            fitted = np.concatenate([constant, basis @ columns.X.T])
            spare = positive_or(1 - np.sum(fitted**2, axis=0) / counts - 1e-14, np.nan)
            noise = residuals**2 / counts / spare ** _LEVERAGE_POWERS[errors]
            variance = noise @ (fitted.T @ effects) ** 2
            variance *= rows / (rows - rank) if errors == "HC1" else 1

        estimate = np.c_[np.atleast_1d(ols.intercept), np.atleast_2d(ols.coef)]
        estimate = estimate[:, not model.has_intercept :]
        standard_error = np.sqrt(variance)
        t = estimate / standard_error
        margin = scipy.special.stdtrit(rows - rank, (1 + level) / 2) * standard_error
        unexplained = mean_square / columns.power
        total_weight = rows if sample_weight is None else data["sample_weight"].sum()
        per_target = (
            estimate,
            standard_error,
            t,
            2 * scipy.special.stdtr(rows - rank, -abs(t)),
            estimate - margin,
            estimate + margin,
            1 - unexplained,
            1 - unexplained * (rows - model.has_intercept) / (rows - rank),
            np.sqrt(mean_square * total_weight / (rows - rank)),
        )
    names = tables.names_or_default(model.feature_names or frames.column_names(X), len(x_mean))
    values = (part[0] if problem.flat_target else part for part in per_target)
    names = ["intercept"] * model.has_intercept + names
    return Summary(tuple(names), float(rows - rank), errors, level, *values)


def _directions(
    columns: Columns, x_mean: Array, rounding_centre: Array, has_intercept: bool
) -> tuple[Array, Array]:
    """A basis of coefficients, and how the constant and each of them move every estimate."""
    small, features = compress(columns), len(x_mean)
    (basis, fitted, _), rank, _ = least_norm_directions(small, rounding_centre, small.scale**2)
    contrasts = np.c_[-x_mean, np.eye(features)][:, not has_intercept :]
    effects = basis @ contrasts
    if rank < features:  # only what lies in the row space of X is determined
        missed = (contrasts - (fitted @ small.X).T @ effects) / small.scale[:, None]
        sizes = np.linalg.norm(contrasts / small.scale[:, None], axis=0)
        sizes[0] += has_intercept
        effects[:, np.linalg.norm(missed, axis=0) > 1e-6 * sizes] = np.nan
    return basis, np.r_[np.eye(int(has_intercept), effects.shape[1]), effects]


def _row_counts(weights: Array | None, weights_are: str, rows: int) -> Array:
    if weights is None or weights_are == "precisions":
        return np.ones(rows)
    if (weights % 1).any():
        raise ValueError(
            "sample_weight is not whole numbers, so it cannot count rows. If it holds inverse "
            'variances, pass weights_are="precisions".'
        )
    return weights[weights > 0]


def _require_choices(model: Fit, errors: str, level: float, weights_are: str) -> None:
    if not isinstance(model, Fit) or model.converged.ndim:
        raise TypeError("model is not one model. Pass the result of jaxreg.fit(X, y).")
    if np.any(model.alpha != 0):
        raise ValueError(
            "Standard errors and p-values are not valid for a penalized fit, which is biased. "
            "Fit without a penalty, on rows that had no part in choosing the features."
        )
    if errors != "classical" and errors not in _LEVERAGE_POWERS:
        raise ValueError(f'errors is {errors!r}. Choose "classical", or "HC0" to "HC3".')
    if not 0 < level < 1:
        raise ValueError(f"level is {level}. Choose it between 0 and 1, such as 0.95.")
    if weights_are not in ("counts", "precisions"):
        raise ValueError(f'weights_are is {weights_are!r}. Choose "counts" or "precisions".')


def _require_same_fit(model: Fit, ols: Fit, columns: Columns) -> None:
    if model.coef.shape == ols.coef.shape:
        gap = np.linalg.norm(np.atleast_2d(np.asarray(model.coef) - ols.coef) @ columns.X.T, axis=1)
        if (gap <= np.finfo(model.coef.dtype).eps ** 0.33 * columns.power**0.5).all():
            return
    raise ValueError(
        "model is not the OLS fit of this data. Pass the X, y, sample_weight and offset that it "
        "was fitted on. Other losses and constraints have no summary."
    )
