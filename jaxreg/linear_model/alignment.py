"""Checks of the row labels and masks that an estimator's conversion to NumPy would discard."""

import inspect
import traceback
from typing import Any

import numpy as np

from jaxreg import frames


def require_aligned_rows(**arguments: Any) -> None:
    """Raise ValueError if `arguments` have masked entries or different pandas indexes."""
    for name, values in arguments.items():
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries. Drop their rows, or fill them.")
    try:
        frames.require_same_index(arguments)
    except ValueError:
        callers = _get_caller_names()
        if not callers[0].startswith("sklearn."):
            raise
        if not any(name.endswith("._permutation_test_score") for name in callers):  # it shuffles y
            frames.require_same_index(_drop_generated_indexes(arguments))


def _get_caller_names() -> list[str]:
    """Return the qualified names of the calling functions outside jaxreg, innermost first."""
    stack = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    names = [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame in stack]
    return [name for name in names if not name.startswith("jaxreg.")]


def _drop_generated_indexes(arguments: dict[str, Any]) -> dict[str, Any]:
    """Omit the arguments with the index 0, 1, 2, ..., unless another has a permutation of it.

    A transformer with pandas output generates that index when its input is a NumPy array.
    """
    labelled = {}
    for name, values in arguments.items():
        index = frames.get_index(values)
        if index is not None and not np.array_equal(index, np.arange(len(index))):
            if set(index) == set(range(len(index))):
                return arguments
            labelled[name] = values
    return labelled
