"""Vectorization of a traced function over the leaves of its parameters.

A function of many leaves repeats its equations for each leaf, and the solver and the certificate
call it at about 20 sites, each of which XLA compiles. This pass makes the jaxpr short again:

- Equations of equal depth, primitive and types run as one `vmap`.
- A long chain of additions runs as one sum.
- Slices and concatenations run in NumPy, on the addresses of the entries. A value is gathered from
  its addresses only when an equation needs it.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jaxreg.arrays import Array, namespace
from jaxreg.retyping import bind_equation
from jaxreg.traced import Traced

_MIN_GROUP_SIZE = 8
_MAX_ADDRESS_COUNT = 2**18  # per value; above it, the addresses cost more than they save
# `vmap` changes the cost or the behaviour of these, or has no rule for them.
_NOT_BATCHED = {"cond", "while", "scan", "pure_callback", "ffi_call", "shard_map", "pallas_call"}
_REARRANGEMENTS: dict[str, Callable[..., Sequence[np.ndarray]]] = {
    "split": lambda p, x: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "unstack": lambda p, x: list(np.moveaxis(x, p["axis"], 0)),
    "concatenate": lambda p, *xs: [np.concatenate(xs, p["dimension"])],
    "stack": lambda p, *xs: [np.stack(xs, p["axis"])],
    "squeeze": lambda p, x: [np.squeeze(x, p["dimensions"])],
    "reshape": lambda p, x: [x.transpose(p["dimensions"] or range(x.ndim)).reshape(p["new_sizes"])],
    "slice": lambda p, x: [
        x[(*map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim), ...)]
    ],
}


class _Value:
    """A variable, which is known by its array, by the addresses of its entries, or by both."""

    def __init__(self, aval: Any, array: Array = None) -> None:
        self.aval, self.array, self.depth = aval, array, 0
        self.addresses: Any = None


class _Node(NamedTuple):
    equation: Any  # None for the sum of the inputs
    inputs: list[_Value]
    outputs: list[_Value]


class _Memory:
    """Arrays, whose entries have consecutive addresses."""

    def __init__(self) -> None:
        self.blocks: list[Array] = []
        self.offsets = [0]

    def store(self, array: Array) -> np.ndarray:
        self.blocks.append(array)
        self.offsets.append(self.offsets[-1] + array.size)
        return np.arange(*self.offsets[-2:]).reshape(array.shape)

    def gather(self, addresses: np.ndarray) -> Array:
        flat, offsets = addresses.ravel(), np.array(self.offsets)
        owners = np.searchsorted(offsets, flat, "right") - 1
        used = owners[np.sort(np.unique(owners, return_index=True)[1])]
        pool = jnp.concatenate([jnp.ravel(self.blocks[index]) for index in used])
        sizes, starts = np.diff(offsets)[used], np.zeros_like(offsets)
        starts[used] = np.cumsum(sizes) - sizes
        indices = flat - offsets[owners] + starts[owners]
        if (np.diff(indices) == 1).all():
            return pool[indices[0] : indices[-1] + 1].reshape(addresses.shape)
        return pool.at[indices.astype(np.int32)].get(mode="clip").reshape(addresses.shape)

    def get_array(self, value: _Value) -> Array:
        if value.array is None:
            value.array = self.gather(value.addresses)
        return value.array

    def get_addresses(self, value: _Value) -> np.ndarray:
        if value.addresses is None:
            value.addresses = self.store(value.array)
        return value.addresses

    def stack(self, values: Sequence[_Value]) -> Array:
        return self.gather(np.stack([self.get_addresses(value) for value in values]))


def vectorize(traced: Traced, examples: Sequence[Any], constant_count: int) -> Traced:
    """Return an equivalent function with fewer equations.

    The `constant_count` arguments after the first must always be given their values in `examples`.
    They and the captured arrays are concatenated here, once, and not at each call site.
    """
    jaxpr, memory = traced.program.content, _Memory()
    if jaxpr.effects:
        return traced
    values = [_Value(variable.aval) for variable in jaxpr.invars]
    captured, arguments = values[: len(traced.captured)], values[len(traced.captured) :]
    constants = [*captured, *arguments[1 : 1 + constant_count]]
    packs: dict[Any, list[_Value]] = {}
    for value, array in zip(constants, [*traced.captured, *examples[1:]], strict=False):
        value.array = array
        if _is_addressable([value] * _MIN_GROUP_SIZE):
            # A zero tangent on a concrete exponent would give NaN, so tracers are kept apart.
            packs.setdefault((value.aval.dtype, type(array)), []).append(value)
    for (dtype, _), members in packs.items():
        xp = namespace(*(value.array for value in members))
        pieces = [xp.asarray(value.array, dtype).ravel() for value in members]
        offsets = np.cumsum([piece.size for piece in pieces])[:-1]
        addresses = np.split(memory.store(xp.concatenate(pieces)), offsets)
        for value, own in zip(members, addresses, strict=True):
            value.addresses = own.reshape(value.aval.shape)

    def evaluate(*arrays: Array) -> list[Array]:
        for value, array in zip(arguments, arrays, strict=True):
            value.array = array if value.array is None else value.array
        nodes: list[_Node] = []
        outputs = _list_nodes(jaxpr, values, nodes)
        for group in _group_nodes(_merge_additions(nodes, outputs)):
            _evaluate_group(group, memory)
        return list(map(memory.get_array, outputs))

    return Traced.of_jaxpr(jax.make_jaxpr(evaluate)(*examples))


def _is_addressable(values: Sequence[_Value]) -> bool:
    avals = [value.aval for value in values]
    has_numbers = all(aval.size and getattr(aval.dtype, "kind", "V") in "biuf" for aval in avals)
    return has_numbers and sum(aval.size for aval in avals) <= _MAX_ADDRESS_COUNT


def _list_nodes(jaxpr: Any, inputs: list[_Value], nodes: list[_Node]) -> list[_Value]:
    """Append the equations to `nodes`, inlining calls on many operands, and return the outputs."""
    constants = map(_Value, (variable.aval for variable in jaxpr.constvars), jaxpr.consts)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atom: Any) -> _Value:
        if isinstance(atom, Literal):
            aval: Any = atom.aval
            return _Value(aval, np.asarray(atom.val, aval.dtype))
        return values[atom]

    for equation in jaxpr.eqns:
        operands = list(map(read, equation.invars))
        if equation.primitive.name == "jit" and len(operands) >= _MIN_GROUP_SIZE:
            outputs = _list_nodes(equation.params["jaxpr"], operands, nodes)
        else:
            outputs = [_Value(variable.aval) for variable in equation.outvars]
            nodes.append(_Node(equation, operands, outputs))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _merge_additions(nodes: list[_Node], outputs: list[_Value]) -> list[_Node]:
    """Replace each chain of additions, whose partial sums have no other use, by one node."""
    use_counts = Counter(itertools.chain(outputs, *(node.inputs for node in nodes)))
    merged: dict[Hashable, _Node] = {}  # sums by their output, and other nodes by their index
    for index, node in enumerate(nodes):
        is_addition = node.equation.primitive.name in ("add", "add_any")
        if not is_addition or node.inputs[0].aval.shape != node.inputs[1].aval.shape:
            merged[index] = node
            continue
        left, right = (
            merged.pop(value).inputs if value in merged and use_counts[value] == 1 else [value]
            for value in node.inputs
        )
        merged[node.outputs[0]] = _Node(None, left + right, node.outputs)
    return list(merged.values())


def _group_nodes(nodes: list[_Node]) -> list[list[_Node]]:
    """Return groups of independent nodes of one kind, in topological order."""
    groups: dict[tuple[int, Hashable], list[_Node]] = {}
    for index, node in enumerate(nodes):
        depth, equation = 1 + max((value.depth for value in node.inputs), default=0), node.equation
        for value in node.outputs:
            value.depth = depth
        kind: Hashable = tuple(value.aval for value in node.inputs)
        if equation is not None:
            kind = kind, equation.primitive, tuple(equation.params.items()), equation.ctx
        groups.setdefault((depth, kind if _can_batch(equation) else index), []).append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _can_batch(equation: Any) -> bool:
    if equation is None:
        return True
    inner = (other for body in jaxprs_in_params(equation.params) for other in body.eqns)
    return equation.primitive.name not in _NOT_BATCHED and all(map(_can_batch, inner))


def _evaluate_group(group: list[_Node], memory: _Memory) -> None:
    equation, inputs, outputs = group[0]
    rearrange = equation and _REARRANGEMENTS.get(equation.primitive.name)
    if rearrange and _is_addressable(inputs) and _is_addressable(outputs):
        for node in group:
            pieces = rearrange(equation.params, *map(memory.get_addresses, node.inputs))
            for value, addresses in zip(node.outputs, pieces, strict=True):
                value.addresses = np.asarray(addresses)
        return

    def apply(*arrays: Array) -> list[Array]:
        if equation is None:
            return [functools.reduce(jax.lax.add, arrays)]
        return bind_equation(equation, *arrays)

    operands = list(zip(*(node.inputs for node in group), strict=True))
    results = list(zip(*(node.outputs for node in group), strict=True))
    axes = tuple(0 if len(set(values)) > 1 else None for values in operands)
    batched = [values for values, axis in zip(operands, axes, strict=True) if axis == 0]
    is_long_sum = equation is None and len(inputs) >= _MIN_GROUP_SIZE and _is_addressable(inputs)
    if len(group) >= _MIN_GROUP_SIZE and all(map(_is_addressable, batched + results)):
        arrays = (
            memory.get_array(values[0]) if axis is None else memory.stack(values)
            for values, axis in zip(operands, axes, strict=True)
        )
        stacks = jax.vmap(lambda _, *own: apply(*own), (0, *axes))(np.zeros(len(group)), *arrays)
        for values, stack in zip(results, stacks, strict=True):
            for value, addresses in zip(values, memory.store(stack), strict=True):
                value.addresses = np.asarray(addresses)
        return
    for node in group:
        if is_long_sum:
            node.outputs[0].array = memory.stack(node.inputs).sum(0, outputs[0].aval.dtype)
            continue
        for value, array in zip(
            node.outputs, apply(*map(memory.get_array, node.inputs)), strict=True
        ):
            value.array = array
