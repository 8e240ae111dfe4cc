"""Ending a default grid before the classes separate.

A penalty that levels off, as MCP and SCAD do, cannot bound a large coefficient. Once the selected
features separate the rows, the objective has no minimum. On wide data that happens early.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.arrays import Array, namespace, repeat, when
from jaxreg.linear.problem import Problem, Start
from jaxreg.linear.solve import solve
from jaxreg.optimality import Cause
from jaxreg.solvers.base import Stopping

# Applies a function to each problem that shares the grid, and stacks the results.
type ProblemMap = Callable[[Callable[[Problem], Array]], Array]

# Multiples of the first alpha, in segments that are solved together. The first is a warm-up.
_PILOT_RATIOS = np.r_[30, 10, 3, 1.2, np.geomspace(1, 1e-3, 100)].reshape(-1, 4)
# Zero is stationary at the first alpha, but a nearly separating model can still have a lower
# objective there. A truncated grid starts higher, to include the empty model.
_FIRST_RATIO = 2
_MAX_ATTEMPTS = 6
_RETAINED_SHARE = 0.8  # of the logarithmic range, after an attempt that still separates


class _PilotState(NamedTuple):
    segment: Array
    start: Start
    converged_count: Array  # of the alphas before the first failure in the last solved segment
    is_separated: Array


def can_separate(problem: Problem) -> bool:
    """Whether the penalty is not convex, and the loss is not known to grow in both directions."""
    if problem.loss is None or problem.penalty.convex:
        return False
    return problem.family.link != "identity" or not problem.loss.any_rows


def truncate_grid(alphas: Array, map_problems: ProblemMap, stopping: Stopping) -> Array:
    """Return `alphas` if no problem separates on it, and otherwise as many that end before that."""
    xp, largest = namespace(alphas), alphas[0]
    exponents = xp.linspace(0, 1, len(alphas), dtype=alphas.dtype)

    def make_grid(ratio: Array) -> Array:
        return largest * _FIRST_RATIO * (ratio / _FIRST_RATIO) ** exponents

    # Local minima depend on the spacing of the grid, so the pilot's result is only an estimate.
    def verify_ratio(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        ratio, _, attempts = state

        def check_separation(problem: Problem) -> Array:
            causes = solve(problem, make_grid(ratio), None, stopping, None).cause
            return (causes == Cause.SEPARATION).any()

        is_separated = map_problems(check_separation).any()
        return xp.where(is_separated, ratio**_RETAINED_SHARE, ratio), is_separated, attempts + 1

    def respace_grid(_: Array) -> Array:
        first = ratio, xp.ones((), bool), xp.zeros((), int)
        last = repeat(lambda state: state[1] & (state[2] < _MAX_ATTEMPTS), verify_ratio, first)
        return make_grid(last[0])

    ratio = map_problems(lambda problem: _find_last_ratio(problem, largest, stopping)).max()
    return when(largest * ratio > alphas[-1], respace_grid, alphas)


def _find_last_ratio(problem: Problem, largest: Array, stopping: Stopping) -> Array:
    """Follow a path down to its first separation, and return the alpha before that over `largest`.

    Return 0 if it never separates, or does so before any alpha below `largest` has converged.
    """
    xp = namespace(largest, problem.y)
    ratios = xp.asarray(_PILOT_RATIOS, largest.dtype)

    def solve_segment(state: _PilotState) -> _PilotState:
        path = solve(problem, largest * ratios[state.segment], state.start, stopping, None)
        return _PilotState(
            state.segment + 1,
            Start(path.coef[-1], path.intercept[-1]),
            state.segment * ratios.shape[1] + xp.argmin(path.residual <= stopping.tol),
            (path.cause == Cause.SEPARATION).any(),
        )

    coef, zero = (
        xp.zeros((problem.y.shape[1], problem.X.shape[1]), largest.dtype),
        xp.zeros((), int),
    )
    first = _PilotState(zero, Start(coef, coef[:, 0]), zero, xp.zeros((), bool))
    last = repeat(lambda s: (s.segment < len(ratios)) & ~s.is_separated, solve_segment, first)
    ratio = ratios.ravel()[xp.maximum(last.converged_count - 1, 0)]
    return xp.where(last.is_separated & (ratio < 1), ratio, 0)
