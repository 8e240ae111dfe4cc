"""What `cross_validate` returns, and the choice of alpha from the errors."""

from collections.abc import Callable

import numpy as np

from jaxreg import tables
from jaxreg.arrays import Array, epsilon, namespace, pytree, tracing
from jaxreg.result import Fit
from jaxreg.status import warn


class GridWarning(UserWarning):
    """The best alpha may lie beyond the grid."""


@pytree
class CrossValidation:
    """With `alpha_per_target`, errors and chosen alphas have a last axis over the targets."""

    alphas: Array
    errors: Array  # (folds, alphas): the mean held-out loss, or the metric
    mean_error: Array  # (alphas,): over the folds
    standard_error: Array  # (alphas,): of that mean, without the loss's terms in y alone
    best_alpha: Array  # of least mean error
    alpha_1se: Array  # the largest within one standard error of the least
    best: Fit  # at `best_alpha`, on all rows
    best_1se: Fit  # at `alpha_1se`, on all rows
    path: Fit  # at every alpha, on all rows
    converged: Array  # (alphas,): in every fold and on all rows
    predictions: Array | None  # for leave-one-out: each row's own `path.linear_predictor`

    def __repr__(self) -> str:
        if not tables.has_values(self) or self.alphas.ndim != 1:
            return f"CrossValidation(errors={self.errors!r}, best_alpha={self.best_alpha!r})"
        title = f"Cross-validation of {len(self.alphas)} alphas in {len(self.errors)} folds"
        if not self.converged.all():
            title += f", NOT converged at {np.sum(~self.converged)} alphas"
        if self.best_alpha.ndim:
            targets = np.arange(min(len(self.best_alpha), tables.MOST_ROWS))
            columns = {"best_alpha": self.best_alpha[targets], "alpha_1se": self.alpha_1se[targets]}
            return f"{title}\n{tables.table({'target': targets} | columns)}"
        rows = np.array([np.argmax(self.alphas == a) for a in (self.best_alpha, self.alpha_1se)])
        columns = {
            "choice": ["best_alpha", "alpha_1se"],
            "alpha": self.alphas[rows],
            "error": self.mean_error[rows],
            "standard error": self.standard_error[rows],
            "non-zero": self.path[rows].nonzero_count,
        }
        return f"{title}\n{tables.table(columns)}"


def choose_alphas(
    alphas: Array,
    errors: Array,
    converged: Array,
    path: Fit | Callable[[Array], Fit],
    fold_weights: Array | None = None,
    predictions: Array | None = None,
    baselines: Array | None = None,
) -> CrossValidation:
    """Choose alphas from `errors` (folds, alphas). A fold with NaN at every alpha is ignored.

    Args:
        path: If it is a function of the alphas, the result's path has only the chosen ones.
        fold_weights: By default, folds count equally.
        baselines: (folds, 1): each fold's least possible error, which the standard error omits.
    """
    xp, scored = namespace(errors), errors
    weights = xp.ones(len(errors), errors.dtype) if fold_weights is None else fold_weights
    if tracing() or np.isnan(errors[:, 0]).any():
        is_scored = ~xp.isnan(errors).all(axis=tuple(range(1, errors.ndim)), keepdims=True)
        weights, scored = xp.where(is_scored.ravel(), weights, 0), xp.where(is_scored, errors, 0)
    degrees_of_freedom = xp.maximum(xp.count_nonzero(weights) - 1, 1).astype(errors.dtype)
    weights = weights / weights.sum()
    mean = xp.tensordot(weights, scored, 1)
    deviations = scored - mean[None]
    if baselines is not None:
        deviations -= xp.nan_to_num(baselines)
        deviations -= xp.tensordot(weights, deviations, 1)[None]
    standard_error = xp.sqrt(xp.tensordot(weights, deviations**2, 1) / degrees_of_freedom)

    def largest_alpha_within(limit: Array) -> Array:
        return xp.argmax(xp.where((limit >= mean).T, alphas, -1), axis=-1)

    least = xp.where(xp.isnan(mean), xp.inf, mean).min(axis=0)
    best = largest_alpha_within(least)
    sparsest = largest_alpha_within(least + xp.take_along_axis(standard_error, best[None], 0)[0])
    chosen = alphas[best], alphas[sparsest]
    if callable(path):
        indices = np.unique([best, sparsest])
        path, best, sparsest = path(alphas[indices]), *np.searchsorted(indices, [best, sparsest])
    models = _pick(path, best), _pick(path, sparsest), path
    return CrossValidation(
        alphas, errors, mean, standard_error, *chosen, *models, converged, predictions
    )


def warn_about_choice(
    result: CrossValidation, scale: float = 1.0, can_decrease: bool = True
) -> None:
    """Warn if the error is least at an end of the grid, and still falls there.

    Args:
        scale: The factor from `result.alphas` to the alphas that the user sees.
        can_decrease: Whether a grid with smaller alphas could give a better model.
    """
    if tracing():
        return
    alphas, indices = np.unique(np.asarray(result.alphas) * scale, return_index=True)
    mean = np.asarray(result.mean_error)[indices].reshape(len(alphas), -1)
    if not np.isfinite(mean).any(axis=0).all():
        raise ValueError(
            "The held-out error is not finite at any alpha. Check that the metric is defined on "
            "the folds, which may need more rows or every class."
        )
    if len(alphas) == 1:
        return
    least = np.nanmin(mean, axis=0)
    is_least = mean <= least + 64 * epsilon(mean) * abs(least)
    can_shrink = np.asarray(result.best.coef).reshape(len(least), -1).any(axis=1)
    # If every alpha zeroes all the coefficients, the errors are equal but the grid is too high.
    is_empty = not (can_shrink.any() or np.any(result.path.coef))
    is_too_high = is_least[0] & (~is_least[1] | is_empty)
    if can_decrease and alphas[0] > 0 and (is_too_high & (least != 0)).any():
        end, alpha, further = "smallest", alphas[0], alphas[0] / 100
    elif (is_least[-1] & ~is_least[-2] & can_shrink).any():
        end, alpha, further = "largest", alphas[-1], alphas[-1] * 100
    else:
        return
    other_end = alphas.max() if end == "smallest" else alphas[alphas > 0].min()
    warn(
        f"The held-out error is least at {alpha:.3g}, the {end} alpha of the grid, so a better one "
        f"may lie beyond. Extend it: alphas=np.geomspace({other_end:.3g}, {further:.3g}, 100).",
        GridWarning,
    )


def _pick(path: Fit, index: Array) -> Fit:
    """The model at one index, or each target's at its own."""
    return path[index] if index.ndim == 0 else path.per_target(index)
