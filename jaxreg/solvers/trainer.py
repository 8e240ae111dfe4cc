"""The loop that runs any `Solver` until the first-order test accepts its answer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array
from jaxreg.optimality import Gauge
from jaxreg.solvers.base import Objective, Point, Solver, Stopping
from jaxreg.solvers.proximal_gradient import ProximalGradient

_FIRST_ROUND = 16


class History(NamedTuple):
    """An entry for the start and one for each step."""

    value: Array  # of the function plus the penalty
    residual: Array


class Progress(NamedTuple):
    state: Any  # the solver's
    gauge: Gauge
    steps: Array
    residual: Array
    history: History | None = None  # NaN past the present step

    @property
    def point(self) -> Point:
        return self.state.point


def train(solver: Solver, objective: Objective, params: Array, stopping: Stopping) -> Progress:
    return resume(solver, objective, begin(solver, objective, params), stopping)


def resume(
    solver: Solver, objective: Objective, progress: Progress, stopping: Stopping
) -> Progress:
    """Step until the residual is at most `tol`, or NaN, or the steps run out.

    Measuring the gauge can cost many gradients, so it is held fixed during rounds of doubling
    length. Only a residual taken with a fresh gauge ends the run.
    """

    def unfinished(progress: Progress, last_step: Array) -> Array:
        # A stationary start may be a poor one if the penalty is not convex.
        too_soon = (progress.steps < _FIRST_ROUND) & (not objective.penalty.convex)
        is_allowed = (progress.steps < last_step) & (progress.steps < stopping.max_steps)
        return ((progress.residual > stopping.tol) | too_soon) & is_allowed

    def one_round(progress: Progress) -> Progress:
        last_step = 2 * progress.steps + _FIRST_ROUND
        progress = jax.lax.while_loop(
            lambda p: unfinished(p, last_step), lambda p: advance(solver, objective, p), progress
        )
        return regauge(objective, progress)

    return jax.lax.while_loop(lambda p: unfinished(p, stopping.max_steps), one_round, progress)


def begin(solver: Solver, objective: Objective, params: Array, history_length: int = 0) -> Progress:
    start = objective.at(objective.penalty.feasible(params))
    gauge, blank = objective.gauge(start), jnp.full(history_length, jnp.nan, params.dtype)
    history = History(blank, blank) if history_length else None
    state = solver.init(objective, start, gauge)
    return _judged(objective, Progress(state, gauge, jnp.int32(0), None, history))


def advance(solver: Solver, objective: Objective, progress: Progress) -> Progress:
    state = solver.step(objective, progress.state, progress.gauge)
    return _judged(objective, progress._replace(state=state, steps=progress.steps + 1))


def regauge(objective: Objective, progress: Progress) -> Progress:
    return _judged(
        objective, progress._replace(gauge=objective.gauge(progress.point, progress.gauge))
    )


def _judged(objective: Objective, progress: Progress) -> Progress:
    residual, history = objective.residual(progress.point, progress.gauge), progress.history
    if history is not None:
        history = record(
            history, progress.steps, History(objective.total(progress.point), residual)
        )
    return progress._replace(residual=residual, history=history)


def record(history: History | None, step: Array, entry: History) -> History | None:
    return history and jax.tree.map(lambda log, new: log.at[step].set(new), history, entry)


def as_solver(solver: Any, params: Array) -> Solver:
    """Return the solver of a linear model, whose scaled parameters have the shape of `params`."""
    solver, frozen_masks = read_solver(solver, params)
    if frozen_masks and frozen_masks[0].any():
        raise ValueError(
            "solver freezes parameters, but a linear model passes it one array of rescaled "
            "coefficients. Fix a coefficient with equal bounds in penalties.Box, or use minimize."
        )
    return solver


def read_solver(solver: Any, params: Any) -> tuple[Any, list[Array] | None]:
    """Return the `Solver` for `solver=`, and for an optax optimizer each leaf's frozen entries."""
    if solver is None:
        return ProximalGradient(), None
    if isinstance(solver, Solver):
        return solver, None
    if not isinstance(solver, type) and hasattr(solver, "init") and hasattr(solver, "update"):
        from jaxreg.solvers.envelope import read_optimizer  # importing optax is slow

        return read_optimizer(solver, params)
    raise TypeError(
        f"solver is {solver!r}. Pass an instance, such as optax.adam(1e-2) or "
        "jaxreg.solvers.ProximalGradient(), or leave it out."
    )
