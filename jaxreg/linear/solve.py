"""The choice of solver, and the way back from its answer to a `Fit`."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, for_each, tracing, update_if
from jaxreg.design import TooManyFeatures
from jaxreg.linear.certification import certify_estimate
from jaxreg.linear.direct import solve_directly
from jaxreg.linear.general import params_shape, solve_generally
from jaxreg.linear.lasso import relax_lasso, solve_lasso
from jaxreg.linear.problem import Estimate, Problem, Start
from jaxreg.linear.sensitivity import with_derivatives
from jaxreg.optimality import Cause
from jaxreg.settings import use_standard_settings
from jaxreg.solvers import ProximalGradient, Solver
from jaxreg.solvers.base import Stopping, retry_with_lower_tolerance
from jaxreg.solvers.general_path import method_name
from jaxreg.solvers.lasso_path import follows_homotopy

Method = Callable[[Problem, Array, Start | None, Stopping], Estimate]


def choose(
    problem: Problem, start: Start | None, solver: Solver | None, is_certified: bool = True
) -> tuple[str, Method]:
    """The user's solver, or else the fastest that applies, with its name."""
    if solver is not None:
        return solver.name, functools.partial(_solve_and_judge, solver)
    method: Method
    by_products = not (problem.is_dense or problem.has_gram)
    if not problem.is_plain or (by_products and not problem.placement.on_host):
        name = method_name(problem.X, problem.penalty, *params_shape(problem))
        method = solve_generally
    elif problem.is_direct:
        name, method = "direct", lambda p, alphas, _, stop: solve_directly(p, alphas, stop)
    else:
        name = "homotopy" if follows_homotopy(problem.strengths, start) else "coordinate descent"
        method = solve_lasso

    if problem.is_plain and by_products and problem.placement.on_host:
        name, method = "sparse", functools.partial(_while_it_fits, method)
    if problem.placement.accelerated and name != "direct" and _can_be_batched(problem):
        name, method = "batched", functools.partial(_in_one_batch, method)
    if is_certified:
        method = functools.partial(_solve_and_refine, method)
    return name, _one_path_under_vmap(method)


def _solve_and_refine(
    method: Method, problem: Problem, alphas: Array, start: Start | None, stopping: Stopping
) -> Estimate:
    estimate = method(problem, alphas, start, stopping)
    estimate = certify_estimate(problem, alphas, estimate, stopping, may_refine=True)
    return estimate if problem.relax is None else relax_lasso(problem, alphas, estimate, stopping)


def _solve_and_judge(
    solver: Solver, problem: Problem, alphas: Array, start: Start | None, stopping: Stopping
) -> Estimate:
    """A named solver is not finished by another. If it stopped short, it runs again."""

    def attempt(inner: Stopping) -> tuple[Estimate, Array]:
        estimate = solve_generally(problem, alphas, start, inner, solver)
        estimate = certify_estimate(problem, alphas, estimate, stopping, may_refine=False)
        return estimate, (estimate.cause == Cause.EXCESS).any()

    return retry_with_lower_tolerance(attempt, stopping)


def _can_be_batched(problem: Problem) -> bool:
    # With no penalty there is only one alpha.
    return problem.penalty.needs_alpha and problem.penalty.convex and problem.relax is None


def _while_it_fits(method: Method, problem: Problem, *rest: Any) -> Estimate:
    """OLS and ridge go by the Gram matrix of the rows if they can, and else by gradient steps."""
    with contextlib.suppress(TooManyFeatures):
        return method(problem, *rest)
    return solve_generally(problem, *rest)


def _in_one_batch(fallback: Method, *task: Any) -> Estimate:
    """All alphas step together, in matrix products. What they leave is for the CPU's method."""
    problem, alphas, start, stopping = task
    estimate = solve_generally(problem, alphas, start, stopping, ProximalGradient())
    is_short = (estimate.residual > stopping.tol).any()
    return update_if(is_short, lambda _: fallback(*task), estimate)


def solve(
    problem: Problem,
    alphas: Array,
    start: Start | None,
    stopping: Stopping,
    solver: Solver | None,
    is_certified: bool = True,
) -> Estimate:
    """The estimate for the user's own X and y. Values that a trace let through give NaN.

    Unless `is_certified`, the default solver's residuals are those of the first-order test alone.
    """
    if start is not None and start.intercept is not None:
        start = Start(start.coef, start.intercept - problem.intercept_shift(start.coef))
    method = choose(problem, start, solver, is_certified)[1]
    if tracing():
        estimate = _under_trace(method, problem, alphas, start, stopping)
    else:
        estimate = method(problem, alphas, start, stopping)
    coef, intercept = estimate.coef, estimate.intercept + problem.intercept_shift(estimate.coef)
    if problem.family.link == "softmax":  # only differences between classes are determined
        intercept = intercept - intercept.mean(axis=1, keepdims=True)
        coef = coef - coef.mean(axis=1, keepdims=True) * problem.penalty.absent
    return estimate._replace(coef=coef, intercept=intercept)


def _under_trace(
    method: Method, problem: Problem, alphas: Array, start: Start | None, stopping: Stopping
) -> Estimate:
    # The fit and its derivatives share the moments.
    if problem.loss is None and problem.has_gram:
        problem = replace(problem, moments=problem.measured_moments)
    valid = jnp.isfinite(alphas) & (alphas >= 0)
    # One bad alpha must not spoil the path that the others share.
    estimate = method(
        *jax.lax.stop_gradient((problem, jnp.where(valid, alphas, 1), start, stopping))
    )
    valid &= problem.penalty.valid & (problem.row_weights >= 0).all()
    valid &= problem.family.accepts(problem.y).all()
    estimate = estimate._replace(
        coef=jnp.where(valid[:, None, None], estimate.coef, jnp.nan),
        intercept=jnp.where(valid[:, None], estimate.intercept, jnp.nan),
        residual=jnp.where(valid, estimate.residual, jnp.nan),
    )
    return with_derivatives(estimate, estimate.residual <= stopping.tol, problem, alphas)


def _one_path_under_vmap(method: Method) -> Method:
    """Make a batch that differs only in alpha one longer path."""
    if not tracing():
        return method
    batchable = jax.custom_batching.custom_vmap(method)

    def solve_batch(batched: list[Any], *args: Any) -> Estimate:
        problem, alphas, *rest = args
        if batched[1] and sum(jax.tree.leaves(batched)) == 1:
            path = batchable(problem, alphas.ravel(), *rest)
            return jax.tree.map(lambda a: a.reshape(*alphas.shape, *a.shape[1:]), path)
        leaves, structure = jax.tree.flatten(args)
        flags = jax.tree.leaves(batched)

        def solve_lane(own: dict[int, Array]) -> Estimate:
            given = (own.get(index, leaf) for index, leaf in enumerate(leaves))
            return method(*jax.tree.unflatten(structure, given))

        # On a CPU, lanes in step would all wait for the slowest, and take every branch.
        lanes = {index: leaf for index, leaf in enumerate(leaves) if flags[index]}
        return for_each(solve_lane, lanes, at_once=problem.placement.accelerated)

    @batchable.def_vmap
    def rule(size: int, batched: list[Any], problem: Problem, *rest: Any) -> tuple[Estimate, Any]:
        with use_standard_settings(problem.placement.dtype):
            estimate = solve_batch(batched, problem, *rest)
        return estimate, jax.tree.map(lambda _: True, estimate)

    return batchable
