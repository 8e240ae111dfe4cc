"""Linear models: `fit`, `path`, `alpha_grid` and `objective`.

All of them concern one objective, in `coef` and `intercept`:

    weighted_mean(loss(X @ coef + intercept + offset, y)) + alpha * penalty(coef)
"""

from collections.abc import Callable
from typing import Any

from jaxreg import inputs
from jaxreg.arrays import Array, kernel, positive_or
from jaxreg.design import MeanLoss, mean_and_spread
from jaxreg.devices import allow_explicit_axes
from jaxreg.linear.grid import Grid
from jaxreg.linear.problem import Problem, Start
from jaxreg.linear.request import read_path_alphas, read_request, require_options
from jaxreg.losses import Loss, half_squared_error
from jaxreg.penalties import Penalty
from jaxreg.result import Fit


@allow_explicit_axes
def fit(
    X: Any,
    y: Any = None,
    *,
    loss: Loss = half_squared_error,
    penalty: Penalty | None = None,
    alpha: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    solver: Any = None,
    tol: Any = None,
    max_steps: Any = None,
    init: Any = None,
    relax: float = 0.0,
    dtype: Any = None,
    progress: bool = False,
) -> Fit:
    """Fit one linear model.

    Args:
        X: (rows, features): an array, a data frame, a SciPy sparse matrix or a memory map. Or, with
            no y, an iterable of (X, y) blocks.
        y: (rows,), or (rows, targets).
        loss: A JAX function `loss(prediction, target)` that returns one value per row.
        penalty: From `jaxreg.penalties`. It never applies to the intercept.
        alpha: The factor on the penalty.
        fit_intercept: If false, the intercept is 0.
        standardize: Penalize the coefficients that columns of unit variance would have. With no
            intercept, that is unit mean square. The result is in the units of X either way.
        sample_weight: (rows,). A weight of 2 is the same as the row twice.
        offset: (rows,) or the shape of y, added to the linear predictor.
        solver: An optax optimizer or one from `jaxreg.solvers`. By default, the fastest.
        tol: The largest `residual` that counts as converged: 1e-8, or 1e-4 in float32.
        max_steps: The limit for an iterative solver: 10,000.
        init: A warm start: a `Fit`, or coefficients.
        relax: For least squares with an L1 term: refit the selected features with this share of
            alpha taken off (Meinshausen, 2007). At 1 the refit has no penalty.
        dtype: float32 or float64. By default float64 for host data, and JAX's own otherwise.
        progress: Show a bar over the targets, the alphas of a path on wide data, or streamed rows.

    >>> model = fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
    >>> print(model.coef, model.intercept, model.converged)
    [2.] 1.0 True
    """
    with read_request(
        X,
        y,
        loss=loss,
        penalty=penalty,
        fit_intercept=fit_intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        offset=offset,
        solver=solver,
        tol=tol,
        max_steps=max_steps,
        relax=relax,
        dtype=dtype,
        progress=progress,
    ) as request:
        return request.fit(inputs.read_alpha(alpha, [request.problem.penalty]), init)


@allow_explicit_axes
def path(
    X: Any, y: Any = None, *, penalty: Penalty, alphas: Any = 100, init: Any = None, **options: Any
) -> Fit:
    """Fit a model at many alphas. Every array of the result has a first axis over them.

    `alphas` is a count, for that many from `alpha_grid`, or an array in any order, which the result
    keeps. The other arguments are those of `fit`.

    >>> from jaxreg.penalties import L1
    >>> path([[-1.0], [1.0]], [-2.0, 2.0], penalty=L1(), alphas=[3.0, 0.5]).coef
    array([[0. ],
           [1.5]])
    """
    require_options(options)
    alphas = read_path_alphas(alphas, penalty)
    with read_request(X, y, penalty=penalty, **options) as request:
        return request.fit(alphas, init)


@allow_explicit_axes
def alpha_grid(
    X: Any,
    y: Any = None,
    *,
    penalty: Penalty,
    count: int = 100,
    min_ratio: Any = None,
    **options: Any,
) -> Array:
    """Log-spaced alphas, largest first. `options` are those of `fit`.

    With an L1 term they start at the smallest alpha that zeroes every coefficient under it, and
    `min_ratio`, the last over the first, is 1e-3. For ridge they run from 100 times the largest
    eigenvalue of the loss's Hessian to a hundredth of the smallest positive one.

    >>> from jaxreg.penalties import L1
    >>> alpha_grid([[-1.0], [1.0]], [-2.0, 2.0], penalty=L1(), count=3, min_ratio=0.01)
    array([2.  , 0.2 , 0.02])
    """
    require_options(options)
    grid = read_path_alphas(Grid.read(count, min_ratio), penalty)
    with read_request(X, y, penalty=penalty, **options) as request:
        return request.alphas(grid)


def objective(
    X: Any, y: Any, *, penalty: Penalty | None = None, alpha: Any = None, **model: Any
) -> Callable[..., Array]:
    """The objective that `fit` minimizes, as a pure JAX function `f(coef, intercept=0.0)`.

    `model` takes `loss`, `fit_intercept`, `standardize`, `sample_weight` and `offset`.

    >>> from jaxreg.penalties import L1
    >>> f = objective([[-1.0], [1.0]], [-2.0, 2.0], penalty=L1(), alpha=0.5)
    >>> float(f([1.5]))
    0.875
    """

    require_options(model)

    def evaluate(coef: Any, intercept: Any = 0.0) -> Array:
        with read_request(
            X, y, penalty=penalty, beside=(coef, intercept), one_pass=False, **model
        ) as request:
            problem, at = request.problem, request.start(Start(coef, intercept))
            strength = request.alphas(inputs.read_alpha(alpha, [problem.penalty]))
            return request.placement.run(_objective_value, problem, strength, at)

    return evaluate


@kernel
def _objective_value(problem: Problem, alpha: Array, at: Start) -> Array:
    prediction = problem.X @ at.coef.T + (at.intercept - problem.intercept_shift(at.coef))
    prediction += 0 if problem.offset is None else problem.offset
    loss = problem.loss or MeanLoss()
    _, spread = mean_and_spread(problem.X, problem.row_weights, problem.fit_intercept)
    penalty = problem.penalty_given(positive_or(spread, 1))
    coefs = [at.coef] if problem.joins_targets else at.coef
    penalties = sum(penalty.at(alpha).value(coef) for coef in coefs)
    return loss(prediction, problem.y, problem.row_weights)[0] + penalties
