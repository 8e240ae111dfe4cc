"""The inputs that trouble losses and penalties other than those of the lasso."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from convex import GROUPS, draw
from numpy.testing import assert_allclose, assert_array_equal
from references import kkt_violation, problem

import jaxreg
from jaxreg import losses
from jaxreg.penalties import (
    L1,
    L2,
    MCP,
    SCAD,
    SLOPE,
    Box,
    GroupL1,
    Quadratic,
    Separable,
    Smooth,
    TotalVariation,
)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_glms_survive_raw_features(scale):
    random = np.random.default_rng(0)
    x = random.uniform(0, 4000, 60)
    y = scale * random.poisson(np.exp(2 + x / 1000))
    for loss in (losses.poisson, losses.gamma, losses.tweedie):
        assert jaxreg.fit(x, y, loss=loss).coef.round(4) == 0.001
    far = jaxreg.fit(x, y, loss=losses.poisson, init=np.array([0.02]))
    assert far.coef.round(4) == 0.001


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_loss_that_is_straight_at_the_start(unit):
    X, y = problem(80, 8)
    model = jaxreg.fit(X, unit * y, loss=losses.huber(delta=1e-3), penalty=L1(), alpha=1e-5)
    slope = lambda p, t: np.clip(p - t, -1e-3, 1e-3)  # noqa: E731
    assert kkt_violation(X, unit * y, model, slope=slope) * unit < 1e-9


def test_the_logistic_loss_keeps_its_digits_in_both_tails(x64):
    slopes = jax.vmap(jax.grad(losses.logistic))(jnp.array([-40.0, 0, 40]), jnp.array([0.0, 1, 1]))
    assert_allclose(slopes, [np.exp(-40), -0.5, -np.exp(-40)], rtol=1e-14)


def test_negative_curvature():
    X, y = problem(80, 5)
    y[:8] += 50
    model = jaxreg.fit(X, y, loss=lambda p, t: jnp.log1p((p - t) ** 2))
    assert kkt_violation(X, y, model, slope=lambda p, t: 2 * (p - t) / (1 + (p - t) ** 2)) < 1e-8
    assert_allclose(model.coef, [2, -1, 1, 0, 0], atol=0.2)


@pytest.mark.parametrize("case", ["complete", "one level", "the base level", "zero counts"])
def test_separation_is_named(case):
    X, y = draw("counts" if case == "zero counts" else "binary")
    level = (y == 0) & (np.arange(len(y)) % 4 == 0)
    X = np.c_[X[:, :-1], {"complete": y - 0.5, "the base level": ~level}.get(case, level)]
    loss = losses.poisson if case == "zero counts" else losses.logistic
    with pytest.warns(jaxreg.ConvergenceWarning, match="separation"):
        assert not jaxreg.fit(X, y, loss=loss).converged
    assert jaxreg.fit(X, y, loss=loss, penalty=L2(), alpha=1e-6).converged


@pytest.mark.parametrize(
    "loss", [lambda p, t: jnp.abs(p - t), lambda p, t: optax.losses.hinge_loss(p, 2 * t - 1)]
)
def test_a_kink_points_to_a_smooth_loss(loss):
    with pytest.warns(jaxreg.ConvergenceWarning, match="has a kink.*smoothed_quantile"):
        jaxreg.fit(*draw("binary"), loss=loss, penalty=L2(), alpha=0.01)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        (losses.poisson, [1, -2, 0], "holds -2 in row 1.*not negative"),
        (losses.tweedie(power=1.1), [0, 0, 0], "no positive value"),
        (losses.gamma, [1, 2, 0], "holds 0 in row 2.*above 0"),
        (losses.logistic, [1, -1, 1], "holds -1 in row 1.*from 0 to 1"),
        (losses.logistic, [1, 1, 1], "only one class"),
        (losses.multinomial, [[1, 0, 0], [0, 0, 1], [0, 0, 1]], "of column 1"),
        (losses.multinomial, [0, 0.5, 1], "not class labels"),
    ],
)
def test_targets_outside_the_domain_are_named(loss, y, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit([1.0, 2.0, 4.0], y, loss=loss)


def test_a_traced_target_outside_the_domain_is_never_converged():
    X, y = draw("counts")
    fits = jax.vmap(lambda y: jaxreg.fit(X, y, loss=losses.poisson))(np.stack([y, y - 0.1]))
    assert_array_equal(fits.converged, [True, False])


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (MCP() + GroupL1(GROUPS), "no exact prox"),
        (Separable(jnp.sqrt) + TotalVariation(), "convex=True"),
        (GroupL1([0, 1]), "one label for each feature"),
        (GroupL1(axis=2), "axis=2"),
        (SLOPE(np.arange(8.0)), "largest first"),
        (SCAD(gamma=2.0), "above 2"),
        (-1 * TotalVariation(), "negative"),
        (L1() + Box(1, 0), "Infeasible bounds"),
        (Quadratic(np.eye(3)), "Pass shape"),
        (Smooth(jnp.square), "one number"),
    ],
)
def test_a_penalty_that_cannot_be_solved_is_refused(penalty, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(*draw("normal"), penalty=penalty, alpha=0.1)
