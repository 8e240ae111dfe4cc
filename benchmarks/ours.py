"""jaxreg through each of its interfaces, as contenders like those in contenders.py."""

import jax
import jax.numpy as jnp
import numpy as np
from models import GROUP_SIZE

import jaxreg
from jaxreg.penalties import ElasticNet, GroupL1

LOSSES = {  # all but the first are written as a user would
    "gaussian": jaxreg.losses.half_squared_error,
    "binomial": lambda prediction, y: jnp.logaddexp(0, prediction) - y * prediction,
    "poisson": lambda prediction, y: jnp.exp(prediction) - y * prediction,
}


def options(model, X):
    groups = np.arange(X.shape[1]) // GROUP_SIZE
    penalty = GroupL1(groups) if model.grouped else ElasticNet(model.l1_ratio)
    return {"loss": LOSSES[model.family], "penalty": penalty if model.penalized else None}


def certified(coef, converged):
    """An answer that is not certified counts as never accurate."""
    return lambda: np.where(np.all(converged), coef, np.nan)


def path(model):
    def solve(X, y, alphas, tol):
        found = jaxreg.path(X, y, alphas=alphas, **options(model, X))
        return certified(found.coef, found.converged)

    return solve


def fit(model):
    def solve(X, y, alphas, tol):
        found = jaxreg.fit(X, y, alpha=alphas[0] or None, **options(model, X))
        return certified(found.coef, found.converged)

    return solve


def vmap(model):
    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def fits(X, y, alphas):
        found = jax.vmap(lambda a: jaxreg.fit(X, y, alpha=a, **options(model, X)))(alphas)
        return found.coef, found.converged

    return lambda X, y, alphas, tol: certified(*jax.device_get(fits(X, y, alphas)))


def minimize(model):
    def error(params, X, y):
        return LOSSES[model.family](X @ params[0] + params[1], y).mean()

    def solve(X, y, alphas, tol):
        start, penalty = (np.zeros(X.shape[1]), 0.0), (options(model, X)["penalty"], None)
        found = jaxreg.minimize(error, start, X, y, penalty=penalty, alpha=alphas[0] or None)
        return certified(found.params[0], found.converged)

    return solve


def estimator(model):
    from jaxreg.linear_model import LinearRegression, PenalizedRegressor

    def solve(X, y, alphas, tol):
        made = PenalizedRegressor(alpha=alphas[0], **options(model, X))
        made = (made if model.penalized else LinearRegression()).fit(X, y)
        return lambda: made.coef_

    return solve
