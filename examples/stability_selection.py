"""Stability selection (Meinshausen and Bühlmann, 2010): 100 paths as one vmap over weights."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg.penalties import L1

random = np.random.default_rng(0)
X = random.normal(size=(200, 40)) + 0.5 * random.normal(size=(200, 1))
y = X[:, :4] @ [2, -2, 1.5, 1] + 2 * random.normal(size=200)

alphas = jaxreg.alpha_grid(X, y, penalty=L1(), count=30, min_ratio=0.1)
halves = random.permuted(np.tile(np.arange(200) % 2, (100, 1)), axis=1)
paths = jax.vmap(lambda w: jaxreg.path(X, y, penalty=L1(), alphas=alphas, sample_weight=w))(halves)
share = np.mean(paths.coef != 0, axis=0)
print("Stable features:", *np.flatnonzero(share.max(axis=0) > 0.8))

_, ax = plt.subplots(layout="constrained")
ax.semilogx(alphas, share[:, 4:], color="0.7", linewidth=0.8)
ax.semilogx(alphas, share[:, :4], label=[f"feature {j}" for j in range(4)])
ax.set(xlabel="alpha", ylabel="share of the halves that select it", xlim=alphas[[0, -1]])
ax.legend()
plt.savefig("stability_selection.png", dpi=130)
