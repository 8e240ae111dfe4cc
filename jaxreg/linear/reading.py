"""From the user's arguments to a `Problem`."""

from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg import frames, inputs
from jaxreg.arrays import Array, namespace
from jaxreg.design import Matrix, MeanLoss, Source, Sparse, Streamed, read_matrix
from jaxreg.design.coupling import require_no_target_leakage
from jaxreg.design.moments import find_central_values
from jaxreg.families import family_of, treats_rows_alike
from jaxreg.linear.precision import restore_dependencies
from jaxreg.linear.problem import Problem
from jaxreg.linear.widths import bind_default_width
from jaxreg.losses import Loss, half_squared_error
from jaxreg.penalties.base import align_penalty, normal_form, read_penalty
from jaxreg.placement import Placement


class Labels(NamedTuple):
    """The labels of the axes of `coef`, where the data has any. The fields are those of `Fit`."""

    feature_names: tuple[str, ...] | None = None
    target_names: tuple[str, ...] | None = None
    classes: inputs.Classes = None

    def get_axes(self, target_count: int, feature_count: int) -> frames.Axes:
        targets = self.classes or self.target_names or range(target_count)
        return targets, self.feature_names or range(feature_count)


def read_problem(
    placement: Placement,
    X: Any,
    y: Any,
    *,
    penalty: Any,
    loss: Loss = half_squared_error,
    fit_intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    relax: Any = 0.0,
) -> tuple[Problem, Labels]:
    x_origin = y_origin = None
    source = X if isinstance(X, Source) else None
    target_names = frames.column_names(y)
    if isinstance(X, Source):
        y, feature_names = X.targets(y), X.feature_names
        input_eps, target_names = X.input_eps, target_names or X.target_names
        X, x_origin = Streamed.of(X, fit_intercept), X.origin if fit_intercept else None
    else:
        feature_names, input_eps = frames.column_names(X), inputs.read_input_eps(X)
        X = read_matrix(X)
    rows, family, squared = len(X), family_of(loss), loss is half_squared_error
    weights = None if sample_weight is None else inputs.read_weights(sample_weight, rows)
    y, classes = inputs.read_targets(family.link, y, rows, weights)
    labels = Labels(feature_names, None if classes else target_names, classes)
    flat_target, y = y.ndim == 1, y.reshape(rows, -1)
    penalty = align_penalty(penalty, labels.get_axes(y.shape[1], X.shape[1]))
    has_offset = offset is not None
    if has_offset:
        offset = frames.align_columns("offset", offset, classes or target_names)
        offset = inputs.read_per_row("offset", offset, rows, y.shape[1]).reshape(rows, -1)
    if inputs.is_known(y):
        family.require(y, weights if isinstance(weights, np.ndarray) else None, fit_intercept)

    can_drop = (squared or treats_rows_alike(loss)) and not (
        isinstance(X, Streamed) or placement.spread
    )
    if isinstance(weights, np.ndarray) and not weights.all() and can_drop:
        kept = np.flatnonzero(weights)
        X = Sparse.of(X.scipy[kept]) if isinstance(X, Sparse) else X[kept]
        y, weights, offset = jax.tree.map(lambda a: a[kept], (y, weights, offset))
    if weights is not None:
        weights = weights / abs(weights).sum()  # a trace may have let negative ones through
    if squared and offset is not None:
        y, offset = y - offset, None

    if fit_intercept and isinstance(X, Sparse):
        X, x_origin = X.about_origin(weights if namespace(weights) is np else None)
    if fit_intercept and placement.loses_digits(X):
        X, x_origin = _about_centre(X, weights)
    if fit_intercept and squared and placement.loses_digits(y):
        y, y_origin = _about_centre(y, weights)
    if isinstance(X, Sparse):
        inputs.require_squarable(
            "X", abs(X.scipy).max(axis=0).toarray().reshape(1, -1), placement.dtype
        )
    elif not isinstance(X, Matrix):
        inputs.require_squarable("X", X, placement.dtype)
    inputs.require_squarable("y", y, placement.dtype)
    if isinstance(X, Sparse) and not placement.on_host:  # jit compiles for each count of non-zeros
        X = X.padded(max_share=1 / 8)
    X = placement.cast_floats(X) if isinstance(X, Matrix) else placement.cast(X)
    arrays = y, weights, offset, x_origin, y_origin
    y, weights, offset, x_origin, y_origin = jax.tree.map(placement.cast, arrays)

    joined = normal_form(penalty).joins_targets(y.shape[1]) or (y.shape[1] > 1 and not squared)
    problem = Problem(
        X,
        y,
        weights,
        offset,
        loss=None,
        penalty=read_penalty(penalty, y.shape[1:] * joined + X.shape[1:], placement),
        x_origin=x_origin,
        y_origin=y_origin,
        relax=_read_relax(relax, placement),
        fit_intercept=inputs.read_flag("fit_intercept", fit_intercept),
        standardize=inputs.read_flag("standardize", standardize),
        flat_target=flat_target,
        has_offset=has_offset,
        joins_targets=joined,
        family=family,
        placement=placement,
        input_eps=_broadcast_input_eps(input_eps, X.shape[1], placement),
    )
    problem = restore_dependencies(problem, source)
    if not squared:
        mean_loss = MeanLoss.of(bind_default_width(loss, problem), y, flat_target)
        require_no_target_leakage(mean_loss, y, sample_weight)
        problem = replace(problem, loss=mean_loss)
    return problem, labels


def read_in_one_pass(
    placement: Placement,
    source: Source,
    y: Any,
    folds: Any,
    *,
    penalty: Any,
    sample_weight: Any = None,
    offset: Any = None,
    **model: Any,
) -> tuple[Problem, Labels]:
    """Least squares, of which only the moments are kept. `folds` is as in `Source.summarize`."""
    target_names = frames.column_names(y)
    y = None if y is None else inputs.read_per_row("y", y, len(source))
    offset_names, offset = (
        frames.column_names(offset),
        frames.align_columns("offset", offset, target_names),
    )
    weights, offset = (
        None if values is None else np.atleast_1d(inputs.read_numbers(name, values))
        for name, values in {"sample_weight": sample_weight, "offset": offset}.items()
    )
    weights = None if weights is None else inputs.read_weights(weights, len(weights))
    blocks = source.summarize(y, weights, offset, folds)
    target_shape = source.target_shape if y is None else y.shape[1:]
    labels = Labels(source.feature_names, target_names or source.target_names)
    target_count, block_names = int(np.prod(target_shape)), source.target_names
    if offset_names and block_names and len(offset_names) > 1 and offset_names != block_names:
        raise ValueError(
            f"offset has the columns {offset_names}, but the blocks of y have {block_names}. Pass "
            "the same columns in the same order."
        )
    if offset is not None:
        inputs.read_per_row("offset", offset, len(source), target_count)
    model["penalty"] = align_penalty(penalty, labels.get_axes(target_count, source.shape[1]))
    # The options are read beside one blank row, which the real data then replaces.
    blank, _ = read_problem(
        placement, np.zeros((1, source.shape[1])), np.zeros((1, *target_shape)), **model
    )
    problem = replace(
        blank,
        X=Streamed.of(source, about_origin=False),
        y=np.broadcast_to(blank.y, (len(source), blank.y.shape[1])),
        has_offset=offset is not None,
        moments=blocks.merged(blocks.masses > 0),
        blocks=blocks,
        input_eps=_broadcast_input_eps(source.input_eps, source.shape[1], placement),
    )
    return restore_dependencies(problem, source), labels


def _broadcast_input_eps(eps: Array, feature_count: int, placement: Placement) -> Array | None:
    """Return `eps` per feature, or None if the input is as precise as the working dtype."""
    is_coarser = eps.max() > np.finfo(placement.dtype).eps
    return placement.cast(eps + np.zeros(feature_count)) if is_coarser else None


def _read_relax(relax: Any, placement: Placement) -> Array | None:
    if not (isinstance(relax, Real) and 0 <= float(relax) <= 1):
        raise ValueError(f"relax is {relax!r}. Choose it from 0 (no refit) to 1 (no penalty).")
    return placement.cast(relax) if relax else None


def _about_centre(values: Array, weights: Array | None) -> tuple[Array, Array]:
    centre = find_central_values(values, weights if namespace(weights) is np else None)
    return values - centre, centre
