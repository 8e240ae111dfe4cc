"""The third form of `|X @ coef - y|**2 / 2`: for sparse X whose Gram matrix is too large."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.arrays import Array, epsilon, namespace, positive_or, pytree, root_or_zero, static
from jaxreg.design.moments import centre_columns
from jaxreg.design.quadratic import Gram
from jaxreg.design.sparse import Sparse


class TooManyFeatures(Exception):
    """The problem has outgrown the solvers that need a Gram matrix."""


@pytree
class Products:
    """The methods are those of `Columns`. X is neither centred nor weighted, and y only centred."""

    X: Sparse
    weights: Array
    mean: Array
    spread: Array
    y: Array  # (targets, rows)
    centred: bool = static()

    @classmethod
    def of(
        cls, X: Sparse, y: Array, weights: Array, centred: bool
    ) -> tuple["Products", Array, Array]:
        mean, variance = X.mean_and_variance(weights, centred)
        y, y_mean = centre_columns(y, weights) if centred else (y, 0 * y[0])
        return cls(X, weights, mean, root_or_zero(variance), y.T, centred), mean, y_mean

    @property
    def scale(self) -> Array:
        return positive_or(self.spread, 1)

    @property
    def correlation(self) -> Array:
        return self.transposed_times(self.y * self.weights)

    @property
    def power(self) -> Array:
        return self.y**2 @ self.weights

    @property
    def targets(self) -> tuple[Array, ...]:
        return (self.y,)

    def with_target(self, target: tuple[Array, ...]) -> "Products":
        return replace(self, y=target[0])

    def with_columns(self, features: Array) -> "Products":
        mean, spread = self.mean[features], self.spread[features]
        return replace(self, X=self.X.take(features), mean=mean, spread=spread)

    def restricted_to(self, features: Array) -> Gram:
        gram = Gram.of(self.X.take(features).moments(self.y[:, None], self.weights), self.centred)
        return gram.with_target(tuple(part[0] for part in gram.targets))

    def gradient_from(self, subset: Any, features: Array, coef: Array, factor: Array) -> Array:
        errors = ((self.X.take(features) - self.mean[features]) @ coef.T).T - self.y
        # Centred errors sum to zero, which spares centring the columns.
        gradient = factor * errors * self.weights @ self.X
        gradient[:, self.spread == 0] = 0
        return gradient

    def evaluate(self, coef: Array) -> tuple[Array, Array]:
        fitted = ((self.X - self.mean) @ coef.reshape(-1, coef.shape[-1]).T).T
        errors = fitted.reshape(*coef.shape[:-1], -1) - self.y
        return self.transposed_times(errors * self.weights), (errors**2 @ self.weights) ** 0.5

    def transposed_times(self, values: Array) -> Array:
        products = values.reshape(-1, len(self.X)) @ (self.X - self.mean) * (self.spread > 0)
        return products.reshape(*values.shape[:-1], -1)

    def row_gram(self, unit: Array) -> Array:
        """`(X * unit) @ (X * unit).T`, centred and weighted. On the host."""
        unit = unit * (self.spread > 0)
        X, mean = (
            replace(self.X, values=self.X.values * unit[self.X.columns]).scipy,
            self.mean * unit,
        )
        mixed, root = X @ mean - mean @ mean / 2, np.sqrt(self.weights)
        return ((X @ X.T).toarray() - mixed - mixed[:, None]) * root * root[:, None]

    def row_spectrum(self, unit: Array) -> tuple[Array, Array]:
        """The eigenvalues of `row_gram` that rounding leaves positive, and their vectors."""
        values, vectors = np.linalg.eigh(self.row_gram(unit))
        kept = values > 16 * epsilon(values) * values[-1]
        return values[kept], vectors[:, kept]

    def largest_eigenvalue(self, unit: Array) -> Array:
        """Of the Gram matrix of `X * unit`, roughly, by power iteration."""
        xp, quiet = namespace(self.spread), replace(self, y=0 * self.y[0])
        vector = xp.cos(xp.arange(len(unit), dtype=unit.dtype)) + 1
        for _ in range(12):
            vector = unit * quiet.evaluate(unit * vector / positive_or(abs(vector).max(), 1))[0]
        return abs(vector).max()
