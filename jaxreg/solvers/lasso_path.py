"""Lasso and elastic-net paths of one target."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from jaxreg.arrays import Array, assign, epsilon, namespace, positive_or, tracing, when
from jaxreg.design import Columns, Gram, Products, Quadratic
from jaxreg.design.sparse import LARGEST_GRAM
from jaxreg.proximal import Strengths
from jaxreg.solvers.base import Solution, Stopping
from jaxreg.solvers.coordinate_descent import descend
from jaxreg.solvers.homotopy import lasso_path
from jaxreg.solvers.least_squares import certify
from jaxreg.solvers.sparse_descent import descend_sparse
from jaxreg.solvers.working_sets import Attempt, Sizes, follow_path

# The working sets, and the number of features up to which one round over all is faster.
_FOR_HOMOTOPY = Sizes(192, 1.2, 96), 512
_FOR_DESCENT = Sizes(64, 1.2, 32), 96
_FOR_SWEEPS = Sizes(384, 3, 96), 0  # where spare features cost next to nothing
_MANY_ROWS = 3000
_PATIENCE = 150  # rounds of sweeps at one alpha


class _IllConditioned(Exception):
    """Sweeps crawl where a factorization would not."""


def follows_homotopy(penalty: Strengths, start: Array | None) -> bool:
    """The homotopy is for the lasso alone, and cannot begin in the middle."""
    return penalty.l2 is None and not penalty.bounded and start is None


def solve_path(
    quadratic: Quadratic, penalty: Strengths, alphas: Array, start: Array | None, stopping: Stopping
) -> Solution:
    """Solve at descending alphas, on working sets if there are many features."""
    task = quadratic, penalty, alphas, start, stopping
    # With many rows, a sparse support that could be factorized is mostly well conditioned anyway.
    if isinstance(quadratic, Products) and len(quadratic.X) > _MANY_ROWS:
        with contextlib.suppress(_IllConditioned):
            return _on_working_sets(*task, prefers_sweeps=True)
    return _on_working_sets(*task, prefers_sweeps=False)


def _on_working_sets(
    quadratic: Any,
    penalty: Strengths,
    alphas: Array,
    start: Array | None,
    stopping: Stopping,
    prefers_sweeps: bool,
) -> Solution:
    xp, features = namespace(quadratic.spread, alphas), len(quadratic.spread)
    homotopy, wide = follows_homotopy(penalty, start), not isinstance(quadratic, Gram)
    sizes, few = _FOR_SWEEPS if prefers_sweeps else _FOR_HOMOTOPY if homotopy else _FOR_DESCENT
    largest_gram = sizes.smallest if prefers_sweeps else LARGEST_GRAM
    if tracing():  # the size is fixed, and only a lasso has a bound: one feature per row
        sizes = sizes._replace(smallest=features)
        if isinstance(quadratic, Columns) and follows_homotopy(penalty, None):
            sizes = sizes._replace(smallest=2 * len(quadratic.X) + 128)
    if features <= max(few, sizes.smallest) or (homotopy and not wide):
        return _solve_with_all(quadratic, penalty, alphas, start, stopping)

    def attempt(chosen: Array, alphas: Array, guess: Array, passed: Array) -> Attempt:
        own = penalty.map(lambda field: field[chosen])
        if isinstance(quadratic, Products) and len(chosen) > largest_gram:
            subset: Any = quadratic.with_columns(chosen)
            is_on_trial = prefers_sweeps and np.count_nonzero(guess) < 0.8 * LARGEST_GRAM
            is_on_trial &= stopping.max_steps > _PATIENCE
            limits = stopping._replace(max_steps=np.int32(_PATIENCE)) if is_on_trial else stopping
            inner = descend_sparse(quadratic, chosen, own, alphas, guess, limits)
            if is_on_trial and (inner.residual > stopping.tol).any():
                raise _IllConditioned
        else:
            subset, guess = quadratic.restricted_to(chosen), None if homotopy else guess
            inner = _solve_with_all(subset, own, alphas, guess, stopping, passed)
        unit = (alphas / positive_or(alphas[0], 1) + epsilon(alphas))[:, None]
        slopes = quadratic.gradient_from(subset, chosen, inner.coef, 1 / unit)
        check = _Check(slopes, unit, alphas[:, None], penalty, scale)
        outside = check.worst_outside(chosen)
        # Only the certificate can tell a slight excess from rounding. A gross one is plain.
        gross = outside > epsilon(alphas) ** 0.25 * quadratic.power**0.5
        residual = when(
            ((outside > 0) & ~gross).any(),
            lambda _: certify(subset, own, alphas, inner.coef, elsewhere=outside),
            xp.where(gross, xp.inf, inner.residual),
        )
        return Attempt(inner, residual, check.excess)

    scale = quadratic.scale
    coef = penalty.clip(xp.zeros_like(scale) if start is None else start)
    gradient = -quadratic.correlation if homotopy else quadratic.evaluate(coef)[0]
    excess = (penalty.pull(gradient) - alphas[0] * penalty.l1) / scale
    return follow_path(attempt, alphas, coef, excess, sizes, stopping)


def _solve_with_all(
    quadratic: Quadratic,
    penalty: Strengths,
    alphas: Array,
    start: Array | None,
    stopping: Stopping,
    passed: Array | None = None,
) -> Solution:
    """With all features in play. Coordinate descent takes over where the homotopy falls short.

    `start` is any guess, and `passed` the solution for some larger alpha.
    """
    xp = namespace(quadratic.spread, alphas)
    if not follows_homotopy(penalty, start):
        guesses = xp.zeros((len(alphas), len(quadratic.spread)), alphas.dtype)
        guesses = guesses if start is None else guesses + start
        return descend(quadratic.for_descent(), penalty, alphas, guesses, stopping)

    def mend(rough: Solution) -> Solution:
        mended = descend(quadratic.for_descent(), penalty, alphas, rough.coef, stopping)
        return mended._replace(steps=rough.steps + mended.steps)

    coef, kinks = lasso_path(quadratic, penalty.l1, alphas, stopping.max_steps, passed)
    residual = certify(quadratic, penalty, alphas, coef)
    return when(~(residual <= stopping.tol).all(), mend, Solution(coef, kinks, residual))


class _Check(NamedTuple):
    """Every feature's gradient at a block of alphas.

    It is stored per unit of alpha, so that one maximum over the block clears most features.
    """

    slopes: Array  # (alphas, features)
    unit: Array  # (alphas, 1)
    alphas: Array  # (alphas, 1)
    penalty: Strengths
    scale: Array

    def excess(self, at: Any, features: Any = np.s_[:]) -> Array:
        """By how much correlations exceed their bounds."""
        penalty = self.penalty.map(lambda field: field[features])
        correlations = penalty.pull(self.slopes[at][..., features]) * self.unit[at]
        return (correlations - self.alphas[at] * penalty.l1) / self.scale[features]

    def worst_outside(self, chosen: Array) -> Array:
        """At each alpha, the largest excess among the features that were not chosen."""
        if tracing():
            return self.excess(np.s_[:]).at[:, chosen].set(0).max(axis=1)
        allowed = (self.alphas / self.unit).min() * self.penalty.l1
        is_steep = ((self.slopes > allowed) | (self.slopes < -allowed)).any(axis=0)
        suspects = np.flatnonzero(assign(is_steep, chosen, False))
        return self.excess(np.s_[:], suspects).max(axis=1, initial=0)
