"""A proof that a stationary model is next to a minimizer, at less than the cost of a Newton step.

Let the loss have a curvature of at least `mu` in every direction, on a ball around the model. If
the least subgradient has the norm `g`, the objective is higher on the whole boundary of a ball of
radius `2 * g / mu`. A convex objective then has a minimizer inside, so there is no separation, and
the excess is at most `g**2 / (2 * mu)`.

The ball is one on which no prediction moves by more than `_MAX_MOVE`, and each row counts by its
least curvature over that range. Leaving rows out only lowers the bound, so a sample is enough.
"""

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon, kernel
from jaxreg.design import Rows

_MAX_MOVE = 0.01  # as a share of the loss's slope over its curvature
_SAMPLED_ROWS_PER_COLUMN = 4
_MIN_SAMPLED_ROWS = 256


@kernel
def is_strongly_convex(rows: Rows, params: Array, residual: Array, is_tested: Array) -> Array:
    """Whether the proof holds at every tested alpha, for dense columns and one target.

    Args:
        params: (alphas, 1, columns).
        residual: (alphas,), from the first-order test.
    """
    column_count, row_count = rows.columns.shape
    stride = max(row_count // max(_SAMPLED_ROWS_PER_COLUMN * column_count, _MIN_SAMPLED_ROWS), 1)
    sample, ones = rows.columns[:, ::stride], jnp.ones_like(rows.y)
    max_row_norm = jnp.linalg.vector_norm(sample, axis=0).max()

    def compute_relative_curvature(params: Array, residual: Array) -> Array:
        """For each sampled row, its least curvature over the `mu` that is required."""
        prediction = rows.predict(params)
        slope, curvature = rows.slope_and_curvature(prediction)
        magnitude = slope + curvature * jnp.sqrt(rows.weights @ prediction**2)
        # The residual's formula bounds each entry of the subgradient by this.
        violation = 2 * residual * slope + 8 * epsilon(params) ** 0.75 * magnitude
        move = _MAX_MOVE * slope / curvature
        required = 2 * column_count**0.5 * violation * max_row_norm / move
        points = prediction + jnp.arange(-1, 2)[:, None, None] * move
        curvatures = jax.vmap(lambda point: rows.linearize(point)[1](ones))(points)
        return curvatures.min(axis=0)[::stride, 0] / required

    relative = jax.lax.map(lambda case: compute_relative_curvature(*case), (params, residual))
    relative = jnp.where(is_tested[:, None], relative, jnp.inf).min(axis=0)
    # A column of zeros is that of a constant feature or of no intercept, and has no parameter.
    shift = jnp.diag(jnp.where(rows.columns.any(axis=1), -1, 1))
    factor = jnp.linalg.cholesky((sample * relative) @ sample.T + shift)
    return jnp.isfinite(factor).all() & (relative >= 0).all()
