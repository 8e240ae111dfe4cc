"""A user's call, read and checked: the way in to the solvers, and the way back to a `Fit`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxreg import frames, inputs, memory
from jaxreg import progress as progress_bars
from jaxreg.arrays import Array
from jaxreg.design import Source
from jaxreg.linear.general import params_shape
from jaxreg.linear.grid import Grid
from jaxreg.linear.kinks import has_kink
from jaxreg.linear.problem import Problem, Start
from jaxreg.linear.reading import Labels, read_in_one_pass, read_problem
from jaxreg.linear.solve import choose, solve
from jaxreg.losses import half_squared_error
from jaxreg.optimality import Cause
from jaxreg.placement import Placement
from jaxreg.result import Fit
from jaxreg.solvers import Solver
from jaxreg.solvers.base import Stopping
from jaxreg.solvers.trainer import as_solver
from jaxreg.status import Status, find_nonfinite_data, warn_if_unconverged

_OPTIONS = (
    *("loss", "fit_intercept", "standardize", "sample_weight", "offset", "relax"),
    *("solver", "tol", "max_steps", "dtype", "progress"),
)
_ADVICE = {
    "alpha": "Pass alphas=",
    "cv": "Pass folds=",
    "min_ratio": "Pass alphas=jaxreg.alpha_grid(..., min_ratio=)",
}


@dataclass(frozen=True)
class Request:
    placement: Placement
    problem: Problem
    stopping: Stopping
    solver: Solver | None
    labels: Labels

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.labels.feature_names

    def alphas(self, alphas: Array | Grid) -> Array:
        """Alphas as numbers in the working dtype."""
        alphas = jax.tree.map(self.placement.cast, alphas)
        if isinstance(alphas, Grid):
            return self.placement.run(Grid.alphas, alphas, self.problem, self.stopping)
        return alphas

    def fit(self, alphas: Array | Grid, init: Any = None) -> Fit:
        """One model for a scalar alpha, and otherwise a path."""
        alphas, start = jax.tree.map(self.placement.cast, alphas), self.start(init)
        self._require_memory(alphas.count if isinstance(alphas, Grid) else alphas.size)
        task = self.problem, alphas, start, self.stopping, self.solver
        model, status = self.placement.run(_fit, *task)
        self.report(status, model.solver)
        return replace(model, **self.labels._asdict()) if any(self.labels) else model

    def report(self, status: Status, solver: str, where: str = "") -> None:
        """Warn about any fit that the certificate did not accept."""
        warn_if_unconverged(
            status, self.stopping, solver, where, self.feature_names, self._diagnose
        )

    def _diagnose(self, cause: Cause) -> Cause:
        problem = self.problem
        if cause >= Cause.DIVERGED:
            return find_nonfinite_data(
                cause, (problem.X, problem.y, problem.weights, problem.offset)
            )
        return Cause.KINK if has_kink(problem) else cause

    def _require_memory(self, alphas: int) -> None:
        problem, size = self.problem, self.placement.dtype.itemsize
        (rows, features), targets = problem.X.shape, problem.y.shape[1]
        if not self.placement.accelerated:
            result = 3 * size * alphas * targets * features
            memory.require(
                result, "The result and its copies", "Fit fewer alphas or targets at a time."
            )
            if problem.is_dense and problem.is_plain and self.solver is None:
                gram = 4 * size * min(rows, features) ** 2
                remedy = "Pass solver=jaxreg.solvers.ProximalGradient(), which needs none."
                memory.require(gram, "The Gram matrix and its factors", remedy)
            elif problem.is_dense:
                remedy = "Pass X as a memory map or in blocks."
                memory.require(2 * size * rows * features, "Working copies of X", remedy)

    def start(self, init: Any) -> Start | None:
        """A `Fit`, a `Start` or coefficients, checked against the problem."""
        if init is None:
            return None
        cast, problem = self.placement.cast, self.problem
        given = init if isinstance(init, Fit | Start) else Start(init, None)
        shape = problem.y.shape[1], problem.X.shape[1]
        coef, intercept = self._align_start(given, shape)
        coef = cast(inputs.read_numbers("init", coef))
        expected = shape[1:] if problem.flat_target else shape
        if coef.shape != expected:
            raise ValueError(
                f"The coefficients have shape {coef.shape}. "
                f"Pass those of one model, of shape {expected}."
            )
        if intercept is not None:
            intercept = cast(inputs.read_numbers("intercept", intercept) + np.zeros(shape[0]))
        return Start(coef.reshape(shape), intercept)

    def _align_start(self, start: Fit | Start, shape: tuple[int, int]) -> Start:
        """Order the coefficients and intercepts by this request's labels, if they have labels."""
        axes = self.labels.get_axes(*shape)
        coef = frames.align("init", start.coef, axes)
        intercept = frames.align("intercept", start.intercept, axes[:1])
        if isinstance(start, Fit):
            if start.feature_names and self.feature_names:
                coef = frames.reorder("init", coef, (start.feature_names,), axes)
            targets = start.classes or start.target_names
            if targets and len(targets) > 1 and not isinstance(axes[0], range):
                coef = frames.reorder("init", coef.T, (targets,), axes[:1]).T
                intercept = frames.reorder("init", intercept, (targets,), axes[:1])
        return Start(coef, intercept)


@contextlib.contextmanager
def read_request(
    X: Any,
    y: Any,
    *,
    solver: Any = None,
    tol: Any = None,
    max_steps: Any = None,
    dtype: Any = None,
    progress: bool = False,
    beside: tuple[Any, ...] = (),
    one_pass: bool = True,
    folds: Any = None,
    **model: Any,
) -> Iterator[Request]:
    """The request, within the settings that it is to be computed under.

    `beside` is any further arrays that have a say in where that is. With `one_pass`, streamed
    least squares is kept as the moments of its `folds`, which are as in `Source.summarize`.
    """
    per_row = {name: model.get(name) for name in ("sample_weight", "offset")}
    data = {"X": X, "y": y} | per_row
    frames.require_same_index(data)
    placement = Placement.of(*data.values(), *beside, dtype=dtype)
    with placement.scope(), progress_bars.shown(progress):
        source = Source.of(X, y, **per_row)
        if source is not None and placement != Placement(True, np.dtype(float)):
            raise ValueError(
                "Streamed rows are fitted in float64 on the host. Pass no dtype and no JAX "
                "arrays, and leave out jit."
            )
        if source is not None and one_pass and is_least_squares(model):
            problem, labels = read_in_one_pass(placement, source, y, folds, **model)
        else:
            problem, labels = read_problem(placement, X if source is None else source, y, **model)
        stopping = Stopping.read(tol, max_steps, placement.dtype)
        if problem.relax is not None and not (
            solver is None and problem.is_lasso_like and (problem.is_dense or placement.on_host)
        ):
            raise ValueError(
                "relax needs the lasso or elastic net and the default solver, and for sparse X no "
                "trace. Leave it out."
            )
        if solver is not None:
            solver = as_solver(solver, np.zeros(params_shape(problem), placement.dtype))
        with stopping.on_interrupt():
            yield Request(placement, problem, stopping, solver, labels)


def require_options(options: dict[str, Any]) -> None:
    """Refuse any keyword that is not one of those which `fit` shares with the other functions."""
    for name in options.keys() - _OPTIONS:
        advice = _ADVICE.get(name, f"Choose from {', '.join(_OPTIONS)}")
        raise TypeError(f"There is no argument {name!r} here. {advice}.")


def is_least_squares(options: dict[str, Any]) -> bool:
    return options.get("loss", half_squared_error) is half_squared_error


def read_path_alphas(alphas: Any, penalty: Any) -> Array | Grid:
    """A count, a grid or an array."""
    if penalty is None:
        raise ValueError("A path of alphas needs a penalty to scale. Pass penalty=, such as L1().")
    if isinstance(alphas, int | np.integer):
        return Grid(inputs.read_count("alphas", alphas, least=1))
    return alphas if isinstance(alphas, Grid) else inputs.read_alphas(alphas)


def _fit(
    problem: Problem, alphas: Any, start: Start | None, stopping: Stopping, solver: Solver | None
) -> tuple[Fit, Status]:
    if isinstance(alphas, Grid):
        alphas = alphas.alphas(problem, stopping)
    estimate = solve(problem, alphas.reshape(-1), start, stopping, solver)
    coef, intercept, steps, residual, rank = estimate[:5]
    if problem.flat_target:
        coef, intercept = coef[:, 0], intercept[:, 0]
    model = Fit(
        coef,
        intercept,
        alpha=alphas.reshape(-1).copy(),
        converged=residual <= stopping.tol,
        steps=steps,
        residual=residual,
        rank=rank,
        solver=choose(problem, start, solver)[0],
        has_intercept=problem.fit_intercept,
        has_offset=problem.has_offset,
        link=problem.family.link,
    )
    return model if alphas.ndim else model[0], estimate.status
