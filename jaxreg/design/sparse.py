"""Sparse X: by SciPy's products on the host, and by gathers and sums in compiled code."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxreg import inputs
from jaxreg.arrays import Array, namespace, pytree, static
from jaxreg.design.matrix import Matrix
from jaxreg.design.moments import Moments, centre_columns, find_central_values

LARGEST_GRAM = 4096
_SMALL_GRAM = 512


@pytree
class Sparse(Matrix):
    """The stored entries, sorted by column."""

    values: Array
    rows: Array
    columns: Array
    shape: tuple[int, int] = static()

    @classmethod
    def read(cls, X: Any) -> "Sparse":
        """From any SciPy format. Duplicate entries add up."""
        X = X.reshape(-1, 1) if X.ndim == 1 else X
        inputs.require_table(X.shape)
        if X.dtype.kind == "c":
            raise TypeError(f"X has dtype {X.dtype}. Convert it to real numbers.")
        X = scipy.sparse.csc_array(X if X.dtype == float else X.astype(float), copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        read = cls.of(X)
        for entry in np.flatnonzero(~np.isfinite(X.data))[:1]:
            raise ValueError(
                f"X holds {X.data[entry]:g} in row {read.rows[entry]}, column "
                f"{read.columns[entry]}. Drop or replace the values that are missing or infinite."
            )
        return read

    @classmethod
    def of(cls, X: scipy.sparse.csc_array) -> "Sparse":
        columns = np.repeat(np.arange(X.shape[1], dtype=X.indices.dtype), np.diff(X.indptr))
        return cls(X.data, X.indices, columns, (int(X.shape[0]), int(X.shape[1])))

    @cached_property
    def scipy(self) -> Any:
        starts = np.searchsorted(
            self.columns, np.arange(self.shape[1] + 1, dtype=self.columns.dtype)
        )
        parts = self.values, self.rows, starts.astype(self.rows.dtype)
        return scipy.sparse.csc_array(parts, self.shape)

    def __matmul__(self, stack: Array) -> Array:
        if namespace(self.values, stack) is np:
            return self.scipy @ stack
        return self._sum_by(self.rows, len(self), jax.numpy.asarray(stack)[self.columns])

    def __rmatmul__(self, stack: Array) -> Array:
        if namespace(self.values, stack) is np:
            return (self.scipy.T @ stack.T).T
        return self._sum_by(self.columns, self.shape[1], jax.numpy.asarray(stack).T[self.rows]).T

    def mean_and_square(self, weights: Array) -> tuple[Array, Array]:
        return weights @ self, weights @ replace(self, values=self.values**2)

    def moments(self, y: Array, weights: Array | None) -> Moments:
        y, y_mean = centre_columns(y, weights)
        weights = np.full(len(y), 1 / len(y), y.dtype) if weights is None else weights
        mean, variance = self.mean_and_variance(weights, centred=True)
        xx = (replace(self, values=self.values * weights[self.rows]).scipy.T @ self.scipy).toarray()
        xx -= np.outer(mean, mean)
        np.fill_diagonal(xx, variance)
        return Moments(mean, y_mean, xx, (y.T * weights) @ self, weights @ y**2)

    @property
    def affords_gram(self) -> bool:
        rows, features = self.shape
        is_small = features <= _SMALL_GRAM or features <= min(rows, LARGEST_GRAM)
        return is_small and namespace(self.values) is np

    def take(self, features: Array) -> "Sparse":
        return Sparse.of(self.scipy[:, features])

    def padded(self, max_share: float = 1 / 2) -> "Sparse":
        """With zeros added up to one of a few sizes, since each size is compiled."""
        count = len(self.values)
        spare = -count % max(1024, 2 ** (int(max_share * count).bit_length() - 1))
        values, rows = np.pad(self.values, (0, spare)), np.pad(self.rows, (0, spare))
        columns = np.pad(self.columns, (0, spare), constant_values=self.shape[1] - 1)
        return Sparse(values, rows, columns, self.shape)

    def about_origin(self, weights: Array | None) -> tuple["Sparse", Array | None]:
        """With a central value taken from the columns that are mostly stored, and that origin.

        No column's mean then dwarfs its spread, so centring inside products loses no digits.
        """
        X, origin = self.scipy, np.zeros(self.shape[1])
        stored = np.diff(X.indptr) / len(self)
        if weights is not None:
            stored = np.bincount(self.columns, weights[self.rows], self.shape[1])
        full = np.flatnonzero(stored > 0.5)
        if not len(full):
            return self, None
        origin[full] = [find_central_values(X[:, [j]].toarray(), weights)[0] for j in full]
        ones = scipy.sparse.csc_array(np.ones((len(self), 1)))
        return Sparse.of((X - ones @ scipy.sparse.csc_array(origin[None])).tocsc()), origin

    def _sum_by(self, groups: Array, count: int, factors: Array) -> Array:
        return jax.ops.segment_sum(
            (factors.T * self.values).T, groups, count, mode="promise_in_bounds"
        )
