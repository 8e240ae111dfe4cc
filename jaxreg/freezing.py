"""Detection of the parameters that an optimizer never updates, by constant propagation.

Running a few steps cannot distinguish a frozen parameter from one whose learning rate starts at 0.
So the optimizer's jaxpr is evaluated on NumPy arrays in which NaN stands for any value, until its
state reaches a fixed point. An update that is then 0 is 0 at every step and for every gradient.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jax.sharding import get_abstract_mesh

from jaxreg.arrays import is_key

# An abstract value has the shape of its variable, or is a scalar that stands for every entry.
_UNKNOWN = np.array(np.nan)
_FLOATS = np.float16, np.float32, np.float64
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "cond"}
# These only move entries, so JAX propagates NaN through them correctly.
_DATA_MOVEMENT = {"scatter", "dynamic_update_slice", "concatenate", "iota"}


def _join(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.where(left == right, left, np.nan)


def _select(index: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    result = functools.reduce(_join, cases)
    for number, case in enumerate(cases):
        result = np.where(index == number, case, result)
    return result


def _compare(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    return lambda left, right: np.where(np.isnan(left + right), np.nan, function(left, right))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "mul": lambda left, right: np.where((left == 0) | (right == 0), 0, left * right),
    "div": lambda left, right: np.where(left == 0, 0, np.nan),
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "square": np.square,
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda lower, operand, upper: np.clip(operand, lower, upper),
    "eq": _compare(np.equal),
    "ne": _compare(np.not_equal),
    "gt": _compare(np.greater),
    "lt": _compare(np.less),
    "ge": _compare(np.greater_equal),
    "le": _compare(np.less_equal),
    "not": lambda operand: np.where((operand == 0) | (operand == 1), 1 - operand, np.nan),
    "select_n": _select,
    "copy": np.asarray,
    "stop_gradient": np.asarray,
}


def find_frozen_entries(init: Jaxpr, update: Jaxpr) -> list[np.ndarray]:
    """Return a boolean mask for each parameter leaf, of the entries whose update is always 0.

    Args:
        init: From the parameter leaves to the state leaves.
        update: From the state leaves and further arguments, to the state leaves and the updates.
    """
    with np.errstate(all="ignore"):
        state = _evaluate(init, [_UNKNOWN] * len(init.invars))
        for index, aval in enumerate(init.out_avals):
            if aval.shape == () and aval.dtype in (np.int32, np.int64):  # a step counter
                state[index] = _UNKNOWN
        others = [_UNKNOWN] * (len(update.invars) - len(state))
        while True:
            outputs = _evaluate(update, [*state, *others])
            masks = [value == 0 for value in outputs[len(state) :]]
            joined = list(map(_join, state, outputs))
            is_fixed = all(
                (np.isnan(a) == np.isnan(b)).all() for a, b in zip(state, joined, strict=True)
            )
            if is_fixed or not any(mask.any() for mask in masks):
                return masks
            state = joined


def _evaluate(jaxpr: Jaxpr, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    operands = [*map(_read_constant, jaxpr.consts), *arguments]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], operands, strict=True))

    def read(atom: Any) -> np.ndarray:
        return _read_constant(atom.val) if isinstance(atom, Literal) else values.get(atom, _UNKNOWN)

    for equation in jaxpr.eqns:
        outputs = _evaluate_equation(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, outputs, strict=False))
    return list(map(read, jaxpr.outvars))


def _evaluate_equation(equation: JaxprEqn, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Return the abstract outputs, or an empty list if they are unknown."""
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        arguments = inputs[1:] if name == "cond" else inputs
        branches = [_evaluate(body, arguments) for body in jaxprs_in_params(params)]
        return [functools.reduce(_join, outputs) for outputs in zip(*branches, strict=True)]
    if name in _ELEMENTWISE:
        return [_ELEMENTWISE[name](*inputs)]
    if name == "convert_element_type" and params["new_dtype"].kind != "c":
        converted = np.asarray(inputs[0]).astype(params["new_dtype"]).astype(float)
        is_valid = (converted == inputs[0]) | (params["new_dtype"] in _FLOATS)
        return [np.where(is_valid, converted, np.nan)]
    if name in _DATA_MOVEMENT and get_abstract_mesh().empty:
        return _evaluate_with_jax(equation, inputs)
    if name == "integer_pow" and params["y"] > 0:
        return [inputs[0] ** params["y"]]
    if name in ("broadcast_in_dim", "reshape", "squeeze") and inputs[0].ndim == 0:
        return inputs[:1]
    if name == "broadcast_in_dim":
        new_axes = set(range(len(params["shape"]))) - set(params["broadcast_dimensions"])
        return [np.broadcast_to(np.expand_dims(inputs[0], tuple(new_axes)), params["shape"])]
    return []


def _evaluate_with_jax(equation: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Return the outputs, or an empty list if an index is unknown or no float is known."""
    pairs = [(value, atom.aval) for value, atom in zip(inputs, equation.invars, strict=True)]
    floats = [value for value, aval in pairs if aval.dtype in _FLOATS]
    if any(np.isnan(value).any() for value, aval in pairs if aval.dtype not in _FLOATS) or (
        floats and all(np.isnan(value).all() for value in floats)
    ):
        return []
    operands = [np.broadcast_to(value, aval.shape).astype(aval.dtype) for value, aval in pairs]
    with jax.core.eval_context():
        return [_read_constant(equation.primitive.bind(*operands, **equation.params))]


def _read_constant(value: Any) -> np.ndarray:
    if isinstance(value, jax.core.Tracer) or is_key(value) or np.iscomplexobj(value):
        return _UNKNOWN
    return np.asarray(value, float)
