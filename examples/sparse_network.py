"""A small network whose first layer has a group penalty, so that it drops the noise inputs."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plot
from jaxreg.penalties import L2, GroupL1

random = np.random.default_rng(0)
X = random.normal(size=(1000, 12))
y = np.tanh(2 * X[:, 0] + X[:, 1]) - np.tanh(X[:, 1] - 2 * X[:, 2]) + 0.1 * random.normal(size=1000)


def error(net, X, y):
    hidden = jnp.tanh(X @ net["first"] + net["bias"])
    return jnp.mean((hidden @ net["second"] + net["level"] - y) ** 2)


shapes = {"first": (12, 8), "bias": 8, "second": 8, "level": ()}
start = {name: 0.3 * random.normal(size=shape) for name, shape in shapes.items()}
# Without some decay elsewhere, the second layer would grow to let the first shrink for free.
penalty = {"first": GroupL1(axis=1), "bias": L2(), "second": L2(), "level": None}
found = jaxreg.minimize(error, start, X, y, penalty=penalty, alpha=0.01, history=True)
kept = np.flatnonzero(found.params["first"].any(axis=1))
print("Inputs kept:", *kept)
assert list(kept) == [0, 1, 2]

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.imshow(np.abs(found.params["first"]).T, cmap="Greys")
left.set(xlabel="input (the first three matter)", ylabel="hidden unit", title="first layer")
plot.history(found, ax=right)
plt.savefig("sparse_network.png", dpi=130)
