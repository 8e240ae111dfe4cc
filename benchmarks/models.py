"""The models whose paths are timed: their objectives, cases and peers."""

from dataclasses import dataclass

import cases
import numpy as np

GROUP_SIZE = 5  # consecutive features


@dataclass(frozen=True)
class Model:
    cases: str
    peers: str
    family: str = "gaussian"
    l1_ratio: float = 1.0
    grouped: bool = False
    penalized: bool = True

    def load(self, case: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
        X, y = cases.load(case, seed, self.family)
        return np.ascontiguousarray(X[:, X.shape[1] % GROUP_SIZE :]) if self.grouped else X, y

    def losses(self, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.family == "binomial":
            return np.logaddexp(0, prediction) - y * prediction
        if self.family == "poisson":
            return np.exp(prediction) - y * prediction
        return (prediction - y) ** 2 / 2

    def sizes(self, coef: np.ndarray) -> np.ndarray:
        """What the L1 term adds up, along the last axis."""
        if not self.grouped:
            return abs(coef)
        return (
            np.linalg.norm(coef.reshape(*coef.shape[:-1], -1, GROUP_SIZE), axis=-1)
            * GROUP_SIZE**0.5
        )

    def objectives(
        self, X: np.ndarray, y: np.ndarray, alphas: np.ndarray, coef: np.ndarray
    ) -> np.ndarray:
        """Each at its best intercept."""
        prediction = coef @ X.T
        prediction -= prediction.mean(axis=1, keepdims=True)
        if self.family == "gaussian":
            prediction += y.mean()
        elif self.family == "poisson":
            prediction += np.log(y.mean() / np.exp(prediction).mean(axis=1, keepdims=True))
        else:
            for _ in range(15):
                mean = (1 + np.tanh(prediction / 2)) / 2
                step = (mean - y).mean(axis=1) / (mean * (1 - mean)).mean(axis=1)
                prediction -= step.clip(-1, 1)[:, None]
        penalty = self.l1_ratio * self.sizes(coef).sum(axis=1)
        penalty += (1 - self.l1_ratio) * (coef**2).sum(axis=1) / 2
        return self.losses(prediction, y).mean(axis=1) + alphas * penalty

    def alphas(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        largest = (
            self.sizes((y - y.mean()) @ X).max() / len(y) / (self.l1_ratio or 1e-2) * self.penalized
        )
        largest /= GROUP_SIZE if self.grouped else 1
        return largest * np.geomspace(1, 1e-2 if X.shape[1] > len(y) else 1e-3, 100)


MODELS = {
    "ols": Model("small leukemia", "sklearn", l1_ratio=0, penalized=False),
    "ridge": Model("small tall square leukemia wide", "sklearn", l1_ratio=0),
    "lasso": Model(
        "small california tall square equicorrelated gasoline riboflavin leukemia wide large",
        "lars_path lasso_path glmnet adelie celer skglm",
    ),
    "sparse": Model("we8there sparse_tall sparse_wide sparse_large", "glmnet lasso_path celer"),
    "logistic": Model(
        "small california medium leukemia riboflavin wide", "glmnet adelie skglm", "binomial"
    ),
    "poisson": Model("small medium car_insurance wide", "glmnet adelie skglm", "poisson"),
    "elastic-net": Model(
        "small tall square gasoline riboflavin wide", "glmnet adelie skglm", l1_ratio=0.5
    ),
    "group": Model("small medium leukemia wide", "adelie skglm", grouped=True),
}
