"""Rows that are read a block at a time: from a memory map, or an iterable of (X, y) pairs."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxreg import frames, inputs, memory, progress, settings
from jaxreg.arrays import Array
from jaxreg.callbacks import CallbackServer
from jaxreg.design.blocks import Blocks, typical

LARGEST_LOADED = 2**28  # bytes; a smaller memory map is used like any array
_BLOCK_SIZE = 2**22  # numbers


def is_streamed_map(X: Any) -> bool:
    is_large = isinstance(X, np.memmap) and X.nbytes > LARGEST_LOADED
    return is_large and X.ndim == 2 and len(X) > X.shape[1]


class Block(NamedTuple):
    rows: slice
    X: Array
    y: Array | None


class FoldAssigner(NamedTuple):
    """`assign(start, y, weights)` gives the fold of each row in whole windows from row `start`."""

    fold_count: int
    window_size: int
    assign: Callable[[int, Array, Array | None], Array]


class Source:
    """Every block is checked on every pass. The first pass finds the shape and the origin.

    `per_row` has the arguments, by name, whose index must agree with that of pandas blocks.
    """

    def __init__(self, data: Any, per_row: Mapping[str, Any] | None = None):
        self._data, self._is_map = data, isinstance(data, np.memmap)
        self.shape: Any = data.shape if self._is_map else None
        self.target_shape: Any = None  # of one row of y, if the blocks hold it
        self.origin: Any = None  # a typical row
        self.feature_names: tuple[str, ...] | None = None
        self.target_names: tuple[str, ...] | None = None
        self._per_row = {
            n: v for n, v in (per_row or {}).items() if frames.get_index(v) is not None
        }
        self.input_eps: Any = np.zeros(())  # the largest of any block
        self.server = CallbackServer.acquire()
        self._checksum: Any = None
        self._transform: Callable[[Array], Array] = np.asarray

    @classmethod
    def of(cls, X: Any, y: Any, **per_row: Any) -> "Source | None":
        """None for an X that is to be held in memory."""
        if isinstance(X, Source):
            return X
        if y is not None:
            return cls(X) if is_streamed_map(X) else None
        if hasattr(X, "shape") or not isinstance(X, Iterable):
            raise ValueError("y is missing. Pass it, or pass X as an iterable of (X, y) blocks.")
        return cls(X, per_row)

    def set_transform(self, transform: Callable[[Array], Array]) -> None:
        """Make later passes yield `transform(X)`, which must keep the shape and not modify X.

        The checksum and `origin` remain those of the untransformed rows.
        """
        self._transform = transform

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Block]:
        return self._blocks(checks_map=True)

    def _blocks(self, checks_map: bool) -> Iterator[Block]:
        start, checksum = 0, np.zeros(())
        with progress.bar(self.shape and self.shape[0], "row") as advance:
            for number, pair in enumerate(self._pairs()):
                try:
                    X, y = (
                        self._read(pair, start)
                        if checks_map or self.origin is None or not self._is_map
                        else (np.asarray(pair[0], float), None)
                    )
                except (TypeError, ValueError) as error:
                    raise type(error)(f"In block {number}, from row {start}: {error}") from error
                if X is not None:
                    yield Block(slice(start, start + len(X)), self._transform(X), y)
                    if not (self._is_map or isinstance(self._data, Iterator)):
                        checksum = checksum + np.cos(np.arange(start, start + len(X))) @ X
                    start += len(X)
                    advance(len(X))
        first = self._checksum = checksum if self._checksum is None else self._checksum
        if self.shape is not None and not (
            start == len(self)
            and (abs(checksum - first) <= 1e-10 * (abs(first) + start * abs(self.origin))).all()
        ):
            raise ValueError("X changed between two passes. Give the same rows in the same order.")
        if not start:
            raise ValueError("X gave no rows. If it is a generator, it may have been used up.")
        self.shape = start, len(self.origin)

    def __matmul__(self, stack: Array) -> Array:
        return np.concatenate([block.X @ stack for block in self])

    def targets(self, y: Any) -> Array:
        """The whole of y, for a fit that will read X again and again."""
        if isinstance(self._data, Iterator):
            raise ValueError(
                "This needs several passes over X, which can be read only once. Pass a list of "
                "blocks, or an object whose __iter__ starts afresh. Only jaxreg.fit, jaxreg.path "
                "and jaxreg.cross_validate, with squared error, can do with one pass."
            )
        if y is None:
            return np.concatenate([np.array(block.y) for block in self])  # buffers may be reused
        if self.origin is None:
            self.require_finite()  # here, and not from inside compiled code
        return y

    def require_finite(self) -> None:
        """A pass that does nothing but check."""
        for _ in self:
            pass

    def summarize(
        self,
        y: Array | None,
        weights: Array | None,
        offset: Array | None = None,
        folds: FoldAssigner | None = None,
    ) -> Blocks:
        """The moments of each fold, in one pass. Without `folds`, all rows are in one."""
        total: Any = None
        count, blocks = 1 if folds is None else folds.fold_count, self._blocks(checks_map=False)
        blocks = itertools.chain([next(blocks)], blocks)  # the first one sets `origin`
        size = 8 * (2 * count + 6) * len(self.origin) ** 2
        memory.require(size, "The Gram matrices", "Use fewer features or folds.")
        for rows, X, own_y in blocks if folds is None else _align(blocks, folds.window_size):
            target = (inputs.read_numbers("y", own_y) if y is None else y[rows]).reshape(len(X), -1)
            own_weights = None if weights is None else _part("sample_weight", weights, rows)
            parts: list[Any] = [np.s_[:]]
            if folds is not None:
                labels = folds.assign(rows.start, target, own_weights)
                parts = [np.flatnonzero(labels == fold) for fold in range(count)]
            if offset is not None:
                target = target - _part("offset", offset, rows).reshape(len(X), -1)
            if total is None:
                origin = self._transform(self.origin[None])[0]
                total = Blocks.empty(count, origin, typical(target))
            total.add(X, target, own_weights, parts)
            # The means show a bad value, which spares reading a map twice.
            if self._is_map and not np.isfinite(total.moments.x_mean.sum()):
                self.require_finite()
        for name, array in {"sample_weight": weights, "offset": offset}.items():
            if array is not None:
                inputs.read_per_row(name, array, len(self))
        return total

    def _pairs(self) -> Iterable[Any]:
        if not self._is_map:
            return _iterate_in_callers_precision(self._data)
        size = max(_BLOCK_SIZE // self.shape[1], 8 * self.shape[1])
        blocks = (self._data[start : start + size] for start in range(0, len(self), size))
        return zip(blocks, itertools.repeat(None))

    def _read(self, pair: Any, start: int) -> tuple[Array, Array]:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or np.isscalar(pair[0]):
            raise ValueError("It is not a pair (X, y). Pass such blocks, or pass y beside X.")
        if np.shape(pair[0])[:1] == np.shape(pair[1])[:1] == (0,):
            return None, None
        X, names = np.asarray(inputs.read_features(pair[0]), float), frames.column_names(pair[0])
        y = None if self._is_map else _read_block_targets(pair[1], len(X))
        per_row = {name: part.iloc[start : start + len(X)] for name, part in self._per_row.items()}
        frames.require_same_index({"X": pair[0], "y": pair[1], **per_row})
        layout = names, None if y is None else y.shape[1:], frames.column_names(pair[1])
        if self.origin is None:
            inputs.require_squarable("X", X, X.dtype)
            self.origin = typical(X)
            self.feature_names, self.target_shape, self.target_names = layout
        expected = self.feature_names, self.target_shape, self.target_names
        if X.shape[1] != len(self.origin) or layout != expected:
            raise ValueError("Its columns differ from the first block's. Give all the same ones.")
        self.input_eps = np.maximum(self.input_eps, inputs.read_input_eps(pair[0]))
        return X, y


def _read_block_targets(values: Any, row_count: int) -> Array:
    """Return y as float64, unless it may be class labels: booleans, integers or strings."""
    labels = np.asarray(inputs.to_array("y", values))
    is_text = labels.dtype.kind in "OTU" and any(isinstance(label, str) for label in labels.flat)
    numbers = inputs.read_per_row("y", np.zeros(labels.shape) if is_text else values, row_count)
    return labels if is_text or labels.dtype.kind in "biu" else np.asarray(numbers, float)


def _iterate_in_callers_precision(blocks: Iterable[Any]) -> Iterator[Any]:
    """Run the user's iterator outside the x64 scope, in which `jax.random` draws other numbers."""
    with settings.restore_x64():
        iterator = iter(blocks)
    while True:
        with settings.restore_x64():
            batch = list(itertools.islice(iterator, 1))
        if not batch:
            return
        yield batch[0]


def _align(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Yield the same rows in blocks that start at multiples of `size`."""
    pending: list[list[Array | None]] = []
    start = stop = 0

    def join_pending(end: int) -> Block:
        X, y = (None if a[0] is None else np.concatenate(a) for a in zip(*pending, strict=True))
        return Block(slice(start, end), X, y)

    for rows, *arrays in blocks:
        stop, cut = rows.stop, max(rows.stop - rows.stop % size - rows.start, 0)
        if cut:
            pending.append([a if a is None else a[:cut] for a in arrays])
            yield join_pending(rows.start + cut)
            pending, start = [], rows.start + cut
        # The source may reuse its buffers for the next block.
        pending.append([a if a is None else a[cut:].copy() for a in arrays])
    if start < stop:
        yield join_pending(stop)


def _part(name: str, values: Array, rows: slice) -> Array:
    if len(values) < rows.stop:
        raise ValueError(f"{name} has {len(values)} rows but X has more. Pass one for each row.")
    return values[rows]
