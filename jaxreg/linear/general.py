"""Any loss with any penalty and any solver."""

from dataclasses import replace

import jax

from jaxreg.arrays import Array, for_each, namespace
from jaxreg.linear.problem import Estimate, Problem, Start
from jaxreg.linear.scaling import set_up
from jaxreg.linear.strong_convexity import is_strongly_convex
from jaxreg.optimality.duality_gap import Gap, compute_gap, tighten_tolerance
from jaxreg.solvers import Solver
from jaxreg.solvers.base import Stopping, in_given_order
from jaxreg.solvers.general_path import search_both_ways, solve_general_path, train_path


def solve_generally(
    problem: Problem,
    alphas: Array,
    start: Start | None,
    stopping: Stopping,
    solver: Solver | None = None,
) -> Estimate:
    """By the user's solver, or else by the default one."""
    if not _gains_by_few_rows(problem, solver):
        return _solve_each_target(problem, alphas, start, stopping, solver)
    _, x_mean, y_mean = problem.least_squares
    small, start = problem.with_few_rows(), start and Start(start.coef, None)
    found = _solve_each_target(small, alphas, start, stopping, solver)
    return found._replace(intercept=y_mean - found.coef @ x_mean)


def _gains_by_few_rows(problem: Problem, solver: Solver | None) -> bool:
    if problem.loss is not None or not problem.has_gram:
        return False
    is_ours = solver is None or problem.placement.accelerated
    return not problem.is_dense or (is_ours and len(problem.X) > 2 * problem.X.shape[1])


def params_shape(problem: Problem) -> tuple[int, int]:
    """The shape of the parameters that a solver sees."""
    return problem.y.shape[1] if problem.joins_targets else 1, problem.X.shape[1] + 1


def _solve_each_target(
    problem: Problem, alphas: Array, start: Start | None, stopping: Stopping, solver: Solver | None
) -> Estimate:
    if problem.joins_targets or problem.y.shape[1] == 1:
        return _solve_jointly(problem, alphas, start, stopping, solver)

    def solve_target(case: tuple[Array, Start | None]) -> Estimate:
        y, start = jax.tree.map(lambda part: part[None], case)
        return _solve_jointly(replace(problem, y=y.T), alphas, start, stopping, solver)

    each = for_each(solve_target, (problem.y.T, start), "target", problem.placement.accelerated)
    coef, intercept = each.coef[:, :, 0].swapaxes(0, 1), each.intercept[:, :, 0].T
    gap = Gap(each.gap.required_curvature.max(axis=0), each.gap.covers_penalized.all(axis=0))
    return Estimate(coef, intercept, each.steps.max(axis=0), each.residual.max(axis=0), gap=gap)


def _solve_jointly(
    problem: Problem, alphas: Array, start: Start | None, stopping: Stopping, solver: Solver | None
) -> Estimate:
    setup, xp = set_up(problem, start, stopping), namespace(problem.y, alphas)
    # In the solvers' units, the columns and the null model's misfit are all about 1.
    scale = setup.varies.astype(alphas.dtype)
    inner = stopping._replace(tol=tighten_tolerance(stopping.tol, setup.penalty, scale))
    if solver is not None:
        found = train_path(setup.rows, setup.penalty, alphas, setup.start, inner, solver)
    else:
        order = xp.argsort(-alphas, stable=True)
        solve = solve_general_path if problem.penalty.convex or start else search_both_ways
        found = solve(setup.rows, setup.penalty, alphas[order], setup.start, inner)
        found = in_given_order(found, order)
    scaled, one = found.coef[..., :-1], xp.ones((), alphas.dtype)
    gap = compute_gap(found.residual, scaled, alphas, setup.penalty, scale, one, stopping.tol)
    required = xp.where(setup.has_level, gap.required_curvature, xp.inf)
    is_tested = (required > 0) & (found.residual <= stopping.tol)
    if _can_bound_curvature(problem) and is_tested.any():
        is_tested &= is_strongly_convex(setup.rows, found.coef, found.residual, is_tested)
        required = xp.where(is_tested, 0, required)
    gap = gap._replace(required_curvature=required)
    coef = problem.strengths.clip(scaled * setup.to_coef)
    intercept = setup.level + setup.rows.unit * found.coef[..., -1] - coef @ setup.x_mean
    level = None if problem.loss is None else setup.level + xp.zeros_like(intercept)
    intercept *= problem.fit_intercept
    return Estimate(coef, intercept, found.steps, found.residual, gap=gap, null_level=level)


def _can_bound_curvature(problem: Problem) -> bool:
    """On the host, where that saves compiling the second-order test. Least squares has its own."""
    is_tall = problem.placement.on_host and problem.is_dense and problem.has_gram
    return (
        is_tall and problem.loss is not None and problem.y.shape[1] == 1 and problem.penalty.plain
    )
