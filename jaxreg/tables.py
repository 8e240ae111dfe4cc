"""Results as short text tables."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxreg.arrays import Array

MOST_ROWS = 20


def table(columns: dict[str, Any]) -> str:
    """Numbers to four digits, and text as it is."""
    from tabulate import tabulate  # slow to import

    is_text = [isinstance(column[0], str) for column in columns.values()]
    return tabulate(
        zip(*([_cell(value) for value in column] for column in columns.values()), strict=True),
        [_cell(header) for header in columns],
        colalign=["left" if text else "right" for text in is_text],
        disable_numparse=True,
    )


def names_or_default(names: Sequence[str] | None, count: int) -> list[str]:
    return [f"x{index}" for index in range(count)] if names is None else list(names)


def evenly_spaced(count: int) -> Array:
    """Which of that many rows to show."""
    return np.linspace(0, count - 1, min(count, MOST_ROWS // 2)).round().astype(int)


def has_values(result: Any) -> bool:
    """Transformations also fill results with tracers, shapes and other stand-ins."""
    return all(
        isinstance(leaf, np.ndarray | np.generic | jax.Array)
        and not isinstance(leaf, jax.core.Tracer)
        for leaf in jax.tree.leaves(result)
    )


def _cell(value: Any) -> str:
    if isinstance(value, str):  # a name may hold line breaks or terminal escapes
        return value if value.isprintable() else repr(value)
    value = np.asarray(value).item()
    return f"{value:.4g}" if isinstance(value, float) else str(value)
