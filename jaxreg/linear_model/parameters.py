"""Access to the parameters of losses, penalties and solvers, and their serialization."""

import contextlib
import dataclasses
import functools
import inspect
import pickle
import sys
from typing import Any, Self

import cloudpickle
from sklearn.base import BaseEstimator

from jaxreg import status
from jaxreg.penalties.base import Combination

_COMPONENTS = "loss", "penalty", "solver", "metric"


class ComponentMixin(BaseEstimator):
    """For estimators whose parameters include functions and frozen dataclasses."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. `deep` adds nested ones, such as `penalty__l1_ratio`."""
        params = super().get_params(deep)
        if deep:
            params |= _flatten({name: params[name] for name in _COMPONENTS if name in params})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one replaces its loss, penalty or solver by a modified copy."""
        replacements = {}
        for name in _COMPONENTS:
            component = params.get(name, getattr(self, name, None))
            if not hasattr(component, "set_params") and (changes := _pop_nested(params, name)):
                replacements[name] = _replace_parameters(name, component, changes)
        return super().set_params(**params | replacements)

    def __getstate__(self) -> dict[str, Any]:
        """Serialize by value what pickle cannot import by name, such as optax's closures."""
        state = dict(super().__getstate__())
        for name in state.keys() & _COMPONENTS:
            if not _is_picklable(state[name]):
                with contextlib.suppress(
                    pickle.PicklingError, TypeError
                ):  # deepcopy may still work
                    state[name] = _Bytecode(_get_python_tag(), cloudpickle.dumps(state[name]))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name, value in state.items():
            if not isinstance(value, _Bytecode):
                continue
            if value.python_tag == _get_python_tag():
                setattr(self, name, pickle.loads(value.payload))
            else:
                status.warn(
                    f"{name} was pickled as bytecode of {value.python_tag}, which this Python "
                    f"cannot run. predict works. Before fit, call set_params({name}=...).",
                    UserWarning,
                )


@dataclasses.dataclass(frozen=True)
class _Bytecode:
    """The output of cloudpickle, which is valid only in the Python version that wrote it."""

    python_tag: str
    payload: bytes = dataclasses.field(repr=False)


def _get_python_tag() -> str:
    return f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


def _is_picklable(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def _get_parameters(component: Any) -> dict[str, Any]:
    """Return the fields of a dataclass, or the arguments of a function that have defaults."""
    if isinstance(component, type | Combination) or hasattr(component, "get_params"):
        return {}
    if dataclasses.is_dataclass(component):
        names = [field.name for field in dataclasses.fields(component) if field.init]
        return {name: getattr(component, name) for name in names}
    try:
        arguments = inspect.signature(component).parameters
    except (TypeError, ValueError):  # not callable, or a built-in function with no signature
        return {}
    return {name: a.default for name, a in arguments.items() if a.default is not a.empty}


def _flatten(params: dict[str, Any]) -> dict[str, Any]:
    """Return `params` with an entry `name__key` for each nested parameter, recursively."""
    flat = dict(params)
    for name, component in params.items():
        nested = _flatten(_get_parameters(component))
        flat |= {f"{name}__{key}": value for key, value in nested.items()}
    return flat


def _pop_nested(params: dict[str, Any], name: str) -> dict[str, Any]:
    """Remove the entries `name__key` from `params`, and return them by `key`."""
    keys = [key for key in params if key.startswith(f"{name}__")]
    return {key.removeprefix(f"{name}__"): params.pop(key) for key in keys}


def _replace_parameters(prefix: str, component: Any, changes: dict[str, Any]) -> Any:
    """Return `component` with `changes`, whose keys may be nested. `prefix` is for messages."""
    current = _get_parameters(component)
    for name, value in current.items():
        if nested := _pop_nested(changes, name):
            changes[name] = _replace_parameters(
                f"{prefix}__{name}", changes.get(name, value), nested
            )
    for name in changes.keys() - current.keys():
        raise ValueError(
            f"Invalid parameter '{prefix}__{name}' for {prefix}={component!r}, whose parameters "
            f"are {list(current)}. Choose one of those, or set {prefix} itself."
        )
    changes = {name: value for name, value in changes.items() if value is not current[name]}
    if not changes:
        return component
    if dataclasses.is_dataclass(component) and not isinstance(component, type):
        return dataclasses.replace(component, **changes)
    return functools.partial(component, **changes)
