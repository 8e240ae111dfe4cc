"""A path for each fold. A fold is the whole problem with no weight on its held-out rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxreg import memory, progress
from jaxreg.arrays import Array, epsilon, for_each, kernel, namespace, when
from jaxreg.design import Blocks, MeanLoss
from jaxreg.linear.grid import Grid
from jaxreg.linear.problem import Estimate, Problem
from jaxreg.linear.request import Request
from jaxreg.linear.solve import solve
from jaxreg.selection.folds import Folds
from jaxreg.solvers import Solver
from jaxreg.solvers.base import Stopping
from jaxreg.threads import core_count, side_by_side

_FEW_FOLDS = 20
_WORTH_THREADS = 2**18  # numbers in X; with fewer, the time goes to Python, which cannot share it


class Refitter(NamedTuple):
    problem: Problem
    folds: Folds
    blocks: Blocks | None  # the moments of each fold's held-out rows, which the others share
    stopping: Stopping
    solver: Solver | None

    @classmethod
    def of(cls, request: Request, folds: Folds) -> "Refitter":
        problem, (rows, features) = request.problem, request.problem.X.shape
        uses_moments = problem.loss is None and request.solver is None and problem.has_gram
        count = len(folds.tests)
        fits_in_memory = count <= max(_FEW_FOLDS, rows // features) and memory.fits(
            16 * count * features**2
        )
        blocks = None
        if uses_moments and problem.has_rows and fits_in_memory and folds.labels is not None:
            arrays = problem.X, problem.y, problem.weights
            blocks = request.placement.run(Blocks.of, *arrays, folds.tests)
            moments = request.placement.run(Blocks.merged, blocks, np.ones(count, bool))
            problem = replace(problem, moments=moments)
        return cls(problem, folds, blocks, request.stopping, request.solver)

    def compute_alphas(self, grid: Grid) -> Array:
        """Return a grid that ends before the classes separate, in any fold or in all the rows."""
        folds = namespace(self.problem.y).arange(len(self.folds.tests) + 1)

        def map_problems(function: Callable[[Problem], Array]) -> Array:
            return for_each(lambda fold: function(self.make_training_problem(fold)[0]), folds)

        return grid.alphas(self.problem, self.stopping, map_problems)

    def refit(self, fold: Array, alphas: Array, alpha_on_sum: Array) -> Estimate:
        """The path without one fold, in the problem's own coordinates."""
        training, share = self.make_training_problem(fold)
        alphas = namespace(alphas, share).where(alpha_on_sum, alphas / share, alphas)
        return solve(training, alphas, None, self.stopping, self.solver)

    def make_training_problem(self, fold: Array) -> tuple[Problem, Array]:
        """Return the problem on the fold's training rows, and their share of the total weight.

        If they have no weight, which only traced weights allow, it has all rows and is not scored.
        """
        problem, weights = self.problem, self._get_training_weights(fold)
        xp, is_empty = namespace(weights), ~weights.any()
        weights, y = xp.where(is_empty, problem.row_weights, weights), problem.y
        if self._needs_every_class:
            # The intercept of a missing class is infinite at the optimum. Moving its target off
            # the boundary by `margin` gives a minimizer that is as near to that limit.
            is_zero, is_one = self._find_constant_targets(weights)
            margin = epsilon(y) ** 0.5 * y.max(axis=0, keepdims=True)
            y = xp.where(is_zero, margin, xp.where(is_one, 1 - margin, y))
        is_included = (np.arange(len(self.folds.tests)) != fold) | is_empty
        training = replace(
            problem,
            y=y,
            weights=weights / weights.sum(),
            moments=None if self.blocks is None else self.blocks.merged(is_included),
            x_origin=None,
            y_origin=None,
        )
        return training, weights.sum()

    def get_test_weights(self, fold: int, omits_missing_classes: bool) -> Array:
        """Return the weights of the held-out rows, with 0 for those that are not scored.

        A row of a class that the training rows lack has an infinite loss at every alpha.
        """
        rows, training = self.folds.tests[fold], self._get_training_weights(fold)
        weights = self.problem.row_weights[rows] * training.any()
        if not (omits_missing_classes and self._needs_every_class):
            return weights
        (is_zero, is_one), y = self._find_constant_targets(training), self.problem.y[rows]
        return weights * ~((is_zero & (y != 0)) | (is_one & (y != 1))).any(axis=1)

    def _get_training_weights(self, fold: Array) -> Array:
        counts, weights = self.folds.get_training_counts(fold), self.problem.row_weights
        return weights * counts.astype(weights.dtype)

    @property
    def _needs_every_class(self) -> bool:
        problem = self.problem
        is_users_loss = problem.loss is not None and not problem.loss.any_rows
        return problem.fit_intercept and (problem.family.link != "identity" or is_users_loss)

    def _find_constant_targets(self, weights: Array) -> tuple[Array, Array]:
        """Return two masks (1, targets): y is 0, or a probability of 1, in every weighted row.

        A user's loss has no known link, so it must also keep falling toward that side.
        """
        y, family, is_ignored = self.problem.y, self.problem.family, weights[:, None] == 0
        bounds = 0, 1 if family.link == "identity" else family.most
        masks = namespace(y, weights).stack([((y == b) | is_ignored).all(axis=0) for b in bounds])
        if family.link == "identity":
            masks = when(
                masks.any(),
                lambda masks: masks & (_find_tails(self.problem.loss, y) | is_ignored).all(axis=0),
                masks,
            )
        return masks[:1], masks[1:]


@kernel
def _find_tails(loss: MeanLoss, y: Array) -> Array:
    """Return where the loss still falls far out, toward -inf if y is 0 and else toward +inf."""
    direction = jax.numpy.where(y == 0, -1, 1).astype(y.dtype)
    return loss.values(12 * direction, y) < loss.values(8 * direction, y)


def map_folds[Result](
    function: Callable[[int, Estimate], Result],
    request: Request,
    refitter: Refitter,
    alphas: Array,
    alpha_on_sum: bool,
) -> list[Result]:
    """`function(fold, path)` for each fold. On the host, each path is freed after that call."""
    folds = range(len(refitter.folds.tests))
    if not request.placement.on_host:
        paths = request.placement.run(_refit_all, refitter, alphas, alpha_on_sum)
        return [
            function(fold, jax.tree.map(lambda part, fold=fold: part[fold], paths))
            for fold in folds
        ]
    with progress.bar(len(folds), "fold") as advance:

        def visit(fold: int) -> Result:
            result = function(fold, refitter.refit(fold, alphas, alpha_on_sum))
            advance(1)
            return result

        if not refitter.problem.is_dense or refitter.problem.X.size < _WORTH_THREADS:
            return [visit(fold) for fold in folds]
        return side_by_side(visit, folds, core_count())


def _refit_all(refitter: Refitter, alphas: Array, alpha_on_sum: Array) -> Estimate:
    folds = jax.numpy.arange(len(refitter.folds.tests))
    # With no moments to share, folds that run at once would each copy X.
    at_once = refitter.problem.placement.accelerated and refitter.blocks is not None
    return for_each(lambda fold: refitter.refit(fold, alphas, alpha_on_sum), folds, at_once=at_once)
