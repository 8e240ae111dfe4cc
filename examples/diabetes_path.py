"""A certified lasso path of 100 alphas on the diabetes data of Efron et al. (2004)."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import jaxreg
from jaxreg import plot
from jaxreg.penalties import L1

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
path = jaxreg.path(X, y, penalty=L1(), standardize=True)

print("   alpha     R2  residual  features")
for model in path[::11]:
    r2 = 1 - np.var(y - model.predict(X)) / np.var(y)
    print(f"{model.alpha:8.3f}  {r2:5.3f}  {model.residual:8.1e} ", *X.columns[model.coef != 0])
print(f"{path.converged.sum()} of {len(path)} alphas certified optimal.")

plot.path(path, X)
plt.savefig("diabetes_path.png", dpi=130)
print("Saved diabetes_path.png")
