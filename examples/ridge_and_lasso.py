"""Ridge against the lasso, on a noisy wave. At the default alpha the lasso shrinks far more."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split

from jaxreg import linear_model

random = np.random.RandomState(42)
x = random.uniform(-3, 3, size=(40, 1))
y = (np.sin(4 * x) + x + random.normal(size=(40, 1)))[:, 0] / 2
x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)

plt.scatter(x_train, y_train, color="0.3", label="training rows")
plt.scatter(x_test, y_test, color="0.3", facecolor="none", label="test rows")
for model in (linear_model.Ridge(), linear_model.Lasso()):
    model.fit(x_train, y_train)
    label = (
        f"{model}: R2 {model.score(x_train, y_train):.2f}, test {model.score(x_test, y_test):.2f}"
    )
    print(label)
    plt.plot([-3, 3], model.predict([[-3], [3]]), label=label)
plt.legend()
plt.savefig("ridge_and_lasso.png", dpi=130)
