"""The data as solvers see it: centred, weighted, and reduced to its smaller side."""

from typing import Any

import scipy.sparse

from jaxreg import frames, inputs
from jaxreg.design.blocks import Blocks
from jaxreg.design.matrix import LazyColumns, Matrix, mean_and_spread, mean_and_variance
from jaxreg.design.moments import Moments, moments_of
from jaxreg.design.products import Products, TooManyFeatures
from jaxreg.design.quadratic import Columns, ColumnsAndGram, Gram, Quadratic
from jaxreg.design.rows import MeanLoss, Rows
from jaxreg.design.source import Source, is_streamed_map
from jaxreg.design.sparse import Sparse
from jaxreg.design.streamed import Streamed

__all__ = [
    "Blocks",
    "Columns",
    "ColumnsAndGram",
    "Gram",
    "LazyColumns",
    "Matrix",
    "MeanLoss",
    "Moments",
    "Products",
    "Quadratic",
    "Rows",
    "Source",
    "Sparse",
    "Streamed",
    "TooManyFeatures",
    "is_streamed_map",
    "mean_and_spread",
    "mean_and_variance",
    "moments_of",
    "read_for_products",
    "read_matrix",
]


def read_matrix(X: Any) -> Any:
    """X in memory, checked: an array, or `Sparse`."""
    X = frames.convert_sparse_frame(X)
    return Sparse.read(X) if scipy.sparse.issparse(X) else inputs.read_features(X)


def read_for_products(X: Any) -> Any:
    """X to predict for. A large memory map is not loaded."""
    if isinstance(X, Source):
        return X
    return Source(X) if is_streamed_map(X) else read_matrix(X)
