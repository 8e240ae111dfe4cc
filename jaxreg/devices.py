"""Where JAX arrays lie. The compiler splits the work on sharded rows; nothing here schedules."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, get_abstract_mesh

from jaxreg.arrays import Array, tracing


def platform(arrays: list[Array]) -> str:
    """That of the first array that has one, or else JAX's default."""
    for array in arrays:
        if not isinstance(array, jax.core.Tracer):
            return next(iter(array.devices())).platform
    return jax.default_backend()


def on_the_cpu() -> Any:
    """A context for host data, whose short kernels would each be a round trip to an accelerator."""
    allowed = jax.config.jax_platforms
    if jax.default_backend() == "cpu" or (allowed and "cpu" not in allowed):
        return contextlib.nullcontext()
    return jax.default_device(jax.local_devices(backend="cpu")[0])


def without_mesh() -> Any:
    """A context for host data, whose kernels would otherwise run on every device of the mesh."""
    return contextlib.nullcontext() if get_abstract_mesh().empty else jax.set_mesh(None)


def is_spread(array: Array) -> bool:
    """Whether it may be split over devices. A trace tells only that it is on a mesh."""
    if not isinstance(array, jax.core.Tracer):
        return not array.sharding.is_fully_replicated
    mesh = jax.typeof(array).sharding.mesh
    return mesh.size > 1 and not mesh.manual_axes


def allow_explicit_axes[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Decorate a public function, so that it also runs on a mesh with axes of type `Explicit`.

    Those are the default of `jax.make_mesh`, and require an output sharding for every product over
    sharded rows. Within the call they have type `Auto`, and the results are replicated.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        is_eager = get_abstract_mesh().empty and not tracing()  # see `with_automatic_axes`
        mesh = None if is_eager else _find_explicit_mesh([*jax.tree.leaves(args), *kwargs.values()])
        if mesh is None:
            return function(*args, **kwargs)
        automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
        with jax.sharding.use_abstract_mesh(automatic):
            result = function(*args, **kwargs)
        return jax.tree.map(functools.partial(_move_to_mesh, mesh), result)

    return call


def _find_explicit_mesh(values: list[Any]) -> Any:
    """Return the mesh of the first array that is sharded on an explicit axis, or None."""
    shardings = (jax.typeof(value).sharding for value in values if isinstance(value, jax.Array))
    return next((sharding.mesh for sharding in shardings if any(sharding.spec)), None)


def _move_to_mesh(mesh: Any, leaf: Any) -> Any:
    """Return a JAX array as replicated over the explicit axes of `mesh`, and others unchanged."""
    if not isinstance(leaf, jax.Array):
        return leaf
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.reshard(leaf, PartitionSpec())


def with_automatic_axes(name: str, array: Array) -> Array:
    """The same shards, on a mesh that leaves the layout of products to the compiler."""
    if not jax.typeof(array).sharding.mesh.explicit_axes:
        return array
    ambient = get_abstract_mesh()
    if ambient.auto_axes and not ambient.explicit_axes:  # inside `allow_explicit_axes`
        return _move_to_mesh(ambient, array)
    if tracing() or not ambient.empty:  # replicated, or in `predict`: explicit axes do no harm
        return array
    mesh = array.sharding.mesh
    automatic = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
    shards = [shard.data for shard in array.addressable_shards]
    sharding = NamedSharding(automatic, array.sharding.spec)
    return jax.make_array_from_single_device_arrays(array.shape, sharding, shards)
