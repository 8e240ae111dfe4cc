"""Each convex loss and penalty beside its formula in cvxpy."""

import cvxpy as cp
import jax.numpy as jnp
import numpy as np

from jaxreg import losses
from jaxreg.penalties import (
    L1,
    L2,
    SLOPE,
    Box,
    Custom,
    ElasticNet,
    Fixed,
    GroupL1,
    NonNegative,
    Quadratic,
    Separable,
    Simplex,
    Smooth,
    TotalVariation,
)

FEATURES = 8
GROUPS = np.array(list("bacabbca"))
RANKED = np.linspace(2, 0.2, FEATURES)
WEIGHTS = np.array([1, 0, 2, 1, 0.5, 1, 1, 3])
DIFFERENCES = np.diff(np.eye(FEATURES), 2, axis=0)


def groups(w):
    return sum((g == GROUPS).sum() ** 0.5 * cp.norm2(w[g == GROUPS]) for g in "abc")


def variation(w):
    return cp.norm1(cp.diff(w))


def roughness(w):
    return cp.sum_squares(DIFFERENCES @ w)


def box(w):
    return [w >= -0.2, w <= 0.4]


def simplex(w):
    return [w >= 0, cp.sum(w) == 1]


SMOOTH = Smooth(lambda w: jnp.sum((DIFFERENCES @ w) ** 2))
BALL = Custom(None, lambda w, _: w / jnp.maximum(1, 2 * jnp.linalg.norm(w)))
OWN_L1 = Custom(lambda w: jnp.abs(w).sum(), lambda w, t: w - jnp.clip(w, -t, t))

# The penalty; its value in cvxpy, given the coefficients and alpha; and any constraints.
PENALTIES = {
    "L1": (L1(WEIGHTS), lambda w, a: a * WEIGHTS @ cp.abs(w)),
    "L2": (L2(), lambda w, a: a * cp.sum_squares(w) / 2),
    "elastic net in a box": (
        ElasticNet(0.5) + Box(-0.2, 0.4),
        lambda w, a: a * (cp.norm1(w) / 2 + cp.sum_squares(w) / 4),
        box,
    ),
    "non-negative": (L1() + NonNegative(), lambda w, a: a * cp.norm1(w), lambda w: [w >= 0]),
    "fixed L2": (L1() + Fixed(0.3 * L2()), lambda w, a: a * cp.norm1(w) + 0.15 * cp.sum_squares(w)),
    "group": (GroupL1(GROUPS), lambda w, a: a * groups(w)),
    "sparse group": (
        0.5 * L1() + GroupL1(GROUPS) + L2(),
        lambda w, a: a * (cp.norm1(w) / 2 + groups(w) + cp.sum_squares(w) / 2),
    ),
    "group in a box": (Box(-0.2, 0.4) + GroupL1(GROUPS), lambda w, a: a * groups(w), box),
    "SLOPE": (SLOPE(RANKED), lambda w, a: a * cp.dotsort(cp.abs(w), RANKED)),
    "variation": (TotalVariation(WEIGHTS[1:]), lambda w, a: a * WEIGHTS[1:] @ cp.abs(cp.diff(w))),
    "fused": (L1() + TotalVariation(), lambda w, a: a * (cp.norm1(w) + variation(w))),
    "fused group": (
        GroupL1(GROUPS) + Fixed(0.02 * TotalVariation()),
        lambda w, a: a * groups(w) + 0.02 * variation(w),
    ),
    "quadratic": (Quadratic(2 * DIFFERENCES.T @ DIFFERENCES), lambda w, a: a * roughness(w)),
    "smooth and sparse": (SMOOTH + L1(), lambda w, a: a * (roughness(w) + cp.norm1(w))),
    "simplex": (Simplex() + L2(), lambda w, a: a * cp.sum_squares(w) / 2, simplex),
    "separable": (Separable(lambda size: size**1.5), lambda w, a: a * cp.sum(cp.abs(w) ** 1.5)),
    "separable kink and group": (
        Separable(lambda size: jnp.maximum(size - 0.1, 0), convex=True) + GroupL1(GROUPS),
        lambda w, a: a * (cp.sum(cp.pos(cp.abs(w) - 0.1)) + groups(w)),
    ),
    "custom": (OWN_L1 + BALL, lambda w, a: a * cp.norm1(w), lambda w: [cp.norm2(w) <= 0.5]),
}

# The loss, its value in cvxpy, and how to draw a target around a linear predictor.
LOSSES = {
    "squared": (losses.half_squared_error, lambda p, y: (p - y) ** 2 / 2, "normal"),
    "logistic": (losses.logistic, lambda p, y: cp.logistic(p) - cp.multiply(y, p), "binary"),
    "poisson": (losses.poisson, lambda p, y: cp.exp(p) - cp.multiply(y, p), "counts"),
    "gamma": (losses.gamma, lambda p, y: cp.multiply(y, cp.exp(-p)) + p, "positive"),
    "tweedie": (
        losses.tweedie(power=1.2),
        lambda p, y: cp.exp(0.8 * p) / 0.8 + cp.multiply(y, cp.exp(-0.2 * p)) / 0.2,
        "counts",
    ),
    "huber": (losses.huber(delta=0.3), lambda p, y: cp.huber(p - y, 0.3) / 2, "normal"),
    "expectile": (
        losses.expectile(level=0.9),
        lambda p, y: 0.9 * cp.pos(y - p) ** 2 + 0.1 * cp.pos(p - y) ** 2,
        "normal",
    ),
    "quantile": (
        losses.smoothed_quantile(level=0.8, width=0.1),
        lambda p, y: 0.8 * (y - p) + 0.1 * cp.logistic((p - y) / 0.1),
        "normal",
    ),
}


def draw(kind, rows=70, features=FEATURES, seed=0):
    """Correlated columns with their own means and units, and a target of that kind."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)) + 0.7 * random.normal(size=(rows, 1))
    signal = X[:, :3] @ [0.8, -0.6, 0.4]
    y = {
        "normal": signal + 0.5 * random.normal(size=rows),
        "binary": 1.0 * (random.logistic(size=rows) < 2 * signal),
        "counts": 1.0 * random.poisson(np.exp(signal)),
        "positive": random.gamma(3, np.exp(signal)),
    }[kind]
    return X * np.resize([1, 3, 0.3], features) + 1, y


def minimum(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    return problem.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)


def constraints_of(name, w):
    return PENALTIES[name][2](w) if len(PENALTIES[name]) == 3 else []
