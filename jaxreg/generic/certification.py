"""The second-order test, applied to a user's function."""

from functools import partial

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon, update_if
from jaxreg.generic.task import Task
from jaxreg.optimality import Cause
from jaxreg.optimality.expansion import SmoothFunction
from jaxreg.optimality.null_space import remove_range
from jaxreg.optimality.second_order import Verdict, certify
from jaxreg.solvers.base import Point, Stopping
from jaxreg.solvers.trainer import Progress

_MEMORY_SIZE = 2**14  # numbers in the stored Krylov directions: all, up to 128 parameters


def certify_run(
    task: Task,
    start: Array,
    progress: Progress,
    stopping: Stopping,
    may_refine: Array,
    is_due: Array,
) -> Verdict:
    """The second-order test of the trainer's answer, for a run that began at `start`."""
    first, penalty = Point(start, *task.value_and_gradient(start)), task.penalty.at(task.alpha)
    expand = partial(task.expand, first, progress.gauge.scale)
    function = SmoothFunction(task.value_and_gradient, expand, _MEMORY_SIZE)
    answer = progress.point.params, progress.residual
    verdict = certify(function, penalty, *answer, *stopping, may_refine, is_due)
    is_unbounded = _has_ray(task, first, verdict)
    # Values that were finite at the start have been lost by the solver.
    was_finite = jnp.isfinite(first.value) & jnp.isfinite(first.gradient).all()
    is_lost = was_finite & (verdict.cause == Cause.NONFINITE_VALUE)
    cause = jnp.where(is_lost, Cause.DIVERGED, verdict.cause)
    is_unbounded |= was_finite & (progress.point.value == -jnp.inf)
    return verdict._replace(
        residual=jnp.where(is_unbounded, jnp.nan, verdict.residual),
        cause=jnp.where(is_unbounded, Cause.NO_MINIMUM, cause).astype(jnp.int32),
    )


def _has_ray(task: Task, first: Point, verdict: Verdict) -> Array:
    """Whether the run has followed a tail of the function, as it does under separation.

    A candidate is a part of the run's displacement along which no curvature is left. It is a ray
    if the objective rises backward along it, and not forward.
    """
    penalty, near, scale = task.penalty.at(task.alpha), verdict.refined, verdict.scale
    is_free = (jnp.stack(penalty.get_growth(near)) == 0).all(axis=0) & (near != 0)
    displacement, share = (near - first.params) * is_free, epsilon(near) ** 0.6
    (value, _), multiply = task.linearize(near)
    progress = abs(first.value - value)
    in_flat_coordinates = displacement * (abs(displacement) * scale < share * jnp.sqrt(progress))

    def evaluate(params: Array) -> tuple[Array, Array]:
        value, gradient = task.value_and_gradient(params)
        value += penalty.compute_value(params)
        return jnp.where(penalty.is_nearly_feasible(params), value, jnp.inf), gradient

    def is_ray(ray: Array) -> Array:
        points = jnp.stack([near - ray, near, near + ray])
        (back, here, ahead), gradients = jax.lax.map(evaluate, points)
        # An outlier's tail can balance a slope that is too small to show in the values.
        is_flat = gradients[2] @ ray <= jnp.sum((ray * scale) ** 2) / 200
        negligible, rise = share * (progress + abs(here)), back - here
        return is_flat & (rise > negligible) & (ahead - here <= jnp.minimum(negligible, rise / 1e3))

    def search(_: Array) -> Array:
        in_null_space = remove_range(
            lambda move: multiply(move * is_free) * is_free,
            displacement,
            scale**2,
            lambda norm: share * (norm + jnp.sqrt(progress)),
            _MEMORY_SIZE,
        )
        in_null_space *= abs(in_null_space) > abs(displacement) / 100
        return jax.lax.map(is_ray, jnp.stack([in_flat_coordinates, in_null_space])).any()

    # One step that passed every check has shown that no curvature is about to vanish.
    return update_if((verdict.steps > 1) | in_flat_coordinates.any(), search, jnp.array(False))
