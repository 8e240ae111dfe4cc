"""`minimize`: a whole run of the trainer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import inputs
from jaxreg.arrays import Array, kernel, pytree, static, tracing
from jaxreg.derivatives import differentiated_as
from jaxreg.devices import allow_explicit_axes
from jaxreg.generic.certification import certify_run
from jaxreg.generic.task import Task, read_params, read_task
from jaxreg.optimality import Cause
from jaxreg.optimality.second_order import Verdict
from jaxreg.placement import Placement
from jaxreg.solvers.base import DEFAULT_MAX_STEPS, Solver, Stopping
from jaxreg.solvers.minibatches import Minibatches
from jaxreg.solvers.sensitivity import differentiable_minimizer
from jaxreg.solvers.trainer import History, Progress, begin, record, resume
from jaxreg.status import Status, find_nonfinite_data, warn_if_unconverged

_LONGEST_HISTORY = 10**7


@pytree
class Minimum:
    """What `minimize` returns."""

    params: Any
    value: Array  # of the function plus the penalty
    converged: Array  # whether `residual` is at most `tol`
    steps: Array
    residual: Array  # the relative violation of optimality, or the relative excess if larger
    history: History | None  # under a trace, filled up to `max_steps` with NaN
    solver: str = static()


@allow_explicit_axes
def minimize(
    fun: Callable[..., Array],
    params: Any,
    *args: Any,
    penalty: Any = None,
    alpha: Any = None,
    solver: Any = None,
    tol: Any = None,
    max_steps: Any = None,
    batch_size: int | None = None,
    key: Array | None = None,
    history: bool = False,
    dtype: Any = None,
) -> Minimum:
    """Minimize `fun(params, *args) + alpha * penalty(params)`, starting from `params`.

    Args:
        fun: A differentiable JAX function that returns a scalar.
        params: Any pytree of arrays.
        penalty: One penalty for all leaves, or a pytree prefix of penalties, with None for none.
        solver: An optax optimizer or one from `jaxreg.solvers`. By default `ProximalGradient()`.
        batch_size: Train on this many rows at a time, of each array in `args` that is as long as
            the first. `fun` should be a mean over rows. A step is then a pass over all of them.
        key: A `jax.random` key for the order of the rows. By default, a fixed one.
        history: Record the value and the residual at every step.

    The other arguments are those of `fit`. If `fun` is not convex, `converged` certifies a
    stationary point.

    >>> from jaxreg.penalties import L1
    >>> def distance(w, target):
    ...     return ((w - target) ** 2).sum() / 2
    >>> found = minimize(distance, np.zeros(2), np.array([3.0, 0.5]), penalty=L1(), alpha=1)
    >>> print(found.params.round(6), found.converged)
    [2. 0.] True
    """
    if batch_size is not None:
        batch_size = inputs.read_count("batch_size", batch_size, least=1)
    elif key is not None:
        raise ValueError("key has no batches to shuffle. Pass batch_size=, or no key.")
    placement = Placement.of(*jax.tree.leaves((params, args)), dtype=dtype)
    with placement.scope():
        params = read_params(params, args, placement)
        may_refine = np.asarray(solver is None)
        task, solver = read_task(placement, fun, params, args, penalty, alpha, solver, batch_size)
        stopping = Stopping.read(tol, max_steps, placement.dtype)
        if batch_size and task.rows and batch_size < task.rows:
            key = jax.random.key(0) if key is None else key
            solver = Minibatches(solver, key, task.rows, batch_size)
        log = np.empty((_history_length(max_steps) if history else 0, 0))  # only its length counts
        with stopping.on_interrupt():
            result, cause = placement.run(
                _minimize, task, params, stopping, solver, may_refine, log
            )
    diagnose = partial(find_nonfinite_data, data=(task.data, task.function))
    status = Status(result.residual, result.steps, cause)
    warn_if_unconverged(status, stopping, result.solver, diagnose=diagnose)
    if result.history is None or tracing():
        return result
    return replace(result, history=History(*(log[: result.steps + 1] for log in result.history)))


def _history_length(max_steps: Any) -> int:
    steps = DEFAULT_MAX_STEPS if max_steps is None else inputs.read_count("max_steps", max_steps, 0)
    if steps > _LONGEST_HISTORY:
        raise ValueError(f"A history holds at most {_LONGEST_HISTORY:,} steps. Lower max_steps.")
    return steps + 1


@kernel
def _minimize(
    task: Task, params: Any, stopping: Stopping, solver: Solver, may_refine: Array, log: Array
) -> tuple[Minimum, Array]:
    """The result, and the cause of a failure. Only the default solver's answer may be refined."""
    fixed, params, stopping, solver = jax.lax.stop_gradient((task, params, stopping, solver))
    start = fixed.flatten(params)
    objective = fixed.objective(start)

    def run_round(state: tuple[Progress, Verdict, Array]) -> tuple[Progress, Verdict, Array]:
        progress, _, tol = state
        progress = resume(solver, objective, progress, stopping._replace(tol=tol))
        verdict = certify_run(fixed, start, progress, stopping, may_refine, jnp.array(True))
        return progress, verdict, jnp.minimum(tol, progress.residual) / 100

    def is_unfinished(state: tuple[Progress, Verdict, Array]) -> Array:
        """After an excess, the solver goes on to a smaller gradient."""
        progress, verdict, tol = state
        can_go_on = (progress.steps < stopping.max_steps) & (tol > 1e-6 * stopping.tol)
        return (verdict.cause < 0) | ((verdict.cause == Cause.EXCESS) & can_go_on)

    first, zero = begin(solver, objective, start, len(log)), jnp.zeros_like(stopping.tol)
    pending = Verdict(start, zero, jnp.array(False), jnp.int32(-1), start, start, jnp.int32(0))
    last, verdict, _ = jax.lax.while_loop(is_unfinished, run_round, (first, pending, stopping.tol))
    found = verdict.params, objective.total(objective.at(verdict.params))
    history = record(last.history, last.steps, History(found[1], verdict.residual))
    if history is not None:
        history = history._replace(value=history.value + fixed.compute_frozen_penalty())
    converged = verdict.residual <= stopping.tol
    flat, value = differentiated_as(_minimum, found, converged, task, last.gauge.scale)
    status = converged, last.steps, verdict.residual, history
    value += task.compute_frozen_penalty()
    return Minimum(task.unflatten(flat), value, *status, solver.name), verdict.cause


def _minimum(found: tuple[Array, Array], task: Task, scale: Array) -> tuple[Array, Array]:
    objective = task.objective(found[0])
    flat = differentiable_minimizer(
        found[0], lambda flat: task.value_and_gradient(flat)[1], objective.penalty, scale
    )
    return flat, objective.total(objective.at(flat))
