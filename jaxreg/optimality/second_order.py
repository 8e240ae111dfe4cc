"""The second-order test: Newton steps from an answer, which measure its excess and can remove it.

The steps minimize the augmented Lagrangian of `smooth(x) + penalty(z)` subject to `x = z`. With a
short step `tau`, a pair of `z = prox(v)` and its subgradient `s = (v - z) / tau` gives

    gradient = grad smooth(x) + s
    hessian  = hess smooth(x) + (I - J) / tau

where J is the Jacobian of the prox. It is 1 on the support and 0 where a coefficient is held, so
this is Newton's method on the support, for any penalty (Li, Sun and Toh, 2018). The system is
solved by Hessian-vector products on the rows, which do not square the condition number.

Half the Newton decrement, `gradient @ solve(hessian, gradient) / 2`, is the excess if the quadratic
model holds over the step. Two checks establish that:

- The model's subgradient after the step is a true one, so that no coefficient enters or leaves.
- The true gradient after the step is the model's, so that no curvature vanishes on the way.

Together they make the model's gradient a dual point whose gap is the decrement. If one fails, a
line search follows the step and the test is repeated. Any gain on the way counts as excess.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon, positive_or, select
from jaxreg.krylov import solve_by_conjugate_directions
from jaxreg.optimality.causes import Cause
from jaxreg.optimality.duality_gap import NOISE_FACTOR, compute_rounding
from jaxreg.optimality.expansion import SmoothFunction, add_smooth_terms, compute_tolerances
from jaxreg.optimality.first_order import normalize_violation
from jaxreg.optimality.lagrangian import Iterate, Prox, search_line
from jaxreg.optimality.null_space import compute_damping
from jaxreg.proximal import Parts

_MAX_PRODUCTS = 20_000  # gradients and Hessian-vector products in one run
_STEP_COST = 20  # a Newton step counts as this many toward `max_steps`
_MAX_STALLS = 30
_MAX_INDEFINITE_STEPS = 5  # Newton's method is not the solver for a function that is not convex
_MAX_UNSTEADY_ROUNDING = 1e-11  # as a share of the magnitude


class Verdict(NamedTuple):
    params: Array
    residual: Array
    is_refined: Array  # whether `params` differ from the given ones
    cause: Array
    refined: Array  # the last point, whether or not it is returned as `params`
    scale: Array  # of the gauge there
    steps: Array


class _Step(NamedTuple):
    """What one Newton step found at the point where it began."""

    total: Array  # the objective
    ceiling: Array  # the same, plus its tolerance and rounding error
    gain: Array  # of the step, as a share of the objective
    excess: Array  # the same for the model's step, less the rounding floor
    is_optimal: Array
    stall_count: Array  # 1 if the step was rounding noise or its line search failed
    indefinite_count: Array  # 1 if it found negative curvature
    cause: Array
    scale: Array
    products: Array


class _Run(NamedTuple):
    iterate: Iterate
    best: Array
    best_total: Array
    last: _Step  # with the gain and the counts summed over the run
    steps: Array
    is_done: Array


def certify(
    function: SmoothFunction,
    penalty: Parts,
    params: Array,
    residual: Array,
    tol: Array,
    max_steps: Array,
    may_refine: Array,
    is_due: Array,
) -> Verdict:
    """Judge `params`, whose first-order residual is `residual`.

    Args:
        may_refine: Whether rejected `params` may be replaced by the result of the Newton steps.
        is_due: If false, nothing is computed and `residual` stands.
    """
    is_stationary, step_limit = residual <= tol, min(100 + 4 * params.size, 500)
    indefinite_limit = jnp.where(is_stationary, _MAX_STALLS, _MAX_INDEFINITE_STEPS)

    def is_unfinished(run: _Run) -> Array:
        last, can_refine = run.last, may_refine & (_STEP_COST * run.steps < max_steps)
        is_useful = can_refine | (is_stationary & (last.gain <= tol)) | (run.steps == 0)
        has_budget = (run.steps < step_limit) & (last.products < _MAX_PRODUCTS)
        is_stalled = (last.stall_count >= _MAX_STALLS) | (last.indefinite_count >= indefinite_limit)
        return ~run.is_done & is_useful & has_budget & ~is_stalled & (last.cause < Cause.DIVERGED)

    def advance(run: _Run) -> _Run:
        is_first, (x, z, _) = run.steps == 0, run.iterate
        iterate, step = _take_step(function, penalty, run.iterate, tol, is_first, run.last)
        is_feasible = (x == z).all()
        has_risen = is_feasible & ~(step.total <= run.last.ceiling)
        step = step._replace(is_optimal=step.is_optimal & is_feasible & ~has_risen)
        # Except at a stationary start, a second accepted step follows, which doubles the digits.
        is_done = step.is_optimal & jnp.where(is_first, is_stationary, run.last.is_optimal)
        tie = (tol + epsilon(x) ** 0.5) * abs(step.total)
        is_best = is_feasible & (step.total <= run.best_total + jnp.where(is_done, tie, 0))
        step = step._replace(
            gain=run.last.gain + jnp.where(is_done, step.excess, step.gain),
            stall_count=run.last.stall_count + (step.stall_count | has_risen),
            ceiling=jnp.fmin(run.last.ceiling, jnp.where(is_feasible, step.ceiling, jnp.inf)),
            indefinite_count=run.last.indefinite_count + step.indefinite_count,
            products=run.last.products + step.products,
        )
        best = select(is_best, (z, step.total), (run.best, run.best_total))
        return _Run(iterate, *best, step, run.steps + 1, is_done)

    zero, zeros, count = jnp.zeros_like(residual), jnp.zeros_like(params), jnp.int32(0)
    blank = _Step(
        zero, zero + jnp.inf, zero, zero, jnp.array(False), count, count, count, zeros, count
    )
    start = _Run(Iterate(params, params, zeros), params, zero + jnp.inf, blank, count, ~is_due)
    run = jax.lax.while_loop(is_unfinished, advance, start)

    last, given_residual = run.last, jnp.maximum(residual, run.last.gain)
    is_refined = is_due & may_refine & ~(run.is_done & (given_residual <= tol)) & (run.steps > 1)
    is_convex = last.indefinite_count == 0
    is_refined &= run.is_done | is_convex
    residual = jnp.where(is_refined & run.is_done, last.excess, given_residual)
    residual = jnp.where(~run.is_done & (residual <= tol), jnp.inf, residual)
    cause = jnp.where(is_convex | (last.cause >= Cause.DIVERGED), last.cause, Cause.UNKNOWN)
    is_excess = (cause == Cause.UNKNOWN) & is_stationary & ~may_refine & (last.gain > tol)
    cause = jnp.where(residual <= tol, Cause.UNKNOWN, jnp.where(is_excess, Cause.EXCESS, cause))
    params = jnp.where(is_refined, run.best, params)
    return Verdict(
        params, residual, is_refined, cause.astype(jnp.int32), run.best, last.scale, run.steps
    )


def _take_step(
    function: SmoothFunction,
    penalty: Parts,
    iterate: Iterate,
    tol: Array,
    is_first: Array,
    previous: _Step,
) -> tuple[Iterate, _Step]:
    x, eps = iterate.x, epsilon(iterate.x)
    # A weak L2 term would be lost to rounding in `I - J`, so it joins the smooth part.
    (thresholds, l2), rough = penalty.get_growth(x), penalty.remove_l2()
    function = add_smooth_terms(function, penalty, l2)
    local = function.expand(x)
    scale, penalty_value = local.gauge.scale, penalty.compute_value(x)
    limits = compute_tolerances(local, x, abs(penalty_value), thresholds, l2, tol)
    prox = Prox.create(rough, x, local.gauge, limits, is_first)

    given = iterate.z + prox.step * jnp.where(is_first, -local.gradient, iterate.subgradient)
    z, multiply_jacobian = jax.linearize(lambda v: rough.prox(v, prox.step), given)
    paired, subgradient = prox.project(z, (given - z) / prox.step)
    start = Iterate(x, z, subgradient)
    gradient = local.gradient + start.subgradient

    def multiply_penalty(move: Array) -> Array:
        return (move - multiply_jacobian(move)) / prox.step

    # Centring does not remove the rounding error that a large mean has left in a column.
    damping = compute_damping(local.data_scale)
    is_held = multiply_jacobian(jnp.ones_like(x)) == 0
    # The Jacobian is exact for L1 terms and bounds. An iterative prox may lose half its digits.
    jacobian_error = eps**0.5 * penalty.has_terms
    newton = solve_by_conjugate_directions(
        lambda move: local.multiply_hessian(move) + multiply_penalty(move) + damping * move,
        -gradient,
        limits.gradient,
        diagonal=scale**2 + is_held / prox.step,
        curvature_noise=64 * eps * scale**2 + jacobian_error / prox.step,
        max_steps=jnp.minimum(50 + 3 * x.size, _MAX_PRODUCTS - previous.products),
        memory_size=function.memory_size,
    )
    move, decrement = newton.solution, newton.decrement
    search = search_line(function, prox, start, given, move, decrement, local, limits)

    change = multiply_penalty(move)
    modelled = start.subgradient + change
    kkt_error = prox.project(paired + move - prox.step * change, modelled)[1] - modelled
    gradient_error = search.full_step_gradient + modelled
    slack = 2 * limits.harmless + NOISE_FACTOR * (limits.noise + eps * abs(modelled))
    slack += 4 * eps * abs(z) / prox.long_step
    undamped = newton.residual + damping * move
    keeps_support = ((abs(kkt_error) <= slack) & (abs(undamped) <= 2 * limits.harmless)).all()
    # Rounding the fitted values adds an error that can hide the vanishing curvature of one outlier.
    # It is allowed for in full only once the last step has left the curvature as it was.
    is_steady = (abs(scale - previous.scale) <= scale / 20).all()
    rounding = jnp.minimum(limits.rounding, _MAX_UNSTEADY_ROUNDING * local.gauge.magnitude)
    allowed = jnp.where(
        is_steady, slack + limits.rounding * scale, limits.harmless + rounding * scale
    )
    keeps_curvature = (abs(gradient_error) <= abs(gradient) / 10 + allowed).all()
    keeps_curvature &= search.length <= 1

    def normalize(excess: Array) -> Array:
        return jnp.maximum(excess - limits.floor, 0) / positive_or(limits.objective, 1)

    # If the function is not convex, only stationarity can be asked for.
    violation = (abs(gradient) / scale).max()
    gauge, size = local.gauge, jnp.vdot(abs(x), scale)
    first_order = normalize_violation(violation, x, size, penalty, gauge).max()
    first_order /= jnp.where(is_first, 10, 1)  # the solver measured it with a gauge of its own
    excess = jnp.where(
        newton.is_indefinite, first_order, normalize(jnp.maximum(search.length, 1) * decrement / 2)
    )
    is_optimal = (excess <= tol) & (newton.is_indefinite | (keeps_support & keeps_curvature))

    # Where rounding the predictions costs more than `tol`, a small decrement is an accident.
    error, floor = compute_rounding(jnp.vdot(abs(x), local.data_scale), gauge.magnitude)
    is_resolved = error**2 / 16 <= tol * limits.objective + floor
    is_noise = (excess > tol) & (decrement <= limits.rounding**2)
    is_finite = jnp.isfinite(local.value) & jnp.isfinite(local.gradient).all()
    causes = {  # the first that applies
        Cause.DIVERGED: ~jnp.isfinite(x).all() | (~is_first & ~is_finite),
        Cause.NONFINITE_VALUE: ~jnp.isfinite(local.value),
        Cause.NONFINITE_GRADIENT: ~is_finite,
        Cause.NO_MINIMUM: search.length >= 1 / eps,
        Cause.PRECISION: ~is_resolved
        | (limits.rounding**2 > tol * limits.objective + limits.floor),
    }
    cause = jnp.select(list(causes.values()), list(causes), Cause.UNKNOWN)
    total = local.value + rough.shares(x).sum()
    step = _Step(
        total=total,
        ceiling=total + limits.value + tol * limits.objective,
        gain=normalize(search.length * decrement / 2),
        excess=excess,
        is_optimal=is_optimal & is_resolved & (cause < Cause.DIVERGED) & jnp.isfinite(slack).all(),
        stall_count=(is_noise | ~search.is_found | (is_optimal & ~is_resolved)).astype(jnp.int32),
        indefinite_count=newton.is_indefinite.astype(jnp.int32),
        cause=cause.astype(jnp.int32),
        scale=scale,
        products=newton.steps + search.trials,
    )
    # A step that a kink cut short keeps its multiplier, so that the Lagrangian falls monotonically.
    end, is_full = search.iterate, search.length > 0.5
    return end._replace(x=jnp.where(is_full, end.z, end.x)), step
