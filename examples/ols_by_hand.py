"""OLS in one and two variables, beside the normal equations."""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plot

random = np.random.default_rng(0)
_, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")

for true_coef, panels in [([2.0], axes[:1]), ([2.0, -3.0], axes[1:])]:
    X = random.normal(size=(20, len(true_coef)))
    y = X @ true_coef - 1.5 + random.normal(size=20) / 2
    model = jaxreg.fit(X, y)
    print(jaxreg.summary(model, X, y))

    design = np.c_[np.ones(20), X]
    print("Normal equations:", np.linalg.solve(design.T @ design, design.T @ y).round(3), "\n")
    for feature, ax in enumerate(panels):
        plot.fit(model, X, y, feature=feature, ax=ax).set_title(f"{len(true_coef)} variable(s)")

plt.savefig("ols_by_hand.png", dpi=130)
