"""On the collinear channels of spectra, a smooth and sparse fit finds bands, and L1 spikes."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter1d

import jaxreg
from jaxreg.penalties import L1, Fixed, Smooth, TotalVariation

random = np.random.default_rng(0)
channels = np.arange(150)
X = gaussian_filter1d(random.normal(size=(80, 150)), 2, axis=1)
truth = np.exp(-(((channels - 40) / 7) ** 2)) - 0.7 * np.exp(-(((channels - 105) / 10) ** 2))
y = X @ truth + 0.5 * random.normal(size=80)

penalties = {
    "lasso": L1(),
    "fused lasso": 0.3 * L1() + TotalVariation(),
    "smooth and sparse": L1() + Fixed(Smooth(lambda coef: jnp.sum(jnp.diff(coef, 2) ** 2))),
}
_, axes = plt.subplots(3, sharex=True, figsize=(7, 6), layout="constrained")
for ax, (name, penalty) in zip(axes, penalties.items(), strict=True):
    coef = jaxreg.fit(X, y, penalty=penalty, alpha=0.03).coef
    print(f"{name}: distance from the truth {np.linalg.norm(coef - truth):.2f}")
    ax.plot(truth, color="0.7", label="truth")
    ax.plot(coef, label=name)
    ax.legend()
axes[-1].set_xlabel("channel")
plt.savefig("spectra.png", dpi=130)
