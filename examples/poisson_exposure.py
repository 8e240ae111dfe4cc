"""Claim counts over unequal periods: a Poisson lasso with the log of the exposure as its offset."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxreg
from jaxreg import losses, plot
from jaxreg.penalties import L1

random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": random.uniform(18, 80, 3000),
        "km per year": random.gamma(4, 3000, 3000),
        "urban": random.random(3000) < 0.4,
    }
    | {f"noise {index}": random.normal(size=3000) for index in range(7)}
)
years = random.uniform(0.1, 3, 3000)
claims = random.poisson(years * np.exp(-1 - 0.02 * X.age + 4e-5 * X["km per year"] + 0.5 * X.urban))

found = jaxreg.cross_validate(
    X, claims, loss=losses.poisson, penalty=L1(), offset=np.log(years), standardize=True
)
print(found.best)
print(
    f"{found.best.predict(X, offset=np.log(years)).sum():.0f} claims expected, {claims.sum()} seen"
)

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
plot.cross_validation(found, ax=left)
plot.path(found.path, X, labels=3, ax=right)
plt.savefig("poisson_exposure.png", dpi=130)
