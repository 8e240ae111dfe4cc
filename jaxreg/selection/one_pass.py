"""Cross-validation of least squares on streamed rows, from the moments of each fold alone."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg import inputs
from jaxreg.arrays import Array
from jaxreg.design import Moments
from jaxreg.design.source import FoldAssigner
from jaxreg.linear.problem import Estimate
from jaxreg.linear.request import Request
from jaxreg.linear.solve import solve
from jaxreg.selection.folds import WINDOW_SIZE, assign_folds, require_fold_count
from jaxreg.selection.result import CrossValidation, choose_alphas


def make_fold_assigner(count: int, seed: int) -> FoldAssigner:
    """Return the assignment that gives a stream the folds of an array."""
    inputs.read_count("folds", count, least=2)
    return FoldAssigner(count, WINDOW_SIZE, functools.partial(assign_folds, count, seed))


def validate_in_one_pass(
    request: Request, alphas: Any, sample_weight: Any, per_target: bool
) -> CrossValidation:
    problem, row_count = request.problem, len(request.problem.X)
    blocks: Any = problem.blocks
    if sample_weight is not None:
        row_count = int(np.count_nonzero(inputs.read_weights(sample_weight, row_count)))
    require_fold_count(len(blocks.masses), row_count)
    whole, errors = request.fit(alphas), []
    converged = whole.converged
    for fold in np.flatnonzero(blocks.masses):
        training = replace(problem, moments=blocks.merged(np.arange(len(blocks.masses)) != fold))
        path = solve(training, whole.alpha, None, request.stopping, request.solver)
        request.report(path.status, whole.solver, " in a fold")
        converged = converged & (path.residual <= request.stopping.tol)
        errors.append(_errors(blocks.merged(np.arange(len(blocks.masses)) == fold), path))
    stacked = np.stack(errors)
    stacked = stacked if per_target and not problem.flat_target else stacked.sum(axis=2)
    return choose_alphas(whole.alpha, stacked, converged, whole)


def _errors(held_out: Moments, path: Estimate) -> Array:
    """Half the mean squared error, (alphas, targets)."""
    x_mean, y_mean, xx, yx, yy, root = held_out
    if root is None:
        variance = yy + np.vecdot(path.coef, path.coef @ xx - 2 * yx)
    else:
        variance = np.sum((path.coef @ root[:, : len(xx)].T - root[:, len(xx) :].T) ** 2, axis=-1)
    return (np.maximum(variance, 0) + (path.coef @ x_mean + path.intercept - y_mean) ** 2) / 2
