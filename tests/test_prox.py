"""Every prox against the problem that defines it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convex import FEATURES, GROUPS, PENALTIES, constraints_of, cp, minimum
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from jaxreg.penalties import L1, L2, MCP, SCAD, Box, GroupL1, NonNegative, Separable, TotalVariation

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

points = arrays(float, FEATURES, elements=st.integers(-40, 40).map(lambda tenths: tenths / 10))
steps = arrays(float, FEATURES, elements=st.sampled_from([0.05, 0.3, 1.0, 4.0]))


@pytest.mark.parametrize("name", PENALTIES)
@settings(max_examples=15)
@given(point=points, step=steps)
def test_convex(name, point, step):
    penalty, formula, *_ = PENALTIES[name]
    step = step[0] if name in ("SLOPE", "custom") else step
    z = cp.Variable(FEATURES)
    objective = formula(z, 1) + cp.sum(cp.multiply(0.5 / step, (z - point) ** 2))
    best = minimum(objective, constraints_of(name, z))
    z.value = found = penalty.prox(point, step)
    assert objective.value <= best + 1e-7 * (1 + best)
    assert_allclose(penalty.value(found), formula(z, 1).value, atol=1e-12)


NOT_CONVEX = {
    "MCP": (MCP(2.0), lambda m: np.where(m < 2, m - m**2 / 4, 1)),
    "SCAD": (
        SCAD(3.0),
        lambda m: np.select([m < 1, m < 3], [m, (6 * m - m**2 - 1) / 4], 2),
    ),
    "root": (Separable(jnp.sqrt), np.sqrt),
    "capped": (Separable(lambda m: jnp.minimum(m, 1.0)), lambda m: np.minimum(m, 1)),
    "count": (Separable(lambda m: m > 0), lambda m: 1.0 * (m > 0)),
    "MCP, L1 and L2": (
        0.5 * MCP(2.0) + 0.2 * L1() + L2(),
        lambda m: np.where(m < 2, m - m**2 / 4, 1) / 2 + 0.2 * m + m**2 / 2,
    ),
}


@pytest.mark.parametrize("name", NOT_CONVEX)
@given(point=points, step=steps)
def test_not_convex(name, point, step):
    penalty, formula = NOT_CONVEX[name]

    def objective(z):
        return formula(np.abs(z)) + (z - point) ** 2 / (2 * step)

    found = penalty.prox(point, step)
    assert (objective(found) <= objective(np.linspace(-4, 4, 8001)[:, None]).min(0) + 1e-12).all()
    assert_allclose(penalty.value(found), formula(np.abs(found)).sum(), atol=1e-12)


@pytest.mark.parametrize(
    "pair",
    [(L1(), L2()), (GroupL1(GROUPS), Box(0.1, 1)), (TotalVariation(), GroupL1(GROUPS))],
    ids=["elastic net", "group and box", "fused group"],
)
@given(point=points)
def test_the_order_of_a_sum_does_not_matter(pair, point):
    assert_allclose((pair[0] + pair[1]).prox(point, 0.5), (pair[1] + pair[0]).prox(point, 0.5))


def test_a_broken_constraint_has_an_infinite_value():
    for penalty in (NonNegative(), PENALTIES["simplex"][0], PENALTIES["custom"][0]):
        assert penalty.value(-np.ones(FEATURES)) == np.inf


@pytest.mark.parametrize("name", [*PENALTIES, *NOT_CONVEX])
def test_zero_step_is_identity_on_feasible_points(name):
    penalty = (PENALTIES | NOT_CONVEX)[name][0]
    point = penalty.prox(np.linspace(-3, 4, FEATURES) ** 3 / 9, 0.3)
    assert_allclose(penalty.prox(point, 0.0), point, atol=1e-14)


def test_zero_step_holds_one_coefficient():
    """The free coefficients move toward it by their step, for each difference that they are in."""
    assert_allclose(TotalVariation().prox([0.0, 5.0, 1.0], np.array([1.0, 0.0, 2.0])), [1, 5, 3])
    with pytest.raises(ValueError, match="step is negative"):
        L1().prox([1.0], -1.0)


def test_penalty_arithmetic_under_strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        penalty = 2 * L1(jnp.ones(3)) + L2(jnp.ones(3, int))
        assert penalty.value(jnp.ones(3)) == 6 + 1.5
