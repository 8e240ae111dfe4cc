"""The map between a pytree of parameters and the one flat array that solvers work on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.arrays import Array


@dataclass(frozen=True)
class Layout:
    """The flat array holds the leaves whose indices are in `order`. The others are frozen."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    order: tuple[int, ...]

    @classmethod
    def create(cls, params: Any, order: Sequence[int] | None = None) -> "Layout":
        leaves, structure = jax.tree.flatten(params)
        order = range(len(leaves)) if order is None else order
        return cls(structure, tuple(leaf.shape for leaf in leaves), tuple(order))

    @property
    def sizes(self) -> list[int]:
        return [math.prod(self.shapes[index]) for index in self.order]

    def flatten(self, tree: Any) -> Array:
        leaves = self.structure.flatten_up_to(tree)
        return jnp.concatenate([jnp.ravel(leaves[index]) for index in self.order])

    def unflatten(self, flat: Array, frozen: dict[int, Array] | None = None) -> Any:
        """Return the pytree. `frozen` has the other leaves by index; by default they are 0."""
        pieces = jnp.split(flat.ravel(), np.cumsum(self.sizes)[:-1])
        leaves = dict(zip(self.order, pieces, strict=True)) | (frozen or {})
        return self.structure.unflatten(
            leaves[index].reshape(shape) if index in leaves else jnp.zeros(shape, flat.dtype)
            for index, shape in enumerate(self.shapes)
        )
