"""The adaptive lasso (Zou, 2006): a first fit sets each feature's weight for the second."""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plot
from jaxreg.penalties import L1, L2

random = np.random.default_rng(0)
X = random.normal(size=(120, 40)) + 0.5 * random.normal(size=(120, 1))
y = X[:, :4] @ [3, -2, 1.5, 1] + 1.5 * random.normal(size=120)

first = jaxreg.cross_validate(X, y, penalty=L2(), folds="loo").best
penalties = {"lasso": L1(), "adaptive lasso": L1(weights=1 / np.abs(first.coef))}

_, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for ax, (name, penalty) in zip(axes, penalties.items(), strict=True):
    found = jaxreg.cross_validate(X, y, penalty=penalty)
    print(f"{name} keeps features", *np.flatnonzero(found.best.coef))
    plot.path(found.path, labels=4, ax=ax).set_title(name)
    ax.axvline(found.best_alpha, color="black", linestyle="--")
plt.savefig("adaptive_lasso.png", dpi=130)
