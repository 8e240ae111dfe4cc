"""The data sets. Real ones come from the folder that JAXREG_DATA names, and are standardized."""

import os
from pathlib import Path

import numpy as np
import scipy.sparse

SYNTHETIC = {  # rows, features, correlation, and whether it is between all columns or neighbours
    "small": (500, 50, 0.7, False),
    "medium": (20_000, 200, 0.7, False),
    "tall": (100_000, 200, 0.7, False),
    "square": (5000, 1000, 0.7, False),
    "equicorrelated": (2000, 500, 0.9, True),
    "wide": (200, 20_000, 0.5, False),
    "large": (1000, 10_000, 0.7, False),
}
REAL = ("california", "gasoline", "riboflavin", "leukemia", "car_insurance")
SPARSE = {  # rows, features and density
    "sparse_tall": (100_000, 1000, 0.01),
    "sparse_wide": (1000, 50_000, 0.01),
    "sparse_large": (10_000, 50_000, 0.001),
}
NAMES = (*SYNTHETIC, *REAL, *SPARSE, "we8there")


def is_available(name: str) -> bool:
    return name in SYNTHETIC | SPARSE or "JAXREG_DATA" in os.environ


def load(name: str, seed: int = 0, family: str = "gaussian") -> tuple[np.ndarray, np.ndarray]:
    """X and y. A seed other than 0 also changes a synthetic shape by up to 20%."""
    if name == "we8there":
        folder = Path(os.environ["JAXREG_DATA"])
        X = scipy.sparse.load_npz(folder / "we8there_X.npz")
        return scipy.sparse.csc_array(X, dtype=float), 1.0 * np.load(folder / "we8there_y.npy")
    if name in SPARSE:
        return sparse_problem(*SPARSE[name], seed)
    if name in REAL:
        data = np.load(Path(os.environ["JAXREG_DATA"]) / f"{name}.npz")
        X = np.ascontiguousarray(data["X"])
        y = 1.0 * (data["y"] > np.median(data["y"])) if family == "binomial" else data["y"]
        return (X - X.mean(axis=0)) / X.std(axis=0), y

    rows, features, correlation, between_all = SYNTHETIC[name]
    random = np.random.default_rng(seed)
    if seed:
        rows, features = (round(size * random.uniform(0.8, 1.2)) for size in (rows, features))
    X = random.normal(size=(features, rows))
    if between_all:
        X = (1 - correlation) ** 0.5 * X + correlation**0.5 * random.normal(size=rows)
    else:
        for j in range(1, features):
            X[j] = correlation * X[j - 1] + (1 - correlation**2) ** 0.5 * X[j]
    # Twenty true features, and noise with a third of the signal's standard deviation.
    signal = random.normal(size=20) @ X[random.choice(features, 20, replace=False)]
    if family == "binomial":
        y = 1.0 * (random.logistic(size=rows) < 3 * signal / signal.std())
    elif family == "poisson":
        y = 1.0 * random.poisson(np.exp(signal / signal.std()))
    else:
        y = signal + signal.std() / 3 * random.normal(size=rows)
    return np.ascontiguousarray(X.T), y


def sparse_problem(rows: int, features: int, density: float, seed: int = 0) -> tuple:
    """One feature in a hundred matters, but no more than one for every 20 rows."""
    random = np.random.default_rng(seed)
    X = scipy.sparse.random_array((rows, features), density=density, rng=random, format="csc")
    true = min(features // 100, rows // 20)
    signal = X[:, :true] @ random.normal(size=true)
    return X, signal + signal.std() / 3 * random.normal(size=rows)
