"""Losses: plain JAX functions `loss(prediction, target)` that return one value per row.

`prediction` is the linear predictor. To set a parameter, call a loss with that alone:
`huber(delta=2.0)`. A built-in loss also knows its inverse link and which targets it accepts; the
solvers treat it like any other function.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.arrays import Array
from jaxreg.families import CLASSES, COUNTS, POSITIVE, PROBABILITIES, REAL, Family

type Loss = Callable[[Array, Array], Array]


def _built_in(
    family: Family, relative_widths: dict[str, float] | None = None, **ranges: tuple[float, float]
) -> Callable[[Any], Any]:
    """Each parameter must lie strictly within its range.

    `relative_widths` are the defaults in a fit, as multiples of the scale of the residuals.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def loss(*arrays: Array, **parameters: Any) -> Any:
            for name, value in parameters.items():
                low, high = ranges.get(name, (-jnp.inf, jnp.inf))
                if isinstance(value, int | float) and not low < value < high:
                    raise ValueError(f"{name} is {value}. Choose it between {low} and {high}.")
            return (
                function(*arrays, **parameters) if arrays else functools.partial(loss, **parameters)
            )

        loss.family = family  # type: ignore[attr-defined]
        loss.relative_widths = relative_widths or {}  # type: ignore[attr-defined]
        return loss

    return decorate


def half_squared_error(prediction: Array, target: Array) -> Array:
    """`(prediction - target)**2 / 2`, the loss of OLS, ridge and the lasso.

    >>> half_squared_error(3.0, 1.0)
    2.0
    """
    return 0.5 * (prediction - target) ** 2


@_built_in(PROBABILITIES)
def logistic(prediction: Array, target: Array) -> Array:
    """For targets of 0 and 1, or between. The prediction is the log-odds of 1."""
    # softplus(prediction) - target * prediction, in a form that keeps its digits in both tails
    is_high = prediction > 0
    tail = jax.nn.softplus(jnp.where(is_high, -prediction, prediction))
    return tail + (jnp.where(is_high, 1, 0) - target) * prediction


@_built_in(CLASSES)
def multinomial(prediction: Array, target: Array) -> Array:
    """For a column of probabilities per class. A fit also takes class labels."""
    return -jnp.sum(target * jax.nn.log_softmax(prediction), axis=-1)


@_built_in(COUNTS)
def poisson(prediction: Array, target: Array) -> Array:
    """For counts or rates. The prediction is the logarithm of the mean."""
    return jnp.exp(prediction) - target * prediction


@_built_in(POSITIVE)
def gamma(prediction: Array, target: Array) -> Array:
    """For positive targets. The prediction is the logarithm of the mean."""
    return target * jnp.exp(-prediction) + prediction


@_built_in(COUNTS, power=(1, 2))
def tweedie(prediction: Array, target: Array, power: Array = 1.5) -> Array:
    """For targets that are zero or positive, with a variance proportional to `mean**power`."""
    rising, falling = (jnp.exp(rate * prediction) / rate for rate in (2 - power, 1 - power))
    return rising - target * falling


@_built_in(REAL, {"delta": 1.0}, delta=(0, jnp.inf))
def huber(prediction: Array, target: Array, delta: Array = None) -> Array:
    """Half the squared error up to `delta`, and linear beyond.

    In a fit, the default `delta` is the robust scale of the residuals. Otherwise it is 1.
    """
    delta = 1.0 if delta is None else delta
    size = jnp.abs(prediction - target)
    return jnp.where(size <= delta, (prediction - target) ** 2 / 2, delta * (size - delta / 2))


@_built_in(REAL, level=(0, 1))
def expectile(prediction: Array, target: Array, level: Array = 0.5) -> Array:
    """The squared error, times `level` if the target is above and `1 - level` if it is below."""
    return jnp.where(target > prediction, level, 1 - level) * (target - prediction) ** 2


@_built_in(REAL, {"width": 0.1}, level=(0, 1), width=(0, jnp.inf))
def smoothed_quantile(
    prediction: Array, target: Array, level: Array = 0.5, width: Array = None
) -> Array:
    """The pinball loss, with its kink rounded off over about `width`, in the units of y.

    In a fit, the default `width` is 0.1 times the robust scale of the residuals. Otherwise it is
    0.1.
    """
    width = 0.1 if width is None else width
    return level * (target - prediction) + width * jax.nn.softplus((prediction - target) / width)
