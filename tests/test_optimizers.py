"""Optax optimizers that freeze parameters or have an unusual state."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.generic.probing import require_proven_freezing
from jaxreg.penalties import L1, NonNegative
from jaxreg.solvers.trainer import read_solver

START = {"head": np.zeros(3), "trunk": np.array([1.5, -0.3])}
IS_FROZEN = {"head": False, "trunk": True}
ADAM, DELAYED = optax.adam(0.05), optax.linear_schedule(0, 0.1, 10, transition_begin=5000)


def compute_error(params, X, y):
    return jnp.mean((X @ jnp.concatenate([params["trunk"], params["head"]]) - y) ** 2) / 2


def partition(trunk_optimizer):
    return optax.partition({False: ADAM, True: trunk_optimizer}, IS_FROZEN)


FREEZING = {
    "freeze last": optax.chain(ADAM, optax.freeze(IS_FROZEN)),
    "freeze first": optax.chain(optax.freeze(IS_FROZEN), ADAM),
    "clip": optax.chain(ADAM, optax.freeze(IS_FROZEN), optax.clip(1.0)),
    "global norm": optax.chain(optax.freeze(IS_FROZEN), optax.clip_by_global_norm(1.0), ADAM),
    "masked": optax.chain(optax.lbfgs(), optax.masked(optax.set_to_zero(), IS_FROZEN)),
    "partition": partition(optax.set_to_zero()),
    "selective_transform": optax.selective_transform(ADAM, freeze_mask=IS_FROZEN),
    "zero learning rate": partition(optax.sgd(0.0, momentum=0.9)),
    "accumulated": optax.MultiSteps(partition(optax.set_to_zero()), 3),
    "apply_if_finite": optax.apply_if_finite(partition(optax.set_to_zero()), 3),
}
NOT_FREEZING = {
    "delayed": partition(optax.sgd(DELAYED)),
    "weight decay after freeze": optax.chain(optax.freeze(IS_FROZEN), optax.adamw(0.1)),
    "accumulated": optax.MultiSteps(ADAM, 3),
    "zero_nans": optax.chain(optax.zero_nans(), ADAM),
}


@pytest.mark.parametrize("optimizer", FREEZING.values(), ids=FREEZING)
def test_frozen_leaf_is_detected(optimizer):
    head_mask, trunk_mask = read_solver(optimizer, START)[1]
    assert trunk_mask.all()
    assert not head_mask.any()


@pytest.mark.parametrize("optimizer", NOT_FREEZING.values(), ids=NOT_FREEZING)
def test_leaf_that_is_updated_later_is_not_frozen(optimizer):
    assert not any(mask.any() for mask in read_solver(optimizer, START)[1])


def test_penalized_frozen_leaf_is_unchanged_and_the_rest_is_optimal(data):
    X, y = data
    options = {"penalty": L1() + NonNegative(), "alpha": 0.01, "solver": FREEZING["partition"]}
    result = jaxreg.minimize(compute_error, START, X, y, **options)
    assert result.converged
    assert_array_equal(result.params["trunk"], START["trunk"])
    coef = np.r_[START["trunk"], result.params["head"]]
    gradient = X[:, 2:].T @ (X @ coef - y) / 60
    assert_allclose(np.minimum(gradient + 0.01, coef[2:]), 0, atol=1e-7)
    assert_allclose(result.value, np.mean((X @ coef - y) ** 2) / 2 + 0.01 * abs(coef).sum())


def test_frozen_entries_are_unchanged_in_trainer(data):
    X, y = data
    mask = np.array([0, 1, 1, 1, 1.0])
    optimizer = optax.chain(optax.sgd(0.1), optax.stateless(lambda updates, _: updates * mask))
    trainer = jaxreg.Trainer(
        lambda w: jnp.mean((X @ w - y) ** 2) / 2, penalty=L1(), alpha=0.1, solver=optimizer
    )
    with jax.enable_x64(True):
        state, step = trainer.init(jnp.ones(5)), jax.jit(trainer.step)
        for _ in range(600):
            state = step(state)
    expected = jaxreg.fit(X[:, 1:], y - X[:, 0], penalty=L1(), alpha=0.1, fit_intercept=False)
    assert state.converged
    assert np.asarray(state.params)[0] == 1
    assert_allclose(np.asarray(state.params)[1:], expected.coef, atol=1e-7)


def test_solver_that_freezes_everything_raises(data):
    with pytest.raises(ValueError, match="solver freezes every parameter"):
        jaxreg.minimize(compute_error, START, *data, solver=optax.set_to_zero())
    with pytest.raises(ValueError, match="solver freezes parameters"):
        jaxreg.fit(*data, solver=optax.set_to_zero())


def test_optimizer_with_a_key_steps_and_has_a_stable_fingerprint(data):
    def create_trainer():
        return jaxreg.Trainer(compute_error, solver=optax.noisy_sgd(0.1, eta=1e-4, key=0))

    first = create_trainer().init(START, *data)
    second = create_trainer().step(first, *data)
    assert second.value < first.value
    assert read_solver(create_trainer().solver, START)[0].optimizer == (
        read_solver(create_trainer().solver, START)[0].optimizer
    )


@pytest.mark.parametrize(
    "optimizer",
    [optax.lookahead(ADAM, 5, 0.5), optax.contrib.sam(ADAM, optax.sgd(0.1), opaque_mode=True)],
    ids=["lookahead", "sam"],
)
def test_unsupported_optimizer_raises(data, optimizer):
    with pytest.raises(TypeError, match="solver failed"):
        jaxreg.minimize(compute_error, START, *data, solver=optimizer)


@pytest.mark.parametrize(
    "mask_updates",
    [
        lambda updates: updates.at[0].set(0),
        lambda updates: jax.lax.dynamic_update_slice(updates, jnp.zeros(1), (0,)),
        lambda updates: jax.lax.clamp(-1.0, updates * (jnp.arange(3) >= 1), 1.0),
    ],
    ids=["scatter", "dynamic_update_slice", "clamp"],
)
def test_frozen_entry_is_detected(mask_updates):
    optimizer = optax.chain(ADAM, optax.stateless(lambda updates, _: mask_updates(updates)))
    assert_array_equal(read_solver(optimizer, np.ones(3))[1], [[True, False, False]])


def test_unprovable_freezing_raises_with_the_name_of_the_leaf(data):
    solver = optax.chain(optax.freeze(IS_FROZEN), optax.lbfgs())
    with pytest.raises(ValueError, match=r"freeze entries of params\['trunk'\].* last"):
        jaxreg.minimize(compute_error, START, *data, penalty=L1(), alpha=0.1, solver=solver)


@pytest.mark.parametrize(
    "optimizer", [NOT_FREEZING["delayed"], partition(optax.MultiSteps(ADAM, 50))]
)
def test_probe_accepts_a_leaf_that_is_updated_later(optimizer):
    solver, masks = read_solver(optimizer, START)
    assert require_proven_freezing(solver.optimizer, jax.device_put(START), masks) is None
