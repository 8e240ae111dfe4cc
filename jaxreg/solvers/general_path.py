"""A path for any loss and penalty: by proximal Newton, on working sets if the penalty allows."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array, for_each, kernel, namespace, tracing
from jaxreg.design import Rows, Sparse
from jaxreg.proximal import Sum
from jaxreg.solvers.base import Solution, Solver, Stopping
from jaxreg.solvers.proximal_gradient import ProximalGradient
from jaxreg.solvers.proximal_newton import goes_by_rows, newton_path, objective_of
from jaxreg.solvers.screening import excess_at, screen
from jaxreg.solvers.trainer import train
from jaxreg.solvers.working_sets import Attempt, Sizes, follow_path
from jaxreg.threads import serial_blas

_SIZES = Sizes(64, 1.2, 16)
# Where the cost is linear in the size, spare features are cheap next to spare alphas.
_ROOMY = Sizes(256, 1.2, 64, block=10, look_ahead=3)
_FEW_FEATURES = 128
_WARM_UP = np.geomspace(30, 1.2, 12)


def method_name(X: Array, penalty: Sum, targets: int, columns: int) -> str:
    """That of the solver with which a path begins."""
    on_working_sets = penalty.sparse and columns - 1 > _FEW_FEATURES
    is_large = targets * (_SIZES.smallest if on_working_sets else columns) > _largest_hessian(X)
    return ProximalGradient.name if is_large else "proximal Newton"


def solve_general_path(
    rows: Rows, penalty: Sum, alphas: Array, start: Array, stopping: Stopping
) -> Solution:
    """Solve at descending alphas, for parameters of shape (targets, features + 1)."""
    xp, features = namespace(rows.y, alphas), start.shape[1] - 1
    sizes = _ROOMY if rows.is_lazy or goes_by_rows(rows, penalty) else _SIZES
    if tracing():  # the size is fixed, and only a lasso has a bound: one feature per prediction
        sizes = sizes._replace(smallest=2 * rows.y.size + 128 if penalty.is_lasso else features)
    can_pick = not rows.is_lazy or (isinstance(rows.columns.centred.X, Sparse) and not tracing())
    if not (penalty.sparse and can_pick) or features <= max(_FEW_FEATURES, sizes.smallest):
        return _solve_with_all(rows, penalty, alphas, start, stopping)

    def attempt(chosen: Array, alphas: Array, guess: Array, _: Array) -> Attempt:
        subset = rows._replace(columns=rows.columns[chosen])
        own = penalty.map(lambda array: array[..., chosen[:-1]])
        inner = _solve_with_all(subset, own, alphas, guess.T, stopping)
        return screen(rows, subset, penalty, alphas, chosen, inner, stopping.tol)

    start = xp.concatenate([penalty.strengths.clip(start[:, :-1]), start[:, -1:]], axis=1)
    excess = excess_at(rows, penalty, alphas[0], start)
    with serial_blas():
        solution = follow_path(attempt, alphas, start.T, excess, sizes, stopping, always=1)
    return solution._replace(coef=solution.coef.mT)


def search_both_ways(
    rows: Rows, penalty: Sum, alphas: Array, start: Array, stopping: Stopping
) -> Solution:
    """For a penalty that is not convex: come down from larger alphas, and climb back up.

    Each way can end in a different local minimum, and the lower one is kept.
    """
    xp, count = namespace(rows.y, alphas), len(alphas)
    route = xp.concatenate([alphas[0] * _WARM_UP.astype(alphas.dtype), alphas, alphas[::-1]])
    found = solve_general_path(rows, penalty, route, start, stopping)
    totals = _totals(rows, penalty, route, found.coef)
    totals = xp.where(found.residual <= stopping.tol, totals, xp.inf)
    down, up = len(_WARM_UP) + np.arange(count), len(route) - 1 - np.arange(count)
    is_lower = totals[up] + stopping.tol * abs(totals[up]) < totals[down]
    return jax.tree.map(lambda part: part[xp.where(is_lower, up, down)], found)


@kernel
def _totals(rows: Rows, penalty: Sum, alphas: Array, params: Array) -> Array:
    def total(alpha: Array, params: Array) -> Array:
        objective = objective_of(rows, penalty.at(alpha))
        return objective.total(objective.at(params))

    return for_each(lambda case: total(*case), (alphas, params), at_once=not rows.is_lazy)


@kernel
def train_path(
    rows: Rows, penalty: Sum, alphas: Array, start: Array, stopping: Stopping, solver: Solver
) -> Solution:
    """All alphas at once on the generic trainer, each from the same start with its own status.

    Only dense X gains by that. For any other, each alpha starts from the one before.
    """

    def solve(start: Array, alpha: Array) -> tuple[Array, Solution]:
        last = train(solver, objective_of(rows, penalty.at(alpha)), start, stopping)
        found = Solution(last.point.params, last.steps, last.residual)
        return jnp.where(found.residual >= 0, found.coef, start), found

    if rows.is_lazy:
        return jax.lax.scan(solve, start, alphas)[1]
    return jax.vmap(solve, (None, 0))(start, alphas)[1]


def _solve_with_all(
    rows: Rows, penalty: Sum, alphas: Array, start: Array, stopping: Stopping
) -> Solution:
    size = len(rows.y) if goes_by_rows(rows, penalty) else start.size
    if size > _largest_hessian(rows.columns.centred.X if rows.is_lazy else None):
        return train_path(rows, penalty, alphas, start, stopping, ProximalGradient())
    return newton_path(rows, penalty, alphas, start, stopping)


def _largest_hessian(X: Array) -> int:
    """With more parameters than this, gradient steps are cheaper."""
    return 300 if isinstance(X, Sparse) else 1600
