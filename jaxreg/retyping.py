"""Evaluation of a jaxpr with other types than it was traced with.

A `TypeMap` gives the new type of every variable: float64 for float32, or other varying axes under
`shard_map`. Control flow and custom derivative rules are retyped recursively.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxreg.arrays import Array

type TypeMap = Callable[[Any], Any]  # from one `ShapedArray` to another

_INLINED_CALLS = {"jit", "closed_call", "custom_vmap_call"}
# The result of these depends on the bits of the operands, or on code outside the jaxpr.
_DTYPE_SPECIFIC = ("bitcast_", "nextafter", "random_", "pure_callback", "io_callback", "ffi_call")
_OVERFLOWING = {"mul", "shift_left", "integer_pow"}
_NARROW_INTEGERS = {np.dtype(np.int64): np.int32, np.dtype(np.uint64): np.uint32}


def widen_type(aval: Any) -> Any:
    """The `TypeMap` from single to double precision."""
    for narrow, wide in (np.float32, np.float64), (np.complex64, np.complex128):
        if aval.dtype == narrow:
            return aval.update(dtype=np.dtype(wide))
    return aval


def wrap_integers(value: Any) -> Any:
    """Return a jaxpr in which 64-bit products, and sums with them, overflow as they do in 32 bits.

    `value` may also be any parameter of an equation. If nothing changes, it is returned itself.
    """
    if type(value) is tuple:
        items = tuple(map(wrap_integers, value))
        return value if all(map(operator.is_, items, value)) else items
    if not isinstance(value, Jaxpr):
        return value
    equations, wrapped = [], set()
    for equation in value.eqns:
        name = equation.primitive.name
        if name == "bitcast_convert_type":  # the integers may be the bits of a float64
            return value
        is_sum = name in ("add", "sub") and any(id(atom) in wrapped for atom in equation.invars)
        if (is_sum or name in _OVERFLOWING) and _is_narrowable(equation):
            equations += _wrap_output(equation)
            wrapped.add(id(equation.outvars[0]))
            continue
        old = tuple(equation.params.values())
        if (new := wrap_integers(old)) is not old:
            equation = equation.replace(params=dict(zip(equation.params, new, strict=True)))
        equations.append(equation)
    return value if all(map(operator.is_, equations, value.eqns)) else value.replace(eqns=equations)


def _is_narrowable(equation: Any) -> bool:
    """Whether the output is a 64-bit integer, and no literal needs more than 32 bits."""
    dtype = _NARROW_INTEGERS.get(equation.outvars[0].aval.dtype)
    literals = (np.asarray(atom.val) for atom in equation.invars if isinstance(atom, Literal))
    return dtype is not None and all((value.astype(dtype) == value).all() for value in literals)


def _wrap_output(equation: Any) -> list[JaxprEqn]:
    aval = equation.outvars[0].aval
    casts = jax.make_jaxpr(lambda x: x.astype(_NARROW_INTEGERS[aval.dtype]).astype(aval.dtype))(
        aval
    )
    *first, last = casts.eqns
    return [equation.replace(outvars=casts.invars), *first, last.replace(outvars=equation.outvars)]


def set_varying_axes(axes: frozenset[str], aval: Any) -> Any:
    """With `axes` bound, the `TypeMap` to values that vary over those axes of a `shard_map`."""
    sharding = aval.sharding.update(mesh=jax.sharding.get_abstract_mesh())
    return aval.update(
        sharding=sharding, manual_axis_type=aval.manual_axis_type.update(varying=axes)
    )


def get_varying_axes(tree: Any) -> frozenset[str]:
    """Return the axes of a `shard_map` over which some leaf varies."""
    tracers = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer))
    return frozenset().union(*(jax.typeof(leaf).manual_axis_type.varying for leaf in tracers))


def call_retyped(
    function: Callable[..., Any], types: Sequence[Any], args: Sequence[Any], map_type: TypeMap
) -> Any:
    """Trace `function` with the pytrees `types`, and evaluate it retyped on the pytrees `args`."""
    jaxpr, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*types)
    outputs = evaluate_retyped(jaxpr, [*jaxpr.consts, *jax.tree.leaves(args)], map_type)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def evaluate_retyped(jaxpr: Jaxpr, operands: Sequence[Array], map_type: TypeMap) -> list[Array]:
    """Evaluate `jaxpr` on `operands`, which are its constants followed by its arguments."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], operands, strict=True))

    def read(atom: Any) -> Array:
        dtype = atom.aval.dtype
        value = np.asarray(atom.val, dtype) if isinstance(atom, Literal) else values[atom]
        return _convert(value, map_type(atom.aval))

    for equation in jaxpr.eqns:
        outputs = _evaluate_equation(equation, list(map(read, equation.invars)), map_type)
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _convert(value: Array, aval: Any) -> Array:
    if aval.dtype == jax.dtypes.float0:
        return value
    if jax.typeof(value).dtype != aval.dtype:
        value = jnp.asarray(value).astype(aval.dtype)
    missing_axes = aval.manual_axis_type.varying - get_varying_axes(value)
    return jax.lax.pcast(value, tuple(missing_axes), to="varying") if missing_axes else value


def _evaluate_equation(equation: Any, inputs: list[Array], map_type: TypeMap) -> list[Array]:
    name = equation.primitive.name
    if name == "pvary":  # `_convert` inserts those that the new types need
        return inputs
    if name in _INLINED_CALLS:
        return _evaluate_body(equation, map_type, *inputs)
    if name == "custom_jvp_call":
        return _retype_custom_jvp(equation, map_type)(*inputs)
    if name == "custom_vjp_call":
        return _retype_custom_vjp(equation, map_type)(*inputs)
    if name.startswith(_DTYPE_SPECIFIC):
        types = (map_type(atom.aval).update(dtype=atom.aval.dtype) for atom in equation.invars)
        return bind_equation(equation, *map(_convert, inputs, types))
    params = {key: _retype_parameter(value, map_type) for key, value in equation.params.items()}
    return bind_equation(equation.replace(params=params), *inputs)


def bind_equation(equation: JaxprEqn, *inputs: Array) -> list[Array]:
    """Apply the primitive of `equation` to `inputs`."""
    with equation.ctx.manager:
        primitive = equation.primitive
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def _evaluate_body(equation: JaxprEqn, map_type: TypeMap, *inputs: Array) -> list[Array]:
    (body,) = jaxprs_in_params(equation.params)
    return evaluate_retyped(body, [*body.consts, *inputs], map_type)


def _retype_parameter(value: Any, map_type: TypeMap) -> Any:
    if isinstance(value, np.dtype):
        return map_type(jax.core.ShapedArray((), value)).dtype
    if isinstance(value, Jaxpr):
        trace = jax.make_jaxpr(
            lambda *args: evaluate_retyped(value, [*value.consts, *args], map_type)
        )
        return trace(*map(map_type, value.in_avals))
    if isinstance(value, tuple) and any(isinstance(item, Jaxpr) for item in value):
        items = [_retype_parameter(item, map_type) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    return value


def _retype_custom_jvp(equation: JaxprEqn, map_type: TypeMap) -> Callable[..., list[Array]]:
    types = [atom.aval for atom in equation.invars]

    def differentiate(primals: Sequence[Array], tangents: dict[int, Array]) -> Any:
        def call(perturbed: dict[int, Array]) -> list[Array]:
            return bind_equation(equation, *(dict(enumerate(primals)) | perturbed).values())

        return jax.jvp(call, ({index: primals[index] for index in tangents},), (tangents,))

    def rule(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
        nonzero = {
            index: tangent
            for index, tangent in enumerate(tangents)
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
        }
        tangent_types = {index: types[index] for index in nonzero}
        return call_retyped(differentiate, (types, tangent_types), (primals, nonzero), map_type)

    function = jax.custom_jvp(lambda *inputs: _evaluate_body(equation, map_type, *inputs))
    function.defjvp(rule, symbolic_zeros=True)
    return function


def _retype_custom_vjp(equation: JaxprEqn, map_type: TypeMap) -> Callable[..., list[Array]]:
    types = [atom.aval for atom in equation.invars]
    cotangent_types = [variable.aval.to_tangent_aval() for variable in equation.outvars]

    def pull_back(primals: Sequence[Array], cotangents: list[Array]) -> Any:
        return jax.vjp(lambda *inputs: bind_equation(equation, *inputs), *primals)[1](cotangents)

    function = jax.custom_vjp(lambda *inputs: _evaluate_body(equation, map_type, *inputs))
    function.defvjp(
        lambda *inputs: (function(*inputs), inputs),
        lambda *args: call_retyped(pull_back, (types, cotangent_types), args, map_type),
    )
    return function
