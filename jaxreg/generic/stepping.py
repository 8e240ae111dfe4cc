"""The trainer one step at a time, for a loop of the user's own."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, kernel, pytree, update_if, when
from jaxreg.devices import allow_explicit_axes, with_automatic_axes
from jaxreg.generic.certification import certify_run
from jaxreg.generic.task import Task, read_params, read_task
from jaxreg.placement import Placement
from jaxreg.solvers.base import Solver, Stopping
from jaxreg.solvers.trainer import Progress, advance, begin, regauge


@pytree
class TrainerState:
    """The public fields are those of `Minimum`, for the arguments of the latest call."""

    params: Any
    value: Array
    converged: Array
    steps: Array
    residual: Array
    _start: Array
    _progress: Progress


@dataclass(frozen=True, eq=False)
class Trainer:
    """`minimize` as two pure functions, which run under `jit`, `vmap` and `scan`.

    >>> import numpy as np
    >>> from jaxreg.penalties import L1
    >>> trainer = Trainer(lambda w, target: ((w - target) ** 2).sum() / 2, penalty=L1(), alpha=1)
    >>> target = np.array([3.0, 0.5])
    >>> state = trainer.init(np.zeros(2), target)
    >>> while not state.converged:
    ...     state = trainer.step(state, target)
    >>> state.params.round(6)
    array([2., 0.])
    """

    fun: Callable[..., Array]
    _: KW_ONLY
    penalty: Any = None
    alpha: Any = None
    solver: Any = None
    tol: Any = None
    dtype: Any = None

    def init(self, params: Any, *args: Any) -> TrainerState:
        """The state at `params`. `args` go to the function."""
        return self._run(params, None, args, None)

    def step(self, state: TrainerState, *args: Any, alpha: Any = None) -> TrainerState:
        """The state after one step. `args` and `alpha` may differ from one step to the next."""
        return self._run(state.params, state, args, alpha)

    @allow_explicit_axes
    def _run(self, params: Any, state: Any, args: tuple[Any, ...], alpha: Any) -> TrainerState:
        placement = Placement.of(*jax.tree.leaves((params, args)), dtype=self.dtype)
        with placement.scope():
            params = read_params(params, args, placement) if state is None else params
            params, state = placement.cast_floats(jax.tree.map(_read_leaf, (params, state)))
            alpha = self.alpha if alpha is None else alpha
            task, solver = read_task(
                placement, self.fun, params, args, self.penalty, alpha, self.solver
            )
            tol = Stopping.read(self.tol, None, placement.dtype).tol
            return placement.run(_next, task, params, state, solver, tol)


def _read_leaf(leaf: Array) -> Array:
    return with_automatic_axes("state", leaf) if isinstance(leaf, jax.Array) else leaf


@kernel
def _next(task: Task, params: Any, state: Any, solver: Solver, tol: Array) -> TrainerState:
    flat = task.flatten(params)
    start = flat if state is None else state._start
    objective = task.objective(start)
    if state is None:
        progress = begin(solver, objective, start)
    else:
        current = state._progress.state._replace(point=objective.at(flat))  # the task may be new
        progress = advance(solver, objective, state._progress._replace(state=current))
        is_due = (progress.residual <= tol) | (progress.steps & (progress.steps - 1) == 0)
        progress = when(is_due, lambda progress: regauge(objective, progress), progress)
    point, is_stationary = progress.point, progress.residual <= tol
    judged = task, start, progress, Stopping(tol, 0), jnp.array(False), is_stationary
    residual = update_if(is_stationary, lambda _: certify_run(*judged).residual, progress.residual)
    value = objective.total(point) + task.compute_frozen_penalty()
    status = value, residual <= tol, progress.steps, residual
    return TrainerState(task.unflatten(point.params), *status, start, progress)
