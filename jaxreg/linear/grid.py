"""The alphas that a count stands for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import inputs
from jaxreg.arrays import (
    Array,
    epsilon,
    kernel,
    namespace,
    positive_or,
    probe,
    pytree,
    static,
    tracing,
    when,
)
from jaxreg.design import Gram
from jaxreg.design.sparse import LARGEST_GRAM
from jaxreg.linear.problem import Problem, Start
from jaxreg.linear.scaling import Setup, set_up
from jaxreg.linear.solve import solve
from jaxreg.linear.truncation import ProblemMap, can_separate, truncate_grid
from jaxreg.proximal import Strengths, Sum
from jaxreg.solvers.base import Stopping

_LASSO_RATIO = 1e-3
_RIDGE_MARGIN = 100  # past each end of the spectrum: from 1% of OLS to 99% of it
_MAX_FULL_BASIS_SIZE = 128  # coefficients; with more, a penalty's curvatures are estimated
_POLYNOMIAL_COUNT, _LANCZOS_STEPS = 32, 64


@pytree
class Grid:
    """Log-spaced alphas, largest first."""

    count: int = static()
    min_ratio: Array | None = None

    @classmethod
    def read(cls, count: Any, min_ratio: Any) -> "Grid":
        if min_ratio is not None:
            min_ratio = inputs.read_numbers("min_ratio", min_ratio)
            if inputs.is_known(min_ratio) and not 0 < min_ratio <= 1:
                raise ValueError(f"min_ratio is {min_ratio}. Choose it above 0 and at most 1.")
        return cls(inputs.read_count("count", count, least=1), min_ratio)

    def alphas(
        self, problem: Problem, stopping: Stopping, map_problems: ProblemMap | None = None
    ) -> Array:
        """Return the grid. `map_problems` covers all the problems that share it, such as folds."""
        xp, problem = namespace(problem.y), replace(problem, relax=None)
        if not problem.penalty.needs_alpha:
            raise ValueError("The penalty is all constraints or Fixed, so alpha has no effect.")
        if tracing() and not problem.is_plain:
            problem = _not_differentiated(problem)
        if problem.is_lasso_like:
            largest, ratio = _for_lasso(problem, stopping), _LASSO_RATIO
        elif problem.strengths.l1 is not None or any(t.scales for t in problem.penalty.rough):
            largest, ratio = _for_any_kink(problem, stopping)
        else:
            smallest, largest = _spectrum(problem, stopping)
            largest, ratio = largest * _RIDGE_MARGIN, smallest / largest / _RIDGE_MARGIN**2
        ratio = ratio if self.min_ratio is None else self.min_ratio
        alphas = largest * ratio ** xp.linspace(0, 1, self.count, dtype=problem.y.dtype)
        if not self.may_truncate(problem):
            return alphas
        return truncate_grid(alphas, map_problems or (lambda apply: apply(problem)), stopping)

    def may_truncate(self, problem: Problem) -> bool:
        """Whether the grid ends early if the classes separate."""
        return self.min_ratio is None and self.count > 1 and can_separate(problem)


@jax.custom_jvp
def _not_differentiated(problem: Problem) -> Problem:
    return problem


@_not_differentiated.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(
        "The grid of this loss and penalty comes from a search, which has no derivative. Call "
        "jaxreg.alpha_grid outside the function that you differentiate, and pass it as alphas=."
    )


def _for_lasso(problem: Problem, stopping: Stopping) -> Array:
    """The smallest alpha at which every coefficient under the L1 term is zero; 1 if any is."""
    quadratic, xp = problem.least_squares.quadratic, namespace(problem.y)
    strengths = problem.strengths_given(quadratic.scale)
    huge = xp.asarray(np.finfo(problem.y.dtype).max ** 0.5, problem.y.dtype)
    margin = 1 + epsilon(huge) ** 0.4  # the solver's tolerance must let no feature in
    gradient = when(
        ((strengths.l1 == 0) | (strengths.clip(0 * strengths.l1) != 0)).any(),
        lambda _: margin * quadratic.evaluate(_null_model(problem, huge, stopping).coef)[0],
        -quadratic.correlation,
    )
    largest = xp.max(strengths.pull(gradient) / positive_or(strengths.l1, xp.inf))
    return positive_or(largest * (1 + 64 * epsilon(largest)), 1)  # rounding must let no feature in


def _for_any_kink(problem: Problem, stopping: Stopping) -> tuple[Array, Array]:
    """The smallest alpha past which the model no longer changes, and a ratio for the last one."""
    penalty = _only_kinks(problem.penalty)
    problem = replace(problem, penalty=penalty)

    def with_free_features(first: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        null = _null_model(problem, 1e3 * first[0], stopping)
        return _saturation(set_up(problem, null, stopping))

    first = _saturation(set_up(problem, None, stopping))
    return when(first[2], with_free_features, first)[:2]


def _only_kinks(penalty: Sum) -> Sum:
    """Without the smooth terms that alpha scales, which cannot hold a coefficient still."""
    terms = tuple(term for term in penalty.terms if not (term.operator.smooth and term.scales))
    return Sum(replace(penalty.strengths, l2=None), penalty.fixed, terms)


def _null_model(problem: Problem, alpha: Array, stopping: Stopping) -> Start:
    problem = replace(problem, penalty=_only_kinks(problem.penalty), x_origin=None, y_origin=None)
    estimate = solve(problem, alpha[None], None, stopping, None, is_certified=False)
    return Start(estimate.coef[0], estimate.intercept[0])


@kernel
def _saturation(setup: Setup) -> tuple[Array, Array, Array]:
    """By bisection, the alpha from which a proximal step ends where it would at any larger one.

    Also a ratio for the last alpha, and whether that end is away from zero.
    """
    rows, penalty, params = setup.rows, setup.penalty, setup.start
    coef, gradient = params[:, :-1], rows.value_and_gradient(params)[1][:, :-1]
    if penalty.has_smooth:
        gradient += jax.grad(penalty.smooth_value)(coef)
    curvature = rows.gauge(params).scale ** 2
    if not rows.is_lazy:
        curvature *= positive_or(rows.columns**2 @ rows.weights, 1)
    step = penalty.admissible(1 / curvature[:, :-1])
    reach = np.log(np.finfo(coef.dtype).max) / 4

    # The search is centred where the penalty on a free step would match that step's gain.
    cost = (
        penalty.at(1.0).shares(step * gradient).sum()
        - penalty.at(0.0).shares(step * gradient).sum()
    )
    centre = positive_or(jnp.vdot(gradient, step * gradient) / positive_or(cost, jnp.inf), 1)

    def landing(log_alpha: Array) -> Array:
        return penalty.at(centre * jnp.exp(log_alpha)).prox(coef - step * gradient, step)

    def halve(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, slack = state
        middle = (low + high) / 2
        settled = jnp.abs(landing(middle) - limit).max() <= slack
        return jnp.where(settled, low, middle), jnp.where(settled, middle, high), slack

    def least_alpha(share: Array) -> Array:
        end = jnp.array(reach, coef.dtype)
        bracket = -end, end, share * jnp.abs(step * gradient).max()
        return jnp.exp(jax.lax.fori_loop(0, 40, halve, bracket)[1])

    limit = landing(jnp.array(reach, coef.dtype))
    eps = epsilon(coef)
    exactly, nearly = jax.vmap(least_alpha)(jnp.array([eps**0.7, 1 / _RIDGE_MARGIN], coef.dtype))
    # The solver's tolerance must let no feature in. A penalty with no kink never quite settles.
    has_kink = exactly < 1e3 * nearly
    largest = jnp.where(has_kink, exactly * (1 + eps**0.4), nearly)
    largest = jnp.where(largest > np.exp(1 - reach), centre * largest, 1)
    ratio = jnp.where(has_kink, _LASSO_RATIO, _LASSO_RATIO**2).astype(coef.dtype)
    return largest, ratio, jnp.abs(limit).max() > eps * jnp.abs(step * gradient).max()


def _spectrum(problem: Problem, stopping: Stopping) -> tuple[Array, Array]:
    """The least positive and the largest eigenvalue of the Hessian, relative to the penalty's."""
    quadratic = problem.least_squares.quadratic
    xp, penalty = namespace(quadratic.spread), problem.penalty_given(quadratic.scale)
    weakest = strongest = 1
    if any(term.scales for term in penalty.terms):
        shape = problem.y.shape[1:] * problem.joins_targets + quadratic.spread.shape
        weakest, strongest = _estimate_curvature_range(penalty, xp.zeros(shape, problem.y.dtype))
        unit = xp.ones_like(quadratic.spread)
    else:
        l2 = penalty.strengths.l2.reshape(-1, len(quadratic.spread)).max(axis=0)
        unit = 1 / xp.sqrt(positive_or(l2, xp.inf))
    is_excluded = problem.strengths.is_excluded | xp.zeros(len(unit), bool)
    unit = xp.where(is_excluded.reshape(-1, len(unit)).all(axis=0), 0, unit)
    least_variance = positive_or((quadratic.spread * unit) ** 2, xp.inf).min()
    if isinstance(quadratic, Gram):
        smallest, largest = _extremes(xp.linalg.eigvalsh(quadratic.gram * xp.outer(unit, unit)))
        # Rounding hides the eigenvalue of a column in tiny units, but not its variance.
        smallest = xp.minimum(smallest, least_variance) if len(problem.X) > len(unit) else smallest
    elif problem.is_dense or (not tracing() and len(problem.X) <= LARGEST_GRAM):
        smallest, largest = _extremes(xp.linalg.eigvalsh(quadratic.row_gram(unit)))
    else:
        largest = positive_or(quadratic.largest_eigenvalue(unit), 1)
        smallest = xp.minimum(least_variance, largest)
    curvature: Array = 1
    if problem.loss is not None:
        rows = set_up(problem, None, stopping).rows
        curvature = rows.cost / rows.unit**2
    return smallest * curvature / strongest, largest * curvature / weakest


@kernel
def _estimate_curvature_range(penalty: Sum, zeros: Array) -> tuple[Array, Array]:
    """Return the least positive and the largest eigenvalue of the penalty's Hessian H at zero.

    They come from at most 128 products with H, so time and memory are linear in `zeros.size`.
    """
    scaled = Sum(
        Strengths(l2=penalty.strengths.l2), terms=tuple(t for t in penalty.terms if t.scales)
    )
    gradient = jax.grad(lambda flat: scaled.value(flat.reshape(zeros.shape)))

    def multiply(vector: Array) -> Array:
        return jax.jvp(gradient, (zeros.ravel(),), (vector,))[1]

    # For any v, |H v|**2 / (v @ H v) is a mean of the positive eigenvalues, whatever part of v lies
    # in the null space. On a basis that is orthonormal under H, its extremes are the squared
    # singular values of the products (harmonic Ritz values). On a full basis they are exact.
    basis = _make_trial_basis(multiply, zeros)
    products = jax.lax.map(multiply, basis)
    energies, vectors = jnp.linalg.eigh(products @ basis.T)
    is_resolved = energies > 100 * epsilon(zeros) * abs(energies).max()
    factors = jnp.where(is_resolved, energies, jnp.inf) ** -0.5
    # XLA's SVD of the rectangular matrix would allocate `zeros.size**2` numbers.
    triangle = jnp.linalg.qr(products.T @ (vectors * factors[None]), mode="r")
    return _extremes(jnp.linalg.svdvals(triangle)[::-1] ** 2)


def _make_trial_basis(multiply: Callable[[Array], Array], zeros: Array) -> Array:
    """Return unit vectors (count, zeros.size) whose span is near the extreme eigenvectors."""
    if zeros.size <= _MAX_FULL_BASIS_SIZE:
        return jnp.eye(zeros.size, dtype=zeros.dtype)

    def normalize(vector: Array) -> Array:
        return vector / positive_or(jnp.linalg.vector_norm(vector), 1)

    def take_lanczos_step(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        product = multiply(pair[1])
        for vector in pair:
            product -= (product @ vector) * vector
        return (pair[1], normalize(product)), pair[1]

    first = zeros.ravel(), normalize(probe((zeros.size,), zeros.dtype))
    krylov = jax.lax.scan(take_lanczos_step, first, length=_LANCZOS_STEPS)[1]
    # A Krylov space is slow to reach the smooth vectors on which a difference penalty is weakest.
    angles = jnp.arccos(jnp.linspace(-1, 1, zeros.shape[-1], dtype=zeros.dtype))
    angles = jnp.broadcast_to(angles, zeros.shape).ravel()
    degrees = jnp.arange(_POLYNOMIAL_COUNT, dtype=zeros.dtype)
    return jnp.concatenate([jax.vmap(normalize)(jnp.cos(jnp.outer(degrees, angles))), krylov])


def _extremes(eigenvalues: Array) -> tuple[Array, Array]:
    """The least that rounding leaves positive, and the largest."""
    largest = positive_or(eigenvalues[-1], 1)
    resolved = eigenvalues > 100 * epsilon(eigenvalues) * largest
    return namespace(eigenvalues).where(resolved, eigenvalues, largest).min(), largest
