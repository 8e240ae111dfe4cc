"""Held-out errors for folds x alphas x targets."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxreg import frames, inputs
from jaxreg.arrays import Array, namespace, tracing
from jaxreg.design import Source
from jaxreg.design.coupling import require_no_target_leakage
from jaxreg.devices import allow_explicit_axes
from jaxreg.linear.grid import Grid
from jaxreg.linear.problem import Estimate, Problem
from jaxreg.linear.request import (
    Request,
    is_least_squares,
    read_path_alphas,
    read_request,
    require_options,
)
from jaxreg.linear.widths import bind_default_width
from jaxreg.penalties import Penalty
from jaxreg.penalties.base import normal_form
from jaxreg.selection import leave_one_out, one_pass
from jaxreg.selection.folds import (
    Folds,
    find_weighted_rows,
    make_shuffled_folds,
    read_given_folds,
    split,
)
from jaxreg.selection.metrics import read_metric
from jaxreg.selection.refitting import Refitter, map_folds
from jaxreg.selection.result import CrossValidation, choose_alphas, warn_about_choice
from jaxreg.selection.scoring import Scorer, average_rows, predict
from jaxreg.status import Status

_MAX_REFITS = 2000


@allow_explicit_axes
def cross_validate(
    X: Any,
    y: Any = None,
    *,
    penalty: Penalty,
    alphas: Any = 100,
    folds: Any = 5,
    metric: Callable[..., Array] | None = None,
    seed: int = 0,
    groups: Any = None,
    alpha_per_target: bool = False,
    **options: Any,
) -> CrossValidation:
    """Choose alpha by held-out error. Centring and scaling happen inside each fold.

    Args:
        alphas: As in `path`. All folds share the grid of the whole data.
        folds: A count, "loo" for leave-one-out, a scikit-learn splitter, or (train, test) pairs of
            row indices. A count shuffles the rows, and stratifies a y of at most 20 values.
        metric: `metric(prediction, target)`, where lower is better: one value per row, like a
            loss, or one number. It sees the linear predictor. By default, the loss. A function
            of `(y_true, y_pred)`, as in `sklearn.metrics`, gets y and `model.predict(X)`, and is
            negated if its name ends in `_score`.
        seed: For the shuffle.
        groups: Passed to a splitter that needs them.
        alpha_per_target: Give each column of y its own alpha.
        options: The other arguments of `fit`, except `init`.

    >>> from jaxreg.penalties import L1
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(100, 10))
    >>> found = cross_validate(X, 2 * X[:, 3] + random.normal(size=100), penalty=L1())
    >>> np.flatnonzero(found.best_1se.coef)
    array([3])
    """
    require_options(options)
    result = validate(
        X, y, penalty, alphas, folds, metric, seed, groups, alpha_per_target, **options
    )
    if not tracing():
        # Smaller alphas add nothing to a default grid on which no coefficient becomes non-zero, or
        # on which a penalty that levels off has run up to separation.
        levels_off = not (is_least_squares(options) or normal_form(penalty).convex)
        is_count = isinstance(alphas, int | np.integer)
        is_complete = is_count and (levels_off or not result.path.coef.any())
        warn_about_choice(result, can_decrease=not is_complete)
    return result


def validate(
    X: Any,
    y: Any,
    penalty: Penalty,
    alphas: Any,
    folds: Any,
    metric: Callable[..., Array] | None = None,
    seed: int = 0,
    groups: Any = None,
    alpha_per_target: bool = False,
    alpha_on_sum: bool = False,
    whole_path: bool = True,
    **options: Any,
) -> CrossValidation:
    """`cross_validate` with no verdict on the grid.

    With `alpha_on_sum`, folds keep the penalty's weight against the *sum* of the losses.
    Without `whole_path`, leave-one-out may fit all the rows at only the chosen alphas.
    """
    alphas = read_path_alphas(alphas, penalty)
    weights = options.get("sample_weight")
    frames.require_same_index({"X": X, "y": y, "sample_weight": weights, "groups": groups})
    if np.ma.is_masked(groups):
        raise ValueError("groups has masked entries. Give every row a group, or drop those rows.")
    source = Source.of(X, y, sample_weight=weights, offset=options.get("offset"))
    if source is not None:
        X, is_plain = source, metric is None and groups is None and not alpha_on_sum
        if is_plain and is_least_squares(options) and isinstance(folds, int | np.integer):
            assigner = one_pass.make_fold_assigner(int(folds), seed)
            with read_request(X, y, penalty=penalty, folds=assigner, **options) as request:
                _require_separate_targets(request.problem, alpha_per_target)
                return one_pass.validate_in_one_pass(request, alphas, weights, alpha_per_target)
        y = source.targets(y)
    with read_request(X, y, penalty=penalty, one_pass=False, **options) as request:
        require_no_target_leakage(request.problem.loss, request.problem.y)
        if not request.placement.on_host:  # traced indices cannot pick rows of NumPy arrays
            request = replace(request, problem=jax.tree.map(jax.numpy.asarray, request.problem))
        labelled = {"X": X, "y": y}
        if hasattr(folds, "split") and not isinstance(folds, str):
            folds = split(folds, X, y, groups)
        elif groups is not None:
            raise ValueError("groups needs a splitter. Pass folds=GroupKFold(), from scikit-learn.")
        y = _read_targets(request, y)
        weights = None if weights is None else inputs.read_weights(weights, len(y))
        is_weighted = find_weighted_rows(weights, len(y))
        folds = _read_folds(folds, y, weights, is_weighted, seed, labelled)
        if len(request.problem.X) < len(y):  # the problem has dropped the rows of weight 0
            folds = folds and folds.take_rows(is_weighted)
            y, weights, is_weighted = jax.tree.map(
                itemgetter(is_weighted), (y, weights, is_weighted)
            )
        scorer = _make_scorer(request, y, weights, metric, alpha_per_target)
        if folds is None or folds.leaves_one_out:
            return _validate_by_rows(request, alphas, scorer, is_weighted, alpha_on_sum, whole_path)
        return _validate_by_folds(request, alphas, scorer, folds, alpha_on_sum)


def _validate_by_folds(
    request: Request, alphas: Any, scorer: Scorer, folds: Folds, alpha_on_sum: bool
) -> CrossValidation:
    row_baselines = scorer.compute_baselines()

    def score_fold(rows: Array, weights: Array, prediction: Array) -> tuple[Array, Array | None]:
        baseline = (
            None if row_baselines is None else average_rows(row_baselines[..., rows], weights)
        )
        return average_rows(scorer.compute_errors(rows, prediction), weights), baseline

    path, (errors, baselines), converged = _refit(
        request, alphas, scorer, folds, alpha_on_sum, score_fold
    )
    return choose_alphas(path.alpha, errors, converged, path, baselines=baselines)


def _validate_by_rows(
    request: Request,
    alphas: Any,
    scorer: Scorer,
    is_weighted: np.ndarray,
    alpha_on_sum: bool,
    whole_path: bool,
) -> CrossValidation:
    """Leave-one-out. A metric sees all the held-out predictions together."""
    problem, prediction = request.problem, None
    rows: Any = np.s_[:] if is_weighted.all() else np.flatnonzero(is_weighted)
    weights = problem.row_weights[rows]
    if leave_one_out.has_shortcut(problem) and request.solver is None:
        alphas = request.alphas(alphas)
        path: Any = request.fit(alphas) if whole_path else request.fit
        converged = path.converged if whole_path else np.ones(len(alphas), bool)
        residuals = request.placement.run(
            leave_one_out.held_out_residuals, problem, alphas, alpha_on_sum, request.stopping
        )
        prediction = (problem.y.T[None] - residuals)[..., rows]
    if prediction is None or not (tracing() or np.isfinite(prediction.sum())):
        if not problem.is_dense and len(weights) > _MAX_REFITS:
            raise ValueError(
                f"Here, leave-one-out refits for each of the {len(weights):,} rows. For X that "
                f"is not dense, {_MAX_REFITS:,} are allowed. Pass folds=5, or an estimator cv=5."
            )
        folds = Folds.partition(list(np.argwhere(is_weighted)), len(is_weighted))
        path, (weights, prediction), converged = _refit(
            request, alphas, scorer, folds, alpha_on_sum, lambda _, *outcome: outcome
        )
        alphas, weights, prediction = path.alpha, weights[:, 0], prediction[..., 0]
        prediction = prediction.transpose(1, 2, 0)

    xp, baselines = namespace(prediction), scorer.compute_baselines()
    errors = xp.moveaxis(scorer.compute_errors(rows, prediction), -1, 0)
    baselines = None if baselines is None else xp.moveaxis(baselines[..., rows], -1, 0)
    prediction = scorer.in_users_units(rows, prediction)
    prediction = prediction[..., 0] if problem.flat_target else prediction
    weights = weights if len(errors) > 1 else None
    return choose_alphas(xp.array(alphas), errors, converged, path, weights, prediction, baselines)


def _refit(
    request: Request,
    alphas: Any,
    scorer: Scorer,
    folds: Folds,
    alpha_on_sum: bool,
    measure: Callable[[Array, Array, Array], Any],
) -> tuple[Any, Any, Array]:
    """Return the path on all rows, the stacked measures, and the alphas where all fits converged.

    `measure(rows, weights, prediction)` is called on the held-out rows of each fold.
    """
    refitter = Refitter.of(request, folds)
    if isinstance(alphas, Grid) and alphas.may_truncate(request.problem):
        alphas = request.placement.run(Refitter.compute_alphas, refitter, alphas)
    whole = replace(request, problem=refitter.problem).fit(alphas)

    def visit(fold: int, path: Estimate) -> tuple[Any, Status]:
        rows, weights = folds.tests[fold], refitter.get_test_weights(fold, scorer.metric is None)
        return measure(rows, weights, predict(request.problem, rows, path)), path.status

    xp, results = (
        namespace(whole.alpha),
        map_folds(visit, request, refitter, whole.alpha, alpha_on_sum),
    )
    measures, statuses = jax.tree.map(lambda *folds: xp.stack(folds), *results)
    worst = jax.tree.map(lambda folds: folds.max(axis=0), statuses)
    request.report(worst, whole.solver, " in a fold")
    return whole, measures, whole.converged & (worst.residual <= request.stopping.tol)


def _read_targets(request: Request, y: Any) -> Array:
    """Return y as (rows, columns), with class labels replaced by their column in a prediction."""
    if classes := request.labels.classes:
        one_hot = inputs.read_targets("softmax", y, len(y), None, classes)[0]
        return one_hot.argmax(axis=1, keepdims=True).astype(float)
    y = inputs.read_numbers("y", y)
    return y.reshape(len(y), -1)


def _make_scorer(
    request: Request, y: Array, weights: Array | None, metric: Any, per_target: bool
) -> Scorer:
    problem = request.problem
    _require_separate_targets(problem, per_target)
    y, weights = jax.tree.map(request.placement.cast, (y, weights))
    y, weights = jax.tree.map(namespace(problem.y).asarray, (y, weights))
    metric = bind_default_width(metric, problem, (lambda s: s.mean()) if per_target else None)
    metric = read_metric(metric, problem.family.link)
    return Scorer(problem, y, weights, metric, per_target and not problem.flat_target)


def _require_separate_targets(problem: Problem, per_target: bool) -> None:
    couples = problem.family.link == "softmax" or problem.penalty.terms
    if per_target and couples and problem.joins_targets:
        raise ValueError(
            "The targets are fitted together, so they share alpha. Drop alpha_per_target."
        )


def _read_folds(
    folds: Any,
    y: Array,
    weights: Array | None,
    is_weighted: np.ndarray,
    seed: int,
    labelled: dict[str, Any],
) -> Folds | None:
    """Return folds over all the user's rows, or None for leave-one-out."""
    if isinstance(folds, int | np.integer):
        return make_shuffled_folds(int(folds), y, weights, seed)
    if isinstance(folds, Iterable) and not isinstance(folds, str):
        return read_given_folds(folds, is_weighted, labelled)
    if folds != "loo":
        raise ValueError(
            f'folds is {folds!r}. Pass a count, "loo", a splitter, or (train, test) pairs.'
        )
    if np.count_nonzero(is_weighted) < 2:
        raise ValueError("X has 1 sample, so none can be held out. Pass at least 2 rows.")
    return None
