"""L1 and L2 terms and bounds: the penalties that least squares has its own solvers for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from jaxreg import inputs
from jaxreg.arrays import Array, namespace, pytree


@pytree
class Strengths:
    """`sum(l1 * |coef| + l2 * coef**2 / 2)`, with `lower <= coef <= upper`.

    An absent term is None, not zero, so that a solver can be chosen under a trace.
    """

    convex: ClassVar[bool] = True
    l1: Array = None
    l2: Array = None
    lower: Array = None  # both bounds are given, or neither
    upper: Array = None

    def bind(self, shape: tuple[int, ...]) -> "Strengths":
        """Checked, and with one entry for each coefficient."""
        l1, l2 = (
            None if s is None else inputs.read_strengths(s, shape, allow_infinite=True)
            for s in (self.l1, self.l2)
        )
        if not self.bounded:
            return Strengths(l1, l2)
        lower, upper = (
            inputs.broadcast_values("bound", b, shape) for b in (self.lower, self.upper)
        )
        return Strengths(l1, l2, lower, upper)

    def shares(self, coef: Array) -> Array:
        """Each coefficient's share of the value, if it is within the bounds."""
        xp = namespace(coef)
        absolute = None if self.l1 is None else self.l1 * xp.abs(coef)
        squared = None if self.l2 is None else 0.5 * self.l2 * xp.square(coef)
        shares = _add(absolute, squared)
        return xp.zeros_like(coef) if shares is None else shares

    def prox(self, coef: Array, step: Array) -> Array:
        if self.l1 is not None:
            threshold = step * self.l1
            xp = namespace(coef, threshold)
            coef = xp.where(abs(coef) < threshold, 0, coef - xp.copysign(threshold, coef))
        if self.l2 is not None:
            coef = coef / (1 + step * self.l2)
        return self.clip(coef)

    def prox_and_error(self, coef: Array, step: Array) -> tuple[Array, None]:
        return self.prox(coef, step), None

    def admissible(self, step: Array) -> Array:
        return step

    def clip(self, coef: Array) -> Array:
        """The nearest coefficients within the bounds."""
        if not self.bounded:
            return coef
        xp = namespace(coef, self.lower, self.upper)
        return xp.where(
            coef <= self.lower, self.lower, xp.where(coef >= self.upper, self.upper, coef)
        )

    def is_free(self, coef: Array) -> Array:
        """Where the penalty is smooth: off the bounds, and off the L1 term's kink."""
        free = coef == coef if self.l1 is None else (coef != 0) | (self.l1 == 0)
        return free & (self.lower < coef) & (coef < self.upper) if self.bounded else free

    def hold(self, coef: Array, moved: Array) -> Array:
        """`moved`, except where `coef` rests on the L1 term's kink or on a bound."""
        xp = namespace(moved)
        if self.l1 is not None:
            moved = xp.where((coef == 0) & (self.l1 > 0), 0, moved)
        if self.bounded:
            has_room = self.lower < self.upper  # otherwise the prox knows which of them holds it
            moved = xp.where((coef <= self.lower) & has_room, self.lower, moved)
            moved = xp.where((coef >= self.upper) & has_room, self.upper, moved)
        return moved

    def pull(self, gradient: Array) -> Array:
        """How hard a gradient pulls a coefficient away from 0, in a direction that is allowed."""
        if not self.bounded:
            return abs(gradient)
        xp = namespace(gradient, self.lower, self.upper)
        return abs(gradient) * xp.where(gradient > 0, self.lower < 0, self.upper > 0)

    def map(self, function: Callable[[Array], Array]) -> "Strengths":
        """Apply a function to each field that is present."""
        fields = self.l1, self.l2, self.lower, self.upper
        return Strengths(*(None if field is None else function(field) for field in fields))

    def standardized(self, scale: Array) -> "Strengths":
        """The same strengths on `scale * coef`. The bounds stay on `coef`."""
        return Strengths(_times(self.l1, scale), _times(self.l2, scale**2), self.lower, self.upper)

    def of_scaled(self, scale: Array) -> "Strengths":
        """The penalty whose value at `coef` is this one's at `scale * coef`."""
        bounds = {"lower": _times(self.lower, 1 / scale), "upper": _times(self.upper, 1 / scale)}
        return replace(self.standardized(scale), **bounds)

    def __mul__(self, factor: Array) -> "Strengths":
        return Strengths(_times(self.l1, factor), _times(self.l2, factor), self.lower, self.upper)

    def __add__(self, other: "Strengths") -> "Strengths":
        bounded, second = (self, other) if self.bounded else (other, self)
        lower, upper = bounded.lower, bounded.upper
        if second.bounded:
            xp = namespace(lower, upper, second.lower, second.upper)
            lower, upper = xp.maximum(lower, second.lower), xp.minimum(upper, second.upper)
        return Strengths(_add(self.l1, other.l1), _add(self.l2, other.l2), lower, upper)

    @property
    def is_excluded(self) -> Array:
        """Where the bounds are equal or, under a trace, a weight was infinite."""
        is_excluded = self.lower == self.upper if self.bounded else np.False_
        for strength in (self.l1, self.l2):
            if strength is not None:
                is_excluded = is_excluded | (strength >= get_excluding_weight(strength.dtype))
        return is_excluded

    @property
    def bounded(self) -> bool:
        return self.lower is not None

    @property
    def needs_alpha(self) -> bool:
        return self.l1 is not None or self.l2 is not None

    @property
    def absent(self) -> bool:
        return not (self.needs_alpha or self.bounded)

    @property
    def valid(self) -> Array:
        """Whether the values make sense. Only a trace can let bad ones through."""
        valid = (self.lower <= self.upper).all() if self.bounded else np.True_
        for strength in (self.l1, self.l2):
            valid &= True if strength is None else (strength >= 0).all()
        return valid


def get_excluding_weight(dtype: Any) -> float:
    """Return the weight that replaces a traced inf: far above any gradient, and safe to square."""
    return 2.0 ** int(0.4 * np.finfo(dtype).maxexp)


def _times(values: Array, factor: Array) -> Array:
    return None if values is None else factor * values


def _add(left: Array, right: Array) -> Array:
    if left is None or right is None:
        return right if left is None else left
    return left + right
