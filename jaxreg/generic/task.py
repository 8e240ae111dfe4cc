"""A user's function, arguments and penalties, read into an `Objective` of one flat array."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import get_abstract_mesh

from jaxreg import devices, frames, inputs
from jaxreg.arrays import Array, epsilon, positive_or, pytree, static
from jaxreg.generic.leaf_penalties import fix_entries, group_penalties, read_leaf_penalties
from jaxreg.generic.probing import require_proven_freezing
from jaxreg.generic.vectorization import vectorize
from jaxreg.optimality import Gauge
from jaxreg.optimality.curvature import balancing_scale
from jaxreg.optimality.expansion import Expansion
from jaxreg.placement import Placement
from jaxreg.proximal import Parts, Sum
from jaxreg.solvers.base import Objective, Point, Solver
from jaxreg.solvers.layout import Layout
from jaxreg.solvers.trainer import read_solver
from jaxreg.threads import require_jax_threads
from jaxreg.traced import Traced

_MIN_VECTORIZED_LEAVES = 12


@pytree
class Task:
    function: Traced  # the value and gradient, from flat parameters, `frozen` and `data`
    on_batch: Traced | None  # the same for `batch_size` rows
    data: list[Array]  # the arrays among the arguments
    frozen: dict[int, Array]  # by index, the leaves that the solver never updates
    penalty: Parts
    frozen_penalties: dict[int, Sum]
    alpha: Array
    layout: Layout = static()
    rows: int | None = static()  # if there are batches

    def flatten(self, params: Any) -> Array:
        """One array, which is NaN if a trace let a bad penalty through."""
        flat = self.layout.flatten(params)
        for part in self.penalty.at(self.alpha).sums:
            flat = jnp.where(jnp.all(part.valid), flat, jnp.nan)
        return flat

    def unflatten(self, flat: Array) -> Any:
        return self.layout.unflatten(flat, self.frozen)

    def compute_frozen_penalty(self) -> Array:
        """The constant that the frozen leaves add to the objective. Constraints are ignored."""
        return sum(
            Parts((penalty,), (self.frozen[index].size,))
            .at(self.alpha)
            .compute_value(self.frozen[index].ravel())
            for index, penalty in self.frozen_penalties.items()
        )

    def value_and_gradient(self, flat: Array) -> list[Array]:
        return self.function(flat, *self.frozen.values(), *self.data)

    def objective(self, start: Array) -> Objective:
        first = Point(start, *self.value_and_gradient(start))

        def measure_gauge(point: Point, last: Gauge | None = None) -> Gauge:
            guess = jnp.ones_like(start) if last is None else last.scale
            gauge = self.expand(first, guess, point.params).gauge
            return gauge._replace(scale=positive_or(gauge.scale, positive_or(gauge.scale.max(), 1)))

        def on_rows(flat: Array, chosen: Array) -> list[Array]:
            batch = _batch(self.data, self.rows, chosen)
            return self.on_batch(flat, *self.frozen.values(), *batch)  # type: ignore[misc]

        penalty = self.penalty.at(self.alpha)
        return Objective(self.value_and_gradient, penalty, measure_gauge, on_rows)

    def linearize(self, params: Array) -> tuple[list[Array], Callable[[Array], Array]]:
        """The value and gradient, and the Hessian-vector product with 0 for NaN or inf."""

        def swap_outputs(at: Array) -> tuple[Array, Array]:
            value, gradient = self.value_and_gradient(at)
            return gradient, value

        gradient, pull_back, value = jax.vjp(swap_outputs, params, has_aux=True)

        def multiply(move: Array) -> Array:  # custom VJPs allow only reverse mode
            product = pull_back(move)[0]
            return jnp.where(jnp.isfinite(product), product, 0)

        return [value, gradient], multiply

    def expand(self, first: Point, scale_guess: Array, params: Array) -> Expansion:
        """The function's natural units are estimated from its curvature, value and progress."""
        (value, gradient), multiply = self.linearize(params)
        scale, root = balancing_scale(multiply, scale_guess), jnp.sqrt(2 * abs(value))
        reach = jnp.hypot(root, abs(params) @ scale)
        scale = jnp.maximum(scale, abs(gradient) / positive_or(reach, 1))
        filled = positive_or(scale, positive_or(scale.max(), 1))
        # A function's value says how far it can fall only up to a constant, so the misfit is also
        # limited by the size of the parameters and of the first step.
        extent = (abs(params) + abs(first.params)) @ scale + jnp.max(abs(first.gradient) / filled)
        misfit = jnp.minimum(root, extent)
        # Parameters that cancel each other add nothing to the magnitude, and neither does a far
        # start, except for a floor that lets a run end at a minimum of 0 at 0.
        fitted = jnp.sqrt(abs(params @ multiply(params)))
        magnitude = misfit + fitted + epsilon(params) * jnp.sqrt(2 * abs(first.value - value))
        return Expansion(value, gradient, multiply, Gauge(scale, misfit, magnitude), scale)


def read_params(params: Any, args: tuple[Any, ...], placement: Placement) -> Any:
    _require_aligned_labels(params, args)
    params = jax.tree.map(lambda leaf: placement.cast(inputs.read_numbers("params", leaf)), params)
    if not any(leaf.size for leaf in jax.tree.leaves(params)):
        raise ValueError("params holds no numbers. Pass the point to start from.")
    return params


def read_task(
    placement: Placement,
    fun: Callable[..., Array],
    params: Any,
    args: tuple[Any, ...],
    penalty: Any,
    alpha: Any,
    solver: Any,
    batch_size: int | None = None,
) -> tuple[Task, Solver]:
    require_jax_threads()
    penalties = read_leaf_penalties(penalty, params, placement)
    alpha = placement.cast(inputs.read_alpha(alpha, penalties))
    solver, frozen_masks = read_solver(solver, params)
    starts = jax.tree.leaves(params)
    frozen, free_penalties = _split_frozen(starts, penalties, frozen_masks)
    parts, order = group_penalties(free_penalties, [leaf.size for leaf in starts], placement.dtype)
    layout = Layout.create(params, order)
    if frozen_masks is not None:
        if not all(one.absent for one in free_penalties.values()):
            require_proven_freezing(solver.optimizer, params, frozen_masks)
        solver = replace(solver, layout=layout)

    named, structure = _name_leaves("args", args), jax.tree.structure(args)
    frames.require_same_index(dict(named))
    arrays = {
        index: _read_argument(name, leaf, placement)
        for index, (name, leaf) in enumerate(named)
        if isinstance(leaf, float) or hasattr(leaf, "__array__")
    }
    data, flat = list(arrays.values()), jax.ShapeDtypeStruct((sum(layout.sizes),), placement.dtype)

    @jax.value_and_grad
    def value_and_gradient(flat: Array, *operands: Array) -> Array:
        params = layout.unflatten(flat, dict(zip(frozen, operands, strict=False)))
        traced = dict(zip(arrays, operands[len(frozen) :], strict=True))
        leaves = (traced.get(index, leaf) for index, (_, leaf) in enumerate(named))
        result = fun(params, *jax.tree.unflatten(structure, leaves))
        if jnp.shape(result) != ():
            raise ValueError(
                f"fun returned shape {jnp.shape(result)}. Return a scalar, such as a mean."
            )
        return jnp.asarray(result, flat.dtype)

    def trace(data: list[Array], constant_count: int) -> Traced:
        examples = flat, *frozen.values(), *data
        traced = Traced.of(value_and_gradient, *examples)
        if (
            len(starts) < _MIN_VECTORIZED_LEAVES
            or placement.spread
            or not get_abstract_mesh().empty
        ):
            return traced
        return vectorize(traced, examples, constant_count)

    function, on_batch, rows = trace(data, len(frozen) + len(data)), None, None
    if batch_size is not None:
        rows = next((len(array) for array in data if array.ndim), None)
        if rows is None:
            raise ValueError("batch_size has no rows to pick. Pass the data as arguments of fun.")
        on_batch = trace(_batch(data, rows, np.s_[:batch_size]), len(frozen))
    frozen_penalties = {index: penalties[index] for index in frozen if not penalties[index].absent}
    task = Task(function, on_batch, data, frozen, parts, frozen_penalties, alpha, layout, rows)
    return task, solver


def _name_leaves(name: str, tree: Any) -> list[tuple[str, Any]]:
    leaves = jax.tree.leaves_with_path(tree)
    return [(name + jax.tree_util.keystr(path), leaf) for path, leaf in leaves]


def _list_axes(name: str, tree: Any) -> list[tuple[str, Any, Any]]:
    """Return the leaf's name, the leaf and the labels, for each labelled axis in `tree`."""
    return [
        (leaf_name, leaf, labels)
        for leaf_name, leaf in _name_leaves(name, tree)
        for labels in (frames.get_index(leaf), frames.column_names(leaf))
        if labels is not None
    ]


def _require_aligned_labels(params: Any, args: tuple[Any, ...]) -> None:
    """Raise ValueError if labels show that `params` and `args` do not correspond by position."""
    for name, leaf, axis in _list_axes("params", params):
        labels, series, has_match = list(map(str, axis)), {}, False
        for other_name, other, other_axis in _list_axes("args", args):
            if len(other_axis) != len(labels):
                continue
            other_labels = list(map(str, other_axis))
            if other_labels == labels:
                has_match = True
            elif sorted(other_labels) == sorted(labels):
                raise ValueError(
                    f"{name} and {other_name} have the same labels in different orders, and fun "
                    f"receives them as arrays. Reorder {name} with its reindex method."
                )
            elif not (frames.is_frame(leaf) or frames.is_frame(other)):
                series[other_name] = other
        if not has_match:  # otherwise an equal length is a coincidence
            frames.require_same_index(series | {name: leaf})


def _split_frozen(
    leaves: list[Array], penalties: list[Sum], masks: list[Array] | None
) -> tuple[dict[int, Array], dict[int, Sum]]:
    """Return the wholly frozen leaves and the penalties on the others, both by leaf index."""
    if masks is None:
        return {}, dict(enumerate(penalties))
    frozen = {index: leaves[index] for index, mask in enumerate(masks) if mask.all()}
    if not any(leaf.size for index, leaf in enumerate(leaves) if index not in frozen):
        raise ValueError("solver freezes every parameter. Check its mask and its learning rate.")
    return frozen, {
        index: fix_entries(penalty, mask, leaves[index]) if mask.any() else penalty
        for index, (penalty, mask) in enumerate(zip(penalties, masks, strict=True))
        if index not in frozen
    }


def _batch(data: list[Array], rows: int | None, chosen: Any) -> list[Array]:
    return [array[chosen] if array.shape[:1] == (rows,) else array for array in data]


def _read_argument(name: str, leaf: Any, placement: Placement) -> Array:
    if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
        raise ValueError(
            f"{name} has masked entries, and JAX ignores masks. Drop those entries, or pass "
            f"{name}.filled(0) and ~{name}.mask as two arguments."
        )
    is_jax_array = isinstance(leaf, jax.Array)
    array = devices.with_automatic_axes(name, leaf) if is_jax_array else np.asarray(leaf)
    if array.dtype == object:  # a data frame of mixed types
        array = inputs.read_numbers(name, leaf)
    return placement.cast(array) if jnp.issubdtype(array.dtype, jnp.floating) else array
