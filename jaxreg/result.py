"""What `fit` and `path` return."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import frames, inputs, tables
from jaxreg.arrays import Array, namespace, pytree, static, tracing
from jaxreg.caches import limit_caches
from jaxreg.design import Sparse, read_for_products
from jaxreg.families import inverse_link
from jaxreg.settings import use_standard_settings
from jaxreg.threads import require_jax_threads

_MOST_TARGETS = 6


@pytree
class Fit:
    """A fitted linear model, in the units of the user's columns.

    `path` and `vmap` put an axis in front of every array, and `fit[i]` picks one model from it.
    """

    coef: Array  # (features,), or (targets, features) for a 2-D y
    intercept: Array  # (), or (targets,)
    alpha: Array
    converged: Array  # whether `residual` is at most `tol`
    steps: Array
    residual: Array  # the relative violation of optimality, or the relative excess if larger
    rank: Array | None  # of X, centred if there is an intercept; None unless the fit is direct OLS
    solver: str = static()
    has_intercept: bool = static()
    has_offset: bool = static()
    link: str = static(default="identity")
    feature_names: tuple[str, ...] | None = static(default=None)  # if X was a data frame
    target_names: tuple[str, ...] | None = static(default=None)  # if y was a data frame
    classes: tuple[Any, ...] | None = static(default=None)  # the label of each target, if y had any

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """`X @ coef + intercept + offset`, of shape (rows,) or (rows, targets) for each model."""
        with _use_jax_settings(X, offset, self.coef):
            return self._compute_linear_predictor(X, offset)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean or probabilities for a built-in loss, and otherwise `linear_predictor`."""
        with _use_jax_settings(X, offset, self.coef):
            return inverse_link(self.link, self._compute_linear_predictor(X, offset))

    def _compute_linear_predictor(self, X: Any, offset: Any) -> Array:
        inputs.require_single_block(X)
        frames.require_same_columns(self.feature_names, X)
        frames.require_same_index({"X": X, "offset": offset})
        X = read_for_products(X)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(
                f"X has {X.shape[1]} columns but the model has {self.coef.shape[-1]}. Pass the "
                "columns that it was fitted on, as a table of shape (rows, features)."
            )
        if self.has_offset and offset is None:
            raise ValueError("The model was fitted with an offset. Pass offset= for these rows.")

        xp = jnp if tracing() else namespace(X, self.coef)
        if isinstance(X, Sparse) and xp is jnp:  # JAX compiles for each count of non-zeros
            X = X.padded()
        products = (X @ xp.asarray(self.coef).reshape(-1, X.shape[1]).T).T
        products = products.reshape(*self.coef.shape[:-1], len(X))
        prediction = products + xp.asarray(self.intercept)[..., None]
        several_targets = self.coef.ndim - xp.ndim(self.converged) == 2
        if offset is not None:
            targets = self.coef.shape[-2] if several_targets else 1
            offset = frames.align_columns("offset", offset, self.classes or self.target_names)
            offset = inputs.read_per_row("offset", offset, len(X), targets).reshape(len(X), -1).T
            prediction = prediction + (offset if several_targets else offset[0])
        return prediction.mT if several_targets else prediction

    @property
    def nonzero_count(self) -> Array:
        """The number of coefficients that are not zero, for each model."""
        return (self.coef != 0).reshape(*self.converged.shape, -1).sum(axis=-1)

    def per_target(self, index: Array) -> "Fit":
        """From a path, one model in which each target has the alpha at its own index."""
        targets = np.arange(len(index))
        return replace(
            self,
            coef=self.coef[index, targets],
            intercept=self.intercept[index, targets],
            alpha=self.alpha[index],
            converged=self.converged[index].all(),
            steps=self.steps[index].max(),
            residual=self.residual[index].max(),
        )

    def __repr__(self) -> str:
        if not tables.has_values(self) or self.converged.ndim > 1 or not self.coef.size:
            return f"Fit(coef={self.coef!r}, intercept={self.intercept!r}, alpha={self.alpha!r})"
        if self.converged.ndim == 0:
            return self._describe_model()
        rows = tables.evenly_spaced(len(self))
        shown = self[rows]
        columns = {"index": rows, "alpha": shown.alpha.reshape(len(rows), -1)[:, 0]}
        columns |= {"non-zero": shown.nonzero_count, "residual": shown.residual}
        converged = f"{self.converged.sum()} converged"
        return f"{len(self)} fits by {self.solver}, {converged}\n{tables.table(columns)}"

    def _describe_model(self) -> str:
        coef, features = np.atleast_2d(self.coef)[:_MOST_TARGETS], self.coef.shape[-1]
        sizes, rows = np.abs(coef).max(axis=0), np.arange(features)
        if features > tables.MOST_ROWS:
            rows = np.sort(np.argsort(-sizes)[: min(tables.MOST_ROWS, np.count_nonzero(sizes))])
        names = tables.names_or_default(self.feature_names, features)
        columns: dict[str, Any] = {"": ["intercept", *(names[row] for row in rows)]}
        for target, intercept in enumerate(np.atleast_1d(self.intercept)[:_MOST_TARGETS]):
            header = "coef" if self.coef.ndim == 1 else f"target {target}"
            header = header if self.classes is None else f"class {self.classes[target]}"
            columns[header] = [intercept, *coef[target, rows]]

        alpha = f" at alpha {self.alpha:.4g}" if self.alpha.ndim == 0 and self.alpha else ""
        status = "converged" if self.converged else f"NOT converged (residual {self.residual:.2g})"
        rank = "" if self.rank is None else f", rank {self.rank}"
        text = f"Fit by {self.solver}{alpha}: {status}{rank}\n{tables.table(columns)}"
        if coef[:, rows].size < self.coef.size:
            text += (
                f"\n(the largest of {self.coef.size}, of which {self.nonzero_count} are not zero)"
            )
        return text

    def __len__(self) -> int:
        if self.converged.ndim == 0:
            raise TypeError("This is a single model, not a path.")
        return len(self.alpha)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Fit":
        return jax.tree.map(lambda leaf: leaf[index], self)


@contextlib.contextmanager
def _use_jax_settings(*arrays: Any) -> Iterator[None]:
    """Apply the package's settings and cache bound, unless the computation is all NumPy."""
    if namespace(*arrays) is np and not tracing():
        yield
        return
    require_jax_threads()
    # JAX may compute in float32 even if the coefficients are float64.
    with limit_caches(), use_standard_settings(np.dtype(np.float32)):
        yield
