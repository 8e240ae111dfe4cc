"""Data on several devices, and the route that accelerators take."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from references import problem

import jaxreg
from jaxreg import losses
from jaxreg.penalties import L1, ElasticNet

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridWarning")

X, y = problem(4000, 7, correlation=0.5)
LABELS, ALPHAS = 1.0 * (y > 1), np.array([0.3, 0.1, 0.03, 0.01])
SPLIT = PartitionSpec("all")
JOBS = {
    "ols": lambda X, y: jaxreg.fit(X @ np.eye(7)[:, [0, *range(7)]], y).coef,
    "logistic": lambda X, y: jaxreg.fit(X, y, loss=losses.logistic, penalty=L1(), alpha=0.01).coef,
    "folds": lambda X, y: jaxreg.cross_validate(X, y, penalty=L1(), alphas=3, folds=2).errors,
}


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((2,), ("all",), axis_types=(kind,))


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_sharded_rows_are_never_gathered(x64, job):
    data = jax.device_put((X, LABELS), NamedSharding(mesh(), SPLIT))
    compiled = jax.jit(job).lower(*data).compile()
    assert_allclose(compiled(*data), job(X, LABELS), atol=1e-8)
    program = compiled.as_text()
    assert "all-reduce" in program
    assert not re.search(r"f64\[(4000,[789]|[789],4000)\]", program)
    assert not re.search(r"f64\[2000,[789]\]\S* all-", program)


def test_explicit_axes_work_outside_a_trace(x64):
    data = jax.device_put((X, y), NamedSharding(mesh(AxisType.Explicit), SPLIT))
    model = jaxreg.fit(*data)
    assert_allclose(model.predict(data[0]), jaxreg.fit(X, y).predict(X))
    options = {"penalty": ElasticNet(0), "alphas": ALPHAS, "folds": "loo"}
    assert_allclose(*(jaxreg.cross_validate(*d, **options).mean_error for d in (data, (X, y))))


def compute_error(w, X, y):
    return jnp.mean((X @ w - y) ** 2)


def test_explicit_axes_work_inside_a_trace(x64):
    def compute_value(X, y):
        return jaxreg.Trainer(compute_error).init(jnp.ones(7), X, y).value + y.mean()

    with jax.set_mesh(mesh(AxisType.Explicit)):
        value = jax.jit(compute_value)(*jax.device_put((X, y), SPLIT))
    assert_allclose(value, np.mean((X.sum(axis=1) - y) ** 2) + y.mean())


def test_shard_map_gives_each_device_its_own_minimum(x64):
    def solve(X, y):
        return jaxreg.minimize(lambda w: compute_error(w, X, y), np.zeros(7)).params[None]

    params = jax.jit(jax.shard_map(solve, mesh=mesh(), in_specs=SPLIT, out_specs=SPLIT))(X, y)
    halves = zip(np.split(X, 2), np.split(y, 2), strict=True)
    assert_allclose(params, [np.linalg.lstsq(*half)[0] for half in halves], atol=1e-7)


def test_each_device_can_take_its_own_alphas(x64):
    def path(alphas):
        return jaxreg.path(X, y, penalty=L1(), alphas=alphas).coef

    spread = jax.shard_map(path, mesh=mesh(), in_specs=SPLIT, out_specs=SPLIT)
    found = jax.jit(spread)(ALPHAS)
    assert len(found.devices()) == 2
    assert_allclose(found, path(ALPHAS), atol=1e-9)


ON_ACCELERATORS = {
    "folds of two targets": lambda X, y: (
        jaxreg.cross_validate(
            X, y[:, None] * X[:, :2], penalty=ElasticNet(0.5), alphas=ALPHAS, folds=3
        ).path
    ),
    "logistic": lambda X, y: jaxreg.path(X, y, loss=losses.logistic, penalty=L1(), alphas=ALPHAS),
}


@pytest.mark.parametrize("job", ON_ACCELERATORS.values(), ids=ON_ACCELERATORS)
def test_the_accelerator_route_is_right_and_lowers(monkeypatch, job):
    expected = job(X, LABELS).coef
    monkeypatch.setattr("jaxreg.devices.platform", lambda arrays: "gpu")
    data = jnp.asarray(X), jnp.asarray(LABELS)
    path = job(*data)
    assert (path.solver, path.coef.dtype) == ("batched", np.float32)
    assert path.converged.all()
    assert_allclose(path.coef, expected, atol=5e-3)
    exported = jax.export.export(jax.jit(lambda *data: job(*data).coef), platforms=["cuda", "tpu"])
    assert "callback" not in exported(*data).mlir_module()


def test_what_the_batch_leaves_unconverged_is_finished(x64, monkeypatch):
    monkeypatch.setattr("jaxreg.devices.platform", lambda arrays: "gpu")
    X, y = problem(50, 7, correlation=0.9999)
    path = jaxreg.path(jnp.asarray(X), y, penalty=L1(), alphas=[1e-5], max_steps=30)
    assert path.converged.all()


def test_host_data_stays_on_the_cpu_beside_an_accelerator(monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    seen = []

    def loss(prediction, target):
        seen.append(jax.default_device.value)
        return (prediction - target) ** 2

    with jax.default_device(jax.devices()[1]):
        assert jaxreg.fit(X, y, loss=loss).solver == "proximal Newton"
    assert set(seen) == {jax.devices("cpu")[0]}
