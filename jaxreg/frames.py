"""Data frames of any library, and the matching of labelled arguments by their labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import narwhals as nw
import numpy as np

type Axes = tuple[Sequence[Any], ...]  # the labels of each axis; a `range` if it has none

_UNLABELLED_TYPES = frozenset({type(None), np.ndarray, float, int, list, tuple})


def is_frame(values: Any) -> bool:
    return type(values) not in _UNLABELLED_TYPES and (
        nw.dependencies.is_into_dataframe(values) or _is_record_batch(values)
    )


def is_labelled(values: Any) -> bool:
    """Return whether `values` is a mapping, a pandas series or a data frame."""
    return type(values) not in _UNLABELLED_TYPES and (
        isinstance(values, Mapping) or get_index(values) is not None or is_frame(values)
    )


def get_index(values: Any) -> Any:
    """Return the row index of a pandas series or data frame, and None for anything else."""
    if type(values) in _UNLABELLED_TYPES:
        return None
    is_series = nw.dependencies.is_pandas_like_series(values)
    return values.index if is_series or nw.dependencies.is_pandas_like_dataframe(values) else None


def column_names(values: Any) -> tuple[str, ...] | None:
    """Return the column labels as strings, or None for anything but a data frame."""
    if not is_frame(values):
        return None
    frame = values if get_index(values) is not None else _to_narwhals(values)
    return tuple(map(str, frame.columns))


def get_column_dtypes(frame: Any) -> list[Any]:
    """Return the dtypes of a pandas frame; of any other, NumPy's for floats and else None."""
    if nw.dependencies.is_pandas_dataframe(frame):
        return frame.dtypes.tolist()
    dtypes = _to_narwhals(frame).schema.dtypes()
    return [np.dtype(str(dtype).lower()) if dtype.is_float() else None for dtype in dtypes]


def to_numpy(name: str, values: Any) -> np.ndarray:
    """Return a frame's numbers and booleans as one array, with NaN for missing values."""
    if nw.dependencies.is_pandas_dataframe(values):
        return _convert_pandas(name, values)
    frame = _to_narwhals(values)
    casts = []
    for column, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object)):
            raise _make_dtype_error(name, column, dtype)
        if dtype not in (nw.Float64, nw.Object):
            casts.append(frame.get_column(column).cast(nw.Float64))
    return frame.with_columns(casts).to_numpy() if casts else frame.to_numpy()


def convert_sparse_frame(X: Any) -> Any:
    """Return a SciPy matrix if every column of X is pandas-sparse with fill value 0, else X."""
    if type(X) in _UNLABELLED_TYPES or not nw.dependencies.is_pandas_dataframe(X) or X.empty:
        return X
    sparse_type = nw.dependencies.get_pandas().SparseDtype
    is_sparse = all(
        isinstance(dtype, sparse_type) and dtype.kind in "biuf" and dtype.fill_value in {0}
        for dtype in X.dtypes
    )
    return X.sparse.to_coo() if is_sparse else X


def require_same_index(arguments: Mapping[str, Any]) -> None:
    """Raise ValueError if two pandas objects of equal length have different row indexes.

    `arguments` maps each argument's name to its value. Values with no index are ignored.
    """
    references: dict[int, tuple[str, Any]] = {}
    for name, values in arguments.items():
        if (index := get_index(values)) is None:
            continue
        reference, expected = references.setdefault(len(index), (name, index))
        if index.equals(expected):
            continue
        remedy = f"If the rows correspond by position, pass {name}.to_numpy()."
        if index.is_unique and expected.is_unique and set(index) == set(expected):
            remedy = f"To align them, pass {name}.reindex({reference}.index). {remedy}"
        raise ValueError(f"The index of {name} differs from the index of {reference}. {remedy}")


def require_same_columns(
    fitted: tuple[str, ...] | None, X: Any, names_expression: str = "model.feature_names"
) -> None:
    """Raise ValueError if X is a frame whose column names differ from `fitted`, or their order.

    `names_expression` is the code by which the user gets `fitted`.
    """
    given = column_names(X)
    if fitted is None or given is None or given == fitted:
        return
    if missing := set(fitted).difference(given):
        raise ValueError(
            f"X has no column {min(missing, key=fitted.index)!r}, which the model was fitted with. "
            "Add or rename it. If the columns correspond by position, pass numpy.asarray(X)."
        )
    selection = f"X[list({names_expression})]"
    if get_index(X) is None:
        selection = f"X.select(list({names_expression}))"
    elif tuple(X.columns) != given:
        selection = f"X.set_axis(list(map(str, X.columns)), axis=1)[list({names_expression})]"
    if len(given) == len(fitted):
        index = next(i for i in range(len(given)) if given[i] != fitted[i])
        cause = (
            f"Column {index} of X is {given[index]!r}, but the model has {fitted[index]!r} there"
        )
    else:
        cause = f"X has {len(given)} columns but the model has {len(fitted)}"
    raise ValueError(f"{cause}. Pass the same columns in the same order: {selection}.")


def split_labels(name: str, values: Any) -> tuple[Any, Axes]:
    """Return the entries of a mapping, a series or a frame, and the labels of their axes."""
    if isinstance(values, Mapping):
        entries = list(values.values())
        xp = jax.numpy if any(isinstance(entry, jax.Array) for entry in entries) else np
        return xp.asarray(entries).T, (list(values),)
    index = get_index(values)
    if (columns := column_names(values)) is None:
        return np.asarray(values), (index,)
    array = to_numpy(name, values)
    return array, (range(len(array)) if index is None else index, columns)


def align(name: str, values: Any, axes: Axes, default: float | None = None) -> Any:
    """Return labelled `values` as an array ordered by the last of `axes`, and others unchanged.

    A missing label gets `default`, or raises ValueError if that is None.
    """
    if not is_labelled(values):
        return values
    return reorder(name, *split_labels(name, values), axes, default)


def align_columns(name: str, values: Any, columns: Sequence[Any] | None) -> Any:
    """Return a frame of several columns as an array ordered by `columns`, and others unchanged."""
    given = column_names(values)
    if columns is None or given is None or len(given) == 1:
        return values
    return reorder(name, to_numpy(name, values), (given,), (columns,))


def reorder(
    name: str, array: Any, given: Axes, expected: Axes, default: float | None = None
) -> Any:
    """Reorder the last axes of `array` from their `given` labels to the `expected` ones."""
    if len(given) > len(expected):
        raise ValueError(f"{name} has labels on {len(given)} axes. Pass a series or an array.")
    xp = array.__array_namespace__()
    for axis in range(-len(given), 0):
        indices = _match_labels(name, given[axis], expected[axis], default is not None)
        if default is not None:
            padding = xp.full((*array.shape[:axis], 1, *array.shape[axis:][1:]), default)
            array = xp.concatenate([array, padding], axis)
        array = xp.take(array, indices, axis)
    return array


def is_default_index(labels: Sequence[Any]) -> bool:
    """Return whether the labels are the positions 0, 1, 2, ..."""
    return all(str(label) == str(position) for position, label in enumerate(labels))


def require_unique_labels(name: str, labels: Sequence[Any]) -> None:
    seen = set()
    for label in map(str, labels):
        if label in seen:
            raise ValueError(f"{name} has the label {label!r} twice. Pass each label once.")
        seen.add(label)


def _match_labels(
    name: str, given: Sequence[Any], expected: Sequence[Any], allows_missing: bool
) -> np.ndarray:
    """Return the index in `given` of each expected label, or -1. Labels compare as strings."""
    given, expected = list(map(str, given)), list(map(str, expected))
    known = set(expected)
    is_unlabelled = known.isdisjoint(given) and is_default_index(given)
    if given == expected or (is_unlabelled and len(given) == len(expected)):
        return np.arange(len(expected))
    require_unique_labels(name, given)
    positions = {label: position for position, label in enumerate(given)}
    # With a default for missing labels, an unknown label is the only sign of a misspelling.
    unknown = [label for label in given if label not in known]
    missing = [label for label in expected if label not in positions]
    if unknown if allows_missing else missing:
        causes = [f"no entry for the label {label!r}" for label in missing[: not allows_missing]]
        causes += [f"the unknown label {label!r}" for label in unknown[:1]]
        shown = ", ".join(map(repr, expected[:5])) + ", ..." * (len(expected) > 5)
        raise ValueError(
            f"{name} has {' and '.join(causes)}. The expected labels are {shown}. Use those, or "
            "pass a list or a NumPy array, which is read by position."
        )
    return np.array([positions.get(label, -1) for label in expected], int)


def _convert_pandas(name: str, frame: Any) -> np.ndarray:
    """Convert without narwhals, which rejects NaN labels, big-endian and sparse columns."""
    types, dtypes = nw.dependencies.get_pandas().api.types, frame.dtypes.tolist()
    for position, dtype in enumerate(dtypes):
        if types.is_object_dtype(dtype):
            is_valid = types.infer_dtype(frame.iloc[:, position]) != "string"
        else:
            is_valid = dtype.kind in "biuf" or (types.is_numeric_dtype(dtype) and dtype.kind != "c")
        if not is_valid:
            raise _make_dtype_error(name, frame.columns[position], dtype)
    if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in dtypes):
        return frame.to_numpy(float)
    has_objects = any(map(types.is_object_dtype, dtypes))
    return frame.to_numpy(object if has_objects else float, na_value=np.nan)


def _is_record_batch(values: Any) -> bool:
    pyarrow = nw.dependencies.get_pyarrow()
    return pyarrow is not None and isinstance(values, pyarrow.RecordBatch)


def _to_narwhals(values: Any) -> Any:
    if _is_record_batch(values):
        values = nw.dependencies.get_pyarrow().Table.from_batches([values])
    return nw.from_native(values, eager_only=True)


def _make_dtype_error(name: str, column: Any, dtype: Any) -> TypeError:
    return TypeError(
        f"{name} column {column!r} has type {dtype}, which is not a number. Encode it as numbers "
        "(pandas.get_dummies does that for text and categories), or drop it."
    )
