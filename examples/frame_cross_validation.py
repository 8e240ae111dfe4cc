"""A cross-validated lasso from a data frame with a text column."""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_diabetes

import jaxreg
from jaxreg import plot
from jaxreg.penalties import L1

frame, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
frame["sex"] = frame["sex"].map({1: "a", 2: "b"})
X = pd.get_dummies(frame, drop_first=True)

found = jaxreg.cross_validate(X, y, penalty=L1(), folds=10, standardize=True)
print(found, found.best_1se, sep="\n\n")

_, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
plot.cross_validation(found, ax=left)
plot.path(found.path, X, ax=middle)
plot.residuals(found.best_1se, X, y, ax=right)
plt.savefig("frame_cross_validation.png", dpi=130)
