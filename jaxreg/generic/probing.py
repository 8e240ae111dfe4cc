"""A numerical check for frozen parameters that `freezing` cannot prove to be frozen.

A prox would move such a parameter. A finite run is no proof that it is frozen, so this raises.
"""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import get_abstract_mesh

from jaxreg.traced import Keyed

# After consecutive steps, the optimizer's counters are overwritten to sample its schedules.
_COUNTERS = [None] * 1000 + [round(2 ** (power / 2)) for power in range(20, 61)]
_accepted_fingerprints: deque[Hashable] = deque(maxlen=16)


def require_proven_freezing(optimizer: Keyed, params: Any, masks: list[np.ndarray]) -> None:
    """Raise ValueError if `optimizer` updates some entries, but never others outside `masks`."""
    if optimizer.fingerprint in _accepted_fingerprints or get_abstract_mesh().manual_axes:
        return
    paths_and_leaves, structure = jax.tree.flatten_with_path(params)
    starts = [np.ones(leaf.shape, leaf.dtype) for _, leaf in paths_and_leaves]

    def init(leaves: list[Any]) -> Any:
        return optimizer.content.init(jax.tree.unflatten(structure, leaves))

    def step(state: Any, leaves: list[Any], targets: list[Any]) -> Any:
        def compute_distance(tree: Any) -> Any:
            pairs = zip(jax.tree.leaves(tree), targets, strict=True)
            return sum(((leaf - target) ** 2).sum() for leaf, target in pairs) / 2

        tree = jax.tree.unflatten(structure, leaves)
        value, gradient = jax.value_and_grad(compute_distance)(tree)
        extra_args = {"value": value, "grad": gradient, "value_fn": compute_distance}
        updates, state = optimizer.content.update(gradient, state, tree, **extra_args)
        return jax.tree.leaves(updates), state

    jaxpr = jax.make_jaxpr(lambda leaves: step(init(leaves), leaves, leaves))(starts)
    if any(isinstance(constant, jax.core.Tracer) for constant in jaxpr.consts):
        return
    with jax.core.eval_context(), np.errstate(all="ignore"):
        arguments = jax.jit(step), jax.jit(init)(starts), starts, masks
        idle = _find_idle_entries(*arguments, seed=0)
        # An optimizer that selects entries by their gradient omits others with another seed.
        if any(map(np.any, idle)) and all(
            map(np.array_equal, idle, _find_idle_entries(*arguments, seed=1))
        ):
            path = next(
                p for (p, _), mask in zip(paths_and_leaves, idle, strict=True) if mask.any()
            )
            raise ValueError(
                f"solver appears to freeze entries of params{jax.tree_util.keystr(path)}, but that "
                "cannot be proved, and the penalty would move them. Put optax.freeze(mask) last in "
                "optax.chain."
            )
    _accepted_fingerprints.append(optimizer.fingerprint)


def _find_idle_entries(
    step: Callable[..., Any], state: Any, leaves: list[Any], masks: list[np.ndarray], seed: int
) -> list[np.ndarray]:
    """Return masks of the entries outside `masks` with no update, or [] if no entry has one."""
    rng, idle = np.random.default_rng(seed), [~mask for mask in masks]
    has_updates = False
    for counter in _COUNTERS:
        if counter is not None:
            state = _set_counters(state, counter)
        targets = [rng.normal(1, 1, leaf.shape).astype(leaf.dtype) for leaf in leaves]
        updates, state = step(state, leaves, targets)
        updates = [np.nan_to_num(np.asarray(update)) for update in updates]
        leaves = [np.asarray(a + b, a.dtype) for a, b in zip(leaves, updates, strict=True)]
        idle = [mask & (update == 0) for mask, update in zip(idle, updates, strict=True)]
        has_updates = has_updates or any(map(np.any, updates))
        if not any(map(np.any, idle)):
            break
    return idle if has_updates else []


def _set_counters(state: Any, counter: int) -> Any:
    def set_counter(leaf: Any) -> Any:
        is_counter = leaf.ndim == 0 and leaf.dtype in (np.int32, np.int64)
        return np.asarray(counter, leaf.dtype) if is_counter else leaf

    return jax.tree.map(set_counter, state)
