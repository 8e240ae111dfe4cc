"""What a penalty is to its user."""

import copy
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import frames, inputs
from jaxreg.arrays import Array, epsilon, kernel, positive_or, pytree
from jaxreg.placement import Placement
from jaxreg.proximal import Operator, Strengths, Sum, Term
from jaxreg.settings import use_standard_settings


class Penalty(ABC):
    """A function of the coefficients that is added to the loss, times `alpha`."""

    __array_ufunc__ = None  # makes `numpy_array * penalty` call __rmul__ once, not per element
    __pandas_priority__ = 5000  # does the same for `series * penalty`
    # The fields with an entry per coefficient, and the entry for a missing label, if there is one.
    _coefficient_fields: ClassVar[dict[str, float | None]] = {}

    def __post_init__(self) -> None:
        vars(self).update({name: _copy_mutable(value) for name, value in vars(self).items()})

    @abstractmethod
    def as_sum(self) -> Sum:
        """The penalty in normal form."""

    def align(self, axes: frames.Axes) -> "Penalty":
        """Return the penalty with each labelled argument as an array ordered by `axes`."""
        aligned = {
            name: frames.align(f"{type(self).__name__}.{name}", getattr(self, name), axes, default)
            for name, default in self._coefficient_fields.items()
        }
        return replace(self, **aligned) if aligned else self  # type: ignore[type-var]

    def value(self, coef: Any) -> Array:
        """The penalty of `coef`, at an alpha of 1."""
        return self._apply(_value, coef)

    def prox(self, coef: Any, step: Any) -> Array:
        """The `z` that minimizes `value(z) + sum((z - coef)**2 / (2 * step))`.

        `step` is a number, or for most penalties one number per coefficient. A step of 0 leaves
        `coef` unchanged, except that constraints still apply.
        """
        return self._apply(_prox, coef, step)

    def __mul__(self, factor: Any) -> "Penalty":
        if isinstance(factor, Penalty):
            return NotImplemented
        if _has_labels(self) or frames.is_labelled(factor):
            return DeferredSum((self,), factor)
        parts = self.as_sum()
        if isinstance(factor, int | float) and factor == 0:  # 0 * inf would be NaN
            parts = parts.exclude_infinite_strengths()
        with use_standard_settings(np.dtype(float)):
            return Combination(parts * as_array(factor))

    __rmul__ = __mul__

    def __add__(self, other: "Penalty") -> "Penalty":
        if not isinstance(other, Penalty):
            return NotImplemented
        if _has_labels(self) or _has_labels(other):
            return DeferredSum((self, other))
        with use_standard_settings(np.dtype(float)):
            return Combination(self.as_sum() + other.as_sum())

    def _apply(self, function: Any, coef: Any, *steps: Any) -> Array:
        placement = Placement.of(coef, *steps)
        with placement.scope():
            coef, axes = (
                frames.split_labels("coef", coef) if frames.is_labelled(coef) else (coef, ())
            )
            coef = placement.cast(inputs.read_numbers("coef", coef))
            axes = axes or tuple(map(range, coef.shape))
            penalty = read_penalty(align_penalty(self, axes), coef.shape, placement).at(1)
            steps = tuple(placement.cast(_read_step(step, axes, penalty)) for step in steps)
            return placement.run(function, penalty, coef, *steps)


class Structured(Operator, Penalty):
    """A penalty that is one operator."""

    def as_sum(self) -> Sum:
        return Sum(terms=(Term(self),))


@pytree
class Combination(Penalty):
    """What adding and scaling penalties gives."""

    parts: Sum

    def as_sum(self) -> Sum:
        return self.parts


@pytree
class DeferredSum(Penalty):
    """`factor * sum(penalties)`, for labelled arguments, which combine only once aligned."""

    penalties: tuple[Penalty, ...]
    factor: Array = 1.0

    def align(self, axes: frames.Axes) -> Penalty:
        total = functools.reduce(operator.add, (align_penalty(one, axes) for one in self.penalties))
        return total * frames.align("The penalty's factor", self.factor, axes)

    def as_sum(self) -> Sum:
        return sum((one.as_sum() for one in self.penalties), Sum()) * as_array(self.factor)


@pytree
class Fixed(Penalty):
    """A penalty that `alpha` does not scale, as in `L1() + Fixed(0.1 * L2())`."""

    penalty: Penalty

    def align(self, axes: frames.Axes) -> "Fixed":
        return Fixed(align_penalty(self.penalty, axes))

    def as_sum(self) -> Sum:
        parts = self.penalty.as_sum()
        return Sum(
            replace(parts.strengths, l1=None, l2=None),
            parts.fixed + Strengths(parts.strengths.l1, parts.strengths.l2),
            tuple(replace(term, fixed=True) for term in parts.terms),
        )


def normal_form(penalty: Any) -> Sum:
    if penalty is None:
        return Sum()
    if not isinstance(penalty, Penalty):
        raise TypeError(
            f"penalty is {penalty!r}. Pass an instance, such as jaxreg.penalties.L1(), or None. "
            "A function of your own goes in Smooth, Separable or Custom."
        )
    return penalty.as_sum()


def needs_alpha(penalty: Any) -> bool:
    """Return whether alpha scales any term of a penalty, which need not be aligned."""
    unlabelled = jax.tree.map(
        lambda leaf: 1.0 if frames.is_labelled(leaf) else leaf, penalty, is_leaf=frames.is_labelled
    )
    return normal_form(unlabelled).needs_alpha


def align_penalty(penalty: Any, axes: frames.Axes) -> Any:
    """Return the penalty with its labelled arguments ordered by the labels of the coefficients."""
    return penalty.align(axes) if _has_labels(penalty) else penalty


def read_penalty(penalty: Any, shape: tuple[int, ...], placement: Placement) -> Sum:
    """Check and bind a penalty for coefficients of that shape, whose labels are their positions."""
    penalty = align_penalty(penalty, tuple(map(range, shape)))
    return placement.cast_floats(normal_form(penalty).bind(shape, placement.dtype))


def as_array(values: Any, default: float = 1.0) -> Array:
    """Convert a penalty's argument to an array, with `default` for None and NaN where masked."""
    if values is None or type(values) is float:
        return default if values is None else values
    if frames.is_labelled(values):
        values, axes = frames.split_labels("penalty", values)
        if not all(map(frames.is_default_index, axes)):
            raise ValueError(
                "penalty has labelled weights where no labels apply. Pass a list or a NumPy array, "
                "which is read by position."
            )
    array = inputs.to_array("penalty", values)
    if array.dtype == object:
        array = np.array([default if v is None else v for v in array.flat]).reshape(array.shape)
    return array


def _has_labels(value: Any) -> bool:
    if value is None or type(value) is float:
        return False
    if isinstance(value, Penalty):
        return isinstance(value, DeferredSum) or any(map(_has_labels, vars(value).values()))
    return frames.is_labelled(value)


def _copy_mutable(value: Any) -> Any:
    """Copy arrays and containers. JAX arrays, functions and pytree placeholders are shared."""
    if type(value) is list:
        return [_copy_mutable(entry) for entry in value]
    if isinstance(value, Mapping):
        return {label: _copy_mutable(entry) for label, entry in value.items()}
    is_mutable = hasattr(value, "__array__") and hasattr(value, "__setitem__")
    return copy.deepcopy(value) if is_mutable and not isinstance(value, jax.Array) else value


def _read_step(step: Any, axes: frames.Axes, penalty: Sum) -> Array:
    step = inputs.read_numbers("step", frames.align("step", step, axes))
    inputs.require_non_negative("step", step)
    if step.ndim and any(term.operator.uniform_step for term in penalty.terms):
        raise ValueError("This prox has no step per coefficient. Pass one number.")
    return step


@kernel
def _value(penalty: Sum, coef: Array) -> Array:
    return penalty.value(coef)


@kernel
def _prox(penalty: Sum, coef: Array, step: Array) -> Array:
    is_zero = step == 0
    if penalty.terms:  # their proxes divide by the step
        step = jnp.where(is_zero, epsilon(coef) ** 2 * positive_or(step.max(), 1), step)
    if penalty.has_smooth:
        moved, error = penalty.dykstra(coef, step, penalty.terms)
    else:
        moved, error = penalty.prox_and_error(coef, step)
    if penalty.terms and not any(term.operator.constraint for term in penalty.terms):
        moved = jnp.where(is_zero, penalty.strengths.clip(coef), moved)
    if error is None:
        return moved
    is_accurate = error.max() <= jnp.finfo(coef.dtype).eps ** 0.5 * jnp.abs(coef).max()
    return jnp.where(is_accurate, moved, jnp.nan)
