"""The penalties on the leaves of a pytree, grouped so that compiled code stays small."""

from collections.abc import Callable, Hashable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg.arrays import Array, namespace, pytree, static
from jaxreg.penalties import Penalty
from jaxreg.penalties.base import read_penalty
from jaxreg.placement import Placement
from jaxreg.proximal import Parts, Strengths, Sum

_NEUTRAL_VALUES = {"l1": 0.0, "l2": 0.0, "lower": -np.inf, "upper": np.inf}


@pytree
class StackedParts(Parts):
    """A part whose count is above 1 is a stack of penalties, on consecutive leaves of one size."""

    counts: tuple[int, ...] = static()

    def _each(self, method: Callable[..., Any], *arrays: Array) -> list[Any]:
        counts = iter(self.counts)
        return super()._each(lambda *args: _map_stack(method, next(counts), *args), *arrays)


def _map_stack(method: Callable[..., Any], count: int, stack: Sum, *arrays: Array) -> Any:
    if count == 1:
        return method(stack, *arrays)
    results = jax.vmap(method)(stack, *(array.reshape(count, -1) for array in arrays))
    # A method returns arrays with an entry per parameter, or one value to be summed.
    return jax.tree.map(lambda result: result.ravel() if result.ndim > 1 else result.sum(), results)


def read_leaf_penalties(penalty: Any, params: Any, placement: Placement) -> list[Sum]:
    """Return the penalty on each flattened leaf, given a pytree prefix of `params`."""
    prefix: Any
    penalties, prefix = jax.tree.flatten(
        penalty, lambda node: node is None or isinstance(node, Penalty)
    )
    try:
        subtrees = prefix.flatten_up_to(params)
    except ValueError as error:
        raise ValueError(
            f"penalty does not have the structure of params: {error} Give each part of params a "
            "penalty or None, or pass one penalty for all."
        ) from None
    return [
        read_penalty(one, leaf.shape, placement).map(lambda array: array.ravel())
        for one, subtree in zip(penalties, subtrees, strict=True)
        for leaf in jax.tree.leaves(subtree)
    ]


def fix_entries(penalty: Sum, mask: np.ndarray, leaf: Array) -> Sum:
    """Return `penalty` with bounds that fix the entries in `mask` at their values in `leaf`."""
    mask, values = np.broadcast_to(mask, leaf.shape).ravel(), leaf.ravel()

    def replace_bounds(strengths: Strengths) -> Strengths:
        get_bound = partial(_get_field, strengths, size=values.size, dtype=values.dtype)
        xp = namespace(values, strengths.lower, strengths.upper)
        bounds = {name: xp.where(mask, values, get_bound(name)) for name in ("lower", "upper")}
        return replace(strengths, **bounds)

    fixed = replace_bounds(penalty.fixed) if penalty.fixed.bounded else penalty.fixed
    penalty = Sum(replace_bounds(penalty.strengths), fixed, penalty.terms)
    if not (penalty.convex or penalty.chains):
        raise ValueError(
            "solver freezes part of a leaf whose penalty is neither convex nor separable, which "
            "then has no exact prox. Make the frozen entries a separate leaf."
        )
    return penalty


def group_penalties(
    penalties: dict[int, Sum], sizes: list[int], dtype: np.dtype
) -> tuple[Parts, list[int]]:
    """Return the penalty on the flat parameters, and the order of the leaves in them.

    L1 terms, L2 terms and bounds are concatenated into one part. Other penalties are stacked if
    their structures and shapes are equal. `penalties` and `sizes` are indexed by leaf.
    """
    groups: dict[Hashable, list[int]] = {}
    for index, penalty in penalties.items():
        arrays, structure = jax.tree.flatten(penalty)
        key = structure, sizes[index], tuple(map(jax.typeof, arrays))
        groups.setdefault(key if penalty.terms else None, []).append(index)

    parts = []
    for group_key, indices in groups.items():
        members, member_sizes = [penalties[i] for i in indices], [sizes[i] for i in indices]
        if len(members) == 1:
            part = members[0]
        elif group_key is None:
            scaled, fixed = [one.strengths for one in members], [one.fixed for one in members]
            scaled_part = _concatenate(scaled, member_sizes, dtype)
            part = Sum(scaled_part, _concatenate(fixed, member_sizes, dtype))
        else:
            part = jax.tree.map(lambda *arrays: namespace(*arrays).stack(arrays), *members)
        parts.append((part, sum(member_sizes), 1 if group_key is None else len(members)))
    order = [index for indices in groups.values() for index in indices]
    return StackedParts(*zip(*parts, strict=True)), order


def _concatenate(members: list[Strengths], sizes: list[int], dtype: np.dtype) -> Strengths:
    def concatenate_field(name: str) -> Array | None:
        if all(getattr(member, name) is None for member in members):
            return None
        pieces = [
            _get_field(one, name, size, dtype) for one, size in zip(members, sizes, strict=True)
        ]
        return namespace(*pieces).concatenate(pieces)

    return Strengths(*(concatenate_field(field.name) for field in fields(Strengths)))


def _get_field(strengths: Strengths, name: str, size: int, dtype: np.dtype) -> Array:
    values = getattr(strengths, name)
    return np.full(size, _NEUTRAL_VALUES[name], dtype) if values is None else values
