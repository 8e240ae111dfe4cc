"""Reading users' arguments. Every refusal names the argument, the index and the remedy.

Shapes are always checked. Values are checked wherever they are known, which under a trace is only
in host data; there, bad values make the fit report `converged=False` instead.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxreg import devices, frames, memory
from jaxreg.arrays import Array, namespace, tracing

type Classes = tuple[Any, ...] | None


def read_numbers(name: str, values: Any, allow_infinite: bool = False) -> Array:
    """Finite real numbers: a JAX array as it is, and anything else as NumPy float64."""
    if isinstance(values, float) and math.isfinite(values):
        return np.asarray(values)
    array = to_array(name, values)
    if array.dtype.kind in "cmM":
        raise TypeError(f"{name} has dtype {array.dtype}. Convert it to real numbers.")
    if isinstance(array, np.ndarray):
        array = _to_float(name, array, values)
    if is_known(array) and not np.isfinite(_sum_of_squares(array)):
        checked = np.asarray(array)
        checked = np.where(checked == np.inf, 0, checked) if allow_infinite else checked
        if not (allow_infinite and np.isfinite(_sum_of_squares(checked))):
            _refuse_extreme(name, checked, values)
    return array


def read_features(X: Any) -> Array:
    """X as (rows, features). One dimension means one feature."""
    X = read_numbers("X", X)
    X = X[:, None] if X.ndim == 1 else X
    require_table(X.shape)
    return X


def read_input_eps(X: Any) -> np.ndarray:
    """Return the machine epsilon of X's dtype, per column for a frame, and 0 unless it is float."""
    if frames.is_frame(X):
        return np.array([_get_eps(dtype) for dtype in frames.get_column_dtypes(X)])
    return np.asarray(_get_eps(getattr(X, "dtype", None)))


@functools.lru_cache(maxsize=64)
def _get_eps(dtype: Any) -> float:
    dtype = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))  # pandas extensions
    is_float = isinstance(dtype, np.dtype) and jax.dtypes.issubdtype(dtype, np.floating)
    return float(jax.dtypes.finfo(dtype.type).eps) if is_float else 0.0


def require_table(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"X has shape {shape}. Pass a table of shape (rows, features).")
    if 0 in shape:
        missing = "rows" if shape[0] == 0 else "columns"
        raise ValueError(f"X has no {missing} (shape {shape}). Pass at least one.")


def require_single_block(X: Any) -> None:
    """Raise TypeError if the X of a prediction is an iterable of blocks."""
    if hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, Mapping):
        return
    is_stream = isinstance(X, Iterable)
    if isinstance(X, Sequence):
        first = X[0] if X else None
        first = first[0] if isinstance(first, tuple | list) and first else first
        is_stream = len(getattr(first, "shape", ())) == 2
    if is_stream:
        raise TypeError(
            "X is an iterable of blocks, which only fitting accepts. Predict each block "
            "separately: [model.predict(X) for X, y in blocks]."
        )


def read_per_row(name: str, values: Any, rows: int, columns: int | None = None) -> Array:
    """One entry per row of X, or one row of entries: `columns` of them if that is given."""
    array = read_numbers(name, values)
    width = array.shape[1] if array.ndim == 2 else 1
    if array.ndim not in (1, 2) or width == 0 or (columns and width not in (1, columns)):
        other = "" if columns == 1 else f" or ({rows}, {columns or 'targets'})"
        raise ValueError(f"{name} has shape {array.shape}. Pass shape ({rows},){other}.")
    if len(array) != rows:
        raise ValueError(
            f"{name} has {len(array)} rows but X has {rows}. Pass one entry for each row of X."
        )
    return array


def read_targets(
    link: str, y: Any, rows: int, weights: Array | None = None, classes: Classes = None
) -> tuple[Array, Classes]:
    """Return y as numbers, with class labels one-hot encoded, and the label of each column.

    Unless `classes` is given, they are the sorted labels of the rows with positive weight.
    """
    if link != "softmax":
        return read_per_row("y", y, rows), None
    labels = to_array("y", y)
    is_string = [isinstance(v, str) for v in labels.flat] if labels.dtype.kind in "OTU" else []
    is_text = any(is_string)
    if is_text and not all(is_string):
        index = is_string.index(False)
        raise ValueError(
            f"y holds {labels.flat[index]!r} at index {index}, among labels that are strings. "
            "Drop the rows whose label is missing, or give them one."
        )
    numbers = read_per_row("y", np.zeros(labels.shape) if is_text else y, rows)
    if numbers.ndim == 2 and numbers.shape[1] > 1 and not is_text:
        return numbers, None
    if isinstance(labels, jax.core.Tracer):
        raise ValueError("Traced labels do not tell the number of classes. Pass them one-hot.")
    labels = np.asarray(labels).ravel()
    if len(labels) != rows or (np.asarray(numbers) % 1).any():
        raise ValueError(
            "y is not class labels. Pass one integer or string for each row, or one column of "
            "probabilities for each class."
        )
    labels = labels if is_text or labels.dtype.kind in "biu" else labels.astype(np.int64)
    if classes is None:
        is_concrete = weights is not None and is_known(weights)
        weighted = labels[np.asarray(weights) > 0] if is_concrete else labels
        classes = tuple(np.unique(weighted).tolist())
    encoded_bytes = 8 * rows * len(classes)
    memory.require(encoded_bytes, f"The {len(classes):,} classes of y", "Merge some classes.")
    return (labels[:, None] == np.array(classes)).astype(float), classes


def read_weights(sample_weight: Any, rows: int) -> Array:
    weights = read_per_row("sample_weight", sample_weight, rows, columns=1).reshape(rows)
    require_non_negative("sample_weight", weights)
    if is_known(weights) and not weights.any():
        raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")
    return weights


def read_alpha(alpha: Any, penalties: Sequence[Any]) -> Array:
    """One alpha, which is 0 if there is nothing for it to scale."""
    if alpha is None and any(penalty.needs_alpha for penalty in penalties):
        raise ValueError("The penalty needs a strength. Pass alpha=, such as alpha=0.1.")
    if alpha is not None and all(penalty.absent for penalty in penalties):
        raise ValueError("alpha has no penalty to scale. Pass penalty=, such as L1(), or no alpha.")
    alpha = read_numbers("alpha", 0.0 if alpha is None else alpha)
    if alpha.ndim != 0:
        raise ValueError(
            f"alpha has shape {alpha.shape}. Pass one number; for many, use path or jax.vmap."
        )
    require_non_negative("alpha", alpha)
    return alpha


def read_alphas(alphas: Any) -> Array:
    alphas = read_numbers("alphas", alphas)
    if alphas.ndim != 1 or alphas.size == 0:
        raise ValueError(
            f"alphas has shape {alphas.shape}. Pass a whole number of alphas, or a list of them."
        )
    require_non_negative("alphas", alphas)
    return alphas


def read_strengths(values: Any, shape: tuple[int, ...], allow_infinite: bool = False) -> Array:
    """A penalty's weights or factor, in that shape."""
    values = read_numbers("penalty", values, allow_infinite)
    require_non_negative("penalty", values)
    return broadcast_values("weight", values, shape)


def broadcast_values(kind: str, values: Array, shape: tuple[int, ...]) -> Array:
    try:
        return namespace(values).full(shape, values, float)
    except ValueError:
        raise ValueError(
            f"penalty has {kind}s of shape {np.shape(values)} where it needs shape {shape}. "
            f"Pass one {kind} for each."
        ) from None


def require_feasible_bounds(lower: Array, upper: Array) -> None:
    if is_known(lower) and is_known(upper):
        feasible = np.asarray((lower <= upper) & (lower < np.inf) & (upper > -np.inf))
        if not feasible.all():
            index = np.unravel_index(feasible.argmin(), lower.shape)
            raise ValueError(
                f"Infeasible bounds{_format_location(index)}: lower={lower[index]:g}, "
                f"upper={upper[index]:g}. Pass lower <= upper, with -inf or inf for an open side "
                "and no missing or masked values."
            )


def read_count(name: str, count: Any, least: int) -> int:
    if not isinstance(count, Integral) or int(count) < least:
        raise ValueError(f"{name} is {count!r}. Pass a whole number, at least {least}.")
    return int(count)


def read_flag(name: str, flag: Any) -> bool:
    if flag not in (True, False):
        raise TypeError(f"{name} is {flag!r}. Pass True or False.")
    return bool(flag)


def require_non_negative(name: str, array: Array) -> None:
    if is_known(array) and array.min(initial=0) < 0:
        index = np.unravel_index(np.argmin(np.asarray(array)), array.shape)
        raise ValueError(
            f"{name} is negative ({array[index]:g}){_format_location(index)}. "
            "Pass only values of 0 or more."
        )


def require_squarable(name: str, table: Array, dtype: np.dtype) -> None:
    """Refuse columns in units so extreme that their squares leave the range of the dtype."""
    if not is_known(table):
        return
    least, most = _squarable_range(dtype)
    sizes = np.abs(np.asarray(table[:: len(table) // 16 + 1])).max(axis=0)
    for column in np.flatnonzero((sizes > most) | ((sizes < least) & (sizes > 0))):
        size = float(abs(table[:, column]).max())
        if not least <= size <= most:
            raise ValueError(
                f"{name} column {column} reaches {size:g}, which is too "
                f"{'large' if size > most else 'small'} to square in {dtype}. Rescale it."
            )


@functools.cache
def _squarable_range(dtype: np.dtype) -> tuple[float, float]:
    limits = np.finfo(dtype)
    return 100 * float(limits.tiny) ** 0.5, float(limits.max) ** 0.5 / 100


def is_known(array: Array) -> bool:
    """Whether the array's values can be looked at now."""
    if not isinstance(array, jax.Array):
        return True
    return not tracing() and (array.is_fully_addressable or array.is_fully_replicated)


def to_array(name: str, values: Any) -> Array:
    """Convert to a NumPy or JAX array of any dtype, with NaN for masked entries."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, jax.Array):
        return devices.with_automatic_axes(name, values)
    if np.ma.is_masked(values):
        dtype = np.result_type(values.dtype, float) if values.dtype.kind in "biufc" else object
        return np.ma.filled(values.astype(dtype), np.nan)
    if isinstance(values, np.ndarray):
        return np.asarray(values)
    if frames.is_frame(values):
        return frames.to_numpy(name, values)
    if scipy.sparse.issparse(values):
        raise TypeError(f"{name} is sparse, which is not supported here. Pass {name}.toarray().")
    if isinstance(values, list | tuple) and np.ma.MaskedArray in map(type, values):
        values = [to_array(name, row) for row in values]
    try:
        return np.asarray(values)
    except jax.errors.TracerArrayConversionError:  # a list that holds tracers
        return jax.numpy.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is ragged. Give every row the same length.") from error


def _to_float(name: str, array: Array, source: Any) -> Array:
    try:
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        index = next(i for i, value in np.ndenumerate(array) if not _is_number(value))
        raise TypeError(
            f"{name} holds {array.item(index)!r}{_format_location(index, source)}, which is not a "
            "number. Encode text as numbers (pandas.get_dummies does), and drop or impute missing "
            "values."
        ) from None


def _is_number(value: Any) -> bool:
    try:
        np.float64(value)
    except (TypeError, ValueError):
        return False
    return np.ndim(value) == 0


def _sum_of_squares(array: Array) -> Array:
    """One fast pass that finds NaN, inf, and numbers too large to square."""
    if isinstance(array, np.ndarray):
        flat = array.ravel("K")
        return np.vdot(flat, flat)
    return (array.astype(float) ** 2).sum()  # JAX refuses vdot on explicitly sharded rows


def _refuse_extreme(name: str, array: Array, source: Any) -> None:
    index = np.unravel_index(np.argmax(np.abs(array)), array.shape)  # NaN counts as the largest
    found = f"{name} holds {array[index]:g}{_format_location(index, source)}"
    if np.isfinite(array[index]):
        raise ValueError(f"{found}, which is too large to square in {array.dtype}. Rescale it.")
    raise ValueError(f"{found}. Drop or replace the values that are missing, masked or infinite.")


def _format_location(index: tuple[Any, ...], source: Any = None) -> str:
    if len(index) == 2:
        names = frames.column_names(source)
        column = int(index[1]) if names is None else names[index[1]]
        return f" in row {index[0]}, column {column!r}"
    return f" at index {', '.join(map(str, index))}" if index else ""
