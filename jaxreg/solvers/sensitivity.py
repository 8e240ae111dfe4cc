"""The implicit rule, applied to the problem that solvers solve."""

import jax

from jaxreg.arrays import Array
from jaxreg.derivatives import Map, implicit
from jaxreg.optimality import SHORT_STEP
from jaxreg.proximal import Parts


def differentiable_minimizer(
    params: Array,
    gradient: Map,
    penalty: Parts,
    scale: Array,
    must_be_unique: Array = False,
) -> Array:
    """`scale` is that of a `Gauge`. The gradient is that of the loss alone."""
    step = (1 if penalty.convex else SHORT_STEP) / jax.lax.stop_gradient(scale) ** 2
    step = penalty.admissible(step)

    def with_smooth_terms(params: Array) -> Array:
        return gradient(params) + (
            jax.grad(penalty.smooth_value)(params) if penalty.has_smooth else 0
        )

    def prox(given: Array) -> Array:
        # The copy of an active column is on the verge of entering, where rounding would decide.
        return penalty.hold(params, penalty.prox(given, step))

    return implicit(params, with_smooth_terms, prox, step, must_be_unique)
