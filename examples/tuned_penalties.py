"""A lasso penalty for each of 300 features, tuned by gradient descent on held-out error."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg.penalties import L1

random = np.random.default_rng(0)
X = random.normal(size=(4000, 300))
y = X[:, :20] @ random.choice([-1, 1], 20) + 2 * random.normal(size=4000)
train, tune, test = np.s_[:150], np.s_[150:1000], np.s_[1000:]


def error(log_alphas, rows):
    model = jaxreg.fit(X[train], y[train], penalty=L1(jnp.exp(log_alphas)), alpha=1.0)
    return jnp.mean((model.predict(X[rows]) - y[rows]) ** 2)


@jax.jit
def descend(log_alphas):
    slopes = jax.grad(error)(log_alphas, tune)
    return log_alphas - 0.2 * slopes / jnp.abs(slopes).max(), error(log_alphas, test)


single = jaxreg.cross_validate(X[train], y[train], penalty=L1()).best_alpha
log_alphas, errors = jnp.full(300, np.log(single)), np.zeros(100)
for step in range(100):
    log_alphas, errors[step] = descend(log_alphas)
print(f"Test error with one alpha: {errors[0]:.2f}. With one for each feature: {errors[-1]:.2f}.")

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.plot(errors, label="an alpha for each feature")
left.axhline(errors[0], color="black", linestyle="--", label="one cross-validated alpha")
left.set(xlabel="gradient step", ylabel="test error")
left.legend()
right.semilogy(np.exp(log_alphas), ".")
right.axhline(single, color="black", linestyle="--")
right.set(xlabel="feature (the first 20 matter)", ylabel="alpha")
plt.savefig("tuned_penalties.png", dpi=130)
