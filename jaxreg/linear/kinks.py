"""Finding out whether a loss has a kink, to say why a fit could not be certified."""

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array, epsilon, kernel
from jaxreg.design import MeanLoss
from jaxreg.linear.problem import Problem


def has_kink(problem: Problem) -> bool:
    loss = problem.loss
    return loss is not None and bool(_has_kink(loss, problem.y, problem.row_weights))


@kernel
def _has_kink(loss: MeanLoss, y: Array, weights: Array) -> Array:
    """Halve an interval around each target, keeping the half over which the slope changes more."""

    def slopes(prediction: Array) -> Array:
        return loss(prediction, y, weights)[1]

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = (low + high) / 2
        left = jnp.abs(slopes(middle) - slopes(low)) > jnp.abs(slopes(high) - slopes(middle))
        return jnp.where(left, low, middle), jnp.where(left, middle, high)

    reach = 2.1 + jnp.abs(y)
    low, high = jax.lax.fori_loop(
        0, jnp.finfo(y.dtype).nmant - 8, halve, (y - reach, y + 1.3 * reach)
    )
    jump, sizes = jnp.abs(slopes(high) - slopes(low)), jnp.abs(slopes(high)) + jnp.abs(slopes(low))
    across = jnp.abs(slopes(y + 1.3 * reach) - slopes(y - reach))
    return jnp.mean((jump > 0.01 * sizes) & (jump > epsilon(y) ** 0.25 * across)) > 0.1
