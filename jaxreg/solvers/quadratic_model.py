"""The inner problem of proximal Newton: a quadratic model of the loss, plus the penalty."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg import optimality
from jaxreg.arrays import Array, pytree
from jaxreg.design import Columns, Gram
from jaxreg.optimality import Gauge
from jaxreg.proximal import Strengths, Sum
from jaxreg.solvers.admm import Spectrum, admm
from jaxreg.solvers.coordinate_descent import improve

_MOST_STEPS = 300
_MOST_ROUNDS = 30


class Model(NamedTuple):
    """The loss near `params`, which is (targets, features + 1) with the intercepts last."""

    params: Array
    gradient: Array  # with that of the smooth penalties
    hessian: Array  # without theirs; with two axes, it is `Rows.hessian_root`
    damping: Array  # to add to the diagonal


@pytree
class _Tilted(Columns):
    """With a linear term too."""

    tilt: Array

    def evaluate(self, coef: Array) -> tuple[Array, Array]:
        gradient, misfit = Columns.evaluate(self, coef)
        return gradient + self.tilt, misfit


def hessian_times(hessian: Array, move: Array) -> Array:
    return move @ hessian.T @ hessian if hessian.ndim == 2 else jnp.tensordot(hessian, move)


def minimize_model(
    model: Model, guess: Array, gauge: Gauge, penalty: Sum, goal: Array, stiffness: Array
) -> tuple[Array, Array, Array]:
    """Minimize the model to a residual of `goal`.

    Returns the parameters, ADMM's last stiffness, and whether ADMM reached its iteration limit.
    """
    params, _, hessian, damping = model
    shape, start = params[:, :-1].shape, params[:, :-1].ravel()
    flat = penalty.map(lambda array: jnp.broadcast_to(array, shape).ravel())

    quadratic: Any
    if hessian.ndim == 2:
        quadratic, solved, slopes_at = _from_root(model)
        flat += Sum(Strengths(l2=damping[0, :-1]))
    else:
        quadratic, solved, slopes_at = _from_hessian(model, flat)

    gauge, guess = gauge._replace(scale=gauge.scale[:, :-1]), guess[:, :-1].ravel()

    def unfinished(coef: Array, steps: Array) -> Array:
        slopes = slopes_at(coef).reshape(shape)
        residual = optimality.residual(coef.reshape(shape), slopes, penalty, gauge).max()
        return (steps == 0) | ((residual > goal) & (steps < _MOST_STEPS))

    def one_round(carry: tuple[Array, Array, Array]) -> Any:
        return *improve(quadratic, flat, carry[0], slack), carry[2] + 1

    rounds = jnp.int32(0)
    if penalty.chains and all(term.operator.sparse for term in penalty.rough):
        slack = optimality.allowance(params[:, :-1], penalty, gauge, goal)
        first = guess, jnp.array(False), jnp.int32(0)
        coef = jax.lax.while_loop(lambda c: ~c[1] & (c[2] < _MOST_ROUNDS), one_round, first)[0]
    else:
        coef, rounds, stiffness = admm(
            quadratic, Spectrum.of(quadratic.gram, flat), flat, guess, stiffness, unfinished
        )
    intercept = params[:, -1] - solved[:, -1] - solved[:, :-1] @ (coef - start)
    proposal = jnp.concatenate([coef.reshape(shape), intercept[:, None]], axis=1)
    proposal = jnp.where(jnp.isfinite(quadratic.spread).all(), proposal, jnp.nan)
    return proposal, stiffness, rounds >= _MOST_STEPS


def _from_hessian(model: Model, penalty: Sum) -> tuple[Gram, Array, Any]:
    """The model of the coefficients, how the intercepts follow them, and the model's gradient.

    The intercepts are solved for exactly, which centres the columns with the model's weights.
    """
    params, gradient, hessian, damping = model
    start, coupling = params[:, :-1].ravel(), hessian[:, -1, :, :-1].reshape(len(params), -1)
    own = hessian[:, -1, :, -1] + jnp.diag(damping[:, -1])
    right = jnp.concatenate([coupling, gradient[:, -1:]], axis=1)
    solved = right / own if len(own) == 1 else jnp.linalg.solve(own, right)
    gram = hessian[:, :-1, :, :-1].reshape(len(start), -1) - coupling.T @ solved[:, :-1]
    gram += jnp.diag(damping[:, :-1].ravel())
    if penalty.has_smooth:
        gram += jax.hessian(penalty.smooth_value)(start)
    slope = gradient[:, :-1].ravel() - solved[:, -1] @ coupling
    quadratic = Gram(gram, jnp.sqrt(gram.diagonal()), start @ gram - slope, 0.0)
    return quadratic, solved, lambda coef: slope + (coef - start) @ gram


def _from_root(model: Model) -> tuple[_Tilted, Array, Any]:
    """The same with no square of the features. The damping is left for the penalty's L2 term."""
    (params,), (gradient,), root, (damping,) = model
    start, ridge, coupling = params[:-1], damping[:-1], root[:, -1] @ root
    solved = jnp.r_[coupling[:-1], gradient[-1]] / (coupling[-1] + damping[-1])
    X = root[:, :-1] - jnp.outer(root[:, -1], solved[:-1])
    tilt = gradient[:-1] - solved[-1] * coupling[:-1] - ridge * start
    quadratic = _Tilted(X, jnp.sqrt(jnp.sum(X**2, axis=0) + ridge), X @ start, tilt)
    return quadratic, solved[None], lambda coef: quadratic.evaluate(coef)[0] + ridge * coef
