"""The group lasso."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import frames, inputs
from jaxreg.arrays import Array, epsilon, namespace, positive_or, pytree, static
from jaxreg.derivatives import differentiated_as, implicit_roots
from jaxreg.penalties.base import Penalty, as_array
from jaxreg.proximal import Operator, Sum, Term


@pytree
class GroupL1(Penalty):
    """The sum over groups of `weight * sqrt(size) * norm` (Yuan and Lin, 2006).

    Args:
        groups: A label for each feature, in any order: a sequence, or a series or dict by column
            name. Each target has its own groups.
        axis: Take the norms along this axis, or these. In a fit, `axis=0` joins each feature's
            coefficients for all targets: the multi-task lasso.
        weights: One for each group, in the order of the sorted labels, or a series or dict by
            group label.

    >>> GroupL1(["a", "b", "a"]).prox([3.0, 0.5, 4.0], step=2**0.5)
    array([1.8, 0. , 2.4])
    """

    groups: Any = static(default=None)
    axis: int | tuple[int, ...] | None = static(default=None)
    weights: Array | None = None

    def __post_init__(self) -> None:
        if self.groups is None and self.axis is None:
            raise ValueError("GroupL1 needs groups. Pass a label for each feature, or an axis.")
        super().__post_init__()
        if not (self.groups is None or isinstance(self.groups, tuple)):
            object.__setattr__(self, "groups", _make_hashable(self.groups))

    def align(self, axes: frames.Axes) -> "GroupL1":
        groups = frames.align("GroupL1.groups", self.groups, axes)
        if groups is None:  # each group is an index of the axes that the norms leave
            reduced = np.atleast_1d(self.axis or 0) % len(axes)
            axes = tuple(labels for axis, labels in enumerate(axes) if axis not in reduced)
        else:
            axes = (np.unique(groups).tolist(),)
        weights = frames.align("GroupL1.weights", self.weights, axes)
        return replace(self, groups=groups, weights=weights)

    def as_sum(self) -> Sum:
        return Sum(terms=(Term(_Groups(self, None, None)),))


class _GroupsByFeature(dict[Any, Any]):
    """A hashable dict, as a static field must be."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _make_hashable(groups: Any) -> tuple[Any, ...] | _GroupsByFeature:
    if np.ma.is_masked(groups):
        raise ValueError("GroupL1.groups has masked entries. Pass a label for each feature.")
    if not frames.is_labelled(groups):
        return tuple(np.asarray(groups).tolist())
    labels, axes = frames.split_labels("GroupL1.groups", groups)
    if labels.ndim != 1:
        raise ValueError("GroupL1.groups is not one label per feature. Pass {column: group}.")
    frames.require_unique_labels("GroupL1.groups", axes[0])
    return _GroupsByFeature(zip(map(str, axes[0]), labels.tolist(), strict=True))


@pytree
class _Groups(Operator):
    """`source` before it is bound. After, a group's number and strength for each coefficient."""

    sparse: ClassVar[bool] = True
    source: Any
    numbers: Array
    strengths: Array

    def bind(self, shape: tuple[int, ...], dtype: np.dtype) -> "_Groups":
        groups, axes = self.source.groups, () if self.source.axis is None else self.source.axis
        if any(not -len(shape) <= axis < len(shape) for axis in np.atleast_1d(axes)):
            raise ValueError(f"GroupL1 has axis={axes} for coefficients of shape {shape}.")
        numbers = np.arange(math.prod(shape)).reshape(shape)
        if groups is not None:
            if np.shape(groups) != shape[-1:]:
                raise ValueError(
                    f"GroupL1 has groups of shape {np.shape(groups)} for coefficients of shape "
                    f"{shape}. Pass one label for each feature."
                )
            numbers = numbers[..., :1] + np.unique(groups, return_inverse=True)[1]
        numbers = np.broadcast_to(numbers.min(axis=axes, keepdims=True), shape)
        _, numbers, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
        weights = as_array(self.source.weights)
        if groups is not None and np.shape(weights) == (len(set(groups)),):
            weights = namespace(weights).tile(weights, len(sizes) // len(weights))
        strengths = inputs.read_strengths(weights, sizes.shape, allow_infinite=True) * np.sqrt(
            sizes
        )
        return _Groups(
            None, numbers.reshape(shape).astype(np.int32), strengths[numbers].reshape(shape)
        )

    def map(self, function: Callable[[Array], Array]) -> "_Groups":
        numbers = function(self.numbers)
        xp = namespace(numbers)
        renumbered = xp.searchsorted(xp.sort(numbers.ravel()), numbers).astype(xp.int32)
        return _Groups(None, renumbered, function(self.strengths))

    def joins_targets(self, targets: int) -> bool:
        return self.source.axis is not None

    def total(self, coef: Array) -> Array:
        squares = (self.strengths * coef) ** 2
        return jnp.sum(squares / jnp.sqrt(positive_or(self.pooled(squares), 1)))

    def solve(self, coef: Array, step: Array, factor: Array) -> Array:
        """A group that survives, with norm `r`, is `coef * r / (r + threshold)`.

        So `r` makes `coef / (r + threshold)` a unit vector. The inverse of that vector's norm is
        concave in `r`, and linear if the steps are equal, so Newton's method climbs up to it.
        """
        strength = factor * self.strengths
        survives = self.pooled((coef / step) ** 2) > strength**2
        shrinks = survives & (strength > 0)
        values, threshold = jnp.where(shrinks, coef, 1), jnp.where(shrinks, step * strength, 1e-9)

        def climb(norm: Array, values: Array, threshold: Array) -> Array:
            squares = (values / (norm + threshold)) ** 2
            length = jnp.sqrt(self.pooled(squares))
            return norm + (length - 1) * length**2 / self.pooled(squares / (norm + threshold))

        def rising(state: tuple[Array, Array, Array]) -> Array:
            norm, before, count = state
            return (norm - before > epsilon(coef) ** 0.5 * norm).any() & (count < 50)

        fixed = jax.lax.stop_gradient((values, threshold))
        # At this lower bound no entry of the vector exceeds 1, so its squares cannot overflow.
        below = self._reduce(jax.ops.segment_max, jnp.maximum(abs(fixed[0]) - fixed[1], 0))
        first = climb(below, *fixed)
        norm = jax.lax.while_loop(
            rising, lambda s: (climb(s[0], *fixed), s[0], s[2] + 1), (first, below, 0)
        )[0]
        norm = differentiated_as(_unit_length, norm, None, self, values, threshold)
        return jnp.where(shrinks, coef * norm / (norm + threshold), coef * survives) + 0.0

    @property
    def threshold(self) -> Array:
        return self.strengths

    @property
    def valid(self) -> Array:
        return (self.strengths >= 0).all()

    def pooled(self, values: Array) -> Array:
        """For each coefficient, the sum over its group."""
        return self._reduce(jax.ops.segment_sum, values)

    def _reduce(self, reduce_segments: Callable[..., Array], values: Array) -> Array:
        return reduce_segments(values.ravel(), self.numbers.ravel(), values.size)[self.numbers]


def _unit_length(norm: Array, groups: _Groups, values: Array, threshold: Array) -> Array:
    return implicit_roots(lambda norm: groups.pooled((values / (norm + threshold)) ** 2) - 1, norm)
