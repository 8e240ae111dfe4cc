"""The loss of the saturated model, which has one free prediction for each row.

A loss minus this is half the deviance, in which every term in the target alone cancels.
"""

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, kernel, positive_or
from jaxreg.design import MeanLoss

_STEP_COUNT = 100


@kernel
def compute_saturated_losses(loss: MeanLoss, y: Array) -> Array:
    """Return `loss.values` at the prediction that minimizes each row's loss.

    A row whose loss is unbounded below keeps its starting prediction.
    """
    return loss.values(_minimize_rows(*jax.lax.stop_gradient((loss, y))), y)


def _minimize_rows(loss: MeanLoss, y: Array) -> Array:
    """Run Rprop (Riedmiller and Braun, 1993) on all rows at once.

    Each prediction has its own step size and uses only the sign of its gradient, so neither the
    units nor the link matter. A step doubles until that sign first changes.
    """

    def evaluate(prediction: Array) -> tuple[Array, Array]:
        values, pull_back = jax.vjp(lambda at: loss.values(at, y), prediction)
        gradient, value = pull_back(jnp.ones_like(values))[0], values.sum(axis=1, keepdims=True)
        is_finite = jnp.isfinite(value) & ~jnp.isnan(gradient).any(axis=1, keepdims=True)
        return jnp.where(is_finite, value, jnp.inf), jnp.where(is_finite, gradient, 0)

    def take_step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        prediction, value, gradient, step, growth = state
        trial = prediction - step * jnp.sign(gradient)
        trial_value, trial_gradient = evaluate(trial)
        is_finite = trial_value < jnp.inf
        is_overshoot = ~is_finite | (jnp.sign(trial_gradient) * jnp.sign(gradient) < 0)
        growth = jnp.where(is_overshoot, 1.2, growth)
        return (
            jnp.where(is_finite, trial, prediction),
            jnp.where(is_finite, trial_value, value),
            jnp.where(is_finite, trial_gradient, gradient),
            step * jnp.where(is_overshoot, 0.5, growth),
            growth,
        )

    zeros = jnp.zeros_like(y)
    candidates = jnp.stack([y, zeros, zeros + y.mean(axis=0, keepdims=True)])
    values, gradients = jax.lax.map(evaluate, candidates)
    start, start_value, start_gradient = (
        jnp.take_along_axis(stack, values.argmin(axis=0)[None], 0)[0]
        for stack in (candidates, values, gradients)
    )
    first = start, start_value, start_gradient, positive_or(abs(start), 1) / 2, zeros + 2
    prediction, value, gradient, step, _ = jax.lax.fori_loop(0, _STEP_COUNT, take_step, first)
    next_decrease = abs(gradient * step).sum(axis=1, keepdims=True)
    return jnp.where(next_decrease <= (start_value - value) / 100, prediction, start)
