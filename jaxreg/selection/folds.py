"""Which rows each fold trains on and holds out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxreg import frames, inputs
from jaxreg.arrays import Array, assign, namespace, pytree
from jaxreg.design import Source

# Rows are shuffled and stratified within windows of this size, so a one-pass source buffers one
# window and needs no row count. The size is prime: consecutive windows start at different folds,
# and a class with one row in each window still reaches every fold.
WINDOW_SIZE = 10_007
_MAX_CLASSES = 20


@pytree
class Folds:
    """Either `labels` or `counts` is given."""

    tests: list[Array]  # each fold's held-out rows, without those known to have weight 0
    labels: Array | None = None  # (rows,): the one fold that holds each row out; the rest train
    counts: Array | None = None  # (folds, rows): how often each fold trains on each row

    @classmethod
    def partition(cls, tests: list[Array], row_count: int) -> "Folds":
        """`tests` are disjoint, and cover every row with positive weight."""
        xp = namespace(tests[0])
        owners = np.repeat(np.arange(len(tests)), [len(test) for test in tests])
        return cls(tests, labels=assign(xp.zeros(row_count, int), xp.concatenate(tests), owners))

    def get_training_counts(self, fold: Array) -> Array:
        """Return (rows,). The index after the last fold trains on all rows."""
        if self.counts is None:
            return self.labels != fold
        count = len(self.counts)
        return namespace(self.counts, fold).where(fold < count, self.counts[fold % count], 1)

    def take_rows(self, is_kept: np.ndarray) -> "Folds":
        """Return the folds for `X[is_kept]`, which includes every held-out row."""
        indices = namespace(self.tests[0]).asarray(np.cumsum(is_kept) - 1)
        labels, counts = (a if a is None else a[..., is_kept] for a in (self.labels, self.counts))
        return Folds([indices[test] for test in self.tests], labels, counts)

    @property
    def leaves_one_out(self) -> bool:
        return self.labels is not None and all(len(test) == 1 for test in self.tests)


def find_weighted_rows(weights: Array | None, row_count: int) -> np.ndarray:
    """Return a mask that is false for the rows whose weight is known to be 0."""
    if weights is None or not inputs.is_known(weights):
        return np.ones(row_count, bool)
    return np.asarray(weights) > 0


def require_fold_count(count: int, row_count: int) -> None:
    if not 2 <= count <= row_count:
        raise ValueError(
            f"folds is {count}, for {row_count} rows with weight. Choose it from 2 to the row "
            "count."
        )


def make_shuffled_folds(count: int, y: Array, weights: Array | None, seed: int) -> Folds:
    """Assign the rows of y (rows, targets) round-robin, in the order of `_order_rows`."""
    row_count, is_weighted = len(y), find_weighted_rows(weights, len(y))
    require_fold_count(count, is_weighted.sum())
    order, positions = _order_rows(y, weights, seed), np.arange(row_count)
    if not is_weighted.all():  # such rows are last in their window, whatever the values of y
        positions = positions[is_weighted[np.lexsort((~is_weighted, positions // WINDOW_SIZE))]]
    labels, xp = positions % count, namespace(order)
    tests = [xp.sort(order[positions[labels == fold]]) for fold in range(count)]
    return Folds.partition([test for test in tests if len(test)], row_count)


def assign_folds(count: int, seed: int, start: int, y: Array, weights: Array | None) -> Array:
    """Return the labels of `make_shuffled_folds` for whole windows that begin at row `start`."""
    labels = np.arange(start, start + len(y)) % count
    return assign(np.empty_like(labels), _order_rows(y, weights, seed), labels)


def _order_rows(y: Array, weights: Array | None, seed: int) -> Array:
    """Return row indices, shuffled within each window and then sorted by class.

    A window has classes if its rows with weight have few distinct values of y. Rows of weight 0
    come last, so the size of each fold is independent of y and of the weights.
    """
    xp = namespace(y, weights)
    classes = y @ xp.arange(1, y.shape[1] + 1, dtype=y.dtype)
    classes = classes if weights is None else xp.where(weights > 0, classes, xp.inf)

    def order_windows(start: int, stop: int, size: int) -> Array:
        offsets = np.random.default_rng(seed).permutation(size)
        indices = np.arange(start, stop, size)[:, None] + offsets
        keys = classes[indices]
        ascending, is_weighted = xp.sort(keys), keys < xp.inf
        is_new = (ascending[:, 1:] != ascending[:, :-1]) & (ascending[:, 1:] < xp.inf)
        has_classes = is_new.sum(axis=1) < xp.minimum(_MAX_CLASSES, is_weighted.sum(axis=1) // 2)
        keys = xp.where(is_weighted & ~has_classes[:, None], 0, keys)
        return xp.take_along_axis(indices, xp.argsort(keys, stable=True), 1).ravel()

    boundary = len(y) - len(y) % WINDOW_SIZE
    spans = (0, boundary, WINDOW_SIZE), (boundary, len(y), len(y) - boundary)
    return xp.concatenate([order_windows(*span) for span in spans if span[0] < span[1]])


def read_given_folds(
    pairs: Iterable[Any], is_weighted: np.ndarray, labelled: dict[str, Any]
) -> Folds:
    """Read (train, test) pairs. A pair with no weight on one side is omitted.

    A mask with a pandas index must have that of the arguments in `labelled`.
    """
    tests, trains, pair_count, row_count = [], [], 0, len(is_weighted)
    for pair_count, (train, test) in enumerate(pairs, 1):
        train, test = (
            _count_rows(f"Fold {pair_count - 1}", rows, row_count, labelled) * is_weighted
            for rows in (train, test)
        )
        if train.any() and test.any():
            tests.append(np.repeat(np.arange(row_count), test))
            trains.append(None if (train + test == is_weighted).all() else train)
    if not pair_count:
        raise ValueError("folds is empty. Pass a list of pairs; a generator can be used only once.")
    if not tests:
        raise ValueError(
            "No fold has positive sample_weight in both its training and its held-out rows. Pass "
            "a count of folds, or a splitter that shuffles."
        )

    held_out = np.bincount(np.concatenate(tests), minlength=row_count)
    if all(train is None for train in trains) and (held_out == is_weighted).all():
        return Folds.partition(tests, row_count)
    counts = [
        1 - np.bincount(test, minlength=row_count) if train is None else train
        for train, test in zip(trains, tests, strict=True)
    ]
    return Folds(tests, counts=np.array(counts, np.int32))


def split(splitter: Any, X: Any, y: Any, groups: Any) -> Iterable[Any]:
    """The pairs of a scikit-learn splitter, which cannot look at traced values."""
    if isinstance(X, Source) or not inputs.is_known(X):
        X = np.empty((len(X), 0))
    return splitter.split(X, y if inputs.is_known(y) else None, groups)


def _count_rows(name: str, rows: Any, row_count: int, labelled: dict[str, Any]) -> Array:
    """Return how often each row occurs in `rows`, which holds indices or is a mask."""
    if np.ma.is_masked(rows):
        raise ValueError(f"{name} has masked entries. Pass plain arrays of indices or booleans.")
    given, rows = rows, np.asarray(rows)
    if rows.dtype == bool and rows.shape == (row_count,):
        frames.require_same_index(labelled | {name: given})
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise ValueError(f"{name} has an empty side. Give it training rows and held-out rows.")
    if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= row_count:
        raise ValueError(f"{name} is not made of rows. Pass indices from 0 to {row_count - 1}.")
    return np.bincount(rows.astype(int), minlength=row_count)
