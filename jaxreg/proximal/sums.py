"""The normal form of a sum of penalties, and its prox.

Chaining the terms' proxes is right only in a few cases. The rest go through Dykstra's iteration,
whose remaining error is handed to the certificate.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg import inputs
from jaxreg.arrays import Array, namespace, pytree
from jaxreg.proximal.dykstra import dykstra
from jaxreg.proximal.eager import is_concrete
from jaxreg.proximal.operator import Term
from jaxreg.proximal.strengths import Strengths, get_excluding_weight


@pytree
class Sum:
    """Solvers are given `at(alpha)`, in which `fixed` has joined `strengths`.

    They take the smooth terms into the gradient, so `shares` and `prox` leave those out.
    """

    strengths: Strengths = Strengths()
    fixed: Strengths = Strengths()
    terms: tuple[Term, ...] = ()

    @classmethod
    def fix_at_zero(cls, is_fixed: Array) -> "Sum":
        """The bounds that hold some coefficients at zero and leave the others free."""
        bound = namespace(is_fixed).where(is_fixed, 0.0, np.inf)
        return cls(Strengths(lower=-bound, upper=bound))

    def bind(self, shape: tuple[int, ...], dtype: np.dtype) -> "Sum":
        """Checked, and ready for coefficients of that shape."""
        terms = tuple(term.bind(shape, dtype) for term in self.terms)
        bound = Sum(self.strengths.bind(shape), self.fixed.bind(shape), terms)
        bound = bound._exclude_infinite_terms(dtype).exclude_infinite_strengths(dtype)
        if bound.strengths.bounded:
            inputs.require_feasible_bounds(bound.strengths.lower, bound.strengths.upper)
        if terms and not bound.convex and not bound.at(1.0).chains:
            raise ValueError(
                "This sum has no exact prox. A penalty that is not convex can be added to smooth "
                "terms, and if it is separable also to L1, L2 and bounds. If yours is convex, "
                "pass convex=True."
            )
        return bound

    def exclude_infinite_strengths(self, dtype: Any = np.float32) -> "Sum":
        """Replace each infinite L1 or L2 weight by a finite one and bounds at zero."""
        weights = self.strengths.l1, self.strengths.l2, self.fixed.l1, self.fixed.l2
        if not any(map(_may_be_infinite, weights)):
            return self
        bounds: list[Sum] = []
        strengths, fixed = (
            replace(s, l1=_make_finite(s.l1, dtype, bounds), l2=_make_finite(s.l2, dtype, bounds))
            for s in (self.strengths, self.fixed)
        )
        return sum(bounds, Sum(strengths, fixed, self.terms))

    def _exclude_infinite_terms(self, dtype: np.dtype) -> "Sum":
        """The same for the weights of sparse terms, which must be bound."""
        bounds: list[Sum] = []
        make_finite = functools.partial(_make_finite, dtype=dtype, bounds=bounds)
        terms = tuple(
            replace(term, operator=term.operator.map(make_finite))
            if term.operator.sparse and _may_be_infinite(term.operator.threshold)
            else term
            for term in self.terms
        )
        return sum(bounds, replace(self, terms=terms)) if terms else self

    def at(self, alpha: Array) -> "Sum":
        terms = tuple(term.at(alpha) for term in self.terms)
        return Sum(self.strengths * alpha + self.fixed, terms=terms)

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(
            self.strengths + other.strengths, self.fixed + other.fixed, self.terms + other.terms
        )

    def __mul__(self, factor: Array) -> "Sum":
        terms = tuple(replace(term, factor=term.factor * factor) for term in self.terms)
        return Sum(self.strengths * factor, self.fixed * factor, terms)

    def standardized(self, scale: Array) -> "Sum":
        """The same penalty on `scale * coef`. Constraints stay on `coef`."""
        if len({t.operator.constraint for t in self.rough if t.operator.uniform_step}) > 1:
            raise ValueError(
                "With standardize=True, a Custom constraint cannot be added to SLOPE or to a "
                "Custom penalty, since their proxes would need different steps. Scale X yourself."
            )
        terms = (
            t if t.operator.constraint else replace(t, unit=t.unit * scale) for t in self.terms
        )
        return Sum(self.strengths.standardized(scale), self.fixed.standardized(scale), tuple(terms))

    def of_scaled(self, scale: Array) -> "Sum":
        """The penalty whose value at `coef` is this one's at `scale * coef`."""
        terms = tuple(replace(term, unit=term.unit * scale) for term in self.terms)
        return Sum(self.strengths.of_scaled(scale), self.fixed.of_scaled(scale), terms)

    def map(self, function: Callable[[Array], Array]) -> "Sum":
        """Reshape the arrays with an entry per coefficient, or if `sparse`, select from them."""
        terms = tuple(term.map(function) for term in self.terms)
        return Sum(self.strengths.map(function), self.fixed.map(function), terms)

    def value(self, coef: Array) -> Array:
        """All the terms, and infinity where a constraint is broken."""
        value = self.strengths.shares(coef).sum() + sum(term.value(coef) for term in self.terms)
        inside = (self.strengths.clip(coef) == coef).all()
        return namespace(value, inside).where(inside, value, np.inf)

    def smooth_value(self, coef: Array) -> Array:
        return sum(term.value(coef) for term in self.terms if term.operator.smooth)

    def shares(self, coef: Array) -> Array:
        """The value at feasible coefficients, shared out among them."""
        others = (term.value(coef) for term in self.rough if not term.operator.constraint)
        return sum((value / coef.size for value in others), self.strengths.shares(coef))

    def admissible(self, step: Array) -> Array:
        """The longest steps up to these that `prox` can take."""
        # With a uniform step, most sums with a dense term need only one of Dykstra's cycles.
        prefer = [] if self.chains else [term for term in self.rough if not term.operator.sparse]
        for term in [term for term in self.rough if term.operator.uniform_step] or prefer:
            return jnp.min(step * term.unit**2) / term.unit**2
        return step

    def prox(self, coef: Array, step: Array) -> Array:
        return self.prox_and_error(coef, step)[0]

    def prox_and_error(self, coef: Array, step: Array) -> tuple[Array, Array]:
        """The prox, and for each coefficient how far off it may be: None if it is exact."""
        if not self.rough:
            return self.strengths.prox(coef, step), None
        if not self.chains:
            return self.dykstra(coef, step, self.rough)
        term, l1, l2 = self.rough[0], self.strengths.l1, self.strengths.l2
        reduced_step = step if l2 is None else step / (1 + step * l2)
        if term.operator.submodular and l1 is not None:
            return term.prox_with_l1(Strengths(l2=l2).prox(coef, step), reduced_step, l1), None
        coef = Strengths(l1, l2).prox(coef, step)
        return self.strengths.clip(term.prox(coef, reduced_step)), None

    def dykstra(self, coef: Array, step: Array, terms: tuple[Term, ...]) -> tuple[Array, Array]:
        """The prox of the strengths plus those terms, and its error."""
        dense = [term for term in terms if not term.operator.sparse]
        sparse = [term for term in terms if term.operator.sparse]
        moved, points, error = dykstra([*dense, self.strengths, *sparse], coef, step)
        return self.strengths.clip(self.strengths.hold(points[len(dense)], moved)), error

    def resistance(self, gradient: Array) -> Array:
        """If `sparse`: roughly how many times steeper the gradient must be to move each zero."""
        total = 0 if self.strengths.l1 is None else self.strengths.l1 / abs(gradient)
        for term in self.terms:
            steepness = jnp.sqrt(term.operator.pooled((gradient / term.unit) ** 2))
            total += term.factor * term.operator.threshold / steepness
        return jnp.nan_to_num(total, nan=1e6, posinf=1e6)

    def feasible(self, coef: Array) -> Array:
        """Coefficients near these at which the penalty is finite."""
        if all(term.operator.sparse for term in self.rough):
            return self.strengths.clip(coef)
        return (self * 0).prox(coef, self.admissible(jnp.ones_like(coef)))

    def joins_targets(self, targets: int) -> bool:
        return any(term.operator.joins_targets(targets) for term in self.terms)

    @property
    def rough(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if not term.operator.smooth)

    @property
    def has_smooth(self) -> bool:
        return len(self.rough) < len(self.terms)

    @property
    def chains(self) -> bool:
        """Whether the prox is exact: the L1 and L2 terms with one other, then the bounds."""
        if len(self.rough) != 1:
            return not self.rough
        operator, strengths = self.rough[0].operator, self.strengths
        return (
            (operator.separable or not strengths.bounded)
            and (operator.sparse or operator.submodular or strengths.l1 is None)
            and not (operator.uniform_step and strengths.l2 is not None)
        )

    @property
    def separable(self) -> bool:
        """Whether the prox treats each coefficient by itself."""
        return self.chains and all(term.operator.separable for term in self.rough)

    @property
    def sparse(self) -> bool:
        """Whether it makes zeros, and can be restricted to the coefficients that are not zero."""
        has_kink = bool(self.terms) or self.strengths.l1 is not None or self.fixed.l1 is not None
        return has_kink and all(term.operator.sparse for term in self.terms)

    @property
    def convex(self) -> bool:
        return all(term.operator.convex for term in self.rough)

    @property
    def thresholds(self) -> Array:
        """Per coefficient, the slope of the L1 term and of the group norms that alpha scales."""
        norms = (
            t for t in self.rough if t.operator.sparse and t.scales and not t.operator.separable
        )
        l1 = 0 if self.strengths.l1 is None else self.strengths.l1
        return sum((term.factor * term.unit * term.operator.threshold for term in norms), l1)

    @property
    def l2(self) -> Array:
        """Per coefficient, the curvature of the L2 term; 0 if none."""
        return 0 if self.strengths.l2 is None else self.strengths.l2

    def remove_l2(self) -> "Sum":
        return replace(self, strengths=replace(self.strengths, l2=None))

    @property
    def plain(self) -> bool:
        """Whether `strengths` is all there is."""
        return not self.terms and self.fixed.absent

    @property
    def is_lasso(self) -> bool:
        """Whether it is an L1 term alone, whose support needs no more features than predictions."""
        own = self.strengths
        return self.plain and own.l1 is not None and own.l2 is None and not own.bounded

    @property
    def needs_alpha(self) -> bool:
        return self.strengths.needs_alpha or any(term.scales for term in self.terms)

    @property
    def absent(self) -> bool:
        return self.plain and self.strengths.absent

    @property
    def valid(self) -> Array:
        """Whether the values make sense. Only a trace can let bad ones through."""
        valid = self.strengths.valid & self.fixed.valid
        for term in self.terms:
            valid &= (term.factor >= 0) & term.operator.valid
        return valid


def _may_be_infinite(weights: Array) -> bool:
    if weights is None or not jnp.issubdtype(getattr(weights, "dtype", float), jnp.floating):
        return False
    is_traced = type(weights) is not np.ndarray and not is_concrete(weights)
    return is_traced or bool((np.asarray(weights) == np.inf).any())


def _make_finite(weights: Array, dtype: Any, bounds: list[Sum]) -> Array:
    """Return `weights` with 1 for inf, and append the bounds that hold those coefficients at zero.

    Bounds change the choice of solver, which cannot depend on traced values. So a traced inf
    becomes a large finite weight instead.
    """
    if not _may_be_infinite(weights):
        return weights
    if not is_concrete(weights):
        return jnp.where(weights == np.inf, get_excluding_weight(dtype), weights)
    is_infinite = np.asarray(weights) == np.inf
    bounds.append(Sum.fix_at_zero(is_infinite))
    return np.where(is_infinite, 1.0, weights)
