"""A lasso as the last layer of a model. The layer before it learns the frequencies of a signal."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxreg
from jaxreg.penalties import L1

random = np.random.default_rng(0)
time = np.sort(random.uniform(-3, 3, 200))
y = np.sin(2.4 * time) + 0.6 * np.cos(6.6 * time) + 0.1 * random.normal(size=200)


def predict(frequencies):
    """Fitted to the even rows, and applied to all."""
    waves = jnp.c_[jnp.sin(jnp.outer(time, frequencies)), jnp.cos(jnp.outer(time, frequencies))]
    return jaxreg.fit(waves[::2], y[::2], penalty=L1(), alpha=0.02).predict(waves)


@jax.jit
def learn(frequencies, state):
    slopes = jax.grad(lambda at: jnp.mean((predict(at) - y)[1::2] ** 2))(frequencies)
    updates, state = optimizer.update(slopes, state)
    return frequencies + updates, state


optimizer, first = optax.adam(0.02), jnp.array([1.0, 3.0, 5.0, 7.0])
frequencies, state = first, optimizer.init(first)
for _ in range(150):
    frequencies, state = learn(frequencies, state)
print("Learned frequencies:", np.round(frequencies, 2))

_, ax = plt.subplots(figsize=(9, 4), layout="constrained")
ax.plot(time, y, ".", color="0.6")
ax.plot(time, predict(first), label="first frequencies")
ax.plot(time, predict(frequencies), label="learned frequencies")
ax.set(xlabel="time", ylabel="y")
ax.legend()
plt.savefig("lasso_layer.png", dpi=130)
