"""Parameters with many leaves: compiled code does not grow with them, and results are the same."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.generic.task import read_task
from jaxreg.penalties import L1, L2, MCP, Box, Fixed, GroupL1, Smooth, TotalVariation
from jaxreg.penalties.base import read_penalty
from jaxreg.placement import Placement


def create_leaves(count, seed):
    random = np.random.default_rng(seed)
    return [random.normal(size=(2, 3) if index % 2 else 3) for index in range(count)]


def compute_distance(params, targets):
    return sum(jnp.sum((leaf - target) ** 2) for leaf, target in zip(params, targets, strict=True))


def compute_network_output(params, targets):
    hidden = targets[0]
    for bias, weights in zip(params[::2], params[1::2], strict=True):
        hidden = jnp.tanh(weights.T @ (weights @ hidden) / 3 + bias)
    return hidden.sum()


FUNCTIONS = {
    "sum over leaves": compute_distance,
    "jitted": jax.jit(compute_distance),
    "numbers per leaf": lambda params, _: sum(
        (index + 0.5) * jax.nn.softplus(leaf[index % 2]).sum() for index, leaf in enumerate(params)
    ),
    "stacked": lambda params, targets: jnp.sum(jnp.stack(params[1::2], 1) ** 3 * targets[0]),
    "raveled": lambda params, _: jnp.sum(jnp.diff(ravel_pytree(params)[0][::2]) ** 4),
    "network": compute_network_output,
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_vectorized_function_has_the_same_derivatives(x64, function):
    params, targets = create_leaves(16, 0), create_leaves(16, 1)
    task, _ = read_task(Placement.of(), function, params, (targets,), None, None, None)
    flat, unravel = ravel_pytree(params)

    @jax.jit
    def evaluate(flat):
        expected = jax.value_and_grad(lambda flat: function(unravel(flat), targets))
        return [
            jax.tree.leaves(jax.jvp(one, (flat,), (jnp.cos(flat),)))
            for one in (task.value_and_gradient, expected)
        ]

    for result, expected in zip(*evaluate(flat), strict=True):
        assert_allclose(result, expected, rtol=1e-10, atol=1e-12)


def test_grouped_penalties_match_those_of_each_leaf(x64):
    smooth = Smooth(lambda leaf: jnp.sum(leaf**4))
    kinds = [GroupL1(axis=0), L1(), MCP(), None, smooth, Fixed(L2()) + Box(-0.5, 0.5)]
    penalties = [*kinds, 2 * kinds[0], L2(), MCP(2.5), None, 3 * smooth, TotalVariation()]
    params = list(np.random.default_rng(0).uniform(-0.5, 0.5, (12, 3)))
    task, _ = read_task(Placement.of(), compute_distance, params, (params,), penalties, 0.2, None)
    assert task.penalty.counts == (2, 1, 2, 2, 1)

    @jax.jit
    def evaluate(task, params):
        parts, flat = task.penalty.at(0.2), task.flatten(params)
        result = parts.compute_value(flat), task.unflatten(parts.prox(3 * flat, 0.7))
        sums = [read_penalty(one, (3,), Placement.of()).at(0.2) for one in penalties]
        pairs = list(zip(sums, params, strict=True))
        value = sum(one.value(leaf) for one, leaf in pairs)
        return result, (value, [one.prox(3 * leaf, jnp.full(3, 0.7)) for one, leaf in pairs])

    result, expected = evaluate(task, params)
    assert_allclose(result[0], expected[0])
    assert_allclose(result[1], expected[1])


def test_compiled_code_hardly_grows_with_the_leaves():
    def count_lines(leaf_count):
        def solve(params, targets):
            penalty = [None, GroupL1(axis=0)] * (leaf_count // 2)
            return jaxreg.minimize(compute_distance, params, targets, penalty=penalty, alpha=0.1)

        leaves = create_leaves(leaf_count, 0)
        return len(str(jax.make_jaxpr(solve)(leaves, leaves)).splitlines())

    assert count_lines(100) < 1.2 * count_lines(20)
