"""Users' functions as arguments of compiled code: never stale, and not compiled twice.

A function is traced on every call, so it sees the present values of whatever it reads. Compiled
code is then found by the *structure* of the trace, not by the identity of the function.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var, jaxprs_in_params
from jax.extend.core.primitives import convert_element_type_p, jit_p

from jaxreg.arrays import Array, is_key, pytree, static
from jaxreg.retyping import evaluate_retyped, set_varying_axes, widen_type, wrap_integers
from jaxreg.settings import is_x64_overridden, restore_x64

# Custom derivative rules are new objects in every trace. Tracing a function's gradient puts what
# they compute into the trace itself.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
_JAX_PRIMITIVES = str(Path(jax.__file__).parent / "_src" / "lax")


@dataclass(frozen=True)
class Keyed:
    """Any object, made a static argument that compares by a fingerprint."""

    fingerprint: Hashable
    content: Any = field(compare=False)


@pytree
class Traced:
    """A function from arrays to a list of arrays. The arrays that it captured are the leaves."""

    program: Keyed = static()
    captured: list[Array]

    @classmethod
    def of(cls, function: Callable[..., Any], *examples: Any) -> "Traced":
        jaxpr = _trace(function, examples)
        if axes := frozenset().union(*map(_get_varying_axes, jaxpr.out_avals)):
            jaxpr = _trace_per_shard(function, examples, axes)
        return cls.of_jaxpr(jaxpr)

    @classmethod
    def of_jaxpr(cls, closed: Jaxpr) -> "Traced":
        jaxpr, numbers = _lift_numbers(closed)
        return cls(Keyed(_structure(jaxpr), jaxpr), [*closed.consts, *numbers])

    @classmethod
    def for_gradients(cls, function: Callable[..., Array], *examples: Any) -> "Traced":
        """For a function that will be differentiated in its first argument.

        Tracing the gradient too is slow, so that is done only where custom rules call for it.
        """
        traced = cls.of(function, *examples)
        rules = tuple(_rules_in(traced.program.content))
        if None in rules:
            gradient = jax.grad(lambda *arrays: function(*arrays).sum())
            rules = (fingerprint(_trace(gradient, examples)),)
        return cls(
            Keyed((traced.program.fingerprint, rules), traced.program.content), traced.captured
        )

    @property
    def is_collective(self) -> bool:
        """Whether it reduces inputs that vary under `shard_map` to the same result everywhere."""
        return any(map(_get_varying_axes, self.program.content.in_avals))

    def __call__(self, *arrays: Array) -> list[Array]:
        return jax.core.eval_jaxpr(self.program.content, self.captured, *arrays)


def fingerprint(jaxpr: Jaxpr) -> Hashable:
    """Equal for two jaxprs only if they compute the same."""
    return _describe(jaxpr)


def _trace(function: Callable[..., Any], examples: Sequence[Any]) -> Jaxpr:
    """Return the jaxpr of what `function` computes under the caller's x64 setting.

    Tracing under x64 keeps the digits of captured float64 data, and for most functions changes
    nothing else but integer overflow. But random draws differ under x64, a cast to float32 discards
    digits, and float32 constants and callbacks may not match float64 arguments. Such a function is
    traced without x64, and its float32 operations are then widened.
    """
    if not is_x64_overridden():
        return _make_jaxpr(function, examples)
    is_double = any(example.dtype == np.float64 for example in examples)
    with contextlib.suppress(TypeError):  # one that x64 did not cause is raised again below
        jaxpr = _make_jaxpr(function, examples)
        if not _depends_on_x64(jaxpr, is_double):
            return wrap_integers(jaxpr)
    with restore_x64():
        dtypes = (
            jax.dtypes.canonicalize_dtype(e.dtype, allow_extended_dtype=True) for e in examples
        )
        shapes = (example.shape for example in examples)
        narrow = _make_jaxpr(function, list(map(jax.ShapeDtypeStruct, shapes, dtypes)))
    map_type = widen_type if is_double else lambda aval: aval
    return _make_jaxpr(
        lambda *arrays: evaluate_retyped(narrow, [*narrow.consts, *arrays], map_type), examples
    )


def _trace_per_shard(function: Any, examples: Sequence[Any], axes: frozenset[str]) -> Jaxpr:
    """Return the jaxpr of a function that differs between devices, with no axes in its types.

    Its arguments must vary while it is traced, or JAX sums their gradients over the devices.
    """
    jaxpr = _trace(function, [set_varying_axes(axes, jax.typeof(one)) for one in examples])
    remove_axes = partial(set_varying_axes, frozenset())
    types = [remove_axes(variable.aval) for variable in (*jaxpr.constvars, *jaxpr.invars)]
    plain = jax.make_jaxpr(lambda *arrays: evaluate_retyped(jaxpr, arrays, remove_axes))(*types)
    return plain.replace(jaxpr=plain, consts=[*plain.consts, *jaxpr.consts])


def _get_varying_axes(aval: Any) -> frozenset[str]:
    return aval.manual_axis_type.varying


def _depends_on_x64(jaxpr: Any, is_double: bool) -> bool:
    """Whether `jaxpr` has random draws, callbacks or, if `is_double`, casts to float32."""
    return any(
        equation.primitive.name.startswith(("random_", "pure_callback", "io_callback"))
        or (is_double and _is_rounding(equation))
        or any(_depends_on_x64(inner, is_double) for inner in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )


def _is_rounding(equation: Any) -> bool:
    if equation.primitive is not convert_element_type_p:
        return False
    operand = equation.invars[0].aval  # if weakly typed, it is a Python number
    is_narrowed = operand.dtype == np.float64 and equation.params["new_dtype"] == np.float32
    return is_narrowed and not operand.weak_type


def _make_jaxpr(function: Callable[..., Any], examples: Sequence[Any]) -> Jaxpr:
    # JAX remembers the trace of a function that it has seen, so give it a new one.
    try:
        return jax.make_jaxpr(lambda *arrays: function(*arrays))(*examples)
    except (jax.errors.TracerArrayConversionError, jax.errors.TracerBoolConversionError) as error:
        error.add_note("Write your function with jax.numpy, and with jnp.where in place of `if`.")
        raise


def _rules_in(jaxpr: Any) -> Iterator[Hashable]:
    """What identifies each custom derivative rule, or None if it may change unseen.

    JAX's own rules never change, and neither do those that `jit` has frozen.
    """
    for equation in jaxpr.eqns:
        if not _DERIVATIVE_RULES.isdisjoint(equation.params):
            rule = equation.params.get("jvp_jaxpr_fun")
            source = str(rule and rule.debug_info.func_src_info)
            yield source if _JAX_PRIMITIVES in source else None
        for inner in jaxprs_in_params(equation.params):
            for key in _rules_in(inner):
                yield inner if key is None and equation.primitive is jit_p else key


def _lift_numbers(jaxpr: Any) -> tuple[Jaxpr, list[Array]]:
    """Turn real numbers in the program into captured values, so that new ones compile nothing."""
    variables, numbers = [], []

    def lift(atom: Any) -> Any:
        is_number = isinstance(atom, Literal)
        if not (is_number and jax.dtypes.issubdtype(atom.aval.dtype, np.floating)):
            return atom
        variables.append(Var(atom.aval))
        numbers.append(np.asarray(atom.val, atom.aval.dtype))
        return variables[-1]

    equations = [
        equation.replace(invars=list(map(lift, equation.invars))) for equation in jaxpr.eqns
    ]
    return jaxpr.replace(constvars=[*jaxpr.constvars, *variables], eqns=equations), numbers


def _structure(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return _describe(np.asarray(atom.val)), atom.aval
        return numbers.setdefault(atom, len(numbers))

    inputs = tuple((name(var), var.aval) for var in (*jaxpr.constvars, *jaxpr.invars))
    equations = tuple(
        (
            equation.primitive,
            tuple(map(name, (*equation.invars, *equation.outvars))),
            tuple(
                (key, _describe(value))
                for key, value in equation.params.items()
                if key not in _DERIVATIVE_RULES
            ),
        )
        for equation in jaxpr.eqns
    )
    return inputs, equations, tuple(map(name, jaxpr.outvars))


def _describe(value: Any) -> Hashable:
    if isinstance(value, Jaxpr):
        return _structure(value), _describe(value.consts)
    if isinstance(value, tuple | list):
        return tuple(map(_describe, value))
    if isinstance(value, jax.core.Tracer):
        return object()  # has no value to compare, so it equals nothing
    if hasattr(value, "__array__") and not isinstance(value, type):
        if is_key(value):
            with jax.core.eval_context():
                return value.dtype, _describe(jax.random.key_data(value))
        array = np.asarray(value)
        return array.shape, array.dtype, array.tobytes()
    return value if isinstance(value, Hashable) else object()
